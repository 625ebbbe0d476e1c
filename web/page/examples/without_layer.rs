//! One call without the layer, to measure what that adds to a module.

use reqwest_middleware::ClientBuilder;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
pub async fn get(url: &str) -> Result<String, JsError> {
    let client = ClientBuilder::new(reqwest::Client::new()).build();
    Ok(client.get(url).send().await?.text().await?)
}
