//! How long a batch takes at a rate, and what to set for it.

use std::time::Duration;

use crate::{ConfigError, Rate};

const DAY: Duration = Duration::from_hours(24);

/// The retry share is counted in these parts, so that a tenth of 600 is exactly 60.
const SHARE_PARTS: u32 = 1_000_000_000;

/// The suggested cap keeps the rate up until responses are this many times slower than stated.
const LATENCY_MARGIN: f64 = 1.5;

/// The suggested deadline leaves the last job this long for its retries, which is twice what the
/// default backoff can take.
const RETRY_MARGIN: Duration = Duration::from_secs(30);

/// A batch of jobs, all submitted at once, to [`plan`](Self::plan).
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Batch {
    jobs: u64,
    rate: Rate,
    latency: Duration,
    retry_share: f64,
    allowance: Option<Rate>,
}

impl Batch {
    /// `jobs` requests, started at `rate`.
    pub fn new(jobs: u64, rate: Rate) -> Self {
        Self {
            jobs,
            rate,
            latency: Duration::ZERO,
            retry_share: 0.0,
            allowance: None,
        }
    }

    /// Sets how long a response takes. The default is no time.
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    /// Sets the mean number of retries for each job, such as 0.1. They spend quota too.
    pub fn retry_share(mut self, share: f64) -> Self {
        self.retry_share = share;
        self
    }

    /// Sets the rate that the server allows.
    pub fn allowance(mut self, allowance: Rate) -> Self {
        self.allowance = Some(allowance);
        self
    }

    /// Works out the queue, or names the setting that is invalid.
    pub fn plan(self) -> Result<Queue, ConfigError> {
        ConfigError::ensure(self.jobs > 0, "jobs", "there must be at least 1")?;
        self.rate.validate("rate")?;
        if let Some(allowance) = self.allowance {
            allowance.validate("allowance")?;
        }
        ConfigError::ensure(
            (0.0..=100.0).contains(&self.retry_share),
            "retry_share",
            "it must be from 0 to 100 retries for each job",
        )?;
        self.queue().ok_or(ConfigError::new(
            "jobs",
            "the batch is too large to count, or would take over 500 years",
        ))
    }

    fn queue(self) -> Option<Queue> {
        let parts = (self.retry_share * f64::from(SHARE_PARTS)).round() as u128;
        let retries = (u128::from(self.jobs) * parts).div_ceil(SHARE_PARTS.into());
        let attempts = self.jobs.checked_add(retries.try_into().ok()?)?;
        let last_start =
            |rate: Rate| time_for(attempts.saturating_sub(rate.burst_size().into()), rate);
        let duration =
            |rate: Rate| time_for(attempts.saturating_sub(rate.burst_size().into()) + 1, rate);
        let allowed = self.allowance.unwrap_or(self.rate);
        Some(Queue {
            batch: self,
            attempts,
            duration: duration(self.rate)?,
            floor: duration(allowed)?,
            finish: last_start(self.rate)?
                .max(last_start(allowed)?)
                .saturating_add(self.latency),
        })
    }
}

/// The time that `rate` takes to grant `count`, from the exact ratio and not a rounded interval.
fn time_for(count: u64, rate: Rate) -> Option<Duration> {
    let nanos = rate.period().as_nanos().checked_mul(count.into())?;
    let nanos = nanos.div_ceil(rate.count().into()).try_into().ok()?;
    Some(Duration::from_nanos(nanos))
}

/// How many `rate` grants in `span`, burst aside.
fn granted_in(span: Duration, rate: Rate) -> f64 {
    span.as_nanos() as f64 * f64::from(rate.count()) / rate.period().as_nanos() as f64
}

/// How a [`Batch`] will run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Queue {
    batch: Batch,
    attempts: u64,
    duration: Duration,
    floor: Duration,
    finish: Duration,
}

impl Queue {
    /// The jobs and their retries.
    pub fn attempts(&self) -> u64 {
        self.attempts
    }

    /// The time that the batch takes up at its rate: one spacing for each attempt, where the
    /// opening burst counts as one.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// When the last response arrives, at the slower of the rate and the allowance.
    pub fn finish(&self) -> Duration {
        self.finish
    }

    /// The time between two starts.
    pub fn spacing(&self) -> Duration {
        self.batch.rate.interval()
    }

    /// How many requests are in flight on average once the batch is under way.
    pub fn mean_in_flight(&self) -> f64 {
        granted_in(self.batch.latency, self.batch.rate).min(self.batch.jobs as f64)
    }

    /// The [`duration`](Self::duration) at the whole allowance, if one was given.
    pub fn floor(&self) -> Option<Duration> {
        self.batch.allowance.map(|_| self.floor)
    }

    /// The share of the allowance that the rate leaves unused, if one was given. It is negative
    /// when the rate is above the allowance.
    pub fn headroom(&self) -> Option<f64> {
        let allowance = self.batch.allowance?;
        Some(1.0 - granted_in(allowance.period(), self.batch.rate) / f64::from(allowance.count()))
    }

    /// A `max_in_flight` with room for the burst, and for responses half as slow again.
    pub fn suggested_cap(&self) -> usize {
        let steady = ((self.mean_in_flight() * LATENCY_MARGIN).ceil() as u64).max(1);
        let cap = steady.saturating_add(u64::from(self.batch.rate.burst_size()) - 1);
        usize::try_from(cap.min(self.batch.jobs)).unwrap_or(usize::MAX)
    }

    /// A `deadline` for the job at the back of the queue: the [`finish`](Self::finish), a tenth
    /// more, and 30 s for its own retries, in whole seconds.
    pub fn suggested_deadline(&self) -> Duration {
        let margin = self.finish / 10 + RETRY_MARGIN;
        Duration::from_secs(self.finish.saturating_add(margin).as_secs())
    }

    /// Whether the last response arrives before `deadline`.
    pub fn fits_deadline(&self, deadline: Duration) -> bool {
        self.finish < deadline
    }

    /// The attempts made in the first 24 hours, which are the busiest.
    pub fn attempts_per_day(&self) -> u64 {
        let rate = self.batch.rate;
        let steady = granted_in(DAY, rate).ceil() as u64;
        self.attempts
            .min(steady.saturating_add(u64::from(rate.burst_size()) - 1))
    }

    /// Whether the batch stays within `quota` attempts a day, with none spent by others.
    pub fn fits_daily_quota(&self, quota: u64) -> bool {
        self.attempts_per_day() <= quota
    }
}
