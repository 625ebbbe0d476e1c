//! Where a limit or a pause stands, in the one form that is shown, saved and shared.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Breadth, Cost, Group, Moment, Shape, Speed, Traits, Unit};

/// How a limit is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Basis {
    /// You set it.
    Stated,
    /// The server said so, in its quota headers or with a rejection.
    Reported,
    /// It was worked out from the server's rejections.
    Learned,
}

impl Basis {
    /// A short name, for logs and metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Stated => "stated",
            Self::Reported => "reported",
            Self::Learned => "learned",
        }
    }
}

/// How well a learned limit is supported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub(crate) enum Support {
    /// The log has no clear winner. The limit is a starting point for a search.
    Guess,
    /// It explains the log.
    Likely,
    /// It also agrees with the limit that was in force, which has thus foreseen a block.
    Proven,
}

/// What it takes, beside its shape, to obey a limit that was found elsewhere.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Confidence {
    pub(crate) support: Support,
    /// The speed that is obeyed.
    pub(crate) speed: Speed,
    /// By what share it may be too low.
    pub(crate) doubt: f64,
    /// The time that a test of it loses, if it is rejected.
    pub(crate) cost: Duration,
    /// The longest that the limiter has been seen to take nothing.
    pub(crate) longest_block: Duration,
    /// The breadth that it is thought to have, of which its own may be the only part that was tried.
    pub(crate) extent: Breadth,
}

/// Tells a limit from its account's others, in every process. It says nothing of the account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Slot(pub(crate) u64);

impl Slot {
    /// That of a stated limit.
    pub(crate) fn stated(unit: Unit, shape: Shape) -> Self {
        let period = shape.rate().map_or(0, |it| it.period().as_millis() as u64);
        Self(xxh3_64_with_seed(unit.name().as_bytes(), period))
    }

    pub(crate) fn of(parts: impl IntoIterator<Item = u64>) -> Self {
        parts.into_iter().fold(Self(0), Self::and)
    }

    pub(crate) fn and(self, more: u64) -> Self {
        Self(xxh3_64_with_seed(&more.to_le_bytes(), self.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Figure {
    pub(crate) basis: Basis,
    pub(crate) slot: Slot,
    pub(crate) unit: Unit,
    pub(crate) shape: Shape,
    /// How much faster than that it is being run, to test it.
    pub(crate) gain: f64,
    pub(crate) left: u32,
    /// What an attempt is expected to spend: at least 1.
    pub(crate) each: u32,
    /// Whether it is exact enough for several processes to divide between them.
    pub(crate) is_firm: bool,
    /// `None` unless it is only believed.
    pub(crate) confidence: Option<Confidence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Certainty {
    /// Scouts may go, to find out whether the whole group is closed.
    Suspected,
    Certain,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Restraint {
    Limit(Figure),
    Pause(Certainty),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    /// A request that it covers, with all that agree with it in the traits of `breadth`.
    pub(crate) sample: Traits,
    pub(crate) breadth: Breadth,
    pub(crate) restraint: Restraint,
    /// When one more attempt can go.
    pub(crate) next_at: Moment,
    /// When all of a limit has come back, or a pause ends.
    pub(crate) full_at: Moment,
}

impl Status {
    pub(crate) fn group(&self) -> Group {
        self.sample.group(self.breadth)
    }

    pub(crate) fn figure(&self) -> Option<&Figure> {
        match &self.restraint {
            Restraint::Limit(figure) => Some(figure),
            Restraint::Pause(_) => None,
        }
    }

    /// The pauses on the URLs of one route have one slot between them.
    pub(crate) fn slot(&self) -> Slot {
        let breadth = if self.breadth.is_one_url() {
            Breadth::ROUTE
        } else {
            self.breadth
        };
        let pause = || {
            Slot::of([
                self.sample.part(breadth),
                self.breadth.is_one_url().into(),
                self.breadth.is_one_account().into(),
            ])
        };
        self.figure().map_or_else(pause, |it| it.slot)
    }

    pub(crate) fn basis(&self) -> Basis {
        self.figure().map_or(Basis::Reported, |it| it.basis)
    }

    /// The same by another clock, which reads `to` when its own reads `from`.
    pub(crate) fn shifted(self, from: Moment, to: Moment) -> Self {
        let [next_at, full_at] = [self.next_at, self.full_at].map(|it| to + it.since(from));
        Self {
            next_at,
            full_at,
            ..self
        }
    }

    /// The same, as it stands for attempts that each have this `cost`, if it is a stated rate.
    pub(crate) fn spending(mut self, cost: &Cost) -> Self {
        if let Restraint::Limit(
            figure @ Figure {
                basis: Basis::Stated,
                ..
            },
        ) = &mut self.restraint
            && let Shape::Bucket(rate) = figure.shape
        {
            figure.each = cost.of(figure.unit).max(1);
            self.next_at = self.full_at
                - rate
                    .interval()
                    .saturating_mul(rate.burst_size().saturating_sub(figure.each));
        }
        self
    }

    /// When an attempt can go behind `ahead` others, if time alone decides that.
    pub(crate) fn admits_at(&self, ahead: u32, now: Moment) -> Option<Moment> {
        let Some(Figure {
            shape, left, each, ..
        }) = self.figure()
        else {
            return (self.next_at > now).then_some(self.next_at);
        };
        let short = ahead.checked_sub(left / each);
        Some(match (shape, short) {
            (_, None) => now,
            (Shape::InFlight(_), _) => return None,
            (Shape::Bucket(rate), Some(short)) => {
                self.next_at.max(now) + rate.interval().saturating_mul(short.saturating_mul(*each))
            }
            (Shape::Sliding(rate) | Shape::Fixed(rate), Some(short)) => {
                let reopens = if left < each {
                    self.next_at
                } else {
                    self.full_at
                };
                reopens.max(now)
                    + rate
                        .period()
                        .saturating_mul(short / (rate.count() / each).max(1))
            }
        })
    }
}

/// What has happened to a limit or a pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Learned,
    Changed,
    Dropped,
    /// A pause has begun, or a spent quota is holding calls.
    Paused,
}

/// A change, and how what has changed stood then.
pub(crate) type News = (Change, Status);

/// All the learned and reported limits of one group, which may be none.
#[derive(Clone, Debug)]
pub(crate) struct Findings {
    pub(crate) sample: Traits,
    pub(crate) breadth: Breadth,
    pub(crate) limits: Vec<Status>,
}
