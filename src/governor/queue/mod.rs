//! Admission: who may start an attempt, and in what order.
//!
//! Pure: it is told the time, and collects the wakers and the fits that its owner must see to. This
//! file follows one call. [`dispatch`] serves the lines, [`control`] has the user's commands, and
//! [`shared`] meets the supply.

mod closing;
mod control;
mod dispatch;
mod precedence;
mod shared;

use std::collections::VecDeque;
use std::mem;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::admission::{Admission, Claim, DEAD_END, Deadline, Place, Readiness, Stage, Subject};
use super::lines::{Lines, Standing, Waiter, WaiterId};
use super::origin::Answer;
use super::schedule::Schedule;
use super::scopes::{ScopeId, Scopes};
use super::settings::{Learning, Settings};
use super::sleepers::Sleepers;
use super::supply::Supply;
use super::turn::{Tick, Turn};
use crate::learner::{Finding, Question};
use crate::limit::{
    Applicant, Breadth, Gate, HINT_RESOLUTION, Hold, Meters, Moment, Patience, Stamp,
};
use crate::{Limits, Stats, StopReason};

/// A woken waiter has this long to collect its permit, before it is presumed to be unpolled.
const COLLECT_WITHIN: Duration = Duration::from_millis(20);

/// What follows an attempt's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Afterwards {
    Succeed,
    SucceedKeepingPermit,
    /// The call may retry or fail.
    Undecided,
}

/// What must be done once the lock is released.
#[derive(Debug, Default)]
pub(super) struct Errands {
    pub(super) wakers: Vec<Waker>,
    /// Dropping a waker can run any code.
    pub(super) discarded: Vec<Waker>,
    pub(super) questions: Vec<(ScopeId, Question)>,
}

#[derive(Debug)]
pub(super) struct Queue {
    /// With this process's share of the limits for each scope.
    settings: Settings,
    stated_per_scope: Limits,
    meters: Meters,
    /// Rules in place of `meters` when the limits are shared with other processes.
    supply: Option<Box<dyn Supply>>,
    scopes: Scopes,
    lines: Lines,
    schedule: Schedule,
    sleepers: Sleepers,
    tick: Tick,
    /// The deadline of the call that began to wait last.
    newest_deadline: Moment,
    /// Calls that wait for the inner service.
    unready: usize,
    /// Waiters that were shed, and have yet to hear of it.
    shed: usize,
    /// Once it is closed, the tasks that wait for its attempts to end.
    closers: Option<Vec<Waker>>,
    /// Calls that may not wait, but stay for the store's answer.
    hurried: Vec<(WaiterId, Turn)>,
    /// Permits that were granted, oldest first, some of them since collected.
    grants: VecDeque<(Moment, WaiterId, Turn)>,
    /// When time alone will let a waiter go.
    next_due: Moment,
    /// When an attempt last started.
    moved_at: Moment,
    errands: Errands,
    totals: Stats,
    /// The request that was last limited, which the snapshot describes.
    last_limited: Option<Subject>,
}

impl Queue {
    pub(super) fn new(settings: Settings, supply: Option<Box<dyn Supply>>) -> Self {
        let mut queue = Self {
            meters: Meters::new(&settings.limits),
            stated_per_scope: settings.per_scope.clone(),
            settings,
            supply,
            scopes: Scopes::default(),
            lines: Lines::default(),
            schedule: Schedule::default(),
            sleepers: Sleepers::default(),
            tick: Tick::default(),
            newest_deadline: Moment::START,
            unready: 0,
            shed: 0,
            closers: None,
            hurried: Vec::new(),
            grants: VecDeque::new(),
            next_due: Moment::NEVER,
            moved_at: Moment::START,
            errands: Errands::default(),
            totals: Stats::default(),
            last_limited: None,
        };
        queue.divide_per_scope(Moment::START);
        queue
    }

    fn len(&self) -> usize {
        self.lines.waiting() + self.unready - self.shed
    }

    #[inline]
    pub(super) fn has_waiters(&self) -> bool {
        self.lines.waiting() > 0
    }

    /// When [`dispatch`](Self::dispatch) must run, if nothing else happens first.
    pub(super) fn alarm(&self) -> Moment {
        let lapse = self.grants.front().map_or(Moment::NEVER, |(at, ..)| *at);
        self.next_due.min(lapse)
    }

    /// Has `waker` woken, or just dropped, outside the lock. Either can run any code.
    pub(super) fn wake_later(&mut self, waker: Option<Waker>) {
        self.errands.wakers.extend(waker);
    }

    #[inline]
    pub(super) fn take_errands(&mut self) -> Option<Errands> {
        let Errands {
            wakers,
            discarded,
            questions,
        } = &self.errands;
        let has_any = !(wakers.is_empty() && discarded.is_empty() && questions.is_empty());
        has_any.then(|| mem::take(&mut self.errands))
    }

    /// Moves a call towards a permit. After a refusal it holds nothing but its place.
    #[inline]
    pub(super) fn poll_admit(
        &mut self,
        admission: &mut Admission,
        claim: &Claim,
        inner: Readiness,
        waker: &Waker,
        now: Moment,
    ) -> Poll<Result<(), StopReason>> {
        let place = match admission.place {
            Some(place) => place,
            None => *admission
                .place
                .insert(self.arrive(&admission.subject, claim, now)),
        };
        let admitted = match admission.stage {
            _ if now >= claim.deadline.or(Moment::NEVER) => Poll::Ready(Err(StopReason::Deadline)),
            Stage::Queued(id) => self.collect(id, admission, inner, waker, now),
            _ if self.is_closed_to(claim.depth) => Poll::Ready(Err(StopReason::Closed)),
            _ => self.enter(admission, place, claim, inner, waker, now),
        };
        match admitted {
            Poll::Ready(Ok(())) => self.totals.retries += u64::from(claim.attempts > 0),
            Poll::Ready(Err(_)) => self.give_back(admission, now),
            Poll::Pending => {}
        }
        admitted
    }

    #[inline]
    fn arrive(&mut self, subject: &Subject, claim: &Claim, now: Moment) -> Place {
        self.totals.requests += 1;
        let scope = self.scopes.open(subject.scope, &self.settings, now);
        let (state, origin) = self.scopes.with_origin(scope);
        state.users += 1;
        origin.traffic.backlog = origin.traffic.backlog.wrapping_add(1);
        Place {
            scope,
            turn: Turn::new(claim.depth, claim.priority, self.tick.next()),
            since: now,
        }
    }

    #[inline]
    fn enter(
        &mut self,
        admission: &mut Admission,
        place: Place,
        claim: &Claim,
        inner: Readiness,
        waker: &Waker,
        now: Moment,
    ) -> Poll<Result<(), StopReason>> {
        self.rouse(admission);
        let (state, origin) = self.scopes.with_origin(place.scope);
        if !self.meters.can_ever_fit(&claim.cost) || !state.meters.can_ever_fit(&claim.cost) {
            return Poll::Ready(Err(StopReason::CostTooHigh));
        }
        let is_first = (!origin.has_waiters() || claim.patience == Patience::FailFast)
            && !self.schedule.has_ready()
            && self.next_due > now;
        if is_first
            && inner == Readiness::Ready
            && self.supply.is_none()
            && self.meters.gate(&claim.cost, claim.depth, now) == Gate::Open
            && self
                .hold(
                    place.scope,
                    &admission.subject,
                    claim,
                    (1, claim.deadline.or(now + DEAD_END)),
                    now,
                )
                .gate
                == Gate::Open
        {
            admission.stage =
                Stage::InFlight(self.take(place.scope, &admission.subject, claim, now, now));
            return Poll::Ready(Ok(()));
        }
        self.wait(admission, place, claim, inner, waker, now)
    }

    /// What a call's own scope and origin say to it, given its peers and when it will give up.
    #[inline]
    fn hold(
        &mut self,
        id: ScopeId,
        subject: &Subject,
        claim: &Claim,
        (peers, gives_up_at): (usize, Moment),
        now: Moment,
    ) -> Hold {
        self.adopt_pauses(id, subject, now);
        let (state, origin) = self.scopes.with_origin(id);
        if let Some(question) = origin.presume(&subject.traits, now) {
            state.users += 1;
            self.errands.questions.push((id, question));
        }
        let applicant = Applicant {
            traits: &subject.traits,
            depth: claim.depth,
            patience: claim.patience,
            attempts: claim.attempts,
            attempts_left: claim.attempts_left,
            peers,
            gives_up_at,
        };
        let stated = state
            .gate(now)
            .max(state.meters.gate(&claim.cost, claim.depth, now));
        Hold::new(stated, subject.traits.group(Breadth::ACCOUNT)).and(origin.hold(&applicant, now))
    }

    /// Takes a permit for an attempt that was due at `due`.
    #[inline]
    fn take(
        &mut self,
        id: ScopeId,
        subject: &Subject,
        claim: &Claim,
        due: Moment,
        now: Moment,
    ) -> Stamp {
        let (state, origin) = self.scopes.with_origin(id);
        self.meters.take(&claim.cost, due);
        state.meters.take(&claim.cost, due);
        (self.moved_at, state.moved_at) = (now, now);
        if self.settings.learning == Learning::Off {
            state.space_release(now);
        }
        origin.on_sent(&subject.traits, &self.settings, due, now)
    }

    #[inline(never)]
    fn wait(
        &mut self,
        admission: &mut Admission,
        place: Place,
        claim: &Claim,
        inner: Readiness,
        waker: &Waker,
        now: Moment,
    ) -> Poll<Result<(), StopReason>> {
        let earliest = self.earliest(admission, claim, now);
        if inner == Readiness::Pending {
            self.unready += 1;
            admission.stage = self
                .sleep(admission, waker)
                .map_or(Stage::Idle, Stage::Unready);
        } else {
            let id = self.lines.add(Waiter {
                subject: admission.subject,
                claim: claim.clone(),
                place,
                since: now,
                standing: Standing::Waiting,
                waker: None,
                line: None,
            });
            admission.stage = Stage::Queued(id);
            self.newest_deadline = claim.deadline.or(Moment::NEVER);
            self.line_up(id, now);
            if let ready @ Poll::Ready(_) = self.collect(id, admission, inner, waker, now) {
                return ready;
            }
            if claim.patience == Patience::FailFast && earliest <= now && self.hurry(id, now) {
                return Poll::Pending;
            }
        }
        let reason = if claim.patience == Patience::FailFast
            && (inner == Readiness::Ready || earliest > now)
        {
            StopReason::WouldWait
        } else if claim.deadline.rules_out(earliest, now) {
            StopReason::Deadline
        } else if self.len() > self.settings.max_queue.min(u32::MAX as usize / 2)
            && !self.shed(claim.priority, now)
        {
            StopReason::QueueFull
        } else {
            return Poll::Pending;
        };
        Poll::Ready(Err(reason))
    }

    /// The soonest that a call's next attempt could start, by the server's word and the stated limits.
    pub(super) fn earliest(&mut self, admission: &Admission, claim: &Claim, now: Moment) -> Moment {
        let Some(Place { scope, .. }) = admission.place else {
            return now;
        };
        self.adopt_pauses(scope, &admission.subject, now);
        let (state, origin) = self.scopes.with_origin(scope);
        let shared = self
            .supply
            .as_ref()
            .map_or(now, |supply| supply.earliest(&claim.cost, now));
        let from = origin
            .opens_at(&admission.subject.traits)
            .max(shared)
            .max(now);
        // A retry keeps its place, and with no deadline only the line's next move matters.
        let ahead = match (claim.attempts, claim.deadline) {
            (0, Deadline::At(_)) => state.waiting.at_least(claim.priority) as usize,
            _ => 0,
        };
        let earliest = |meters: &Meters| meters.earliest(&claim.cost, ahead, from);
        earliest(&self.meters).max(earliest(&state.meters))
    }

    /// The end of the wait that the server has asked of such a call, which a probe may cut short.
    pub(super) fn paused_until(&self, admission: &Admission) -> Moment {
        let origin = admission
            .place
            .map(|place| self.scopes.origin_of(place.scope));
        origin.map_or(Moment::START, |origin| {
            origin.paused_until(&admission.subject.traits)
        })
    }

    pub(super) fn has_line(&self, admission: &Admission) -> bool {
        (admission.place).is_some_and(|place| self.scopes[place.scope].waiting.total() > 0)
    }

    /// When a waiting call with no deadline will have got nowhere for too long.
    pub(super) fn dead_end_at(&self, admission: &Admission, since: Moment, now: Moment) -> Moment {
        match admission.stage {
            Stage::Queued(id) => self.gives_up_at(&self.lines[id], now),
            _ => self.moved_at.max(since) + DEAD_END,
        }
    }

    fn collect(
        &mut self,
        id: WaiterId,
        admission: &mut Admission,
        inner: Readiness,
        waker: &Waker,
        now: Moment,
    ) -> Poll<Result<(), StopReason>> {
        match (self.lines[id].standing, inner) {
            (Standing::Refused(reason), _) => return Poll::Ready(Err(reason)),
            (Standing::Granted(stamp), Readiness::Ready) => {
                let scope = self.lines[id].place.scope;
                self.adopt_pauses(scope, &admission.subject, now);
                let (state, origin) = self.scopes.with_origin(scope);
                // A blocked runtime blocks the timer too, so the permit may have lapsed unnoticed.
                let has_lapsed = now > stamp.sent + COLLECT_WITHIN;
                if has_lapsed
                    || state.is_reading(now)
                    || origin
                        .pauses
                        .overtook(stamp, &admission.subject.traits, now)
                {
                    self.revoke(id, stamp, now);
                    return self.collect(id, admission, inner, waker, now);
                }
                self.forget(id);
                admission.stage = Stage::InFlight(stamp);
                return Poll::Ready(Ok(()));
            }
            (Standing::Lapsed | Standing::Called(_), Readiness::Ready) => {
                self.serve_in_person(id, now);
                return self.collect(id, admission, inner, waker, now);
            }
            _ => {}
        }
        let stored = &mut self.lines[id].waker;
        if !stored
            .as_ref()
            .is_some_and(|stored| stored.will_wake(waker))
        {
            let old = stored.replace(waker.clone());
            self.wake_later(old);
        }
        Poll::Pending
    }

    fn forget(&mut self, id: WaiterId) {
        let Waiter {
            waker, standing, ..
        } = self.lines.remove(id);
        self.shed -= usize::from(matches!(standing, Standing::Refused(StopReason::QueueFull)));
        self.wake_later(waker);
        if !self.has_waiters() {
            self.grants = VecDeque::new();
            self.next_due = Moment::NEVER;
        }
    }

    /// Keeps a call's scope waiting, until `until` at most, while the body of its throttle is read.
    pub(super) fn begin_reading(&mut self, admission: &mut Admission, until: Moment, now: Moment) {
        if let (Stage::InFlight(stamp), Some(place)) = (admission.stage, admission.place) {
            let (state, origin) = self.scopes.with_origin(place.scope);
            if origin.heeds_throttles(admission.subject.grouping) {
                state.begin_reading(until.min(now + self.settings.probe_after));
                admission.stage = Stage::Reading(stamp);
            }
        }
    }

    /// Takes in the end of an attempt, which may have had no `answer`.
    #[inline]
    pub(super) fn report(
        &mut self,
        admission: &mut Admission,
        answer: Option<&Answer>,
        then: Afterwards,
        now: Moment,
    ) {
        let (Stage::InFlight(stamp) | Stage::Reading(stamp), Some(Place { scope, .. })) =
            (admission.stage, admission.place)
        else {
            return;
        };
        let (subject, quotas) = (&admission.subject, mem::take(&mut admission.quotas));
        let (state, origin) = self.scopes.with_origin(scope);
        if let Stage::Reading(_) = admission.stage {
            state.end_reading();
        }
        let answer = answer.map(|answer| origin.heed(*answer));
        let answer = answer.as_ref();
        if let Some(question) =
            origin.on_answer(stamp, subject, (answer, &quotas), &self.settings, now)
        {
            state.users += 1;
            self.errands.questions.push((scope, question));
        }
        self.totals.successes += u64::from(then != Afterwards::Undecided);
        if then == Afterwards::SucceedKeepingPermit {
            admission.stage = Stage::Streaming;
        } else {
            admission.stage = Stage::Idle;
            self.meters.release();
            state.meters.release();
        }
        let origin = state.origin;
        self.scopes.recount(origin);
        if answer.is_some_and(|answer| answer.report.speaks_of_limits()) {
            self.on_limited(scope, subject, now);
        }
        self.changed(scope, subject, now);
        if then == Afterwards::Succeed {
            self.leave(admission, now);
        }
    }

    fn on_limited(&mut self, id: ScopeId, subject: &Subject, now: Moment) {
        self.last_limited = Some(*subject);
        let (state, origin) = self.scopes.with_origin(id);
        let until = origin.paused_until(&subject.traits);
        if until > now {
            let is_longer = until > state.paused_until.max(now) + HINT_RESOLUTION / 2;
            state.paused_until = state.paused_until.max(until);
            self.publish_pauses(id, subject, now);
            if is_longer {
                // Any of the scope's lines may have waiters that can no longer go in time.
                self.refile(self.lines.of_scope(id), now);
            }
        }
    }

    /// Puts the result of a fit into force.
    pub(super) fn adopt(&mut self, id: ScopeId, finding: Finding, now: Moment) {
        let (state, origin) = self.scopes.with_origin(id);
        let (origin_id, traits) = (state.origin, finding.traits);
        state.users -= 1;
        origin.adopt(finding, &self.settings, now);
        self.scopes.recount(origin_id);
        self.wake_stations(origin_id, &traits, now);
        self.dispatch(now);
    }

    /// Gives back all that a call holds, but for its place.
    fn give_back(&mut self, admission: &mut Admission, now: Moment) {
        self.report(admission, None, Afterwards::Undecided, now);
        self.rouse(admission);
        match (mem::take(&mut admission.stage), admission.place) {
            (Stage::Streaming, Some(place)) => {
                self.meters.release();
                self.scopes[place.scope].meters.release();
                self.changed(place.scope, &admission.subject, now);
            }
            (Stage::Queued(id), _) => {
                if let Standing::Granted(stamp) = self.lines[id].standing {
                    self.revoke(id, stamp, now);
                }
                let line = self.step_out(id);
                self.forget(id);
                self.refile(line, now);
            }
            _ => {}
        }
    }

    /// Gives back all that a call holds.
    #[inline]
    pub(super) fn leave(&mut self, admission: &mut Admission, now: Moment) {
        if !matches!(admission.stage, Stage::Idle) {
            self.give_back(admission, now);
        }
        if let Some(place) = admission.place.take() {
            let (state, origin) = self.scopes.with_origin(place.scope);
            state.users -= 1;
            origin.traffic.backlog = origin.traffic.backlog.wrapping_sub(1);
        }
    }

    /// Ends a call that failed. Returns when another attempt could go.
    pub(super) fn give_up(
        &mut self,
        admission: &mut Admission,
        claim: &Claim,
        reason: StopReason,
        now: Moment,
    ) -> Moment {
        self.totals.requests += u64::from(!admission.has_place());
        self.totals.count_failure(reason);
        self.give_back(admission, now);
        if let Some(place) = admission.place {
            // A call that fails is demand that was not met.
            let traffic = &mut self.scopes.with_origin(place.scope).1.traffic;
            traffic.backlog = traffic.backlog.wrapping_add(1);
        }
        let anew = Claim {
            attempts: 0,
            deadline: Deadline::At(now),
            ..claim.clone()
        };
        let next = self
            .earliest(admission, &anew, now)
            .max(self.paused_until(admission));
        self.leave(admission, now);
        next
    }
}
