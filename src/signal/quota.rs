//! Quotas, and the families of headers that report them.

use std::cmp::Reverse;
use std::time::Duration;

use http::HeaderName;
use xxhash_rust::xxh3::xxh3_64;

use super::Unit;
use super::date::Present;
use super::fields::Fields;
use super::text::{count, split_once, strip_prefix, trim};

/// No more of one response's quotas than this are followed.
const MOST_QUOTAS: usize = 8;

/// An allowance of requests, as the server reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// How many requests it allows in all.
    pub limit: Option<u64>,
    /// How many are left.
    pub remaining: u64,
    /// The time until it is restored.
    pub reset: Option<Duration>,
}

/// What a quota counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Counts {
    Requests,
    /// Tokens, bytes or points, which say nothing about how many requests are left.
    Cost,
}

/// How much of an account a quota is known to leave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Coverage {
    /// It may cover everything.
    Account,
    /// It covers some routes.
    Routes,
    /// Each object, such as a channel, has one to itself.
    Object,
}

/// What a quota's reset counts down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reset {
    Unknown,
    /// When it will be full again. It fills evenly until then.
    Full,
    /// A Unix time that was rounded up to a second, and is measured from a `Date` that was rounded down.
    Coarse,
}

/// One of a response's quotas, with what tells it from the others.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NamedQuota {
    /// A hash of the headers that report it, and of any name that the server gives it.
    pub(crate) name: u64,
    pub(crate) quota: Quota,
    pub(crate) counts: Counts,
    pub(crate) coverage: Coverage,
    pub(crate) reset: Reset,
}

impl NamedQuota {
    pub(super) fn new(name: &[u8], quota: Quota, counts: Counts) -> Self {
        let (coverage, reset) = (Coverage::Account, Reset::Unknown);
        Self {
            name: xxh3_64(name),
            quota,
            counts,
            coverage,
            reset,
        }
    }
}

/// The headers that together report one quota. See [`Dialect`](super::Dialect) for an example.
#[derive(Clone, Debug)]
#[must_use]
pub struct QuotaHeaders {
    pub(super) remaining: HeaderName,
    limit: Option<HeaderName>,
    resets: Vec<(HeaderName, Unit)>,
    counts: Counts,
    lasting: bool,
    named_by: Vec<(HeaderName, Coverage)>,
    reset: Reset,
}

impl QuotaHeaders {
    /// A quota of requests. The header holds how many are left, or `used/limit`.
    pub fn requests(remaining: HeaderName) -> Self {
        Self {
            remaining,
            limit: None,
            resets: Vec::new(),
            counts: Counts::Requests,
            lasting: false,
            named_by: Vec::new(),
            reset: Reset::Unknown,
        }
    }

    /// A quota of tokens, bytes or points.
    pub fn cost(remaining: HeaderName) -> Self {
        Self {
            counts: Counts::Cost,
            ..Self::requests(remaining)
        }
    }

    /// The header that holds the size of the quota.
    pub fn limit(mut self, name: HeaderName) -> Self {
        self.limit = Some(name);
        self
    }

    /// A header that says when the quota is restored. Of several, the first one present is read.
    pub fn reset(mut self, name: HeaderName, unit: Unit) -> Self {
        self.resets.push((name, unit));
        self
    }

    /// Marks a quota that is not worth waiting for, such as a daily one.
    ///
    /// A throttle that finds it spent, and gives neither its reset nor a hint, is
    /// [`QuotaExhausted`](super::Kind::QuotaExhausted).
    pub fn lasting(mut self) -> Self {
        self.lasting = true;
        self
    }

    /// A header that says which of several such quotas this is.
    pub(super) fn named_by(mut self, name: HeaderName, coverage: Coverage) -> Self {
        self.named_by.push((name, coverage));
        self
    }

    pub(super) fn resets_when_full(mut self) -> Self {
        self.reset = Reset::Full;
        self
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &HeaderName> {
        let resets = self.resets.iter().map(|(name, _)| name);
        self.limit.iter().chain([&self.remaining]).chain(resets)
    }

    /// Those, and the headers that name it.
    pub(super) fn all_names(&self) -> impl Iterator<Item = &HeaderName> {
        self.names()
            .chain(self.named_by.iter().map(|(name, _)| name))
    }

    /// Lists are paired by position: `0, 900` with `1, 86400` is two quotas, not a day's wait.
    pub(super) fn read(&self, fields: &Fields<'_>, present: &Present<'_>, tally: &mut Tally) {
        let label = self
            .named_by
            .iter()
            .find_map(|(name, coverage)| Some((xxh3_64(fields.items(name).next()?), *coverage)));
        let (mut label, coverage) = label.unwrap_or((0, Coverage::Account));
        let is_unix_seconds = |it: &[u8]| it.len() == 10 && it.iter().all(u8::is_ascii_digit);
        let mut limits = self.limit.as_ref().map(|name| fields.items(name));
        let mut kind = self.reset;
        let mut resets = self.resets.iter().find_map(|(name, unit)| {
            let mut items = fields.items(name).peekable();
            if is_unix_seconds(items.peek()?) {
                kind = Reset::Coarse;
            }
            let mut resets = items
                .filter_map(|item| unit.reset(item, present))
                .peekable();
            resets.peek().is_some().then_some(resets)
        });
        let mut windows = resets.is_none().then(|| windows(fields, &self.remaining));
        let mut reset = None;
        let mut counts = fields.items(&self.remaining).peekable();
        while let Some(item) = counts.next() {
            let limit = limits.as_mut().and_then(Iterator::next).and_then(count);
            if let Some(resets) = &mut resets {
                let is_last = counts.peek().is_none();
                reset = if is_last { resets.max() } else { resets.next() }.or(reset);
            }
            let window = windows.as_mut().and_then(Iterator::next).flatten();
            let Some((remaining, limit)) = remaining_and_limit(item, limit) else {
                continue;
            };
            // A spent quota is back after one whole window at the latest.
            let reset = reset.or(window.filter(|_| remaining == 0));
            let quota = Quota {
                limit,
                remaining,
                reset,
            };
            let mut named = NamedQuota::new(self.remaining.as_ref(), quota, self.counts);
            label = label.wrapping_add(1);
            (named.name, named.coverage, named.reset) = (named.name ^ label, coverage, kind);
            tally.add(named);
            tally.exhausted |= self.lasting && quota.is_spent() && reset.is_none();
        }
    }
}

/// For each of a header's [`items`], the length of the window in its `;w=` parameter.
fn windows<'a>(
    fields: &'a Fields<'_>,
    name: &'a HeaderName,
) -> impl Iterator<Item = Option<Duration>> {
    let items = fields
        .lines(name)
        .flat_map(|line| line.split(|byte| *byte == b','));
    items.map(|item| {
        let mut parameters = item.split(|byte| *byte == b';');
        parameters.find_map(|it| Unit::Seconds.relative(trim(strip_prefix(trim(it), "w=")?)))
    })
}

fn remaining_and_limit(item: &[u8], limit: Option<u64>) -> Option<(u64, Option<u64>)> {
    let Some((used, limit)) = split_once(item, b'/') else {
        return Some((count(item)?, limit));
    };
    let limit = count(trim(limit))?;
    Some((limit.saturating_sub(count(trim(used))?), Some(limit)))
}

impl Quota {
    /// A limit of zero means "unlimited" to some APIs and "no access" to others. Neither is a
    /// reason to wait.
    fn is_in_force(&self) -> bool {
        self.limit != Some(0)
    }

    fn is_spent(&self) -> bool {
        self.remaining == 0 && self.is_in_force()
    }
}

/// What all the quotas in one response come to.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) all: Vec<NamedQuota>,
    /// The quota of requests with the fewest left.
    pub(super) tightest: Option<Quota>,
    pub(super) spent: bool,
    /// The latest reset of any spent quota.
    pub(super) reset: Option<Duration>,
    /// A lasting quota is spent, with no word of when it returns.
    pub(super) exhausted: bool,
}

impl Tally {
    pub(super) fn add(&mut self, named: NamedQuota) {
        let NamedQuota { quota, counts, .. } = named;
        if quota.is_in_force() && self.all.len() < MOST_QUOTAS {
            self.all.push(named);
        }
        if quota.is_spent() {
            self.spent = true;
            self.reset = self.reset.max(quota.reset);
        }
        let slack = |quota: Quota| (quota.remaining, Reverse(quota.reset), Reverse(quota.limit));
        if counts == Counts::Requests
            && quota.is_in_force()
            && self.tightest.is_none_or(|old| slack(quota) < slack(old))
        {
            self.tightest = Some(quota);
        }
    }
}
