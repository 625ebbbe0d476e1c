//! reqwest's bodies and responses over hyper.

use std::mem;

use http::{Extensions, HeaderMap, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use reqwest::{Body, Response, ResponseBuilderExt};
use tower::BoxError;

use super::target_of;
use crate::limit::Payload;
use crate::replay::body::{Maker, is_empty, payload_of_stream};
use crate::replay::recording::record;
use crate::replay::resumed::{Rewrap, row};
use crate::replay::{Allowance, Departure, Redirect, Sealed};
use crate::{HttpResponse, ReplayBody};

impl ReplayBody for Body {
    fn try_clone(&self) -> Option<Self> {
        self.is_end_stream().then(Self::default)
    }

    #[inline]
    fn is_known_empty(&self) -> bool {
        is_empty(self)
    }

    fn payload(&self) -> Payload {
        self.as_bytes()
            .map_or_else(|| payload_of_stream(self), Payload::of)
    }

    fn record(&mut self, allowance: &Allowance) -> Option<Maker<Self>> {
        let source = mem::take(self).map_err(BoxError::from);
        Some(record(self, source, allowance, Self::wrap))
    }
}

pub(crate) fn rewrap<B: http_body::Body + 'static>() -> Option<Rewrap<B>> {
    row(Body::wrap)
}

impl Sealed for Response {}

impl HttpResponse for Response {
    type Body = Body;

    fn status(&self) -> StatusCode {
        self.status()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn extensions_mut(&mut self) -> Option<&mut Extensions> {
        Some(self.extensions_mut())
    }

    fn has_no_body(&self) -> bool {
        self.content_length() == Some(0)
    }

    fn redirect(&self, departure: Departure<'_>) -> Redirect {
        match self.url().host_str() {
            // A response that was built by hand, as in a mock, has a placeholder for its URL.
            Some("no.url.provided.local") => Redirect::None,
            _ => departure.ending_at(target_of(self.url())),
        }
    }

    fn into_http(self) -> Result<http::Response<Body>, Self> {
        // reqwest reads the URL back from an extension that only its builder can make.
        let mut carrier = http::Response::builder().url(self.url().clone());
        let mut response = http::Response::from(self);
        response
            .extensions_mut()
            .extend(carrier.extensions_mut().map(mem::take).unwrap_or_default());
        Ok(response)
    }

    fn from_http(response: http::Response<Body>) -> Self {
        response.into()
    }
}
