//! reqwest's bodies and responses over `fetch`.
//!
//! Such a response cannot be made again once its body has been read, and any rejection may turn out to
//! be the one that the caller gets. So no body is ever read. `fetch` looks after the connection.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Extensions, HeaderMap, StatusCode};
use http_body::Frame;
use reqwest::{Body, Response};

use super::target_of;
use crate::limit::Payload;
use crate::replay::resumed::Rewrap;
use crate::replay::{Departure, Redirect, Sealed};
use crate::{HttpResponse, ReplayBody};

/// A multipart form shows no bytes and cannot be copied, so it is sent once.
impl ReplayBody for Body {
    fn try_clone(&self) -> Option<Self> {
        Some(self.as_bytes()?.to_vec().into())
    }

    fn is_known_empty(&self) -> bool {
        self.as_bytes().is_some_and(<[u8]>::is_empty)
    }

    fn payload(&self) -> Payload {
        self.as_bytes().map_or(Payload::EMPTY, Payload::of)
    }
}

/// A body that the layer never gets hold of.
#[derive(Debug)]
pub enum FetchBody {}

impl http_body::Body for FetchBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        match *self {}
    }
}

pub(crate) fn rewrap<B: http_body::Body + 'static>() -> Option<Rewrap<B>> {
    None
}

impl Sealed for Response {}

impl HttpResponse for Response {
    type Body = FetchBody;

    fn status(&self) -> StatusCode {
        self.status()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn extensions_mut(&mut self) -> Option<&mut Extensions> {
        None
    }

    fn has_no_body(&self) -> bool {
        self.content_length() == Some(0)
    }

    fn redirect(&self, departure: Departure<'_>) -> Redirect {
        departure.ending_at(target_of(self.url()))
    }

    fn into_http(self) -> Result<http::Response<FetchBody>, Self> {
        Err(self)
    }

    fn from_http(response: http::Response<FetchBody>) -> Self {
        match *response.body() {}
    }
}
