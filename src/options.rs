use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::limit::{Cost, Patience};
use crate::replay::BodyFactory;
use crate::{Priority, ReplayBody, Scope, Unit, Wait};

type WaitHook = dyn Fn(Wait) + Send + Sync;

/// Whether a request may be sent again, whatever its method says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Replay {
    /// Repeating it does no harm, as with a search that is sent by POST.
    Safe,
    /// Send it at most once, even if it is refused.
    Never,
}

/// Settings for one request, which outrank the layer's.
///
/// Put them in the request's extensions, or pass them to reqwest-middleware's `with_extension` or
/// to [`RetryAfter::call_with`](crate::RetryAfter::call_with).
///
/// ```
/// use std::time::Duration;
/// use tower_retry_after::{Replay, RequestOptions, Unit};
///
/// let options = RequestOptions::new()
///     .deadline(Duration::from_mins(10))
///     .replay(Replay::Safe)
///     .cost(Unit::TOKENS, 1200);
/// let request = http::Request::post("/v1/embeddings").extension(options).body(String::new())?;
/// # Ok::<(), http::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct RequestOptions(Option<Arc<Overrides>>);

#[derive(Clone)]
pub(crate) struct Overrides {
    pub(crate) deadline: Option<Duration>,
    pub(crate) max_retries: Option<u32>,
    pub(crate) scope: Option<Scope>,
    pub(crate) replay: Option<Replay>,
    pub(crate) patience: Patience,
    pub(crate) priority: Priority,
    pub(crate) cost: Cost,
    pub(crate) route: Option<Cow<'static, str>>,
    pub(crate) body_factory: Option<BodyFactory>,
    pub(crate) on_wait: Option<Arc<WaitHook>>,
}

static NO_OVERRIDES: Overrides = Overrides {
    deadline: None,
    max_retries: None,
    scope: None,
    replay: None,
    patience: Patience::Wait,
    priority: Priority::Normal,
    cost: Cost::USUAL,
    route: None,
    body_factory: None,
    on_wait: None,
};

impl RequestOptions {
    /// Options that change nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the time that the whole call may take.
    pub fn deadline(self, deadline: Duration) -> Self {
        self.with(|options| options.deadline = Some(deadline))
    }

    /// Sets how many attempts may follow the first.
    pub fn max_retries(self, retries: u32) -> Self {
        self.with(|options| options.max_retries = Some(retries))
    }

    /// Puts the request in `scope`.
    pub fn scope(self, scope: Scope) -> Self {
        self.with(|options| options.scope = Some(scope))
    }

    /// Says whether the request may be sent again.
    pub fn replay(self, replay: Replay) -> Self {
        self.with(|options| options.replay = Some(replay))
    }

    /// Sets the call's place in line: ahead of all that have a lower priority.
    pub fn priority(self, priority: Priority) -> Self {
        self.with(|options| options.priority = priority)
    }

    /// Stops with [`WouldWait`](crate::StopReason::WouldWait) rather than queue or back off.
    pub fn fail_fast(self) -> Self {
        self.with(|options| options.patience = Patience::FailFast)
    }

    /// Calls `hook` when the call begins to wait for more than a moment, and again whenever the reason
    /// or the expected end changes. It runs in the call's own task, so it must not block.
    ///
    /// ```
    /// # use tower_retry_after::RequestOptions;
    /// // Prints "rate limited, resuming in 40 s".
    /// let options = RequestOptions::new().on_wait(|wait| eprintln!("{wait}"));
    /// ```
    pub fn on_wait(self, hook: impl Fn(Wait) + Send + Sync + 'static) -> Self {
        self.with(|options| options.on_wait = Some(Arc::new(hook)))
    }

    /// Says how much of `unit` each attempt spends. The response then carries a
    /// [`Charge`](crate::Charge), with which to correct an estimate.
    pub fn cost(self, unit: Unit, amount: u32) -> Self {
        self.with(|options| options.cost.set(unit, amount))
    }

    /// Names the route in events and snapshots, in place of the path.
    pub fn route(self, label: impl Into<Cow<'static, str>>) -> Self {
        self.with(|options| options.route = Some(label.into()))
    }

    /// Makes a streamed body anew for each retry, so that a large file need not be recorded.
    ///
    /// It must make the same bytes each time, in the request's own body type. With a factory of
    /// another type, the call stops with [`WrongBodyFactory`](crate::StopReason::WrongBodyFactory).
    pub fn body_factory<B: ReplayBody>(self, make: impl Fn() -> B + Send + Sync + 'static) -> Self {
        self.with(|options| options.body_factory = Some(BodyFactory::new(make)))
    }

    fn with(mut self, change: impl FnOnce(&mut Overrides)) -> Self {
        change(Arc::make_mut(
            self.0.get_or_insert_with(|| Arc::new(NO_OVERRIDES.clone())),
        ));
        self
    }

    #[inline]
    pub(crate) fn get(&self) -> &Overrides {
        self.0.as_deref().unwrap_or(&NO_OVERRIDES)
    }
}

impl fmt::Debug for RequestOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = self.get();
        f.debug_struct("RequestOptions")
            .field("deadline", &options.deadline)
            .field("max_retries", &options.max_retries)
            .field("replay", &options.replay)
            .field("patience", &options.patience)
            .field("priority", &options.priority)
            .field("cost", &options.cost)
            .finish_non_exhaustive()
    }
}
