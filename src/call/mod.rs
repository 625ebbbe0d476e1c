//! One call's state, and its steps up to the sending of an attempt.
//!
//! [`answer`] takes it from an attempt's result to the next wait, and [`finish`] ends it.

mod answer;
mod finish;
mod future;
mod nesting;
mod telling;

use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use http::uri::Authority;

pub use self::future::ResponseFuture;
use self::nesting::{Enclosure, Role};
use self::telling::{Names, Watch};
use crate::alarm::Alarm;
use crate::clock::Clock;
use crate::error::Cause;
use crate::governor::{
    Admission, Afterwards, Answer, Claim, Deadline, Grouping, Readiness, Subject,
};
use crate::limit::{
    Credentials, Depth, HINT_RESOLUTION, Moment, Patience, Payload, ScopeKey, Size, Traits,
};
use crate::policy::Report;
use crate::policy::classify::Judgement;
use crate::policy::idempotency::{Effect, Safety};
use crate::replay::{Drained, Head, Inner, Peeked, Redirect, Saved};
use crate::runtime::{BoxFuture, PLATFORM, Platform};
use crate::{
    Error, Governor, HttpRequest, Replay, ReplayBody, RequestHead, RequestOptions, RetryAfterLayer,
    StopReason,
};

/// A slow inner service's readiness is kept through a wait shorter than this.
const SHORT_WAIT: Duration = Duration::from_secs(1);

/// With no deadline and no timeout, an attempt is left to the client's own timeouts for this long.
const LONGEST_ATTEMPT: Duration = Duration::from_hours(1);

/// On the web a call wakes this often during an attempt, since a late timer is all that tells a frozen
/// tab from a slow server.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// What the retry loop does next.
enum Next<Res> {
    Queue,
    Peek(BoxFuture<Peeked<Res>>, Redirect),
    Drain(BoxFuture<Drained<Res>>),
    BackOff,
    Finish(Result<Res, Error>),
}

pub(crate) struct Call<Req, Res> {
    layer: RetryAfterLayer,
    /// Stands in for the layer's governor on a runtime with another clock.
    fork: Option<Governor>,
    options: RequestOptions,
    request: Saved<Req>,
    safety: Safety,
    role: Role,
    inner: Inner,
    /// That of the request in flight, by which a redirect back to it is known.
    authority: Option<Authority>,
    admission: Admission,
    attempts: u32,
    deadline: Deadline,
    /// When the current attempt, or the current wait, began.
    since: Moment,
    /// The waits before the current one.
    waited: Duration,
    /// Boxed, since most calls have none.
    failure: Option<Box<LastFailure<Res>>>,
    names: Option<Box<Names>>,
    watch: Option<Box<Watch>>,
}

/// What is known of the last attempt that failed.
struct LastFailure<Res> {
    judgement: Judgement,
    /// Which attempt it was.
    attempt: u32,
    /// The last status of any attempt.
    status: Option<http::StatusCode>,
    hint: Option<Duration>,
    heard_at: Moment,
    /// When the hint ends.
    not_before: Moment,
    retry_at: Moment,
    /// The response, if draining left it whole.
    response: Option<Res>,
    cause: Cause,
    /// A reason to stop that was found in a body which could not be put back. It applies to the
    /// next rejection, so that the caller gets that response unread.
    postponed_stop: Option<StopReason>,
    earlier: Earlier,
}

/// What the attempts before the last come to.
#[derive(Clone, Copy, Default)]
struct Earlier {
    effect: Effect,
    /// Their hints and backoff, added up.
    backoff: Duration,
    /// Whether one was only presumed to be a throttle.
    was_presumed: bool,
}

impl<Req, Res> Call<Req, Res> {
    #[inline]
    pub(crate) fn new(
        layer: RetryAfterLayer,
        request: Req,
        options: RequestOptions,
        inner: Inner,
    ) -> Self {
        Self {
            layer,
            fork: None,
            options,
            request: Saved::new(request),
            safety: Safety::Unkeyed,
            role: Role::Governing(Depth::TOP),
            inner,
            authority: None,
            admission: Admission::new(Subject::whole(ScopeKey::UNSET)),
            attempts: 0,
            deadline: Deadline::Unstated,
            since: Moment::START,
            waited: Duration::ZERO,
            failure: None,
            names: None,
            watch: None,
        }
    }

    #[inline]
    fn governor(&self) -> &Governor {
        self.fork.as_ref().unwrap_or(self.layer.governor())
    }

    #[inline]
    fn with_governor<T>(&mut self, action: impl FnOnce(&Governor, &mut Admission) -> T) -> T {
        action(
            self.fork.as_ref().unwrap_or(self.layer.governor()),
            &mut self.admission,
        )
    }

    #[inline]
    fn clock(&self) -> &Clock {
        self.governor().clock()
    }

    #[inline]
    fn max_retries(&self) -> u32 {
        let stated = self.options.get().max_retries;
        stated.unwrap_or(self.layer.0.policy.max_retries)
    }

    #[inline]
    fn claim(&self) -> Claim {
        let options = self.options.get();
        Claim {
            cost: options.cost.clone(),
            deadline: self.deadline,
            patience: options.patience,
            priority: options.priority,
            depth: self.role.depth(),
            attempts: self.attempts,
            attempts_left: self
                .max_retries()
                .saturating_add(1)
                .saturating_sub(self.attempts),
        }
    }

    /// Whether the settings allow an attempt after the current one, whatever comes of it.
    #[inline]
    fn may_retry(&self) -> Result<(), StopReason> {
        let options = self.options.get();
        if self.role == Role::PassingThrough {
            Err(StopReason::NotRetryable)
        } else if options.replay == Some(Replay::Never) {
            Err(StopReason::ReplayForbidden)
        } else if self.attempts > self.max_retries() {
            Err(StopReason::RetriesExhausted)
        } else if options.patience == Patience::FailFast {
            Err(StopReason::WouldWait)
        } else {
            Ok(())
        }
    }

    /// When the current attempt is cut off.
    #[inline]
    fn attempt_deadline(&self) -> Moment {
        match self.layer.0.policy.attempt_timeout {
            Some(timeout) => self.deadline.or(Moment::NEVER).min(self.since + timeout),
            None => self.deadline.or(match PLATFORM {
                Platform::Native => self.since + LONGEST_ATTEMPT,
                Platform::Web => self.governor().after_running(self.since, LONGEST_ATTEMPT),
            }),
        }
    }

    /// Ready when the current attempt must be cut off.
    #[inline]
    fn poll_attempt_deadline(&self, alarm: &mut Alarm, cx: &mut Context<'_>) -> Poll<()> {
        let (deadline, clock) = (self.attempt_deadline(), self.clock());
        if PLATFORM == Platform::Native {
            return alarm.poll_unlikely(self.since, deadline, clock, cx);
        }
        while clock.now() < deadline {
            // The beat must not move between polls, since moving a timer wakes its task.
            let beats = (clock.now() - self.since).div_duration_f64(HEARTBEAT) as u32;
            let next = self.since + HEARTBEAT * beats.saturating_add(1);
            ready!(alarm.poll_until(deadline.min(next), clock, cx));
        }
        Poll::Ready(())
    }

    fn retry_at(&self) -> Moment {
        self.failure
            .as_ref()
            .map_or(Moment::START, |failure| failure.retry_at)
    }

    /// Ready when the hint or the backoff is over. A line spaces calls out by itself, so where there is
    /// one a hint gets no jitter, which would only let later calls overtake.
    fn poll_backoff(
        &mut self,
        alarm: &mut Alarm,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), StopReason>> {
        let depth = self.role.depth();
        self.with_governor(|governor, admission| governor.back_off(admission, depth, cx.waker()))?;
        if let Some(failure) = &self.failure
            && failure.hint >= Some(HINT_RESOLUTION)
            && failure.retry_at > failure.not_before
        {
            let hint_ends = failure.not_before;
            if self.clock().now() < hint_ends {
                ready!(alarm.poll_until(hint_ends, self.clock(), cx));
            }
            if self.governor().has_line(&self.admission)
                && let Some(failure) = &mut self.failure
            {
                failure.retry_at = hint_ends;
            }
        }
        alarm.poll_until(self.retry_at(), self.clock(), cx).map(Ok)
    }

    fn faces_a_long_wait(&self, now: Moment) -> bool {
        self.governor()
            .earliest(&self.admission, &self.claim(), now)
            > now + SHORT_WAIT
    }

    /// Ready when the call has waited for as long as it will. With no deadline, that is put off for as
    /// long as its line moves.
    fn poll_patience(&mut self, alarm: &mut Alarm, cx: &mut Context<'_>) -> Poll<()> {
        let dead_end = || {
            self.governor()
                .dead_end_at(&self.admission, self.since, self.clock().now())
        };
        let until = match self.deadline {
            Deadline::At(deadline) => deadline,
            Deadline::Unstated => dead_end(),
        };
        self.poll_queued(until, alarm, cx)
    }

    /// Tells the governor of the last failure, unless it has heard.
    fn report_failure(&mut self) {
        let is_news = |failure: &&LastFailure<Res>| {
            failure.attempt == self.attempts && self.admission.awaits_report()
        };
        if let Some(failure) = self.failure.as_deref().filter(is_news) {
            let answer = failure.judgement.report().map(|report| Answer {
                report: Report {
                    attempt: failure.attempt,
                    ..report
                },
                at: failure.heard_at,
                backoff: failure.retry_at - failure.heard_at,
            });
            let now = self.clock().now();
            self.with_governor(|governor, admission| {
                governor.report(admission, answer.as_ref(), Afterwards::Undecided, now)
            });
        }
    }

    #[inline]
    fn publish_metrics(&self) {
        #[cfg(feature = "metrics")]
        if let Some(metrics) = &self.layer.0.observers.metrics {
            metrics.publish(&self.governor().stats());
        }
    }
}

impl<Req: HttpRequest, Res> Call<Req, Res> {
    /// Starts the clock, and returns its reading.
    #[inline]
    fn begin(&mut self) -> Moment {
        self.fork = self.layer.governor().fork();
        let (policy, options) = (&self.layer.0.policy, self.options.get());
        let request = self.request.unsent();
        self.safety = match request.method().is_idempotent() {
            true => Safety::Idempotent,
            false => policy.keys.apply(request),
        };
        let mut payload = request.body_mut().map_or(Payload::EMPTY, |it| it.payload());
        payload.size = options.cost.weight().map_or(payload.size, Size::Stated);
        let (method, target, headers) = (request.method(), request.target(), request.headers());
        let mut credentials = Credentials::default();
        let head = Head::copy(method, target, headers, |name, value| {
            credentials.inspect(name, value)
        });
        let stated = options
            .scope
            .or_else(|| Some(policy.scope.as_ref()?(&RequestHead::of(request))));
        let scope = stated
            .as_ref()
            .map_or_else(|| credentials.into_scope(target, headers), |it| it.key);
        self.admission.subject = Subject {
            scope,
            grouping: stated.map_or(Grouping::Found, |_| Grouping::Stated),
            traits: Traits::new(scope, method, target, &payload),
        };
        self.names = Names::of(
            stated.as_ref().map(|it| &it.name),
            payload.model.as_ref().map(|it| &it.1),
        );
        self.role = Role::find(self.layer.governor(), request.identity());
        self.request.keep_head(head);
        if let Some(budget) = &policy.budget {
            budget.deposit();
        }
        self.since = self.clock().now();
        if let Some(deadline) = options.deadline.or(policy.deadline) {
            self.deadline = Deadline::At(self.since + deadline);
        }
        self.since
    }

    /// Whether the request's options can work with it.
    #[inline]
    fn check_options(&self) -> Result<(), StopReason> {
        match &self.options.get().body_factory {
            Some(factory) if self.role.governs() && !factory.makes::<Req::Body>() => {
                Err(StopReason::WrongBodyFactory)
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn poll_admit(
        &mut self,
        inner: Readiness,
        waker: &Waker,
        now: Moment,
    ) -> Poll<Result<(), StopReason>> {
        if self.role == Role::PassingThrough {
            return match inner {
                Readiness::Ready => Poll::Ready(Ok(())),
                Readiness::Pending => Poll::Pending,
            };
        }
        let claim = self.claim();
        let admitted = self.with_governor(|governor, admission| {
            governor.poll_admit(admission, &claim, inner, waker, now)
        });
        self.describe_if_asked();
        if admitted.is_pending() {
            self.request.shed_head();
        }
        self.publish_metrics();
        admitted
    }

    /// The request, for an attempt that starts now.
    #[inline]
    fn send(&mut self, now: Moment) -> (Req, Enclosure) {
        if let Some(failure) = &mut self.failure {
            // This attempt may have an effect, which an earlier rejection would deny.
            failure.response = None;
            failure.earlier = Earlier {
                effect: failure.earlier.effect.max(failure.judgement.effect),
                backoff: failure
                    .earlier
                    .backoff
                    .saturating_add(failure.retry_at - failure.heard_at),
                was_presumed: failure.earlier.was_presumed || failure.judgement.is_presumed,
            };
        }
        self.attempts = self.attempts.saturating_add(1);
        self.watch = None;
        self.waited += now - self.since;
        self.since = now;
        let factory = self.options.get().body_factory.as_ref();
        let mut request = match self.may_retry() {
            Ok(()) => self.request.take(factory, &self.layer.0.policy.recording),
            Err(_) => self.request.take_for_good(),
        };
        if self.safety != Safety::Idempotent && self.inner == Inner::FollowsRedirects {
            self.authority = request.shared_authority();
        }
        let enclosure = Enclosure::new(self.layer.governor(), self.role, request.identity());
        (request, enclosure)
    }
}

impl<Req, Res> Drop for Call<Req, Res> {
    #[inline]
    fn drop(&mut self) {
        if self.admission.has_place() {
            self.report_failure();
            self.with_governor(Governor::leave);
        }
        self.publish_metrics();
    }
}
