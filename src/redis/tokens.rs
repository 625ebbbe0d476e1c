//! The tokens that the store has granted, and what to ask it for next.
//!
//! The store keeps one timeline for each rate, and a grant is a span of each. A token can be used
//! from a burst before its place in the span until just after it. So tokens that were fetched ahead
//! expire by themselves, and the fleet cannot save them up into a larger burst.

use std::mem;
use std::time::Duration;

use super::clock::{StoreClock, StoreTime};
use super::fleet::Fleet;
use super::wire::{LineAsk, TokenAnswer, TokenAsk};
use crate::governor::supply::Backlog;
use crate::limit::{Bucket, Cost, Moment, TIMER_SLACK};
use crate::{Limits, Rate, Unit};

const WORTH_RETURNING: Duration = Duration::from_millis(100);

/// A token may be used late by one part in this many of its own time.
const LATE_SHARE: u32 = 20;

/// One stated rate.
#[derive(Debug)]
struct Line {
    unit: Unit,
    rate: Rate,
    /// Its name in the store.
    field: String,
    /// The fleet's bucket as last seen. During an outage, this process's share of it.
    bucket: Bucket,
    correction: i64,
}

#[derive(Debug)]
struct Span {
    unit: Unit,
    /// Full at the start of what is left of the span.
    bucket: Bucket,
    end: Moment,
    end_in_store: StoreTime,
}

impl Span {
    /// What is unused and still ahead, which the store can grant again.
    fn spare(&self, now: Moment) -> Duration {
        self.end - self.bucket.full_at().max(now)
    }

    /// When `amount` can be taken, no sooner than `now`.
    fn opens_at(&self, amount: u32, now: Moment) -> Moment {
        // Opening late by the slack keeps the whole life of a token within the burst.
        let opens = self.bucket.ready_at(amount) + TIMER_SLACK;
        opens.min(self.bucket.full_at()).max(now)
    }

    /// The bucket after `amount` is taken at `at`. A token may be late by the timers' slack at least.
    fn after(&self, amount: u32, at: Moment) -> Bucket {
        let mut bucket = self.bucket;
        bucket.take(
            amount,
            at - TIMER_SLACK.max(bucket.time_for(amount) / LATE_SHARE),
        );
        bucket
    }
}

#[derive(Debug)]
struct Grant {
    spans: Vec<Span>,
    attempts: usize,
}

impl Grant {
    fn is_worth_returning(&self, now: Moment) -> bool {
        self.spans
            .iter()
            .any(|span| span.spare(now) > WORTH_RETURNING)
    }

    /// When it lets `cost` go, if it ever will.
    fn opens_at(&self, cost: &Cost, now: Moment) -> Option<Moment> {
        let amounts = self.spans.iter().map(|span| (span, cost.of(span.unit)));
        let mut spent = amounts.filter(|(_, amount)| *amount > 0);
        let opens = spent
            .clone()
            .fold(now, |opens, (span, amount)| span.opens_at(amount, opens));
        spent
            .all(|(span, amount)| span.after(amount, opens).full_at() <= span.end)
            .then_some(opens)
    }
}

#[derive(Debug, Default)]
pub(super) struct Tokens {
    lines: Vec<Line>,
    /// Oldest first.
    grants: Vec<Grant>,
    /// When the store expects to serve us, if we have a place in its line.
    turn_at: Moment,
    /// The size of the last grant.
    batch: usize,
    /// The attempts since the last ask.
    taken: usize,
    last_taken: Moment,
    last_asked: Moment,
    /// Whether a call has lacked nothing but a token, right behind the last one to go.
    ran_dry: bool,
}

fn full_at(rate: Rate, moment: Moment) -> Bucket {
    let mut bucket = Bucket::new(rate);
    bucket.take(0, moment);
    bucket
}

impl Tokens {
    /// A rate is named by its unit and its place among that unit's periods, so that processes which
    /// state it differently still share it.
    pub(super) fn set_limits(&mut self, limits: &Limits, now: Moment) {
        let mut rates = limits.rates.clone();
        rates.sort_by_key(|(_, rate)| (rate.period(), rate.count()));
        let line = |(index, &(unit, rate)): (usize, &(Unit, Rate))| {
            let before = rates[..index].iter();
            let place = before.filter(|(other, _)| other.name() == unit.name());
            let field = format!("{}:{}", unit.name(), place.count());
            let old = self.lines.iter().find(|old| old.field == field);
            Line {
                unit,
                rate,
                bucket: old.map_or(Bucket::new(rate), |old| old.bucket.with_rate(rate, now)),
                correction: old.map_or(0, |old| old.correction),
                field,
            }
        };
        self.lines = rates.iter().enumerate().map(line).collect();
        self.grants.clear();
        self.turn_at = Moment::START;
    }

    fn spent<'a>(&'a self, cost: &'a Cost) -> impl Iterator<Item = (&'a Line, u32)> {
        let amounts = self.lines.iter().map(|line| (line, cost.of(line.unit)));
        amounts.filter(|(_, amount)| *amount > 0)
    }

    /// When a grant that we hold lets `cost` go.
    pub(super) fn granted_at(&self, cost: &Cost, now: Moment) -> Option<Moment> {
        if self.spent(cost).next().is_none() {
            return Some(now);
        }
        let grants = self.grants.iter();
        grants.filter_map(|grant| grant.opens_at(cost, now)).min()
    }

    /// When the buckets let `cost` go, leaving grants aside.
    pub(super) fn ready_at(&self, cost: &Cost) -> Moment {
        let ready = |(line, amount): (&Line, u32)| line.bucket.ready_at(amount);
        self.spent(cost).map(ready).max().unwrap_or_default()
    }

    /// When the store could grant `cost`. That may be at once if we have tokens to give back, as when a
    /// fast rate's token has expired beside a slow one's.
    pub(super) fn grantable_at(&self, cost: &Cost, now: Moment) -> Moment {
        match self
            .grants
            .iter()
            .any(|grant| grant.is_worth_returning(now))
        {
            true => Moment::START,
            false => self.ready_at(cost),
        }
    }

    pub(super) fn note_lack(&mut self, now: Moment) {
        self.ran_dry |= now <= self.last_taken + TIMER_SLACK;
    }

    pub(super) fn take_granted(&mut self, cost: &Cost, now: Moment) {
        self.taken += 1;
        self.last_taken = now;
        let mut grants = self.grants.iter_mut();
        if let Some(grant) = grants.find(|grant| grant.opens_at(cost, now) == Some(now)) {
            grant.attempts = grant.attempts.saturating_sub(1);
            for span in grant.spans.iter_mut().filter(|span| cost.of(span.unit) > 0) {
                span.bucket = span.after(cost.of(span.unit), now);
            }
        }
    }

    pub(super) fn take_share(&mut self, cost: &Cost, due: Moment) {
        for line in &mut self.lines {
            line.bucket.take(cost.of(line.unit), due);
        }
    }

    pub(super) fn correct(&mut self, unit: Unit, charged: u32, actual: u32, now: Moment) {
        for line in self.lines.iter_mut().filter(|line| line.unit == unit) {
            line.correction += i64::from(actual) - i64::from(charged);
            if actual < charged {
                line.bucket.refund(charged - actual);
                self.turn_at = Moment::START;
            } else {
                line.bucket.take(actual - charged, now);
            }
        }
    }

    /// A token that is slow to come back is refunded. Any other is not worth a word to the store.
    pub(super) fn revoke(&mut self, cost: &Cost, age: Duration) {
        for line in &mut self.lines {
            let amount = cost.of(line.unit);
            if line.bucket.time_for(amount) / LATE_SHARE > age.max(TIMER_SLACK) {
                line.correction -= i64::from(amount);
                line.bucket.refund(amount);
                self.turn_at = Moment::START;
            }
        }
    }

    /// Whether others would gain by hearing from us: of a correction, or of tokens that nothing
    /// here waits for and that would take long to come back.
    pub(super) fn has_news(&self, backlog: Option<Backlog<'_>>, now: Moment) -> bool {
        let spare = |grant: &Grant| grant.is_worth_returning(now);
        self.has_corrections() || (backlog.is_none() && self.grants.iter().any(spare))
    }

    pub(super) fn has_corrections(&self) -> bool {
        self.lines.iter().any(|line| line.correction != 0)
    }

    /// Starts on this process's share of what was left in each bucket.
    pub(super) fn fall_back(&mut self, fleet: &Fleet, now: Moment) {
        self.grants.clear();
        self.turn_at = Moment::START;
        for line in &mut self.lines {
            // Every share has a burst of one, so with too little to go round they take turns.
            let turn = match line.rate.burst_size() < fleet.members() {
                true => line.rate.interval().saturating_mul(fleet.rank()),
                false => Duration::ZERO,
            };
            let moment = line.bucket.full_at().max(now) + turn;
            line.bucket = full_at(fleet.share_of_rate(line.rate), moment);
        }
    }

    /// The waiting attempts that no grant provides for.
    fn lacking(&self, backlog: &Backlog<'_>, now: Moment) -> usize {
        let usable = |grant: &&Grant| grant.opens_at(backlog.cost, now).is_some();
        let grants = self.grants.iter().filter(usable);
        let stock = grants.fold(0, |sum, grant| grant.attempts.max(1).saturating_add(sum));
        match self.spent(backlog.cost).next() {
            Some(_) => backlog.waiting.saturating_sub(stock),
            None => 0,
        }
    }

    /// When the store could have more tokens for the waiting attempts, if they need any.
    pub(super) fn wanted_at(&self, backlog: &Backlog<'_>, now: Moment) -> Moment {
        if self.lacking(backlog, now) == 0 {
            return Moment::NEVER;
        }
        match self.granted_at(backlog.cost, now) {
            Some(opens) => self
                .turn_at
                .max(self.ready_at(backlog.next_cost))
                .max(opens),
            None => self.turn_at.max(self.grantable_at(backlog.cost, now)),
        }
    }

    /// Asks for what waits, and for what the recent pace would use before it expired. The batch
    /// grows only while grants run out, since something else may be what holds the calls back.
    fn attempts(
        &self,
        backlog: &Backlog<'_>,
        lacking: usize,
        in_stock: bool,
        now: Moment,
    ) -> usize {
        let pace = TIMER_SLACK.div_duration_f64(now - self.last_asked).min(2.0);
        // No more than comes back in that time, or a guess would hoard a slow rate's burst.
        let refill = |(line, amount): (&Line, u32)| {
            TIMER_SLACK.div_duration_f64(line.bucket.time_for(amount))
        };
        let foreseen = self
            .spent(backlog.next_cost)
            .map(refill)
            .fold(self.taken as f64 * pace, f64::min) as usize;
        let limit = match self.ran_dry || in_stock {
            true => self.batch.saturating_mul(2),
            false => self.taken.min(self.batch),
        };
        lacking.max(foreseen).min(limit).max(1)
    }

    pub(super) fn ask(&mut self, backlog: Option<Backlog<'_>>, now: Moment) -> TokenAsk {
        let waiting = backlog.map_or(0, |backlog| self.lacking(&backlog, now));
        let unusable = |grant: &mut Grant| {
            backlog.is_none_or(|backlog| grant.opens_at(backlog.cost, now).is_none())
        };
        let returned: Vec<_> = self.grants.extract_if(.., unusable).collect();
        let in_stock = !self.grants.is_empty();
        let attempts = backlog
            .filter(|_| waiting > 0)
            .map_or(0, |backlog| self.attempts(&backlog, waiting, in_stock, now));
        (self.taken, self.last_asked) = (0, now);
        let line = |(index, line): (usize, &mut Line)| {
            let spans = returned.iter().rev().map(|grant| &grant.spans[index]);
            let unused = spans.map(|span| (span.end_in_store, span.spare(now)));
            let owed = line.bucket.full_at() - now;
            for (_, length) in unused.clone() {
                line.bucket = full_at(line.rate, line.bucket.full_at() - length);
            }
            let next = backlog.map_or(0, |backlog| backlog.next_cost.of(line.unit));
            LineAsk {
                field: line.field.clone(),
                unit: line.unit,
                rate: line.rate,
                first: backlog
                    .filter(|_| !in_stock)
                    .map_or(next, |backlog| backlog.cost.of(line.unit)),
                next,
                correction: mem::take(&mut line.correction),
                owed,
                returned: unused.filter(|(_, length)| !length.is_zero()).collect(),
            }
        };
        TokenAsk {
            attempts,
            waiting,
            lines: self.lines.iter_mut().enumerate().map(line).collect(),
        }
    }

    /// Drops the corrections, for a store that will be told where the buckets stand instead.
    pub(super) fn forget_corrections(&mut self) {
        self.lines.iter_mut().for_each(|line| line.correction = 0);
    }

    pub(super) fn settle(&mut self, ask: &TokenAsk, answer: &TokenAnswer, clock: StoreClock) {
        let asked = ask.lines.iter().map(|line| (line.unit, line.rate));
        if !asked.eq(self.lines.iter().map(|line| (line.unit, line.rate))) {
            // The limits were changed meanwhile.
            return;
        }
        self.turn_at = answer.turn_at.map_or(Moment::START, |at| clock.moment(at));
        for (line, answer) in self.lines.iter_mut().zip(&answer.lines) {
            line.bucket = full_at(line.rate, clock.moment(answer.full_at));
            // A refund that the store has yet to hear of must not look spent.
            line.bucket
                .refund(u32::try_from(-line.correction).unwrap_or(0));
        }
        if answer.attempts > 0 {
            let spans = self.lines.iter().zip(&answer.lines);
            let spans = spans.map(|(line, answer)| Span {
                unit: line.unit,
                bucket: full_at(line.rate, clock.moment(answer.from)),
                end: clock.moment(answer.to),
                end_in_store: answer.to,
            });
            (self.batch, self.ran_dry) = (answer.attempts, false);
            self.grants.push(Grant {
                spans: spans.collect(),
                attempts: answer.attempts,
            });
        }
    }
}
