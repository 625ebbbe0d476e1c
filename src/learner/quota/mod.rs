//! The quotas that an origin reports in its headers, and which requests each one covers.
//!
//! A request is under the quotas that were last reported for its route. One to a new route is presumed
//! to be under the account's first quotas, unless their names show that they cover only a part of it.

mod budget;
mod follower;
mod ledger;
mod refill;
mod reported;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use self::follower::Follower;
use super::log::Log;
use super::{Answered, MOST_GROUPS, Traffic};
use crate::limit::{
    Applicant, Breadth, Change, Group, GroupMap, Hold, Latency, Moment, News, Slot, Speed, Stamp,
    Status, Traits,
};
use crate::signal::{Counts, Coverage, NamedQuota, Quota, Reset};

/// Two reports are of one quota if they agree in all of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Key {
    /// The key of the account or the object that it belongs to.
    owner: u64,
    name: u32,
    limit: Option<NonZeroU32>,
}

impl Key {
    /// `sample` is a request that is under it.
    fn slot(&self, sample: &Traits) -> Slot {
        let object = if self.owner == sample.account() {
            0
        } else {
            sample.parts().object
        };
        Slot::of([self.name, self.limit.map_or(0, NonZeroU32::get), object].map(u64::from))
    }
}

/// The quotas that a group of requests is under.
#[derive(Debug)]
struct Cover {
    sample: Traits,
    keys: Arc<[Key]>,
}

/// A quota as the answer to one attempt reported it.
#[derive(Clone, Copy, Debug)]
struct Sample {
    quota: Quota,
    reset: Reset,
    /// The speed that it shows, if its headers are those of a bucket.
    refill: Option<Speed>,
    stamp: Stamp,
    /// When its reset counts from.
    heard: Moment,
}

impl Sample {
    fn new(named: &NamedQuota, answer: &Answered<'_>, latency: &Latency) -> Self {
        let (
            mut quota,
            Answered {
                stamp,
                report,
                longest_wait,
                ..
            },
        ) = (named.quota, *answer);
        // What is left is rounded down.
        let used = quota
            .limit
            .unwrap_or(0)
            .saturating_sub(quota.remaining.saturating_add(1));
        let refill = quota
            .reset
            .filter(|_| named.reset == Reset::Full && used > 0);
        let refill =
            refill.map(|reset| Speed::of(used as f64, reset).max(Speed::of(1.0, longest_wait)));
        if report.refusal.is_some() && quota.remaining == 0 && named.counts == Counts::Requests {
            quota.reset = report.hint.or(quota.reset);
        }
        quota.reset = quota
            .reset
            .map(|reset| reset.clamp(Duration::from_nanos(1), longest_wait));
        // A slow answer was counted, and its reset worked out, when the request arrived.
        let heard = answer.at.min(stamp.sent + latency.patience());
        Self {
            quota,
            reset: named.reset,
            refill,
            stamp,
            heard,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Quotas {
    /// Boxed, since a table has room for several and most origins have one.
    followers: HashMap<Key, Box<Follower>>,
    covers: GroupMap<Arc<Cover>>,
    /// Whether some account's requests are under different quotas.
    is_divided: bool,
    /// What the followers take between them.
    bytes: usize,
    pub(super) news: Vec<News>,
}

impl Quotas {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.followers.is_empty()
    }

    /// Each quota, once for each group that is known to be under it.
    pub(super) fn statuses(&self, now: Moment) -> impl Iterator<Item = Status> {
        let is_listed = move |(group, cover): &(Group, &Arc<Cover>)| match self.is_divided {
            true => group.breadth() != Breadth::ACCOUNT,
            false => {
                let account = cover.sample.group(Breadth::ACCOUNT);
                *group == account || self.covers.get(account).is_none()
            }
        };
        let covers = self.covers.iter().filter(is_listed);
        covers.flat_map(move |(group, cover)| {
            self.statuses_under(cover, cover.sample, group.breadth(), now)
        })
    }

    pub(super) fn statuses_of<'a>(
        &'a self,
        traits: &'a Traits,
        now: Moment,
    ) -> impl Iterator<Item = Status> {
        let cover = self.covers.narrowest(traits).into_iter();
        cover.flat_map(move |(_, cover)| {
            self.statuses_under(cover, *traits, self.group(traits).breadth(), now)
        })
    }

    fn statuses_under<'a>(
        &'a self,
        cover: &'a Cover,
        sample: Traits,
        breadth: Breadth,
        now: Moment,
    ) -> impl Iterator<Item = Status> {
        let status = move |key: &Key| {
            self.followers
                .get(key)?
                .status(key.slot(&sample), sample, breadth, now)
        };
        cover.keys.iter().filter_map(status)
    }

    #[inline]
    pub(super) fn covering<'a>(
        &'a self,
        traits: &Traits,
    ) -> impl Iterator<Item = &'a Follower> + use<'a> {
        let keys = self
            .covers
            .narrowest(traits)
            .into_iter()
            .flat_map(|it| &*it.1.keys);
        keys.filter_map(|key| Some(&**self.followers.get(key)?))
    }

    /// The requests that are known to be under the same quotas as this one.
    pub(super) fn group(&self, traits: &Traits) -> Group {
        if !self.is_divided {
            return traits.group(Breadth::ACCOUNT);
        }
        match self.covers.narrowest(traits) {
            Some((group, _)) if group.breadth().is_within(Breadth::ROUTE) => group,
            _ => traits.group(route_or_model(traits)),
        }
    }

    #[inline]
    pub(super) fn hold(&self, applicant: &Applicant<'_>, latency: &Latency, now: Moment) -> Hold {
        let gates = self
            .covering(applicant.traits)
            .map(|it| it.gate(applicant, latency, now));
        (gates.max()).map_or(Hold::NONE, |gate| {
            Hold::new(gate, self.group(applicant.traits))
        })
    }

    /// Shows `visit` each quota that covers a request, and drops those that have lapsed.
    #[inline]
    pub(super) fn update(
        &mut self,
        traits: &Traits,
        now: Moment,
        mut visit: impl FnMut(&mut Follower),
    ) {
        let Some((group, cover)) = self.covers.narrowest(traits) else {
            return;
        };
        for key in &*cover.keys {
            let Some(follower) = self.followers.get_mut(key) else {
                continue;
            };
            self.bytes -= follower.bytes();
            visit(follower);
            match follower.has_lapsed() {
                true => {
                    let status = follower.status(key.slot(traits), *traits, group.breadth(), now);
                    self.news.extend(status.map(|it| (Change::Dropped, it)));
                    self.followers.remove(key);
                }
                false => self.bytes += follower.bytes(),
            }
        }
    }

    pub(super) fn forget(&mut self, is_doomed: impl Fn(&Traits) -> bool) {
        self.covers.retain(|_, cover| !is_doomed(&cover.sample));
        let keys = self.covers.values().flat_map(|cover| &*cover.keys);
        let kept = keys.filter_map(|key| self.followers.remove_entry(key));
        self.followers = kept.collect();
        self.bytes = self.followers.values().map(|it| it.bytes()).sum();
    }

    /// Takes in the quotas of an answer, which may be none.
    #[inline]
    pub(super) fn read(&mut self, answer: &Answered<'_>, log: &Log, traffic: &Traffic) {
        if answer.quotas.is_empty() && self.followers.is_empty() {
            return;
        }
        let Answered {
            stamp, traits, at, ..
        } = *answer;
        // Silence is news only of a route that was presumed to be under the account's quotas.
        let is_presumed = |(group, _): (Group, _)| group.breadth() == Breadth::ACCOUNT;
        if answer.report.refusal.is_some() {
            self.update(traits, at, |it| it.on_rejected(stamp));
            if answer.quotas.is_empty() {
                return;
            }
        } else if answer.quotas.is_empty()
            && !self.covers.narrowest(traits).is_some_and(is_presumed)
        {
            return self.update(traits, at, |it| it.on_unreported(stamp));
        }
        if self.covers.len().max(self.followers.len()) >= MOST_GROUPS {
            self.covers.retain(|_, _| rand::random());
            self.forget(|_| false);
        }
        let ((keys, change), group) = (self.cover(answer), self.group(traits));
        for (key, named) in keys.iter().zip(answer.quotas) {
            let sample = Sample::new(named, answer, &traffic.latency);
            self.bytes -= self.followers.get(key).map_or(0, |it| it.bytes());
            let mut is_new = false;
            let follower = self.followers.entry(*key).or_insert_with(|| {
                is_new = true;
                let mut new = Box::new(Follower::new(named.counts, &sample));
                let unpressed = Traffic {
                    waiting: 0,
                    ..*traffic
                };
                for (stamp, size) in log.counted_since(stamp.number, group) {
                    new.on_sent(stamp, size, &unpressed, stamp.sent);
                }
                new
            });
            follower.read(&sample);
            self.bytes += follower.bytes();
            let is_newly_spent = follower.is_newly_spent(&named.quota, at);
            for (_, change) in [(is_new, change), (is_newly_spent, Change::Paused)]
                .into_iter()
                .filter(|it| it.0)
            {
                let status = follower.status(key.slot(traits), *traits, group.breadth(), at);
                self.news.extend(status.map(|it| (change, it)));
            }
        }
    }

    /// Notes which quotas an answer's request is under. Returns their keys, and what any new one is.
    fn cover(&mut self, answer: &Answered<'_>) -> (Arc<[Key]>, Change) {
        let (traits, quotas) = (answer.traits, answer.quotas);
        let coverage = quotas.iter().map(|it| match it.counts {
            Counts::Cost if traits.names_a_model() => Coverage::Object,
            _ => it.coverage,
        });
        let coverage = coverage.max().unwrap_or(Coverage::Account);
        let account = traits.group(Breadth::ACCOUNT);
        let (owner, own) = match coverage {
            Coverage::Object => (traits.object(), Breadth::ROUTE | Breadth::OBJECT),
            _ => (account, route_or_model(traits)),
        };
        let (own, old) = (traits.group(own), self.covers.narrowest(traits));
        let old = old.map(|(group, cover)| (group, cover.keys.clone()));
        let old_keys = old.as_ref().map_or(&[][..], |it| &it.1);
        let key = |named: &NamedQuota| {
            let (owner, name) = (owner.key(), named.name as u32);
            let limit = named.quota.limit.and_then(|it| NonZeroU32::new(it as u32));
            let earlier = old_keys
                .iter()
                .find(|it| it.name == name && limit.is_none());
            earlier.copied().unwrap_or(Key { owner, name, limit })
        };
        let is_same = quotas.iter().map(key).eq(old_keys.iter().copied());
        let keys = match &old {
            Some((group, keys)) if is_same && *group == own => {
                return (keys.clone(), Change::Learned);
            }
            Some((_, keys)) if is_same => keys.clone(),
            _ => quotas.iter().map(key).collect(),
        };
        let cover = Arc::new(Cover {
            sample: *traits,
            keys: keys.clone(),
        });
        // If a route's own quotas are replaced, the server's limits have changed.
        let has_changed = old.as_ref().is_some_and(|(group, _)| *group == own);
        for stale in old_keys.iter().filter(|old| !keys.contains(old)) {
            if has_changed && keys.iter().any(|new| new.name == stale.name) {
                self.bytes -= self.followers.remove(stale).map_or(0, |it| it.bytes());
            } else if let Some(follower) = self.followers.get_mut(stale) {
                follower.refund(answer.stamp);
            }
        }
        if coverage == Coverage::Account && (old.is_none() || (has_changed && !self.is_divided)) {
            self.covers.insert(account, cover.clone());
        } else {
            self.is_divided |= !is_same;
        }
        self.covers.insert(own, cover);
        (
            keys,
            if has_changed {
                Change::Changed
            } else {
                Change::Learned
            },
        )
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        let table = self.followers.capacity() * size_of::<(Key, usize)>();
        table
            + self.covers.heap_bytes()
            + self.covers.len() * (size_of::<Cover>() + size_of::<Key>() * 2)
            + self.bytes
    }
}

fn route_or_model(traits: &Traits) -> Breadth {
    match traits.names_a_model() {
        true => Breadth::ROUTE | Breadth::OBJECT,
        false => Breadth::ROUTE,
    }
}
