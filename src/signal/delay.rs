//! Turns a number, a duration or a date into a time to wait.

use std::time::Duration;

use super::date::{self, Present};
use super::text::{decimal, leading_decimal, split_while, strip_prefix, trim};

const YEAR: Duration = Duration::from_hours(366 * 24);

/// September 2001 as an instant, 31 years as a wait. Smaller numbers are never timestamps.
const EARLIEST_TIMESTAMP: Duration = Duration::from_secs(1_000_000_000);

/// Anything longer, about 584 years, is reported as `Duration::MAX`.
const LONGEST_WAIT: Duration = Duration::from_nanos(u64::MAX);

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// The units of a duration such as `6m0s`. jiff's parser for these is strict about case, and fails
/// on huge values, where we must saturate.
const SUFFIXES: [(Duration, &[&str]); 7] = [
    (
        Duration::from_secs(1),
        &["s", "sec", "secs", "second", "seconds"],
    ),
    (
        Duration::from_millis(1),
        &["ms", "millis", "millisecond", "milliseconds"],
    ),
    (
        Duration::from_mins(1),
        &["m", "min", "mins", "minute", "minutes"],
    ),
    (
        Duration::from_hours(1),
        &["h", "hr", "hrs", "hour", "hours"],
    ),
    (Duration::from_hours(24), &["d", "day", "days"]),
    (Duration::from_micros(1), &["us", "µs"]),
    (Duration::from_nanos(1), &["ns"]),
];

/// What a bare number counts.
///
/// Whatever the unit, a duration such as `1m30s` is read as written. In a header, so are a date
/// and a Unix timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Unit {
    /// Seconds, whole or fractional.
    Seconds,
    /// Milliseconds, whole or fractional.
    Milliseconds,
}

impl Unit {
    /// Reads a wait that the server asks for. A number is a timestamp only if it is within a year
    /// of the present, so that an absurd wait is not mistaken for one that is over.
    pub(super) fn hint(self, text: &[u8], present: &Present<'_>) -> Option<Duration> {
        self.wait(text, present, YEAR)
    }

    /// Reads when a quota resets. Timestamps are usual here, so one of any age has passed.
    pub(super) fn reset(self, text: &[u8], present: &Present<'_>) -> Option<Duration> {
        self.wait(text, present, Duration::MAX)
    }

    /// Reads a wait that needs no clock.
    pub(super) fn relative(self, text: &[u8]) -> Option<Duration> {
        self.number(text).or_else(|| duration(text)).map(saturate)
    }

    fn wait(self, text: &[u8], present: &Present<'_>, max_age: Duration) -> Option<Duration> {
        let wait = match self.number(text) {
            Some(number) if number < EARLIEST_TIMESTAMP => number,
            Some(number) => until_timestamp(number, present.instant(), max_age).unwrap_or(number),
            None => duration(text)
                .or_else(|| Some(date::parse(text)?.saturating_sub(present.instant())))?,
        };
        Some(saturate(wait))
    }

    fn number(self, text: &[u8]) -> Option<Duration> {
        decimal(text).map(|number| match self {
            Self::Seconds => number,
            Self::Milliseconds => times(number, Duration::from_millis(1)),
        })
    }
}

/// The time until a date in one of HTTP's three forms.
pub(super) fn until_standard_date(text: &[u8], present: &Present<'_>) -> Option<Duration> {
    Some(saturate(
        date::standard(text)?.saturating_sub(present.instant()),
    ))
}

/// The time until `number`, if it is a plausible Unix time in seconds or a finer unit.
fn until_timestamp(number: Duration, now: Duration, max_age: Duration) -> Option<Duration> {
    let plausible = now.saturating_sub(max_age).max(EARLIEST_TIMESTAMP)..=now.saturating_add(YEAR);
    [1, 1_000, 1_000_000, 1_000_000_000]
        .into_iter()
        .map(|per_second| number / per_second)
        .find(|instant| plausible.contains(instant))
        .map(|instant| instant.saturating_sub(now))
}

/// Reads `240ms`, `1m30.5s`, `5 seconds` or `PT5S`.
fn duration(text: &[u8]) -> Option<Duration> {
    let mut text = strip_prefix(text, "PT").unwrap_or(text);
    let mut total = Duration::ZERO;
    loop {
        let (number, rest) = leading_decimal(text)?;
        let (suffix, rest) = split_while(trim(rest), |byte| {
            byte.is_ascii_alphabetic() || !byte.is_ascii()
        });
        let is_suffix = |name: &&str| suffix.eq_ignore_ascii_case(name.as_bytes());
        let (unit, _) = SUFFIXES
            .iter()
            .find(|(_, names)| names.iter().any(is_suffix))?;
        total = total.saturating_add(times(number, *unit));
        text = trim(rest);
        if text.is_empty() {
            return Some(total);
        }
    }
}

/// Multiplies `unit` by the seconds in `number`, rounding up.
fn times(number: Duration, unit: Duration) -> Duration {
    let product = number.as_nanos().saturating_mul(unit.as_nanos());
    u64::try_from(product.div_ceil(NANOS_PER_SECOND)).map_or(Duration::MAX, Duration::from_nanos)
}

fn saturate(wait: Duration) -> Duration {
    if wait < LONGEST_WAIT {
        wait
    } else {
        Duration::MAX
    }
}
