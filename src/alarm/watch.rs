//! A timer that all the calls on one thread share.
//!
//! Registering a timer and cancelling it again would be a quarter of a quick call's cost, and takes
//! a lock that all of a runtime's threads contend for. So an attempt first joins its thread's
//! watch, which wakes it after a short while. Only an attempt that lasts that long sets a timer.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use slab::Slab;

use crate::runtime::{Handle, Id, Instant, sleep_until};

/// How long one watch lasts.
pub(super) const PERIOD: Duration = Duration::from_millis(100);

thread_local!(static CURRENT: RefCell<Option<Arc<Watch>>> = const { RefCell::new(None) });

struct Watch {
    runtime: Id,
    /// `None` once it has ended.
    wakers: Mutex<Option<Slab<Waker>>>,
}

impl Watch {
    fn start(runtime: &Handle) -> Arc<Self> {
        let watch = Arc::new(Self {
            runtime: runtime.id(),
            wakers: Mutex::new(Some(Slab::new())),
        });
        let (end, timer) = (End(watch.clone()), sleep_until(Instant::now() + PERIOD));
        runtime.spawn(async move {
            timer.await;
            drop(end);
        });
        watch
    }

    fn wakers(&self) -> MutexGuard<'_, Option<Slab<Waker>>> {
        self.wakers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn join(self: &Arc<Self>, waker: &Waker) -> Option<Post> {
        let key = self.wakers().as_mut()?.insert(waker.clone());
        Some(Post {
            watch: self.clone(),
            key,
        })
    }
}

/// Ends a watch when its time is up, or when its runtime shuts down.
struct End(Arc<Watch>);

impl Drop for End {
    fn drop(&mut self) {
        let wakers = self.0.wakers().take();
        wakers
            .into_iter()
            .flatten()
            .for_each(|(_, waker)| waker.wake());
    }
}

/// A post in a watch, which is given up on drop.
pub(crate) struct Post {
    watch: Arc<Watch>,
    key: usize,
}

impl Post {
    /// Has `waker` woken within [`PERIOD`].
    pub(super) fn take(waker: &Waker) -> Option<Self> {
        let runtime = Handle::current();
        let current = CURRENT.try_with(|current| {
            let current = current.borrow();
            current
                .as_ref()
                .filter(|watch| watch.runtime == runtime.id())?
                .join(waker)
        });
        current.ok()?.or_else(|| {
            let watch = Watch::start(&runtime);
            CURRENT.set(Some(watch.clone()));
            watch.join(waker)
        })
    }

    /// Whether the watch is still going to wake `waker`.
    pub(super) fn will_wake(&self, waker: &Waker) -> bool {
        self.watch
            .wakers()
            .as_ref()
            .is_some_and(|wakers| wakers[self.key].will_wake(waker))
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        // Dropping a waker can run any code, so it outlives the lock.
        let _waker = self
            .watch
            .wakers()
            .as_mut()
            .map(|wakers| wakers.remove(self.key));
    }
}
