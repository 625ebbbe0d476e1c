use std::time::Duration;

use http::StatusCode;

use crate::limit::ScopeKey;
use crate::{Scope, StopReason};

/// How a call went.
///
/// It is in every [`Error`](crate::Error), and in the extensions of every response except one that
/// succeeded at the first attempt without waiting.
///
/// ```
/// use tower_retry_after::Outcome;
///
/// fn advice<B>(response: &http::Response<B>) -> Option<String> {
///     let wait = response.extensions().get::<Outcome>()?.retry_after()?;
///     Some(format!("try again in {} s", wait.as_secs_f64().ceil()))
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub(crate) attempts: u32,
    pub(crate) waited: Duration,
    pub(crate) status: Option<StatusCode>,
    pub(crate) hint: Option<Duration>,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) reason: Option<StopReason>,
    pub(crate) scope: ScopeKey,
}

impl Outcome {
    /// How many times the request was sent.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The time spent queueing and backing off.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// The status of the last response, if there was one.
    pub fn status(&self) -> Option<StatusCode> {
        self.status
    }

    /// The full wait that the server asked for in the last rejection.
    pub fn hint(&self) -> Option<Duration> {
        self.hint
    }

    /// How long from now until another attempt could go, by the hint, the pause and the stated
    /// limits. `None` after a success, or if none of them is in the way.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Why the call stopped, or `None` if it has not failed.
    pub fn stop_reason(&self) -> Option<StopReason> {
        self.reason
    }

    /// The request's scope, for [`Governor::resume`](crate::Governor::resume).
    pub fn scope(&self) -> Scope {
        Scope::nameless(self.scope)
    }
}
