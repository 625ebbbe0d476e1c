//! What the governor knows of one origin: its pauses, and what has been learned of its limits.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use super::admission::{Grouping, Subject};
use super::pauses::{Pauses, Rejection};
use super::settings::{Learning, Settings};
use crate::Rate;
use crate::learner::{Answered, Extent, Finding, Learner, Question, Traffic};
use crate::limit::{
    Applicant, Breadth, Change, Group, HINT_RESOLUTION, Hold, Moment, News, Number, Stamp, Status,
    Ticket, Traits,
};
use crate::policy::{Reach, Refusal, Report, Source};
use crate::signal::NamedQuota;

/// When this many answers in a row come from another host, that host is serving the origin.
const RELAYED: u8 = 3;

/// An attempt's answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer {
    pub(crate) report: Report,
    /// When the response came, which its hint counts from.
    pub(crate) at: Moment,
    /// The wait that a rejected call drew for itself.
    pub(crate) backoff: Duration,
}

#[derive(Debug)]
pub(super) struct Origin {
    pub(super) pauses: Pauses,
    pub(super) learner: Option<Learner>,
    pub(super) traffic: Traffic,
    last: Number,
    /// The answers in a row that came from another host.
    relayed: u8,
    pub(super) scopes: usize,
    /// When an attempt last started.
    pub(super) moved_at: Moment,
}

impl Origin {
    pub(super) fn new(settings: &Settings, now: Moment) -> Self {
        Self {
            pauses: Pauses::default(),
            learner: (settings.learning == Learning::On)
                .then(|| Learner::below(settings.request_rates())),
            traffic: Traffic::default(),
            last: Number::default(),
            relayed: 0,
            scopes: 0,
            moved_at: now,
        }
    }

    #[inline]
    pub(super) fn has_waiters(&self) -> bool {
        self.traffic.waiting > 0
    }

    /// Takes in a time when the program did not run.
    pub(super) fn on_stall(&mut self, stall: Range<Moment>) {
        self.traffic.resumed_at = stall.end;
        if let Some(learner) = &mut self.learner {
            learner.on_stall(stall);
        }
    }

    /// Ends the pauses whose probes have been out for too long to be rejected.
    #[inline]
    pub(super) fn presume(&mut self, traits: &Traits, now: Moment) -> Option<Question> {
        let probe = self
            .pauses
            .presumed_accepted(traits, &self.traffic.latency, now)?;
        self.reopen(probe, traits, now)
    }

    #[inline]
    pub(super) fn hold(&mut self, applicant: &Applicant<'_>, now: Moment) -> Hold {
        let paused = self.pauses.hold(applicant, &self.traffic.latency, now);
        match &mut self.learner {
            Some(learner) => paused.and(learner.hold(applicant, &self.traffic, now)),
            None => paused,
        }
    }

    /// The server's word lets no such request go before this.
    pub(super) fn opens_at(&self, traits: &Traits) -> Moment {
        self.pauses
            .opens_at(traits)
            .max(self.reset_at(traits) - HINT_RESOLUTION)
    }

    /// The end of the wait that the server asked for, which a probe may cut short.
    pub(super) fn paused_until(&self, traits: &Traits) -> Moment {
        self.pauses.until(traits).max(self.reset_at(traits))
    }

    fn reset_at(&self, traits: &Traits) -> Moment {
        let reset = self.learner.as_ref().and_then(|it| it.reset_at(traits));
        reset.unwrap_or_default()
    }

    /// Counts an attempt that was due at `due`.
    #[inline]
    pub(super) fn on_sent(
        &mut self,
        traits: &Traits,
        settings: &Settings,
        ticket: Ticket,
        due: Moment,
        now: Moment,
    ) -> Stamp {
        self.traffic.attempts += 1;
        let stamp = Stamp {
            number: self.last.next(now),
            sent: now,
        };
        self.moved_at = now;
        self.pauses.on_sent(stamp, traits, settings.probe_after);
        if let Some(learner) = &mut self.learner {
            learner.on_sent(stamp, traits, &self.traffic, ticket, due);
        }
        stamp
    }

    /// Takes back an attempt that was never made.
    pub(super) fn revoke(&mut self, stamp: Stamp, traits: &Traits, now: Moment) {
        self.pauses.on_lost(stamp, traits, now);
        if let Some(learner) = &mut self.learner {
            learner.revoke(stamp, traits, now);
        }
    }

    /// What an answer says of this origin. One from another host says only that the request was
    /// taken, unless all come from there, as when middleware rewrites URLs or the API has moved.
    #[inline]
    pub(super) fn heed(&mut self, mut answer: Answer) -> Answer {
        self.relayed = match answer.report.source {
            Source::Origin | Source::Elsewhere => 0,
            Source::Relay => self.relayed.saturating_add(1),
        };
        if (1..RELAYED).contains(&self.relayed) {
            answer.report = Report::elsewhere();
        }
        answer
    }

    /// Takes in the end of an attempt, which may have had no `answer`. It may raise a question.
    #[inline]
    pub(super) fn on_answer(
        &mut self,
        stamp: Stamp,
        subject: &Subject,
        (answer, quotas): (Option<&Answer>, &[NamedQuota]),
        settings: &Settings,
        now: Moment,
    ) -> Option<Question> {
        let traits = &subject.traits;
        let Some(answer) = answer else {
            if let Some(learner) = &mut self.learner {
                learner.on_accepted(stamp, traits, &self.traffic, now);
            }
            self.pauses.on_lost(stamp, traits, now);
            return None;
        };
        let (at, longest_wait) = (answer.at, settings.probe_after);
        let report = &Report {
            hint: answer.report.hint.map(|hint| hint.min(longest_wait)),
            ..answer.report
        };
        let quotas = if report.source == Source::Elsewhere {
            &[]
        } else {
            quotas
        };
        let answered = Answered {
            stamp,
            traits,
            report,
            quotas,
            at,
            longest_wait,
        };
        let extent = (self.learner.as_mut()).map(|it| it.on_answer(&answered, &self.traffic));
        let rejection = Rejection {
            stamp,
            traits,
            hint: answer.report.hint.filter(|hint| !hint.is_zero()),
            at: answer.at,
            probe_after: settings.probe_after,
            attempts: self.traffic.attempts,
        };
        if answer.report.refusal.is_some() {
            self.on_rejected(rejection, extent, subject.grouping, answer, now);
            return None;
        }
        if let Some(took) = self.traffic.took(stamp, answer.at) {
            self.traffic.latency.on_accepted(took);
        }
        let question = self.reopen(stamp, traits, now);
        if let Some(reset) = rejection.hint {
            let is_followed = match self.learner {
                Some(_) => quotas.iter().any(|it| it.quota.remaining == 0),
                // A reset that was rounded up to a second says less than a stated rate does.
                None => settings.states_a_rate() && reset <= HINT_RESOLUTION,
            };
            if !is_followed {
                self.pauses
                    .impose(traits.group(Breadth::ACCOUNT), &rejection);
            }
        }
        question.or_else(|| self.learner.as_mut()?.review(&self.traffic.latency, now))
    }

    #[inline]
    fn reopen(&mut self, accepted: Stamp, traits: &Traits, now: Moment) -> Option<Question> {
        let ended = self.pauses.on_accepted(accepted, traits)?;
        (self.learner.as_mut()?).on_reopened((ended.first, ended.last), &self.traffic.latency, now)
    }

    #[cold]
    fn on_rejected(
        &mut self,
        rejection: Rejection<'_>,
        extent: Option<Extent>,
        grouping: Grouping,
        answer: &Answer,
        now: Moment,
    ) {
        let Rejection { stamp, traits, .. } = rejection;
        if let Some(took) = self.traffic.took(stamp, answer.at) {
            self.traffic.latency.on_rejected(took);
        }
        // What pauses when there is no learner to ask, or the user has stated the scope.
        let whole = traits.group(match (answer.report.reach, grouping) {
            (Reach::Url, Grouping::Found) => Breadth::RESOURCE,
            _ => Breadth::ACCOUNT,
        });
        let is_throttle = answer.report.refusal == Some(Refusal::Throttle);
        let Some(extent) = extent else {
            match is_throttle {
                true => self.pauses.impose(
                    whole,
                    &Rejection {
                        hint: rejection.hint.or(Some(answer.backoff)),
                        ..rejection
                    },
                ),
                false => self.pauses.on_lost(stamp, traits, now),
            }
            return;
        };
        let extent = match (extent, grouping) {
            (Extent::Known(_, expected) | Extent::Unknown(expected), Grouping::Stated) => {
                Extent::Known(whole, expected)
            }
            (extent, _) => extent,
        };
        self.pauses.on_rejected(&rejection, extent, self.scopes > 1);
        if grouping == Grouping::Stated && is_throttle && rejection.hint.is_some() {
            self.pauses.impose(whole, &rejection);
        }
    }

    /// Which of a line's `waiters` should go next, given in order with their attempts left.
    ///
    /// If it is likely to be refused, the one that can best afford that, so that no call is every probe.
    /// While a limit's group is in doubt, routes and objects take turns, which shows who shares it.
    pub(super) fn choose<'a, T>(
        &self,
        first: &Traits,
        waiters: impl Iterator<Item = (T, &'a Traits, u32)>,
    ) -> Option<T> {
        let learner = self.learner.as_ref();
        let chosen = if self.pauses.is_guessing(first)
            || learner.is_some_and(|it| it.is_about_to_test(first))
        {
            waiters.min_by_key(|(.., attempts_left)| Reverse(*attempts_left))
        } else {
            let learner =
                learner.filter(|it| it.is_group_in_doubt(first) && it.lately_alike(first) > 0)?;
            waiters.min_by_key(|(_, traits, _)| learner.lately_alike(traits))
        };
        chosen.map(|(waiter, ..)| waiter)
    }

    /// Whether a throttle would make other calls wait.
    pub(super) fn heeds_throttles(&self, grouping: Grouping) -> bool {
        grouping == Grouping::Stated || !self.learner.as_ref().is_some_and(Learner::is_noisy)
    }

    /// What stands for a pause until `until` that was heard of elsewhere.
    fn hearsay<'a>(
        &self,
        traits: &'a Traits,
        until: Moment,
        settings: &Settings,
        now: Moment,
    ) -> Rejection<'a> {
        Rejection {
            stamp: Stamp {
                number: self.last,
                sent: now,
            },
            traits,
            hint: Some(until - now),
            at: now,
            probe_after: settings.probe_after,
            attempts: self.traffic.attempts,
        }
    }

    /// Takes in a pause that another process has heard of. Returns it if it holds what was not held.
    pub(super) fn adopt_pause(
        &mut self,
        group: Group,
        traits: &Traits,
        until: Moment,
        settings: &Settings,
        now: Moment,
    ) -> Option<News> {
        let is_known = |known: (Group, Moment)| known.0 == group && known.1 >= until;
        if until <= now || self.pauses.certain(traits).any(is_known) {
            return None;
        }
        let was_held = self.pauses.until(traits) > now;
        self.pauses
            .impose(group, &self.hearsay(traits, until, settings, now));
        let widest = self.pauses.statuses_of(traits, now).next();
        widest.filter(|_| !was_held).map(|it| (Change::Paused, it))
    }

    /// Takes in a pause or a limit from an earlier run.
    pub(super) fn inherit(&mut self, status: &Status, settings: &Settings, now: Moment) {
        match (status.figure(), &mut self.learner) {
            (Some(_), Some(learner)) => learner.inherit(status, &self.traffic, now),
            (None, _) if status.full_at > now => {
                let rejection = self.hearsay(&status.sample, status.full_at, settings, now);
                self.pauses.inherit(status, &rejection);
            }
            _ => {}
        }
    }

    /// Whether it may have a limit or a pause to show.
    #[inline]
    pub(super) fn is_restrained(&self) -> bool {
        !self.pauses.is_empty() || self.learner.as_ref().is_some_and(Learner::is_limited)
    }

    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.learner.as_ref().is_some_and(Learner::has_news)
    }

    pub(super) fn statuses(&self, now: Moment) -> impl Iterator<Item = Status> {
        let limits = self.learner.iter().flat_map(move |it| it.statuses(now));
        self.pauses.statuses(now).chain(limits)
    }

    /// The learned and reported limits that cover one request.
    pub(super) fn limits_of<'a>(
        &'a self,
        traits: &'a Traits,
        now: Moment,
    ) -> impl Iterator<Item = Status> {
        self.learner
            .iter()
            .flat_map(move |it| it.statuses_of(traits, now))
    }

    pub(super) fn adopt(&mut self, finding: Finding, settings: &Settings, now: Moment) {
        let (traits, learner) = (finding.traits, self.learner.as_mut());
        let lesson = learner.and_then(|it| it.adopt(finding, &self.traffic, now));
        let lesson = lesson.unwrap_or_default();
        if let Some(breadth) = lesson.breadth {
            self.pauses.remember(breadth);
        }
        if let Some((group, rejections)) = lesson.still_closed {
            for stamp in rejections {
                let rejection = Rejection {
                    stamp,
                    hint: None,
                    ..self.hearsay(&traits, now, settings, now)
                };
                self.pauses.confirm(group, &rejection);
            }
        }
    }

    /// Lifts the pauses of one account, or of all, and forgets their limits.
    pub(super) fn resume(&mut self, account: Option<Group>) {
        self.pauses.lift(account);
        if let Some(learner) = &mut self.learner {
            learner.resume(account);
        }
    }

    pub(super) fn rates<'a>(&'a self, traits: &'a Traits) -> impl Iterator<Item = Rate> {
        self.learner
            .iter()
            .flat_map(|learner| learner.rates(traits))
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        self.pauses.heap_bytes() + self.learner.as_ref().map_or(0, Learner::heap_bytes)
    }

    /// Frees the log, which can be filled again.
    pub(super) fn forget_log(&mut self) {
        if let Some(learner) = &mut self.learner {
            learner.forget_log();
        }
    }
}
