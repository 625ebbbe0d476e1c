//! What the server saw.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode, Uri};

use crate::limit::{Moment, Route};

/// A request that reached the server.
#[derive(Clone)]
#[non_exhaustive]
pub struct Arrival {
    /// When it arrived, since the server was built.
    pub at: Duration,
    /// Who sent it: the peer on a port, and otherwise any `SocketAddr` in its extensions.
    pub address: Option<IpAddr>,
    /// Its method.
    pub method: Method,
    /// Its URI.
    pub uri: Uri,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its whole body.
    pub body: Bytes,
    /// The status that it was given, or `None` if that is not decided.
    pub status: Option<StatusCode>,
    /// A seeded random number in `0.0..1.0`, for failing a share of requests repeatably.
    pub roll: f64,
}

impl Arrival {
    pub(super) fn new(head: Parts, at: Duration) -> Self {
        Self {
            at,
            address: head.extensions.get().map(SocketAddr::ip),
            method: head.method,
            uri: head.uri,
            headers: head.headers,
            body: Bytes::new(),
            status: None,
            roll: 0.0,
        }
    }
}

impl fmt::Debug for Arrival {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arrival")
            .field("at", &self.at)
            .field("method", &self.method)
            .field("route", &Route::of(self.uri.path()))
            .field("status", &self.status)
            .finish_non_exhaustive()
    }
}

/// A snapshot of everything that a [`Server`](super::Server) has seen.
#[derive(Clone, Default)]
pub struct Record {
    pub(super) arrivals: Vec<Arrival>,
    /// When each arrival was worked on. Empty if it was not.
    pub(super) work: Vec<Range<Moment>>,
    pub(super) side_effects: usize,
    pub(super) side_effects_by_key: BTreeMap<String, usize>,
    pub(super) connections: usize,
}

impl Record {
    /// Every request, in order of arrival.
    pub fn arrivals(&self) -> &[Arrival] {
        &self.arrivals
    }

    /// How many requests were given a status below 400.
    pub fn accepted(&self) -> usize {
        self.statuses().filter(|status| *status < 400).count()
    }

    /// How many requests were given a status of 400 or above, by a limit or a reply.
    pub fn rejected(&self) -> usize {
        self.statuses().filter(|status| *status >= 400).count()
    }

    /// The time from each arrival to the next.
    pub fn spacing(&self) -> Vec<Duration> {
        let pairs = self.arrivals.array_windows();
        pairs.map(|[first, next]| next.at - first.at).collect()
    }

    /// The most requests that were [worked on](super::ServerBuilder::work) at once.
    pub fn peak_concurrency(&self) -> usize {
        let mut changes: Vec<_> = self
            .spans()
            .flat_map(|span| [(span.start, 1), (span.end, -1)])
            .collect();
        // An end sorts before a start at the same moment, so the two do not overlap.
        changes.sort_unstable();
        let levels = changes.iter().scan(0_usize, |level, (_, change)| {
            *level = level.saturating_add_signed(*change);
            Some(*level)
        });
        levels.max().unwrap_or(0)
    }

    /// How many were worked on at once on average, from the first start to the last end.
    pub fn mean_concurrency(&self) -> f64 {
        let first = self.spans().map(|span| span.start).min();
        let last = self.spans().map(|span| span.end).max();
        first.zip(last).map_or(0.0, |(first, last)| {
            let share =
                |span: &Range<_>| Duration::div_duration_f64(span.end - span.start, last - first);
            self.spans().map(share).sum()
        })
    }

    /// How many requests took effect: those that the limits admitted and the replies that
    /// [commit](super::Reply::commits), less the repeats of an honoured key.
    pub fn side_effects(&self) -> usize {
        self.side_effects
    }

    /// The side effects of each idempotency key that had any. Keys are without their quotes.
    pub fn side_effects_by_key(&self) -> &BTreeMap<String, usize> {
        &self.side_effects_by_key
    }

    /// How many TCP connections were accepted.
    pub fn connections(&self) -> usize {
        self.connections
    }

    fn statuses(&self) -> impl Iterator<Item = u16> {
        let statuses = self.arrivals.iter().filter_map(|arrival| arrival.status);
        statuses.map(u16::from)
    }

    fn spans(&self) -> impl Iterator<Item = &Range<Moment>> {
        self.work.iter().filter(|span| !span.is_empty())
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("arrivals", &self.arrivals.len())
            .field("accepted", &self.accepted())
            .field("rejected", &self.rejected())
            .field("side_effects", &self.side_effects)
            .field("connections", &self.connections)
            .finish_non_exhaustive()
    }
}
