//! Ending a call, and telling the user how it went.

use std::mem;

use super::{Call, Next};
use crate::error::Cause;
use crate::governor::Permit;
use crate::limit::Moment;
use crate::observe::Event;
use crate::replay::hold_until_end;
use crate::{Charge, Error, HttpRequest, HttpResponse, Outcome, StopReason};

impl<Req: HttpRequest, Res: HttpResponse> Call<Req, Res> {
    #[cold]
    pub(super) fn on_refusal(&mut self, reason: StopReason) -> Next<Res> {
        self.stop(reason, None)
    }

    /// Stops for a fault on our side, which an earlier rejection must not hide.
    #[cold]
    pub(super) fn on_unsendable(&mut self, reason: StopReason, cause: Cause) -> Next<Res> {
        let failure = self.failure();
        (failure.cause, failure.response) = (cause, None);
        self.stop(reason, None)
    }

    #[inline]
    pub(super) fn succeed(&mut self, mut response: Res) -> Next<Res> {
        let eventful = self.attempts > 1 || !self.waited.is_zero();
        if eventful || Event::success_is_wanted() {
            if let Some(inner) = response.outcome() {
                self.absorb(&inner);
            }
            let outcome = Outcome {
                status: Some(response.status()),
                ..self.outcome()
            };
            self.tell(Some(&response), &outcome, |event| event.finished());
            if eventful {
                response.attach(outcome);
            }
        }
        self.attach_charge(&mut response);
        if self.admission.has_place() {
            let permit = Permit {
                governor: self.governor().clone(),
                admission: self.admission.take(),
            };
            response = hold_until_end(response, permit);
        }
        Next::Finish(Ok(response))
    }

    /// Gives up, with `response` or else with the last one that draining left whole.
    pub(super) fn stop(&mut self, reason: StopReason, response: Option<Res>) -> Next<Res> {
        self.report_failure();
        let (claim, now) = (self.claim(), self.clock().now());
        let next_attempt = match self.role.governs() {
            true => self.with_governor(|governor, admission| {
                governor.give_up(admission, &claim, reason, now)
            }),
            false => now,
        };
        if response.is_none() {
            self.waited += now - self.since;
        }
        let failure = self.failure();
        let response = response.or(failure.response.take());
        let cause = mem::take(&mut failure.cause);
        let retry_at = failure.not_before.max(next_attempt);
        let outcome = Outcome {
            reason: Some(reason),
            retry_after: (retry_at > now).then(|| retry_at - now),
            ..self.outcome()
        };
        if self.role.governs() {
            self.tell(response.as_ref(), &outcome, |event| event.finished());
        }
        let Some(mut response) = response else {
            return Next::Finish(Err(Error::new(reason, outcome, cause)));
        };
        response.attach(outcome);
        self.attach_charge(&mut response);
        Next::Finish(Ok(response))
    }

    pub(super) fn announce_retry(
        &mut self,
        response: Option<&Res>,
        admitted_at: Moment,
        now: Moment,
    ) {
        let outcome = Outcome {
            retry_after: Some(self.retry_at().max(admitted_at) - now),
            ..self.outcome()
        };
        let why = match outcome.hint {
            _ if admitted_at > self.retry_at().max(now) => "governor",
            Some(hint) if !hint.is_zero() => "hint",
            _ => "backoff",
        };
        self.describe_if_asked();
        self.tell(response, &outcome, |event| event.retrying(why));
        self.tell_backoff(now);
        self.publish_metrics();
    }

    #[inline]
    fn attach_charge(&self, response: &mut Res) {
        let cost = &self.options.get().cost;
        if cost.is_stated() {
            let charge = Charge::new(
                self.governor().clone(),
                self.admission.subject.scope,
                cost.clone(),
            );
            response.attach(charge);
        }
    }

    fn outcome(&self) -> Outcome {
        Outcome {
            attempts: self.attempts,
            waited: self.waited,
            status: self.failure.as_ref().and_then(|failure| failure.status),
            hint: self.failure.as_ref().and_then(|failure| failure.hint),
            retry_after: None,
            reason: None,
            scope: self.admission.subject.scope,
        }
    }

    fn tell(&mut self, response: Option<&Res>, outcome: &Outcome, tell: impl FnOnce(&Event<'_>)) {
        tell(&Event {
            request: self.request.head(),
            route: self.options.get().route.as_deref(),
            headers: response.map(Res::headers),
            outcome,
            observers: &self.layer.0.observers,
            dialects: &self.layer.0.policy.classifier.dialects,
        });
    }
}
