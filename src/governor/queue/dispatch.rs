//! Serving the waiters: which is granted a permit, and which is turned away.

use std::mem;
use std::time::Duration;

use super::{COLLECT_WITHIN, Queue};
use crate::StopReason;
use crate::governor::admission::{DEAD_END, Deadline, Subject};
use crate::governor::lines::{LineId, Standing, Waiter, WaiterId};
use crate::governor::schedule::{Slot, Station};
use crate::governor::scopes::{OriginId, ScopeId};
use crate::governor::turn::Tick;
use crate::limit::{Breadth, Gate, Hold, Moment, Stamp, TIMER_SLACK, Traits};

/// The queue waits this long for a waiter that has lapsed before, and come back.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

impl Queue {
    /// Must follow anything that could open a limit or a pause that covers `subject`.
    #[inline]
    pub(super) fn changed(&mut self, scope: ScopeId, subject: &Subject, now: Moment) {
        self.wake_closers();
        if self.has_waiters() {
            self.wake_stations(self.scopes[scope].origin, &subject.traits, now);
            self.dispatch(now);
        }
    }

    pub(super) fn wake_stations(&mut self, origin: OriginId, traits: &Traits, now: Moment) {
        for station in self.schedule.stations_of(origin, traits) {
            self.wake(station, now);
        }
    }

    /// Looks at the lines of a station in order, until one has to stay or is ready to go.
    fn wake(&mut self, station: Station, now: Moment) {
        while let Some(line) = self.schedule.first_at(station) {
            if self.file_alone(line, now).is_some() {
                let earlier = self.lines[line].woken_from.replace(station);
                return earlier
                    .into_iter()
                    .for_each(|earlier| self.wake(earlier, now));
            }
            if self.lines.is_open(line) && self.schedule.first_at(station) == Some(line) {
                return;
            }
        }
    }

    pub(super) fn refile(&mut self, lines: impl IntoIterator<Item = LineId>, now: Moment) {
        for line in lines {
            if self.lines.is_open(line) {
                self.file(line, now);
            }
        }
        self.dispatch(now);
    }

    /// Files a line, and if it has had its chance, wakes the next at the station that it came from.
    fn file(&mut self, id: LineId, now: Moment) -> Option<WaiterId> {
        let (was, woken_from) = (self.lines[id].slot, self.lines[id].woken_from.take());
        let next = self.file_alone(id, now);
        let is = self.lines.is_open(id).then(|| self.lines[id].slot);
        let left = match (was, is) {
            (Slot::Parked(was, _), Some(Slot::Parked(is, _))) if was == is => None,
            (Slot::Parked(was, _), _) => Some(was),
            _ => woken_from,
        };
        match left {
            Some(_) if next.is_some() && is == Some(was) => self.lines[id].woken_from = left,
            Some(station) => self.wake(station, now),
            None => {}
        }
        next
    }

    /// Puts a line where its next waiter belongs, and returns that waiter if it is ready to go.
    fn file_alone(&mut self, id: LineId, now: Moment) -> Option<WaiterId> {
        loop {
            let Some((turn, first)) = self.lines[id].first() else {
                self.place_line(id, Slot::Nowhere);
                self.lines.close(id);
                return None;
            };
            let scope = self.lines[id].scope;
            let (origin, traits) = (self.scopes[scope].origin, &self.lines[first].subject.traits);
            let foremost = self.lines.foremost(id, turn.priority());
            let next = self.scopes[origin]
                .choose(traits, foremost)
                .unwrap_or(first);
            let hold = self.hold_of(next, now);
            let breadth = self.lines[id].group.breadth();
            if hold.gate == Gate::Open {
                self.place_line(id, Slot::Ready(scope, turn));
                return Some(next);
            } else if !breadth.is_within(hold.group.breadth()) {
                self.lines.step_out(next);
                let aside = self.lines.join_at(next, breadth | hold.group.breadth());
                if self.is_hopeless(next, now) {
                    self.refuse(next, StopReason::Deadline);
                }
                self.file_aside(aside, now);
            } else if !self.refuse_hopeless(id, first, now) {
                let station = Station(origin, hold.group);
                // Accounts take turns at a limit that they share, as they do at the layer's.
                let is_shared = breadth == Breadth::ACCOUNT && hold.group.breadth() != breadth;
                let served = if is_shared {
                    self.scopes[scope].served
                } else {
                    Tick::default()
                };
                self.place_line(id, Slot::Parked(station, turn.after(served)));
                self.schedule.wake_at(station, hold.gate);
                return None;
            }
        }
    }

    fn place_line(&mut self, id: LineId, slot: Slot) {
        let line = &mut self.lines[id];
        (self.schedule).refile(id, &mut line.slot, slot, self.scopes[line.scope].served);
    }

    /// Files a line that a waiter has stepped into. If it leaves a station, that is woken later, since
    /// waking it now could come back to the line that the waiter stepped out of.
    pub(super) fn file_aside(&mut self, id: LineId, now: Moment) {
        let was = match self.lines[id].slot {
            Slot::Parked(station, _) => Some(station),
            _ => self.lines[id].woken_from.take(),
        };
        self.file_alone(id, now);
        if let Some(station) = was {
            self.schedule.wake_at(station, Gate::At(now));
        }
    }

    pub(super) fn hold_of(&mut self, id: WaiterId, now: Moment) -> Hold {
        let waiter = &self.lines[id];
        let peers = waiter.line.map_or(1, |line| self.lines[line].len());
        let (scope, subject, claim) = (waiter.place.scope, waiter.subject, waiter.claim.clone());
        self.hold(
            scope,
            &subject,
            &claim,
            (peers, self.gives_up_at(waiter, now)),
            now,
        )
    }

    /// Its deadline, or with none, when it will have got nowhere for too long.
    pub(super) fn gives_up_at(&self, waiter: &Waiter, now: Moment) -> Moment {
        if let Deadline::At(deadline) = waiter.claim.deadline {
            return deadline;
        }
        let (state, origin) = (
            &self.scopes[waiter.place.scope],
            self.scopes.origin_of(waiter.place.scope),
        );
        if let Some(since) = origin.pauses.closed_since(&waiter.subject.traits, now) {
            return self.after_running(since.max(waiter.place.since), DEAD_END);
        }
        let moved_at = match waiter.line.map(|line| self.lines[line].slot) {
            Some(Slot::Parked(..))
                if state
                    .meters
                    .gate(&waiter.claim.cost, waiter.claim.depth, now)
                    != Gate::Open =>
            {
                state.moved_at
            }
            Some(Slot::Parked(..)) => origin.moved_at,
            _ => self.moved_at,
        };
        self.after_running(moved_at.max(waiter.since), DEAD_END)
    }

    fn opens_at(&self, id: WaiterId) -> Moment {
        let waiter = &self.lines[id];
        self.scopes
            .origin_of(waiter.place.scope)
            .opens_at(&waiter.subject.traits)
    }

    fn is_hopeless(&self, id: WaiterId, now: Moment) -> bool {
        let opens_at = self.opens_at(id);
        opens_at > now && self.lines[id].claim.deadline.rules_out(opens_at, now)
    }

    /// Turns away a line's waiters that the server's word keeps from going in time, and says whether
    /// there were any.
    fn refuse_hopeless(&mut self, id: LineId, first: WaiterId, now: Moment) -> bool {
        let (opens_at, line) = (self.opens_at(first), &mut self.lines[id]);
        if opens_at <= now
            || (opens_at < line.first_deadline
                && !(line.has_unstated && opens_at >= now + DEAD_END))
        {
            return false;
        }
        (line.first_deadline, line.has_unstated) = (Moment::NEVER, false);
        let members: Vec<_> = line.members().collect();
        for &member in &members {
            if self.is_hopeless(member, now) {
                self.refuse(member, StopReason::Deadline);
            } else {
                let claim = self.lines[member].claim.clone();
                self.lines[id].note_deadline(&claim);
            }
        }
        self.lines[id].len() < members.len()
    }

    /// Grants permits to the first waiters that can go.
    pub(in crate::governor) fn dispatch(&mut self, now: Moment) {
        let due = mem::replace(&mut self.next_due, Moment::NEVER).clamp(now - TIMER_SLACK, now);
        self.revoke_uncollected(now);
        loop {
            while let Some(station) = self.schedule.take_due(now) {
                self.wake(station, now);
            }
            let Some(line) = self.schedule.ready().next() else {
                break;
            };
            let was = self.lines[line].slot;
            let Some(next) = self
                .file(line, now)
                .filter(|_| self.lines.is_open(line) && self.lines[line].slot == was)
            else {
                continue;
            };
            match self.layer_gate(next, now) {
                Ok(Gate::Open) => match self.lines[next].standing {
                    Standing::Tardy => {
                        self.lines[next].standing = Standing::Called(now + ANSWER_WITHIN);
                        self.errands.wakers.extend(self.lines[next].waker.take());
                    }
                    Standing::Called(until) if until > now => {
                        self.next_due = until;
                        break;
                    }
                    Standing::Called(_) => self.set_aside(next, Standing::Lapsed),
                    // It is left to its deadline, so that it fails no sooner than it had to.
                    _ if self.would_waste_a_token(next, now) => {
                        self.set_aside(next, Standing::Refused(StopReason::Deadline))
                    }
                    _ => {
                        self.grant(next, due, now);
                        self.make_amends(line, next, now);
                    }
                },
                Ok(Gate::At(moment)) => {
                    self.next_due = moment;
                    break;
                }
                Ok(Gate::Closed) => break,
                Err(reason) => self.refuse(next, reason),
            }
        }
        self.next_due = self.next_due.min(self.schedule.next_due());
        self.refuse_hurried(now);
    }

    /// Whether its answer would come too late, while a call that has the time waits behind it.
    fn would_waste_a_token(&self, id: WaiterId, now: Moment) -> bool {
        let waiter = &self.lines[id];
        let takes = self
            .scopes
            .origin_of(waiter.place.scope)
            .traffic
            .latency
            .slow();
        let deadline = waiter.claim.deadline.or(Moment::NEVER);
        deadline < now + takes
            && now - waiter.since > takes
            && self.newest_deadline > now + takes * 2
    }

    /// Puts a waiter in line, and serves it if it can go.
    pub(super) fn line_up(&mut self, id: WaiterId, now: Moment) {
        let (state, origin) = self.scopes.with_origin(self.lines[id].place.scope);
        state.waiting.add(self.lines[id].place.turn.priority());
        origin.traffic.waiting += 1;
        let line = self.lines.join(id);
        self.refile([line], now);
    }

    /// Takes a waiter out of its line, which must then be filed again.
    pub(super) fn step_out(&mut self, id: WaiterId) -> Option<LineId> {
        let line = self.lines.step_out(id)?;
        let (state, origin) = self.scopes.with_origin(self.lines[id].place.scope);
        state.waiting.remove(self.lines[id].place.turn.priority());
        origin.traffic.waiting -= 1;
        Some(line)
    }

    fn set_aside(&mut self, id: WaiterId, standing: Standing) {
        self.step_out(id);
        self.lines[id].standing = standing;
    }

    /// Grants a permit, if there is one, to a waiter that has lapsed and is being polled now.
    ///
    /// Any other grant could lapse too. On a busy runtime, or over an inner service that is slow to
    /// be ready, every one would, and nothing would ever be sent.
    pub(super) fn serve_in_person(&mut self, id: WaiterId, now: Moment) {
        match mem::replace(&mut self.lines[id].standing, Standing::Waiting) {
            Standing::Lapsed => self.line_up(id, now),
            _ => self.dispatch(now),
        }
        if let standing @ Standing::Waiting = &mut self.lines[id].standing {
            *standing = Standing::Tardy;
        }
    }

    pub(super) fn refuse(&mut self, id: WaiterId, reason: StopReason) {
        self.set_aside(id, Standing::Refused(reason));
        self.errands.wakers.extend(self.lines[id].waker.take());
    }

    fn grant(&mut self, id: WaiterId, due: Moment, now: Moment) {
        self.step_out(id);
        let Waiter {
            subject,
            place,
            since,
            ..
        } = self.lines[id];
        let (claim, due) = (self.lines[id].claim.clone(), due.max(since));
        self.scopes[place.scope].served = self.tick.next();
        self.scopes[place.scope].grants.add(claim.priority);
        self.schedule.reseat(place.scope, self.tick);
        self.lines[id].standing =
            Standing::Granted(self.take(place.scope, &subject, &claim, due, now));
        self.errands.wakers.extend(self.lines[id].waker.take());
        self.grants
            .push_back((now + COLLECT_WITHIN, id, place.turn));
    }

    /// Takes back a permit that was never used, with its tokens.
    pub(super) fn revoke(&mut self, id: WaiterId, stamp: Stamp, now: Moment) {
        let waiter = &mut self.lines[id];
        waiter.standing = Standing::Lapsed;
        let (state, origin) = self.scopes.with_origin(waiter.place.scope);
        for meters in [&mut self.meters, &mut state.meters] {
            meters.release();
            meters.revoke(&waiter.claim.cost, now - stamp.sent);
        }
        let (origin_id, traits) = (state.origin, waiter.subject.traits);
        origin.revoke(stamp, &traits, now);
        self.revoke_shared(id, now - stamp.sent, now);
        self.wake_stations(origin_id, &traits, now);
        self.wake_closers();
    }

    fn revoke_uncollected(&mut self, now: Moment) {
        while let Some(&(lapses_at, id, turn)) = self.grants.front() {
            if let Some(Standing::Granted(stamp)) =
                self.lines.get(id, turn).map(|waiter| waiter.standing)
                && stamp.sent + COLLECT_WITHIN == lapses_at
            {
                if lapses_at > now {
                    break;
                }
                self.revoke(id, stamp, now);
            }
            self.grants.pop_front();
        }
    }
}
