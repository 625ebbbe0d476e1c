use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::time::Duration;

use crate::ConfigError;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);

/// Each unit of time with its spellings. `Display` uses the first.
const UNITS: [(Duration, &[&str]); 5] = [
    (DAY, &["day", "d", "days"]),
    (HOUR, &["h", "hr", "hrs", "hour", "hours"]),
    (MINUTE, &["min", "m", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (
        Duration::from_millis(1),
        &["ms", "millisecond", "milliseconds"],
    ),
];

/// How often requests may start: a count per period, evenly spaced, with a burst.
///
/// The burst is how many may go at once after a quiet spell. It is 1 unless set, so "100 a second"
/// never means 200 in the first second.
///
/// ```
/// use tower_retry_after::Rate;
///
/// assert_eq!("90/min".parse(), Ok(Rate::per_minute(90)));
/// assert_eq!("50 per second, burst 10".parse(), Ok(Rate::per_second(50).burst(10)));
/// assert_eq!("1.5/s".parse::<Rate>()?.interval().as_millis(), 666);
/// # Ok::<(), tower_retry_after::ParseRateError>(())
/// ```
#[derive(Clone, Copy, Debug, Eq)]
pub struct Rate {
    count: u32,
    period: Duration,
    burst: Option<u32>,
}

/// Rates that pace a client alike are equal, whether or not a burst of 1 was stated.
impl PartialEq for Rate {
    fn eq(&self, other: &Self) -> bool {
        self.figures() == other.figures()
    }
}

impl Hash for Rate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.figures().hash(state);
    }
}

impl Rate {
    /// `count` in every `period`.
    pub const fn new(count: u32, period: Duration) -> Self {
        Self {
            count,
            period,
            burst: None,
        }
    }

    /// `count` a second.
    pub const fn per_second(count: u32) -> Self {
        Self::new(count, SECOND)
    }

    /// `count` a minute.
    pub const fn per_minute(count: u32) -> Self {
        Self::new(count, MINUTE)
    }

    /// `count` an hour.
    pub const fn per_hour(count: u32) -> Self {
        Self::new(count, HOUR)
    }

    /// `count` a day.
    pub const fn per_day(count: u32) -> Self {
        Self::new(count, DAY)
    }

    /// Lets up to `burst` go at once after a quiet spell.
    #[must_use]
    pub const fn burst(self, burst: u32) -> Self {
        Self {
            burst: Some(burst),
            ..self
        }
    }

    /// How many are allowed in each period.
    pub const fn count(&self) -> u32 {
        self.count
    }

    /// The period that the count is spread over.
    pub const fn period(&self) -> Duration {
        self.period
    }

    /// How many may go at once.
    pub const fn burst_size(&self) -> u32 {
        match self.burst {
            Some(burst) => burst,
            None => 1,
        }
    }

    #[cfg(feature = "server")]
    pub(crate) fn stated_burst(&self) -> Option<u32> {
        self.burst
    }

    fn figures(&self) -> (u32, Duration, u32) {
        (self.count, self.period, self.burst_size())
    }

    /// The time between two starts, rounded up to a nanosecond.
    pub fn interval(&self) -> Duration {
        match self.period.checked_div(self.count) {
            Some(floor) if floor * self.count == self.period => floor,
            Some(floor) => floor + Duration::from_nanos(1),
            None => Duration::MAX,
        }
    }

    /// Checks the rate on behalf of the builder method `setting`.
    pub(crate) fn validate(&self, setting: &'static str) -> Result<(), ConfigError> {
        ConfigError::ensure(self.count > 0, setting, "the count must be at least 1")?;
        ConfigError::ensure(
            self.burst_size() > 0,
            setting,
            "the burst must be at least 1",
        )?;
        ConfigError::ensure(
            !self.period.is_zero(),
            setting,
            "the period must not be zero",
        )
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.iter().find(|(unit, _)| *unit == self.period) {
            Some((_, names)) => write!(f, "{}/{}", self.count, names[0])?,
            None => {
                let (seconds, nanos) = (self.period.as_secs(), self.period.subsec_nanos());
                let decimals = format!(".{nanos:09}");
                let decimals = decimals.trim_end_matches(['0', '.']);
                write!(f, "{}/{seconds}{decimals}s", self.count)?;
            }
        }
        (self.burst).map_or(Ok(()), |burst| write!(f, " burst {burst}"))
    }
}

impl FromStr for Rate {
    type Err = ParseRateError;

    /// Reads `90/min`, `1.5/s`, `100 per 10 seconds`, `10r/s`, `500 rpm` or `50/s burst 10`, in any
    /// case and spacing.
    fn from_str(text: &str) -> Result<Self, ParseRateError> {
        let text: String = text.to_lowercase().split_whitespace().collect();
        let (text, burst) = match text.split_once("burst") {
            Some((rate, burst)) => (rate.trim_end_matches([',', ';']), Some(parse_burst(burst)?)),
            None => (text.as_str(), None),
        };
        let (count, period) = ["/", "per", "rp", "qp"]
            .iter()
            .find_map(|separator| text.split_once(separator))
            .ok_or(ParseRateError("there is no period"))?;
        let count = ["requests", "request", "reqs", "req", "r", "calls", "call"]
            .iter()
            .find_map(|noun| count.strip_suffix(noun))
            .unwrap_or(count);
        let (count, scale) = fraction(count)?;
        let count = count.try_into().map_err(|_| TOO_LARGE)?;
        let period = parse_period(period.trim_end_matches('.'), scale)?;
        Ok(Self {
            count,
            period,
            burst,
        })
    }
}

fn parse_burst(text: &str) -> Result<u32, ParseRateError> {
    let burst = text.trim_start_matches(['=', ':']).parse().ok();
    let problem = ParseRateError("the burst must be a whole number from 1 up");
    burst.filter(|burst| *burst > 0).ok_or(problem)
}

const TOO_LARGE: ParseRateError = ParseRateError("a number has too many digits");

/// Reads a period and multiplies it by `scale`, rounding up so that the rate is never exceeded.
fn parse_period(text: &str, scale: u128) -> Result<Duration, ParseRateError> {
    let (multiple, name) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (unit, _) = UNITS
        .iter()
        .find(|(_, names)| names.contains(&name))
        .ok_or(ParseRateError(
            "the period's unit must be ms, s, min, h or day",
        ))?;
    let (multiple, divisor) = match multiple {
        "" => (1, 1),
        number => fraction(number)?,
    };
    let nanos = [multiple, scale]
        .into_iter()
        .try_fold(unit.as_nanos(), u128::checked_mul)
        .and_then(|product| product.div_ceil(divisor).try_into().ok());
    nanos.map(Duration::from_nanos).ok_or(TOO_LARGE)
}

/// Reads a positive decimal exactly, as a numerator and a denominator in lowest terms.
fn fraction(text: &str) -> Result<(u128, u128), ParseRateError> {
    if text.contains(',') {
        return Err(ParseRateError(
            "a comma could mark thousands or decimals, so write 1500 or 1.5",
        ));
    }
    let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
    let digits = [whole, decimals].concat().replace('_', "");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(ParseRateError("expected a positive number"));
    }
    let mut numerator: u128 = digits.parse().map_err(|_| TOO_LARGE)?;
    let places = u32::try_from(decimals.replace('_', "").len()).map_err(|_| TOO_LARGE)?;
    let mut denominator = 10_u128.checked_pow(places).ok_or(TOO_LARGE)?;
    if numerator == 0 {
        return Err(ParseRateError(
            "the count and the period must be above zero",
        ));
    }
    for factor in [2, 5] {
        while numerator.is_multiple_of(factor) && denominator.is_multiple_of(factor) {
            numerator /= factor;
            denominator /= factor;
        }
    }
    Ok((numerator, denominator))
}

/// Text that is not a [`Rate`]. The message names the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseRateError(&'static str);

impl fmt::Display for ParseRateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "not a rate such as `90/min` or `1.5/s`: {}", self.0)
    }
}

impl std::error::Error for ParseRateError {}
