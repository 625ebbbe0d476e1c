//! Dates as servers write them. An instant is the time since the Unix epoch.

use std::cell::OnceCell;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;
use http::header::DATE;
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::text::{count, split_while, strip_prefix, trim};

const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

/// What comes between the weekday and the zone. `%y` goes first because `%Y` reads 27 as AD 27.
const LAYOUTS: [&str; 11] = [
    "%d %b %y %H:%M:%S%.f",
    "%d %b %Y %H:%M:%S%.f",
    "%d %B %Y %H:%M:%S%.f",
    "%d %b %Y %H:%M",
    "%d-%b-%y %H:%M:%S",
    "%d-%b-%Y %H:%M:%S",
    "%b %d %H:%M:%S %Y",
    "%b %d %H:%M:%S GMT %Y",
    "%b %d %H:%M:%S UTC %Y",
    "%b %d %Y %H:%M:%S",
    "%Y-%m-%d %H:%M:%S%.f",
];

/// The zones that RFC 5322 names, with their hours from UTC. It says to read any other as UTC.
const ZONES: [(&str, i8); 8] = [
    ("EDT", -4),
    ("EST", -5),
    ("CDT", -5),
    ("CST", -6),
    ("MDT", -6),
    ("MST", -7),
    ("PDT", -7),
    ("PST", -8),
];

/// The instant that a response's dates are measured from, found when first needed.
pub(super) struct Present<'a> {
    headers: &'a HeaderMap,
    clock: &'a dyn Fn() -> SystemTime,
    instant: OnceCell<Duration>,
}

impl<'a> Present<'a> {
    pub(super) fn new(headers: &'a HeaderMap, clock: &'a dyn Fn() -> SystemTime) -> Self {
        Self {
            headers,
            clock,
            instant: OnceCell::new(),
        }
    }

    /// The server's own `Date` if it sent one, since our clock may disagree with its clock.
    pub(super) fn instant(&self) -> Duration {
        *self.instant.get_or_init(|| {
            let date = self.headers.get(DATE);
            date.and_then(|date| parse(trim(date.as_bytes())))
                .unwrap_or_else(|| since_epoch((self.clock)()))
        })
    }
}

/// Reads an HTTP date, an ISO 8601 date, or a near miss of either. No zone means UTC.
pub(super) fn parse(text: &[u8]) -> Option<Duration> {
    let (civil, offset) = if text.first()?.is_ascii_digit() {
        iso_8601(text).or_else(|| near_miss(text))?
    } else if let Some(instant) = standard(text) {
        return Some(instant);
    } else {
        near_miss(text)?
    };
    let epoch = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
    let instant = civil.duration_since(epoch) - offset.duration_since(Offset::UTC);
    Some(instant.try_into().unwrap_or_default())
}

/// The time since 1970 of a date in one of HTTP's three forms.
pub(super) fn standard(text: &[u8]) -> Option<Duration> {
    let text = str::from_utf8(text)
        .ok()
        .filter(|it| it.starts_with(char::is_alphabetic))?;
    httpdate::parse_http_date(text).ok().map(since_epoch)
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn iso_8601(text: &[u8]) -> Option<(DateTime, Offset)> {
    let pieces = Pieces::parse(text).ok()?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    Some((civil, pieces.to_numeric_offset().unwrap_or(Offset::UTC)))
}

fn near_miss(text: &[u8]) -> Option<(DateTime, Offset)> {
    // The weekday adds nothing, and is sometimes wrong.
    let text = match WEEKDAYS.iter().find_map(|day| strip_prefix(text, day)) {
        Some(rest) => trim(split_while(rest, |byte| byte.is_ascii_alphabetic() || *byte == b',').1),
        None => text,
    };
    LAYOUTS.iter().find_map(|layout| {
        let (time, length) = BrokenDownTime::parse_prefix(layout, text).ok()?;
        Some((time.to_datetime().ok()?, zone(trim(text.get(length..)?))?))
    })
}

/// Reads `GMT`, `EST`, `+0100`, `+01:00`, `GMT+1` or nothing.
fn zone(text: &[u8]) -> Option<Offset> {
    let (name, rest) = split_while(text, u8::is_ascii_alphabetic);
    let (sign, rest) = match trim(rest) {
        [b'+', rest @ ..] => (1, rest),
        [b'-', rest @ ..] => (-1, rest),
        _ => {
            let named = ZONES
                .iter()
                .find(|(zone, _)| name.eq_ignore_ascii_case(zone.as_bytes()));
            return Offset::from_hours(named.map_or(0, |(_, hours)| *hours)).ok();
        }
    };
    let (hours, minutes) = match split_while(rest, u8::is_ascii_digit) {
        (hours, [b':', minutes @ ..]) => (hours, minutes.get(..2)?),
        (digits, _) if digits.len() == 4 => digits.split_at(2),
        (hours, _) => (hours, &b"0"[..]),
    };
    let part = |digits| u8::try_from(count(digits)?).ok().map(i32::from);
    Offset::from_seconds(sign * (part(hours)? * 3600 + part(minutes)? * 60)).ok()
}
