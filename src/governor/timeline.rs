//! Keeps apart the runtimes whose clocks are paused.
//!
//! Each has a time of its own, so a layer in a `static` that two tests use would have one test's
//! debts and pauses fall in the other's future. Each such runtime gets a governor of its own.

use std::cell::Cell;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::Governor;
use crate::runtime::{Handle, Id, is_paused};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Timeline {
    Real,
    Paused(Id),
}

impl Timeline {
    #[inline]
    fn current() -> Option<Self> {
        thread_local!(static KNOWN: Cell<Option<(Id, Timeline)>> = const { Cell::new(None) });

        let runtime = Handle::try_current().ok()?.id();
        match KNOWN.get() {
            Some((known, timeline)) if known == runtime => Some(timeline),
            _ => {
                let timeline = if is_paused() {
                    Self::Paused(runtime)
                } else {
                    Self::Real
                };
                KNOWN.set(Some((runtime, timeline)));
                Some(timeline)
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Forks {
    /// The first timeline to use the governor, which keeps it.
    home: OnceLock<Timeline>,
    others: Mutex<Vec<(Timeline, Governor)>>,
}

impl Forks {
    /// The governor for the current runtime, if that is not the original.
    #[inline]
    pub(super) fn current(&self, fork: impl FnOnce() -> Governor) -> Option<Governor> {
        let timeline = Timeline::current().filter(|it| it != self.home.get_or_init(|| *it))?;
        let mut others = self.others.lock().unwrap_or_else(PoisonError::into_inner);
        let known = others.iter().position(|(other, _)| *other == timeline);
        let index = known.unwrap_or_else(|| {
            others.push((timeline, fork()));
            others.len() - 1
        });
        Some(others[index].1.clone())
    }
}
