//! Showing the user what happened: events, a hook, counters and metrics.

mod events;
#[cfg(feature = "metrics")]
mod metrics;
mod snapshot;
mod stats;
mod wait;

use std::borrow::Cow;
use std::sync::Arc;

pub(crate) use self::events::{Event, announce, origin_of};
#[cfg(feature = "metrics")]
pub(crate) use self::metrics::Metrics;
pub use self::snapshot::{Snapshot, SnapshotEntry};
pub use self::stats::Stats;
pub use self::wait::{Wait, WaitReason};
use crate::Outcome;
use crate::limit::Route;

type RetryHook = dyn Fn(&Outcome) + Send + Sync;
type RouteLabel = dyn Fn(&str) -> Cow<'static, str> + Send + Sync;

#[derive(Default)]
pub(crate) struct Observers {
    pub(crate) on_retry: Option<Arc<RetryHook>>,
    pub(crate) route_label: Option<Arc<RouteLabel>>,
    #[cfg(feature = "metrics")]
    pub(crate) metrics: Option<Arc<Metrics>>,
}

impl Observers {
    /// What is shown for `path`, unless the request has a `label` of its own.
    pub(crate) fn route<'a>(&self, label: Option<&'a str>, path: &str) -> Cow<'a, str> {
        match (label, &self.route_label) {
            (Some(label), _) => label.into(),
            (None, Some(label)) => label(path),
            (None, None) => Route::of(path).to_string().into(),
        }
    }
}
