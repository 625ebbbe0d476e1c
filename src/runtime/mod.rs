//! Time, timers and tasks: tokio's, or JavaScript's on the web.
//!
//! Both give the same names, most of which are tokio's. Randomness needs no code here, since
//! `Cargo.toml` points `getrandom` at JavaScript's.

#[cfg_attr(
    not(all(target_family = "wasm", target_os = "unknown")),
    path = "native.rs"
)]
#[cfg_attr(
    all(target_family = "wasm", target_os = "unknown"),
    path = "web/mod.rs"
)]
mod platform;

pub(crate) use self::platform::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Platform {
    Native,
    /// A browser's rules may apply. They hide headers and failures, and forbid headers that the server
    /// has not allowed.
    Web,
}

pub(crate) const PLATFORM: Platform = match cfg!(all(target_family = "wasm", target_os = "unknown"))
{
    true => Platform::Web,
    false => Platform::Native,
};
