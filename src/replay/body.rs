//! The request bodies that can be sent again.

use std::any::Any;
use std::mem;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use http_body::Body;
use http_body_util::combinators::{BoxBody, UnsyncBoxBody};
use http_body_util::{Empty, Full};

use super::recording::{Allowance, record};
use crate::limit::Payload;

/// Makes a body or a request for each further attempt, for as long as that is possible.
pub(crate) type Maker<T> = Box<dyn Fn() -> Option<T> + Send + Sync>;

/// A request body that the layer knows how to send again.
///
/// **If the compiler says that an SDK's body lacks it**, add [`buffering`](crate::RetryAfterLayer::buffering)
/// or [`streaming`](crate::RetryAfterLayer::streaming) to the layer.
///
/// It is implemented for the in-memory bodies, for boxed bodies, and, with their features, for the bodies of
/// axum and reqwest. For an in-memory body of your own, implement it:
///
/// ```
/// #[derive(Clone)]
/// struct Json(bytes::Bytes);
///
/// impl tower_retry_after::ReplayBody for Json {
///     fn try_clone(&self) -> Option<Self> {
///         Some(self.clone())
///     }
///
///     fn is_known_empty(&self) -> bool {
///         self.0.is_empty()
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a request body that can be replayed",
    note = "if it can be made from `Bytes`, as kube's and octocrab's can, use `RetryAfterLayer::default().buffering()`",
    note = "if a function makes it from a stream, name that, as in `RetryAfterLayer::default().streaming(tonic::body::Body::new)`",
    note = "if the service takes a boxed body, use `RetryAfterLayer::default().streaming(std::convert::identity)`"
)]
pub trait ReplayBody: Sized + 'static {
    /// A copy of the body, if it is in memory. With `None` the request is sent once.
    fn try_clone(&self) -> Option<Self>;

    /// Whether the body is certain to have no bytes. Such a request gets no generated idempotency
    /// key, since some proxies would take that as leave to repeat it.
    fn is_known_empty(&self) -> bool {
        false
    }

    /// What can be seen of it without reading a stream.
    #[doc(hidden)]
    fn payload(&self) -> Payload {
        Payload::EMPTY
    }

    /// Replaces a stream with one that is recorded as it is read.
    #[doc(hidden)]
    fn record(&mut self, _allowance: &Allowance) -> Option<Maker<Self>> {
        None
    }
}

macro_rules! in_memory {
    ($(impl $(<$data:ident: $($bound:path)|*>)? for $body:ty => $is_empty:expr, $payload:expr;)*) => {$(
        impl $(<$data: $($bound +)* 'static>)? ReplayBody for $body {
            #[inline]
            fn try_clone(&self) -> Option<Self> {
                Some(Clone::clone(self))
            }

            #[inline]
            fn is_known_empty(&self) -> bool {
                $is_empty(self)
            }

            #[inline]
            fn payload(&self) -> Payload {
                $payload(self)
            }
        }
    )*};
}

in_memory! {
    impl for () => |_| true, |_| Payload::EMPTY;
    impl for &'static str => str::is_empty, payload_of_bytes;
    impl for String => String::is_empty, payload_of_bytes;
    impl for Vec<u8> => Vec::is_empty, payload_of_bytes;
    impl for Bytes => Bytes::is_empty, payload_of_bytes;
    impl<D: Buf> for Empty<D> => is_empty, |_| Payload::EMPTY;
    impl<D: Buf | Clone> for Full<D> => is_empty, payload_of_full;
}

#[inline]
fn payload_of_bytes(body: &impl AsRef<[u8]>) -> Payload {
    Payload::of(body.as_ref())
}

#[inline]
fn payload_of_full<D: Buf + Clone>(body: &Full<D>) -> Payload {
    match body.clone().into_inner() {
        Some(data) if data.chunk().len() == data.remaining() => Payload::of(data.chunk()),
        _ => payload_of_stream(body),
    }
}

pub(crate) fn payload_of_stream(body: &impl Body) -> Payload {
    Payload::unread(body.size_hint().lower())
}

#[inline]
pub(crate) fn is_empty(body: &impl Body) -> bool {
    body.is_end_stream() || body.size_hint().upper() == Some(0)
}

macro_rules! boxed {
    ($($boxed:ident),*) => {$(
        impl<E: 'static> ReplayBody for $boxed<Bytes, E> {
            fn try_clone(&self) -> Option<Self> {
                self.is_end_stream().then(Self::default)
            }

            fn is_known_empty(&self) -> bool {
                is_empty(self)
            }

            fn payload(&self) -> Payload {
                payload_of_stream(self)
            }

            fn record(&mut self, allowance: &Allowance) -> Option<Maker<Self>> {
                let source = mem::take(self);
                Some(record(self, source, allowance, Self::new))
            }
        }
    )*};
}

boxed!(BoxBody, UnsyncBoxBody);

/// A user's function that makes bodies of some type.
#[derive(Clone)]
pub(crate) struct BodyFactory(Arc<dyn Any + Send + Sync>);

type Factory<B> = Arc<dyn Fn() -> B + Send + Sync>;

impl BodyFactory {
    pub(crate) fn new<B: ReplayBody>(make: impl Fn() -> B + Send + Sync + 'static) -> Self {
        let make: Factory<B> = Arc::new(make);
        Self(Arc::new(make))
    }

    pub(crate) fn makes<B: ReplayBody>(&self) -> bool {
        self.0.is::<Factory<B>>()
    }

    /// `None` if it makes another type.
    pub(crate) fn maker<B: ReplayBody>(&self) -> Option<Maker<B>> {
        let make = self.0.downcast_ref::<Factory<B>>()?.clone();
        Some(Box::new(move || Some(make())))
    }
}
