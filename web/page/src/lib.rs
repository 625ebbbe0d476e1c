//! Sends a batch from a web page, and tells the page how it is going.

use futures_util::stream::{FuturesUnordered, StreamExt};
use js_sys::Function;
use reqwest_middleware::ClientBuilder;
use tower_retry_after::RetryAfterLayer;
use wasm_bindgen::prelude::*;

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

/// Fetches `jobs` jobs from `api`, all at once, and calls `show` with the [`Progress`] after each.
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
    let mut progress = Progress::default();
    while let Some(result) = calls.next().await {
        match result {
            Ok(_) => progress.done += 1,
            Err(_) => progress.failed += 1,
        }
        progress.retries = layer.stats().retries;
        progress.limits = layer.governor().snapshot().to_string();
        show.call1(&JsValue::NULL, &progress.clone().into())?;
    }
    Ok(progress)
}
