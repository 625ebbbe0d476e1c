//! Lets the tests make single calls through a layer with any settings.

use std::time::Duration;

use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use tower::{Layer, ServiceExt, service_fn};
use tower_retry_after::{Builder, Outcome, RetryAfterLayer};
use wasm_bindgen::prelude::*;

/// What came of a call.
#[wasm_bindgen(getter_with_clone)]
#[derive(Debug, Default)]
pub struct Reply {
    /// `None` if the call ended in an error.
    pub status: Option<u16>,
    /// The body, or the error's message.
    pub text: String,
    pub attempts: Option<u32>,
    pub stop_reason: Option<String>,
}

impl Reply {
    async fn new(
        result: Result<Response, impl ToString>,
        outcome: Option<&Outcome>,
    ) -> Result<Self, JsError> {
        let (status, text) = match result {
            Ok(response) => (Some(response.status().as_u16()), response.text().await?),
            Err(error) => (None, error.to_string()),
        };
        Ok(Self {
            status,
            text,
            attempts: outcome.map(Outcome::attempts),
            stop_reason: outcome
                .and_then(Outcome::stop_reason)
                .map(|it| format!("{it:?}")),
        })
    }
}

#[wasm_bindgen]
pub struct Probe {
    layer: RetryAfterLayer,
    client: ClientWithMiddleware,
    /// reqwest's own, for each request.
    timeout: Option<Duration>,
}

fn request(method: &str, url: &str, body: Option<String>) -> Result<Request, JsError> {
    let mut request = Request::new(method.parse()?, url.parse()?);
    *request.body_mut() = body.map(Into::into);
    Ok(request)
}

#[wasm_bindgen]
impl Probe {
    /// `settings` are the builder's, as JSON. `snapshot` is one that [`save`](Self::save) made.
    #[wasm_bindgen(constructor)]
    pub fn new(settings: &str, snapshot: Option<String>) -> Result<Self, JsError> {
        let mut builder: Builder = serde_json::from_str(settings)?;
        if let Some(snapshot) = snapshot {
            builder = builder.restore(serde_json::from_str(&snapshot)?);
        }
        let layer = builder.build()?;
        let client = ClientBuilder::new(reqwest::Client::new())
            .with(layer.clone())
            .build();
        Ok(Self {
            layer,
            client,
            timeout: None,
        })
    }

    /// Puts a second layer, with a governor of its own, beneath the first.
    pub fn doubled(self) -> Self {
        let client = ClientBuilder::from_client(self.client)
            .with(RetryAfterLayer::default())
            .build();
        Self { client, ..self }
    }

    pub fn with_timeout(self, millis: u32) -> Self {
        let timeout = Some(Duration::from_millis(millis.into()));
        Self { timeout, ..self }
    }

    pub async fn send(
        &self,
        method: &str,
        url: &str,
        body: Option<String>,
    ) -> Result<Reply, JsError> {
        let (mut request, mut extensions) = (request(method, url, body)?, Extensions::new());
        *request.timeout_mut() = self.timeout;
        let result = self
            .client
            .execute_with_extensions(request, &mut extensions)
            .await;
        Reply::new(result, extensions.get()).await
    }

    /// Sends a GET through tower, with no middleware.
    pub async fn send_through_tower(&self, url: &str) -> Result<Reply, JsError> {
        let client = reqwest::Client::new();
        let service = self
            .layer
            .layer(service_fn(|request| client.execute(request)));
        Reply::new(service.oneshot(request("GET", url, None)?).await, None).await
    }

    pub fn limits(&self) -> String {
        self.layer.governor().snapshot().to_string()
    }

    pub fn save(&self) -> Result<String, JsError> {
        Ok(serde_json::to_string(&self.layer.governor().snapshot())?)
    }

    pub async fn close(&self) {
        self.layer.governor().close().await;
    }
}
