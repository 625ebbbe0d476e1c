//! The one interface to a store that several processes share.

// The governor offers all of this, and only the `redis` feature takes it up.
#![cfg_attr(not(feature = "redis"), allow(dead_code))]

use std::any::Any;
use std::fmt::Debug;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use super::timer::TaskId;
use super::{Governor, Settings, Shared, State};
use crate::clock::Clock;
use crate::limit::{Cost, Gate, Group, Moment};
use crate::{ConfigError, Limits, Scope, StopReason, Unit};

/// Grants tokens and permits in place of the layer's own meters, and carries pauses.
///
/// It is pure, and lives under the governor's lock. A task does its I/O, through an [`Attendant`].
pub(crate) trait Supply: Any + Send + Debug {
    /// Whether an attempt may start. `Closed` opens when an attempt ends or the store answers.
    fn gate(&mut self, cost: &Cost, in_flight: usize, now: Moment) -> Result<Gate, StopReason>;

    /// No attempt of this cost starts sooner, unless tokens are refunded.
    fn earliest(&self, cost: &Cost, now: Moment) -> Moment;

    /// Whether an answer from the store, which is on its way, may let the first attempt go at once.
    fn is_undecided(&self, demand: &Demand<'_>, now: Moment) -> bool;

    fn take(&mut self, cost: &Cost, due: Moment, now: Moment);

    /// Gives back what was taken `age` ago for an attempt that was never made.
    fn revoke(&mut self, cost: &Cost, age: Duration);

    fn correct(&mut self, unit: Unit, charged: u32, actual: u32, now: Moment);

    fn set_limits(&mut self, limits: &Limits, now: Moment);

    /// This process's share of the limits that are stated for each scope.
    fn share_of(&self, limits: &Limits) -> Limits;

    fn pauses(&mut self) -> &mut dyn SharedPauses;

    /// Has the store told all that it has yet to hear, and then that this process is gone. Says whether
    /// that has been done, or has failed.
    fn leave(&mut self) -> bool;

    /// When its task must next run.
    fn due(&self, demand: &Demand<'_>, now: Moment) -> Moment;
}

/// The pauses of all processes. Each is on a scope, or on the `part` of it that is in a group.
pub(crate) trait SharedPauses {
    fn is_empty(&self) -> bool;

    /// The end of such a pause. The scope is one of `neighbours` at its origin in this process.
    fn until(&self, scope: Scope, part: Option<Group>, neighbours: usize) -> Moment;

    fn publish(&mut self, scope: Scope, part: Option<Group>, until: Moment, now: Moment);

    /// Leaves a pause to this process, which is testing it.
    fn forget(&mut self, scope: Scope, part: Option<Group>);

    /// Lifts the pauses of one scope, or of all.
    fn lift(&mut self, scope: Option<Scope>);

    /// If other processes have changed any pause since this was last asked, says which of `scopes`
    /// they have lifted.
    fn take_news(&mut self, scopes: &mut dyn Iterator<Item = Scope>) -> Option<Vec<Scope>>;
}

/// What the queue needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand<'a> {
    pub(crate) in_flight: usize,
    pub(crate) backlog: Option<Backlog<'a>>,
}

/// The attempts that only the shared limits hold back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backlog<'a> {
    pub(crate) cost: &'a Cost,
    /// The cost of the one behind it, which stands for all the others.
    pub(crate) next_cost: &'a Cost,
    pub(crate) waiting: usize,
}

/// Makes a supply's task, for one runtime.
pub(crate) type Attend =
    dyn Fn(Attendant) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync;

/// A builder's settings for a supply.
pub(crate) trait Sharing: Any + Send + Sync {
    fn connect(
        self: Box<Self>,
        settings: &Settings,
    ) -> Result<(Box<dyn Supply>, Box<Attend>), ConfigError>;
}

/// A task's hold on its governor, which does not keep that alive.
pub(crate) struct Attendant {
    shared: Weak<Shared>,
    id: TaskId,
    pub(crate) clock: Clock,
}

impl Attendant {
    pub(super) fn new(governor: &Governor, id: TaskId) -> Self {
        Self {
            shared: Arc::downgrade(&governor.0),
            id,
            clock: *governor.clock(),
        }
    }

    fn with<T>(&self, action: impl FnOnce(&mut State, Moment) -> T) -> Option<T> {
        let governor = Governor(self.shared.upgrade()?);
        Some(governor.with(|state| action(state, self.clock.now())))
    }

    /// Whether the supply is due. If not, `waker` is woken should its time come sooner. `None` if the
    /// governor is gone.
    pub(crate) fn gate(&self, waker: &Waker) -> Option<Gate> {
        self.with(|State { queue, timers }, now| {
            let due = queue.supply_due(now);
            if due > now {
                timers.arm(self.id, due, waker);
            }
            Gate::at(due, now)
        })
    }

    /// Changes the supply, and lets the queue act on that. `None` if the governor is gone.
    pub(crate) fn update<S: Supply, T>(
        &self,
        change: impl FnOnce(&mut S, Demand<'_>, Moment) -> T,
    ) -> Option<T> {
        self.with(|state, now| state.queue.update_supply(change, now))?
    }
}

impl Drop for Attendant {
    fn drop(&mut self) {
        self.with(|State { queue, timers }, _| timers.remove(self.id, queue));
    }
}

impl Governor {
    pub(crate) fn read_supply<S: Supply, T>(&self, read: impl FnOnce(&S) -> T) -> Option<T> {
        self.with(|state| state.queue.supply_as().map(read))
    }
}
