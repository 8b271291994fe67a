//! Where a topic's partitions begin and end, and where a group stands in them.

use millrace_model::options::Start;
use millrace_net::kafka::Cluster;
use millrace_runtime::stage::Failure;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use crate::client::{PATIENCE, consumer_config, observer};
use crate::zookeeper;

/// An offset that is stored both in the data folder and, a little later, in Kafka. The folder's counts only while
/// Kafka's has the same token. Otherwise another member has read on, or a person has moved the group.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// 0 for an offset that someone else has committed.
    pub token: u64,
    pub offset: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Stand {
    pub start: u64,
    pub end: u64,
    pub committed: Position,
}

/// A consumer group, and where it begins in a topic in which it has no offsets.
#[derive(Clone)]
pub struct Group {
    pub cluster: Cluster,
    pub id: String,
    pub start: Start,
    /// The group that it takes over from.
    pub former: Option<String>,
}

pub fn list<'a>(offsets: impl IntoIterator<Item = (&'a str, u32, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, partition, offset) in offsets {
        list.add_partition(topic, partition as i32).set_offset(offset)?;
    }
    Ok(list)
}

pub fn commit<'a, C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    positions: impl IntoIterator<Item = (&'a str, u32, Position)>,
) -> KafkaResult<()> {
    let mut list = TopicPartitionList::new();
    for (topic, partition, Position { token, offset }) in positions {
        let mut entry = list.add_partition(topic, partition as i32);
        entry.set_offset(Offset::Offset(offset as i64))?;
        entry.set_metadata(format!("millrace {token:x}"));
    }
    if list.count() == 0 { Ok(()) } else { consumer.commit(&list, CommitMode::Sync) }
}

pub fn number(offset: Offset) -> Option<u64> {
    offset.to_raw()?.try_into().ok()
}

fn each(topic: &str, partitions: u32, offset: Offset) -> KafkaResult<TopicPartitionList> {
    list((0..partitions).map(|partition| (topic, partition, offset)))
}

/// Each partition's first offset and its end.
pub fn bounds<C: ConsumerContext>(consumer: &BaseConsumer<C>, topic: &str, partitions: u32) -> KafkaResult<Vec<Stand>> {
    let ask = |offset| consumer.offsets_for_times(each(topic, partitions, offset)?, PATIENCE);
    let (starts, ends) = (ask(Offset::Beginning)?, ask(Offset::End)?);
    let stand = |partition: u32| {
        let [start, end] = [&starts, &ends].map(|list| {
            let entry = list.find_partition(topic, partition as i32).ok_or(KafkaError::NoMessageReceived)?;
            entry.error().and(number(entry.offset()).ok_or(KafkaError::NoMessageReceived))
        });
        Ok(Stand { start: start?, end: end?, ..Stand::default() })
    };
    (0..partitions).map(stand).collect()
}

fn committed<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    topic: &str,
    partitions: u32,
) -> KafkaResult<Vec<Option<Position>>> {
    let found = consumer.committed_offsets(each(topic, partitions, Offset::Invalid)?, PATIENCE)?;
    let position = |partition: u32| {
        let Some(entry) = found.find_partition(topic, partition as i32) else { return Ok(None) };
        entry.error()?;
        let token = || u64::from_str_radix(entry.metadata().strip_prefix("millrace ")?, 16).ok();
        Ok(number(entry.offset()).map(|offset| Position { token: token().unwrap_or(0), offset }))
    };
    (0..partitions).map(position).collect()
}

impl Group {
    /// Where it stands in each partition. In a topic that is new to it, its beginning is committed at once, so that
    /// what arrives from now on cannot be skipped. A partition that was added since is read whole.
    pub fn stands<C: ConsumerContext>(
        &self,
        consumer: &BaseConsumer<C>,
        (topic, partitions): (&str, u32),
        start: Start,
        explain: impl Fn(KafkaError) -> Failure,
    ) -> Result<Vec<Stand>, Failure> {
        let mut found = committed(consumer, topic, partitions).map_err(&explain)?;
        let is_new = found.iter().all(Option::is_none);
        if let Some(former) = self.former.as_ref().filter(|_| is_new) {
            let former = observer(&consumer_config(&self.cluster, former)?)?;
            found = committed(&former, topic, partitions).map_err(&explain)?;
        }
        if let Some(ensemble) = self.cluster.zookeeper.as_ref().filter(|_| found.iter().all(Option::is_none)) {
            for (partition, offset) in zookeeper::offsets(ensemble, &self.id, topic)? {
                found.get_mut(partition).into_iter().for_each(|slot| *slot = Some(Position { token: 0, offset }));
            }
        }
        let at_end = start == Start::Latest && found.iter().all(Option::is_none);
        let mut stands = bounds(consumer, topic, partitions).map_err(&explain)?;
        for (stand, found) in stands.iter_mut().zip(found) {
            stand.committed =
                found.unwrap_or(Position { token: 0, offset: if at_end { stand.end } else { stand.start } });
        }
        if is_new {
            let positions = stands.iter().zip(0..).map(|(stand, partition)| (topic, partition, stand.committed));
            // While the group has other members it is theirs to do.
            commit(consumer, positions).ok();
        }
        Ok(stands)
    }
}
