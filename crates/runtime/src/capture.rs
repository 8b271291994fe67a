//! What the runtime, the command line and the server know of a source that captures a database.
//!
//! Its topic holds the rows of many tables, and a `from` may name one of those in the topic's place. It reads the
//! topic [`millrace_model::REQUESTS`]. So a request is stored whether or not it runs, and in a cluster it has a seat.

use millrace_model::Millis;
use millrace_model::options::fits;
use serde::{Deserialize, Serialize};

/// The tables that a topic holds.
#[derive(Debug, Clone)]
pub struct Captured {
    /// Their names, as `schema.table` with `*` for any text.
    pub tables: Vec<String>,
    /// Each update comes with the row from before.
    pub has_before: bool,
}

impl Captured {
    /// Whether one of its tables could fit a name or a pattern.
    pub fn may_have(&self, name: &str) -> bool {
        name.contains('.') && self.tables.iter().any(|own| fits(own, name) || fits(name, own))
    }
}

/// Stored as JSON, so new fields need a default.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SnapshotRequest {
    pub id: u64,
    /// Without `source:`.
    pub source: String,
    /// Names or patterns. With none, it is about all tables.
    pub tables: Vec<String>,
    /// Another topic than the source's own.
    pub to: Option<String>,
    /// The one stage that is to take the rows.
    pub only_for: Option<String>,
    /// A truncate goes first.
    pub replace: bool,
    /// Ends the snapshots of those tables instead.
    pub cancel: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CaptureStatus {
    /// How far it has read the log, in the database's terms.
    pub position: String,
    /// When the log last held nothing that it had not read; 0 if it never has.
    pub caught_up: Millis,
    /// How much of its log the database keeps for it.
    pub retained_bytes: Option<u64>,
    /// Why the log cannot be read from that position.
    pub lost: Option<String>,
    pub tables: Vec<TableStatus>,
    /// The ids of its last requests, each with why nothing came of it.
    pub answered: Vec<(u64, Option<String>)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableStatus {
    pub name: String,
    pub version: u32,
    /// How many physical tables it is made of.
    pub parts: u32,
    pub stopped: Option<String>,
    pub snapshots: Vec<SnapshotProgress>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SnapshotProgress {
    pub to: Option<String>,
    pub only_for: Option<String>,
    pub rows: u64,
    /// The database's guess at the table's rows.
    pub estimate: u64,
    pub failing: Option<String>,
}
