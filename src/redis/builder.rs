//! The builder's settings for Redis.

use std::any::Any;

use super::connection::Connector;
use super::stock::Stock;
use super::store::Store;
use super::{RedisOptions, RedisSource, link};
use crate::governor::Settings;
use crate::governor::supply::{Attend, Sharing, Supply};
use crate::{Builder, ConfigError};

#[derive(Default)]
struct RedisSettings {
    store: Option<(Connector, String)>,
    options: RedisOptions,
}

/// # Sharing between processes
impl Builder {
    /// Shares the limits, whether stated, reported or learned, and the pauses with every process that
    /// uses `name` in the same Redis or Valkey. State the account's whole limits in each.
    ///
    /// The governor connects when it is first needed, and again after any failure. While the store
    /// is unavailable, each process keeps to its share of the limits.
    ///
    /// ```
    /// use tower_retry_after::{Rate, RetryAfterLayer};
    ///
    /// let layer = RetryAfterLayer::builder()
    ///     .rate(Rate::per_second(100))
    ///     .redis(redis::Client::open("redis://127.0.0.1")?, "payments-api")
    ///     .build()?;
    /// # Ok::<(), tower::BoxError>(())
    /// ```
    pub fn redis<Kind>(self, source: impl RedisSource<Kind>, name: impl Into<String>) -> Self {
        self.with_redis(|redis| redis.store = Some((source.into_connector(), name.into())))
    }

    /// Sets the store's timeout and lease, and what happens while it is unavailable.
    pub fn redis_options(self, options: RedisOptions) -> Self {
        self.with_redis(|redis| redis.options = options)
    }

    fn with_redis(mut self, change: impl FnOnce(&mut RedisSettings)) -> Self {
        let earlier = self
            .sharing
            .take()
            .and_then(|sharing| (sharing as Box<dyn Any>).downcast().ok());
        let mut settings: Box<RedisSettings> = earlier.unwrap_or_default();
        change(&mut settings);
        self.sharing = Some(settings);
        self
    }
}

impl Sharing for RedisSettings {
    fn connect(
        self: Box<Self>,
        settings: &Settings,
    ) -> Result<(Box<dyn Supply>, Box<Attend>), ConfigError> {
        let Self { store, options } = *self;
        let (connector, name) =
            store.ok_or(ConfigError::new("redis_options", "it needs `redis`"))?;
        let store = Store::new(connector, name)?;
        options.validate()?;
        let attend = move |attendant| Box::pin(link::run(attendant, store.clone(), options)) as _;
        Ok((Box::new(Stock::new(settings, options)), Box::new(attend)))
    }
}
