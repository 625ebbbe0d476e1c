//! One group's pause, and when its next scout or probe may go.

use std::time::Duration;

use super::Rejection;
use crate::limit::{
    Applicant, Breadth, Certainty, FORGOTTEN_AFTER, Gate, Group, HINT_RESOLUTION, Hold, JITTER,
    Latency, Moment, Nanos, Patience, Restraint, Stamp, Status, Traits,
};

/// The accounts that are refused in a row before a whole origin is probed one attempt at a time.
const REFUSED_ACCOUNTS: u8 = 3;

/// Each probe goes between these many times later into a block than the last. They are closer at an
/// origin that has had many more attempts than this, where a few more rejections count for little.
const PROBE_SPACING: (f64, f64) = (1.35, 2.55);
const PROBES_PER_ATTEMPT: f64 = 200.0;
/// The waiting calls' attempts are spread so as to outlast a block of this long.
const OUTLAST: Duration = Duration::from_secs(65);
const LONGEST_GAP: Duration = Duration::from_mins(1);
/// People choose round windows. In seconds, roundest first.
const ROUND_PERIODS: [u64; 5] = [60, 30, 10, 5, 1];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Suspected {
        refused_scouts: u8,
    },
    Certain,
    /// Certain, and with no probe at its end. This is a pause that nothing is learned from.
    Imposed,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pause {
    pub(super) standing: Standing,
    /// The first and the latest attempt that were rejected, and when we last heard of one.
    pub(super) first: Stamp,
    pub(super) last: Stamp,
    pub(super) sample: Traits,
    /// How many attempts its origin had had when it began.
    attempts: f32,
    pub(super) heard_at: Moment,
    /// The end that the server asked for, and its longest hint.
    pub(super) until: Moment,
    pub(super) longest_hint: Nanos,
    /// When one attempt may test a pause that has not ended.
    pub(super) test_at: Moment,
    /// With no hint, when a learned limit expects it to end.
    pub(super) expected: Moment,
    /// The scout or probe that is out.
    pub(super) envoy: Option<Stamp>,
}

/// What earlier pauses have shown of a route or an account.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Memory {
    #[default]
    None,
    /// All of it closed together, with hints up to this long.
    Together(Nanos),
    /// Part of it stayed open.
    Apart,
}

pub(super) fn is_like(hint: Option<Duration>, longest: Nanos) -> bool {
    hint.is_none_or(|hint| hint <= (Duration::from(longest) + HINT_RESOLUTION) * 2)
}

impl Pause {
    pub(super) fn new(standing: Standing, rejection: &Rejection<'_>) -> Self {
        Self {
            standing,
            first: rejection.stamp,
            last: rejection.stamp,
            sample: *rejection.traits,
            attempts: rejection.attempts.max(1) as f32,
            heard_at: rejection.at,
            until: Moment::START,
            longest_hint: rejection.hint.unwrap_or_default().into(),
            test_at: Moment::NEVER,
            expected: Moment::START,
            envoy: None,
        }
    }

    pub(super) fn add(&mut self, rejection: &Rejection<'_>) {
        if rejection.stamp.number > self.last.number {
            (self.last, self.sample) = (rejection.stamp, *rejection.traits);
        }
        self.heard_at = self.heard_at.max(rejection.at);
        let Some(hint) = rejection.hint else { return };
        let until = rejection.at + hint;
        self.longest_hint = self.longest_hint.max(hint.into());
        self.test_at = self.heard_at + rejection.probe_after;
        // One limit reopens at one time, so a scout that may return sooner shortens a suspicion.
        let is_sooner = self.is_suspected() && until + HINT_RESOLUTION * 2 < self.until;
        if until > self.until || is_sooner {
            self.until = until;
            if !self.is_suspected() {
                self.envoy = None;
            }
        }
    }

    pub(super) fn is_suspected(&self) -> bool {
        matches!(self.standing, Standing::Suspected { .. })
    }

    /// `None` if it holds nobody.
    pub(super) fn status(&self, group: Group, now: Moment) -> Option<Status> {
        let has_hint = self.until > self.last.sent;
        let is_over = if has_hint {
            self.until <= now
        } else {
            self.is_forgotten(now)
        };
        let certainty = if self.is_suspected() {
            Certainty::Suspected
        } else {
            Certainty::Certain
        };
        (!is_over && !is_dormant(group, self)).then_some(Status {
            sample: self.sample,
            breadth: group.breadth(),
            restraint: Restraint::Pause(certainty),
            next_at: if has_hint {
                self.opens_at()
            } else {
                self.expected
            },
            full_at: self.until,
        })
    }

    /// When the server's word lets the next attempt go.
    pub(super) fn opens_at(&self) -> Moment {
        self.until.min(self.test_at)
    }

    /// Whether the limiter was certainly still closed at `moment`, by the server's word.
    pub(super) fn covers(&self, moment: Moment) -> bool {
        moment >= self.last.sent + JITTER.min(self.heard_at - self.last.sent) / 2
            && moment + HINT_RESOLUTION + (self.heard_at - self.last.sent) < self.until
    }

    pub(super) fn is_forgotten(&self, now: Moment) -> bool {
        now > self.until.max(self.heard_at).max(self.expected) + FORGOTTEN_AFTER
    }

    /// Whether the acceptance of `stamp` shows that the group is open.
    pub(super) fn is_ended_by(&self, stamp: Stamp, memory: Memory) -> bool {
        let is_later = stamp.number > self.last.number;
        self.envoy.is_some_and(|envoy| envoy.number == stamp.number)
            || (is_later && stamp.sent >= self.until.max(self.heard_at))
            || (is_later
                && self.is_suspected()
                && (self.covers(stamp.sent) || memory == Memory::Apart))
    }

    /// When to probe a limiter that gave no hint.
    fn next_probe(&self, applicant: &Applicant<'_>, latency: &Latency) -> Moment {
        let age = (self.last.sent - self.first.sent)
            .max(latency.round_trip().mul_f64(0.75))
            .max(JITTER / 2);
        // A retry's last attempt is kept for a block that lasts longer still.
        let kept = if applicant.attempts == 0 { 0 } else { 2 };
        let spare = f64::from(applicant.attempts_left.saturating_sub(kept))
            * (applicant.peers as f64).midpoint(1.0)
            + 1.0;
        let to_outlast = OUTLAST.div_duration_f64(age).max(4.0).powf(spare.recip());
        let share = PROBES_PER_ATTEMPT / f64::from(self.attempts);
        let spacing = match age < HINT_RESOLUTION {
            true => PROBE_SPACING.1,
            false => (1.0 + share).clamp(PROBE_SPACING.0, PROBE_SPACING.1),
        };
        let latest = age.mul_f64(to_outlast.max(spacing)).min(age + LONGEST_GAP);
        let round = ROUND_PERIODS
            .iter()
            .map(|step| Duration::from_secs(latest.as_secs() / step * step));
        let age = { round }
            .find(|period| *period > age + (latest - age) / 8)
            .unwrap_or(latest);
        let by_schedule = match self.expected > self.last.sent + JITTER {
            true => self.expected,
            false => self.first.sent + age,
        };
        // A guess must not be what makes a call fail.
        let last_chance = applicant.gives_up_at - latency.slow() - latency.patience();
        by_schedule.min(last_chance.max(self.last.sent + HINT_RESOLUTION))
    }

    pub(super) fn hold(
        &self,
        group: Group,
        memory: Memory,
        applicant: &Applicant<'_>,
        latency: &Latency,
        now: Moment,
    ) -> Hold {
        let is_origin = !group.breadth().is_within(Breadth::ACCOUNT);
        let has_hint = self.until > self.last.sent;
        let may_wait = applicant.patience == Patience::Wait;
        let envoy_back = self
            .envoy
            .map_or(Moment::START, |envoy| envoy.sent + latency.patience());
        let opens = match self.standing {
            Standing::Imposed => self.opens_at(),
            Standing::Suspected { refused_scouts } if is_origin => {
                match refused_scouts >= REFUSED_ACCOUNTS && may_wait {
                    true => envoy_back.max(
                        self.next_probe(applicant, latency)
                            .min(self.last.sent + HINT_RESOLUTION),
                    ),
                    false => Moment::START,
                }
            }
            Standing::Suspected { .. } if memory == Memory::Apart || !(may_wait || has_hint) => {
                Moment::START
            }
            // In the last second of a hint, an accepted scout would say nothing.
            Standing::Suspected { .. } if self.covers(now) => envoy_back,
            _ if !may_wait => self.opens_at(),
            Standing::Certain if !has_hint => envoy_back.max(self.next_probe(applicant, latency)),
            _ => envoy_back.max(self.opens_at()),
        };
        Hold::new(Gate::at(opens, now), group)
    }
}

/// Whether it is an origin's pause that too few accounts have run into to hold anyone.
pub(super) fn is_dormant(group: Group, pause: &Pause) -> bool {
    group == Group::ALL
        && matches!(pause.standing, Standing::Suspected { refused_scouts } if refused_scouts < REFUSED_ACCOUNTS)
}
