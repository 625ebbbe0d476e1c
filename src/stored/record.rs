//! The stored form of a limit or a pause. Snapshots and Redis both hold it, so it must not change within
//! a version of either.
//!
//! Every field is always written, and no hash is a number, so that any serde format can carry it.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::limit::{
    Alias, Breadth, Certainty, Confidence, Figure, Moment, Parts, Restraint, Shape, Slot, Speed,
    Status, Support, Traits,
};
use crate::{Basis, Rate, Unit};

/// A longer time is cut to this, and one in seconds fits any format's numbers.
const LONGEST: Duration = Duration::from_hours(100 * 365 * 24);

/// Why a record cannot be used.
pub(crate) type Damage = &'static str;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Hex(pub(crate) u64);

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format!("{:x}", self.0))
    }
}

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let hash = u64::from_str_radix(&String::deserialize(deserializer)?, 16);
        hash.map(Self)
            .map_err(|_| D::Error::custom("a hash is not hexadecimal"))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(into = "f64", try_from = "f64")]
pub(crate) struct Seconds(pub(crate) Duration);

impl From<Seconds> for f64 {
    fn from(seconds: Seconds) -> Self {
        seconds.0.min(LONGEST).as_secs_f64()
    }
}

impl TryFrom<f64> for Seconds {
    type Error = Damage;

    fn try_from(seconds: f64) -> Result<Self, Damage> {
        let time = Duration::try_from_secs_f64(seconds)
            .ok()
            .filter(|it| *it <= LONGEST);
        time.map(Self).ok_or("a time is negative or too long")
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AliasRecord {
    origin: Hex,
    bits: u32,
    account: Hex,
}

impl From<Alias> for AliasRecord {
    fn from(it: Alias) -> Self {
        Self {
            origin: Hex(it.origin),
            bits: it.bits,
            account: Hex(it.identity),
        }
    }
}

impl From<AliasRecord> for Alias {
    fn from(it: AliasRecord) -> Self {
        Self {
            origin: it.origin.0,
            bits: it.bits,
            identity: it.account.0,
        }
    }
}

/// Which of an account's or an origin's requests something covers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct GroupRecord {
    breadth: u8,
    sample: Parts,
}

fn breadth(bits: u8) -> Result<Breadth, Damage> {
    Breadth::from_bits(bits).ok_or("a breadth is unknown")
}

impl GroupRecord {
    pub(crate) fn new(sample: &Traits, breadth: Breadth) -> Self {
        Self {
            breadth: breadth.public().bits(),
            sample: sample.public_parts(breadth),
        }
    }

    pub(crate) fn read(self) -> Result<(Traits, Breadth), Damage> {
        Ok((self.sample.into(), breadth(self.breadth)?))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    group: GroupRecord,
    kind: Kind,
    limit: Option<LimitRecord>,
    next_in: Seconds,
    full_in: Seconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Pause,
    SuspectedPause,
    Stated,
    Reported,
    Learned,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct LimitRecord {
    slot: Hex,
    unit: String,
    shape: ShapeRecord,
    count: u32,
    period: Seconds,
    burst: u32,
    left: u32,
    each: u32,
    confidence: Option<ConfidenceRecord>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ShapeRecord {
    Bucket,
    Sliding,
    Fixed,
    InFlight,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct ConfidenceRecord {
    support: Support,
    per_second: f64,
    doubt: f64,
    cost: Seconds,
    longest_block: Seconds,
    extent: u8,
}

impl Record {
    /// With its times counted from `now`.
    pub(crate) fn new(status: &Status, now: Moment) -> Self {
        let kind = match status.restraint {
            Restraint::Pause(Certainty::Certain) => Kind::Pause,
            Restraint::Pause(Certainty::Suspected) => Kind::SuspectedPause,
            Restraint::Limit(figure) => match figure.basis {
                Basis::Stated => Kind::Stated,
                Basis::Reported => Kind::Reported,
                Basis::Learned => Kind::Learned,
            },
        };
        Self {
            group: GroupRecord::new(&status.sample, status.breadth),
            kind,
            limit: status.figure().map(LimitRecord::new),
            next_in: Seconds(status.next_at - now),
            full_in: Seconds(status.full_at - now),
        }
    }

    /// With its times counted from `then`.
    pub(crate) fn read(self, then: Moment) -> Result<Status, Damage> {
        let (sample, breadth) = self.group.read()?;
        let limit = |basis| self.limit.ok_or("a limit has no figure")?.read(basis);
        let restraint = match self.kind {
            Kind::Pause => Restraint::Pause(Certainty::Certain),
            Kind::SuspectedPause => Restraint::Pause(Certainty::Suspected),
            Kind::Stated => limit(Basis::Stated)?,
            Kind::Reported => limit(Basis::Reported)?,
            Kind::Learned => limit(Basis::Learned)?,
        };
        Ok(Status {
            sample,
            breadth,
            restraint,
            next_at: then + self.next_in.0,
            full_at: then + self.full_in.0,
        })
    }
}

impl LimitRecord {
    fn new(figure: &Figure) -> Self {
        let (shape, rate) = match figure.shape {
            Shape::Bucket(rate) => (ShapeRecord::Bucket, rate),
            Shape::Sliding(rate) => (ShapeRecord::Sliding, rate),
            Shape::Fixed(rate) => (ShapeRecord::Fixed, rate),
            Shape::InFlight(cap) => (
                ShapeRecord::InFlight,
                Rate::per_second(cap.try_into().unwrap_or(u32::MAX)),
            ),
        };
        let confidence = |it: Confidence| ConfidenceRecord {
            support: it.support,
            per_second: it.speed.get(),
            doubt: it.doubt,
            cost: Seconds(it.cost),
            longest_block: Seconds(it.longest_block),
            extent: it.extent.public().bits(),
        };
        Self {
            slot: Hex(figure.slot.0),
            unit: figure.unit.name().to_owned(),
            shape,
            count: rate.count().max(1),
            period: Seconds(rate.period()),
            burst: rate.burst_size().max(1),
            left: figure.left,
            each: figure.each,
            confidence: figure.confidence.map(confidence),
        }
    }

    fn read(self, basis: Basis) -> Result<Restraint, Damage> {
        let mut rate = Rate::new(self.count, self.period.0);
        if self.burst != 1 {
            rate = rate.burst(self.burst);
        }
        if rate.validate("").is_err() || self.each == 0 {
            return Err("a limit has a figure of zero");
        }
        let confidence = |it: ConfidenceRecord| {
            Ok::<_, Damage>(Confidence {
                support: it.support,
                speed: Speed::per_second(it.per_second),
                doubt: Some(it.doubt)
                    .filter(|it| it.is_finite())
                    .ok_or("a doubt is not a number")?,
                cost: it.cost.0,
                longest_block: it.longest_block.0,
                extent: breadth(it.extent)?,
            })
        };
        Ok(Restraint::Limit(Figure {
            basis,
            slot: Slot(self.slot.0),
            unit: Unit::named(&self.unit),
            shape: match self.shape {
                ShapeRecord::Bucket => Shape::Bucket(rate),
                ShapeRecord::Sliding => Shape::Sliding(rate),
                ShapeRecord::Fixed => Shape::Fixed(rate),
                ShapeRecord::InFlight => Shape::InFlight(self.count as usize),
            },
            gain: 1.0,
            left: self.left,
            each: self.each,
            is_firm: false,
            confidence: self.confidence.map(confidence).transpose()?,
        }))
    }
}
