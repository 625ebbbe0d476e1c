//! tokio's timers, over `setTimeout`.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use gloo_timers::future::TimeoutFuture;
use web_time::Instant;

/// `setTimeout` fires at once if it is given more milliseconds than this.
const LONGEST_TIMEOUT: u128 = i32::MAX as u128;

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
