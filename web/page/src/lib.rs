//! Sends a batch from a web page, and tells the page how it is going.

use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use js_sys::Function;
use reqwest_middleware::ClientBuilder;
use tower_retry_after::RetryAfterLayer;
use wasm_bindgen::prelude::*;
use web_time::Instant;

/// A snapshot counts every waiting call, so one is not taken for each job.
const SHOW_EVERY: Duration = Duration::from_millis(200);

/// How far a batch has got.
#[wasm_bindgen(getter_with_clone)]
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub done: u32,
    pub failed: u32,
    pub retries: u64,
    /// The table of the limits that the layer knows of.
    pub limits: String,
}

/// Fetches `jobs` jobs from `api`, all at once, and calls `show` with the [`Progress`] as it goes.
#[wasm_bindgen]
pub async fn batch(api: &str, jobs: u32, show: &Function) -> Result<Progress, JsValue> {
    let layer = RetryAfterLayer::default();
    let client = ClientBuilder::new(reqwest::Client::new())
        .with(layer.clone())
        .build();

    let get = async |id| {
        let response = client.get(format!("{api}/jobs/{id}")).send().await?;
        Ok::<_, reqwest_middleware::Error>(response.error_for_status()?.text().await?)
    };
    let mut calls: FuturesUnordered<_> = (0..jobs).map(get).collect();
    let (mut progress, mut shown_at) = (Progress::default(), Instant::now());
    while let Some(result) = calls.next().await {
        match result {
            Ok(_) => progress.done += 1,
            Err(_) => progress.failed += 1,
        }
        if shown_at.elapsed() >= SHOW_EVERY || calls.is_empty() {
            shown_at = Instant::now();
            progress.retries = layer.stats().retries;
            progress.limits = layer.governor().snapshot().to_string();
            show.call1(&JsValue::NULL, &progress.clone().into())?;
        }
    }
    Ok(progress)
}
