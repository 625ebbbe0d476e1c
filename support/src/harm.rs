//! Situations in which a learner could do harm, each measured in virtual time over some seeds.

use std::time::Duration;

use futures_util::future::join_all;
use http::StatusCode;
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_retry_after::testing::{Arrival, Hint, Limit, Reply};
use tower_retry_after::{Learning, Rate};

use crate::sim::{Run, builder, in_virtual_time, layer, ms, run, secs, unlimited, work_through};
use crate::targets::{Family, Score, Tally, mean};

const WORKERS: usize = 64;

/// A measurement beside the most that it may be.
#[derive(Debug)]
pub struct Check {
    pub what: &'static str,
    pub measured: f64,
    pub most: f64,
}

impl Check {
    pub(crate) fn new(what: &'static str, measured: f64, most: f64) -> Self {
        Self {
            what,
            measured,
            most,
        }
    }

    pub(crate) fn no_failures(failed: usize) -> Self {
        Self::new("failed jobs", failed as f64, 0.0)
    }

    /// Holds a `mean` score to the target for any bucket.
    pub(crate) fn general(failed: usize, mean: Score, hint: Hint) -> Vec<Self> {
        let target = Family::Short.target(hint);
        vec![
            Self::no_failures(failed),
            Self::new("rejected, % of jobs", mean.rejected, target.rejected),
            Self::new("time over ideal", mean.time, target.time),
        ]
    }

    pub fn is_met(&self) -> bool {
        self.measured <= self.most
    }
}

fn bucket(per_second: u32) -> Limit {
    Limit::bucket(Rate::per_second(per_second).burst(20))
}

/// The time that the last 2,000 accepted attempts took to arrive.
fn closing_stretch(run: &Run) -> Duration {
    let arrivals = run.record.arrivals().iter().rev();
    let mut accepted = arrivals.filter(|arrival| arrival.status == Some(StatusCode::OK));
    accepted.next().unwrap().at - accepted.nth(2000).unwrap().at
}

/// The closing stretches of two clients differ by about 1% by chance.
fn ends_at_full_speed(ratios: Vec<f64>) -> Check {
    Check::new(
        "time for the last 2,000 jobs, over the bare client's",
        mean(ratios),
        1.02,
    )
}

pub fn without_a_limit(jobs: usize, seeds: u64) -> Vec<Check> {
    let (mut lost, mut ratios, mut failed) = (Vec::new(), Vec::new(), 0);
    for seed in 0..seeds {
        let ours = run(unlimited(seed), jobs, WORKERS, |server| {
            layer(seed).layer(server)
        });
        let bare = run(unlimited(seed), jobs, WORKERS, |server| server);
        lost.push(ours.elapsed.as_secs_f64() - bare.elapsed.as_secs_f64());
        ratios.push(closing_stretch(&ours).div_duration_f64(closing_stretch(&bare)));
        failed += ours.failed;
    }
    vec![
        Check::no_failures(failed),
        Check::new("seconds lost to the slow start", mean(lost), 0.3),
        ends_at_full_speed(ratios),
    ]
}

/// No limit, but `share` of attempts get a 503. Plain backoff is the layer with learning off.
pub fn with_random_503s(share: f64, jobs: usize, seeds: u64) -> Vec<Check> {
    let [(learning, failed), (plain, _)] = [Learning::On, Learning::Off].map(|learning| {
        let runs = (0..seeds).map(|seed| {
            let server = unlimited(seed)
                .reply_with(move |arrival| (arrival.roll < share).then(|| Reply::status(503)));
            let layer = builder(seed).learning(learning).build().unwrap();
            run(server, jobs, WORKERS, |server| layer.layer(server))
        });
        runs.fold((Duration::ZERO, 0), |(time, failed), run| {
            (time + run.elapsed, failed + run.failed)
        })
    });
    let per_million = 1e6 * failed as f64 / (jobs as f64 * seeds as f64);
    vec![
        // At 5%, 0.3 jobs in a million draw five 503s in a row, whatever the client does.
        Check::new("failed jobs in a million", per_million, 5.0),
        Check::new(
            "time over plain backoff",
            learning.div_duration_f64(plain),
            1.1,
        ),
    ]
}

/// 100 a second for 30 s, 50 for 30 s, and 100 for the last 60 s.
pub fn with_a_limit_that_halves_and_doubles(hint: Hint, seeds: u64) -> Vec<Check> {
    const JOBS: usize = 10_500;
    let mut tally = Tally::default();
    for seed in 0..seeds {
        let server = unlimited(seed).hint(hint).limit(bucket(100));
        let run = run(server, JOBS, WORKERS, |server| {
            let changing = server.clone();
            tokio::spawn(async move {
                for per_second in [50, 100] {
                    sleep(secs(30)).await;
                    changing.set_limits([bucket(per_second)]).unwrap();
                }
            });
            layer(seed).layer(server)
        });
        tally.add(&run, JOBS, secs(120));
    }
    Check::general(tally.failed, tally.mean(), hint)
}

/// 500 jobs at once, after 2,000 and ten idle minutes, at 100 a second.
///
/// A layer that had forgotten the limit, or saved up tokens, would be rejected at once.
pub fn after_an_idle_spell(hint: Hint, seeds: u64) -> Vec<Check> {
    let (mut early, mut times, mut failed) = (0, Vec::new(), 0);
    for seed in 0..seeds {
        in_virtual_time(async {
            let start = Instant::now();
            let server = unlimited(seed)
                .hint(hint)
                .limit(bucket(100))
                .build()
                .unwrap();
            let client = layer(seed).layer(server.clone());
            failed += work_through(client.clone(), 2000, WORKERS).await;
            sleep(secs(600)).await;
            let resumed = start.elapsed();
            failed += work_through(client, 500, 500).await;
            let run = Run {
                elapsed: start.elapsed() - resumed,
                record: server.record(),
                failed,
            };
            early += run.attempts(resumed..resumed + secs(1)).rejected;
            times.push(run.elapsed.div_duration_f64(ms(4800)));
        });
    }
    vec![
        Check::no_failures(failed),
        Check::new("rejections in the first second", early as f64, 0.0),
        Check::new(
            "time over ideal",
            mean(times),
            Family::Short.target(hint).time,
        ),
    ]
}

/// 10,000 jobs with no limit, and nothing but 503s from 2 s to 22 s.
pub fn through_an_outage(seeds: u64) -> Vec<Check> {
    let down = |arrival: &Arrival| {
        (secs(2)..secs(22))
            .contains(&arrival.at)
            .then(|| Reply::status(503))
    };
    let (mut probes, mut failed) = (0, 0);
    for seed in 0..seeds {
        let run = run(
            unlimited(seed).reply_with(down),
            10_000,
            WORKERS,
            |server| layer(seed).layer(server),
        );
        probes = probes.max(run.attempts(secs(3)..secs(22)).rejected);
        failed += run.failed;
    }
    vec![
        Check::no_failures(failed),
        Check::new("most attempts in its last 19 s", probes as f64, 19.0),
    ]
}

/// 20,000 jobs with no limit, of which one always gets a 429.
pub fn with_one_refused_url(hint: Hint, seeds: u64) -> Vec<Check> {
    const JOBS: usize = 20_000;
    let refuse = move |arrival: &Arrival| {
        (arrival.uri.path() == "/jobs/500").then(|| match hint {
            Hint::None => Reply::status(429),
            _ => Reply::status(429).retry_after(secs(1)),
        })
    };
    let (mut ratios, mut others) = (Vec::new(), 0);
    for seed in 0..seeds {
        let ours = run(
            unlimited(seed).reply_with(refuse),
            JOBS,
            WORKERS,
            |server| layer(seed).layer(server),
        );
        let bare = run(unlimited(seed), 3000, WORKERS, |server| server);
        ratios.push(closing_stretch(&ours).div_duration_f64(closing_stretch(&bare)));
        others += ours.failed - 1;
    }
    vec![
        Check::new("other jobs that failed", others as f64, 0.0),
        ends_at_full_speed(ratios),
    ]
}

/// Four layers that know nothing of each other, with 750 jobs each, at 100 a second in all.
pub fn with_four_clients(hint: Hint, seeds: u64) -> Vec<Check> {
    let (mut rejected, mut failed) = (Vec::new(), 0);
    for seed in 0..seeds {
        in_virtual_time(async {
            let server = unlimited(seed)
                .hint(hint)
                .limit(bucket(100))
                .build()
                .unwrap();
            let client =
                |index| work_through(layer(seed * 4 + index).layer(server.clone()), 750, 16);
            failed += join_all((0..4).map(client))
                .await
                .into_iter()
                .sum::<usize>();
            rejected.push(100.0 * server.record().rejected() as f64 / 3000.0);
        });
    }
    vec![
        Check::no_failures(failed),
        Check::new("rejected, % of jobs", mean(rejected), 5.0),
    ]
}
