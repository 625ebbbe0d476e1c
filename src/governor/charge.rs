use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use super::Governor;
use crate::limit::{Cost, ScopeKey, Unit};

/// What a request was charged, in the extensions of the response to any request that stated a
/// [cost](crate::RequestOptions::cost).
#[derive(Clone)]
pub struct Charge {
    governor: Governor,
    scope: ScopeKey,
    cost: Arc<Mutex<Cost>>,
}

impl Charge {
    pub(crate) fn new(governor: Governor, scope: ScopeKey, cost: Cost) -> Self {
        Self {
            governor,
            scope,
            cost: Arc::new(Mutex::new(cost)),
        }
    }

    /// Replaces the estimate with the true cost: the difference is refunded, or charged.
    pub fn correct(&self, unit: Unit, actual: u32) {
        let mut cost = self.cost.lock().unwrap_or_else(PoisonError::into_inner);
        let charged = cost.of(unit);
        cost.set(unit, actual);
        drop(cost);
        let now = self.governor.clock().now();
        (self.governor).with(|state| state.queue.correct(self.scope, unit, charged, actual, now));
    }
}

impl fmt::Debug for Charge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Charge")
            .field("cost", &self.cost)
            .finish_non_exhaustive()
    }
}
