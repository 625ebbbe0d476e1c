//! With no deadline stated, only getting nowhere fails a call.

use std::sync::LazyLock;

use futures_util::{StreamExt, stream};
use tower_retry_after::testing::Demand;

use crate::prelude::*;

fn limited(limit: Limit) -> Server {
    let server = Server::builder().round_trip(millis(20)..=millis(50));
    server.limit(limit).build().unwrap()
}

fn job(number: usize) -> Request<String> {
    get(&format!("/jobs/{number}"))
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_begun_all_at_once_finishes_however_long_it_takes() {
    let rate = Rate::per_second(2);
    for builder in [
        RetryAfterLayer::builder(),
        RetryAfterLayer::builder().rate(rate),
    ] {
        let server = limited(Limit::bucket(rate.burst(10)));
        let (service, start) = (wrap(builder, server.clone()), Instant::now());
        join_all((0..600).map(|number| send(&service, job(number)))).await;
        assert_eq!(server.record().accepted(), 600);
        assert!(start.elapsed() < secs(330), "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_answer_is_waited_for_up_to_an_hour() {
    let service = wrap(RetryAfterLayer::builder(), slow(secs(3500)));
    assert_eq!(send(&service, get("/")).await.status(), 200);

    let service = wrap(RetryAfterLayer::builder(), slow(secs(100_000)));
    let start = Instant::now();
    fail(&service, post(String::from("once"))).await;
    assert_eq!(start.elapsed().as_secs(), 3600);
}

#[tokio::test(start_paused = true)]
async fn a_dead_end_ends_in_about_two_minutes() {
    for reply in [Reply::status(429), Reply::status(503), too_many("7")] {
        let service = wrap(RetryAfterLayer::builder(), always(reply.clone()));
        let start = Instant::now();
        let calls = (0..500).map(|number| service.clone().oneshot(job(number)));
        for result in join_all(calls).await {
            assert!(!result.is_ok_and(|response| response.status() == 200));
        }
        let elapsed = start.elapsed();
        assert!(elapsed <= secs(135), "{reply:?}: {elapsed:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_line_that_is_certain_not_to_move_fails_at_once() {
    let service = wrap(RetryAfterLayer::builder(), always(too_many("600")));
    let start = Instant::now();
    assert_eq!(stopped(&send(&service, job(0)).await), StopReason::Deadline);
    assert_eq!(fail(&service, job(0)).await.reason(), StopReason::Deadline);
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_retry_keeps_its_place_and_is_not_every_probe() {
    let server = limited(Limit::sliding_window(100, secs(60)));
    let builder = RetryAfterLayer::builder().deadline(secs(120));
    let service = wrap(builder, server.clone());
    let calls = stream::iter(0..1500).map(|number| send(&service, job(number)));
    let responses: Vec<_> = calls.buffer_unordered(64).collect().await;
    assert_eq!(server.record().accepted(), 1500);
    let outcomes = responses.iter().filter_map(|it| it.extensions().get());
    assert!(outcomes.map(tower_retry_after::Outcome::attempts).max() <= Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_finish_in_time_is_not_sent() {
    let server = slow(secs(2));
    let builder = RetryAfterLayer::builder().rate(Rate::per_second(10));
    let service = wrap(builder.deadline(secs(120)), server.clone());
    let demand = Demand::new(1).steady(Rate::per_second(15), secs(900));
    let calls = demand.run(|number| service.clone().oneshot(job(number)));
    let answered = calls.await.into_iter().flatten().count();
    assert!(answered >= 9000, "{answered}");
    assert!(count(&server) <= answered + 20, "{}", count(&server));
}

#[tokio::test(start_paused = true)]
async fn a_token_is_spent_only_by_an_attempt() {
    let daily = Rate::new(1000, secs(86_400)).burst(1000);
    let builder = RetryAfterLayer::builder().rate(daily).max_in_flight(4);
    let server = slow(millis(50));
    let service = wrap(builder, server.clone());
    let calls = stream::iter(0..1000).map(|number| send(&service, job(number)));
    let mut responses = calls.buffer_unordered(32);
    // While the consumer is busy, nothing polls the calls that are given permits.
    while responses.next().await.is_some() {
        sleep(millis(200)).await;
    }
    assert_eq!(count(&server), 1000);
    assert!(times(&server)[999] < 250_000, "{}", times(&server)[999]);
}

#[test]
fn a_layer_in_a_static_serves_one_paused_runtime_after_another() {
    static LAYER: LazyLock<RetryAfterLayer> = LazyLock::new(RetryAfterLayer::default);
    for _ in 0..3 {
        support::sim::in_virtual_time(async {
            let server = scripted([too_many("100")]);
            let service = LAYER.layer(server.clone());
            assert_eq!(send(&service, get("/")).await.status(), 200);
            assert!((100_000..102_000).contains(&times(&server)[1]));
            sleep(secs(5000)).await;
            assert_eq!(send(&service, get("/")).await.status(), 200);
        });
    }
}

#[tokio::test(start_paused = true)]
async fn time_in_which_the_program_is_stalled_fails_no_call() {
    // During the first answers, during the first pause, and once the limit is known.
    for stall_at in [10, 200, 8000] {
        let server = limited(Limit::bucket(Rate::per_second(10).burst(5)));
        let service = wrap(RetryAfterLayer::builder(), server.clone());
        let batch = tokio::spawn(join_all((0..300).map(|number| send(&service, job(number)))));
        tokio::time::sleep(millis(stall_at)).await;
        tokio::time::advance(secs(600)).await;

        let resumed = Instant::now();
        batch.await.unwrap();
        assert_eq!(server.record().accepted(), 300, "{stall_at}");
        assert!(
            resumed.elapsed() < secs(40),
            "{stall_at}: {:?}",
            resumed.elapsed()
        );
    }
}
