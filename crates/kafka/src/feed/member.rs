//! Taking and giving up partitions as the group asks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_model::options::Start;
use millrace_runtime::stage::Failure;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::Shared;
use super::slots::{Key, Slot};
use crate::client::{self, Watch, await_partitions};
use crate::decode::{Chunk, Content, Decoder};
use crate::offsets::{self, Group, Position, Stand};

/// How long the group is kept waiting for work in flight.
const HANDOVER_TIME: Duration = Duration::from_secs(20);

pub struct Member {
    pub watch: Watch,
    pub group: Group,
    pub shared: Arc<Shared>,
    pub decoder: Mutex<Decoder>,
    /// The topics that there were when it first looked. A later one is read whole, whatever `start` says.
    pub first_topics: Mutex<Option<Vec<String>>>,
}

fn keys(list: &TopicPartitionList) -> Vec<Key> {
    list.elements().iter().map(|entry| (entry.topic().into(), entry.partition() as u32)).collect()
}

impl Member {
    pub fn hand_on(&self, chunk: Option<Chunk>) {
        chunk.into_iter().for_each(|chunk| self.shared.slots.lock().add(chunk));
    }

    fn stands(&self, consumer: &BaseConsumer<Self>, topic: &str) -> Result<Vec<Stand>, Failure> {
        let explain = |error| self.watch.explain(&format!("find the offsets of topic `{topic}` in"), &error);
        let partitions = await_partitions(consumer.client(), topic).map_err(explain)?.unwrap_or(0);
        let is_first = self.first_topics.lock().iter().flatten().any(|first| first == topic);
        let start = if is_first { self.group.start } else { Start::Earliest };
        let mut stands = self.group.stands(consumer, (topic, partitions), start, explain)?;
        // Beyond the end lies a group that has read uncommitted records, or one whose topic began again.
        if stands.iter().any(|stand| stand.committed.offset > stand.end) {
            let mut config = client::consumer_config(&self.group.cluster, &self.group.id)?;
            let observer = client::observer(config.set("isolation.level", "read_uncommitted"))?;
            for (stand, all) in stands.iter_mut().zip(offsets::bounds(&observer, topic, partitions).map_err(explain)?) {
                if stand.committed.offset > all.end {
                    tracing::warn!(topic, "the group's offset lies beyond the end of a partition, which is read anew");
                    stand.committed = Position { token: 0, offset: stand.start };
                }
            }
        }
        Ok(stands)
    }

    /// Makes a slot for each partition, and sets the offset to fetch from.
    fn assign(&self, consumer: &BaseConsumer<Self>, list: &mut TopicPartitionList) -> Result<(), Failure> {
        let mut topics = BTreeMap::new();
        for key in keys(list) {
            if !topics.contains_key(&key.0) {
                topics.insert(key.0.clone(), self.stands(consumer, &key.0)?);
            }
            let stand = topics[&key.0].get(key.1 as usize).copied();
            let Stand { start, end, committed } =
                stand.ok_or("Kafka has assigned a partition that it does not list")?;
            let mut slots = self.shared.slots.lock();
            let position = match slots.stored.get(&(key.clone(), committed.token)) {
                Some(stored) => Position { offset: committed.offset.max(end.min(*stored)), ..committed },
                None => Position { token: fastrand::u64(1..), ..committed },
            };
            slots.stored.retain(|(own, _), _| *own != key);
            slots.remember(key.clone(), position);
            list.set_partition_offset(&key.0, key.1 as i32, Offset::Offset(start.max(position.offset) as i64))?;
            slots.assigned.insert(key.clone(), Slot::new(position, committed, end));
            if position.offset < start {
                let (topic, partition) = key;
                slots.add(Chunk {
                    had: Vec::new(),
                    topic,
                    partition,
                    first: position.offset,
                    next: start,
                    bytes: 0,
                    content: Content::Gone,
                });
            }
        }
        // A new token must be in Kafka before a position with it can be of use.
        self.commit(consumer).ok();
        Ok(())
    }

    /// Commits the positions that have moved, of the partitions that it still has.
    pub fn commit(&self, consumer: &BaseConsumer<Self>) -> KafkaResult<()> {
        let slots = self.shared.slots.lock();
        let moved = slots.assigned.iter().filter(|(_, slot)| slot.position != slot.committed);
        let moved: Vec<(Key, Position)> = moved.map(|(key, slot)| (key.clone(), slot.position)).collect();
        let is_ours = |key: &&Key| {
            !slots.is_leaving_group && slots.assigned.get(*key).is_some_and(|slot| slot.committed.token != 0)
        };
        let known = moved.iter().map(|(key, _)| key).filter(is_ours);
        let known = offsets::list(known.map(|(topic, partition)| (&**topic, *partition, Offset::Invalid)))?;
        drop(slots);
        // Kafka deletes a topic's offsets with it, and that is the only sign: the client reads on in a new one of its name.
        let known = if known.count() > 0 { consumer.committed_offsets(known, client::PATIENCE)? } else { known };
        if let Some(entry) =
            known.elements().iter().find(|entry| entry.error().is_ok() && entry.offset() == Offset::Invalid)
        {
            let mut slots = self.shared.slots.lock();
            slots.assigned.retain(|(topic, _), _| **topic != *entry.topic());
            slots.trouble = Some(format!("Kafka's topic `{}` was deleted, and is read anew", entry.topic()));
            return Ok(());
        }
        offsets::commit(consumer, moved.iter().map(|((topic, partition), at)| (&**topic, *partition, *at)))?;
        let mut slots = self.shared.slots.lock();
        moved
            .iter()
            .for_each(|(key, at)| slots.assigned.get_mut(key).into_iter().for_each(|slot| slot.committed = *at));
        Ok(())
    }

    fn revoke(&self, consumer: &BaseConsumer<Self>, leaving: &[Key]) {
        let (mut slots, deadline) = (self.shared.slots.lock(), Instant::now() + HANDOVER_TIME);
        slots.assigned.iter_mut().for_each(|(key, slot)| slot.is_leaving |= leaving.contains(key));
        slots.wake();
        while !slots.is_closing
            && slots.assigned.values().any(|slot| slot.is_leaving && slot.is_held())
            && !self.shared.changed.wait_until(&mut slots, deadline).timed_out()
        {}
        drop(slots);
        if !consumer.assignment_lost()
            && let Err(error) = self.commit(consumer)
        {
            tracing::warn!("{}; the next reader may repeat events", self.watch.explain("commit offsets in", &error));
        }
        let mut slots = self.shared.slots.lock();
        leaving.iter().for_each(|key| drop(slots.remove(key)));
        slots.has_joined = false;
    }
}

impl ClientContext for Member {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.watch.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.watch.error(error, reason);
    }
}

impl ConsumerContext for Member {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        self.hand_on(self.decoder.lock().finish());
        let is_cooperative = matches!(consumer.rebalance_protocol(), RebalanceProtocol::Cooperative);
        if event != RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            self.revoke(consumer, &keys(list));
            if is_cooperative { consumer.incremental_unassign(list) } else { consumer.unassign() }.ok();
            return;
        }
        let is_closing = self.shared.slots.lock().is_closing;
        let prepared = if is_closing { Ok(()) } else { self.assign(consumer, list) };
        // The client waits for this call whatever has gone wrong.
        let assigned = if is_cooperative { consumer.incremental_assign(list) } else { consumer.assign(list) };
        let mut slots = self.shared.slots.lock();
        match prepared.and(assigned.map_err(Into::into)) {
            Ok(()) => slots.has_joined = true,
            Err(failure) => slots.trouble = Some(failure.to_string()),
        }
        slots.wake();
    }
}
