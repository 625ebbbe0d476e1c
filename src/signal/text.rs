//! Lists and numbers as servers write them. These work on bytes, so that one stray byte in a
//! header does not hide the rest of it.

use std::iter;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

pub(super) use crate::scan::{contains, split_once, strip_prefix};

/// Strips spaces and quotes.
#[inline]
pub(super) fn trim(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t' | b'"' | b'\'', rest @ ..] | [rest @ .., b' ' | b'\t' | b'"' | b'\''] =
        text
    {
        text = rest;
    }
    text
}

/// The comma-separated items on all of a header's lines, without parameters or comments.
pub(super) fn items<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    items_of(headers.get_all(name).into_iter().map(HeaderValue::as_bytes))
}

pub(super) fn items_of<'a>(
    mut lines: impl Iterator<Item = &'a [u8]>,
) -> impl Iterator<Item = &'a [u8]> {
    let mut unread = None;
    iter::from_fn(move || {
        let line = unread.or_else(|| lines.next())?;
        let (item, rest) = split_while(line, |byte| !matches!(byte, b',' | b';' | b'('));
        unread = split_once(rest, b',').map(|(_, rest)| rest);
        Some(trim(item))
    })
}

/// Splits off the longest prefix whose bytes all pass `test`.
pub(super) fn split_while(text: &[u8], test: impl Fn(&u8) -> bool) -> (&[u8], &[u8]) {
    let end = text.iter().position(|byte| !test(byte));
    text.split_at(end.unwrap_or(text.len()))
}

/// Reads a count. Some servers write it as a float, and part of a request is no request.
#[inline]
pub(super) fn count(text: &[u8]) -> Option<u64> {
    decimal(text).map(|number| number.as_secs())
}

/// Reads a number that is not negative as that many seconds, rounding up and saturating.
#[inline]
pub(super) fn decimal(text: &[u8]) -> Option<Duration> {
    short_integer(text)
        .map(Duration::from_secs)
        .or_else(|| any_decimal(text))
}

/// Nearly every number is a few plain digits, too few to overflow.
#[inline]
fn short_integer(text: &[u8]) -> Option<u64> {
    if !(1..20).contains(&text.len()) {
        return None;
    }
    text.iter().try_fold(0, |number, byte| {
        byte.is_ascii_digit()
            .then(|| number * 10 + u64::from(byte - b'0'))
    })
}

fn any_decimal(text: &[u8]) -> Option<Duration> {
    match leading_decimal(text)? {
        (number, []) => Some(number),
        (_, [b'e' | b'E', ..]) => {
            let number = str::from_utf8(text).ok()?.parse().ok()?;
            Some(Duration::try_from_secs_f64(number).unwrap_or(Duration::MAX))
        }
        _ => None,
    }
}

/// Reads the decimal that starts `text`, exactly: a float would round some timestamps down.
pub(super) fn leading_decimal(text: &[u8]) -> Option<(Duration, &[u8])> {
    const PLACES: usize = 9;

    let (whole, rest) = split_while(text.strip_prefix(b"+").unwrap_or(text), u8::is_ascii_digit);
    let [b'.', rest @ ..] = rest else {
        return (!whole.is_empty()).then(|| (Duration::from_secs(integer(whole)), rest));
    };
    let (fraction, rest) = split_while(rest, u8::is_ascii_digit);
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let (kept, dropped) = fraction.split_at(fraction.len().min(PLACES));
    let nanos = (kept.len()..PLACES).fold(integer(kept), |nanos, _| nanos * 10);
    let fraction = Duration::from_nanos(nanos + integer(dropped).min(1));
    Some((
        Duration::from_secs(integer(whole)).saturating_add(fraction),
        rest,
    ))
}

fn integer(digits: &[u8]) -> u64 {
    digits.iter().fold(0, |number, digit| {
        number
            .saturating_mul(10)
            .saturating_add(u64::from(digit - b'0'))
    })
}
