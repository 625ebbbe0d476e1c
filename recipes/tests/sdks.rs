//! Each recipe, against a server on loopback.

use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use async_openai::types::chat::CreateChatCompletionRequest;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use tonic::{Code, Request};
use tower_retry_after::testing::{Listening, Reply, Server};

/// The layer's default.
const ATTEMPTS: usize = 5;

fn reply(status: u16, body: Value) -> Reply {
    Reply::status(status)
        .header("content-type", "application/json")
        .body(body.to_string())
}

fn too_many(body: Value) -> Reply {
    reply(429, body).header("retry-after", "1")
}

/// A server that gives the replies of `script`, and then `rest`.
async fn serve<const N: usize>(script: [Reply; N], rest: Reply) -> (Server, Listening) {
    let server = Server::builder()
        .script(script)
        .reply_with(move |_| Some(rest.clone()));
    let server = server.build().unwrap();
    let port = server.listen().await.unwrap();
    (server, port)
}

/// Asserts that the first call was sent twice, the same each time, and the second as often as the layer
/// alone would send it.
#[track_caller]
fn assert_replayed_and_not_multiplied(server: &Server, text: &str) {
    let record = server.record();
    let [first, second, rest @ ..] = record.arrivals() else {
        panic!("it was not replayed")
    };
    assert!(String::from_utf8_lossy(&first.body).contains(text));
    assert_eq!(
        (&first.body, &first.headers["idempotency-key"]),
        (&second.body, &second.headers["idempotency-key"])
    );
    assert!((second.at - first.at).as_secs() >= 1);
    assert_eq!(rest.len(), ATTEMPTS);
}

#[tokio::test]
async fn octocrab() {
    // Only the body shows this to be a throttle.
    let disguised = reply(
        403,
        json!({ "message": "API rate limit exceeded", "retry_after": 1 }),
    );
    let (server, port) = serve(
        [disguised, reply(201, json!({ "id": 7 }))],
        too_many(json!({ "message": "slow down" })),
    )
    .await;
    let github =
        recipes::github(port.url().parse().unwrap(), "Bearer token".parse().unwrap()).unwrap();
    let issue = json!({ "title": "A bug" });
    let create = || github.post::<_, Value>("/repos/a/b/issues", Some(&issue));
    assert_eq!(create().await.unwrap()["id"], 7);
    assert!(
        matches!(create().await, Err(octocrab::Error::GitHub { source, .. }) if source.message == "slow down")
    );
    assert_replayed_and_not_multiplied(&server, "A bug");
}

#[tokio::test]
async fn kube() {
    let map =
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "settings" } });
    let busy =
        json!({ "kind": "Status", "status": "Failure", "reason": "TooManyRequests", "code": 429 });
    let (server, port) = serve(
        [too_many(busy.clone()), reply(201, map.clone())],
        too_many(busy),
    )
    .await;
    let client = recipes::kubernetes(kube::Config::new(port.url().parse().unwrap())).unwrap();
    let (api, params) = (
        kube::Api::<ConfigMap>::default_namespaced(client),
        Default::default(),
    );
    let map = serde_json::from_value(map).unwrap();
    assert_eq!(api.create(&params, &map).await.unwrap(), map);
    assert!(
        matches!(api.create(&params, &map).await, Err(kube::Error::Api(status)) if status.code == 429)
    );
    assert_replayed_and_not_multiplied(&server, "settings");
}

#[tokio::test]
async fn tonic() {
    let grpc = || Reply::status(200).header("content-type", "application/grpc");
    let exhausted = grpc()
        .header("grpc-status", "8")
        .header("grpc-retry-pushback-ms", "1000");
    let (server, port) = serve(
        [
            exhausted.clone(),
            grpc()
                .header("grpc-status", "0")
                .body(&b"\0\0\0\0\x04\x0a\x02hi"[..]),
        ],
        exhausted,
    )
    .await;
    let channel = tonic::transport::Endpoint::from_shared(port.url())
        .unwrap()
        .connect_lazy();
    let mut client = tonic::client::Grpc::new(recipes::grpc(channel));
    let mut greet = async || {
        client.ready().await.unwrap();
        let (path, codec) = (
            "/Greeter/Greet".parse().unwrap(),
            tonic_prost::ProstCodec::<String, String>::default(),
        );
        client
            .unary(Request::new("hello".to_owned()), path, codec)
            .await
    };
    assert_eq!(greet().await.unwrap().into_inner(), "hi");
    assert_eq!(greet().await.unwrap_err().code(), Code::ResourceExhausted);
    assert_replayed_and_not_multiplied(&server, "hello");
    drop(port);
    assert_eq!(greet().await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn async_openai() {
    let error = |code| json!({ "error": { "message": "No.", "code": code } });
    let completion = json!({ "id": "7", "object": "chat.completion", "created": 0, "model": "small", "choices": [] });
    let slow_down = too_many(error("rate_limit_exceeded"));
    let request =
        json!({ "model": "small", "messages": [{ "role": "user", "content": "A prompt" }] });
    let request: CreateChatCompletionRequest = serde_json::from_value(request).unwrap();
    let complete = async |port: &Listening| {
        let config = OpenAIConfig::new()
            .with_api_base(port.url())
            .with_api_key("key");
        let client = recipes::openai(
            config,
            reqwest::Client::builder().no_proxy().build().unwrap(),
        );
        client.chat().create(request.clone()).await
    };
    let (server, port) = serve([slow_down.clone(), reply(200, completion)], slow_down).await;
    assert_eq!(complete(&port).await.unwrap().id, "7");
    assert!(matches!(
        complete(&port).await,
        Err(OpenAIError::ApiError(_))
    ));
    assert_replayed_and_not_multiplied(&server, "A prompt");

    let (server, port) = serve([], too_many(error("insufficient_quota"))).await;
    assert!(matches!(
        complete(&port).await,
        Err(OpenAIError::ApiError(_))
    ));
    assert_eq!(server.record().arrivals().len(), 1);
}
