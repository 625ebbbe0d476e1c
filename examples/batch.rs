//! Sends a batch of reads through the layer, and reports how it went.
//!
//! With no options it starts a rate-limited server on loopback, whose limit the layer has to learn:
//!
//! ```text
//! cargo run --release --all-features --example batch
//! ```

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Parser;
use futures_util::{FutureExt, StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Client, Response, Url};
use tokio::signal::ctrl_c;
use tower::{ServiceBuilder, ServiceExt};
use tower_retry_after::testing::{Limit, Listening, Server};
use tower_retry_after::{Error, Outcome, Rate, RetryAfterLayer, Scope, Snapshot, Stats};

const EMBEDDED_LIMIT: Rate = Rate::per_second(100).burst(20);
/// What the embedded batch takes at best.
const EMBEDDED_RUN: Duration = Duration::from_secs(8);
const JOBS_FOR_A_URL: u32 = 20;
/// Calls begun at once, unless the cap is higher. It keeps the sockets within the usual limit.
const OPEN_CALLS: usize = 512;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);

/// Sends a batch of GET requests through tower-retry-after.
#[derive(Parser)]
struct Args {
    /// An http or https URL to read [default: an embedded server]
    // Text, because clap quotes a value that it cannot parse, and this may hold a secret.
    #[arg(long)]
    url: Option<String>,
    /// How many requests to send [default: 20 with --url, or else about ten seconds' worth]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    jobs: Option<u32>,
    /// The most to send, such as 40/s or 90/min [default: learn it]
    #[arg(long)]
    rate: Option<Rate>,
    /// The most attempts in flight at once
    #[arg(long)]
    max_in_flight: Option<usize>,
    /// Start from the limits in this file, if it exists, and save them there at the end
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Share the limits, through this Redis, with every copy that has the same --url
    #[cfg(feature = "redis")]
    #[arg(long, value_name = "URL", requires = "url")]
    redis: Option<String>,
}

impl Args {
    fn interval(&self) -> Duration {
        self.rate.map_or(Duration::ZERO, |rate| rate.interval())
    }

    fn jobs(&self) -> u32 {
        let interval = self.interval().max(EMBEDDED_LIMIT.interval());
        self.jobs.unwrap_or(match self.url {
            Some(_) => JOBS_FOR_A_URL,
            None => EMBEDDED_RUN.div_duration_f64(interval).ceil() as u32,
        })
    }

    async fn layer(&self) -> anyhow::Result<RetryAfterLayer> {
        let mut builder = RetryAfterLayer::builder().attempt_timeout(ATTEMPT_TIMEOUT);
        if let Some(rate) = self.rate {
            builder = builder.rate(rate);
        }
        if let Some(max) = self.max_in_flight {
            builder = builder.max_in_flight(max);
        }
        if self.url.is_none() {
            // Its port is new in each run.
            builder = builder.scope(|_| Scope::named("the embedded server"));
        }
        if let Some(path) = self.state.as_ref().filter(|it| it.exists()) {
            builder = builder
                .restore(load(path).with_context(|| format!("cannot read {}", path.display()))?);
        }
        #[cfg(feature = "redis")]
        if let (Some(redis), Some(url)) = (&self.redis, &self.url) {
            let name = format!("batch {}", origin(&parse_url(url)?));
            builder = builder.redis(connect(redis).await?, name);
        }
        Ok(builder.build()?)
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    let (layer, jobs) = (args.layer().await?, args.jobs());
    let client = Client::builder().read_timeout(ATTEMPT_TIMEOUT * 2);
    let (url, client, _server) = match &args.url {
        Some(url) => (parse_url(url)?, client, None),
        None => {
            let server = embedded_server().await?;
            (server.url().parse()?, client.no_proxy(), Some(server))
        }
    };
    let client = client.user_agent("tower-retry-after-batch").build()?;
    println!("Sending {jobs} requests to {}", origin(&url));

    let attempts = Arc::new(Mutex::new(Attempts::default()));
    let service = ServiceBuilder::new()
        .layer(layer.clone())
        // Beneath the layer, this sees every attempt as it starts.
        .map_request(|request| {
            attempts.lock().unwrap().note_start(&layer.stats());
            request
        })
        .service(client.clone());
    let request = client.get(url).build().map_err(|e| e.without_url())?;
    let job = |_| {
        let request = request.try_clone().expect("it has no body");
        let call = service.clone().oneshot(request);
        async { finish(call.await).await }
    };

    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} {elapsed} {msg}")?;
    let bar = ProgressBar::new(jobs.into()).with_style(style);
    let started = Instant::now();
    let mut failures = BTreeMap::<String, u32>::new();
    let open_calls = OPEN_CALLS.max(args.max_in_flight.unwrap_or(0));
    let interrupted = ctrl_c()
        .map(|it| it.expect("cannot listen for Ctrl-C"))
        .shared();
    let (governor, on_interrupt) = (layer.governor().clone(), interrupted.clone());
    tokio::spawn(async move {
        on_interrupt.await;
        eprintln!("Closing. Press Ctrl-C again to leave the attempts in flight.");
        drop(governor.close());
        if ctrl_c().await.is_ok() {
            std::process::exit(130);
        }
    });
    let begun = stream::iter(0..jobs).take_until(interrupted);
    let mut results = pin!(begun.map(job).buffer_unordered(open_calls));
    let mut next_report = Duration::ZERO;
    while let Some(result) = results.next().await {
        if let Err(reason) = result {
            *failures.entry(reason).or_default() += 1;
        }
        let stats = layer.stats();
        let state = format!("{} retries, rate {}", stats.retries, rate(&stats));
        if started.elapsed() >= next_report {
            next_report = started.elapsed() + Duration::from_secs(1);
            bar.suspend(|| println!("{:5.1} s  {state}", started.elapsed().as_secs_f64()));
        }
        bar.set_message(state);
        bar.inc(1);
    }
    bar.finish_and_clear();
    layer.governor().close().await;

    let (stats, failed) = (layer.stats(), failures.values().sum::<u32>());
    let attempts = attempts.lock().unwrap();
    println!("initial requests   {}", stats.requests);
    println!("retries            {}", stats.retries);
    println!("successes          {}", stats.requests - u64::from(failed));
    println!("final failures     {failed}");
    for (reason, count) in &failures {
        println!("  {count} × {reason}");
    }
    println!("final rate         {}", rate(&stats));
    println!("spacing of starts  {}", attempts.spacing());
    println!("peak concurrency   {}", attempts.peak);
    println!("elapsed            {:.1?}", started.elapsed());
    let snapshot = layer.governor().snapshot();
    println!("\n{snapshot}");
    if let Some(path) = &args.state {
        save(path, &snapshot).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(ExitCode::from(u8::from(
        failed > 0 || stats.requests < jobs.into(),
    )))
}

fn load(path: &Path) -> anyhow::Result<Snapshot> {
    Ok(serde_json::from_str(
        fs::read_to_string(path)?.trim_start_matches('\u{feff}'),
    )?)
}

/// Replaces the file in one step, so that no run finds half of it.
fn save(path: &Path, snapshot: &Snapshot) -> anyhow::Result<()> {
    let file = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.with_file_name(""))?;
    serde_json::to_writer_pretty(&file, snapshot)?;
    file.persist(path)?;
    Ok(())
}

fn parse_url(text: &str) -> anyhow::Result<Url> {
    const EXPECTED: &str = "--url must be a whole http:// or https:// URL";
    let url = Url::parse(text).context(EXPECTED)?;
    ensure!(matches!(url.scheme(), "http" | "https"), EXPECTED);
    Ok(url)
}

#[cfg(feature = "redis")]
async fn connect(url: &str) -> anyhow::Result<redis::Client> {
    let client = redis::Client::open(url).context("--redis must be a redis:// or rediss:// URL")?;
    // The layer would carry on without it, but here that is more likely a typing error.
    let connection = client.get_multiplexed_async_connection().await;
    connection.context("cannot connect to --redis")?;
    Ok(client)
}

/// The part of a URL that is safe to show.
fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

async fn embedded_server() -> anyhow::Result<Listening> {
    println!("The embedded server allows {EMBEDDED_LIMIT}, and answers 429 beyond that");
    let server = Server::builder()
        .limit(Limit::bucket(EMBEDDED_LIMIT))
        .work(Duration::from_millis(20)..=Duration::from_millis(50))
        .build()?;
    Ok(server.listen().await?)
}

/// Reads the response to its end, or says why the job failed.
async fn finish(result: Result<Response, Error>) -> Result<(), String> {
    let mut response = result.map_err(|error| {
        let reason = error.reason();
        match error.into_inner() {
            Some(inner) => {
                let inner = anyhow::Error::from_boxed(inner);
                format!("{}: {}", reason.label(), inner.root_cause())
            }
            None => format!("{}: {reason}", reason.label()),
        }
    })?;
    let outcome = response.extensions().get::<Outcome>();
    if let Some(reason) = outcome.and_then(Outcome::stop_reason) {
        return Err(format!("{}: {}", reason.label(), response.status()));
    }
    let cut_short = |error: reqwest::Error| error.without_url().to_string();
    while response.chunk().await.map_err(cut_short)?.is_some() {}
    Ok(())
}

fn rate(stats: &Stats) -> String {
    match stats.rate.map(|rate| rate.interval().as_secs_f64().recip()) {
        Some(rate) if rate >= 1.0 => format!("{rate:.1}/s"),
        Some(rate) => format!("{:.2}/min", rate * 60.0),
        None => "not limited".to_owned(),
    }
}

#[derive(Default)]
struct Attempts {
    starts: Vec<Instant>,
    peak: usize,
}

impl Attempts {
    fn note_start(&mut self, stats: &Stats) {
        self.starts.push(Instant::now());
        self.peak = self.peak.max(stats.in_flight);
    }

    fn spacing(&self) -> String {
        let mut gaps: Vec<_> = self
            .starts
            .array_windows()
            .map(|&[first, next]| next - first)
            .collect();
        gaps.sort_unstable();
        let (Some(least), Some(most)) = (gaps.first(), gaps.last()) else {
            return "none".to_owned();
        };
        let median = gaps[gaps.len() / 2];
        format!("median {median:.1?}, from {least:.1?} to {most:.1?}")
    }
}
