//! The pauses that the fleet shares.
//!
//! Whoever can tell from the store that a credential is paused can also test guesses at it. So a
//! pause is stored under a short tag, a few bits of its scope's hash, and under the whole hash only
//! if the credential is too random to guess. A short tag matches other scopes by chance, and is
//! obeyed only where that is unlikely.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;
use std::{fmt, mem};

use foldhash::{HashMap, HashSet};

use super::clock::{StoreClock, StoreTime};
use super::wire::{PauseAsk, PauseNews};
use crate::governor::supply::SharedPauses;
use crate::limit::{Alias, Group, Moment, ScopeKey, Strength};

/// The most pauses that are kept.
const KEPT_PAUSED: usize = 50_000;

/// What the store is told of a scope: its origin, and the hash of its identity or the start of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Tag {
    origin: u64,
    identity: u64,
}

impl Tag {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (origin, identity) = text.split_once('-')?;
        Some(Self {
            origin: u64::from_str_radix(origin, 16).ok()?,
            identity: u64::from_str_radix(identity, 16).ok()?,
        })
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{:x}", self.origin, self.identity)
    }
}

/// The end of each pause that changed, or `None` where it was lifted.
type Changes = HashMap<Tag, Option<Moment>>;

fn whole(scope: ScopeKey) -> Tag {
    Tag {
        origin: scope.origin,
        identity: scope.identity,
    }
}

#[derive(Debug, Default)]
pub(crate) struct Pauses {
    bits: u32,
    kept_for: Duration,
    in_force: BTreeMap<Tag, Moment>,
    /// The whole tags in force that this process knows, and that the store must never be told.
    private: HashSet<Tag>,
    /// What the store has yet to be told.
    unsent: Changes,
    /// What the queue has yet to be told.
    news: Changes,
    lift_all: bool,
    cursor: StoreTime,
}

impl Pauses {
    pub(super) fn new(bits: u32, kept_for: Duration) -> Self {
        Self {
            bits,
            kept_for,
            ..Self::default()
        }
    }

    fn short(&self, scope: ScopeKey) -> Tag {
        Tag {
            origin: scope.origin,
            identity: scope.cut_to(self.bits).identity,
        }
    }

    fn largest_short(&self) -> u64 {
        u64::MAX.unbounded_shr(u64::BITS - self.bits)
    }

    fn in_force_among(&self, origin: u64, first: u64, last: u64) -> impl Iterator<Item = &Tag> {
        let tag = |identity| Tag { origin, identity };
        self.in_force
            .range(tag(first)..=tag(last))
            .map(|(tag, _)| tag)
    }

    /// Whether a whole tag shows that the short tag of `scope` is another's.
    fn is_explained(&self, scope: ScopeKey) -> bool {
        let rest = u64::MAX.unbounded_shr(self.bits);
        let mut alike =
            self.in_force_among(scope.origin, scope.identity & !rest, scope.identity | rest);
        alike.any(|tag| tag.identity > self.largest_short() && tag.identity != scope.identity)
    }

    /// The end of the pause on `scope`, which is one of `scopes` at its origin in this process.
    fn scope_until(&self, scope: ScopeKey, scopes: usize) -> Moment {
        let by_short_tag = || {
            let until = self.in_force.get(&self.short(scope))?;
            let most = Alias::uncrowded(self.bits) / scopes.max(1) as u64;
            let mut tags = self.in_force_among(scope.origin, 0, self.largest_short());
            let is_crowded = most < self.in_force.len() as u64 && tags.nth(most as usize).is_some();
            (!is_crowded && !self.is_explained(scope)).then_some(until)
        };
        let until = self.in_force.get(&whole(scope)).max(by_short_tag());
        until.copied().unwrap_or_default()
    }

    /// Whether `news` lifts the pause on `scope`.
    fn is_lifted(&self, scope: ScopeKey, news: &Changes) -> bool {
        let lifted = |tag| news.get(&tag) == Some(&None);
        let is_known_apart =
            self.in_force.contains_key(&whole(scope)) && !self.private.contains(&whole(scope));
        lifted(whole(scope)) || (lifted(self.short(scope)) && !is_known_apart)
    }

    /// The tags by which the store may know `scope`. Version 0.1 reads only the short one.
    fn public_tags(&self, scope: ScopeKey) -> impl Iterator<Item = Tag> + use<> {
        let whole = (scope.strength == Strength::Random).then(|| whole(scope));
        whole.into_iter().chain([self.short(scope)])
    }

    fn publish_scope(&mut self, scope: ScopeKey, until: Moment, now: Moment) {
        if until
            <= self
                .in_force
                .get(&whole(scope))
                .map_or(now, |known| now.max(*known))
        {
            return;
        }
        for tag in self.public_tags(scope) {
            let known = self.in_force.entry(tag).or_default();
            *known = until.max(*known);
            self.unsent.insert(tag, Some(*known));
        }
        self.in_force.insert(whole(scope), until);
        if !self.public_tags(scope).any(|tag| tag == whole(scope)) {
            self.private.insert(whole(scope));
        }
    }

    /// The tag of a part of a scope. Inverting the origin keeps such tags apart from the rest.
    fn part(&self, scope: ScopeKey, part: Group) -> Tag {
        let account = match scope.strength {
            Strength::Random => whole(scope),
            Strength::Guessable => self.short(scope),
        };
        Tag {
            origin: !scope.origin,
            identity: account.identity ^ part.key(),
        }
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.lift_all || !self.unsent.is_empty()
    }

    /// Without a `clock` the store may not be listening, and is told nothing.
    pub(super) fn ask(&mut self, clock: Option<StoreClock>, now: Moment) -> PauseAsk {
        self.in_force.retain(|_, until| *until > now);
        self.unsent
            .retain(|_, until| until.is_none_or(|until| until > now));
        self.forget_excess();
        self.private.retain(|tag| self.in_force.contains_key(tag));
        let mut ask = PauseAsk {
            cursor: self.cursor,
            kept_for: self.kept_for,
            ..PauseAsk::default()
        };
        if let Some(clock) = clock {
            let change =
                |(tag, until): (Tag, Option<Moment>)| (tag, until.map(|at| clock.time(at)));
            ask.lift_all = mem::take(&mut self.lift_all);
            ask.changes = self.unsent.drain().map(change).collect();
            // Whole tags first, so that nobody reads a short one without its explanation.
            ask.changes
                .sort_unstable_by_key(|(tag, _)| Reverse(tag.identity));
        }
        ask
    }

    /// Bounds the table. The longest pauses go, or absurd ones would fill it for good.
    fn forget_excess(&mut self) {
        if self.in_force.len() > KEPT_PAUSED {
            let mut ends: Vec<_> = self.in_force.values().copied().collect();
            let (_, &mut too_late, _) = ends.select_nth_unstable(KEPT_PAUSED / 2);
            self.in_force.retain(|_, until| *until < too_late);
            self.unsent
                .retain(|_, until| until.is_none_or(|until| until < too_late));
        }
    }

    /// Keeps the lifts of an ask that may not have arrived. Its pauses are still in force.
    pub(super) fn resend_lifts(&mut self, ask: &PauseAsk) {
        self.lift_all |= ask.lift_all;
        for (tag, _) in ask.changes.iter().filter(|(_, until)| until.is_none()) {
            self.unsent.entry(*tag).or_insert(None);
        }
    }

    /// Tells every pause again, to a store that may have missed or lost them.
    pub(super) fn resend_all(&mut self) {
        let in_force = self
            .in_force
            .iter()
            .filter(|(tag, _)| !self.private.contains(tag));
        self.unsent
            .extend(in_force.map(|(tag, until)| (*tag, Some(*until))));
    }

    pub(super) fn settle(&mut self, news: &[PauseNews], clock: StoreClock, now: Moment) {
        for item in news {
            self.cursor = item.written;
            let until = item.until.map(|until| clock.moment(until));
            let known = self.in_force.get(&item.tag).copied();
            let unsent = self.unsent.get(&item.tag);
            // What this process has done since is the later word.
            match until {
                Some(_) if self.lift_all || unsent == Some(&None) => continue,
                Some(until) if until > known.unwrap_or(now) => {
                    self.in_force.insert(item.tag, until)
                }
                None if known.is_some() && unsent.is_none() => self.in_force.remove(&item.tag),
                _ => continue,
            };
            self.news.insert(item.tag, until);
        }
    }
}

impl SharedPauses for Pauses {
    fn is_empty(&self) -> bool {
        self.in_force.is_empty()
    }

    fn until(&self, scope: ScopeKey, part: Option<Group>, neighbours: usize) -> Moment {
        let Some(part) = part else {
            return self.scope_until(scope, neighbours);
        };
        let is_sure =
            scope.strength == Strength::Random || neighbours as u64 <= Alias::uncrowded(self.bits);
        let until = self
            .in_force
            .get(&self.part(scope, part))
            .filter(|_| is_sure);
        until.copied().unwrap_or_default()
    }

    fn publish(&mut self, scope: ScopeKey, part: Option<Group>, until: Moment, now: Moment) {
        let Some(tag) = part.map(|part| self.part(scope, part)) else {
            return self.publish_scope(scope, until, now);
        };
        if until > self.in_force.get(&tag).map_or(now, |known| now.max(*known)) {
            self.in_force.insert(tag, until);
            self.unsent.insert(tag, Some(until));
        }
    }

    fn forget(&mut self, scope: ScopeKey, part: Option<Group>) {
        let tags = part.map_or([whole(scope), self.short(scope)], |part| {
            [self.part(scope, part); 2]
        });
        tags.iter().for_each(|tag| _ = self.in_force.remove(tag));
    }

    fn lift(&mut self, scope: Option<ScopeKey>) {
        let Some(scope) = scope else {
            self.in_force.clear();
            self.unsent.clear();
            return self.lift_all = true;
        };
        self.forget(scope, None);
        // A part's tag does not say whose it is. A process that has heard of one keeps its pause.
        let parts: Vec<_> = self
            .in_force_among(!scope.origin, 0, u64::MAX)
            .copied()
            .collect();
        for tag in self.public_tags(scope).chain(parts) {
            self.in_force.remove(&tag);
            self.unsent.insert(tag, None);
        }
    }

    fn take_news(&mut self, scopes: &mut dyn Iterator<Item = ScopeKey>) -> Option<Vec<ScopeKey>> {
        let news = Some(mem::take(&mut self.news)).filter(|news| !news.is_empty())?;
        let mut lifted = Vec::new();
        if news.values().any(Option::is_none) {
            lifted.extend(scopes.filter(|scope| self.is_lifted(*scope, &news)));
            lifted.iter().for_each(|scope| self.forget(*scope, None));
        }
        Some(lifted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What another process knows once it has read all that `writer` has to tell.
    fn told_by(writer: &mut Pauses) -> Pauses {
        let clock = StoreClock::set(None, StoreTime(1), Moment::START, Moment::START);
        writer.resend_all();
        let changes = writer.ask(Some(clock), Moment::START).changes.into_iter();
        let written = StoreTime(1);
        let news: Vec<_> = changes
            .map(|(tag, until)| PauseNews {
                tag,
                written,
                until,
            })
            .collect();
        let mut reader = Pauses::new(writer.bits, Duration::MAX);
        reader.settle(&news, clock, Moment::START);
        reader
    }

    #[test]
    fn no_bystander_is_paused_and_no_password_is_told_whole() {
        let end = Moment::START + Duration::from_mins(1);
        let random = |n: usize| ScopeKey::named(format!("k7Qx2Lm9Vb4Ts8Wd3Zh6{n}"));
        let weak = |n: usize| ScopeKey::named(format!("Tenant-with-password-{n}"));
        for (tenant, known_elsewhere) in [(random as fn(usize) -> ScopeKey, 200), (weak, 0)] {
            let mut writer = Pauses::new(12, Duration::MAX);
            (0..200).for_each(|n| writer.publish_scope(tenant(n), end, Moment::START));
            let reader = told_by(&mut writer);
            let paused = |pauses: &Pauses, tenants: std::ops::Range<usize>| {
                tenants
                    .filter(|n| pauses.scope_until(tenant(*n), 1) == end)
                    .count()
            };
            assert_eq!(
                (paused(&writer, 0..200), paused(&writer, 200..20_000)),
                (200, 0)
            );
            assert_eq!(
                (paused(&reader, 0..200), paused(&reader, 200..20_000)),
                (known_elsewhere, 0)
            );
            let whole_tags = reader.in_force.keys().filter(|tag| tag.identity >= 1 << 12);
            assert_eq!(whole_tags.count(), known_elsewhere);
        }
    }

    #[test]
    fn a_lone_password_is_paused_everywhere() {
        let (scope, end) = (
            ScopeKey::named("hunter2"),
            Moment::START + Duration::from_mins(1),
        );
        let mut writer = Pauses::new(12, Duration::MAX);
        writer.publish_scope(scope, end, Moment::START);
        assert_eq!(told_by(&mut writer).scope_until(scope, 3), end);
    }

    #[test]
    fn a_flood_of_absurd_pauses_is_bounded_and_displaces_no_short_one() {
        let mut pauses = Pauses::new(u64::BITS, Duration::MAX);
        let (short, end) = (
            ScopeKey::named("api"),
            Moment::START + Duration::from_secs(5),
        );
        pauses.publish_scope(short, end, Moment::START);
        for host in 0..KEPT_PAUSED {
            pauses.publish_scope(
                ScopeKey::named(host.to_string()),
                Moment::NEVER,
                Moment::START,
            );
        }
        pauses.ask(None, Moment::START);
        assert!(pauses.in_force.len().max(pauses.unsent.len()) <= KEPT_PAUSED);
        assert_eq!(pauses.scope_until(short, 1), end);
    }
}
