//! What a capture needs of a kind of database. Every call may block; each is made on a thread of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::options::fits;
use millrace_model::{Op, Row, Rows};
use millrace_runtime::stage::Failure;
use serde::{Deserialize, Serialize};

use super::Gatherer;
use crate::changes::{Layout, Name, Part, Selection};

/// A place in the log, as a number that rises. It holds only while one server is followed.
pub type Point = u64;

/// The values of a table's key, in a form of the database's choice.
pub type Key = Vec<String>;

/// The log cannot be read from the stored position. The text names what is missing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Lost(pub String);

/// A table cannot be captured as it is. The text holds no value of a row.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(pub String);

/// What the log says of a table, beside its rows.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// With whether it was surely not there before.
    Created(bool),
    /// Its columns may have changed.
    Altered,
    /// Rows have come or gone without being logged.
    Unlogged,
    Truncated,
    Dropped,
    /// Another table has taken its name.
    Replaced,
    /// A row has moved to this key, and the log lacks some of its values.
    Incomplete(Key),
    /// Changes have been missed, for this reason.
    Broken(String),
    /// The same, if it is a table at all.
    Suspect(String),
}

/// The rows whose keys lie after the first and up to the second; or just one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Range {
    pub after: Option<Key>,
    pub upto: Option<Key>,
    pub only: Option<Key>,
}

pub struct Found {
    pub name: Name,
    /// Or why it cannot be captured.
    pub layout: Result<Arc<Layout>, String>,
    /// Changes if the table is dropped and made again; 0 where the log tells that.
    pub identity: u64,
    pub estimate: u64,
    /// Ids of what cannot go without taking rows or changes along, such as its partitions, where the log does not tell
    /// that. Each with whether it may have brought rows when it came.
    pub members: BTreeMap<u64, bool>,
}

/// The wanted tables, as they are now.
#[derive(Default)]
pub struct Survey {
    pub tables: Vec<Found>,
    /// A table that is not listed has gone.
    pub is_whole: bool,
    /// What keeps a table from being captured, with what mends it; and what a person should know. Both by subject.
    pub faults: Vec<(String, String)>,
    pub notices: Vec<(String, String)>,
}

impl Survey {
    /// The names and patterns that no table fits.
    pub fn unmatched(&self, selection: &Selection) -> Vec<String> {
        let names: Vec<_> = self.tables.iter().map(|found| found.name.to_string()).collect();
        let is_merged = |pattern: &str| {
            self.tables
                .iter()
                .any(|own| selection.logical(&own.name).is_some_and(|(name, _)| name.to_string() == pattern))
        };
        selection
            .patterns()
            .filter(|pattern| !names.iter().any(|name| fits(pattern, name)) && !is_merged(pattern))
            .cloned()
            .collect()
    }
}

#[derive(Default)]
pub struct Outlook {
    pub end: Point,
    pub retained_bytes: Option<u64>,
    /// The log may soon be dropped, or is filling the database's disk.
    pub warning: Option<String>,
    /// The server says that nobody follows its log.
    pub is_cut_off: bool,
}

pub trait Database: Send + Sync {
    /// Checks the server, and reads its log into `out` until that fails. Without a place, it begins at the log's end.
    fn follow(&self, place: Option<serde_json::Value>, out: &mut Gatherer) -> Result<(), Failure>;

    fn connect(&self) -> Result<Box<dyn Session>, Failure>;

    /// All up to this place is stored.
    fn confirm(&self, _place: &serde_json::Value) {}

    /// How long after the log has given a change a reader may still not see it, although [`Session::read`] has waited.
    fn grace(&self) -> Duration;

    /// A place, for a person.
    fn describe(&self, place: &serde_json::Value) -> String;
}

pub trait Session {
    fn outlook(&mut self) -> Result<Outlook, Failure>;

    fn survey(&mut self) -> Result<Survey, Failure>;

    /// The key of the last of the next so many rows. `None` if there are not that many, or the table has no key.
    fn boundary(&mut self, table: &Name, after: Option<&Key>, rows: u32) -> Result<Option<Key>, Failure>;

    /// Waits until it can see all that `follow` has handed over, and reads a range in the order of its keys. Returns
    /// where the log ended once its view was fixed. A table that is not there has no rows.
    fn read(&mut self, table: &Name, range: &Range, out: &mut Chunks<'_>) -> Result<Point, Failure>;
}

/// A piece of a range.
pub struct Chunk {
    pub layout: Arc<Layout>,
    pub rows: Rows,
    /// The key of its last row, if the table has one.
    pub last: Option<Key>,
    pub high: Point,
}

/// Cuts the rows of a range into chunks.
pub struct Chunks<'a> {
    part: Option<(Part, Point)>,
    send: &'a mut dyn FnMut(Chunk) -> Result<(), Failure>,
    micros: i64,
}

impl<'a> Chunks<'a> {
    pub fn new(send: &'a mut dyn FnMut(Chunk) -> Result<(), Failure>) -> Self {
        Self { part: None, send, micros: jiff::Timestamp::now().as_millisecond() * 1000 }
    }

    pub fn begin(&mut self, layout: Arc<Layout>, high: Point) {
        self.part = Some((Part::new(layout), high));
    }

    pub fn push(&mut self, row: &Row, key: impl FnOnce() -> Option<Key>) -> Result<(), Failure> {
        let Some((part, _)) = &mut self.part else { return Ok(()) };
        part.push(row, Op::Insert, self.micros);
        if part.is_full() { self.flush(key()) } else { Ok(()) }
    }

    /// Without a key, the range is read again from the last one if this chunk is the last to be stored.
    pub fn flush(&mut self, last: Option<Key>) -> Result<(), Failure> {
        let Some((part, high)) = &mut self.part else { return Ok(()) };
        part.take().map_or(Ok(()), |rows| (self.send)(Chunk { layout: part.layout.clone(), rows, last, high: *high }))
    }
}
