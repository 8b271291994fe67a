use serde::{Deserialize, Serialize};

use crate::{EventBatch, Millis, Namespace, Rows};

/// The unit that stages exchange.
#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "there is one for thousands of events")]
pub enum Batch {
    Events(EventBatch),
    Rows(Rows),
    Control(Control),
}

impl Batch {
    /// How many events or rows it holds: what the ledger counts.
    pub fn items(&self) -> usize {
        match self {
            Self::Events(events) => events.len(),
            Self::Rows(rows) => rows.len(),
            Self::Control(_) => 0,
        }
    }

    pub fn namespace(&self) -> Option<&Namespace> {
        match self {
            Self::Events(_) => None,
            Self::Rows(rows) => Some(&rows.schema().namespace),
            Self::Control(Control::Heartbeat { namespace, .. } | Control::EndOfVersion { namespace, .. }) => {
                Some(namespace)
            }
        }
    }

    /// The one stage or table that is to take it, if it is not for all.
    pub fn only_for(&self) -> Option<&str> {
        match self {
            Self::Events(events) => events.shared().only_for.as_deref(),
            Self::Rows(rows) => rows.only_for.as_deref(),
            Self::Control(_) => None,
        }
    }

    pub fn only_for_this(mut self, target: Option<String>) -> Self {
        match &mut self {
            Self::Events(events) => events.shared_mut().only_for = target,
            Self::Rows(rows) => rows.only_for = target,
            Self::Control(_) => {}
        }
        self
    }

    /// The number of the replay that has made it.
    pub fn replay(&self) -> Option<u64> {
        self.only_for()?.strip_prefix(crate::REPLAY)?.parse().ok()
    }

    /// Whether a `from` names its topic, or else the captured table that it is of.
    pub fn is_among(&self, from: &[String], topic: &str) -> bool {
        let is_named = |name: &str| from.iter().any(|pattern| crate::options::fits(pattern, name));
        is_named(topic) || self.namespace().is_none_or(|namespace| is_named(&namespace.qualified()))
    }

    /// Where it was first stored, given where it is stored here. Ids that must survive a hop derive from it.
    pub fn first_origin(&self, here: Origin) -> Origin {
        if let Self::Events(events) = self { events.shared().origin.unwrap_or(here) } else { here }
    }

    /// Takes up to `count` events or rows off the front, for reading.
    pub fn split_front(&mut self, count: usize) -> Self {
        match self {
            Self::Events(events) => Self::Events(events.split_front(count)),
            Self::Rows(rows) => {
                let front = Self::Rows(rows.slice(0, count.min(rows.len())));
                *self = self.skip(count);
                front
            }
            Self::Control(_) => self.clone(),
        }
    }

    /// The batch without its first `count` events or rows.
    pub fn skip(&self, count: usize) -> Self {
        match self {
            Self::Events(events) => Self::Events(events.skip(count)),
            Self::Rows(rows) => {
                let count = count.min(rows.len());
                Self::Rows(rows.slice(count, rows.len() - count))
            }
            Self::Control(_) => self.clone(),
        }
    }
}

/// A mark that travels in order with the data. Stored by variant number, so new variants go last.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    /// The line is alive up to this time.
    Heartbeat { namespace: Namespace, time: Millis },
    /// No more rows will come in this version of a table.
    EndOfVersion { namespace: Namespace, time: Millis },
}

/// Where a batch is stored. The same on every replay, so ids that must not change derive from it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// Random, and new whenever a topic's offsets begin again.
    pub incarnation: u64,
    pub partition: u32,
    /// The offset of the first event, or of the record that holds the rows.
    pub offset: u64,
    /// The position of the first row within that record.
    pub row: u32,
}

impl Origin {
    /// The origin of what follows the first `count` events or rows of this batch.
    pub fn after(self, count: usize, batch: &Batch) -> Self {
        match batch {
            Batch::Rows(_) => Self { row: self.row + count as u32, ..self },
            _ => Self { offset: self.offset.wrapping_add(count as u64), ..self },
        }
    }
}
