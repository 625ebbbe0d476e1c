//! What only a governor in Redis does.

use std::slice;

use tokio::runtime::{Builder as RuntimeBuilder, Handle};
use tokio::time::{Instant, sleep};
use tower_retry_after::{Limits, Rate, RequestOptions, Scope, StopReason};

use crate::api::{Api, NAME, all_succeed, join, ms, stated, tolerant, until};
use support::redis::Redis;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_process_that_starts_later_sees_the_pause() {
    let (redis, api) = (Redis::start(), Api::new());
    let first = join(&redis, stated()).await;
    api.call(&first, "/reject/3600").await.unwrap().unwrap();
    until(|| redis.query(&["EXISTS", "tower-retry-after:1:{account}:pauses"])).await;
    drop(first);
    let later = stated().redis(redis.connect(), NAME);
    let later = later.redis_options(tolerant()).build().unwrap();
    let error = api.call(&later, "/").await.unwrap().unwrap_err();
    assert_eq!(error.reason(), StopReason::Deadline);
}

#[test]
#[ignore = "needs redis-server"]
fn a_process_that_closes_and_exits_leaves_its_pause_and_its_membership() {
    for _ in 0..5 {
        let redis = Redis::start();
        let runtime = RuntimeBuilder::new_current_thread().enable_all().build();
        runtime.unwrap().block_on(async {
            let layer = join(&redis, stated()).await;
            Api::new()
                .call(&layer, "/reject/3600")
                .await
                .unwrap()
                .unwrap();
            layer.governor().close().await;
            std::mem::forget(layer);
        });
        let exists = |key| {
            redis.query::<bool>(&["EXISTS", &format!("tower-retry-after:1:{{account}}:{key}")])
        };
        assert_eq!((exists("pauses"), exists("members")), (true, false));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn closing_does_not_wait_for_a_store_that_is_frozen() {
    let redis = Redis::start();
    let layer = crate::api::join_with(&redis, stated(), Default::default()).await;
    redis.freeze();
    Api::new()
        .call(&layer, "/reject/3600")
        .await
        .unwrap()
        .unwrap();
    let closed = tokio::time::timeout(crate::api::PATIENCE, layer.governor().close()).await;
    redis.thaw();
    closed.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_newcomer_sends_nothing_until_it_has_read_every_pause() {
    let (redis, api) = (Redis::start(), Api::new());
    let options = tolerant().scope_bits(64);
    let first = crate::api::join_with(&redis, stated(), options).await;
    let scoped = |index: u32| RequestOptions::new().scope(Scope::named(index.to_string()));
    for index in 0..2500 {
        let mut request = crate::api::request("/reject/3600");
        request.extensions_mut().insert(scoped(index));
        api.send(&first, request).await.unwrap().unwrap();
    }
    until(|| redis.query::<u32>(&["ZCARD", "tower-retry-after:1:{account}:pauses"]) == 2500).await;
    let later = stated().redis(redis.connect(), NAME);
    let later = later.redis_options(options).build().unwrap();
    assert!(api.call_with(&later, scoped(2499)).await.unwrap().is_err());
    all_succeed([api.call_with(&later, scoped(2500))]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn another_name_shares_nothing() {
    let (redis, api) = (Redis::start(), Api::new());
    let hourly = || stated().rate(Rate::per_hour(1));
    let layers = ["a{b}", "a%7Bb%7D", "a"].map(|name| {
        let builder = hourly().redis(redis.connect(), name);
        builder.redis_options(tolerant()).build().unwrap()
    });
    all_succeed(api.batch(&layers, "/", 1)).await;
    for layer in layers {
        assert_eq!(layer.governor().processes(), Some(1));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn waiting_calls_cost_no_round_trips() {
    let (redis, api) = (Redis::start(), Api::new());
    let builder = stated().rate(Rate::per_minute(1)).max_in_flight(5);
    let layer = join(&redis, builder.deadline(ms(100_000_000))).await;
    let (before, began) = (redis.script_total("calls"), Instant::now());
    let _calls = api.batch(slice::from_ref(&layer), "/", 1000);
    until(|| layer.stats().queued == 999).await;
    sleep(ms(1000)).await;
    let heartbeats = began.elapsed().as_secs() + 1;
    assert!(redis.script_total("calls") - before <= 3 + heartbeats);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_high_rate_is_fetched_in_batches() {
    let (redis, api) = (Redis::start(), Api::new());
    let limited = || stated().rate(Rate::per_second(5000).burst(200));
    let layers = [join(&redis, limited()).await, join(&redis, limited()).await];
    let began = Instant::now();
    all_succeed(api.batch(&layers, "/", 2500)).await;
    api.assert_paced(began, ms(1) / 5, 200);
    assert!(redis.script_total("calls") < 1000);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn tokens_that_a_slow_scope_cannot_use_are_not_lost() {
    let (redis, api) = (Redis::start(), Api::new());
    let paced = Limits::default().rate(Rate::per_second(100));
    let layer = join(
        &redis,
        stated().rate(Rate::per_day(40).burst(40)).per_scope(paced),
    )
    .await;
    all_succeed(api.batch(&[layer], "/", 38)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn dropping_the_layer_ends_its_task_and_its_membership() {
    let redis = Redis::start();
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let members = || redis.query::<u32>(&["HLEN", "tower-retry-after:1:{account}:members"]);
    let layer = join(&redis, stated().max_in_flight(1)).await;
    all_succeed([Api::new().call(&layer, "/")]).await;
    assert_eq!(members(), 1);
    drop(layer);
    until(|| tasks() == 0).await;
    assert_eq!(members(), 0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_layer_built_outside_a_runtime_serves_one_runtime_after_another() {
    let redis = Redis::start();
    let home = tokio::runtime::Runtime::new().unwrap();
    let connection = home.block_on(
        redis::Client::open(redis.url())
            .unwrap()
            .get_connection_manager(),
    );
    let builder = stated()
        .rate(Rate::per_second(100))
        .redis(connection.unwrap(), NAME);
    let layer = builder
        .redis_options(tolerant().fail_when_unavailable())
        .build()
        .unwrap();
    let runtime = || {
        RuntimeBuilder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
    };
    let work = || async { all_succeed(Api::new().batch(slice::from_ref(&layer), "/", 3)).await };
    runtime().block_on(work());
    let left_idle = runtime();
    left_idle.block_on(work());
    runtime().block_on(work());
}
