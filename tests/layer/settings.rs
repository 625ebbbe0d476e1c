//! Settings from a file.

use tower_retry_after::{Builder, Limits, Unit};

use crate::prelude::*;

fn read(text: &str) -> Result<RetryAfterLayer, String> {
    let builder: Builder = toml::from_str(text).map_err(|error| error.message().to_owned())?;
    Ok(builder.build().unwrap())
}

#[tokio::test(start_paused = true)]
async fn every_key_has_its_effect() {
    let layer = read(
        r#"
        rate = ["90/min", "1000 per hour, burst 50"]
        max_in_flight = 3
        max_queue = "1_000"
        learning = "off"
        probe_after = "10 min"
        hold_permit_until_body_ends = false
        max_retries = 2
        deadline = "30s"
        attempt_timeout = "5s"
        jitter_seed = 7
        retry_transient = true
        server_honours_keys = true
        key_header = "x-request-key"
        key_style = "quoted"
        backoff = { base = "2s", cap = "3s", jitter = "none" }
        max_recorded_bytes = { each = 1024 }
        max_drain = { bytes = 4096, time = "500ms" }
        rate_of = { Tokens = "90000/min" }
        [per_scope]
        rate_of = { points = "10/s" }
        "#,
    );
    let (layer, server) = (layer.unwrap(), always(Reply::status(502)));
    let response = send(&layer.layer(server.clone()), post("{}".to_owned())).await;
    assert_eq!(
        (stopped(&response), times(&server)),
        (StopReason::RetriesExhausted, vec![0, 2000, 5000])
    );
    assert!(headers(&server, "x-request-key")[0].starts_with('"'));
    let snapshot = layer.governor().snapshot();
    let units = Vec::from_iter(snapshot.entries().iter().map(|it| it.rate().map(|it| it.0)));
    let [requests, tokens, points] = [Unit::REQUESTS, Unit::TOKENS, Unit::new("points")].map(Some);
    assert_eq!(units.len(), 5);
    assert!(
        [requests, tokens, points, None]
            .iter()
            .all(|it| units.contains(it)),
        "{snapshot}"
    );
}

#[test]
fn a_setting_may_be_spelled_as_people_do() {
    let expected = format!("{:?}", read("deadline = '90s'").unwrap());
    for value in [
        "90 s",
        " 90 Seconds ",
        "1m30s",
        "1 min 30 sec",
        "1.5min",
        "90000ms",
        "90S",
        "90\u{a0}s",
    ] {
        for key in ["deadline", "DEADLINE"] {
            assert_eq!(
                format!("{:?}", read(&format!("{key} = '{value}'")).unwrap()),
                expected
            );
        }
    }
    for text in [
        "max-retries = '7'",
        "maxRetries = 7",
        "max_retries = 7.0",
        "MAX_RETRIES = ' 7 '\nserver_honors_keys = 'Yes'",
    ] {
        assert!(format!("{:?}", read(text).unwrap()).contains("max_retries: 7"));
    }
    let limits: Limits =
        serde_json::from_str(r#"{"rate": "5 RPS", "max_in_flight": null}"#).unwrap();
    assert_eq!(limits, Limits::default().rate(Rate::per_second(5)));
}

#[test]
fn a_mistake_is_named() {
    for (text, message) in [
        (
            "dedline = '30s'",
            "invalid `dedline`: there is no such setting; there are `rate`,",
        ),
        (
            "deadline = 30",
            "invalid `deadline`: not a duration such as `30s`",
        ),
        ("deadline = '1,5s'", "invalid `deadline`: not a duration"),
        (
            "deadline = '5M'",
            "invalid `deadline`: `M` could be minutes or months",
        ),
        ("deadline = '0s'", "invalid `deadline`: it must not be zero"),
        ("rate = 90", "invalid `rate`: not a rate such as `90/min`"),
        (
            "max_retries = -1",
            "invalid `max_retries`: expected a whole number",
        ),
        (
            "max_in_flight = 0",
            "invalid `max_in_flight`: it must be at least 1",
        ),
        ("max_queue = 1\nmax-queue = 2", "it is given twice"),
        (
            "learning = 'maybe'",
            "invalid `learning`: expected one of `true`,",
        ),
        ("key_header = 'a b'", "invalid `key_header`"),
        ("per_scope = '5/s'", "invalid `per_scope`: expected a table"),
        (
            "per_scope.rate_of.tokens = '1,500/min'",
            "invalid `per_scope.rate_of.tokens`: not a rate",
        ),
        (
            "backoff.jiter = 'none'",
            "invalid `backoff.jiter`: there is no such setting",
        ),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(message), "{text}: {error}");
    }
}
