//! The governor that is shared through Redis.
//!
//! These run in real time, on a machine that may be busy. So they assert that nothing was early and
//! that everything finished, and leave speed to `benches/redis.rs`.

mod api;
mod connections;
mod keys;
mod learning;
mod outages;
mod processes;
mod rejoining;
mod settings;
mod sharing;
mod suite;
mod version_1;
