//! One topic in Kafka, and what is known of it and of its groups without asking.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::options::{ShortOr, Start};
use millrace_net::kafka::Cluster;
use millrace_runtime::Labels;
use millrace_runtime::stage::Failure;
use millrace_topics::{GroupReport, Layout, PartitionReport, RemoteFormat, TopicConfig};
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;

use crate::Whether;
use crate::client::{self, PATIENCE, Watch, await_partitions, count_partitions};
use crate::decode::{Decoding, Facts};
use crate::feed::Feed;
use crate::offsets::{self, Group};
use crate::properties::Side;
use crate::sink::no_topic;

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// One of the layout's groups.
pub struct Readers {
    pub group: Group,
    pub feed: Mutex<Option<Arc<Feed>>>,
    /// By partition, as Kafka last said.
    pub committed: Mutex<Vec<u64>>,
    observer: Mutex<Option<Arc<client::Observer>>>,
    /// Whether asking about the topic may create it. Not if it is to have a given number of partitions.
    may_create: bool,
}

pub struct Remote {
    pub incarnation: u64,
    pub config: TopicConfig,
    pub cluster: Cluster,
    /// Kafka's name for it.
    pub name: String,
    pub readers: Mutex<BTreeMap<String, Arc<Readers>>>,
    /// Empty until Kafka has answered.
    pub bounds: Mutex<Vec<PartitionReport>>,
    /// Where Kafka last said that each partition ends, which may be before what was just committed.
    answered: Mutex<Vec<u64>>,
    /// Asks about a topic that nothing reads.
    nobody: Readers,
}

impl Readers {
    fn new(group: Group, config: &TopicConfig) -> Self {
        Self {
            group,
            may_create: config.partitions.is_none(),
            feed: Mutex::default(),
            committed: Mutex::default(),
            observer: Mutex::default(),
        }
    }

    pub fn observer(&self) -> Result<Arc<client::Observer>, Failure> {
        let mut slot = self.observer.lock();
        let create = || {
            let mut config = client::consumer_config(&self.group.cluster, &self.group.id)?;
            client::observer(config.set("allow.auto.create.topics", self.may_create.to_string())).map(Arc::new)
        };
        let observer = slot.take().map_or_else(create, Ok)?;
        Ok(slot.insert(observer).clone())
    }

    /// Where it stands in each partition, as far as is known.
    pub fn offsets(&self) -> Vec<u64> {
        let mut offsets = self.committed.lock().clone();
        if let Some(feed) = self.feed.try_lock_for(Duration::from_millis(50)).and_then(|feed| feed.clone()) {
            feed.with(|slots| {
                for ((_, partition), slot) in &slots.assigned {
                    offsets.get_mut(*partition as usize).into_iter().for_each(|offset| *offset = slot.position.offset);
                }
            });
        }
        offsets
    }
}

pub fn explain(observer: &BaseConsumer<Watch>, topic: &str, error: &KafkaError) -> Failure {
    while observer.poll(Duration::from_millis(5)).is_some() {}
    observer.context().explain(&format!("reach topic `{topic}` in"), error)
}

impl Remote {
    pub fn new(name: &str, incarnation: u64, config: TopicConfig) -> Self {
        let (cluster, name) =
            (config.kafka.clone().unwrap_or_default(), config.remote.topic.as_deref().unwrap_or(name).to_owned());
        let id = config.remote.group.as_ref().map_or_else(|| format!("millrace.{name}"), String::clone);
        let nobody = Group { cluster: cluster.clone(), id, start: Start::Earliest, former: None };
        let ((readers, bounds, answered), nobody) = (Default::default(), Readers::new(nobody, &config));
        Self { incarnation, config, cluster, name, readers, bounds, answered, nobody }
    }

    /// Keeps the groups that are unchanged.
    pub fn set_readers(&self, topic: &str, layout: &Layout) {
        let id = |group: &str| {
            let own = || format!("millrace.{}.{}", self.name, group.replace(':', "."));
            self.config.remote.group.clone().unwrap_or_else(own)
        };
        let mut old = std::mem::take(&mut *self.readers.lock());
        let mut new = BTreeMap::new();
        for reader in layout.readers.iter().filter(|reader| reader.topic == topic) {
            let former = layout.renamed_stages.iter().find(|(_, new)| *new == reader.group).map(|(old, _)| id(old));
            let start = self.config.remote.start.unwrap_or(reader.start);
            let create = || {
                Arc::new(Readers::new(
                    Group { cluster: self.cluster.clone(), id: id(&reader.group), start, former },
                    &self.config,
                ))
            };
            new.entry(reader.group.clone()).or_insert_with(|| old.remove(&reader.group).unwrap_or_else(create));
        }
        old.values().filter_map(|readers| readers.feed.lock().take()).for_each(|feed| feed.close());
        *self.readers.lock() = new;
    }

    pub fn decoding(&self) -> Decoding {
        let format = self.config.remote.format;
        let (facts, headers) = match format {
            RemoteFormat::Native => (Facts::default(), Whether::All),
            _ => (Facts { key_header: Some("key".to_owned()), ..Facts::default() }, Whether::None),
        };
        Decoding { format, facts, record_headers: ShortOr::Short(headers), labels: Labels::bare(None) }
    }

    /// Creates it, or adds partitions, if `partitions` asks for that. The broker says no if there is nothing to do.
    fn create(&self) -> Result<(), Failure> {
        let Some(partitions) = self.config.partitions else { return Ok(()) };
        let config = client::config(&self.cluster, Side::Producer, &[])?;
        let admin: AdminClient<Watch> = config.create_with_context(Watch::new(&config))?;
        let replication = TopicReplication::Fixed(self.config.remote.replication.map_or(-1, i32::from));
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        let created = millrace_net::runtime()?.block_on(async {
            let created =
                admin.create_topics([&NewTopic::new(&self.name, partitions as i32, replication)], &options).await?;
            admin.create_partitions([&NewPartitions::new(&self.name, partitions as usize)], &options).await?;
            let refusal = created.into_iter().find_map(Result::err).map(|(_, code)| code);
            let is_harmless = |code: &_| {
                use rdkafka::error::RDKafkaErrorCode::{TopicAlreadyExists, TopicAuthorizationFailed};
                matches!(code, TopicAlreadyExists | TopicAuthorizationFailed)
            };
            refusal.filter(|code| !is_harmless(code)).map_or(Ok(()), |code| Err(KafkaError::AdminOp(code)))
        });
        created.map_err(|error| admin.inner().context().explain(&format!("create topic `{}` in", self.name), &error))
    }

    /// Asks Kafka where the partitions and the groups stand.
    pub fn look(&self) -> Result<(), Failure> {
        let is_first = self.bounds.lock().is_empty();
        let groups: Vec<Arc<Readers>> = self.readers.lock().values().cloned().collect();
        let observer = groups.first().map_or(&self.nobody, |readers| readers).observer()?;
        let explain = |error| explain(&observer, &self.name, &error);
        if self.config.partitions.is_some()
            && count_partitions(observer.client(), &self.name).map_err(explain)? < self.config.partitions
        {
            self.create()?;
        }
        let count =
            await_partitions(observer.client(), &self.name).map_err(explain)?.ok_or_else(|| no_topic(&self.name))?;
        // A new topic is listed before its leaders know of it.
        let mut stands = offsets::bounds(&observer, &self.name, count);
        for _ in 0..if is_first { 20 } else { 0 } {
            if stands.is_err() {
                std::thread::sleep(Duration::from_millis(100));
                stands = offsets::bounds(&observer, &self.name, count);
            }
        }
        let stands = stands.map_err(explain)?;
        let mut bounds = self.bounds.lock();
        let before = std::mem::replace(&mut *self.answered.lock(), stands.iter().map(|stand| stand.end).collect());
        // An end goes back only if the topic was made anew.
        if stands.iter().zip(before).any(|(stand, before)| stand.end < before) {
            bounds.clear();
        }
        let end = |partition: usize| bounds.get(partition).map_or(0, |known| known.end);
        *bounds = stands
            .iter()
            .enumerate()
            .map(|(at, stand)| PartitionReport { start: stand.start, end: stand.end.max(end(at)) })
            .collect();
        drop(bounds);
        for readers in groups {
            let observer = readers.observer()?;
            let mut committed = readers.committed.lock().clone();
            let stands = readers.group.stands(&observer, (&self.name, count), readers.group.start, explain)?;
            let mut known = readers.committed.lock();
            // An answer that has crossed a seek is out of date.
            if *known == committed {
                committed = stands.iter().map(|stand| stand.committed.offset).collect();
                *known = committed;
            }
            drop(known);
            while observer.poll(Duration::ZERO).is_some() {}
        }
        Ok(())
    }

    /// Keeps looking for as long as the topic is in use. A failure is for its writers and readers to report.
    pub fn watch(self: &Arc<Self>) -> std::io::Result<()> {
        let remote = Arc::downgrade(self);
        let watch = move || {
            while {
                std::thread::sleep(LOOK_EVERY);
                remote.upgrade().map(|remote| remote.look().ok()).is_some()
            } {}
        };
        std::thread::Builder::new().name("kafka".to_owned()).spawn(watch).map(drop)
    }

    pub fn ready(&self) -> Result<(), Failure> {
        let is_unseen = self.bounds.lock().is_empty();
        if is_unseen { self.look() } else { Ok(()) }
    }

    pub fn nobody(&self) -> &Readers {
        &self.nobody
    }

    /// Fills in a group's report for each partition.
    pub fn report(&self, blank: &GroupReport) -> Vec<GroupReport> {
        let Some(offsets) = self.readers.lock().get(&blank.group).cloned().map(|readers| readers.offsets()) else {
            return vec![blank.clone()];
        };
        let each = |((bounds, offset), partition): ((&PartitionReport, u64), u32)| {
            let (end, lag) = (bounds.end.max(offset), bounds.end.saturating_sub(offset.max(bounds.start)));
            GroupReport { partition, offset, end, lag, ..blank.clone() }
        };
        let known: Vec<_> = self.bounds.lock().iter().zip(offsets).zip(0..).map(each).collect();
        // Until Kafka has answered, the group must not pass for one that has read everything.
        if known.is_empty() { vec![GroupReport { offset: 0, end: 1, ..blank.clone() }] } else { known }
    }

    /// The records that its slowest group has yet to read; all of them if it has none.
    pub fn unread(&self) -> u64 {
        let groups: Vec<Arc<Readers>> = self.readers.lock().values().cloned().collect();
        let bounds = self.bounds.lock().clone();
        let after = |offsets: Vec<u64>| -> u64 {
            let from = |at: usize| offsets.get(at).copied().unwrap_or(0);
            bounds.iter().enumerate().map(|(at, own)| own.end.saturating_sub(own.start.max(from(at)))).sum()
        };
        groups.iter().map(|readers| after(readers.offsets())).max().unwrap_or_else(|| after(Vec::new()))
    }
}
