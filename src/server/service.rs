//! The tower surface of the throttle.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use pin_project_lite::pin_project;
use tower::Layer;
use tower::Service;

use super::fields::{self, RATE_LIMIT, RATE_LIMIT_POLICY};
use super::response::plain_text;
use super::table::Table;
use super::{ThrottleBuilder, TooManyRequests};
use crate::Rate;
use crate::clock::Clock;
use crate::limit::{Bucket, Moment, whole_seconds};

/// How many values of `RateLimit` are written in advance.
const PREPARED_STATES: u32 = 1024;

const NO_PEER_ADDRESS: &str = "The rate limiter was not given the peer's address. With axum, serve \
    `into_make_service_with_connect_info::<SocketAddr>()`. With hyper, put the `SocketAddr` in the \
    request's extensions.\n";

/// Gives each client a token bucket, and answers 429 when that is empty.
///
/// Clones of the layer, and all the services that it makes, share one set of buckets.
#[derive(Clone, Debug)]
pub struct ThrottleLayer(Arc<Shared>);

struct Shared {
    settings: ThrottleBuilder,
    clock: Clock,
    table: Table,
    policy: HeaderValue,
    /// `RateLimit` for each count of tokens left, when the next is `usual_refill` seconds away.
    /// At one request a second or more it always is.
    states: Box<[HeaderValue]>,
    usual_refill: u64,
}

/// What an accepted response says of its client's bucket.
#[derive(Clone, Copy)]
struct Standing {
    remaining: u32,
    /// The time until the next token.
    refill_seconds: u64,
}

impl ThrottleLayer {
    /// Starts setting up a layer that allows each client `rate`.
    ///
    /// Unless the rate states a burst, a client may spend the whole quota that the `RateLimit`
    /// fields advertise at once: 60 requests, at 60 a minute.
    pub fn builder(rate: Rate) -> ThrottleBuilder {
        ThrottleBuilder::new(rate)
    }

    pub(super) fn new(settings: ThrottleBuilder) -> Self {
        let ThrottleBuilder { rate, ref name, .. } = settings;
        let usual_refill = whole_seconds(rate.interval());
        let enforced = fields::as_advertised(rate);
        let remaining = 0..enforced.burst_size().min(PREPARED_STATES);
        Self(Arc::new(Shared {
            clock: Clock::starting_at(Moment::START),
            table: Table::new(enforced, settings.max_keys),
            policy: fields::policy(name, rate),
            states: remaining
                .map(|left| fields::state(name, left, usual_refill))
                .collect(),
            usual_refill,
            settings,
        }))
    }
}

impl<S> Layer<S> for ThrottleLayer {
    type Service = Throttle<S>;

    fn layer(&self, inner: S) -> Throttle<S> {
        let shared = Arc::clone(&self.0);
        Throttle { inner, shared }
    }
}

impl Shared {
    /// Takes a token, and says what to advertise. Or says when there will be one.
    #[inline]
    fn admit(&self, bucket: &mut Bucket, now: Moment) -> Result<Option<Standing>, Moment> {
        let ready_at = bucket.ready_at(1);
        if ready_at > now {
            return Err(ready_at);
        }
        bucket.take(1, now);
        Ok(self.settings.advertise.then(|| {
            let remaining = bucket.available(now);
            let refill_seconds = match self.usual_refill {
                1 => 1,
                _ => whole_seconds(bucket.ready_at(remaining.saturating_add(1)) - now),
            };
            Standing {
                remaining,
                refill_seconds,
            }
        }))
    }

    #[inline]
    fn advertise(&self, standing: Standing, headers: &mut HeaderMap) {
        let Standing {
            remaining,
            refill_seconds,
        } = standing;
        let state = match self.states.get(remaining as usize) {
            Some(state) if refill_seconds == self.usual_refill => state.clone(),
            _ => fields::state(&self.settings.name, remaining, refill_seconds),
        };
        fields::append(headers, RATE_LIMIT, state);
        fields::append(headers, RATE_LIMIT_POLICY, self.policy.clone());
        if self.settings.expose {
            fields::expose(headers);
        }
    }

    #[cold]
    fn rejection<B: From<String>>(&self, wait: Duration) -> Response<B> {
        let mut rejection = TooManyRequests::new(wait).rate(self.settings.rate);
        if self.settings.expose {
            rejection = rejection.expose_headers();
        }
        rejection.named(&self.settings.name)
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}

/// The service that [`ThrottleLayer`] makes.
///
/// The response's body must be `From<String>`, as axum's, `Full<Bytes>` and `String` are.
#[derive(Clone, Debug)]
pub struct Throttle<S> {
    inner: S,
    shared: Arc<Shared>,
}

impl<S> Throttle<S> {
    /// Borrows the inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// Borrows the inner service mutably.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Gives back the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for Throttle<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>>,
    ResBody: From<String>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let shared = &self.shared;
        let now = shared.clock.now();
        let admit = |client| {
            shared
                .table
                .with_bucket(client, now, |bucket| shared.admit(bucket, now))
        };
        let state = match shared.settings.key.identify(&request).map(admit) {
            Some(Ok(standing)) => State::Accepted {
                advert: standing.map(|standing| (Arc::clone(shared), standing)),
                future: self.inner.call(request),
            },
            Some(Err(ready_at)) => State::Rejected {
                shared: Arc::clone(shared),
                wait: ready_at - now,
            },
            None => State::NoPeerAddress,
        };
        ResponseFuture { state }
    }
}

pin_project! {
    /// The response from a [`Throttle`].
    pub struct ResponseFuture<F> {
        #[pin]
        state: State<F>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F> {
        // Holding numbers and not header values keeps the future small, and cheap to move.
        Accepted { #[pin] future: F, advert: Option<(Arc<Shared>, Standing)> },
        Rejected { shared: Arc<Shared>, wait: Duration },
        NoPeerAddress,
    }
}

impl<F, B, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: From<String>,
{
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        match self.project().state.project() {
            StateProjection::Accepted { future, advert } => {
                let mut poll = future.poll(cx);
                if let (Poll::Ready(Ok(response)), Some((shared, standing))) = (&mut poll, advert) {
                    shared.advertise(*standing, response.headers_mut());
                }
                poll
            }
            StateProjection::Rejected { shared, wait } => Poll::Ready(Ok(shared.rejection(*wait))),
            StateProjection::NoPeerAddress => {
                let status = StatusCode::INTERNAL_SERVER_ERROR;
                Poll::Ready(Ok(plain_text(status, NO_PEER_ADDRESS.to_owned())))
            }
        }
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
