//! Whether the client beneath the layer followed a redirect.
//!
//! If it did, the first request was taken, and the response is about another.

use std::any::type_name;
use std::ptr;

use http::Uri;
use http::uri::Authority;
use percent_encoding::percent_decode_str;

use super::head::Head;
use crate::limit::Target;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Redirect {
    #[default]
    None,
    SameHost,
    /// The same path at another host, which is also how a URL looks if middleware has rewritten it.
    Relayed,
    OtherHost,
}

impl Redirect {
    /// Compares two URLs, but for the ways in which a client may have normalised the second.
    fn between(from: Target<'_>, to: Target<'_>) -> Self {
        let plain = |text: &str| -> Vec<_> {
            percent_decode_str(text.strip_prefix('/').unwrap_or(text)).collect()
        };
        let (asked, answered) = (from.path_and_query, to.path_and_query);
        let same_url = if from.authority.is_empty() {
            // Middleware has put a base URL in front of it.
            answered.ends_with(asked) || plain(answered).ends_with(&plain(asked))
        } else if from.host().eq_ignore_ascii_case(to.host()) {
            from.scheme == to.scheme && plain(asked) == plain(answered)
        } else if to.path().ends_with(from.path()) || plain(to.path()) == plain(from.path()) {
            return Self::Relayed;
        } else {
            return Self::OtherHost;
        };
        if same_url { Self::None } else { Self::SameHost }
    }
}

/// What an attempt knows of the way that it went.
#[derive(Clone, Copy, Debug)]
pub struct Departure<'a> {
    pub(crate) head: &'a Head,
    /// The request's own authority, which shares its memory. Kept only if a replay could do harm, and
    /// `FollowRedirect` is beneath.
    pub(crate) authority: Option<&'a Authority>,
}

/// What the inner service's type shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inner {
    FollowsRedirects,
    Other,
}

impl Inner {
    pub(crate) fn of<S>() -> Self {
        match type_name::<S>().contains("::FollowRedirect<") {
            true => Self::FollowsRedirects,
            false => Self::Other,
        }
    }
}

impl Departure<'_> {
    /// What it means that the response came from `arrival`.
    #[inline]
    pub(crate) fn ending_at(&self, arrival: Target<'_>) -> Redirect {
        match self.head.is_for(arrival) {
            true => Redirect::None,
            false => Redirect::between(self.head.target(), arrival),
        }
    }

    /// `arrival` is what `FollowRedirect` says that it asked for last.
    pub(crate) fn redirect_to(&self, arrival: Option<&Uri>) -> Redirect {
        let by_text = arrival.map(|uri| self.ending_at(Target::of(uri)));
        match (by_text, self.authority) {
            // A redirect back to the same URL is parsed anew, and so lies elsewhere in memory. So
            // does any URL that has been through reqwest, hence the look at the type. And a version
            // of tower-http that we do not know may have gone anywhere.
            (Some(Redirect::None) | None, Some(sent)) => match arrival.and_then(Uri::authority) {
                Some(last) if ptr::eq(last.as_str(), sent.as_str()) => Redirect::None,
                _ => Redirect::SameHost,
            },
            (by_text, _) => by_text.unwrap_or(Redirect::None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_normalised_url_is_no_redirect() {
        for (from, to, expected) in [
            ("http://me:pw@A.test:80", "http://a.test/", Redirect::None),
            ("http://a.test?q='", "http://a.test/?q=%27", Redirect::None),
            ("/items", "https://a.test/v3/items", Redirect::None),
            ("/items", "https://a.test/items/7", Redirect::SameHost),
            ("http://a.test/", "https://a.test/", Redirect::SameHost),
            ("http://a.test/", "http://a.test/?id=7", Redirect::SameHost),
            ("http://a.test/", "http://a.test:81/", Redirect::Relayed),
            ("http://a.test/x", "http://b.test/v1/x?k", Redirect::Relayed),
            ("http://a.test/x", "http://b.test/y", Redirect::OtherHost),
        ] {
            let [from, to] = [from, to].map(Uri::from_static);
            let redirect = Redirect::between(Target::of(&from), Target::of(&to));
            assert_eq!(redirect, expected, "{from} {to}");
        }
    }
}
