//! Limits that are learned, reported or stated for each scope, shared between governors.

use support::fleet;
use support::redis::Redis;
use tokio::time::{Instant, sleep};
use tower_retry_after::testing::{Hint, Limit, Server};
use tower_retry_after::{
    Basis, Charge, Limits, Rate, RequestOptions, RetryAfterLayer, StopReason, Unit,
};

use crate::api::{Api, all_succeed, as_tenant, join, ms, request, scope, stated, until};

fn knows(layer: &RetryAfterLayer, basis: Basis) -> bool {
    let snapshot = layer.governor().snapshot();
    snapshot
        .entries()
        .iter()
        .any(|it| it.basis() == basis && !it.is_pause())
}

fn each(rate: Rate) -> tower_retry_after::Builder {
    stated().per_scope(Limits::default().rate(rate))
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_one_learns_a_later_one_knows_until_it_is_withdrawn() {
    let server = Server::builder().limit(Limit::bucket(Rate::per_second(40).burst(8)));
    let (server, redis) = (
        server.round_trip(ms(10)..=ms(20)).build().unwrap(),
        Redis::start(),
    );
    let layers = fleet::join(&redis, 4, RetryAfterLayer::builder).await;
    let run = fleet::run(&layers, &server, 240).await;
    assert!(run.lost == 0 && run.retries <= 40, "{run:?}");
    sleep(ms(1200)).await;

    let late = fleet::join(&redis, 1, RetryAfterLayer::builder).await;
    let run = fleet::run(&late, &server, 12).await;
    assert!(
        run.retries == 0 && knows(&late[0], Basis::Learned),
        "{run:?}"
    );
    for key in redis.query::<Vec<String>>(&["KEYS", "*"]) {
        assert!(redis.query::<i64>(&["TTL", &key]) != -1, "{key}");
    }
    layers[0].governor().resume(scope());
    until(|| !knows(&late[0], Basis::Learned)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reported_quota_is_spent_once_between_them() {
    let server = Server::builder()
        .limit(Limit::anchored_window(100, ms(4000)))
        .hint(Hint::Both);
    let (server, redis) = (
        server.round_trip(ms(20)..=ms(40)).build().unwrap(),
        Redis::start(),
    );
    let layers = fleet::join(&redis, 4, RetryAfterLayer::builder).await;
    let late = async {
        sleep(ms(2000)).await;
        fleet::run(
            &fleet::join(&redis, 1, RetryAfterLayer::builder).await,
            &server,
            10,
        )
        .await
    };
    let (run, late) = tokio::join!(fleet::run(&layers, &server, 160), late);
    assert!(
        run.lost + late.lost == 0 && run.retries <= 6 && late.retries == 0,
        "{run:?} {late:?}"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_scopes_rate_holds_across_them_and_one_alone_can_have_all_of_it() {
    let (redis, api) = (Redis::start(), Api::new());
    let layers = fleet::join(&redis, 3, || each(Rate::per_second(50).burst(3))).await;
    let began = Instant::now();
    all_succeed(api.batch(&layers, "/", 15)).await;
    api.assert_paced(began, ms(20), 3);

    let (redis, api) = (Redis::start(), Api::new());
    let layers = fleet::join(&redis, 3, || each(Rate::per_hour(1).burst(6))).await;
    all_succeed(api.batch(&layers[..1], "/", 6)).await;
    let refused = api.call_with(&layers[1], RequestOptions::new().fail_fast());
    assert_eq!(
        refused.await.unwrap().unwrap_err().reason(),
        StopReason::WouldWait
    );
    let mut other = as_tenant("/", "other");
    other
        .extensions_mut()
        .insert(RequestOptions::new().fail_fast());
    all_succeed([api.send(&layers[1], other)]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_scopes_refund_reaches_the_others() {
    let (redis, api) = (Redis::start(), Api::new());
    let tokens = Limits::default().rate_of(Unit::TOKENS, Rate::per_hour(100).burst(100));
    let layers = fleet::join(&redis, 2, || stated().per_scope(tokens.clone())).await;
    let options = RequestOptions::new().cost(Unit::TOKENS, 80);
    let response = api
        .call_with(&layers[0], options.clone())
        .await
        .unwrap()
        .unwrap();
    response
        .extensions()
        .get::<Charge>()
        .unwrap()
        .correct(Unit::TOKENS, 10);
    layers[0].governor().close().await;
    all_succeed([api.call_with(&layers[1], options.clone())]).await;
    assert!(
        api.call_with(&layers[1], options.fail_fast())
            .await
            .unwrap()
            .is_err()
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_the_store_each_keeps_to_its_share_of_a_scopes_rate() {
    let (mut redis, api) = (Redis::start(), Api::new());
    let layers = fleet::join(&redis, 2, || each(Rate::per_second(50))).await;
    redis.kill();
    let began = Instant::now();
    all_succeed(api.batch(&layers, "/", 15)).await;
    api.assert_paced(began, ms(20), 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn many_short_credentials_never_spend_each_others_tokens() {
    let (redis, api) = (Redis::start(), Api::new());
    let layer = join(&redis, each(Rate::per_hour(1))).await;
    all_succeed(
        (0..500).map(|tenant| api.send(&layer, as_tenant("/", &format!("tenant {tenant}")))),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_note_that_cannot_be_read_is_ignored() {
    let (redis, api) = (Redis::start(), Api::new());
    let [notes, findings] =
        ["notes", "findings"].map(|it| format!("tower-retry-after:1:{{account}}:{it}"));
    redis.query::<()>(&["HSET", &notes, "x", "{\"from\": 7"]);
    redis.query::<()>(&[
        "ZADD",
        &findings,
        "4000000000000000",
        "x",
        "4000000000000001",
        "gone",
    ]);
    let layer = join(&redis, RetryAfterLayer::builder()).await;
    all_succeed([api.send(&layer, request("/"))]).await;
    assert_eq!(layer.governor().processes(), Some(1));
}
