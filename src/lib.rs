//! Tower middleware for rate-limited HTTP APIs.
//!
//! When a server answers 429 or 503, [`RetryAfterLayer`] waits for as long as the server asks, and sends the
//! request again with the same idempotency key. It also learns the server's limit, and paces all your
//! requests to it, so a batch finishes in nearly the ideal time with almost no rejections.
//!
//! ```
//! use http::{Request, Response};
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_retry_after::RetryAfterLayer;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! # let client = tower::service_fn(|_: Request<String>| async {
//! #     Ok::<_, std::convert::Infallible>(Response::new(String::new()))
//! # });
//! let client = ServiceBuilder::new().layer(RetryAfterLayer::default()).service(client);
//!
//! let request = Request::get("https://api.example.com/v1/items").body(String::new())?;
//! let response = client.oneshot(request).await?;
//! assert_eq!(response.status(), 200);
//! # Ok(())
//! # }
//! ```
//!
//! tower's own `Retry` decides for one request at a time. Here all requests wait in one queue, the
//! [`Governor`], so a rejection also holds back the others that would meet the same limit. When the layer
//! gives up, the caller gets the server's last response, with an [`Outcome`] in its extensions. So `Ok` does
//! not mean success.
//!
//! [`Builder`] has the layer's settings, and [`RequestOptions`] those for one request. The layer needs a
//! tokio runtime with its timer enabled, except [on the web](manual::web).
//!
//! **Start with the [`manual`]**, whose [guide](manual::guide) explains the ideas, and whose page on
//! [clients](manual::clients) shows how to attach the layer to reqwest, hyper, axum or an SDK.
//! No [feature](manual::guide#features) is on by default.

#![cfg_attr(docsrs, feature(doc_cfg))]

/// Refuses, on the web, a feature that cannot work there.
macro_rules! native_only {
    ($($feature:literal: $why:literal,)*) => {$(
        #[cfg(all(feature = $feature, target_family = "wasm", target_os = "unknown"))]
        compile_error!(concat!("tower-retry-after's `", $feature, "` feature does not work on the web: ", $why));
    )*};
}

native_only! {
    "axum": "for axum's bodies, add `.streaming(axum::body::Body::new)` to the layer",
    "redis": "it needs a TCP connection",
    "server": "it needs the peer's address from a socket",
    "testing": "it needs tokio's clock and sockets",
}

mod adapters;
mod alarm;
mod builder;
mod call;
mod clock;
mod config_error;
mod error;
mod governor;
mod layer;
mod learner;
mod limit;
mod observe;
mod options;
mod outcome;
pub mod plan;
mod policy;
#[cfg(feature = "redis")]
mod redis;
mod replay;
mod request_head;
mod runtime;
mod scan;
#[cfg(feature = "server")]
pub mod server;
mod service;
pub mod signal;
mod stop_reason;
#[cfg(feature = "serde")]
mod stored;
#[cfg(feature = "testing")]
pub mod testing;

#[cfg(feature = "redis")]
pub use self::redis::{RedisOptions, RedisSource};
pub use adapters::any_service::{Adapter, AdapterLayer};
pub use builder::Builder;
pub use call::ResponseFuture;
pub use config_error::ConfigError;
pub use error::Error;
pub use governor::{Charge, Governor, Learning};
pub use layer::RetryAfterLayer;
pub use limit::{Basis, Limits, ParseRateError, Priority, Rate, Scope, Unit};
pub use observe::{Snapshot, SnapshotEntry, Stats, Wait, WaitReason};
pub use options::{Replay, RequestOptions};
pub use outcome::Outcome;
pub use policy::backoff::{Backoff, Jitter};
pub use policy::classify::{Answer, Verdict};
pub use policy::idempotency::KeyStyle;
pub use replay::{HttpRequest, HttpResponse, ReplayBody};
pub use request_head::RequestHead;
pub use service::{CloneService, RetryAfter};
pub use stop_reason::StopReason;

// Its examples need every feature.
#[cfg(any(
    all(doc, not(doctest)),
    all(
        doctest,
        feature = "axum",
        feature = "metrics",
        feature = "redis",
        feature = "reqwest-middleware",
        feature = "server",
        feature = "testing"
    )
))]
pub mod manual;
