//! What a call says of itself: to the governor, what its request is, and to the caller, why it waits.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::Call;
use crate::alarm::Alarm;
use crate::governor::{Caption, Mark};
use crate::limit::{Moment, Name, is_secret_of};
use crate::observe::origin_of;
use crate::{HttpRequest, Wait, WaitReason};

/// A shorter wait is not told.
const BRIEF: Duration = Duration::from_millis(200);
/// A waiting call looks again after this share of what is left, within these bounds.
const LOOKS: u32 = 8;
const BETWEEN_LOOKS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

/// The names in a request, which may have to be shown. That of its scope may yet turn out to be its credential.
#[derive(Clone, Copy, Debug)]
pub(super) struct Names {
    scope: Name,
    model: Name,
}

impl Names {
    const NONE: Self = Self {
        scope: Name::EMPTY,
        model: Name::EMPTY,
    };

    /// Boxed, since most requests have none.
    #[inline]
    pub(super) fn of(scope: Option<&Name>, model: Option<&Name>) -> Option<Box<Self>> {
        scope.filter(|it| !it.is_empty()).or(model)?;
        let [scope, model] = [scope, model].map(|it| *it.unwrap_or(&Name::EMPTY));
        Some(Box::new(Self { scope, model }))
    }
}

/// What the caller has been told of the current wait.
#[derive(Debug, Default)]
pub(super) struct Watch {
    told: Option<(WaitReason, Option<Moment>)>,
    mark: Option<Mark>,
    next_look: Moment,
}

impl<Req: HttpRequest, Res> Call<Req, Res> {
    #[inline]
    pub(super) fn describe_if_asked(&mut self) {
        if self.admission.owes_caption() {
            self.describe();
        }
    }

    #[cold]
    fn describe(&mut self) {
        let Names { scope, model } = *self.names.as_deref().unwrap_or(&Names::NONE);
        let (label, target) = (self.options.get().route.as_deref(), self.request.target());
        let is_secret = |name: &Name| {
            is_secret_of(
                name.start(),
                name.is_whole(),
                target,
                &self.request.headers(),
            )
        };
        let scope = if scope.is_empty() || is_secret(&scope) {
            Name::EMPTY
        } else {
            scope
        };
        let route = self
            .layer
            .0
            .observers
            .route(label, target.path())
            .into_owned();
        let caption = Caption {
            origin: origin_of(target),
            scope,
            route,
            model,
        };
        self.with_governor(|governor, admission| governor.describe(admission, &caption));
    }
}

impl<Req, Res> Call<Req, Res> {
    /// Waits in the queue until `until`, and keeps the caller told.
    pub(super) fn poll_queued(
        &mut self,
        until: Moment,
        alarm: &mut Alarm,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        loop {
            let next_look = self.look();
            ready!(alarm.poll_until(until.min(next_look), self.clock(), cx));
            if until <= next_look {
                return Poll::Ready(());
            }
        }
    }

    /// Looks at the call's prospects, if that is wanted and due. Returns when to look next.
    fn look(&mut self) -> Moment {
        if self.options.get().on_wait.is_none() {
            return Moment::NEVER;
        }
        let (now, mut watch) = (self.clock().now(), self.watch.take().unwrap_or_default());
        if now >= watch.next_look {
            let wait =
                self.governor()
                    .outlook(&self.admission, &self.claim(), &mut watch.mark, now);
            watch.next_look = match self.tell_wait(&mut watch, wait, now) {
                true => {
                    now + (wait.remaining.unwrap_or_default() / LOOKS)
                        .clamp(BETWEEN_LOOKS.0, BETWEEN_LOOKS.1)
                }
                false => self.since + BRIEF,
            };
        }
        self.watch.insert(watch).next_look
    }

    /// Tells the caller of a wait for the call's own hint or backoff.
    pub(super) fn tell_backoff(&mut self, now: Moment) {
        if let (Some(failure), Some(_)) = (&self.failure, &self.options.get().on_wait) {
            let reason = if failure.not_before > now {
                WaitReason::Hint
            } else {
                WaitReason::Backoff
            };
            let (remaining, mut watch) = (Some(failure.retry_at - now), Box::<Watch>::default());
            self.tell_wait(&mut watch, Wait { reason, remaining }, now);
            self.watch = Some(watch);
        }
    }

    /// Calls the hook if it has not heard much the same. Says whether the wait is long enough to tell of.
    fn tell_wait(&self, watch: &mut Watch, wait: Wait, now: Moment) -> bool {
        let (ends, left) = (
            wait.remaining.map(|it| now + it),
            wait.remaining.unwrap_or_default(),
        );
        let is_long = now + left >= self.since + BRIEF;
        let is_known = watch
            .told
            .is_some_and(|(reason, told)| match told.zip(ends) {
                Some((told, ends)) => {
                    told.max(ends) - told.min(ends) <= (left / LOOKS).max(BETWEEN_LOOKS.0)
                }
                None => (reason, told) == (wait.reason, ends),
            });
        if let Some(hook) = self
            .options
            .get()
            .on_wait
            .as_ref()
            .filter(|_| is_long && !is_known)
        {
            watch.told = Some((wait.reason, ends));
            hook(wait);
        }
        is_long
    }
}
