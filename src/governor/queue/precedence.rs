//! What a call's priority gives it beyond its place in line, and what is owed to those it passes.

use super::Queue;
use crate::governor::lines::{LineId, Standing, WaiterId};
use crate::governor::turn::Neglect;
use crate::limit::Moment;
use crate::{Priority, StopReason};

impl Queue {
    /// Turns away a call of a priority `below` this one, and says whether there was any.
    pub(super) fn shed(&mut self, below: Priority, now: Moment) -> bool {
        let Some(least) = self.lines.least(below) else {
            return false;
        };
        let line = self.lines[least].line;
        self.refuse(least, StopReason::QueueFull);
        self.shed += 1;
        self.refile(line, now);
        true
    }

    /// Follows the grant to a waiter of `line`. Promotes a lower one that has been passed over for too long.
    pub(super) fn make_amends(&mut self, line: LineId, granted: WaiterId, now: Moment) {
        let (waiter, station) = (&self.lines[granted], self.lines[line].woken_from);
        let (stated, turn, scope) = (waiter.claim.priority, waiter.place.turn, waiter.place.scope);
        if stated == turn.priority()
            && let Some(own) = self.lines[line].neglect.get_mut(stated as usize)
        {
            *own = Neglect::default();
        }
        for lower in stated.lower() {
            if self.lines.least(stated).is_none() {
                return;
            }
            let rivals = self.schedule.rivals(lower, scope, station);
            let mut passed: Vec<_> = rivals.into_iter().flatten().chain([line]).collect();
            passed.sort_unstable();
            passed.dedup();
            passed
                .into_iter()
                .for_each(|it| self.pass_over(it, lower, now));
        }
    }

    fn pass_over(&mut self, line: LineId, priority: Priority, now: Moment) {
        let first = self
            .lines
            .is_open(line)
            .then(|| self.lines[line].of(priority).next());
        if let Some(id) = first.flatten()
            && matches!(self.lines[id].standing, Standing::Waiting | Standing::Tardy)
            && self.lines[line].neglect[priority as usize].pass(now)
        {
            self.lines.step_out(id);
            let place = &mut self.lines[id].place;
            place.turn = place.turn.promoted();
            let waiting = &mut self.scopes[place.scope].waiting;
            waiting.remove(priority);
            waiting.add(Priority::High);
            self.lines.join_at(id, self.lines[line].group.breadth());
            self.file_aside(line, now);
        }
    }
}
