//! What has been spent against a reported quota, and when.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::limit::{JITTER, Moment, Stamp};

/// Attempts are forgotten as answers come. If none do, no more than this many are kept.
const CAPACITY: usize = 1 << 16;

#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub(super) spent: f64,
    /// The recent attempts, each with what had been spent before it.
    sends: VecDeque<(Stamp, f64)>,
}

impl Ledger {
    pub(super) fn push(&mut self, stamp: Stamp, amount: f64) {
        if self.sends.len() == CAPACITY {
            self.sends.pop_front();
        }
        // Most of a crawler's hosts are asked once.
        self.sends
            .reserve_exact(usize::from(self.sends.capacity() == 0));
        self.sends.push_back((stamp, self.spent));
        self.spent += amount;
    }

    /// Takes back what an attempt spent, and returns it.
    pub(super) fn cancel(&mut self, stamp: Stamp) -> f64 {
        let amount = self.with(stamp) - self.before(|it| it.number >= stamp.number);
        let later = self
            .sends
            .iter_mut()
            .rev()
            .take_while(|it| it.0.number > stamp.number);
        later.for_each(|(_, before)| *before -= amount);
        self.spent -= amount;
        amount
    }

    pub(super) fn last_sent(&self) -> Moment {
        self.sends.back().map_or(Moment::START, |it| it.0.sent)
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.sends.capacity() * size_of::<(Stamp, f64)>()
    }

    /// What was spent before the first attempt that `is_later`.
    fn before(&self, is_later: impl Fn(Stamp) -> bool) -> f64 {
        // An answer is nearly always to one of the last few attempts.
        let mut last_few = self.sends.iter().rev().take(3);
        let at = match (self.sends.front(), last_few.position(|it| !is_later(it.0))) {
            (_, Some(later)) => self.sends.len() - later,
            (Some(first), _) if is_later(first.0) => 0,
            _ => self.sends.partition_point(|it| !is_later(it.0)),
        };
        self.sends.get(at).map_or(self.spent, |(_, spent)| *spent)
    }

    /// What had been spent with an attempt, if the server counted in the order of sending.
    pub(super) fn with(&self, stamp: Stamp) -> f64 {
        self.before(|it| it.number > stamp.number)
    }

    /// The same, in any order that attempts sent at about the same time may have been counted in.
    pub(super) fn around(&self, stamp: Stamp) -> RangeInclusive<f64> {
        let own = self.with(stamp) - self.before(|it| it.number >= stamp.number);
        let least = self.before(|it| it.sent + JITTER > stamp.sent) + own;
        least..=self.before(|it| it.sent >= stamp.sent + JITTER).max(least)
    }

    /// What was spent in the `span` up to an attempt. Anything before that is forgotten.
    pub(super) fn lately(&mut self, stamp: Stamp, span: Duration) -> f64 {
        while self
            .sends
            .front()
            .is_some_and(|it| it.0.sent + span <= stamp.sent)
        {
            self.sends.pop_front();
        }
        self.with(stamp) - self.before(|_| true)
    }
}
