//! Finds whose request it is.
//!
//! A signature is different on every request, so only the part that names its signer is used.

use std::cell::Cell;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::{HeaderMap, HeaderValue, header};
use xxhash_rust::xxh3::xxh3_64;

use super::{ScopeKey, Strength, Target};
use crate::scan::{contains, split_once};

/// The claims of a JSON Web Token that are about one token or one request, and not about its bearer.
const PASSING_CLAIMS: [&str; 15] = [
    "aio",
    "auth_time",
    "bodyHash",
    "exp",
    "htm",
    "htu",
    "iat",
    "jti",
    "nbf",
    "nonce",
    "qsh",
    "query_hash",
    "uri",
    "uris",
    "uti",
];

/// How vendors end the names of their own key headers. A bare `-key` or `-token` is not enough:
/// idempotency keys, page tokens and the like would make an account of every request.
const KEY_HEADER_ENDINGS: [&str; 19] = [
    "access-key",
    "access-token",
    "api-key",
    "api-key-id",
    "api-token",
    "api_key",
    "apikey",
    "auth-key",
    "auth-token",
    "circle-token",
    "consul-token",
    "fastly-key",
    "figma-token",
    "license-key",
    "secret-key",
    "server-token",
    "subscription-key",
    "subscription-token",
    "vault-token",
];

/// Parts of the names of cookies that say who is signed in. Others, such as a load balancer's,
/// may change with every response.
const SESSION_COOKIE_PARTS: [&str; 9] = [
    "account", "auth", "jwt", "login", "sess", "sid", "tenant", "token", "user",
];

/// The sum of the hashes of a request's credentials, so that their order does not matter.
#[derive(Debug, Default)]
pub(crate) struct Credentials {
    sum: u64,
    /// The same for the headers that say on whose behalf a credential is used.
    tenant: u64,
    strength: Strength,
}

impl Credentials {
    #[inline(always)]
    pub(crate) fn inspect(&mut self, name: &str, value: &HeaderValue) {
        if !may_identify(name) {
            return;
        }
        if is_credential(name) || is_vendors_key(name) {
            self.add_header(value.as_bytes());
        } else if names_tenant(name) {
            self.tenant = self.tenant.wrapping_add(xxh3_64(value.as_bytes()));
        }
    }

    #[inline]
    fn add_header(&mut self, value: &[u8]) {
        let (scheme, rest) = split_once(value, b' ').unwrap_or((b"", value));
        if scheme.starts_with(b"AWS4-")
            || scheme.eq_ignore_ascii_case(b"oauth") && rest.contains(&b'=')
        {
            self.add_parameters(rest, b',');
        } else if let Some(bearer) = jwt_bearer(rest) {
            self.add(bearer, Strength::Random);
        } else {
            self.add_secret(value);
        }
    }

    #[inline]
    fn inspect_query(&mut self, target: Target<'_>) {
        // Beside a credential in a header, `key` or `token` is more likely to name a record or a page.
        if self.sum == 0
            && let Some((_, query)) = target.path_and_query.split_once('?')
        {
            self.add_parameters(query.as_bytes(), b'&');
        }
    }

    fn add_cookies(&mut self, line: &HeaderValue) {
        let cookies = line.as_bytes().split(|byte| *byte == b';');
        for (name, value) in cookies.filter_map(|pair| split_once(pair.trim_ascii(), b'=')) {
            let is_session = SESSION_COOKIE_PARTS.iter().any(|part| contains(name, part));
            if is_session && !is_against_forgery(name) && !is_sealed_afresh(value) {
                self.add_header(value);
            }
        }
    }

    fn add_parameters(&mut self, parameters: &[u8], separator: u8) {
        let parameters = parameters.split(|byte| *byte == separator);
        for (name, value) in parameters.filter_map(|pair| split_once(pair.trim_ascii(), b'=')) {
            match name {
                // A key's name, and then the date and the region. The name is no secret.
                b"Credential" | b"X-Amz-Credential" | b"X-Goog-Credential" => {
                    let key = value.split(|byte| b"/%".contains(byte)).next();
                    self.add(xxh3_64(key.unwrap_or_default()), Strength::Random);
                }
                name if is_key_parameter(name) => self.add_secret(value),
                _ => {}
            }
        }
    }

    #[inline]
    fn add_secret(&mut self, secret: &[u8]) {
        self.add(xxh3_64(secret), Strength::of(secret));
    }

    #[inline]
    fn add(&mut self, hash: u64, strength: Strength) {
        self.sum = self.sum.wrapping_add(hash);
        self.strength = self.strength.max(strength);
    }

    /// The scope of a request whose `headers` have all been inspected.
    #[inline]
    pub(crate) fn into_scope(mut self, target: Target<'_>, headers: &HeaderMap) -> ScopeKey {
        self.inspect_query(target);
        let secure = target.scheme == "https";
        let hash = |host: &[u8]| {
            let bare = if secure {
                host.strip_suffix(b":443")
            } else {
                host.strip_suffix(b":80")
            };
            xxh3_64(bare.unwrap_or(host)) ^ u64::from(secure)
        };
        // `@` and the capitals are neighbours, so one quick pass rules them all out.
        let unusual = target
            .authority
            .bytes()
            .fold(false, |unusual, byte| unusual | matches!(byte, b'@'..=b'Z'));
        let origin = if unusual || target.authority.is_empty() {
            let (userinfo, host) = target.split_authority();
            userinfo.inspect(|userinfo| self.add_secret(userinfo.as_bytes()));
            let host_header = headers.get(header::HOST).filter(|_| host.is_empty());
            hash(
                &host_header
                    .map_or(host.as_bytes(), HeaderValue::as_bytes)
                    .to_ascii_lowercase(),
            )
        } else {
            hash(target.authority.as_bytes())
        };
        if self.sum == 0 {
            for line in headers.get_all(header::COOKIE) {
                self.add_cookies(line);
            }
        }
        ScopeKey {
            origin,
            identity: self.sum.wrapping_add(self.tenant),
            strength: self.strength,
        }
    }
}

/// Whether a request has `text` for a credential, or for the start of one if that is not `is_whole`.
pub(crate) fn is_secret_of(
    text: &str,
    is_whole: bool,
    target: Target<'_>,
    headers: &HeaderMap,
) -> bool {
    let is_secret = |name: &str| is_credential(name) || is_vendors_key(name) || name == "cookie";
    let values = headers
        .iter()
        .filter(|it| is_secret(it.0.as_str()))
        .map(|it| it.1.as_bytes());
    let query = target.path_and_query.split_once('?').unwrap_or_default().1;
    let parameters = query.split('&').filter_map(|pair| pair.split_once('='));
    let keys = parameters.filter(|it| is_key_parameter(it.0.as_bytes()));
    let in_url = keys.map(|it| it.1).chain(target.split_authority().0);
    let is_separator = |byte: &u8| b" =&;:".contains(byte);
    values.chain(in_url.map(str::as_bytes)).any(|secret| {
        memchr::memmem::find_iter(secret, text).any(|at| {
            secret[..at].last().is_none_or(is_separator)
                && (!is_whole || secret.get(at + text.len()).is_none_or(is_separator))
        })
    })
}

/// Whether a header ends as those below do, which rules out nearly every other.
#[inline(always)]
fn may_identify(name: &str) -> bool {
    matches!(
        name.as_bytes().last_chunk(),
        Some(
            b"tion" | b"-key" | b"_key" | b"ikey" | b"oken" | b"y-id" | b"ount" | b"text" | b"ject"
        )
    ) || name.ends_with("nt-id")
}

#[inline]
fn is_credential(name: &str) -> bool {
    matches!(
        name,
        "authorization"
            | "api-key"
            | "apikey"
            | "dd-api-key"
            | "ocp-apim-subscription-key"
            | "private-token"
            | "x-access-token"
            | "x-api-key"
            | "x-api-token"
            | "x-apikey"
            | "x-auth-key"
            | "x-auth-token"
            | "x-goog-api-key"
            | "x-rapidapi-key"
            | "x-shopify-access-token"
    )
}

#[inline]
fn is_vendors_key(name: &str) -> bool {
    KEY_HEADER_ENDINGS.iter().any(|end| name.ends_with(end)) && !is_against_forgery(name.as_bytes())
}

#[inline]
fn names_tenant(name: &str) -> bool {
    matches!(
        name,
        "stripe-account" | "stripe-context" | "x-goog-user-project" | "xero-tenant-id"
    )
}

fn is_against_forgery(name: &[u8]) -> bool {
    ["csrf", "xsrf", "forgery", "verification"]
        .iter()
        .any(|part| contains(name, part))
}

/// Laravel and Rails encrypt a session's cookie anew for each response. The first begins with
/// `{"iv"` in Base64, and the second joins three parts with `--`.
fn is_sealed_afresh(cookie: &[u8]) -> bool {
    cookie.starts_with(b"eyJpdiI") || cookie.windows(2).filter(|it| it == b"--").count() >= 2
}

fn is_key_parameter(name: &[u8]) -> bool {
    const NAMES: [&str; 13] = [
        "access_key",
        "access_token",
        "api-key",
        "api_key",
        "api_token",
        "apikey",
        "app_id",
        "appid",
        "key",
        "oauth_consumer_key",
        "oauth_token",
        "subscription-key",
        "token",
    ];
    NAMES
        .iter()
        .any(|known| known.as_bytes().eq_ignore_ascii_case(name))
}

/// A hash of whom a JSON Web Token stands for, if `token` is one and says.
#[inline]
fn jwt_bearer(token: &[u8]) -> Option<u64> {
    thread_local!(static LAST: Cell<(u64, Option<u64>)> = const { Cell::new((0, None)) });

    // `{"` in Base64.
    let claims = token
        .strip_prefix(b"eyJ")?
        .split(|byte| *byte == b'.')
        .nth(1)?;
    // Most programs use one token for many requests.
    let hash = xxh3_64(claims);
    if LAST.get().0 != hash {
        let json = URL_SAFE_NO_PAD.decode(claims).ok();
        LAST.set((hash, json.and_then(|json| lasting_claims(&json))));
    }
    LAST.get().1
}

/// A comma inside a value splits it too, which does no harm to a hash.
fn lasting_claims(json: &[u8]) -> Option<u64> {
    let members = json
        .split(|byte| b"{,}".contains(byte))
        .map(<[u8]>::trim_ascii);
    let is_lasting = |member: &&[u8]| {
        let name = member.split(|byte| *byte == b'"').nth(1);
        name.is_some_and(|name| !PASSING_CLAIMS.iter().any(|claim| claim.as_bytes() == name))
    };
    members
        .filter(is_lasting)
        .map(xxh3_64)
        .reduce(u64::wrapping_add)
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;
    use crate::Scope;

    fn by_header(value: String) -> Scope {
        Scope::of(
            &Request::get("/")
                .header("authorization", value)
                .body(())
                .unwrap(),
        )
    }

    fn by_query(query: String) -> Scope {
        Scope::of(&Request::get(format!("/?{query}")).body(()).unwrap())
    }

    #[test]
    fn an_account_is_known_through_what_changes_on_every_request() {
        let forms: [fn(&str, u32) -> Scope; 7] = [
            |who, n| {
                by_header(format!(
                    "AWS4-HMAC-SHA256 Credential={who}/2027010{n}/s3, Signature={n}"
                ))
            },
            |who, n| {
                by_header(format!(
                    r#"OAuth oauth_nonce="{n}", oauth_consumer_key="app",oauth_token="{who}""#
                ))
            },
            |who, _| by_header(format!("OAuth {who}")),
            |who, n| {
                let claims = URL_SAFE_NO_PAD
                    .encode(format!(r#"{{"iat": {n}, "shop":"{who}","jti":"x{n}"}}"#));
                by_header(format!("Bearer eyJhbGciOiJIUzI1NiJ9.{claims}.signature{n}"))
            },
            |who, n| by_query(format!("page={n}&key={who}")),
            |who, n| by_query(format!("apiKey={who}&q={n}")),
            |who, n| {
                by_query(format!(
                    "X-Amz-Credential={who}%2F2027010{n}&X-Amz-Signature={n}"
                ))
            },
        ];
        for (form, scope) in forms.iter().enumerate() {
            assert_eq!(scope("ann", 1), scope("ann", 2), "form {form}");
            assert_ne!(scope("ann", 1), scope("bob", 1), "form {form}");
        }
    }

    fn by_headers(target: &str, headers: &[(&str, &str)]) -> Scope {
        let request = (headers.iter()).fold(Request::get(target), |it, (k, v)| it.header(*k, *v));
        Scope::of(&request.body(()).unwrap())
    }

    #[test]
    fn what_changes_on_every_request_splits_no_account() {
        for (name, value) in [
            ("idempotency-key", "1"),
            ("x-idempotency-key", "1"),
            ("x-request-id", "1"),
            ("x-csrf-token", "1"),
            ("x-xsrf-auth-token", "1"),
            ("x-amz-security-token", "1"),
            ("x-continuation-token", "1"),
            ("sec-websocket-key", "1"),
            ("cookie", "AWSALB=1; __cf_bm=2; XSRF-TOKEN=3; csrftoken=4"),
            (
                "cookie",
                "laravel_session=eyJpdiI6IjEifQ; _app_session=a--b--c",
            ),
        ] {
            let scope = by_headers("/", &[(name, value)]);
            assert_eq!(scope, by_headers("/", &[]), "{name}: {value}");
        }
    }

    #[test]
    fn a_cookie_counts_only_if_there_is_no_other_credential() {
        let cookie = ("cookie", "session=ann");
        for (target, other) in [
            ("/", ("authorization", "Bearer k")),
            ("/", ("x-acme-api-key", "k")),
            ("/?key=k", ("accept", "*/*")),
            ("http://me:pw@a.test/", ("accept", "*/*")),
        ] {
            assert_eq!(
                by_headers(target, &[other, cookie]),
                by_headers(target, &[other])
            );
        }
    }

    #[test]
    fn every_listed_header_tells_accounts_apart() {
        let tenants = [
            "stripe-account",
            "stripe-context",
            "x-goog-user-project",
            "xero-tenant-id",
        ];
        for name in KEY_HEADER_ENDINGS.into_iter().chain(tenants).chain([
            "authorization",
            "private-token",
            "x-rapidapi-key",
        ]) {
            assert_ne!(
                by_headers("/", &[(name, "1")]),
                by_headers("/", &[(name, "2")]),
                "{name}"
            );
        }
    }

    #[test]
    fn a_tenants_name_does_not_make_a_password_hard_to_guess() {
        let tenant = ("stripe-account", "acct_1k7Qx2Lm9Vb4Ts8Wd3Zh6");
        let scope = by_headers("/", &[("authorization", "Bearer pw"), tenant]);
        assert_eq!(scope.key.strength, Strength::Guessable);
    }
}
