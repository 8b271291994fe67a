//! Idempotent producers. The last batches of each are committed with their data, so that one that is sent again is
//! known, also after a crash.

use std::collections::{BTreeSet, HashMap, HashSet};

use millrace_model::Millis;
use millrace_runtime::stage::{Failure, State, Txn};
use millrace_topics::{PartitionKey, Role};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::records::Sequence;
use crate::broker::Broker;
use crate::code::{Code, Refusal};

const LAST_ID: &[u8] = b"i";
const TRAIL: u8 = b'p';
/// As many as a producer may have in flight.
pub const REMEMBERED: usize = 5;
/// As in Apache Kafka.
const IDLE: Millis = 86_400_000;
/// Pairs of a producer and a partition. Past it, the longest idle are forgotten.
const TRAILS_MAX: usize = 50_000;

/// A producer and a partition.
pub type Key = (i64, PartitionKey);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Trail {
    epoch: i16,
    next: i32,
    used: Millis,
    /// The first and next sequence numbers, and the offset. That is given by the commit, so it is stored with the next.
    recent: Vec<(i32, i32, Option<u64>)>,
}

impl Trail {
    /// For a producer that is not known, or no longer: it may begin anywhere.
    pub fn before(sequence: Sequence) -> Self {
        Self { epoch: sequence.epoch, next: sequence.first, ..Self::default() }
    }

    /// Takes a batch as the next one. Returns the offset that it has already, if it was sent before; -1 if that is not known.
    pub fn admit(
        &mut self,
        Sequence { epoch, first, next, .. }: Sequence,
        now: Millis,
    ) -> Result<Option<i64>, Refusal> {
        if epoch < self.epoch {
            return Err(Code::InvalidProducerEpoch.because("its producer has started anew since"));
        }
        if let Some((.., offset)) = self.recent.iter().find(|old| (epoch, old.0, old.1) == (self.epoch, first, next)) {
            return Ok(Some(offset.map_or(-1, |offset| offset as i64)));
        }
        let expected = if epoch > self.epoch { 0 } else { self.next };
        if first != expected {
            return Err(
                Code::OutOfOrderSequenceNumber.because(format!("its sequence number is {first}, not {expected}"))
            );
        }
        let forgotten =
            if epoch > self.epoch { self.recent.len() } else { (self.recent.len() + 1).saturating_sub(REMEMBERED) };
        self.recent.drain(..forgotten);
        self.recent.push((first, next, None));
        (self.epoch, self.next, self.used) = (epoch, next, now);
        Ok(None)
    }

    pub fn place(&mut self, sequence: Sequence, offset: u64) {
        self.recent.iter_mut().filter(|old| old.0 == sequence.first).for_each(|old| old.2 = Some(offset));
    }

    pub fn store(&self, key: Key, txn: &mut Txn) {
        txn.put(stored_key(key), postcard::to_stdvec(self).unwrap_or_default());
    }
}

fn stored_key(key: Key) -> Vec<u8> {
    postcard::to_extend(&key, vec![TRAIL]).unwrap_or_default()
}

#[derive(Default)]
struct Known {
    trails: HashMap<Key, Trail>,
    /// Those that a connection is committing for.
    busy: HashSet<i64>,
}

pub struct Producers {
    known: Mutex<Known>,
    released: Condvar,
    last_id: Mutex<i64>,
}

/// The sole right to write for some producers. One that has reconnected may have the same batch on two connections.
pub struct Turn<'a>(&'a Producers, BTreeSet<i64>);

impl Producers {
    pub fn restore(state: &State) -> Result<Self, Failure> {
        let mut known = Known::default();
        for (key, value) in state.range(vec![TRAIL]..vec![TRAIL + 1]) {
            known.trails.insert(postcard::from_bytes(&key[1..])?, postcard::from_bytes(value)?);
        }
        let last_id = state.get(LAST_ID).map(|id| postcard::from_bytes(id)).transpose()?.unwrap_or(0);
        Ok(Self { known: Mutex::new(known), released: Condvar::new(), last_id: Mutex::new(last_id) })
    }

    /// Ids rise with the clock, so that a producer that has outlived a data folder shares its id with none.
    pub fn new_id(&self, broker: &Broker) -> Option<i64> {
        let (mut last, mut txn) = (self.last_id.lock(), Txn::new(Role::Reader));
        *last = (*last + 1).max(broker.now());
        txn.put(LAST_ID, postcard::to_stdvec(&*last).ok()?);
        broker.commit(txn).ok().map(|_| *last)
    }

    pub fn turn(&self, broker: &Broker, ids: BTreeSet<i64>) -> Turn<'_> {
        if self.known.lock().trails.len() > TRAILS_MAX {
            self.expire(broker);
        }
        let mut known = self.known.lock();
        self.released.wait_while(&mut known, |known| ids.iter().any(|id| known.busy.contains(id)));
        known.busy.extend(&ids);
        Turn(self, ids)
    }

    pub fn expire(&self, broker: &Broker) {
        let (mut known, mut txn) = (self.known.lock(), Txn::new(Role::Reader));
        let idle = known.trails.iter().filter(|((id, _), _)| !known.busy.contains(id));
        let mut idle: Vec<(Millis, Key)> = idle.map(|(key, trail)| (trail.used, *key)).collect();
        idle.sort_unstable();
        let (excess, oldest) = (idle.len().saturating_sub(TRAILS_MAX / 10 * 9), broker.now() - IDLE);
        for (_, key) in &idle[..idle.partition_point(|(used, _)| *used < oldest).max(excess)] {
            known.trails.remove(key);
            txn.delete(stored_key(*key));
        }
        if !txn.is_empty() {
            broker.commit(txn).ok();
        }
    }
}

impl Turn<'_> {
    /// A copy. A new producer is bound to the batch that it began with, so that none overtakes that if it is refused.
    pub fn trail(&self, key: Key, sequence: Sequence, now: Millis) -> Trail {
        self.0.known.lock().trails.entry(key).or_insert_with(|| Trail { used: now, ..Trail::before(sequence) }).clone()
    }

    pub fn keep(&self, trails: HashMap<Key, Trail>) {
        self.0.known.lock().trails.extend(trails);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.known.lock().busy.retain(|id| !self.1.contains(id));
        self.0.released.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_taken_once_and_in_order() {
        let batch = |epoch, first| Sequence { producer: 1, epoch, first, next: first + 10 };
        let mut trail = Trail::before(batch(1, 0));
        for first in (0..70).step_by(10) {
            assert_eq!(trail.admit(batch(1, first), 0), Ok(None));
            trail.place(batch(1, first), 1000 + first as u64);
        }
        let mut admit = |epoch, first| trail.admit(batch(epoch, first), 0).map_err(|refusal| refusal.0);
        assert_eq!([admit(1, 20), admit(1, 60)], [Ok(Some(1020)), Ok(Some(1060))]);
        assert_eq!([admit(1, 10), admit(1, 80), admit(2, 70)], [Err(Code::OutOfOrderSequenceNumber); 3]);
        assert_eq!(admit(0, 70), Err(Code::InvalidProducerEpoch));
        assert_eq!([admit(2, 0), admit(2, 0)], [Ok(None), Ok(Some(-1))]);
    }
}
