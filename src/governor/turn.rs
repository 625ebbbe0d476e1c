//! The order of service.

use std::cmp::Reverse;
use std::time::Duration;

use crate::Priority;
use crate::limit::{Depth, Moment};

/// Calls that have been passed over for this long get one turn in every `ONE_IN`.
const PASSED_OVER_FOR: Duration = Duration::from_secs(10);
const ONE_IN: u8 = 10;

/// A count that rises with each call that arrives, and each that is served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(u64);

impl Tick {
    #[inline]
    pub(super) fn next(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// A place in line: the deepest call first, then one that is owed a turn, then the highest priority, and
/// then the oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    rank: Reverse<(Depth, Rank)>,
    pub(super) arrival: Tick,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Stated(Priority),
    Owed,
}

impl Turn {
    /// Ahead of any call's.
    pub(super) const FIRST: Self = Self {
        rank: Reverse((Depth::DEEPEST, Rank::Owed)),
        arrival: Tick(0),
    };

    #[inline]
    pub(super) fn new(depth: Depth, priority: Priority, arrival: Tick) -> Self {
        let rank = Reverse((depth, Rank::Stated(priority)));
        Self { rank, arrival }
    }

    /// Ahead of any other that was stated to have that priority, side calls apart.
    pub(super) fn first_of(priority: Priority) -> Self {
        Self::new(Depth::TOP, priority, Tick(0))
    }

    pub(super) fn priority(self) -> Priority {
        match self.rank.0.1 {
            Rank::Stated(priority) => priority,
            Rank::Owed => Priority::High,
        }
    }

    pub(super) fn promoted(self) -> Self {
        let rank = Reverse((self.rank.0.0, Rank::Owed));
        Self { rank, ..self }
    }

    /// Its place among the turns of other scopes, if its own was last `served` then. So scopes take turns.
    pub(super) fn after(self, served: Tick) -> Self {
        let arrival = self.arrival.max(served);
        Self { arrival, ..self }
    }
}

/// For how long higher calls have gone ahead of one line's calls of one priority.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Neglect {
    since: Option<Moment>,
    passes: u8,
}

impl Neglect {
    /// Notes that another has gone ahead, and says whether the next turn is owed.
    pub(super) fn pass(&mut self, now: Moment) -> bool {
        self.passes = self.passes.saturating_add(1);
        let is_owed =
            now >= *self.since.get_or_insert(now) + PASSED_OVER_FOR && self.passes >= ONE_IN - 1;
        self.passes *= u8::from(!is_owed);
        is_owed
    }
}
