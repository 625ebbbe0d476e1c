//! Which requests may be sent twice, and the key that lets a server tell.

use std::cell::RefCell;

use bytes::BytesMut;
use http::header::{CONTENT_LENGTH, Entry};
use http::{HeaderName, HeaderValue};
use uuid::Uuid;
use uuid::fmt::Hyphenated;
use xxhash_rust::xxh3::xxh3_64;

use super::classify::Judgement;
use crate::runtime::{PLATFORM, Platform};
use crate::signal::Kind;
use crate::{ConfigError, HttpRequest, Replay, ReplayBody, StopReason};

/// How a generated idempotency key is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyStyle {
    /// A bare UUID, which most APIs expect.
    #[default]
    Bare,
    /// A UUID in double quotes, as the IETF draft has it.
    Quoted,
    /// No key is generated. The caller's own is still recognised.
    Omit,
}

/// Whether the server is known to do a keyed request at most once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeySupport {
    Unknown,
    Honoured,
}

#[derive(Clone, Debug)]
pub(crate) struct Keys {
    pub(crate) header: HeaderName,
    pub(crate) style: KeyStyle,
    pub(crate) support: KeySupport,
}

impl Default for Keys {
    fn default() -> Self {
        Self {
            header: HeaderName::from_static("idempotency-key"),
            style: KeyStyle::Bare,
            support: KeySupport::Unknown,
        }
    }
}

/// What a second attempt could do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Safety {
    Idempotent,
    Keyed(KeySupport),
    Unkeyed,
}

/// What an attempt may have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    /// It was refused, or never sent.
    #[default]
    None,
    /// It may have been taken, but the server says that it can be sent again.
    Repeatable,
    /// It may have been taken, and may still be running.
    Possible,
}

impl Effect {
    #[inline]
    pub(crate) fn of(kind: Kind) -> Self {
        match kind {
            Kind::Unavailable => Self::Possible,
            _ => Self::None,
        }
    }
}

impl Keys {
    /// Gives a key to a request whose method is not idempotent, unless it has one.
    #[inline]
    pub(crate) fn apply(&self, request: &mut impl HttpRequest) -> Safety {
        // Go's HTTP client, and so a proxy that is written in Go, repeats a request that has a key
        // and no body if its connection breaks. A browser sends no request with a header that the
        // server has not allowed.
        let key_could_harm = self.support == KeySupport::Unknown
            && (PLATFORM == Platform::Web || has_no_body(request));
        let key = match request.headers_mut().try_entry(&self.header) {
            Ok(Entry::Occupied(key)) => key.into_mut(),
            Ok(Entry::Vacant(_)) if key_could_harm => return Safety::Unkeyed,
            Ok(Entry::Vacant(entry)) => {
                return match generate(self.style).map(|key| entry.try_insert(key)) {
                    Some(Ok(_)) => Safety::Keyed(self.support),
                    _ => Safety::Unkeyed,
                };
            }
            Err(_) => return Safety::Unkeyed,
        };
        match unquote(key.as_bytes()) {
            [] => Safety::Unkeyed,
            // A layer above this one made it, so the caller has vouched for nothing.
            key if is_generated(key) => Safety::Keyed(self.support),
            _ => Safety::Keyed(KeySupport::Honoured),
        }
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        ConfigError::ensure(
            (self.style, self.support) != (KeyStyle::Omit, KeySupport::Honoured),
            "server_honours_keys",
            "`key_style` is `Omit`, so there would be no key to honour",
        )
    }
}

impl Safety {
    /// Whether the `last` attempt may be followed by another.
    pub(crate) fn allows_retry(
        self,
        last: &Judgement,
        earlier: Effect,
        declared: Option<Replay>,
    ) -> Result<(), StopReason> {
        // Any other 409 is the application's own answer, and may have had effects.
        let key_is_busy = self == Self::Keyed(KeySupport::Honoured) && earlier != Effect::None;
        let repeatable = declared == Some(Replay::Safe)
            || matches!(self, Self::Idempotent | Self::Keyed(KeySupport::Honoured));
        last.final_reason().map_or(Ok(()), Err)?;
        match last.kind {
            Kind::Conflict if !key_is_busy => Err(StopReason::NotRetryable),
            _ if declared == Some(Replay::Never) => Err(StopReason::ReplayForbidden),
            _ if last.effect == Effect::Possible && !repeatable => Err(StopReason::UnsafeToReplay),
            _ => Ok(()),
        }
    }
}

#[inline]
fn has_no_body(request: &mut impl HttpRequest) -> bool {
    let length = request.headers().get(CONTENT_LENGTH);
    length.is_some_and(|length| length == "0")
        || request.body_mut().is_none_or(|body| body.is_known_empty())
}

fn unquote(key: &[u8]) -> &[u8] {
    let key = key.trim_ascii();
    key.strip_prefix(b"\"")
        .and_then(|key| key.strip_suffix(b"\""))
        .unwrap_or(key)
}

/// Makes the last three bytes of a UUID a checksum of the rest, by which any of these layers, in
/// any process, knows a generated key. That leaves 98 random bits.
fn with_checksum(uuid: Uuid) -> Uuid {
    let mut bytes = uuid.into_bytes();
    let (random, checksum) = bytes.split_at_mut(13);
    checksum.copy_from_slice(&xxh3_64(random).to_le_bytes()[..3]);
    Uuid::from_bytes(bytes)
}

fn is_generated(key: &[u8]) -> bool {
    Uuid::try_parse_ascii(key).is_ok_and(|uuid| with_checksum(uuid) == uuid)
}

fn generate(style: KeyStyle) -> Option<HeaderValue> {
    /// Keys are cut from blocks of this size, which keeps a POST within its bound on allocations.
    const BLOCK: usize = 1024;
    thread_local!(static SPACE: RefCell<BytesMut> = RefCell::default());

    let mut quoted = [b'"'; Hyphenated::LENGTH + 2];
    let uuid = uuid::Builder::from_random_bytes(rand::random::<u128>().to_ne_bytes()).into_uuid();
    with_checksum(uuid)
        .hyphenated()
        .encode_lower(&mut quoted[1..]);
    let text = match style {
        KeyStyle::Bare => &quoted[1..=Hyphenated::LENGTH],
        KeyStyle::Quoted => &quoted,
        KeyStyle::Omit => return None,
    };
    let bytes = SPACE.with_borrow_mut(|space| {
        if space.capacity() < text.len() {
            space.reserve(BLOCK);
        }
        space.extend_from_slice(text);
        space.split().freeze()
    });
    let mut key = HeaderValue::from_maybe_shared(bytes).ok()?;
    // Keeps it out of `Debug` output, and out of HTTP/2's table, where it would never be reused.
    key.set_sensitive(true);
    Some(key)
}
