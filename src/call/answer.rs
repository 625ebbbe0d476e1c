//! From an attempt's result to the next wait.

use std::any::type_name;
use std::time::Duration;

use http::header::CONTENT_LENGTH;
use tower::BoxError;

use super::nesting::Role;
use super::{Call, Earlier, LastFailure, Next};
use crate::error::Cause;
use crate::governor::{Afterwards, Answer, DEAD_END};
use crate::limit::Moment;
use crate::policy::PermitSpan;
use crate::policy::Refusal;
use crate::policy::classify::{Evidence, Judgement};
use crate::policy::idempotency::Effect;
use crate::policy::transient::chain;
use crate::replay::{Departure, Drained, Peeked, Redirect, can_resume, drain, peek};
use crate::signal::{Envelope, Kind, Portion, is_json, refusal_test};
use crate::{Error, HttpRequest, HttpResponse, Outcome, StopReason};

/// Long enough for a body that was sent along with its head to arrive.
const GLANCE: Duration = Duration::from_millis(50);

impl<Req: HttpRequest, Res: HttpResponse> Call<Req, Res> {
    #[inline]
    pub(super) fn on_response(&mut self, response: Res) -> Next<Res> {
        if self.role == Role::PassingThrough {
            return Next::Finish(Ok(response));
        }
        let envelope = self.envelope(&response);
        let classifier = &self.layer.0.policy.classifier;
        let mut judgement = classifier.response(
            envelope,
            response.status(),
            response.headers(),
            None,
            &mut self.admission.quotas,
        );
        self.since = self.clock().now();
        let is_settled = judgement.is_success() && judgement.evidence == Evidence::Enough;
        judgement = judgement.after(response.redirect(Departure {
            head: self.request.head(),
            // A success is not replayed, so where it went need not be certain.
            authority: self.authority.as_ref().filter(|_| !is_settled),
        }));
        // A hopeless call will stop whatever the body says, but JSON may spare others the wait.
        if response.has_no_body() || self.is_hopeless(&judgement) && !is_json(response.headers()) {
            judgement.evidence = Evidence::Enough;
        }
        if judgement.evidence == Evidence::Enough {
            return self.settle(response, judgement);
        }
        if !can_resume::<Res>() {
            (self.layer.0.observers).warn_unread(response.status(), type_name::<Res::Body>());
            return self.settle(response, judgement);
        }
        self.look_inside(response, judgement)
    }

    #[inline]
    fn envelope(&mut self, response: &Res) -> Envelope {
        Envelope::of(response.status(), self.request.head().path_and_query())
    }

    /// Whether the hint ends too late for a retry.
    #[inline]
    fn is_hopeless(&self, judgement: &Judgement) -> bool {
        self.since + judgement.hint.unwrap_or_default() >= self.horizon()
    }

    #[cold]
    fn look_inside(&mut self, response: Res, judgement: Judgement) -> Next<Res> {
        let opening = (judgement.evidence == Evidence::OpeningMayTell)
            .then(|| refusal_test(response.headers()));
        let may_be_streamed = opening.is_some() && !response.headers().contains_key(CONTENT_LENGTH);
        let mut until = self.read_until(Moment::START);
        if may_be_streamed || self.is_hopeless(&judgement) {
            until = until.min(self.since + GLANCE);
        }
        if judgement.kind != Kind::Answered {
            self.note_failure(judgement);
            self.begin_reading(until);
        }
        let may_tell = move |start: &[u8]| opening.as_ref().is_none_or(|test| test(start));
        Next::Peek(
            Box::pin(peek(response, self.clock().instant(until), may_tell)),
            judgement.redirect,
        )
    }

    #[cold]
    pub(super) fn on_peeked(
        &mut self,
        Peeked {
            response,
            prefix,
            seen,
        }: Peeked<Res>,
        redirect: Redirect,
    ) -> Next<Res> {
        let envelope = self.envelope(&response);
        let classifier = &self.layer.0.policy.classifier;
        let judgement = classifier.response(
            envelope,
            response.status(),
            response.headers(),
            Some((&prefix, seen)),
            &mut Vec::new(),
        );
        if self
            .failure
            .as_ref()
            .is_none_or(|failure| failure.attempt != self.attempts)
        {
            // Until now it was an ordinary answer, so any hint counts from now.
            self.since = self.clock().now();
        }
        let evidence = Evidence::Enough;
        self.settle(
            response,
            Judgement {
                evidence,
                ..judgement.after(redirect)
            },
        )
    }

    #[cold]
    pub(super) fn on_error(&mut self, error: BoxError) -> Next<Res> {
        self.since = self.clock().now();
        let inner = chain(&*error).find_map(|error| error.downcast_ref().map(Error::outcome));
        let (inner, cause) = (inner.copied(), Cause::from(error));
        let judgement = match &cause {
            Cause::Inner(error) => self.layer.0.policy.classifier.error(&**error),
            Cause::TimedOut => Judgement::unanswered(Effect::Possible),
            Cause::Refused => Judgement::default(),
        };
        self.note_failure(judgement).cause = cause;
        self.report_failure();
        let stop = inner.and_then(|inner| self.defer_to(&inner));
        self.retry_or_stop(None, stop)
    }

    #[cold]
    pub(super) fn on_timeout(&mut self) -> Next<Res> {
        let has_timeout = self.layer.0.policy.attempt_timeout.is_some();
        let has_time_left =
            has_timeout && self.attempt_deadline() < self.deadline.or(Moment::NEVER);
        self.since = self.clock().now();
        self.note_failure(Judgement::unanswered(Effect::Possible))
            .cause = Cause::TimedOut;
        self.report_failure();
        self.retry_or_stop(None, (!has_time_left).then_some(StopReason::Deadline))
    }

    #[cold]
    pub(super) fn on_drained(&mut self, drained: Drained<Res>) -> Next<Res> {
        match drained {
            Drained::Kept(response) => self.failure().response = Some(response),
            Drained::Consumed(response)
                if self.failure().judgement.evidence == Evidence::BodyMayTell =>
            {
                let classifier = &self.layer.0.policy.classifier;
                let judgement = classifier.response(
                    Envelope::Http,
                    response.status(),
                    response.headers(),
                    Some((response.body(), Portion::Start)),
                    &mut Vec::new(),
                );
                let judgement = judgement.after(self.failure().judgement.redirect);
                self.note_failure(judgement).postponed_stop = judgement.final_reason();
            }
            Drained::Consumed(_) => {}
        }
        self.report_failure();
        match self.retry_at() < self.horizon() {
            true => Next::BackOff,
            false => self.stop(StopReason::Deadline, None),
        }
    }

    #[inline]
    fn settle(&mut self, response: Res, judgement: Judgement) -> Next<Res> {
        if !judgement.is_success() {
            return self.on_failure(response, judgement);
        }
        let then = match self.layer.0.policy.permit_span {
            PermitSpan::Headers => Afterwards::Succeed,
            PermitSpan::Body => Afterwards::SucceedKeepingPermit,
        };
        let (at, backoff) = (self.since, Duration::ZERO);
        let answer = judgement.report().map(|report| Answer {
            report,
            at,
            backoff,
        });
        self.with_governor(|governor, admission| {
            governor.report(admission, answer.as_ref(), then, at)
        });
        self.succeed(response)
    }

    #[cold]
    fn on_failure(&mut self, mut response: Res, mut judgement: Judgement) -> Next<Res> {
        if self.failure().judgement.kind == Kind::TooLarge && judgement.kind == Kind::Throttled {
            // This body is left unread for the caller, but the request is no smaller than it was.
            (judgement.kind, judgement.hint) = (Kind::TooLarge, None);
        }
        let postponed_stop = self.note_failure(judgement).postponed_stop;
        let inner = response.outcome();
        // A body that cannot be put back is read as it is drained, and the governor waits for that.
        if judgement.evidence == Evidence::Enough || inner.is_some() {
            self.report_failure();
        }
        let stop = inner
            .and_then(|inner| self.defer_to(&inner))
            .or(postponed_stop);
        self.retry_or_stop(
            Some(response),
            stop.filter(|_| judgement.kind != Kind::Answered),
        )
    }

    /// The reason that a layer beneath this one gave up for, unless it left the failure to us.
    fn defer_to(&mut self, inner: &Outcome) -> Option<StopReason> {
        let reason = inner.reason?;
        (inner.attempts > 1 || reason != StopReason::NotRetryable).then(|| {
            self.absorb(inner);
            let not_before = self.since + inner.retry_after.unwrap_or_default();
            let failure = self.failure();
            failure.status = inner.status.or(failure.status);
            failure.hint = inner.hint.max(failure.hint);
            failure.not_before = not_before.max(failure.not_before);
            reason
        })
    }

    /// Counts, in place of our last attempt, those that a layer beneath made of it.
    pub(super) fn absorb(&mut self, inner: &Outcome) {
        self.attempts = (self.attempts - 1).saturating_add(inner.attempts);
        self.waited = self.waited.saturating_add(inner.waited);
    }

    /// Records a failed attempt, and draws its wait. Called again when the body has said more.
    fn note_failure(&mut self, judgement: Judgement) -> &mut LastFailure<Res> {
        let hint = judgement.hint.filter(|_| judgement.kind != Kind::Answered);
        let (attempt, heard_at) = (self.attempts, self.since);
        let voids_hint = judgement.kind == Kind::TooLarge;
        if self.failure().attempt != attempt || hint > self.failure().hint || voids_hint {
            // Jitter must not be what takes a retry past the deadline.
            let latest = hint.map_or(Moment::NEVER, |hint| {
                self.halfway_to_horizon(heard_at + hint)
            });
            let wait = self.layer.0.policy.wait(attempt, hint);
            let retry_at = latest.min(heard_at + wait.max(judgement.hidden_hint()));
            let failure = self.failure();
            (failure.attempt, failure.heard_at, failure.hint) = (attempt, heard_at, hint);
            (failure.not_before, failure.retry_at) =
                (heard_at + hint.unwrap_or_default(), retry_at);
            failure.status = judgement.status.or(failure.status);
            failure.cause = Cause::Refused;
        }
        let failure = self.failure();
        failure.judgement = judgement;
        failure
    }

    /// Keeps others from being sent inside a hint while the body is read, which ends by `until`.
    fn begin_reading(&mut self, until: Moment) {
        let failure = self.failure();
        let until = until.max(failure.not_before);
        if failure
            .judgement
            .report()
            .is_some_and(|report| report.refusal == Some(Refusal::Throttle))
        {
            self.with_governor(|governor, admission| governor.begin_reading(admission, until));
        }
    }

    fn retry_or_stop(&mut self, response: Option<Res>, stop: Option<StopReason>) -> Next<Res> {
        let now = self.clock().now();
        let admitted_at = match stop.map_or_else(|| self.prepare_retry(now), Err) {
            Ok(moment) => moment,
            Err(reason) => return self.stop(reason, response),
        };
        self.announce_retry(response.as_ref(), admitted_at, now);
        match response {
            Some(response) if !response.has_no_body() => {
                let until = self.read_until(self.retry_at());
                if self.admission.awaits_report() {
                    self.begin_reading(until);
                }
                let (bytes, until) = (self.layer.0.policy.drain.bytes, self.clock().instant(until));
                Next::Drain(Box::pin(drain(response, bytes, until)))
            }
            response => {
                self.failure().response = response;
                Next::BackOff
            }
        }
    }

    /// Rebuilds the request if it is to be retried, and returns when the governor could admit it.
    /// This comes before the drain, so that a call which stops has its response unread.
    fn prepare_retry(&mut self, now: Moment) -> Result<Moment, StopReason> {
        let ensure = |condition: bool, reason| condition.then_some(()).ok_or(reason);
        let LastFailure {
            judgement, earlier, ..
        } = *self.failure();
        // The quota has been waited for once, so the refusal is about something else.
        let is_forbidden = judgement.is_presumed && earlier.was_presumed;
        ensure(
            self.role.governs() && !is_forbidden,
            StopReason::NotRetryable,
        )?;
        (self.safety).allows_retry(&judgement, earlier.effect, self.options.get().replay)?;
        self.may_retry()?;
        ensure(
            !self.governor().is_closed_to(self.role.depth()),
            StopReason::Closed,
        )?;
        let admitted_at = self
            .governor()
            .earliest(&self.admission, &self.claim(), now);
        let is_in_time =
            self.retry_at() < self.horizon() && !self.deadline.rules_out(admitted_at, now);
        ensure(is_in_time, StopReason::Deadline)?;
        let budget = self.layer.0.policy.budget.as_ref();
        ensure(
            budget.is_none_or(|budget| budget.withdraw()),
            StopReason::BudgetExhausted,
        )?;
        self.request
            .restore()
            .ok_or(StopReason::BodyNotReplayable)?;
        Ok(admitted_at)
    }

    /// When the call's own hints and backoff must end by.
    #[inline]
    fn horizon(&self) -> Moment {
        let spent = self
            .failure
            .as_ref()
            .map_or(Duration::ZERO, |failure| failure.earlier.backoff);
        self.deadline
            .or(self.since + DEAD_END.saturating_sub(spent))
    }

    fn halfway_to_horizon(&self, from: Moment) -> Moment {
        from + (self.horizon() - from) / 2
    }

    /// When to stop reading a body: at its limit, or sooner if that would crowd out the retry.
    fn read_until(&self, retry_at: Moment) -> Moment {
        let affordable = retry_at.max(self.halfway_to_horizon(self.since));
        affordable.min(self.since + self.layer.0.policy.drain.time)
    }

    pub(super) fn failure(&mut self) -> &mut LastFailure<Res> {
        self.failure.get_or_insert_with(|| {
            Box::new(LastFailure {
                judgement: Judgement::default(),
                attempt: 0,
                status: None,
                hint: None,
                heard_at: Moment::START,
                not_before: Moment::START,
                retry_at: Moment::START,
                response: None,
                cause: Cause::Refused,
                postponed_stop: None,
                earlier: Earlier::default(),
            })
        })
    }
}
