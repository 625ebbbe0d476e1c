//! The times when the program was kept from running, as in a background tab or on a machine that sleeps.
//!
//! Nothing could be sent then, so such time must neither fail a call nor be put down to the server.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use crate::limit::Moment;

/// A timer that is later than this shows a stall. A background tab's timers fire once a second.
const LATE: Duration = Duration::from_millis(250);
/// Older stalls than these count as ordinary time, so a call still gives up if every timer is late.
const KEPT: usize = 16;

/// In order, and apart from each other.
#[derive(Debug, Default)]
pub(super) struct Stalls(VecDeque<Range<Moment>>);

impl Stalls {
    /// The new stall, if any, that is shown by a timer that is `due` and has yet to fire.
    pub(super) fn notice(&mut self, due: Moment, now: Moment) -> Option<Range<Moment>> {
        let start = self.0.back().map_or(due, |last| last.end.max(due));
        (now > start + LATE).then(|| {
            self.0.drain(..self.0.len().saturating_sub(KEPT - 1));
            self.0.push_back(start..now);
            start..now
        })
    }

    pub(super) fn ends(&self) -> impl Iterator<Item = Moment> {
        self.0.iter().map(|it| it.end)
    }

    /// When the program will have run for `span` since `from`.
    pub(super) fn after_running(&self, from: Moment, span: Duration) -> Moment {
        self.0
            .iter()
            .fold(from + span, |end, stall| match stall.start < end {
                true => end + stall.end.since(stall.start.max(from)),
                false => end,
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_stalls_inside_a_span_lengthen_it() {
        let (seconds, mut stalls) = (Duration::from_secs, Stalls::default());
        let at = |time| Moment::START + seconds(time);
        assert_eq!(stalls.notice(at(1), at(1) + LATE), None);
        assert_eq!(stalls.notice(at(10), at(40)), Some(at(10)..at(40)));
        assert_eq!(stalls.notice(at(10), at(40)), None);
        assert_eq!(stalls.notice(at(50), at(150)), Some(at(50)..at(150)));
        for (from, span, end) in [
            (0, 5, 5),
            (0, 15, 45),
            (0, 25, 155),
            (30, 5, 45),
            (150, 5, 155),
        ] {
            assert_eq!(stalls.after_running(at(from), seconds(span)), at(end));
        }
    }
}
