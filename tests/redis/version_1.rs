//! Sharing a store with a process of release 0.1.0, as in a rolling deploy.
//!
//! That process is played by its own script, with the arguments that it sends.

use redis::Value;
use tower_retry_after::{Rate, StopReason};

use crate::api::{Api, all_succeed, as_tenant, join, ms, stated, until};
use support::redis::Redis;

const SCRIPT: &str = include_str!("../data/exchange-1.lua");

/// Credentials, each with the tag that 0.1.0 gives it at `http://api.test`.
const TAGS: [(&str, &str); 2] = [
    ("hunter2", "cca5e1e83df74a3a-fa1"),
    ("Bearer k7Qx2Lm9Vb4Ts8Wd3Zh6Np1R", "cca5e1e83df74a3a-d3b"),
];

type Reply = (
    u64,
    (bool, u32, u32, u32),
    Value,
    (u32, Value, Value),
    (bool, Vec<Pause>),
);
type Pause = (String, u64, u64);

/// One round trip under 1 an hour with a burst of 2, which asks for `tokens` and tells of `pauses`.
fn exchange(redis: &Redis, tokens: u32, pauses: &[(&str, u64)]) -> Reply {
    let keys = ["members", "rates", "pauses", "pause-log"];
    let keys = keys.map(|key| format!("tower-retry-after:1:{{account}}:{key}"));
    let mut arguments = format!(
        "{} 77 60000000 0 0 60000000 0  0 0 0 0 0  {tokens} {tokens} 1 \
         requests:0 3600000000 2 1 1 0 0 0  0 3600000000 0 {}",
        keys.join(" "),
        pauses.len()
    );
    for (tag, until) in pauses {
        arguments += &format!(" {tag} {until}");
    }
    let words = ["EVAL", SCRIPT, "4"].into_iter();
    redis.query(
        &words
            .chain(arguments.split_whitespace())
            .collect::<Vec<_>>(),
    )
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn both_spend_from_one_bucket() {
    let (redis, api) = (Redis::start(), Api::new());
    let granted = || exchange(&redis, 1, &[]).3.0;
    assert_eq!(granted(), 1);
    let layer = join(&redis, stated().rate(Rate::per_hour(1).burst(2))).await;
    assert_eq!(layer.governor().processes(), Some(2));
    all_succeed([api.call(&layer, "/")]).await;
    let error = api.call(&layer, "/").await.unwrap().unwrap_err();
    assert_eq!((error.reason(), granted()), (StopReason::Deadline, 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn its_pauses_are_obeyed() {
    let (redis, api) = (Redis::start(), Api::new());
    let in_an_hour = exchange(&redis, 0, &[]).0 + 3_600_000_000;
    exchange(&redis, 0, &TAGS.map(|(_, tag)| (tag, in_an_hour)));
    let layer = join(&redis, stated()).await;
    for (credential, _) in TAGS {
        let call = api.send(&layer, as_tenant("/", credential));
        assert_eq!(
            call.await.unwrap().unwrap_err().reason(),
            StopReason::Deadline
        );
    }
    all_succeed([api.send(&layer, as_tenant("/", "another"))]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn it_can_read_ours() {
    let (redis, api) = (Redis::start(), Api::new());
    let layer = join(&redis, stated()).await;
    let news = || exchange(&redis, 0, &[]).4.1;
    for (credential, tag) in TAGS {
        let call = api.send(&layer, as_tenant("/reject/3600", credential));
        call.await.unwrap().unwrap();
        until(|| news().iter().any(|(news, ..)| news == tag)).await;
    }
    tokio::time::sleep(ms(100)).await;
    // It would never get past a page of tags that it cannot parse.
    for (tag, ..) in news() {
        let (origin, identity) = tag.split_once('-').unwrap();
        assert!(
            [origin, identity]
                .iter()
                .all(|hex| u64::from_str_radix(hex, 16).is_ok())
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn its_even_share_of_a_scopes_rate_is_left_to_it() {
    let (redis, api) = (Redis::start(), Api::new());
    exchange(&redis, 0, &[]);
    let each = tower_retry_after::Limits::default().rate(Rate::per_second(50));
    let layers = [join(&redis, stated().per_scope(each)).await];
    let began = tokio::time::Instant::now();
    all_succeed(api.batch(&layers, "/", 10)).await;
    api.assert_paced(began, ms(40), 1);
}
