use std::fmt;
use std::task::{Context, Poll};

use tower::{BoxError, Service};

use crate::call::Call;
use crate::replay::Inner;
use crate::{Error, HttpRequest, HttpResponse, RequestOptions, ResponseFuture, RetryAfterLayer};

/// The service that [`RetryAfterLayer`] makes.
///
/// It is always ready: a request's scope and deadline are unknown in `poll_ready`, and whatever it
/// reserved would be held by idle clones. Each call waits for a clone of the inner service, and the
/// bounded queue supplies the backpressure.
#[derive(Clone)]
pub struct RetryAfter<S> {
    inner: S,
    kind: Inner,
    layer: RetryAfterLayer,
}

impl<S> RetryAfter<S> {
    pub(crate) fn new(inner: S, kind: Inner, layer: RetryAfterLayer) -> Self {
        Self { inner, kind, layer }
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service, mutably.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Takes the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }

    /// Sends `request` with `options`, for a `reqwest::Request`, whose extensions are private.
    #[inline]
    pub fn call_with<Req>(
        &self,
        request: Req,
        options: RequestOptions,
    ) -> ResponseFuture<S, Req, S::Future, S::Response>
    where
        S: Service<Req> + Clone,
    {
        ResponseFuture::new(
            self.inner.clone(),
            Call::new(self.layer.clone(), request, options, self.kind),
        )
    }
}

/// Any service that is `Clone`. The trait exists to say what to do about one that is not.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not `Clone`, and each call needs a copy of the inner service",
    note = "use `RetryAfterLayer::default().buffering()`, or `.streaming(..)` for a body that cannot be made from `Bytes`"
)]
pub trait CloneService: Clone {}

#[diagnostic::do_not_recommend]
impl<S: Clone> CloneService for S {}

impl<S, Req> Service<Req> for RetryAfter<S>
where
    S: Service<Req> + CloneService,
    S::Response: HttpResponse,
    S::Error: Into<BoxError>,
    Req: HttpRequest,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, Req, S::Future, S::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let options = request.options().cloned().unwrap_or_default();
        self.call_with(request, options)
    }
}

// The inner client is left out: its `Debug` may show default headers.
impl<S> fmt::Debug for RetryAfter<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryAfter")
            .field("layer", &self.layer)
            .finish_non_exhaustive()
    }
}
