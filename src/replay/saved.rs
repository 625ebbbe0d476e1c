//! A call's request, in whatever form lets it be sent next.

use std::borrow::Cow;
use std::mem;

use http::HeaderMap;

use super::body::{BodyFactory, Maker, ReplayBody};
use super::head::Head;
use super::recording::Allowance;
use super::request::HttpRequest;
use crate::limit::Target;

const UNSENT: &str = "a call holds its request until it sends it";

pub(crate) struct Saved<Req> {
    /// The whole request before an attempt. During one, a bare copy, unless `streams` makes those.
    request: Option<Req>,
    /// Empty while the request is queued.
    head: Head,
    streams: Option<Maker<Req>>,
}

impl<Req> Saved<Req> {
    #[inline]
    pub(crate) fn new(request: Req) -> Self {
        Self {
            request: Some(request),
            head: Head::default(),
            streams: None,
        }
    }

    /// The request, which must not have been sent since it was last restored.
    #[inline]
    pub(crate) fn unsent(&mut self) -> &mut Req {
        self.request.as_mut().expect(UNSENT)
    }
}

impl<Req: HttpRequest> Saved<Req> {
    #[inline]
    pub(crate) fn head(&mut self) -> &Head {
        if let (true, Some(request)) = (self.head.is_empty(), &self.request) {
            self.head = Head::copy(
                request.method(),
                request.target(),
                request.headers(),
                |_, _| {},
            );
        }
        &self.head
    }

    pub(crate) fn target(&self) -> Target<'_> {
        match &self.request {
            Some(request) if self.head.is_empty() => request.target(),
            _ => self.head.target(),
        }
    }

    pub(crate) fn headers(&self) -> Cow<'_, HeaderMap> {
        match &self.request {
            Some(request) if self.head.is_empty() => Cow::Borrowed(request.headers()),
            _ => Cow::Owned(self.head.headers().unwrap_or_default()),
        }
    }

    /// Takes a copy of the head that has already been made.
    #[inline]
    pub(crate) fn keep_head(&mut self, head: Head) {
        self.head = head;
    }

    /// Frees the copy of a request that is whole and has to wait.
    pub(crate) fn shed_head(&mut self) {
        self.head = Head::default();
    }

    /// Gives up the request, keeping what it takes to [`restore`](Self::restore) it.
    #[inline]
    pub(crate) fn take(&mut self, factory: Option<&BodyFactory>, allowance: &Allowance) -> Req {
        self.head();
        let (Some(request), None) = (&mut self.request, &self.streams) else {
            return self.request.take().expect(UNSENT);
        };
        if let Some(copy) = request.bare_copy() {
            return mem::replace(request, copy);
        }
        let bodies = factory.and_then(BodyFactory::maker);
        let bodies = bodies.or_else(|| request.body_mut()?.record(allowance));
        self.streams = bodies.map(|bodies| request.bare_copies(bodies));
        self.request.take().expect(UNSENT)
    }

    /// Gives up a request that will not be sent again, so that nothing is recorded for it.
    pub(crate) fn take_for_good(&mut self) -> Req {
        self.head();
        self.streams = None;
        self.request.take().expect(UNSENT)
    }

    /// Rebuilds the request for another attempt, if it can be the same as the last.
    pub(crate) fn restore(&mut self) -> Option<()> {
        if let Some(streams) = &self.streams {
            self.request = streams();
        }
        let request = self.request.as_mut()?;
        request.aim(self.head.target())?;
        *request.headers_mut() = self.head.headers()?;
        Some(())
    }
}
