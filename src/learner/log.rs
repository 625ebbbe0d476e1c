//! A bounded log of one origin's attempts. Idle time adds nothing to it, and so teaches nothing.

use std::iter::repeat_n;
use std::time::Duration;

use super::thinning::{Suspects, thin};
use crate::limit::{Breadth, Entry, Fate, Group, Moment, Number, Sender, Size, Stamp, Traits};

/// The most entries that are kept, besides those of attempts in flight, and the most rejections.
const CAPACITY: usize = 2048;
const MOST_REJECTIONS: usize = 384;
/// About this many entries are told to other processes at a time.
const EXPORTED: usize = 32;
/// Acceptances that are this close together are merged at once.
const TICK: Duration = Duration::from_micros(200);

impl Entry {
    pub(crate) fn is_rejected(&self) -> bool {
        matches!(self.fate, Fate::Rejected(_))
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.fate == Fate::InFlight
    }
}

#[derive(Debug, Default)]
pub(super) struct Log {
    pub(super) entries: Vec<Entry>,
    /// The length after the last thinning, which attempts in flight may have kept high.
    thinned_to: usize,
}

impl Log {
    #[inline]
    pub(super) fn push(&mut self, Stamp { number, sent }: Stamp, traits: &Traits) {
        self.make_room(sent);
        self.entries.push(Entry {
            number,
            first_sent: sent,
            sent,
            answered: Moment::NEVER,
            count: 1,
            traits: *traits,
            fate: Fate::InFlight,
            sender: Sender::Us,
        });
    }

    /// Puts the attempts of other processes in their places.
    pub(super) fn merge(&mut self, attempts: impl Iterator<Item = Entry>, now: Moment) {
        for mut entry in attempts {
            // The numbers from now on are for our own attempts.
            entry.sent = entry.sent.min(now - TICK);
            (entry.number, entry.first_sent) =
                (Number::at(entry.sent), entry.first_sent.min(entry.sent));
            let mut at = self.entries.partition_point(|it| it.number < entry.number);
            while self
                .entries
                .get(at)
                .is_some_and(|it| it.number == entry.number)
            {
                (entry.number, at) = (entry.number.successor(), at + 1);
            }
            self.make_room(now);
            let at = self.entries.partition_point(|it| it.number < entry.number);
            self.entries.insert(at, entry);
        }
    }

    /// Our own attempts of an `account` after `cursor`, which moves past them. They end before the first
    /// that is in flight and was sent after `young`, since that may yet be rejected.
    pub(super) fn export(
        &self,
        account: Group,
        cursor: &mut Number,
        young: Moment,
        now: Moment,
    ) -> Vec<Entry> {
        let start = self.entries.partition_point(|it| it.number <= *cursor);
        let own = self.entries[start..]
            .iter()
            .filter(|it| it.sender == Sender::Us && account.covers(&it.traits));
        let mut entries = Vec::from_iter(
            own.take_while(|it| !it.is_in_flight() || it.sent <= young)
                .copied(),
        );
        *cursor = entries.last().map_or(*cursor, |it| it.number);
        for entry in entries.iter_mut().filter(|it| it.is_in_flight()) {
            (entry.fate, entry.answered) = (Fate::Accepted, now);
        }
        thin(
            &mut entries,
            EXPORTED,
            Breadth::ROUTE,
            &Suspects::default(),
            now,
        );
        entries.split_off(entries.len().saturating_sub(8 * EXPORTED))
    }

    #[inline]
    fn make_room(&mut self, now: Moment) {
        if self.entries.len() >= CAPACITY.max(self.thinned_to / 3 * 4) {
            self.shrink(CAPACITY / 4 * 3, now);
        } else if self.entries.capacity() == 0 {
            // Most of a crawler's hosts are asked once.
            self.entries.reserve_exact(1);
        }
    }

    /// Leaves no more than `room` entries, but for those of attempts in flight.
    #[cold]
    pub(super) fn shrink(&mut self, room: usize, now: Moment) {
        let entries = &mut self.entries;
        let rejections = entries.iter().filter(|it| it.is_rejected()).count();
        forget(entries, rejections, MOST_REJECTIONS, Entry::is_rejected);
        let room = room + entries.iter().filter(|it| it.is_in_flight()).count();
        let suspects = Suspects::among(entries);
        thin(entries, room, Breadth::ROUTE, &suspects, now);
        forget(entries, entries.len(), room, |it| !it.is_in_flight());
        entries.shrink_to(room.max(entries.len()) / 3 * 4);
        self.thinned_to = entries.len();
    }

    #[inline]
    pub(super) fn position(&self, number: Number) -> Option<usize> {
        match self.entries.last()?.number == number {
            true => Some(self.entries.len() - 1),
            false => (self.entries.binary_search_by_key(&number, |it| it.number)).ok(),
        }
    }

    #[inline]
    pub(super) fn settle(&mut self, number: Number, fate: Fate, now: Moment) {
        if let Some(at) = self.position(number) {
            (self.entries[at].fate, self.entries[at].answered) = (fate, now);
        }
        if let [.., earlier, last] = &mut self.entries[..]
            && [earlier.fate, last.fate] == [Fate::Accepted; 2]
            && (earlier.traits, earlier.sender) == (last.traits, last.sender)
            && (earlier.sent < last.sent && last.sent < earlier.first_sent + TICK)
        {
            last.absorb(earlier);
            *earlier = *last;
            self.entries.pop();
        }
    }

    /// A group's attempts that the server has counted, or may yet, from `number` on.
    pub(super) fn counted_since(
        &self,
        number: Number,
        group: Group,
    ) -> impl Iterator<Item = (Stamp, Size)> {
        let since = self.entries[self.position(number).unwrap_or(0)..].iter();
        let counted = since.filter(move |it| {
            it.sender == Sender::Us && !it.is_rejected() && group.covers(&it.traits)
        });
        counted.flat_map(|it| {
            let (number, sent) = (it.number, it.sent);
            repeat_n(
                (Stamp { number, sent }, it.traits.size()),
                it.count as usize,
            )
        })
    }

    pub(super) fn remove(&mut self, number: Number) {
        _ = self.position(number).map(|at| self.entries.remove(at));
    }
}

/// Forgets the oldest entries of a `kind`, to bring a `count` down to `most`.
fn forget(entries: &mut Vec<Entry>, count: usize, most: usize, kind: fn(&Entry) -> bool) {
    let mut excess = 0..count.saturating_sub(most);
    entries.retain(|entry| !kind(entry) || excess.next().is_none());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::ScopeKey;

    #[test]
    fn a_long_log_keeps_its_size_its_rejections_and_its_count() {
        let (mut log, mut number) = (Log::default(), Number::default());
        let traits = Traits::of_account(ScopeKey::named("account"));
        for attempt in 0..100_000 {
            let sent = Moment::START + TICK * 50 * attempt;
            let number = number.next(sent);
            log.push(Stamp { number, sent }, &traits);
            let is_rejected = attempt % 5000 == 0;
            let fate = if is_rejected {
                Fate::Rejected(None)
            } else {
                Fate::Accepted
            };
            log.settle(number, fate, sent + TICK);
            assert!(log.entries.len() <= CAPACITY);
        }
        assert_eq!(log.entries.iter().filter(|it| it.is_rejected()).count(), 20);
        assert_eq!(log.entries.iter().map(|it| it.count).sum::<u32>(), 100_000);
    }
}
