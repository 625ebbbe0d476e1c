//! What limits count, and what a request costs.

use std::sync::Arc;

/// What a rate counts: requests, or something that each request spends, such as tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Unit(Option<&'static str>);

impl Unit {
    /// Every attempt costs one, unless its [options](crate::RequestOptions::cost) say otherwise.
    pub const REQUESTS: Self = Self(None);

    /// The tokens of a language model.
    pub const TOKENS: Self = Self::new("tokens");

    /// A unit of your own. An attempt costs none of it unless its options say so.
    pub const fn new(name: &'static str) -> Self {
        Self(Some(name))
    }

    /// The unit that has this name. A name that is new is kept for as long as the process runs.
    #[cfg(feature = "serde")]
    pub(crate) fn named(name: &str) -> Self {
        use std::collections::BTreeSet;
        use std::sync::{Mutex, PoisonError};

        static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());

        if name == Self::REQUESTS.name() {
            return Self::REQUESTS;
        }
        let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        let name = names
            .get(name)
            .copied()
            .unwrap_or_else(|| String::leak(name.into()));
        names.insert(name);
        Self::new(name)
    }

    /// The unit's name.
    pub fn name(&self) -> &'static str {
        self.0.unwrap_or("requests")
    }
}

/// What one attempt spends.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cost(Option<Arc<Vec<(Unit, u32)>>>);

impl Cost {
    /// One request, and nothing else.
    pub(crate) const USUAL: Self = Self(None);

    #[inline]
    pub(crate) fn of(&self, unit: Unit) -> u32 {
        let stated = self
            .0
            .as_ref()
            .and_then(|amounts| amounts.iter().find(|(other, _)| *other == unit));
        stated.map_or(unit.0.is_none().into(), |(_, amount)| *amount)
    }

    /// What is stated of tokens, or else of any unit but requests.
    #[inline]
    pub(crate) fn weight(&self) -> Option<u32> {
        let amounts = self.0.as_ref()?.iter().filter(|it| it.0 != Unit::REQUESTS);
        amounts.max_by_key(|it| it.0 == Unit::TOKENS).map(|it| it.1)
    }

    pub(crate) fn set(&mut self, unit: Unit, amount: u32) {
        let amounts = Arc::make_mut(self.0.get_or_insert_default());
        amounts.retain(|(other, _)| *other != unit);
        amounts.push((unit, amount));
    }

    #[inline]
    pub(crate) fn is_stated(&self) -> bool {
        self.0.is_some()
    }
}
