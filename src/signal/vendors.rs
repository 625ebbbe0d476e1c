//! The built-in dialects. docs/apis.md lists the same rows.

use std::time::Duration;

use http::{HeaderName, StatusCode};

use super::Unit::{Milliseconds, Seconds};
use super::body::BodyRule;
use super::dialect::Role;
use super::{BodyMarker, Coverage, Dialect, Invitation, QuotaHeaders, Reach, grpc, ietf};

/// `LimitExceededException` is left out, since it also means that there are too many resources.
const AWS_THROTTLES: &[&str] = &[
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
];

pub(super) fn all() -> Vec<Dialect> {
    let minute = Some(Duration::from_mins(1));
    vec![
        // RFC 9110, and the IETF's drafts.
        Dialect::new()
            .hint(name("retry-after"), Seconds)
            .throttled_if_hinted(StatusCode::PAYLOAD_TOO_LARGE, Reach::Unstated)
            .header(ietf::RATELIMIT.clone(), Role::Structured)
            .quota(requests("ratelimit-*")),
        // The common convention, in its spellings. `reset-after`, from Discord, needs no clock.
        Dialect::new()
            .quota(
                QuotaHeaders::requests(name("x-ratelimit-remaining"))
                    .limit(name("x-ratelimit-limit"))
                    .reset(name("x-ratelimit-reset-after"), Seconds)
                    .reset(name("x-ratelimit-reset"), Seconds)
                    .named_by(name("x-ratelimit-resource"), Coverage::Routes)
                    .named_by(name("x-ratelimit-bucket"), Coverage::Object),
            )
            .quota(requests("x-rate-limit-*"))
            .quota(requests("rate-limit-*"))
            .hint(name("x-retry-after"), Seconds)
            .hint(name("x-ratelimit-retry-after"), Seconds),
        // Anthropic
        Dialect::new()
            .quota(requests("anthropic-ratelimit-requests-*").resets_when_full())
            .quota(cost("anthropic-ratelimit-tokens-*").resets_when_full())
            .quota(cost("anthropic-ratelimit-input-tokens-*").resets_when_full())
            .quota(cost("anthropic-ratelimit-output-tokens-*").resets_when_full())
            .exhausted_if(BodyMarker::equals(
                "error_code",
                "enforced_spend_limit_reached",
            )),
        // AWS
        AWS_THROTTLES
            .iter()
            .flat_map(|error| ["__type", "Code"].map(|field| BodyMarker::names(field, error)))
            .map(|marker| BodyRule::Throttled(marker, StatusCode::BAD_REQUEST, None))
            .fold(Dialect::new(), Dialect::rule)
            .header(name("x-amzn-errortype"), Role::ErrorName(AWS_THROTTLES))
            .hint(name("x-amz-retry-after"), Milliseconds),
        // Azure
        Dialect::new().hint(name("x-ms-retry-after-ms"), Milliseconds),
        // Binance. Its 418 is a ban, which more requests would lengthen.
        Dialect::new().throttled_if_hinted(StatusCode::IM_A_TEAPOT, Reach::Account),
        // Discord
        Dialect::new()
            .rule(BodyRule::AmbiguousHint("retry_after"))
            .header(
                name("x-ratelimit-global"),
                Role::Reach(&[("true", Reach::Account)]),
            )
            .header(
                name("x-ratelimit-scope"),
                Role::Reach(&[("global", Reach::Account), ("shared", Reach::Url)]),
            ),
        // GitHub
        Dialect::new()
            .rule(graphql("type", "RATE_LIMITED"))
            .rule(graphql("type", "RATE_LIMIT"))
            .rule(graphql("code", "RATE_LIMITED"))
            .throttled_if(BodyMarker::contains("message", "rate limit exceeded"), None)
            .throttled_if(
                BodyMarker::contains("message", "secondary rate limit"),
                minute,
            )
            .throttled_if(
                BodyMarker::contains("message", "abuse detection mechanism"),
                minute,
            ),
        // Google
        Dialect::new()
            .body_hint("retryDelay", Seconds)
            .exhausted_if(BodyMarker::contains("quotaId", "PerDay"))
            .exhausted_if(BodyMarker::equals("reason", "dailyLimitExceeded"))
            .throttled_if(BodyMarker::equals("reason", "rateLimitExceeded"), None)
            .throttled_if(BodyMarker::equals("reason", "userRateLimitExceeded"), None)
            .throttled_if(BodyMarker::equals("reason", "RATE_LIMIT_EXCEEDED"), None),
        // gRPC
        Dialect::new().header(grpc::STATUS.clone(), Role::GrpcStatus),
        // HubSpot. Its window rolls, so one whole window is the safe reset.
        Dialect::new()
            .quota(
                QuotaHeaders::requests(name("x-hubspot-ratelimit-remaining"))
                    .limit(name("x-hubspot-ratelimit-max"))
                    .reset(
                        name("x-hubspot-ratelimit-interval-milliseconds"),
                        Milliseconds,
                    ),
            )
            .quota(
                QuotaHeaders::requests(name("x-hubspot-ratelimit-daily-remaining"))
                    .limit(name("x-hubspot-ratelimit-daily"))
                    .lasting(),
            ),
        // Kong
        ["second", "minute", "hour", "day", "month", "year"]
            .map(|period| requests(&format!("x-ratelimit-*-{period}")))
            .into_iter()
            .fold(Dialect::new(), Dialect::quota),
        // Kubernetes, when it will not evict one pod.
        Dialect::new().rule(about_one_object("reason", "DisruptionBudget")),
        // Linear
        Dialect::new()
            .rule(graphql("code", "RATELIMITED"))
            .quota(requests("x-ratelimit-requests-*"))
            .quota(cost("x-ratelimit-complexity-*")),
        // OpenAI, and the many APIs that follow it.
        Dialect::new()
            .hint(name("retry-after-ms"), Milliseconds)
            .body_hint("resets_in_seconds", Seconds)
            .header(
                name("x-should-retry"),
                Role::ShouldRetry(Invitation::AnyRequest),
            )
            .rule(BodyRule::TooLarge(BodyMarker::contains(
                "message",
                "request too large for",
            )))
            .quota(requests("x-ratelimit-*-requests").resets_when_full())
            .quota(cost("x-ratelimit-*-tokens").resets_when_full())
            .exhausted_if(BodyMarker::equals("code", "insufficient_quota"))
            .exhausted_if(BodyMarker::equals("type", "insufficient_quota")),
        // Salesforce has one code for too many calls at once, and for too many in a day.
        Dialect::new()
            .throttled_if(
                BodyMarker::equals("errorCode", "REQUEST_LIMIT_EXCEEDED"),
                None,
            )
            .exhausted_if(BodyMarker::contains(
                "message",
                "TotalRequests Limit exceeded",
            )),
        // Shopify
        Dialect::new()
            .quota(QuotaHeaders::requests(name(
                "x-shopify-shop-api-call-limit",
            )))
            .rule(graphql("code", "THROTTLED")),
        // Stripe. Its invitation counts on the request having an idempotency key.
        Dialect::new()
            .should_retry(name("stripe-should-retry"))
            .rule(about_one_object("code", "lock_timeout")),
        // X
        Dialect::new()
            .quota(requests("x-app-limit-24hour-*").lasting())
            .quota(requests("x-user-limit-24hour-*").lasting()),
    ]
}

fn name(text: &str) -> HeaderName {
    text.parse().expect("built-in header names are valid")
}

fn graphql(field: &'static str, code: &'static str) -> BodyRule {
    BodyRule::GraphQl(BodyMarker::equals(field, code))
}

fn about_one_object(field: &'static str, code: &'static str) -> BodyRule {
    BodyRule::Concerns(BodyMarker::equals(field, code), Reach::Url)
}

fn requests(pattern: &str) -> QuotaHeaders {
    family(QuotaHeaders::requests, pattern)
}

fn cost(pattern: &str) -> QuotaHeaders {
    family(QuotaHeaders::cost, pattern)
}

/// The three headers that have `remaining`, `limit` and `reset` in place of the pattern's `*`.
fn family(new: fn(HeaderName) -> QuotaHeaders, pattern: &str) -> QuotaHeaders {
    let member = |part| name(&pattern.replace('*', part));
    new(member("remaining"))
        .limit(member("limit"))
        .reset(member("reset"), Seconds)
}
