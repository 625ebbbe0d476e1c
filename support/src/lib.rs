//! What the tests and benches share: servers, clients, peers, simulations and their targets.

pub mod accounts;
pub mod calls;
pub mod clients;
pub mod daemon;
pub mod fits;
pub mod fleet;
pub mod footprint;
pub mod haproxy;
pub mod harm;
pub mod limiters;
pub mod live;
pub mod log;
pub mod mixtures;
pub mod nginx;
pub mod peers;
pub mod recurring;
pub mod redis;
pub mod services;
pub mod sim;
pub mod sizes;
pub mod table;
pub mod targets;
pub mod unthrottled;
pub mod vendors;
pub mod worker;
