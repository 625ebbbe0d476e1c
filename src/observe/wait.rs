use std::fmt;
use std::time::Duration;

use crate::Basis;

/// Why a call is waiting, and for how long, as [`on_wait`](crate::RequestOptions::on_wait) is told it.
///
/// Its `Display` reads like `rate limited, resuming in 40 s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// What holds the call.
    pub reason: WaitReason,
    /// About how long it has still to wait, if time alone decides that.
    pub remaining: Option<Duration>,
}

/// What holds a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WaitReason {
    /// It was rejected, and the server said how long to wait.
    Hint,
    /// It failed with no hint, and is backing off.
    Backoff,
    /// The server has rejected other calls like it.
    Pause,
    /// A limit has no room for it yet.
    Limit(Basis),
    /// Other calls are ahead of it.
    Queue,
    /// The inner service is not ready.
    InnerService,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.reason {
            WaitReason::Hint | WaitReason::Pause | WaitReason::Limit(_) => "rate limited",
            WaitReason::Backoff => "backing off",
            WaitReason::Queue => "queued",
            WaitReason::InnerService => "waiting for the client",
        })?;
        (self.remaining).map_or(Ok(()), |it| write!(f, ", resuming in {}", Rounded(it)))
    }
}

/// A time as people say it.
pub(super) struct Rounded(pub(super) Duration);

impl fmt::Display for Rounded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs_f64() {
            seconds @ ..0.9995 => write!(f, "{:.0} ms", seconds * 1e3),
            seconds @ ..9.95 => write!(f, "{} s", (seconds * 10.0).round() / 10.0),
            seconds @ ..180.0 => write!(f, "{seconds:.0} s"),
            seconds @ ..10_800.0 => write!(f, "{:.0} min", seconds / 60.0),
            seconds => write!(f, "{:.0} h", seconds / 3600.0),
        }
    }
}
