//! Calls that arrive by themselves, however long the earlier ones take.

use std::ops::Range;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::Rate;

/// When a service's calls arrive. A pool of workers slows down with its server, and this does not.
///
/// ```
/// use std::time::Duration;
/// use tower_retry_after::Rate;
/// use tower_retry_after::testing::Demand;
///
/// let minute = Duration::from_mins(1);
/// let demand = Demand::new(7).steady(Rate::per_second(1), minute).spike(600);
/// assert!(demand.times().len() > 600);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Demand {
    seed: u64,
    times: Vec<Duration>,
    end: Duration,
}

impl Demand {
    /// No calls yet. Those that are added are drawn from `seed`.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            times: Vec::new(),
            end: Duration::ZERO,
        }
    }

    /// Goes on for `span` with calls at random moments, as a Poisson stream, at `rate` on average.
    pub fn steady(mut self, rate: Rate, span: Duration) -> Self {
        let Range { mut start, end } = self.end..self.end.saturating_add(span);
        let mut rng = StdRng::seed_from_u64(self.seed);
        let interval = rate.interval().max(Duration::from_nanos(1)).as_secs_f64();
        loop {
            let gap = -interval * (1.0 - rng.random::<f64>()).ln();
            start = start.saturating_add(Duration::try_from_secs_f64(gap).unwrap_or(Duration::MAX));
            if start >= end {
                break;
            }
            self.times.push(start);
        }
        (self.seed, self.end) = (rng.random(), end);
        self
    }

    /// Goes on for `span` with no calls.
    pub fn idle(mut self, span: Duration) -> Self {
        self.end = self.end.saturating_add(span);
        self
    }

    /// Goes on with `calls` at once.
    pub fn spike(mut self, calls: usize) -> Self {
        self.times.extend(std::iter::repeat_n(self.end, calls));
        self
    }

    /// When each call arrives, from the start.
    pub fn times(&self) -> &[Duration] {
        &self.times
    }

    /// Spawns `call`, with the call's number, at each of the times from now. Returns what they
    /// return, in the order in which they end.
    pub async fn run<F>(&self, mut call: impl FnMut(usize) -> F) -> Vec<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (start, mut calls) = (Instant::now(), JoinSet::new());
        for (number, at) in self.times.iter().enumerate() {
            sleep_until(start + *at).await;
            calls.spawn(call(number));
        }
        calls.join_all().await
    }
}
