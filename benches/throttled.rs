//! What a call costs when it has to wait at a learned limit, among few such limits and many.
//!
//! It runs in virtual time, so all that is timed is work.

use std::convert::Infallible;
use std::time::Instant;

use futures_util::future::join_all;
use http::{Request, Response};
use serde_json::Value;
use tower::{Layer, Service, service_fn};
use tower_retry_after::{Basis, Builder, Limits, Rate, RetryAfterLayer};

const CALLS: usize = 200_000;
/// How many calls wait at each limit at once. It is more than the limit's burst.
const AT_ONCE: usize = 20;

async fn call_in_rounds(layer: &RetryAfterLayer, accounts: usize, each: usize, rounds: usize) {
    let mut service = layer.layer(service_fn(async |_| {
        Ok::<_, Infallible>(Response::new(String::new()))
    }));
    for _ in 0..rounds {
        let call = |job: usize| {
            let request = Request::get(format!("https://api.test/items/{job}"));
            let request = request.header(
                "x-api-key",
                format!("k7Qx2Lm9Vb4Ts8Wd3Zh6-{}", job % accounts),
            );
            tokio::spawn(service.call(request.body(String::new()).unwrap()))
        };
        for result in join_all(Vec::from_iter((0..accounts * each).map(call))).await {
            result.unwrap().unwrap();
        }
    }
}

/// Gives each of `accounts` the learned limit that the tests keep as a sample.
async fn knowing(accounts: usize) -> Builder {
    let listing = RetryAfterLayer::builder()
        .per_scope(Limits::default().rate(Rate::per_second(1)))
        .build()
        .unwrap();
    call_in_rounds(&listing, accounts, 1, 1).await;
    let mut saved = serde_json::to_value(listing.governor().snapshot()).unwrap();
    let sample: Value =
        serde_json::from_str(include_str!("../tests/data/snapshot-1.json")).unwrap();
    let learned = sample["entries"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["groups"][0]["kind"] == "learned");
    for entry in saved["entries"].as_array_mut().unwrap() {
        entry["groups"] = learned.unwrap()["groups"].clone();
    }
    RetryAfterLayer::builder().restore(serde_json::from_value(saved).unwrap())
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    println!(
        "| Learned limits | A call that waits | The same call with no limit | A snapshot |\n|---|---|---|---|"
    );
    for accounts in [1, 100, 10_000] {
        // A limit that the server never enforces would in time be dropped.
        let rounds = (CALLS / accounts / AT_ONCE).min(40);
        let (mut times, runs) = (
            [Default::default(); 3],
            CALLS / (accounts * AT_ONCE * rounds),
        );
        for _ in 0..runs {
            let layers = [
                knowing(accounts).await.build().unwrap(),
                RetryAfterLayer::default(),
            ];
            for (time, layer) in times.iter_mut().zip(&layers) {
                let began = Instant::now();
                call_in_rounds(layer, accounts, AT_ONCE, rounds).await;
                *time += began.elapsed();
            }
            let began = Instant::now();
            let snapshot = layers[0].governor().snapshot();
            times[2] = began.elapsed();
            assert_eq!(
                snapshot
                    .entries()
                    .iter()
                    .filter(|it| it.basis() == Basis::Learned)
                    .count(),
                accounts
            );
        }
        let [waiting, free, snapshot]: [std::time::Duration; 3] = times;
        println!(
            "| {accounts} | {:.1?} | {:.1?} | {snapshot:.0?} |",
            waiting / CALLS as u32,
            free / CALLS as u32
        );
    }
}
