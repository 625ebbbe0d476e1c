//! Whether to retry, and after how long. Nothing here reads a clock or does I/O.

pub(crate) mod backoff;
pub(crate) mod classify;
pub(crate) mod idempotency;
mod report;
pub(crate) mod transient;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rand::rngs::SmallRng;
use tower::retry::budget::Budget;

use self::backoff::Backoff;
use self::classify::Classifier;
use self::idempotency::Keys;
pub(crate) use self::report::{Refusal, Report, RequestsLeft, Source};
use crate::replay::{Allowance, DrainLimits};
pub(crate) use crate::signal::Reach;
use crate::{ConfigError, RequestHead, Scope};

pub(crate) type ScopeFn = dyn Fn(&RequestHead<'_>) -> Scope + Send + Sync;

/// How long an attempt counts as in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum PermitSpan {
    #[default]
    Headers,
    Body,
}

/// The builder's settings that each layer has to itself.
pub(crate) struct Policy {
    pub(crate) max_retries: u32,
    pub(crate) deadline: Option<Duration>,
    pub(crate) attempt_timeout: Option<Duration>,
    pub(crate) backoff: Backoff,
    pub(crate) rng: Mutex<SmallRng>,
    pub(crate) budget: Option<Arc<dyn Budget + Send + Sync>>,
    pub(crate) classifier: Classifier,
    pub(crate) keys: Keys,
    pub(crate) scope: Option<Arc<ScopeFn>>,
    pub(crate) permit_span: PermitSpan,
    pub(crate) drain: DrainLimits,
    pub(crate) recording: Allowance,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_retries: 4,
            deadline: None,
            attempt_timeout: None,
            backoff: Backoff::default(),
            rng: Mutex::new(rand::make_rng()),
            budget: None,
            classifier: Classifier::default(),
            keys: Keys::default(),
            scope: None,
            permit_span: PermitSpan::default(),
            drain: DrainLimits::default(),
            recording: Allowance::default(),
        }
    }
}

impl Policy {
    /// Draws the wait before retry number `retry`.
    pub(crate) fn wait(&self, retry: u32, hint: Option<Duration>) -> Duration {
        let mut rng = self.rng.lock().unwrap_or_else(PoisonError::into_inner);
        self.backoff.wait(retry, hint, &mut *rng)
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        const ZERO: &str = "it must not be zero";
        ConfigError::ensure(self.deadline != Some(Duration::ZERO), "deadline", ZERO)?;
        ConfigError::ensure(
            self.attempt_timeout != Some(Duration::ZERO),
            "attempt_timeout",
            ZERO,
        )?;
        self.backoff.validate()?;
        self.keys.validate()
    }
}
