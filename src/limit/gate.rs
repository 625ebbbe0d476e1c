//! What an attempt asks of a limit or a pause, and the answer.

use super::{Group, Moment, Traits};

/// Whether one constraint lets an attempt start. The greater of two gates is the stricter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gate {
    Open,
    /// Ask again at this time.
    At(Moment),
    /// Ask again when an attempt ends.
    Closed,
}

impl Gate {
    #[inline]
    pub(crate) fn at(opens: Moment, now: Moment) -> Self {
        if opens > now {
            Self::At(opens)
        } else {
            Self::Open
        }
    }

    #[inline]
    pub(crate) fn open_if(open: bool) -> Self {
        if open { Self::Open } else { Self::Closed }
    }
}

/// How many attempts of the same governor a call was made inside. Those hold permits while they
/// wait for it, so each depth has a cap's worth of permits of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Depth(u8);

impl Depth {
    pub(crate) const TOP: Self = Self(0);
    pub(crate) const DEEPEST: Self = Self(u8::MAX);

    pub(crate) fn deeper(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// What `in_flight` attempts count for against a cap, for a call at this depth.
    #[inline]
    pub(crate) fn share_of(self, in_flight: usize) -> usize {
        match self.0 {
            0 => in_flight,
            depth => in_flight / (usize::from(depth) + 1),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Patience {
    #[default]
    Wait,
    FailFast,
}

/// An attempt that asks to start.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Applicant<'a> {
    pub(crate) traits: &'a Traits,
    pub(crate) depth: Depth,
    pub(crate) patience: Patience,
    /// How many attempts its call has made, and how many it may still make, this one included.
    pub(crate) attempts: u32,
    pub(crate) attempts_left: u32,
    /// How many wait in its line, itself included.
    pub(crate) peers: usize,
    /// When its call will give up, if nothing is sent meanwhile.
    pub(crate) gives_up_at: Moment,
    pub(crate) ticket: Ticket,
}

/// An attempt's turn at the limits that other processes share. The default holds nothing back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    pub(crate) at: Moment,
    /// The turn before it, in any process.
    pub(crate) follows: Moment,
}

/// The strictest of the gates before an attempt, and whose it is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    pub(crate) gate: Gate,
    pub(crate) group: Group,
}

impl Hold {
    pub(crate) const NONE: Self = Self::new(Gate::Open, Group::ALL);

    #[inline]
    pub(crate) const fn new(gate: Gate, group: Group) -> Self {
        Self { gate, group }
    }

    /// Of two equal gates, that of `self` is kept.
    #[inline]
    pub(crate) fn and(self, other: Self) -> Self {
        if other.gate > self.gate { other } else { self }
    }
}
