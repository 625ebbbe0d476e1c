//! One reported quota, whatever it counts.

use super::Sample;
use super::budget::Budget;
use super::reported::Reported;
use crate::learner::{LAST_CHANCE, Traffic};
use crate::limit::{
    Applicant, Basis, Breadth, Figure, Gate, HINT_RESOLUTION, Latency, Moment, Patience, Restraint,
    Shape, Size, Slot, Stamp, Status, Traits,
};
use crate::signal::{Counts, Quota};
use crate::{Rate, Unit};

/// A quota has lapsed when this many acceptances in a row, sent after its reset, do not report it.
const LAPSE_AFTER: u8 = 3;

/// Where a quota stands.
pub(super) struct Level {
    pub(super) shape: Shape,
    pub(super) left: u32,
    /// What an attempt is expected to spend.
    pub(super) each: u32,
    pub(super) is_firm: bool,
    pub(super) next_at: Moment,
    pub(super) full_at: Moment,
}

#[derive(Debug)]
enum Count {
    Requests(Reported),
    Cost(Budget),
}

#[derive(Debug)]
pub(in crate::learner) struct Follower {
    count: Count,
    /// The reset of the last reading, and the acceptances after it that reported nothing.
    stale_at: Moment,
    unreported: u8,
    /// Whether it has been said to be spent, and has had little since.
    is_known_spent: bool,
}

impl Follower {
    pub(super) fn new(counts: Counts, first: &Sample) -> Self {
        let count = match counts {
            Counts::Requests => Count::Requests(Reported::default()),
            Counts::Cost => Count::Cost(Budget::new(first)),
        };
        Self {
            count,
            stale_at: Moment::START,
            unreported: 0,
            is_known_spent: false,
        }
    }

    pub(super) fn gate(&self, applicant: &Applicant<'_>, latency: &Latency, now: Moment) -> Gate {
        let word = Gate::at(self.reset_at().unwrap_or_default(), now);
        match (&self.count, applicant.patience) {
            (_, Patience::FailFast) => word,
            (Count::Requests(quota), _) => quota.gate(latency, now),
            (Count::Cost(budget), _) => {
                let ready_at = budget.ready_at(applicant.traits.size());
                word.max(Gate::at(
                    ready_at.min(applicant.gives_up_at - LAST_CHANCE),
                    now,
                ))
            }
        }
    }

    /// When a quota that the server has said is spent will have something again.
    pub(in crate::learner) fn reset_at(&self) -> Option<Moment> {
        match &self.count {
            Count::Requests(quota) => quota.reset_at(),
            Count::Cost(budget) => budget.reset_at(),
        }
    }

    fn level(&self, now: Moment) -> Option<(Unit, Level)> {
        match &self.count {
            Count::Requests(quota) => Some((Unit::REQUESTS, quota.level(now)?)),
            Count::Cost(budget) => Some((Unit::TOKENS, budget.level(now)?)),
        }
    }

    /// `None` if it says too little to be followed.
    pub(super) fn status(
        &self,
        slot: Slot,
        sample: Traits,
        breadth: Breadth,
        now: Moment,
    ) -> Option<Status> {
        let (
            unit,
            Level {
                shape,
                left,
                each,
                is_firm,
                next_at,
                full_at,
            },
        ) = self.level(now)?;
        let figure = Figure {
            basis: Basis::Reported,
            slot,
            unit,
            shape,
            gain: 1.0,
            left,
            each,
            is_firm,
            confidence: None,
        };
        Some(Status {
            sample,
            breadth,
            restraint: Restraint::Limit(figure),
            next_at,
            full_at,
        })
    }

    /// Whether it has begun to hold calls for long. One that stays nearly spent begins only once.
    pub(super) fn is_newly_spent(&mut self, quota: &Quota, now: Moment) -> bool {
        if quota.remaining > quota.limit.map_or(u64::MAX, |it| it / 2).max(1) {
            self.is_known_spent = false;
            return false;
        }
        let Some((
            _,
            Level {
                left,
                each,
                next_at,
                ..
            },
        )) = self.level(now)
        else {
            return false;
        };
        let is_news = next_at > now + HINT_RESOLUTION && !self.is_known_spent;
        self.is_known_spent = is_news || (self.is_known_spent && left / 2 < each);
        is_news
    }

    /// Whether it is reason enough for the rejection of an attempt of this `size`.
    pub(in crate::learner) fn explains(&self, size: Size) -> bool {
        match &self.count {
            Count::Requests(quota) => quota.reset_at().is_some() && !quota.is_brief(),
            Count::Cost(budget) => budget.is_short_of(size),
        }
    }

    pub(in crate::learner) fn rate(&self) -> Option<Rate> {
        match &self.count {
            Count::Requests(quota) => quota.rate(),
            Count::Cost(_) => None,
        }
    }

    /// Counts an attempt that was due at `due`.
    pub(in crate::learner) fn on_sent(
        &mut self,
        stamp: Stamp,
        size: Size,
        traffic: &Traffic,
        due: Moment,
    ) {
        match &mut self.count {
            Count::Requests(quota) => quota.on_sent(stamp, due, traffic),
            Count::Cost(budget) => budget.on_sent(stamp, size),
        }
    }

    /// Takes back an attempt that it did not count.
    pub(in crate::learner) fn refund(&mut self, stamp: Stamp) {
        match &mut self.count {
            Count::Requests(quota) => quota.refund(stamp),
            Count::Cost(budget) => budget.refund(stamp),
        }
    }

    pub(super) fn read(&mut self, sample: &Sample) {
        let reset = sample.quota.reset.unwrap_or_default();
        (self.stale_at, self.unreported) = (sample.heard + reset, 0);
        match &mut self.count {
            Count::Requests(quota) => quota.read(sample),
            Count::Cost(budget) => budget.read(sample),
        }
    }

    /// Takes in an acceptance that reported nothing.
    pub(super) fn on_unreported(&mut self, stamp: Stamp) {
        self.unreported += u8::from(stamp.sent >= self.stale_at);
        match &mut self.count {
            Count::Requests(quota) => quota.on_unreported(stamp),
            Count::Cost(budget) => budget.refund(stamp),
        }
    }

    pub(super) fn on_rejected(&mut self, stamp: Stamp) {
        match &mut self.count {
            Count::Requests(quota) => quota.on_rejected(stamp),
            Count::Cost(budget) => budget.refund(stamp),
        }
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.unreported >= LAPSE_AFTER
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>()
            + match &self.count {
                Count::Requests(quota) => quota.heap_bytes(),
                Count::Cost(budget) => budget.heap_bytes(),
            }
    }
}
