//! The slow start, which bounds how many attempts a limit can catch at once.

use std::time::Duration;

use super::Traffic;
use super::lag::Lag;
use crate::Rate;
use crate::limit::{FIRST_PATIENCE, Gate, Moment, Nanos};
use crate::runtime::{PLATFORM, Platform};

/// Few enough to be cheap to lose, and enough that a handful of calls never waits.
const FIRST_ALLOWANCE: f64 = 4.0;
/// Up to this, the allowance doubles with each round of answers.
const DOUBLE_UNTIL: f64 = 8.0;
/// Beyond it, this is added for each answer. A window of `n` catches about `n / 5` attempts.
const GROWTH: f64 = 0.25;
/// A rate over a longer period is a quota, whose burst says little of what a server takes at once.
const LONGEST_TRUSTED_PERIOD: Duration = Duration::from_mins(1);

/// Limits the attempts that could still turn out to be rejected.
///
/// Rejections are quick, so an attempt counts for less as it ages, and for nothing after `patience`.
#[derive(Debug)]
pub(super) struct Ramp {
    first_allowance: f64,
    allowance: f64,
    at_risk: f64,
    updated_at: Moment,
    lag: Lag,
}

impl Ramp {
    /// Starts with room for all that the `stated` rates let through, so that their schedule holds.
    pub(super) fn trusting(stated: impl Iterator<Item = Rate>) -> Self {
        let at_risk = |rate: Rate| {
            f64::from(rate.burst_size()) + FIRST_PATIENCE.div_duration_f64(rate.interval())
        };
        let trusted = stated.filter(|rate| rate.period() <= LONGEST_TRUSTED_PERIOD);
        let room = trusted.map(at_risk).reduce(f64::min).unwrap_or_default();
        Self {
            first_allowance: room.max(FIRST_ALLOWANCE),
            allowance: room.max(FIRST_ALLOWANCE),
            at_risk: 0.0,
            updated_at: Moment::START,
            lag: Lag::default(),
        }
    }

    /// Starts again after a stall. The attempts `in_flight` have not aged, since their answers may lie unread.
    pub(super) fn restart(&mut self, in_flight: usize, now: Moment) {
        self.allowance = self.allowance.min(self.first_allowance);
        (self.at_risk, self.updated_at) = (self.at_risk.min(in_flight as f64), now);
        self.lag = Lag::default();
    }

    pub(super) fn shrink(&mut self) {
        self.allowance = (self.allowance - 1.0).max(FIRST_ALLOWANCE);
    }

    pub(super) fn halve(&mut self) {
        self.allowance = (self.allowance / 2.0).max(FIRST_ALLOWANCE);
    }

    /// The allowance is for all processes together, so an attempt also stands for one of each peer's.
    #[inline]
    fn weight(&self, traffic: &Traffic) -> f64 {
        f64::from(traffic.peers + 1).min(self.allowance)
    }

    /// From 1 while answers keep up, down towards 0 as they lag. Only the web's are known to.
    #[inline]
    fn promptness(&self, traffic: &Traffic, now: Moment) -> f64 {
        match PLATFORM {
            Platform::Native => 1.0,
            Platform::Web => self.lag.at(now).map_or(0.0, |lag| {
                let patience = Duration::from(traffic.latency.patience());
                patience.div_duration_f64(patience + lag)
            }),
        }
    }

    /// A lag stretches it, but never so far that attempts go slower than at first.
    #[inline]
    fn patience(&self, traffic: &Traffic, now: Moment) -> Nanos {
        let patience = traffic.latency.patience();
        if PLATFORM == Platform::Native {
            return patience;
        }
        let least = (self.first_allowance / self.allowance).min(1.0);
        let pace = self.promptness(traffic, now).max(least);
        Duration::from(patience).div_f64(pace).into()
    }

    #[inline]
    pub(super) fn gate(&mut self, traffic: &Traffic, now: Moment) -> Gate {
        if self.at_risk + self.weight(traffic) <= self.allowance {
            return Gate::Open;
        }
        self.age(traffic, now);
        let patience = self.patience(traffic, now);
        let excess = (self.at_risk + self.weight(traffic) - self.allowance).max(0.0);
        Gate::at(
            now + Duration::from(patience).mul_f64(excess / self.allowance),
            now,
        )
    }

    #[inline]
    pub(super) fn on_sent(&mut self, traffic: &Traffic, now: Moment) {
        self.age(traffic, now);
        if PLATFORM == Platform::Web && self.at_risk == 0.0 {
            // After idle time the calls may be of another kind.
            self.lag = Lag::default();
        }
        self.at_risk += self.weight(traffic);
    }

    /// If attempts are queueing, more of them would be no quicker, and more would be caught.
    #[inline]
    pub(super) fn on_answer(&mut self, sent: Moment, traffic: &Traffic, now: Moment) {
        if PLATFORM == Platform::Web {
            self.lag.on_answer(sent, now);
        }
        let aged = now.since(sent).over(self.patience(traffic, now));
        let unaged = (1.0 - aged).max(0.0) * self.weight(traffic);
        match traffic.latency.is_queueing() {
            true => self.at_risk = (self.at_risk - unaged).max(0.0),
            false => self.clear(unaged, traffic, now),
        }
    }

    #[inline]
    fn age(&mut self, traffic: &Traffic, now: Moment) {
        if self.at_risk > 0.0 {
            let aged = now.since(self.updated_at).over(self.patience(traffic, now));
            self.clear(self.allowance * aged, traffic, now);
        }
        self.updated_at = self.updated_at.max(now);
    }

    /// Counts `attempts` as no longer at risk. An allowance that is not being used does not grow.
    #[inline]
    fn clear(&mut self, attempts: f64, traffic: &Traffic, now: Moment) {
        let cleared = attempts.min(self.at_risk);
        if 2.0 * self.at_risk >= self.allowance {
            let is_small = self.allowance < DOUBLE_UNTIL;
            let growth = if is_small { cleared } else { cleared * GROWTH };
            self.allowance += growth * self.promptness(traffic, now);
        }
        self.at_risk -= cleared;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends all that may go at once, and has them answered.
    fn round(ramp: &mut Ramp) -> usize {
        let (traffic, mut sent) = (&Traffic::default(), 0);
        while ramp.gate(traffic, Moment::START) == Gate::Open {
            ramp.on_sent(traffic, Moment::START);
            sent += 1;
        }
        (0..sent).for_each(|_| ramp.on_answer(Moment::START, traffic, Moment::START));
        sent
    }

    #[test]
    fn it_starts_small_and_grows_with_each_round_of_answers() {
        let mut ramp = Ramp::trusting([].into_iter());
        let rounds = [(); 30].map(|()| round(&mut ramp));
        assert!(
            rounds.is_sorted() && rounds[0] == 4 && rounds[29] > 100,
            "{rounds:?}"
        );
    }

    #[test]
    fn a_stated_burst_is_trusted_unless_it_is_a_long_quota() {
        let first = |rate: Rate| round(&mut Ramp::trusting([rate.burst(50)].into_iter()));
        assert!(first(Rate::per_second(50)) >= 50);
        assert_eq!(first(Rate::per_hour(50)), 4);
    }
}
