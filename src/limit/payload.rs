//! What a request's body shows of the limits that it will meet: its size, and the model that it names.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use xxhash_rust::xxh3::xxh3_64;

use super::Name;
use crate::scan::split_string;

/// What an attempt's cost in tokens or points is judged by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Size {
    Bytes(u32),
    /// The cost itself, as the caller has stated it.
    Stated(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Payload {
    pub(crate) size: Size,
    /// The `model` at the top level of a JSON body, after its hash.
    pub(crate) model: Option<(u64, Name)>,
}

impl Payload {
    pub(crate) const EMPTY: Self = Self {
        size: Size::Bytes(0),
        model: None,
    };

    #[inline]
    pub(crate) fn of(body: &[u8]) -> Self {
        let is_json = body.trim_ascii_start().starts_with(b"{");
        let model = is_json.then(|| model(body)).flatten();
        Self {
            model: model.map(|it| (xxh3_64(it), Name::of(&it[1..it.len() - 1]))),
            ..Self::unread(body.len() as u64)
        }
    }

    /// A body of at least this many `bytes` that cannot be looked into.
    #[inline]
    pub(crate) fn unread(bytes: u64) -> Self {
        Self {
            size: Size::Bytes(bytes.try_into().unwrap_or(u32::MAX)),
            model: None,
        }
    }
}

/// A JSON library would check every byte of a long prompt, where this leaps from quote to quote.
fn model(mut json: &[u8]) -> Option<&[u8]> {
    static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r#""model""#));

    FINDER.find(json)?;
    let mut depth = 0_isize;
    loop {
        let (byte, rest) = json.split_first()?;
        depth += isize::from(b"{[".contains(byte)) - isize::from(b"}]".contains(byte));
        let (string, rest) = match byte {
            b'"' => split_string(json)?,
            _ => (&[][..], rest),
        };
        if depth == 1
            && string == b"model"
            && let Some(value) = rest.trim_ascii_start().strip_prefix(b":")
        {
            let value = value.trim_ascii_start();
            return value.get(..value.len() - split_string(value)?.1.len());
        }
        json = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_is_the_one_at_the_top_level() {
        for (json, expected) in [
            (r#"{"model":"a"}"#, Some(r#""a""#)),
            ("{ \"n\": [1, {}],\n \"model\" : \"a\" }", Some(r#""a""#)),
            (
                r#"{"text":"\"model\":\"b\" }\\","model":"a"}"#,
                Some(r#""a""#),
            ),
            (
                r#"{"role":"model","meta":{"model":"b"},"model":"a"}"#,
                Some(r#""a""#),
            ),
            (r#"{"meta":{"model":"b"}}"#, None),
            (r#"{"model":7}"#, None),
            (r#"{"a":"model","b":"\"#, None),
        ] {
            assert_eq!(
                model(json.as_bytes()),
                expected.map(str::as_bytes),
                "{json}"
            );
        }
    }
}
