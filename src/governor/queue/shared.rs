//! Where the queue meets the [`Supply`] of a governor that is shared between processes.

use std::any::Any;
use std::time::Duration;

use super::Queue;
use crate::StopReason;
use crate::governor::admission::{Claim, Grouping, Subject};
use crate::governor::lines::{Lines, Standing, WaiterId};
use crate::governor::schedule::Schedule;
use crate::governor::scopes::ScopeId;
use crate::governor::supply::{Backlog, Demand, Supply};
use crate::limit::{Breadth, Depth, Gate, Group, Meters, Moment, Ticket, Traits};

/// Demand is counted over this many lines, so that counting takes constant time.
const LINES_COUNTED: usize = 64;

/// The groups whose pauses are shared.
const SHARED: [Breadth; 6] = [
    Breadth::ACCOUNT,
    Breadth::KIND,
    Breadth::SECTION,
    Breadth::ROUTE,
    Breadth::OBJECT,
    Breadth::RESOURCE,
];

/// What tells a group from the rest of its scope.
fn part(breadth: Breadth, traits: &Traits) -> Option<Group> {
    (breadth != Breadth::ACCOUNT).then(|| traits.group(breadth.public().across_accounts()))
}

fn demand<'a>(lines: &'a Lines, schedule: &Schedule, meters: &Meters) -> Demand<'a> {
    let ready = schedule.ready().map(|line| &lines[line]);
    let mut claims = ready
        .clone()
        .take(1)
        .flat_map(|line| line.members())
        .map(|id| &lines[id].claim);
    let first = claims.next();
    Demand {
        has_calls: lines.waiting() + meters.in_flight() > 0,
        in_flight: first
            .map_or(Depth::TOP, |first| first.depth)
            .share_of(meters.in_flight()),
        backlog: first.map(|first| Backlog {
            cost: &first.cost,
            next_cost: &claims.next().unwrap_or(first).cost,
            waiting: ready.take(LINES_COUNTED).map(|line| line.len()).sum(),
        }),
    }
}

impl Queue {
    pub(in crate::governor) fn supply_due(&self, now: Moment) -> Moment {
        let due = |supply: &dyn Supply| {
            supply.due(&demand(&self.lines, &self.schedule, &self.meters), now)
        };
        self.supply.as_deref().map_or(Moment::NEVER, due)
    }

    pub(in crate::governor) fn supply_as<S: Supply>(&self) -> Option<&S> {
        (self.supply.as_deref()? as &dyn Any).downcast_ref()
    }

    pub(in crate::governor) fn update_supply<S: Supply, T>(
        &mut self,
        change: impl FnOnce(&mut S, Demand<'_>, Moment) -> T,
        now: Moment,
    ) -> Option<T> {
        // Whatever can go on the tokens in hand goes first.
        self.dispatch(now);
        self.share_attempts(now);
        let supply = (self.supply.as_deref_mut()? as &mut dyn Any).downcast_mut::<S>()?;
        let result = change(
            supply,
            demand(&self.lines, &self.schedule, &self.meters),
            now,
        );
        let news = supply
            .pauses()
            .take_news(&mut self.scopes.states().map(|state| state.scope));
        if let Some(lifted) = news {
            lifted.into_iter().for_each(|scope| self.lift(scope));
            self.refile(self.lines.all(), now);
        }
        self.hear_all(now);
        self.divide_per_scope(now);
        self.dispatch(now);
        self.wake_closers();
        Some(result)
    }

    /// Takes in the pauses that other processes know of for such a request.
    #[inline]
    pub(super) fn adopt_pauses(&mut self, id: ScopeId, subject: &Subject, now: Moment) {
        let Some(shared) = self
            .supply
            .as_mut()
            .map(|it| it.pauses())
            .filter(|it| !it.is_empty())
        else {
            return;
        };
        let (neighbours, traits) = (self.scopes.neighbours(id), &subject.traits);
        let (state, origin) = self.scopes.with_origin(id);
        let breadths = if subject.grouping == Grouping::Stated {
            &SHARED[..1]
        } else {
            &SHARED
        };
        let mut news = None;
        for &breadth in breadths {
            let until = shared.until(subject.scope, part(breadth, traits), neighbours);
            news = news.or(origin.adopt_pause(
                traits.group(breadth),
                traits,
                until,
                &self.settings,
                now,
            ));
            state.paused_until = state.paused_until.max(until);
        }
        self.announce(id, news, now);
    }

    pub(super) fn publish_pauses(&mut self, id: ScopeId, subject: &Subject, now: Moment) {
        let Some(supply) = &mut self.supply else {
            return;
        };
        let certain = self.scopes.origin_of(id).pauses.certain(&subject.traits);
        for (group, until) in certain.filter(|(group, _)| SHARED.contains(&group.breadth())) {
            supply.pauses().publish(
                subject.scope,
                part(group.breadth(), &subject.traits),
                until,
                now,
            );
        }
    }

    /// What the layer-wide limits say to a waiter.
    pub(super) fn layer_gate(&mut self, id: WaiterId, now: Moment) -> Result<Gate, StopReason> {
        let claim = &self.lines[id].claim;
        let Some(supply) = &mut self.supply else {
            return Ok(self.meters.gate(&claim.cost, claim.depth, now));
        };
        match supply.gate(
            &claim.cost,
            claim.depth.share_of(self.meters.in_flight()),
            now,
        ) {
            Ok(Gate::Closed)
                if claim
                    .deadline
                    .rules_out(supply.earliest(&claim.cost, now), now) =>
            {
                Err(StopReason::Deadline)
            }
            gate => gate,
        }
    }

    pub(super) fn take_shared(
        &mut self,
        id: ScopeId,
        subject: &Subject,
        claim: &Claim,
        due: Moment,
        now: Moment,
    ) -> Ticket {
        let Some(supply) = &mut self.supply else {
            return Ticket::default();
        };
        supply.take(&claim.cost, due, now);
        let certain = self.scopes.origin_of(id).pauses.certain(&subject.traits);
        for (group, _) in certain.filter(|(_, until)| *until > now) {
            supply
                .pauses()
                .forget(subject.scope, part(group.breadth(), &subject.traits));
        }
        self.use_tickets(id, subject, claim, now)
    }

    /// Gives back what a waiter took `age` ago, for an attempt that was never made.
    pub(super) fn revoke_shared(&mut self, id: WaiterId, age: Duration, now: Moment) {
        if let Some(supply) = &mut self.supply {
            supply.revoke(&self.lines[id].claim.cost, age);
            self.return_tickets(id, now);
        }
    }

    /// Lets a call that may not wait stay for the store's answer, if that could admit it.
    pub(super) fn hurry(&mut self, id: WaiterId, now: Moment) -> bool {
        let stays = self.supply.is_some()
            && match self.hold_of(id, now).gate {
                Gate::Open => self.supply.as_deref().is_some_and(|supply| {
                    supply.is_undecided(&demand(&self.lines, &self.schedule, &self.meters), now)
                }),
                Gate::At(_) => false,
                Gate::Closed => self.awaits_ticket(id),
            };
        if stays {
            self.hurried.push((id, self.lines[id].place.turn));
        }
        stays
    }

    /// Turns away the calls that stayed for an answer which has not admitted them.
    pub(super) fn refuse_hurried(&mut self, now: Moment) {
        for (id, turn) in std::mem::take(&mut self.hurried) {
            let waiter = self
                .lines
                .get(id, turn)
                .filter(|waiter| matches!(waiter.standing, Standing::Waiting));
            if let Some(line) = waiter.and_then(|waiter| waiter.line)
                && !self.hurry(id, now)
            {
                self.refuse(id, StopReason::WouldWait);
                self.refile([line], now);
            }
        }
    }
}
