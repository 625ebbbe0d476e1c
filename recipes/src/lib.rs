//! The recipes of the manual's chapter on clients. `tests/manual.rs` checks that it quotes them.

use std::sync::Arc;

use async_openai::config::OpenAIConfig;
use async_openai::middleware::HttpRequestFactory;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Uri};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use octocrab::service::middleware::base_uri::BaseUriLayer;
use octocrab::service::middleware::extra_headers::ExtraHeadersLayer;
use octocrab::{AuthState, Octocrab, OctocrabBuilder};
use rustls::crypto::aws_lc_rs;
use tonic::transport::Channel;
use tower::{BoxError, Layer, ServiceBuilder};
use tower_retry_after::{Adapter, RetryAfterLayer};

pub fn github(base: Uri, token: HeaderValue) -> Result<Octocrab, BoxError> {
    let https = HttpsConnectorBuilder::new()
        .with_provider_and_native_roots(aws_lc_rs::default_provider())?;
    let https = https.https_or_http().enable_http1().build();
    let headers = vec![(USER_AGENT, "my-app".parse()?), (AUTHORIZATION, token)];
    let github = OctocrabBuilder::new_empty()
        .with_service(Client::builder(TokioExecutor::new()).build(https))
        .with_layer(&RetryAfterLayer::default().buffering())
        .with_layer(&BaseUriLayer::new(base))
        .with_layer(&ExtraHeadersLayer::new(Arc::new(headers)))
        .with_auth(AuthState::None)
        .build()?;
    Ok(github)
}

pub fn kubernetes(mut config: kube::Config) -> Result<kube::Client, BoxError> {
    config.default_retry = false;
    let client = kube::client::ClientBuilder::try_from(config)?
        .with_layer(&RetryAfterLayer::default().buffering())
        .build();
    Ok(client)
}

pub fn grpc(channel: Channel) -> Adapter<Channel, tonic::body::Body> {
    let layer = RetryAfterLayer::default().streaming(tonic::body::Body::new);
    layer.layer(channel)
}

pub fn openai(config: OpenAIConfig, http: reqwest::Client) -> async_openai::Client<OpenAIConfig> {
    let service = ServiceBuilder::new()
        .filter_async(|it: HttpRequestFactory| async move { it.build().await })
        .layer(RetryAfterLayer::default())
        .service(http);
    async_openai::Client::with_config(config).with_http_service(service)
}

#[cfg(feature = "mistakes")]
mod mistakes;
