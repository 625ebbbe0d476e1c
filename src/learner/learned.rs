//! What has been learned from an origin's rejections: its limits, and whom a rejection concerns.

use std::time::Duration;

use super::belief::Belief;
use super::estimate::Estimate;
use super::fit::{BEYOND_CHANCE, Fit};
use super::history::Block;
use super::log::Log;
use super::noise::{Cause, Demand, Noise, Purpose};
use super::{Extent, MOST_GROUPS, Traffic};
use crate::limit::{
    Applicant, Basis, Breadth, Change, Entry, Gate, Group, GroupMap, Hold, Moment, News, Number,
    Stamp, Status, Support, Ticket, Traits,
};
use crate::policy::Refusal;

const LIMITS_PER_GROUP: usize = 3;
/// An object's limit is lent to the objects of this many of its route's latest rejections.
const SIBLINGS: usize = 64;
/// A URL that is rejected twice, with this many acceptances of others and nothing else between, is
/// refused for its own sake.
const SINGLED_OUT: u32 = 12;
/// Attempts wait this long at most for a fit.
const LONGEST_FIT: Duration = Duration::from_millis(50);
/// Other processes go on for this long before they obey a new limit, so a rejection then is old news.
const SPREADS_WITHIN: Duration = Duration::from_millis(60);
/// A run begins with all its calls at once.
const SETTLING: Duration = Duration::from_secs(1);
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
    /// The calls that come by then, after a limit was inherited, have not piled up behind it.
    settles_at: Moment,
    /// What the beliefs take, as of the last fit.
    bytes: usize,
    pub(super) news: Vec<News>,
}

impl Learned {
    /// For an origin that has had this many `attempts`, and no rejection before.
    pub(super) fn after(attempts: u64) -> Self {
        Self {
            noise: Noise::after(attempts),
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

    pub(super) fn all(&self) -> impl Iterator<Item = &Belief> {
        self.beliefs.values().flatten()
    }

    pub(super) fn of(&self, group: Group) -> &[Belief] {
        self.beliefs.get(group).map_or(&[], Vec::as_slice)
    }

    /// Shows `visit` each belief that covers a request, and drops those for which it says `false`.
    #[inline]
    fn retain(&mut self, traits: &Traits, now: Moment, mut visit: impl FnMut(&mut Belief) -> bool) {
        self.beliefs.retain_covering(traits, |_, beliefs| {
            let dropped = beliefs.extract_if(.., |it| !visit(it));
            self.news
                .extend(dropped.map(|it| (Change::Dropped, it.status(now))));
            !beliefs.is_empty()
        });
    }

    /// Drops what stood in for the quotas of such a request, which the server has now reported.
    pub(super) fn on_reported(&mut self, traits: &Traits) {
        self.beliefs.retain_covering(traits, |_, beliefs| {
            beliefs.retain(|it| it.basis == Basis::Learned);
            !beliefs.is_empty()
        });
    }

    /// Puts into force a limit from elsewhere, beside any others on its group.
    pub(super) fn inherit(&mut self, status: &Status, log: &Log, traffic: &Traffic, now: Moment) {
        let Some(mut belief) = Belief::inherited(status, now) else {
            return;
        };
        if self
            .of(belief.group())
            .iter()
            .any(|it| it.slot == belief.slot)
        {
            return;
        }
        // Whoever found it had seen the same rejections.
        let mut rejections = log.entries.iter().rev().filter(|it| it.is_rejected());
        if let Some(last) = rejections.find(|it| belief.extent.covers(&it.traits)) {
            belief.rejection = last.number;
        }
        belief.seen_up_to = Number::at(now + SPREADS_WITHIN);
        (self.usual_backlog, self.settles_at) = (traffic.backlog, now + SETTLING);
        self.insert(belief, now);
        self.bytes += size_of::<(Group, Belief)>();
    }

    /// Drops the learned limits on a `group` that are not among these `statuses`.
    pub(super) fn keep_only(
        &mut self,
        sample: &Traits,
        group: Group,
        statuses: &[Status],
        now: Moment,
    ) {
        let is_listed = |it: &Belief| statuses.iter().any(|status| status.slot() == it.slot);
        self.retain(sample, now, |it| {
            it.group() != group || it.basis != Basis::Learned || is_listed(it)
        });
    }

    pub(super) fn for_each(&mut self, traits: &Traits, mut visit: impl FnMut(&mut Belief)) {
        self.beliefs
            .for_each_covering(traits, |_, beliefs| beliefs.iter_mut().for_each(&mut visit));
    }

    pub(super) fn forget(&mut self, is_doomed: impl Fn(&Traits) -> bool) {
        self.beliefs
            .retain(|_, beliefs| !beliefs.iter().any(|it| is_doomed(&it.sample)));
    }

    pub(super) fn hold(
        &mut self,
        applicant: &Applicant<'_>,
        traffic: &Traffic,
        now: Moment,
    ) -> Hold {
        if now < self.settles_at {
            self.usual_backlog = traffic.backlog;
        }
        let surplus = traffic.backlog.saturating_sub(self.usual_backlog);
        let fitted_by = self.fitting.map_or(now, |(_, until)| until);
        let mut hold = Hold::new(Gate::at(fitted_by, now), Group::ALL);
        self.for_each(applicant.traits, |belief| {
            let gate = belief.gate(applicant, surplus, now);
            hold = hold.and(Hold::new(gate, belief.group()));
        });
        hold
    }

    pub(super) fn on_sent(
        &mut self,
        traits: &Traits,
        traffic: &Traffic,
        ticket: Ticket,
        due: Moment,
        now: Moment,
    ) {
        self.retain(traits, now, |it| {
            it.on_sent(&traffic.latency, ticket, due, now)
        });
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

    /// A run of rejections that is spread over several processes is a run all the same.
    pub(super) fn on_peers_attempts(&mut self, attempts: &Entry) {
        if attempts.is_rejected() {
            self.noise
                .on_rejected(Refusal::Failure, 1, Purpose::Ordinary);
        } else {
            (0..attempts.count.min(64)).for_each(|_| self.noise.on_accepted(Purpose::Ordinary));
            self.for_each(&attempts.traits, Belief::on_peer_accepted);
        }
    }

    /// Whether the rejection is of its URL alone. If so, the last one is unlearned.
    pub(super) fn is_singled_out(
        &mut self,
        number: Number,
        traits: &Traits,
        log: &mut Log,
        now: Moment,
    ) -> bool {
        let before = &log.entries[..log.position(number).unwrap_or(0)];
        let Some(at) = before.iter().rposition(|entry| entry.is_rejected()) else {
            return false;
        };
        let (earlier, between) = (before[at], &before[at + 1..]);
        let is_alone = earlier.traits == *traits
            && between.iter().all(|it| it.traits != *traits)
            && between.iter().map(|it| it.count).sum::<u32>() >= SINGLED_OUT;
        let is_alone = is_alone && !self.covering(traits).any(Belief::has_shape);
        if is_alone {
            log.remove(earlier.number);
            self.retain(traits, now, |belief| belief.rejection != earlier.number);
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
        now: Moment,
    ) -> Support {
        let is_review = occasion == Occasion::Review;
        let is_likely =
            fit.is_likely() && (!is_review || fit.best.split.evidence() > BEYOND_CHANCE);
        match is_likely {
            true => self.noise.verdict = Cause::Limit,
            false => self.noise.on_unexplained(&fit.history.blocks),
        }
        if is_review && !is_likely {
            self.retain(traits, now, |old| {
                old.support() == Support::Guess || !old.has_failed_at(&fit.block)
            });
            return Support::Guess;
        }
        if is_review || fit.is_timed() || (is_likely && fit.explained.len() > 2) {
            self.enforce(fit, traits, log, traffic, now);
        }
        self.usual_backlog = traffic.backlog;
        if is_likely {
            Support::Likely
        } else {
            Support::Guess
        }
    }

    /// Puts a fit into force, in place of the limits that failed at its block or that it explains too.
    fn enforce(&mut self, fit: &Fit, traits: &Traits, log: &Log, traffic: &Traffic, now: Moment) {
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
        let estimate = Estimate::new(fit, old, &traffic.latency, self.noise.demand);
        self.retain(traits, now, |old| stays(old));
        let belief = Belief::new(
            estimate,
            *traits,
            fit.observed.breadth(),
            fit.group.breadth(),
        );
        let mut belief = belief.after(&fit.block, fit.best.model, &log.entries);
        if traffic.peers > 0 {
            belief.seen_up_to = Number::at(now + SPREADS_WITHIN);
        }
        self.insert(belief, now);
        if estimate.support > Support::Guess && fit.group.breadth() == Breadth::OBJECT {
            self.lend(estimate.borrowed(), fit, traits, &log.entries, now);
        }
        self.recount();
    }

    /// As a rule a route has one limit for all its objects, so the others that it has refused get this one.
    fn lend(&mut self, estimate: Estimate, fit: &Fit, traits: &Traits, log: &[Entry], now: Moment) {
        let route = traits.group(Breadth::ROUTE);
        let is_sibling = |it: &&Entry| it.is_rejected() && route.covers(&it.traits);
        for entry in log.iter().rev().filter(is_sibling).take(SIBLINGS) {
            let group = entry.traits.group(fit.observed.breadth());
            if !self.of(group).iter().any(Belief::has_shape) {
                let belief =
                    Belief::new(estimate, entry.traits, group.breadth(), fit.group.breadth());
                let mut belief = belief.after(&Block::of(entry), fit.best.model, log);
                belief.seen_up_to = entry.number;
                self.keep_only(&entry.traits, group, &[], now);
                self.insert(belief, now);
            }
        }
    }

    fn insert(&mut self, belief: Belief, now: Moment) {
        let group = belief.group();
        let is_replaced =
            |(change, old): &mut News| *change == Change::Dropped && old.group() == group;
        let change = match self.news.extract_if(.., is_replaced).count() {
            0 => Change::Learned,
            _ => Change::Changed,
        };
        self.news.push((change, belief.status(now)));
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
            .all()
            .map(|it| size_of::<Belief>() + it.meter.heap_bytes());
        self.bytes = size_of::<Self>() + self.beliefs.heap_bytes() + each.sum::<usize>();
    }
}
