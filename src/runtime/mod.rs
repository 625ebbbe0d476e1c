//! Time, timers and tasks: tokio's, or JavaScript's on the web.
//!
//! Both give the same names, most of which are tokio's. Randomness needs no code here, since
//! `Cargo.toml` points `getrandom` at JavaScript's.

cfg_select! {
    all(target_family = "wasm", target_os = "unknown") => {
        mod web;
        pub(crate) use self::web::*;
        pub(crate) const PLATFORM: Platform = Platform::Web;
    }
    _ => {
        mod native;
        pub(crate) use self::native::*;
        pub(crate) const PLATFORM: Platform = Platform::Native;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Platform {
    Native,
    /// A browser's rules may apply. They hide headers and failures, and forbid headers that the server
    /// has not allowed.
    Web,
}
