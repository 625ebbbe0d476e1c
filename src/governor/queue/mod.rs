//! Admission: who may start an attempt, and in what order.
//!
//! Pure: it is told the time, and collects the wakers and the fits that its owner must see to. This
//! file takes one call to its permit, and [`answers`] from there on. [`dispatch`] serves the lines,
//! [`control`] and [`view`] are for the user, and [`shared`] and [`fleet`] meet other processes.

mod answers;
mod closing;
mod control;
mod dispatch;
mod fleet;
mod precedence;
mod shared;
mod view;

use std::collections::VecDeque;
use std::mem;
use std::task::{Poll, Waker};
use std::time::Duration;

pub(crate) use self::answers::Afterwards;
use self::fleet::Fleet;
pub(crate) use self::view::Mark;
use super::admission::{Admission, Claim, DEAD_END, Deadline, Place, Readiness, Stage, Subject};
use super::captions::Captions;
use super::heritage::Heritage;
use super::lines::{Lines, Standing, Waiter, WaiterId};
use super::schedule::Schedule;
use super::scopes::{ScopeId, Scopes};
use super::settings::{Learning, Settings};
use super::sleepers::Sleepers;
use super::stalls::Stalls;
use super::supply::Supply;
use super::turn::{Tick, Turn};
use crate::learner::Question;
use crate::limit::{
    Applicant, Breadth, Change, Gate, Hold, Meters, Moment, Patience, Stamp, Ticket,
};
use crate::{Limits, SnapshotEntry, Stats, StopReason};

/// A woken waiter has this long to collect its permit, before it is presumed to be unpolled.
const COLLECT_WITHIN: Duration = Duration::from_millis(20);

/// What must be done once the lock is released.
#[derive(Debug, Default)]
pub(super) struct Errands {
    pub(super) wakers: Vec<Waker>,
    /// Dropping a waker can run any code.
    pub(super) discarded: Vec<Waker>,
    pub(super) questions: Vec<(ScopeId, Question)>,
    pub(super) events: Vec<(Change, SnapshotEntry)>,
}

#[derive(Debug)]
pub(super) struct Queue {
    /// With this process's share of the cap for each scope.
    settings: Settings,
    stated_per_scope: Limits,
    meters: Meters,
    /// Rules in place of `meters` when the limits are shared with other processes.
    supply: Option<Box<dyn Supply>>,
    fleet: Fleet,
    scopes: Scopes,
    captions: Captions,
    lines: Lines,
    schedule: Schedule,
    sleepers: Sleepers,
    stalls: Stalls,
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
    /// The request that was last limited, which `Stats` describes.
    last_limited: Option<Subject>,
}

impl Queue {
    pub(super) fn new(settings: Settings, supply: Option<Box<dyn Supply>>) -> Self {
        let mut queue = Self {
            meters: Meters::new(&settings.limits),
            stated_per_scope: settings.per_scope.clone(),
            settings,
            supply,
            fleet: Fleet::default(),
            scopes: Scopes::default(),
            captions: Captions::default(),
            lines: Lines::default(),
            schedule: Schedule::default(),
            sleepers: Sleepers::default(),
            stalls: Stalls::default(),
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

    /// Starts from where an earlier run left off.
    pub(super) fn restore(&mut self, entries: Vec<SnapshotEntry>, now: Moment) {
        let layer;
        (self.scopes.heritage, layer) = Heritage::new(entries, now);
        layer.iter().for_each(|it| self.meters.inherit(it, now));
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

    /// When the program will have run for `span` since `from`.
    pub(super) fn after_running(&self, from: Moment, span: Duration) -> Moment {
        self.stalls.after_running(from, span)
    }

    /// Takes in that a timer, which is `due` then, has not fired yet.
    pub(super) fn notice_stall(&mut self, due: Moment, now: Moment) {
        if let Some(stall) = self.stalls.notice(due, now) {
            self.scopes
                .origins()
                .for_each(|it| it.on_stall(stall.clone()));
        }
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
            events,
        } = &self.errands;
        let has_any = !(wakers.is_empty()
            && discarded.is_empty()
            && questions.is_empty()
            && events.is_empty());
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
            None => self.arrive(admission, claim, now),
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
            Poll::Pending => self.ask_for_caption(place.scope, admission),
        }
        admitted
    }

    #[inline]
    fn arrive(&mut self, admission: &mut Admission, claim: &Claim, now: Moment) -> Place {
        self.totals.requests += 1;
        let scope = self
            .scopes
            .open(admission.subject.scope, &self.settings, now);
        let (state, origin) = self.scopes.with_origin(scope);
        state.users += 1;
        origin.traffic.backlog = origin.traffic.backlog.wrapping_add(1);
        if state.title.is_none() && (origin.is_restrained() || !state.meters.is_empty()) {
            self.pass_on_news(scope, admission, None, now);
        }
        *admission.place.insert(Place {
            scope,
            turn: Turn::new(claim.depth, claim.priority, self.tick.next()),
            since: now,
        })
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
        let (shared, ticket) = match self.supply {
            Some(_) => self.shared_hold(id, subject, claim, peers, now),
            None => (Hold::NONE, Ticket::default()),
        };
        let question = self.scopes.with_origin(id).1.presume(&subject.traits, now);
        self.pose(id, question, now);
        let (state, origin) = self.scopes.with_origin(id);
        let applicant = Applicant {
            traits: &subject.traits,
            depth: claim.depth,
            patience: claim.patience,
            attempts: claim.attempts,
            attempts_left: claim.attempts_left,
            peers,
            gives_up_at,
            ticket,
        };
        let stated = state
            .gate(now)
            .max(state.meters.gate(&claim.cost, claim.depth, now));
        Hold::new(stated, subject.traits.group(Breadth::ACCOUNT))
            .and(origin.hold(&applicant, now))
            .and(shared)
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
        let ticket = match self.supply {
            Some(_) => self.take_shared(id, subject, claim, due, now),
            None => Ticket::default(),
        };
        let (state, origin) = self.scopes.with_origin(id);
        self.meters.take(&claim.cost, due);
        state.meters.take(&claim.cost, due);
        (self.moved_at, state.moved_at) = (now, now);
        if self.settings.learning == Learning::Off {
            state.space_release(now);
        }
        let stamp = origin.on_sent(&subject.traits, &self.settings, ticket, due, now);
        self.spread_news(id, now);
        stamp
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
            _ => self.after_running(self.moved_at.max(since), DEAD_END),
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

    pub(super) fn forget(&mut self, id: WaiterId) {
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
}
