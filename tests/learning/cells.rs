//! The named servers, and a few random ones.

use support::sim::Scenario;
use support::targets::{Cell, Family, HINTS, Ideals, Score, Tally, draw, named_rows};

const SEEDS: u64 = 3;
const DRAWS: usize = 8;
/// Larger draws are left to the bench.
const MOST_JOBS: usize = 2500;

fn assert_row_meets_its_targets(name: &str) {
    let (_, cells) = named_rows().into_iter().find(|row| row.0 == name).unwrap();
    let ideals = Ideals::of(&cells[0].scenario, SEEDS);
    for Cell { scenario, target } in cells {
        let tally = ideals.tally(&scenario, Scenario::run_default_layer);
        assert!(
            tally.meets(target),
            "{:?}: {tally} misses {target}: {:.3?}",
            scenario.hint,
            tally.scores
        );
    }
}

fn assert_draws_meet_their_targets(family: Family) {
    let draws = (1000..).map(|seed| (seed, draw(family, seed)));
    let draws = draws.filter(|(_, cells)| cells[0].scenario.jobs <= MOST_JOBS);
    let mut columns = HINTS.map(|_| Tally::default());
    for (seed, cells) in draws.take(DRAWS) {
        let ideal = cells[0].scenario.ideal(seed);
        for (Cell { scenario, .. }, tally) in cells.iter().zip(&mut columns) {
            let run = scenario.run_default_layer(seed);
            assert_eq!(
                run.failed, 0,
                "seed {seed}, {:?}: {scenario}",
                scenario.hint
            );
            tally.add(&run, scenario.jobs, ideal);
        }
    }
    for (hint, tally) in HINTS.into_iter().zip(columns) {
        let target = family.target(hint);
        assert!(
            tally.meets(target),
            "{hint:?}: {tally} misses {target}: {:.3?}",
            tally.scores
        );
    }
}

#[test]
fn a_fast_bucket_is_learned() {
    assert_row_meets_its_targets("bucket 100/s, burst 20");
}

#[test]
fn a_slow_bucket_is_learned() {
    assert_row_meets_its_targets("bucket 2/s, burst 10");
}

#[test]
fn a_rate_with_no_burst_is_learned_through_jitter() {
    assert_row_meets_its_targets("50/s, no burst, 3 ms jitter");
}

#[test]
fn a_short_fixed_window_is_learned() {
    assert_row_meets_its_targets("fixed, 100 per 1 s");
}

#[test]
fn a_long_fixed_window_is_learned() {
    assert_row_meets_its_targets("fixed, 120 per 60 s");
}

#[test]
fn a_long_sliding_window_is_learned() {
    assert_row_meets_its_targets("sliding, 120 per 60 s");
}

#[test]
fn a_cap_on_requests_in_flight_is_learned() {
    assert_row_meets_its_targets("8 in flight, 50 ms each");
}

#[test]
fn random_buckets_short_windows_and_caps_are_learned() {
    assert_draws_meet_their_targets(Family::Short);
}

#[test]
fn random_long_windows_are_learned() {
    assert_draws_meet_their_targets(Family::Long);
}

#[test]
fn small_windows_with_few_workers_lose_no_job() {
    for seed in [30738, 30221] {
        for Cell { scenario, .. } in draw(Family::Short, seed) {
            assert_eq!(scenario.run_default_layer(seed).failed, 0, "{scenario}");
        }
    }
}

#[test]
fn thousands_of_attempts_in_flight_lose_no_job() {
    let scenario = &draw(Family::Long, 40031)[0].scenario;
    assert_eq!(scenario.run_default_layer(40031).failed, 0, "{scenario}");
}

#[test]
fn a_limiter_that_looks_like_another_kind_loses_no_job_and_little_time() {
    let lookalikes = [
        ("a deep bucket, like a window", 21132, 0),
        ("the same with no hint", 20916, 1),
        ("a bucket with no burst, like a cap", 21066, 0),
        ("a small bucket with slow answers, like a window", 21257, 2),
        ("a cap that answers 503 to two workers, like noise", 1011, 0),
    ];
    for (case, seed, hint) in lookalikes {
        let scenario = &draw(Family::Short, seed)[hint].scenario;
        let mut tally = Tally::default();
        tally.add(
            &scenario.run_default_layer(seed),
            scenario.jobs,
            scenario.ideal(seed),
        );
        assert!(
            tally.meets(Score {
                rejected: 5.0,
                time: 1.5
            }),
            "{case}: {tally}"
        );
    }
}
