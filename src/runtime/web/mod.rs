//! JavaScript's event loop. It needs no `window`, so it also runs in a worker or under Node.

mod home;
mod sleep;

use std::convert::Infallible;
pub(crate) use std::convert::identity as unconstrained;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Context;
use std::time::SystemTime;

pub(crate) use web_time::Instant;
use web_time::web::SystemTimeExt;

pub(crate) use self::home::Home;
pub(crate) use self::sleep::{Sleep, run_until, sleep_until};

pub(crate) type BoxFuture<T> = Pin<Box<dyn Future<Output = T>>>;

/// `Send`, except on the web, which has one thread.
pub trait MaybeSend {}

impl<T> MaybeSend for T {}

/// Whatever is running now. On an edge worker that is one incoming request, which its tasks end with.
/// Nothing says which it is, so no two handles are taken to be the same.
#[derive(Debug)]
pub(crate) struct Handle(Id);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Id(u64);

impl Handle {
    pub(crate) fn current() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(Id(NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    pub(crate) fn try_current() -> Result<Self, Infallible> {
        Ok(Self::current())
    }

    pub(crate) fn id(&self) -> Id {
        self.0
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        wasm_bindgen_futures::spawn_local(async {
            let (mut task, mut home) = (pin!(task), Home::new());
            poll_fn(|cx| {
                task.as_mut()
                    .poll(&mut Context::from_waker(home.waker(cx.waker())))
            })
            .await;
        });
    }
}

/// Tasks have no budget here.
pub(crate) async fn consume_budget() {}

pub(crate) fn wall_clock() -> SystemTime {
    web_time::SystemTime::now().to_std()
}

pub(crate) fn is_paused() -> bool {
    false
}
