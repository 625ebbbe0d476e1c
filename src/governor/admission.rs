//! What a call asks of the governor, and what it holds there.

use std::time::Duration;

use super::lines::WaiterId;
use super::scopes::ScopeId;
use super::sleepers::SleeperId;
use super::turn::Turn;
use crate::Priority;
use crate::limit::{Cost, Depth, Moment, News, Patience, ScopeKey, Stamp, Traits};
use crate::signal::NamedQuota;

/// With no deadline stated, a call gives up when it has got nowhere for this long.
pub(crate) const DEAD_END: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Deadline {
    At(Moment),
    Unstated,
}

impl Deadline {
    /// Whether it is no use waiting for an attempt that cannot start before `earliest`.
    pub(crate) fn rules_out(self, earliest: Moment, now: Moment) -> bool {
        earliest >= self.or(now + DEAD_END)
    }

    #[inline]
    pub(crate) fn or(self, unstated: Moment) -> Moment {
        match self {
            Self::At(deadline) => deadline,
            Self::Unstated => unstated,
        }
    }
}

/// A request to start one attempt.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub(crate) cost: Cost,
    pub(crate) deadline: Deadline,
    pub(crate) patience: Patience,
    pub(crate) priority: Priority,
    pub(crate) depth: Depth,
    /// How many attempts the call has made, and how many it may still make, this one included.
    pub(crate) attempts: u32,
    pub(crate) attempts_left: u32,
}

/// Who says which requests share a pause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Grouping {
    /// The evidence does.
    #[default]
    Found,
    /// The user has stated the scope, and it pauses as a whole.
    Stated,
}

/// Whose request it is, and what it is for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Subject {
    pub(crate) scope: ScopeKey,
    pub(crate) grouping: Grouping,
    pub(crate) traits: Traits,
}

impl Subject {
    /// Stands for a whole scope.
    pub(crate) fn whole(scope: ScopeKey) -> Self {
        Self {
            scope,
            grouping: Grouping::Stated,
            traits: Traits::of_account(scope),
        }
    }
}

/// Whether the inner service could take the request now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    Pending,
}

/// A call's standing with the governor. Once it has a place, it must `leave`.
#[derive(Debug)]
pub(crate) struct Admission {
    pub(crate) subject: Subject,
    /// Those in the answer that the governor has yet to hear of.
    pub(crate) quotas: Vec<NamedQuota>,
    pub(super) place: Option<Place>,
    pub(super) stage: Stage,
    /// Set if the governor lacks words for such a request.
    pub(super) untold: Option<Box<Untold>>,
}

/// The events that wait for a call to describe its request.
#[derive(Debug, Default)]
pub(super) struct Untold(pub(super) Vec<News>);

/// What a call keeps from one attempt to the next.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub(super) scope: ScopeId,
    pub(super) turn: Turn,
    /// When it arrived, put later by the time that its attempts took.
    pub(super) since: Moment,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Stage {
    #[default]
    Idle,
    /// Waiting for the inner service. It counts against the queue's bound and blocks nobody.
    Unready(SleeperId),
    /// Waiting out its own hint or backoff.
    BackingOff(SleeperId),
    Queued(WaiterId),
    /// A permit for an attempt that has no answer yet.
    InFlight(Stamp),
    /// The same, and its scope waits while a throttle's body is read.
    Reading(Stamp),
    /// A permit that is kept while the response's body is read.
    Streaming,
}

impl Admission {
    #[inline]
    pub(crate) fn new(subject: Subject) -> Self {
        Self {
            subject,
            quotas: Vec::new(),
            place: None,
            stage: Stage::Idle,
            untold: None,
        }
    }

    #[inline]
    pub(crate) fn has_place(&self) -> bool {
        self.place.is_some()
    }

    /// Whether the call must [`describe`](super::Governor::describe) its request.
    #[inline]
    pub(crate) fn owes_caption(&self) -> bool {
        self.untold.is_some()
    }

    /// Whether the governor has yet to hear how its attempt ended.
    pub(crate) fn awaits_report(&self) -> bool {
        matches!(self.stage, Stage::InFlight(_) | Stage::Reading(_))
    }

    /// Moves what it holds into a new one.
    pub(crate) fn take(&mut self) -> Self {
        let (subject, untold) = (self.subject, self.untold.take());
        std::mem::replace(
            self,
            Self {
                untold,
                ..Self::new(subject)
            },
        )
    }
}
