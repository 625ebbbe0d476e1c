//! Weighs one response's headers against each other.

use std::time::{Duration, SystemTime};

use http::header::AGE;
use http::{HeaderName, StatusCode};

use super::body::names_error;
use super::date::Present;
use super::delay::until_standard_date;
use super::dialect::Role;
use super::fields::Fields;
use super::quota::Tally;
use super::text::{count, items_of, trim};
use super::{Envelope, Kind, NamedQuota, Reach, Signal, Unit, grpc, ietf};

/// What the headers seen so far have said.
pub(super) struct Weighing<'a> {
    signal: Signal,
    envelope: Envelope,
    fields: &'a Fields<'a>,
    present: Present<'a>,
    coarse_hint: Option<Duration>,
    fine_hint: Option<Duration>,
    vetoed: bool,
    quotas: Tally,
}

impl<'a> Weighing<'a> {
    pub(super) fn new(
        envelope: Envelope,
        status: StatusCode,
        fields: &'a Fields<'a>,
        clock: &'a dyn Fn() -> SystemTime,
    ) -> Self {
        Self {
            signal: Signal::from_status(status),
            envelope,
            fields,
            present: Present::new(fields.headers, clock),
            coarse_hint: None,
            fine_hint: None,
            vetoed: false,
            quotas: Tally::default(),
        }
    }

    pub(super) fn add(&mut self, name: &HeaderName, role: &Role) {
        match role {
            Role::Remaining(quota) => quota.read(self.fields, &self.present, &mut self.quotas),
            Role::Structured => ietf::read(self.fields, &self.present, &mut self.quotas),
            Role::GrpcStatus => self.add_grpc_status(),
            Role::Hint(unit) => {
                // A date has a comma of its own, so each line is first read whole.
                let hint = |text| unit.hint(text, &self.present);
                let hints = self.fields.lines(name).filter_map(|line| {
                    let date = until_standard_date(trim(line), &self.present);
                    date.or_else(|| items_of([line].into_iter()).filter_map(hint).max())
                });
                let longest = match unit {
                    Unit::Seconds => &mut self.coarse_hint,
                    Unit::Milliseconds => &mut self.fine_hint,
                };
                *longest = hints.max().max(*longest);
            }
            _ if !self.signal.is_error() => {}
            Role::ShouldRetry(invitation) => {
                for item in self.fields.items(name) {
                    self.vetoed |= item.eq_ignore_ascii_case(b"false");
                    if item.eq_ignore_ascii_case(b"true") {
                        self.signal.invitation = self.signal.invitation.max(Some(*invitation));
                    }
                }
            }
            Role::ErrorName(throttles) => {
                let is_throttle = |item| throttles.iter().any(|error| names_error(item, error));
                if self.signal.status == StatusCode::BAD_REQUEST
                    && self.fields.items(name).any(is_throttle)
                {
                    self.signal.kind = Kind::Throttled;
                }
            }
            Role::Reach(values) => {
                for (value, reach) in *values {
                    if self
                        .fields
                        .items(name)
                        .any(|it| it.eq_ignore_ascii_case(value.as_bytes()))
                    {
                        self.signal.reach = self.signal.reach.max(*reach);
                    }
                }
            }
        }
    }

    fn add_grpc_status(&mut self) {
        let Some((kind, pushback)) = grpc::read(self.fields.headers) else {
            return;
        };
        self.vetoed |= kind == Kind::Vetoed;
        self.fine_hint = self.fine_hint.max(pushback);
        // Any other status is a proxy's, and means what it does in HTTP.
        if self.signal.status == StatusCode::OK {
            self.signal.kind = kind;
        }
    }

    /// `hinted` lists the statuses that a hint makes a throttle.
    pub(super) fn finish(
        mut self,
        hinted: &[(StatusCode, Reach)],
        quotas: &mut Vec<NamedQuota>,
    ) -> Signal {
        if self.is_from_cache() {
            (self.quotas, self.envelope) = (Tally::default(), Envelope::Http);
        }
        *quotas = self.quotas.all;
        let mut hint = self.fine_hint.or(self.coarse_hint);
        if !self.signal.is_error() && self.signal.kind == Kind::Answered {
            // On a 202 or a redirect, `Retry-After` is about that one resource, not about load.
            hint = hint.filter(|_| self.envelope == Envelope::GraphQl);
            self.quotas.reset = self.quotas.reset.max(hint);
        }
        if hint.is_some()
            && let Some((_, reach)) = hinted.iter().find(|(it, _)| *it == self.signal.status)
        {
            (self.signal.kind, self.signal.reach) =
                (Kind::Throttled, self.signal.reach.max(*reach));
        }
        let throttled = self.signal.kind == Kind::Throttled
            || (self.signal.status == StatusCode::FORBIDDEN
                && (hint.is_some() || self.quotas.spent));
        let kind = if self.vetoed {
            Kind::Vetoed
        } else if throttled && self.quotas.exhausted && hint.is_none() {
            Kind::QuotaExhausted
        } else if throttled {
            Kind::Throttled
        } else if self.signal.invitation.is_some() {
            Kind::Unavailable
        } else {
            self.signal.kind
        };
        Signal {
            kind,
            presumed: throttled && self.signal.kind != Kind::Throttled && hint.is_none(),
            hint,
            reset: self.quotas.reset,
            quota: self.quotas.tightest,
            ..self.signal
        }
    }

    /// A cached response reports a quota as it once was, and perhaps someone else's.
    fn is_from_cache(&self) -> bool {
        let age = self.fields.lines(&AGE).next();
        age.and_then(|age| count(age.trim_ascii())) > Some(0)
    }
}
