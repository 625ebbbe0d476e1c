//! What processes tell each other of an account: the limits that they have found, and their attempts.
//!
//! Each is a note in JSON, which the store only keeps and hands on. One that cannot be read is ignored.

use std::mem;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::clock::{StoreClock, StoreTime, micros};
use super::wire::{BoardAnswer, BoardAsk};
use crate::governor::supply::Hearsay;
use crate::learner::as_hearsay;
use crate::limit::{
    Alias, Basis, Breadth, Entry, Fate, Findings, Moment, Number, Parts, Sender, Status, Traits,
};
use crate::stored::record::{AliasRecord, GroupRecord, Hex, Record};

/// How long the store keeps findings that nobody tells again.
const FINDINGS_KEPT_FOR: Duration = Duration::from_hours(1);
/// Findings that are older than this have had no process to test them.
const IN_USE_WITHIN: Duration = Duration::from_mins(1);
/// The most accounts or groups that anything is kept for here, and the most attempts for one account.
const MOST_KEPT: usize = 16_384;
const MOST_ATTEMPTS: usize = 512;

#[derive(Serialize, Deserialize)]
struct Note {
    from: Hex,
    /// When it was written, by the store's clock.
    at: u64,
    owner: AliasRecord,
    group: Option<GroupRecord>,
    limits: Vec<Record>,
    attempts: Vec<AttemptsRecord>,
}

/// The microseconds before the note at which the first and the last were sent and that was answered, their
/// count, their traits, and for a rejection its hint in microseconds, or 0.
#[derive(Serialize, Deserialize)]
struct AttemptsRecord([u64; 3], u32, [u32; 4], Option<u64>);

impl AttemptsRecord {
    fn new(it: &Entry, now: Moment) -> Self {
        let Parts {
            is_write,
            section,
            route,
            object,
            ..
        } = it.traits.parts();
        let hint = match it.fate {
            Fate::Rejected(hint) => Some(hint.map_or(0, |it| micros(it.into()))),
            _ => None,
        };
        let times = [it.first_sent, it.sent, it.answered].map(|it| micros(now - it));
        Self(times, it.count, [is_write, section, route, object], hint)
    }

    fn read(self, then: Moment) -> Entry {
        let Self(times, count, [is_write, section, route, object], hint) = self;
        let [first_sent, sent, answered] = times.map(|it| then - Duration::from_micros(it));
        let rejected =
            |hint| Fate::Rejected((hint > 0).then(|| Duration::from_micros(hint).into()));
        Entry {
            number: Number::at(sent),
            sender: Sender::Peer,
            first_sent,
            sent,
            answered,
            count: count.clamp(1, 1 << 20),
            traits: Parts {
                is_write,
                section,
                route,
                object,
                url: u32::MAX,
            }
            .into(),
            fate: hint.map_or(Fate::Accepted, rejected),
        }
    }
}

/// An account, and a hash of the group within it.
type Topic = (Alias, u64);

fn topic(alias: Alias, findings: &Findings) -> Topic {
    (
        alias,
        findings.sample.part(findings.breadth) ^ u64::from(findings.breadth.public().bits()),
    )
}

#[derive(Debug, Default)]
struct Inbox {
    /// Each with when it was written.
    findings: HashMap<u64, (Findings, Moment)>,
    attempts: Vec<Entry>,
}

#[derive(Debug, Default)]
pub(super) struct Board {
    id: u64,
    notes: u64,
    unsent_findings: HashMap<Topic, Findings>,
    unsent_attempts: HashMap<Alias, Vec<Entry>>,
    /// The groups that the store may have findings for.
    topics: HashMap<Topic, (Traits, Breadth)>,
    inboxes: HashMap<Alias, Inbox>,
    mentioned: Vec<Alias>,
    /// The last notes that were read, of findings and of attempts.
    cursors: [StoreTime; 2],
}

fn make_room<K, V>(map: &mut HashMap<K, V>) {
    if map.len() >= MOST_KEPT {
        map.retain(|_, _| rand::random());
    }
}

impl Board {
    pub(super) fn new() -> Self {
        Self {
            id: rand::random(),
            ..Self::default()
        }
    }

    pub(super) fn has_findings(&self) -> bool {
        !self.unsent_findings.is_empty()
    }

    fn note_topic(&mut self, topic: Topic, findings: &Findings) {
        make_room(&mut self.topics);
        self.topics
            .insert(topic, (findings.sample, findings.breadth));
    }

    pub(super) fn tell_findings(&mut self, alias: Alias, findings: Findings) {
        let topic = topic(alias, &findings);
        self.note_topic(topic, &findings);
        make_room(&mut self.unsent_findings);
        self.unsent_findings.insert(topic, findings);
    }

    pub(super) fn tell_attempts(&mut self, alias: Alias, attempts: Vec<Entry>) {
        self.unsent_attempts
            .entry(alias)
            .or_default()
            .extend(attempts);
    }

    pub(super) fn withdraw(&mut self, alias: Option<Alias>) {
        let is_it = |other: Alias| alias.is_none_or(|alias| alias == other);
        self.inboxes.retain(|alias, _| !is_it(*alias));
        for (topic, (sample, breadth)) in self.topics.extract_if(|topic, _| is_it(topic.0)) {
            self.unsent_findings.insert(
                topic,
                Findings {
                    sample,
                    breadth,
                    limits: Vec::new(),
                },
            );
        }
    }

    #[inline]
    pub(super) fn hear(&mut self, alias: Alias, now: Moment) -> Option<Hearsay> {
        let Inbox { findings, attempts } = self.inboxes.remove(&alias)?;
        let believe = |(mut findings, written): (Findings, Moment)| {
            let is_tested =
                |it: &Status| it.basis() == Basis::Learned && now - written < IN_USE_WITHIN;
            for status in findings.limits.iter_mut().filter(|it| !is_tested(it)) {
                *status = as_hearsay(*status, now - written);
            }
            findings
        };
        Some(Hearsay {
            findings: findings.into_values().map(believe).collect(),
            attempts,
        })
    }

    pub(super) fn take_mentioned(&mut self) -> Vec<Alias> {
        mem::take(&mut self.mentioned)
    }

    /// Without a `clock` the store may not be listening. Findings then wait, and attempts are dropped.
    pub(super) fn ask(
        &mut self,
        clock: Option<StoreClock>,
        lease: Duration,
        now: Moment,
    ) -> [BoardAsk; 2] {
        let mut asks = [
            (self.cursors[0], FINDINGS_KEPT_FOR),
            (self.cursors[1], lease),
        ]
        .map(|(cursor, kept_for)| BoardAsk {
            cursor,
            kept_for,
            notes: Vec::new(),
        });
        let attempts = mem::take(&mut self.unsent_attempts);
        let Some(clock) = clock else {
            return asks;
        };
        let (from, at) = (Hex(self.id), clock.time(now).0);
        let write = |alias: Alias, group, limits, attempts| {
            let note = Note {
                from,
                at,
                owner: alias.into(),
                group,
                limits,
                attempts,
            };
            serde_json::to_string(&note).unwrap_or_default()
        };
        for ((alias, group), findings) in self.unsent_findings.drain() {
            let limits = findings
                .limits
                .iter()
                .map(|it| Record::new(it, now))
                .collect();
            let note = write(
                alias,
                Some(GroupRecord::new(&findings.sample, findings.breadth)),
                limits,
                Vec::new(),
            );
            asks[0].notes.push((
                format!("{:x}-{:x}-{group:x}", alias.origin, alias.identity),
                note,
            ));
        }
        for (alias, attempts) in attempts {
            self.notes += 1;
            let note = write(
                alias,
                None,
                Vec::new(),
                attempts
                    .iter()
                    .map(|it| AttemptsRecord::new(it, now))
                    .collect(),
            );
            asks[1]
                .notes
                .push((format!("{:x}-{}", self.id, self.notes), note));
        }
        asks
    }

    pub(super) fn settle(&mut self, answers: &[BoardAnswer; 2], clock: StoreClock) {
        for (board, answer) in answers.iter().enumerate() {
            for (written, note) in &answer.notes {
                self.cursors[board] = *written;
                _ = serde_json::from_str(note).map(|note| self.read(note, clock));
            }
        }
    }

    fn read(&mut self, note: Note, clock: StoreClock) -> Option<()> {
        let (alias, then) = (Alias::from(note.owner), clock.moment(StoreTime(note.at)));
        make_room(&mut self.inboxes);
        if let Some(group) = note.group {
            let (sample, breadth) = group.read().ok().filter(|it| it.1.is_one_account())?;
            let limits = note
                .limits
                .into_iter()
                .map(|it| it.read(then).ok())
                .collect::<Option<_>>()?;
            let findings = Findings {
                sample,
                breadth,
                limits,
            };
            let topic = topic(alias, &findings);
            // What this process has found since is the later word.
            (!self.unsent_findings.contains_key(&topic)).then_some(())?;
            self.note_topic(topic, &findings);
            let inbox = self.inboxes.entry(alias).or_default();
            make_room(&mut inbox.findings);
            inbox.findings.insert(topic.1, (findings, then));
        } else if note.from.0 != self.id {
            let attempts = &mut self.inboxes.entry(alias).or_default().attempts;
            // Those of an account that this process does not use are never heard.
            if attempts
                .last()
                .is_some_and(|it| then - it.sent > IN_USE_WITHIN)
            {
                *attempts = Vec::new();
            }
            attempts.extend(note.attempts.into_iter().map(|it| it.read(then)));
            attempts.drain(..attempts.len().saturating_sub(MOST_ATTEMPTS));
        }
        self.mentioned.push(alias);
        Some(())
    }
}
