//! One group's part of the log, arranged for meters to be tried on it.

use std::ops::RangeInclusive;
use std::time::Duration;

use foldhash::HashSet;

use super::evidence::Tally;
use super::thinning::{Suspects, thin};
use crate::limit::{
    Breadth, Entry, FORGOTTEN_AFTER, Fate, HINT_RESOLUTION, JITTER, Moment, Number, Stamp,
};

/// A fit looks at about this many entries, and judges meters by this many blocks.
const POINTS: usize = 640;
pub(super) const MOST_BLOCKS: usize = 20;
/// A shorter silence may be a call's own backoff, and is not the end of the traffic.
const LULL: Duration = Duration::from_millis(1500);

/// One entry, in seconds from the start of the history.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Point {
    pub(super) first_at: f64,
    pub(super) at: f64,
    pub(super) answered_at: f64,
    pub(super) accepted: f64,
}

/// A rejection, with all that was sent before it was heard of or before the limiter reopened.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Block {
    /// The point of its first rejection.
    pub(super) index: usize,
    pub(super) first: Number,
    last: Number,
    pub(super) began: Moment,
    heard_at: Moment,
    last_rejected: Moment,
    /// The limiter reopened between these two.
    pub(super) closed_until: Moment,
    pub(super) open_by: Moment,
    is_over: bool,
    pub(super) hint: Duration,
    pub(super) rejections: u32,
    /// The acceptances that were sent between its first rejections, and may have arrived before them.
    pub(super) overtakers: f64,
    /// Its attempts, but for the first rejection and the repeats.
    pub(super) inside: Tally,
}

impl Block {
    /// The block that a rejection begins.
    pub(super) fn of(entry: &Entry) -> Self {
        let mut block = Self {
            first: entry.number,
            began: entry.sent,
            heard_at: entry.answered,
            closed_until: entry.sent,
            ..Self::default()
        };
        block.add(entry);
        block
    }

    pub(super) fn closed_for(&self) -> Duration {
        self.closed_until - self.began
    }

    /// For how long it stopped the calls.
    pub(super) fn paused_for(&self) -> Duration {
        (self.open_by - self.began).max(self.hint)
    }

    /// Its first and its last rejection.
    pub(super) fn ends(&self) -> [Stamp; 2] {
        [(self.first, self.began), (self.last, self.last_rejected)]
            .map(|(number, sent)| Stamp { number, sent })
    }

    pub(super) fn numbers(&self) -> RangeInclusive<Number> {
        self.first..=self.last
    }

    fn includes(&self, entry: &Entry) -> bool {
        entry.first_sent < self.heard_at
            || (!self.is_over
                && (!entry.is_rejected() || entry.sent <= self.closed_until + FORGOTTEN_AFTER))
    }

    fn add(&mut self, entry: &Entry) {
        if let Fate::Rejected(hint) = entry.fate {
            if entry.sent < self.heard_at {
                self.overtakers = self.inside.attempts - self.inside.rejected;
            } else {
                self.closed_until = self.closed_until.max(entry.sent);
            }
            (self.is_over, self.last, self.last_rejected) = (false, entry.number, entry.sent);
            (self.rejections, self.open_by) = (self.rejections + 1, Moment::NEVER);
            if let Some(hint) = hint {
                (self.open_by, self.hint) = (entry.sent + hint, self.hint.max(hint.into()));
                self.closed_until = self.closed_until.max(self.open_by - HINT_RESOLUTION);
            }
        // An acceptance that was sent with a rejection may have overtaken it, and shows nothing.
        } else if entry.sent < self.last_rejected + JITTER / 16 {
            self.overtakers = self.inside.attempts - self.inside.rejected;
        } else if !self.is_over && entry.sent >= self.heard_at.min(self.last_rejected + JITTER) {
            (self.is_over, self.open_by) = (true, self.open_by.min(entry.sent));
            self.closed_until = self.closed_until.min(self.open_by);
        }
    }
}

/// The rejections that followed another on their route. They are no news.
pub(super) fn repeats(log: &[Entry]) -> HashSet<Number> {
    let (mut refused, mut repeats) = <(HashSet<_>, HashSet<_>)>::default();
    for entry in log {
        if entry.is_rejected() && !refused.insert(entry.traits.group(Breadth::ROUTE)) {
            repeats.insert(entry.number);
        } else if !entry.is_rejected() && !refused.is_empty() {
            refused.remove(&entry.traits.group(Breadth::ROUTE));
        }
    }
    repeats
}

#[derive(Debug, Default)]
pub(super) struct History {
    pub(super) start: Moment,
    pub(super) points: Vec<Point>,
    /// For each point, how many acceptances outside any block it stands for, and over how long.
    pub(super) news: Vec<(f32, f32)>,
    pub(super) blocks: Vec<Block>,
    /// The points before this one only fill the meters.
    pub(super) scored_from: usize,
    pub(super) resumptions: Vec<Moment>,
}

impl History {
    pub(super) fn of(mut entries: Vec<Entry>, repeats: &HashSet<Number>, now: Moment) -> Self {
        // So many can be in flight that they too must be merged.
        let in_flight = entries.iter_mut().filter(|it| it.is_in_flight());
        in_flight.for_each(|entry| entry.fate = Fate::Accepted);
        thin(
            &mut entries,
            POINTS,
            Breadth::ORIGIN,
            &Suspects::default(),
            now,
        );
        let entries = &entries[entries.len().saturating_sub(2 * POINTS)..];
        let mut history = Self {
            start: entries.first().map_or(now, |entry| entry.first_sent),
            ..Self::default()
        };
        for entry in entries {
            history.push(entry, repeats);
        }
        let old = history.blocks.len().saturating_sub(MOST_BLOCKS);
        let last_forgotten = history.blocks.drain(..old).next_back();
        history.scored_from = last_forgotten.map_or(0, |block| block.index);
        history
    }

    fn push(&mut self, entry: &Entry, repeats: &HashSet<Number>) {
        let is_news = entry.is_rejected() && !repeats.contains(&entry.number);
        let accepted = if entry.is_rejected() { 0 } else { entry.count };
        let mut news = accepted;
        if let Some(block) = self.blocks.last_mut().filter(|it| it.includes(entry)) {
            news = accepted.saturating_sub(1) * u32::from(entry.sent >= block.heard_at);
            block.inside += match is_news {
                true => Tally::REJECTED,
                false => Tally::accepted(accepted - news),
            };
            block.add(entry);
        } else if is_news {
            let index = self.points.len();
            self.blocks.push(Block {
                index,
                ..Block::of(entry)
            });
        }
        let (first_at, at) = (self.seconds(entry.first_sent), self.seconds(entry.sent));
        self.news.push((news as f32, (at - first_at) as f32));
        self.points.push(Point {
            first_at,
            at,
            answered_at: self.seconds(entry.answered),
            accepted: accepted.into(),
        });
    }

    pub(super) fn seconds(&self, moment: Moment) -> f64 {
        moment.since(self.start).as_secs_f64()
    }

    /// The end of the last stall before `block`.
    pub(super) fn resumed_before(&self, block: &Block) -> Moment {
        let before = self.resumptions.iter().rfind(|it| **it <= block.began);
        before.copied().unwrap_or_default()
    }

    /// The first point of the traffic that ran into `block`. What came before a stall, or before a silence
    /// that outlasted that traffic and its block, says nothing of its speed.
    pub(super) fn busy_from(&self, block: &Block) -> usize {
        let end = self.seconds(block.began + block.paused_for() + LULL);
        let resumed = self.seconds(self.resumed_before(block));
        let is_break = |[before, after]: &[Point; 2]| {
            before.at < resumed || after.first_at - before.at > end - after.first_at
        };
        let mut pairs = self.points[..=block.index].array_windows();
        pairs.rposition(is_break).map_or(0, |before| before + 1)
    }

    /// Of the last `count` acceptances before `block`: when the first was sent, and how many there were.
    /// Those before a long silence or a stall are left out.
    pub(super) fn last(&self, count: f64, block: &Block) -> (Moment, f64) {
        self.last_from(0, count, block)
    }

    /// The same, among the points from the `first` on.
    pub(super) fn last_from(&self, first: usize, count: f64, block: &Block) -> (Moment, f64) {
        let (mut from, mut found) = (self.seconds(block.began), 0.0);
        let longest = (FORGOTTEN_AFTER + block.closed_for() * 4).as_secs_f64();
        let resumed = self.seconds(self.resumed_before(block));
        for point in self.points[first..block.index].iter().rev() {
            if from - point.at > longest || point.at < resumed {
                break;
            } else if found < count && point.accepted > 0.0 {
                let taken = point.accepted.min(count - found);
                from = point.at - (point.at - point.first_at) * taken / point.accepted;
                found += taken;
            }
        }
        (self.start + Duration::from_secs_f64(from.max(0.0)), found)
    }
}
