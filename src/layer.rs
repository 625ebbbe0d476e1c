use std::fmt;
use std::sync::Arc;

use tower::Layer;

use crate::observe::Observers;
use crate::policy::Policy;
use crate::replay::Inner;
use crate::{Builder, Governor, RetryAfter, Stats};

/// Paces the requests to an HTTP service, and retries those that it rejects.
///
/// The default retries four times, learns the server's limits by itself, and gives up on a call that
/// has got nowhere for two minutes.
/// Every clone of a layer, and every service made by one, shares one [`Governor`].
///
/// ```
/// use std::time::Duration;
/// use tower_retry_after::{Rate, RetryAfterLayer};
///
/// let layer = RetryAfterLayer::builder()
///     .rate(Rate::per_minute(90))
///     .max_in_flight(3)
///     .max_retries(4)
///     .deadline(Duration::from_secs(30))
///     .build()?;
/// # Ok::<(), tower_retry_after::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct RetryAfterLayer(pub(crate) Arc<Config>);

// Aligned so that the count of its `Arc`, which every call changes, has a cache line to itself.
#[repr(align(128))]
pub(crate) struct Config {
    pub(crate) governor: Governor,
    pub(crate) policy: Policy,
    pub(crate) observers: Observers,
}

impl RetryAfterLayer {
    /// Starts from the defaults.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The governor, to share it with another layer, change its limits or lift a pause.
    pub fn governor(&self) -> &Governor {
        &self.0.governor
    }

    /// A snapshot of the governor's counters and gauges.
    pub fn stats(&self) -> Stats {
        self.governor().stats()
    }
}

impl Default for RetryAfterLayer {
    fn default() -> Self {
        Builder::default().finish()
    }
}

impl<S> Layer<S> for RetryAfterLayer {
    type Service = RetryAfter<S>;

    fn layer(&self, inner: S) -> RetryAfter<S> {
        self.governor().count_service();
        RetryAfter::new(inner, Inner::of::<S>(), self.clone())
    }
}

impl fmt::Debug for RetryAfterLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryAfterLayer")
            .field("max_retries", &self.0.policy.max_retries)
            .field("deadline", &self.0.policy.deadline)
            .field("backoff", &self.0.policy.backoff)
            .finish_non_exhaustive()
    }
}
