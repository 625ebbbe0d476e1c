//! Governors that share a Redis, none of them told the limit. Needs redis-server and nginx.
//!
//! ```text
//! cargo bench --all-features --bench fleet -- --help
//! ```

use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use futures_util::future::join_all;
use support::fleet::{join, run};
use support::nginx::{self, Limiter, Rejection};
use support::redis::Redis;
use support::worker::{Plan, Worker};
use tower_retry_after::testing::{Hint, Limit, Server};
use tower_retry_after::{Rate, RetryAfterLayer};

const JOBS: u32 = 1200;
const BUCKET: Rate = Rate::per_second(40).burst(8);
const WINDOW: (u32, Duration) = (320, Duration::from_secs(10));
/// A process joins after this long, with this many jobs.
const LATE: (Duration, u32) = (Duration::from_secs(15), 60);

#[derive(Parser)]
struct Args {
    /// The sizes of fleet to try
    #[arg(long, value_delimiter = ',', default_value = "1,4,16,64")]
    governors: Vec<usize>,
    /// How often to try each. The runs of one size go side by side, each with its own store
    #[arg(long, default_value_t = 4)]
    runs: u64,
    /// Try only the limiters whose name has this in it
    #[arg(long, default_value = "")]
    only: String,
    #[arg(long, hide = true)]
    bench: bool,
}

struct Figures {
    slowdown: f64,
    rejected: f64,
    lost: usize,
    late_rejections: u64,
    calls_per_second: f64,
    store_load: f64,
}

async fn measure(
    governors: usize,
    (limit, ideal): (Limit, Duration),
    hint: Hint,
    seed: u64,
) -> Figures {
    let server = Server::builder().limit(limit).hint(hint).seed(seed);
    let server = server.round_trip(Duration::from_millis(10)..=Duration::from_millis(30));
    let (server, redis) = (server.build().unwrap(), Redis::start());
    let layers = join(&redis, governors, RetryAfterLayer::builder).await;
    let late = async {
        tokio::time::sleep(LATE.0).await;
        run(
            &join(&redis, 1, RetryAfterLayer::builder).await,
            &server,
            LATE.1 as usize,
        )
        .await
    };
    let (first, late) = tokio::join!(run(&layers, &server, (JOBS - LATE.1) as usize), late);
    let elapsed = first.elapsed.max(LATE.0 + late.elapsed).as_secs_f64();
    Figures {
        slowdown: elapsed / ideal.as_secs_f64(),
        rejected: 100.0 * server.record().rejected() as f64 / f64::from(JOBS),
        lost: first.lost + late.lost,
        late_rejections: late.retries,
        calls_per_second: redis.script_total("calls") as f64 / elapsed,
        store_load: redis.script_total("usec") as f64 / elapsed / 1e4,
    }
}

/// Four real processes against nginx: the time over the ideal, and the share that was rejected.
fn against_nginx(rejection: Rejection) -> String {
    let limiter = Limiter::Rate {
        per_second: BUCKET.count(),
        burst: BUCKET.burst_size(),
    };
    let (redis, nginx) = (Redis::start(), nginx::start(limiter, rejection));
    let plan = || Plan {
        redis: redis.url(),
        url: nginx.url(),
        jobs: u64::from(JOBS / 4),
        processes: 4,
        learns: true,
        ..Plan::default()
    };
    let (mut workers, began) = (
        Worker::start_all(&[], [(); 4].map(|()| plan())),
        Instant::now(),
    );
    let reports = Vec::from_iter(workers.iter_mut().map(Worker::report));
    let slowdown = began
        .elapsed()
        .div_duration_f64(BUCKET.interval() * (JOBS - BUCKET.burst_size()));
    let retries: u64 = reports.iter().map(|it| it.retries).sum();
    let lost = u64::from(JOBS) - reports.iter().map(|it| it.successes).sum::<u64>();
    format!(
        "{slowdown:.2}× and {:.1}%, {lost} lost",
        100.0 * retries as f64 / f64::from(JOBS)
    )
}

fn main() {
    support::worker::work_if_asked();
    let args = Args::parse();
    for rejection in [Rejection::Hinted429, Rejection::Bare503]
        .into_iter()
        .filter(|_| "nginx".contains(&args.only))
    {
        let runs =
            Vec::from_iter((0..args.runs).map(|_| thread::spawn(move || against_nginx(rejection))));
        let runs = Vec::from_iter(runs.into_iter().map(|it| it.join().unwrap()));
        println!(
            "Four processes against nginx, {rejection:?}: {}",
            runs.join("; ")
        );
    }
    simulate(&args);
}

#[tokio::main(flavor = "current_thread")]
async fn simulate(args: &Args) {
    let bucket = (
        Limit::bucket(BUCKET),
        BUCKET.interval() * (JOBS - BUCKET.burst_size()),
    );
    let window = (
        Limit::anchored_window(WINDOW.0, WINDOW.1),
        WINDOW.1 * (JOBS / WINDOW.0),
    );
    println!(
        "| Limiter | Governors | Time over ideal, mean and worst | Rejected, mean and worst | Lost | Late joiner's rejections | Script calls a second | Store's time |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let limiters = [
        ("Bucket, `Retry-After`", &bucket, Hint::RetryAfter),
        ("Bucket, bare 429", &bucket, Hint::None),
        ("Window, `Retry-After`", &window, Hint::RetryAfter),
        ("Window, quota headers", &window, Hint::Both),
    ];
    for &governors in &args.governors {
        let row = async |&(name, limiter, hint): &(&str, &(Limit, Duration), Hint)| {
            let runs = join_all(
                (0..args.runs).map(|seed| measure(governors, limiter.clone(), hint, seed)),
            )
            .await;
            let mean = |figure: fn(&Figures) -> f64| {
                runs.iter().map(figure).sum::<f64>() / runs.len() as f64
            };
            let worst = |figure: fn(&Figures) -> f64| runs.iter().map(figure).fold(0.0, f64::max);
            format!(
                "| {name} | {governors} | {:.2}×, {:.2}× | {:.1}%, {:.1}% | {} | {:?} | {:.0} | {:.1}% of a core |",
                mean(|it| it.slowdown),
                worst(|it| it.slowdown),
                mean(|it| it.rejected),
                worst(|it| it.rejected),
                runs.iter().map(|it| it.lost).sum::<usize>(),
                Vec::from_iter(runs.iter().map(|it| it.late_rejections)),
                mean(|it| it.calls_per_second),
                mean(|it| it.store_load),
            )
        };
        let rows = join_all(
            limiters
                .iter()
                .filter(|it| it.0.contains(&args.only))
                .map(row),
        );
        println!("{}", rows.await.join("\n"));
    }
}
