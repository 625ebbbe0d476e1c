//! Saving a [`Snapshot`], and starting from one.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::de::{Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::record::{AliasRecord, Damage, Record, Seconds};
use crate::learner::as_hearsay;
use crate::limit::{Alias, Certainty, Moment, Restraint, Shape, Status};
use crate::runtime::wall_clock;
use crate::{Basis, Builder, Snapshot, SnapshotEntry};

const VERSION: u32 = 1;

#[derive(Serialize)]
#[serde(rename = "Snapshot")]
struct SnapshotRecord {
    version: u32,
    /// Since 1970.
    taken_at: Seconds,
    entries: Vec<EntryRecord>,
}

#[derive(Serialize, Deserialize)]
struct EntryRecord {
    covers: String,
    owner: Option<AliasRecord>,
    waiting: usize,
    unused_for: Seconds,
    groups: Vec<Record>,
}

impl EntryRecord {
    fn new(entry: &SnapshotEntry) -> Self {
        Self {
            covers: entry.covers.clone(),
            owner: entry.alias.map(AliasRecord::from),
            waiting: entry.waiting,
            unused_for: Seconds(entry.unused_for),
            groups: entry
                .statuses
                .iter()
                .map(|it| Record::new(it, Moment::START))
                .collect(),
        }
    }

    fn read(self) -> Result<SnapshotEntry, Damage> {
        let statuses: Vec<_> = self
            .groups
            .into_iter()
            .map(|it| it.read(Moment::START))
            .collect::<Result<_, _>>()?;
        statuses.first().ok_or("an entry covers nothing")?;
        Ok(SnapshotEntry {
            covers: self.covers,
            scope: None,
            alias: self.owner.map(Alias::from),
            waiting: self.waiting,
            unused_for: self.unused_for.0,
            statuses,
        })
    }
}

impl Serialize for Snapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let record = SnapshotRecord {
            version: VERSION,
            taken_at: Seconds(
                self.taken_at
                    .duration_since(SystemTime::UNIX_EPOCH)
                    .unwrap_or_default(),
            ),
            entries: self.entries.iter().map(EntryRecord::new).collect(),
        };
        record.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Snapshot {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = deserializer.deserialize_struct(
            "Snapshot",
            &["version", "taken_at", "entries"],
            Reader,
        );
        // An empty file fails before the reader is reached.
        read.map_err(|error| match error.to_string().contains("the snapshot") {
            true => error,
            false => damaged(error),
        })
    }
}

/// Written out, so that a newer version is named before its entries can fail to parse.
struct Reader;

fn damaged<E: Error>(cause: impl fmt::Display) -> E {
    E::custom(format_args!("the snapshot is damaged: {cause}"))
}

fn check<E: Error>(version: Option<u32>) -> Result<(), E> {
    match version {
        Some(VERSION) => Ok(()),
        Some(newer @ VERSION..) => Err(E::custom(format_args!(
            "the snapshot has version {newer}, which is newer than the version {VERSION} that this release reads"
        ))),
        _ => Err(damaged("it has no version")),
    }
}

fn assemble<E: Error>(
    taken_at: Option<Seconds>,
    entries: Option<Vec<EntryRecord>>,
) -> Result<Snapshot, E> {
    let (taken_at, entries) = taken_at
        .zip(entries)
        .ok_or_else(|| damaged("`taken_at` or `entries` is missing"))?;
    let entries = entries.into_iter().map(EntryRecord::read);
    Ok(Snapshot {
        taken_at: SystemTime::UNIX_EPOCH + taken_at.0,
        entries: entries.collect::<Result<_, _>>().map_err(damaged)?,
    })
}

impl<'de> Visitor<'de> for Reader {
    type Value = Snapshot;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a snapshot of tower-retry-after's limits")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<Snapshot, A::Error> {
        check(fields.next_element().map_err(damaged)?)?;
        assemble(
            fields.next_element().map_err(damaged)?,
            fields.next_element().map_err(damaged)?,
        )
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Snapshot, A::Error> {
        let (mut version, mut taken_at, mut entries) = (None, None, None);
        while let Some(key) = fields.next_key::<String>().map_err(damaged)? {
            let read = match key.as_str() {
                "version" => fields.next_value().map(|it| version = Some(it)),
                "taken_at" => fields.next_value().map(|it| taken_at = Some(it)),
                "entries" => fields.next_value().map(|it| entries = Some(it)),
                _ => fields.next_value().map(|IgnoredAny| ()),
            };
            read.map_err(damaged)?;
            version.map_or(Ok(()), |_| check(version))?;
        }
        check(version)?;
        assemble(taken_at, entries)
    }
}

/// What a later run makes of an entry that is `age` old: a limit to believe, and a pause if it is a window
/// that the server has said is spent.
fn carry(entry: SnapshotEntry, age: Duration) -> impl Iterator<Item = SnapshotEntry> {
    let mut entry = entry.after(age);
    let is_spent = |it: &&Status| {
        let figure = it
            .figure()
            .filter(|it| it.basis == Basis::Reported && it.confidence.is_none());
        figure.is_some_and(|it| it.left == 0 && matches!(it.shape, Shape::Fixed(_)))
            && it.next_at > Moment::START
    };
    let pause = |it: &Status| Status {
        restraint: Restraint::Pause(Certainty::Certain),
        full_at: it.next_at,
        ..*it
    };
    let statuses = entry.statuses.iter().filter(is_spent).map(pause).collect();
    let paused = Some(SnapshotEntry {
        statuses,
        ..entry.clone()
    })
    .filter(|it| !it.statuses.is_empty());
    entry
        .statuses
        .iter_mut()
        .for_each(|it| *it = as_hearsay(*it, entry.unused_for));
    paused.into_iter().chain([entry])
}

/// # Restarting
impl Builder {
    /// Starts from what an earlier run knew, with the time since counted: its pauses, the limits that it
    /// had learned or been told, and what it had spent of the limits that are stated again.
    ///
    /// A restored limit is tested like any other guess, and is dropped if it no longer holds.
    ///
    /// ```
    /// use tower_retry_after::RetryAfterLayer;
    ///
    /// # let layer = RetryAfterLayer::default();
    /// let saved = serde_json::to_string(&layer.governor().snapshot())?;
    ///
    /// let layer = RetryAfterLayer::builder().restore(serde_json::from_str(&saved)?).build()?;
    /// # Ok::<(), tower::BoxError>(())
    /// ```
    pub fn restore(mut self, snapshot: Snapshot) -> Self {
        let age = wall_clock()
            .duration_since(snapshot.taken_at)
            .unwrap_or_default();
        self.heritage = Some(
            snapshot
                .entries
                .into_iter()
                .flat_map(|it| carry(it, age))
                .collect(),
        );
        self
    }
}
