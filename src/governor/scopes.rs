//! The table of scopes and their origins, which forgets idle ones and bounds their memory.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use foldhash::HashMap;
use slab::Slab;

use super::captions::Title;
use super::heritage::Heritage;
use super::origin::Origin;
use super::settings::Settings;
use super::turn::Tick;
use crate::limit::{Basis, Census, Gate, Meters, Moment, Number, ScopeKey};

/// How many idle scopes, the most recently used, outlive a sweep with what they have learned.
const KEPT_IDLE: usize = 8192;

/// How many paused scopes do. A server that hands out links to new hosts, and pauses each, must not
/// be able to fill our memory. Forgetting a pause costs one more rejection.
const KEPT_PAUSED: usize = 50_000;

/// The most that all origins' logs, limits and pauses may take, before the least recently used go.
const MOST_BYTES: usize = 40 << 20;

/// With no learner, the calls that a pause held back are released over at most this long,
const RELEASE_SPAN: Duration = Duration::from_secs(1);
/// and at most this far apart.
const RELEASE_GAP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ScopeId(u32);

impl ScopeId {
    pub(super) const FIRST: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct OriginId(u32);

#[derive(Debug)]
pub(super) struct ScopeState {
    pub(super) scope: ScopeKey,
    pub(super) origin: OriginId,
    /// The limits that are stated for each scope.
    pub(super) meters: Meters,
    /// The calls and the fits that name it.
    pub(super) users: u32,
    pub(super) waiting: Census,
    /// When a waiter of its own was last granted a permit.
    pub(super) served: Tick,
    /// How many have been. The counts wrap around.
    pub(super) grants: Census,
    /// `None` until it has something to show.
    pub(super) title: Option<Title>,
    /// Other processes are told of its attempts until this time, and have been up to this one.
    pub(super) watched_until: Moment,
    pub(super) told_up_to: Number,
    /// When an attempt last started.
    pub(super) moved_at: Moment,
    /// The latest end of any wait that the server has asked of its requests.
    pub(super) paused_until: Moment,
    /// The throttles whose bodies are being read, and how long the scope waits for them.
    readers: u32,
    read_by: Moment,
    next_release: Moment,
}

impl ScopeState {
    #[inline]
    pub(super) fn gate(&self, now: Moment) -> Gate {
        Gate::at(self.read_by.max(self.next_release), now)
    }

    pub(super) fn is_reading(&self, now: Moment) -> bool {
        self.read_by > now
    }

    pub(super) fn begin_reading(&mut self, until: Moment) {
        (self.readers, self.read_by) = (self.readers + 1, self.read_by.max(until));
    }

    pub(super) fn end_reading(&mut self) {
        self.readers -= 1;
        if self.readers == 0 {
            self.read_by = Moment::START;
        }
    }

    /// Spreads out the calls that wait, if a pause has just ended.
    #[inline]
    pub(super) fn space_release(&mut self, now: Moment) {
        if self.paused_until > Moment::START {
            let left = (self.paused_until + RELEASE_SPAN) - now;
            let gap = left.checked_div(self.waiting.total()).unwrap_or_default();
            self.next_release = now + gap.min(RELEASE_GAP);
        }
    }
}

#[derive(Debug)]
struct OriginEntry {
    origin: Origin,
    /// Its heap, as last counted.
    bytes: usize,
}

#[derive(Debug, Default)]
pub(super) struct Scopes {
    scopes: Slab<ScopeState>,
    scope_ids: HashMap<ScopeKey, ScopeId>,
    origins: Slab<OriginEntry>,
    origin_ids: HashMap<u64, OriginId>,
    /// The number of scopes after the last sweep.
    survivors: usize,
    bytes: usize,
    pub(super) heritage: Heritage,
}

/// A scope that has only a name is an origin to itself.
fn origin_key(scope: ScopeKey) -> u64 {
    if scope.origin == 0 {
        scope.identity
    } else {
        scope.origin
    }
}

impl Scopes {
    #[inline]
    pub(super) fn find(&self, scope: ScopeKey) -> Option<ScopeId> {
        self.scope_ids.get(&scope).copied()
    }

    #[inline]
    pub(super) fn open(&mut self, scope: ScopeKey, settings: &Settings, now: Moment) -> ScopeId {
        self.find(scope)
            .unwrap_or_else(|| self.insert(scope, settings, now))
    }

    #[cold]
    fn insert(&mut self, scope: ScopeKey, settings: &Settings, now: Moment) -> ScopeId {
        // Sweeping after growth in proportion costs constant time for each scope.
        if self.scopes.len() >= (KEPT_IDLE / 4 * 7).max(self.survivors + self.survivors / 8) {
            self.sweep(now);
        }
        let origin = *self.origin_ids.entry(origin_key(scope)).or_insert_with(|| {
            let origin = Origin::new(settings, now);
            OriginId(self.origins.insert(OriginEntry { origin, bytes: 0 }) as u32)
        });
        self[origin].scopes += 1;
        let id = ScopeId(self.scopes.insert(ScopeState {
            scope,
            origin,
            meters: Meters::new(&settings.per_scope),
            users: 0,
            waiting: Census::default(),
            served: Tick::default(),
            grants: Census::default(),
            title: None,
            watched_until: Moment::START,
            told_up_to: Number::default(),
            moved_at: now,
            paused_until: Moment::START,
            readers: 0,
            read_by: Moment::START,
            next_release: Moment::START,
        }) as u32);
        self.scope_ids.insert(scope, id);
        if !self.heritage.is_empty() {
            self.inherit(id, settings, now);
        }
        id
    }

    fn inherit(&mut self, id: ScopeId, settings: &Settings, now: Moment) {
        let statuses = self.heritage.claim(self[id].scope, self.neighbours(id));
        let (state, origin) = self.with_origin(id);
        for status in &statuses {
            match status.figure().map(|it| it.basis) {
                Some(Basis::Stated) => state.meters.inherit(status, now),
                Some(_) => origin.inherit(status, settings, now),
                None => {
                    origin.inherit(status, settings, now);
                    state.paused_until = state.paused_until.max(status.full_at);
                }
            }
        }
    }

    fn sweep(&mut self, now: Moment) {
        let (mut idle, mut paused) = (Vec::new(), Vec::new());
        let is_unused = |state: &ScopeState| state.users == 0 && state.meters.is_at_rest(now);
        for (key, state) in self.scopes.iter().filter(|(_, state)| is_unused(state)) {
            let kind = if state.paused_until > now {
                &mut paused
            } else {
                &mut idle
            };
            kind.push((state.moved_at, key));
        }
        for (mut scopes, kept) in [(idle, KEPT_IDLE), (paused, KEPT_PAUSED)] {
            let excess = scopes.len().saturating_sub(kept);
            if excess > 0 {
                for (_, key) in scopes.select_nth_unstable(excess).0 {
                    self.remove(*key);
                }
            }
        }
        self.survivors = self.scopes.len();
    }

    fn remove(&mut self, key: usize) {
        let ScopeState { scope, origin, .. } = self.scopes.remove(key);
        self.scope_ids.remove(&scope);
        self[origin].scopes -= 1;
        if self[origin].scopes == 0 {
            self.origin_ids.remove(&origin_key(scope));
            self.bytes -= self.origins.remove(origin.0 as usize).bytes;
        }
    }

    /// Must follow anything that could make an origin grow.
    #[inline]
    pub(super) fn recount(&mut self, id: OriginId) {
        self.bytes = self.origins[id.0 as usize].recount(self.bytes);
        if self.bytes > MOST_BYTES {
            self.shed();
        }
    }

    /// Frees a quarter of the memory: logs first, and if that is not enough, limits and pauses.
    #[cold]
    fn shed(&mut self) {
        let mut oldest_first: Vec<_> = self
            .origins
            .iter()
            .map(|(key, it)| (it.origin.moved_at, key))
            .collect();
        oldest_first.sort_unstable();
        for free in [Origin::forget_log, |origin: &mut Origin| {
            origin.resume(None)
        }] {
            for (_, key) in &oldest_first {
                if self.bytes > MOST_BYTES / 4 * 3 {
                    free(&mut self.origins[*key].origin);
                    self.bytes = self.origins[*key].recount(self.bytes);
                }
            }
        }
    }

    #[inline]
    pub(super) fn with_origin(&mut self, id: ScopeId) -> (&mut ScopeState, &mut Origin) {
        let state = &mut self.scopes[id.0 as usize];
        let origin = &mut self.origins[state.origin.0 as usize].origin;
        (state, origin)
    }

    #[inline]
    pub(super) fn origin_of(&self, id: ScopeId) -> &Origin {
        &self[self[id].origin]
    }

    /// How many scopes here have the same origin, by the hash that other processes know it by.
    pub(super) fn neighbours(&self, id: ScopeId) -> usize {
        match self[id].scope.origin {
            0 => self.len(),
            _ => self.origin_of(id).scopes,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.scopes.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ScopeId, &ScopeState)> {
        self.scopes
            .iter()
            .map(|(key, state)| (ScopeId(key as u32), state))
    }

    pub(super) fn states(&mut self) -> impl Iterator<Item = &mut ScopeState> {
        self.scopes.iter_mut().map(|(_, state)| state)
    }

    pub(super) fn origins(&mut self) -> impl Iterator<Item = &mut Origin> {
        self.origins.iter_mut().map(|(_, entry)| &mut entry.origin)
    }
}

impl OriginEntry {
    /// Counts its heap anew, and returns `total` with the change.
    #[inline]
    fn recount(&mut self, total: usize) -> usize {
        let bytes = self.origin.heap_bytes();
        total + bytes - std::mem::replace(&mut self.bytes, bytes)
    }
}

impl Index<ScopeId> for Scopes {
    type Output = ScopeState;

    #[inline]
    fn index(&self, id: ScopeId) -> &ScopeState {
        &self.scopes[id.0 as usize]
    }
}

impl IndexMut<ScopeId> for Scopes {
    #[inline]
    fn index_mut(&mut self, id: ScopeId) -> &mut ScopeState {
        &mut self.scopes[id.0 as usize]
    }
}

impl Index<OriginId> for Scopes {
    type Output = Origin;

    #[inline]
    fn index(&self, id: OriginId) -> &Origin {
        &self.origins[id.0 as usize].origin
    }
}

impl IndexMut<OriginId> for Scopes {
    #[inline]
    fn index_mut(&mut self, id: OriginId) -> &mut Origin {
        &mut self.origins[id.0 as usize].origin
    }
}
