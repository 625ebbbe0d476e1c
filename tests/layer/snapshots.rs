//! Seeing every limit and pause, in snapshots and in events.

use bytes::Bytes;
use http_body_util::Full;
use support::log::Log;
use tower_retry_after::testing::Hint;
use tower_retry_after::{Basis, Limits, Scope, Unit};

use crate::prelude::*;

const KEY: &str = "sk-k7Qx2Lm9Vb4Ts8Wd3Zh6";

fn request(path: &str, key: &str) -> Request<String> {
    let request = Request::get(format!("https://api.test{path}"))
        .header("authorization", format!("Bearer {key}"));
    request.body(String::new()).unwrap()
}

fn start(
    layer: &RetryAfterLayer,
    server: &Server,
    count: usize,
    request: impl Fn(usize) -> Request<String>,
) -> futures_util::future::JoinAll<tokio::task::JoinHandle<Response<Full<Bytes>>>> {
    let service = layer.layer(server.clone());
    join_all(Vec::from_iter(
        (0..count).map(|job| tokio::spawn(send(&service, request(job)))),
    ))
}

fn lines<'a>(log: &'a str, message: &str) -> Vec<&'a str> {
    log.lines()
        .filter(|line| line.contains(&format!(": {message} ")))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn stated_limits_show_what_is_left_and_who_waits() {
    let each = Limits::default().rate_of(Unit::TOKENS, Rate::per_minute(600).burst(600));
    let layer = exact()
        .rate(Rate::per_minute(6))
        .max_in_flight(3)
        .per_scope(each)
        .build()
        .unwrap();
    assert_eq!(
        RetryAfterLayer::default().governor().snapshot().to_string(),
        "no limits or pauses"
    );
    let options = RequestOptions::new()
        .scope(Scope::named("acme"))
        .cost(Unit::TOKENS, 100);
    let _calls = start(&layer, &scripted([]), 5, |_| {
        with(request("/", KEY), options.clone())
    });
    sleep(secs(4)).await;
    let table = [
        "covers     limit                     basis   left  waiting  next",
        "all calls  6/min                     stated  0     4        6 s",
        "all calls  3 in flight               stated  3     4        now",
        "acme       600 tokens/min burst 600  stated  540   4        now",
    ];
    assert_eq!(layer.governor().snapshot().to_string(), table.join("\n"));
}

#[tokio::test(start_paused = true)]
async fn a_spent_quota_is_shown_and_logged_once() {
    let server = Server::builder().limit(Limit::anchored_window(20, secs(80)).per_credential());
    let server = server.hint(Hint::QuotaHeaders).build().unwrap();
    let (layer, log) = (RetryAfterLayer::default(), Log::capture());
    let calls = start(&layer, &server, 35, |job| {
        request(&format!("/items/{job}"), KEY)
    });
    sleep(secs(40)).await;
    let snapshot = layer.governor().snapshot();
    let [entry] = snapshot.entries() else {
        panic!("{snapshot}")
    };
    assert_eq!(entry.covers(), "https://api.test account 1");
    assert_eq!(
        (entry.basis(), entry.left(), entry.waiting()),
        (Basis::Reported, Some(0), 15)
    );
    assert_eq!(
        entry.rate(),
        Some((Unit::REQUESTS, Rate::new(20, secs(80))))
    );
    assert_eq!(entry.next_in().unwrap().as_secs(), 40);
    assert_eq!(entry.scope(), Some(Scope::of(&request("/", KEY))));
    calls.await;
    let log = log.text();
    assert_eq!(
        [
            lines(&log, "limit learned").len(),
            lines(&log, "paused").len()
        ],
        [1, 1],
        "{log}"
    );
    assert!(
        lines(&log, "paused")[0].contains(
            r#"covers="https://api.test account 1" limit="20/80s" basis="reported" wait_ms=80000"#
        ),
        "{log}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_learned_limit_is_announced_as_it_comes_changes_and_goes() {
    let server =
        Server::builder().limit(Limit::bucket(Rate::per_second(20).burst(5)).on_route("/search"));
    let server = server.round_trip(millis(20)..=millis(30)).build().unwrap();
    let (layer, log) = (RetryAfterLayer::default(), Log::capture());
    let batch = |jobs| {
        start(&layer, &server, jobs, |job| {
            request(&format!("/search/{job}"), KEY)
        })
    };
    batch(1000).await;
    let snapshot = layer.governor().snapshot();
    let [entry] = snapshot.entries() else {
        panic!("{snapshot}")
    };
    assert_eq!(
        (entry.covers(), entry.basis()),
        (
            "https://api.test account 1, reads of /search/…",
            Basis::Learned
        )
    );
    assert!(
        (45..56).contains(&entry.rate().unwrap().1.interval().as_millis()),
        "{snapshot}"
    );
    server.set_limits([]).unwrap();
    batch(30_000).await;
    assert!(layer.governor().snapshot().entries().is_empty());
    let log = log.text();
    let counts = ["limit learned", "limit changed", "limit dropped", "paused"]
        .map(|it| lines(&log, it).len());
    assert!(matches!(counts, [1, 1..10, 1, 1..15]), "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_pause_says_which_tenant_and_route_it_holds() {
    let closed = |it: &tower_retry_after::testing::Arrival| {
        (it.uri.path().starts_with("/users") && it.headers["authorization"] == "Bearer bob")
            .then(|| too_many("60"))
    };
    let server = Server::builder()
        .reply_with(closed)
        .round_trip(millis(20)..=millis(20))
        .build()
        .unwrap();
    let layer = RetryAfterLayer::default();
    let _held = start(&layer, &server, 30, |job| {
        request(&format!("/users/{job}/mail"), "bob")
    });
    start(&layer, &server, 60, |job| {
        request("/status", ["ann", "bob"][job % 2])
    })
    .await;
    sleep(secs(20)).await;
    let snapshot = layer.governor().snapshot();
    let pause = snapshot.entries().iter().find(|it| it.is_pause()).unwrap();
    assert!(
        pause.covers().starts_with("https://api.test account "),
        "{snapshot}"
    );
    assert_eq!(
        (pause.scope(), pause.next_in().unwrap().as_secs() / 10),
        (Some(Scope::of(&request("/", "bob"))), 3),
        "{snapshot}"
    );
    assert!(pause.waiting() >= 30, "{snapshot}");
}

#[tokio::test(start_paused = true)]
async fn a_name_is_shown_and_a_credential_is_not() {
    let by_header =
        |head: &tower_retry_after::RequestHead<'_>| Scope::named(&head.headers()["authorization"]);
    for (scope, credential, shown) in [
        (Some(Scope::named("acme\n\x1b[2J")), KEY, "acme  [2J"),
        (
            Some(Scope::named("acme").and("hunter2")),
            KEY,
            "acme… account 1",
        ),
        (Some(Scope::named(KEY)), "other", "sk-k… account 1"),
        (
            Some(Scope::named("hunter2")),
            "hunter2",
            "https://api.test account 1",
        ),
        (None, "hunter2", "https://api.test account 1"),
    ] {
        let (layer, log) = (
            RetryAfterLayer::builder().scope(by_header).build().unwrap(),
            Log::capture(),
        );
        let options = scope
            .into_iter()
            .fold(RequestOptions::new().max_retries(0), RequestOptions::scope);
        let request = with(
            request(&format!("/bot{KEY}/send?token=hunter2"), credential),
            options,
        );
        send(&layer.layer(always(too_many("60"))), request).await;
        let snapshot = layer.governor().snapshot();
        assert_eq!(snapshot.entries()[0].covers(), shown);
        let all = format!(
            "{snapshot} {snapshot:?} {} {}",
            serde_json::to_string(&snapshot).unwrap(),
            log.text()
        );
        assert!(
            !all.contains("hunter2") && !all.contains(&KEY[4..]),
            "{all}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn stats_name_the_reasons_for_failures() {
    let layer = exact().max_retries(0).build().unwrap();
    send(&layer.layer(always(too_many("1"))), get("/")).await;
    assert!(format!("{:?}", layer.stats()).contains("failures: {RetriesExhausted: 1}"));
}
