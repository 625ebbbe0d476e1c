//! Who shares the limits, and this process's share of them.

use std::time::Duration;

use super::wire::{Recovery, Roll};
use crate::Rate;
use crate::limit::Moment;

#[derive(Clone, Copy, Debug)]
pub(super) struct Fleet {
    members: u32,
    rank: u32,
    /// When the store came back, until every member has too.
    recovering_since: Option<Moment>,
}

impl Fleet {
    pub(super) fn new(members: u32) -> Self {
        Self {
            members,
            rank: 0,
            recovering_since: None,
        }
    }

    pub(super) fn members(&self) -> u32 {
        self.members
    }

    pub(super) fn rank(&self) -> u32 {
        self.rank
    }

    pub(super) fn begin_recovery(&mut self, now: Moment) {
        self.recovering_since = Some(now);
    }

    pub(super) fn recovery(&self, now: Moment) -> Option<Recovery> {
        self.recovering_since.map(|since| Recovery {
            expected: self.members,
            heard_within: now - since,
        })
    }

    /// A member that stays away for a `lease` after an outage is taken for dead.
    pub(super) fn update(&mut self, roll: Roll, lease: Duration, now: Moment) {
        self.recovering_since
            .take_if(|since| roll.present >= self.members || now >= *since + lease);
        if self.recovering_since.is_none() {
            (self.members, self.rank) = (roll.members, roll.rank);
        }
    }

    pub(super) fn share_of_rate(&self, rate: Rate) -> Rate {
        // The count is the largest cost that is ever admitted, which sharing must not lower.
        let count = rate.count().max(rate.burst_size());
        let period = match count == rate.count() {
            true => rate.period(),
            false => rate.interval().saturating_mul(count),
        };
        Rate::new(count, period.saturating_mul(self.members))
            .burst((rate.burst_size() / self.members).max(1))
    }

    /// At least one, or this process's calls would never go.
    pub(super) fn share_of_cap(&self, cap: usize) -> usize {
        let (members, rank) = (self.members as usize, self.rank as usize);
        (cap / members + usize::from(rank < cap % members)).max(1)
    }
}
