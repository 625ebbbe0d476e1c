use std::future::{Ready, ready};
use std::mem;

use axum::body::Body;
use axum::error_handling::HandleErrorLayer;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use http_body::Body as _;
use http_body_util::BodyExt;
use tower::layer::util::Stack;

use crate::limit::Payload;
use crate::replay::Allowance;
use crate::replay::body::{Maker, is_empty, payload_of_stream};
use crate::replay::recording::record;
use crate::{Error, ReplayBody, RetryAfterLayer, StopReason};

impl ReplayBody for Body {
    fn try_clone(&self) -> Option<Self> {
        self.is_end_stream().then(Self::empty)
    }

    #[inline]
    fn is_known_empty(&self) -> bool {
        is_empty(self)
    }

    fn payload(&self) -> Payload {
        payload_of_stream(self)
    }

    fn record(&mut self, allowance: &Allowance) -> Option<Maker<Self>> {
        let source = mem::take(self).map_err(axum::Error::into_inner);
        Some(record(self, source, allowance, Self::new))
    }
}

/// 504 if an attempt timed out, 502 if the inner service failed, and otherwise 503. A 503 or 504
/// carries `Retry-After`. The body names the reason and nothing else.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let reason = self.reason();
        let status = match reason {
            _ if self.is_timeout() => StatusCode::GATEWAY_TIMEOUT,
            StopReason::Deadline | StopReason::QueueFull => StatusCode::SERVICE_UNAVAILABLE,
            _ if self.inner().is_some() => {
                return (StatusCode::BAD_GATEWAY, reason.label()).into_response();
            }
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        let wait = self.outcome().retry_after().unwrap_or_default();
        let seconds = HeaderValue::from(crate::limit::whole_seconds(wait).max(1));
        (status, [(header::RETRY_AFTER, seconds)], reason.label()).into_response()
    }
}

type ErrorsAsResponses = HandleErrorLayer<fn(Error) -> Ready<Error>, ()>;

impl RetryAfterLayer {
    /// This layer with its errors turned into responses, as axum's `Router::layer` requires.
    pub fn infallible(self) -> Stack<Self, ErrorsAsResponses> {
        Stack::new(self, HandleErrorLayer::new(ready))
    }
}
