//! The kinds of limiter that a server may have. A new kind is one more variant here.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::Duration;

use super::history::{History, Point};
use crate::limit::{Moment, Speed};

/// Attempts that are closer than this, in seconds, were sent together.
const TOGETHER: f64 = 1e-4;
/// Attempts that were merged over more than this share of a meter's memory say little of its level.
pub(super) const COARSE: f64 = 0.125;

/// A meter with no size yet. The size is read off the level at which rejections come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Model {
    Bucket(Speed),
    /// A bucket with no burst. Its level is the speed that the last gap amounts to.
    Spacing,
    Sliding(Duration),
    /// A sliding window in which refusals count too.
    Strict(Duration),
    /// With a moment at which one period ends. With none, the next acceptance begins each period.
    Fixed(Duration, Option<Moment>),
    /// With the time that an attempt spends travelling, when the server does not count it.
    InFlight(Duration),
}

impl Model {
    pub(super) fn period(self) -> Option<Duration> {
        match self {
            Self::Sliding(period) | Self::Strict(period) | Self::Fixed(period, _) => Some(period),
            _ => None,
        }
    }
}

/// A history as one meter saw it.
#[derive(Debug, Default)]
pub(super) struct Replay {
    /// How full it was at each point, with that point's attempt.
    pub(super) levels: Vec<f32>,
    /// Its level at each block, and when, in the history's seconds, it would have had room again.
    pub(super) blocks: Vec<(f32, Range<f64>)>,
}

impl Point {
    /// How many of its acceptances came after `time`. Merged ones are taken to be evenly spread.
    fn after(&self, time: f64) -> f64 {
        match (time < self.first_at, time < self.at) {
            (false, true) => (self.accepted * (self.at - time) / (self.at - self.first_at)).ceil(),
            (_, is_after) => self.accepted * f64::from(is_after),
        }
    }
}

impl Replay {
    pub(super) fn run(&mut self, model: Model, history: &History) {
        let (points, mut level, mut last) = (&history.points[..], 0.0_f64, f64::MIN);
        let period = model.period().unwrap_or_default().as_secs_f64();
        match model {
            Model::Bucket(speed) => self.fill(history, 0.0, |it| {
                let (speed, from) = (speed.get(), it.first_at.max(last));
                let before = (level - speed * (from - last)).max(0.0);
                let spread = (it.accepted - 1.0).max(0.0) - speed * (it.at - from);
                let others = (before + spread).max(0.0);
                (level, last) = (others + it.accepted.min(1.0), it.at);
                (others + 1.0, it.at..it.at + speed.recip())
            }),
            Model::Spacing => self.fill(history, 0.0, |it| {
                // A first attempt that was rejected was overtaken by another.
                last = if last == f64::MIN && it.accepted == 0.0 {
                    it.at
                } else {
                    last
                };
                let merged = (it.at - it.first_at) / (it.accepted - 1.0).max(0.0);
                // A mean hides the close pairs that a rejection's own gap shows, so the first gap counts too.
                let gap = (it.first_at - last).min(merged).max(TOGETHER);
                last = if it.accepted > 0.0 { it.at } else { last };
                (gap.recip() + 1.0, it.at..it.at + 2.0 * gap)
            }),
            Model::Sliding(_) | Model::Strict(_) => {
                let is_strict = matches!(model, Model::Strict(_));
                let weight = |point: &Point| point.accepted.max(is_strict.into());
                let (mut oldest, mut seen, mut leaving) = (0, 0, Point::default());
                self.fill(history, 1.0, |it| {
                    let start = it.at - period;
                    let is_out = |old: &&Point| old.first_at <= start || weight(old) == 0.0;
                    while let Some(old) = points[..seen].get(oldest).filter(is_out) {
                        (level, oldest) = (level - weight(old), oldest + 1);
                        leaving = if weight(old) > 0.0 { *old } else { leaving };
                    }
                    let (left, next) = (leaving.after(start), points[oldest]);
                    let own = level + left + it.after(start).max(1.0);
                    (level, seen) = (level + weight(it), seen + 1);
                    let first = if left > 0.0 { start } else { next.first_at };
                    (
                        own,
                        first + period..period + if is_strict { it.at } else { next.at },
                    )
                });
            }
            Model::Fixed(_, edge) => {
                let (edge, mut end) = (edge.map(|edge| history.seconds(edge)), f64::MIN);
                self.fill(history, 1.0, |it| {
                    level = if it.at < end {
                        level + it.accepted
                    } else {
                        0.0
                    };
                    if it.at >= end && (edge.is_some() || it.accepted > 0.0) {
                        let on_clock = |edge: f64| it.at - (it.at - edge + 1e-7).rem_euclid(period);
                        let start = edge.map_or(it.first_at.max(end), on_clock);
                        (level, end) = (it.after(start - 1e-6), start + period);
                    }
                    (level + f64::from(it.accepted == 0.0), end..end)
                });
            }
            Model::InFlight(travel) => {
                // Floats that are not negative sort as their bits do.
                let mut ends = BinaryHeap::<Reverse<(u64, u64)>>::new();
                self.fill(history, 0.0, |it| {
                    while let Some(end) = ends.peek().filter(|end| end.0.0 <= it.at.to_bits()) {
                        level -= end.0.1 as f64;
                        ends.pop();
                    }
                    let first = ends.peek().map_or(it.at, |end| f64::from_bits(end.0.0));
                    let work = (it.answered_at - travel.as_secs_f64() - it.at).max(0.0);
                    // Merged attempts would seem to end together, so of those that were spread out only the last counts.
                    let own = match it.at - it.first_at > work * COARSE {
                        true => it.accepted.min(1.0),
                        false => it.after(it.at - work),
                    };
                    let others = level;
                    ends.push(Reverse(((it.at + work).to_bits(), own as u64)));
                    level += own;
                    (others + own.max(1.0), it.at..first)
                });
            }
        }
    }

    /// `memory` is 1 if the attempts that overtook a block's first rejection were still counted then.
    fn fill<F>(&mut self, history: &History, memory: f64, mut read: F)
    where
        F: FnMut(&Point) -> (f64, Range<f64>),
    {
        let (points, levels) = (&history.points, &mut self.levels);
        levels.clear();
        self.blocks.clear();
        for block in &history.blocks {
            let before = &points[levels.len()..block.index];
            levels.extend(before.iter().map(|point| read(point).0 as f32));
            let (level, reopens) = read(&points[block.index]);
            let overtakers =
                block.overtakers * f64::from(block.overtakers < block.rejections.into());
            self.blocks
                .push(((level + memory * overtakers) as f32, reopens));
            levels.push(level as f32);
        }
        levels.extend(points[levels.len()..].iter().map(|it| read(it).0 as f32));
    }
}
