//! One limit, and what has been spent against it.

use std::collections::VecDeque;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, Method};

use super::coverage::Coverage;
use super::{Arrival, BucketReset, Reply};
use crate::limit::{Bucket, Moment};
use crate::{ConfigError, Rate, signal};

/// A limit for a [`Server`](super::Server) to enforce.
///
/// It counts every request together, unless `on_` methods choose which it covers or `per_` methods
/// split it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Limit {
    rule: Rule,
    weight: Option<HeaderName>,
    pub(super) coverage: Coverage,
    ban: Duration,
    counts_refusals: bool,
    reporter: Option<Reporter>,
}

#[derive(Clone)]
struct Reporter(Arc<dyn Fn(signal::Quota, Reply) -> Reply + Send + Sync>);

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reporter").finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug)]
enum Rule {
    Bucket(Rate),
    FixedWindow { rate: Rate, phase: Duration },
    AnchoredWindow(Rate),
    SlidingWindow(Rate),
    InFlight(usize),
}

impl Limit {
    fn new(rule: Rule) -> Self {
        Self {
            rule,
            weight: None,
            coverage: Coverage::default(),
            ban: Duration::ZERO,
            counts_refusals: false,
            reporter: None,
        }
    }

    /// A token bucket that starts full. Quota headers give its burst as the limit.
    pub fn bucket(rate: Rate) -> Self {
        Self::new(Rule::Bucket(rate))
    }

    /// `count` in each `period`, where the first period starts with the server.
    pub fn fixed_window(count: u32, period: Duration) -> Self {
        Self::fixed_window_with_phase(count, period, Duration::ZERO)
    }

    /// A fixed window of which `phase` has already passed when the server starts.
    pub fn fixed_window_with_phase(count: u32, period: Duration, phase: Duration) -> Self {
        let rate = Rate::new(count, period);
        Self::new(Rule::FixedWindow { rate, phase })
    }

    /// `count` in a `period` that starts with the first request after the last period has ended.
    pub fn anchored_window(count: u32, period: Duration) -> Self {
        Self::new(Rule::AnchoredWindow(Rate::new(count, period)))
    }

    /// `count` in any span of `period`, by an exact log.
    pub fn sliding_window(count: u32, period: Duration) -> Self {
        Self::new(Rule::SlidingWindow(Rate::new(count, period)))
    }

    /// At most `count` requests being [worked on](super::ServerBuilder::work) at once.
    pub fn in_flight(count: usize) -> Self {
        Self::new(Rule::InFlight(count))
    }

    /// Charges each request the whole number in its `header`, or 1 if there is none.
    ///
    /// A request that costs more than the whole bucket or window passes when that is unspent.
    pub fn weighted_by(mut self, header: HeaderName) -> Self {
        self.weight = Some(header);
        self
    }

    /// Covers only the paths that start with `prefix`.
    pub fn on_route(self, prefix: impl Into<String>) -> Self {
        let prefix = prefix.into();
        self.per(move |arrival| arrival.uri.path().starts_with(&prefix).then_some(()))
    }

    /// Covers only requests with one of `methods`.
    pub fn on_methods(self, methods: impl IntoIterator<Item = Method>) -> Self {
        let methods: Vec<_> = methods.into_iter().collect();
        self.per(move |arrival| methods.contains(&arrival.method).then_some(()))
    }

    /// Counts each path alone.
    pub fn per_path(self) -> Self {
        self.per(|arrival| Some(arrival.uri.path().to_owned()))
    }

    /// Counts each value of `Authorization` alone.
    pub fn per_credential(self) -> Self {
        self.per(|arrival| Some(arrival.headers.get("authorization").cloned()))
    }

    /// Counts each client's [address](Arrival::address) alone.
    pub fn per_address(self) -> Self {
        self.per(|arrival| Some(arrival.address))
    }

    /// Counts each value of `key` alone, and does not cover a request for which it is `None`.
    pub fn per<K: Hash>(
        mut self,
        key: impl Fn(&Arrival) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        self.coverage.split(key);
        self
    }

    /// Refuses everything that it covers for `ban`, once a request has gone over it.
    pub fn banning_for(self, ban: Duration) -> Self {
        Self { ban, ..self }
    }

    /// Charges the requests that are refused, too.
    pub fn counting_refusals(mut self) -> Self {
        self.counts_refusals = true;
        self
    }

    /// Lets `report` add a bucket's or window's state to each response that it covers, in the
    /// headers of some API. The server's [`Hint`](super::Hint) is sent as well.
    pub fn reported_by(
        mut self,
        report: impl Fn(signal::Quota, Reply) -> Reply + Send + Sync + 'static,
    ) -> Self {
        self.reporter = Some(Reporter(Arc::new(report)));
        self
    }

    pub(super) fn validate(&self, setting: &'static str) -> Result<(), ConfigError> {
        match self.rule {
            Rule::Bucket(rate)
            | Rule::FixedWindow { rate, .. }
            | Rule::AnchoredWindow(rate)
            | Rule::SlidingWindow(rate) => rate.validate(setting),
            Rule::InFlight(count) => {
                ConfigError::ensure(count > 0, setting, "the count must be at least 1")?;
                let problem = "a concurrency limit cannot be weighted, ban or count refusals";
                let plain = self.weight.is_none() && self.ban.is_zero() && !self.counts_refusals;
                ConfigError::ensure(plain, setting, problem)
            }
        }
    }

    pub(super) fn max_in_flight(&self) -> Option<usize> {
        match self.rule {
            Rule::InFlight(count) => Some(count),
            _ => None,
        }
    }

    /// Starts counting, with what `previous` has spent if that is of the same kind.
    pub(super) fn meter(&self, previous: Option<Meter>, now: Moment) -> Meter {
        let usage = match (self.rule, previous.map(|meter| meter.usage)) {
            (Rule::Bucket(rate), Some(Usage::Bucket(old))) => {
                Usage::Bucket(old.with_rate(rate, now))
            }
            (Rule::Bucket(rate), _) => Usage::Bucket(Bucket::new(rate)),
            (_, Some(window @ Usage::Window { .. })) => window,
            _ => Usage::Window {
                charges: VecDeque::new(),
                spent: 0,
            },
        };
        let limit = self.clone();
        Meter {
            limit,
            usage,
            banned_until: Moment::START,
        }
    }

    fn capacity(&self) -> u32 {
        match self.rule {
            Rule::Bucket(rate) => rate.burst_size(),
            Rule::FixedWindow { rate, .. }
            | Rule::AnchoredWindow(rate)
            | Rule::SlidingWindow(rate) => rate.count(),
            Rule::InFlight(count) => u32::try_from(count).unwrap_or(u32::MAX),
        }
    }

    /// When a window forgets a charge made at `now`, given when it forgets its `oldest`. Only this
    /// tells the windows apart.
    fn expiry(&self, oldest: Option<Moment>, now: Moment) -> Moment {
        match self.rule {
            Rule::FixedWindow { rate, phase } => {
                let age = (now - Moment::START).as_nanos() + phase.as_nanos();
                let left = rate.period().as_nanos() - age % rate.period().as_nanos();
                now + Duration::from_nanos(u64::try_from(left).unwrap_or(u64::MAX))
            }
            Rule::AnchoredWindow(rate) => oldest.unwrap_or(now + rate.period()),
            Rule::SlidingWindow(rate) => now + rate.period(),
            Rule::Bucket(_) | Rule::InFlight(_) => now,
        }
    }
}

/// A bucket or a window in use.
pub(super) struct Meter {
    limit: Limit,
    usage: Usage,
    banned_until: Moment,
}

enum Usage {
    Bucket(Bucket),
    Window {
        /// Each charge with its expiry, oldest first.
        charges: VecDeque<(Moment, u32)>,
        /// The sum of the charges.
        spent: u64,
    },
}

/// What the quota headers say.
pub(super) struct Quota {
    pub(super) limit: u32,
    pub(super) remaining: u32,
    pub(super) reset: Duration,
}

impl Meter {
    pub(super) fn cost(&self, headers: &HeaderMap) -> u32 {
        let stated = || {
            let value = headers.get(self.limit.weight.as_ref()?)?;
            value.to_str().ok()?.trim().parse().ok()
        };
        stated().unwrap_or(1)
    }

    /// Forgets the charges that have expired by `now`.
    pub(super) fn expire(&mut self, now: Moment) {
        if let Usage::Window { charges, spent } = &mut self.usage {
            while let Some(&(_, cost)) = charges.front().filter(|(expiry, _)| *expiry <= now) {
                *spent -= u64::from(cost);
                charges.pop_front();
            }
        }
    }

    /// The first moment at which `cost` fits, which may be in the past.
    pub(super) fn ready_at(&self, cost: u32) -> Moment {
        self.room_at(cost).max(self.banned_until)
    }

    pub(super) fn on_refused(&mut self, cost: u32, now: Moment) {
        if self.room_at(cost) > now && self.banned_until <= now {
            self.banned_until = now + self.limit.ban;
        }
        if self.limit.counts_refusals {
            self.take(cost, now);
        }
    }

    fn room_at(&self, cost: u32) -> Moment {
        match &self.usage {
            Usage::Bucket(bucket) => bucket.ready_at(cost),
            Usage::Window { charges, spent } => {
                let allowed = self.limit.capacity().saturating_sub(cost);
                let mut excess = spent.saturating_sub(allowed.into());
                let mut ready = Moment::START;
                for &(expiry, charge) in charges {
                    if excess == 0 {
                        break;
                    }
                    excess = excess.saturating_sub(charge.into());
                    ready = ready.max(expiry);
                }
                ready
            }
        }
    }

    pub(super) fn take(&mut self, cost: u32, now: Moment) {
        match &mut self.usage {
            Usage::Bucket(bucket) => bucket.take(cost, now),
            Usage::Window { charges, spent } => {
                let oldest = charges.front().map(|(expiry, _)| *expiry);
                charges.push_back((self.limit.expiry(oldest, now), cost));
                *spent += u64::from(cost);
            }
        }
    }

    pub(super) fn report(&self, reply: Reply, bucket_reset: BucketReset, now: Moment) -> Reply {
        let Some(Reporter(report)) = &self.limit.reporter else {
            return reply;
        };
        let quota = self.quota(bucket_reset, now);
        let quota = signal::Quota {
            limit: Some(quota.limit.into()),
            remaining: quota.remaining.into(),
            reset: Some(quota.reset),
        };
        report(quota, reply)
    }

    pub(super) fn quota(&self, bucket_reset: BucketReset, now: Moment) -> Quota {
        let limit = self.limit.capacity();
        let (remaining, reset_at) = match &self.usage {
            Usage::Bucket(bucket) => {
                let remaining = bucket.available(now);
                match bucket_reset {
                    BucketReset::Full => (remaining, bucket.full_at()),
                    BucketReset::NextToken => {
                        (remaining, bucket.ready_at(remaining.saturating_add(1)))
                    }
                }
            }
            Usage::Window { charges, spent } => (
                limit.saturating_sub(u32::try_from(*spent).unwrap_or(u32::MAX)),
                charges
                    .front()
                    .map_or_else(|| self.limit.expiry(None, now), |(expiry, _)| *expiry),
            ),
        };
        Quota {
            limit,
            remaining,
            reset: reset_at - now,
        }
    }
}
