//! Tells the rejections of a limit from the random ones that a server gives anyway.

use super::evidence::{MOST_NOISE, Nats, Tally};
use super::history::Block;
use crate::policy::Refusal;

/// With this many blocks that no limit explains, an origin's rejections are put down to chance.
const BLOCKS: usize = 3;
/// Their share starts as if this had been seen, and then follows about `MEMORY` attempts.
const PRIOR: Tally = Tally {
    attempts: 30.0,
    rejected: 0.03 * 30.0,
};
const MEMORY: f64 = 400.0;
/// The odds that make a run of rejections no accident, the same for a batch's first run of 503s, and
/// the odds that show a limiter beyond doubt.
const IMPROBABLE: Nats = 8.5;
const IMPROBABLE_FAILURES: Nats = 11.0;
const IMPOSSIBLE: Nats = 15.0;
/// A run that follows another within this many attempts shows a limiter too, if it is of throttles or
/// more than this share has been rejected. So does one in an origin's first hundred.
const SOON: u64 = 500;
const MANY: f64 = 0.08;
/// After such a run, a batch puts this many blocks down to a limit, and more of them each time.
const FIRST_REPRIEVE: u32 = 12;
const LONGEST_REPRIEVE: u32 = 48;
/// Chance seldom strikes one call this often, unless there have been so many that this many such
/// calls are due.
const UNLUCKY: u32 = 4;
const RARE: f64 = 0.005;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Demand {
    /// A call comes when another ends. Holding it costs little, and rejecting it may lose it.
    #[default]
    Batch,
    /// Calls come by themselves, and pile up behind anything that holds them.
    Stream,
}

impl Demand {
    /// What a guess must allow, as a multiple of the recent speed.
    pub(super) fn headroom(self) -> f64 {
        if self == Self::Stream { 1.1 } else { 0.0 }
    }

    /// The share that a run rejects beyond chance, and the most that is put down to chance.
    fn shares(self) -> (f64, f64) {
        if self == Self::Stream {
            (0.7, 0.7)
        } else {
            (0.3, 0.4)
        }
    }
}

/// What a rejection is put down to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    Chance,
    /// Chance, unless a likely limit foresaw it.
    Unclear,
    #[default]
    Limit,
    /// It is one of more than chance explains.
    Run,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Ordinary,
    /// The attempt went well beyond a learned limit, so its fate says nothing of chance.
    Test,
}

#[derive(Debug, Default)]
pub(super) struct Noise {
    pub(super) demand: Demand,
    /// What the last fit made of lone rejections.
    pub(super) verdict: Cause,
    usual: Tally,
    /// A cumulative sum of the evidence that a share `excess` of attempts is rejected beyond chance.
    run: Nats,
    excess: f64,
    /// The acceptances in all, and since the last run.
    accepted: u64,
    calm: u64,
    reprieve: u32,
    reprieve_left: u32,
}

impl Noise {
    /// For an origin whose first rejection came with this many attempts.
    pub(super) fn after(attempts: u64) -> Self {
        Self {
            usual: Tally {
                attempts: MEMORY.min(PRIOR.attempts + attempts as f64),
                ..PRIOR
            },
            calm: SOON - 100 + attempts,
            ..Self::default()
        }
    }

    #[inline]
    fn count(&mut self, purpose: Purpose, attempt: Tally) {
        if purpose == Purpose::Ordinary || self.demand == Demand::Stream {
            self.usual.rejected *= (MEMORY / self.usual.attempts).min(1.0);
            self.usual.attempts = self.usual.attempts.min(MEMORY);
            self.usual += attempt;
        }
    }

    #[inline]
    pub(super) fn on_accepted(&mut self, purpose: Purpose) {
        self.count(purpose, Tally::accepted(1));
        (self.accepted, self.calm) = (self.accepted + 1, self.calm + 1);
        if self.run > 0.0 {
            self.run = (self.run + (1.0 - self.excess).ln()).max(0.0);
        }
    }

    /// Takes in the rejection of a call's attempt number `attempt`.
    pub(super) fn on_rejected(
        &mut self,
        refusal: Refusal,
        attempt: u32,
        purpose: Purpose,
    ) -> Cause {
        let (is_batch, is_throttle) = (self.demand == Demand::Batch, refusal == Refusal::Throttle);
        let ((excess, most), was) = (self.demand.shares(), self.run.min(IMPOSSIBLE));
        let share = self.usual.share().clamp(0.01, most);
        (self.run, self.excess) = (was + (1.0 + excess * (1.0 - share) / share).ln(), excess);
        let is_wary = is_batch && !is_throttle && self.reprieve == 0;
        let improbable = if is_wary {
            IMPROBABLE_FAILURES
        } else {
            IMPROBABLE
        };
        if was < IMPROBABLE / 2.0 {
            self.count(purpose, Tally::REJECTED);
        }
        if was < improbable && self.run >= improbable {
            let is_soon = self.calm < SOON && (is_throttle || self.usual.share() > MANY);
            let longer = (2 * self.reprieve).clamp(FIRST_REPRIEVE, LONGEST_REPRIEVE);
            self.reprieve = if is_soon { longer } else { 0 };
            (self.reprieve_left, self.calm) = (self.reprieve, 0);
        } else if self.run >= IMPOSSIBLE {
            self.reprieve = self.reprieve.max(FIRST_REPRIEVE);
            self.reprieve_left = self.reprieve;
        }
        let is_due = (!is_throttle || share <= MANY)
            && self.accepted as f64 * share.powf(attempt.into()) > RARE;
        match self.verdict {
            _ if self.run >= improbable => Cause::Run,
            _ if is_batch && attempt >= UNLUCKY && !is_due => Cause::Limit,
            Cause::Limit if !is_throttle && !self.is_reprieved() => Cause::Unclear,
            verdict => verdict,
        }
    }

    pub(super) fn on_reopened(&mut self) {
        self.run = 0.0;
    }

    fn is_reprieved(&self) -> bool {
        self.reprieve_left > 0 && self.demand == Demand::Batch
    }

    /// Takes in the `blocks` of a fit that found no limit.
    pub(super) fn on_unexplained(&mut self, blocks: &[Block]) {
        let is_lone = |it: &&Block| f64::from(it.rejections - 1) <= MOST_NOISE * it.inside.attempts;
        let lone = blocks
            .iter()
            .filter(|it| self.demand == Demand::Stream || is_lone(it));
        let is_chance = lone.count() >= BLOCKS && !self.is_reprieved();
        self.verdict = if is_chance {
            Cause::Chance
        } else {
            Cause::Limit
        };
        self.reprieve_left = self.reprieve_left.saturating_sub(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put_down_to_chance() -> Noise {
        let (mut noise, mut lone) = (Noise::after(1000), Block::default());
        lone.rejections = 1;
        noise.on_unexplained(&[lone; BLOCKS]);
        noise
    }

    fn reject(noise: &mut Noise) -> Cause {
        noise.on_rejected(Refusal::Throttle, 1, Purpose::Ordinary)
    }

    #[test]
    fn a_first_429_is_taken_for_a_limit_and_a_first_503_is_not() {
        assert_eq!(reject(&mut Noise::after(1000)), Cause::Limit);
        let cause = Noise::after(1000).on_rejected(Refusal::Failure, 1, Purpose::Ordinary);
        assert_eq!(cause, Cause::Unclear);
    }

    #[test]
    fn scattered_rejections_stay_chance_and_a_run_does_not() {
        let mut noise = put_down_to_chance();
        for _ in 0..100 {
            (0..20).for_each(|_| noise.on_accepted(Purpose::Ordinary));
            assert_eq!(reject(&mut noise), Cause::Chance);
        }
        assert!((0..5).any(|_| reject(&mut noise) == Cause::Run));
    }
}
