//! Finds an origin's limits from its answers. `docs/learning.md` explains the idea.
//!
//! A pure state machine: it is told the time and each attempt's fate, and says when the next may go
//! and whom a rejection concerns.

mod belief;
mod doubt;
mod estimate;
mod evidence;
mod exchange;
mod fit;
#[cfg(feature = "serde")]
mod hearsay;
mod history;
mod lag;
mod learned;
mod log;
mod model;
mod noise;
mod quota;
mod ramp;
mod search;
mod thinning;
mod trial;

use std::ops::Range;
use std::time::Duration;

use self::belief::Belief;
pub(crate) use self::fit::{Finding, Question};
#[cfg(feature = "serde")]
pub(crate) use self::hearsay::as_hearsay;
use self::learned::{Learned, Occasion};
use self::log::Log;
use self::noise::Cause;
use self::quota::Quotas;
use self::ramp::Ramp;
use crate::Rate;
use crate::limit::{
    Applicant, Breadth, Fate, Group, Hold, Latency, Moment, Nanos, Number, Patience, Stamp,
    Support, Ticket, Traits,
};
use crate::policy::{Reach, Report, RequestsLeft};
use crate::signal::NamedQuota;

/// The most groups that limits are kept for, and that quotas are.
const MOST_GROUPS: usize = 16_384;
/// A guess must not be what fails a call, so the call goes this long before it would give up.
const LAST_CHANCE: Duration = Duration::from_secs(5);
/// After a longer stall we start slowly again, since all that has waited would otherwise go at once.
/// A background tab's timers are less late than this.
const LONG_STALL: Duration = Duration::from_secs(2);

/// An attempt with its answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Answered<'a> {
    pub(crate) stamp: Stamp,
    pub(crate) traits: &'a Traits,
    pub(crate) report: &'a Report,
    pub(crate) quotas: &'a [NamedQuota],
    pub(crate) at: Moment,
    /// No quota is waited for any longer than this.
    pub(crate) longest_wait: Duration,
}

/// Whom a rejection concerns, besides its own call, and when a limit expects it to be over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    Nobody,
    Unknown(Moment),
    Known(Group, Moment),
}

#[derive(Debug)]
pub(crate) struct Learner {
    log: Log,
    ramp: Ramp,
    quotas: Quotas,
    /// Boxed, since most origins never reject anything.
    learned: Option<Box<Learned>>,
}

/// What a fit means for the pauses.
#[derive(Debug, Default)]
pub(crate) struct Lesson {
    /// The breadth of its limit, if that is more than a guess.
    pub(crate) breadth: Option<Breadth>,
    /// Its group, with the first and the last rejection, if the acceptance that ended the pause was
    /// from outside that group.
    pub(crate) still_closed: Option<(Group, [Stamp; 2])>,
}

/// What the governor knows of the origin as a whole.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traffic {
    pub(crate) latency: Latency,
    /// The calls that have come, less those that have succeeded. Only its changes matter.
    pub(crate) backlog: usize,
    pub(crate) waiting: usize,
    pub(crate) attempts: u64,
    /// How many other processes, which share our limits, are busy.
    pub(crate) peers: u32,
    /// The end of the last time that the program was not running.
    pub(crate) resumed_at: Moment,
}

impl Traffic {
    /// How long an attempt took, unless a stall hides that.
    #[inline]
    pub(crate) fn took(&self, stamp: Stamp, answered: Moment) -> Option<Nanos> {
        (stamp.sent >= self.resumed_at).then(|| answered.since(stamp.sent))
    }

    fn learned<'a>(&self, learned: &'a mut Option<Box<Learned>>) -> &'a mut Learned {
        learned.get_or_insert_with(|| Box::new(Learned::after(self.attempts)))
    }
}

impl Learner {
    /// A learner that works below the `stated` rates of requests.
    pub(crate) fn below(stated: impl Iterator<Item = Rate>) -> Self {
        Self {
            log: Log::default(),
            ramp: Ramp::trusting(stated),
            quotas: Quotas::default(),
            learned: None,
        }
    }

    #[inline]
    pub(crate) fn hold(
        &mut self,
        applicant: &Applicant<'_>,
        traffic: &Traffic,
        now: Moment,
    ) -> Hold {
        let mut hold = Hold::NONE;
        // A call that may not wait is never failed on a guess.
        if applicant.patience == Patience::Wait {
            hold.gate = self.ramp.gate(traffic, now);
        }
        hold = hold.and(self.quotas.hold(applicant, &traffic.latency, now));
        match (&mut self.learned, applicant.patience) {
            (Some(learned), Patience::Wait) => hold.and(learned.hold(applicant, traffic, now)),
            _ => hold,
        }
    }

    /// Counts an attempt that was due at `due`.
    #[inline]
    pub(crate) fn on_sent(
        &mut self,
        stamp: Stamp,
        traits: &Traits,
        traffic: &Traffic,
        ticket: Ticket,
        due: Moment,
    ) {
        self.ramp.on_sent(traffic, stamp.sent);
        self.log.push(stamp, traits);
        (self.quotas).update(traits, stamp.sent, |it| {
            it.on_sent(stamp, traits.size(), traffic, due)
        });
        if let Some(learned) = &mut self.learned {
            learned.on_sent(traits, traffic, ticket, due, stamp.sent);
        }
    }

    /// Takes back an attempt that was never made.
    pub(crate) fn revoke(&mut self, stamp: Stamp, traits: &Traits, now: Moment) {
        self.log.remove(stamp.number);
        self.quotas.update(traits, now, |it| it.refund(stamp));
        if let Some(learned) = &mut self.learned {
            learned.for_each(traits, |belief| {
                belief.meter.revoke(1, now - stamp.sent);
                belief.on_answer(stamp.sent);
            });
        }
    }

    /// Takes in the end of an attempt that the server is presumed to have counted.
    #[inline]
    pub(crate) fn on_accepted(
        &mut self,
        stamp: Stamp,
        traits: &Traits,
        traffic: &Traffic,
        now: Moment,
    ) {
        self.log.settle(stamp.number, Fate::Accepted, now);
        self.ramp.on_answer(stamp.sent, traffic, now);
        if let Some(learned) = &mut self.learned {
            let purpose = learned.on_answer(stamp, traits);
            learned.noise.on_accepted(purpose);
        }
    }

    /// Takes in an answer, and says whom it concerns if it is a rejection.
    #[inline]
    pub(crate) fn on_answer(&mut self, answer: &Answered<'_>, traffic: &Traffic) -> Extent {
        let Answered {
            stamp,
            traits,
            report,
            at: now,
            ..
        } = *answer;
        self.quotas.read(answer, &self.log, traffic);
        if let Some(learned) = self.learned.as_mut().filter(|_| !answer.quotas.is_empty()) {
            learned.on_reported(traits);
        }
        let (Some(refusal), hint) = (report.refusal, report.hint) else {
            self.on_accepted(stamp, traits, traffic, now);
            return Extent::Nobody;
        };
        if let Some(group) = self.stated_extent(answer) {
            // The server has explained it, so no other limit is looked for.
            self.log.remove(stamp.number);
            self.learned
                .iter_mut()
                .for_each(|it| _ = it.on_answer(stamp, traits));
            return Extent::Known(group, Moment::START);
        }
        (self.log).settle(stamp.number, Fate::Rejected(hint.map(Into::into)), now);
        let learned = traffic.learned(&mut self.learned);
        let purpose = learned.on_answer(stamp, traits);
        if learned.is_singled_out(stamp.number, traits, &mut self.log, now) {
            return Extent::Nobody;
        }
        let cause = learned.noise.on_rejected(refusal, report.attempt, purpose);
        if cause == Cause::Run {
            self.ramp.shrink();
        }
        let extent = learned.extent(stamp, traits, hint, cause, now);
        if extent != Extent::Nobody {
            learned.on_paused(traffic, now);
        }
        match (extent, report.reach) {
            (Extent::Known(_, at) | Extent::Unknown(at), Reach::Account) => {
                Extent::Known(traits.group(Breadth::ACCOUNT), at)
            }
            (_, Reach::Account) => Extent::Known(traits.group(Breadth::ACCOUNT), Moment::START),
            _ => extent,
        }
    }

    /// The group that a rejection is about, if it is of one thing or of a part's reported quota.
    fn stated_extent(&self, answer: &Answered<'_>) -> Option<Group> {
        let (traits, group) = (answer.traits, self.quotas.group(answer.traits));
        let is_spent = !answer.quotas.is_empty()
            && self
                .quotas
                .covering(traits)
                .any(|it| it.explains(traits.size()));
        let is_unlike_others = group.breadth() != Breadth::ACCOUNT
            || answer.report.requests_left != RequestsLeft::None;
        match answer.report.reach {
            Reach::Url => Some(traits.group(Breadth::RESOURCE)),
            Reach::Account => None,
            Reach::Unstated => (is_spent && is_unlike_others).then_some(group),
        }
    }

    /// A fit, if a review of the rejections that were put down to chance is due.
    #[inline]
    pub(crate) fn review(&mut self, latency: &Latency, now: Moment) -> Option<Question> {
        let last = self.learned.as_mut()?.take_review()?;
        self.ask(Occasion::Review, (last, last), latency, now)
    }

    /// A fit for a pause that has ended, given the first and the last attempt that it rejected.
    pub(crate) fn on_reopened(
        &mut self,
        rejected: (Number, Number),
        latency: &Latency,
        now: Moment,
    ) -> Option<Question> {
        self.learned.as_mut()?.noise.on_reopened();
        self.ask(Occasion::Block, rejected, latency, now)
    }

    /// The same for a pause that has not ended, since other processes must know the limit when it does.
    pub(crate) fn ask_early(
        &mut self,
        rejected: Number,
        paused_until: Moment,
        latency: &Latency,
        now: Moment,
    ) -> Option<Question> {
        let question = self.ask(Occasion::Block, (rejected, rejected), latency, now)?;
        Some(Question {
            paused_until,
            ..question
        })
    }

    fn ask(
        &mut self,
        occasion: Occasion,
        (first, last): (Number, Number),
        latency: &Latency,
        now: Moment,
    ) -> Option<Question> {
        let learned = self.learned.as_mut()?;
        learned.forget_strays();
        let mut since = self.log.entries.iter().filter(|it| it.number >= first);
        let rejected = since.find(|it| it.is_rejected())?;
        let traits = rejected.traits;
        let mut quotas = self.quotas.covering(&traits);
        if quotas.any(|quota| quota.explains(traits.size()))
            || learned.covering(&traits).any(|it| it.seen_up_to > last)
        {
            return None;
        }
        learned.begin_fit(occasion, now);
        Some(Question {
            log: self.log.entries.clone(),
            traits,
            rejection: rejected.number,
            precedent: learned.precedent,
            latency: *latency,
            resumptions: Vec::new(),
            now,
            paused_until: Moment::START,
        })
    }

    /// Puts a finding into force.
    pub(crate) fn adopt(
        &mut self,
        finding: Finding,
        traffic: &Traffic,
        now: Moment,
    ) -> Option<Lesson> {
        let learned = self.learned.as_mut()?;
        let (occasion, fit) = (learned.end_fit(traffic, now), finding.fit?);
        let support = learned.adopt(&fit, &finding.traits, occasion, &self.log, traffic, now);
        if support > Support::Guess || occasion == Occasion::Block {
            self.ramp.halve();
        }
        let is_closed = occasion == Occasion::Block && fit.is_still_closed();
        Some(Lesson {
            breadth: (support > Support::Guess).then_some(fit.group.breadth()),
            still_closed: is_closed.then(|| (fit.group, fit.block.ends())),
        })
    }

    /// Forgets the limits of one account, or of all, since they may have changed.
    pub(crate) fn resume(&mut self, account: Option<Group>) {
        let is_it = |sample: &Traits| account.is_none_or(|account| account.covers(sample));
        self.quotas.forget(is_it);
        self.learned.iter_mut().for_each(|it| it.forget(is_it));
    }

    fn beliefs<'a>(&'a self, traits: &'a Traits) -> impl Iterator<Item = &'a Belief> {
        self.learned.iter().flat_map(|it| it.covering(traits))
    }

    /// Whether the next such attempt will test a window, and so is likely to be rejected.
    pub(crate) fn is_about_to_test(&self, traits: &Traits) -> bool {
        self.beliefs(traits).any(Belief::is_about_to_test)
    }

    /// Whether a limit that holds such requests may yet turn out to be one for each route or object.
    pub(crate) fn is_group_in_doubt(&self, traits: &Traits) -> bool {
        let is_wide = |it: &Belief| !it.extent.breadth().is_within(Breadth::OBJECT);
        (self.beliefs(traits)).any(|it| it.support() < Support::Proven && is_wide(it))
    }

    /// How many of the last few attempts had this request's route and object.
    pub(crate) fn lately_alike(&self, traits: &Traits) -> usize {
        let group = traits.group(Breadth::ROUTE | Breadth::OBJECT);
        let recent = self.log.entries.iter().rev().take(8);
        recent.filter(|entry| group.covers(&entry.traits)).count()
    }

    pub(crate) fn is_noisy(&self) -> bool {
        (self.learned.as_ref()).is_some_and(|it| it.noise.verdict == Cause::Chance)
    }

    /// The rates that have been learned or reported for requests like this one.
    pub(crate) fn rates<'a>(&'a self, traits: &'a Traits) -> impl Iterator<Item = Rate> {
        let beliefs = self.beliefs(traits);
        let reported = self.quotas.covering(traits).filter_map(|it| it.rate());
        reported.chain(beliefs.filter_map(|it| it.meter.limit().shape.rate()))
    }

    /// When a quota that covers such requests, and is spent, will be back.
    pub(crate) fn reset_at(&self, traits: &Traits) -> Option<Moment> {
        self.quotas.covering(traits).map(|it| it.reset_at()).max()?
    }

    pub(crate) fn on_stall(&mut self, stall: Range<Moment>) {
        if stall.end - stall.start > LONG_STALL {
            let in_flight = self.log.entries.iter().filter(|it| it.is_in_flight());
            self.ramp.restart(in_flight.count(), stall.end);
        }
    }

    /// Frees the log, which can be filled again.
    pub(crate) fn forget_log(&mut self) {
        self.log.shrink(0, Moment::START);
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        let learned = self.learned.as_ref().map_or(0, |it| it.bytes());
        self.log.entries.capacity() * size_of::<crate::limit::Entry>()
            + self.quotas.heap_bytes()
            + learned
    }
}
