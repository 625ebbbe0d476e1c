use std::time::Duration;

use crate::{ConfigError, Limits, Rate, Unit};

/// Whether each scope finds the server's limit by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Learning {
    /// Start slowly, then follow rejections and quota headers, below any stated limits.
    #[default]
    On,
    /// Apply only the stated limits and the server's pauses.
    Off,
}

/// The builder's settings that belong to the governor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Settings {
    pub(crate) limits: Limits,
    pub(crate) per_scope: Limits,
    pub(crate) max_queue: usize,
    pub(crate) probe_after: Duration,
    pub(crate) learning: Learning,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            per_scope: Limits::default(),
            max_queue: 1_000_000,
            probe_after: Duration::from_hours(1),
            learning: Learning::On,
        }
    }
}

impl Settings {
    pub(crate) fn states_a_rate(&self) -> bool {
        !self.limits.rates.is_empty() || !self.per_scope.rates.is_empty()
    }

    /// The stated rates of requests that apply to each scope.
    pub(crate) fn request_rates(&self) -> impl Iterator<Item = Rate> {
        let rates = self.limits.rates.iter().chain(&self.per_scope.rates);
        rates.filter_map(|&(unit, rate)| (unit == Unit::REQUESTS).then_some(rate))
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        self.limits.validate()?;
        self.per_scope.validate()?;
        ConfigError::ensure(
            !self.probe_after.is_zero(),
            "probe_after",
            "it must not be zero",
        )
    }
}
