//! What the learner must respect, and what must not mislead it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderValue, Response};
use tokio::time::Instant;
use tower::Layer;
use tower::util::{MapRequest, MapResponse};
use tower_retry_after::testing::{Arrival, Hint, Reply};
use tower_retry_after::{Builder, Learning, Rate};

use support::sim::{
    Run, Scenario, Shape, builder, in_virtual_time, layer, ms, run, secs, unlimited, work_through,
};
use support::targets::{Family, HINTS, Ideals, Score, named_rows};

fn bucket(per_second: u32, jobs: usize) -> Scenario {
    Scenario::new(Shape::bucket(per_second, 20), jobs)
}

fn run_with(scenario: &Scenario, builder: Builder) -> Run {
    let layer = builder.build().unwrap();
    run(
        scenario.server(0),
        scenario.jobs,
        scenario.workers,
        |server| layer.layer(server),
    )
}

#[test]
fn a_stated_rate_is_never_exceeded_however_much_the_server_allows() {
    for hint in HINTS {
        // One rejection sets the learner probing upward.
        let server = Scenario {
            hint,
            ..bucket(1000, 0)
        }
        .server(0)
        .script([Reply::status(200), Reply::status(429)]);
        let layer = builder(0).rate(Rate::per_second(20)).build().unwrap();
        let run = run(server, 1500, 64, |server| layer.layer(server));
        assert_eq!(run.failed, 0);
        for span in run.record.arrivals().windows(21) {
            assert!(
                span[20].at - span[0].at >= ms(999),
                "{hint:?}: {:?}",
                span[0]
            );
        }
        assert!(run.elapsed < secs(75).mul_f64(1.25), "{hint:?}: {run:?}");
    }
}

#[test]
fn learning_goes_below_a_stated_rate_that_is_too_high() {
    for hint in HINTS {
        let scenario = Scenario {
            hint,
            ..bucket(50, 1600)
        };
        let told = |scenario: &Scenario, seed| {
            run_with(scenario, builder(seed).rate(Rate::per_second(100)))
        };
        let tally = Ideals::of(&scenario, 1).tally(&scenario, told);
        assert!(tally.meets(Family::Short.target(hint)), "{hint:?}: {tally}");
    }
}

#[test]
fn with_learning_off_there_is_no_slow_start_and_no_learned_rate() {
    let scenario = bucket(100, 500);
    let layer = builder(0)
        .learning(Learning::Off)
        .max_retries(100)
        .build()
        .unwrap();
    let run = run(scenario.server(0), 500, 64, |server| layer.layer(server));
    let first = run.attempts(Duration::ZERO..ms(15));
    assert_eq!((first.accepted, first.rejected), (20, 44));
    assert_eq!(run.failed, 0);
    assert!(layer.stats().rate.is_none());
}

#[test]
fn no_more_than_three_scouts_are_ever_sent_inside_a_retry_after() {
    for (name, cells) in named_rows() {
        for hint in [Hint::RetryAfter, Hint::Both] {
            let scenario = Scenario {
                hint,
                ..cells[0].scenario.clone()
            };
            let paused_until = Arc::new(Mutex::new(None));
            let pause = paused_until.clone();
            let note_hint = move |response: Response<_>| {
                if let Some(hint) = response.headers().get(RETRY_AFTER) {
                    let end = Instant::now() + secs(hint.to_str().unwrap().parse().unwrap());
                    let mut pause = pause.lock().unwrap();
                    *pause = Some(end).max(*pause);
                }
                response
            };
            let early = Arc::new(AtomicUsize::new(0));
            let scouts = early.clone();
            let check_send = move |request| {
                let is_early = Some(Instant::now()) < *paused_until.lock().unwrap();
                scouts.fetch_add(is_early.into(), Ordering::Relaxed);
                request
            };
            let run = run(scenario.server(0), 600, 64, |server| {
                layer(0).layer(MapRequest::new(
                    MapResponse::new(server, note_hint),
                    check_send,
                ))
            });
            assert_eq!(run.failed, 0, "{name}, {hint:?}");
            assert!(
                early.load(Ordering::Relaxed) <= 3,
                "{name}, {hint:?}: {early:?}"
            );
            assert!(hint == Hint::Both || run.record.rejected() > 0, "{name}");
        }
    }
}

#[test]
fn a_long_hint_to_the_first_request_does_not_slow_the_batch_after_it() {
    let batch = |script: Option<Reply>| {
        in_virtual_time(async {
            let client = layer(0).layer(unlimited(0).script(script).build().unwrap());
            assert_eq!(work_through(client.clone(), 1, 1).await, 0);
            let start = Instant::now();
            assert_eq!(work_through(client, 2000, 64).await, 0);
            start.elapsed()
        })
    };
    let undisturbed = batch(None);
    for hint in [secs(30), secs(600)] {
        let elapsed = batch(Some(Reply::status(429).retry_after(hint)));
        assert!(
            elapsed <= undisturbed + ms(300),
            "{elapsed:?} after {hint:?}, against {undisturbed:?}"
        );
    }
}

#[test]
fn a_bucket_whose_hint_is_always_five_seconds_is_learned_as_a_bucket() {
    let overstate = |mut response: Response<_>| {
        if let Some(hint) = response.headers_mut().get_mut(RETRY_AFTER) {
            *hint = HeaderValue::from(5);
        }
        response
    };
    // Taken for a window, it would be sent one burst of 20 in each five seconds: 12 times
    // the ideal. Each block costs five times what the targets for true hints allow for.
    let scenario = bucket(50, 6000);
    let tally = Ideals::of(&scenario, 2).tally(&scenario, |scenario, seed| {
        run(scenario.server(seed), scenario.jobs, 64, |server| {
            layer(seed).layer(MapResponse::new(server, overstate))
        })
    });
    assert!(
        tally.meets(Score {
            rejected: 3.0,
            time: 1.5
        }),
        "{tally}"
    );
}

#[test]
fn a_scope_that_has_run_for_ten_minutes_recovers_from_an_outage() {
    for status in [503, 429] {
        let outage = secs(600)..secs(620);
        let down =
            move |arrival: &Arrival| outage.contains(&arrival.at).then(|| Reply::status(status));
        let server = bucket(10, 0).server(0).reply_with(down);
        let run = run(server, 7000, 64, |server| layer(0).layer(server));
        assert_eq!(run.failed, 0, "{status}");
        let before = run.attempts(secs(570)..secs(600)).accepted;
        let after = run.attempts(secs(650)..secs(680)).accepted;
        assert!(
            before >= 270 && after >= 270,
            "{status}: {before} in 30 s, and later {after}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn one_url_in_a_stated_scope_has_its_limit_learned() {
    use tower::{Layer, ServiceExt};
    use tower_retry_after::testing::{Limit, Server};
    use tower_retry_after::{Rate, RetryAfterLayer, Scope};

    let server = Server::builder().limit(Limit::bucket(Rate::per_second(100).burst(20)));
    let work = std::time::Duration::from_millis(20);
    let server = server.work(work..=work * 2).build().unwrap();
    let layer = RetryAfterLayer::builder()
        .scope(|_| Scope::named("api"))
        .build()
        .unwrap();
    let (service, began) = (layer.layer(server.clone()), tokio::time::Instant::now());
    let call = |_| tokio::spawn(service.clone().oneshot(http::Request::new(String::new())));
    futures_util::future::join_all((0..2000).map(call)).await;
    let (record, took) = (server.record(), began.elapsed().as_secs());
    assert!(
        record.accepted() == 2000 && record.rejected() <= 40 && took <= 25,
        "{} in {took}",
        record.rejected()
    );
}

#[test]
fn a_reported_quota_is_followed_after_a_spell_of_slow_answers() {
    for spell in [secs(0)..secs(3), secs(3)..secs(6)] {
        let scenario = Scenario {
            hint: Hint::Both,
            ..bucket(100, 4000)
        };
        let slow = spell.clone();
        let server = (scenario.server(0))
            .work_with(move |arrival| slow.contains(&arrival.at).then_some(ms(600)));
        let run = run(server, scenario.jobs, 256, |server| layer(0).layer(server));
        let later = run.attempts(spell.end + secs(4)..run.elapsed);
        assert_eq!((run.failed, later.rejected), (0, 0), "{spell:?}");
        assert!(run.elapsed < secs(46), "{spell:?}: {:?}", run.elapsed);
    }
}
