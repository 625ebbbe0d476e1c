//! The one timer that a call needs.

mod watch;

use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use self::watch::Post;
use crate::clock::Clock;
use crate::limit::Moment;
use crate::runtime::{PLATFORM, Platform, Sleep, sleep_until, unconstrained};

#[derive(Default)]
pub(crate) enum Alarm {
    #[default]
    Unset,
    Watching(Post),
    /// Boxed, since most calls never get this far and their futures are moved about.
    Set(Moment, Pin<Box<Sleep>>),
}

impl Alarm {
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
    /// that will most likely be called off soon.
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
            // With room for a first poll that was slow. An edge worker cancels a task when the request that
            // began it ends, so there no watch can be shared.
            Self::Unset if PLATFORM == Platform::Native && moment > since + watch::PERIOD * 10 => {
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
