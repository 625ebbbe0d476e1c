use http::{Extensions, HeaderMap, Response, StatusCode};
use http_body::Body;

use super::redirect::{Departure, Redirect};
use super::request::Sealed;
use crate::Outcome;
use crate::adapters::tower_http::final_uri;
use crate::runtime::MaybeSend;

/// A response that the layer can read: `http::Response` with any `Send` body, or
/// `reqwest::Response`.
///
/// This trait is sealed.
pub trait HttpResponse: Sealed + Sized + MaybeSend + 'static {
    #[doc(hidden)]
    type Body: Body<Error: MaybeSend> + MaybeSend + 'static;

    #[doc(hidden)]
    fn status(&self) -> StatusCode;

    #[doc(hidden)]
    fn headers(&self) -> &HeaderMap;

    /// `None` if it has no room for any.
    #[doc(hidden)]
    fn extensions_mut(&mut self) -> Option<&mut Extensions>;

    #[doc(hidden)]
    fn attach(&mut self, value: impl Clone + Send + Sync + 'static) {
        if let Some(extensions) = self.extensions_mut() {
            extensions.insert(value);
        }
    }

    /// What a layer beneath has said of the call.
    #[doc(hidden)]
    fn outcome(&mut self) -> Option<Outcome> {
        self.extensions_mut()?.get().copied()
    }

    #[doc(hidden)]
    fn has_no_body(&self) -> bool;

    #[doc(hidden)]
    fn redirect(&self, departure: Departure<'_>) -> Redirect;

    /// Fails if that could not be undone.
    #[doc(hidden)]
    fn into_http(self) -> Result<Response<Self::Body>, Self>;

    #[doc(hidden)]
    fn from_http(response: Response<Self::Body>) -> Self;
}

impl<B> Sealed for Response<B> {}

impl<B: Body<Error: MaybeSend> + MaybeSend + 'static> HttpResponse for Response<B> {
    type Body = B;

    fn status(&self) -> StatusCode {
        self.status()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn extensions_mut(&mut self) -> Option<&mut Extensions> {
        Some(self.extensions_mut())
    }

    fn has_no_body(&self) -> bool {
        self.body().is_end_stream()
    }

    fn redirect(&self, departure: Departure<'_>) -> Redirect {
        departure.redirect_to(final_uri(self.extensions()))
    }

    fn into_http(self) -> Result<Self, Self> {
        Ok(self)
    }

    fn from_http(response: Self) -> Self {
        response
    }
}
