//! A learned limit in force, and how firmly it holds.

use std::time::Duration;

use super::LAST_CHANCE;
use super::doubt::Doubt;
use super::estimate::Estimate;
use super::history::Block;
use super::model::Model;
use crate::Unit;
use crate::limit::{
    Applicant, Basis, Breadth, Depth, Entry, Figure, Gate, Group, HINT_RESOLUTION, JITTER, Latency,
    Limit, Meter, Moment, Number, Restraint, Shape, Slot, Status, Support, Ticket, Traits,
};

/// How long a window that is only a guess may hold a call.
const UNTESTED_HOLD: Duration = Duration::from_millis(250);
/// Under a cap, attempts are this share of their even spacing apart, or they would arrive together.
const SPREAD: f64 = 0.4;
/// Each second's worth of calls that has piled up hastens a test by this much, and all by no more than that.
const UNPROVEN_URGENCY: f64 = 4.0;
const MOST_URGENCY: f64 = 200.0;
/// What the doubt is multiplied by when a call is let go for having been held too long, or for being
/// about to give up.
const OVERDUE: f64 = 4.0;
const HURRIED: f64 = 1.1;
/// The share of a limit's speed that is very likely safe, and the gain that makes an attempt a test.
const CAREFUL: f64 = 0.5;
const WELL_BEYOND: f64 = 0.15;

#[derive(Debug)]
pub(super) struct Belief {
    pub(super) estimate: Estimate,
    /// Its shape is the estimate's, sped up by the doubt.
    pub(super) meter: Meter,
    pub(super) doubt: Doubt,
    /// `Reported` if it stands in for a quota from an earlier run, until the server reports that again.
    pub(super) basis: Basis,
    /// It is new with each fit.
    pub(super) slot: Slot,
    /// The rejection that it was fitted to, that attempt's traits, and the last attempt of the fit.
    pub(super) rejection: Number,
    pub(super) sample: Traits,
    pub(super) seen_up_to: Number,
    /// The group that it is thought to cover. Its meter holds only the part that the log spoke of.
    pub(super) extent: Group,
    last_sent: Moment,
    /// Whether the last attempt left it without room, and when one last did so or tested it.
    is_holding: bool,
    pressed_at: Moment,
    /// Whether the next attempt has waited for its turn among other processes.
    has_queued: bool,
    /// The first attempt after a long hold goes alone, and the rest wait for its fate until this.
    alone_until: Moment,
}

impl Belief {
    /// A limit with nothing spent, on the group of `sample` that is part of its `extent`.
    pub(super) fn new(
        estimate: Estimate,
        sample: Traits,
        breadth: Breadth,
        extent: Breadth,
    ) -> Self {
        let (group, extent) = (sample.group(breadth), sample.group(extent));
        let (unit, shape) = (Unit::REQUESTS, estimate.shape);
        Self {
            estimate,
            meter: Meter::new(Limit { group, unit, shape }),
            doubt: estimate.doubt(),
            rejection: Number::default(),
            basis: Basis::Learned,
            slot: Slot::of([sample.part(breadth), estimate.speed.get().to_bits()]),
            sample,
            has_queued: false,
            extent,
            seen_up_to: Number::default(),
            last_sent: Moment::START,
            is_holding: false,
            pressed_at: Moment::START,
            alone_until: Moment::START,
        }
    }

    /// The limit that a `status` from elsewhere describes, if it is one that is not stated.
    pub(super) fn inherited(status: &Status, now: Moment) -> Option<Self> {
        let (figure, confidence) = status.figure().and_then(|it| Some((it, it.confidence?)))?;
        let estimate = Estimate::inherited(figure.shape, &confidence);
        let mut belief = Self::new(estimate, status.sample, status.breadth, confidence.extent);
        belief.meter.inherit(status, now);
        (belief.basis, belief.slot, belief.last_sent) = (figure.basis, figure.slot, now);
        Some(belief)
    }

    pub(super) fn group(&self) -> Group {
        self.meter.limit().group
    }

    pub(super) fn status(&self, now: Moment) -> Status {
        let figure = Figure {
            basis: self.basis,
            slot: self.slot,
            unit: Unit::REQUESTS,
            shape: self.estimate.shape,
            gain: self.doubt.factor(),
            left: self.meter.left(now),
            each: 1,
            is_firm: self.estimate.shape.rate().is_some(),
            confidence: Some(self.estimate.confidence(self.extent.breadth())),
        };
        Status {
            restraint: Restraint::Limit(figure),
            ..self.meter.status(self.sample, self.group().breadth(), now)
        }
    }

    /// Has its meter start where a `block` of such a `model`, and the `log` since, leave it.
    pub(super) fn after(mut self, block: &Block, model: Model, log: &[Entry]) -> Self {
        let (Limit { group, shape, .. }, meter) = (self.meter.limit(), &mut self.meter);
        if let Shape::Bucket(rate) = shape {
            // Whatever its true depth, the bucket was empty at the block.
            meter.take(rate.burst_size(), block.closed_until);
        }
        let reopened = block
            .closed_until
            .max(block.began + JITTER)
            .min(block.open_by);
        for entry in log.iter().filter(|entry| group.covers(&entry.traits)) {
            let (sent, is_accepted) = (entry.sent, !entry.is_rejected());
            let is_counted = match shape {
                Shape::Bucket(_) => {
                    is_accepted && sent >= block.began.max(meter.ready_at(1) - HINT_RESOLUTION)
                }
                Shape::Sliding(_) => is_accepted || matches!(model, Model::Strict(_)),
                Shape::Fixed(_) => is_accepted && sent >= reopened,
                Shape::InFlight(_) => entry.is_in_flight(),
            };
            if is_counted {
                meter.take(entry.count, sent);
            }
        }
        self.rejection = block.first;
        self.slot = self
            .slot
            .and((block.began - Moment::START).as_nanos() as u64);
        (self.seen_up_to, self.last_sent) = log
            .last()
            .map_or((block.first, block.began), |it| (it.number, it.sent));
        self
    }

    pub(super) fn support(&self) -> Support {
        self.estimate.support
    }

    pub(super) fn is_window(&self) -> bool {
        matches!(self.estimate.shape, Shape::Sliding(_) | Shape::Fixed(_))
    }

    /// Whether it says anything of the limiter, beyond where to start a search.
    pub(super) fn has_shape(&self) -> bool {
        self.support() > Support::Guess || self.is_window()
    }

    /// No call is held for much longer than the limiter has been seen closed.
    fn longest_hold(&self) -> Duration {
        let seen = (self.estimate.longest_block + HINT_RESOLUTION).mul_f64(1.25);
        match self.support() == Support::Guess && self.is_window() {
            true => UNTESTED_HOLD,
            false => seen.max(self.estimate.speed.time_for(3.0)),
        }
    }

    /// `surplus` calls have piled up. With them, a limit that is too low costs more with every second.
    pub(super) fn gate(&mut self, applicant: &Applicant<'_>, surplus: usize, now: Moment) -> Gate {
        let Estimate { shape, speed, .. } = self.estimate;
        let is_proven = self.support() == Support::Proven;
        let weight = if is_proven { 1.0 } else { UNPROVEN_URGENCY };
        let urgency = 1.0 + (weight * surplus as f64 / speed.get()).min(MOST_URGENCY);
        let factor = self.doubt.grow(urgency, now);
        // A call that has been rejected twice cannot afford to be a test, and after that it takes care.
        let factor = match (applicant.attempts, shape) {
            (0 | 1, _) => factor,
            (3.., Shape::Bucket(_)) if !is_proven => CAREFUL,
            _ => 1.0,
        };
        self.meter.resize(shape.faster(factor), now);
        let opens = match (self.meter.gate(1, applicant.depth, now), shape) {
            (Gate::Open, Shape::InFlight(_)) => self.last_sent + speed.time_for(SPREAD / factor),
            (Gate::Open, _) => now,
            (Gate::At(opens), _) => opens,
            (Gate::Closed, _) => Moment::NEVER,
        };
        let (opens, follows) = (opens.max(applicant.ticket.at), applicant.ticket.follows);
        self.has_queued |= applicant.ticket.at > now;
        let latest = (applicant.gives_up_at - LAST_CHANCE)
            .min(self.last_sent.max(follows) + self.longest_hold());
        match opens.min(latest) > now && !self.doubt.is_disproved() {
            true => Gate::At(self.doubt.hold(urgency, opens.min(latest), now)),
            false => Gate::at(self.alone_until, now),
        }
    }

    /// Whether the next attempt will test a window, and so is likely to be rejected.
    pub(super) fn is_about_to_test(&self) -> bool {
        let is_doubted = self.support() == Support::Guess || self.doubt.factor() > 1.0;
        self.is_window() && self.is_holding && is_doubted
    }

    /// Counts an attempt that was due at `due`. Returns whether the limit is still worth keeping.
    pub(super) fn on_sent(
        &mut self,
        latency: &Latency,
        ticket: Ticket,
        due: Moment,
        now: Moment,
    ) -> bool {
        let is_full = |meter: &Meter| meter.gate(1, Depth::TOP, now) != Gate::Open;
        let (stands, was_full) = (
            !self.doubt.is_disproved(),
            is_full(&self.meter) || ticket.at > now,
        );
        let has_queued = std::mem::take(&mut self.has_queued);
        let (was_held, silence) = (
            self.is_holding || has_queued,
            now - self.last_sent.max(ticket.follows),
        );
        let goes_alone = self.is_window() && was_held && silence > UNTESTED_HOLD / 2;
        match (was_full, self.longest_hold()) {
            (true, UNTESTED_HOLD) => self.doubt.disprove(),
            (true, longest) if silence >= longest => self.doubt.on_tried(OVERDUE),
            (true, _) => self.doubt.on_tried(HURRIED),
            (false, _) if was_held => self.doubt.on_tried(1.0),
            (false, _) => {}
        }
        let due = due.max(self.meter.ready_at(1).min(now));
        match self.meter.limit().shape {
            Shape::Bucket(_) if was_full => {}
            // It must not forget what the limiter may still count.
            Shape::Sliding(faster) => {
                self.meter.resize(self.estimate.shape, now);
                self.meter.take(1, due);
                self.meter.resize(Shape::Sliding(faster), now);
            }
            _ => self.meter.take(1, due),
        }
        (self.last_sent, self.is_holding) = (now, is_full(&self.meter) || has_queued);
        if goes_alone {
            self.alone_until = now + latency.patience();
        }
        if goes_alone || self.is_holding {
            self.pressed_at = now;
        }
        stands
    }

    /// Takes in the acceptance of another process's attempt. It tried the limit as one of ours would have.
    pub(super) fn on_peer_accepted(&mut self) {
        if self.has_queued && !self.is_window() {
            self.doubt.on_tried(1.0);
        }
    }

    pub(super) fn on_answer(&mut self, sent: Moment) {
        self.meter.release();
        if sent >= self.last_sent {
            self.alone_until = Moment::START;
        }
    }

    /// Whether it accounts for the rejection of an attempt that was `sent` then, for this long.
    pub(super) fn foresaw(&self, sent: Moment, closed: Duration) -> bool {
        let period = self.estimate.shape.rate().map(|rate| rate.period());
        let longest = period.unwrap_or_default().max(self.estimate.longest_block);
        self.pressed_at + JITTER >= sent && closed <= longest * 2 + HINT_RESOLUTION * 2
    }

    pub(super) fn has_failed_at(&self, block: &Block) -> bool {
        self.foresaw(block.began, block.closed_for())
    }

    /// Whether the attempt that was `sent` then went well beyond it.
    pub(super) fn was_outrun(&self, sent: Moment) -> bool {
        self.doubt.tried > WELL_BEYOND && self.foresaw(sent, Duration::ZERO)
    }

    /// When it would have room again, at the speed that it has been seen to allow.
    pub(super) fn reopens_at(&mut self, now: Moment) -> Moment {
        self.meter
            .resize(self.estimate.shape.faster(1.0 + self.doubt.passed), now);
        self.meter.ready_at(1)
    }
}
