//! What all connections share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use millrace_model::Millis;
use millrace_runtime::stage::{Context, Failure, State, Txn};
use millrace_topics::{CommitError, Shape};
use parking_lot::Mutex;

use crate::budget::Budget;
use crate::code::Code;
use crate::groups::{Groups, Offsets};
use crate::options::Settings;
use crate::produce::Producers;
use crate::topics::Wanted;

/// The longest that a thread waits without looking whether the port is stopping.
pub const GLANCE: Duration = Duration::from_millis(250);
/// The only broker's id.
pub const NODE: i32 = 0;

pub struct Broker {
    pub settings: Arc<Settings>,
    pub context: Context,
    pub wanted: Arc<Wanted>,
    pub producers: Producers,
    pub groups: Groups,
    pub offsets: Offsets,
    /// For requests as they arrive.
    pub arriving: Budget,
    /// For batches while they are inflated.
    pub inflating: Budget,
    is_stopping: AtomicBool,
    /// After a doubtful commit, what is in memory may differ from what is stored.
    has_failed: AtomicBool,
    failure: Mutex<Option<CommitError>>,
    complained: Mutex<Option<(Instant, &'static str)>>,
}

/// A transaction that was not stored.
pub enum Refused {
    Full(String),
    /// The port is about to start anew.
    Failed,
}

impl Broker {
    pub fn new(settings: Arc<Settings>, context: Context, wanted: Arc<Wanted>, state: &State) -> Result<Self, Failure> {
        let (groups, is_stopping, has_failed, failure, complained) = Default::default();
        let (arriving, inflating) = (Budget::new(128 << 20), Budget::new(256 << 20));
        let (producers, offsets) = (Producers::restore(state)?, Offsets::restore(state)?);
        Ok(Self {
            settings,
            context,
            wanted,
            producers,
            groups,
            offsets,
            arriving,
            inflating,
            is_stopping,
            has_failed,
            failure,
            complained,
        })
    }

    pub fn now(&self) -> Millis {
        self.context.clock.now()
    }

    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Forgets what has been idle for too long, or says why the port must start anew.
    pub fn maintain(&self) -> Result<(), Failure> {
        self.producers.expire(self);
        self.offsets.expire(self);
        self.failure.lock().take().map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Returns the first offset of each write.
    pub fn commit(&self, txn: Txn) -> Result<Vec<u64>, Refused> {
        if self.has_failed.load(Ordering::Relaxed) {
            return Err(Refused::Failed);
        }
        self.context.folder.commit_placed(self.context.claim, txn).map_err(|error| match error {
            CommitError::Full { cause, .. } => Refused::Full(cause),
            failure => {
                *self.failure.lock() = Some(failure);
                self.has_failed.store(true, Ordering::Relaxed);
                self.context.waker.wake();
                Refused::Failed
            }
        })
    }

    /// The topic's shape and the partition's number, if there is such a partition.
    pub fn partition(&self, topic: &str, partition: i32) -> Result<(Shape, u32), Code> {
        let found = self.context.folder.shape(topic).zip(u32::try_from(partition).ok());
        found.filter(|(shape, partition)| *partition < shape.partitions).ok_or(Code::UnknownTopicOrPartition)
    }

    /// Counts something that a client did wrong, and reports it unless its like was reported in the last second.
    pub fn complain(&self, counted_as: &'static str, message: &str) {
        self.context.monitor.count(counted_as, 1);
        let mut complained = self.complained.lock();
        if complained.is_none_or(|(last, kind)| kind != counted_as || last.elapsed() >= Duration::from_secs(1)) {
            *complained = Some((Instant::now(), counted_as));
            let message: String = message.chars().take(400).map(|c| if c.is_control() { ' ' } else { c }).collect();
            self.context.monitor.notice(counted_as, &message);
        }
    }
}
