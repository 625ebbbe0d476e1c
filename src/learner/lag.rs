//! How far answers have fallen behind the attempts.
//!
//! A browser queues what its six connections cannot carry, and a busy page leaves answers unread. A rejection
//! is then no quicker than any other answer, so silence does not show that an attempt was accepted.

use std::time::Duration;

use crate::limit::Moment;

/// The quickest answer is the standard for this long, since it may have come from a cache or another route.
const MEMORY: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Lag {
    /// No attempt that was sent after this has been answered.
    unanswered_since: Moment,
    quickest: Option<Duration>,
    quickest_at: Moment,
}

impl Lag {
    pub(super) fn on_answer(&mut self, sent: Moment, now: Moment) {
        self.unanswered_since = self.unanswered_since.max(sent);
        if self.quickest.is_none_or(|it| now - sent < it) || now > self.quickest_at + MEMORY {
            (self.quickest, self.quickest_at) = (Some(now - sent), now);
        }
    }

    /// Unknown until there is an answer. One slow answer is no lag, since later ones overtake it.
    pub(super) fn at(&self, now: Moment) -> Option<Duration> {
        Some(now - (self.unanswered_since + self.quickest?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_is_a_lag_and_a_slow_server_is_not() {
        let ms = Duration::from_millis;
        let at = |time| Moment::START + ms(time);
        let lag_after = |answers: &[(u64, u64)], now| {
            let mut lag = Lag::default();
            for &(sent, answered) in answers {
                lag.on_answer(at(sent), at(answered));
            }
            lag.at(at(now)).map(|it| it.as_millis())
        };
        assert_eq!(lag_after(&[], 900), None);
        assert_eq!(lag_after(&[(0, 5000), (100, 5100)], 5100), Some(0));
        assert_eq!(lag_after(&[(800, 850), (0, 860)], 860), Some(10));
        assert_eq!(lag_after(&[(0, 50), (10, 400)], 400), Some(340));
        assert_eq!(lag_after(&[(0, 50)], 3000), Some(2950));
        assert_eq!(lag_after(&[(0, 1), (9000, 11_000)], 11_000), Some(0));
    }
}
