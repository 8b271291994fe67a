//! The header `millrace` of the `native` format: the record's number within its batch, the event's time, and as JSON
//! what the batch shares. Blanks lie between the three.

use millrace_model::{Millis, Origin};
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
