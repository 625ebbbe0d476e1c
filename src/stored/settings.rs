//! The builder's plain settings, read from a file.

use std::fmt;
use std::time::Duration;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Backoff, Builder, Jitter, KeyStyle, Learning, Limits, Rate, Unit};

/// A value as a file or an environment variable gives it, before it is known what it should be.
enum Value {
    Text(String),
    List(Vec<Value>),
    Table(Vec<(String, Value)>),
    Null,
}

/// What is wrong with a value, and the keys that lead to it, innermost first.
struct Problem(Vec<String>, String);

impl<T: fmt::Display> From<T> for Problem {
    fn from(problem: T) -> Self {
        Self(Vec::new(), problem.to_string())
    }
}

type Read<T> = Result<T, Problem>;

/// How to apply the value of each key of a table.
type Keys<T> = &'static [(&'static str, fn(T, Value) -> Read<T>)];

const BUILDER: Keys<Builder> = &[
    ("rate", |it, value| {
        value.each(it, |it, rate| Ok(it.rate(rate.rate()?)))
    }),
    ("rate_of", |it, value| value.rates_of(it, Builder::rate_of)),
    ("max_in_flight", |it, value| {
        Ok(it.max_in_flight(value.count()?))
    }),
    ("per_scope", |it, value| {
        Ok(it.per_scope(value.table(Limits::default(), LIMITS)?))
    }),
    ("max_queue", |it, value| Ok(it.max_queue(value.count()?))),
    ("learning", |it, value| {
        Ok(it.learning(if value.flag()? {
            Learning::On
        } else {
            Learning::Off
        }))
    }),
    ("probe_after", |it, value| {
        Ok(it.probe_after(value.duration()?))
    }),
    ("hold_permit_until_body_ends", |it, value| {
        value.switch(it, Builder::hold_permit_until_body_ends)
    }),
    (
        "max_retries",
        |it, value| Ok(it.max_retries(value.count()?)),
    ),
    ("deadline", |it, value| Ok(it.deadline(value.duration()?))),
    ("attempt_timeout", |it, value| {
        Ok(it.attempt_timeout(value.duration()?))
    }),
    ("backoff", |it, value| {
        Ok(it.backoff(value.table(Backoff::default(), BACKOFF)?))
    }),
    (
        "jitter_seed",
        |it, value| Ok(it.jitter_seed(value.count()?)),
    ),
    ("retry_transient", |it, value| {
        value.switch(it, Builder::retry_transient)
    }),
    ("server_honours_keys", |it, value| {
        value.switch(it, Builder::server_honours_keys)
    }),
    ("key_header", |it, value| Ok(it.key_header(value.text()?))),
    ("key_style", |it, value| {
        let styles = [
            ("bare", KeyStyle::Bare),
            ("quoted", KeyStyle::Quoted),
            ("omit", KeyStyle::Omit),
        ];
        Ok(it.key_style(value.one_of(&styles)?))
    }),
    ("max_recorded_bytes", |it, value| value.table(it, RECORDING)),
    ("max_drain", |it, value| value.table(it, DRAIN)),
];

const LIMITS: Keys<Limits> = &[
    ("rate", |it, value| {
        value.each(it, |it, rate| Ok(it.rate(rate.rate()?)))
    }),
    ("rate_of", |it, value| value.rates_of(it, Limits::rate_of)),
    ("max_in_flight", |it, value| {
        Ok(it.max_in_flight(value.count()?))
    }),
];

const BACKOFF: Keys<Backoff> = &[
    ("base", |it, value| Ok(it.base(value.duration()?))),
    ("cap", |it, value| Ok(it.cap(value.duration()?))),
    ("jitter", |it, value| {
        let jitters = [
            ("full", Jitter::Full),
            ("equal", Jitter::Equal),
            ("none", Jitter::None),
        ];
        Ok(it.jitter(value.one_of(&jitters)?))
    }),
];

const RECORDING: Keys<Builder> = &[
    ("each", |mut it, value| {
        value
            .count()
            .map(|bytes| it.policy.recording.each = bytes)
            .and(Ok(it))
    }),
    ("total", |mut it, value| {
        value
            .count()
            .map(|bytes| it.policy.recording.total = bytes)
            .and(Ok(it))
    }),
];

const DRAIN: Keys<Builder> = &[
    ("bytes", |mut it, value| {
        value
            .count()
            .map(|bytes| it.policy.drain.bytes = bytes)
            .and(Ok(it))
    }),
    ("time", |mut it, value| {
        value
            .duration()
            .map(|time| it.policy.drain.time = time)
            .and(Ok(it))
    }),
];

fn quoted<'a>(names: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(names.map(|name| format!("`{name}`"))).join(", ")
}

impl Value {
    fn text(self) -> Read<String> {
        match self {
            Self::Text(text) => Ok(text.trim().to_owned()),
            _ => Err("expected one value".into()),
        }
    }

    fn rate(self) -> Read<Rate> {
        Ok(self.text()?.parse()?)
    }

    fn count<T: std::str::FromStr>(self) -> Read<T> {
        let number = self.text()?.replace('_', "").parse();
        number.map_err(|_| {
            "expected a whole number that is not negative, with no comma or unit".into()
        })
    }

    fn duration(self) -> Read<Duration> {
        let text = self.text()?;
        if text.ends_with('M') {
            return Err("`M` could be minutes or months, so write `min`".into());
        }
        let duration = humantime::parse_duration(
            &Vec::from_iter(text.to_lowercase().split_whitespace()).join(" "),
        );
        duration
            .map_err(|error| format!("not a duration such as `30s` or `1h 30min`: {error}").into())
    }

    fn one_of<T: Copy>(self, choices: &[(&str, T)]) -> Read<T> {
        let text = self.text()?;
        let chosen = choices.iter().find(|it| it.0.eq_ignore_ascii_case(&text));
        Ok(chosen
            .ok_or_else(|| format!("expected one of {}", quoted(choices.iter().map(|it| it.0))))?
            .1)
    }

    fn flag(self) -> Read<bool> {
        self.one_of(&[
            ("true", true),
            ("false", false),
            ("on", true),
            ("off", false),
            ("yes", true),
            ("no", false),
            ("1", true),
            ("0", false),
        ])
    }

    fn switch<T>(self, target: T, turn_on: fn(T) -> T) -> Read<T> {
        Ok(if self.flag()? {
            turn_on(target)
        } else {
            target
        })
    }

    /// Applies each value of a list, or the one value.
    fn each<T>(self, target: T, mut apply: impl FnMut(T, Self) -> Read<T>) -> Read<T> {
        match self {
            Self::List(values) => values.into_iter().try_fold(target, apply),
            value => apply(target, value),
        }
    }

    fn entries<T>(self, target: T, mut apply: impl FnMut(T, &str, Self) -> Read<T>) -> Read<T> {
        let entries = match self {
            Self::Table(entries) => entries,
            Self::Null => Vec::new(),
            _ => return Err("expected a table of keys and values".into()),
        };
        entries
            .into_iter()
            .try_fold(target, |target, (key, value)| {
                apply(target, key.trim(), value).map_err(|mut problem| {
                    problem.0.push(key);
                    problem
                })
            })
    }

    fn rates_of<T>(self, target: T, add: fn(T, Unit, Rate) -> T) -> Read<T> {
        self.entries(target, |target, name, rates| {
            let known = [Unit::REQUESTS, Unit::TOKENS]
                .into_iter()
                .find(|it| it.name().eq_ignore_ascii_case(name));
            let unit = known.unwrap_or_else(|| Unit::named(name));
            rates.each(target, |target, rate| Ok(add(target, unit, rate.rate()?)))
        })
    }

    /// A key may be written in any case, with `_`, `-` or nothing between its words.
    fn table<T>(self, target: T, keys: Keys<T>) -> Read<T> {
        let plain = |key: &str| {
            key.to_lowercase()
                .replace(['_', '-', ' '], "")
                .replace("honors", "honours")
        };
        let mut seen = Vec::new();
        self.entries(target, |target, key, value| {
            match keys.iter().find(|it| plain(it.0) == plain(key)) {
                None => Err(format!(
                    "there is no such setting; there are {}",
                    quoted(keys.iter().map(|it| it.0))
                )
                .into()),
                Some((name, _)) if seen.contains(name) => Err("it is given twice".into()),
                Some(_) if matches!(value, Self::Null) => Ok(target),
                Some((name, apply)) => {
                    seen.push(name);
                    apply(target, value)
                }
            }
        })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader)
    }
}

struct Reader;

macro_rules! as_text {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, value: $type) -> Result<Value, E> {
            Ok(Value::Text(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for Reader {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a setting")
    }

    as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        Value::deserialize(deserializer)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let values = std::iter::from_fn(|| list.next_element().transpose());
        values.collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Value, A::Error> {
        let entries = std::iter::from_fn(|| table.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Value::Table)
    }
}

fn read<'de, T, D: Deserializer<'de>>(
    deserializer: D,
    target: T,
    keys: Keys<T>,
) -> Result<T, D::Error> {
    let read = Value::deserialize(deserializer)?.table(target, keys);
    read.map_err(|Problem(mut path, problem)| {
        path.reverse();
        match path.join(".").escape_debug().to_string() {
            path if path.is_empty() => D::Error::custom(problem),
            path => D::Error::custom(format_args!("invalid `{path}`: {problem}")),
        }
    })
}

/// Each key is the name of a method that takes no function. An unknown key or a bad value is an error
/// that names it.
///
/// ```
/// let builder: tower_retry_after::Builder = toml::from_str(r#"
///     rate = "90/min"
///     deadline = "30s"
///     per_scope = { rate_of = { tokens = "90000/min" }, max_in_flight = 8 }
/// "#)?;
/// let layer = builder.build()?;
/// # Ok::<(), tower::BoxError>(())
/// ```
impl<'de> Deserialize<'de> for Builder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let builder = read(deserializer, Self::default(), BUILDER)?;
        builder.validate().map_err(D::Error::custom)?;
        Ok(builder)
    }
}

/// With the keys `rate`, `rate_of` and `max_in_flight`.
impl<'de> Deserialize<'de> for Limits {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let limits = read(deserializer, Self::default(), LIMITS)?;
        limits.validate().map_err(D::Error::custom)?;
        Ok(limits)
    }
}

/// From text such as `90/min`.
impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(D::Error::custom)
    }
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
