//! Lends extensions to a response that has none, as reqwest's has none on the web.

use http::{Extensions, HeaderMap, StatusCode};
use reqwest::Response;

use crate::replay::{Departure, Redirect, Sealed};
use crate::{Charge, HttpResponse, Outcome};

pub(super) struct Extended {
    response: Response,
    /// Used only if the response has no extensions of its own.
    spare: Extensions,
}

impl Extended {
    /// `beneath` is what a layer beneath could not attach to the response.
    #[inline]
    pub(super) fn new(response: Response, beneath: Option<Outcome>) -> Self {
        let mut spare = Extensions::new();
        if let Some(outcome) = beneath {
            spare.insert(outcome);
        }
        Self { response, spare }
    }

    /// Gives the response, and hands `keep` what the caller would have looked for in it.
    #[inline]
    pub(super) fn finish(mut self, keep: impl FnOnce(Extensions)) -> Response {
        if !self.spare.is_empty() {
            // A permit is left behind, since the caller's extensions may outlive the response.
            let mut kept = Extensions::new();
            self.spare.remove::<Outcome>().map(|it| kept.insert(it));
            self.spare.remove::<Charge>().map(|it| kept.insert(it));
            keep(kept);
        }
        self.response
    }
}

impl Sealed for Extended {}

impl HttpResponse for Extended {
    type Body = <Response as HttpResponse>::Body;

    fn status(&self) -> StatusCode {
        self.response.status()
    }

    fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    fn extensions_mut(&mut self) -> Option<&mut Extensions> {
        HttpResponse::extensions_mut(&mut self.response).or(Some(&mut self.spare))
    }

    fn has_no_body(&self) -> bool {
        self.response.has_no_body()
    }

    fn redirect(&self, departure: Departure<'_>) -> Redirect {
        self.response.redirect(departure)
    }

    fn into_http(self) -> Result<http::Response<Self::Body>, Self> {
        let Self { response, spare } = self;
        response
            .into_http()
            .map_err(|response| Self { response, spare })
    }

    fn from_http(response: http::Response<Self::Body>) -> Self {
        Self::new(Response::from_http(response), None)
    }
}
