//! From a log to the group and the meter that explain it best. It runs outside the governor's lock.

use std::time::Duration;

use super::evidence::{Nats, Tally};
use super::history::{self, Block, History, MOST_BLOCKS};
use super::model::Replay;
use super::trial::{Candidate, Trial};
use crate::limit::{
    Breadth, Entry, Group, HINT_RESOLUTION, Latency, Moment, Number, Speed, Traits,
};

/// What a limit may cover, with the odds of each. Of two that cover the same attempts, the first is tried.
const BREADTHS: [(Breadth, Nats); 9] = [
    (Breadth::ACCOUNT, 0.0),
    (Breadth::KIND, -1.0),
    (Breadth::SECTION, -1.0),
    (Breadth::ROUTE, -1.0),
    (Breadth::OBJECT, -1.0),
    (Breadth::RESOURCE, -1.0),
    (Breadth::ORIGIN, -3.0),
    (Breadth::KIND.across_accounts(), -4.0),
    (Breadth::ROUTE.across_accounts(), -4.0),
];
/// That a limit has the breadth of the last that was proven at its origin.
const PRECEDENT: Nats = 3.0;
/// An account that has had this many attempts accepted by one meter may well have a limit of its own.
const OWN_MARK: f32 = 10.0;
/// The evidence that makes a fit likely. Each block past the third asks for more, up to a point,
/// since among many some meter fits by chance.
const LIKELY: Nats = 2.8;
const PER_BLOCK: Nats = 1.5;
pub(super) const BEYOND_CHANCE: Nats = 10.0;

/// A request for the limit behind one rejection.
#[derive(Debug)]
pub(crate) struct Question {
    pub(super) log: Vec<Entry>,
    pub(super) traits: Traits,
    pub(super) rejection: Number,
    pub(super) precedent: Option<Breadth>,
    pub(super) latency: Latency,
    /// The ends of the times when the program was stalled, in order.
    pub(crate) resumptions: Vec<Moment>,
    pub(super) now: Moment,
    /// The end of its pause, if that is still to come.
    pub(super) paused_until: Moment,
}

#[derive(Debug)]
pub(crate) struct Finding {
    pub(crate) traits: Traits,
    pub(super) fit: Option<Fit>,
}

#[derive(Debug)]
pub(super) struct Fit {
    pub(super) group: Group,
    /// The part of it that the log speaks of. If only writes were sent, reads may be free.
    pub(super) observed: Group,
    pub(super) history: History,
    /// The block in question, and its place among the history's.
    pub(super) block: Block,
    pub(super) place: usize,
    pub(super) best: Candidate,
    /// The lowest speed of its kind that is not ruled out, and the highest of any kind.
    pub(super) speeds: (Speed, Speed),
    pub(super) explained: Vec<Block>,
}

impl Fit {
    /// Whether its limit is well supported, and rejects enough of what passes it to be worth obeying.
    pub(super) fn is_likely(&self) -> bool {
        let is_alike =
            |it: &&Block| it.closed_for() * 4 + HINT_RESOLUTION * 2 > self.block.closed_for();
        let blocks = self.history.blocks.iter().filter(is_alike).count();
        let (split, more) = (self.best.split, PER_BLOCK * blocks.saturating_sub(3) as f64);
        split.evidence() >= BEYOND_CHANCE.min(LIKELY + more)
            && split.above.share() >= (8.0 * split.since.share()).min(0.25)
    }

    /// Whether its group has had nothing accepted since the block.
    pub(super) fn is_still_closed(&self) -> bool {
        !self.is_timed()
            && self
                .history
                .points
                .last()
                .is_some_and(|it| it.accepted == 0.0)
    }

    /// The length of a block that has not ended is not known.
    pub(super) fn is_timed(&self) -> bool {
        self.history.blocks[self.place].open_by < Moment::NEVER
    }

    pub(super) fn explains(&self, rejection: Number) -> bool {
        (self.explained.iter()).any(|block| block.numbers().contains(&rejection))
    }

    pub(super) fn longest_closure(&self) -> Duration {
        let closures = self.explained.iter().map(Block::closed_for);
        closures.max().unwrap_or_default()
    }

    /// The longest that the limiter has been seen to take nothing. A window may have been full
    /// for some time before a rejection showed it.
    pub(super) fn longest_silence(&self) -> Duration {
        let period = self.best.model.period().unwrap_or_default();
        let silence = |it: &Block| period.min(it.closed_until - self.history.last(1.0, it).0);
        let silences = self.explained.iter().map(silence);
        silences.fold(self.longest_closure(), Duration::max)
    }
}

impl Question {
    pub(crate) fn answer(self) -> Finding {
        let (repeats, mut all) = (history::repeats(&self.log), Tally::default());
        for entry in self.log.iter().filter(|it| !repeats.contains(&it.number)) {
            all += if entry.is_rejected() {
                Tally::REJECTED
            } else {
                Tally::accepted(entry.count)
            };
        }
        let (mut tried, mut best, mut has_own) = (Vec::new(), (f64::MIN, None), false);
        for (breadth, odds) in BREADTHS {
            let is_precedent = self.precedent == Some(breadth);
            // Accounts that are blocked together look like one, so each one's own meter comes first.
            if has_own && !breadth.is_within(Breadth::ACCOUNT) && !is_precedent {
                continue;
            }
            let group = self.traits.group(breadth);
            let members: Vec<_> = self.members(group).copied().collect();
            let numbers: Vec<_> = members.iter().map(|entry| entry.number).collect();
            if members.len() < 3 || tried.contains(&numbers) {
                continue;
            }
            tried.push(numbers);
            let history = History {
                resumptions: self.resumptions.clone(),
                ..History::of(members, &repeats, self.now)
            };
            let Some((score, fit)) = self.fit(group, history, all) else {
                continue;
            };
            has_own |= breadth == Breadth::ACCOUNT
                && fit.best.mark > OWN_MARK
                && (fit.history.blocks.len() < 3 || fit.is_likely());
            let score = score + odds + PRECEDENT * f64::from(is_precedent);
            if score > best.0 {
                best = (score, Some(fit));
            }
        }
        let (traits, fit) = (self.traits, best.1);
        Finding { traits, fit }
    }

    fn members(&self, group: Group) -> impl Iterator<Item = &Entry> {
        self.log.iter().filter(move |it| group.covers(&it.traits))
    }

    fn observed(&self, group: Group) -> Group {
        let narrow = |group: Group, by: Breadth| {
            let part = self.traits.group(group.breadth() | by.across_accounts());
            let is_all = self.members(group).all(|it| part.covers(&it.traits));
            if is_all { part } else { group }
        };
        narrow(narrow(group, Breadth::KIND), Breadth::SECTION)
    }

    /// The block of the rejection, and its place among the history's.
    fn block(&self, history: &History) -> Option<(Block, usize)> {
        let blocks = &history.blocks;
        let is_forgotten = history.scored_from > 0 && self.rejection < blocks.first()?.first;
        let is_it = |block: &Block| is_forgotten || block.numbers().contains(&self.rejection);
        let place = blocks.iter().rposition(is_it)?;
        let mut block = blocks[place];
        // An acceptance that came after a long silence does not show that the limiter stayed closed.
        let silence = (block.closed_for() * 10).max(HINT_RESOLUTION * 2);
        let known_by = self.now.max(block.began + block.hint);
        block.open_by = block
            .open_by
            .min(known_by)
            .min(block.closed_until + silence)
            .max(self.paused_until.min(block.began + block.hint));
        Some((block, place))
    }

    /// The best meter for one group, with a score that other groups' can be compared with.
    fn fit(&self, group: Group, history: History, all: Tally) -> Option<(Nats, Fit)> {
        let ((block, place), mut inside) = (self.block(&history)?, Tally::default());
        history.blocks.iter().for_each(|it| inside += it.inside);
        let mut trial = Trial {
            question: self,
            history: &history,
            all: all - inside,
            block,
            place,
            longest_block: history.blocks.iter().map(Block::closed_for).max()?,
            replay: Replay::default(),
            candidates: Vec::new(),
        };
        let best = trial.search()?;
        // Other groups' blocks are likely to be explained as well as this one's were.
        let (own, count) = (history.blocks.len() as f64, best.split.above.rejected);
        let others = (trial.all.rejected.min(MOST_BLOCKS as f64) - own).max(0.0);
        let gain = (best.score - trial.all.likelihood()).max(0.0) / own;
        let score = best.score + inside.likelihood() + gain * others * (1.0 - count.recip());
        let fit = Fit {
            group,
            observed: self.observed(group),
            block,
            place,
            best,
            speeds: trial.plausible_speeds(best),
            explained: trial.at_mark(best.mark).map(|(block, _)| *block).collect(),
            history,
        };
        Some((score, fit))
    }
}

#[cfg(test)]
mod tests {
    use http::{Method, Uri};

    use super::super::log::Log;
    use super::super::model::Model;
    use super::*;
    use crate::limit::{Depth, Fate, Gate, Limit, Meter, Payload, ScopeKey, Shape, Stamp, Target};
    use crate::{Rate, Unit};

    fn traits(method: Method, path: &str) -> Traits {
        let uri: Uri = path.parse().unwrap();
        Traits::new(
            ScopeKey::named("account"),
            &method,
            Target::of(&uri),
            &Payload::EMPTY,
        )
    }

    fn meter(shape: Shape) -> impl FnMut(Moment) -> Option<Duration> {
        let (group, unit) = (Group::ALL, Unit::REQUESTS);
        let mut meter = Meter::new(Limit { group, unit, shape });
        move |now| match meter.gate(1, Depth::TOP, now) {
            Gate::At(opens) => Some(Duration::from_secs_f64((opens - now).as_secs_f64().ceil())),
            _ => {
                meter.take(1, now);
                None
            }
        }
    }

    /// Sends `request`s, ever more slowly, and waits out each hint that `server` gives. Returns the fit
    /// for the last of `blocks`.
    fn fit_after(
        blocks: u32,
        request: impl Fn(u64) -> Traits,
        mut server: impl FnMut(&Traits, Moment) -> Option<Duration>,
    ) -> Fit {
        let (mut log, mut number, mut now) = (Log::default(), Number::default(), Moment::START);
        let mut rejections = Vec::new();
        loop {
            let (number, sent) = (number.next(now), now);
            let traits = request(log.entries.len() as u64 + 1);
            let hint = server(&traits, sent);
            log.push(Stamp { number, sent }, &traits);
            now = now + Duration::from_millis(5) * (1 + rejections.len() as u32);
            let fate = hint.map_or(Fate::Accepted, |hint| Fate::Rejected(Some(hint.into())));
            log.settle(number, fate, now);
            if let Some(hint) = hint {
                rejections.push((number, traits));
                now = now + hint;
            } else if let Some(&(rejection, traits)) = rejections.get(blocks as usize - 1) {
                let (log, precedent, latency) = (log.entries, None, Latency::default());
                let question = Question {
                    log,
                    traits,
                    rejection,
                    precedent,
                    latency,
                    now,
                    paused_until: Moment::START,
                    resumptions: Vec::new(),
                };
                return question.answer().fit.unwrap();
            }
        }
    }

    fn item(number: u64) -> Traits {
        traits(Method::GET, &format!("/items/{number}"))
    }

    #[test]
    fn a_bucket_is_measured_in_three_blocks() {
        let mut server = meter(Shape::Bucket(Rate::per_second(20).burst(30)));
        let fit = fit_after(3, item, |_, now| server(now));
        assert!(fit.is_likely() && matches!(fit.best.model, Model::Bucket(_)));
        assert!((19.0..21.0).contains(&fit.best.speed.get()), "{fit:?}");
        assert!((28.0..31.0).contains(&fit.best.size()), "{fit:?}");
    }

    #[test]
    fn a_window_is_measured_in_two() {
        let mut server = meter(Shape::Fixed(Rate::new(70, Duration::from_secs(30))));
        let fit = fit_after(2, item, |_, now| server(now));
        assert!(fit.is_likely());
        assert_eq!(fit.best.model.period(), Some(Duration::from_secs(30)));
        assert_eq!(fit.best.size(), 70.0);
    }

    #[test]
    fn a_limit_on_writes_does_not_cover_reads() {
        let (read, write) = (item(0), traits(Method::POST, "/items/0"));
        let mut server = meter(Shape::Fixed(Rate::new(40, Duration::from_secs(10))));
        // The share of reads keeps changing, so the account's own count is of no help.
        let request = |number: u64| {
            if number.is_multiple_of(2 + number / 100) {
                write
            } else {
                read
            }
        };
        let fit = fit_after(3, request, |it, now| (*it == write).then(|| server(now))?);
        assert!(fit.group.covers(&write) && !fit.group.covers(&read));
    }

    #[test]
    fn a_log_of_reads_says_nothing_of_writes() {
        let mut server = meter(Shape::Fixed(Rate::new(40, Duration::from_secs(10))));
        let fit = fit_after(2, item, |_, now| server(now));
        let write = traits(Method::POST, "/items/0");
        assert!(fit.group.covers(&write) && !fit.observed.covers(&write));
    }

    #[test]
    fn random_rejections_are_no_limit() {
        use rand::{RngExt, SeedableRng};

        let is_likely = |seed| {
            let mut rng = rand::rngs::StdRng::seed_from_u64(seed);
            let server = |_: &_, _| rng.random_bool(0.03).then_some(HINT_RESOLUTION);
            fit_after(12, item, server).is_likely()
        };
        assert!((0..20).filter(|seed| is_likely(*seed)).count() <= 1);
    }
}
