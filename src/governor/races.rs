//! Looks for lost wake-ups, by letting shuttle interleave threads that use the real governor.
//!
//! Shuttle runs its threads as coroutines on one real thread, so they all see one paused tokio
//! runtime. The first of them drives it, and with it the timer task.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LockResult, MutexGuard};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use shuttle::scheduler::RandomScheduler;
use shuttle::{Config, Runner, sync, thread};

use super::{
    Admission, Afterwards, Answer, Claim, Deadline, Governor, Learning, Readiness, Settings,
    Subject,
};
use crate::limit::{Cost, Depth, Limits, Moment, Patience, Rate, ScopeKey};
use crate::policy::{Refusal, Report};

const SCHEDULES: usize = 1000;

/// How many turns the runtime gets, before a thread that still waits is taken to be forgotten.
const TURNS: usize = 1000;

/// With no time passing, no timer can make up for a missing wake-up.
const FROZEN: Duration = Duration::ZERO;

/// Short enough for a permit to be collected in some schedules, and to lapse in others.
const TICK: Duration = Duration::from_millis(8);

thread_local!(static EXPLORING: Cell<bool> = const { Cell::new(false) });

/// The standard mutex, before which shuttle may switch threads. Shuttle's own would panic in every
/// other test that makes a governor.
pub(super) struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(super) fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub(super) fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        if EXPLORING.get() && !std::thread::panicking() {
            thread::yield_now();
        }
        self.0.lock()
    }
}

/// Blocks a thread until it is woken, and never spuriously.
#[derive(Default)]
struct Signal {
    raised: sync::Mutex<bool>,
    changed: sync::Condvar,
}

impl Signal {
    fn wait(&self) {
        let raised = self.raised.lock().unwrap();
        *self.changed.wait_while(raised, |raised| !*raised).unwrap() = false;
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        *self.raised.lock().unwrap() = true;
        self.changed.notify_one();
    }
}

struct Caller {
    governor: Governor,
    admission: Admission,
    signal: Arc<Signal>,
    deadline: Moment,
}

fn scope() -> ScopeKey {
    ScopeKey::named("api")
}

impl Caller {
    fn poll(&mut self) -> Poll<Result<(), crate::StopReason>> {
        let claim = Claim {
            cost: Cost::default(),
            deadline: Deadline::At(self.deadline),
            patience: Patience::Wait,
            priority: crate::Priority::Normal,
            depth: Depth::TOP,
            attempts: 0,
            attempts_left: 1,
        };
        let (waker, now) = (Waker::from(self.signal.clone()), self.now());
        self.governor
            .poll_admit(&mut self.admission, &claim, Readiness::Ready, &waker, now)
    }

    fn now(&self) -> Moment {
        self.governor.clock().now()
    }

    /// Waits for a permit, and says whether it got one.
    fn enter(&mut self) -> bool {
        loop {
            match self.poll() {
                Poll::Ready(admitted) => return admitted.is_ok(),
                Poll::Pending => self.signal.wait(),
            }
        }
    }

    fn report(&mut self, refusal: Option<Refusal>, hint: Option<Duration>) {
        let answer = Answer {
            report: Report {
                refusal,
                hint,
                ..Report::default()
            },
            at: self.now(),
            backoff: Duration::ZERO,
        };
        self.governor.report(
            &mut self.admission,
            Some(&answer),
            Afterwards::Undecided,
            answer.at,
        );
    }

    fn succeed(&mut self) {
        assert!(self.enter());
        self.report(None, None);
    }

    fn succeed_twice(&mut self) {
        self.succeed();
        self.succeed();
    }

    fn drop_in_flight(&mut self) {
        assert!(self.enter());
    }

    fn drop_at_once(&mut self) {
        let _ = self.poll();
    }

    fn drop_when_granted(&mut self) {
        if self.poll().is_pending() {
            self.signal.wait();
        }
    }

    fn be_throttled(&mut self, hint: Duration) {
        assert!(self.enter());
        self.report(Some(Refusal::Throttle), Some(hint));
    }
}

/// Runs each script on a thread of its own, and expects all to end and to leave nothing behind.
fn explore(limits: Limits, tick: Duration, scripts: &'static [fn(&mut Caller)]) {
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    EXPLORING.set(true);
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config).run(move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let _context = runtime.enter();
        let governor = Governor::new(
            Settings {
                limits: limits.clone(),
                learning: Learning::Off,
                ..Settings::default()
            },
            None,
        );
        let running = Arc::new(AtomicUsize::new(scripts.len()));
        for script in scripts {
            let (governor, running) = (governor.clone(), running.clone());
            thread::spawn(move || {
                let mut caller = Caller {
                    governor,
                    admission: Admission::new(Subject::whole(scope())),
                    signal: Arc::default(),
                    deadline: Moment::NEVER,
                };
                script(&mut caller);
                caller.governor.leave(&mut caller.admission);
                running.fetch_sub(1, SeqCst);
            });
        }
        let left = || (running.load(SeqCst), runtime.metrics().num_alive_tasks());
        for _ in (0..TURNS).take_while(|_| left() != (0, 0)) {
            runtime.block_on(tokio::time::advance(tick));
            thread::yield_now();
        }
        assert_eq!(left(), (0, 0), "(threads, timer tasks) were never woken");
        let stats = governor.stats();
        assert_eq!((stats.queued, stats.in_flight), (0, 0));
    });
    EXPLORING.set(false);
}

fn one_at_a_time() -> Limits {
    Limits::default().max_in_flight(1)
}

#[test]
fn a_released_permit_wakes_the_next_waiter() {
    const SCRIPTS: &[fn(&mut Caller)] = &[
        Caller::succeed_twice,
        Caller::succeed,
        Caller::drop_in_flight,
    ];
    explore(one_at_a_time(), FROZEN, SCRIPTS);
}

#[test]
fn a_cancelled_waiter_passes_its_permit_on() {
    const SCRIPTS: &[fn(&mut Caller)] = &[
        Caller::succeed,
        Caller::drop_when_granted,
        Caller::drop_at_once,
        Caller::succeed,
    ];
    explore(one_at_a_time(), FROZEN, SCRIPTS);
}

#[test]
fn lifting_a_pause_wakes_its_waiters() {
    const SCRIPTS: &[fn(&mut Caller)] = &[
        |caller| {
            caller.be_throttled(Duration::from_mins(10));
            caller.governor.resume(crate::Scope::nameless(scope()));
        },
        Caller::succeed,
        Caller::succeed_twice,
    ];
    explore(one_at_a_time(), FROZEN, SCRIPTS);
}

#[test]
fn a_pause_wakes_the_waiters_that_it_dooms() {
    const SCRIPTS: &[fn(&mut Caller)] = &[
        |caller| caller.be_throttled(Duration::from_mins(10)),
        |caller| {
            caller.deadline = caller.now() + Duration::from_secs(1);
            caller.enter();
        },
    ];
    explore(one_at_a_time(), FROZEN, SCRIPTS);
}

#[test]
fn the_end_of_a_pause_wakes_its_waiters() {
    const SCRIPTS: &[fn(&mut Caller)] = &[
        |caller| caller.be_throttled(10 * TICK),
        Caller::succeed,
        Caller::succeed,
    ];
    explore(one_at_a_time(), TICK, SCRIPTS);
}

#[test]
fn a_waiter_that_arrives_as_the_timer_task_ends_gets_another() {
    const SCRIPTS: &[fn(&mut Caller)] = &[
        Caller::succeed_twice,
        Caller::succeed_twice,
        Caller::drop_at_once,
    ];
    explore(Limits::default().rate(Rate::per_second(20)), TICK, SCRIPTS);
}
