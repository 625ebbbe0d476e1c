//! The obvious line for each SDK. None compiles, and each error must lead to the fix.

use super::*;

fn github() {
    let _ = OctocrabBuilder::new_empty()
        .with_service(Client::builder(TokioExecutor::new()).build_http())
        .with_layer(&RetryAfterLayer::default())
        .with_layer(&BaseUriLayer::new(Uri::default()));
}

fn kubernetes(
    builder: kube::client::ClientBuilder<
        tower::util::BoxService<
            http::Request<kube::client::Body>,
            http::Response<String>,
            BoxError,
        >,
    >,
) {
    builder.with_layer(&RetryAfterLayer::default()).build();
}

fn grpc(channel: Channel) {
    fn client(_: impl tonic::client::GrpcService<tonic::body::Body>) {}
    client(RetryAfterLayer::default().layer(channel));
}

fn openai() {
    async_openai::Client::new().with_http_service(
        RetryAfterLayer::default().layer(async_openai::middleware::ReqwestService::default()),
    );
}
