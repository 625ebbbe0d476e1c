//! Governors that share one Redis, and one batch, against a simulated server in real time.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http::Request;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_retry_after::testing::Server;
use tower_retry_after::{Builder, RedisOptions, RetryAfterLayer};

use crate::redis::Redis;

/// `count` governors, each with its own connection, that have all seen each other.
pub async fn join(
    redis: &Redis,
    count: usize,
    builder: impl Fn() -> Builder,
) -> Vec<RetryAfterLayer> {
    let options = RedisOptions::default().timeout(Duration::from_secs(2));
    let layer = |_| {
        builder()
            .redis(redis.client(), "fleet")
            .redis_options(options)
            .build()
            .unwrap()
    };
    let layers = Vec::from_iter((0..count).map(layer));
    while layers
        .iter()
        .any(|it| it.governor().processes() < Some(count))
    {
        sleep(Duration::from_millis(5)).await;
    }
    layers
}

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub elapsed: Duration,
    pub retries: u64,
    pub lost: usize,
}

/// Gives each layer an even part of `jobs`, all at once.
pub async fn run(layers: &[RetryAfterLayer], server: &Server, jobs: usize) -> Run {
    let retries = || layers.iter().map(|it| it.stats().retries).sum::<u64>();
    let (began, before) = (Instant::now(), retries());
    let services = Vec::from_iter(layers.iter().map(|it| it.layer(server.clone())));
    let call = |job: usize| {
        let request = Request::get(format!("http://api.test/jobs/{job}")).body(String::new());
        tokio::spawn(
            services[job % services.len()]
                .clone()
                .oneshot(request.unwrap()),
        )
    };
    let results = join_all((0..jobs).map(call)).await.into_iter();
    let lost = results.filter(|it| !matches!(it, Ok(Ok(response)) if response.status() == 200));
    Run {
        lost: lost.count(),
        elapsed: began.elapsed(),
        retries: retries() - before,
    }
}
