//! Whose requests they are.

use std::fmt;
use std::hash::{Hash, Hasher};

use http::HeaderMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Credentials, Name, Strength, Target};

/// A group of requests that a server limits together: one account at one origin.
///
/// By default that is an origin plus a hash of a credential.
#[derive(Clone, Copy)]
pub struct Scope {
    pub(crate) key: ScopeKey,
    pub(crate) name: Name,
}

impl Scope {
    /// The scope of every request that is given this name.
    ///
    /// [Snapshots](crate::Snapshot) and events show the name, unless it is the request's credential or
    /// looks like a generated key.
    pub fn named(name: impl AsRef<[u8]>) -> Self {
        Self {
            key: ScopeKey::named(name.as_ref()),
            name: Name::masking(name.as_ref()),
        }
    }

    /// A part of this scope, such as one route of an API that limits each route alone. The part is only
    /// hashed, and is never shown.
    #[must_use]
    pub fn and(mut self, part: impl AsRef<[u8]>) -> Self {
        // A part that looks random may be a public identifier beside a weak password.
        if self.key.identity == 0 {
            self.key.strength = Strength::of(part.as_ref());
        }
        self.key.identity = xxh3_64_with_seed(part.as_ref(), self.key.identity);
        if !self.name.is_empty() {
            self.name.cut();
        }
        self
    }

    pub(crate) fn from_head(target: Target<'_>, headers: &HeaderMap) -> Self {
        let mut credentials = Credentials::default();
        for (name, value) in headers {
            credentials.inspect(name.as_str(), value);
        }
        Self::nameless(credentials.into_scope(target, headers))
    }

    pub(crate) fn nameless(key: ScopeKey) -> Self {
        let name = Name::EMPTY;
        Self { key, name }
    }
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Scope {}

impl Hash for Scope {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

/// What tells one scope from another. Both hashes are the same in every process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ScopeKey {
    pub(crate) origin: u64,
    pub(crate) identity: u64,
    pub(crate) strength: Strength,
}

impl ScopeKey {
    /// Stands in until a call has begun.
    pub(crate) const UNSET: Self = Self {
        origin: 0,
        identity: 0,
        strength: Strength::Guessable,
    };

    pub(crate) fn named(name: impl AsRef<[u8]>) -> Self {
        Self {
            origin: 0,
            identity: xxh3_64(name.as_ref()),
            strength: Strength::of(name.as_ref()),
        }
    }

    /// What stands for it with this many `bits` of its identity.
    pub(crate) fn cut_to(self, bits: u32) -> Alias {
        Alias {
            origin: self.origin,
            bits,
            identity: self.identity.unbounded_shr(u64::BITS - bits),
        }
    }

    /// What stands for it outside this process, where a credential that could be guessed keeps only `bits`.
    pub(crate) fn alias(self, bits: u32) -> Alias {
        match self.strength == Strength::Random || self.identity == 0 {
            true => self.cut_to(u64::BITS),
            false => self.cut_to(bits),
        }
    }
}

/// What is stored of a scope. Whoever can read it can test guesses against it, so it may have only the
/// first `bits` of the identity. With none, it stands for any account at its origin.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Alias {
    pub(crate) origin: u64,
    pub(crate) bits: u32,
    pub(crate) identity: u64,
}

impl Alias {
    /// Too few to single out a password.
    pub(crate) const USUAL_BITS: u32 = 12;
    /// A match is trusted if the odds against its being chance are at least this.
    const LEAST_ODDS: u64 = 256;

    /// The most pairs of a scope and an alias of these `bits` among which a match is unlikely to be chance.
    pub(crate) fn uncrowded(bits: u32) -> u64 {
        (1_u64.checked_shl(bits).unwrap_or(u64::MAX) / Self::LEAST_ODDS).max(1)
    }
}

// A weak password could be guessed from its hash, so the hashes stay out of logs.
macro_rules! opaque_debug {
    ($($name:ident),*) => {$(
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque_debug!(Scope, ScopeKey, Alias);
