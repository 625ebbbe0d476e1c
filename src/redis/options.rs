use std::time::Duration;

use crate::ConfigError;
use crate::limit::Alias;

/// How a governor that is [shared through Redis](crate::Builder::redis) treats its store.
///
/// ```
/// use std::time::Duration;
/// use tower_retry_after::RedisOptions;
///
/// let options = RedisOptions::default()
///     .timeout(Duration::from_millis(100))
///     .fail_when_unavailable();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RedisOptions {
    pub(super) timeout: Duration,
    pub(super) lease: Duration,
    pub(super) outage: Outage,
    pub(super) assumed_processes: u32,
    pub(super) scope_bits: u32,
}

/// What a call does while the store cannot be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outage {
    TakeShare,
    Fail,
}

impl Default for RedisOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_millis(250),
            lease: Duration::from_secs(5),
            outage: Outage::TakeShare,
            assumed_processes: 1,
            scope_bits: Alias::USUAL_BITS,
        }
    }
}

impl RedisOptions {
    /// Sets how long the store may take to answer before it counts as unavailable. The default is
    /// 250 ms.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets how long a silent process keeps its permits and counts as a member. A process renews
    /// its lease five times in that span. The default is 5 s.
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Fails calls with [`StoreUnavailable`](crate::StopReason::StoreUnavailable) while the store
    /// is unavailable. By default each process carries on with its share of the limits.
    #[must_use]
    pub fn fail_when_unavailable(self) -> Self {
        Self {
            outage: Outage::Fail,
            ..self
        }
    }

    /// Sets how many processes share the limits, for one that has never reached the store. The
    /// default is 1.
    #[must_use]
    pub fn assumed_processes(self, assumed_processes: u32) -> Self {
        Self {
            assumed_processes,
            ..self
        }
    }

    /// Sets how many bits of the hash of a short credential or scope name are stored with its pause,
    /// up to 64. Every process must use the same number. A long random key is always stored whole.
    ///
    /// The default of 12 is too few to single out a password. Among many such scopes it is also too
    /// few to tell which is paused, so each process hears that from the server itself. Raise it if
    /// the scopes' names are no secret.
    #[must_use]
    pub fn scope_bits(self, scope_bits: u32) -> Self {
        Self { scope_bits, ..self }
    }

    /// Room for the round trips of TCP, TLS and logging in.
    pub(super) fn connect_timeout(&self) -> Duration {
        self.timeout.saturating_mul(8).min(self.lease)
    }

    pub(super) fn heartbeat(&self) -> Duration {
        self.lease / 5
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        ConfigError::ensure(!self.timeout.is_zero(), "timeout", "it must not be zero")?;
        ConfigError::ensure(
            self.lease >= Duration::from_millis(100) && self.lease / 2 >= self.timeout,
            "lease",
            "it must be at least 100 ms, and twice the `timeout`",
        )?;
        ConfigError::ensure(
            self.assumed_processes > 0,
            "assumed_processes",
            "it must be at least 1",
        )?;
        ConfigError::ensure(
            self.scope_bits <= u64::BITS,
            "scope_bits",
            "it must be at most 64",
        )
    }
}
