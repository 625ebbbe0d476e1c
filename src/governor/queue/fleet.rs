//! Learning together with other processes, and taking turns with them at each account's limits.
//!
//! Once an account has been rejected, each process tells the others of its attempts, so that any of them
//! can fit a limit to the whole traffic. What it finds replaces what the others believed. An attempt then
//! needs a *ticket* from the store for each such limit, and for each that is reported or stated per scope.

use std::mem;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::Queue;
use crate::governor::admission::{Claim, Subject};
use crate::governor::lines::WaiterId;
use crate::governor::scopes::ScopeId;
use crate::governor::supply::{Booking, SharedLimits};
use crate::limit::{
    Alias, Basis, Breadth, Entry, Findings, Gate, Hold, Moment, Number, Patience, ScopeKey, Stamp,
    Status, Ticket, Traits, Unit,
};

/// An account's attempts are told for this long after it was last rejected, or last met a learned limit.
const WATCHED_FOR: Duration = Duration::from_mins(10);
/// A limit in use is told again this often, so that it outlasts a store that forgets it.
const RETOLD_AFTER: Duration = Duration::from_secs(30);
/// An attempt is told this soon.
const TOLD_WITHIN: Duration = Duration::from_millis(30);
/// The others' attempts are waited for this long before a rejection is fitted.
const FITTED_AFTER: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Fleet {
    /// The scopes that take in news as it comes. The rest ask when they have a call.
    watched: HashMap<Alias, ScopeKey>,
    /// Those with attempts that are yet to be told.
    untold: HashSet<ScopeKey>,
    /// The rejection that is to be fitted next in each scope, and when.
    fits: HashMap<ScopeKey, (Number, Moment)>,
}

impl Queue {
    /// The store's side, with the name by which it can tell a scope from the rest, if it can.
    fn store(&mut self, id: ScopeId) -> Option<(&mut dyn SharedLimits, Alias)> {
        let store = self.supply.as_mut()?.limits();
        let alias = store.alias(self.scopes[id].scope, self.scopes.neighbours(id))?;
        Some((store, alias))
    }

    fn watch(&mut self, id: ScopeId, alias: Alias, now: Moment) {
        let watched = &mut self.fleet.watched;
        if watched.len() > 2 * self.scopes.len() {
            watched.retain(|_, scope| self.scopes.find(*scope).is_some());
        }
        watched.insert(alias, self.scopes[id].scope);
        if mem::replace(&mut self.scopes[id].watched_until, now + WATCHED_FOR) < now {
            self.tell_soon(id, now);
        }
    }

    fn tell_soon(&mut self, id: ScopeId, by: Moment) {
        if let Some((store, _)) = self.store(id).filter(|(store, _)| store.has_peers()) {
            store.call_by(by);
            self.fleet.untold.insert(self.scopes[id].scope);
        }
    }

    /// Takes in the rejection of an attempt, which may have `begun_a_pause`.
    pub(super) fn share_rejection(
        &mut self,
        id: ScopeId,
        stamp: Stamp,
        begun_a_pause: bool,
        now: Moment,
    ) {
        let Some((store, alias)) = self.store(id) else {
            return;
        };
        if begun_a_pause && store.has_peers() {
            self.fleet
                .fits
                .entry(self.scopes[id].scope)
                .or_insert((stamp.number, now + FITTED_AFTER));
        }
        self.watch(id, alias, now);
        self.tell_soon(id, now);
    }

    /// Whether a scope's next fit is left until the others' attempts have been heard.
    pub(super) fn defers_fit(&mut self, id: ScopeId, now: Moment) -> bool {
        let due = self
            .fleet
            .fits
            .get_mut(&self.scopes[id].scope)
            .map(|(_, due)| {
                *due = (now + TOLD_WITHIN + TOLD_WITHIN / 2).min(*due);
                *due
            });
        due.zip(self.store(id))
            .map(|(due, (store, _))| store.call_by(due))
            .is_some()
    }

    /// Tells the others of the limits on the group of `status`, as they now are.
    pub(super) fn share_findings(&mut self, id: ScopeId, status: &Status, now: Moment) {
        let Status {
            sample, breadth, ..
        } = *status;
        let is_shared = |it: &Status| {
            it.breadth == breadth && (it.basis() == Basis::Learned || is_ticketed(it))
        };
        if !breadth.is_one_account() || !is_shared(status) {
            return;
        }
        let limits = self.scopes.origin_of(id).limits_of(&sample, now);
        let findings = Findings {
            sample,
            breadth,
            limits: limits.filter(is_shared).collect(),
        };
        if let Some((store, alias)) = self.store(id) {
            store.tell_findings(alias, findings);
            self.watch(id, alias, now);
        }
    }

    pub(super) fn share_attempts(&mut self, now: Moment) {
        for scope in mem::take(&mut self.fleet.untold) {
            let Some(id) = self.scopes.find(scope) else {
                continue;
            };
            let (state, origin) = self.scopes.with_origin(id);
            let Some(learner) = &origin.learner else {
                continue;
            };
            let account = Traits::of_account(scope).group(Breadth::ACCOUNT);
            let attempts = learner.export(account, &mut state.told_up_to, &origin.traffic, now);
            if learner.has_sent_since(account, state.told_up_to) {
                self.fleet.untold.insert(scope);
            }
            if let Some((store, alias)) = self.store(id).filter(|_| !attempts.is_empty()) {
                store.tell_attempts(alias, attempts);
                store.call_by(now + TOLD_WITHIN);
            }
        }
    }

    /// Takes in what the others have said of a scope. Says whether that was of its limits.
    pub(super) fn hear(&mut self, id: ScopeId, now: Moment) -> bool {
        let Some((hearsay, alias)) = self
            .store(id)
            .and_then(|(store, alias)| Some((store.hear(alias)?, alias)))
        else {
            return false;
        };
        if !hearsay.findings.is_empty() || hearsay.attempts.iter().any(Entry::is_rejected) {
            self.watch(id, alias, now);
        }
        let (state, origin) = self.scopes.with_origin(id);
        let (Some(learner), account) = (&mut origin.learner, state.scope.identity) else {
            return false;
        };
        let own = |it: Entry| Entry {
            traits: it.traits.for_account(account),
            ..it
        };
        learner.import(hearsay.attempts.into_iter().map(own), now);
        let has_findings = !hearsay.findings.is_empty();
        for mut findings in hearsay.findings {
            findings.sample = findings.sample.for_account(account);
            findings
                .limits
                .iter_mut()
                .for_each(|it| it.sample = findings.sample);
            learner.replace(&findings, &origin.traffic, now);
        }
        let (news, origin) = (learner.take_news(), state.origin);
        self.scopes.recount(origin);
        self.announce(id, news, now);
        has_findings
    }

    /// Acts on all that the store has said.
    pub(super) fn hear_all(&mut self, now: Moment) {
        let Some(store) = self.supply.as_mut().map(|it| it.limits()) else {
            return;
        };
        let (mut woken, aliases, heard_at) = (
            store.take_ticketed(),
            store.take_mentioned(),
            store.heard_at(),
        );
        let due = Vec::from_iter(
            self.fleet
                .fits
                .extract_if(|_, (_, at)| *at <= heard_at || *at + FITTED_AFTER < now),
        );
        if !self.fleet.untold.is_empty() {
            store.call_by(now + TOLD_WITHIN);
        }
        self.fleet
            .fits
            .values()
            .for_each(|(_, at)| store.call_by(*at));
        for scope in Vec::from_iter(
            aliases
                .iter()
                .filter_map(|it| self.fleet.watched.get(it).copied()),
        ) {
            if self.scopes.find(scope).is_some_and(|id| self.hear(id, now)) {
                woken.push(scope);
            }
        }
        for (scope, (rejection, _)) in due {
            let Some(id) = self.scopes.find(scope) else {
                continue;
            };
            let (state, origin) = self.scopes.with_origin(id);
            let question = origin.learner.as_mut().and_then(|it| {
                it.ask_early(rejection, state.paused_until, &origin.traffic.latency, now)
            });
            self.pose(id, question, now);
        }
        let scopes = woken.into_iter().filter_map(|it| self.scopes.find(it));
        self.refile(
            Vec::from_iter(scopes.flat_map(|id| self.lines.of_scope(id))),
            now,
        );
    }

    /// What such an attempt needs tickets for.
    fn bookings(
        &mut self,
        id: ScopeId,
        traits: &Traits,
        claim: &Claim,
        now: Moment,
    ) -> Vec<Booking> {
        let (scope, origin) = (self.scopes[id].scope, self.scopes.origin_of(id));
        if self.scopes[id].meters.is_empty() && !origin.is_restrained() {
            return Vec::new();
        }
        let alias = self.store(id).map(|(_, alias)| alias);
        // A process that cannot be told apart learns alone, and its limits are for its own calls.
        let found = self
            .scopes
            .origin_of(id)
            .limits_of(traits, now)
            .filter(|_| alias.is_some());
        let booking = |status: Status| {
            let figure = status.figure()?;
            let amount = if figure.basis == Basis::Stated {
                claim.cost.of(figure.unit)
            } else {
                1
            };
            (amount > 0).then_some(Booking {
                scope,
                alias,
                status,
                amount,
            })
        };
        self.stated_statuses(id, now)
            .chain(found)
            .filter(is_ticketed)
            .filter_map(booking)
            .collect()
    }

    /// What other processes mean for a waiter with so many `peers` in its line: the hold of the limits that
    /// are certain, and its ticket for those that are only believed.
    pub(super) fn shared_hold(
        &mut self,
        id: ScopeId,
        subject: &Subject,
        claim: &Claim,
        peers: usize,
        now: Moment,
    ) -> (Hold, Ticket) {
        self.hear(id, now);
        self.adopt_pauses(id, subject, now);
        let bookings = self.bookings(id, &subject.traits, claim, now);
        let (mut hold, mut believed) = (Hold::NONE, Ticket::default());
        let Some(store) = self.supply.as_mut().map(|it| it.limits()) else {
            return (hold, believed);
        };
        let origin = self.scopes.with_origin(id).1;
        origin.traffic.peers = store.busy_peers();
        let is_paused = origin.pauses.until(&subject.traits) > now;
        for booking in &bookings {
            let is_stated = booking.status.basis() == Basis::Stated;
            if is_paused && !is_stated {
                // Tickets that were saved up through a pause would all be used at its end.
                store.void(booking);
            } else if !is_paused && (is_stated || claim.patience == Patience::Wait) {
                let gate = match store.ticket(booking, peers, claim.patience, now) {
                    Some(ticket) if is_believed(&booking.status) => {
                        believed = believed.max(ticket);
                        Gate::Open
                    }
                    Some(ticket) => Gate::at(ticket.at, now),
                    None => Gate::Closed,
                };
                hold = hold.and(Hold::new(gate, booking.status.group()));
            }
        }
        (hold, believed)
    }

    pub(super) fn awaits_ticket(&mut self, id: WaiterId) -> bool {
        let scope = self.lines[id].subject.scope;
        self.supply
            .as_mut()
            .is_some_and(|it| it.limits().is_booking(scope))
    }

    /// Spends an attempt's tickets. Returns the latest for a limit that is only believed.
    pub(super) fn use_tickets(
        &mut self,
        id: ScopeId,
        subject: &Subject,
        claim: &Claim,
        now: Moment,
    ) -> Ticket {
        let mut believed = Ticket::default();
        let is_due = self.scopes[id].watched_until + RETOLD_AFTER < now + WATCHED_FOR;
        for booking in self.bookings(id, &subject.traits, claim, now) {
            let ticket = self
                .supply
                .as_mut()
                .map(|it| it.limits().take(&booking, now));
            believed = believed.max(
                ticket
                    .filter(|_| is_believed(&booking.status))
                    .unwrap_or_default(),
            );
            if is_due && booking.status.basis() != Basis::Stated {
                self.share_findings(id, &booking.status, now);
            }
        }
        if self.scopes[id].watched_until > now {
            self.tell_soon(id, now + TOLD_WITHIN);
        }
        believed
    }

    pub(super) fn return_tickets(&mut self, id: WaiterId, now: Moment) {
        let waiter = &self.lines[id];
        let (scope, traits, claim) = (
            waiter.place.scope,
            waiter.subject.traits,
            waiter.claim.clone(),
        );
        for booking in self.bookings(scope, &traits, &claim, now) {
            self.supply
                .iter_mut()
                .for_each(|it| it.limits().give_back(&booking, now));
        }
    }

    /// Charges a scope's stated rates of `unit` this much `more`, or refunds them.
    pub(super) fn correct_shared(&mut self, id: ScopeId, unit: Unit, more: i64, now: Moment) {
        let (scope, alias) = (
            self.scopes[id].scope,
            self.store(id).map(|(_, alias)| alias),
        );
        let is_it = |it: &Status| is_ticketed(it) && it.figure().is_some_and(|it| it.unit == unit);
        for status in Vec::from_iter(self.stated_statuses(id, now).filter(is_it)) {
            let booking = Booking {
                scope,
                alias,
                status,
                amount: 0,
            };
            self.supply
                .iter_mut()
                .for_each(|it| it.limits().correct(&booking, more, now));
        }
    }
}

/// A limit on all accounts together may be one for each machine's address, so it is left to each process.
fn is_ticketed(status: &Status) -> bool {
    status.breadth.is_one_account() && status.figure().is_some_and(|it| it.is_firm)
}

fn is_believed(status: &Status) -> bool {
    status.figure().is_some_and(|it| it.confidence.is_some())
}
