//! Any service and any bodies, through `buffering` and `streaming`.

use std::convert::identity;
use std::io;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use support::log::Log;
use tower::util::BoxService;
use tower_retry_after::Error;

use crate::prelude::*;

/// A server whose response body is of a type that the layer does not know, and that is not `Clone`.
fn foreign<B: http_body::Body<Data: Send> + Send + 'static>(
    server: &Server,
) -> BoxService<Request<B>, Response<Limited<Full<Bytes>>>, BoxError> {
    let wrap = |response: Response<_>| response.map(|body| Limited::new(body, 1 << 20));
    let service = ServiceBuilder::new()
        .concurrency_limit(2)
        .map_response(wrap)
        .map_err(BoxError::from);
    BoxService::new(service.service(server.clone()))
}

fn disguised() -> Reply {
    let reply = Reply::status(403).header("content-type", "application/json");
    reply.body(r#"{"message":"You have exceeded a secondary rate limit"}"#)
}

#[tokio::test(start_paused = true)]
async fn a_body_is_replayed_and_a_rejection_is_known_by_its_body() {
    let body = || post(Limited::new(chunks(millis(1), ["a", "b"]), 10));
    let (server, layer) = (
        scripted([disguised(), Reply::status(200), disguised()]),
        exact().build().unwrap(),
    );
    let buffered = send(
        &layer
            .clone()
            .buffering::<Full<Bytes>>()
            .layer(foreign(&server)),
        body(),
    )
    .await;
    let streamed = send(&layer.streaming(identity).layer(foreign(&server)), body()).await;
    assert_eq!(
        [buffered, streamed].map(|it| (it.status().as_u16(), outcome(&it).attempts())),
        [(200, 2); 2]
    );
    assert_eq!(bodies(&server), ["ab"; 4]);
}

#[tokio::test(start_paused = true)]
async fn many_calls_share_a_service_that_is_not_always_ready() {
    let server = slow(secs(1));
    let service = exact()
        .build()
        .unwrap()
        .buffering::<Full<Bytes>>()
        .layer(foreign(&server));
    let calls = Vec::from_iter(
        (0..20).map(|_| tokio::spawn(tower::Service::call(&mut service.clone(), get("/")))),
    );
    calls[2].abort();
    let done = join_all(calls)
        .await
        .into_iter()
        .flatten()
        .flatten()
        .count();
    assert_eq!(
        (done, server.record().peak_concurrency(), times(&server)[18]),
        (19, 2, 9000)
    );
}

#[tokio::test(start_paused = true)]
async fn the_inner_services_error_is_passed_on_as_it_came() {
    let broken = service_fn(|_: Request<Full<Bytes>>| async {
        Err::<Response<String>, _>(io::Error::other("down"))
    });
    let layer = exact().build().unwrap();
    let service = layer.clone().buffering().layer(broken);
    assert!(
        service
            .clone()
            .oneshot(get("/"))
            .await
            .unwrap_err()
            .is::<io::Error>()
    );
    layer.governor().close().await;
    let error = service.oneshot(get("/")).await.unwrap_err();
    assert_eq!(
        error.downcast_ref().map(Error::reason),
        Some(StopReason::Closed)
    );
}

#[tokio::test(start_paused = true)]
async fn the_plain_layer_warns_once_of_a_body_that_it_cannot_look_into() {
    let wrap =
        |response: Response<Full<Bytes>>| response.map(|body| body.map_err(io::Error::other));
    let (log, inner) = (
        Log::capture(),
        ServiceBuilder::new()
            .map_response(wrap)
            .service(always(disguised())),
    );
    let service = RetryAfterLayer::default().layer(inner);
    for _ in 0..3 {
        assert_eq!(send(&service, get("/")).await.status(), 403);
    }
    let log = log.text();
    let warnings = Vec::from_iter(log.lines().filter(|it| it.contains("WARN")));
    assert!(
        matches!(warnings[..], [it] if it.contains("MapErr") && it.contains(".buffering()")),
        "{log}"
    );
}
