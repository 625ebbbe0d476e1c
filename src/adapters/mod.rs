//! Conversions to and from other crates' types. No policy lives here.

pub(crate) mod any_service;
#[cfg(feature = "axum")]
mod axum;
#[cfg(feature = "reqwest")]
pub(crate) mod reqwest;
#[cfg(feature = "reqwest-middleware")]
mod reqwest_middleware;
pub(crate) mod tower_http;

#[cfg(feature = "reqwest")]
pub(crate) use self::reqwest::scrub;

/// Without reqwest, no client that we know puts the URL in its errors.
#[cfg(not(feature = "reqwest"))]
pub(crate) fn scrub(_: &mut tower::BoxError) {}

/// hyper's error has no constructor, but asking for an upgrade that was never offered gives one.
#[cfg(feature = "hyper")]
pub(crate) fn hyper_error() -> Option<hyper::Error> {
    use std::task::{Context, Poll, Waker};

    let upgrade = std::pin::pin!(hyper::upgrade::on(http::Request::new(())));
    match upgrade.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result.err(),
        Poll::Pending => None,
    }
}
