//! The IETF `RateLimit` field: a dictionary in draft 7, and a list of named quotas since.
//!
//! A strict structured-field parser would discard the whole field for one slip, such as a capital
//! letter or a space before a semicolon, and the retry would then be early.

use http::HeaderName;

use super::date::Present;
use super::fields::Fields;
use super::quota::{Counts, NamedQuota, Tally};
use super::text::{count, split_once, strip_prefix, trim};
use super::{Quota, Unit};

pub(super) static RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
pub(super) static POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");

/// Each quota is looked up among the policies, so a bound on them keeps the time linear.
const MAX_POLICIES: usize = 8;

pub(super) fn read(lines: &Fields<'_>, present: &Present<'_>, tally: &mut Tally) {
    let mut policies = [None; MAX_POLICIES];
    for (slot, member) in policies.iter_mut().zip(members(lines, &POLICY)) {
        *slot = Some(Policy::parse(member));
    }
    let mut add = |fields: Values<'_>, policy: Option<&Policy<'_>>| {
        if let Some(remaining) = count(fields.remaining) {
            let quota = Quota {
                limit: policy.map_or_else(|| count(fields.limit), |policy| policy.limit),
                remaining,
                reset: Unit::Seconds.reset(fields.reset, present),
            };
            let counts = policy.map_or(Counts::Requests, |it| it.counts);
            tally.add(NamedQuota::new(fields.name, quota, counts));
        }
    };

    let mut dictionary = Values::default();
    for member in members(lines, &RATELIMIT) {
        let mut item = Values::default();
        for (key, value) in parameters(member) {
            match key {
                [b'r' | b'R' | b'a' | b'A'] => item.remaining = value,
                [b't' | b'T' | b'w' | b'W'] => item.reset = value,
                _ if value.is_empty() && item.name.is_empty() => item.name = key,
                _ if key.eq_ignore_ascii_case(b"limit") => dictionary.limit = value,
                _ if key.eq_ignore_ascii_case(b"reset") => dictionary.reset = value,
                _ if key.eq_ignore_ascii_case(b"remaining") => dictionary.remaining = value,
                _ => {}
            }
        }
        let mut policies = policies.iter().flatten();
        add(item, policies.find(|policy| policy.name == item.name));
        // A gateway and the origin may each have sent a dictionary.
        if ![dictionary.remaining, dictionary.reset, dictionary.limit].contains(&&[][..]) {
            add(std::mem::take(&mut dictionary), None);
        }
    }
    add(dictionary, None);
}

/// The text of one quota's values, empty where absent.
#[derive(Clone, Copy, Default)]
struct Values<'a> {
    name: &'a [u8],
    limit: &'a [u8],
    remaining: &'a [u8],
    reset: &'a [u8],
}

#[derive(Clone, Copy)]
struct Policy<'a> {
    name: &'a [u8],
    limit: Option<u64>,
    counts: Counts,
}

impl<'a> Policy<'a> {
    fn parse(member: &'a [u8]) -> Self {
        let mut parameters = parameters(member);
        let mut policy = Self {
            name: parameters.next().unwrap_or_default().0,
            limit: None,
            counts: Counts::Requests,
        };
        for (key, value) in parameters {
            if key.eq_ignore_ascii_case(b"q") {
                policy.limit = count(value);
            } else if key.eq_ignore_ascii_case(b"qu") && strip_prefix(value, "request").is_none() {
                policy.counts = Counts::Cost;
            }
        }
        policy
    }
}

fn members<'a>(fields: &'a Fields<'_>, name: &'a HeaderName) -> impl Iterator<Item = &'a [u8]> {
    fields
        .lines(name)
        .flat_map(|line| split_unquoted(line, b','))
}

/// A member's `key=value` pairs. Its name comes as a key with an empty value.
fn parameters(member: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    split_unquoted(member, b';').map(|part| match split_once(part, b'=') {
        Some((key, value)) if !key.contains(&b'"') => (trim(key), trim(value)),
        _ => (trim(part), &[][..]),
    })
}

fn split_unquoted(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let (mut quoted, mut escaped) = (false, false);
    text.split(move |&byte| {
        quoted ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        byte == separator && !quoted
    })
}
