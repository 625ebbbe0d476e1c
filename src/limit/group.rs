//! Which of an origin's requests a limit covers: those that agree in some of their traits.

use std::fmt;
use std::ops::BitOr;

use xxhash_rust::xxh3::xxh3_64;

use super::route::{Kind, Segment};
use super::{Alias, Payload, Route, ScopeKey, Size, Target};

/// As many bits as are stored of a password's hash.
const URL_TAG_MASK: u32 = (1 << Alias::USUAL_BITS) - 1;

/// Hashes of what a request has in common with others. They are the same in every process.
///
/// A model that its body names counts as its first identifier, and as part of its URL.
#[derive(Clone, Copy)]
pub(crate) struct Traits {
    account: u64,
    /// In the order of their bits in a [`Breadth`].
    others: [u32; 5],
    /// Its size is no part of any group.
    size: Size,
    names_a_model: bool,
}

impl PartialEq for Traits {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        (self.account, self.others) == (other.account, other.others)
    }
}

/// The traits in which a group's requests agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Breadth(pub(super) u8);

impl Breadth {
    const IS_WRITE: u8 = 1;
    const FIRST_WORD: u8 = 1 << 1;
    const WHOLE_ROUTE: u8 = 1 << 2;
    const FIRST_IDENTIFIER: u8 = 1 << 3;
    const URL: u8 = 1 << 4;
    /// Stands in for `URL` outside this process, since a URL may hold a password.
    const URL_TAG: u8 = 1 << 6;

    /// Every request, as with a limit by address.
    pub(crate) const ORIGIN: Self = Self(0);
    /// One credential, or a scope that the user states.
    pub(crate) const ACCOUNT: Self = Self(1 << 5);
    /// An account's reads, or its writes.
    pub(crate) const KIND: Self = Self(Self::ACCOUNT.0 | Self::IS_WRITE);
    /// An account's routes that start with one word, such as `/search`.
    pub(crate) const SECTION: Self = Self(Self::ACCOUNT.0 | Self::FIRST_WORD);
    pub(crate) const ROUTE: Self = Self(Self::KIND.0 | Self::SECTION.0 | Self::WHOLE_ROUTE);
    /// All that an account asks of one thing, such as `/channels/7`.
    pub(crate) const OBJECT: Self = Self(Self::SECTION.0 | Self::FIRST_IDENTIFIER);
    /// An account's reads, or its writes, of one URL.
    pub(crate) const RESOURCE: Self =
        Self(Self::ROUTE.0 | Self::OBJECT.0 | Self::URL | Self::URL_TAG);

    #[inline]
    pub(crate) fn is_one_account(self) -> bool {
        self.is_within(Self::ACCOUNT)
    }

    /// Whether its groups agree in the traits of `other`, whatever the account.
    pub(crate) fn has(self, other: Self) -> bool {
        self.is_within(other.across_accounts())
    }

    /// The same, for all accounts together.
    pub(crate) const fn across_accounts(self) -> Self {
        Self(self.0 & !Self::ACCOUNT.0)
    }

    /// The same, with a URL told from the rest of its route by only a few bits of its hash.
    pub(crate) fn public(self) -> Self {
        match self.is_one_url() {
            true => Self(self.0 & !(Self::URL | Self::FIRST_IDENTIFIER)),
            false => self,
        }
    }

    pub(crate) fn is_one_url(self) -> bool {
        self.0 & Self::URL_TAG != 0
    }

    /// Whether each group of this breadth lies inside one of the `other`.
    pub(crate) fn is_within(self, other: Self) -> bool {
        self | other == self
    }
}

#[cfg(feature = "serde")]
impl Breadth {
    pub(crate) fn bits(self) -> u8 {
        self.0
    }

    /// `None` unless it is a public one.
    pub(crate) fn from_bits(bits: u8) -> Option<Self> {
        let known = Self(bits & Self::RESOURCE.0 & !Self::URL).public();
        (known.0 == bits).then_some(known)
    }
}

/// The breadth of what two groups share.
impl BitOr for Breadth {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Group {
    breadth: Breadth,
    key: u64,
}

#[inline]
fn mix(hash: u64, more: u64) -> u64 {
    // Multiplying by an odd constant and folding the halves spreads every bit over the result.
    let product = u128::from(hash ^ more ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

impl Traits {
    #[inline]
    pub(crate) fn new(
        scope: ScopeKey,
        method: &http::Method,
        target: Target<'_>,
        payload: &Payload,
    ) -> Self {
        let model = payload.model.as_ref().map(|it| it.0);
        let (mut route, mut first_word, mut first_identifier) = (0, None, model);
        for Segment { hash, kind, .. } in Route::of(target.path_and_query).segments() {
            if kind == Kind::Identifier {
                first_identifier.get_or_insert(hash);
                route = mix(route, 0);
            } else {
                route = mix(route, hash);
                first_word = first_word.or((kind == Kind::Word).then_some(route));
            }
        }
        let others = [
            u64::from(!method.is_safe()),
            first_word.unwrap_or_default(),
            route,
            first_identifier.unwrap_or_default(),
            xxh3_64(target.path_and_query.as_bytes()) ^ model.unwrap_or_default(),
        ];
        Self {
            account: scope.identity,
            others: others.map(|hash| hash as u32),
            size: payload.size,
            names_a_model: payload.model.is_some(),
        }
    }

    /// Traits that are good for no group but the account and the origin.
    pub(crate) fn of_account(scope: ScopeKey) -> Self {
        Self {
            account: scope.identity,
            others: [u32::MAX; 5],
            size: Size::Bytes(0),
            names_a_model: false,
        }
    }

    #[inline]
    pub(crate) fn size(&self) -> Size {
        self.size
    }

    pub(crate) fn names_a_model(&self) -> bool {
        self.names_a_model
    }

    pub(crate) fn account(&self) -> u64 {
        self.account
    }

    pub(crate) fn for_account(self, account: u64) -> Self {
        Self { account, ..self }
    }

    #[inline]
    pub(crate) fn parts(&self) -> Parts {
        let [is_write, section, route, object, url] = self.others;
        Parts {
            is_write,
            section,
            route,
            object,
            url,
        }
    }

    /// The same, less what could confirm a secret and a group of this `breadth` has no need of.
    #[cfg(feature = "serde")]
    pub(crate) fn public_parts(&self, breadth: Breadth) -> Parts {
        let keep = |bit, hash| {
            if breadth.public().0 & bit == 0 {
                u32::MAX
            } else {
                hash
            }
        };
        let parts = self.parts();
        Parts {
            object: keep(Breadth::FIRST_IDENTIFIER, parts.object),
            url: keep(Breadth::URL_TAG, parts.url & URL_TAG_MASK),
            ..parts
        }
    }

    /// A hash of the traits of `breadth` but the account, which may be stored.
    pub(crate) fn part(&self, breadth: Breadth) -> u64 {
        self.group(breadth.public().across_accounts()).key
    }

    /// All that the account asks of the request's first identifier or model, on any route.
    pub(crate) fn object(&self) -> Group {
        self.group(Breadth(Breadth::ACCOUNT.0 | Breadth::FIRST_IDENTIFIER))
    }

    /// The group of this `breadth` that the request is in.
    #[inline]
    pub(crate) fn group(&self, breadth: Breadth) -> Group {
        let mut key = if breadth.is_within(Breadth::ACCOUNT) {
            self.account
        } else {
            0
        };
        for (bit, hash) in self.others.into_iter().enumerate() {
            if breadth.0 >> bit & 1 == 1 {
                key = mix(key, hash.into());
            }
        }
        if breadth.0 & (Breadth::URL | Breadth::URL_TAG) == Breadth::URL_TAG {
            key = mix(key, (self.others[4] & URL_TAG_MASK).into());
        }
        Group { breadth, key }
    }

    /// What stands for both requests: the traits in which they differ match no request's.
    #[inline]
    pub(crate) fn blend(&mut self, other: &Self) {
        if self.account != other.account {
            self.account = u64::MAX;
        }
        for (own, other) in self.others.iter_mut().zip(other.others) {
            *own = if *own == other { other } else { u32::MAX };
        }
    }
}

/// The hashes of a request's traits, its account apart. One that is not known is `u32::MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Parts {
    pub(crate) is_write: u32,
    pub(crate) section: u32,
    pub(crate) route: u32,
    pub(crate) object: u32,
    pub(crate) url: u32,
}

#[cfg(feature = "serde")]
impl From<Parts> for Traits {
    fn from(it: Parts) -> Self {
        Self {
            others: [it.is_write, it.section, it.route, it.object, it.url],
            ..Self::of_account(ScopeKey::UNSET)
        }
    }
}

impl Group {
    pub(crate) const ALL: Self = Self {
        breadth: Breadth::ORIGIN,
        key: 0,
    };

    #[inline]
    pub(crate) fn breadth(self) -> Breadth {
        self.breadth
    }

    #[inline]
    pub(crate) fn covers(self, traits: &Traits) -> bool {
        traits.group(self.breadth).key() == self.key()
    }

    /// A hash of the traits that it agrees in.
    #[inline]
    pub(crate) fn key(self) -> u64 {
        self.key
    }
}

// A weak password could be guessed from its hash, so the hashes stay out of logs.
impl fmt::Debug for Traits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Traits").finish_non_exhaustive()
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.breadth).finish()
    }
}

#[cfg(test)]
mod tests {
    use http::{Method, Uri};

    use super::*;

    #[test]
    fn requests_share_the_groups_in_whose_traits_they_agree() {
        let traits = |account, method, path| {
            Traits::new(
                ScopeKey::named(account),
                &method,
                Target::of(&Uri::from_static(path)),
                &Payload::EMPTY,
            )
        };
        let first = traits("a", Method::GET, "/api/v2/channels/7/messages");
        let breadths = [
            Breadth::ACCOUNT,
            Breadth::KIND,
            Breadth::SECTION,
            Breadth::ROUTE,
            Breadth::OBJECT,
            Breadth::RESOURCE,
        ];
        for (other, shared) in [
            (
                traits("a", Method::HEAD, "/api/v2/channels/7/messages"),
                "yyyyyy",
            ),
            (
                traits("a", Method::GET, "/api/v2/channels/7/messages?page=2"),
                "yyyyy-",
            ),
            (
                traits("a", Method::GET, "/api/v2/channels/8/messages"),
                "yyyy--",
            ),
            (
                traits("a", Method::PUT, "/api/v2/channels/7/pins"),
                "y-y-y-",
            ),
            (traits("a", Method::GET, "/api/v2/guilds/7"), "yy----"),
            (
                traits("b", Method::GET, "/api/v2/channels/7/messages"),
                "------",
            ),
        ] {
            let mark = |breadth| {
                if first.group(breadth).covers(&other) {
                    'y'
                } else {
                    '-'
                }
            };
            assert_eq!(String::from_iter(breadths.map(mark)), shared);
            assert!(Group::ALL.covers(&other));
        }
    }
}
