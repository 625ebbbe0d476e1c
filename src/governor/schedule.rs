//! Which line is served next, and what each of the others waits for.

use std::collections::BTreeSet;
use std::mem;

use foldhash::HashMap;

use super::lines::LineId;
use super::scopes::{OriginId, ScopeId};
use super::turn::{Tick, Turn};
use crate::Priority;
use crate::limit::{Breadths, Gate, Group, Moment, Traits};

/// An empty table keeps room for this many.
const KEPT_CAPACITY: usize = 64;

/// The limits and pauses of one group. Lines wait at it in order, and are woken one by one, so that
/// a token costs the same however many lines want it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Station(pub(super) OriginId, pub(super) Group);

/// Where a line stands in the [`Schedule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    Nowhere,
    /// Only the layer-wide limits hold back its first waiter.
    Ready(ScopeId, Turn),
    Parked(Station, Turn),
}

#[derive(Debug)]
struct Parked {
    lines: BTreeSet<(Turn, LineId)>,
    /// When the first is woken, if no answer does that sooner.
    due: Moment,
}

#[derive(Debug, Default)]
pub(super) struct Schedule {
    ready: BTreeSet<(ScopeId, Turn, LineId)>,
    /// The scopes that have a line ready, in the order that they are served, and each one's entry.
    rota: BTreeSet<(Turn, ScopeId)>,
    seats: HashMap<ScopeId, Turn>,
    stations: HashMap<Station, Parked>,
    breadths: Breadths,
    timed: BTreeSet<(Moment, OriginId, Group)>,
}

impl Schedule {
    /// Moves a line, whose scope was last `served` then.
    pub(super) fn refile(&mut self, line: LineId, slot: &mut Slot, new: Slot, served: Tick) {
        if *slot == new {
            return;
        }
        match new {
            Slot::Nowhere => {}
            Slot::Ready(scope, turn) => _ = self.ready.insert((scope, turn, line)),
            Slot::Parked(station, turn) => {
                let empty = || Parked {
                    lines: BTreeSet::new(),
                    due: Moment::NEVER,
                };
                self.stations
                    .entry(station)
                    .or_insert_with(empty)
                    .lines
                    .insert((turn, line));
                self.breadths.insert(station.1.breadth());
            }
        }
        let old = mem::replace(slot, new);
        match old {
            Slot::Nowhere => {}
            Slot::Ready(scope, turn) => _ = self.ready.remove(&(scope, turn, line)),
            Slot::Parked(station, turn) => self.unpark(station, (turn, line)),
        }
        if let (Slot::Ready(scope, _), _) | (_, Slot::Ready(scope, _)) = (old, new) {
            self.reseat(scope, served);
        }
    }

    /// Gives a scope the place in the rota that its first ready line has, if it was last `served` then.
    pub(super) fn reseat(&mut self, scope: ScopeId, served: Tick) {
        if let Some(old) = self.seats.remove(&scope) {
            self.rota.remove(&(old, scope));
        }
        let first = self.ready_of(scope).next();
        match first.map(|(turn, _)| turn.after(served)) {
            Some(turn) => {
                self.seats.insert(scope, turn);
                self.rota.insert((turn, scope));
            }
            None if self.rota.is_empty() => self.seats.shrink_to(KEPT_CAPACITY),
            None => {}
        }
    }

    fn ready_of(&self, scope: ScopeId) -> impl Iterator<Item = (Turn, LineId)> + Clone {
        let from = self.ready.range((scope, Turn::FIRST, LineId::FIRST)..);
        (from.take_while(move |it| it.0 == scope)).map(|(_, turn, line)| (*turn, *line))
    }

    /// The first lines of a `priority` that compete with a line of `scope` which came from `station`:
    /// in that scope, in the rota, and at that station.
    pub(super) fn rivals(
        &self,
        priority: Priority,
        scope: ScopeId,
        station: Option<Station>,
    ) -> [Option<LineId>; 3] {
        let from = Turn::first_of(priority);
        let own = self.ready.range((scope, from, LineId::FIRST)..).next();
        let other = self.rota.range((from, ScopeId::FIRST)..).next();
        let parked = station.and_then(|it| {
            self.stations
                .get(&it)?
                .lines
                .range((from, LineId::FIRST)..)
                .next()
        });
        [
            own.filter(|it| it.0 == scope).map(|it| it.2),
            other.and_then(|it| Some(self.ready_of(it.1).next()?.1)),
            parked.map(|it| it.1),
        ]
    }

    fn unpark(&mut self, station: Station, line: (Turn, LineId)) {
        let Some(parked) = self.stations.get_mut(&station) else {
            return;
        };
        parked.lines.remove(&line);
        if parked.lines.is_empty() {
            self.timed.remove(&(parked.due, station.0, station.1));
            self.stations.remove(&station);
        }
        if self.stations.is_empty() {
            self.breadths = Breadths::default();
            self.stations.shrink_to(KEPT_CAPACITY);
        }
    }

    /// Has a station woken when `gate` opens, unless it is due sooner.
    pub(super) fn wake_at(&mut self, station: Station, gate: Gate) {
        if let (Gate::At(due), Some(parked)) = (gate, self.stations.get_mut(&station))
            && due < parked.due
        {
            self.timed
                .remove(&(mem::replace(&mut parked.due, due), station.0, station.1));
            self.timed.insert((due, station.0, station.1));
        }
    }

    /// A station whose time has come.
    pub(super) fn take_due(&mut self, now: Moment) -> Option<Station> {
        self.timed.first().filter(|(due, ..)| *due <= now)?;
        let (_, origin, group) = self.timed.pop_first()?;
        self.stations.get_mut(&Station(origin, group))?.due = Moment::NEVER;
        Some(Station(origin, group))
    }

    pub(super) fn next_due(&self) -> Moment {
        self.timed.first().map_or(Moment::NEVER, |(due, ..)| *due)
    }

    pub(super) fn first_at(&self, station: Station) -> Option<LineId> {
        self.stations
            .get(&station)?
            .lines
            .first()
            .map(|(_, line)| *line)
    }

    /// The stations that an attempt's answer could open.
    pub(super) fn stations_of<'a>(
        &self,
        origin: OriginId,
        traits: &'a Traits,
    ) -> impl Iterator<Item = Station> + use<'a> {
        self.breadths
            .groups_of(traits)
            .map(move |group| Station(origin, group))
    }

    /// The ready lines, the next to be served first.
    #[inline]
    pub(super) fn ready(&self) -> impl Iterator<Item = LineId> + Clone {
        let lines = self.rota.iter().flat_map(|it| self.ready_of(it.1));
        lines.map(|(_, line)| line)
    }

    #[inline]
    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }
}
