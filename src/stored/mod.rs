//! What is written down: snapshots, the records that processes share, and settings.

pub(crate) mod record;
mod settings;
mod snapshot;
