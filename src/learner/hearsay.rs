//! How far a limit is trusted that was not found here.

use std::time::Duration;

use super::estimate::{EXACT, OPEN};
use crate::limit::{Basis, Confidence, Figure, Restraint, Shape, Speed, Status, Support};
use crate::{Rate, Unit};

/// A limit holds calls for this long before it is tested: long enough that a short run draws no
/// rejection, and no longer, since it may be stale.
const UNTESTED: Duration = Duration::from_secs(40);
/// It is tested twice as soon if it is this old.
const DAY: Duration = Duration::from_hours(24);
/// No longer block, and no higher cost of a test, is taken on trust.
const LONGEST_BLOCK: Duration = Duration::from_mins(1);
const HIGHEST_COST: Duration = Duration::from_secs(20);

/// A learned or reported limit from `age` ago, as one that is believed but will be tested. A quota of
/// tokens becomes one of the requests that it had room for.
pub(crate) fn as_hearsay(status: Status, age: Duration) -> Status {
    let Some(figure) = status.figure().filter(|it| it.basis != Basis::Stated) else {
        return status;
    };
    let each = figure.each;
    let fewer = |rate: Rate| Rate::new((rate.count() / each).max(1), rate.period());
    let shape = match figure.shape {
        Shape::Bucket(rate) if each > 1 => Shape::Bucket(
            Rate::new(1, rate.interval().saturating_mul(each))
                .burst((rate.burst_size() / each).max(1)),
        ),
        Shape::Fixed(rate) => Shape::Fixed(fewer(rate)),
        shape => shape,
    };
    let rate = shape.rate().unwrap_or(Rate::per_second(1));
    let saved = figure.confidence.unwrap_or(Confidence {
        support: Support::Likely,
        speed: Speed::from(rate),
        doubt: EXACT,
        cost: Duration::ZERO,
        longest_block: rate.period(),
        extent: status.breadth,
    });
    let longest_block = saved.longest_block.min(LONGEST_BLOCK);
    let untested = UNTESTED.max(longest_block * 2);
    // A likely limit is tested when it has held calls for its cost over its doubt.
    let cost = saved.cost.clamp(untested.mul_f64(EXACT), HIGHEST_COST);
    let doubt = cost.div_duration_f64(untested) * (1.0 + age.div_duration_f64(DAY));
    let confidence = Confidence {
        support: Support::Likely,
        doubt: doubt.min(OPEN),
        cost,
        longest_block,
        ..saved
    };
    let figure = Figure {
        unit: Unit::REQUESTS,
        shape,
        left: figure.left / each,
        each: 1,
        confidence: Some(confidence),
        ..*figure
    };
    Status {
        restraint: Restraint::Limit(figure),
        ..status
    }
}
