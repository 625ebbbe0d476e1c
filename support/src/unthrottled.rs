//! A call that is never throttled, through the layer and through the best stack that can be built
//! by hand.

use std::convert::Infallible;
use std::future::poll_fn;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response};
use http_body_util::Full;
use tokio::sync::Semaphore;
use tokio::time::{Sleep, sleep};
use tower::retry::Policy;
use tower::{Service, ServiceBuilder, ServiceExt, service_fn};
use tower_retry_after::{Rate, RetryAfterLayer};

pub type Body = Full<Bytes>;

pub const URL: &str = "https://api.example.com/v1/customers/cus_4QFJOjw2pOmAGJ/invoices?limit=100";
pub const DEADLINE: Duration = Duration::from_secs(3600);

/// A rate and a cap that are checked on every call, and never reached.
pub const AMPLE: Limits = Limits {
    per_second: 1_000_000_000,
    burst: 1_000_000_000,
    cap: 1_000_000,
};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub per_second: u32,
    pub burst: u32,
    pub cap: usize,
}

impl Limits {
    pub fn layer(self) -> RetryAfterLayer {
        let rate = Rate::per_second(self.per_second).burst(self.burst);
        RetryAfterLayer::builder()
            .rate(rate)
            .max_in_flight(self.cap)
            .deadline(DEADLINE)
            .build()
            .unwrap()
    }

    pub fn gates(self) -> Arc<Gates> {
        let quota = Quota::per_second(NonZeroU32::new(self.per_second).unwrap());
        let rate = RateLimiter::direct(quota.allow_burst(NonZeroU32::new(self.burst).unwrap()));
        Arc::new(Gates {
            rate,
            cap: Semaphore::new(self.cap),
        })
    }
}

#[derive(Debug)]
pub struct Gates {
    rate: DefaultDirectRateLimiter,
    cap: Semaphore,
}

impl Gates {
    pub async fn around<F: Future>(&self, attempt: impl FnOnce() -> F) -> F::Output {
        self.rate.until_ready().await;
        let _permit = self.cap.acquire().await;
        attempt().await
    }
}

/// Six headers, each made afresh as a program makes them.
pub fn request_headers() -> HeaderMap {
    let headers = [
        (
            "authorization",
            "Bearer 4eC39HqLyjWDarjtT1zdp7dc4eC39HqLyjWDarjtT1zdp7dc",
        ),
        ("accept", "application/json"),
        ("accept-encoding", "gzip, br"),
        ("content-type", "application/json"),
        ("user-agent", "billing-sync/2.4.1"),
        ("x-request-id", "0b7c5e0e-3f5c-4d0e-9a51-6f1f1c2d9e77"),
    ];
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        map.append(
            HeaderName::from_static(name),
            HeaderValue::from_str(value).unwrap(),
        );
    }
    map
}

/// A POST has a body of 1 KiB.
pub fn payload(method: &Method) -> Bytes {
    if method == Method::POST {
        vec![b'x'; 1024].into()
    } else {
        Bytes::new()
    }
}

pub fn request(method: &Method) -> Request<Body> {
    let mut request = Request::builder()
        .method(method)
        .uri(URL)
        .body(Full::new(payload(method)))
        .unwrap();
    *request.headers_mut() = request_headers();
    request
}

pub fn response<B: Default>() -> Response<B> {
    let headers = [
        ("date", "Sat, 02 Jan 2027 12:00:00 GMT"),
        ("content-type", "application/json"),
        ("content-length", "0"),
        ("server", "nginx"),
        ("x-request-id", "req_011CSHoEeqs5C35K2UUqR7Fy"),
        ("cache-control", "no-store"),
        ("vary", "origin"),
        ("etag", "\"33a64df551425fcc\""),
    ];
    let mut response = Response::new(B::default());
    response.headers_mut().reserve(headers.len());
    for (name, value) in headers {
        response.headers_mut().append(
            HeaderName::from_static(name),
            HeaderValue::from_static(value),
        );
    }
    response
}

pub async fn pending_once() {
    let mut polled = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut polled, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

pub trait Client:
    Service<Request<Body>, Response: Send, Error: std::fmt::Debug + Send, Future: Send + 'static>
    + Clone
    + Send
    + 'static
{
}

impl<S> Client for S where
    S: Service<
            Request<Body>,
            Response: Send,
            Error: std::fmt::Debug + Send,
            Future: Send + 'static,
        > + Clone
        + Send
        + 'static
{
}

pub fn inner() -> impl Client<Response = Response<Body>, Error = Infallible> {
    service_fn(|request: Request<Body>| async move {
        pending_once().await;
        drop(std::hint::black_box(request));
        Ok(response())
    })
}

/// Gives a POST a key from the thread's own generator.
pub fn add_key(method: &Method, headers: &mut HeaderMap) {
    if !method.is_idempotent() {
        let key =
            uuid::Builder::from_random_bytes(rand::random::<u128>().to_ne_bytes()).into_uuid();
        let key = HeaderValue::from_str(
            key.hyphenated()
                .encode_lower(&mut uuid::Uuid::encode_buffer()),
        );
        headers.append(HeaderName::from_static("idempotency-key"), key.unwrap());
    }
}

#[derive(Clone, Debug)]
struct RetryRejections {
    left: u32,
}

impl<B, E> Policy<Request<Body>, Response<B>, E> for RetryRejections {
    type Future = Sleep;

    fn retry(
        &mut self,
        _: &mut Request<Body>,
        result: &mut Result<Response<B>, E>,
    ) -> Option<Sleep> {
        result
            .as_ref()
            .ok()
            .filter(|response| matches!(response.status().as_u16(), 429 | 503))?;
        self.left = self.left.checked_sub(1)?;
        Some(sleep(Duration::from_secs(1)))
    }

    fn clone_request(&mut self, request: &Request<Body>) -> Option<Request<Body>> {
        Some(request.clone())
    }
}

/// tower's `Timeout` and `Retry`, `governor` and a tokio `Semaphore`, with nothing boxed.
pub fn hand_built<S, B>(limits: Limits, inner: S) -> impl Client
where
    S: Client<Response = Response<B>, Error: std::error::Error + Sync>,
    B: Send + 'static,
{
    let gates = limits.gates();
    ServiceBuilder::new()
        .map_request(|mut request: Request<Body>| {
            add_key(&request.method().clone(), request.headers_mut());
            request
        })
        .timeout(DEADLINE)
        .retry(RetryRejections { left: 4 })
        .service_fn(move |request| {
            let (gates, inner) = (gates.clone(), inner.clone());
            async move { gates.around(|| inner.oneshot(request)).await }
        })
}

/// Makes `calls` calls, one after another.
pub async fn call_in_turn<C: Client>(mut client: C, method: Method, calls: u32) {
    for _ in 0..calls {
        poll_fn(|cx| client.poll_ready(cx)).await.unwrap();
        std::hint::black_box(client.call(request(&method)).await.unwrap());
    }
}

/// A service whose responses have the quota headers of `dialect`.
pub fn answering(
    dialect: &str,
) -> impl Client<Response = Response<Body>, Error = Infallible> + use<> {
    let headers: &'static [_] = match dialect {
        "GitHub" => &[
            ("x-ratelimit-limit", "5000"),
            ("x-ratelimit-remaining", "4999"),
            ("x-ratelimit-reset", "1798894800"),
        ],
        "IETF" => &[
            ("ratelimit-policy", "\"api\";q=100;w=60"),
            ("ratelimit", "\"api\";r=99;t=60"),
        ],
        "OpenAI" => &[
            ("x-ratelimit-limit-requests", "10000"),
            ("x-ratelimit-remaining-requests", "9999"),
            ("x-ratelimit-reset-requests", "6ms"),
            ("x-ratelimit-limit-tokens", "2000000"),
            ("x-ratelimit-remaining-tokens", "1999000"),
            ("x-ratelimit-reset-tokens", "30ms"),
        ],
        _ => &[],
    };
    service_fn(move |_| async move {
        let mut response = response();
        for (name, value) in headers {
            response
                .headers_mut()
                .append(*name, HeaderValue::from_static(value));
        }
        Ok(response)
    })
}
