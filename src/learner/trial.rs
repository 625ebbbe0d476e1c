//! How well a meter explains one group's history.
//!
//! A mark on the meter splits the attempts into those that reach it and the rest. The best meter's
//! split best separates the rejections from the acceptances.

use std::ops::Range;
use std::time::Duration;

use super::evidence::{MOST_NOISE, Nats, Tally};
use super::fit::Question;
use super::history::{Block, History};
use super::model::{COARSE, Model, Replay};
use crate::limit::{HINT_RESOLUTION, JITTER, Speed};

/// That the limit changed, so that the log before some block says nothing of it.
const CHANGE: Nats = -4.0;
/// That the limiter stayed closed for longer than its meter did, and for about as long each time.
const BAN: Nats = -1.8;
/// That it reopened at any other time than its meter did.
const MISTIMED: Nats = -4.0;
/// A meter allows at least this much of an attempt in the time of the longest block. A far slower one would
/// have been seen closed for longer, though it can fit a job that recurs and is always rejected at one URL.
const LEAST_PER_BLOCK: f64 = 0.125;
/// The latest blocks give the marks that are tried, and the times that a meter must agree with.
pub(super) const RECENT_BLOCKS: usize = 4;

/// A meter and its mark: attempts that would take it to that level are rejected.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub(super) model: Model,
    pub(super) mark: f32,
    /// The rate that it allows in the long run.
    pub(super) speed: Speed,
    pub(super) split: Split,
    pub(super) score: Nats,
}

impl Candidate {
    /// The most that the meter holds.
    pub(super) fn size(&self) -> f64 {
        f64::from(self.mark) - 1.0
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Split {
    /// The attempts at the mark or above.
    pub(super) above: Tally,
    /// The attempts since the first block at the mark: those that reached it, and all.
    foreseen: Tally,
    pub(super) since: Tally,
    odds: Nats,
}

impl Split {
    /// That there is such a limit, and rejections are not random. Some meter is at its highest at
    /// any one rejection, so the first proves nothing.
    pub(super) fn evidence(&self) -> Nats {
        let by_chance = self.since.likelihood_at(self.since.share().min(MOST_NOISE));
        self.foreseen.split_from(self.since) - by_chance + self.odds
    }
}

pub(super) struct Trial<'a> {
    pub(super) question: &'a Question,
    pub(super) history: &'a History,
    /// The origin's attempts whose fate was news.
    pub(super) all: Tally,
    /// The block in question, and its place among the history's.
    pub(super) block: Block,
    pub(super) place: usize,
    /// For how long the longest of them all was closed.
    pub(super) longest_block: Duration,
    pub(super) replay: Replay,
    /// In the order that they were tried.
    pub(super) candidates: Vec<Candidate>,
}

pub(super) fn better(best: Candidate, new: Candidate) -> Candidate {
    if new.score > best.score { new } else { best }
}

impl Trial<'_> {
    /// Keeps the best mark for `model`.
    pub(super) fn try_model(&mut self, model: Model, odds: Nats) {
        self.replay.run(model, self.history);
        let highest = self.replay.blocks[self.place].0;
        let levels = self.replay.blocks.iter().rev().map(|it| it.0);
        let lower = levels.filter(|level| 1.0 < *level && *level < highest);
        let least = lower.clone().skip(RECENT_BLOCKS).reduce(f32::min);
        let marks = lower.take(RECENT_BLOCKS).chain(least).chain([highest]);
        let candidates = marks.filter_map(|mark| self.judge(model, mark, odds));
        self.candidates.extend(candidates.reduce(better));
    }

    fn judge(&self, model: Model, mark: f32, odds: Nats) -> Option<Candidate> {
        let size = (mark > 1.0).then(|| f64::from(mark) - 1.0)?;
        let (timing, period) = (self.timing(mark)?, model.period());
        let speed = match model {
            Model::Bucket(speed) => speed,
            Model::Spacing => Speed::per_second(size),
            _ => Speed::of(
                size,
                period.unwrap_or_else(|| self.question.latency.turnover()),
            ),
        };
        if speed.over(self.longest_block + HINT_RESOLUTION) < LEAST_PER_BLOCK {
            return None;
        }
        let coarse = (size.max(1.0) / speed.get() * COARSE) as f32;
        let (mut split, mut own) = (Split::default(), Tally::default());
        let (mut end, mut best) = (self.replay.levels.len(), (f64::MIN, split));
        let mut consider = |split: Split, odds| {
            let score = split.above.split_from(self.all) + odds + timing;
            if score > best.0 {
                best = (score, Split { odds, ..split });
            }
        };
        let blocks = self.history.blocks.iter().zip(&self.replay.blocks).rev();
        let blocks = blocks.map(|(block, (level, _))| (block.index, Some(*level)));
        for (index, level) in blocks.chain([(self.history.scored_from, None)]) {
            let (at_mark, accepted) = self.accepted(index..end, mark, coarse);
            if index < self.block.index && at_mark > 0.0 && split.above.rejected > 2.0 {
                consider(split, odds + CHANGE);
            }
            split.above.attempts += at_mark;
            own.attempts += accepted;
            if level.is_some_and(|level| level >= mark) {
                (split.foreseen, split.since) = (split.above, own);
                split.above += Tally::REJECTED;
            }
            own += Tally::REJECTED;
            end = index;
        }
        consider(split, odds);
        let (score, split) = best;
        Some(Candidate {
            model,
            mark,
            speed,
            split,
            score,
        })
    }

    /// How many of these points' acceptances were at the mark or above, and how many there were.
    /// Points that were merged over too `coarse` a span are taken to be like the others.
    fn accepted(&self, points: Range<usize>, mark: f32, coarse: f32) -> (f64, f64) {
        let levels = self.replay.levels[points.clone()].iter();
        let (mut all, mut fine, mut above) = (0.0, 0.0, 0.0);
        for (level, (news, span)) in levels.zip(&self.history.news[points]) {
            let counted = if *span <= coarse { *news } else { 0.0 };
            (all, fine) = (all + news, fine + counted);
            above += if *level >= mark { counted } else { 0.0 };
        }
        let above = if fine > 0.0 { above * all / fine } else { all };
        (above.into(), all.into())
    }

    /// The blocks that the last meter explains, latest first, each with when it would have reopened.
    pub(super) fn at_mark(&self, mark: f32) -> impl Iterator<Item = (&Block, &Range<f64>)> + Clone {
        let blocks = self.history.blocks.iter().zip(&self.replay.blocks).rev();
        blocks.filter_map(move |(block, it)| (it.0 >= mark).then_some((block, &it.1)))
    }

    /// How far the times at which the limiter reopened count against the meter. It is ruled out if
    /// the block in question was of another order of length, and so of another limit.
    fn timing(&self, mark: f32) -> Option<Nats> {
        let recent = self.at_mark(mark).take(RECENT_BLOCKS);
        let odds = |(block, reopens): (&Block, &Range<f64>), factor: f64, slack: Duration| {
            let wait = |until: f64| (until - self.history.seconds(block.began)).max(0.0);
            let exceeds = |one: f64, other: f64| one > other * factor + slack.as_secs_f64();
            let lasts_as_long = |(other, _): (&Block, _)| {
                other.began + block.closed_for() <= other.open_by + HINT_RESOLUTION
                    && block.began + other.closed_for() <= block.open_by + HINT_RESOLUTION
            };
            if exceeds(block.closed_for().as_secs_f64(), wait(reopens.end)) {
                return recent.clone().all(lasts_as_long).then_some(BAN);
            }
            let at_most = (block.open_by - block.began).as_secs_f64();
            (!exceeds(wait(reopens.start), at_most)).then_some(0.0)
        };
        let (own, reopens) = (
            &self.history.blocks[self.place],
            &self.replay.blocks[self.place].1,
        );
        odds((own, reopens), 4.0, HINT_RESOLUTION * 2)?;
        let each = recent.clone().map(|block| odds(block, 1.0, JITTER));
        each.map(|odds| odds.unwrap_or(MISTIMED)).reduce(f64::min)
    }
}
