//! What an attempt's result means.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode};

use super::idempotency::Effect;
use super::transient::{self, Failure};
use crate::StopReason;
use crate::limit::HINT_RESOLUTION;
use crate::policy::{Reach, Refusal, Report, RequestsLeft, Source};
use crate::replay::Redirect;
use crate::runtime::{PLATFORM, Platform, wall_clock};
use crate::signal::{Dialects, Envelope, Kind, NamedQuota, Portion};

/// What came of an attempt, as a [classifier](crate::Builder::classify) sees it.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Answer<'a> {
    /// The server responded.
    #[non_exhaustive]
    Response {
        /// The response's status.
        status: StatusCode,
        /// The response's headers.
        headers: &'a HeaderMap,
        /// Up to 16 KiB of the body, once it has been read.
        body: Option<&'a [u8]>,
    },
    /// The inner service failed.
    Error(&'a (dyn Error + 'static)),
}

impl fmt::Debug for Answer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Response { status, .. } => f
                .debug_struct("Response")
                .field("status", status)
                .finish_non_exhaustive(),
            Self::Error(_) => f.debug_tuple("Error").finish_non_exhaustive(),
        }
    }
}

/// A [classifier's](crate::Builder::classify) ruling on an [`Answer`].
///
/// A wait given here is a hint like the server's, and the longer of the two counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Leave it to the built-in rules.
    Default,
    /// Ask again with the start of the body. Where that cannot be read, this is `Default`.
    ReadBody,
    /// Give it to the caller.
    Final,
    /// Refused before it had any effect, like a 429: pause the scope, and retry any method.
    Throttled(Option<Duration>),
    /// Failed and may have had its effect, like a 503: retry if that is safe.
    Unavailable(Option<Duration>),
    /// A quota is spent that waiting will not restore.
    QuotaExhausted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Evidence {
    #[default]
    Enough,
    BodyMayTell,
    /// A success, unless its body opens like a refusal.
    OpeningMayTell,
}

/// What came of an attempt, with the user's rules applied.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Judgement {
    pub(crate) kind: Kind,
    pub(crate) effect: Effect,
    /// `None` if there was no response.
    pub(crate) status: Option<StatusCode>,
    /// The server's hint or, if it answered, the reset of a spent quota.
    pub(crate) hint: Option<Duration>,
    pub(crate) requests_left: RequestsLeft,
    pub(crate) evidence: Evidence,
    /// A 403 with a spent quota, and nothing else to make it a throttle. That is also how a request
    /// that is forbidden looks when it spends the last of the quota.
    pub(crate) is_presumed: bool,
    /// There may have been a response that a browser kept from us, so it counts as a bare 503 does.
    pub(crate) is_masked: bool,
    pub(crate) redirect: Redirect,
    pub(crate) reach: Reach,
}

impl Judgement {
    /// An attempt that got no response, and is worth another try.
    pub(crate) fn unanswered(effect: Effect) -> Self {
        Self {
            kind: Kind::Unavailable,
            effect,
            ..Self::default()
        }
    }

    /// After a redirect the request was taken, and it is the one that followed that was answered.
    #[inline]
    pub(crate) fn after(mut self, redirect: Redirect) -> Self {
        self.redirect = redirect;
        if redirect != Redirect::None {
            self.effect = Effect::Possible;
            if self.kind == Kind::Conflict {
                (self.kind, self.hint) = (Kind::Answered, None);
            }
        }
        self
    }

    #[inline]
    pub(crate) fn is_success(&self) -> bool {
        self.kind == Kind::Answered && self.status.is_some_and(|status| status.as_u16() < 400)
    }

    /// Why no attempt may follow it, whatever the request.
    pub(crate) fn final_reason(&self) -> Option<StopReason> {
        match self.kind {
            Kind::Vetoed => Some(StopReason::Vetoed),
            Kind::QuotaExhausted => Some(StopReason::QuotaExhausted),
            Kind::Answered | Kind::TooLarge => Some(StopReason::NotRetryable),
            _ => None,
        }
    }

    /// Its own call waits at least this long. A browser hides a `Retry-After` that the server has not
    /// exposed, and such a hint is in whole seconds. It hides `Date` too, so a date can seem to be past.
    pub(crate) fn hidden_hint(&self) -> Duration {
        let is_bare = self.hint.is_none_or(|it| it.is_zero())
            && self.report().is_some_and(|it| it.refusal.is_some());
        match PLATFORM {
            Platform::Web if is_bare => HINT_RESOLUTION,
            _ => Duration::ZERO,
        }
    }

    /// What it says about the server's limits, if anything.
    #[inline]
    pub(crate) fn report(&self) -> Option<Report> {
        let is_429 = self.status == Some(StatusCode::TOO_MANY_REQUESTS);
        let is_spent = self.requests_left == RequestsLeft::None;
        let refusal = match self.kind {
            // Our host took the request. What another says is about its own limits.
            _ if self.redirect == Redirect::OtherHost => return Some(Report::elsewhere()),
            Kind::Answered if self.status.is_some() => None,
            Kind::Throttled => Some(Refusal::Throttle),
            Kind::Vetoed if is_429 => Some(Refusal::Throttle),
            Kind::QuotaExhausted if is_429 && self.hint.is_some() => Some(Refusal::Throttle),
            Kind::Unavailable if is_spent => Some(Refusal::Throttle),
            Kind::Unavailable
                if self.status.is_some() || self.is_masked || self.effect == Effect::None =>
            {
                Some(Refusal::Failure)
            }
            _ => return None,
        };
        Some(Report {
            refusal,
            hint: self.hint,
            requests_left: self.requests_left,
            source: match self.redirect {
                Redirect::Relayed => Source::Relay,
                _ => Source::Origin,
            },
            attempt: 0,
            reach: refusal.map_or(Reach::Unstated, |_| self.reach),
        })
    }

    fn overrule(&mut self, verdict: Verdict) {
        let server_hint = self.hint.filter(|_| self.kind != Kind::Answered);
        (self.kind, self.hint) = match verdict {
            Verdict::Default => return,
            Verdict::ReadBody => return self.evidence = Evidence::BodyMayTell,
            Verdict::Final => (Kind::Answered, None),
            Verdict::Throttled(wait) => (Kind::Throttled, self.hint.max(wait)),
            Verdict::Unavailable(wait) => (Kind::Unavailable, self.hint.max(wait)),
            Verdict::QuotaExhausted => (Kind::QuotaExhausted, server_hint),
        };
        (self.effect, self.evidence, self.is_presumed) =
            (Effect::of(self.kind), Evidence::Enough, false);
    }
}

/// Which failures are retried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Retried {
    #[default]
    Rejections,
    TransientToo,
}

type ClassifyFn = dyn Fn(Answer<'_>) -> Verdict + Send + Sync;

#[derive(Default)]
pub(crate) struct Classifier {
    pub(crate) dialects: Dialects,
    pub(crate) retried: Retried,
    pub(crate) custom: Option<Arc<ClassifyFn>>,
}

impl Classifier {
    #[inline]
    pub(crate) fn response(
        &self,
        envelope: Envelope,
        status: StatusCode,
        headers: &HeaderMap,
        body: Option<(&[u8], Portion)>,
        quotas: &mut Vec<NamedQuota>,
    ) -> Judgement {
        let mut signal = self
            .dialects
            .read(envelope, status, headers, wall_clock, quotas);
        let wants_body = self.dialects.wants_body(envelope, status, headers);
        if let (true, Some((body, seen))) = (wants_body, body) {
            signal = self.dialects.read_body(signal, headers, body, seen);
        }
        let transient = self.retried == Retried::TransientToo && transient::is_transient(status);
        let (kind, hint) = match signal.kind() {
            Kind::Answered if transient => (Kind::Unavailable, signal.hint()),
            kind => (kind, signal.wait()),
        };
        let mut judgement = Judgement {
            kind,
            effect: match Effect::of(kind) {
                Effect::Possible if signal.invites_any_replay() => Effect::Repeatable,
                effect => effect,
            },
            is_presumed: signal.is_presumed(),
            is_masked: false,
            status: Some(status),
            hint,
            requests_left: match signal.remaining() {
                None => RequestsLeft::Unreported,
                Some(0) => RequestsLeft::None,
                Some(_) => RequestsLeft::Some,
            },
            redirect: Redirect::None,
            reach: signal.reach(),
            evidence: match envelope {
                _ if !wants_body => Evidence::Enough,
                Envelope::Http => Evidence::BodyMayTell,
                Envelope::GraphQl => Evidence::OpeningMayTell,
            },
        };
        if let Some(custom) = &self.custom {
            judgement.overrule(custom(Answer::Response {
                status,
                headers,
                body: body.map(|(body, _)| body),
            }));
            if kind == Kind::Answered && judgement.kind != Kind::Answered {
                // The built-in rules had no use for this status's Retry-After.
                judgement.hint = judgement.hint.max(signal.hint());
            }
        }
        judgement
    }

    pub(crate) fn error(&self, error: &(dyn Error + 'static)) -> Judgement {
        let mut judgement = match (transient::classify(error), self.retried) {
            (Some(Failure::Unexplained), _) => Judgement {
                is_masked: true,
                ..Judgement::unanswered(Effect::Possible)
            },
            (None, _) | (_, Retried::Rejections) => Judgement::default(),
            (Some(Failure::Unsent), _) => Judgement::unanswered(Effect::None),
            (Some(Failure::Broken), _) => Judgement::unanswered(Effect::Possible),
        };
        if let Some(custom) = &self.custom {
            judgement.overrule(custom(Answer::Error(error)));
        }
        judgement
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(status: u16, headers: &[(&str, &str)], body: &str) -> Option<Report> {
        let parse = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        let headers = headers.iter().map(parse).collect();
        let (status, body) = (
            status.try_into().unwrap(),
            (body.as_bytes(), Portion::Whole),
        );
        let classifier = Classifier::default();
        classifier
            .response(
                Envelope::Http,
                status,
                &headers,
                Some(body),
                &mut Vec::new(),
            )
            .report()
    }

    #[test]
    fn a_report_says_whom_the_server_says_a_rejection_concerns() {
        let (global, scope) = (("x-ratelimit-global", "true"), "x-ratelimit-scope");
        let eviction =
            r#"{"reason":"TooManyRequests","details":{"causes":[{"reason":"DisruptionBudget"}]}}"#;
        for (status, headers, body, expected) in [
            (429, &[global][..], "", Reach::Account),
            (429, &[(scope, "global")], "", Reach::Account),
            (429, &[(scope, "shared")], "", Reach::Url),
            (429, &[global, (scope, "shared")], "", Reach::Account),
            (429, &[(scope, "user")], "", Reach::Unstated),
            (429, &[("x-ratelimit-global", "false")], "", Reach::Unstated),
            (429, &[], r#"{"error":{"code":"lock_timeout"}}"#, Reach::Url),
            (
                429,
                &[],
                r#"{"error":{"code":"rate_limit"}}"#,
                Reach::Unstated,
            ),
            (429, &[], eviction, Reach::Url),
            (429, &[], r#"{"reason":"TooManyRequests"}"#, Reach::Unstated),
            (418, &[("retry-after", "120")], "", Reach::Account),
            (404, &[global], "", Reach::Unstated),
        ] {
            let reach = report(status, headers, body).unwrap().reach;
            assert_eq!(reach, expected, "{status} {headers:?} {body}");
        }
    }

    #[test]
    fn a_request_that_is_too_large_is_neither_rejected_nor_accepted() {
        let body = r#"{"error":{"message":"Request too large for a model"}}"#;
        assert!(report(429, &[("retry-after", "9")], body).is_none());
    }
}
