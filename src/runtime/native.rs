//! tokio.

pub(crate) use std::marker::Send as MaybeSend;
use std::pin::Pin;
use std::task::Waker;
use std::time::SystemTime;

pub(crate) use tokio::runtime::{Handle, Id};
pub(crate) use tokio::task::coop::{consume_budget, unconstrained};
pub(crate) use tokio::time::{Instant, Sleep, sleep_until};

pub(crate) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// A task is always woken on its own runtime, so there is nothing to do.
pub(crate) struct Home;

impl Home {
    #[inline]
    pub(crate) fn new() -> Self {
        Self
    }

    #[inline]
    pub(crate) fn waker<'a>(&'a mut self, task: &'a Waker) -> &'a Waker {
        task
    }
}

pub(crate) fn wall_clock() -> SystemTime {
    SystemTime::now()
}

/// Runs `work` until it ends or the time is up.
pub(crate) async fn run_until(until: Instant, work: impl Future<Output = ()>) {
    _ = tokio::time::timeout_at(until, work).await;
}

/// Whether tokio's clock stands still while the system's moves.
#[cold]
pub(crate) fn is_paused() -> bool {
    let before = Instant::now();
    let tick = std::time::Instant::now();
    while tick.elapsed().is_zero() {
        std::hint::spin_loop();
    }
    Instant::now() == before
}
