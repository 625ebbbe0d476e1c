//! A path with its identifiers, tokens and addresses masked.
//!
//! A secret can have any form, so nothing here looks for one. A segment is kept only if it reads
//! like an API's own vocabulary: a few words, or a version.

use std::cell::Cell;
use std::{fmt, iter};

use xxhash_rust::xxh3::xxh3_64;

const MASK: &str = "*";

/// A longer path is cut short, so that a route is cheap to show and to compare.
const MAX_SEGMENTS: usize = 16;
const MAX_SEGMENT_BYTES: usize = 40;
/// As in `recommendations`.
const MAX_WORD_LETTERS: usize = 15;
/// As in `checkpoints` and `abstract`.
const MAX_CONSONANT_RUN: usize = 4;

/// Words that introduce a name or a secret, which may read like words itself, and how many segments
/// that takes.
const INTRODUCERS: [(&str, u8); 14] = [
    ("accounts", 1),
    ("customers", 1),
    ("hooks", 2),
    ("key", 1),
    ("keys", 1),
    ("members", 1),
    ("orgs", 1),
    ("repos", 2),
    ("secret", 1),
    ("token", 1),
    ("tokens", 1),
    ("users", 1),
    ("webhook", 2),
    ("webhooks", 2),
];

/// The last words of a host's name, which is an address.
const DOMAINS: [&str; 6] = [".com", ".dev", ".io", ".net", ".org", ".test"];

/// The kind of thing that a path names, such as `/users/*/messages`. It is safe to log.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    path: &'a str,
}

impl<'a> Route<'a> {
    /// The route of `path`. Any query is left out.
    pub(crate) fn of(path: &'a str) -> Self {
        Self { path }
    }

    /// Its text up to the end of its first word.
    pub(crate) fn section(self) -> String {
        let words = self.segments().position(|it| it.kind == Kind::Word);
        let (text, kept) = (self.to_string(), words.map_or(0, |at| at + 1));
        Vec::from_iter(text.split('/').take(kept)).join("/")
    }

    #[inline]
    pub(crate) fn segments(self) -> impl Iterator<Item = Segment<'a>> {
        let (mut rest, mut introduced) = (Some(self.path.as_bytes()), 0_u8);
        let next = move || {
            let (text, after) = rest?.split_at(end_of_segment(rest?));
            rest = after.strip_prefix(b"/");
            let hash = xxh3_64(text);
            let kind;
            (kind, introduced) = match introduced {
                0 => classify(text, hash),
                more if text.is_empty() => (Kind::Preamble, more - 1),
                more => (Kind::Identifier, more - 1),
            };
            Some(Segment { text, hash, kind })
        };
        iter::from_fn(next).take(MAX_SEGMENTS)
    }
}

/// Where the first `/` or `?` is. They differ in one bit, so eight bytes are searched at a time.
#[inline]
fn end_of_segment(text: &[u8]) -> usize {
    const EACH: u64 = u64::MAX / 0xff;

    let (words, tail) = text.as_chunks();
    for (index, word) in words.iter().enumerate() {
        let zero_at_it = (u64::from_le_bytes(*word) | (EACH * 0x10)) ^ (EACH * u64::from(b'?'));
        let found = zero_at_it.wrapping_sub(EACH) & !zero_at_it & (EACH * 0x80);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8
        + tail
            .iter()
            .take_while(|it| !matches!(it, b'/' | b'?'))
            .count()
}

/// A segment's kind, and how many segments it introduces. Every call pays for this, and an API has few
/// words, so each thread remembers those that it has met.
#[inline]
fn classify(text: &[u8], hash: u64) -> (Kind, u8) {
    const KEPT: usize = 128;
    thread_local!(static KNOWN: [Cell<(u64, Kind, u8)>; KEPT] = const { [const { Cell::new((0, Kind::Identifier, 0)) }; KEPT] });

    KNOWN.with(|known| {
        let slot = &known[hash as usize % KEPT];
        let (known, kind, introduces) = slot.get();
        if known == hash {
            return (kind, introduces);
        }
        let (kind, introduces) = spell_out(text);
        if kind != Kind::Identifier {
            slot.set((hash, kind, introduces));
        }
        (kind, introduces)
    })
}

#[inline(never)]
fn spell_out(text: &[u8]) -> (Kind, u8) {
    let is_it = |(word, _): &&(&str, _)| word.as_bytes().eq_ignore_ascii_case(text);
    match text {
        b"" | b"api" | b"rest" => (Kind::Preamble, 0),
        _ if is_version(text) => (Kind::Preamble, 0),
        _ if is_vocabulary(text) => (
            Kind::Word,
            INTRODUCERS.iter().find(is_it).map_or(0, |it| it.1),
        ),
        _ => (Kind::Identifier, 0),
    }
}

/// What stands between two slashes.
#[derive(Clone, Copy)]
pub(crate) struct Segment<'a> {
    text: &'a [u8],
    pub(crate) hash: u64,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// What an API starts all its paths with.
    Preamble,
    Word,
    /// Anything that may be a name or a secret.
    Identifier,
}

impl fmt::Display for Route<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for segment in self.segments() {
            let shown = if segment.kind == Kind::Identifier {
                MASK
            } else {
                str::from_utf8(segment.text).unwrap_or(MASK)
            };
            write!(f, "{separator}{shown}")?;
            separator = "/";
        }
        Ok(())
    }
}

impl fmt::Debug for Route<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

/// Whether it is a few words, joined by punctuation or in camel case.
#[inline]
fn is_vocabulary(segment: &[u8]) -> bool {
    // As in `_search`, `$batch` and `.well-known`.
    let ([b'_' | b'$' | b'.', words @ ..] | words) = segment;
    let mut word = Word::default();
    for &byte in words {
        word = match byte {
            b'a'..=b'z' => word.with(byte),
            b'A'..=b'Z' if word.letters == 0 || word.is_sayable() => Word::CAPITAL.with(byte),
            b'-' | b'_' | b'.' | b':' if word.may_end_a_phrase() => Word::default(),
            _ => return false,
        };
    }
    let is_host = || {
        DOMAINS
            .iter()
            .any(|domain| segment.ends_with(domain.as_bytes()))
    };
    let is_one_word = word.letters == segment.len();
    segment.len() <= MAX_SEGMENT_BYTES && word.may_end_a_phrase() && (is_one_word || !is_host())
}

/// `v1`, `v2.1`, `v1beta1` or `oauth2`.
#[inline]
fn is_version(segment: &[u8]) -> bool {
    fn after_number(text: &[u8]) -> &[u8] {
        &text[text
            .iter()
            .take(2)
            .take_while(|it| it.is_ascii_digit())
            .count()..]
    }
    let ([b'v', number @ ..] | [b'o', b'a', b'u', b't', b'h', number @ ..]) = segment else {
        return false;
    };
    let rest = after_number(number);
    let minor = [&b"."[..], b"alpha", b"beta"]
        .into_iter()
        .find_map(|it| rest.strip_prefix(it));
    minor.map_or(rest, after_number).is_empty()
}

/// The letters of a word so far.
#[derive(Clone, Copy, Default)]
struct Word {
    letters: usize,
    /// A bit for each letter, which is set for a vowel.
    vowels: u64,
    has_capital: bool,
}

impl Word {
    const CAPITAL: Self = Self {
        letters: 0,
        vowels: 0,
        has_capital: true,
    };

    #[inline]
    fn with(self, letter: u8) -> Self {
        // A bit for the place in the alphabet of each of a, e, i, o, u and y.
        const VOWELS: u64 = 1 << 1 | 1 << 5 | 1 << 9 | 1 << 15 | 1 << 21 | 1 << 25;
        let vowels = self.vowels << 1 | VOWELS >> (letter % 32) & 1;
        Self {
            letters: self.letters + 1,
            vowels,
            ..self
        }
    }

    /// Whether it could be said aloud, which random letters seldom can.
    #[inline]
    fn is_sayable(self) -> bool {
        let consonants = || !self.vowels & ((1 << self.letters) - 1);
        (2..=MAX_WORD_LETTERS).contains(&self.letters)
            && self.vowels != 0
            && (0..MAX_CONSONANT_RUN).fold(consonants(), |runs, _| runs & runs >> 1) == 0
    }

    /// A phrase as short as `sms` or `x` cannot be a secret.
    #[inline]
    fn may_end_a_phrase(self) -> bool {
        (matches!(self.letters, 1..=3) && !self.has_capital) || self.is_sayable()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn route(path: &str) -> String {
        Route::of(path).to_string()
    }

    #[test]
    fn an_apis_own_words_are_kept() {
        for path in [
            "",
            "/",
            "/v1/chat/completions/",
            "/api/chat.postMessage",
            "/v1beta1/models/gemini-pro:generateContent",
            "/v2.1/oauth2/token",
            "/.well-known/openid-configuration",
            "/logs/_search",
            "/v1/messages/count_tokens",
            "/sms/Messages.json",
        ] {
            assert_eq!(route(path), path);
        }
    }

    #[test]
    fn identifiers_tokens_and_addresses_are_masked() {
        for (path, expected) in [
            ("/users/42/messages", "/users/*/messages"),
            ("/Users/alice/messages", "/Users/*/messages"),
            ("/repos/rust-lang/cargo/issues/7", "/repos/*/*/issues/*"),
            ("/bot110201543:AAHdqTcv-x_Q/sendMessage", "/*/sendMessage"),
            ("/services/T01AB/B02CD/XXXXXXXXXXXX", "/services/*/*/*"),
            (
                "/api/webhooks/1/open-sesame/slack",
                "/api/webhooks/*/*/slack",
            ),
            ("/v3/9aa3d95b3bc440fa88ea12eaa4456161", "/v3/*"),
            ("/v1/charges/ch_3Nx9/refunds", "/v1/charges/*/refunds"),
            ("/verify/ann@example.com", "/verify/*"),
            ("/verify/ann%40mail", "/verify/*"),
            ("/lookup/192.0.2.1/2001:db8::1/example.com", "/lookup/*/*/*"),
            ("/call/+15550100", "/call/*"),
            ("/cart;jsessionid=abc", "/*"),
            ("/zoë/a\nb", "/*/*"),
        ] {
            assert_eq!(route(path), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 5_000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_random_token_survives(
            token in "[0-9]{1,20}|[0-9a-f]{16,64}|[a-z]{16,40}|[A-Z]{4,40}|[A-Za-z]{24,40}\
                      |[A-Za-z0-9_-]{20,60}|[a-z.]{1,9}(@|%40)[a-z.]{1,9}",
            prefix in "(bot|sk_live_|key-)?",
        ) {
            prop_assert_eq!(route(&format!("/api/{prefix}{token}/send")), "/api/*/send");
        }

        #[test]
        fn a_route_is_short_plain_text_and_its_own_route(path in "(/(users|v1|[a-z]{0,6}|.{0,50})){0,30}") {
            let once = route(&path);
            prop_assert!(once.len() <= MAX_SEGMENTS * (MAX_SEGMENT_BYTES + 1));
            prop_assert!(once.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"'));
            prop_assert_eq!(route(&once), once);
        }
    }
}
