//! The path of one request through the simulated server.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::Notify;
use tokio::time::{sleep_until, timeout_at};

use super::coverage::Key;
use super::limiter::Limiter;
use super::{Arrival, Hint, Limit, Record, Reply, ServerBuilder};
use crate::ConfigError;
use crate::clock::Clock;
use crate::limit::{Moment, whole_seconds};

/// A simulated server. Clones share its limits and its record.
///
/// It reads the whole of each request's body, and keeps it for the [`Record`]. A request whose
/// body fails gets a 400.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    settings: ServerBuilder,
    clock: Clock,
    state: Mutex<State>,
    /// Tells the delayed requests that the limits changed, or that a slot was freed early.
    changed: Notify,
}

/// A replica, and a request's key under each of its limits.
type Line = (usize, Vec<Option<Key>>);

struct State {
    replicas: Vec<Limiter>,
    /// Each is held by the oldest delayed request of its line. The lock is fair, so the others queue
    /// in order.
    turns: HashMap<Line, Arc<tokio::sync::Mutex<()>>>,
    /// How many of the neighbours' requests have come.
    neighbours: usize,
    rng: StdRng,
    record: Record,
}

/// The random numbers of one request, drawn together so that a seed gives the same ones whatever
/// the limits decide.
struct Draw {
    way_there: Duration,
    round_trip: Duration,
    work: Duration,
    roll: f64,
    replica: usize,
}

impl State {
    fn draw_replica(&mut self) -> usize {
        match self.replicas.len() {
            1 => 0,
            replicas => self.rng.random_range(0..replicas),
        }
    }
}

impl Server {
    /// Starts setting up a server.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::new()
    }

    pub(super) fn new(settings: ServerBuilder) -> Self {
        let replica = |_| {
            let mut limiter = Limiter::default();
            limiter.set_limits(&settings.limits, Moment::START);
            limiter
        };
        let state = State {
            replicas: (0..settings.replicas).map(replica).collect(),
            turns: HashMap::new(),
            neighbours: 0,
            rng: StdRng::seed_from_u64(settings.seed),
            record: Record::default(),
        };
        Self(Arc::new(Shared {
            settings,
            clock: Clock::starting_at(Moment::START),
            state: Mutex::new(state),
            changed: Notify::new(),
        }))
    }

    /// Replaces the limits.
    ///
    /// A bucket or window keeps what was spent against the one in its place before, so a change
    /// gives no free burst.
    pub fn set_limits(&self, limits: impl IntoIterator<Item = Limit>) -> Result<(), ConfigError> {
        let limits: Vec<_> = limits.into_iter().collect();
        for limit in &limits {
            limit.validate("set_limits")?;
        }
        let (mut state, now) = (self.0.lock(), self.0.clock.now());
        self.0.admit_neighbours(&mut state, now);
        for limiter in &mut state.replicas {
            limiter.set_limits(&limits, now);
        }
        self.0.changed.notify_waiters();
        Ok(())
    }

    /// Copies what the server has seen so far.
    pub fn record(&self) -> Record {
        let mut record = self.0.lock().record.clone();
        let now = self.0.clock.now();
        for span in &mut record.work {
            span.end = span.end.min(now);
        }
        record
    }

    pub(super) fn count_connection(&self) {
        self.0.lock().record.connections += 1;
    }
}

impl<B> tower::Service<Request<B>> for Server
where
    B: Body + Send + 'static,
    B::Data: Send,
{
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let shared = Arc::clone(&self.0);
        let (head, body) = request.into_parts();
        Box::pin(async move {
            let body = body.collect().await.ok().map(|body| body.to_bytes());
            Ok(shared.respond(head, body).await.map(Full::new))
        })
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn respond(&self, head: Parts, body: Option<Bytes>) -> Response<Bytes> {
        let sent = self.clock.now();
        let draw = self.draw();
        self.sleep_until(sent + draw.way_there).await;

        let unreadable = body.is_none();
        let (index, arrival) = self.arrive(head, body.unwrap_or_default(), draw.roll);
        let arrived = Moment::START + arrival.at;
        let dictated = match unreadable {
            true => Some(Reply::status(StatusCode::BAD_REQUEST)),
            false => self.dictated_reply(index, &arrival),
        };
        let (reply, started) = match dictated {
            Some(reply) => {
                self.begin(&mut self.lock(), index, draw.replica, &reply, arrived);
                (reply, arrived)
            }
            None => self.apply_limits(index, &arrival, &draw).await,
        };

        let _slot = Slot {
            shared: self,
            index,
            replica: draw.replica,
        };
        let finished = started + reply.delay;
        // Counted from the sending, so that the timer's rounding is paid only once.
        let answered = sent + draw.round_trip + (finished - arrived);
        self.sleep_until(answered.max(finished)).await;
        reply.response
    }

    fn draw(&self) -> Draw {
        let (settings, mut state) = (&self.settings, self.lock());
        let rng = &mut state.rng;
        let jitter = rng.random_range(Duration::ZERO..=settings.arrival_jitter);
        Draw {
            way_there: (*settings.round_trip.start() / 2).saturating_add(jitter),
            round_trip: rng.random_range(settings.round_trip.clone()),
            work: rng.random_range(settings.work.clone()),
            roll: rng.random(),
            replica: state.draw_replica(),
        }
    }

    fn arrive(&self, head: Parts, body: Bytes, roll: f64) -> (usize, Arrival) {
        let record = &mut self.lock().record;
        // Read under the lock, so that arrivals are in order of time.
        let now = self.clock.now();
        let arrival = Arrival {
            body,
            roll,
            ..Arrival::new(head, now - Moment::START)
        };
        record.arrivals.push(arrival.clone());
        record.work.push(now..now);
        (record.arrivals.len() - 1, arrival)
    }

    fn dictated_reply(&self, index: usize, arrival: &Arrival) -> Option<Reply> {
        let scripted = self.settings.script.get(index).cloned();
        scripted.or_else(|| self.settings.reply_with.as_ref()?(arrival).map(Reply::or_explanation))
    }

    /// Lets in the neighbours' requests that have come by `now`.
    fn admit_neighbours(&self, state: &mut State, now: Moment) {
        let times = self.settings.neighbours[state.neighbours..].iter();
        for &time in times.take_while(|time| Moment::START + **time <= now) {
            let (arrival, at) = (
                Arrival::new(Request::new(()).into_parts().0, time),
                Moment::START + time,
            );
            let replica = state.draw_replica();
            if state.replicas[replica].admit(&arrival, at, at).is_err() {
                state.replicas[replica].refuse(&arrival, at);
            }
            state.neighbours += 1;
        }
    }

    /// Gives the limits' answer, and the moment when they gave it.
    async fn apply_limits(&self, index: usize, arrival: &Arrival, draw: &Draw) -> (Reply, Moment) {
        let delays = self.settings.delay_over_limit;
        let stated_work = self.settings.work_with.as_ref();
        let work = stated_work
            .and_then(|work| work(arrival))
            .unwrap_or(draw.work);
        let _turn = match delays {
            true => Some(self.turn_of(draw.replica, arrival).lock_owned().await),
            false => None,
        };
        loop {
            let changed = self.changed.notified();
            let until = {
                let (state, now) = (&mut *self.lock(), self.clock.now());
                self.admit_neighbours(state, now);
                let since = if delays {
                    Moment::START + arrival.at
                } else {
                    now
                };
                let limiter = &mut state.replicas[draw.replica];
                match limiter.admit(arrival, since, now) {
                    Err(blocked) if delays => blocked.until,
                    verdict => {
                        let (reply, at) = match verdict {
                            Ok(at) => (Reply::status(StatusCode::OK).delay(work), at),
                            Err(_) => (self.rejection(limiter.refuse(arrival, now)), now),
                        };
                        let reply = self.with_quota(reply, limiter, arrival);
                        self.begin(state, index, draw.replica, &reply, at);
                        return (reply, at);
                    }
                }
            };
            _ = timeout_at(self.clock.instant(until), changed).await;
        }
    }

    fn turn_of(&self, replica: usize, arrival: &Arrival) -> Arc<tokio::sync::Mutex<()>> {
        let state = &mut *self.lock();
        let line = (replica, state.replicas[replica].line_of(arrival));
        state.turns.entry(line).or_default().clone()
    }

    fn rejection(&self, retry_after: Duration) -> Reply {
        let reply = Reply::status(self.settings.rejection).body("over the limit\n");
        match self.settings.hint {
            Hint::RetryAfter | Hint::Both => reply.retry_after(retry_after),
            Hint::None | Hint::QuotaHeaders => reply,
        }
    }

    fn with_quota(&self, reply: Reply, limiter: &mut Limiter, request: &Arrival) -> Reply {
        let reply = limiter.report(request, self.settings.bucket_reset, reply);
        if matches!(self.settings.hint, Hint::QuotaHeaders | Hint::Both)
            && let Some(quota) = limiter.quota(request, self.settings.bucket_reset)
        {
            return reply
                .header("ratelimit-limit", quota.limit)
                .header("ratelimit-remaining", quota.remaining)
                .header("ratelimit-reset", whole_seconds(quota.reset));
        }
        reply
    }

    /// Starts the work on a request, and has its side effect.
    fn begin(&self, state: &mut State, index: usize, replica: usize, reply: &Reply, at: Moment) {
        let (limiter, record) = (&mut state.replicas[replica], &mut state.record);
        record.arrivals[index].status = Some(reply.response.status());
        record.work[index] = at..at + reply.delay;
        if !reply.delay.is_zero() {
            limiter.occupy_slot(index, &record.arrivals[index], at + reply.delay);
        }
        if !reply.commits {
            return;
        }
        if let Some(key) = record.arrivals[index]
            .headers
            .get(&self.settings.key_header)
        {
            let key = String::from_utf8_lossy(key.as_bytes());
            let key = key.trim_matches('"').to_owned();
            let effects = record.side_effects_by_key.entry(key).or_default();
            if self.settings.honour_keys && *effects > 0 {
                return;
            }
            *effects += 1;
        }
        record.side_effects += 1;
    }

    async fn sleep_until(&self, moment: Moment) {
        // Even a timer that is already due can wait for the next tick.
        if moment > self.clock.now() {
            sleep_until(self.clock.instant(moment)).await;
        }
    }
}

/// Ends the work on a request early if its future is dropped.
struct Slot<'a> {
    shared: &'a Shared,
    index: usize,
    replica: usize,
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let state = &mut *self.shared.lock();
        let now = self.shared.clock.now();
        let end = &mut state.record.work[self.index].end;
        if *end > now {
            state.replicas[self.replica].free_slot(self.index, *end, now);
            *end = now;
            self.shared.changed.notify_waiters();
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}
