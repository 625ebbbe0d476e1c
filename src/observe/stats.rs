use std::fmt;
use std::time::Duration;

use crate::{Rate, StopReason};

/// What a [`Governor`](crate::Governor) has counted, and where it stands.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Calls begun.
    pub requests: u64,
    /// Attempts after the first.
    pub retries: u64,
    /// Calls that ended with a status below 400.
    pub successes: u64,
    pub(crate) failures: [u64; StopReason::ALL.len()],
    /// Calls that are waiting at the governor or for the inner service.
    pub queued: usize,
    /// Attempts that hold a permit.
    pub in_flight: usize,
    /// Scopes in memory.
    pub scopes: usize,
    /// The slowest request rate in force, stated or learned, for the scope that the server last
    /// limited.
    pub rate: Option<Rate>,
    /// What is left of that scope's pause.
    pub pause: Option<Duration>,
}

impl Stats {
    /// Calls that ended without a success. A call that was dropped is neither.
    pub fn failures(&self) -> u64 {
        self.failures.iter().sum()
    }

    /// The failures by reason, for each reason that has occurred.
    pub fn failures_by_reason(&self) -> impl Iterator<Item = (StopReason, u64)> + use<> {
        StopReason::ALL
            .iter()
            .copied()
            .zip(self.failures)
            .filter(|(_, count)| *count > 0)
    }

    pub(crate) fn count_failure(&mut self, reason: StopReason) {
        self.failures[reason as usize] += 1;
    }
}

impl fmt::Debug for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failures: std::collections::BTreeMap<_, _> = self.failures_by_reason().collect();
        f.debug_struct("Stats")
            .field("requests", &self.requests)
            .field("retries", &self.retries)
            .field("successes", &self.successes)
            .field("failures", &failures)
            .field("queued", &self.queued)
            .field("in_flight", &self.in_flight)
            .field("scopes", &self.scopes)
            .field("rate", &self.rate)
            .field("pause", &self.pause)
            .finish()
    }
}
