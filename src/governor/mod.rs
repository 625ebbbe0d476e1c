//! The governor: where every attempt waits for its turn.
//!
//! [`queue`] decides, as a pure state machine. This file adds the lock and the clock.

mod admission;
mod captions;
mod charge;
mod heritage;
mod lines;
mod origin;
mod pauses;
mod queue;
#[cfg(test)]
mod races;
mod schedule;
mod scopes;
mod settings;
mod sleepers;
mod stalls;
pub(crate) mod supply;
mod timeline;
mod timer;
mod turn;

use std::fmt;
use std::future::poll_fn;
#[cfg(not(test))]
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;

pub(crate) use self::admission::{
    Admission, Claim, DEAD_END, Deadline, Grouping, Readiness, Subject,
};
pub(crate) use self::captions::Caption;
pub use self::charge::Charge;
pub(crate) use self::origin::Answer;
pub(crate) use self::queue::{Afterwards, Mark};
use self::queue::{Errands, Queue};
#[cfg(test)]
use self::races::Mutex;
pub use self::settings::Learning;
pub(crate) use self::settings::Settings;
use self::supply::{Attend, Attendant, Supply};
use self::timeline::Forks;
use self::timer::{Duty, TaskId, Timers};
use crate::clock::Clock;
use crate::limit::{Depth, Moment};
use crate::observe::announce;
use crate::runtime::{Handle, wall_clock};
use crate::{ConfigError, Limits, Scope, Snapshot, SnapshotEntry, Stats, StopReason, Wait};

/// The time before a governor starts, in which what it inherits was spent.
const PAST: Duration = Duration::from_hours(32 * 24);

/// A handle to the state that a layer and its clones share: limits, pauses and the queue.
///
/// Get it from [`RetryAfterLayer::governor`](crate::RetryAfterLayer::governor). Give it to
/// [`Builder::governor`](crate::Builder::governor) to put a layer with another policy under the
/// same limits.
#[derive(Clone)]
pub struct Governor(Arc<Shared>);

struct Shared {
    clock: Clock,
    services: AtomicU64,
    attend: Option<Box<Attend>>,
    forks: Forks,
    state: Mutex<State>,
}

// Aligned so that the clock, which every call reads, shares no cache line with what they write.
#[repr(align(128))]
struct State {
    queue: Queue,
    timers: Timers,
}

impl Governor {
    /// The counters and gauges of every layer that uses this governor.
    pub fn stats(&self) -> Stats {
        self.command(|queue, now| queue.stats(None, now))
    }

    /// Like [`stats`](Self::stats), with the rate and pause of `scope`.
    pub fn stats_for(&self, scope: Scope) -> Stats {
        self.command(|queue, now| queue.stats(Some(scope.key), now))
    }

    /// Every limit and pause: whom it covers, what is left of it, and who waits for it.
    ///
    /// It counts the waiting calls one by one, so take it every second or so, and not for each call.
    pub fn snapshot(&self) -> Snapshot {
        let entries = self.command(|queue, now| queue.entries(now));
        Snapshot {
            taken_at: wall_clock(),
            entries,
        }
    }

    /// Lifts the pauses on `scope`, and forgets the limits that were learned for it. A call that was
    /// itself rejected still waits out its own hint.
    pub fn resume(&self, scope: Scope) {
        self.command(|queue, now| queue.resume(Some(scope.key), now));
        self.ensure_attendant();
    }

    /// Does the same for every scope.
    pub fn resume_all(&self) {
        self.command(|queue, now| queue.resume(None, now));
        self.ensure_attendant();
    }

    /// Replaces the layer-wide limits. Tokens already spent stay spent.
    ///
    /// # Errors
    ///
    /// If a limit is invalid. Nothing changes then.
    pub fn set_limits(&self, limits: Limits) -> Result<(), ConfigError> {
        limits.validate()?;
        self.command(|queue, now| queue.set_limits(limits, now));
        Ok(())
    }

    /// Replaces the limits that each scope has to itself.
    ///
    /// # Errors
    ///
    /// If a limit is invalid. Nothing changes then.
    pub fn set_per_scope(&self, limits: Limits) -> Result<(), ConfigError> {
        limits.validate()?;
        self.command(|queue, now| queue.set_per_scope(limits, now));
        Ok(())
    }

    /// Refuses waiting and new calls with [`StopReason::Closed`], from now on and for good.
    ///
    /// The future ends when the attempts in flight have, and a shared store has been told all that this
    /// process knows. Those attempts must go on being polled meanwhile, as they are in spawned tasks.
    pub fn close(&self) -> impl Future<Output = ()> + Send + use<> {
        let governor = self.fork().unwrap_or_else(|| self.clone());
        governor.command(Queue::close);
        poll_fn(move |cx| {
            let closed = governor.with(|state| state.queue.poll_closed(cx.waker()));
            if closed.is_pending() {
                governor.ensure_attendant();
            }
            closed
        })
    }

    pub(crate) fn new(settings: Settings, shared: Option<(Box<dyn Supply>, Box<Attend>)>) -> Self {
        let (supply, attend) = shared.unzip();
        let governor = Self(Arc::new(Shared {
            clock: Clock::starting_at(Moment::START + PAST),
            services: AtomicU64::new(0),
            attend,
            forks: Forks::default(),
            state: Mutex::new(State {
                queue: Queue::new(settings, supply),
                timers: Timers::default(),
            }),
        }));
        governor.ensure_attendant();
        governor
    }

    /// Starts from `entries`, whose times count from now.
    pub(crate) fn restore(&self, entries: Vec<SnapshotEntry>) {
        self.with(|state| state.queue.restore(entries, self.clock().now()));
    }

    /// The governor that stands in for this one on a runtime with another clock.
    #[inline]
    pub(crate) fn fork(&self) -> Option<Self> {
        let fork = || Self::new(self.with(|state| state.queue.settings()), None);
        self.0
            .attend
            .is_none()
            .then(|| self.0.forks.current(fork))?
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    #[inline]
    pub(crate) fn id(&self) -> GovernorId {
        GovernorId(Arc::as_ptr(&self.0).addr())
    }

    pub(crate) fn count_service(&self) {
        self.0.services.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether more than one inner service has been wrapped by its layers.
    #[inline]
    pub(crate) fn has_several_services(&self) -> bool {
        self.0.services.load(Ordering::Relaxed) > 1
    }

    /// Moves a call towards a permit. `waker` is woken when it is worth asking again.
    #[inline]
    pub(crate) fn poll_admit(
        &self,
        admission: &mut Admission,
        claim: &Claim,
        inner: Readiness,
        waker: &Waker,
        now: Moment,
    ) -> Poll<Result<(), StopReason>> {
        let mut needs_timer = None;
        let admitted = self.with(|state| {
            let admitted = state.queue.poll_admit(admission, claim, inner, waker, now);
            if admitted.is_pending() {
                needs_timer = Handle::try_current().ok().filter(|runtime| {
                    state
                        .timers
                        .enlist(TaskId::new(runtime, Duty::Timer), &mut state.queue)
                });
            }
            admitted
        });
        if let Some(runtime) = needs_timer {
            timer::spawn(self.clone(), &runtime);
            self.ensure_attendant();
        }
        admitted
    }

    /// Keeps a call's scope waiting, until `until` at most, while the body of its throttle is read.
    pub(crate) fn begin_reading(&self, admission: &mut Admission, until: Moment) {
        self.with(|state| {
            state
                .queue
                .begin_reading(admission, until, self.clock().now())
        });
    }

    /// Takes in the end of an attempt, once, and says what becomes of its permit and its call.
    #[inline]
    pub(crate) fn report(
        &self,
        admission: &mut Admission,
        answer: Option<&Answer>,
        then: Afterwards,
        now: Moment,
    ) {
        self.with(|state| state.queue.report(admission, answer, then, now));
    }

    /// Gives back whatever a call holds.
    #[inline]
    pub(crate) fn leave(&self, admission: &mut Admission) {
        if admission.has_place() {
            self.with(|state| state.queue.leave(admission, self.clock().now()));
        }
    }

    /// Ends a call that failed. Returns when another attempt could go.
    pub(crate) fn give_up(
        &self,
        admission: &mut Admission,
        claim: &Claim,
        reason: StopReason,
        now: Moment,
    ) -> Moment {
        self.with(|state| state.queue.give_up(admission, claim, reason, now))
    }

    /// The soonest that a call's next attempt could start, by the server's word and the stated limits.
    pub(crate) fn earliest(&self, admission: &Admission, claim: &Claim, now: Moment) -> Moment {
        self.with(|state| state.queue.earliest(admission, claim, now))
    }

    pub(crate) fn is_closed_to(&self, depth: Depth) -> bool {
        self.with(|state| state.queue.is_closed_to(depth))
    }

    /// Notes that a call is waiting out its own hint or backoff. `waker` is woken if the governor closes.
    pub(crate) fn back_off(
        &self,
        admission: &mut Admission,
        depth: Depth,
        waker: &Waker,
    ) -> Result<(), StopReason> {
        self.with(|state| state.queue.back_off(admission, depth, waker))
    }

    /// Takes the words for a call's request, which it was asked for.
    pub(crate) fn describe(&self, admission: &mut Admission, caption: &Caption) {
        self.with(|state| state.queue.describe(admission, caption, self.clock().now()));
    }

    /// What a call that is queued can expect. It keeps `mark` until it is admitted.
    pub(crate) fn outlook(
        &self,
        admission: &Admission,
        claim: &Claim,
        mark: &mut Option<Mark>,
        now: Moment,
    ) -> Wait {
        self.with(|state| state.queue.outlook(admission, claim, mark, now))
    }

    /// Whether other calls wait in a call's scope.
    pub(crate) fn has_line(&self, admission: &Admission) -> bool {
        self.with(|state| state.queue.has_line(admission))
    }

    /// When a call with no deadline, which has waited `since` then, will have got nowhere for too long.
    pub(crate) fn dead_end_at(&self, admission: &Admission, since: Moment, now: Moment) -> Moment {
        self.with(|state| state.queue.dead_end_at(admission, since, now))
    }

    /// Takes in that a call's own timer, which is `due` then, has not woken it before now.
    pub(crate) fn notice_stall(&self, due: Moment) {
        self.with(|state| state.queue.notice_stall(due, self.clock().now()));
    }

    /// When the program will have run for `span` since `from`.
    pub(crate) fn after_running(&self, from: Moment, span: Duration) -> Moment {
        self.with(|state| state.queue.after_running(from, span))
    }

    /// Makes sure that the current runtime, if there is one, has a task for the supply.
    fn ensure_attendant(&self) {
        if let (Some(attend), Ok(runtime)) = (&self.0.attend, Handle::try_current()) {
            let id = TaskId::new(&runtime, Duty::Link);
            if self.with(|state| state.timers.enlist(id, &mut state.queue)) {
                runtime.spawn(attend(Attendant::new(self, id)));
            }
        }
    }

    fn command<T>(&self, command: impl FnOnce(&mut Queue, Moment) -> T) -> T {
        let fork = self.fork();
        let governor = fork.as_ref().unwrap_or(self);
        governor.with(|state| command(&mut state.queue, governor.clock().now()))
    }

    /// Runs `action` under the lock, and then the errands that it leaves. No user code runs under
    /// the lock, and no fit.
    #[inline]
    fn with<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let (result, errands) = self.locked(action);
        if let Some(errands) = errands {
            self.run(errands);
        }
        result
    }

    #[inline]
    fn locked<T>(&self, action: impl FnOnce(&mut State) -> T) -> (T, Option<Errands>) {
        let mut guard = self.0.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(due) = guard.timers.due() {
            guard.queue.notice_stall(due, self.clock().now());
        }
        let result = action(&mut guard);
        let State { queue, timers } = &mut *guard;
        if !timers.is_empty() {
            timers.advance(queue, self.clock());
        }
        (result, queue.take_errands())
    }

    #[inline(never)]
    fn run(&self, errands: Errands) {
        let (mut next, mut questions) = (Some(errands), Vec::new());
        loop {
            if let Some(errands) = next {
                errands.wakers.into_iter().for_each(Waker::wake);
                errands
                    .events
                    .iter()
                    .for_each(|(change, entry)| announce(*change, entry));
                questions.extend(errands.questions);
            }
            let Some((scope, question)) = questions.pop() else {
                return;
            };
            let finding = tracing::trace_span!("fit").in_scope(|| question.answer());
            ((), next) = self.locked(|state| state.queue.adopt(scope, finding, self.clock().now()));
        }
    }
}

impl fmt::Debug for Governor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Governor").field(&self.stats()).finish()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GovernorId(usize);

/// A permit that has outlived its call, and is given back on drop.
#[derive(Debug)]
pub(crate) struct Permit {
    pub(crate) governor: Governor,
    pub(crate) admission: Admission,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.governor.leave(&mut self.admission);
    }
}
