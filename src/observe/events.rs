//! The `tracing` events. Only what is named here can reach a log.

use std::time::Duration;

use http::HeaderMap;
use tracing::Level;

use super::Observers;
use crate::limit::{Change, Target};
use crate::replay::Head;
use crate::signal::{self, Dialects};
use crate::{Outcome, SnapshotEntry, StopReason};

pub(crate) struct Event<'a> {
    pub(crate) request: &'a Head,
    pub(crate) route: Option<&'a str>,
    /// The headers of the last response, if we have it.
    pub(crate) headers: Option<&'a HeaderMap>,
    pub(crate) outcome: &'a Outcome,
    pub(crate) observers: &'a Observers,
    pub(crate) dialects: &'a Dialects,
}

macro_rules! emit {
    ($event:expr, $level:expr, $message:literal, $($field:tt)*) => {
        tracing::event!(
            target: "tower_retry_after",
            $level,
            method = $event.request.method(),
            origin = %origin_of($event.request.target()),
            path = &*$event.observers.route($event.route, $event.request.target().path()),
            status = $event.outcome.status.map(|status| status.as_u16()),
            attempt = $event.outcome.attempts,
            request_id = $event.headers.and_then(signal::request_id),
            wait_headers = $event.headers.map(|headers| display($event.dialects.wait_headers(headers))),
            answered_by = $event.headers.map(|headers| signal::responder(headers).role()),
            evidence = $event.headers.map(|headers| display(signal::responder(headers).evidence())),
            hint_ms = $event.outcome.hint.map(millis),
            waited_ms = millis($event.outcome.waited),
            $($field)*,
            $message
        )
    };
}

impl Event<'_> {
    /// Whether any subscriber could want the event of a plain success.
    #[inline]
    pub(crate) fn success_is_wanted() -> bool {
        Level::DEBUG <= tracing::level_filters::LevelFilter::current()
    }

    pub(crate) fn changes_are_wanted() -> bool {
        Level::INFO <= tracing::level_filters::LevelFilter::current()
    }

    /// `why` names what set the wait.
    pub(crate) fn retrying(&self, why: &'static str) {
        emit!(
            self,
            Level::INFO,
            "retrying",
            wait_ms = self.outcome.retry_after.map(millis),
            why
        );
        if let Some(hook) = &self.observers.on_retry {
            hook(self.outcome);
        }
    }

    pub(crate) fn finished(&self) {
        match self.outcome.reason {
            None => emit!(self, Level::DEBUG, "finished", why = "success"),
            Some(reason @ StopReason::NotRetryable) => {
                emit!(self, Level::DEBUG, "finished", why = reason.label())
            }
            Some(reason) => emit!(
                self,
                Level::WARN,
                "gave up",
                why = reason.label(),
                retry_after_ms = self.outcome.retry_after.map(millis),
                remedy = reason.remedy()
            ),
        }
    }
}

/// Tells of a change to a limit or a pause.
pub(crate) fn announce(change: Change, entry: &SnapshotEntry) {
    macro_rules! announce {
        ($message:literal) => {
            tracing::info!(
                target: "tower_retry_after",
                covers = entry.covers(),
                limit = (!entry.is_pause()).then(|| entry.figure()),
                basis = entry.basis().label(),
                wait_ms = entry.next_in().filter(|_| change == Change::Paused).map(millis),
                $message
            )
        };
    }
    match change {
        Change::Paused => announce!("paused"),
        Change::Learned => announce!("limit learned"),
        Change::Changed => announce!("limit changed"),
        Change::Dropped => announce!("limit dropped"),
    }
}

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

pub(crate) fn origin_of(target: Target<'_>) -> String {
    match (target.scheme, target.split_authority().1) {
        ("", host) => host.to_owned(),
        (scheme, host) => format!("{scheme}://{host}"),
    }
}
