//! The one timer that a call needs.

mod watch;

use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use self::watch::Post;
use crate::clock::Clock;
use crate::limit::Moment;
use crate::runtime::{Sleep, sleep_until, unconstrained};

#[derive(Default)]
pub(crate) enum Alarm {
    #[default]
    Unset,
    Watching(Post),
    /// Boxed, since most calls never get this far and their futures are moved about.
    Set(Moment, Pin<Box<Sleep>>),
}

impl Alarm {
    /// When it should wake its task, if it has a timer of its own.
    pub(crate) fn due(&self) -> Option<Moment> {
        match self {
            Self::Set(moment, _) => Some(*moment),
            _ => None,
        }
    }

    pub(crate) fn poll_until(
        &mut self,
        moment: Moment,
        clock: &Clock,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        match self {
            Self::Set(set_for, sleep) => {
                if std::mem::replace(set_for, moment) != moment {
                    sleep.as_mut().reset(clock.instant(moment));
                }
                // An inner future that uses up the task's budget must not starve its own deadline.
                pin!(unconstrained(sleep)).poll(cx)
            }
            _ => {
                *self = Self::Set(moment, Box::pin(sleep_until(clock.instant(moment))));
                self.poll_until(moment, clock, cx)
            }
        }
    }

    /// The same, and cheaper for a wait that began at `since`, in the poll that first asks, and
    /// that will most likely be called off soon. Not for the web, where an edge worker would cancel the
    /// shared watch with the request that began it.
    #[inline]
    pub(crate) fn poll_unlikely(
        &mut self,
        since: Moment,
        moment: Moment,
        clock: &Clock,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        match self {
            Self::Watching(post) if post.will_wake(cx.waker()) => return Poll::Pending,
            // With room for a first poll that was slow.
            Self::Unset if moment > since + watch::PERIOD * 10 => {
                if let Some(post) = Post::take(cx.waker()) {
                    *self = Self::Watching(post);
                    return Poll::Pending;
                }
            }
            _ => {}
        }
        self.poll_until(moment, clock, cx)
    }
}
