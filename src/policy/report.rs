//! What the governor is told of an attempt's answer.

use std::time::Duration;

use crate::signal::Reach;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Report {
    pub(crate) refusal: Option<Refusal>,
    /// The server's hint. On an accepted attempt, the reset of a quota that it spent.
    pub(crate) hint: Option<Duration>,
    pub(crate) requests_left: RequestsLeft,
    pub(crate) source: Source,
    pub(crate) reach: Reach,
    /// Which of its call's attempts it was, if it was rejected.
    pub(crate) attempt: u32,
}

impl Report {
    #[inline]
    pub(crate) fn speaks_of_limits(&self) -> bool {
        self.refusal.is_some()
            || self.hint.is_some()
            || self.requests_left != RequestsLeft::Unreported
    }

    /// The request was taken, and all that was said is about another host.
    pub(crate) fn elsewhere() -> Self {
        Self {
            source: Source::Elsewhere,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// It says that a limit was reached, as a 429 does.
    Throttle,
    /// It may be a limit, an outage or an accident, as a 503 may.
    Failure,
}

/// What the tightest of an answer's quotas of requests has left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum RequestsLeft {
    #[default]
    Unreported,
    None,
    Some,
}

/// Who answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Source {
    #[default]
    Origin,
    /// Another host, under the same path.
    Relay,
    Elsewhere,
}
