//! The application: it drops calls, forgets to poll them, and polls them late.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::{FutureExt, poll};
use http::Response;
use http_body_util::BodyExt;
use rand::RngExt;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, Service};
use tower_retry_after::{Error, Outcome, RetryAfterLayer, StopReason};

use crate::job::{Ending, Job};
use crate::referee::Invariant;
use crate::server::Server;
use crate::settings::Dice;
use crate::world::{Planted, World};
use support::calls::{Streamed, millis, secs};

/// How late a timer may be.
const LATENESS: Duration = millis(4);

/// Habits that count polls reach every wait, however short it is.
#[derive(Clone, Copy, Debug)]
pub enum Habit {
    Attentive,
    DropsAfter(Duration),
    /// Drops the call when it is woken, in place of this poll.
    DropsAtPoll(u32),
    /// Ignores the call for a time, before this poll.
    FreezesAtPoll(u32, Duration),
}

impl Habit {
    pub fn draw(world: &World) -> Self {
        let mut dice = world.dice();
        let poll = dice.random_range(1..7);
        match dice.random_range(0..12) {
            0 => Self::DropsAfter(dice.time(secs(20))),
            1 => Self::DropsAtPoll(poll),
            2 | 3 if world.settings.freezes => Self::FreezesAtPoll(poll, dice.time(secs(20))),
            _ => Self::Attentive,
        }
    }
}

/// Makes one call, and tells the referee how it went.
pub async fn call(world: World, layer: RetryAfterLayer, job: Job, habit: Habit) {
    let job = Arc::new(job);
    let whole = AssertUnwindSafe(async {
        world.referee().on_begin(&job);
        let mut service = layer.layer(Server::new(world.clone()));
        let call = drive(
            &world,
            &layer,
            &job,
            habit,
            service.call(job.request(&world)),
        );
        let result = match habit {
            Habit::DropsAfter(time) => timeout(time, call).await.ok().flatten(),
            _ => call.await,
        };
        match result {
            Some(result) => finish(&world, &job, result).await,
            None => world.referee().note("dropped"),
        }
    });
    if let Err(panic) = whole.catch_unwind().await {
        let mut referee = world.referee();
        referee.note("panicked");
        referee.check(Invariant::NoPanic, panic.is::<Planted>(), || {
            format!("{job:?}")
        });
    }
}

async fn drive<T>(
    world: &World,
    layer: &RetryAfterLayer,
    job: &Job,
    habit: Habit,
    call: impl Future<Output = T>,
) -> Option<T> {
    let mut call: Pin<&mut _> = pin!(call);
    let deadline = Instant::now() + job.deadline;
    let mut watchdog = pin!(tokio::time::sleep_until(deadline + LATENESS));
    for polls in 1.. {
        if let Poll::Ready(result) = poll!(&mut call) {
            return Some(result);
        }
        let queued = layer.stats().queued;
        let bounded = world.settings.max_queue.is_none_or(|max| queued <= max);
        let detail = || format!("{queued} queued");
        world
            .referee()
            .check(Invariant::QueueBound, bounded, detail);

        // Past its deadline a call must not wait again, and it must have been woken by then.
        let overdue = poll!(&mut watchdog).is_ready() || {
            woken().await;
            watchdog.is_elapsed() && Instant::now() > world.referee().last_hiccup
        };
        let detail = || format!("{job:?} outlived its deadline");
        world.referee().check(Invariant::Deadline, !overdue, detail);
        match habit {
            _ if overdue => break,
            Habit::DropsAtPoll(poll) if poll == polls => break,
            Habit::FreezesAtPoll(poll, time) if poll == polls => sleep(time).await,
            _ => {}
        }
        if let Some(lag) = world.settings.lag {
            sleep(lag).await;
        }
    }
    None
}

/// Waits until anything wakes the task.
async fn woken() {
    let mut next = Poll::Pending;
    poll_fn(|_| std::mem::replace(&mut next, Poll::Ready(()))).await;
}

async fn finish(world: &World, job: &Job, result: Result<Response<Streamed>, Error>) {
    let outcome = match &result {
        Ok(response) => response.extensions().get::<Outcome>().copied(),
        Err(error) => Some(*error.outcome()),
    };
    let reason = outcome.and_then(|outcome| outcome.stop_reason());
    let succeeded = result
        .as_ref()
        .is_ok_and(|response| response.status().is_success());
    let excused = match reason {
        _ if succeeded || world.is_stormy() => true,
        Some(StopReason::WouldWait) => job.fail_fast,
        Some(StopReason::QueueFull) => world.settings.max_queue.is_some(),
        Some(StopReason::Closed) => world.referee().is_closed,
        Some(StopReason::CostTooHigh) => job.tokens == u32::MAX,
        Some(StopReason::NotRetryable) => {
            (job.upload.as_ref()).is_some_and(|upload| upload.ending == Ending::Error)
        }
        _ => {
            result.as_ref().is_err_and(Error::is_timeout)
                && world.settings.attempt_timeout.is_some()
        }
    };
    {
        let mut referee = world.referee();
        let told = outcome.map_or(1, |outcome| outcome.attempts());
        let truthful = told == referee.attempts(job) && succeeded == reason.is_none();
        let detail = || format!("call {} ended with {outcome:?}", job.id);
        referee.check(Invariant::Counters, truthful, detail);
        referee.check(Invariant::Progress, excused, detail);
        if let Err(error) = &result {
            referee.check_shown(&format!("{error} {error:?}"));
        }
        referee.note(reason.map_or("succeeded", |reason| reason.label()));
    }
    if let Ok(response) = result {
        let patience = world.dice().time(secs(1));
        // Whether the body ends, fails or is abandoned, its permit must come back.
        let _ = timeout(patience, response.into_body().collect()).await;
    }
}
