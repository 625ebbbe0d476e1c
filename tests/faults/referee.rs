//! The invariants, checked from outside with none of the crate's own arithmetic.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request};
use tokio::time::Instant;
use tower_retry_after::{KeyStyle, Learning, Priority, Rate, Replay, Unit};

use crate::job::{Job, KEY, SECRET};
use crate::replies::{CALL, Effect, Redirect, Reply};
use crate::settings::{Settings, Stated};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    /// No retry comes before the end of its own hint.
    Hint,
    /// Nothing but a probe is sent in a scope's pause.
    Pause,
    Rate,
    Cap,
    QueueBound,
    /// No call overtakes a higher one of its scope, unless it has waited for ten seconds.
    Priority,
    /// No attempt starts after a close, which ends when those in flight have.
    Closed,
    /// No attempt starts, and no call lasts, beyond the deadline.
    Deadline,
    /// Every attempt has the caller's head and body, and the same key.
    Replay,
    /// Nothing is sent again that may have had an effect which must not be repeated.
    Safety,
    /// No more attempts are made than `max_retries` and the budget allow.
    Attempts,
    /// The inner service is called only when it is ready.
    Ready,
    /// Every permit, queue slot, recorded byte and task comes back.
    Returned,
    Counters,
    /// While the server is healthy, calls succeed.
    Progress,
    /// Nothing panics but what the world planted.
    NoPanic,
    /// No event, error or `Debug` output shows a secret.
    Secrecy,
}

#[derive(Default)]
pub struct Report {
    /// The first breach of each invariant.
    pub breaches: BTreeMap<Invariant, String>,
    pub seen: BTreeMap<&'static str, u64>,
}

/// The use made of one set of stated limits.
struct Usage {
    cap: Option<usize>,
    in_flight: usize,
    /// Each rate, with the time by which all that was sent would have been sent at that rate.
    rates: Vec<(Unit, Rate, Instant)>,
}

impl Usage {
    fn new(stated: &Stated) -> Self {
        let now = Instant::now();
        Self {
            cap: stated.cap,
            in_flight: 0,
            rates: stated
                .rates()
                .map(|(unit, rate)| (unit, rate, now))
                .collect(),
        }
    }

    fn take(&mut self, job: &Job, tolerance: Duration) -> Option<(Invariant, String)> {
        let now = Instant::now();
        self.in_flight += 1;
        for (unit, rate, paid_at) in &mut self.rates {
            let interval = rate.period() / rate.count();
            *paid_at = now.max(*paid_at) + interval * job.cost(*unit);
            let early = (*paid_at - now).saturating_sub(interval * rate.burst_size());
            if early > tolerance {
                return Some((Invariant::Rate, format!("{early:?} early for {rate:?}")));
            }
        }
        let over = self.cap.is_some_and(|cap| self.in_flight > cap);
        over.then(|| (Invariant::Cap, format!("{} in flight", self.in_flight)))
    }
}

#[derive(Clone, Copy)]
struct Pause {
    set_at: Instant,
    until: Instant,
}

struct Call {
    scope: usize,
    priority: Priority,
    began: Instant,
    /// When a lower call first went ahead of it with no right to.
    overtaken_at: Option<Instant>,
    deadline: Instant,
    attempts: u32,
    key: Option<HeaderValue>,
    answered_at: Instant,
    hint: Duration,
    effect: Effect,
    /// Whether an attempt before the last may still be running.
    key_is_held: bool,
    redirect: Option<Redirect>,
}

pub struct Referee {
    settings: Settings,
    start: Instant,
    pub last_hiccup: Instant,
    pub is_closed: bool,
    layer_wide: Usage,
    per_scope: Vec<Usage>,
    pauses: HashMap<usize, Pause>,
    calls: HashMap<u64, Call>,
    keys: HashSet<Vec<u8>>,
    pub report: Report,
}

impl Referee {
    pub fn new(settings: Settings) -> Self {
        Self {
            start: Instant::now(),
            last_hiccup: Instant::now(),
            is_closed: false,
            layer_wide: Usage::new(&settings.layer_wide),
            per_scope: (0..settings.scopes)
                .map(|_| Usage::new(&settings.per_scope))
                .collect(),
            settings,
            pauses: HashMap::new(),
            calls: HashMap::new(),
            keys: HashSet::new(),
            report: Report::default(),
        }
    }

    pub fn check(&mut self, invariant: Invariant, holds: bool, detail: impl FnOnce() -> String) {
        if !holds {
            let (at, settings) = (self.start.elapsed(), &self.settings);
            let detail = || format!("at {at:?}, {}\n  {settings:?}", detail());
            self.report.breaches.entry(invariant).or_insert_with(detail);
        }
    }

    pub fn check_shown(&mut self, text: &str) {
        let leak = text.lines().find(|line| line.contains(SECRET));
        self.check(Invariant::Secrecy, leak.is_none(), || format!("{leak:?}"));
    }

    pub fn note(&mut self, event: &'static str) {
        *self.report.seen.entry(event).or_default() += 1;
    }

    pub fn count(&self, event: &str) -> u64 {
        self.report.seen.get(event).copied().unwrap_or_default()
    }

    pub fn attempts(&self, job: &Job) -> u32 {
        self.calls[&job.id].attempts
    }

    pub fn on_begin(&mut self, job: &Job) {
        let now = Instant::now();
        let call = Call {
            scope: job.scope,
            priority: job.priority,
            began: now,
            overtaken_at: None,
            deadline: now + job.deadline,
            attempts: 0,
            key: None,
            answered_at: now,
            hint: Duration::ZERO,
            effect: Effect::None,
            key_is_held: false,
            redirect: None,
        };
        self.calls.insert(job.id, call);
        self.note("calls");
    }

    pub fn on_attempt(&mut self, job: &Job, head: &Parts) {
        self.note("attempts");
        let tolerance = self.settings.tolerance();
        let layer_wide = self.layer_wide.take(job, tolerance);
        let per_scope = self.per_scope[job.scope].take(job, tolerance);
        for (invariant, detail) in layer_wide.into_iter().chain(per_scope) {
            self.check(invariant, false, || detail);
        }
        self.check_pause(job);
        self.check_priority(job);
        self.check_head(job, head);

        let now = Instant::now();
        let repeatable = job.method.is_idempotent()
            || job.own_key
            || self.settings.honours_keys
            || job.replay == Some(Replay::Safe);
        let call = self.calls.get_mut(&job.id).unwrap();
        let is_retry = call.attempts > 0;
        let safe = match call.effect {
            _ if is_retry && job.replay == Some(Replay::Never) => false,
            Effect::None => true,
            Effect::Unknown => repeatable,
            Effect::Conflict => call.key_is_held && (job.own_key || self.settings.honours_keys),
            Effect::Final => false,
        };
        let checks = [
            (Invariant::Hint, now >= call.answered_at + call.hint),
            (Invariant::Deadline, now < call.deadline),
            (Invariant::Closed, !self.is_closed),
            (Invariant::Safety, safe),
            (Invariant::Attempts, call.attempts <= job.max_retries),
        ];
        call.attempts += 1;
        call.key_is_held |= call.effect == Effect::Unknown;
        call.effect = Effect::Unknown;
        let attempt = call.attempts;
        for (invariant, holds) in checks {
            self.check(invariant, holds, || format!("attempt {attempt} of {job:?}"));
        }
        if is_retry {
            self.note("retries");
        }
    }

    /// A learned limit may hold one call and not another, and a late call loses its turn.
    fn check_priority(&mut self, job: &Job) {
        if self.settings.learning == Learning::On || self.settings.collects_late() {
            return;
        }
        let (now, call) = (Instant::now(), &self.calls[&job.id]);
        // Calls that were granted their permits together start in any order.
        let was_overtaken = call.attempts == 0 && call.overtaken_at.is_some_and(|at| at < now);
        let may_overtake = now >= call.began + Duration::from_secs(10);
        self.check(Invariant::Priority, !was_overtaken, || {
            format!("{job:?} was overtaken")
        });
        let higher = self
            .calls
            .values_mut()
            .filter(|it| it.scope == job.scope && it.priority > job.priority);
        for call in higher.filter(|it| it.began < now && !may_overtake && !job.fail_fast) {
            call.overtaken_at.get_or_insert(now);
        }
        self.note("attempts in order");
    }

    pub fn on_closed(&mut self) {
        let in_flight = self.layer_wide.in_flight;
        self.check(Invariant::Closed, in_flight == 0, || {
            format!("{in_flight} in flight")
        });
        self.note("closes");
    }

    fn check_pause(&mut self, job: &Job) {
        let now = Instant::now();
        let Some(pause) = self
            .pauses
            .remove(&job.scope)
            .filter(|pause| now < pause.until)
        else {
            return;
        };
        // A probe's answer may lift the pause, so it is forgotten either way.
        let is_probe = now >= pause.set_at + self.settings.probe_after;
        let detail = || format!("call {} went {:?} early", job.id, pause.until - now);
        self.check(Invariant::Pause, is_probe, detail);
        self.note("probes");
    }

    fn check_head(&mut self, job: &Job, head: &Parts) {
        let call = self.calls.get_mut(&job.id).unwrap();
        let mut expected = job.head();
        let mut key_is_right = true;
        let wants_key =
            !job.method.is_idempotent() && (job.upload.is_some() || self.settings.honours_keys);
        if wants_key && !job.own_key && self.settings.key_style != KeyStyle::Omit {
            if call.attempts == 0 {
                call.key = head.headers.get(KEY).cloned();
                let is_new = |key: &HeaderValue| self.keys.insert(key.as_bytes().to_vec());
                key_is_right = call.key.as_ref().is_some_and(is_new);
            }
            let key = call
                .key
                .clone()
                .map(|key| (Some(KEY.parse().unwrap()), key));
            expected.headers_mut().extend(key);
        }
        let (expected, ()) = Request::into_parts(expected);
        let same = (&head.method, &head.uri, &head.headers)
            == (&expected.method, &expected.uri, &expected.headers)
            && head.headers["authorization"].is_sensitive();
        let detail = || format!("{head:?} in place of {expected:?}");
        self.check(Invariant::Replay, same && key_is_right, detail);
    }

    pub fn on_reply(&mut self, job: &Job, reply: &Reply) {
        let call = self.calls.get_mut(&job.id).unwrap();
        (call.effect, call.answered_at) = (reply.effect(), Instant::now());
        call.hint = reply.hint.unwrap_or_default();
        call.redirect = reply.redirect;
        if reply.redirect.is_some() {
            self.note("redirects");
        }
    }

    /// The classifier has seen a throttle without panicking, so its pause binds. `hint` is its own.
    pub fn on_throttle(&mut self, headers: &HeaderMap, hint: Duration) {
        let id = headers[CALL].to_str().unwrap().parse().unwrap();
        let call = self.calls.get_mut(&id).unwrap();
        call.hint = call.hint.max(hint);
        let (set_at, until) = (Instant::now(), call.answered_at + call.hint);
        if until > set_at && call.redirect != Some(Redirect::OtherHost) {
            let until = self
                .pauses
                .get(&call.scope)
                .map_or(until, |old| old.until.max(until));
            self.pauses.insert(call.scope, Pause { set_at, until });
        }
    }

    pub fn on_resume(&mut self) {
        self.pauses.clear();
    }

    pub fn on_release(&mut self, scope: usize) {
        self.layer_wide.in_flight -= 1;
        self.per_scope[scope].in_flight -= 1;
    }
}
