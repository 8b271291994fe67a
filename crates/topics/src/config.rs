//! What a pipeline asks of a store.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use millrace_model::options::{Invalid, Size, Span, Start, resolve_path};
use millrace_model::{DEAD, UNKNOWN, text_option};
use millrace_net::kafka::Cluster;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{RemoteFormat, RemoteOptions};

const DAY: u64 = 24 * 60 * 60;
pub const PARTITIONS_MAX: u32 = 256;
const DATABASES: [&str; 3] = ["sqlite:", "postgres://", "postgresql://"];

/// Limits for the whole data folder.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DiskConfig {
    /// The most that all topics together may hold. Default: `20GiB`.
    pub max_size: Option<Size>,
    /// Sources wait rather than leave less than this free on the disk. Default: `512MiB`, or a tenth of a disk
    /// smaller than 5 GiB.
    pub keep_free: Option<Size>,
}

/// A topic.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TopicConfig {
    /// Where its events are kept. Default: `disk`.
    pub store: StoreKind,
    /// The database of a `sql` topic: `sqlite:PATH` or `postgres://USER:PASSWORD@HOST/DATABASE`.
    pub url: Option<String>,
    /// The cluster of a `kafka` topic.
    pub kafka: Option<Cluster>,
    /// Its name, consumer group and format there.
    pub remote: RemoteOptions,
    /// Another folder for the segments of a `disk` topic. Default: `topics` in the data folder.
    pub dir: Option<PathBuf>,
    /// How many ordered logs it is split into, up to 256. One file always goes to one partition. Default: 1.
    pub partitions: Option<u32>,
    /// How long data is kept after it was appended, or `consumed` to keep it only until it has been read. Unread
    /// data stays longer, and under `consumed` that includes a topic that nothing reads. Default: `7d`; `30d` for `_dead`; `consumed` in memory.
    pub retention: Option<Retention>,
    /// The most that it may hold. Default: `10GiB`; `1GiB` for `_dead` and `_unknown`; `256MiB` in memory.
    pub max_size: Option<Size>,
    /// Writers wait while it holds this many unread events. Default: no limit.
    pub capacity: Option<u64>,
    /// What happens when it is full of unread data. Default: `wait`; `_dead` and `_unknown` always drop.
    pub when_full: Option<WhenFull>,
    /// `always` syncs before a source is acknowledged. A duration acknowledges at once and syncs within that time;
    /// readers still see only synced data. Default: `always`.
    pub sync: SyncPolicy,
    /// How stored batches are compressed. Default: `none`.
    pub compression: Compression,
    /// It holds a table's rows, so that a snapshot can be sent to it. The topic of a table always does.
    #[serde(rename = "rows")]
    pub is_table: bool,
    /// Set by the pipeline, for a topic that was created through the Kafka port.
    #[serde(skip)]
    pub by_client: bool,
    /// Set by the pipeline, for a topic of the alert stages. Only its own size limits it, so that a full folder can
    /// still be reported.
    #[serde(skip)]
    pub is_internal: bool,
    /// Set by the pipeline, for a topic whose reader's state is divided among its partitions. In a cluster, their
    /// number never changes.
    #[serde(skip)]
    pub is_keyed: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StoreKind {
    /// In the data folder.
    #[default]
    Disk,
    /// In memory: what it holds is lost, and counted, when the process ends.
    Memory,
    /// In the SQLite or PostgreSQL database that `url` names. Positions stay in the data folder.
    Sql,
    /// In the Apache Kafka cluster that `kafka` names, where other agents can share its consumer group.
    Kafka,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    /// Writers wait.
    Wait,
    /// The oldest data is dropped, and counted as lost for each stage that had not read it.
    DropOldest,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    #[default]
    None,
    Lz4,
    Zstd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    For(Span),
    Consumed,
}

impl FromStr for Retention {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "consumed" {
            Ok(Self::Consumed)
        } else {
            text.parse().map(Self::For).map_err(|why| why + ", or `consumed`")
        }
    }
}

text_option!(Retention, "duration or `consumed`");

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SyncPolicy {
    #[default]
    Always,
    Every(Span),
}

impl FromStr for SyncPolicy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "always" {
            Ok(Self::Always)
        } else {
            text.parse().map(Self::Every).map_err(|why| why + ", or `always`")
        }
    }
}

text_option!(SyncPolicy, "duration or `always`");

/// A topic's options with the defaults filled in. Stored as JSON, so new fields need a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub store: StoreKind,
    pub partitions: u32,
    /// In milliseconds; `None` keeps data until it is consumed.
    pub retention: Option<i64>,
    pub max_size: u64,
    pub drops: bool,
    pub sync_interval: Option<i64>,
    pub is_table: bool,
    pub compression: Compression,
    #[serde(default)]
    pub capacity: Option<u64>,
    /// With no reader, all of it counts as unread.
    #[serde(default)]
    pub awaits_reader: bool,
    /// Its `dir`, or its `url` without secrets.
    #[serde(default)]
    pub home: Option<String>,
    #[serde(default)]
    pub by_client: bool,
    #[serde(default)]
    pub is_internal: bool,
}

pub(crate) fn is_system(topic: &str) -> bool {
    topic == DEAD || topic == UNKNOWN
}

impl TopicConfig {
    pub fn partitions(&self) -> u32 {
        self.partitions.unwrap_or(1)
    }

    /// How many cursors read all of it. One follows whichever partitions Kafka assigns.
    pub fn cursors(&self) -> u32 {
        if self.store == StoreKind::Kafka { 1 } else { self.partitions() }
    }

    /// Makes its paths absolute.
    pub fn resolve(&mut self, base: &std::path::Path) {
        self.kafka.iter_mut().for_each(|cluster| cluster.resolve(base));
        self.dir = self.dir.as_ref().map(|dir| resolve_path(base, dir));
        if let Some(path) = self.url.as_ref().and_then(|url| url.strip_prefix("sqlite:")) {
            let path = resolve_path(base, path.strip_prefix("//").unwrap_or(path).as_ref());
            self.url = Some(format!("sqlite:{}", path.display()));
        }
    }

    pub fn check(&self, name: &str) -> Result<(), Invalid> {
        let refuse = |key: &str, why: &str| Err(Invalid::new(why).within(key));
        let (in_memory, is_sql) = (self.store == StoreKind::Memory, self.store == StoreKind::Sql);
        let is_kafka = self.store == StoreKind::Kafka;
        if !(1..=PARTITIONS_MAX).contains(&self.partitions()) {
            refuse("partitions", &format!("a topic has from 1 to {PARTITIONS_MAX} partitions"))
        } else if self.max_size == Some(Size(0)) {
            refuse("max_size", "a topic cannot have a size of 0")
        } else if is_system(name) && self.when_full == Some(WhenFull::Wait) {
            refuse("when_full", &format!("`{name}` never makes a stage wait; raise its `max_size` to keep more"))
        } else if is_system(name) && self.partitions() != 1 {
            refuse("partitions", &format!("`{name}` has one partition"))
        } else if self.capacity == Some(0) {
            refuse("capacity", "a topic cannot have a capacity of 0")
        } else if self.capacity.is_some() && (is_system(name) || self.when_full == Some(WhenFull::DropOldest)) {
            refuse("capacity", "`capacity` makes writers wait; a topic that drops its oldest goes by `max_size`")
        } else if in_memory && self.compression != Compression::None {
            refuse("compression", "a memory topic is not compressed")
        } else if in_memory && self.sync != SyncPolicy::Always {
            refuse("sync", "a memory topic has nothing to sync")
        } else if self.store != StoreKind::Disk && self.dir.is_some() {
            refuse("dir", "`dir` is for `store: disk`")
        } else if is_sql != self.url.is_some() {
            refuse("url", "`store: sql` and `url` go together")
        } else if is_sql && (self.compression != Compression::None || self.sync != SyncPolicy::Always) {
            refuse("store", "`compression` and `sync` are for `store: disk`")
        } else if (is_sql || is_kafka) && is_system(name) {
            refuse("store", &format!("`{name}` must never make a stage wait, so it cannot be on another server"))
        } else if is_kafka != self.kafka.is_some() {
            refuse("kafka", "`store: kafka` and `kafka`, with its `brokers`, go together")
        } else if !is_kafka && self.remote != RemoteOptions::default() {
            refuse("remote", "`remote` is for `store: kafka`")
        } else if is_kafka {
            self.check_remote()
        } else if self.url.as_ref().is_some_and(|url| !DATABASES.iter().any(|scheme| url.starts_with(scheme))) {
            refuse("url", "the URL must start with `sqlite:` or `postgres://`")
        } else {
            Ok(())
        }
    }

    pub(crate) fn settings(&self, name: &str) -> Settings {
        let (retention, max_size) = match name {
            _ if self.store == StoreKind::Memory => (Retention::Consumed, 256 << 20),
            DEAD => (Retention::For(Span::seconds(30 * DAY)), 1 << 30),
            UNKNOWN => (Retention::For(Span::seconds(7 * DAY)), 1 << 30),
            _ => (Retention::For(Span::seconds(7 * DAY)), 10 << 30),
        };
        Settings {
            store: self.store,
            partitions: self.partitions(),
            retention: match self.retention.unwrap_or(retention) {
                Retention::For(span) => Some(span.millis()),
                Retention::Consumed => None,
            },
            max_size: self.max_size.map_or(max_size, |size| size.0),
            drops: is_system(name) || self.when_full == Some(WhenFull::DropOldest),
            sync_interval: match self.sync {
                SyncPolicy::Always => None,
                SyncPolicy::Every(span) => Some(span.millis()),
            },
            compression: self.compression,
            is_table: self.is_table,
            by_client: self.by_client,
            is_internal: self.is_internal,
            capacity: self.capacity,
            awaits_reader: self.retention == Some(Retention::Consumed),
            home: (self.dir.as_ref().map(|dir| dir.display().to_string()))
                .or(self.url.as_deref().map(crate::without_secrets)),
        }
    }
}

/// A consumer group that reads a topic. What it has not read is kept for it.
#[derive(Debug, Clone, PartialEq)]
pub struct Reader {
    pub group: String,
    pub topic: String,
    /// Where it begins, if it has no position yet.
    pub start: Start,
    /// Only this many bytes of each partition are kept for it when room is short.
    pub max_lag: Option<u64>,
}

impl DiskConfig {
    pub fn max_bytes(&self) -> u64 {
        self.max_size.map_or(20 << 30, |size| size.0)
    }
}

/// How many partitions one data folder takes. Each may hold a file open.
pub const FOLDER_PARTITIONS_MAX: u32 = 4096;

/// The topics and stages of one pipeline.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Layout {
    pub disk: DiskConfig,
    pub topics: BTreeMap<String, TopicConfig>,
    pub stages: Vec<String>,
    pub readers: Vec<Reader>,
    /// The groups that stages share, each with one of its stages. Any other group has the name of its stage.
    pub members: Vec<(String, String)>,
    /// Old and new names. Each takes effect if the store has the old name and not the new.
    pub renamed_topics: Vec<(String, String)>,
    /// Likewise for stages, with their state, ledger and consumer group.
    pub renamed_stages: Vec<(String, String)>,
}

impl Layout {
    /// What no store could do, whatever it holds.
    pub fn check(&self) -> Result<(), String> {
        if self.topics.values().map(TopicConfig::partitions).sum::<u32>() > FOLDER_PARTITIONS_MAX {
            return Err(format!("the topics have more than {FOLDER_PARTITIONS_MAX} partitions in all"));
        }
        for (name, topic) in self.topics.iter().filter(|(_, topic)| topic.store == StoreKind::Kafka) {
            let readers: Vec<&Reader> = self.readers.iter().filter(|reader| reader.topic == *name).collect();
            if topic.remote.group.is_some() && readers.iter().any(|reader| reader.group != readers[0].group) {
                return Err(format!("topic `{name}` has one `remote.group`, so its readers need one `consumer_group`"));
            } else if readers.iter().any(|reader| reader.max_lag.is_some()) {
                return Err(format!("`max_lag` cannot limit topic `{name}`, whose retention is Kafka's"));
            } else if topic.is_table && topic.remote.format != RemoteFormat::Native {
                return Err(format!(
                    "table `{name}` can be stored only as `native`; a `kafka` sink writes other formats"
                ));
            }
        }
        let stray = self.readers.iter().find(|reader| !self.topics.contains_key(&reader.topic));
        stray.map_or(Ok(()), |reader| {
            Err(format!("there is no topic `{}` for `{}` to read", reader.topic, reader.group))
        })
    }
}
