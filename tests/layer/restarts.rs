//! Starting from a saved snapshot.

use serde_json::{Value, json};
use tower_retry_after::testing::{Hint, ServerBuilder};
use tower_retry_after::{Basis, Builder, Limits, Scope, Snapshot};

use crate::prelude::*;

const VERSION_1: &str = include_str!("../data/snapshot-1.json");

/// As if it had been saved `age` ago.
fn aged(mut saved: Value, age: Duration) -> Snapshot {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap();
    saved["taken_at"] = json!((now - age).as_secs_f64());
    serde_json::from_str(&saved.to_string()).unwrap()
}

fn save(layer: &RetryAfterLayer) -> Value {
    serde_json::to_value(layer.governor().snapshot()).unwrap()
}

async fn restart(layer: &RetryAfterLayer, builder: Builder, age: Duration) -> RetryAfterLayer {
    let saved = save(layer);
    sleep(age).await;
    builder.restore(aged(saved, age)).build().unwrap()
}

fn request(path: &str, credential: &str) -> Request<String> {
    let request =
        Request::get(format!("https://api.test{path}")).header("authorization", credential);
    request.body(String::new()).unwrap()
}

fn distant(seed: u64) -> ServerBuilder {
    Server::builder()
        .seed(seed)
        .round_trip(millis(20)..=millis(40))
}

/// The rejections and the time of a batch.
async fn batch(layer: &RetryAfterLayer, server: &Server, jobs: usize) -> (usize, Duration) {
    let (service, before, began) = (
        layer.layer(server.clone()),
        server.record().rejected(),
        Instant::now(),
    );
    let calls = (0..jobs)
        .map(|job| tokio::spawn(send(&service, request(&format!("/items/{job}"), "hunter2"))));
    assert!(
        join_all(calls)
            .await
            .into_iter()
            .all(|it| it.unwrap().status() == 200)
    );
    (server.record().rejected() - before, began.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_second_run_starts_at_the_learned_rate_with_no_rejection() {
    for (limit, hint, jobs, ideal) in [
        (
            Limit::bucket(Rate::per_second(40).burst(8)),
            Hint::RetryAfter,
            1000,
            25,
        ),
        (
            Limit::bucket(Rate::per_second(40).burst(8)),
            Hint::None,
            1000,
            25,
        ),
        (
            Limit::bucket(Rate::per_second(10).burst(3)),
            Hint::RetryAfter,
            300,
            30,
        ),
        (
            Limit::anchored_window(100, secs(10)),
            Hint::RetryAfter,
            400,
            30,
        ),
        (
            Limit::sliding_window(60, secs(60)),
            Hint::RetryAfter,
            150,
            120,
        ),
        (
            Limit::anchored_window(100, secs(60)),
            Hint::QuotaHeaders,
            198,
            120,
        ),
    ] {
        for (seed, age) in [(1, 0), (2, 2), (3, 86_400)] {
            let server = distant(seed)
                .limit(limit.clone())
                .hint(hint)
                .build()
                .unwrap();
            let first = RetryAfterLayer::builder()
                .jitter_seed(seed)
                .build()
                .unwrap();
            batch(&first, &server, jobs).await;
            let second = restart(&first, RetryAfterLayer::builder(), secs(age)).await;
            let (rejected, took) = batch(&second, &server, jobs).await;
            let allowed = if age < 60 { 0 } else { 2 };
            assert!(
                rejected <= allowed && took < secs(ideal).mul_f64(1.4),
                "{limit:?} {hint:?} {seed}: {rejected} in {took:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_limit_is_outgrown_or_corrected() {
    let bucket = |rate| Limit::bucket(Rate::per_second(rate).burst(8));
    for (was, now, jobs, longest) in [
        (bucket(5), None, 20_000, 100),
        (bucket(100), Some(bucket(10)), 600, 75),
        (Limit::anchored_window(50, secs(60)), None, 20_000, 420),
    ] {
        let (server, first) = (
            distant(1).limit(was).build().unwrap(),
            RetryAfterLayer::default(),
        );
        batch(&first, &server, 300).await;
        server.set_limits(now).unwrap();
        let second = restart(&first, RetryAfterLayer::builder(), secs(3600)).await;
        let (rejected, took) = batch(&second, &server, jobs).await;
        assert!(
            rejected <= 30 && took <= secs(longest),
            "{rejected} in {took:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_obeyed_for_what_is_left_of_it_and_by_nobody_else() {
    for (age, left) in [(0, 100), (60, 40), (200, 0)] {
        let first = RetryAfterLayer::builder().max_retries(0).build().unwrap();
        send(
            &first.layer(always(too_many("100"))),
            request("/a", "hunter2"),
        )
        .await;
        // A run that never has that account passes its pause on.
        let idle = restart(&first, RetryAfterLayer::builder(), secs(age / 2)).await;
        let service = restart(&idle, RetryAfterLayer::builder(), secs(age / 2))
            .await
            .layer(scripted([]));
        let began = Instant::now();
        send(&service, request("/a", "other")).await;
        assert!(began.elapsed().is_zero());
        send(&service, request("/a", "hunter2")).await;
        assert_eq!(began.elapsed().as_secs_f64().round() as u64, left);
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_spent_of_a_stated_limit_stays_spent() {
    let rate = Rate::per_minute(1);
    for builder in [
        exact().rate(rate),
        exact().per_scope(Limits::default().rate(rate)),
    ]
    .map(|it| it.build().unwrap())
    {
        send(&builder.layer(scripted([])), request("/", "hunter2")).await;
        let both = exact().rate(rate).per_scope(Limits::default().rate(rate));
        let (service, began) = (
            restart(&builder, both, secs(20)).await.layer(scripted([])),
            Instant::now(),
        );
        send(&service, request("/", "hunter2")).await;
        assert_eq!(began.elapsed().as_secs_f64().round(), 40.0);
    }
}

#[tokio::test(start_paused = true)]
async fn no_more_than_twelve_bits_depend_on_a_password() {
    let saved = async |password: u32| {
        let layer = RetryAfterLayer::builder().max_retries(0).build().unwrap();
        send(
            &layer.layer(always(too_many("100"))),
            request(&format!("/a?key=pw{password}"), &format!("pw{password}")),
        )
        .await;
        save(&layer)["entries"].to_string()
    };
    let (first, second) = (saved(1).await, saved(2).await);
    let words = |text: &str| {
        Vec::from_iter(
            text.split(|it: char| !it.is_alphanumeric())
                .map(str::to_owned),
        )
    };
    let differing = Vec::from_iter(
        words(&first)
            .into_iter()
            .zip(words(&second))
            .filter(|it| it.0 != it.1),
    );
    assert!(
        !differing.is_empty() && differing.iter().all(|it| it.0.len() <= 4),
        "{differing:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn among_many_passwords_no_pause_falls_on_a_bystander() {
    let (first, server) = (
        exact().max_retries(0).build().unwrap(),
        always(too_many("3600")),
    );
    for tenant in 0..500 {
        send(
            &first.layer(server.clone()),
            request("/", &format!("old {tenant}")),
        )
        .await;
    }
    let service = restart(&first, exact(), secs(1)).await.layer(scripted([]));
    for tenant in 0..500 {
        send(&service, request("/", &format!("new {tenant}"))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn version_1_opens_whole() {
    let saved: Value = serde_json::from_str(VERSION_1).unwrap();
    let snapshot: Snapshot = serde_json::from_str(VERSION_1).unwrap();
    assert_eq!(serde_json::to_value(&snapshot).unwrap(), saved);
    let in_toml: Snapshot = toml::from_str(&toml::to_string(&snapshot).unwrap()).unwrap();
    let in_binary: Snapshot = postcard::from_bytes(&postcard::to_vec(&snapshot).unwrap()).unwrap();
    assert!(
        [in_toml, in_binary]
            .iter()
            .all(|it| it.to_string() == snapshot.to_string())
    );

    let layer = RetryAfterLayer::builder()
        .restore(aged(saved, secs(0)))
        .build()
        .unwrap();
    let service = layer.layer(scripted([]));
    let named = with(get("/"), RequestOptions::new().scope(Scope::named("acme")));
    assert_eq!(fail(&service, named).await.reason(), StopReason::Deadline);
    assert_eq!(
        fail(&service, request("/", "Bearer k7Qx2Lm9Vb4Ts8Wd3Zh6"))
            .await
            .reason(),
        StopReason::Deadline
    );
    send(&service, request("/items/1", "hunter2")).await;
    let snapshot = layer.governor().snapshot();
    let learned = snapshot
        .entries()
        .iter()
        .find(|it| it.basis() == Basis::Learned)
        .unwrap();
    assert_eq!(learned.scope(), Some(Scope::of(&request("/", "hunter2"))));
}

#[test]
fn a_damaged_or_newer_snapshot_is_an_error_that_says_so() {
    for (from, to, message) in [
        (
            r#""version": 1"#,
            r#""version": 2, "entries": 7"#,
            "version 2, which is newer",
        ),
        (r#""version": 1,"#, "", "damaged: it has no version"),
        (
            r#""count": 1,"#,
            r#""count": 0,"#,
            "damaged: a limit has a figure of zero",
        ),
        (
            r#""next_in": "#,
            r#""next_in": -1"#,
            "damaged: a time is negative",
        ),
        (
            r#""breadth": 0"#,
            r#""breadth": 200"#,
            "damaged: a breadth is unknown",
        ),
        (
            r#""origin": ""#,
            r#""origin": "?"#,
            "damaged: a hash is not hexadecimal",
        ),
        ("]", "", "damaged: "),
        (VERSION_1, "", "damaged: "),
    ] {
        let error = serde_json::from_str::<Snapshot>(&VERSION_1.replace(from, to)).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_number_in_a_snapshot_panics_or_hangs_a_call() {
    let numbers = VERSION_1
        .match_indices(": ")
        .filter(|(at, _)| VERSION_1.as_bytes()[at + 2].is_ascii_digit());
    for (at, _) in numbers {
        let end = at + VERSION_1[at..].find([',', '\n']).unwrap();
        for number in ["0", "1e-9", "3e9", "4294967295"] {
            let text = format!("{}: {number}{}", &VERSION_1[..at], &VERSION_1[end..]);
            if serde_json::from_str::<Snapshot>(&text).is_ok() {
                let snapshot = aged(serde_json::from_str(&text).unwrap(), secs(0));
                assert!(!snapshot.to_string().is_empty());
                let (layer, began) = (
                    RetryAfterLayer::builder()
                        .restore(snapshot)
                        .build()
                        .unwrap(),
                    Instant::now(),
                );
                batch(&layer, &scripted([]), 12).await;
                assert!(
                    began.elapsed() < secs(1500)
                        && !layer.governor().snapshot().entries().is_empty()
                );
            }
        }
    }
}
