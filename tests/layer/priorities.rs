//! Who goes first: priorities, and tenants under one limit.

use tokio::task::JoinHandle;
use tower_retry_after::{Error, Limits, Priority, RetryAfter};

use crate::prelude::*;

type Call = JoinHandle<Result<Duration, Error>>;

/// Starts a call, which says when it ended.
async fn start(service: &RetryAfter<Server>, request: Request<String>) -> Call {
    let (call, began) = (service.clone().oneshot(request), Instant::now());
    let task = tokio::spawn(async move { call.await.map(|_| began.elapsed()) });
    tokio::task::yield_now().await;
    task
}

async fn batch(
    service: &RetryAfter<Server>,
    count: usize,
    request: impl Fn() -> Request<String>,
) -> Vec<Call> {
    let mut calls = Vec::new();
    for _ in 0..count {
        calls.push(start(service, request()).await);
    }
    calls
}

fn at(priority: Priority) -> Request<String> {
    let options = RequestOptions::new().priority(priority);
    with(get(&format!("/{priority:?}")), options)
}

fn of(tenant: &str, mut request: Request<String>) -> Request<String> {
    (request.headers_mut()).insert("authorization", tenant.parse().unwrap());
    request
}

async fn took(call: Call) -> Duration {
    call.await.unwrap().unwrap()
}

fn ten_a_second(server: &Server) -> RetryAfter<Server> {
    wrap(exact().rate(Rate::per_second(10)), server.clone())
}

#[tokio::test(start_paused = true)]
async fn calls_go_by_priority_and_then_by_age() {
    let server = scripted([]);
    let service = ten_a_second(&server);
    let mut calls = Vec::new();
    for priority in [Priority::Low, Priority::Normal, Priority::High] {
        calls.extend(batch(&service, 2, || at(priority)).await);
    }
    join_all(calls).await;
    let order = ["/Low", "/High", "/High", "/Normal", "/Normal", "/Low"];
    assert_eq!(paths(&server), order);
    assert_eq!(times(&server), [0, 100, 200, 300, 400, 500]);
}

#[tokio::test(start_paused = true)]
async fn a_high_call_takes_the_next_token_of_any_kind_of_limit() {
    let rate = Rate::per_second(10);
    let limited = || Server::builder().limit(Limit::bucket(rate.burst(5)));
    let builder = RetryAfterLayer::builder;
    for (builder, server, tenant) in [
        (builder().rate(rate), Server::builder(), "other"),
        (
            builder().per_scope(Limits::default().rate(rate)),
            Server::builder(),
            "batch",
        ),
        (
            builder().max_in_flight(1),
            Server::builder().work(millis(100)..=millis(100)),
            "batch",
        ),
        (builder(), limited(), "batch"),
    ] {
        let service = wrap(builder, server.build().unwrap());
        let _batch = batch(&service, 1000, || of("batch", get("/items"))).await;
        sleep(secs(60)).await;
        let high = with(
            get("/items"),
            RequestOptions::new().priority(Priority::High),
        );
        let waited = took(start(&service, of(tenant, high)).await).await;
        assert!(waited <= millis(210), "{waited:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_is_judged_by_the_calls_own_place_in_line() {
    let service = ten_a_second(&scripted([]));
    let _batch = batch(&service, 100, || get("/")).await;
    let hurried = RequestOptions::new().deadline(secs(1));
    let error = fail(&service, get_with(hurried.clone())).await;
    assert_eq!(
        (error.reason(), error.outcome().waited()),
        (StopReason::Deadline, secs(0))
    );
    let high = get_with(hurried.priority(Priority::High));
    assert_eq!(took(start(&service, high).await).await, millis(100));
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_a_high_call_too() {
    let server = scripted([too_many("30")]);
    let service = wrap(exact(), server.clone());
    let _first = start(&service, get("/")).await;
    assert!(took(start(&service, at(Priority::High)).await).await >= secs(30));
}

#[tokio::test(start_paused = true)]
async fn lower_calls_get_a_tenth_of_the_turns_after_ten_seconds() {
    for tenant in ["high", "another"] {
        let server = scripted([]);
        let service = ten_a_second(&server);
        let _high = batch(&service, 2000, || of("high", at(Priority::High))).await;
        let _normal = batch(&service, 200, || of(tenant, at(Priority::Normal))).await;
        let _low = batch(&service, 200, || of(tenant, at(Priority::Low))).await;
        sleep(secs(110)).await;
        let paths = paths(&server);
        assert!(paths[..100].iter().all(|path| path == "/High"));
        let count = |name: &str| paths.iter().filter(|path| *path == name).count();
        assert!(
            (90..=112).contains(&count("/Normal")),
            "{}",
            count("/Normal")
        );
        assert!((1..=112).contains(&count("/Low")), "{}", count("/Low"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_sheds_the_newest_of_its_lowest_calls() {
    let server = scripted([]);
    let layer = exact()
        .rate(Rate::per_second(1))
        .max_queue(3)
        .build()
        .unwrap();
    let service = layer.layer(server.clone());
    let mut calls = Vec::new();
    use Priority::{High, Low, Normal};
    for priority in [Normal, Low, Low, Normal, Normal, Low, High, High, Normal] {
        calls.push(start(&service, at(priority)).await);
        assert!(layer.stats().queued <= 3);
    }
    let is_shed = |it: Result<_, Error>| it.is_err_and(|it| it.reason() == StopReason::QueueFull);
    let shed = join_all(calls)
        .await
        .into_iter()
        .map(|it| u8::from(is_shed(it.unwrap())));
    assert_eq!(Vec::from_iter(shed), [0, 1, 1, 0, 1, 1, 0, 0, 1]);
    assert_eq!(paths(&server), ["/Normal", "/High", "/High", "/Normal"]);
}

#[tokio::test(start_paused = true)]
async fn one_tenants_backlog_does_not_hold_up_the_others() {
    for builder in [exact(), RetryAfterLayer::builder()] {
        let service = wrap(builder.rate(Rate::per_second(10)), scripted([]));
        let _backlog = batch(&service, 1000, || of("greedy", get("/"))).await;
        sleep(secs(5)).await;
        let first = batch(&service, 5, || of("first", get("/"))).await;
        let second = batch(&service, 5, || of("second", get("/"))).await;
        for call in first.into_iter().chain(second) {
            assert!(took(call).await <= millis(1600));
        }
    }
}
