//! What has been spent in a sliding or a fixed window.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Moment, Rate, Shape};

/// A sliding window keeps about this many times at most, however large its count.
const SLIDING_STEPS: u32 = 1024;

#[derive(Clone, Debug, Default)]
pub(super) struct Window {
    /// When each amount began to count, oldest first.
    amounts: VecDeque<(Moment, u32)>,
    total: u64,
}

impl Window {
    /// When enough will have left it to make room for `amount`.
    pub(super) fn ready_at(&self, amount: u32, shape: Shape) -> Moment {
        let Some(rate) = shape.rate() else {
            return Moment::START;
        };
        let mut excess = self
            .total
            .saturating_sub(rate.count().saturating_sub(amount).into());
        let leaving = self.amounts.iter().take_while(|(_, amount)| {
            let must_leave = excess > 0;
            excess = excess.saturating_sub((*amount).into());
            must_leave
        });
        leaving
            .last()
            .map_or(Moment::START, |(at, _)| *at + rate.period())
    }

    pub(super) fn take(&mut self, amount: u32, shape: Shape, now: Moment) {
        let Self { amounts, total } = self;
        let period = shape.rate().map_or(Duration::ZERO, |rate| rate.period());
        while let Some(&(_, left)) = amounts.front().filter(|(at, _)| *at + period <= now) {
            *total = total.saturating_sub(left.into());
            amounts.pop_front();
        }
        let step = |at: Moment| {
            at.since(Moment::START)
                .over((period / SLIDING_STEPS).into()) as u64
        };
        *total += u64::from(amount);
        match (amounts.back_mut(), shape) {
            (Some((_, sum)), Shape::Fixed(_)) => *sum = sum.saturating_add(amount),
            (Some((at, sum)), _) if step(*at) == step(now) => {
                (*at, *sum) = (now, sum.saturating_add(amount));
            }
            _ => amounts.push_back((now, amount)),
        }
    }

    /// Gives back up to `amount` of what was taken last.
    pub(super) fn revoke(&mut self, amount: u32) {
        if let Some((_, sum)) = self.amounts.back_mut() {
            let amount = amount.min(*sum);
            (*sum, self.total) = (*sum - amount, self.total - u64::from(amount));
        }
    }

    pub(super) fn left(&self, rate: Rate, now: Moment) -> u32 {
        let counted = self
            .amounts
            .iter()
            .filter(|(at, _)| *at + rate.period() > now);
        counted.fold(rate.count(), |left, (_, amount)| {
            left.saturating_sub(*amount)
        })
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.amounts.capacity() * size_of::<(Moment, u32)>()
    }
}
