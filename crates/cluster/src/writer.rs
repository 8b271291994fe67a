//! One transactional id's producer. Opening it fences whoever had that id, and after any error it is of no more use.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_kafka::parts::{self, Common, PATIENCE, Sender, TAG, Tag};
use millrace_model::{Batch, DEAD, Event, EventsBuilder};
use millrace_runtime::output::as_events;
use millrace_runtime::stage::Failure;
use millrace_topics::CommitError;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};

use crate::node::Node;
use crate::topics::Topic;

/// What a dead worker leaves open holds up the readers of those partitions for this long, unless its id is taken over.
const TRANSACTION_TIME: &str = "15000";
/// Long enough for Kafka to find a dead broker, and choose other leaders.
pub const FAILOVER: Duration = Duration::from_secs(30);
/// What a record's frame and headers may take beside its body.
const FRAME_BYTES: usize = 1024;
/// How much of an event that Kafka would refuse is kept in `_dead`.
const EXCERPT_BYTES: usize = 256 << 10;

/// By Kafka's name for a topic and by partition, the offset after the last record that was written there.
pub type Ends = BTreeMap<String, BTreeMap<u32, u64>>;

pub struct Writer {
    node: Arc<Node>,
    stage: String,
    producer: Sender,
    /// The topic and partition of each run of records in the open transaction.
    runs: Vec<(Arc<Topic>, u32)>,
    sent: usize,
    is_open: bool,
    /// Of committed transactions.
    pub ends: Ends,
    /// How many events or rows were too large, and have gone to `_dead`. For the owner to take.
    pub refused: u64,
}

impl Writer {
    pub const REFUSED: &str = "too large for their topic in Kafka, and set aside";

    pub fn open(node: &Arc<Node>, stage: &str, id: &str) -> Result<Self, Failure> {
        let mut config = node.settings.producer()?;
        let time = config.get("transaction.timeout.ms").unwrap_or(TRANSACTION_TIME).to_owned();
        config.set("transactional.id", node.settings.theirs(id)).set("transaction.timeout.ms", time);
        config.set("allow.auto.create.topics", "false");
        let producer = parts::sender(&config)?;
        let (node, stage, runs, ends) = (node.clone(), stage.to_owned(), Vec::new(), Ends::new());
        let writer = Self { node, stage, producer, runs, sent: 0, is_open: false, ends, refused: 0 };
        // Without a known broker, the client would look for its coordinator only after a pause.
        writer.producer.client().fetch_cluster_id(PATIENCE / 5);
        writer
            .retry(|| writer.producer.init_transactions(PATIENCE))
            .map_err(|error| writer.explain("begin transactions in", &error))?;
        Ok(writer)
    }

    fn retry(&self, call: impl Fn() -> Result<(), KafkaError>) -> Result<(), KafkaError> {
        let started = Instant::now();
        loop {
            match call() {
                Err(KafkaError::Transaction(error))
                    if error.is_retriable() && started.elapsed() < FAILOVER && !self.is_cut_off(started) => {}
                done => return done,
            }
        }
    }

    fn is_cut_off(&self, since: Instant) -> bool {
        self.producer.context().watch.was_down_since(since + PATIENCE / 2)
    }

    fn explain(&self, what: &str, error: &KafkaError) -> Failure {
        let own =
            if let KafkaError::Transaction(error) = error { Some(error.code()) } else { error.rdkafka_error_code() };
        let mut codes = own.into_iter().chain(self.producer.client().fatal_error().map(|(code, _)| code));
        match codes.any(|code| matches!(code, Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch)) {
            true => CommitError::Fenced.into(),
            false => self.producer.context().watch.explain(what, error),
        }
    }

    fn begin(&mut self) -> Result<(), Failure> {
        match std::mem::replace(&mut self.is_open, true) {
            true => Ok(()),
            false => self.producer.begin_transaction().map_err(|error| self.explain("begin a transaction in", &error)),
        }
    }

    /// A record for a run of its own, or for the last one if that goes to the same place.
    fn record<'a>(
        &mut self,
        topic: &'a Arc<Topic>,
        partition: u32,
    ) -> Result<BaseRecord<'a, [u8], [u8], usize>, Failure> {
        self.begin()?;
        if self.runs.last().is_none_or(|(last, at)| !Arc::ptr_eq(last, topic) || *at != partition) {
            self.runs.push((topic.clone(), partition));
        }
        Ok(BaseRecord::with_opaque_to(&topic.name, self.runs.len() - 1).partition(partition as i32))
    }

    fn send(&mut self, record: BaseRecord<'_, [u8], [u8], usize>) -> Result<(), Failure> {
        self.sent += 1;
        self.producer
            .send(record)
            .map_err(|(error, record)| self.explain(&format!("write topic `{}` in", record.topic), &error))
    }

    /// Sets a key of a compacted topic, or with `None` deletes it.
    pub fn put(&mut self, topic: &Arc<Topic>, partition: u32, key: &[u8], value: Option<&[u8]>) -> Result<(), Failure> {
        let record = self.record(topic, partition)?;
        self.send(BaseRecord { key: Some(key), payload: value, ..record })
    }

    /// Writes a batch in the `native` format, to the partition `route` modulo their number. `had` is as in [`Common`].
    pub fn write(&mut self, topic: &Arc<Topic>, route: u32, batch: &Batch, had: &[String]) -> Result<(), Failure> {
        let (kind, events) = parts::as_records(batch)?;
        let common = serde_json::to_string(&Common { had: had.to_vec(), ..Common::of(kind, events.shared()) })?;
        let (shared, mut tag) = (&events.shared().headers, String::new());
        let room = topic.record_max.saturating_sub(FRAME_BYTES + common.len());
        for (index, event) in events.iter().enumerate() {
            let headers = || shared.iter().map(|(name, value)| (&**name, &**value)).chain(event.own_headers());
            let size = headers().map(|(name, value)| name.len() + value.len() + 8).sum::<usize>() + event.body.len();
            if size + event.key.map_or(0, <[u8]>::len) > room {
                self.split_or_refuse((topic, route), batch, &event, had)?;
                continue;
            }
            tag.clear();
            write!(tag, "{}", Tag { index: index as u64, time: event.time, common: &common })?;
            let add = |all: OwnedHeaders, (key, value): (&str, &str)| all.insert(Header { key, value: Some(value) });
            let headers = headers().chain([(TAG, &*tag)]).fold(OwnedHeaders::new_with_capacity(shared.len() + 1), add);
            let record = self.record(topic, route % topic.partitions)?;
            self.send(BaseRecord { key: event.key, ..record.payload(event.body).headers(headers) })?;
        }
        Ok(())
    }

    /// `record` is the one of the batch's records that is too large.
    fn split_or_refuse(
        &mut self,
        (topic, route): (&Arc<Topic>, u32),
        batch: &Batch,
        record: &Event<'_>,
        had: &[String],
    ) -> Result<(), Failure> {
        if let (Batch::Rows(_), len @ 2..) = (batch, batch.items()) {
            let mut rest = batch.clone();
            return [rest.split_front(len / 2), rest].iter().try_for_each(|half| self.write(topic, route, half, had));
        }
        let row = matches!(batch, Batch::Rows(_)).then(|| as_events(batch));
        let body = row.iter().flat_map(|row| row.iter()).next().map_or(record.body, |row| row.body);
        let (size, most, name, stage) = (record.body.len(), topic.record_max, &topic.name, self.stage.clone());
        let why = format!(
            "with a body of {size} bytes it is larger than the {most} that Kafka takes for topic `{name}`; this is its start"
        );
        let mut letter = EventsBuilder::default();
        letter.push_full(
            &body[..body.len().min(EXCERPT_BYTES)],
            record.time,
            None,
            [("dead.stage", &*stage), ("dead.reason", &why)].into_iter(),
        );
        self.refused += 1;
        self.write(&self.node.topic(DEAD)?, 0, &Batch::Events(letter.finish(Arc::default())), &[])
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Commits what was written, together with a group's offsets.
    pub fn commit(
        &mut self,
        offsets: Option<(&TopicPartitionList, &Arc<ConsumerGroupMetadata>)>,
    ) -> Result<(), Failure> {
        self.begin()?;
        parts::hurry(&self.producer);
        let (sent, runs) = (std::mem::take(&mut self.sent), std::mem::take(&mut self.runs));
        let heard = self.producer.context().take(sent);
        if heard.acknowledged.len() < sent {
            let is_cause = |(_, code): &&(usize, Code)| !matches!(code, Code::PurgeQueue | Code::PurgeInflight);
            let (run, code) = *heard.failed.iter().find(is_cause).unwrap_or(&(0, Code::AllBrokersDown));
            return Err(
                self.explain(&format!("write topic `{}` in", runs[run].0.name), &KafkaError::MessageProduction(code))
            );
        }
        let add = |(offsets, group)| self.retry(|| parts::add_offsets(&self.producer, offsets, group, FAILOVER / 2));
        let committed =
            offsets.map_or(Ok(()), add).and_then(|()| self.retry(|| self.producer.commit_transaction(PATIENCE)));
        committed.map_err(|error| self.explain("commit a transaction in", &error))?;
        self.is_open = false;
        let mut ends = vec![0; runs.len()];
        heard.acknowledged.into_iter().for_each(|(run, end)| ends[run] = end.max(ends[run]));
        for ((topic, partition), end) in runs.into_iter().zip(ends) {
            self.ends.entry(topic.name.clone()).or_default().insert(partition, end);
        }
        Ok(())
    }
}
