//! A batch of completions for two models, each with its own limits on requests and on tokens.
//!
//! The layer is told nothing. It reads the quotas from the responses, and measures what a prompt costs.

use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::future::try_join_all;
use http::HeaderName;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use serde_json::{Value, json};
use tower_retry_after::signal::Quota;
use tower_retry_after::testing::{Arrival, Limit, Reply, Server};
use tower_retry_after::{Rate, RetryAfterLayer};

/// How the stand-in server is told what a prompt costs. The layer does not read it.
const TOKENS: HeaderName = HeaderName::from_static("x-simulated-tokens");

struct Model {
    name: &'static str,
    tokens: Rate,
    jobs: usize,
}

const MODELS: [Model; 2] = [
    Model {
        name: "large",
        tokens: Rate::per_second(1_000).burst(10_000),
        jobs: 50,
    },
    Model {
        name: "small",
        tokens: Rate::per_second(20_000).burst(50_000),
        jobs: 300,
    },
];

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = embedded_api()?;
    let port = server.listen().await?;
    let url = format!("{}/v1/completions", port.url().trim_end_matches('/'));

    let layer = RetryAfterLayer::default();
    let client = reqwest::Client::builder().no_proxy().build()?;
    let client = ClientBuilder::new(client).with(layer.clone()).build();

    let batch = async |model: &Model| {
        let started = Instant::now();
        let prompt = |job| "Summarise this paragraph. ".repeat(10 + job * 7 % 80);
        let jobs = (0..model.jobs).map(|job| complete(&client, &url, model.name, prompt(job)));
        let tokens: usize = try_join_all(jobs).await?.iter().sum();
        let (Model { name, jobs, .. }, elapsed) = (model, started.elapsed());
        let limit = model.tokens;
        println!(
            "{name}: {jobs} completions, {tokens} tokens in {elapsed:.1?}, under a limit of {limit}"
        );
        anyhow::Ok(())
    };
    try_join_all(MODELS.iter().map(batch)).await?;

    let rejected = server.record().rejected();
    let calls = layer.stats().requests;
    println!(
        "{calls} calls, {rejected} rejections\n\n{}",
        layer.governor().snapshot()
    );
    ensure!(rejected <= 3, "the limits were not found");
    Ok(())
}

/// Returns the tokens used.
async fn complete(
    client: &ClientWithMiddleware,
    url: &str,
    model: &str,
    prompt: String,
) -> anyhow::Result<usize> {
    let tokens = prompt.len().div_ceil(3);
    let request = client.post(url).header(TOKENS, tokens);
    let request = request.json(&json!({ "model": model, "prompt": prompt }));
    request.send().await?.error_for_status()?;
    Ok(tokens)
}

/// A stand-in for an API that reports its limits as OpenAI does.
fn embedded_api() -> anyhow::Result<Server> {
    let mut server = Server::builder().work(Duration::from_millis(20)..=Duration::from_millis(100));
    for Model { name, tokens, .. } in MODELS {
        let requests = Limit::bucket(Rate::per_minute(5_000).burst(5_000));
        for (unit, limit) in [
            ("requests", requests),
            ("tokens", Limit::bucket(tokens).weighted_by(TOKENS)),
        ] {
            let is_for_it = move |it: &Arrival| {
                (serde_json::from_slice::<Value>(&it.body).ok()?["model"] == name).then_some(())
            };
            let report = move |quota: Quota, reply: Reply| {
                let reset = quota.reset.unwrap_or_default().as_millis() + 1;
                reply
                    .header(
                        format!("x-ratelimit-limit-{unit}"),
                        quota.limit.unwrap_or(0),
                    )
                    .header(format!("x-ratelimit-remaining-{unit}"), quota.remaining)
                    .header(format!("x-ratelimit-reset-{unit}"), format!("{reset}ms"))
            };
            server = server.limit(limit.per(is_for_it).reported_by(report));
        }
    }
    Ok(server.build()?)
}
