//! What has been learned from an origin's rejections: its limits, and whom a rejection concerns.

use std::time::Duration;

use super::belief::Belief;
use super::estimate::{Estimate, Support};
use super::fit::{BEYOND_CHANCE, Fit};
use super::history::Block;
use super::log::{Entry, Log};
use super::noise::{Cause, Demand, Noise, Purpose};
use super::{Extent, MOST_GROUPS, Traffic};
use crate::limit::{
    Applicant, Breadth, Gate, Group, GroupMap, Hold, Latency, Moment, Number, Stamp, Traits,
};

const LIMITS_PER_GROUP: usize = 3;
/// An object's limit is lent to the objects of this many of its route's latest rejections.
const SIBLINGS: usize = 64;
/// A URL that is rejected twice, with this many acceptances and no other rejection between, is
/// refused for its own sake.
const SINGLED_OUT: u32 = 12;
/// Attempts wait this long at most for a fit.
const LONGEST_FIT: Duration = Duration::from_millis(50);
/// Rejections that are put down to chance are reviewed after this many, and then ever less often.
const FIRST_REVIEW: u32 = 2;
const LONGEST_REVIEW: u32 = 32;
/// Demand is a stream if this many calls pile up in a pause. It is a batch again once this many have
/// waited through pauses of this long in all, and none has come.
const PILE: usize = 2;
const BATCH: usize = 8;
const STILL: Duration = Duration::from_secs(2);

/// Why a fit is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Occasion {
    /// A pause has ended.
    Block,
    /// Rejections have been put down to chance, and it is time to check that.
    Review,
}

/// The rejections that were put down to chance since the last fit.
#[derive(Clone, Copy, Debug, Default)]
struct Strays {
    count: u32,
    last: Number,
}

#[derive(Debug, Default)]
pub(super) struct Learned {
    beliefs: GroupMap<Vec<Belief>>,
    pub(super) noise: Noise,
    /// The breadth of the last limit that was proven.
    pub(super) precedent: Option<Breadth>,
    strays: Strays,
    reviews: u32,
    /// Why a fit is being made, and until when attempts wait for it.
    fitting: Option<(Occasion, Moment)>,
    /// The origin's backlog at the last fit or when no call last waited.
    usual_backlog: usize,
    /// Its backlog when its pause began, and when that was.
    at_block: Option<(usize, Moment)>,
    /// For how long pauses have seen no call come.
    still_for: Duration,
    /// What the beliefs take, as of the last fit.
    bytes: usize,
}

impl Learned {
    /// For an origin whose `first` rejection this is.
    pub(super) fn after(first: Number) -> Self {
        Self {
            noise: Noise::after(first.count()),
            bytes: size_of::<Self>(),
            ..Self::default()
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn covering<'a>(&'a self, of: &'a Traits) -> impl Iterator<Item = &'a Belief> {
        self.beliefs.covering(of).flat_map(|(_, beliefs)| beliefs)
    }

    /// Shows `visit` each belief that covers a request, and drops those for which it says `false`.
    #[inline]
    pub(super) fn retain(&mut self, traits: &Traits, mut visit: impl FnMut(&mut Belief) -> bool) {
        self.beliefs.retain_covering(traits, |_, beliefs| {
            beliefs.retain_mut(&mut visit);
            !beliefs.is_empty()
        });
    }

    pub(super) fn for_each(&mut self, traits: &Traits, mut visit: impl FnMut(&mut Belief)) {
        self.beliefs
            .for_each_covering(traits, |_, beliefs| beliefs.iter_mut().for_each(&mut visit));
    }

    pub(super) fn forget(&mut self, is_doomed: impl Fn(Group) -> bool) {
        self.beliefs
            .retain(|_, beliefs| !beliefs.iter().any(|it| is_doomed(it.account)));
    }

    pub(super) fn hold(
        &mut self,
        applicant: &Applicant<'_>,
        traffic: &Traffic,
        now: Moment,
    ) -> Hold {
        let surplus = traffic.backlog.saturating_sub(self.usual_backlog);
        let fitted_by = self.fitting.map_or(now, |(_, until)| until);
        let mut hold = Hold::new(Gate::at(fitted_by, now), Group::ALL);
        self.for_each(applicant.traits, |belief| {
            let gate = belief.gate(applicant, surplus, now);
            hold = hold.and(Hold::new(gate, belief.meter.limit().group));
        });
        hold
    }

    pub(super) fn on_sent(&mut self, traits: &Traits, traffic: &Traffic, due: Moment, now: Moment) {
        self.retain(traits, |it| it.on_sent(&traffic.latency, due, now));
        if traffic.waiting == 0 {
            self.usual_backlog = traffic.backlog;
        }
    }

    /// Takes in the end of an attempt, and says what it was for.
    pub(super) fn on_answer(&mut self, stamp: Stamp, traits: &Traits) -> Purpose {
        let is_test = self.covering(traits).any(|it| it.was_outrun(stamp.sent));
        self.for_each(traits, |belief| belief.on_answer(stamp.sent));
        if is_test {
            Purpose::Test
        } else {
            Purpose::Ordinary
        }
    }

    /// Whether the rejection is of its URL alone. If so, the last one is unlearned.
    pub(super) fn is_singled_out(
        &mut self,
        number: Number,
        traits: &Traits,
        log: &mut Log,
    ) -> bool {
        let before = &log.entries[..log.position(number).unwrap_or(0)];
        let Some(at) = before.iter().rposition(|entry| entry.is_rejected()) else {
            return false;
        };
        let (earlier, between) = (before[at], before[at + 1..].iter().map(|it| it.count));
        let is_alone = earlier.traits == *traits && between.sum::<u32>() >= SINGLED_OUT;
        let is_alone = is_alone && !self.covering(traits).any(Belief::has_shape);
        if is_alone {
            log.remove(earlier.number);
            self.retain(traits, |belief| belief.rejection != earlier.number);
        }
        is_alone
    }

    /// Whom a rejection concerns.
    pub(super) fn extent(
        &mut self,
        stamp: Stamp,
        traits: &Traits,
        hint: Option<Duration>,
        cause: Cause,
        now: Moment,
    ) -> Extent {
        let is_old_news = |belief: &Belief| stamp.number <= belief.seen_up_to;
        if hint.is_none() && self.covering(traits).any(is_old_news) {
            return Extent::Nobody;
        }
        let mut extent = (cause >= Cause::Limit).then_some(Extent::Unknown(Moment::START));
        self.for_each(traits, |belief| {
            let (support, group) = (belief.support(), belief.extent);
            let is_suspect = cause >= Cause::Limit
                || (cause == Cause::Unclear && support > Support::Guess)
                || (belief.doubt.is_testing()
                    && (support == Support::Proven || belief.is_window()));
            if is_suspect && belief.foresaw(stamp.sent, hint.unwrap_or_default()) {
                let reopens = belief.reopens_at(now);
                // A guess at the whole account, or at all its reads or writes, says nothing yet of the group.
                if support > Support::Guess
                    || ![Breadth::ACCOUNT, Breadth::KIND].contains(&group.breadth())
                {
                    extent = Some(Extent::Known(group, reopens));
                } else if !matches!(extent, Some(Extent::Known(..))) {
                    extent = Some(Extent::Unknown(reopens));
                }
            }
        });
        extent.unwrap_or_else(|| {
            (self.strays.count, self.strays.last) = (self.strays.count + 1, stamp.number);
            Extent::Nobody
        })
    }

    pub(super) fn on_paused(&mut self, traffic: &Traffic, now: Moment) {
        self.at_block.get_or_insert((traffic.backlog, now));
    }

    /// The last rejection that was put down to chance, if it is time to check that.
    #[inline]
    pub(super) fn take_review(&mut self) -> Option<Number> {
        let is_due = self.strays.count >= self.reviews.clamp(FIRST_REVIEW, LONGEST_REVIEW);
        self.reviews = self.reviews.saturating_add(is_due.into());
        is_due.then_some(self.strays.last)
    }

    pub(super) fn forget_strays(&mut self) {
        self.strays.count = 0;
    }

    pub(super) fn begin_fit(&mut self, occasion: Occasion, now: Moment) {
        self.fitting = Some((occasion, now + LONGEST_FIT));
    }

    /// Lets attempts go again, and notes whether calls piled up during the pause that has ended.
    pub(super) fn end_fit(&mut self, traffic: &Traffic, now: Moment) -> Occasion {
        if let Some((before, began)) = self.at_block.take() {
            let is_still = traffic.backlog <= before;
            self.still_for = (self.still_for + (now - began)) * u32::from(is_still);
            if traffic.backlog >= before + PILE {
                self.noise.demand = Demand::Stream;
            } else if traffic.waiting >= BATCH && self.still_for >= STILL {
                self.noise.demand = Demand::Batch;
            }
        }
        self.fitting.take().map_or(Occasion::Block, |it| it.0)
    }

    /// Takes in a fit, and returns how well it is supported.
    pub(super) fn adopt(
        &mut self,
        fit: &Fit,
        traits: &Traits,
        occasion: Occasion,
        log: &Log,
        traffic: &Traffic,
    ) -> Support {
        let is_review = occasion == Occasion::Review;
        let is_likely =
            fit.is_likely() && (!is_review || fit.best.split.evidence() > BEYOND_CHANCE);
        match is_likely {
            true => self.noise.verdict = Cause::Limit,
            false => self.noise.on_unexplained(&fit.history.blocks),
        }
        if is_review && !is_likely {
            self.retain(traits, |old| {
                old.support() == Support::Guess || !old.has_failed_at(&fit.block)
            });
            return Support::Guess;
        }
        if is_review || fit.is_timed() || (is_likely && fit.explained.len() > 2) {
            self.enforce(fit, traits, log, &traffic.latency);
        }
        self.usual_backlog = traffic.backlog;
        if is_likely {
            Support::Likely
        } else {
            Support::Guess
        }
    }

    /// Puts a fit into force, in place of the limits that failed at its block or that it explains too.
    fn enforce(&mut self, fit: &Fit, traits: &Traits, log: &Log, latency: &Latency) {
        let has_failed = |old: &Belief| old.has_failed_at(&fit.block);
        let is_explained = |old: &Belief| fit.explains(old.rejection);
        // If the fit bears one limit out, the others are not to blame.
        let bears_out = |old: &Belief| old.has_shape() && has_failed(old) && is_explained(old);
        let is_borne_out = self.covering(traits).any(bears_out);
        let stays = |old: &Belief| {
            old.has_shape() && !is_explained(old) && (is_borne_out || !has_failed(old))
        };
        let mut own = self.beliefs.get(fit.observed).into_iter().flatten();
        let old = own.rfind(|old| !stays(old));
        let estimate = Estimate::new(fit, old, latency, self.noise.demand);
        self.retain(traits, |old| stays(old));
        let account = traits.group(Breadth::ACCOUNT);
        let belief = Belief::new(estimate, fit.observed, fit.group, account);
        self.insert(belief.after(&fit.block, fit.best.model, &log.entries));
        if estimate.support > Support::Guess && fit.group.breadth() == Breadth::OBJECT {
            self.lend(estimate.borrowed(), fit, traits, &log.entries);
        }
        self.recount();
    }

    /// As a rule a route has one limit for all its objects, so the others that it has refused get this one.
    fn lend(&mut self, estimate: Estimate, fit: &Fit, traits: &Traits, log: &[Entry]) {
        let (route, account) = (traits.group(Breadth::ROUTE), traits.group(Breadth::ACCOUNT));
        let is_sibling = |it: &&Entry| it.is_rejected() && route.covers(&it.traits);
        for entry in log.iter().rev().filter(is_sibling).take(SIBLINGS) {
            let [group, extent] =
                [fit.observed, fit.group].map(|it| entry.traits.group(it.breadth()));
            let mut own = self.beliefs.get(group).into_iter().flatten();
            if !own.any(Belief::has_shape) {
                let belief = Belief::new(estimate, group, extent, account);
                let mut belief = belief.after(&Block::of(entry), fit.best.model, log);
                belief.seen_up_to = entry.number;
                self.beliefs.remove(group);
                self.insert(belief);
            }
        }
    }

    fn insert(&mut self, belief: Belief) {
        let group = belief.meter.limit().group;
        if belief.support() == Support::Proven {
            self.precedent = Some(belief.extent.breadth());
        }
        if self.beliefs.len() >= MOST_GROUPS {
            self.beliefs.retain(|_, _| rand::random());
        }
        let beliefs = self.beliefs.get_or_insert_with(group, Vec::new);
        beliefs.drain(..beliefs.len().saturating_sub(LIMITS_PER_GROUP - 1));
        beliefs.reserve_exact(1);
        beliefs.push(belief);
    }

    fn recount(&mut self) {
        let each = self
            .beliefs
            .values()
            .flatten()
            .map(|it| size_of::<Belief>() + it.meter.heap_bytes());
        self.bytes = size_of::<Self>() + self.beliefs.heap_bytes() + each.sum::<usize>();
    }
}
