use std::collections::BTreeMap;

use millrace_log::Mark;
use millrace_model::{Batch, Counts, Malformed};

use crate::Packed;

/// A range of a partition that one task holds, until it commits the range or loses its claim.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    pub group: String,
    pub incarnation: u64,
    pub partition: u32,
    pub from: Mark,
    pub to: Mark,
    /// Set if the range could not be read: why.
    pub lost: Option<&'static str>,
}

/// Who is writing, which decides who waits when room is short.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// Brings new data in.
    #[default]
    Source,
    /// Moves stored data along, and so may use the reserve.
    Reader,
    /// The process is stopping, and this is input that it could not get again. It may exceed any limit.
    Closing,
}

#[derive(Debug, Clone)]
pub struct Write {
    pub topic: String,
    pub route: u32,
    pub batch: Packed,
    pub optional: bool,
}

/// All that a task did since its last commit. It takes effect whole or not at all.
#[derive(Debug, Default)]
pub struct Txn {
    pub role: Role,
    /// It is not acknowledged before it is on disk, whatever its topics allow.
    pub must_sync: bool,
    pub(crate) read: Vec<Lease>,
    pub(crate) writes: Vec<Write>,
    pub(crate) state: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    bytes: usize,
    /// The outcomes. The store adds what the leases cover to `taken`.
    pub ledger: Counts,
}

impl Txn {
    pub fn new(role: Role) -> Self {
        Self { role, ..Self::default() }
    }

    /// Marks a leased range as dealt with.
    pub fn consume(&mut self, lease: Lease) {
        self.read.push(lease);
    }

    /// Appends a batch. Batches with the same `route` go to the same partition: `route` modulo their number.
    pub fn write(&mut self, topic: &str, route: u32, batch: &Batch) -> Result<(), Malformed> {
        self.write_packed(topic, route, Packed::new(batch)?);
        Ok(())
    }

    pub fn write_packed(&mut self, topic: &str, route: u32, batch: Packed) {
        self.push(Write { topic: topic.to_owned(), route, batch, optional: false });
    }

    /// Appends a batch if the topic has room. Otherwise the store leaves it out, with a note in the ledger.
    pub fn offer(&mut self, topic: &str, route: u32, batch: Packed) {
        self.push(Write { topic: topic.to_owned(), route, batch, optional: true });
    }

    pub fn push(&mut self, write: Write) {
        if write.batch.0.records.count > 0 {
            self.bytes += write.batch.bytes();
            self.writes.push(write);
        }
    }

    /// Takes out the writes to the chosen topics, which another store keeps.
    pub fn take_writes(&mut self, chosen: impl Fn(&str) -> bool) -> Vec<Write> {
        self.writes.extract_if(.., |write| chosen(&write.topic)).collect()
    }

    /// Moves each write so many partitions on.
    pub fn shift_routes(&mut self, by: u32) {
        self.writes.iter_mut().for_each(|write| write.route = write.route.wrapping_add(by));
    }

    /// The same as [`Self::take_writes`] for leases.
    pub fn take_leases(&mut self, chosen: impl Fn(&Lease) -> bool) -> Vec<Lease> {
        self.read.extract_if(.., |lease| chosen(lease)).collect()
    }

    pub fn has_state(&self) -> bool {
        !self.state.is_empty()
    }

    /// Its changes to the task's state. `None` is a deletion.
    pub fn state(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.state.iter().map(|(key, value)| (&key[..], value.as_deref()))
    }

    /// Takes out the changes to the task's state.
    pub fn take_state(&mut self) -> BTreeMap<Vec<u8>, Option<Vec<u8>>> {
        std::mem::take(&mut self.state)
    }

    /// Sets a key of the task's own state.
    pub fn put(&mut self, key: impl Into<Vec<u8>>, value: Vec<u8>) {
        self.bytes += value.len();
        self.state.insert(key.into(), Some(value));
    }

    pub fn delete(&mut self, key: impl Into<Vec<u8>>) {
        self.state.insert(key.into(), None);
    }

    /// About how much it writes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.read.is_empty() && self.writes.is_empty() && self.state.is_empty() && self.ledger.is_empty()
    }
}
