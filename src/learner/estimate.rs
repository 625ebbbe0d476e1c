//! From a fit to the limit that is obeyed: its shape, less a margin, and how sure it is.

use std::time::Duration;

use super::belief::Belief;
use super::doubt::Doubt;
use super::fit::Fit;
use super::model::Model;
use super::noise::Demand;
use crate::Rate;
use crate::limit::{
    Breadth, Confidence, HINT_RESOLUTION, JITTER, Latency, Moment, Shape, Speed, Support,
};

/// A limit is proven when it foresees a block, and that moves its speed by less than this share.
const STEADY: f64 = 0.08;
/// The doubt in a limit that is exact, that is new, that is anyone's guess, and that is the first guess.
pub(super) const EXACT: f64 = 0.02;
const NEW: f64 = 0.2;
pub(super) const OPEN: f64 = 0.5;
const FIRST: f64 = 1.0;
/// A limit is known no better than to this many of the attempts that it was fitted to. A handful fits
/// almost any meter, such as a cap of one.
const UNSURE_ATTEMPTS: f64 = 2.0;
/// The speed that was reached before a block, and the steady one, are those of this many attempts.
const LAST_FEW: f64 = 16.0;
const LATELY: f64 = 100.0;
/// A window of a second, filled at once, can look closed for this long. A longer block has a shape.
const SHORT_BLOCK: Duration = Duration::from_millis(1300);
/// A window as short as this is paced evenly, which is safe whatever its phase.
const SHORT_WINDOW: Duration = Duration::from_secs(2);
/// The share that is used of a bucket's depth, and of the speed of a limit with no depth to spare: less
/// where each block costs a hint.
const DEPTH: f64 = 0.8;
const MARGIN: f64 = 0.985;
const HINTED_MARGIN: f64 = 0.945;
/// More blocks than this among the attempts that were made lately are a crowd.
const CROWD: f64 = 3.0;
/// A rejection counts as the time for this many attempts, and a block in a crowd as this many more.
const REJECTION_COST: f64 = 2.5;
const CROWDING_COST: f64 = 40.0;
/// The least that a block counts as, and more when a batch's search has been rejected again.
const LEAST_COST: Duration = Duration::from_millis(250);
const LEAST_SEARCH_COST: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub(super) shape: Shape,
    /// The speed that is obeyed, and the speed at which the limiter is thought to reject.
    pub(super) speed: Speed,
    limit: Speed,
    pub(super) support: Support,
    doubt: f64,
    /// How far a proven limit was lately seen to move, and so may move back.
    volatility: f64,
    /// The time that a test of it loses, if it is rejected.
    cost: Duration,
    /// The longest that the limiter has been seen to take nothing.
    pub(super) longest_block: Duration,
}

impl Estimate {
    /// The limit that takes the place of `old`.
    pub(super) fn new(fit: &Fit, old: Option<&Belief>, latency: &Latency, demand: Demand) -> Self {
        let grounds = Grounds::new(fit, old, latency, demand);
        let (fitted, highest) = grounds.speeds();
        let moved = grounds.movement(fitted);
        let has_foreseen = moved < STEADY && grounds.refuted.is_none() && fit.explained.len() > 2;
        let support = match fit.is_likely() && !grounds.is_blurred() {
            true if has_foreseen => Support::Proven,
            true => Support::Likely,
            false => Support::Guess,
        };
        let (shape, limit) = match support == Support::Guess && !grounds.is_long_window() {
            true => (Shape::Bucket(grounds.guess().to_rate()), grounds.reached),
            false => (grounds.shape(fitted), fitted),
        };
        let speed = shape.rate().map_or(fit.best.speed, Speed::from);
        let volatility = grounds.old.map_or(0.0, |old| match old.support {
            Support::Proven => moved.max(old.volatility / 2.0),
            _ => old.volatility / 2.0,
        });
        let room = (highest / speed - 1.0).max(moved);
        let doubt = match (support, grounds.old) {
            (Support::Guess, None) => FIRST,
            (Support::Guess, _) => OPEN,
            (Support::Proven, Some(old)) => room.min(old.doubt / 2.0),
            _ => room.min(OPEN),
        };
        let accepted: f64 = fit.history.points.iter().map(|it| it.accepted).sum();
        let least = (UNSURE_ATTEMPTS / accepted).clamp(EXACT, OPEN);
        Self {
            shape,
            speed,
            limit,
            support,
            doubt: doubt.max(volatility).max(least),
            volatility,
            cost: grounds.cost(shape, speed, support),
            longest_block: fit.longest_silence().max(fit.block.paused_for()),
        }
    }

    /// A limit that was found elsewhere.
    pub(super) fn inherited(shape: Shape, it: &Confidence) -> Self {
        Self {
            shape,
            speed: it.speed,
            limit: it.speed,
            support: it.support,
            doubt: it.doubt.clamp(EXACT, FIRST),
            volatility: 0.0,
            cost: it.cost.max(LEAST_COST),
            longest_block: it.longest_block,
        }
    }

    pub(super) fn confidence(&self, extent: Breadth) -> Confidence {
        let Self {
            support,
            speed,
            doubt,
            cost,
            longest_block,
            ..
        } = *self;
        Confidence {
            support,
            speed,
            doubt,
            cost,
            longest_block,
            extent,
        }
    }

    /// The same limit, for a group whose own attempts have not proven it.
    pub(super) fn borrowed(self) -> Self {
        let support = self.support.min(Support::Likely);
        Self { support, ..self }
    }

    /// A guess is searched upwards from at once. Anything better is trusted for a while.
    pub(super) fn doubt(&self) -> Doubt {
        match self.support {
            Support::Guess => Doubt::new(self.doubt, 1.0, self.cost),
            Support::Likely => Doubt::new(self.doubt, 2.0, self.cost * 2),
            Support::Proven => Doubt::new(self.doubt, 2.0, self.cost * 3),
        }
    }
}

/// What an estimate is made from.
struct Grounds<'a> {
    fit: &'a Fit,
    old: Option<Estimate>,
    /// The old limit, if it was more than a guess, was obeyed, and was rejected all the same.
    refuted: Option<Estimate>,
    latency: &'a Latency,
    demand: Demand,
    /// The first point of the traffic that ran into the block.
    busy_from: usize,
    /// The speed just before the block, and the speed lately, with the block's own time.
    reached: Speed,
    steady: Speed,
    /// By how many blocks a batch's latest attempts are more than a crowd.
    crowding: f64,
}

impl<'a> Grounds<'a> {
    fn new(fit: &'a Fit, old: Option<&Belief>, latency: &'a Latency, demand: Demand) -> Self {
        let (history, block) = (&fit.history, &fit.block);
        let busy_from = history.busy_from(block);
        let speed_of = |count, until: Moment| {
            let (from, count) = history.last_from(busy_from, count, block);
            Speed::of(count.max(1.0), (until - from).max(JITTER))
        };
        let (lately, accepted) = history.last_from(busy_from, LATELY, block);
        let blocks = history.blocks.iter().filter(|it| it.began >= lately);
        // Blocks among a handful of attempts say too little for their speed to be kept for long.
        let weight = (accepted / LAST_FEW).min(1.0).powi(2);
        let is_refuted = |it: &&Belief| it.support() > Support::Guess && !it.doubt.is_testing();
        Self {
            fit,
            old: old.map(|belief| belief.estimate),
            refuted: old.filter(is_refuted).map(|belief| belief.estimate),
            latency,
            demand,
            busy_from,
            reached: speed_of(LAST_FEW, block.began),
            steady: speed_of(LATELY, block.open_by),
            crowding: match demand {
                Demand::Batch => (blocks.count() as f64 - CROWD).max(0.0) * weight,
                Demand::Stream => 0.0,
            },
        }
    }

    fn is_long_window(&self) -> bool {
        self.fit.block.closed_for() > SHORT_BLOCK && self.fit.best.model.period().is_some()
    }

    /// Whether late timers set the pace before the block. Their beat then looks like a limit with no
    /// depth, or like a short window.
    fn is_blurred(&self) -> bool {
        let Fit {
            history,
            block,
            best,
            ..
        } = self.fit;
        let is_shallow = match best.model {
            Model::Bucket(_) => best.size() < 2.0,
            model => model.period().is_none_or(|it| it <= SHORT_WINDOW),
        };
        is_shallow && block.began < history.resumed_before(block) + SHORT_BLOCK
    }

    /// The speed at which the limiter rejects, and the highest that is not ruled out.
    fn speeds(&self) -> (Speed, Speed) {
        let (best, (lowest, highest)) = (self.fit.best, self.fit.speeds);
        let is_deep = matches!(best.model, Model::Bucket(_)) && best.size() >= 2.0;
        if is_deep || best.model.period().is_some() {
            return (best.speed, highest);
        }
        // A limit with no depth is where the speed was when it rejected.
        let speed = self.reached.max(lowest).min(best.speed * 1.2);
        (speed, speed)
    }

    /// How far the limit has moved to come to this `speed`, as the logarithm of a ratio.
    fn movement(&self, speed: Speed) -> f64 {
        let (Some(old), best) = (self.old, self.fit.best) else {
            return NEW;
        };
        let ratio = match (old.shape, best.model) {
            (Shape::InFlight(cap), Model::InFlight(_)) => best.size() / cap as f64,
            _ => speed / old.limit,
        };
        match old.support {
            Support::Guess if self.fit.explained.len() < 3 && best.model.period().is_none() => NEW,
            Support::Guess => ratio.ln().abs().min(NEW),
            _ => ratio.ln().abs().min(OPEN),
        }
    }

    /// The speed that was carried from the last block to this one, less a `burst`.
    fn carried(&self, burst: f64) -> Speed {
        let (history, block) = (&self.fit.history, &self.fit.block);
        let earlier = history.blocks[..self.fit.place].last();
        let (from, began) = earlier.map_or((0, history.start), |it| (it.index, it.began));
        let count: f64 = history.points[from..block.index]
            .iter()
            .map(|it| it.accepted)
            .sum();
        Speed::of((count - burst).max(0.0), block.began - began)
    }

    /// Where a search starts: a little below what was carried from the last block to this one.
    fn guess(&self) -> Speed {
        let Self {
            fit,
            reached,
            steady,
            ..
        } = *self;
        // What was carried through idle time says nothing of the limiter.
        let earlier = fit.history.blocks[..fit.place].last();
        let speed = match earlier.filter(|it| it.index >= self.busy_from) {
            None => steady.towards(reached.max(steady), 0.5),
            Some(earlier) => {
                let carried = self.carried(0.0);
                let count = carried.over(fit.block.began - earlier.began).round();
                let share = if self.crowding > 0.0 { 0.65 } else { 0.85 };
                match count >= LAST_FEW {
                    true => (reached * share).max(carried * (share + 0.15)),
                    false => carried.max(steady * 0.5).min(reached) * share,
                }
            }
        };
        // If one meter explains every block, the search need not start above what it allows.
        let is_consistent =
            fit.explained.len() >= fit.history.blocks.len().max(3) && !self.is_blurred();
        let speed = if is_consistent {
            speed.min(fit.speeds.1)
        } else {
            speed
        };
        // However slow the calls have been, the limiter took one again at the end of the block.
        // If that was soon after the one before, it is likely to allow at least half of that pace.
        let gap = fit.block.open_by - fit.history.last(1.0, &fit.block).0;
        let slowest = Speed::of(1.0, fit.block.paused_for() + HINT_RESOLUTION)
            .max(Speed::of(0.5, gap.max(JITTER)));
        // One block that nothing explains does not undo all that a limit had shown.
        let shown = self
            .old
            .filter(|old| old.support > Support::Guess && old.longest_block <= SHORT_BLOCK);
        let slowest = shown.map_or(slowest, |old| slowest.max(old.speed * 0.5));
        speed.max(steady * self.demand.headroom()).max(slowest)
    }

    /// The fit's shape, less a margin. It rejects at `speed`.
    fn shape(&self, speed: Speed) -> Shape {
        let (best, (lowest, highest)) = (self.fit.best, self.fit.speeds);
        let size = best.size();
        let window = |period: Duration| Rate::new(size as u32, period + JITTER.min(period / 128));
        let is_cap = self.latency.travel_beside_work().is_some() && best.model != Model::Spacing;
        let is_hinted = !self.fit.block.hint.is_zero() && !is_cap;
        let margin = if is_hinted { HINTED_MARGIN } else { MARGIN };
        let (speed, depth) = match (best.model, best.model.period()) {
            (_, Some(period)) if period <= SHORT_WINDOW && size >= 4.0 => {
                return Shape::Bucket(Speed::of(size, period + JITTER / 2).to_rate());
            }
            (Model::Fixed(period, _), _) => return Shape::Fixed(window(period)),
            (_, Some(period)) => return Shape::Sliding(window(period)),
            (Model::InFlight(_), _) if self.is_work_uneven() => {
                return Shape::InFlight(size as usize);
            }
            (Model::Spacing, _) => (speed.min(lowest * 2.0) * margin, 1.0),
            (Model::Bucket(speed), _) if size >= 2.0 => {
                let cautious = lowest.towards(highest, 0.3);
                let speed = (speed * 0.995).min(cautious.max(self.carried(size)));
                (speed, size * DEPTH - speed.over(JITTER / 4))
            }
            _ => (speed * margin, 1.0),
        };
        // A speed that has just failed is not tried again.
        let failed = self.refuted.filter(|old| speed / old.speed < 1.1);
        let speed = failed.map_or(speed, |old| speed.min(old.speed * 0.97));
        Shape::Bucket(speed.to_rate().burst(depth.max(1.0) as u32))
    }

    /// Whether a cap must be obeyed by counting attempts, since pacing them would overrun it.
    fn is_work_uneven(&self) -> bool {
        let Fit {
            best, explained, ..
        } = self.fit;
        let has_overrun = |old: Estimate| old.speed < best.speed * 0.9 || explained.len() > 3;
        self.latency.is_mostly_work()
            || self.refuted.is_some_and(has_overrun)
            || self
                .old
                .is_some_and(|old| matches!(old.shape, Shape::InFlight(_)))
    }

    /// The time that is lost if a test of such a limit is rejected.
    fn cost(&self, shape: Shape, speed: Speed, support: Support) -> Duration {
        let (fit, paused) = (self.fit, self.fit.block.paused_for());
        let is_ban = Some(fit.longest_closure()) > fit.best.model.period();
        let lost = match shape {
            // A long window would have held the calls anyway, so only the hint's rounding is lost.
            _ if self.is_long_window() && !is_ban => HINT_RESOLUTION,
            Shape::Bucket(rate) => paused.saturating_sub(rate.interval() * (rate.burst_size() - 1)),
            _ => paused,
        };
        // A test catches only what is sent while the limiter is closed, however large the last burst was.
        let caught = f64::from(fit.block.rejections.min(4)).min(1.0 + speed.over(paused));
        let mut attempts = REJECTION_COST * caught;
        if support < Support::Proven && !self.is_long_window() && !self.is_blurred() {
            attempts += CROWDING_COST * self.crowding;
        }
        let least = match (support, self.demand) {
            (Support::Guess, Demand::Batch) if fit.place > 1 => LEAST_SEARCH_COST,
            _ => LEAST_COST,
        };
        least.max(lost + self.latency.round_trip() + speed.time_for(attempts))
    }
}
