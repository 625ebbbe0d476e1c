use std::fmt;
use std::time::{Duration, SystemTime};

use super::wait::Rounded;
use crate::limit::{Alias, Moment, ScopeKey, Shape, Speed, Status};
use crate::{Basis, Rate, Scope, Unit};

/// Every limit and pause of a [`Governor`](crate::Governor), at one moment. It holds no credential.
///
/// Its `Display` is a table:
///
/// ```text
/// covers                                              limit         basis     left  waiting  next
/// all calls                                           20 in flight  stated    17    310      now
/// https://api.example.com account 1                   5000/h        reported  4210  310      now
/// https://api.example.com account 1, reads of /search paused        reported  -     12       40 s
/// ```
///
/// With the `serde` feature it can be saved, and given to `Builder::restore` in a later run.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(crate) taken_at: SystemTime,
    pub(crate) entries: Vec<SnapshotEntry>,
}

impl Snapshot {
    /// When it was taken, which its entries' times count from.
    pub fn taken_at(&self) -> SystemTime {
        self.taken_at
    }

    /// The layer's own limits, and then the rest in the order of whom they cover.
    pub fn entries(&self) -> &[SnapshotEntry] {
        &self.entries
    }
}

/// One limit or pause in a [`Snapshot`].
#[derive(Clone)]
pub struct SnapshotEntry {
    pub(crate) covers: String,
    pub(crate) scope: Option<ScopeKey>,
    /// What is stored of its scope or its origin. `None` for the whole layer.
    pub(crate) alias: Option<Alias>,
    pub(crate) waiting: usize,
    /// For how long it has been carried over from an earlier run.
    pub(crate) unused_for: Duration,
    /// One for each group that it covers, and at least one. Their times count from `Moment::START`.
    pub(crate) statuses: Vec<Status>,
}

impl SnapshotEntry {
    /// Whom it covers, in words: an origin or a scope's name, and any route or model.
    pub fn covers(&self) -> &str {
        &self.covers
    }

    /// The scope that it is within, for [`Governor::resume`](crate::Governor::resume). `None` if it
    /// covers a whole layer or origin, or was saved.
    pub fn scope(&self) -> Option<Scope> {
        self.scope.map(Scope::nameless)
    }

    /// Whether it is a pause, and no limit.
    pub fn is_pause(&self) -> bool {
        self.statuses[0].figure().is_none()
    }

    /// How it is known. A pause is always reported.
    pub fn basis(&self) -> Basis {
        self.statuses[0].basis()
    }

    /// What it counts, and how much of that it allows, if it is a rate.
    pub fn rate(&self) -> Option<(Unit, Rate)> {
        let figure = self.statuses[0].figure()?;
        Some((figure.unit, figure.shape.faster(figure.gain).rate()?))
    }

    /// How many attempts it allows in flight, if it is a cap.
    pub fn max_in_flight(&self) -> Option<usize> {
        match self.statuses[0].figure()?.shape {
            Shape::InFlight(cap) => Some(cap),
            _ => None,
        }
    }

    /// How much of a limit could be spent at once.
    pub fn left(&self) -> Option<u32> {
        Some(self.statuses[0].figure()?.left)
    }

    /// How many of the calls that it covers are waiting, for this or anything else.
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// How long until it lets the next call go. `None` if that depends on an answer.
    pub fn next_in(&self) -> Option<Duration> {
        Some(self.statuses[0].admits_at(0, Moment::START)? - Moment::START)
    }

    /// The same, when `time` has passed.
    pub(crate) fn after(mut self, time: Duration) -> Self {
        for status in &mut self.statuses {
            *status = status.shifted(Moment::START + time, Moment::START);
        }
        (self.unused_for, self.waiting) = (self.unused_for.saturating_add(time), 0);
        self
    }

    /// Its figure as people write it: `90/min`, `38.5/s burst 6` or `4 in flight`.
    pub(super) fn figure(&self) -> String {
        let Some((unit, mut rate)) = self.rate() else {
            return (self.max_in_flight())
                .map_or("paused".to_owned(), |cap| format!("{cap} in flight"));
        };
        let is_bucket =
            (self.statuses[0].figure()).is_some_and(|it| matches!(it.shape, Shape::Bucket(_)));
        let text = match self.basis() {
            Basis::Stated => rate.to_string(),
            _ if is_bucket => {
                let speed = Speed::from(rate).get();
                let (count, per) = if speed < 1.0 || unit != Unit::REQUESTS {
                    (speed * 60.0, "min")
                } else {
                    (speed, "s")
                };
                let places = if count < 100.0 {
                    1 + usize::from(count < 1.0)
                } else {
                    0
                };
                match rate.burst_size() {
                    1 => format!("{count:.places$}/{per}"),
                    burst => format!("{count:.places$}/{per} burst {burst}"),
                }
            }
            _ => {
                let seconds = rate.period().as_secs_f64().round().max(1.0);
                rate = Rate::new(rate.count(), Duration::from_secs(seconds as u64));
                rate.to_string()
            }
        };
        match unit {
            Unit::REQUESTS => text,
            unit => text.replacen('/', &format!(" {}/", unit.name()), 1),
        }
    }

    fn row(&self) -> [String; 6] {
        let next = self.next_in().map(|it| {
            if it.is_zero() {
                "now".to_owned()
            } else {
                Rounded(it).to_string()
            }
        });
        let cells = [
            Some(self.covers.clone()),
            Some(self.figure()),
            Some(self.basis().label().to_owned()),
            self.left().map(|it| it.to_string()),
            Some(self.waiting.to_string()),
            next,
        ];
        cells.map(|cell| cell.map_or("-".to_owned(), |it| it.replace(char::is_control, " ")))
    }
}

const HEADINGS: [&str; 6] = ["covers", "limit", "basis", "left", "waiting", "next"];

impl fmt::Debug for SnapshotEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("SnapshotEntry");
        for (heading, cell) in HEADINGS.iter().zip(self.row()) {
            fields.field(heading, &cell);
        }
        fields.finish()
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// A longer cell pushes the rest of its own row aside, and widens no other.
        const WIDEST: usize = 100;

        if self.entries.is_empty() {
            return f.write_str("no limits or pauses");
        }
        let mut rows = vec![HEADINGS.map(String::from)];
        rows.extend(self.entries.iter().map(SnapshotEntry::row));
        let width = |column: usize| {
            rows.iter()
                .map(|row| row[column].chars().count().min(WIDEST))
                .max()
        };
        let widths = [0, 1, 2, 3, 4].map(|column| width(column).unwrap_or(0) + 2);
        let mut separator = "";
        for [cells @ .., last] in &rows {
            f.write_str(std::mem::replace(&mut separator, "\n"))?;
            for (cell, width) in cells.iter().zip(widths) {
                write!(f, "{:width$}", format!("{cell}  "))?;
            }
            f.write_str(last)?;
        }
        Ok(())
    }
}
