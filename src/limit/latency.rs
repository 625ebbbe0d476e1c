//! How long acceptances and rejections take.

use std::time::Duration;

use super::{JITTER, Nanos};

/// Until a rejection has been timed, one is expected within this: a round trip across a continent.
pub(crate) const FIRST_PATIENCE: Duration = Duration::from_millis(150);
/// A rejection slower than this is not waited for.
const LONGEST_PATIENCE: Duration = Duration::from_secs(5);
/// Averages follow about this many answers.
const MEMORY: u8 = 8;

/// In seconds.
#[derive(Clone, Copy, Debug, Default)]
struct Average {
    mean: f32,
    deviation: f32,
    samples: u8,
}

impl Average {
    #[inline]
    fn add(&mut self, sample: Nanos) {
        self.samples = (self.samples + 1).min(MEMORY);
        let (sample, weight) = (sample.as_secs_f64() as f32, f32::from(self.samples).recip());
        self.mean += (sample - self.mean) * weight;
        self.deviation += ((sample - self.mean).abs() - self.deviation) * weight;
    }

    fn plus(self, deviations: f32) -> Duration {
        Duration::try_from_secs_f32(self.mean + deviations * self.deviation).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Latency {
    accepted: Average,
    rejected: Average,
    patience: Nanos,
    /// The lowest that the mean for acceptances has been, in seconds.
    quickest: f32,
}

impl Default for Latency {
    fn default() -> Self {
        Self {
            accepted: Average::default(),
            rejected: Average::default(),
            patience: FIRST_PATIENCE.into(),
            quickest: f32::MAX,
        }
    }
}

impl Latency {
    #[inline]
    pub(crate) fn on_accepted(&mut self, took: Nanos) {
        self.accepted.add(took);
        if self.accepted.samples == MEMORY {
            self.quickest = self.quickest.min(self.accepted.mean);
        }
    }

    /// Whether answers have become so much slower that attempts must be queueing on their way.
    #[inline]
    pub(crate) fn is_queueing(&self) -> bool {
        self.accepted.mean > 2.0 * self.quickest + 0.002
    }

    pub(crate) fn on_rejected(&mut self, took: Nanos) {
        self.rejected.add(took.min(LONGEST_PATIENCE.into()));
        self.patience = (self.round_trip() * 2 + JITTER)
            .min(LONGEST_PATIENCE)
            .into();
    }

    /// The time that an attempt travels, if the server is also seen to work on it.
    pub(crate) fn travel_beside_work(&self) -> Option<Duration> {
        (self.accepted.mean > 1.5 * self.rejected.mean).then(|| self.round_trip())
    }

    /// How long an attempt takes up a place under a cap: by the server's count if attempts are paced,
    /// and by ours if they are counted.
    pub(crate) fn turnover(&self) -> Duration {
        match self.is_mostly_work() {
            true => self.accepted.plus(0.0),
            false => self.accepted.plus(0.0).saturating_sub(self.round_trip()),
        }
    }

    /// Whether counting attempts in flight would follow a server's load better than pacing them.
    /// Counting wastes the time that they spend travelling, and pacing the spread in their work.
    pub(crate) fn is_mostly_work(&self) -> bool {
        self.accepted.mean > 12.0 * self.rejected.mean
            || 2.5 * self.accepted.deviation > self.rejected.mean
    }

    /// Most answers come within this.
    pub(crate) fn slow(&self) -> Duration {
        self.accepted.plus(2.0)
    }

    /// A rejection takes no longer than the travel.
    pub(crate) fn round_trip(&self) -> Duration {
        self.rejected.plus(0.0)
    }

    /// An attempt that is unanswered after this long is presumed to have been accepted.
    #[inline]
    pub(crate) fn patience(&self) -> Nanos {
        self.patience
    }
}
