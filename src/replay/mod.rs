//! Saving a request so that it can be sent again, and reading a rejected response.

pub(crate) mod body;
mod drain;
mod head;
pub(crate) mod recording;
mod redirect;
mod request;
mod response;
pub(crate) mod resumed;
mod saved;

pub(crate) use self::body::BodyFactory;
pub use self::body::ReplayBody;
pub(crate) use self::drain::{DrainLimits, Drained, Peeked, drain, peek};
pub(crate) use self::head::Head;
pub(crate) use self::recording::Allowance;
pub(crate) use self::redirect::{Departure, Inner, Redirect};
pub use self::request::HttpRequest;
pub(crate) use self::request::Identity;
#[cfg(feature = "reqwest")]
pub(crate) use self::request::Sealed;
pub use self::response::HttpResponse;
pub(crate) use self::resumed::{can_resume, hold_until_end};
pub(crate) use self::saved::Saved;
