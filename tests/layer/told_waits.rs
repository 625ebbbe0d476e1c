//! A caller is told why its own call waits, and until when.

use std::sync::{Arc, Mutex};

use tower_retry_after::testing::Hint;
use tower_retry_after::{Basis, Priority, Wait, WaitReason};

use crate::prelude::*;

#[derive(Clone, Default)]
struct Told(Arc<Mutex<Vec<Wait>>>);

impl Told {
    fn options(&self) -> RequestOptions {
        let told = self.clone();
        RequestOptions::new().on_wait(move |wait| told.0.lock().unwrap().push(wait))
    }

    /// Each reason, with the whole seconds that were left.
    fn all(&self) -> Vec<(WaitReason, Option<u64>)> {
        let waits = self.0.lock().unwrap();
        waits
            .iter()
            .map(|it| {
                (
                    it.reason,
                    it.remaining.map(|it| it.as_secs_f64().round() as u64),
                )
            })
            .collect()
    }
}

#[tokio::test(start_paused = true)]
async fn of_its_own_hint_and_backoff_and_of_nothing_if_it_goes_at_once() {
    let (service, told) = (
        wrap(exact(), scripted([too_many("40"), Reply::status(503)])),
        Told::default(),
    );
    send(&service, get_with(told.options())).await;
    send(&service, get_with(told.options())).await;
    assert_eq!(
        told.all(),
        [(WaitReason::Hint, Some(40)), (WaitReason::Backoff, Some(2))]
    );
    assert_eq!(
        told.0.lock().unwrap()[0].to_string(),
        "rate limited, resuming in 40 s"
    );
}

#[tokio::test(start_paused = true)]
async fn of_a_pause_that_another_call_began() {
    let (service, told) = (wrap(exact(), scripted([too_many("40")])), Told::default());
    tokio::spawn(send(&service, get("/")));
    sleep(secs(10)).await;
    send(&service, get_with(told.options())).await;
    assert_eq!(told.all(), [(WaitReason::Pause, Some(30))]);
}

#[tokio::test(start_paused = true)]
async fn of_its_place_under_a_limit_and_again_if_it_is_overtaken() {
    let service = wrap(exact().rate(Rate::per_second(1)), scripted([]));
    let (told, began) = (Told::default(), Instant::now());
    let ahead = join_all((0..30).map(|_| send(&service, get("/"))));
    let overtakers = async {
        sleep(millis(5500)).await;
        join_all((0..8).map(|_| {
            send(
                &service,
                get_with(RequestOptions::new().priority(Priority::High)),
            )
        }))
        .await
    };
    tokio::join!(biased; ahead, send(&service, get_with(told.options())), overtakers);
    let (told, reason) = (told.all(), WaitReason::Limit(Basis::Stated));
    assert_eq!(
        (told[0], began.elapsed().as_secs()),
        ((reason, Some(30)), 38)
    );
    assert!(matches!(told[1..], [(_, Some(26..=33))]), "{told:?}");
}

#[tokio::test(start_paused = true)]
async fn of_a_spent_quota_and_of_a_cap() {
    let server = Server::builder()
        .limit(Limit::anchored_window(10, secs(80)))
        .hint(Hint::QuotaHeaders);
    let (service, told) = (
        RetryAfterLayer::default().layer(server.build().unwrap()),
        Told::default(),
    );
    join_all((0..10).map(|_| send(&service, get("/")))).await;
    send(&service, get_with(told.options())).await;
    let service = wrap(exact().max_in_flight(1), slow(secs(5)));
    tokio::join!(biased; send(&service, get("/")), send(&service, get_with(told.options())));
    assert_eq!(
        told.all(),
        [
            (WaitReason::Limit(Basis::Reported), Some(80)),
            (WaitReason::Limit(Basis::Stated), None)
        ]
    );
}
