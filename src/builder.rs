use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::HeaderName;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tower::retry::budget::Budget;

use crate::governor::Settings;
use crate::governor::supply::Sharing;
use crate::layer::Config;
use crate::observe::Observers;
use crate::policy::classify::Retried;
use crate::policy::idempotency::KeySupport;
use crate::policy::{PermitSpan, Policy};
use crate::signal::Dialect;
use crate::{
    Answer, Backoff, ConfigError, Governor, KeyStyle, Learning, Limits, Outcome, Rate, RequestHead,
    RetryAfterLayer, Scope, SnapshotEntry, Unit, Verdict,
};

/// The settings of a [`RetryAfterLayer`].
#[derive(Default)]
#[must_use]
pub struct Builder {
    pub(crate) policy: Policy,
    observers: Observers,
    pub(crate) settings: Settings,
    governor: Option<Governor>,
    invalid: Option<ConfigError>,
    /// What an earlier run knew.
    pub(crate) heritage: Option<Vec<SnapshotEntry>>,
    pub(crate) sharing: Option<Box<dyn Sharing>>,
}

/// # Limits
impl Builder {
    /// Adds a limit on how often attempts start, across the whole layer. Every rate added holds.
    pub fn rate(self, rate: Rate) -> Self {
        self.rate_of(Unit::REQUESTS, rate)
    }

    /// Adds a limit on how fast attempts spend `unit`, by their [cost](crate::RequestOptions::cost).
    pub fn rate_of(mut self, unit: Unit, rate: Rate) -> Self {
        self.settings.limits = self.settings.limits.rate_of(unit, rate);
        self
    }

    /// Caps the attempts in flight, across the whole layer.
    pub fn max_in_flight(mut self, max: usize) -> Self {
        self.settings.limits = self.settings.limits.max_in_flight(max);
        self
    }

    /// Sets limits that each scope has to itself.
    pub fn per_scope(mut self, limits: Limits) -> Self {
        self.settings.per_scope = limits;
        self
    }

    /// Sets how many calls may wait. One more fails at once. The default is 1,000,000.
    pub fn max_queue(mut self, max: usize) -> Self {
        self.settings.max_queue = max;
        self
    }

    /// Sets whether the server's limits are learned. They are by default.
    pub fn learning(mut self, learning: Learning) -> Self {
        self.settings.learning = learning;
        self
    }

    /// Sets how long a pause lasts before one request may test it. The default is an hour.
    pub fn probe_after(mut self, after: Duration) -> Self {
        self.settings.probe_after = after;
        self
    }

    /// Uses another layer's governor, whose limits, queue and learning then apply.
    pub fn governor(mut self, governor: Governor) -> Self {
        self.governor = Some(governor);
        self
    }

    /// Sets which requests are one account. A scope that is stated here pauses as a whole.
    ///
    /// ```
    /// # use tower_retry_after::RetryAfterLayer;
    /// // For an API that limits each route alone.
    /// let builder = RetryAfterLayer::builder().scope(|head| head.default_scope().and(head.path()));
    /// ```
    pub fn scope(
        mut self,
        scope: impl Fn(&RequestHead<'_>) -> Scope + Send + Sync + 'static,
    ) -> Self {
        self.policy.scope = Some(Arc::new(scope));
        self
    }

    /// Counts a successful attempt as in flight until its body ends, rather than until its headers.
    ///
    /// A caller that collects more responses than the cap before reading any then waits on itself.
    /// hyper's `Incoming` cannot carry a permit, so box it beneath this layer; otherwise the permit
    /// lasts as long as the response's extensions.
    pub fn hold_permit_until_body_ends(mut self) -> Self {
        self.policy.permit_span = PermitSpan::Body;
        self
    }
}

/// # Retries
impl Builder {
    /// Sets how many attempts may follow the first. The default is 4.
    pub fn max_retries(mut self, retries: u32) -> Self {
        self.policy.max_retries = retries;
        self
    }

    /// Sets the time that a call may take, with every wait and attempt, up to the final response's
    /// headers.
    ///
    /// With none, a call goes on for as long as its line moves or its attempt is being answered, and
    /// stops when it has got nowhere for two minutes.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.policy.deadline = Some(deadline);
        self
    }

    /// Cuts off an attempt that has no response after `timeout`, and retries it if that is safe.
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.policy.attempt_timeout = Some(timeout);
        self
    }

    /// Sets the waits after rejections that carry no hint.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.policy.backoff = backoff;
        self
    }

    /// Seeds the jitter, to make a test repeatable. Idempotency keys stay random.
    pub fn jitter_seed(mut self, seed: u64) -> Self {
        self.policy.rng = Mutex::new(SmallRng::seed_from_u64(seed));
        self
    }

    /// Also retries 408, 500, 502, 504 and broken connections where that is safe, and a failure to
    /// connect for any method.
    ///
    /// hyper's and reqwest's own errors are recognised with their features; I/O errors always are.
    pub fn retry_transient(mut self) -> Self {
        self.policy.classifier.retried = Retried::TransientToo;
        self
    }

    /// Limits retries by a budget. Each call deposits once, and each retry withdraws.
    pub fn budget(mut self, budget: Arc<dyn Budget + Send + Sync>) -> Self {
        self.policy.budget = Some(budget);
        self
    }

    /// Teaches the layer another API's headers and body markers.
    pub fn dialect(mut self, dialect: Dialect) -> Self {
        self.policy.classifier.dialects = self.policy.classifier.dialects.with(dialect);
        self
    }

    /// Rules on each response and error ahead of the built-in rules.
    ///
    /// ```
    /// use tower_retry_after::{Answer, RetryAfterLayer, Verdict};
    ///
    /// // An API that throttles with a 400.
    /// let builder = RetryAfterLayer::builder().classify(|answer| match answer {
    ///     Answer::Response { status, body, .. } if status == 400 => match body {
    ///         None => Verdict::ReadBody,
    ///         Some(body) if body.starts_with(b"slow down") => Verdict::Throttled(None),
    ///         Some(_) => Verdict::Default,
    ///     },
    ///     _ => Verdict::Default,
    /// });
    /// ```
    pub fn classify(
        mut self,
        classify: impl Fn(Answer<'_>) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.policy.classifier.custom = Some(Arc::new(classify));
        self
    }
}

/// # Replaying
impl Builder {
    /// Declares that the server does a request with an idempotency key at most once, so that any
    /// method can be replayed after a 503 or a timeout. On the web, no key is generated without this.
    pub fn server_honours_keys(mut self) -> Self {
        self.policy.keys.support = KeySupport::Honoured;
        self
    }

    /// Sets the header that carries the idempotency key. The default is `Idempotency-Key`.
    pub fn key_header(mut self, name: impl TryInto<HeaderName>) -> Self {
        match name.try_into() {
            Ok(name) => self.policy.keys.header = name,
            Err(_) => {
                self.invalid = Some(ConfigError::new("key_header", "it is not a header name"))
            }
        }
        self
    }

    /// Sets how a generated key is written.
    pub fn key_style(mut self, style: KeyStyle) -> Self {
        self.policy.keys.style = style;
        self
    }

    /// Limits what is recorded of streamed bodies, for `each` request and in `total` for the layer.
    /// A body that goes past either is sent once. The defaults are 32 MiB and 256 MiB.
    pub fn max_recorded_bytes(mut self, each: usize, total: usize) -> Self {
        (self.policy.recording.each, self.policy.recording.total) = (each, total);
        self
    }

    /// Limits the reading of a rejected body. The defaults are 2 MiB and 1 s.
    pub fn max_drain(mut self, bytes: usize, time: Duration) -> Self {
        (self.policy.drain.bytes, self.policy.drain.time) = (bytes, time);
        self
    }
}

/// # Watching
impl Builder {
    /// Calls `hook` before each wait for a retry. [`Outcome::retry_after`] is that wait.
    pub fn on_retry(mut self, hook: impl Fn(&Outcome) + Send + Sync + 'static) -> Self {
        self.observers.on_retry = Some(Arc::new(hook));
        self
    }

    /// Turns a path into the label that events and snapshots show for it. By default they show the path
    /// with its identifiers, tokens and addresses masked, such as `/users/*/messages`.
    pub fn route_label(
        mut self,
        label: impl Fn(&str) -> Cow<'static, str> + Send + Sync + 'static,
    ) -> Self {
        self.observers.route_label = Some(Arc::new(label));
        self
    }

    /// Reports the governor's [`Stats`](crate::Stats) to the `metrics` recorder that is installed
    /// now, with `client` as a label.
    #[cfg(feature = "metrics")]
    pub fn metrics(mut self, client: impl Into<Cow<'static, str>>) -> Self {
        self.observers.metrics = Some(Arc::new(crate::observe::Metrics::register(
            client.into().into(),
        )));
        self
    }
}

impl Builder {
    /// Makes the layer.
    ///
    /// # Errors
    ///
    /// If a setting is invalid. The error names it.
    pub fn build(mut self) -> Result<RetryAfterLayer, ConfigError> {
        self.validate()?;
        ConfigError::ensure(
            self.governor.is_none() || self.settings == Settings::default(),
            "governor",
            "it brings its own limits, queue and learning, so set those on the layer that made it",
        )?;
        ConfigError::ensure(
            self.governor.is_none() || self.heritage.is_none(),
            "governor",
            "it brings its own limits, so set `restore` on the layer that made it",
        )?;
        if let Some(sharing) = self.sharing.take() {
            let problem = "it brings its own store, so set `redis` on the layer that made it";
            ConfigError::ensure(self.governor.is_none(), "governor", problem)?;
            let shared = sharing.connect(&self.settings)?;
            self.governor = Some(Governor::new(self.settings.clone(), Some(shared)));
        }
        Ok(self.finish())
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        self.invalid.clone().map_or(Ok(()), Err)?;
        self.policy.validate()?;
        self.settings.validate()
    }

    pub(crate) fn finish(self) -> RetryAfterLayer {
        let governor = (self.governor).unwrap_or_else(|| Governor::new(self.settings, None));
        self.heritage
            .into_iter()
            .for_each(|it| governor.restore(it));
        RetryAfterLayer(Arc::new(Config {
            governor,
            policy: self.policy,
            observers: self.observers,
        }))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
