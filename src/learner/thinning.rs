//! Makes a log shorter by merging its acceptances, and keeps what a fit needs of them.

use foldhash::{HashMap, HashSet};

use crate::limit::{Breadth, Entry, Fate, Group, Moment, Traits};

/// Acceptances are merged over spans of this share of their age at first, and coarser if need be.
const SPANS: [f64; 5] = [1.0 / 128.0, 1.0 / 64.0, 1.0 / 32.0, 1.0 / 16.0, 1.0 / 8.0];

impl Entry {
    #[inline]
    pub(super) fn absorb(&mut self, earlier: &Self) {
        let took = earlier.answered.since(earlier.sent);
        (self.first_sent, self.answered) =
            (earlier.first_sent, self.answered.min(self.sent + took));
        self.count = self.count.saturating_add(earlier.count);
        self.traits.blend(&earlier.traits);
    }
}

/// The URLs and objects that have been rejected more than once, and so may have limits of their own.
///
/// Their acceptances are not merged with others, or a fit would find only their rejections.
#[derive(Default)]
pub(super) struct Suspects(HashSet<Group>);

impl Suspects {
    pub(super) fn among(entries: &[Entry]) -> Self {
        let rejected = entries.iter().filter(|it| it.is_rejected());
        let groups = rejected.flat_map(|it| Self::groups_of(&it.traits));
        let mut seen = HashSet::default();
        Self(groups.filter(|it| !seen.insert(*it)).collect())
    }

    /// Narrowest first.
    fn groups_of(traits: &Traits) -> impl Iterator<Item = Group> {
        let breadths = [Breadth::RESOURCE, Breadth::ROUTE | Breadth::OBJECT];
        breadths.into_iter().map(|it| traits.group(it))
    }

    fn covering(&self, traits: &Traits) -> impl Iterator<Item = Group> {
        let groups = (!self.0.is_empty()).then(|| Self::groups_of(traits));
        groups
            .into_iter()
            .flatten()
            .filter(|it| self.0.contains(it))
    }
}

/// Merges acceptances that share a group of `breadth`, over ever longer spans, until no more than
/// `room` entries are left. Failing that, it merges in the `suspects`, then all of an account's, and then any.
pub(super) fn thin(
    entries: &mut Vec<Entry>,
    room: usize,
    breadth: Breadth,
    suspects: &Suspects,
    now: Moment,
) {
    let nobody = &Suspects::default();
    let fine = SPANS.map(|span| (breadth, suspects, span));
    let blunt = [breadth, Breadth::ACCOUNT, Breadth::ORIGIN].map(|it| (it, nobody, SPANS[2]));
    for (breadth, suspects, span) in fine.into_iter().chain(blunt) {
        if entries.len() > room {
            merge(entries, breadth, suspects, span, now);
        }
    }
}

/// Detail is kept where it tells most: in what is recent, or came shortly before a rejection.
fn merge(entries: &mut Vec<Entry>, breadth: Breadth, suspects: &Suspects, span: f64, now: Moment) {
    // For each group, the entry that takes in earlier ones, and the time of the next rejection.
    let mut groups = HashMap::<Group, (Option<usize>, Moment)>::default();
    for index in (0..entries.len()).rev() {
        let entry = entries[index];
        let group = entry.traits.group(breadth);
        let mut covering = suspects.covering(&entry.traits).chain([group]);
        let narrowest = covering.next().unwrap_or(group);
        let (open, next) = groups.entry(narrowest).or_insert((None, now));
        let fits = |&later: &usize| {
            let Entry { sent, answered, .. } = entries[later];
            let age = now.since(sent).min(next.since(sent).times(4));
            // A cap is known by what was in flight at a rejection.
            (answered > *next) == (entry.answered > *next)
                && sent.since(entry.first_sent).as_secs_f64() <= age.as_secs_f64() * span
        };
        match (entry.fate, open.filter(fits)) {
            (Fate::InFlight, _) => continue,
            (Fate::Rejected(_), _) => (*open, *next) = (None, entry.sent),
            (Fate::Accepted, None) => *open = Some(index),
            (Fate::Accepted, Some(later)) => {
                entries[later].absorb(&entry);
                entries[index].count = 0;
                continue;
            }
        }
        // Nothing around a suspect is merged across an entry of its own, so that the two stay in order.
        for wider in covering {
            let (open, next) = groups.entry(wider).or_insert((None, now));
            *open = None;
            if entry.is_rejected() {
                *next = entry.sent;
            }
        }
    }
    entries.retain(|entry| entry.count > 0);
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http::{Method, Uri};

    use super::super::log::Log;
    use super::*;
    use crate::limit::{Number, Payload, ScopeKey, Stamp, Target};

    fn traits(path: &str) -> Traits {
        let (uri, account) = (path.parse::<Uri>().unwrap(), ScopeKey::named("account"));
        Traits::new(account, &Method::GET, Target::of(&uri), &Payload::EMPTY)
    }

    #[test]
    fn a_suspect_keeps_its_count_and_nothing_is_merged_across_its_rejections() {
        let (mut log, mut number, suspect) =
            (Log::default(), Number::default(), traits("/search?q=0"));
        for attempt in 0..20_000 {
            let sent = Moment::START + Duration::from_millis(10) * attempt;
            let number = number.next(sent);
            let query = if attempt % 100 == 0 { 0 } else { attempt };
            log.push(
                Stamp { number, sent },
                &traits(&format!("/search?q={query}")),
            );
            let fate = match attempt % 500 {
                0 => Fate::Rejected(None),
                _ => Fate::Accepted,
            };
            log.settle(number, fate, sent);
        }
        let own = log.entries.iter().filter(|it| it.traits == suspect);
        assert_eq!(own.map(|it| it.count).sum::<u32>(), 200);
        for Entry { sent, .. } in log.entries.iter().filter(|it| it.is_rejected()) {
            let spans_it = |it: &Entry| (it.first_sent..it.sent).contains(sent);
            assert!(!log.entries.iter().any(spans_it));
        }
    }
}
