//! Follows a reported quota of tokens or points.
//!
//! What a request will cost is not known, so it is estimated from its size, at a price that is measured
//! by how the quota falls.

use std::time::Duration;

use super::Sample;
use super::follower::Level;
use super::ledger::Ledger;
use crate::limit::{Group, HINT_RESOLUTION, Limit, Meter, Moment, Shape, Size, Speed, Stamp};
use crate::signal::Reset;
use crate::{Rate, Unit};

/// A request costs something however short it is, as if it had this many more bytes.
const OVERHEAD: f64 = 64.0;
/// English text has about four bytes to a token.
const FIRST_PRICE: f64 = 0.25;
/// What each reading leaves of the weight of those before it.
const MEMORY: f64 = 0.98;
/// Between readings that are further apart, others may have spent much more than we did.
const LONGEST_GAP: Duration = Duration::from_secs(10);
/// An estimate may be this much too low, and this share of the quota is left for other errors.
const CAUTION: f64 = 1.1;
const RESERVE: f64 = 0.01;
/// Most quotas of tokens are for a minute.
const USUAL_PERIOD: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug)]
struct Balance {
    stamp: Stamp,
    used: f64,
    /// The ledger's total, with that attempt.
    bytes: f64,
    reset_at: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Bucket,
    Window,
}

#[derive(Debug)]
pub(super) struct Budget {
    size: f64,
    kind: Kind,
    /// The quota as it was last reported, less the estimates for what was sent since.
    meter: Option<Box<Meter>>,
    /// In bytes.
    ledger: Ledger,
    latest: Option<Balance>,
    /// The reading that the reset's movement is measured from.
    anchor: Option<Balance>,
    /// What the quota has lately fallen by, and for how many bytes.
    fallen: f64,
    bytes: f64,
    last_size: Size,
}

impl Budget {
    pub(super) fn new(first: &Sample) -> Self {
        let is_bucket = first.reset == Reset::Full || first.quota.reset.is_none();
        Self {
            size: 1.0,
            kind: if is_bucket {
                Kind::Bucket
            } else {
                Kind::Window
            },
            meter: None,
            ledger: Ledger::default(),
            latest: None,
            anchor: None,
            fallen: FIRST_PRICE * OVERHEAD,
            bytes: OVERHEAD,
            last_size: Size::Bytes(0),
        }
    }

    fn price(&self) -> f64 {
        (self.fallen / self.bytes).max(1e-6)
    }

    fn cost(&self, size: Size) -> f64 {
        match size {
            Size::Bytes(bytes) => self.price() * (f64::from(bytes) + OVERHEAD),
            Size::Stated(cost) => cost.into(),
        }
    }

    /// When there will be room for an attempt of this `size`.
    pub(super) fn ready_at(&self, size: Size) -> Moment {
        let needed = (self.cost(size) * CAUTION + self.size * RESERVE).clamp(1.0, self.size);
        (self.meter.as_ref()).map_or(Moment::START, |it| it.ready_at(needed as u32))
    }

    pub(super) fn level(&self, now: Moment) -> Option<Level> {
        let meter = self.meter.as_ref()?;
        Some(Level {
            shape: meter.limit().shape,
            left: meter.left(now),
            each: (self.cost(self.last_size) * CAUTION).clamp(1.0, self.size) as u32,
            // The price takes in what others spend, and so already leaves them their part.
            is_firm: false,
            next_at: self.ready_at(self.last_size),
            full_at: meter.ready_at(u32::MAX),
        })
    }

    /// When a window that the server has said is spent will have something again.
    pub(super) fn reset_at(&self) -> Option<Moment> {
        let is_spent = |it: &Balance| it.used >= self.size && self.kind == Kind::Window;
        self.latest.filter(is_spent).map(|it| it.reset_at)
    }

    /// Whether the server has said that too little is left for an attempt of this `size`.
    pub(super) fn is_short_of(&self, size: Size) -> bool {
        let needed = self.cost(size) * CAUTION + self.size * RESERVE;
        self.latest.is_some_and(|it| self.size - it.used < needed)
    }

    pub(super) fn on_sent(&mut self, stamp: Stamp, size: Size) {
        let cost = self.cost(size);
        self.ledger.push(stamp, cost / self.price());
        self.last_size = size;
        self.meter
            .iter_mut()
            .for_each(|it| it.take(cost as u32, stamp.sent));
    }

    /// Takes back an attempt that it did not count.
    pub(super) fn refund(&mut self, stamp: Stamp) {
        let cost = self.price() * self.ledger.cancel(stamp);
        self.meter
            .iter_mut()
            .for_each(|it| it.revoke(cost as u32, Duration::ZERO));
    }

    pub(super) fn read(&mut self, sample: &Sample) {
        let Sample {
            quota,
            stamp,
            heard,
            ..
        } = *sample;
        if self.latest.is_some_and(|it| it.stamp.number > stamp.number) {
            return;
        }
        let stated = quota.limit.unwrap_or(0).max(quota.remaining);
        self.size = self.size.max(stated as f64).min(u32::MAX.into());
        let reset = quota.reset.unwrap_or(USUAL_PERIOD);
        let new = Balance {
            stamp,
            used: (self.size - quota.remaining as f64).max(0.0),
            bytes: self.ledger.with(stamp),
            reset_at: heard + reset,
        };
        let speed = match quota.reset {
            Some(_) if new.used > 0.0 => sample.refill.unwrap_or(Speed::of(new.used, reset)),
            _ => Speed::of(self.size, USUAL_PERIOD),
        };
        if quota.reset.is_some() {
            self.watch_reset(new, speed);
        }
        if let Some(last) = self.latest.replace(new) {
            self.calibrate(last, new, speed);
        }
        let (shape, since) = match self.kind {
            Kind::Bucket => (
                Shape::Bucket(speed.to_rate().burst(self.size as u32)),
                stamp.sent,
            ),
            Kind::Window => (Shape::Fixed(Rate::new(self.size as u32, reset)), heard),
        };
        let (group, unit) = (Group::ALL, Unit::TOKENS);
        // Attempts that were sent at about the same time may not have been counted yet.
        let unseen = self.price() * (self.ledger.spent - self.ledger.around(stamp).start());
        let new_meter = || Meter::new(Limit { group, unit, shape });
        let meter = self.meter.get_or_insert_with(|| Box::new(new_meter()));
        **meter = new_meter();
        meter.take((new.used + unseen * CAUTION) as u32, since);
        self.ledger.lately(stamp, HINT_RESOLUTION);
    }

    /// A bucket's reset moves away as it is used, and a window's does not.
    fn watch_reset(&mut self, new: Balance, speed: Speed) {
        let old = *self.anchor.get_or_insert(new);
        if new.stamp.sent + HINT_RESOLUTION >= old.reset_at || new.used < old.used {
            self.anchor = Some(new);
        } else if speed.time_for(new.used - old.used) > HINT_RESOLUTION * 4 {
            let has_moved = new.reset_at - old.reset_at > HINT_RESOLUTION.mul_f64(1.5);
            self.kind = if has_moved {
                Kind::Bucket
            } else {
                Kind::Window
            };
            self.anchor = Some(new);
        }
    }

    /// Errors of order and of rounding cancel out from one reading to the next.
    fn calibrate(&mut self, last: Balance, new: Balance, speed: Speed) {
        let gap = new.stamp.sent - last.stamp.sent;
        let returned = match self.kind {
            Kind::Bucket => speed.over(gap).min(last.used),
            Kind::Window if new.stamp.sent + HINT_RESOLUTION < last.reset_at => 0.0,
            Kind::Window => return,
        };
        if gap <= LONGEST_GAP && matches!(self.last_size, Size::Bytes(_)) {
            self.fallen = self.fallen * MEMORY + new.used - last.used + returned;
            self.bytes = (self.bytes * MEMORY + new.bytes - last.bytes).max(OVERHEAD);
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.ledger.heap_bytes()
            + self
                .meter
                .as_ref()
                .map_or(0, |it| size_of::<Meter>() + it.heap_bytes())
    }
}
