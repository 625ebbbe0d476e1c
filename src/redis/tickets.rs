//! This process's turns at the limits of single accounts.
//!
//! The store keeps a meter for each such limit, and sells its room in order, as tickets for set times. A
//! process holds one small batch at a time, so busy processes take turns and idle ones take nothing.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::clock::StoreClock;
use super::wire::{Order, Sale};
use crate::governor::supply::Booking;
use crate::limit::{
    Depth, Figure, Gate, Group, HINT_RESOLUTION, Limit, Meter, Moment, Patience, ScopeKey, Shape,
    Slot, Support, TIMER_SLACK, Ticket,
};
use crate::{Basis, Rate};

/// A ticket may be used this late, or by a quarter of the time that its limit takes to fill.
const LIFE: Duration = Duration::from_millis(50);
/// One that an attempt is waiting with, for some other limit, is kept this long.
const CLAIMED_LIFE: Duration = Duration::from_mins(1);
/// A batch is for this long, besides a share of the burst, and has no more tickets than this.
const BATCH: Duration = Duration::from_millis(15);
const LARGEST_BATCH: u32 = 1024;
/// A guess soon speeds up, so tickets at its speed are bought no further ahead than this.
const GUESSED_AHEAD: Duration = Duration::from_millis(250);
/// The most limits that one call orders tickets for.
const MOST_ORDERS: usize = 256;

type Key = (ScopeKey, Slot);

#[derive(Debug)]
struct Booth {
    /// The latest that it was shown.
    booking: Booking,
    /// Earliest first, each with its amount.
    tickets: VecDeque<(Ticket, u32)>,
    /// How much of that an attempt is waiting with.
    claimed: u32,
    /// The amount and the count of the tickets to order, and how far ahead they may be.
    wanted: Option<(u32, u32, Duration)>,
    is_ordered: bool,
    /// The size of the last batch, less what expired unused.
    batch: u32,
    correction: i64,
    /// When to ask again, if the store had nothing soon enough.
    sold_out_until: Moment,
    /// This process's share of the limit, when the store cannot sell it.
    share: Option<Box<Meter>>,
}

impl Booking {
    fn key(&self) -> Key {
        // A bucket that is learned anew is still in debt. A window's count comes with the fit.
        let is_bucket =
            |it: &Figure| it.basis == Basis::Learned && matches!(it.shape, Shape::Bucket(_));
        match self.status.figure().is_some_and(is_bucket) {
            true => (
                self.scope,
                Slot::of([self.status.sample.part(self.status.breadth)]),
            ),
            false => (self.scope, self.status.slot()),
        }
    }

    /// How far ahead a ticket is of use.
    fn horizon(&self, patience: Patience) -> Duration {
        let is_guess = |it: &Figure| {
            matches!(it.shape, Shape::Bucket(_))
                && it.confidence.is_some_and(|it| it.support == Support::Guess)
        };
        match patience {
            Patience::FailFast => TIMER_SLACK,
            Patience::Wait if self.status.figure().is_some_and(is_guess) => GUESSED_AHEAD,
            Patience::Wait => Duration::MAX,
        }
    }

    fn limit(&self) -> Option<(&Figure, Shape, Rate)> {
        let figure = self.status.figure()?;
        let shape = figure.shape.faster(figure.gain);
        Some((figure, shape, shape.rate()?))
    }
}

/// How much a limit lets go at once.
fn size(shape: Shape, rate: Rate) -> u32 {
    match shape {
        Shape::Bucket(_) => rate.burst_size(),
        _ => rate.count(),
    }
}

impl Booth {
    fn expire(&mut self, now: Moment) {
        let fill = self
            .booking
            .limit()
            .map(|(_, shape, rate)| rate.interval().saturating_mul(size(shape, rate)));
        let (life, before, mut claimed) = (
            LIFE.max(fill.unwrap_or_default() / 4),
            self.tickets.len(),
            self.claimed,
        );
        self.tickets.retain(|(ticket, amount)| {
            let life = if claimed > 0 {
                life.max(CLAIMED_LIFE)
            } else {
                life
            };
            claimed = claimed.saturating_sub(*amount);
            ticket.at + life >= now
        });
        self.batch = self
            .batch
            .saturating_sub(2 * (before - self.tickets.len()) as u32);
    }

    /// The last of the tickets that cover `amount`, or else how much is lacking.
    fn cover(&self, mut amount: u32) -> Result<Ticket, u32> {
        for (ticket, worth) in &self.tickets {
            amount = amount.saturating_sub(*worth);
            if amount == 0 {
                return Ok(*ticket);
            }
        }
        Err(amount)
    }

    /// This process's part of the limit, if it is one of `members`.
    fn share(&mut self, members: u32, now: Moment) -> Option<&mut Meter> {
        let (figure, shape, rate) = self.booking.limit()?;
        let each = (size(shape, rate) / members).max(1);
        let rate = Rate::new(
            each,
            rate.interval().saturating_mul(each).saturating_mul(members),
        )
        .burst(each);
        let shape = if let Shape::Bucket(_) = shape {
            Shape::Bucket(rate)
        } else {
            Shape::Sliding(rate)
        };
        let new = || {
            Box::new(Meter::new(Limit {
                group: Group::ALL,
                unit: figure.unit,
                shape,
            }))
        };
        let share = self.share.get_or_insert_with(new);
        share.resize(shape, now);
        Some(share)
    }

    fn is_idle(&self, now: Moment) -> bool {
        let is_valid = |(ticket, _): &(Ticket, _)| ticket.at + CLAIMED_LIFE > now;
        !(self.wanted.is_some()
            || self.is_ordered
            || self.correction != 0
            || self.tickets.iter().any(is_valid))
            && self
                .share
                .as_ref()
                .is_none_or(|it| it.ready_at(u32::MAX) <= now)
    }
}

#[derive(Debug, Default)]
pub(super) struct Tickets {
    booths: HashMap<Key, Booth>,
    /// The number of booths after the last sweep.
    survivors: usize,
    /// Those that have something to order or to correct, and whether a call waits for that.
    unsent: HashSet<Key>,
    is_urgent: bool,
    /// Those in the ask that is out, in its order.
    ordered: Vec<Key>,
    settled: Vec<ScopeKey>,
    /// How many processes there are, and whether the store is out of reach.
    pub(super) members: u32,
    pub(super) is_cut_off: bool,
}

impl Tickets {
    fn booth(&mut self, booking: &Booking, now: Moment) -> &mut Booth {
        if self.booths.len() > 2 * self.survivors.max(32) {
            self.booths.retain(|_, booth| !booth.is_idle(now));
            self.survivors = self.booths.len();
        }
        let booth = self.booths.entry(booking.key()).or_insert_with(|| Booth {
            booking: *booking,
            tickets: VecDeque::new(),
            claimed: 0,
            wanted: None,
            is_ordered: false,
            batch: 0,
            correction: 0,
            sold_out_until: Moment::START,
            share: None,
        });
        if mem::replace(&mut booth.booking, *booking).status.slot() != booking.status.slot() {
            // They were sold at a speed that has since been rejected.
            booth.tickets.clear();
        }
        booth
    }

    /// The number of even shares, if the store cannot sell such tickets.
    fn shares(&self, booking: &Booking) -> Option<u32> {
        (self.is_cut_off || booking.alias.is_none()).then_some(self.members.max(1))
    }

    pub(super) fn ticket(
        &mut self,
        booking: &Booking,
        waiting: usize,
        patience: Patience,
        now: Moment,
    ) -> Option<Ticket> {
        let (shares, members) = (self.shares(booking), self.members.max(1));
        let booth = self.booth(booking, now);
        if let Some(members) = shares {
            let at = match booth
                .share(members, now)?
                .gate(booking.amount, Depth::TOP, now)
            {
                Gate::At(at) => at,
                _ => now,
            };
            // The others take their shares meanwhile, so this is no silence.
            return Some(Ticket { at, follows: at });
        }
        booth.expire(now);
        let horizon = booking.horizon(patience);
        booth.claimed = booking.amount;
        let lacking = match booth.cover(booking.amount) {
            Ok(ticket) => return Some(ticket),
            Err(_) if horizon < Duration::MAX && booth.sold_out_until > now => {
                return Some(Ticket {
                    at: booth.sold_out_until,
                    follows: booth.sold_out_until,
                });
            }
            Err(lacking) => lacking,
        };
        if !booth.is_ordered {
            let (_, shape, rate) = booking.limit()?;
            let fair = (size(shape, rate) / members / 2)
                .saturating_add(BATCH.div_duration_f64(rate.interval()) as u32)
                / lacking;
            let most = fair
                .min(2 * booth.batch)
                .min(waiting.try_into().unwrap_or(u32::MAX));
            let horizon = booth.wanted.map_or(horizon, |it| it.2.max(horizon));
            booth.wanted = Some((lacking, most.clamp(1, LARGEST_BATCH), horizon));
            self.unsent.insert(booking.key());
            self.is_urgent = true;
        }
        None
    }

    pub(super) fn take(&mut self, booking: &Booking, now: Moment) -> Ticket {
        let shares = self.shares(booking);
        let booth = self.booth(booking, now);
        if let Some(share) = shares.and_then(|members| booth.share(members, now)) {
            share.take(
                booking.amount,
                share.ready_at(booking.amount).clamp(now - LIFE / 10, now),
            );
            return Ticket {
                at: now,
                follows: now,
            };
        }
        let (last, mut owed) = (
            booth.cover(booking.amount).unwrap_or_default(),
            booking.amount,
        );
        while let Some((_, worth)) = booth.tickets.front_mut().filter(|_| owed > 0) {
            let spent = owed.min(*worth);
            (owed, *worth) = (owed - spent, *worth - spent);
            if *worth == 0 {
                booth.tickets.pop_front();
            }
        }
        booth.claimed = 0;
        self.correct(booking, owed.into(), now);
        last
    }

    pub(super) fn give_back(&mut self, booking: &Booking, now: Moment) {
        match self.shares(booking) {
            Some(_) => self.correct(booking, -i64::from(booking.amount), now),
            None => self.booth(booking, now).tickets.push_front((
                Ticket {
                    at: now,
                    follows: now,
                },
                booking.amount,
            )),
        }
    }

    pub(super) fn void(&mut self, booking: &Booking) {
        if let Some(booth) = self.booths.get_mut(&booking.key()) {
            (booth.tickets, booth.batch) = (VecDeque::new(), 0);
        }
    }

    pub(super) fn correct(&mut self, booking: &Booking, more: i64, now: Moment) {
        let shares = self.shares(booking);
        let booth = self.booth(booking, now);
        if let Some(share) = shares.and_then(|members| booth.share(members, now)) {
            let [charged, actual] = [-more, more].map(|it| u32::try_from(it).unwrap_or(0));
            share.correct(charged, actual, now);
        } else if more != 0 {
            booth.correction += more;
            self.unsent.insert(booking.key());
        }
    }

    pub(super) fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub(super) fn is_booking(&self, scope: ScopeKey) -> bool {
        self.unsent
            .iter()
            .chain(&self.ordered)
            .any(|key| key.0 == scope)
    }

    pub(super) fn take_settled(&mut self) -> Vec<ScopeKey> {
        mem::take(&mut self.settled)
    }

    pub(super) fn ask(&mut self, now: Moment) -> Vec<Order> {
        let keys = Vec::from_iter(self.unsent.extract_if(|_| true).take(MOST_ORDERS));
        self.is_urgent &= !self.unsent.is_empty();
        let order = |key: Key| {
            let booth = self.booths.get_mut(&key)?;
            if booth.booking.alias.is_none() {
                // Its origin has become crowded since, so the calls that wait must take shares.
                (booth.wanted, booth.correction) = (None, 0);
                self.settled.push(key.0);
            }
            let (alias, (figure, shape, rate)) = (booth.booking.alias?, booth.booking.limit()?);
            let (amount, count, horizon) = booth.wanted.take().unwrap_or_default();
            let owed = booth.booking.status.full_at - now;
            // A reset is rounded up, so in its last second another process may be in the next window.
            let is_stale = figure.basis == Basis::Reported
                && matches!(shape, Shape::Fixed(_))
                && owed <= HINT_RESOLUTION;
            booth.is_ordered = true;
            self.ordered.push(key);
            Some(Order {
                meter: format!("{:x}-{:x}-{:x}", alias.origin, alias.identity, key.1.0),
                shape,
                interval: rate.interval(),
                size: size(shape, rate),
                owed: if is_stale { Duration::ZERO } else { owed },
                spent: size(shape, rate).saturating_sub(figure.left),
                basis: figure.basis,
                correction: mem::take(&mut booth.correction),
                amount,
                count,
                horizon,
            })
        };
        keys.into_iter().filter_map(order).collect()
    }

    pub(super) fn settle(&mut self, orders: &[Order], sales: &[Sale], clock: StoreClock) {
        for (key, (order, sale)) in self.ordered.iter().zip(orders.iter().zip(sales)) {
            let Some(booth) = self.booths.get_mut(key) else {
                continue;
            };
            let mut follows = clock.moment(sale.follows);
            for at in sale.times.iter().map(|it| clock.moment(*it)) {
                booth.tickets.push_back((
                    Ticket {
                        at,
                        follows: mem::replace(&mut follows, at),
                    },
                    order.amount,
                ));
            }
            if order.count > 0 {
                // Processes that were turned away together come back apart.
                let lead = || order.horizon.min(GUESSED_AHEAD).mul_f64(rand::random());
                booth.batch = sale.times.len() as u32;
                booth.sold_out_until = if sale.times.is_empty() {
                    clock.moment(sale.opens) - lead().saturating_sub(TIMER_SLACK)
                } else {
                    Moment::START
                };
            }
        }
        self.close_orders();
    }

    /// Lets the calls that wait for the ask that is out look again.
    pub(super) fn close_orders(&mut self) {
        for key in self.ordered.drain(..) {
            self.booths
                .entry(key)
                .and_modify(|it| it.is_ordered = false);
            self.settled.push(key.0);
        }
    }

    /// Gives up on all orders, since the store is out of reach.
    pub(super) fn cut_off(&mut self) {
        self.booths
            .values_mut()
            .for_each(|it| (it.wanted, it.correction) = (None, 0));
        self.ordered.extend(self.unsent.drain());
        self.close_orders();
        (self.is_cut_off, self.is_urgent) = (true, false);
    }
}
