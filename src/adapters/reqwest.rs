//! reqwest's own request and response, since converting them loses the URL and redirects' replay.

use std::mem;

use http::{Extensions, HeaderMap, Method, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use reqwest::{Body, Request, Response, ResponseBuilderExt};
use tower::BoxError;
use url::{Position, Url};

use crate::limit::{Payload, Route, Target};
use crate::replay::{
    Allowance, Departure, Identity, Maker, Redirect, Sealed, is_empty, payload_of_stream, record,
};
use crate::{HttpRequest, HttpResponse, ReplayBody, RequestOptions};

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

#[inline]
fn target_of(url: &Url) -> Target<'_> {
    Target {
        scheme: url.scheme(),
        authority: url.authority(),
        path_and_query: &url[Position::BeforePath..Position::AfterQuery],
    }
}

impl Sealed for Request {}

impl HttpRequest for Request {
    type Body = Body;

    fn method(&self) -> &Method {
        self.method()
    }

    #[inline]
    fn target(&self) -> Target<'_> {
        target_of(self.url())
    }

    #[inline]
    fn identity(&mut self) -> Identity<'_> {
        Identity::Url(self.url().as_str())
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    fn body_mut(&mut self) -> Option<&mut Body> {
        self.body_mut().as_mut()
    }

    fn options(&self) -> Option<&RequestOptions> {
        None
    }

    #[inline]
    fn bare_copy(&mut self) -> Option<Self> {
        let headers = mem::take(self.headers_mut());
        let copy = self.try_clone();
        *self.headers_mut() = headers;
        copy
    }

    fn bare_copies(&mut self, body: Maker<Body>) -> Maker<Self> {
        let stream = self.body_mut().take();
        let template = self.bare_copy();
        *self.body_mut() = stream;
        Box::new(move || {
            let mut copy = template.as_ref()?.try_clone()?;
            *copy.body_mut() = Some(body()?);
            Some(copy)
        })
    }

    fn aim(&mut self, _: Target<'_>) -> Option<()> {
        Some(())
    }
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

    fn extensions_mut(&mut self) -> &mut Extensions {
        self.extensions_mut()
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

    fn into_http(self) -> http::Response<Body> {
        // reqwest reads the URL back from an extension that only its builder can make.
        let mut carrier = http::Response::builder().url(self.url().clone());
        let mut response = http::Response::from(self);
        response
            .extensions_mut()
            .extend(carrier.extensions_mut().map(mem::take).unwrap_or_default());
        response
    }

    fn from_http(response: http::Response<Body>) -> Self {
        response.into()
    }
}

/// Cuts the URL that a reqwest error shows down to its origin and route.
pub(crate) fn scrub(error: &mut BoxError) {
    #[cfg(feature = "reqwest-middleware")]
    if let Some(error) = error
        .downcast_mut()
        .and_then(super::reqwest_middleware::client_error)
    {
        return scrub_url(error);
    }
    if let Some(error) = error.downcast_mut() {
        scrub_url(error);
    }
}

fn scrub_url(error: &mut reqwest::Error) {
    if let Some(url) = error.url_mut() {
        url.set_path(&Route::of(url.path()).to_string());
        url.set_query(None);
        url.set_fragment(None);
        // These fail only for a URL that cannot have credentials.
        let _ = (url.set_username(""), url.set_password(None));
    }
}
