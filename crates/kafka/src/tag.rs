//! The header `millrace` of the `native` format: the record's number within its batch, the event's time, and as JSON
//! what the batch shares. Blanks lie between the three.

use std::sync::Arc;

use millrace_model::{Batch, EventBatch, EventsBuilder, Millis, Origin, Shared};
use millrace_runtime::stage::Failure;
use serde::{Deserialize, Serialize};

pub const NAME: &str = "millrace";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Event,
    /// The value is an Arrow stream.
    Rows,
    /// The value is a mark, as JSON.
    Control,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Common {
    pub kind: Kind,
    /// How many of the record's first headers the batch shares.
    pub shared: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_for: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The stages that had read it before it was moved into a cluster.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub had: Vec<String>,
}

impl Common {
    pub fn of(kind: Kind, shared: &Shared) -> Self {
        let (zone, only_for, origin) = (shared.zone.clone(), shared.only_for.clone(), shared.origin);
        Self { kind, shared: shared.headers.len(), zone, only_for, origin, had: Vec::new() }
    }
}

/// A batch with an event for each record.
pub fn as_records(batch: &Batch) -> Result<(Kind, EventBatch), Failure> {
    Ok(match batch {
        Batch::Events(events) => (Kind::Event, events.clone()),
        Batch::Rows(rows) => (Kind::Rows, rows.to_record()?),
        Batch::Control(control) => {
            let mut one = EventsBuilder::default();
            one.push(&serde_json::to_vec(control)?, 0);
            (Kind::Control, one.finish(Arc::default()))
        }
    })
}

pub struct Tag<'a> {
    pub index: u64,
    pub time: Millis,
    pub common: &'a str,
}

impl<'a> Tag<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut parts = text.splitn(3, ' ');
        Some(Self { index: parts.next()?.parse().ok()?, time: parts.next()?.parse().ok()?, common: parts.next()? })
    }
}

impl std::fmt::Display for Tag<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} {}", self.index, self.time, self.common)
    }
}
