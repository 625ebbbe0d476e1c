//! What the user can ask of the queue, and change in it.

use super::Queue;
use crate::governor::Settings;
use crate::governor::admission::Subject;
use crate::limit::{Breadth, Moment, ScopeKey, Traits};
use crate::{Limits, Rate, Stats, Unit};

impl Queue {
    /// With the rate and the pause of `scope`, or else of the request that was last limited.
    pub(in crate::governor) fn stats(&mut self, scope: Option<ScopeKey>, now: Moment) -> Stats {
        let last = self
            .last_limited
            .filter(|last| scope.is_none_or(|scope| scope == last.scope));
        let subject = last.or(scope.map(Subject::whole));
        let mut rates: Vec<_> = self.meters.request_rates().collect();
        let mut paused_until = Moment::START;
        if let Some((subject, id)) = subject.and_then(|it| Some((it, self.scopes.find(it.scope)?)))
        {
            self.adopt_pauses(id, &subject, now);
            let (state, origin) = self.scopes.with_origin(id);
            rates.extend(
                state
                    .meters
                    .request_rates()
                    .chain(origin.rates(&subject.traits)),
            );
            paused_until = origin.paused_until(&subject.traits);
        }
        Stats {
            queued: self.len(),
            in_flight: self.meters.in_flight(),
            scopes: self.scopes.len(),
            rate: rates.into_iter().max_by_key(Rate::interval),
            pause: (paused_until > now).then(|| paused_until - now),
            ..self.totals
        }
    }

    /// Lifts the pauses of one scope, or of all, in every process.
    pub(in crate::governor) fn resume(&mut self, scope: Option<ScopeKey>, now: Moment) {
        if let Some(supply) = &mut self.supply {
            supply.pauses().lift(scope);
            supply.limits().withdraw(scope);
        }
        self.scopes.heritage.forget(scope);
        match scope {
            Some(scope) => self.lift(scope),
            None => {
                self.scopes.origins().for_each(|origin| origin.resume(None));
                self.scopes
                    .states()
                    .for_each(|state| state.paused_until = Moment::START);
            }
        }
        self.refile(self.lines.all(), now);
    }

    pub(super) fn lift(&mut self, scope: ScopeKey) {
        if let Some(id) = self.scopes.find(scope) {
            let (state, origin) = self.scopes.with_origin(id);
            state.paused_until = Moment::START;
            origin.resume(Some(Traits::of_account(scope).group(Breadth::ACCOUNT)));
        }
    }

    pub(in crate::governor) fn set_limits(&mut self, limits: Limits, now: Moment) {
        self.meters.set_limits(&limits, now);
        if let Some(supply) = &mut self.supply {
            supply.set_limits(&limits, now);
        }
        self.settings.limits = limits;
        self.dispatch(now);
    }

    pub(in crate::governor) fn set_per_scope(&mut self, limits: Limits, now: Moment) {
        self.stated_per_scope = limits;
        self.divide_per_scope(now);
    }

    /// Gives each scope this process's share of the cap that is stated for it.
    pub(super) fn divide_per_scope(&mut self, now: Moment) {
        let mut share = self.stated_per_scope.clone();
        if let (Some(supply), Some(cap)) = (&self.supply, &mut share.max_in_flight) {
            *cap = supply.share_of(*cap);
        }
        if share != self.settings.per_scope {
            self.scopes
                .states()
                .for_each(|state| state.meters.set_limits(&share, now));
            self.settings.per_scope = share;
            self.refile(self.lines.all(), now);
        }
    }

    /// Replaces what an attempt of `scope` was `charged` with its `actual` cost.
    pub(in crate::governor) fn correct(
        &mut self,
        scope: ScopeKey,
        unit: Unit,
        charged: u32,
        actual: u32,
        now: Moment,
    ) {
        if let Some(supply) = &mut self.supply {
            supply.correct(unit, charged, actual, now);
        }
        self.meters.correct(unit, charged, actual, now);
        let id = self.scopes.open(scope, &self.settings, now);
        self.scopes[id].meters.correct(unit, charged, actual, now);
        self.correct_shared(id, unit, i64::from(actual) - i64::from(charged), now);
        self.changed(id, &Subject::whole(scope), now);
    }

    pub(in crate::governor) fn settings(&self) -> Settings {
        self.settings.clone()
    }
}
