//! The layer for a service with bodies of its own, as an SDK's is.

mod boxed;
mod shared;

use std::fmt;
use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use tower::Layer;
use tower::{BoxError, Service};

use self::boxed::boxed;
use self::shared::Shared;
use crate::replay::Inner;
use crate::runtime::{BoxFuture, MaybeSend};
use crate::{Error, RetryAfter, RetryAfterLayer};

type Boxed = BoxBody<Bytes, BoxError>;
type Boxing<T> = BoxFuture<Result<T, BoxError>>;

/// # For SDKs
///
/// The plain layer leaves every type as it is. So it needs a service that is `Clone`, and bodies that it
/// knows how to replay and to look into. These two take any service and any bodies, and box the response's.
impl RetryAfterLayer {
    /// For a service whose request body `B` can be made from bytes, as kube's and octocrab's can.
    ///
    /// Each request's body is read to its end before it is sent, so this is for bodies that are in
    /// memory. Trailers are dropped.
    ///
    /// ```
    /// # use bytes::Bytes;
    /// # use http_body_util::Full;
    /// # use hyper_util::{client::legacy::Client, rt::TokioExecutor};
    /// # use tower::Layer;
    /// # use tower_retry_after::RetryAfterLayer;
    /// let client = Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
    /// let client = RetryAfterLayer::default().buffering::<Full<Bytes>>().layer(client);
    /// ```
    pub fn buffering<B: From<Bytes>>(self) -> AdapterLayer<B> {
        AdapterLayer {
            layer: self,
            make: Make::FromBytes(B::from),
        }
    }

    /// For a service whose request body can be made from a stream by `make`, such as
    /// `tonic::body::Body::new`.
    ///
    /// Each request's body is recorded as it is sent, with its trailers, up to
    /// [`max_recorded_bytes`](crate::Builder::max_recorded_bytes).
    pub fn streaming<B>(self, make: fn(BoxBody<Bytes, BoxError>) -> B) -> AdapterLayer<B> {
        AdapterLayer {
            layer: self,
            make: Make::FromStream(make),
        }
    }
}

enum Make<B> {
    FromBytes(fn(Bytes) -> B),
    FromStream(fn(Boxed) -> B),
}

/// A [`RetryAfterLayer`] for any service that takes request bodies of type `B`.
///
/// Get it from [`buffering`](RetryAfterLayer::buffering) or [`streaming`](RetryAfterLayer::streaming).
pub struct AdapterLayer<B> {
    layer: RetryAfterLayer,
    make: Make<B>,
}

impl<S, B> Layer<S> for AdapterLayer<B>
where
    S: Service<Request<B>>,
{
    type Service = Adapter<S, B>;

    fn layer(&self, inner: S) -> Adapter<S, B> {
        self.layer.governor().count_service();
        Adapter {
            inner: Shared::new(inner),
            kind: Inner::of::<S>(),
            layer: self.clone(),
        }
    }
}

/// The service that [`AdapterLayer`] makes. It is `Clone`, and always ready.
///
/// An error of the inner service is passed on as it came, so that an SDK still knows it. Any other
/// downcasts to [`Error`].
pub struct Adapter<S, B> {
    inner: Shared<S>,
    kind: Inner,
    layer: AdapterLayer<B>,
}

impl<S, A, B, R> Service<Request<A>> for Adapter<S, B>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future: MaybeSend>
        + MaybeSend
        + 'static,
    A: Body<Error: Into<BoxError>> + Send + 'static,
    B: MaybeSend + 'static,
    R: Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<BoxBody<Bytes, BoxError>>;
    type Error = BoxError;
    type Future = Boxing<Self::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<A>) -> Self::Future {
        let (request, inner, layer) = (
            request.map(boxed),
            self.inner.clone(),
            self.layer.layer.clone(),
        );
        let kind = self.kind;
        let unwrapped = |error: Error| error.take_inner().unwrap_or_else(BoxError::from);
        match self.layer.make {
            Make::FromStream(make) => {
                let call = RetryAfter::new(Converting { inner, make }, kind, layer).call(request);
                Box::pin(async move { call.await.map_err(unwrapped) })
            }
            Make::FromBytes(make) => {
                let (head, body) = request.into_parts();
                let whole: Boxing<_> = Box::pin(body.collect());
                Box::pin(async move {
                    let request = Request::from_parts(head, whole.await?.to_bytes());
                    let call =
                        RetryAfter::new(Converting { inner, make }, kind, layer).call(request);
                    call.await.map_err(unwrapped)
                })
            }
        }
    }
}

/// The inner service as the layer sees it, taking bodies of type `M`.
struct Converting<S, M, B> {
    inner: Shared<S>,
    make: fn(M) -> B,
}

impl<S, M, B, R> Service<Request<M>> for Converting<S, M, B>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future: MaybeSend>
        + MaybeSend
        + 'static,
    B: MaybeSend + 'static,
    R: Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Boxed>;
    type Error = BoxError;
    type Future = Boxing<Response<Boxed>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_with(cx, |_| ())
    }

    fn call(&mut self, request: Request<M>) -> Self::Future {
        let (inner, mut request) = (self.inner.clone(), Some(request.map(self.make)));
        Box::pin(async move {
            // Another clone may have used up the readiness that this one saw.
            let mut send = |service: &mut S| service.call(request.take().expect("it is sent once"));
            let sent = poll_fn(|cx| inner.poll_with(cx, &mut send)).await?;
            let response = sent.await;
            Ok(response.map_err(Into::into)?.map(boxed))
        })
    }
}

impl<B> Copy for Make<B> {}

impl<B> Clone for Make<B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B> Clone for AdapterLayer<B> {
    fn clone(&self) -> Self {
        Self {
            layer: self.layer.clone(),
            make: self.make,
        }
    }
}

impl<S, B> Clone for Adapter<S, B> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            kind: self.kind,
            layer: self.layer.clone(),
        }
    }
}

impl<S, M, B> Clone for Converting<S, M, B> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            make: self.make,
        }
    }
}

impl<B> fmt::Debug for AdapterLayer<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AdapterLayer").field(&self.layer).finish()
    }
}

impl<S, B> fmt::Debug for Adapter<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Adapter")
            .field("layer", &self.layer.layer)
            .finish_non_exhaustive()
    }
}
