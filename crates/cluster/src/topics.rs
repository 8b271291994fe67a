//! Making topics in Kafka, and asking where their partitions begin and end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_kafka::parts::{self, Observer, PATIENCE, Remote, Watch};
use millrace_model::{DEAD, digest};
use millrace_runtime::stage::Failure;
use millrace_topics::{PartitionReport, RemoteOptions, Retention, TopicConfig};
use rdkafka::Offset;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigResource, ConfigSource, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::options::Settings;

/// Each task's keys and values.
pub const STATE: &str = "_state";
pub const BOARD: &str = "_board";
/// Of the topic of state, and of a topic whose reader's state is divided among them.
const STATE_PARTITIONS: u32 = 8;
const KEYED_PARTITIONS: u32 = 4;
const DAY: i64 = 86_400_000;
/// Kafka's client does not tell a topic's id. So a random number is kept in this setting, which does nothing in a topic
/// that is not compacted, and which is made and deleted together with the topic.
const INCARNATION: &str = "max.compaction.lag.ms";
const RECORD_MAX: &str = "max.message.bytes";
const RETENTION: &str = "retention.ms";
/// A producer's batch must fit.
const RECORD_MAX_LEAST: usize = 1_000_000;

/// A topic as it should be.
pub struct Shape {
    partitions: u32,
    /// Whether it gets more partitions if it has fewer.
    grows: bool,
    /// For a new topic.
    settings: BTreeMap<&'static str, String>,
    /// Only a retention that is asked for replaces that of a topic which is there.
    retention: Option<String>,
}

impl Shape {
    /// `inherited` is how many partitions the topics have that its rows are made from.
    pub fn of(name: &str, config: &TopicConfig, inherited: u32) -> Self {
        let asked = if let Some(Retention::For(span)) = config.retention { Some(span.millis()) } else { None };
        let settings = [
            ("cleanup.policy", "delete".to_owned()),
            (RETENTION, asked.unwrap_or(if name == DEAD { 30 * DAY } else { 7 * DAY }).to_string()),
            (RECORD_MAX, (80 << 20).to_string()),
            (INCARNATION, fastrand::i64(1 << 50..1 << 62).to_string()),
        ];
        Self {
            partitions: config.partitions.unwrap_or(if config.is_keyed { KEYED_PARTITIONS } else { inherited }),
            grows: !config.is_keyed,
            settings: settings.into(),
            retention: asked.filter(|_| !config.is_internal).map(|millis| millis.to_string()),
        }
    }

    /// For [`STATE`] or [`BOARD`]. Their segments are small, since the open one is read whole and never compacted.
    pub fn compacted(name: &str) -> Self {
        let settings = [
            ("cleanup.policy", "compact"),
            ("segment.bytes", "16777216"),
            ("segment.ms", "600000"),
            ("min.cleanable.dirty.ratio", "0.1"),
            (RECORD_MAX, "8388608"),
        ];
        let settings = settings.into_iter().map(|(name, value)| (name, value.to_owned())).collect();
        Self { partitions: if name == STATE { STATE_PARTITIONS } else { 1 }, grows: false, settings, retention: None }
    }
}

/// A topic as it is.
pub struct Topic {
    /// Kafka's.
    pub name: String,
    pub incarnation: u64,
    pub partitions: u32,
    /// The largest record that it takes.
    pub record_max: usize,
    pub remote: Remote,
}

pub struct Admin {
    settings: Arc<Settings>,
    client: AdminClient<Watch>,
    observer: Observer,
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(2 * PATIENCE)).operation_timeout(Some(PATIENCE))
}

impl Admin {
    pub fn new(settings: &Arc<Settings>) -> Result<Self, Failure> {
        let config = settings.consumer("_observer")?;
        let mut own = settings.producer()?;
        own.set("allow.auto.create.topics", "false").set("enable.idempotence", "false");
        Ok(Self {
            settings: settings.clone(),
            client: own.create_with_context(Watch::new(&own))?,
            observer: parts::observer(&config)?,
        })
    }

    fn explain(&self, what: &str, error: &KafkaError) -> Failure {
        while self.observer.poll(Duration::from_millis(5)).is_some() {}
        self.observer.context().explain(what, error)
    }

    /// Waits for a request about one thing. `harmless` is the refusal of what is done already.
    fn run<T>(
        &self,
        what: &str,
        harmless: Code,
        request: impl Future<Output = Result<Vec<Result<T, (T, Code)>>, KafkaError>>,
    ) -> Result<(), Failure> {
        let answers = millrace_net::runtime()?.block_on(request).map_err(|error| self.explain(what, &error))?;
        let refusal = answers.into_iter().find_map(Result::err).map(|(_, code)| code).filter(|code| *code != harmless);
        refusal.map_or(Ok(()), |code| Err(self.explain(what, &KafkaError::AdminOp(code))))
    }

    fn create(&self, name: &str, shape: &Shape) -> Result<(), Failure> {
        let replication = self.settings.replication.map_or(-1, i32::from);
        let mut topic = NewTopic::new(name, shape.partitions as i32, TopicReplication::Fixed(replication));
        topic.config.extend(shape.settings.iter().map(|(name, value)| (*name, &**value)));
        topic.config.extend((replication >= 3).then_some(("min.insync.replicas", "2")));
        self.run(
            &format!("create topic `{name}` in"),
            Code::TopicAlreadyExists,
            self.client.create_topics([&topic], &options()),
        )
    }

    /// Its partitions and its settings, if it has at least so many of those.
    fn describe(&self, name: &str, least: u32) -> Result<Option<(u32, ConfigResource)>, Failure> {
        let explain = |error| self.explain(&format!("look up topic `{name}` in"), &error);
        let found = parts::count_partitions(self.observer.client(), name).map_err(explain)?;
        let Some(count) = found.filter(|count| *count >= least) else { return Ok(None) };
        let which = ResourceSpecifier::Topic(name);
        let request = self.client.describe_configs([&which], &options());
        let answer = millrace_net::runtime()?.block_on(request).map_err(explain)?.pop().and_then(Result::ok);
        Ok(answer.filter(|found| !found.entries.is_empty()).map(|found| (count, found)))
    }

    /// Not every broker knows of a change at once.
    fn await_change(&self, name: &str, least: u32) -> Result<(u32, ConfigResource), Failure> {
        for _ in 0..100 {
            match self.describe(name, least)? {
                Some(found) => return Ok(found),
                None => std::thread::sleep(Duration::from_millis(50)),
            }
        }
        Err(format!("Kafka does not show the settings of topic `{name}`; that needs the right DescribeConfigs").into())
    }

    fn set_retention(&self, name: &str, found: &ConfigResource, millis: &str) -> Result<(), Failure> {
        // This request replaces all of a topic's own settings.
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(name));
        let own = found.entries.iter().filter(|entry| entry.source == ConfigSource::DynamicTopic);
        change.entries.extend(own.filter_map(|entry| Some((&*entry.name, entry.value.as_deref()?))));
        change.entries.insert(RETENTION, millis);
        let what = format!("set the retention of topic `{name}` in");
        self.run(&what, Code::NoError, self.client.alter_configs([&change], &options()))
    }

    /// Creates a topic, or brings it in line.
    pub fn ensure(&self, own: &str, shape: &Shape) -> Result<Topic, Failure> {
        let name = self.settings.theirs(own);
        let (mut partitions, found) = match self.describe(&name, 1)? {
            Some(found) => found,
            None => self.create(&name, shape).and_then(|()| self.await_change(&name, 1))?,
        };
        if shape.grows && partitions < shape.partitions {
            let more = NewPartitions::new(&name, shape.partitions as usize);
            let request = self.client.create_partitions([&more], &options());
            self.run(&format!("add partitions to topic `{name}` in"), Code::InvalidPartitions, request)?;
            partitions = self.await_change(&name, shape.partitions)?.0;
        }
        let setting = |name: &str| found.get(name).and_then(|entry| entry.value.as_deref()).unwrap_or_default();
        let (record_max, policy) =
            (setting(RECORD_MAX).parse().unwrap_or(RECORD_MAX_LEAST), &shape.settings["cleanup.policy"]);
        if setting("cleanup.policy") != policy {
            return Err(format!("Kafka's topic `{name}` needs `cleanup.policy={policy}`, or it would lose data").into());
        } else if record_max < RECORD_MAX_LEAST {
            return Err(format!("Kafka's topic `{name}` needs a `{RECORD_MAX}` of at least {RECORD_MAX_LEAST}").into());
        }
        if let Some(millis) = shape.retention.as_ref().filter(|millis| *millis != setting(RETENTION)) {
            self.set_retention(&name, &found, millis)?;
        }
        let incarnation = digest(format!("{name} {}", setting(INCARNATION)));
        let (topic, group) = (Some(name.clone()), Some(self.settings.theirs("_observer")));
        let remote = RemoteOptions { topic, group, ..RemoteOptions::default() };
        let config = TopicConfig { kafka: Some(self.settings.kafka.clone()), remote, ..TopicConfig::default() };
        Ok(Topic { remote: Remote::new(own, incarnation, config), name, incarnation, partitions, record_max })
    }

    /// A new topic is listed before its leaders know of it, so this tries for a while.
    pub fn first_bounds(&self, topic: &Topic) -> Result<Vec<PartitionReport>, Failure> {
        for _ in 0..50 {
            match self.bounds(topic) {
                Err(_) if self.observer.client().fetch_metadata(Some(&topic.name), PATIENCE).is_ok() => {
                    std::thread::sleep(Duration::from_millis(100))
                }
                found => return found,
            }
        }
        self.bounds(topic)
    }

    pub fn bounds(&self, topic: &Topic) -> Result<Vec<PartitionReport>, Failure> {
        while self.observer.poll(Duration::ZERO).is_some() {}
        let found = parts::bounds(&self.observer, &topic.name, topic.partitions);
        let found = found.map_err(|error| self.explain(&format!("reach topic `{}` in", topic.name), &error))?;
        Ok(found.iter().map(|stand| PartitionReport { start: stand.start, end: stand.end }).collect())
    }

    pub fn delete_topic(&self, own: &str) -> Result<(), Failure> {
        let name = self.settings.theirs(own);
        self.run(
            &format!("delete topic `{name}` in"),
            Code::UnknownTopicOrPartition,
            self.client.delete_topics(&[&name], &options()),
        )
    }

    pub fn delete_group(&self, stage: &str) -> Result<(), Failure> {
        let name = self.settings.theirs(stage);
        self.run(
            &format!("delete group `{name}` in"),
            Code::GroupIdNotFound,
            self.client.delete_groups(&[&name], &options()),
        )
    }
}

/// Offsets for a group, each with a text beside it.
pub fn offsets<'a>(
    all: impl IntoIterator<Item = (&'a str, u32, u64, &'a str)>,
) -> Result<rdkafka::TopicPartitionList, KafkaError> {
    let mut list = rdkafka::TopicPartitionList::new();
    for (topic, partition, offset, text) in all {
        let mut entry = list.add_partition(topic, partition as i32);
        entry.set_offset(Offset::Offset(offset as i64))?;
        entry.set_metadata(text);
    }
    Ok(list)
}

/// By topic and partition, an offset and the text beside it.
pub type Committed = BTreeMap<(String, u32), (u64, String)>;

/// What a consumer's group has committed in these partitions.
pub fn committed<'a, C: rdkafka::consumer::ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partitions: impl IntoIterator<Item = (&'a str, u32)>,
) -> Result<Committed, KafkaError> {
    let asked = parts::list(partitions.into_iter().map(|(topic, partition)| (topic, partition, Offset::Invalid)))?;
    let mut all = Committed::new();
    if asked.count() > 0 {
        for entry in consumer.committed_offsets(asked, 3 * PATIENCE)?.elements() {
            entry.error()?;
            let found = parts::number(entry.offset()).map(|offset| (offset, entry.metadata().to_owned()));
            all.extend(found.map(|found| ((entry.topic().to_owned(), entry.partition() as u32), found)));
        }
    }
    Ok(all)
}
