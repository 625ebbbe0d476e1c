//! The waiting calls, and the lines that they stand in.
//!
//! A call starts in its scope's line. If what holds it covers only part of that line, such as one
//! route, it steps aside into a line for that part, so that it does not hold up the calls behind it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::{Index, IndexMut};
use std::task::Waker;

use slab::Slab;

use super::admission::{Claim, Place, Subject};
use super::schedule::{Slot, Station};
use super::scopes::ScopeId;
use super::turn::{Neglect, Turn};
use crate::limit::{Breadth, Breadths, Census, Group, Moment, Stamp, Traits};
use crate::{Priority, StopReason};

/// An empty table is shrunk if it is larger, so that one huge batch does not keep its memory.
const KEPT_CAPACITY: usize = 1024;

/// How far into a line a better call to send than the first is looked for.
const SEARCHED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WaiterId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LineId(u32);

impl LineId {
    pub(super) const FIRST: Self = Self(0);
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Standing {
    Waiting,
    /// A permit is taken in its name.
    Granted(Stamp),
    /// It did not collect its permit, and returns to its place when it is next polled.
    Lapsed,
    /// In line again after a lapse. It would be as late for another permit, so it is called for.
    Tardy,
    /// Tardy, and woken to take its permit in person. The queue waits for it until this time.
    Called(Moment),
    /// It is turned away when it is next polled.
    Refused(StopReason),
}

#[derive(Debug)]
pub(super) struct Waiter {
    pub(super) subject: Subject,
    pub(super) claim: Claim,
    pub(super) place: Place,
    /// When this wait began.
    pub(super) since: Moment,
    pub(super) standing: Standing,
    pub(super) waker: Option<Waker>,
    pub(super) line: Option<LineId>,
}

#[derive(Debug)]
pub(super) struct Line {
    pub(super) scope: ScopeId,
    pub(super) group: Group,
    members: BTreeSet<(Turn, WaiterId)>,
    census: Census,
    /// Of its low and its normal calls.
    pub(super) neglect: [Neglect; 2],
    pub(super) slot: Slot,
    /// The station that let it go. The next line there is woken when this one has had its chance.
    pub(super) woken_from: Option<Station>,
    /// No member's stated deadline is earlier.
    pub(super) first_deadline: Moment,
    /// Whether a member may have stated none.
    pub(super) has_unstated: bool,
}

impl Line {
    pub(super) fn first(&self) -> Option<(Turn, WaiterId)> {
        self.members.first().copied()
    }

    /// Its members of one priority, side calls apart.
    pub(super) fn of(&self, priority: Priority) -> impl DoubleEndedIterator<Item = WaiterId> {
        let start = |priority| (Turn::first_of(priority), WaiterId(0));
        let end = priority.lower().last().map(start);
        let range = (Included(start(priority)), end.map_or(Unbounded, Excluded));
        self.members.range(range).map(|(_, id)| *id)
    }

    pub(super) fn members(&self) -> impl DoubleEndedIterator<Item = WaiterId> + Clone {
        self.members.iter().map(|(_, id)| *id)
    }

    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    pub(super) fn note_deadline(&mut self, claim: &Claim) {
        let deadline = claim.deadline.or(Moment::NEVER);
        self.first_deadline = self.first_deadline.min(deadline);
        self.has_unstated |= claim.deadline == super::Deadline::Unstated;
    }
}

#[derive(Debug, Default)]
pub(super) struct Lines {
    waiters: Slab<Waiter>,
    lines: Slab<Line>,
    ids: BTreeMap<(ScopeId, Group), LineId>,
    breadths: Breadths,
    /// The lines that have calls of each priority.
    by_priority: BTreeSet<(Priority, LineId)>,
}

impl Lines {
    /// The number of waiters, in line or not.
    #[inline]
    pub(super) fn waiting(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn add(&mut self, waiter: Waiter) -> WaiterId {
        // The queue turns calls away before this could overflow.
        WaiterId(self.waiters.insert(waiter) as u32)
    }

    /// The waker of some waiter, and most likely of a recent one.
    pub(super) fn take_a_waker(&mut self) -> Option<Waker> {
        self.waiters
            .iter_mut()
            .rev()
            .find_map(|(_, it)| it.waker.take())
    }

    /// Forgets a waiter that is in no line.
    pub(super) fn remove(&mut self, id: WaiterId) -> Waiter {
        let waiter = self.waiters.remove(id.0 as usize);
        if self.waiters.is_empty() && self.waiters.capacity() > KEPT_CAPACITY {
            self.waiters = Slab::new();
        }
        waiter
    }

    /// The waiter that had `turn`, if it is still here. Its id may since have gone to another.
    pub(super) fn get(&self, id: WaiterId, turn: Turn) -> Option<&Waiter> {
        self.waiters
            .get(id.0 as usize)
            .filter(|waiter| waiter.place.turn.arrival == turn.arrival)
    }

    /// Puts a waiter in the narrowest line that it belongs in.
    pub(super) fn join(&mut self, id: WaiterId) -> LineId {
        let waiter = &self[id];
        let groups = self.breadths.groups_of(&waiter.subject.traits);
        let existing = groups.filter(|group| self.ids.contains_key(&(waiter.place.scope, *group)));
        self.join_at(id, existing.last().map_or(Breadth::ACCOUNT, Group::breadth))
    }

    pub(super) fn join_at(&mut self, id: WaiterId, breadth: Breadth) -> LineId {
        let waiter = &mut self.waiters[id.0 as usize];
        let (scope, group) = (waiter.place.scope, waiter.subject.traits.group(breadth));
        self.breadths.insert(breadth);
        let line_id = *self.ids.entry((scope, group)).or_insert_with(|| {
            LineId(self.lines.insert(Line {
                scope,
                group,
                members: BTreeSet::new(),
                census: Census::default(),
                neglect: Default::default(),
                slot: Slot::Nowhere,
                woken_from: None,
                first_deadline: Moment::NEVER,
                has_unstated: false,
            }) as u32)
        });
        let line = &mut self.lines[line_id.0 as usize];
        line.members.insert((waiter.place.turn, id));
        let priority = waiter.place.turn.priority();
        if line.census.add(priority) == 1 {
            self.by_priority.insert((priority, line_id));
        }
        line.note_deadline(&waiter.claim);
        waiter.line = Some(line_id);
        line_id
    }

    /// Takes a waiter out of its line, which must then be filed again.
    pub(super) fn step_out(&mut self, id: WaiterId) -> Option<LineId> {
        let (line, turn) = (self[id].line.take()?, self[id].place.turn);
        self[line].members.remove(&(turn, id));
        if self[line].census.remove(turn.priority()) == 0 {
            self.by_priority.remove(&(turn.priority(), line));
        }
        Some(line)
    }

    pub(super) fn close(&mut self, id: LineId) {
        let line = self.lines.remove(id.0 as usize);
        self.ids.remove(&(line.scope, line.group));
        if self.lines.is_empty() {
            self.breadths = Breadths::default();
            if self.lines.capacity() > KEPT_CAPACITY {
                self.lines = Slab::new();
            }
        }
    }

    pub(super) fn is_open(&self, id: LineId) -> bool {
        self.lines.contains(id.0 as usize)
    }

    /// The first members of a line that have one priority, and the newest of those, each with its traits
    /// and its attempts left.
    pub(super) fn foremost(
        &self,
        id: LineId,
        priority: Priority,
    ) -> impl Iterator<Item = (WaiterId, &Traits, u32)> {
        let is_alike = move |it: &WaiterId| self[*it].place.turn.priority() == priority;
        let first = self[id].members().take(SEARCHED).take_while(is_alike);
        let foremost = first.chain(self[id].of(priority).next_back());
        foremost.map(|id| (id, &self[id].subject.traits, self[id].claim.attempts_left))
    }

    /// The last call in some line, of the lowest priority that is `below` this one.
    pub(super) fn least(&self, below: Priority) -> Option<WaiterId> {
        let mut lines = self.by_priority.range(..(below, LineId::FIRST));
        lines.find_map(|(priority, line)| self[*line].of(*priority).next_back())
    }

    pub(super) fn waiters(&self) -> impl Iterator<Item = (WaiterId, &Waiter)> {
        (self.waiters.iter()).map(|(key, waiter)| (WaiterId(key as u32), waiter))
    }

    pub(super) fn of_scope(&self, scope: ScopeId) -> Vec<LineId> {
        let lines = self.ids.range((scope, Group::ALL)..);
        lines
            .take_while(|((other, _), _)| *other == scope)
            .map(|(_, id)| *id)
            .collect()
    }

    pub(super) fn all(&self) -> Vec<LineId> {
        self.ids.values().copied().collect()
    }
}

macro_rules! index {
    ($($id:ty => $field:ident: $item:ty),*) => {$(
        impl Index<$id> for Lines {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$field[id.0 as usize]
            }
        }

        impl IndexMut<$id> for Lines {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$field[id.0 as usize]
            }
        }
    )*};
}

index!(WaiterId => waiters: Waiter, LineId => lines: Line);
