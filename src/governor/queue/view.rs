//! What the queue shows: snapshots, events, and why one call waits.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Queue;
use crate::governor::admission::{Admission, Claim, Stage, Subject, Untold};
use crate::governor::captions::Caption;
use crate::governor::scopes::ScopeId;
use crate::limit::{Alias, Breadth, Breadths, Moment, News, ScopeKey, Status, Traits};
use crate::observe::Event;
use crate::{SnapshotEntry, Wait, WaitReason};

/// The number of grants in a call's scope, to calls of its priority, at which its turn comes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark(u32);

impl Queue {
    fn layer_statuses(&self, now: Moment) -> impl Iterator<Item = Status> {
        (self.meters).statuses(Traits::of_account(ScopeKey::UNSET), Breadth::ORIGIN, now)
    }

    pub(super) fn stated_statuses(&self, id: ScopeId, now: Moment) -> impl Iterator<Item = Status> {
        let state = &self.scopes[id];
        (state.meters).statuses(Traits::of_account(state.scope), Breadth::ACCOUNT, now)
    }

    fn entry(&self, scope: Option<ScopeId>, status: Status, now: Moment) -> SnapshotEntry {
        let state = scope.map(|id| &self.scopes[id]);
        let alias = state.map(|state| match &state.title {
            _ if !status.breadth.is_one_account() && state.scope.origin != 0 => {
                state.scope.cut_to(0)
            }
            Some(title) if title.is_whole => state.scope.cut_to(u64::BITS),
            _ => state.scope.alias(Alias::USUAL_BITS),
        });
        let covers = state.map(|state| self.captions.covers(state.title.as_ref(), &status));
        SnapshotEntry {
            covers: covers
                .filter(|it| !it.is_empty())
                .unwrap_or("all calls".to_owned()),
            scope: state
                .filter(|_| status.breadth.is_one_account())
                .map(|it| it.scope),
            alias,
            waiting: 0,
            unused_for: Default::default(),
            statuses: vec![status.shifted(now, Moment::START)],
        }
    }

    /// Every limit and pause of any scope or origin, each with a scope that it is about.
    fn statuses(&self, now: Moment) -> Vec<(ScopeId, Status)> {
        let (mut accounts, mut origins, mut statuses) =
            (HashMap::default(), BTreeMap::new(), Vec::new());
        for (id, state) in self
            .scopes
            .iter()
            .filter(|(_, state)| state.title.is_some())
        {
            accounts.insert((state.origin, state.scope.identity), id);
            origins.insert(state.origin, id);
            statuses.extend(self.stated_statuses(id, now).map(|it| (id, it)));
        }
        for (origin, any) in origins {
            let owner = |status: Status| match status.breadth.is_one_account() {
                true => Some((*accounts.get(&(origin, status.sample.account()))?, status)),
                false => Some((any, status)),
            };
            statuses.extend(self.scopes[origin].statuses(now).filter_map(owner));
        }
        statuses
    }

    pub(in crate::governor) fn entries(&self, now: Moment) -> Vec<SnapshotEntry> {
        let (statuses, mut breadths, mut waiting) =
            (self.statuses(now), Breadths::default(), HashMap::default());
        for (id, status) in &statuses {
            breadths.insert(status.breadth);
            waiting.insert((self.scopes[*id].origin, status.group()), 0);
        }
        let waiters = self.lines.waiters().filter(|(_, it)| it.line.is_some());
        let waiters = waiters.map(|(_, it)| (it.place.scope, &it.subject.traits));
        let mut all = 0;
        for (id, traits) in waiters.chain(self.sleepers.iter().map(|it| (it.scope, &it.traits))) {
            all += 1;
            for group in breadths.groups_of(traits) {
                waiting
                    .entry((self.scopes[id].origin, group))
                    .and_modify(|count| *count += 1);
            }
        }
        let mut folded = BTreeMap::<_, Vec<_>>::new();
        for (id, status) in statuses {
            let waiting = waiting[&(self.scopes[id].origin, status.group())];
            let entry = SnapshotEntry {
                waiting,
                ..self.entry(Some(id), status, now)
            };
            folded.entry((id, status.slot())).or_default().push(entry);
        }
        let mut entries = Vec::from_iter(
            folded
                .into_values()
                .filter_map(fold)
                .chain(self.scopes.heritage.entries(now)),
        );
        entries.sort_by(|a, b| (&a.covers, a.is_pause()).cmp(&(&b.covers, b.is_pause())));
        let layer = self.layer_statuses(now).map(|it| SnapshotEntry {
            waiting: all,
            ..self.entry(None, it, now)
        });
        layer.chain(entries).collect()
    }

    /// Has events emitted for `news` of a scope or its origin.
    pub(super) fn announce(
        &mut self,
        id: ScopeId,
        news: impl IntoIterator<Item = News>,
        now: Moment,
    ) {
        for (change, status) in news.into_iter().filter(|_| Event::changes_are_wanted()) {
            let entry = self.entry(Some(id), status, now);
            self.errands.events.push((change, entry));
        }
    }

    /// Asks a call for its caption, if there are no words for its request, and that is limited or may be
    /// found to be by another process.
    #[inline]
    pub(super) fn ask_for_caption(&self, id: ScopeId, admission: &mut Admission) {
        let state = &self.scopes[id];
        let lacks = match self.scopes[state.origin].is_restrained() || self.supply.is_some() {
            true => state.title.is_none() || !self.captions.knows(&admission.subject.traits),
            false => state.title.is_none() && !state.meters.is_empty(),
        };
        if lacks {
            admission.untold.get_or_insert_default();
        }
    }

    pub(in crate::governor) fn describe(
        &mut self,
        admission: &mut Admission,
        caption: &Caption,
        now: Moment,
    ) {
        let (Subject { scope, traits, .. }, untold) = (admission.subject, admission.untold.take());
        let Some(id) = self.scopes.find(scope) else {
            return;
        };
        if self.scopes.origin_of(id).is_restrained() {
            self.last_limited.get_or_insert(admission.subject);
        }
        self.captions.learn(&traits, caption);
        if self.scopes[id].title.is_none() {
            self.scopes[id].title = Some(self.captions.title(&traits, caption));
        }
        let Untold(news) = *untold.unwrap_or_default();
        self.announce(id, news, now);
    }

    /// What a waiting call can expect. It keeps `mark` for as long as it is in line.
    pub(in crate::governor) fn outlook(
        &self,
        admission: &Admission,
        claim: &Claim,
        mark: &mut Option<Mark>,
        now: Moment,
    ) -> Wait {
        let wait = |reason, at: Option<Moment>| Wait {
            reason,
            remaining: at.map(|it| it - now),
        };
        let Stage::Queued(id) = admission.stage else {
            return wait(WaitReason::InnerService, None);
        };
        let (scope, traits) = (self.lines[id].place.scope, &admission.subject.traits);
        let (state, origin) = (&self.scopes[scope], self.scopes.origin_of(scope));
        let in_line = self.lines[id]
            .line
            .map_or(1, |line| self.lines[line].len() as u32)
            - 1;
        let (alike, grants) = (
            state.waiting.of(claim.priority),
            state.grants.of(claim.priority),
        );
        // A retry has kept its place.
        let older = alike.saturating_sub(1).min(in_line) * u32::from(claim.attempts == 0);
        let Mark(turn) = *mark.get_or_insert(Mark(grants.wrapping_add(older)));
        let older = turn
            .wrapping_sub(grants)
            .cast_signed()
            .max(0)
            .cast_unsigned();
        let ahead = (older + state.waiting.at_least(claim.priority) - alike).min(in_line);

        let stated = self
            .layer_statuses(now)
            .chain(self.stated_statuses(scope, now));
        let statuses = stated
            .chain(origin.limits_of(traits, now))
            .chain(origin.pauses.statuses_of(traits, now));
        let reason = |it: &Status| {
            it.figure()
                .map_or(WaitReason::Pause, |it| WaitReason::Limit(it.basis))
        };
        let holds =
            statuses.map(|it| (reason(&it), it.spending(&claim.cost).admits_at(ahead, now)));
        let longest = holds.filter(|it| it.1 != Some(now)).max_by_key(|it| it.1);
        longest.map_or(wait(WaitReason::Queue, None), |(reason, at)| {
            wait(reason, at)
        })
    }
}

/// One entry for a quota that several routes share, or for the paused URLs of one route.
fn fold(mut entries: Vec<SnapshotEntry>) -> Option<SnapshotEntry> {
    entries.sort_by(|a, b| a.covers.cmp(&b.covers));
    let mut first = entries.into_iter().reduce(|mut first, next| {
        first.waiting += next.waiting;
        first.statuses.extend(next.statuses);
        first
    })?;
    if first.statuses.len() > 1 {
        first.covers += &format!(" and {} more", first.statuses.len() - 1);
    }
    Some(first)
}
