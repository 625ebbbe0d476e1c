//! What the layer adds to a call that is never throttled, beside what its peers add.
//!
//! The contenders take turns in short rounds, so that the machine's drift falls on all alike. With
//! the arguments `count <[reqwest-]bare|ours|peer|DIALECT> <GET|POST>` it only makes 100,000 calls, for
//! callgrind.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Extensions, Method};
use hyper_util::rt::TokioExecutor;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use support::unthrottled::{
    self, AMPLE, Body, Client, Gates, URL, answering, call_in_turn, hand_built, inner,
};
use tokio::runtime::{self, Runtime};
use tokio::task::JoinSet;
use tower::{Layer, ServiceExt};

const ROUNDS: usize = 101;
const CALLS: u32 = 10_000;

type Contender<'a> = Box<dyn Fn() -> Duration + 'a>;

/// Each contender's median time for one round.
fn race<const N: usize>(rounds: usize, contenders: [Contender<'_>; N]) -> [Duration; N] {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (times, contender) in times.iter_mut().zip(&contenders) {
            times.push(contender());
        }
    }
    times.map(|mut times| *times.select_nth_unstable(rounds / 2).1)
}

/// Times `tasks` copies of `work` on `runtime`.
fn on<'a, F>(runtime: &'a Runtime, tasks: usize, work: impl Fn() -> F + 'a) -> Contender<'a>
where
    F: Future<Output = ()> + Send + 'static,
{
    Box::new(move || {
        let start = Instant::now();
        runtime.block_on(async {
            (0..tasks)
                .map(|_| work())
                .collect::<JoinSet<()>>()
                .join_all()
                .await
        });
        start.elapsed()
    })
}

fn calling<'a>(
    runtime: &'a Runtime,
    tasks: usize,
    client: impl Client,
    method: &'a Method,
) -> Contender<'a> {
    on(runtime, tasks, move || {
        call_in_turn(client.clone(), method.clone(), CALLS)
    })
}

fn report(case: &str, times: [Duration; 3]) {
    let [bare, ours, peer] = times.map(|time| time.as_secs_f64() * 1e9 / f64::from(CALLS));
    let (ours, peer) = (ours - bare, peer - bare);
    let verdict = if ours <= peer * 0.75 { "" } else { " MISS" };
    println!(
        "| {case} | {bare:.0} | {ours:.0} | {peer:.0} | {:.2}{verdict} |",
        ours / peer
    );
}

struct Terminal;

#[async_trait::async_trait]
impl Middleware for Terminal {
    async fn handle(
        &self,
        request: reqwest::Request,
        _: &mut Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        unthrottled::pending_once().await;
        drop(std::hint::black_box(request));
        Ok(unthrottled::response::<String>().into())
    }
}

/// The deadline and the key, which go above reqwest-retry.
struct Above;

#[async_trait::async_trait]
impl Middleware for Above {
    async fn handle(
        &self,
        mut request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        unthrottled::add_key(&request.method().clone(), request.headers_mut());
        let response =
            tokio::time::timeout(unthrottled::DEADLINE, next.run(request, extensions)).await;
        response.map_err(reqwest_middleware::Error::middleware)?
    }
}

/// The rate and the cap, which go beneath it.
struct Beneath(Arc<Gates>);

#[async_trait::async_trait]
impl Middleware for Beneath {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        self.0.around(|| next.run(request, extensions)).await
    }
}

async fn send_in_turn(client: ClientWithMiddleware, method: Method, calls: u32) {
    let url: reqwest::Url = URL.parse().unwrap();
    for _ in 0..calls {
        let mut request = reqwest::Request::new(method.clone(), url.clone());
        *request.headers_mut() = unthrottled::request_headers();
        *request.body_mut() =
            (method == Method::POST).then(|| unthrottled::payload(&method).into());
        std::hint::black_box(client.execute(request).await.unwrap());
    }
}

/// The bare client, ours and the peer.
fn with_middleware() -> [ClientWithMiddleware; 3] {
    let builder = || ClientBuilder::new(reqwest::Client::new());
    let retry = RetryTransientMiddleware::new_with_policy(
        ExponentialBackoff::builder().build_with_max_retries(4),
    );
    let stacks = [
        builder(),
        builder().with(AMPLE.layer()),
        builder()
            .with(Above)
            .with(retry)
            .with(Beneath(AMPLE.gates())),
    ];
    stacks.map(|stack| stack.with(Terminal).build())
}

fn through_middleware(runtime: &Runtime, method: &Method) -> [Duration; 3] {
    race(
        ROUNDS,
        with_middleware().map(|client| {
            on(runtime, 1, move || {
                send_in_turn(client.clone(), method.clone(), CALLS)
            })
        }),
    )
}

/// The share of the bare hyper client's throughput that is kept, with 32 calls at once and the
/// server on the other core.
fn over_loopback(runtime: &Runtime) -> [f64; 2] {
    const AT_ONCE: usize = 32;
    let server = runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap();
    let listener = server
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let uri: http::Uri = format!(
        "http://{}/v1/invoices?limit=100",
        listener.local_addr().unwrap()
    )
    .parse()
    .unwrap();
    let app = axum::Router::new().fallback(async || unthrottled::response::<axum::body::Body>());
    server.spawn(axum::serve(listener, app).into_future());

    let client =
        hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http::<Body>();
    let client = client.map_request(move |mut request: http::Request<Body>| {
        *request.uri_mut() = uri.clone();
        request
    });
    fn loading<'a>(runtime: &'a Runtime, client: impl Client) -> Contender<'a> {
        on(runtime, AT_ONCE, move || {
            call_in_turn(client.clone(), Method::GET, 100)
        })
    }
    let contenders = [
        loading(runtime, client.clone()),
        loading(runtime, AMPLE.layer().layer(client.clone())),
        loading(runtime, hand_built(AMPLE, client)),
    ];
    let [bare, ours, peer] = race(3 * ROUNDS, contenders);
    [ours, peer].map(|time| bare.div_duration_f64(time))
}

fn main() {
    let one = runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let arguments: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    if let [_, who, method] = &arguments[..] {
        let method = method.parse().unwrap();
        let client = |at: usize| with_middleware()[at].clone();
        return match who.as_str() {
            "bare" => one.block_on(call_in_turn(inner(), method, 100_000)),
            "ours" => one.block_on(call_in_turn(AMPLE.layer().layer(inner()), method, 100_000)),
            "peer" => one.block_on(call_in_turn(hand_built(AMPLE, inner()), method, 100_000)),
            "reqwest-bare" => one.block_on(send_in_turn(client(0), method, 100_000)),
            "reqwest-ours" => one.block_on(send_in_turn(client(1), method, 100_000)),
            "reqwest-peer" => one.block_on(send_in_turn(client(2), method, 100_000)),
            dialect => one.block_on(call_in_turn(
                AMPLE.layer().layer(answering(dialect)),
                method,
                100_000,
            )),
        };
    }

    let two = runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .unwrap();
    println!(
        "| Call | Bare, ns | We add | The peer adds | Ratio (target 0.75) |\n|---|---|---|---|---|"
    );
    for method in [&Method::GET, &Method::POST] {
        for (threads, runtime, tasks) in [("one thread", &one, 1), ("two threads", &two, 2)] {
            let contenders = [
                calling(runtime, tasks, inner(), method),
                calling(runtime, tasks, AMPLE.layer().layer(inner()), method),
                calling(runtime, tasks, hand_built(AMPLE, inner()), method),
            ];
            report(&format!("{method}, {threads}"), race(ROUNDS, contenders));
        }
        report(
            &format!("{method}, reqwest-middleware"),
            through_middleware(&one, method),
        );
    }
    let [ours, peer] = over_loopback(&one).map(|share| share * 100.0);
    println!(
        "\nOver loopback with hyper we keep {ours:.1}% of the throughput (target 97%), and the peer {peer:.1}%."
    );
}
