//! Shutting down.

use std::future::pending;

use tower::limit::ConcurrencyLimit;

use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn closing_refuses_waiting_and_new_calls_and_lets_attempts_end() {
    let (layer, server) = (exact().max_in_flight(2).build().unwrap(), slow(secs(5)));
    let service = layer.layer(server.clone());
    let began = Instant::now();
    let call = |_| {
        let call = service.clone().oneshot(get("/"));
        tokio::spawn(async move { (call.await.err().map(|it| it.reason()), began.elapsed()) })
    };
    let calls: Vec<_> = (0..4).map(call).collect();
    sleep(secs(1)).await;
    layer.governor().close().await;
    assert_eq!(began.elapsed(), secs(5));

    let ends: Vec<_> = join_all(calls)
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect();
    let (served, refused) = ((None, secs(5)), (Some(StopReason::Closed), secs(1)));
    assert_eq!(ends, [served, served, refused, refused]);
    assert_eq!(fail(&service, get("/")).await.reason(), StopReason::Closed);
    assert_eq!((count(&server), layer.stats().failures()), (2, 3));
    layer.governor().close().await;
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_backing_off_ends_at_once_with_its_rejection() {
    let layer = RetryAfterLayer::default();
    let call = tokio::spawn(send(&layer.layer(scripted([too_many("60")])), get("/")));
    sleep(secs(1)).await;
    let began = Instant::now();
    layer.governor().close().await;
    let response = call.await.unwrap();
    assert_eq!(
        (stopped(&response), began.elapsed()),
        (StopReason::Closed, secs(0))
    );
    assert_eq!(outcome(&response).retry_after(), Some(secs(59)));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_is_rejected_after_the_close_is_returned_whole() {
    let layer = RetryAfterLayer::default();
    let server = scripted([too_many("1").body("slow down").delay(secs(2))]);
    let call = tokio::spawn(send(&layer.layer(server), get("/")));
    sleep(secs(1)).await;
    layer.governor().close().await;
    let response = call.await.unwrap();
    assert_eq!(stopped(&response), StopReason::Closed);
    assert_eq!(text(response).await, "slow down");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_the_inner_service_is_refused_too() {
    let layer = RetryAfterLayer::default();
    let never = service_fn(|_| pending::<Result<Response<String>, BoxError>>());
    let service = layer.layer(ConcurrencyLimit::new(never, 0));
    let call = tokio::spawn(service.oneshot(get("/")));
    sleep(secs(1)).await;
    let began = Instant::now();
    // It takes effect without being polled.
    drop(layer.governor().close());
    assert_eq!(
        call.await.unwrap().unwrap_err().reason(),
        StopReason::Closed
    );
    assert_eq!(began.elapsed(), secs(0));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_in_flight_may_still_make_its_side_call() {
    let layer = RetryAfterLayer::default();
    let tokens = layer.layer(scripted([]));
    let signing = service_fn(move |_: Request<String>| {
        let tokens = tokens.clone();
        async move {
            sleep(secs(2)).await;
            tokens.oneshot(get("/token")).await
        }
    });
    let call = tokio::spawn(send(&layer.layer(signing), get("/")));
    sleep(secs(1)).await;
    layer.governor().close().await;
    assert_eq!(call.await.unwrap().status(), 200);
}
