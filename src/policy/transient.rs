//! The failures, other than rejections, that are usually worth another try.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::iter;

use http::StatusCode;

pub(super) fn is_transient(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 500 | 502 | 504)
}

/// The error and its causes.
pub(crate) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |error| (*error).source())
}

/// How an attempt came to have no response. If an error's causes differ, the first of these counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Failure {
    Unsent,
    Broken,
    /// `fetch` gives no reason. It fails in the same way for a 429 that has no CORS headers.
    #[cfg_attr(not(feature = "reqwest"), expect(dead_code))]
    Unexplained,
}

pub(super) fn classify(error: &(dyn Error + 'static)) -> Option<Failure> {
    #[cfg(feature = "reqwest-middleware")]
    if let Some(reqwest_middleware::Error::Reqwest(error)) = error.downcast_ref() {
        return classify(error);
    }
    chain(error).filter_map(failure).min()
}

fn failure(error: &(dyn Error + 'static)) -> Option<Failure> {
    #[cfg(feature = "reqwest")]
    if let Some(error) = error.downcast_ref::<reqwest::Error>() {
        use crate::runtime::{PLATFORM, Platform};

        let is_unexplained = PLATFORM == Platform::Web && error.is_request();
        return match error.is_timeout() {
            true => Some(Failure::Broken),
            false => is_unexplained.then_some(Failure::Unexplained),
        };
    }
    #[cfg(all(
        feature = "hyper",
        not(all(target_family = "wasm", target_os = "unknown"))
    ))]
    if let Some(error) = error.downcast_ref::<hyper_util::client::legacy::Error>() {
        return error.is_connect().then_some(Failure::Unsent);
    }
    // What is left is the connection's doing: closed, reset, timed out, or an HTTP/2 GOAWAY.
    #[cfg(feature = "hyper")]
    if let Some(error) = error.downcast_ref::<hyper::Error>() {
        return (!error.is_user() && !error.is_parse()).then_some(Failure::Broken);
    }
    use ErrorKind::{
        BrokenPipe, ConnectionAborted, ConnectionRefused, ConnectionReset, TimedOut, UnexpectedEof,
    };
    match error.downcast_ref::<io::Error>()?.kind() {
        ConnectionRefused => Some(Failure::Unsent),
        BrokenPipe | ConnectionAborted | ConnectionReset | TimedOut | UnexpectedEof => {
            Some(Failure::Broken)
        }
        _ => None,
    }
}
