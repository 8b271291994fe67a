//! The keys and values that topics keep in the commit log.
//!
//! A key is its kind and its parts, each ended by a NUL. Partitions are named by their topic's incarnation, so
//! renaming a topic changes one key, and no position can outlive the offsets that it counts.

use std::io;

use millrace_log::{Change, Extent, Journal, Mark};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use crate::PartitionKey;
use crate::TaskId;
use crate::config::Settings;

pub const FOLDER: &[u8] = b"folder\0";
pub const LAYOUT: &[u8] = b"layout\0";
pub const TOPIC: &str = "topic";
pub const CURSOR: &str = "cursor";
pub const STATE: &str = "state";
pub const LEDGER: &str = "ledger";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub incarnation: u64,
    /// Its folder under `topics/` or its `dir`, which keeps its name when the topic is renamed.
    pub dir: String,
    pub settings: Settings,
}

impl Topic {
    pub fn keys(&self) -> impl Iterator<Item = PartitionKey> + use<> {
        let incarnation = self.incarnation;
        (0..self.settings.partitions).map(move |partition| (incarnation, partition))
    }
}

/// What the last pipeline asked for, so that its limits and pins hold before it is loaded again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredLayout {
    pub max_size: u64,
    pub keep_free: Option<u64>,
    pub topics: Vec<String>,
    pub stages: Vec<String>,
    /// The group, the incarnation of its topic, and how many bytes are kept for it.
    pub pins: Vec<(String, u64, u64)>,
    /// The shared groups, each with one of its stages.
    #[serde(default)]
    pub members: Vec<(String, String)>,
}

impl Default for StoredLayout {
    fn default() -> Self {
        let (topics, stages, pins, members) = Default::default();
        Self { max_size: crate::DiskConfig::default().max_bytes(), keep_free: None, topics, stages, pins, members }
    }
}

impl StoredLayout {
    /// The stages that read as a group. The first has the group's backlog and losses in its ledger.
    pub fn stages_of(&self, group: &str) -> Vec<String> {
        let members = self.members.iter().filter(|(shared, _)| shared == group).map(|(_, stage)| stage.clone());
        Some(members.collect::<Vec<_>>()).filter(|stages| !stages.is_empty()).unwrap_or_else(|| vec![group.to_owned()])
    }
}

pub fn key(parts: &[&str]) -> Vec<u8> {
    parts.iter().flat_map(|part| part.bytes().chain([0])).collect()
}

pub fn parts(key: &[u8]) -> impl Iterator<Item = &str> {
    key.split(|byte| *byte == 0).map(|part| str::from_utf8(part).unwrap_or_default())
}

pub fn state_key(task: &TaskId, name: &[u8]) -> Vec<u8> {
    [&key(&[STATE, &task.stage, &task.partition.to_string()]), name].concat()
}

pub fn ledger_key(task: &TaskId) -> Vec<u8> {
    key(&[LEDGER, &task.stage, &task.partition.to_string()])
}

pub fn removed_key(incarnation: u64) -> Vec<u8> {
    key(&["removed", &incarnation.to_string()])
}

pub fn extent_key((incarnation, partition): PartitionKey) -> Vec<u8> {
    key(&["extent", &incarnation.to_string(), &partition.to_string()])
}

pub fn cursor_key(group: &str, (incarnation, partition): PartitionKey) -> Vec<u8> {
    key(&[CURSOR, group, &incarnation.to_string(), &partition.to_string()])
}

/// Values are JSON: they are few and small, and a person can read them with `strings`.
pub fn put(key: impl Into<Vec<u8>>, value: &impl Serialize) -> Change {
    (key.into(), Some(serde_json::to_vec(value).unwrap_or_default()))
}

pub fn decode<T: DeserializeOwned>(value: &[u8]) -> io::Result<T> {
    serde_json::from_slice(value)
        .map_err(|error| io::Error::other(format!("the commit log holds a wrong value: {error}")))
}

pub fn get<T: DeserializeOwned + Default>(journal: &Journal, key: &[u8]) -> io::Result<T> {
    journal.get(key).map_or_else(|| Ok(T::default()), decode)
}

pub fn put_cursor(group: &str, partition: PartitionKey, at: Mark) -> Change {
    put(cursor_key(group, partition), &(at.offset, at.items))
}

/// Every group's position.
pub fn cursors(journal: &Journal) -> io::Result<Vec<(String, PartitionKey, Mark)>> {
    let parse = |(key, value)| {
        let [group, incarnation, partition, ..] = parts(key).collect::<Vec<_>>()[..] else {
            return Err(io::Error::other("the commit log holds a wrong key"));
        };
        let (offset, items) = decode(value)?;
        let partition = (decode(incarnation.as_bytes())?, decode(partition.as_bytes())?);
        Ok((group.to_owned(), partition, Mark { offset, items }))
    };
    journal.scan(&key(&[CURSOR])).map(parse).collect()
}

pub fn put_extent(partition: PartitionKey, Extent { start, end, tail }: Extent) -> Change {
    put(extent_key(partition), &(start.offset, start.items, end.offset, end.items, tail))
}

pub fn extent(journal: &Journal, partition: PartitionKey) -> io::Result<Extent> {
    let (start, start_items, end, end_items, tail) = get(journal, &extent_key(partition))?;
    Ok(Extent { start: Mark { offset: start, items: start_items }, end: Mark { offset: end, items: end_items }, tail })
}
