//! How attempts are told apart, and the tolerances that their times are read with.

use std::time::Duration;

use super::{Moment, Nanos, Traits};

/// Hints are rounded up to this, so a limiter may reopen this much before its hint ends.
pub(crate) const HINT_RESOLUTION: Duration = Duration::from_secs(1);

/// Covers the difference in two attempts' travel times.
pub(crate) const JITTER: Duration = Duration::from_millis(25);

/// Rejections that are further apart than this, beyond any hint, have nothing to do with each other.
pub(crate) const FORGOTTEN_AFTER: Duration = Duration::from_secs(90);

/// An attempt's place in its origin's order of sending. It follows the clock, so that the attempts of
/// other processes can be put among our own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Number(Moment);

impl Number {
    pub(crate) fn at(sent: Moment) -> Self {
        Self(sent)
    }

    #[inline]
    pub(crate) fn successor(self) -> Self {
        Self(self.0 + Duration::from_nanos(1))
    }

    #[inline]
    pub(crate) fn next(&mut self, sent: Moment) -> Self {
        *self = self.successor().max(Self::at(sent));
        *self
    }
}

/// One attempt, as it is known again when its answer comes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub(crate) number: Number,
    pub(crate) sent: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    /// Taken to be an acceptance, since rejections are quick.
    InFlight,
    Accepted,
    /// With the server's hint.
    Rejected(Option<Nanos>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sender {
    Us,
    /// Another process, which shares our limits.
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    Peer,
}

/// In a log: one attempt, or several acceptances that were merged into the last of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) number: Number,
    pub(crate) first_sent: Moment,
    pub(crate) sent: Moment,
    pub(crate) answered: Moment,
    pub(crate) count: u32,
    pub(crate) traits: Traits,
    pub(crate) fate: Fate,
    pub(crate) sender: Sender,
}
