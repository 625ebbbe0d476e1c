//! Shares a governor between processes.
//!
//! The queue asks a [`Stock`](stock::Stock) instead of its own meters. That is pure: it holds what the
//! store has granted, and says what to ask for next and when. The [`link`] task carries each ask to
//! `exchange.lua` and brings back the answer, so no I/O happens under the governor's lock.

mod accounts;
mod board;
mod builder;
mod clock;
mod connection;
mod fleet;
mod link;
mod options;
mod pauses;
mod permits;
mod stock;
mod store;
mod tickets;
mod tokens;
mod wire;

pub use self::connection::RedisSource;
pub use self::options::RedisOptions;
use crate::Governor;

impl Governor {
    /// How many processes share this governor through [Redis](crate::Builder::redis), this one
    /// included. `None` if it is not shared, or while the store has not been reached.
    pub fn processes(&self) -> Option<usize> {
        self.read_supply(stock::Stock::processes)?
    }
}
