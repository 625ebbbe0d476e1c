//! Puts a response body back together after its start has been read.
//!
//! The response's type must not change, so this works only for body types that can wrap another.
//! A blanket impl cannot have exceptions, hence the table keyed by type.

use std::any::Any;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use http::Response;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use http_body_util::combinators::{BoxBody, UnsyncBoxBody};
use tower::BoxError;

use super::response::HttpResponse;
use crate::governor::Permit;

type Item<B> = Result<Frame<Bytes>, <B as Body>::Error>;

/// The frames that were read ahead, then the rest.
pub(crate) struct Resumed<B: Body> {
    pub(super) ahead: VecDeque<Item<B>>,
    /// `None` once it has ended or failed.
    rest: Option<Pin<Box<B>>>,
    permit: Option<Permit>,
}

// Nothing in it is pinned in place.
impl<B: Body> Unpin for Resumed<B> {}

impl<B: Body> Resumed<B> {
    pub(super) fn new(body: B) -> Self {
        Self {
            ahead: VecDeque::new(),
            rest: Some(Box::pin(body)),
            permit: None,
        }
    }

    pub(super) fn has_rest(&self) -> bool {
        self.rest.is_some()
    }

    pub(super) fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<Option<Item<B>>> {
        let Some(rest) = &mut self.rest else {
            return Poll::Ready(None);
        };
        let next = ready!(rest.as_mut().poll_frame(cx));
        if !matches!(next, Some(Ok(_))) || rest.is_end_stream() {
            self.rest = None;
            self.permit = None;
        }
        let to_bytes =
            |frame: Frame<B::Data>| frame.map_data(|mut data| data.copy_to_bytes(data.remaining()));
        Poll::Ready(next.map(|item| item.map(to_bytes)))
    }

    pub(super) fn data_ahead(&self) -> impl Iterator<Item = &Bytes> {
        self.ahead
            .iter()
            .filter_map(|item| item.as_ref().ok()?.data_ref())
    }
}

impl<B: Body> Body for Resumed<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item<B>>> {
        match self.ahead.pop_front() {
            Some(item) => Poll::Ready(Some(item)),
            None => self.poll_rest(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty() && self.rest.as_ref().is_none_or(|rest| rest.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let ahead: u64 = self.data_ahead().map(|data| data.len() as u64).sum();
        let rest = self
            .rest
            .as_ref()
            .map_or(SizeHint::with_exact(0), |rest| rest.size_hint());
        let mut size = SizeHint::new();
        size.set_lower(rest.lower().saturating_add(ahead));
        if let Some(upper) = rest.upper() {
            size.set_upper(upper.saturating_add(ahead));
        }
        size
    }
}

pub(crate) type Rewrap<B> = fn(Resumed<B>) -> B;

/// `rewrap`, if its bodies are of type `B`.
pub(crate) fn row<T: Body + 'static, B: Body + 'static>(rewrap: Rewrap<T>) -> Option<Rewrap<B>> {
    (&rewrap as &dyn Any).downcast_ref().copied()
}

/// The function that makes a `B` of a `Resumed<B>`, if we know one.
pub(super) fn rewrap<B: Body + 'static>() -> Option<Rewrap<B>> {
    fn boxed<E: Send + Sync + 'static, B: Body + 'static>() -> Option<Rewrap<B>> {
        row(BoxBody::<Bytes, E>::new).or(row(UnsyncBoxBody::<Bytes, E>::new))
    }
    // An in-memory body is one frame, which is ready at once.
    fn whole<B: Body>(mut body: Resumed<B>) -> Bytes {
        match Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            _ => Bytes::new(),
        }
    }
    [
        row(|body| Full::new(whole(body))),
        row(|body| String::from_utf8_lossy(&whole(body)).into_owned()),
        boxed::<BoxError, B>(),
        boxed::<Infallible, B>(),
        boxed::<io::Error, B>(),
        #[cfg(feature = "hyper")]
        boxed::<hyper::Error, B>(),
        #[cfg(feature = "axum")]
        row(axum::body::Body::new),
        #[cfg(feature = "reqwest")]
        crate::adapters::reqwest::rewrap(),
    ]
    .into_iter()
    .find_map(|rewrap| rewrap)
}

/// Whether the start of this response's body can be read and put back.
pub(crate) fn can_resume<Res: HttpResponse>() -> bool {
    rewrap::<Res::Body>().is_some()
}

type Dismantled<B> = (Response<B>, Rewrap<B>);

/// Takes a response apart, if it can be put together again.
pub(super) fn dismantle<Res: HttpResponse>(response: Res) -> Result<Dismantled<Res::Body>, Res> {
    match rewrap() {
        Some(rewrap) => Ok((response.into_http()?, rewrap)),
        None => Err(response),
    }
}

/// Keeps `permit` until the body ends or is dropped. Where the body cannot be wrapped, the
/// response's extensions keep it.
pub(crate) fn hold_until_end<Res: HttpResponse>(response: Res, permit: Permit) -> Res {
    if response.has_no_body() {
        return response;
    }
    let (response, rewrap) = match dismantle(response) {
        Ok(parts) => parts,
        Err(mut response) => {
            response.attach(Arc::new(permit));
            return response;
        }
    };
    let permit = Some(permit);
    Res::from_http(response.map(|body| {
        rewrap(Resumed {
            permit,
            ..Resumed::new(body)
        })
    }))
}
