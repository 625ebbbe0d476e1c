//! What this process may spend of the shared limits, and when it must next talk to the store.
//!
//! Pure, like the queue that holds it.

use std::time::Duration;

use super::accounts::Accounts;
use super::clock::StoreClock;
use super::fleet::Fleet;
use super::options::{Outage, RedisOptions};
use super::pauses::Pauses;
use super::permits::Permits;
use super::tokens::Tokens;
use super::wire::{Answer, Ask};
use crate::governor::Settings;
use crate::governor::supply::{Demand, SharedLimits, SharedPauses, Supply};
use crate::limit::{Cost, Gate, Moment, TIMER_SLACK};
use crate::{Limits, StopReason, Unit};

/// No attempt starts on an answer older than this plus a round trip. That is how a pause reaches a
/// process, without an idle one having to listen.
const FRESH_FOR: Duration = Duration::from_millis(30);

/// How long before its tokens are needed an ask goes out, beyond the round trip.
const HEAD_START: Duration = Duration::from_millis(8);

/// The wait between tries at a store that is unavailable.
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// How often such a store is tried when the governor closes.
const LAST_TRIES: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Contact {
    /// The store has not been asked yet.
    Untried,
    Joined,
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Membership {
    Staying,
    /// The governor has closed, and the store must hear all first. One that fails is tried this often more.
    Leaving {
        tries: u8,
    },
    Gone,
}

#[derive(Debug)]
pub(super) struct Stock {
    membership: Membership,
    options: RedisOptions,
    contact: Contact,
    fleet: Fleet,
    tokens: Tokens,
    permits: Permits,
    pauses: Pauses,
    accounts: Accounts,
    clock: Option<StoreClock>,
    /// When the ask that has no answer yet was sent.
    asking_since: Option<Moment>,
    /// When the last ask was answered, or failed.
    settled_at: Moment,
    fresh_until: Moment,
    round_trip: Duration,
    /// How late the last answer was, and how far the grant in it was put off.
    lateness: Duration,
    put_off: Duration,
}

impl Stock {
    pub(super) fn new(settings: &Settings, options: RedisOptions) -> Self {
        let mut stock = Self {
            membership: Membership::Staying,
            options,
            contact: Contact::Untried,
            fleet: Fleet::new(options.assumed_processes),
            tokens: Tokens::default(),
            permits: Permits::default(),
            pauses: Pauses::new(options.scope_bits, settings.probe_after),
            accounts: Accounts::new(options.scope_bits, options.assumed_processes),
            clock: None,
            asking_since: None,
            settled_at: Moment::START,
            fresh_until: Moment::START,
            round_trip: Duration::ZERO,
            lateness: Duration::ZERO,
            put_off: Duration::ZERO,
        };
        stock.set_limits(&settings.limits, Moment::START);
        stock
    }

    pub(super) fn processes(&self) -> Option<usize> {
        (self.contact == Contact::Joined).then_some(self.fleet.members() as usize)
    }

    pub(super) fn is_lost(&self) -> bool {
        self.contact == Contact::Lost
    }

    fn has_unsent(&self) -> bool {
        self.pauses.has_unsent() || self.tokens.has_corrections() || self.accounts.has_unsent()
    }

    /// Whether the governor has closed, and there is no more to be said to the store.
    pub(super) fn is_done(&self) -> bool {
        match self.membership {
            Membership::Staying => false,
            Membership::Leaving { tries } => {
                !self.is_asking() && (tries == 0 || !self.has_unsent())
            }
            Membership::Gone => true,
        }
    }

    /// Notes that the store has been told that this process is gone, or could not be.
    pub(super) fn on_left(&mut self) {
        self.membership = Membership::Gone;
    }

    pub(super) fn is_asking(&self) -> bool {
        self.asking_since.is_some()
    }

    /// Whether an ask is out that should have been answered.
    pub(super) fn is_overdue(&self, now: Moment) -> bool {
        self.asking_since
            .is_some_and(|sent| now >= sent + self.options.timeout)
    }

    pub(super) fn ask(&mut self, mut demand: Demand<'_>, now: Moment) -> Ask {
        self.asking_since = Some(now);
        if self.is_lost() {
            // A frozen store runs its backlog when it thaws, so these tries must take nothing.
            demand.backlog = None;
            self.fleet.begin_recovery(now);
            self.tokens.forget_corrections();
        }
        let clock = self.clock.filter(|_| !self.is_lost());
        Ask {
            sent: now,
            lease: self.options.lease,
            round_trip: self.round_trip,
            lateness: self.lateness,
            recovery: self.fleet.recovery(now),
            permits: self.permits.ask(&demand, now),
            tokens: self.tokens.ask(demand.backlog, now),
            pauses: self.pauses.ask(clock, now),
            is_busy: demand.has_calls,
            accounts: self.accounts.ask(clock, self.options.lease, now),
        }
    }

    /// Takes in the answer to `ask`, unless that was given up on.
    pub(super) fn settle(&mut self, ask: &Ask, answer: &Answer, now: Moment) {
        if self
            .asking_since
            .take_if(|sent| *sent == ask.sent)
            .is_none()
        {
            return;
        }
        let clock = StoreClock::set(self.clock, answer.now, ask.sent, now);
        let forgotten = self.contact == Contact::Joined && !answer.roll.known;
        if forgotten {
            self.fleet.begin_recovery(ask.sent);
        } else {
            self.fleet.update(answer.roll, self.options.lease, now);
        }
        self.pauses.settle(&answer.news, clock, now);
        if forgotten || self.is_lost() {
            self.pauses.resend_all();
        }
        self.tokens.settle(&ask.tokens, &answer.tokens, clock);
        self.permits.settle(answer.permits);
        self.accounts.tickets.members = self.fleet.members();
        self.accounts.settle(
            &ask.accounts,
            &answer.accounts,
            clock,
            (ask.sent, ask.is_busy),
        );

        // The first answer includes connecting and loading the script.
        if self.contact == Contact::Joined {
            self.round_trip = (self.round_trip * 3 + (now - ask.sent)) / 4;
        }
        self.put_off = ask.lateness;
        let late = now - clock.moment(answer.now);
        self.lateness = if late > TIMER_SLACK / 2 {
            late
        } else {
            Duration::ZERO
        };
        self.fresh_until = match answer.caught_up {
            true => now + FRESH_FOR + self.round_trip,
            false => Moment::START,
        };
        (self.contact, self.clock, self.settled_at) = (Contact::Joined, Some(clock), now);
    }

    /// Gives up on the store for now, if `ask` is still the one that is out. `None` is any ask.
    pub(super) fn fail(&mut self, ask: Option<&Ask>, now: Moment) {
        if let Some(ask) = ask {
            self.pauses.resend_lifts(&ask.pauses);
        }
        let is_out = |sent: &mut Moment| ask.is_none_or(|ask| ask.sent == *sent);
        if self.asking_since.take_if(is_out).is_some() {
            if let Membership::Leaving { tries } = &mut self.membership {
                *tries = tries.saturating_sub(1);
            }
            if !self.is_lost() {
                self.tokens.fall_back(&self.fleet, now);
            }
            self.accounts.tickets.cut_off();
            (self.contact, self.settled_at) = (Contact::Lost, now);
        }
    }

    /// A link has ended with its runtime. The next call must wait, which starts another.
    pub(super) fn unlink(&mut self) {
        self.asking_since = None;
        self.accounts.tickets.close_orders();
        if self.is_lost() {
            self.contact = Contact::Untried;
            self.fresh_until = Moment::START;
        }
    }

    pub(super) fn members(&self) -> u32 {
        self.fleet.members()
    }
}

impl Supply for Stock {
    fn set_limits(&mut self, limits: &Limits, now: Moment) {
        self.permits.cap = limits.max_in_flight;
        self.tokens.set_limits(limits, now);
        if self.is_lost() {
            self.tokens.fall_back(&self.fleet, now);
        }
    }

    fn gate(&mut self, cost: &Cost, in_flight: usize, now: Moment) -> Result<Gate, StopReason> {
        if self.is_lost() {
            let permit = Gate::open_if(self.permits.share_has_room(in_flight, &self.fleet));
            return match self.options.outage {
                Outage::TakeShare => Ok(permit.max(Gate::at(self.tokens.ready_at(cost), now))),
                Outage::Fail => Err(StopReason::StoreUnavailable),
            };
        }
        if !self.permits.has_room(in_flight) {
            return Ok(Gate::Closed);
        }
        let opens = self.tokens.granted_at(cost, now);
        if opens.is_none() {
            self.tokens.note_lack(now);
        }
        let opens = opens.filter(|opens| *opens < self.fresh_until);
        Ok(opens.map_or(Gate::Closed, |opens| Gate::at(opens, now)))
    }

    fn earliest(&self, cost: &Cost, now: Moment) -> Moment {
        match self.contact {
            Contact::Joined => {
                let granted = self.tokens.granted_at(cost, now);
                granted.unwrap_or_else(|| self.tokens.grantable_at(cost, now))
            }
            // An outage may end at any time.
            Contact::Untried | Contact::Lost => now,
        }
    }

    fn is_undecided(&self, demand: &Demand<'_>, now: Moment) -> bool {
        let soon = now + TIMER_SLACK + self.put_off;
        let Some(backlog) = demand.backlog.filter(|_| !self.is_lost()) else {
            return false;
        };
        if !self.permits.has_room(demand.in_flight) {
            return self.asking_since.is_some() || self.due(demand, now) <= now;
        }
        let granted = self.tokens.granted_at(backlog.cost, now);
        granted.unwrap_or_else(|| self.tokens.wanted_at(&backlog, now)) <= soon
    }

    fn take(&mut self, cost: &Cost, due: Moment, now: Moment) {
        self.permits.on_start(now);
        match self.is_lost() {
            true => self.tokens.take_share(cost, due),
            false => self.tokens.take_granted(cost, now),
        }
    }

    fn correct(&mut self, unit: Unit, charged: u32, actual: u32, now: Moment) {
        self.tokens.correct(unit, charged, actual, now);
    }

    fn due(&self, demand: &Demand<'_>, now: Moment) -> Moment {
        match (self.asking_since, self.contact) {
            (Some(sent), _) => return sent + self.options.timeout,
            (None, _) if self.is_done() => return Moment::START,
            (None, Contact::Untried) => return Moment::START,
            (None, Contact::Lost) => return self.settled_at + RETRY_AFTER,
            (None, Contact::Joined)
                if self.pauses.has_unsent() || self.membership != Membership::Staying =>
            {
                return Moment::START;
            }
            (None, Contact::Joined) => {}
        }
        let report_within = match self.tokens.has_news(demand.backlog, now) {
            true => FRESH_FOR,
            false => self.options.heartbeat(),
        };
        let backlog = demand.backlog;
        let needed_at = backlog
            .filter(|_| self.permits.has_room(demand.in_flight))
            .map_or(Moment::NEVER, |backlog| {
                let granted = self.tokens.granted_at(backlog.cost, now);
                let stale = granted.filter(|opens| *opens >= self.fresh_until);
                let wanted = self.tokens.wanted_at(&backlog, now);
                stale.map_or(wanted, |opens| opens.min(wanted))
            });
        (self.settled_at + report_within)
            .min(self.accounts.due())
            .min(self.permits.due(demand, self.settled_at))
            .min(needed_at - (HEAD_START + self.round_trip))
    }

    fn leave(&mut self) -> bool {
        if self.membership == Membership::Staying {
            self.membership = Membership::Leaving { tries: LAST_TRIES };
        }
        self.membership == Membership::Gone
    }

    fn revoke(&mut self, cost: &Cost, age: Duration) {
        self.tokens.revoke(cost, age);
    }

    fn share_of(&self, cap: usize) -> usize {
        self.fleet.share_of_cap(cap)
    }

    fn limits(&mut self) -> &mut dyn SharedLimits {
        &mut self.accounts
    }

    fn pauses(&mut self) -> &mut dyn SharedPauses {
        &mut self.pauses
    }
}
