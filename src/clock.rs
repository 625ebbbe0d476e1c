use std::time::Duration;

use crate::limit::Moment;
use crate::runtime::Instant;

/// Reads the runtime's clock, so that tokio's paused-time tests work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    start: Instant,
    first_reading: Moment,
}

impl Clock {
    pub(crate) fn starting_at(first_reading: Moment) -> Self {
        Self {
            start: Instant::now(),
            first_reading,
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Moment {
        self.first_reading + self.start.elapsed()
    }

    pub(crate) fn instant(&self, moment: Moment) -> Instant {
        // `Instant` overflows, and panics, far sooner on some platforms than on others.
        const HORIZON: Duration = Duration::from_hours(30 * 365 * 24);
        self.start + (moment - self.first_reading).min(HORIZON)
    }
}
