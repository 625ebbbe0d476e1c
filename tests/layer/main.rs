//! The layer over a simulated server, in virtual time.

mod adapting;
mod bodies;
mod classifying;
mod closing;
mod defaults;
mod dialects;
mod disguises;
mod giving_up;
mod hints;
mod idempotency;
mod limits;
mod nesting;
mod observing;
mod pauses;
mod priorities;
mod queueing;
mod quotas;
mod redirects;
mod restarts;
mod settings;
mod snapshots;
mod surface;
mod told_waits;
mod waiting;

/// What nearly every module needs.
mod prelude {
    pub use std::time::Duration;

    pub use futures_util::future::join_all;
    pub use http::{Request, Response};
    pub use tokio::time::{Instant, sleep};
    pub use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};
    pub use tower_retry_after::testing::{Limit, Reply, Server};
    pub use tower_retry_after::{Rate, RequestOptions, RetryAfterLayer, StopReason};

    pub use support::calls::*;
}
