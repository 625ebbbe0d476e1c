//! The paths that are not the usual one, each at a usual size and at much larger ones.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use divan::Bencher;
use futures_util::stream;
use http::{HeaderName, HeaderValue, Method, Request};
use http_body::Frame;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, StreamBody};
use support::unthrottled::{AMPLE, Body, answering, inner, request, response};
use tower::{BoxError, Layer, Service, service_fn};
use tower_retry_after::{Backoff, Learning, RetryAfterLayer};
use tracing::level_filters::LevelFilter;

fn main() {
    divan::main();
}

/// Times calls to `service`, in virtual time, with requests that are built beforehand.
fn time<S: Service<R, Error: std::fmt::Debug>, R>(
    bencher: Bencher<'_, '_>,
    mut service: S,
    request: impl FnMut() -> R,
) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    bencher
        .with_inputs(request)
        .bench_local_values(|request| runtime.block_on(service.call(request)).unwrap());
}

fn get() -> Request<Body> {
    request(&Method::GET)
}

#[divan::bench]
fn without_the_layer(bencher: Bencher<'_, '_>) {
    time(bencher, inner(), get);
}

#[divan::bench(args = [0, 100, 1000])]
fn extra_request_headers(bencher: Bencher<'_, '_>, count: usize) {
    let names: Vec<HeaderName> = (0..count)
        .map(|index| format!("x-extra-{index}").parse().unwrap())
        .collect();
    time(bencher, AMPLE.layer().layer(inner()), || {
        let mut request = get();
        request.headers_mut().extend(
            names
                .iter()
                .map(|name| (name.clone(), HeaderValue::from_static("a usual value"))),
        );
        request
    });
}

#[divan::bench(args = [1, 10])]
fn retries(bencher: Bencher<'_, '_>, count: u32) {
    let mut attempts = 0;
    let rejecting = service_fn(move |_| {
        attempts += 1;
        let mut response = response::<Body>();
        if attempts <= count {
            *response.status_mut() = http::StatusCode::TOO_MANY_REQUESTS;
        }
        async { Ok::<_, Infallible>(response) }
    });
    let backoff = Backoff::default()
        .base(Duration::from_millis(1))
        .cap(Duration::from_millis(1));
    let layer = RetryAfterLayer::builder()
        .max_retries(count)
        .backoff(backoff)
        .learning(Learning::Off);
    time(bencher, layer.build().unwrap().layer(rejecting), get);
}

#[divan::bench(args = ["none", "GitHub", "IETF", "OpenAI"], consts = [false, true])]
fn quota_headers<const LAYERED: bool>(bencher: Bencher<'_, '_>, dialect: &str) {
    match LAYERED {
        true => time(bencher, AMPLE.layer().layer(answering(dialect)), get),
        false => time(bencher, answering(dialect), get),
    }
}

#[divan::bench(args = [1, 1024, 10 * 1024, 100 * 1024], consts = [false, true])]
fn streamed_kib<const LAYERED: bool>(bencher: Bencher<'_, '_>, kib: usize) {
    const CHUNK: usize = 16;
    let chunk = Bytes::from(vec![0; kib.min(CHUNK) * 1024]);
    let upload = || {
        let chunks = std::iter::repeat_n(chunk.clone(), kib.div_ceil(CHUNK));
        let body = StreamBody::new(stream::iter(
            chunks.map(|chunk| Ok::<_, BoxError>(Frame::data(chunk))),
        ));
        get().map(|_| BoxBody::new(body))
    };
    let reading = service_fn(async |mut request: Request<BoxBody<Bytes, BoxError>>| {
        while request.body_mut().frame().await.is_some() {}
        Ok::<_, Infallible>(response::<Body>())
    });
    match LAYERED {
        true => time(bencher, AMPLE.layer().layer(reading), upload),
        false => time(bencher, reading, upload),
    }
}

#[divan::bench(args = [1, 1000, 100_000], sample_size = 2000)]
fn scopes(bencher: Bencher<'_, '_>, count: u32) {
    let mut keys = (0..count).cycle();
    time(bencher, AMPLE.layer().layer(inner()), || {
        let mut request = get();
        request
            .headers_mut()
            .insert("authorization", keys.next().unwrap_or_default().into());
        request
    });
}

#[divan::bench(args = [LevelFilter::INFO, LevelFilter::DEBUG])]
fn tracing_on(bencher: Bencher<'_, '_>, level: LevelFilter) {
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(std::io::sink)
        .finish();
    tracing::subscriber::with_default(subscriber, || {
        time(bencher, AMPLE.layer().layer(inner()), get)
    });
}
