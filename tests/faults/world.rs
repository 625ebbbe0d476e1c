//! One seed's run: a storm, a count of what came back, and a recovery.

use std::collections::VecDeque;
use std::ops::Deref;
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::Method;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokio::runtime::{self, Handle};
use tokio::task::JoinSet;
use tokio::time::{Instant, advance, sleep};
use tower::retry::budget::Budget;
use tower_retry_after::{Answer, RetryAfterLayer, Verdict};

use crate::caller::{Habit, call};
use crate::job::{Job, Upload};
use crate::referee::{Invariant, Referee, Report};
use crate::replies::{Reply, SLOW_DOWN, SLOW_DOWN_HINT};
use crate::settings::{Dice, Settings, Weather};
use support::calls::{millis, secs};
use support::log::Log;

/// The calls in one world's storm.
pub const CALLS: u64 = 125;

/// The payload of a panic that the world caused.
pub struct Planted;

#[derive(Clone)]
pub struct World(Arc<State>);

pub struct State {
    pub settings: Settings,
    dice: Mutex<SmallRng>,
    referee: Mutex<Referee>,
    /// Set for the recovery, when nothing goes wrong but these replies.
    script: Mutex<Option<VecDeque<Reply>>>,
}

impl Deref for World {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl State {
    pub fn dice(&self) -> MutexGuard<'_, SmallRng> {
        self.dice.lock().unwrap()
    }

    pub fn referee(&self) -> MutexGuard<'_, Referee> {
        self.referee.lock().unwrap()
    }

    fn is_recovering(&self) -> bool {
        self.script.lock().unwrap().is_some()
    }

    pub fn is_stormy(&self) -> bool {
        self.settings.weather != Weather::Calm && !self.is_recovering()
    }

    pub fn may_panic(&self, place: &'static str) {
        // The rare places get their share.
        let rare = ["body_factory", "on_retry", "withdraw"];
        let odds = if rare.iter().any(|name| place.ends_with(name)) {
            10
        } else {
            200
        };
        if self.settings.panics && !self.is_recovering() && self.dice().one_in(odds) {
            self.referee().note(place);
            // This skips the panic hook, and so prints nothing.
            resume_unwind(Box::new(Planted));
        }
    }

    pub fn next_reply(&self) -> Reply {
        let mut dice = self.dice();
        match (&mut *self.script.lock().unwrap(), self.settings.weather) {
            (Some(script), _) => script.pop_front().unwrap_or_else(|| Reply::status(200)),
            (None, Weather::Stormy(odds)) if dice.one_in(odds) => Reply::bad(&mut dice),
            (None, _) => Reply::good(&mut dice),
        }
    }

    fn classify(&self, answer: Answer<'_>) -> Verdict {
        self.may_panic("panic in classify");
        match answer {
            Answer::Response {
                status,
                body,
                headers,
                ..
            } if status == 400 => match body {
                None => Verdict::ReadBody,
                Some(body) if body == SLOW_DOWN.as_bytes() => {
                    self.referee().on_throttle(headers, SLOW_DOWN_HINT);
                    Verdict::Throttled(Some(SLOW_DOWN_HINT))
                }
                Some(_) => Verdict::Default,
            },
            Answer::Response {
                status,
                body: None,
                headers,
                ..
            } if status == 429 => {
                self.referee().on_throttle(headers, Duration::ZERO);
                Verdict::Default
            }
            _ => Verdict::Default,
        }
    }
}

impl Budget for State {
    fn deposit(&self) {
        self.may_panic("panic in deposit");
    }

    fn withdraw(&self) -> bool {
        self.may_panic("panic in withdraw");
        let allowed = self.is_recovering() || !self.dice().one_in(3);
        if allowed {
            self.referee().note("withdrawals");
        }
        allowed
    }
}

impl World {
    fn layer(&self, seed: u64) -> RetryAfterLayer {
        let [scoping, classifying, retrying, labelling] = [(); 4].map(|()| self.clone());
        let mut builder = (self.settings.builder().jitter_seed(seed))
            .scope(move |head| {
                scoping.may_panic("panic in scope");
                head.default_scope()
            })
            .classify(move |answer| classifying.classify(answer))
            .on_retry(move |_| retrying.may_panic("panic in on_retry"));
        if self.settings.panics {
            builder = builder.route_label(move |_| {
                labelling.may_panic("panic in route_label");
                "route".into()
            });
        }
        if self.settings.budget {
            builder = builder.budget(self.0.clone());
        }
        builder.build().unwrap()
    }

    async fn hiccup(self) {
        for _ in 0..200 {
            let (gap, length) = (self.dice().pick(&[1, 30, 300]), millis(80));
            sleep(millis(gap)).await;
            self.referee().last_hiccup = Instant::now() + length;
            advance(length).await;
        }
    }

    async fn storm(&self, layer: &RetryAfterLayer) {
        let mut calls = JoinSet::new();
        if self.settings.hiccups {
            calls.spawn(self.clone().hiccup());
        }
        for id in 0..CALLS {
            let job = Job::draw(id, &self.settings, &mut self.dice());
            calls.spawn(call(self.clone(), layer.clone(), job, Habit::draw(self)));
            let gap = self.dice().time(self.settings.gap);
            if !gap.is_zero() {
                sleep(gap).await;
            }
            if self.settings.closes_after == Some(id) {
                self.referee().is_closed = true;
                let (closed, world) = (layer.governor().close(), self.clone());
                calls.spawn(closed.map(move |()| world.referee().on_closed()));
            }
            if self.dice().one_in(200) {
                self.referee().on_resume();
                layer.governor().resume_all();
            }
        }
        calls.join_all().await;
    }

    async fn take_stock(&self, layer: &RetryAfterLayer) {
        // Uploads that outlived their calls end by then.
        sleep(secs(11)).await;
        let (stats, tasks) = (layer.stats(), Handle::current().metrics().num_alive_tasks());
        let mut referee = self.referee();
        let returned = (stats.queued, stats.in_flight, tasks) == (0, 0, 0);
        referee.check(Invariant::Returned, returned, || {
            format!("{tasks} tasks, {stats:?}")
        });

        // A panic can fall on either side of a count.
        let panicked = referee.count("panicked");
        let agrees = |counted: u64, event| counted.abs_diff(referee.count(event)) <= panicked;
        let ended = stats.successes + stats.failures() + referee.count("dropped");
        let add_up = agrees(stats.requests, "calls")
            && agrees(ended, "calls")
            && agrees(stats.successes, "succeeded")
            && stats.retries == referee.count("retries")
            && (stats.failures_by_reason()).all(|(reason, count)| agrees(count, reason.label()));
        let seen = referee.report.seen.clone();
        referee.check(Invariant::Counters, add_up, || {
            format!("{stats:?} against {seen:?}")
        });
        let paid = !self.settings.budget || stats.retries <= referee.count("withdrawals");
        referee.check(Invariant::Attempts, paid, || {
            format!("over budget: {seen:?}")
        });
    }

    /// Whatever the server said, it has no hold on the layer once `probe_after` has passed.
    async fn recover(&self, layer: &RetryAfterLayer) {
        *self.script.lock().unwrap() = Some(VecDeque::new());
        sleep(self.settings.probe_after).await;
        // Each scope's first call goes alone, since it may be the probe.
        let scopes = self.settings.scopes.min(3);
        let mut ids = CALLS..;
        for together in [1, 4] {
            let mut calls = JoinSet::new();
            for (index, id) in (0..together * scopes).zip(&mut ids) {
                let job = Job::plain(id, index % scopes);
                calls.spawn(call(self.clone(), layer.clone(), job, Habit::Attentive));
            }
            calls.join_all().await;
        }

        // This is replayed only if the storm's recordings gave their allowance back.
        *self.script.lock().unwrap() = Some([Reply::status(429)].into());
        let chunks = vec![Bytes::from_static(&[7; 850]); 2];
        let job = Job {
            method: Method::POST,
            upload: Some(Upload {
                chunks,
                ..Upload::NONE
            }),
            ..Job::plain(ids.start, 0)
        };
        call(self.clone(), layer.clone(), job, Habit::Attentive).await;
    }
}

pub fn run(seed: u64) -> Report {
    let log = Log::capture();
    let mut runtime = runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut dice = SmallRng::seed_from_u64(seed);
        let settings = Settings::draw(&mut dice);
        let world = World(Arc::new(State {
            referee: Mutex::new(Referee::new(settings.clone())),
            settings,
            dice: Mutex::new(dice),
            script: Mutex::new(None),
        }));
        let layer = world.layer(seed);
        world.storm(&layer).await;
        world.take_stock(&layer).await;
        if world.settings.closes_after.is_none() {
            world.recover(&layer).await;
            world.take_stock(&layer).await;
        }
        world.referee().check_shown(&log.text());
        std::mem::take(&mut world.referee().report)
    })
}
