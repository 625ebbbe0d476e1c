//! Closing: no more attempts start, and those in flight end.

use std::task::{Poll, Waker};

use super::Queue;
use crate::StopReason;
use crate::governor::admission::{Admission, Stage};
use crate::governor::lines::Standing;
use crate::governor::sleepers::{Sleeper, SleeperId};
use crate::limit::{Depth, Moment};

impl Queue {
    /// A side call is still served, since an attempt in flight is waiting for it.
    #[inline]
    pub(in crate::governor) fn is_closed_to(&self, depth: Depth) -> bool {
        self.closers.is_some() && depth == Depth::TOP
    }

    pub(in crate::governor) fn close(&mut self, now: Moment) {
        self.closers.get_or_insert_default();
        let waiters = self
            .lines
            .waiters()
            .filter(|(_, it)| self.is_closed_to(it.claim.depth));
        for id in waiters.map(|(id, _)| id).collect::<Vec<_>>() {
            match self.lines[id].standing {
                Standing::Refused(StopReason::QueueFull) => continue,
                Standing::Granted(stamp) => self.revoke(id, stamp, now),
                _ => {}
            }
            self.refuse(id, StopReason::Closed);
        }
        let sleepers = self.sleepers.iter().map(|it| it.waker.clone());
        self.errands.wakers.extend(sleepers);
        self.refile(self.lines.all(), now);
    }

    /// Ready when no attempt is in flight, and the store has been told all or has failed.
    pub(in crate::governor) fn poll_closed(&mut self, waker: &Waker) -> Poll<()> {
        if self.meters.in_flight() == 0 && self.supply.as_mut().is_none_or(|it| it.leave()) {
            return Poll::Ready(());
        }
        let closers = self.closers.get_or_insert_default();
        if !closers.iter().any(|it| it.will_wake(waker)) {
            closers.push(waker.clone());
        }
        Poll::Pending
    }

    /// Must follow anything that could let a close end.
    #[inline]
    pub(super) fn wake_closers(&mut self) {
        if let Some(closers) = &mut self.closers
            && self.meters.in_flight() == 0
        {
            self.errands.wakers.append(closers);
        }
    }

    /// Notes that a call is waiting out its own hint or backoff, unless the queue is closed to it.
    pub(in crate::governor) fn back_off(
        &mut self,
        admission: &mut Admission,
        depth: Depth,
        waker: &Waker,
    ) -> Result<(), StopReason> {
        self.rouse(admission);
        if self.is_closed_to(depth) {
            return Err(StopReason::Closed);
        }
        if let Stage::Idle = admission.stage {
            admission.stage = self
                .sleep(admission, waker)
                .map_or(Stage::Idle, Stage::BackingOff);
        }
        Ok(())
    }

    pub(super) fn sleep(&mut self, admission: &Admission, waker: &Waker) -> Option<SleeperId> {
        Some(self.sleepers.add(Sleeper {
            scope: admission.place?.scope,
            traits: admission.subject.traits,
            waker: waker.clone(),
        }))
    }

    /// Ends a call's wait outside the lines, if it is in one.
    #[inline]
    pub(super) fn rouse(&mut self, admission: &mut Admission) {
        if let Stage::Unready(id) | Stage::BackingOff(id) = admission.stage {
            self.unready -= usize::from(matches!(admission.stage, Stage::Unready(_)));
            admission.stage = Stage::Idle;
            let waker = self.sleepers.remove(id);
            self.errands.discarded.push(waker);
        }
    }
}
