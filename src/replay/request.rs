use http::uri::Authority;
use http::{Extensions, HeaderMap, Method, Request, Uri};

use super::body::{Maker, ReplayBody};
use crate::RequestOptions;
use crate::limit::Target;

pub trait Sealed {}

/// How a request can be known again after it has passed through middleware.
#[derive(Debug)]
pub enum Identity<'a> {
    /// It can carry a marker.
    Extensions(&'a mut Extensions),
    /// It owns this text, which stays where it is when the request moves.
    #[cfg(feature = "reqwest")]
    Url(&'a str),
}

/// A request that the layer can send: `http::Request` with a [`ReplayBody`], or `reqwest::Request`.
///
/// This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a request that the layer can send",
    note = "for `reqwest::Request`, turn on the `reqwest` feature",
    note = "for something that builds a request, put `ServiceBuilder::filter_async` above the layer to build it"
)]
pub trait HttpRequest: Sealed + Sized {
    #[doc(hidden)]
    type Body: ReplayBody;

    #[doc(hidden)]
    fn method(&self) -> &Method;

    #[doc(hidden)]
    fn target(&self) -> Target<'_>;

    /// The authority, if a copy shares the request's memory.
    #[doc(hidden)]
    fn shared_authority(&self) -> Option<Authority> {
        None
    }

    #[doc(hidden)]
    fn identity(&mut self) -> Identity<'_>;

    #[doc(hidden)]
    fn headers(&self) -> &HeaderMap;

    #[doc(hidden)]
    fn headers_mut(&mut self) -> &mut HeaderMap;

    #[doc(hidden)]
    fn body_mut(&mut self) -> Option<&mut Self::Body>;

    #[doc(hidden)]
    fn options(&self) -> Option<&RequestOptions>;

    /// A copy without headers, and perhaps without a target. `None` if the body is a stream.
    #[doc(hidden)]
    fn bare_copy(&mut self) -> Option<Self>;

    /// A maker of bare copies whose bodies come from `body`.
    #[doc(hidden)]
    fn bare_copies(&mut self, body: Maker<Self::Body>) -> Maker<Self>;

    /// Gives a bare copy its target, if it lacks it.
    #[doc(hidden)]
    fn aim(&mut self, target: Target<'_>) -> Option<()>;
}

impl<B> Sealed for Request<B> {}

#[inline]
fn bare<A, B>(request: &Request<A>, body: B) -> Request<B> {
    let mut copy = Request::new(body);
    *copy.method_mut() = request.method().clone();
    *copy.version_mut() = request.version();
    *copy.extensions_mut() = request.extensions().clone();
    copy
}

impl<B: ReplayBody> HttpRequest for Request<B> {
    type Body = B;

    fn method(&self) -> &Method {
        self.method()
    }

    #[inline]
    fn target(&self) -> Target<'_> {
        Target::of(self.uri())
    }

    #[inline]
    fn shared_authority(&self) -> Option<Authority> {
        self.uri().authority().cloned()
    }

    #[inline]
    fn identity(&mut self) -> Identity<'_> {
        Identity::Extensions(self.extensions_mut())
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    fn body_mut(&mut self) -> Option<&mut B> {
        Some(self.body_mut())
    }

    fn options(&self) -> Option<&RequestOptions> {
        self.extensions().get()
    }

    #[inline]
    fn bare_copy(&mut self) -> Option<Self> {
        Some(bare(self, self.body().try_clone()?))
    }

    fn bare_copies(&mut self, body: Maker<B>) -> Maker<Self> {
        let template = bare(self, ());
        Box::new(move || Some(bare(&template, body()?)))
    }

    fn aim(&mut self, target: Target<'_>) -> Option<()> {
        fn part<T: std::str::FromStr>(text: &str) -> Option<Option<T>> {
            (!text.is_empty()).then(|| text.parse()).transpose().ok()
        }
        let mut parts = http::uri::Parts::default();
        parts.scheme = part(target.scheme)?;
        parts.authority = part(target.authority)?;
        parts.path_and_query = part(target.path_and_query)?;
        *self.uri_mut() = Uri::from_parts(parts).ok()?;
        Some(())
    }
}
