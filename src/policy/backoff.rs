//! How long to wait before a retry.

use std::ops::RangeInclusive;
use std::time::Duration;

use rand::{Rng, RngExt};

use crate::ConfigError;

/// The most that is ever added to a server's hint.
const MAX_HINT_JITTER: Duration = Duration::from_secs(1);

/// How a wait is drawn from its window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Jitter {
    /// Anywhere in the window, which spreads callers out the most.
    #[default]
    Full,
    /// In the upper half of the window.
    Equal,
    /// Exactly the window.
    None,
}

/// Exponential backoff, for rejections that carry no hint.
///
/// The first retry's window is `base`, and each later one is twice the last, up to `cap`. The
/// default is full jitter on windows of 1, 2, 4 and 8 s.
///
/// ```
/// use std::time::Duration;
/// use tower_retry_after::{Backoff, Jitter};
///
/// let backoff = Backoff::default().cap(Duration::from_secs(30)).jitter(Jitter::Equal);
/// assert_eq!(backoff.range(3), Duration::from_secs(2)..=Duration::from_secs(4));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    pub(crate) base: Duration,
    pub(crate) cap: Duration,
    pub(crate) jitter: Jitter,
}

impl Default for Backoff {
    fn default() -> Self {
        Self {
            base: Duration::from_secs(1),
            cap: Duration::from_secs(8),
            jitter: Jitter::Full,
        }
    }
}

impl Backoff {
    /// Sets the first retry's window.
    #[must_use]
    pub const fn base(self, base: Duration) -> Self {
        Self { base, ..self }
    }

    /// Sets the largest window. It never shortens a server's hint.
    #[must_use]
    pub const fn cap(self, cap: Duration) -> Self {
        Self { cap, ..self }
    }

    /// Sets how a wait is drawn from its window.
    #[must_use]
    pub const fn jitter(self, jitter: Jitter) -> Self {
        Self { jitter, ..self }
    }

    /// The shortest and longest wait before retry number `retry`, counted from 1.
    pub fn range(&self, retry: u32) -> RangeInclusive<Duration> {
        // 96 doublings take a nanosecond past `Duration::MAX`.
        let doublings = retry.saturating_sub(1).min(96);
        let window = (0..doublings).fold(self.base, |window, _| window.saturating_mul(2));
        let window = window.min(self.cap);
        match self.jitter {
            Jitter::Full => Duration::ZERO..=window,
            Jitter::Equal => window / 2..=window,
            Jitter::None => window..=window,
        }
    }

    /// Draws the wait before retry number `retry`. It is never below `hint`.
    pub(crate) fn wait(&self, retry: u32, hint: Option<Duration>, rng: &mut impl Rng) -> Duration {
        let backoff = rng.random_range(self.range(retry));
        let Some(hint) = hint.filter(|hint| !hint.is_zero()) else {
            return backoff;
        };
        let spread = match self.jitter {
            Jitter::None => Duration::ZERO,
            _ => rng.random_range(Duration::ZERO..=(hint / 4).min(MAX_HINT_JITTER)),
        };
        let wait = hint.saturating_add(spread);
        if hint < self.base {
            // A tiny hint, given every time, must not become a tight loop.
            wait.max(backoff.min(hint.saturating_add(MAX_HINT_JITTER)))
        } else {
            wait
        }
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        ConfigError::ensure(!self.base.is_zero(), "backoff", "the base must not be zero")?;
        ConfigError::ensure(
            self.cap >= self.base,
            "backoff",
            "the cap is below the base (it is 8 s unless set)",
        )
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    #[test]
    fn a_hint_is_never_shortened_and_grows_by_a_second_at_most() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..10_000 {
            let hint = Duration::from_millis(1 << rng.random_range(0..24));
            let wait = Backoff::default().wait(rng.random_range(1..200), Some(hint), &mut rng);
            assert!(
                (hint..=hint + MAX_HINT_JITTER).contains(&wait),
                "{hint:?} gave {wait:?}"
            );
        }
    }

    #[test]
    fn late_retries_saturate() {
        let backoff = Backoff::default().jitter(Jitter::None);
        assert_eq!(*backoff.range(100).end(), Duration::from_secs(8));
        assert_eq!(
            *backoff.cap(Duration::MAX).range(u32::MAX).end(),
            Duration::MAX
        );
        let mut rng = StdRng::seed_from_u64(1);
        assert_eq!(
            backoff.wait(1, Some(Duration::MAX), &mut rng),
            Duration::MAX
        );
    }
}
