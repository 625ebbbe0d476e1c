//! Each account's own limits, as the fleet shares them: the [`Board`] and the [`Tickets`] together.

use std::time::Duration;

use super::board::Board;
use super::clock::StoreClock;
use super::tickets::Tickets;
use super::wire::{AccountsAnswer, AccountsAsk};
use crate::governor::supply::{Booking, Hearsay, SharedLimits};
use crate::limit::{Alias, Entry, Findings, Moment, Patience, ScopeKey, Ticket};

/// A correction is told this soon.
const CORRECTED_WITHIN: Duration = Duration::from_millis(30);

#[derive(Debug)]
pub(super) struct Accounts {
    bits: u32,
    board: Board,
    pub(super) tickets: Tickets,
    busy_peers: u32,
    call_by: Moment,
    /// When the ask that was last answered was sent.
    heard_at: Moment,
}

impl Accounts {
    /// `bits` are stored of a credential that could be guessed.
    pub(super) fn new(bits: u32, members: u32) -> Self {
        let mut tickets = Tickets::default();
        tickets.members = members;
        Self {
            bits,
            board: Board::new(),
            tickets,
            busy_peers: 0,
            call_by: Moment::NEVER,
            heard_at: Moment::START,
        }
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.board.has_findings() || self.tickets.has_unsent()
    }

    pub(super) fn due(&self) -> Moment {
        match self.tickets.is_urgent() || self.board.has_findings() {
            true => Moment::START,
            false if self.tickets.has_unsent() => {
                self.call_by.min(self.heard_at + CORRECTED_WITHIN)
            }
            false => self.call_by,
        }
    }

    pub(super) fn ask(
        &mut self,
        clock: Option<StoreClock>,
        lease: Duration,
        now: Moment,
    ) -> AccountsAsk {
        self.call_by = Moment::NEVER;
        AccountsAsk {
            boards: self.board.ask(clock, lease, now),
            orders: self.tickets.ask(now),
        }
    }

    pub(super) fn settle(
        &mut self,
        ask: &AccountsAsk,
        answer: &AccountsAnswer,
        clock: StoreClock,
        (sent, was_busy): (Moment, bool),
    ) {
        self.board.settle(&answer.boards, clock);
        self.tickets.is_cut_off = false;
        self.tickets.settle(&ask.orders, &answer.sales, clock);
        // What makes an idle process busy may well do the same to the rest.
        self.busy_peers = if was_busy {
            answer.busy_peers
        } else {
            self.tickets.members - 1
        };
        self.heard_at = sent;
    }
}

impl SharedLimits for Accounts {
    fn alias(&self, scope: ScopeKey, neighbours: usize) -> Option<Alias> {
        Some(scope.alias(self.bits))
            .filter(|it| it.bits == u64::BITS || neighbours as u64 <= Alias::uncrowded(it.bits))
    }

    fn has_peers(&self) -> bool {
        self.tickets.members > 1 && !self.tickets.is_cut_off
    }

    fn busy_peers(&self) -> u32 {
        self.busy_peers
    }

    fn call_by(&mut self, moment: Moment) {
        self.call_by = self.call_by.min(moment);
    }

    fn heard_at(&self) -> Moment {
        self.heard_at
    }

    fn tell_findings(&mut self, alias: Alias, findings: Findings) {
        self.board.tell_findings(alias, findings);
    }

    fn tell_attempts(&mut self, alias: Alias, attempts: Vec<Entry>) {
        self.board.tell_attempts(alias, attempts);
    }

    fn withdraw(&mut self, scope: Option<ScopeKey>) {
        self.board.withdraw(scope.map(|it| it.alias(self.bits)));
    }

    fn hear(&mut self, alias: Alias) -> Option<Hearsay> {
        self.board.hear(alias, self.heard_at)
    }

    fn take_mentioned(&mut self) -> Vec<Alias> {
        self.board.take_mentioned()
    }

    fn ticket(
        &mut self,
        booking: &Booking,
        waiting: usize,
        patience: Patience,
        now: Moment,
    ) -> Option<Ticket> {
        self.tickets.ticket(booking, waiting, patience, now)
    }

    fn is_booking(&self, scope: ScopeKey) -> bool {
        self.tickets.is_booking(scope)
    }

    fn take_ticketed(&mut self) -> Vec<ScopeKey> {
        self.tickets.take_settled()
    }

    fn take(&mut self, booking: &Booking, now: Moment) -> Ticket {
        self.tickets.take(booking, now)
    }

    fn give_back(&mut self, booking: &Booking, now: Moment) {
        self.tickets.give_back(booking, now);
    }

    fn void(&mut self, booking: &Booking) {
        self.tickets.void(booking);
    }

    fn correct(&mut self, booking: &Booking, more: i64, now: Moment) {
        self.tickets.correct(booking, more, now);
    }
}
