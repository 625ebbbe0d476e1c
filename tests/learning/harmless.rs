//! Learning does no harm where there is nothing to learn, or where the limit is not what it seems.

use std::fmt::Debug;

use tower_retry_after::testing::Hint;

use support::harm::{self, Check};
use support::recurring;
use support::targets::HINTS;

#[track_caller]
fn assert_met(case: impl Debug, checks: &[Check]) {
    for check in checks {
        let Check {
            what,
            measured,
            most,
        } = check;
        assert!(
            check.is_met(),
            "{case:?}, {what}: {measured} is over {most}"
        );
    }
}

#[test]
fn with_no_limit_only_the_slow_start_is_lost() {
    assert_met("no limit", &harm::without_a_limit(5000, 3));
}

#[test]
fn rare_random_503s_cost_little_more_than_plain_backoff() {
    assert_met("1%", &harm::with_random_503s(0.01, 3000, 10));
}

#[test]
fn frequent_random_503s_cost_little_more_than_plain_backoff() {
    assert_met("5%", &harm::with_random_503s(0.05, 3000, 10));
}

#[test]
fn random_503s_in_a_long_quick_batch_teach_no_limit() {
    assert_met("1%", &harm::with_random_503s(0.01, 20_000, 2));
    assert_met("5%", &harm::with_random_503s(0.05, 20_000, 2));
}

#[test]
fn a_limit_that_halves_and_doubles_is_followed() {
    for hint in HINTS {
        assert_met(hint, &harm::with_a_limit_that_halves_and_doubles(hint, 1));
    }
}

#[test]
fn the_limit_is_remembered_across_an_idle_spell() {
    for hint in HINTS {
        assert_met(hint, &harm::after_an_idle_spell(hint, 3));
    }
}

#[test]
fn an_outage_gets_only_probes_and_loses_no_job() {
    assert_met("outage", &harm::through_an_outage(2));
}

#[test]
fn a_url_that_is_always_refused_fails_alone() {
    for hint in [Hint::RetryAfter, Hint::None] {
        assert_met(hint, &harm::with_one_refused_url(hint, 1));
    }
}

#[test]
fn a_few_calls_and_a_quiet_minute_do_not_slow_a_batch() {
    for hint in [Hint::RetryAfter, Hint::None] {
        assert_met(hint, &recurring::after_a_few_calls(hint, 4));
    }
}

#[test]
fn a_batch_that_recurs_teaches_no_limit_on_the_url_that_is_always_unlucky() {
    for hint in [Hint::RetryAfter, Hint::None] {
        assert_met(hint, &recurring::with_a_batch_that_recurs(hint, 1));
    }
}

#[test]
fn a_busy_objects_limit_is_kept_among_far_more_calls_to_others() {
    let [_, later] = recurring::with_one_busy_object(Hint::RetryAfter, 1);
    assert_met("later batches", &later);
}

#[test]
fn four_independent_clients_share_one_limit() {
    for hint in HINTS {
        assert_met(hint, &harm::with_four_clients(hint, 6));
    }
}
