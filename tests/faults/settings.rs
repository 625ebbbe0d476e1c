//! What one seed decides for a whole world.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use tower_retry_after::{
    Backoff, Builder, Jitter, KeyStyle, Learning, Limits, Rate, RetryAfterLayer, Unit,
};

use support::calls::{millis, secs};

/// No request that can fit costs more tokens than this.
pub const LARGEST_COST: u32 = 50;

/// The allowance for recording, when it is tight.
const RECORDED_EACH: usize = 2000;
const RECORDED_TOTAL: usize = 6000;

pub trait Dice: RngExt + Sized {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(self).unwrap()
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.random_ratio(1, odds)
    }

    fn maybe<T>(&mut self, odds: u32, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.one_in(odds).then(|| make(self))
    }

    /// Up to `longest`, with short times as likely as long ones.
    fn time(&mut self, longest: Duration) -> Duration {
        let scale = self.pick(&[1, 10, 100, 1000]);
        millis(self.random_range(0..=longest.as_millis() as u64 / scale))
    }
}

impl Dice for SmallRng {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    /// The server answers everything with a 200.
    Calm,
    /// One reply in this many is bad.
    Stormy(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Stated {
    pub requests: Option<Rate>,
    pub tokens: Option<Rate>,
    pub cap: Option<usize>,
}

impl Stated {
    fn draw(dice: &mut SmallRng, odds: u32) -> Self {
        Self {
            requests: dice.maybe(odds, |dice| {
                Rate::per_minute(dice.pick(&[25, 600, 2000, 7000, 90_000]))
                    .burst(dice.pick(&[1, 1, 3, 20]))
            }),
            tokens: dice.maybe(2 * odds, |dice| {
                Rate::per_second(dice.pick(&[100, 3000])).burst(LARGEST_COST * dice.pick(&[1, 4]))
            }),
            cap: dice.maybe(odds, |dice| dice.pick(&[1, 2, 5, 30])),
        }
    }

    pub fn rates(&self) -> impl Iterator<Item = (Unit, Rate)> + use<> {
        let requests = self.requests.map(|rate| (Unit::REQUESTS, rate));
        let tokens = self.tokens.map(|rate| (Unit::TOKENS, rate));
        requests.into_iter().chain(tokens)
    }

    pub fn limits(&self) -> Limits {
        let add = |limits: Limits, (unit, rate)| limits.rate_of(unit, rate);
        let limits = self.rates().fold(Limits::default(), add);
        self.cap.into_iter().fold(limits, Limits::max_in_flight)
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub weather: Weather,
    pub scopes: usize,
    /// The longest gap between the starts of two calls.
    pub gap: Duration,
    /// The longest that a clone of the inner service takes to be ready.
    pub readiness: Option<Duration>,
    /// How long after each wake-up every call is polled, as on an overloaded runtime.
    pub lag: Option<Duration>,
    /// Whether the whole runtime is blocked now and then, which makes every timer late.
    pub hiccups: bool,
    pub freezes: bool,
    pub panics: bool,
    /// The call after whose start the governor is closed.
    pub closes_after: Option<u64>,

    pub learning: Learning,
    pub layer_wide: Stated,
    pub per_scope: Stated,
    pub max_queue: Option<usize>,
    pub probe_after: Duration,
    pub body_permits: bool,
    pub transient: bool,
    pub honours_keys: bool,
    pub key_style: KeyStyle,
    pub max_retries: u32,
    pub deadline: Duration,
    pub attempt_timeout: Option<Duration>,
    pub budget: bool,
    pub tight_recording: bool,
    pub backoff: Backoff,
}

impl Settings {
    pub fn draw(dice: &mut SmallRng) -> Self {
        use Weather::{Calm, Stormy};
        let weather = dice.pick(&[Calm, Stormy(20), Stormy(5), Stormy(3), Stormy(2)]);
        let key_style = dice.pick(&[KeyStyle::Bare, KeyStyle::Quoted, KeyStyle::Omit]);
        Self {
            weather,
            scopes: dice.pick(&[1, 2, 5, 20]),
            gap: millis(dice.pick(&[0, 100, 2000, 10_000])),
            readiness: dice.maybe(4, |dice| millis(dice.pick(&[5, 60, 400]))),
            lag: dice.maybe(8, |dice| millis(dice.pick(&[3, 15, 30, 100]))),
            hiccups: dice.one_in(4),
            freezes: dice.one_in(3),
            panics: dice.one_in(2),
            closes_after: dice.maybe(5, |dice| dice.random_range(0..crate::world::CALLS)),
            learning: dice.pick(&[Learning::On, Learning::Off]),
            layer_wide: Stated::draw(dice, 2),
            per_scope: Stated::draw(dice, 3),
            max_queue: dice.maybe(7, |dice| dice.pick(&[0, 3, 40])),
            probe_after: secs(dice.pick(&[3, 20, 3600])),
            body_permits: dice.one_in(3),
            transient: dice.one_in(2),
            honours_keys: key_style != KeyStyle::Omit && dice.one_in(3),
            key_style,
            max_retries: dice.pick(&[0, 1, 2, 4, 4, 9]),
            deadline: match weather {
                Calm => secs(3600),
                Stormy(_) => millis(dice.pick(&[700, 5000, 30_000, 120_000, 120_000])),
            },
            attempt_timeout: dice.maybe(3, |dice| millis(dice.pick(&[1500, 4000]))),
            budget: dice.one_in(4),
            tight_recording: dice.one_in(2),
            backoff: Backoff::default()
                .base(millis(dice.pick(&[10, 1000])))
                .jitter(dice.pick(&[Jitter::Full, Jitter::Equal, Jitter::None])),
        }
    }

    /// How much closer together than a rate allows two attempts may start.
    pub fn tolerance(&self) -> Duration {
        millis(4 + 20 * u64::from(self.collects_late()))
    }

    /// Whether a call may be slow to take up its permit.
    pub fn collects_late(&self) -> bool {
        self.hiccups || self.freezes || self.lag.is_some() || self.readiness.is_some()
    }

    pub fn builder(&self) -> Builder {
        let mut builder = RetryAfterLayer::builder()
            .learning(self.learning)
            .per_scope(self.per_scope.limits())
            .probe_after(self.probe_after)
            .key_style(self.key_style)
            .max_retries(self.max_retries)
            .deadline(self.deadline)
            .backoff(self.backoff);
        for (unit, rate) in self.layer_wide.rates() {
            builder = builder.rate_of(unit, rate);
        }
        if let Some(cap) = self.layer_wide.cap {
            builder = builder.max_in_flight(cap);
        }
        if let Some(max) = self.max_queue {
            builder = builder.max_queue(max);
        }
        if let Some(timeout) = self.attempt_timeout {
            builder = builder.attempt_timeout(timeout);
        }
        if self.body_permits {
            builder = builder.hold_permit_until_body_ends();
        }
        if self.transient {
            builder = builder.retry_transient();
        }
        if self.honours_keys {
            builder = builder.server_honours_keys();
        }
        if self.tight_recording {
            builder = builder.max_recorded_bytes(RECORDED_EACH, RECORDED_TOTAL);
        }
        builder
    }
}
