//! What an earlier run knew, kept until a call is made in the scope that it is about.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::SnapshotEntry;
use crate::limit::{Alias, Basis, Moment, ScopeKey, Status, Strength};

/// A limit is not carried from snapshot to snapshot for longer than this, if no run has had a use for it.
const LONGEST_UNUSED: Duration = Duration::from_hours(7 * 24);

#[derive(Debug, Default)]
pub(super) struct Heritage {
    entries: BTreeMap<Alias, Vec<SnapshotEntry>>,
    /// When the entries' times count from.
    since: Moment,
    /// How many short aliases have a pause or a debt, which must not fall on another account by chance.
    binding: u64,
}

fn is_binding(status: &Status) -> bool {
    status.figure().is_none_or(|it| it.basis == Basis::Stated)
}

impl Heritage {
    /// Also returns what is about the whole layer.
    pub(super) fn new(entries: Vec<SnapshotEntry>, now: Moment) -> (Self, Vec<Status>) {
        let (mut heritage, mut layer) = (
            Self {
                since: now,
                ..Self::default()
            },
            Vec::new(),
        );
        for entry in entries {
            match entry.alias {
                Some(alias) => heritage.entries.entry(alias).or_default().push(entry),
                None => layer.extend(
                    entry
                        .statuses
                        .iter()
                        .map(|it| it.shifted(Moment::START, now)),
                ),
            }
        }
        let short = heritage
            .entries
            .iter()
            .filter(|it| it.0.bits == Alias::USUAL_BITS);
        let statuses = short.flat_map(|it| it.1).flat_map(|it| &it.statuses);
        heritage.binding = statuses
            .filter(|it| is_binding(it) && it.full_at > Moment::START)
            .count() as u64;
        (heritage, layer)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Gives up what is about a new `scope`, which is one of `neighbours`, or about its whole origin.
    pub(super) fn claim(&mut self, scope: ScopeKey, neighbours: usize) -> Vec<Status> {
        let is_crowded = self.binding * neighbours as u64 > Alias::uncrowded(Alias::USUAL_BITS);
        let short = (scope.strength == Strength::Guessable).then_some(Alias::USUAL_BITS);
        let mut statuses = Vec::new();
        for bits in [0, u64::BITS].into_iter().chain(short) {
            let entries = self
                .entries
                .remove(&scope.cut_to(bits))
                .into_iter()
                .flatten();
            let is_sure = |it: &Status| Some(bits) != short || !is_crowded || !is_binding(it);
            statuses.extend(entries.flat_map(|it| it.statuses).filter(is_sure));
        }
        let own = |it: Status| Status {
            sample: it.sample.for_account(scope.identity),
            ..it.shifted(Moment::START, self.since)
        };
        statuses.into_iter().map(own).collect()
    }

    /// What is still unclaimed and of some use, with its times counted from `now`.
    pub(super) fn entries(&self, now: Moment) -> impl Iterator<Item = SnapshotEntry> {
        self.entries.values().flatten().filter_map(move |entry| {
            let entry = entry.clone().after(now - self.since);
            let is_of_use = |it: &Status| {
                if is_binding(it) {
                    it.full_at > Moment::START
                } else {
                    entry.unused_for < LONGEST_UNUSED
                }
            };
            entry.statuses.iter().any(is_of_use).then_some(entry)
        })
    }

    /// Forgets what may be about one scope, or everything.
    pub(super) fn forget(&mut self, scope: Option<ScopeKey>) {
        match scope {
            Some(scope) => [Alias::USUAL_BITS, u64::BITS]
                .iter()
                .for_each(|bits| _ = self.entries.remove(&scope.cut_to(*bits))),
            None => self.entries.clear(),
        }
    }
}
