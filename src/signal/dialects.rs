use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use http::header::AGE;
use http::{HeaderMap, HeaderName, StatusCode};

use super::body::{self, BodyRule};
use super::coding::{Coding, PREFIX_BYTES};
use super::dialect::Role;
use super::evidence::Listing;
use super::fields::{Fields, KnownHeaders};
use super::weighing::Weighing;
use super::{Dialect, Envelope, NamedQuota, Portion, Reach, Signal, graphql, grpc, ietf, vendors};

/// A table of [`Dialect`]s, all of which are tried on every response. Clones are cheap.
///
/// The default holds the standard headers and those of well-known APIs.
#[derive(Clone)]
pub struct Dialects(Arc<Table>);

#[derive(Clone)]
struct Table {
    headers: KnownHeaders,
    body: Vec<BodyRule>,
    hinted: Vec<(StatusCode, Reach)>,
}

impl Dialects {
    pub(super) fn built_in() -> &'static Self {
        static BUILT_IN: LazyLock<Dialects> = LazyLock::new(|| {
            let mut headers = KnownHeaders::default();
            headers.entry(&AGE);
            headers.entry(&ietf::POLICY);
            let empty = Dialects(Arc::new(Table {
                headers,
                body: Vec::new(),
                hinted: Vec::new(),
            }));
            vendors::all().into_iter().fold(empty, Dialects::with)
        });
        &BUILT_IN
    }

    /// Adds a dialect. Where it names a hint, should-retry or remaining header that the table
    /// already has, its reading replaces the old one.
    #[must_use]
    pub fn with(mut self, dialect: Dialect) -> Self {
        let table = Arc::make_mut(&mut self.0);
        for (name, role) in dialect.headers {
            if let Role::Remaining(quota) = &role {
                for member in quota.all_names() {
                    table.headers.entry(member);
                }
            }
            *table.headers.entry(&name) = Some(role);
        }
        table.body.extend(dialect.body);
        table.hinted.extend(dialect.hinted);
        self
    }

    /// Reads a response's head, as [`Signal::parse`] does.
    pub fn parse(&self, status: StatusCode, headers: &HeaderMap, now: SystemTime) -> Signal {
        self.read(Envelope::Http, status, headers, || now, &mut Vec::new())
    }

    /// Adds what the start of an error's JSON body says. It may be cut short anywhere.
    ///
    /// The body can lengthen the wait, but never shortens it, unless the request is
    /// [`TooLarge`](super::Kind::TooLarge) for any wait to help. A 200 or a 400 whose body is a
    /// whole GraphQL answer, with no data and only throttling errors, becomes a throttle.
    #[must_use]
    pub fn refine(&self, signal: Signal, body_prefix: &[u8]) -> Signal {
        body::refine(&self.0.body, signal, body_prefix, Portion::Whole)
    }

    /// Like `refine`, for a body as it was sent with `headers`.
    pub(crate) fn read_body(
        &self,
        signal: Signal,
        headers: &HeaderMap,
        sent: &[u8],
        seen: Portion,
    ) -> Signal {
        let Some(coding) = Coding::of(headers) else {
            return signal;
        };
        match coding.decode(sent, PREFIX_BYTES) {
            (plain, Portion::Whole) => body::refine(&self.0.body, signal, &plain, seen),
            (plain, part) => body::refine(&self.0.body, signal, &plain, part),
        }
    }

    /// Like `parse`, but calls `now` only if a date needs it. It puts every quota in `quotas`.
    #[inline]
    pub(crate) fn read(
        &self,
        envelope: Envelope,
        status: StatusCode,
        headers: &HeaderMap,
        now: impl Fn() -> SystemTime,
        quotas: &mut Vec<NamedQuota>,
    ) -> Signal {
        match self.0.headers.among(headers) {
            Some(fields) => self.weigh(envelope, status, &fields, &now, quotas),
            None => Signal::from_status(status),
        }
    }

    fn weigh(
        &self,
        envelope: Envelope,
        status: StatusCode,
        fields: &Fields<'_>,
        now: &dyn Fn() -> SystemTime,
        quotas: &mut Vec<NamedQuota>,
    ) -> Signal {
        let mut weighing = Weighing::new(envelope, status, fields, now);
        fields
            .roles()
            .for_each(|(name, role)| weighing.add(name, role));
        weighing.finish(&self.0.hinted, quotas)
    }

    /// The headers present that have a role.
    pub(super) fn roles<'a>(
        &'a self,
        headers: &'a HeaderMap,
    ) -> impl Iterator<Item = (&'a HeaderName, &'a Role)> {
        headers
            .keys()
            .filter_map(|name| Some((name, self.0.headers.get(name)?.as_ref()?)))
    }

    /// Whether [`refine`](Self::refine) could learn anything from this response's body.
    #[inline]
    pub(crate) fn wants_body(
        &self,
        envelope: Envelope,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> bool {
        let may_tell = match status {
            StatusCode::TOO_MANY_REQUESTS => true,
            StatusCode::BAD_REQUEST => body::is_json(headers) || body::is_xml(headers),
            StatusCode::FORBIDDEN | StatusCode::PAYLOAD_TOO_LARGE => body::is_json(headers),
            _ => envelope == Envelope::GraphQl && graphql::may_be_short_json(headers),
        };
        may_tell && Coding::of(headers).is_some()
    }

    /// The hint, veto and quota headers present, fit for a log.
    pub(crate) fn wait_headers<'a>(&'a self, headers: &'a HeaderMap) -> impl fmt::Display + 'a {
        Listing::new(headers, |name| {
            let mut roles = self.0.headers.roles();
            self.0.headers.get(name).is_some_and(Option::is_some)
                || *name == ietf::POLICY
                || *name == grpc::PUSHBACK
                || roles.any(|role| matches!(role, Role::Remaining(quota) if quota.names().any(|it| it == name)))
        })
    }
}

impl Default for Dialects {
    fn default() -> Self {
        Self::built_in().clone()
    }
}

impl fmt::Debug for Dialects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dialects")
            .field("headers", &self.0.headers.roles().count())
            .field("body_markers", &self.0.body.len())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http::HeaderValue;
    use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};

    use super::*;

    #[test]
    fn a_relative_hint_does_not_read_the_clock() {
        let headers = HeaderMap::from_iter([(RETRY_AFTER, HeaderValue::from(5))]);
        let status = StatusCode::TOO_MANY_REQUESTS;
        let signal = Dialects::default().read(
            Envelope::Http,
            status,
            &headers,
            || unreachable!(),
            &mut Vec::new(),
        );
        assert_eq!(signal.wait(), Some(Duration::from_secs(5)));
    }

    #[test]
    fn a_standard_date_is_read_whole() {
        // Only the parser of standard dates takes a year of two digits to be as late as 2069.
        let headers = HeaderMap::from_iter([(
            RETRY_AFTER,
            HeaderValue::from_static("Tuesday, 01-Jan-69 00:00:00 GMT"),
        )]);
        let signal = Signal::parse(
            StatusCode::TOO_MANY_REQUESTS,
            &headers,
            SystemTime::UNIX_EPOCH,
        );
        assert_eq!(signal.wait(), Some(Duration::from_secs(3_124_224_000)));
    }

    #[test]
    fn a_body_is_wanted_only_where_it_can_tell_something() {
        for (status, name, value, wanted) in [
            (429, CONTENT_TYPE, "text/plain", true),
            (429, CONTENT_ENCODING, "Identity", true),
            (429, CONTENT_ENCODING, "gzip", true),
            (429, CONTENT_ENCODING, "br", false),
            (429, CONTENT_ENCODING, "gzip, gzip", false),
            (400, CONTENT_TYPE, "application/x-amz-json-1.1", true),
            (400, CONTENT_TYPE, "text/plain", false),
            (403, CONTENT_TYPE, "application/problem+JSON; a=b", true),
            (403, CONTENT_TYPE, "text/html", false),
            (200, CONTENT_TYPE, "application/json", false),
        ] {
            let headers = HeaderMap::from_iter([(name, HeaderValue::from_static(value))]);
            let status = StatusCode::from_u16(status).unwrap();
            let wants = Dialects::default().wants_body(Envelope::Http, status, &headers);
            assert_eq!(wants, wanted, "{status} {value}");
        }
    }
}
