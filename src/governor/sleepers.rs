//! The calls that wait outside the lines: for their own backoff, or for the inner service.

use std::task::Waker;

use slab::Slab;

use super::scopes::ScopeId;
use crate::limit::Traits;

#[derive(Clone, Copy, Debug)]
pub(super) struct SleeperId(u32);

#[derive(Debug)]
pub(super) struct Sleeper {
    pub(super) scope: ScopeId,
    pub(super) traits: Traits,
    /// Woken if the governor closes.
    pub(super) waker: Waker,
}

#[derive(Debug, Default)]
pub(super) struct Sleepers(Slab<Sleeper>);

impl Sleepers {
    pub(super) fn add(&mut self, sleeper: Sleeper) -> SleeperId {
        SleeperId(self.0.insert(sleeper) as u32)
    }

    pub(super) fn remove(&mut self, id: SleeperId) -> Waker {
        let waker = self.0.remove(id.0 as usize).waker;
        if self.0.is_empty() {
            self.0 = Slab::new();
        }
        waker
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Sleeper> {
        self.0.iter().map(|(_, sleeper)| sleeper)
    }
}
