//! Batches that are not a layer's first work, so that its log has idle time and merged attempts in it.

use std::time::Duration;

use http::Request;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_retry_after::Rate;
use tower_retry_after::testing::{Demand, Hint, Limit};

use crate::harm::Check;
use crate::sim::{
    Scenario, Shape, in_virtual_time, layer, ms, secs, unlimited, work_through, work_through_with,
};
use crate::targets::{Score, mean};

/// What became of some batches that went through one layer.
#[derive(Default)]
struct Batches {
    /// Each over its ideal.
    times: Vec<f64>,
    jobs: usize,
    rejected: usize,
    failed: usize,
}

impl Batches {
    /// Sends `first` calls and then `count` of the scenario's batches, with `idle` time before each.
    fn add(&mut self, scenario: &Scenario, seed: u64, first: usize, idle: Duration, count: usize) {
        let ideal = scenario.ideal(seed);
        in_virtual_time(async {
            let server = scenario.server(seed).build().unwrap();
            let client = layer(seed).layer(server.clone());
            self.failed += work_through(client.clone(), first, first).await;
            for _ in 0..count {
                sleep(idle).await;
                let start = Instant::now();
                self.failed += work_through(client.clone(), scenario.jobs, scenario.workers).await;
                self.times.push(start.elapsed().div_duration_f64(ideal));
            }
            self.jobs += first + count * scenario.jobs;
            self.rejected += server.record().rejected();
        });
    }

    fn checks(self, hint: Hint) -> Vec<Check> {
        let rejected = 100.0 * self.rejected as f64 / self.jobs as f64;
        let slowest = self.times.iter().copied().fold(0.0, f64::max);
        let time = mean(self.times);
        let mut checks = Check::general(self.failed, Score { rejected, time }, hint);
        checks.push(Check::new("the same, for the slowest batch", slowest, 2.0));
        checks
    }
}

fn scenario(shape: Shape, hint: Hint, jobs: usize, work: Duration) -> Scenario {
    Scenario {
        hint,
        workers: jobs,
        work: work / 2..=work,
        jitter: ms(3),
        ..Scenario::new(shape, jobs)
    }
}

/// 1,500 jobs at once, a minute after one call or four. One limiter has quick work, and one slow.
pub fn after_a_few_calls(hint: Hint, seeds: u64) -> Vec<Check> {
    let mut batches = Batches::default();
    for (shape, work) in [
        (Shape::bucket(30, 3), ms(50)),
        (Shape::bucket(6, 1), secs(2)),
    ] {
        for (seed, first) in (0..seeds).flat_map(|seed| [(seed, 1), (seed, 4)]) {
            batches.add(&scenario(shape, hint, 1500, work), seed, first, secs(60), 1);
        }
    }
    batches.checks(hint)
}

/// The same 400 URLs, 20 times over with 100 s between, against a bucket, a window and a small cap.
pub fn with_a_batch_that_recurs(hint: Hint, seeds: u64) -> Vec<Check> {
    let window = Shape::Sliding {
        count: 5,
        period: secs(2),
    };
    let mut batches = Batches::default();
    for (shape, work) in [
        (Shape::bucket(2, 1), ms(50)),
        (window, ms(50)),
        (Shape::InFlight(2), secs(2)),
    ] {
        for seed in 0..seeds {
            batches.add(&scenario(shape, hint, 400, work), seed, 0, secs(100), 20);
        }
    }
    batches.checks(hint)
}

/// Each channel takes one message a second, with a burst of 10. One gets five batches of 200, while
/// 60 messages a second go to 5,000 others. Returns the checks of the first batch, and of the rest.
pub fn with_one_busy_object(hint: Hint, seeds: u64) -> [Vec<Check>; 2] {
    const JOBS: usize = 200;
    let ideal = secs(190);
    let message = |channel: usize| {
        let url = format!("http://api.test/channels/{channel}/messages");
        Request::post(url).body(String::new()).unwrap()
    };
    let mut parts = <[Batches; 2]>::default();
    for seed in 0..seeds {
        in_virtual_time(async {
            let limit = Limit::bucket(Rate::per_second(1).burst(10)).per_path();
            let server = unlimited(seed).hint(hint).limit(limit).build().unwrap();
            let client = layer(seed).layer(server.clone());
            let others = Demand::new(seed).steady(Rate::per_second(60), secs(1500));
            let others = others.run(|call| client.clone().oneshot(message(1 + call % 5000)));
            let busy = async {
                for part in [0, 1, 1, 1, 1] {
                    sleep(secs(100)).await;
                    let (start, before) = (Instant::now(), server.record().rejected());
                    let batches = &mut parts[part];
                    batches.failed +=
                        work_through_with(client.clone(), JOBS, 4, move |_| message(0)).await;
                    batches.times.push(start.elapsed().div_duration_f64(ideal));
                    batches.jobs += JOBS;
                    batches.rejected += server.record().rejected() - before;
                }
            };
            let (answers, ()) = tokio::join!(others, busy);
            assert!(answers.into_iter().all(|it| it.unwrap().status() == 200));
        });
    }
    parts.map(|it| it.checks(hint))
}
