//! Notices a call that begins inside an attempt of the same governor.
//!
//! If it is for the very request that the attempt sends, the layer has been applied inside itself.
//! The inner call then passes straight through, or one request would take two tokens and two permits.
//! Any other is a side call, such as middleware makes to fetch a token. It is paced and retried, but
//! must not wait for a permit that the attempt around it holds.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::Governor;
use crate::governor::GovernorId;
use crate::limit::Depth;
use crate::replay::Identity;

thread_local!(static ENCLOSING: Cell<Option<Enclosure>> = const { Cell::new(None) });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Governing(Depth),
    PassingThrough,
}

/// An attempt, as the calls that begin while it is being polled see it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Enclosure {
    governor: GovernorId,
    depth: Depth,
    /// Its request, if that cannot carry a marker.
    #[cfg_attr(not(feature = "reqwest"), expect(dead_code))]
    request: Option<NestingKey>,
}

/// A hash of a request's URL and of where that lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct NestingKey(u64);

/// In the extensions of a request that a governor has admitted. It is good for one pass, since
/// middleware may clone it.
#[derive(Clone, Debug)]
struct NestingMarker {
    governor: GovernorId,
    used: Arc<AtomicBool>,
}

impl NestingKey {
    #[inline]
    fn of(request: &Identity<'_>) -> Option<Self> {
        match request {
            Identity::Extensions(_) => None,
            #[cfg(feature = "reqwest")]
            Identity::Url(url) => Some(Self(xxhash_rust::xxh3::xxh3_64_with_seed(
                url.as_bytes(),
                url.as_ptr().addr() as u64,
            ))),
        }
    }
}

impl Role {
    #[inline]
    pub(super) fn find(governor: &Governor, request: Identity<'_>) -> Self {
        let enclosing = ENCLOSING.get().filter(|it| it.governor == governor.id());
        let is_admitted = match &request {
            Identity::Extensions(extensions) => {
                extensions.get().is_some_and(|marker: &NestingMarker| {
                    marker.governor == governor.id() && !marker.used.swap(true, Ordering::Relaxed)
                })
            }
            #[cfg(feature = "reqwest")]
            Identity::Url(_) => enclosing.is_some_and(|it| it.request == NestingKey::of(&request)),
        };
        match is_admitted {
            true => Self::PassingThrough,
            false => Self::Governing(enclosing.map_or(Depth::TOP, |it| it.depth.deeper())),
        }
    }

    #[inline]
    pub(super) fn depth(self) -> Depth {
        match self {
            Self::Governing(depth) => depth,
            Self::PassingThrough => Depth::TOP,
        }
    }

    #[inline]
    pub(super) fn governs(self) -> bool {
        self != Self::PassingThrough
    }
}

impl Enclosure {
    /// Marks a request that is about to be sent.
    #[inline]
    pub(super) fn new(governor: &Governor, role: Role, request: Identity<'_>) -> Self {
        let key = NestingKey::of(&request);
        match request {
            // A marker allocates, and a governor that has one service cannot be inside itself.
            Identity::Extensions(extensions) if governor.has_several_services() => {
                extensions.insert(NestingMarker {
                    governor: governor.id(),
                    used: Arc::default(),
                });
            }
            _ => {}
        }
        Self {
            governor: governor.id(),
            depth: match role {
                Role::Governing(depth) => depth,
                Role::PassingThrough => ENCLOSING.get().map_or(Depth::TOP, |it| it.depth),
            },
            request: key,
        }
    }

    /// Polls the attempt.
    #[inline]
    pub(super) fn around<T>(self, poll: impl FnOnce() -> T) -> T {
        let _restore = Restore(ENCLOSING.replace(Some(self)));
        poll()
    }
}

/// Puts back the attempt further out, even after a panic.
struct Restore(Option<Enclosure>);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        ENCLOSING.set(self.0);
    }
}
