//! What a limit is, whom it covers, and what has been spent against it.
//!
//! Pure: it is told the time. Of the rest of this crate it uses only `ConfigError` and `scan`.

mod attempt;
mod bucket;
mod credential;
mod gate;
mod group;
mod group_map;
mod latency;
mod limits;
mod meter;
mod name;
mod payload;
mod priority;
mod rate;
mod route;
mod scope;
mod speed;
mod status;
mod strength;
mod target;
mod time;
mod unit;
mod window;

pub(crate) use self::attempt::{
    Entry, FORGOTTEN_AFTER, Fate, HINT_RESOLUTION, JITTER, Number, Sender, Stamp,
};
pub(crate) use self::bucket::Bucket;
pub(crate) use self::credential::{Credentials, is_secret_of};
pub(crate) use self::gate::{Applicant, Depth, Gate, Hold, Patience, Ticket};
#[cfg(feature = "serde")]
pub(crate) use self::group::Parts;
pub(crate) use self::group::{Breadth, Group, Traits};
pub(crate) use self::group_map::{Breadths, GroupMap};
pub(crate) use self::latency::{FIRST_PATIENCE, Latency};
pub use self::limits::Limits;
pub(crate) use self::limits::{Limit, Shape};
pub(crate) use self::meter::{Meter, Meters};
pub(crate) use self::name::Name;
pub(crate) use self::payload::{Payload, Size};
pub(crate) use self::priority::Census;
pub use self::priority::Priority;
pub use self::rate::{ParseRateError, Rate};
pub(crate) use self::route::Route;
pub use self::scope::Scope;
pub(crate) use self::scope::{Alias, ScopeKey};
pub(crate) use self::speed::Speed;
pub use self::status::Basis;
pub(crate) use self::status::{
    Certainty, Change, Confidence, Figure, Findings, News, Restraint, Slot, Status, Support,
};
pub(crate) use self::strength::Strength;
pub(crate) use self::target::Target;
#[cfg(any(feature = "axum", feature = "server", feature = "testing"))]
pub(crate) use self::time::whole_seconds;
pub(crate) use self::time::{Moment, Nanos, TIMER_SLACK};
pub(crate) use self::unit::Cost;
pub use self::unit::Unit;
