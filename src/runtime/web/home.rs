//! Keeps a future in the request that it began in.
//!
//! An edge worker serves many requests with one instance, and gives a `fetch` or a timer to whichever
//! is running. A waker runs its task in the request that woke it, so one call's attempt could be cancelled
//! when another call's request ends. A promise always goes on in the request that made it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use send_wrapper::SendWrapper;
use wasm_bindgen_futures::JsFuture;
use wasm_bindgen_futures::js_sys::{Function, Promise};
use wasm_bindgen_futures::wasm_bindgen::JsValue;

pub(crate) struct Home(Option<Relay>);

impl Home {
    pub(crate) fn new() -> Self {
        Self(None)
    }

    /// A waker that has `task` woken in the request that is running now.
    pub(crate) fn waker<'a>(&'a mut self, task: &'a Waker) -> &'a Waker {
        let is_used = |relay: &mut Relay| {
            Pin::new(&mut relay.promise)
                .poll(&mut Context::from_waker(task))
                .is_ready()
        };
        self.0.take_if(is_used);
        let relay = self.0.get_or_insert_with(|| {
            let mut relay = Relay::new();
            is_used(&mut relay);
            relay
        });
        &relay.waker
    }
}

struct Relay {
    promise: JsFuture,
    /// Resolves the promise.
    waker: Waker,
}

impl Relay {
    fn new() -> Self {
        let mut waker = Waker::noop().clone();
        let promise = Promise::new(&mut |resolve, _| {
            waker = Arc::new(Resolve(SendWrapper::new(resolve))).into()
        });
        Self {
            promise: promise.into(),
            waker,
        }
    }
}

/// What waits for a promise is freed only when that is settled.
impl Drop for Relay {
    fn drop(&mut self) {
        self.waker.wake_by_ref();
    }
}

struct Resolve(SendWrapper<Function>);

impl Wake for Resolve {
    fn wake(self: Arc<Self>) {
        // Resolving cannot throw.
        _ = self.0.call0(&JsValue::UNDEFINED);
    }
}
