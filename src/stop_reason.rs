use std::fmt;

/// Declares the reasons, each with its label, its meaning and what would have helped.
macro_rules! stop_reasons {
    ($($reason:ident, $label:literal, $meaning:literal, $remedy:expr;)*) => {
        /// Why a call ended without a success.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum StopReason {
            $(#[doc = concat!("Stopped because ", $meaning, ".")] $reason,)*
        }

        impl StopReason {
            pub(crate) const ALL: &[Self] = &[$(Self::$reason),*];

            /// A short name in snake case, for logs and metrics.
            pub fn label(&self) -> &'static str {
                match self { $(Self::$reason => $label,)* }
            }

            /// The setting that would have let the call go on, if there is one.
            pub fn remedy(&self) -> Option<&'static str> {
                match self { $(Self::$reason => $remedy,)* }
            }
        }

        impl fmt::Display for StopReason {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$reason => $meaning,)* })
            }
        }
    };
}

stop_reasons! {
    RetriesExhausted, "retries_exhausted", "no retries were left", Some("raise `max_retries`");
    Deadline, "deadline", "the deadline passed, or was certain to", Some("raise `deadline`");
    QueueFull, "queue_full", "the queue was full", Some("raise `max_queue`, or make fewer calls at once");
    WouldWait, "would_wait", "it would have had to wait", Some("do not set `fail_fast`");
    CostTooHigh, "cost_too_high", "its cost is more than a limit ever allows",
        Some("lower its `cost`, or raise the `rate_of` that unit");
    UnsafeToReplay, "unsafe_to_replay", "the last attempt may have had its effect",
        Some("give it an idempotency key, or set `server_honours_keys` if that is true");
    ReplayForbidden, "replay_forbidden", "it was marked never to be replayed", Some("do not set `Replay::Never`");
    BodyNotReplayable, "body_not_replayable", "its body could not be sent again",
        Some("raise `max_recorded_bytes`, or give it a `body_factory`");
    BudgetExhausted, "budget_exhausted", "the retry budget was spent", Some("raise the `budget`");
    QuotaExhausted, "quota_exhausted", "a quota is spent that waiting will not restore", None;
    StoreUnavailable, "store_unavailable", "the store that holds the shared limits could not be reached",
        Some("do not set `fail_when_unavailable`");
    Vetoed, "vetoed", "the server said not to retry", None;
    NotRetryable, "not_retryable", "the failure is not of a kind that is retried", None;
    WrongBodyFactory, "wrong_body_factory", "its `body_factory` makes another type than its body",
        Some("return the request's own body type from the `body_factory`");
    Closed, "closed", "the governor was closed", None;
}
