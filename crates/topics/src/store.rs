//! What every store of topics does.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_model::{Batch, Millis, Origin};

use crate::{Embedded, Layout, Lease, Report, Txn, Verified, Waker};

/// A stage on one partition: the unit of ownership, state and commit.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskId {
    pub stage: String,
    pub partition: u32,
}

/// The right to read and commit as a task. The next claim on that task ends it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Claim(pub u64);

/// A task's own keys and values.
pub type State = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Debug)]
pub struct Restored {
    pub claim: Claim,
    /// As of the task's last commit.
    pub state: State,
}

#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    /// Nothing happened. Offer the same transaction again; the claim's waker says when that may be worth it.
    #[error("{cause}")]
    Full { txn: Box<Txn>, cause: String },
    /// Nothing happened, and nothing will under this claim.
    #[error("the task was taken over")]
    Fenced,
    /// It may have happened. Claim the task again, and go on from the restored state.
    #[error("a commit failed: {0}")]
    InDoubt(String),
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the task was taken over")]
    Fenced,
    /// The request cannot be met as it stands.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// A batch that was read from a topic.
#[derive(Debug, Clone)]
pub struct Delivery {
    pub batch: Batch,
    pub origin: Origin,
    /// The offset after it.
    pub next: u64,
    /// Its size in memory.
    pub bytes: usize,
}

/// A place in a partition, as a person names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Place {
    Earliest,
    Latest,
    Offset(u64),
    /// The first event at or after this event time. In a table, the record that holds it.
    Time(Millis),
}

/// One task's way into one partition, for one consumer group.
pub trait Cursor: Send {
    /// Leases the first batch that nobody in the group holds or has committed; `None` when there is none yet.
    /// Ranges that can no longer be read are added to `txn` as lost.
    fn next(&mut self, txn: &mut Txn) -> Result<Option<(Delivery, Lease)>, StoreError>;
}

pub trait Store: Send + Sync {
    /// The data folder, which has the state of every task, and all topics that are not in Kafka.
    fn folder(self: Arc<Self>) -> Arc<Embedded>;

    /// Creates and changes topics and consumer groups. If it is refused, nothing has changed.
    fn configure(&self, layout: &Layout) -> Result<(), StoreError>;

    /// Takes over a task, fencing whoever held it. `waker` is woken when its cursors have more, when a commit that
    /// was refused may fit, and when it is fenced.
    fn claim(&self, task: &TaskId, waker: Waker) -> Result<Restored, StoreError>;

    /// Ends a claim, and gives back its leases.
    fn release(&self, claim: Claim);

    fn cursor(&self, claim: Claim, group: &str, topic: &str, partition: u32) -> Result<Box<dyn Cursor>, StoreError>;

    /// How many bytes a transaction that writes these topics should hold at most.
    fn budget(&self, topics: &[String]) -> usize;

    /// How many events it should hold at most, to stay within the `capacity` of each of these topics. If one is full,
    /// the error is how many are worth holding while the commit waits.
    fn room(&self, topics: &[String]) -> Result<usize, usize>;

    /// Stores a transaction. When it returns, the data is on disk, unless the topic asks for less.
    fn commit(&self, claim: Claim, txn: Txn) -> Result<(), CommitError>;

    /// Does what is due by the clock: interval syncs and retention. Call it several times a second.
    fn maintain(&self) -> Result<(), StoreError>;

    /// Makes everything that was acknowledged durable and visible.
    fn flush(&self) -> Result<(), StoreError>;

    fn report(&self) -> Result<Report, StoreError>;

    /// Reads from a place on, about `bytes` at most, without moving any group.
    fn browse(&self, topic: &str, partition: u32, from: Place, bytes: usize) -> Result<Vec<Delivery>, StoreError>;

    /// Moves a group, and returns its new offset. Its tasks are fenced, and what it skips is counted as lost.
    fn seek(&self, group: &str, topic: &str, partition: u32, to: Place) -> Result<u64, StoreError>;

    /// Reads a whole topic and checks every checksum.
    fn verify(&self, topic: &str) -> Result<Verified, StoreError>;

    /// Deletes a stage or a topic that the pipeline no longer has.
    fn forget(&self, name: &str) -> Result<(), StoreError>;
}
