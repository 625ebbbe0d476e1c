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
use crate::limit::{
    Alias, Cost, Entry, Findings, Gate, Group, Moment, Patience, ScopeKey, Status, Ticket,
};
use crate::{ConfigError, Limits, StopReason, Unit};

/// Grants tokens and permits in place of the layer's own meters, and carries pauses and limits.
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

    /// This process's share of a `cap` that is stated for each scope.
    fn share_of(&self, cap: usize) -> usize;

    fn limits(&mut self) -> &mut dyn SharedLimits;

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
    fn until(&self, scope: ScopeKey, part: Option<Group>, neighbours: usize) -> Moment;

    fn publish(&mut self, scope: ScopeKey, part: Option<Group>, until: Moment, now: Moment);

    /// Leaves a pause to this process, which is testing it.
    fn forget(&mut self, scope: ScopeKey, part: Option<Group>);

    /// Lifts the pauses of one scope, or of all.
    fn lift(&mut self, scope: Option<ScopeKey>);

    /// If other processes have changed any pause since this was last asked, says which of `scopes`
    /// they have lifted.
    fn take_news(&mut self, scopes: &mut dyn Iterator<Item = ScopeKey>) -> Option<Vec<ScopeKey>>;
}

/// Each account's limits in all processes: what has been found of them, and whose turn it is.
pub(crate) trait SharedLimits {
    /// What the store knows a scope by, unless that could be another of its `neighbours`.
    fn alias(&self, scope: ScopeKey, neighbours: usize) -> Option<Alias>;

    fn has_peers(&self) -> bool;

    /// How many other processes have calls waiting or in flight.
    fn busy_peers(&self) -> u32;

    /// Has the store called no later than this.
    fn call_by(&mut self, moment: Moment);

    /// All that the store was told before this has been heard.
    fn heard_at(&self) -> Moment;

    fn tell_findings(&mut self, alias: Alias, findings: Findings);

    fn tell_attempts(&mut self, alias: Alias, attempts: Vec<Entry>);

    /// Takes back all the findings about one scope, or about any.
    fn withdraw(&mut self, scope: Option<ScopeKey>);

    /// What has been said of a scope since this was last asked. Its traits are of no account.
    fn hear(&mut self, alias: Alias) -> Option<Hearsay>;

    /// The scopes of which there has been more to hear since this was last asked.
    fn take_mentioned(&mut self) -> Vec<Alias>;

    /// An attempt's ticket, which is kept for it. With none, tickets are ordered for up to `waiting` such.
    fn ticket(
        &mut self,
        booking: &Booking,
        waiting: usize,
        patience: Patience,
        now: Moment,
    ) -> Option<Ticket>;

    fn is_booking(&self, scope: ScopeKey) -> bool;

    /// The scopes whose orders have been settled since this was last asked.
    fn take_ticketed(&mut self) -> Vec<ScopeKey>;

    /// Spends an attempt's ticket, or if it has none, has the store charged.
    fn take(&mut self, booking: &Booking, now: Moment) -> Ticket;

    /// Takes back the ticket of an attempt that was never made.
    fn give_back(&mut self, booking: &Booking, now: Moment);

    fn void(&mut self, booking: &Booking);

    fn correct(&mut self, booking: &Booking, more: i64, now: Moment);
}

#[derive(Debug, Default)]
pub(crate) struct Hearsay {
    pub(crate) findings: Vec<Findings>,
    pub(crate) attempts: Vec<Entry>,
}

/// What one attempt spends of one limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Booking {
    pub(crate) scope: ScopeKey,
    /// With none, each process keeps to an even share.
    pub(crate) alias: Option<Alias>,
    pub(crate) status: Status,
    pub(crate) amount: u32,
}

/// What the queue needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand<'a> {
    /// Whether any call is waiting or in flight.
    pub(crate) has_calls: bool,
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
