//! The end of an attempt or a call: what is learned from it, and what is given back.

use std::mem;

use super::Queue;
use crate::StopReason;
use crate::governor::admission::{Admission, Claim, Deadline, Place, Stage, Subject};
use crate::governor::lines::Standing;
use crate::governor::origin::Answer;
use crate::governor::scopes::ScopeId;
use crate::learner::{Finding, Question};
use crate::limit::{Change, HINT_RESOLUTION, Moment, News, Stamp, Status};
use crate::policy::Report;
use crate::runtime::{PLATFORM, Platform};

/// What follows an attempt's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Afterwards {
    Succeed,
    SucceedKeepingPermit,
    /// The call may retry or fail.
    Undecided,
}

impl Queue {
    /// Keeps a call's scope waiting, until `until` at most, while the body of its throttle is read.
    pub(in crate::governor) fn begin_reading(
        &mut self,
        admission: &mut Admission,
        until: Moment,
        now: Moment,
    ) {
        if let (Stage::InFlight(stamp), Some(place)) = (admission.stage, admission.place) {
            let (state, origin) = self.scopes.with_origin(place.scope);
            if origin.heeds_throttles(admission.subject.grouping) {
                state.begin_reading(until.min(now + self.settings.probe_after));
                admission.stage = Stage::Reading(stamp);
            }
        }
    }

    /// Takes in the end of an attempt, which may have had no `answer`.
    #[inline]
    pub(in crate::governor) fn report(
        &mut self,
        admission: &mut Admission,
        answer: Option<&Answer>,
        then: Afterwards,
        now: Moment,
    ) {
        let (Stage::InFlight(stamp) | Stage::Reading(stamp), Some(Place { scope, .. })) =
            (admission.stage, admission.place)
        else {
            return;
        };
        let (subject, quotas) = (&admission.subject, mem::take(&mut admission.quotas));
        let (state, origin) = self.scopes.with_origin(scope);
        if let Stage::Reading(_) = admission.stage {
            state.end_reading();
        }
        let answer = answer.map(|answer| origin.heed(*answer));
        let answer = answer.as_ref();
        let question = origin.on_answer(stamp, subject, (answer, &quotas), &self.settings, now);
        self.totals.successes += u64::from(then != Afterwards::Undecided);
        if then == Afterwards::SucceedKeepingPermit {
            admission.stage = Stage::Streaming;
        } else {
            admission.stage = Stage::Idle;
            self.meters.release();
            state.meters.release();
        }
        let origin = state.origin;
        self.scopes.recount(origin);
        self.pose(scope, question, now);
        if self.scopes[origin].is_restrained() {
            let report = answer
                .map(|it| &it.report)
                .filter(|it| it.speaks_of_limits());
            let paused =
                report.and_then(|report| self.on_limited(scope, subject, stamp, report, now));
            self.pass_on_news(scope, admission, paused.map(|it| (Change::Paused, it)), now);
        }
        self.changed(scope, &admission.subject, now);
        if then == Afterwards::Succeed {
            self.leave(admission, now);
        } else if let Some(place) = &mut admission.place {
            place.since = place.since + now.since(stamp.sent);
        }
    }

    /// Tells other processes and the log what has changed in the limits at a scope's origin.
    #[inline]
    pub(super) fn spread_news(&mut self, id: ScopeId, now: Moment) {
        if self.scopes.origin_of(id).has_news() {
            let news = self.take_news(id, now);
            self.announce(id, news, now);
        }
    }

    /// The same, with `more`, when a call is at hand to supply any words that are missing.
    #[inline]
    pub(super) fn pass_on_news(
        &mut self,
        id: ScopeId,
        admission: &mut Admission,
        more: Option<News>,
        now: Moment,
    ) {
        self.ask_for_caption(id, admission);
        if more.is_some() || self.scopes.origin_of(id).has_news() {
            let news = self.take_news(id, now).into_iter().chain(more);
            match &mut admission.untold {
                Some(untold) => untold.0.extend(news),
                None => self.announce(id, news, now),
            }
        }
    }

    #[cold]
    fn take_news(&mut self, id: ScopeId, now: Moment) -> Vec<News> {
        let learner = self.scopes.with_origin(id).1.learner.as_mut();
        let news = learner.map_or(Vec::new(), |it| it.take_news());
        if self.supply.is_some() {
            news.iter()
                .for_each(|(_, status)| self.share_findings(id, status, now));
        }
        news
    }

    /// Takes in a `report` that speaks of limits. Returns any pause that it has begun.
    fn on_limited(
        &mut self,
        id: ScopeId,
        subject: &Subject,
        stamp: Stamp,
        report: &Report,
        now: Moment,
    ) -> Option<Status> {
        let paused = self
            .scopes
            .origin_of(id)
            .pauses
            .begun_by(stamp, &subject.traits, now);
        if self.supply.is_some() && report.refusal.is_some() {
            self.share_rejection(id, stamp, paused.is_some(), now);
        }
        self.last_limited = Some(*subject);
        let (state, origin) = self.scopes.with_origin(id);
        let until = origin.paused_until(&subject.traits);
        if until > now {
            let is_longer = until > state.paused_until.max(now) + HINT_RESOLUTION / 2;
            state.paused_until = state.paused_until.max(until);
            self.publish_pauses(id, subject, now);
            if is_longer {
                // Any of the scope's lines may have waiters that can no longer go in time.
                self.refile(self.lines.of_scope(id), now);
            }
        }
        paused
    }

    /// Has a fit made, if there is a `question`.
    #[inline]
    pub(super) fn pose(&mut self, id: ScopeId, question: Option<Question>, now: Moment) {
        if let Some(question) = question {
            self.order_fit(id, question, now);
        }
    }

    #[cold]
    fn order_fit(&mut self, id: ScopeId, mut question: Question, now: Moment) {
        if !self.defers_fit(id, now) {
            self.scopes[id].users += 1;
            question.resumptions = self.stalls.ends().collect();
            self.errands.questions.push((id, question));
        }
    }

    /// Puts the result of a fit into force.
    pub(in crate::governor) fn adopt(&mut self, id: ScopeId, finding: Finding, now: Moment) {
        let (state, origin) = self.scopes.with_origin(id);
        let (origin_id, traits) = (state.origin, finding.traits);
        state.users -= 1;
        origin.adopt(finding, &self.settings, now);
        self.scopes.recount(origin_id);
        self.spread_news(id, now);
        self.wake_stations(origin_id, &traits, now);
        self.dispatch(now);
    }

    /// Gives back all that a call holds, but for its place.
    pub(super) fn give_back(&mut self, admission: &mut Admission, now: Moment) {
        self.report(admission, None, Afterwards::Undecided, now);
        self.rouse(admission);
        match (mem::take(&mut admission.stage), admission.place) {
            (Stage::Streaming, Some(place)) => {
                self.meters.release();
                self.scopes[place.scope].meters.release();
                self.changed(place.scope, &admission.subject, now);
            }
            (Stage::Queued(id), _) => {
                if let Standing::Granted(stamp) = self.lines[id].standing {
                    self.revoke(id, stamp, now);
                }
                let line = self.step_out(id);
                self.forget(id);
                self.refile(line, now);
            }
            _ => {}
        }
    }

    /// Gives back all that a call holds.
    #[inline]
    pub(in crate::governor) fn leave(&mut self, admission: &mut Admission, now: Moment) {
        if !matches!(admission.stage, Stage::Idle) {
            self.give_back(admission, now);
        }
        if let Some(place) = admission.place.take() {
            let (state, origin) = self.scopes.with_origin(place.scope);
            state.users -= 1;
            origin.traffic.backlog = origin.traffic.backlog.wrapping_sub(1);
        }
        if PLATFORM == Platform::Web && self.has_waiters() {
            // The timer may end with this call, and a waiter that is polled starts another.
            let waker = self.lines.take_a_waker();
            self.wake_later(waker);
        }
    }

    /// Ends a call that failed. Returns when another attempt could go.
    pub(in crate::governor) fn give_up(
        &mut self,
        admission: &mut Admission,
        claim: &Claim,
        reason: StopReason,
        now: Moment,
    ) -> Moment {
        self.totals.requests += u64::from(!admission.has_place());
        self.totals.count_failure(reason);
        self.give_back(admission, now);
        if let Some(place) = admission.place {
            self.ask_for_caption(place.scope, admission);
            // A call that fails is demand that was not met.
            let traffic = &mut self.scopes.with_origin(place.scope).1.traffic;
            traffic.backlog = traffic.backlog.wrapping_add(1);
        }
        let anew = Claim {
            attempts: 0,
            deadline: Deadline::At(now),
            ..claim.clone()
        };
        let next = self
            .earliest(admission, &anew, now)
            .max(self.paused_until(admission));
        self.leave(admission, now);
        next
    }
}
