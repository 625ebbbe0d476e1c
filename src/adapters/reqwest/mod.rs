//! reqwest's own request and response, since converting them loses the URL and redirects' replay.

cfg_select! {
    all(target_family = "wasm", target_os = "unknown") => {
        mod web;
        pub(crate) use self::web::rewrap;
    }
    _ => {
        mod native;
        pub(crate) use self::native::rewrap;
    }
}

use std::mem;

use http::{HeaderMap, Method};
use reqwest::{Body, Request};
use tower::BoxError;
use url::{Position, Url};

use crate::limit::{Route, Target};
use crate::replay::body::Maker;
use crate::replay::{Identity, Sealed};
use crate::{HttpRequest, RequestOptions};

#[inline]
fn target_of(url: &Url) -> Target<'_> {
    Target {
        scheme: url.scheme(),
        authority: url.authority(),
        path_and_query: &url[Position::BeforePath..Position::AfterQuery],
    }
}

impl Sealed for Request {}

impl HttpRequest for Request {
    type Body = Body;

    fn method(&self) -> &Method {
        self.method()
    }

    #[inline]
    fn target(&self) -> Target<'_> {
        target_of(self.url())
    }

    #[inline]
    fn identity(&mut self) -> Identity<'_> {
        Identity::Url(self.url().as_str())
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    fn body_mut(&mut self) -> Option<&mut Body> {
        self.body_mut().as_mut()
    }

    fn options(&self) -> Option<&RequestOptions> {
        None
    }

    #[inline]
    fn bare_copy(&mut self) -> Option<Self> {
        let headers = mem::take(self.headers_mut());
        let copy = self.try_clone();
        *self.headers_mut() = headers;
        copy
    }

    fn bare_copies(&mut self, body: Maker<Body>) -> Maker<Self> {
        let stream = self.body_mut().take();
        let template = self.bare_copy();
        *self.body_mut() = stream;
        Box::new(move || {
            let mut copy = template.as_ref()?.try_clone()?;
            *copy.body_mut() = Some(body()?);
            Some(copy)
        })
    }

    fn aim(&mut self, _: Target<'_>) -> Option<()> {
        Some(())
    }
}

/// Cuts the URL that a reqwest error shows down to its origin and route.
pub(crate) fn scrub(error: &mut BoxError) {
    #[cfg(feature = "reqwest-middleware")]
    if let Some(error) = error
        .downcast_mut()
        .and_then(super::reqwest_middleware::client_error)
    {
        return scrub_url(error);
    }
    if let Some(error) = error.downcast_mut() {
        scrub_url(error);
    }
}

fn scrub_url(error: &mut reqwest::Error) {
    if let Some(url) = error.url_mut() {
        url.set_path(&Route::of(url.path()).to_string());
        url.set_query(None);
        url.set_fragment(None);
        // These fail only for a URL that cannot have credentials.
        let _ = (url.set_username(""), url.set_password(None));
    }
}
