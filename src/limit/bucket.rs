//! The token bucket, as a generic cell rate algorithm: one timestamp and no timer.

use std::time::Duration;

use super::{Moment, Nanos, Rate};

/// A token bucket that is told the time. It starts full.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bucket {
    /// The time that one token takes to come back. Never zero.
    interval: Nanos,
    burst: u32,
    /// When every token taken so far will have come back.
    full_at: Moment,
}

impl Bucket {
    pub(crate) fn new(rate: Rate) -> Self {
        Self {
            interval: rate.interval().max(Duration::from_nanos(1)).into(),
            burst: rate.burst_size(),
            full_at: Moment::START,
        }
    }

    /// When `cost` tokens can be taken. A cost above the burst needs a full bucket, and leaves a debt.
    #[inline]
    pub(crate) fn ready_at(&self, cost: u32) -> Moment {
        self.full_at() - self.interval.times(self.burst.saturating_sub(cost))
    }

    /// Takes `cost` tokens, whether or not they are there.
    #[inline]
    pub(crate) fn take(&mut self, cost: u32, now: Moment) {
        self.full_at = self.full_at.max(now) + self.interval.times(cost);
    }

    /// Returns tokens that were taken and not used.
    pub(crate) fn refund(&mut self, cost: u32) {
        self.full_at = self.full_at - self.interval.times(cost);
    }

    /// Returns tokens that were taken `age` ago for an attempt that was never made. Without them the
    /// bucket might have been full for that long, so that much is not returned.
    pub(crate) fn revoke(&mut self, cost: u32, age: Duration) {
        self.full_at = self.full_at - self.time_for(cost).saturating_sub(age);
    }

    /// The whole tokens in the bucket.
    #[inline]
    pub(crate) fn available(&self, now: Moment) -> u32 {
        let owed = self.full_at.since(now).over(self.interval).ceil() as u32;
        self.burst.saturating_sub(owed)
    }

    #[inline]
    pub(crate) fn full_at(&self) -> Moment {
        self.full_at
    }

    /// A bucket at another rate that owes as many tokens as this one, so that a change gives no
    /// free burst.
    pub(crate) fn with_rate(&self, rate: Rate, now: Moment) -> Self {
        let mut next = Self::new(rate);
        let owed = self.full_at.since(now).over(self.interval);
        let refill = Duration::try_from_secs_f64(owed * next.time_for(1).as_secs_f64());
        // One that was full before now stays so, or a late timer could not be made up for.
        next.full_at = self.full_at.min(now) + refill.unwrap_or(Duration::MAX);
        next
    }

    /// The time that `tokens` take to come back.
    #[inline]
    pub(crate) fn time_for(&self, tokens: u32) -> Duration {
        self.interval.times(tokens).into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_span_holds_more_than_the_burst_and_the_rate(
            count in 1..500_u32,
            burst in 1..20_u32,
            gaps in prop::collection::vec(0..30_u64, 1..100),
        ) {
            let mut bucket = Bucket::new(Rate::per_second(count).burst(burst));
            let mut now = Moment::START;
            let mut taken = Vec::new();
            for gap in gaps {
                now = now + Duration::from_millis(gap);
                let available = bucket.available(now);
                let took = bucket.ready_at(1) <= now;
                bucket.take(took.into(), now);
                prop_assert_eq!(took, available > 0);
                taken.extend(took.then_some(now));
            }
            for (first, start) in taken.iter().enumerate() {
                for (after, end) in taken[first..].iter().enumerate() {
                    let refilled = (*end - *start).as_secs_f64() * f64::from(count);
                    prop_assert!((after + 1) as f64 <= f64::from(burst) + refilled + 1e-6);
                }
            }
        }
    }

    #[test]
    fn a_change_of_rate_keeps_when_an_idle_bucket_filled() {
        let later = Moment::START + Duration::from_secs(1);
        let faster = Bucket::new(Rate::per_second(1)).with_rate(Rate::per_second(2), later);
        assert_eq!(faster.ready_at(1), Moment::START);
    }

    #[test]
    fn a_change_of_rate_keeps_the_debt() {
        let mut bucket = Bucket::new(Rate::per_second(1).burst(5));
        bucket.take(5, Moment::START);
        let faster = bucket.with_rate(Rate::per_second(10).burst(5), Moment::START);
        assert_eq!(
            faster.ready_at(1),
            Moment::START + Duration::from_millis(100)
        );
    }
}
