//! Time, timers and tasks: tokio's, or JavaScript's on the web.
//!
//! Both files give the same names, most of which are tokio's. Randomness needs no code here, since
//! `Cargo.toml` points `getrandom` at JavaScript's.

#[cfg_attr(
    not(all(target_family = "wasm", target_os = "unknown")),
    path = "native.rs"
)]
#[cfg_attr(all(target_family = "wasm", target_os = "unknown"), path = "web.rs")]
mod platform;

pub(crate) use self::platform::*;

/// How requests leave the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Sockets,
    /// A browser's rules may apply. They hide headers and failures, and forbid headers that the server
    /// has not allowed.
    Fetch,
}

pub(crate) const TRANSPORT: Transport =
    match cfg!(all(target_family = "wasm", target_os = "unknown")) {
        true => Transport::Fetch,
        false => Transport::Sockets,
    };
