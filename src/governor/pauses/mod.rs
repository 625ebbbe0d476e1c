//! Who must be silent after a rejection, and until when.
//!
//! A rejection pauses its own URL for certain. It also casts suspicion on its route and its account,
//! which are paused too, but let *scouts* go one at a time. An accepted scout ends those pauses.
//! A few refused ones make them certain, and that answer is remembered.
//!
//! When a pause ends, or if the server gave no hint, one *probe* goes alone.

mod pause;

use std::time::Duration;

use self::pause::{Memory, Pause, Standing, is_dormant, is_like};
use crate::learner::Extent;
use crate::limit::{
    Applicant, Breadth, Certainty, Group, GroupMap, HINT_RESOLUTION, Hold, Latency, Moment, Number,
    Restraint, Stamp, Status, Traits,
};

/// The groups that are suspected, each with the refused scouts that settle it. The account's include
/// the route's, so at least one of them is on another route.
const SUSPECTS: [(Breadth, u8); 2] = [(Breadth::ROUTE, 2), (Breadth::ACCOUNT, 3)];
/// The most pauses that an origin keeps. Forgetting one costs one more rejection.
const MOST_PAUSES: usize = 100_000;

/// A rejection, as the pauses need it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rejection<'a> {
    pub(super) stamp: Stamp,
    pub(super) traits: &'a Traits,
    pub(super) hint: Option<Duration>,
    /// When the response came.
    pub(super) at: Moment,
    pub(super) probe_after: Duration,
    /// How many attempts the origin has had.
    pub(super) attempts: u64,
}

/// A pause that an acceptance has ended, by the first and the last attempt that it refused.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ended {
    pub(super) first: Number,
    pub(super) last: Number,
}

#[derive(Debug, Default)]
pub(super) struct Pauses {
    pauses: GroupMap<Pause>,
    /// In the order of [`SUSPECTS`].
    memories: [Memory; 2],
    /// The number of pauses after the last pruning.
    pruned_to: usize,
}

impl Pauses {
    fn memory(memories: &[Memory; 2], group: Group) -> Memory {
        let place = SUSPECTS
            .iter()
            .position(|(breadth, _)| *breadth == group.breadth());
        place.map_or(Memory::None, |place| memories[place])
    }

    #[inline]
    pub(super) fn hold(&self, applicant: &Applicant<'_>, latency: &Latency, now: Moment) -> Hold {
        let pauses = self.pauses.covering(applicant.traits);
        pauses.fold(Hold::NONE, |hold, (group, pause)| {
            hold.and(pause.hold(
                group,
                Self::memory(&self.memories, group),
                applicant,
                latency,
                now,
            ))
        })
    }

    /// A scout or a probe that has been out for so long that it must have been accepted.
    #[inline]
    pub(super) fn presumed_accepted(
        &self,
        traits: &Traits,
        latency: &Latency,
        now: Moment,
    ) -> Option<Stamp> {
        self.pauses.covering(traits).find_map(|(_, pause)| {
            let is_test = |envoy: &Stamp| !pause.is_suspected() && envoy.sent < pause.until;
            pause
                .envoy
                .filter(|envoy| now >= envoy.sent + latency.patience() && !is_test(envoy))
        })
    }

    #[inline]
    pub(super) fn on_sent(&mut self, stamp: Stamp, traits: &Traits, probe_after: Duration) {
        self.pauses.retain_covering(traits, |_, pause| {
            pause.envoy = Some(stamp);
            if stamp.sent >= pause.test_at {
                pause.test_at = stamp.sent + probe_after;
            }
            !pause.is_forgotten(stamp.sent)
        });
    }

    /// Takes in an attempt that ended with no word on any limit, so that another goes in its place.
    pub(super) fn on_lost(&mut self, stamp: Stamp, traits: &Traits, now: Moment) {
        self.pauses.for_each_covering(traits, |_, pause| {
            if pause
                .envoy
                .take_if(|envoy| envoy.number == stamp.number)
                .is_some()
                && !pause.is_suspected()
            {
                pause.test_at = now;
            }
        });
    }

    /// Ends the pauses that an acceptance disproves. Returns the one that there is most to learn from.
    #[inline]
    pub(super) fn on_accepted(&mut self, stamp: Stamp, traits: &Traits) -> Option<Ended> {
        let (memories, mut ended) = (&mut self.memories, None::<Ended>);
        self.pauses.retain_covering(traits, |group, pause| {
            let memory = Self::memory(memories, group);
            if !pause.is_ended_by(stamp, memory) {
                return true;
            }
            if pause.is_suspected() && (pause.covers(stamp.sent) || memory == Memory::Apart) {
                // Something narrower is still closed.
                let wider = SUSPECTS
                    .iter()
                    .zip(&mut *memories)
                    .filter(|((breadth, _), _)| group.breadth() == *breadth);
                wider.for_each(|(_, memory)| *memory = Memory::Apart);
            } else if pause.standing != Standing::Imposed && !is_dormant(group, pause) {
                ended.get_or_insert(Ended {
                    first: pause.first.number,
                    last: pause.last.number,
                });
            }
            false
        });
        ended
    }

    /// Takes in a rejection. `accounts` says whether the origin has others that may share its limit.
    pub(super) fn on_rejected(
        &mut self,
        rejection: &Rejection<'_>,
        extent: Extent,
        has_other_accounts: bool,
    ) {
        let group = |breadth| rejection.traits.group(breadth);
        let is_new_account = self.pauses.get(group(Breadth::ACCOUNT)).is_none();

        // A certain pause that this is like takes it in, and nothing else needs to be suspected.
        let mut is_taken_in = false;
        self.pauses
            .retain_covering(rejection.traits, |group, pause| {
                pause
                    .envoy
                    .take_if(|envoy| envoy.number == rejection.stamp.number);
                let is_apt = is_like(rejection.hint, pause.longest_hint)
                    || group.breadth() == Breadth::RESOURCE;
                if !pause.is_suspected() && (is_apt || pause.until <= rejection.stamp.sent) {
                    is_taken_in |= is_apt && group.breadth() != Breadth::RESOURCE;
                    pause.add(rejection);
                    if extent != Extent::Nobody {
                        // There is now something to learn from it.
                        pause.standing = Standing::Certain;
                    }
                    return is_apt;
                }
                true
            });
        match extent {
            _ if is_taken_in => {}
            Extent::Nobody => {}
            Extent::Known(group, _) => self.confirm(group, rejection),
            Extent::Unknown(_) => {
                for (place, (breadth, scouts)) in SUSPECTS.into_iter().enumerate().rev() {
                    if self.suspect(group(breadth), place, scouts, rejection) {
                        return self.expect(rejection, extent);
                    }
                }
                self.open(group(Breadth::RESOURCE), Standing::Certain, rejection);
                if has_other_accounts {
                    let origin = self.open(
                        Group::ALL,
                        Standing::Suspected { refused_scouts: 0 },
                        &Rejection {
                            hint: None,
                            ..*rejection
                        },
                    );
                    if let Standing::Suspected { refused_scouts } = &mut origin.standing {
                        *refused_scouts = refused_scouts.saturating_add(is_new_account.into());
                    }
                }
            }
        }
        self.expect(rejection, extent);
    }

    fn expect(&mut self, rejection: &Rejection<'_>, extent: Extent) {
        if let Extent::Known(_, expected) | Extent::Unknown(expected) = extent {
            self.pauses.for_each_covering(rejection.traits, |_, pause| {
                if pause.first.number == rejection.stamp.number {
                    pause.expected = expected
                }
            });
        }
        self.prune(rejection.at);
    }

    /// Casts suspicion on a route or an account, and says whether it is now certain to be closed.
    fn suspect(
        &mut self,
        group: Group,
        place: usize,
        scouts: u8,
        rejection: &Rejection<'_>,
    ) -> bool {
        let memory = self.memories[place];
        // With parts that are known to be open, nothing waits, and any other URL's rejection counts.
        let is_scout = self.pauses.get(group).is_some_and(|pause| {
            !pause
                .sample
                .group(Breadth::RESOURCE)
                .covers(rejection.traits)
                && (rejection.stamp.sent >= pause.heard_at || memory == Memory::Apart)
        });
        // One closed route says no more of such an account, however many of its attempts were in flight.
        let route = rejection.traits.group(Breadth::ROUTE);
        let is_known =
            memory == Memory::Apart && group != route && self.pauses.get(route).is_some();
        let pause = self.open(group, Standing::Suspected { refused_scouts: 0 }, rejection);
        let Standing::Suspected { refused_scouts } = &mut pause.standing else {
            return false;
        };
        *refused_scouts += u8::from(is_scout && !is_known);
        let is_remembered =
            matches!(memory, Memory::Together(longest) if is_like(rejection.hint, longest));
        if *refused_scouts < scouts && !is_remembered {
            return false;
        }
        pause.standing = Standing::Certain;
        if !is_remembered && rejection.hint.is_some() {
            self.memories[place] = Memory::Together(pause.longest_hint);
        }
        true
    }

    fn open(&mut self, group: Group, standing: Standing, rejection: &Rejection<'_>) -> &mut Pause {
        let pause = self
            .pauses
            .get_or_insert_with(group, || Pause::new(standing, rejection));
        pause.add(rejection);
        pause
    }

    /// Pauses `group` with no scouts, until a probe is accepted.
    pub(super) fn confirm(&mut self, group: Group, rejection: &Rejection<'_>) {
        self.open(group, Standing::Certain, rejection).standing = Standing::Certain;
    }

    /// Pauses `group` on the server's word, with no scouts and no probe.
    pub(super) fn impose(&mut self, group: Group, rejection: &Rejection<'_>) {
        let pause = self.open(group, Standing::Imposed, rejection);
        if pause.is_suspected() {
            (pause.standing, pause.envoy) = (Standing::Certain, None);
        }
        self.prune(rejection.at);
    }

    /// Takes in a pause from an earlier run.
    pub(super) fn inherit(&mut self, status: &Status, rejection: &Rejection<'_>) {
        let standing = match status.restraint {
            Restraint::Pause(Certainty::Suspected) => Standing::Suspected { refused_scouts: 0 },
            _ => Standing::Imposed,
        };
        let pause = self.open(status.group(), standing, rejection);
        pause.test_at = pause.test_at.min(if status.next_at < status.full_at {
            status.next_at
        } else {
            Moment::NEVER
        });
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.pauses.len() == 0
    }

    /// That of a pause, unless it holds nobody, or a wider one says as much.
    fn status(&self, (group, pause): (Group, &Pause), now: Moment) -> Option<Status> {
        let is_held = |group, pause: &Pause| {
            !pause.is_suspected() || Self::memory(&self.memories, group) != Memory::Apart
        };
        let says_as_much = |(other, wider): (Group, &Pause)| {
            other != group
                && group.breadth().is_within(other.breadth())
                && (pause.is_suspected() || !wider.is_suspected())
                && wider.until + HINT_RESOLUTION >= pause.until
                && is_held(other, wider)
                && wider.status(other, now).is_some()
        };
        let is_shown =
            is_held(group, pause) && !self.pauses.covering(&pause.sample).any(says_as_much);
        pause.status(group, now).filter(|_| is_shown)
    }

    pub(super) fn statuses(&self, now: Moment) -> impl Iterator<Item = Status> {
        self.pauses
            .iter()
            .filter_map(move |it| self.status(it, now))
    }

    /// The widest pause that the rejection of an attempt has begun.
    pub(super) fn begun_by(&self, stamp: Stamp, traits: &Traits, now: Moment) -> Option<Status> {
        let covering = self.pauses.covering(traits);
        covering
            .filter(|it| it.1.first.number == stamp.number)
            .find_map(|it| self.status(it, now))
    }

    /// Those that cover one request, widest first.
    pub(super) fn statuses_of<'a>(
        &'a self,
        traits: &'a Traits,
        now: Moment,
    ) -> impl Iterator<Item = Status> {
        self.pauses
            .covering(traits)
            .filter_map(move |it| self.status(it, now))
    }

    /// Takes note that a fit has found a limit of this breadth.
    pub(super) fn remember(&mut self, found: Breadth) {
        for ((breadth, _), memory) in SUSPECTS.into_iter().zip(&mut self.memories) {
            if !breadth.is_within(found) {
                *memory = Memory::Apart;
            } else if *memory == Memory::Apart {
                *memory = Memory::None;
            }
        }
    }

    /// Lifts the pauses of one account, or of all.
    pub(super) fn lift(&mut self, account: Option<Group>) {
        self.pauses
            .retain(|_, pause| account.is_some_and(|account| !account.covers(&pause.sample)));
    }

    /// The groups of a request that are certain to be closed, each with the end that the server gave.
    pub(super) fn certain<'a>(
        &'a self,
        traits: &'a Traits,
    ) -> impl Iterator<Item = (Group, Moment)> {
        let pauses = self
            .pauses
            .covering(traits)
            .filter(|(_, pause)| !pause.is_suspected());
        pauses.map(|(group, pause)| (group, pause.until))
    }

    /// The server's word lets no such request go before this.
    pub(super) fn opens_at(&self, traits: &Traits) -> Moment {
        let is_word = |(group, pause): &(Group, &Pause)| {
            !pause.is_suspected() && group.breadth().is_within(Breadth::ACCOUNT)
        };
        let pauses = self.pauses.covering(traits).filter(is_word);
        pauses
            .map(|(_, pause)| pause.opens_at())
            .max()
            .unwrap_or_default()
    }

    /// The latest end that the server has asked of such requests, whether or not scouts may go.
    pub(super) fn until(&self, traits: &Traits) -> Moment {
        let ends = self.pauses.covering(traits).map(|(_, pause)| pause.until);
        ends.max().unwrap_or_default()
    }

    /// Whether a pause has overtaken an attempt that was admitted, and has yet to start.
    pub(super) fn overtook(&self, stamp: Stamp, traits: &Traits, now: Moment) -> bool {
        let is_envoy = |pause: &Pause| {
            pause
                .envoy
                .is_some_and(|envoy| envoy.number == stamp.number)
        };
        (self.pauses.covering(traits))
            .any(|(_, pause)| pause.until > now && pause.heard_at >= stamp.sent && !is_envoy(pause))
    }

    /// Since when such requests have got nowhere. One hint that has run out shows no dead end.
    pub(super) fn closed_since(&self, traits: &Traits, now: Moment) -> Option<Moment> {
        let is_closed = |(group, pause): &(Group, &Pause)| {
            let has_run_out = (pause.last.sent..=now).contains(&pause.until)
                && pause.last.sent < pause.first.sent + HINT_RESOLUTION;
            !has_run_out && !is_dormant(*group, pause) && !pause.is_forgotten(now)
        };
        self.pauses
            .covering(traits)
            .filter(is_closed)
            .map(|(_, pause)| pause.first.sent)
            .min()
    }

    /// Whether the attempts that wait for such a pause are likely to be refused.
    pub(super) fn is_guessing(&self, traits: &Traits) -> bool {
        let mut pauses = self.pauses.covering(traits);
        pauses.any(|(group, pause)| {
            group.breadth() != Breadth::RESOURCE
                && pause.until <= pause.last.sent
                && !is_dormant(group, pause)
        })
    }

    fn prune(&mut self, now: Moment) {
        if self.pauses.len() > 2 * self.pruned_to.max(8) {
            let is_full = self.pauses.len() > MOST_PAUSES;
            self.pauses
                .retain(|_, pause| !pause.is_forgotten(now) && (!is_full || rand::random()));
            self.pruned_to = self.pauses.len().min(MOST_PAUSES / 2);
        }
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        self.pauses.heap_bytes()
    }
}
