//! One call: what it sends, and what it asks of the layer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Method, Request};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::sync::Notify;
use tokio::time::sleep;
use tower_retry_after::{Priority, Replay, RequestOptions, Unit};

use crate::settings::{Dice, LARGEST_COST, Settings, Weather};
use crate::world::World;
use support::calls::{Streamed, millis, secs};

pub const KEY: &str = "idempotency-key";

/// In every request's path, query and credential.
pub const SECRET: &str = "k7Qx2Lm9";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Plain,
    Trailers,
    Error,
}

#[derive(Clone, Debug)]
pub struct Upload {
    pub chunks: Vec<Bytes>,
    pub gap: Duration,
    pub ending: Ending,
    pub from_factory: bool,
}

#[derive(Debug)]
pub struct Job {
    pub id: u64,
    pub scope: usize,
    pub method: Method,
    pub own_key: bool,
    pub upload: Option<Upload>,
    pub replay: Option<Replay>,
    pub deadline: Duration,
    pub max_retries: u32,
    pub fail_fast: bool,
    pub priority: Priority,
    pub tokens: u32,
    /// Told of each attempt.
    pub sent: Notify,
}

impl Job {
    /// A read with no reason to fail.
    pub fn plain(id: u64, scope: usize) -> Self {
        Self {
            id,
            scope,
            method: Method::GET,
            own_key: false,
            upload: None,
            replay: None,
            deadline: secs(3600),
            max_retries: 1,
            fail_fast: false,
            priority: Priority::Normal,
            tokens: 0,
            sent: Notify::new(),
        }
    }

    pub fn draw(id: u64, settings: &Settings, dice: &mut SmallRng) -> Self {
        let methods = [Method::GET, Method::PUT, Method::POST, Method::PATCH];
        let method = methods[dice.random_range(0..methods.len())].clone();
        let stormy = settings.weather != Weather::Calm;
        let chunk = |dice: &mut SmallRng| {
            let size = dice.pick(&[0, 1, 40, 700, 700]);
            Bytes::from(vec![dice.random(); size])
        };
        Self {
            id,
            scope: dice.random_range(0..settings.scopes),
            own_key: dice.one_in(5),
            upload: (method != Method::GET && !dice.one_in(4)).then(|| Upload {
                chunks: (0..dice.random_range(1..7)).map(|_| chunk(dice)).collect(),
                gap: dice.time(millis(100)),
                ending: match dice.random_range(0..20) {
                    0 => Ending::Error,
                    1..5 => Ending::Trailers,
                    _ => Ending::Plain,
                },
                from_factory: dice.one_in(6),
            }),
            method,
            replay: dice.maybe(8, |dice| dice.pick(&[Replay::Safe, Replay::Never])),
            deadline: match stormy && dice.one_in(6) {
                true => dice.time(secs(60)),
                false => settings.deadline,
            },
            max_retries: match dice.one_in(10) {
                true => dice.random_range(0..4),
                false => settings.max_retries,
            },
            sent: Notify::new(),
            fail_fast: dice.one_in(20),
            priority: dice.pick(&[
                Priority::Low,
                Priority::Normal,
                Priority::Normal,
                Priority::High,
            ]),
            tokens: match dice.random_range(0..40) {
                0 => u32::MAX,
                1..20 => dice.random_range(1..=LARGEST_COST),
                _ => 0,
            },
        }
    }

    pub fn cost(&self, unit: Unit) -> u32 {
        if unit == Unit::TOKENS { self.tokens } else { 1 }
    }

    /// The request as the caller wrote it, less its body.
    pub fn head(&self) -> Request<()> {
        let mut secret = HeaderValue::try_from(format!("Bearer {SECRET}")).unwrap();
        secret.set_sensitive(true);
        let head = Request::builder()
            .method(&self.method)
            .uri(format!(
                "http://{}.test/bot{}:{SECRET}/send?a={SECRET}",
                self.scope, self.id
            ))
            .header("authorization", secret)
            .header("accept", "text/plain")
            .header("accept", "text/html");
        let own_key = self.own_key.then_some(self.id);
        let head = own_key.into_iter().fold(head, |h, id| h.header(KEY, id));
        head.body(()).unwrap()
    }

    pub fn request(self: &Arc<Self>, world: &World) -> Request<Streamed> {
        let body = self.upload.as_ref().map(|upload| upload.stream(world));
        let mut request = self.head().map(|()| body.unwrap_or_default());
        request.extensions_mut().insert(self.options(world));
        request.extensions_mut().insert(self.clone());
        request
    }

    fn options(&self, world: &World) -> RequestOptions {
        let mut options = RequestOptions::new();
        if self.deadline != world.settings.deadline {
            options = options.deadline(self.deadline);
        }
        if self.max_retries != world.settings.max_retries {
            options = options.max_retries(self.max_retries);
        }
        if let Some(replay) = self.replay {
            options = options.replay(replay);
        }
        if self.priority != Priority::Normal {
            options = options.priority(self.priority);
        }
        if self.fail_fast {
            options = options.fail_fast();
        }
        if self.tokens > 0 {
            options = options.cost(Unit::TOKENS, self.tokens);
        }
        if let Some(upload) = self.upload.clone().filter(|upload| upload.from_factory) {
            let world = world.clone();
            options = options.body_factory(move || {
                world.may_panic("panic in body_factory");
                upload.stream(&world)
            });
        }
        options
    }
}

impl Upload {
    pub const NONE: Self = Self {
        chunks: Vec::new(),
        gap: Duration::ZERO,
        ending: Ending::Plain,
        from_factory: false,
    };

    pub fn trailers(&self) -> Option<HeaderMap> {
        let sum = ("x-sum".parse().unwrap(), self.chunks.len().into());
        (self.ending == Ending::Trailers).then(|| HeaderMap::from_iter([sum]))
    }

    fn stream(&self, world: &World) -> Streamed {
        let data = self.chunks.clone().into_iter().map(Frame::data);
        let frames = data.chain(self.trailers().map(Frame::trailers)).map(Ok);
        let error = (self.ending == Ending::Error).then(|| Err("the disk failed".into()));
        let (gap, world) = (self.gap, world.clone());
        let frames = stream::iter(frames.chain(error)).then(move |frame| {
            world.may_panic("panic in a request body");
            async move {
                sleep(gap).await;
                frame
            }
        });
        StreamBody::new(frames).boxed_unsync()
    }
}
