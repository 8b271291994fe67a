//! The records of an open transaction, which are kept until it commits.

use std::ops::Range;

use millrace_model::Millis;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;

/// About what Kafka adds to a record.
const OVERHEAD: usize = 12;

#[derive(Clone, Copy)]
pub struct Draft<'a> {
    pub topic: &'a str,
    /// `None` goes by the key, as the Java client would.
    pub partition: Option<u32>,
    /// `None` is now.
    pub time: Option<Millis>,
    pub key: Option<&'a [u8]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Unsent,
    Acknowledged,
    Refused,
}

pub struct Record {
    topic: usize,
    partition: Option<u32>,
    time: Option<Millis>,
    key: Option<Range<usize>>,
    value: Range<usize>,
    headers: Range<usize>,
    pub size: usize,
    pub fate: Fate,
}

#[derive(Default)]
pub struct Records {
    pub list: Vec<Record>,
    topics: Vec<String>,
    bytes: Vec<u8>,
    headers: Vec<[Range<usize>; 2]>,
}

impl Records {
    fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    pub fn add<'h>(&mut self, draft: Draft<'_>, headers: impl Iterator<Item = (&'h str, &'h str)>, value: &[u8]) {
        if self.topics.last().is_none_or(|last| last != draft.topic) {
            self.topics.push(draft.topic.to_owned());
        }
        let (start, first_header) = (self.bytes.len(), self.headers.len());
        for (name, value) in headers {
            let pair = [name, value].map(|text| self.keep(text.as_bytes()));
            self.headers.push(pair);
        }
        let (key, value) = (draft.key.map(|key| self.keep(key)), self.keep(value));
        let (topic, headers) = (self.topics.len() - 1, first_header..self.headers.len());
        let (Draft { partition, time, .. }, size) = (draft, self.bytes.len() - start + OVERHEAD);
        self.list.push(Record { topic, partition, time, key, value, headers, size, fate: Fate::Unsent });
    }

    pub fn topic(&self, index: usize) -> &str {
        &self.topics[self.list[index].topic]
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn clear(&mut self) {
        self.list.clear();
        self.topics.clear();
        self.bytes.clear();
        self.headers.clear();
    }

    pub fn for_client(&self, index: usize) -> BaseRecord<'_, [u8], [u8], usize> {
        let (record, part) = (&self.list[index], |range: &Range<usize>| &self.bytes[range.clone()]);
        let add = |all: OwnedHeaders, [name, value]: &[Range<usize>; 2]| {
            all.insert(Header { key: str::from_utf8(part(name)).unwrap_or_default(), value: Some(part(value)) })
        };
        let headers = &self.headers[record.headers.clone()];
        BaseRecord {
            topic: self.topic(index),
            partition: record.partition.map(|partition| partition as i32),
            payload: Some(part(&record.value)),
            key: record.key.as_ref().map(part),
            timestamp: record.time,
            headers: (!headers.is_empty())
                .then(|| headers.iter().fold(OwnedHeaders::new_with_capacity(headers.len()), add)),
            delivery_opaque: index,
        }
    }
}
