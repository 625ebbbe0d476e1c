//! The one timer that all of a governor's waiters share.
//!
//! It is a task rather than a duty of the first waiter, whose owner may have stopped polling it.
//! Each runtime that has queued a call gets its own, since any other runtime may be idle or gone.
//! On the web a task may end with the call that began it, so each call that waits replaces the task, and
//! each call that leaves has a waiter do so.

use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::queue::Queue;
use super::{Governor, State};
use crate::alarm::Alarm;
use crate::clock::Clock;
use crate::limit::Moment;
use crate::runtime::{Handle, Id, PLATFORM, Platform};

/// While calls wait only for answers it still fires this often, since its lateness is what shows a stall.
const HEARTBEAT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Duty {
    Timer,
    /// Talks to the store of a shared governor.
    Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TaskId(Id, Duty);

impl TaskId {
    pub(super) fn new(runtime: &Handle, duty: Duty) -> Self {
        Self(runtime.id(), duty)
    }
}

#[derive(Debug)]
struct Task {
    id: TaskId,
    /// When it next looks at the queue, unless it is woken.
    armed_for: Moment,
    waker: Option<Waker>,
}

#[derive(Debug, Default)]
pub(super) struct Timers(Vec<Task>);

impl Timers {
    /// Notes a task, and says whether the caller must spawn it.
    pub(super) fn enlist(&mut self, id: TaskId, queue: &mut Queue) -> bool {
        if PLATFORM == Platform::Web {
            self.0
                .drain(..)
                .for_each(|task| queue.wake_later(task.waker));
        }
        let missing = self.find(id).is_none();
        if missing {
            self.0.push(Task {
                id,
                armed_for: Moment::START,
                waker: None,
            });
        }
        missing
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// When the last of the timers that are asleep should fire.
    #[inline]
    pub(super) fn due(&self) -> Option<Moment> {
        let is_asleep = |task: &&Task| task.id.1 == Duty::Timer && task.waker.is_some();
        self.0
            .iter()
            .filter(is_asleep)
            .map(|task| task.armed_for)
            .max()
    }

    fn find(&mut self, id: TaskId) -> Option<&mut Task> {
        self.0.iter_mut().find(|task| task.id == id)
    }

    /// Notes that a task sleeps until `moment`.
    pub(super) fn arm(&mut self, id: TaskId, moment: Moment, waker: &Waker) {
        if let Some(task) = self.find(id) {
            task.armed_for = moment;
            // On the web a waker works once, so an older one may be spent.
            task.waker = Some(waker.clone());
        }
    }

    /// Wakes the tasks that would sleep past their next duty.
    pub(super) fn advance(&mut self, queue: &mut Queue, clock: &Clock) {
        for task in self.0.iter_mut().filter(|task| task.waker.is_some()) {
            let alarm = match task.id.1 {
                Duty::Timer if queue.has_waiters() => queue.alarm(),
                // With nobody waiting the timers are woken to end, so that they keep nothing alive.
                Duty::Timer => Moment::START,
                Duty::Link => queue.supply_due(clock.now()),
            };
            if task.armed_for > alarm {
                queue.wake_later(task.waker.take());
            }
        }
    }

    pub(super) fn remove(&mut self, id: TaskId, queue: &mut Queue) {
        let removed = self.0.extract_if(.., |task| task.id == id);
        removed.for_each(|task| queue.wake_later(task.waker));
    }
}

/// A link does not keep its governor alive, and must be told that it is gone.
impl Drop for Timers {
    fn drop(&mut self) {
        let wakers = self.0.drain(..).filter_map(|task| task.waker);
        wakers.for_each(Waker::wake);
    }
}

/// A listed timer. It strikes itself off if its runtime shuts down.
struct Enlisted {
    governor: Governor,
    id: Option<TaskId>,
}

impl Enlisted {
    /// Does what is due, and returns when to come back, or `None` if nobody waits or it has been replaced.
    fn tick(&mut self, waker: &Waker) -> Option<Moment> {
        self.governor.with(|State { queue, timers }| {
            if !queue.has_waiters() || timers.find(self.id?).is_none() {
                timers.remove(self.id.take()?, queue);
                return None;
            }
            let now = self.governor.clock().now();
            queue.dispatch(now);
            let next = match queue.alarm() {
                Moment::NEVER => now + HEARTBEAT,
                alarm => alarm,
            };
            timers.arm(self.id?, next, waker);
            Some(next)
        })
    }

    async fn run(mut self) {
        let mut alarm = Alarm::default();
        poll_fn(|cx| {
            let Some(next) = self.tick(cx.waker()) else {
                return Poll::Ready(());
            };
            if alarm.poll_until(next, self.governor.clock(), cx).is_ready() {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
    }
}

impl Drop for Enlisted {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.governor
                .with(|State { queue, timers }| timers.remove(id, queue));
        }
    }
}

/// Runs the queue's alarms until nobody waits.
pub(super) fn spawn(governor: Governor, runtime: &Handle) {
    runtime.spawn(
        Enlisted {
            governor,
            id: Some(TaskId::new(runtime, Duty::Timer)),
        }
        .run(),
    );
}
