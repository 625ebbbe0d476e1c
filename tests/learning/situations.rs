//! Short forms of the `situations` bench: services beside plain backoff, and accounts beside their ideal.

use support::accounts::ACCOUNTS;
use support::services::{Client, SERVICES};
use support::sizes::Sizes;
use support::targets::mean;
use support::vendors::VENDORS;
use tower_retry_after::testing::Hint;

const HINTS: [Hint; 2] = [Hint::RetryAfter, Hint::None];

fn assert_services_are_no_worse_than_plain_backoff(hint: Hint, sizes: Sizes) {
    for situation in &SERVICES {
        let [ours, plain] = [Client::Layer, Client::PlainBackoff]
            .map(|client| situation.run(client, hint, sizes.shortened(0.25)));
        assert!(
            ours.is_no_worse_than(plain, situation.load),
            "{}: {ours} against {plain}",
            situation.name
        );
    }
}

#[test]
fn with_hints_no_service_is_worse_than_with_plain_backoff() {
    assert_services_are_no_worse_than_plain_backoff(Hint::RetryAfter, Sizes::listed(1));
}

#[test]
fn with_bare_rejections_no_service_is_worse_than_with_plain_backoff() {
    assert_services_are_no_worse_than_plain_backoff(Hint::None, Sizes::listed(1));
}

#[test]
fn every_account_finishes_in_nearly_the_ideal_time() {
    for hint in HINTS {
        let rejected = ACCOUNTS.iter().map(|situation| {
            let (run, name) = (situation.run(hint, Sizes::listed(1)), situation.name);
            let is_met = run.lost == 0 && run.score.time <= situation.target(hint).time;
            assert!(is_met, "{name}, {hint:?}: {run:?}");
            run.score.rejected
        });
        // docs/figures.md names the accounts that are over this on their own.
        assert!(mean(rejected) <= 5.0, "{hint:?}");
    }
}

#[test]
fn accounts_that_are_hard_to_read_lose_no_job_and_little_time() {
    for (case, name, hint, seed) in [
        (
            "only writes are sent while learning",
            "writes at",
            Hint::RetryAfter,
            8,
        ),
        (
            "one channel's calls stand together",
            "five channels",
            Hint::RetryAfter,
            27,
        ),
        ("two workers, and windows of 90 s", "Slack", Hint::None, 0),
        (
            "four workers, and a window of 90 s",
            "two keys",
            Hint::None,
            0,
        ),
    ] {
        let situation = ACCOUNTS.iter().find(|it| it.name.contains(name)).unwrap();
        let run = situation.run(hint, Sizes::drawn(seed));
        assert!(run.lost == 0 && run.score.time < 1.6, "{case}: {run:?}");
    }
}

#[test]
fn a_narrow_limit_behind_a_wide_one_loses_no_job() {
    for (name, hint, sizes) in [
        ("writes at", Hint::None, Sizes::listed(100)),
        ("Slack", Hint::None, Sizes::drawn(139)),
        ("five channels", Hint::None, Sizes::listed(169)),
        ("five channels", Hint::None, Sizes::drawn(8)),
        ("five channels", Hint::RetryAfter, Sizes::drawn(190)),
    ] {
        let situation = ACCOUNTS.iter().find(|it| it.name.contains(name)).unwrap();
        assert_eq!(situation.run(hint, sizes).lost, 0, "{name}");
    }
}

#[test]
fn every_stream_under_reported_quotas_finishes_in_nearly_the_ideal_time() {
    for situation in &VENDORS {
        let (run, name) = (
            situation.run(Hint::RetryAfter, Sizes::listed(1)),
            situation.name,
        );
        let target = situation.target(Hint::RetryAfter);
        // These two have a limit that is not reported, and is found by being refused.
        let is_all_reported = !name.contains("Discord") && !name.contains("Shopify");
        assert!(
            run.lost == 0 && run.score.time <= target.time,
            "{name}: {run:?}"
        );
        assert!(
            !is_all_reported || run.score.meets(target),
            "{name}: {run:?}"
        );
    }
}
