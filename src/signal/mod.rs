//! What a response says about rate limits.
//!
//! This is the parser that the layer uses, for those who want only that. It does no I/O and reads
//! no clock.
//!
//! ```
//! use std::time::{Duration, SystemTime};
//!
//! use http::{HeaderMap, HeaderValue, StatusCode};
//! use tower_retry_after::signal::{Kind, Signal};
//!
//! let mut headers = HeaderMap::new();
//! headers.insert("x-ratelimit-remaining", HeaderValue::from_static("0"));
//! headers.insert("x-ratelimit-reset", HeaderValue::from_static("42"));
//!
//! let signal = Signal::parse(StatusCode::FORBIDDEN, &headers, SystemTime::now());
//! assert_eq!(signal.kind(), Kind::Throttled);
//! assert_eq!(signal.wait(), Some(Duration::from_secs(42)));
//! ```
//!
//! To teach it another API's headers, add a [`Dialect`] to [`Dialects`].

mod body;
mod coding;
mod date;
mod delay;
mod dialect;
mod dialects;
mod evidence;
mod fields;
mod graphql;
mod grpc;
mod ietf;
mod quota;
mod text;
mod vendors;
mod weighing;

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};

pub use body::BodyMarker;
pub(crate) use body::is_json;
pub(crate) use coding::{PREFIX_BYTES, Portion};
pub use delay::Unit;
pub use dialect::Dialect;
pub use dialects::Dialects;
pub(crate) use evidence::{request_id, responder};
pub(crate) use graphql::{Envelope, refusal_test};
pub(crate) use quota::{Counts, Coverage, NamedQuota, Reset};
pub use quota::{Quota, QuotaHeaders};

/// The status that Anthropic and others give to an overloaded service.
const OVERLOADED: u16 = 529;

/// Whether a response is a rejection, how long it asks us to wait, and what quota is left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signal {
    status: StatusCode,
    kind: Kind,
    hint: Option<Duration>,
    /// When every spent quota has been restored.
    reset: Option<Duration>,
    quota: Option<Quota>,
    presumed: bool,
    invitation: Option<Invitation>,
    reach: Reach,
}

impl Signal {
    /// Reads a response's head with the built-in [`Dialects`].
    ///
    /// Dates are measured against the response's `Date`, or against `now` if it has none.
    pub fn parse(status: StatusCode, headers: &HeaderMap, now: SystemTime) -> Self {
        Dialects::built_in().parse(status, headers, now)
    }

    /// What kind of answer this is.
    #[inline]
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// How long to wait before the next request, never rounded down.
    ///
    /// For a rejection it is the server's [`hint`](Self::hint), or else the reset of a spent quota.
    /// For [`Kind::Answered`] it is only the latter. A wait of centuries is [`Duration::MAX`].
    #[inline]
    pub fn wait(&self) -> Option<Duration> {
        match self.kind {
            Kind::Answered => self.reset,
            _ => self.hint.or(self.reset),
        }
    }

    /// The `Retry-After`, or its like, of any 4xx or 5xx response.
    ///
    /// Use it when retrying a status that is not a rejection, such as 502.
    #[inline]
    pub fn hint(&self) -> Option<Duration> {
        self.hint
    }

    /// How many more requests the server says it will allow.
    #[inline]
    pub fn remaining(&self) -> Option<u64> {
        self.quota.map(|quota| quota.remaining)
    }

    /// The quota of requests with the fewest left. Quotas of tokens or bytes are left out.
    #[inline]
    pub fn quota(&self) -> Option<Quota> {
        self.quota
    }

    /// Whether a spent quota is all that makes this a throttle.
    pub(crate) fn is_presumed(&self) -> bool {
        self.presumed
    }

    /// Whether the server failed, and says that even a request with effects may be sent again.
    #[inline]
    pub(crate) fn invites_any_replay(&self) -> bool {
        self.invitation == Some(Invitation::AnyRequest) && self.status.is_server_error()
    }

    #[inline]
    pub(crate) fn reach(&self) -> Reach {
        self.reach
    }

    /// What the status says on its own.
    #[inline]
    fn from_status(status: StatusCode) -> Self {
        let kind = match status {
            StatusCode::TOO_MANY_REQUESTS => Kind::Throttled,
            StatusCode::SERVICE_UNAVAILABLE => Kind::Unavailable,
            StatusCode::CONFLICT => Kind::Conflict,
            _ if status == OVERLOADED => Kind::Unavailable,
            _ => Kind::Answered,
        };
        Self {
            status,
            kind,
            ..Self::default()
        }
    }

    fn is_error(&self) -> bool {
        self.status.is_client_error() || self.status.is_server_error()
    }
}

/// What a response means for a retry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Not a rejection: a success, or an error that has nothing to do with load.
    #[default]
    Answered,
    /// Refused before it had any effect: a 429, or another status with the marks of a throttle.
    Throttled,
    /// A 503, a 529, or another error that the server says to retry. It may have had its effect.
    Unavailable,
    /// A 409. In answer to a keyed replay, it means that the first attempt is still running.
    Conflict,
    /// An error that the server says not to retry.
    Vetoed,
    /// A quota is spent that waiting will not restore, such as a billing or daily limit.
    QuotaExhausted,
    /// The request needs more tokens than the limit ever allows. Smaller ones are not affected.
    TooLarge,
}

/// Which requests a server means, when it says to retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Invitation {
    /// Those that are safe to repeat anyway, by their method or their key.
    IfSafe,
    AnyRequest,
}

/// Whom the server says that a rejection concerns. If it says two things, the greater counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    #[default]
    Unstated,
    /// Only the thing that was asked for, as when it is locked. It says nothing of the account's rate.
    Url,
    Account,
}
