//! Finding, from a request, what is kept for the groups that it is in.

use std::iter;

use foldhash::HashMap;

use super::{Breadth, Group, Traits};

/// A set of breadths, which gives them widest first.
#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(8))]
pub(crate) struct Breadths(u128);

impl Breadths {
    pub(crate) fn insert(&mut self, breadth: Breadth) {
        self.0 |= 1 << breadth.0;
    }

    #[inline]
    fn pop_narrowest(&mut self) -> Option<Breadth> {
        let bit = { self.0 }.checked_ilog2()?;
        self.0 ^= 1 << bit;
        Some(Breadth(bit as u8))
    }

    /// The group of each breadth that a request is in.
    #[inline]
    pub(crate) fn groups_of(mut self, traits: &Traits) -> impl Iterator<Item = Group> + use<'_> {
        iter::from_fn(move || {
            let next = (self.0 != 0).then(|| Breadth(self.0.trailing_zeros() as u8))?;
            self.0 &= self.0 - 1;
            Some(traits.group(next))
        })
    }
}

/// Something for each of many groups, found from a request in constant time.
#[derive(Debug)]
pub(crate) struct GroupMap<T> {
    map: HashMap<Group, T>,
    breadths: Breadths,
}

impl<T> Default for GroupMap<T> {
    fn default() -> Self {
        Self {
            map: HashMap::default(),
            breadths: Breadths::default(),
        }
    }
}

impl<T> GroupMap<T> {
    /// The groups of a request that may have an entry.
    #[inline]
    pub(crate) fn groups_of<'a>(
        &self,
        traits: &'a Traits,
    ) -> impl Iterator<Item = Group> + use<'a, T> {
        self.breadths.groups_of(traits)
    }

    pub(crate) fn covering<'a, 'b>(
        &'a self,
        traits: &'b Traits,
    ) -> impl Iterator<Item = (Group, &'a T)> + use<'a, 'b, T> {
        (self.groups_of(traits)).filter_map(|group| Some((group, self.map.get(&group)?)))
    }

    #[inline]
    pub(crate) fn narrowest(&self, traits: &Traits) -> Option<(Group, &T)> {
        let mut breadths = self.breadths;
        iter::from_fn(|| breadths.pop_narrowest()).find_map(|breadth| {
            let group = traits.group(breadth);
            Some((group, self.map.get(&group)?))
        })
    }

    pub(crate) fn insert(&mut self, group: Group, entry: T) {
        self.breadths.insert(group.breadth());
        self.map.insert(group, entry);
    }

    /// Shows `visit` each entry that covers a request, and removes those for which it says `false`.
    #[inline]
    pub(crate) fn retain_covering(
        &mut self,
        traits: &Traits,
        mut visit: impl FnMut(Group, &mut T) -> bool,
    ) {
        for group in self.groups_of(traits) {
            if self
                .map
                .get_mut(&group)
                .is_some_and(|entry| !visit(group, entry))
            {
                self.remove(group);
            }
        }
    }

    #[inline]
    pub(crate) fn for_each_covering(
        &mut self,
        traits: &Traits,
        mut visit: impl FnMut(Group, &mut T),
    ) {
        self.retain_covering(traits, |group, entry| {
            visit(group, entry);
            true
        });
    }

    pub(crate) fn get(&self, group: Group) -> Option<&T> {
        self.map.get(&group)
    }

    pub(crate) fn get_or_insert_with(&mut self, group: Group, new: impl FnOnce() -> T) -> &mut T {
        self.breadths.insert(group.breadth());
        self.map.entry(group).or_insert_with(new)
    }

    pub(crate) fn remove(&mut self, group: Group) -> Option<T> {
        let removed = self.map.remove(&group);
        if self.map.is_empty() {
            *self = Self::default();
        }
        removed
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(Group, &mut T) -> bool) {
        self.map.retain(|group, entry| keep(*group, entry));
        self.map.shrink_to_fit();
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Group, &T)> {
        self.map.iter().map(|(group, entry)| (*group, entry))
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.map.values()
    }

    pub(crate) fn len(&self) -> usize {
        self.map.len()
    }

    /// Without what the entries themselves point to.
    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        self.map.capacity() * size_of::<(Group, T)>() * 8 / 7
    }
}
