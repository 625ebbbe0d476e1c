//! Events, the hook, the snapshot and metrics.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tower_retry_after::{Answer, Outcome, Verdict};

use crate::prelude::*;
use support::log::Log;

#[tokio::test(start_paused = true)]
async fn events_tell_each_throttle_and_the_final_outcome() {
    let log = Log::capture();
    let server = scripted([
        too_many("3")
            .header("x-request-id", "r1")
            .header("server", "cloudflare"),
        Reply::status(503).header("via", "1.1 edge"),
        Reply::status(200),
        too_many("900"),
    ]);
    let service = wrap(exact(), server);
    for _ in 0..3 {
        let _ = service.clone().oneshot(get("https://a.test/v1/x")).await;
    }

    let expected = [
        r#"INFO|paused|covers="https://a.test"|wait_ms=3000"#,
        r#"INFO|retrying|status=429|attempt=1|request_id="r1"|wait_headers=retry-after: 3|answered_by="cdn"|evidence=server: cloudflare|wait_ms=3000|why="hint""#,
        r#"status=503|attempt=2|answered_by="proxy"|via: 1.1 edge|wait_ms=2000|why="backoff""#,
        r#"DEBUG|finished|status=200|attempt=3|answered_by="unknown"|waited_ms=5000|why="success""#,
        r#"INFO|paused|wait_ms=900000"#,
        r#"WARN|gave up|status=429|hint_ms=900000|why="deadline"|raise `deadline`"#,
        "WARN|gave up|attempt=0|retry_after_ms=900000",
    ];
    let text = log.text();
    assert_eq!(text.lines().count(), expected.len(), "{text}");
    for (line, expected) in text.lines().zip(expected) {
        let request = r#"method="GET" origin=https://a.test path="/v1/x""#;
        for part in expected
            .split('|')
            .chain((!expected.contains("paused")).then_some(request))
        {
            assert!(line.contains(part), "no {part} in {line}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn events_show_the_route_and_not_the_path() {
    let log = Log::capture();
    let service = RetryAfterLayer::default().layer(scripted([too_many("1")]));
    send(
        &service,
        get("/bot1234:SECRET/users/SECRET@a.test/messages"),
    )
    .await;
    let text = log.text();
    assert!(text.contains(r#"path="/*/users/*/messages""#), "{text}");
    assert!(!text.contains("SECRET"), "{text}");
}

#[tokio::test(start_paused = true)]
async fn a_route_label_replaces_the_path() {
    let log = Log::capture();
    let service = wrap(exact().route_label(|_| "/users/{id}".into()), scripted([]));
    send(&service, get("/users/SECRET")).await;
    let options = RequestOptions::new().route("profile");
    send(&service, with(get("/users/SECRET"), options)).await;
    let text = log.text();
    assert!(text.contains(r#"path="/users/{id}""#) && text.contains(r#"path="profile""#));
    assert!(!text.contains("SECRET"), "{text}");
}

#[tokio::test(start_paused = true)]
async fn planted_secrets_appear_in_no_event_error_or_debug_output() {
    let log = Log::capture();
    let request = || {
        Request::post("https://SECRET:SECRET@a.test/path/SECRET?token=SECRET#SECRET")
            .header("authorization", "Bearer SECRET")
            .header("cookie", "SECRET")
            .header("idempotency-key", "SECRET")
            .extension(RequestOptions::new().cost(tower_retry_after::Unit::TOKENS, 1))
            .body("SECRET".to_owned())
            .unwrap()
    };
    let rejection = |hint| {
        let reply = too_many(hint).header("set-cookie", "SECRET");
        reply.header("location", "/?SECRET").body("SECRET")
    };
    let builder = exact()
        .scope(|head| {
            tracing::info!(?head, scope = ?head.default_scope());
            head.default_scope()
        })
        .classify(|answer: Answer<'_>| {
            tracing::info!(?answer);
            Verdict::ReadBody
        });
    tracing::info!(?builder);
    let layer = builder.build().unwrap();
    let service = layer.layer(scripted([rejection("1"), rejection("900")]));
    let call = service.call_with(request(), RequestOptions::new());
    tracing::info!(?layer, ?service, ?call);
    let response = call.await.unwrap();
    let error = fail(&service, request()).await;
    tracing::info!(outcome = ?outcome(&response), governor = ?layer.governor(), %error, ?error);

    let text = log.text();
    assert!(
        text.contains("retrying") && text.contains("/path"),
        "{text}"
    );
    assert!(!text.contains("SECRET"), "{text}");
}

#[tokio::test(start_paused = true)]
async fn the_hook_is_told_of_each_retry_and_its_wait() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let sink = seen.clone();
    let builder = exact().max_retries(2).on_retry(move |retry: &Outcome| {
        let status = retry.status().unwrap().as_u16();
        let entry = (retry.attempts(), status, retry.retry_after().unwrap());
        sink.lock().unwrap().push(entry);
    });
    let server = scripted([too_many("7"), Reply::status(503), too_many("1")]);
    send(&wrap(builder, server), get("/")).await;
    assert_eq!(
        *seen.lock().unwrap(),
        [(1, 429, secs(7)), (2, 503, secs(2))]
    );
}

#[tokio::test(start_paused = true)]
async fn the_snapshot_and_the_metrics_tell_where_things_stand() {
    let recorder = DebuggingRecorder::new();
    let builder = || exact().rate(Rate::per_second(4)).metrics("acme");
    let layer = metrics::with_local_recorder(&recorder, builder);
    let layer = layer.build().unwrap();
    let service = layer.layer(scripted([
        too_many("1"),
        Reply::status(200),
        Reply::status(404),
        Reply::status(200).delay(secs(50)),
        too_many("30"),
    ]));
    send(&service, get("/a")).await;
    send(&service, get("/b")).await;
    for _ in 0..4 {
        tokio::spawn(send(&service, get("/c")));
    }
    sleep(millis(501)).await;

    let stats = layer.stats();
    assert_eq!((stats.requests, stats.retries, stats.successes), (6, 1, 1));
    let failures: Vec<_> = stats.failures_by_reason().collect();
    assert_eq!(failures, [(StopReason::NotRetryable, 1)]);
    assert_eq!((stats.queued, stats.in_flight), (2, 1));
    assert_eq!(stats.rate, Some(Rate::per_second(4)));
    assert_eq!(stats.pause, Some(millis(29_999)));

    let mut reported = BTreeMap::new();
    for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
        let labels: Vec<_> = key.key().labels().map(|label| label.value()).collect();
        let value = match value {
            DebugValue::Counter(count) => count as f64,
            DebugValue::Gauge(level) => level.into_inner(),
            DebugValue::Histogram(_) => unreachable!(),
        };
        reported.insert(format!("{} {}", key.key().name(), labels.join(" ")), value);
    }
    reported.retain(|_, value| *value != 0.0);
    let expected = [
        ("failures_total acme not_retryable", 1.0),
        ("in_flight acme", 1.0),
        ("pause_seconds acme", 30.0),
        ("queued acme", 2.0),
        ("rate_per_second acme", 4.0),
        ("requests_total acme", 6.0),
        ("retries_total acme", 1.0),
        ("successes_total acme", 1.0),
    ];
    let expected = expected.map(|(name, value)| (format!("retry_after_{name}"), value));
    assert_eq!(reported, BTreeMap::from(expected));
}
