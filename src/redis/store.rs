//! The names of the keys, and the commands that use them.

use std::sync::LazyLock;

use redis::{ErrorKind, RedisResult, Script, ServerErrorKind, Value};

use super::connection::{Connection, Connector};
use super::wire::{Answer, Ask};
use crate::ConfigError;

/// The number changes when a key that an earlier release uses does.
const PREFIX: &str = "tower-retry-after:1";
const KEYS: [&str; 7] = [
    "members",
    "rates",
    "pauses",
    "pause-log",
    "notes",
    "findings",
    "attempts",
];

const SOURCE: &str = concat!(include_str!("exchange.lua"), include_str!("accounts.lua"));
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// Not `Debug`, since a connection knows its password.
#[derive(Clone)]
pub(crate) struct Store {
    pub(super) connector: Connector,
    name: String,
    /// How the name of each key starts.
    prefix: String,
    keys: [String; KEYS.len()],
    member: u64,
}

impl Store {
    pub(crate) fn new(connector: Connector, name: String) -> Result<Self, ConfigError> {
        ConfigError::ensure(!name.is_empty(), "redis", "the name must not be empty")?;
        // Braces choose a cluster's slot, so the name must not bring its own.
        let tag = name
            .replace('%', "%25")
            .replace('{', "%7B")
            .replace('}', "%7D");
        let prefix = format!("{PREFIX}:{{{tag}}}:");
        Ok(Self {
            connector,
            keys: KEYS.map(|key| format!("{prefix}{key}")),
            prefix,
            name,
            member: rand::random(),
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) async fn exchange(
        &self,
        connection: &mut Connection,
        ask: &Ask,
    ) -> RedisResult<Answer> {
        let command = |verb: &str, script: &str| {
            let mut command = redis::cmd(verb);
            let orders = &ask.accounts.orders;
            command
                .arg(script)
                .arg(KEYS.len() + orders.len())
                .arg(&self.keys[..]);
            for order in orders {
                command.arg(format!("{}meter:{}", self.prefix, order.meter));
            }
            ask.write(command.arg(self.member));
            command
        };
        // `Script` would load itself on every node of a cluster, and fail if any were down.
        let reply = match connection
            .query(&command("EVALSHA", SCRIPT.get_hash()))
            .await
        {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                connection.query(&command("EVAL", SOURCE)).await
            }
            reply => reply,
        };
        Answer::read(reply?, ask)
    }

    /// Gives up this process's permits and its place among the members.
    pub(super) async fn leave(&self, connection: &mut Connection) -> RedisResult<Value> {
        let [members, ..] = &self.keys;
        let mut command = redis::cmd("HDEL");
        command.arg(members).arg(self.member);
        connection.query(&command).await
    }
}
