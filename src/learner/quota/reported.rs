//! Follows a quota of requests that a server reports in its headers.
//!
//! What it says is left may be spent, less what has been sent since. When that is gone, one attempt
//! goes at the reset, and its answer says what has come back. A bucket, or a short window, is also
//! counted here, so that nothing waits for answers.

use std::time::Duration;

use super::Sample;
use super::follower::Level;
use super::ledger::Ledger;
use super::refill::Refill;
use crate::learner::Traffic;
use crate::limit::{
    Gate, Group, HINT_RESOLUTION, JITTER, Latency, Limit, Meter, Moment, Shape, Speed, Stamp,
};
use crate::signal::Reset;
use crate::{Rate, Unit};

/// A brief quota says too little if it is this small, or refills whole while an answer is awaited.
/// Rejections take over when it has held calls back this often.
const TINY: f64 = 4.0;
const SET_ASIDE_AFTER: u8 = 4;
/// It is tried again once answers have become this many times quicker.
const RECOVERY: u32 = 2;
const SHORT_WINDOW: Duration = Duration::from_secs(5);
/// In a longer window than this, a second is not worth a rejection.
const LONGEST_TIMED: Duration = Duration::from_secs(31);

/// A quota as one attempt found it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    pub(super) sent: Moment,
    pub(super) remaining: f64,
    /// That, with all that had been spent here. It rises as the quota comes back.
    pub(super) supply: f64,
    pub(super) reset_at: Moment,
}

#[derive(Debug, Default)]
pub(super) struct Reported {
    /// The limit that the headers state.
    stated: Option<u64>,
    /// The most that it has been seen to hold, and the longest reset.
    size: f64,
    period: Duration,
    ledger: Ledger,
    /// When it was first read, the latest reading, and the least in any since the last attempt.
    since: Moment,
    latest: Reading,
    lowest: Option<u64>,
    refill: Refill,
    window: Option<Box<Meter>>,
    /// When the last attempt was due.
    due: Moment,
    /// Whether it has let through an attempt that was rejected.
    has_failed: bool,
    /// When the window ends, if it was seen to begin and its reset is too coarse to say.
    timed_end: Moment,
    /// How often it has said too little, and how slow answers were the last time that was counted.
    useless: u8,
    useless_with: Duration,
}

impl Reported {
    /// Whether the reset, being rounded up to a second, has never said anything.
    pub(super) fn is_brief(&self) -> bool {
        self.period <= HINT_RESOLUTION
    }

    fn steers(&self) -> bool {
        !self.is_brief() || self.useless < SET_ASIDE_AFTER
    }

    /// When a quota that the server has said is spent will have something again.
    pub(super) fn reset_at(&self) -> Option<Moment> {
        let refill = self.refill.speed.filter(|_| !self.is_brief());
        let token = refill.map_or(Moment::NEVER, |it| self.latest.sent + it.time_for(1.0));
        (self.latest.remaining == 0.0 && self.steers()).then_some(token.min(self.latest.reset_at))
    }

    pub(super) fn rate(&self) -> Option<Rate> {
        let speed = self
            .refill
            .speed
            .unwrap_or(Speed::of(self.size, self.period));
        self.steers().then(|| speed.to_rate())
    }

    fn spare(&self, now: Moment) -> f64 {
        let refilled = self
            .refill
            .speed
            .map_or(0.0, |it| it.over(now - self.latest.sent));
        (self.latest.supply + refilled - self.ledger.spent).min(self.size)
    }

    pub(super) fn level(&self, now: Moment) -> Option<Level> {
        let (spare, reset_at) = (self.spare(now), self.latest.reset_at);
        let stated = self.stated.unwrap_or(0).min(u32::MAX.into()) as u32;
        let (shape, spare, next_at, full_at) = match self.refill.speed {
            Some(speed) => {
                let [next_at, full_at] =
                    [1.0, self.size].map(|level| now + speed.time_for(level - spare));
                (
                    Shape::Bucket(speed.to_rate().burst(self.size as u32)),
                    spare,
                    next_at,
                    full_at,
                )
            }
            None => {
                let size = stated.max(self.size as u32);
                let period = Duration::from_secs(self.period.as_secs_f64().ceil() as u64);
                let spare = if now >= reset_at { size.into() } else { spare };
                (
                    Shape::Fixed(Rate::new(size, period)),
                    spare,
                    if spare < 1.0 { reset_at } else { now },
                    reset_at,
                )
            }
        };
        (self.size > 0.0 && self.steers()).then_some(Level {
            shape,
            left: spare as u32,
            each: 1,
            is_firm: !self.is_brief(),
            next_at,
            full_at,
        })
    }

    pub(super) fn gate(&self, latency: &Latency, now: Moment) -> Gate {
        let (latest, refill, spare) = (self.latest, self.refill.speed, self.spare(now));
        // To spend the last of a brief quota would cost a whole second.
        let needed = if self.is_brief() && self.size > TINY {
            2.0
        } else {
            1.0
        };
        let answered_by = self.due + latency.slow() + JITTER;
        let mut opens = if spare >= needed && self.is_brief() {
            // The last few go ever more slowly, which settles at the speed of a bucket.
            let even = refill.map_or(self.period, |it| it.time_for(0.8));
            self.due + even.min(self.period.mul_f64((-spare).exp2()))
        } else if spare >= needed {
            now
        } else if self.ledger.last_sent() > latest.sent {
            latest
                .reset_at
                .max(answered_by + latency.slow() + latency.patience())
        } else if self.lowest > Some(0) && !self.is_brief() {
            // Once all are answered, the lowest count is exact.
            answered_by
        } else {
            latest.reset_at
        };
        if let Some(refill) = refill.filter(|_| spare < needed) {
            opens = opens.min(now + refill.time_for(needed + 0.001 - spare));
        }
        if let Some(window) = &self.window {
            let spaced = self.due + self.period.div_f64(self.size * 1.25);
            opens = opens.min(window.ready_at(1).max(spaced));
        }
        let opens = opens.max(self.reset_at().unwrap_or_default());
        Gate::at(if self.steers() { opens } else { now }, now)
    }

    /// Counts an attempt that was due at `due`.
    pub(super) fn on_sent(&mut self, stamp: Stamp, due: Moment, traffic: &Traffic) {
        let (latency, is_pressed) = (&traffic.latency, traffic.waiting > 0);
        self.ledger.push(stamp, 1.0);
        (self.due, self.lowest) = (due, None);
        self.window.iter_mut().for_each(|it| it.take(1, due));
        let slow = latency.slow();
        if slow * RECOVERY < self.useless_with {
            self.useless = 0;
        }
        // A queue on the way will pass, and is no reason to send more.
        let refill = self.refill.speed.filter(|_| !latency.is_queueing());
        let unseen = refill.map_or(0.0, |it| it.over(slow));
        let is_useless = self.size <= TINY
            || (unseen > self.size && self.window.is_none())
            || unseen > 2.0 * self.size;
        let has_held = self.size > 0.0 && (is_pressed || self.latest.remaining == 0.0);
        if is_useless && has_held && self.useless < SET_ASIDE_AFTER {
            (self.useless, self.useless_with) = (self.useless + 1, slow);
        }
    }

    /// Takes back an attempt that it did not count.
    pub(super) fn refund(&mut self, stamp: Stamp) {
        self.latest.supply += f64::from(stamp.sent >= self.latest.sent);
    }

    /// Takes in an acceptance that reported nothing.
    pub(super) fn on_unreported(&mut self, stamp: Stamp) {
        self.refund(stamp);
        self.latest.sent = self.latest.sent.max(stamp.sent);
        self.ledger.lately(stamp, SHORT_WINDOW);
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.ledger.heap_bytes() + self.window.as_ref().map_or(0, |it| it.heap_bytes())
    }

    /// A rejection that it should have prevented shows that less must be assumed.
    pub(super) fn on_rejected(&mut self, stamp: Stamp) {
        if stamp.sent > self.since + JITTER * 8 {
            let slower = self
                .refill
                .speed
                .filter(|_| self.is_brief())
                .map(|it| it * 0.8);
            (self.window, self.refill.speed, self.has_failed) = (None, slower, true);
        }
    }

    pub(super) fn read(&mut self, sample: &Sample) {
        let Sample {
            quota,
            stamp,
            heard,
            ..
        } = *sample;
        let (reset, remaining) = (
            quota.reset.unwrap_or(HINT_RESOLUTION),
            quota.remaining as f64,
        );
        let (last, sent, is_first) = (self.latest, stamp.sent, self.size == 0.0);
        if self.is_brief() && reset > HINT_RESOLUTION {
            self.refill.speed = None;
        }
        (self.size, self.period) = (self.size.max(remaining + 1.0), self.period.max(reset));
        if is_first {
            (self.stated, self.since) = (quota.limit, heard.max(self.due));
            self.latest.supply = remaining + self.ledger.with(stamp);
        }
        self.count_window(is_first, remaining, sent);
        self.time_window(sample);
        if sent + JITTER > self.ledger.last_sent() {
            self.lowest = Some(quota.remaining.min(self.lowest.unwrap_or(u64::MAX)));
        }
        if sent < last.sent {
            return;
        }
        let (least, most) = self.ledger.around(stamp).into_inner();
        let supply = self
            .latest
            .supply
            .clamp(remaining + least, remaining + most);
        // Of the resets that are rounded up from one moment, the earliest is the nearest to it.
        let is_same =
            (heard.max(heard + reset - HINT_RESOLUTION)..heard + reset).contains(&last.reset_at);
        let is_same = is_same && supply <= last.supply && self.refill.speed.is_none();
        let reset_at = if sent < self.timed_end && !self.has_failed {
            self.timed_end
        } else if is_same {
            last.reset_at
        } else {
            heard + reset
        };
        self.latest = Reading {
            sent,
            remaining,
            supply,
            reset_at,
        };
        let error = (self.size - remaining - self.ledger.lately(stamp, HINT_RESOLUTION)).abs();
        let is_sliding = error <= 2.0 + most - least
            && self.window.is_some()
            && sent > self.since + HINT_RESOLUTION;
        match sample.refill {
            _ if self.is_brief() => self
                .refill
                .by_gain(last, self.latest, self.size, is_sliding),
            Some(speed) if !self.has_failed => self.refill.speed = Some(speed),
            _ => self.refill.by_reset(self.latest, self.size),
        }
    }

    /// A window that began with our attempt most likely lasts a whole number of seconds, which rounding
    /// at both ends has made one more.
    fn time_window(
        &mut self,
        Sample {
            quota,
            reset: kind,
            heard,
            ..
        }: &Sample,
    ) {
        let has_begun = quota.limit == quota.remaining.checked_add(1) && self.size > TINY;
        let is_short = |reset: &Duration| HINT_RESOLUTION < *reset && *reset <= LONGEST_TIMED;
        if let Some(reset) = quota.reset.filter(is_short)
            && has_begun
            && *kind == Reset::Coarse
        {
            self.timed_end = *heard + Duration::from_secs_f64(reset.as_secs_f64().ceil() - 1.0);
        }
    }

    /// A short quota is counted as a sliding window, which is safe for any that is ours alone. A limit
    /// that is far above what we can have spent is a bucket's speed, and no size.
    fn count_window(&mut self, is_first: bool, remaining: f64, sent: Moment) {
        let limit = self.stated.unwrap_or(0) as f64;
        let shape = Shape::Sliding(Rate::new((limit as u32).max(2) - 1, self.period + JITTER));
        if is_first
            && limit > TINY
            && (remaining == 0.0 || limit <= remaining + self.ledger.spent + 8.0)
        {
            let (group, unit) = (Group::ALL, Unit::REQUESTS);
            let window = self
                .window
                .insert(Box::new(Meter::new(Limit { group, unit, shape })));
            window.take(
                self.ledger.spent.max(limit - remaining) as u32,
                sent.max(self.due),
            );
        }
        self.window.take_if(|_| self.period > SHORT_WINDOW);
        self.window.iter_mut().for_each(|it| it.resize(shape, sent));
    }
}
