//! One call with the layer, to measure what that adds to a module.

use reqwest_middleware::ClientBuilder;
use tower_retry_after::RetryAfterLayer;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
pub async fn get(url: &str) -> Result<String, JsError> {
    let client = ClientBuilder::new(reqwest::Client::new())
        .with(RetryAfterLayer::default())
        .build();
    Ok(client.get(url).send().await?.text().await?)
}
