//! Showing the user what happened: events, a hook, counters and metrics.

mod events;
#[cfg(feature = "metrics")]
mod metrics;
mod snapshot;
mod stats;
mod wait;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::StatusCode;

pub(crate) use self::events::{Event, announce, origin_of};
#[cfg(feature = "metrics")]
pub(crate) use self::metrics::Metrics;
pub use self::snapshot::{Snapshot, SnapshotEntry};
pub use self::stats::Stats;
pub use self::wait::{Wait, WaitReason};
use crate::Outcome;
use crate::limit::Route;
use crate::runtime::{PLATFORM, Platform};

type RetryHook = dyn Fn(&Outcome) + Send + Sync;
type RouteLabel = dyn Fn(&str) -> Cow<'static, str> + Send + Sync;

#[derive(Default)]
pub(crate) struct Observers {
    pub(crate) on_retry: Option<Arc<RetryHook>>,
    pub(crate) route_label: Option<Arc<RouteLabel>>,
    has_warned_unread: AtomicBool,
    #[cfg(feature = "metrics")]
    pub(crate) metrics: Option<Arc<Metrics>>,
}

impl Observers {
    /// Says, once for a layer, that a response had to be judged without its `body`.
    #[cold]
    pub(crate) fn warn_unread(&self, status: StatusCode, body: &'static str) {
        if !self.has_warned_unread.swap(true, Ordering::Relaxed) {
            let remedy = match PLATFORM {
                Platform::Native => "add `.buffering()` or `.streaming(..)` to the layer",
                Platform::Web => "have the server send and expose `Retry-After`",
            };
            tracing::warn!(
                target: "tower_retry_after",
                status = status.as_u16(),
                body,
                remedy,
                "cannot look into this type of body, so a throttle that only its body shows is missed"
            );
        }
    }

    /// What is shown for `path`, unless the request has a `label` of its own.
    pub(crate) fn route<'a>(&self, label: Option<&'a str>, path: &str) -> Cow<'a, str> {
        match (label, &self.route_label) {
            (Some(label), _) => label.into(),
            (None, Some(label)) => label(path),
            (None, None) => Route::of(path).to_string().into(),
        }
    }
}
