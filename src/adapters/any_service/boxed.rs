//! Boxes any body as one that is `Sync`, which octocrab demands and tonic's and kube's are not.

use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use tower::BoxError;

use super::Boxed;

struct Locked<B>(Mutex<Pin<Box<B>>>);

pub(super) fn boxed<B: Body<Error: Into<BoxError>> + Send + 'static>(body: B) -> Boxed {
    Boxed::new(Locked(Mutex::new(Box::pin(body))))
}

impl<B: Body<Error: Into<BoxError>>> Body for Locked<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let body = self
            .get_mut()
            .0
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        let to_bytes =
            |frame: Frame<B::Data>| frame.map_data(|mut data| data.copy_to_bytes(data.remaining()));
        body.as_mut()
            .poll_frame(cx)
            .map_ok(to_bytes)
            .map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().is_ok_and(|body| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0
            .lock()
            .map(|body| body.size_hint())
            .unwrap_or_default()
    }
}
