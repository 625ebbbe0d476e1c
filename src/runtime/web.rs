//! JavaScript's event loop. It needs no `window`, so it also runs in a worker or under Node.

use std::convert::Infallible;
pub(crate) use std::convert::identity as unconstrained;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use gloo_timers::future::TimeoutFuture;
pub(crate) use web_time::Instant;
use web_time::web::SystemTimeExt;

/// `setTimeout` fires at once if it is given more milliseconds than this.
const LONGEST_TIMEOUT: u128 = i32::MAX as u128;

pub(crate) type BoxFuture<T> = Pin<Box<dyn Future<Output = T>>>;

/// `Send`, except on the web, which has one thread.
pub trait MaybeSend {}

impl<T> MaybeSend for T {}

/// The event loop, of which there is always one.
#[derive(Debug)]
pub(crate) struct Handle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Id;

impl Handle {
    pub(crate) fn current() -> Self {
        Self
    }

    pub(crate) fn try_current() -> Result<Self, Infallible> {
        Ok(Self)
    }

    pub(crate) fn id(&self) -> Id {
        Id
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        wasm_bindgen_futures::spawn_local(task);
    }
}

/// Its timeout is cleared on drop, so it does not keep Node running.
pub(crate) struct Sleep {
    until: Instant,
    timeout: Option<TimeoutFuture>,
}

pub(crate) fn sleep_until(until: Instant) -> Sleep {
    let timeout = None;
    Sleep { until, timeout }
}

impl Sleep {
    pub(crate) fn reset(mut self: Pin<&mut Self>, until: Instant) {
        *self = sleep_until(until);
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        // A timeout can fire a little early by this clock, so the clock decides.
        loop {
            let left = self.until.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Poll::Ready(());
            }
            let millis = left.as_nanos().div_ceil(1_000_000).min(LONGEST_TIMEOUT);
            let timeout = (self.timeout).get_or_insert_with(|| TimeoutFuture::new(millis as u32));
            ready!(Pin::new(timeout).poll(cx));
            self.timeout = None;
        }
    }
}

/// Runs `work` until it ends or the time is up.
pub(crate) async fn run_until(until: Instant, work: impl Future<Output = ()>) {
    let (mut work, mut sleep) = (pin!(work), pin!(sleep_until(until)));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Pending => sleep.as_mut().poll(cx),
        done => done,
    })
    .await;
}

/// Tasks have no budget here.
pub(crate) async fn consume_budget() {}

pub(crate) fn wall_clock() -> SystemTime {
    web_time::SystemTime::now().to_std()
}

pub(crate) fn is_paused() -> bool {
    false
}
