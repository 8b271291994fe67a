//! What the Kafka port needs of a data folder: readers that belong to no stage, and pin nothing.

use std::ops::Range;
use std::time::Instant;

use millrace_log::Stored;

use super::Embedded;
use super::cursor::Browser;
use super::records::Topic;
use crate::{Delivery, PartitionKey, Place, StoreError, StoreKind};

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub incarnation: u64,
    pub partitions: u32,
    pub is_table: bool,
    /// In milliseconds; `None` if data goes once it is consumed.
    pub retention: Option<i64>,
    pub max_size: u64,
}

impl From<&Topic> for Shape {
    fn from(Topic { incarnation, settings, .. }: &Topic) -> Self {
        let (partitions, is_table) = (settings.partitions, settings.is_table);
        Self {
            incarnation: *incarnation,
            partitions,
            is_table,
            retention: settings.retention,
            max_size: settings.max_size,
        }
    }
}

#[expect(clippy::large_enum_variant, reason = "there is one for a whole batch")]
pub enum Fetched {
    /// It can go to a Kafka client as it is.
    Stored(Stored),
    Read(Delivery),
}

/// Reads one partition, fastest when it goes forwards.
pub struct Scanner(Browser);

impl Scanner {
    pub fn key(&self) -> PartitionKey {
        self.0.key
    }

    pub fn offsets(&mut self) -> Result<Range<u64>, StoreError> {
        let (start, end) = self.0.bounds()?;
        self.0.let_go_before(start.offset);
        Ok(start.offset..end.offset)
    }

    /// The batch that holds `offset`, or else the first one after it that can be read.
    pub fn fetch(&mut self, offset: u64) -> Result<Option<Fetched>, StoreError> {
        Ok(match self.0.locate(offset)? {
            Some(stored) => Some(Fetched::Stored(stored)),
            None => self.0.whole(offset)?.map(Fetched::Read),
        })
    }

    pub fn read(&mut self, mut from: Place) -> Result<Option<Delivery>, StoreError> {
        if let Place::Time(_) = from {
            from = Place::Offset(self.0.resolve(from)?.offset);
        }
        Ok(self.0.browse(from, 1)?.pop())
    }
}

fn is_here(topic: &Topic) -> bool {
    topic.settings.store != StoreKind::Kafka
}

impl Embedded {
    pub fn shapes(&self) -> Vec<(String, Shape)> {
        let view = self.core.view.lock();
        view.topics
            .iter()
            .filter(|(_, topic)| is_here(topic))
            .map(|(name, topic)| (name.clone(), topic.into()))
            .collect()
    }

    pub fn shape(&self, topic: &str) -> Option<Shape> {
        self.core.view.lock().topics.get(topic).filter(|topic| is_here(topic)).map(Into::into)
    }

    pub fn scanner(&self, topic: &str, partition: u32) -> Result<Scanner, StoreError> {
        Browser::open(self.core.clone(), topic, partition).map(Scanner)
    }

    /// Waits until one of these partitions ends after the offset beside it, or is gone, or the time is up.
    pub fn wait_beyond(&self, ends: &[(PartitionKey, u64)], deadline: Instant) {
        let mut view = self.core.view.lock();
        while ends
            .iter()
            .all(|(key, end)| view.partitions.get(key).is_some_and(|partition| partition.end.offset <= *end))
            && !self.core.grown.wait_until(&mut view, deadline).timed_out()
        {}
    }
}
