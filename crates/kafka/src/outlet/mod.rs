//! Writing records in order, and knowing of each whether a broker has it.
//!
//! Records go out in waves, and each wave is waited for. If a broker finds one too large, the producer is made anew
//! with smaller batches, until the record that is meant goes alone and is refused alone. That aborts an open
//! transaction, so its records are kept, and are sent again.

mod receipts;
mod records;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use millrace_net::kafka::Cluster;
use millrace_runtime::stage::Failure;
use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

pub use self::receipts::{Receipts, Sender, sender};
pub use self::records::{Draft, Fate, Records};
use crate::client::{self, Observer, PATIENCE, await_partitions, count_partitions};
use crate::offsets::list;
use crate::properties::{Side, against_transactions};

const TRANSACTION_TIME: Duration = Duration::from_secs(30);
const WAVE_RECORDS_MAX: usize = 50_000;
const WAVE_BYTES_MAX: usize = 4 << 20;
/// How long an answer about a topic is believed, if it was a refusal.
const REFUSAL_TIME: Duration = Duration::from_secs(10);
const TOPICS_MAX: usize = 4096;

/// The cluster has no transactions, or does not allow them.
#[derive(Debug)]
pub struct NoTransactions(String);

impl std::fmt::Display for NoTransactions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}; with `transactions: false` it is written at least once", self.0)
    }
}

impl std::error::Error for NoTransactions {}

pub struct Outlet {
    config: ClientConfig,
    producer: Sender,
    /// With transactions: a consumer in the group of their id, whose offset carries the marker.
    marker: Option<Observer>,
    in_transaction: bool,
    /// Idempotence is on only because nothing spoke against it.
    may_give_up_idempotence: bool,
    pub records: Records,
    /// All records before this one are acknowledged or refused.
    pub settled: usize,
    /// By partition, the offset after the last record that was written there.
    pub ends: BTreeMap<u32, u64>,
    batch_bytes: usize,
    /// It starts small, so that a broker's limit is met by one batch and not by several at once.
    wave_bytes: usize,
    /// The records at which a wave must begin. They close in on one that the broker finds invalid.
    cuts: BTreeSet<usize>,
    partitions: HashMap<String, (Option<u32>, Instant)>,
    /// The last record that was too large: its topic, its size, and when.
    too_large: Option<(String, usize, Instant)>,
}

fn connect(config: &ClientConfig) -> Result<Sender, Failure> {
    let producer = sender(config)?;
    let explain = |what, error| producer.context().watch.explain(what, &error);
    if producer.client().fetch_cluster_id(PATIENCE / 5).is_none() {
        producer.client().fetch_metadata(None, PATIENCE).map_err(|error| explain("reach", error))?;
    }
    if config.get("transactional.id").is_some() {
        producer.init_transactions(TRANSACTION_TIME).map_err(|error| {
            let code = if let KafkaError::Transaction(error) = &error { error.code() } else { Code::Unknown };
            let failure = explain("begin transactions in", error);
            match code {
                Code::TransactionalIdAuthorizationFailed | Code::UnsupportedFeature => {
                    NoTransactions(failure.to_string()).into()
                }
                _ => failure,
            }
        })?;
    }
    Ok(producer)
}

/// Ends a wave's lingering. One that leaves in pieces has the client spin until the first piece is answered.
#[expect(unsafe_code, reason = "the safe `flush` polls in steps of 100 ms; docs/performance.md has the gain")]
pub fn hurry(producer: &ThreadedProducer<Receipts>) {
    // SAFETY: the handle is the producer's own, which outlives the call, and any thread may call this function.
    unsafe { rdkafka::bindings::rd_kafka_flush(producer.client().native_ptr(), 100) };
}

/// Adds a group's offsets to the open transaction.
///
/// If librdkafka has no broker at hand when it looks for the group's coordinator, it may never look again, and never
/// return. So it is called on a thread that can be left behind, and after a timeout the producer is of no more use.
pub fn add_offsets(
    producer: &Sender,
    offsets: &TopicPartitionList,
    group: &Arc<ConsumerGroupMetadata>,
    time: Duration,
) -> Result<(), KafkaError> {
    let (producer, offsets, group, (done, result)) =
        (producer.clone(), offsets.clone(), group.clone(), sync_channel(1));
    let add = move || {
        let added = producer.send_offsets_to_transaction(&offsets, &group, time);
        drop(producer);
        done.send(added).ok();
    };
    let added = std::thread::Builder::new()
        .name("offsets".to_owned())
        .spawn(add)
        .ok()
        .and_then(|_| result.recv_timeout(time + PATIENCE / 5).ok());
    added.unwrap_or(Err(KafkaError::Global(Code::OperationTimedOut)))
}

impl Outlet {
    /// With an id for transactions, this ends whatever an earlier writer with that id left open.
    pub fn open(cluster: &Cluster, transactional_id: Option<&str>) -> Result<Self, Failure> {
        let defaults = [
            ("linger.ms", "100"),
            ("max.in.flight.requests.per.connection", "1"),
            ("message.max.bytes", "83886080"),
            ("partitioner", "murmur2_random"),
        ];
        let mut config = client::config(cluster, Side::Producer, &defaults)?;
        let number = |name: &str| config.get(name).and_then(|value| value.parse::<i64>().ok());
        let (batch_bytes, asked) =
            (number("batch.size").unwrap_or(1_000_000) as usize, config.get("enable.idempotence"));
        let fits = against_transactions(cluster).is_none();
        let (is_idempotent, may_give_up_idempotence) =
            (asked.map_or(fits, |asked| asked == "true"), asked.is_none() && fits);
        if config.get("delivery.timeout.ms").or(config.get("message.timeout.ms")).is_none() {
            let millis = number("transaction.timeout.ms").unwrap_or(60_000);
            config.set("delivery.timeout.ms", millis.to_string());
        }
        // A transaction cannot outlast its own timeout. The runtime goes on trying for as long as it takes.
        let number = |config: &ClientConfig, name: &str| config.get(name).and_then(|value| value.parse::<i64>().ok());
        let longest = number(&config, "transaction.timeout.ms").unwrap_or(60_000);
        for name in ["delivery.timeout.ms", "message.timeout.ms"].into_iter().filter(|_| transactional_id.is_some()) {
            number(&config, name).map(|millis| config.set(name, millis.min(longest).to_string()));
        }
        match transactional_id {
            Some(id) => config.set("transactional.id", id),
            None => config
                .set("enable.idempotence", is_idempotent.to_string())
                .set("enable.gapless.guarantee", is_idempotent.to_string()),
        };
        let marker = |id| {
            let mut config = client::config(cluster, Side::Producer, &[])?;
            client::observer(config.set("group.id", id).set("enable.auto.commit", "false"))
        };
        Ok(Self {
            producer: connect(&config)?,
            config,
            marker: transactional_id.map(marker).transpose()?,
            in_transaction: false,
            may_give_up_idempotence: may_give_up_idempotence && transactional_id.is_none(),
            records: Records::default(),
            settled: 0,
            ends: BTreeMap::new(),
            batch_bytes,
            wave_bytes: 4 << 10,
            cuts: BTreeSet::new(),
            partitions: HashMap::new(),
            too_large: None,
        })
    }

    pub fn has_transactions(&self) -> bool {
        self.marker.is_some()
    }

    fn explain(&self, what: &str, error: &KafkaError) -> Failure {
        self.producer.context().watch.explain(what, error)
    }

    /// How many partitions a topic has, or `None` if it neither exists nor is created on demand. An answer with
    /// fewer than `wanted` is believed only for a while.
    pub fn partitions(&mut self, topic: &str, wanted: u32) -> Result<Option<u32>, Failure> {
        let is_fresh = |(count, at): &&(Option<u32>, Instant)| *count >= Some(wanted) || at.elapsed() < REFUSAL_TIME;
        if let Some((count, _)) = self.partitions.get(topic).filter(is_fresh) {
            return Ok(*count);
        }
        let may_come =
            !self.partitions.contains_key(topic) && self.config.get("allow.auto.create.topics") != Some("false");
        let count = if may_come { await_partitions } else { count_partitions }(self.producer.client(), topic)
            .map_err(|error| self.explain(&format!("look up topic `{topic}` in"), &error))?;
        if self.partitions.len() >= TOPICS_MAX {
            self.partitions.clear();
        }
        self.partitions.insert(topic.to_owned(), (count, Instant::now()));
        Ok(count)
    }

    /// Sends what was added. It stops after a record that is refused, and returns its index and the reason.
    pub fn send(&mut self) -> Result<Option<(usize, String)>, Failure> {
        loop {
            let unsent = self.records.list[self.settled..].iter().position(|record| record.fate == Fate::Unsent);
            self.settled = unsent.map_or(self.records.list.len(), |after| self.settled + after);
            let Some(size) = self.records.list.get(self.settled).map(|record| record.size) else { return Ok(None) };
            let first = self.settled;
            let refusal =
                if self.is_known_too_large(first) { Some(Code::MessageSizeTooLarge) } else { self.send_wave()? };
            if let Some(code) = refusal {
                self.records.list[first].fate = Fate::Refused;
                let topic = self.records.topic(first);
                let why = match code {
                    Code::MessageSizeTooLarge => {
                        format!("its record of {size} bytes is larger than Kafka takes for topic `{topic}`")
                    }
                    Code::InvalidTimestamp => format!("Kafka refuses its time for topic `{topic}`"),
                    _ => format!("Kafka finds its record invalid for topic `{topic}`; a compacted topic needs a key"),
                };
                return Ok(Some((first, why)));
            }
        }
    }

    fn is_known_too_large(&self, index: usize) -> bool {
        self.too_large.as_ref().is_some_and(|(topic, size, at)| {
            self.records.list[index].size >= *size && topic == self.records.topic(index) && at.elapsed() < REFUSAL_TIME
        })
    }

    /// Returns why the first unsent record is refused, if it is.
    fn send_wave(&mut self) -> Result<Option<Code>, Failure> {
        if self.has_transactions() && !std::mem::replace(&mut self.in_transaction, true) {
            self.producer.begin_transaction().map_err(|error| self.explain("begin a transaction in", &error))?;
        }
        let (first, mut count, mut bytes) = (self.settled, 0, 0);
        for (index, record) in self.records.list.iter().enumerate().skip(first) {
            let goes_alone = record.size > self.batch_bytes || self.is_known_too_large(index);
            if count > 0
                && (goes_alone
                    || bytes + record.size > self.wave_bytes
                    || count == WAVE_RECORDS_MAX
                    || self.cuts.contains(&index))
            {
                break;
            } else if record.fate != Fate::Unsent {
                continue;
            }
            match self.producer.send(self.records.for_client(index)) {
                Ok(()) => (count, bytes) = (count + 1, bytes + record.size),
                // The answers say why, or else the next wave meets it again.
                Err(_) if count > 0 => break,
                Err((KafkaError::MessageProduction(Code::MessageSizeTooLarge), _)) => {
                    return Ok(Some(Code::MessageSizeTooLarge));
                }
                Err((error, _)) => return self.recover(first, &error).map(|()| None),
            }
            if goes_alone {
                break;
            }
        }
        hurry(&self.producer);
        let heard = self.producer.context().take(count);
        heard.acknowledged.iter().for_each(|(index, _)| self.records.list[*index].fate = Fate::Acknowledged);
        self.ends.extend(heard.ends);
        if heard.acknowledged.len() == count {
            self.wave_bytes = self.wave_bytes.max(2 * bytes).min(WAVE_BYTES_MAX);
            return Ok(None);
        }
        let is_about_size = |code: &Code| matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge);
        let oversized = heard.failed.iter().filter(|(_, code)| is_about_size(code));
        let oversized: usize = oversized.map(|(index, _)| self.records.list[*index].size).sum();
        let invalid =
            heard.failed.iter().find(|(_, code)| matches!(code, Code::InvalidRecord | Code::InvalidTimestamp));
        if let Some((index, code)) = invalid {
            // A new broker names the record, and an old one only its batch.
            self.cuts.extend([first, *index, index + 1, first + count.div_ceil(2), first + count]);
            return self.reconnect().map(|()| (count == 1).then_some(*code));
        } else if oversized == 0 {
            let is_cause = |(_, code): &&(usize, Code)| !matches!(code, Code::PurgeQueue | Code::PurgeInflight);
            let (index, code) = *heard.failed.iter().find(is_cause).unwrap_or(&(first, Code::AllBrokersDown));
            return self.recover(index, &KafkaError::MessageProduction(code)).map(|()| None);
        } else if count > 1 {
            self.batch_bytes = (self.batch_bytes.min(oversized) / 2).max(1);
            self.config.set("batch.size", self.batch_bytes.to_string());
        } else if ["compression.type", "compression.codec"].iter().all(|name| self.config.get(name).is_none()) {
            self.too_large = Some((self.records.topic(first).to_owned(), oversized, Instant::now()));
        }
        self.reconnect()?;
        Ok((count == 1).then_some(Code::MessageSizeTooLarge))
    }

    /// Goes on without idempotence where that is what the cluster refuses, as an old one does. All else is a failure.
    fn recover(&mut self, index: usize, error: &KafkaError) -> Result<(), Failure> {
        let fatal = self.producer.client().fatal_error();
        let is_refused = matches!(fatal, Some((Code::ClusterAuthorizationFailed | Code::UnsupportedFeature, _)));
        if is_refused && std::mem::take(&mut self.may_give_up_idempotence) {
            self.config.set("enable.idempotence", "false").set("enable.gapless.guarantee", "false");
            return self.reconnect();
        }
        let is_vague = matches!(error.rdkafka_error_code(), Some(Code::Fatal | Code::AllBrokersDown));
        let error = fatal.filter(|_| is_vague).map_or(error.clone(), |(code, _)| KafkaError::Global(code));
        Err(self.explain(&format!("write topic `{}` in", self.records.topic(index)), &error))
    }

    fn reconnect(&mut self) -> Result<(), Failure> {
        if std::mem::take(&mut self.in_transaction) {
            self.settled = 0;
            let sent = self.records.list.iter_mut().filter(|record| record.fate == Fate::Acknowledged);
            sent.for_each(|record| record.fate = Fate::Unsent);
        }
        self.producer = connect(&self.config)?;
        Ok(())
    }

    /// Forgets the records. With transactions, that is for after [`Self::commit`].
    pub fn clear(&mut self) {
        self.records.clear();
        self.cuts.clear();
        self.settled = 0;
    }

    /// Commits what was sent, together with a marker: a number and a short text. They lie where a consumer group
    /// would have its offset in the first partition of `anchor`.
    pub fn commit(&mut self, anchor: &str, (number, text): (u64, &str)) -> Result<(), Failure> {
        if let Some(group) = self.marker.as_ref().and_then(Consumer::group_metadata) {
            let commit = || {
                if !self.in_transaction {
                    self.producer.begin_transaction()?;
                }
                let offsets = list([(anchor, 0, Offset::Offset(number as i64))])?;
                offsets.elements().iter_mut().for_each(|entry| entry.set_metadata(text));
                add_offsets(&self.producer, &offsets, &Arc::new(group), TRANSACTION_TIME)?;
                self.producer.commit_transaction(TRANSACTION_TIME)
            };
            commit().map_err(|error| self.explain("commit a transaction in", &error))?;
        }
        self.in_transaction = false;
        self.clear();
        Ok(())
    }

    /// The marker of the last transaction that was committed.
    pub fn marker(&self, anchor: &str) -> Result<Option<(u64, String)>, Failure> {
        let Some(consumer) = &self.marker else { return Ok(None) };
        let read = || {
            let found = consumer.committed_offsets(list([(anchor, 0, Offset::Invalid)])?, TRANSACTION_TIME)?;
            let Some(entry) = found.find_partition(anchor, 0) else { return Ok(None) };
            entry.error()?;
            Ok(crate::offsets::number(entry.offset()).map(|number| (number, entry.metadata().to_owned())))
        };
        read().map_err(|error| self.explain("read the last position from", &error))
    }
}
