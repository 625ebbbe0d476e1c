//! What has been spent against a limit, and so when it has room.

use std::time::Duration;

use super::window::Window;
use super::{
    Basis, Breadth, Bucket, Cost, Depth, Figure, Gate, Limit, Limits, Moment, Rate, Restraint,
    Shape, Slot, Status, Traits, Unit,
};

#[derive(Clone, Debug)]
pub(crate) struct Meter {
    limit: Limit,
    usage: Usage,
}

#[derive(Clone, Debug)]
enum Usage {
    Bucket(Bucket),
    Window(Window),
    InFlight(usize),
}

impl Meter {
    pub(crate) fn new(limit: Limit) -> Self {
        let usage = match limit.shape {
            Shape::Bucket(rate) => Usage::Bucket(Bucket::new(rate)),
            Shape::Sliding(_) | Shape::Fixed(_) => Usage::Window(Window::default()),
            Shape::InFlight(_) => Usage::InFlight(0),
        };
        Self { limit, usage }
    }

    #[inline]
    pub(crate) fn limit(&self) -> Limit {
        self.limit
    }

    /// Changes the figures of its shape. What was spent stays spent.
    pub(crate) fn resize(&mut self, shape: Shape, now: Moment) {
        if let (Usage::Bucket(bucket), Shape::Bucket(rate)) = (&mut self.usage, shape)
            && shape != self.limit.shape
        {
            *bucket = bucket.with_rate(rate, now);
        }
        self.limit.shape = shape;
    }

    #[inline]
    pub(crate) fn gate(&self, amount: u32, depth: Depth, now: Moment) -> Gate {
        match (&self.usage, self.limit.shape) {
            (Usage::InFlight(count), Shape::InFlight(cap)) => {
                Gate::open_if(depth.share_of(*count) < cap)
            }
            _ => Gate::at(self.ready_at(amount), now),
        }
    }

    /// When time alone has made room for `amount`. More than the limit ever holds needs all its room.
    #[inline]
    pub(crate) fn ready_at(&self, amount: u32) -> Moment {
        match &self.usage {
            _ if amount == 0 => Moment::START,
            Usage::Bucket(bucket) => bucket.ready_at(amount),
            Usage::Window(window) => window.ready_at(amount, self.limit.shape),
            Usage::InFlight(_) => Moment::START,
        }
    }

    /// Spends `amount`, whether or not there is room.
    #[inline]
    pub(crate) fn take(&mut self, amount: u32, now: Moment) {
        match &mut self.usage {
            Usage::Bucket(bucket) => bucket.take(amount, now),
            Usage::Window(window) => window.take(amount, self.limit.shape, now),
            Usage::InFlight(count) => *count += 1,
        }
    }

    /// Notes that an attempt is no longer in flight.
    #[inline]
    pub(crate) fn release(&mut self) {
        if let Usage::InFlight(count) = &mut self.usage {
            *count = count.saturating_sub(1);
        }
    }

    /// Gives back `amount`, which was taken `age` ago for an attempt that was never made.
    pub(crate) fn revoke(&mut self, amount: u32, age: Duration) {
        match &mut self.usage {
            Usage::Bucket(bucket) => bucket.revoke(amount, age),
            Usage::Window(window) => window.revoke(amount),
            Usage::InFlight(_) => {}
        }
    }

    /// Replaces an amount that was `charged` to a bucket with the `actual` one.
    pub(crate) fn correct(&mut self, charged: u32, actual: u32, now: Moment) {
        if let Usage::Bucket(bucket) = &mut self.usage {
            match actual.checked_sub(charged) {
                Some(extra) => bucket.take(extra, now),
                None => bucket.refund(charged - actual),
            }
        }
    }

    /// How much could be spent at once.
    pub(crate) fn left(&self, now: Moment) -> u32 {
        match (&self.usage, self.limit.shape) {
            (Usage::Bucket(bucket), _) => bucket.available(now),
            (Usage::InFlight(count), Shape::InFlight(cap)) => {
                cap.saturating_sub(*count).try_into().unwrap_or(u32::MAX)
            }
            (Usage::Window(window), Shape::Sliding(rate) | Shape::Fixed(rate)) => {
                window.left(rate, now)
            }
            _ => 0,
        }
    }

    /// Where it stands, as a limit that was stated for the group of `sample`.
    pub(crate) fn status(&self, sample: Traits, breadth: Breadth, now: Moment) -> Status {
        let Limit { unit, shape, .. } = self.limit;
        Status {
            sample,
            breadth,
            restraint: Restraint::Limit(Figure {
                basis: Basis::Stated,
                slot: Slot::stated(unit, shape),
                unit,
                shape,
                gain: 1.0,
                left: self.left(now),
                each: 1,
                is_firm: shape.rate().is_some(),
                confidence: None,
            }),
            next_at: self.ready_at(1),
            full_at: self.ready_at(u32::MAX),
        }
    }

    /// Takes on what a `status` from elsewhere shows to be spent.
    pub(crate) fn inherit(&mut self, status: &Status, now: Moment) {
        let Some(figure) = status.figure().filter(|_| status.full_at > now) else {
            return;
        };
        match (&mut self.usage, self.limit.shape, figure.shape) {
            (Usage::Bucket(bucket), Shape::Bucket(own), Shape::Bucket(rate)) => {
                let mut theirs = Bucket::new(rate);
                theirs.take(0, status.full_at);
                bucket.take(0, theirs.with_rate(own, now).full_at());
            }
            (_, Shape::Sliding(rate) | Shape::Fixed(rate), _) => {
                let spent = rate.count().saturating_sub(figure.left);
                self.take(spent, status.full_at - rate.period());
            }
            _ => {}
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        match &self.usage {
            Usage::Window(window) => window.heap_bytes(),
            _ => 0,
        }
    }
}

/// The meters of one set of stated [`Limits`].
#[derive(Debug, Default)]
pub(crate) struct Meters {
    meters: Vec<Meter>,
    in_flight: usize,
}

impl Meters {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self {
            meters: limits.iter().map(Meter::new).collect(),
            in_flight: 0,
        }
    }

    /// Each new rate inherits the debt of the old rate of its unit with the nearest period.
    pub(crate) fn set_limits(&mut self, limits: &Limits, now: Moment) {
        let meter = |limit: Limit| {
            let Some(rate) = limit.shape.rate() else {
                let usage = Usage::InFlight(self.in_flight);
                return Meter { limit, usage };
            };
            let rivals = self.rates_of(limit.unit);
            let nearest = rivals.min_by_key(|(old, _)| old.period().abs_diff(rate.period()));
            let mut meter = nearest.map_or(Meter::new(limit), |(_, old)| old.clone());
            meter.resize(limit.shape, now);
            meter
        };
        self.meters = limits.iter().map(meter).collect();
    }

    fn rates_of(&self, unit: Unit) -> impl Iterator<Item = (Rate, &Meter)> {
        let meters = self
            .meters
            .iter()
            .filter(move |meter| meter.limit.unit == unit);
        meters.filter_map(|meter| Some((meter.limit.shape.rate()?, meter)))
    }

    pub(crate) fn request_rates(&self) -> impl Iterator<Item = Rate> {
        self.rates_of(Unit::REQUESTS).map(|(rate, _)| rate)
    }

    #[inline]
    pub(crate) fn gate(&self, cost: &Cost, depth: Depth, now: Moment) -> Gate {
        let gate = |meter: &Meter| meter.gate(cost.of(meter.limit.unit), depth, now);
        self.meters.iter().map(gate).fold(Gate::Open, Gate::max)
    }

    /// The soonest that an attempt can start behind `ahead` others, none of which starts before
    /// `from`.
    pub(crate) fn earliest(&self, cost: &Cost, ahead: usize, from: Moment) -> Moment {
        let ahead = u32::try_from(ahead).unwrap_or(u32::MAX);
        let behind_them = self.rates_of(Unit::REQUESTS).map(|(_, meter)| {
            let mut meter = meter.clone();
            meter.take(ahead, from);
            meter.ready_at(1)
        });
        let alone = self
            .meters
            .iter()
            .map(|meter| meter.ready_at(cost.of(meter.limit.unit)));
        behind_them.chain(alone).fold(from, Moment::max)
    }

    /// Whether `cost` is within what each rate allows in one period, or in one burst.
    #[inline]
    pub(crate) fn can_ever_fit(&self, cost: &Cost) -> bool {
        let fits = |Meter { limit, .. }: &Meter| {
            let most = |rate: Rate| rate.count().max(rate.burst_size());
            limit
                .shape
                .rate()
                .is_none_or(|rate| cost.of(limit.unit) <= most(rate))
        };
        !cost.is_stated() || self.meters.iter().all(fits)
    }

    #[inline]
    pub(crate) fn take(&mut self, cost: &Cost, now: Moment) {
        self.in_flight += 1;
        for meter in &mut self.meters {
            meter.take(cost.of(meter.limit.unit), now);
        }
    }

    #[inline]
    pub(crate) fn release(&mut self) {
        self.in_flight -= 1;
        self.meters.iter_mut().for_each(Meter::release);
    }

    pub(crate) fn revoke(&mut self, cost: &Cost, age: Duration) {
        for meter in &mut self.meters {
            meter.revoke(cost.of(meter.limit.unit), age);
        }
    }

    pub(crate) fn correct(&mut self, unit: Unit, charged: u32, actual: u32, now: Moment) {
        for meter in self
            .meters
            .iter_mut()
            .filter(|meter| meter.limit.unit == unit)
        {
            meter.correct(charged, actual, now);
        }
    }

    #[inline]
    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.meters.is_empty()
    }

    pub(crate) fn statuses(
        &self,
        sample: Traits,
        breadth: Breadth,
        now: Moment,
    ) -> impl Iterator<Item = Status> {
        self.meters
            .iter()
            .map(move |it| it.status(sample, breadth, now))
    }

    /// Takes on what is spent of the same limit elsewhere.
    pub(crate) fn inherit(&mut self, status: &Status, now: Moment) {
        let slot = status.figure().map(|it| it.slot);
        let is_same = |it: &&mut Meter| slot == Some(Slot::stated(it.limit.unit, it.limit.shape));
        self.meters
            .iter_mut()
            .filter(is_same)
            .for_each(|it| it.inherit(status, now));
    }

    /// Whether new meters would behave the same.
    pub(crate) fn is_at_rest(&self, now: Moment) -> bool {
        self.in_flight == 0
            && self
                .meters
                .iter()
                .all(|meter| meter.ready_at(u32::MAX) <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::Group;

    fn at(seconds: u64) -> Moment {
        Moment::START + Duration::from_secs(seconds)
    }

    fn meter(shape: Shape, takes: &[u64]) -> Meter {
        let (group, unit) = (Group::ALL, Unit::REQUESTS);
        let mut meter = Meter::new(Limit { group, unit, shape });
        takes.iter().for_each(|time| meter.take(1, at(*time)));
        meter
    }

    #[test]
    fn a_sliding_window_frees_one_by_one_and_a_fixed_one_all_at_once() {
        let rate = Rate::per_minute(3);
        let ready = |shape, takes| [1, 2].map(|amount| meter(shape, takes).ready_at(amount));
        assert_eq!(ready(Shape::Sliding(rate), &[0, 10, 20]), [at(60), at(70)]);
        assert_eq!(ready(Shape::Fixed(rate), &[0, 10, 20]), [at(60), at(60)]);
        assert_eq!(ready(Shape::Fixed(rate), &[0, 70, 80]), [at(0), at(130)]);
    }

    #[test]
    fn a_revoked_token_comes_back_less_the_time_that_it_was_held() {
        let mut meter = meter(Shape::Bucket(Rate::per_minute(1)), &[0]);
        meter.revoke(1, Duration::from_secs(2));
        assert_eq!(meter.ready_at(1), at(2));
    }
}
