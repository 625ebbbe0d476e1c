//! Lets many calls use a service that is not `Clone`, with no task and no buffer.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use tower::{BoxError, Service};

pub(super) struct Shared<S>(Arc<Parts<S>>);

struct Parts<S> {
    /// `None` once it has failed, since tower forbids using it then.
    service: Mutex<Option<S>>,
    waiters: Arc<Waiters>,
}

/// A service remembers one waker, so it is given one that wakes all who wait for it.
#[derive(Default)]
struct Waiters(Mutex<Vec<Waker>>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        let wakers = mem::take(&mut *lock(&self.0));
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl<S> Shared<S> {
    pub(super) fn new(service: S) -> Self {
        Self(Arc::new(Parts {
            service: Mutex::new(Some(service)),
            waiters: Arc::default(),
        }))
    }

    /// Hands the service to `use_it` when it is ready, with no other user in between.
    pub(super) fn poll_with<Req, T>(
        &self,
        cx: &Context<'_>,
        use_it: impl FnOnce(&mut S) -> T,
    ) -> Poll<Result<T, BoxError>>
    where
        S: Service<Req, Error: Into<BoxError>>,
    {
        let Parts { service, waiters } = &*self.0;
        let mut slot = lock(service);
        let service = slot.as_mut().ok_or("the inner service has failed")?;
        // It is listed first, since the service may wake its waker before it returns.
        lock(&waiters.0).push(cx.waker().clone());
        let waker = Waker::from(waiters.clone());
        let readiness = std::task::ready!(service.poll_ready(&mut Context::from_waker(&waker)));
        let used = readiness.map(|()| use_it(service)).map_err(Into::into);
        slot.take_if(|_| used.is_err());
        // Only the holder of the service adds to the list, so the last in it is our own.
        let mut others = mem::take(&mut *lock(&waiters.0));
        drop(slot);
        others.pop();
        others.into_iter().for_each(Waker::wake);
        Poll::Ready(used)
    }
}

impl<S> Clone for Shared<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
