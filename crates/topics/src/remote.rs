//! The options of a topic that lives in Apache Kafka.

use millrace_model::options::{Invalid, Start};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Compression, SyncPolicy, TopicConfig};

/// How a topic with `store: kafka` lies in its cluster.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RemoteOptions {
    /// Kafka's name for it. Default: its own name.
    pub topic: Option<String>,
    /// The consumer group of the stages that read it, which must share one position. Default: for each reader,
    /// `millrace.<topic>.<stage>`.
    pub group: Option<String>,
    /// Where a group that Kafka does not know begins. Default: the reader's `start`.
    pub start: Option<Start>,
    /// What a record holds. Default: `native`.
    pub format: RemoteFormat,
    /// With `false`, a source writes it at least once, and needs no right to use transactions. Default: `true`.
    pub transactions: Option<bool>,
    /// The partition of every event. Default: by its header `key`, else one partition for each file or connection.
    pub partition: Option<u32>,
    /// A header that holds an event's partition.
    pub partition_header: Option<String>,
    /// The replicas of a topic that is created because `partitions` is given. Default: the broker's.
    pub replication: Option<u16>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RemoteFormat {
    /// The body, with the headers as Kafka's, and a header `millrace` for the time and origin. It can hold a table.
    #[default]
    Native,
    /// The body alone. All headers but `key` are lost.
    Text,
    /// `{"header":{...},"body":"..."}`.
    Json,
    /// Flume's Avro encoding of the headers and the body.
    Flume,
}

impl TopicConfig {
    /// Refuses what only a store of Millrace's own can do.
    pub(crate) fn check_remote(&self) -> Result<(), Invalid> {
        let given = [
            ("retention", self.retention.is_some()),
            ("max_size", self.max_size.is_some()),
            ("when_full", self.when_full.is_some()),
            ("sync", self.sync != SyncPolicy::Always),
            ("compression", self.compression != Compression::None),
        ];
        match given.into_iter().find(|(_, is_given)| *is_given) {
            Some((key, _)) => Err(Invalid::new(format!("`{key}` is not for `store: kafka`"))
                .help("set the limits on the broker, and how it is written under `kafka.properties`")
                .within(key)),
            None if self.partitions.is_none() && self.remote.replication.is_some() => {
                Err(Invalid::new("`replication` goes with `partitions`").within("replication").within("remote"))
            }
            None => Ok(()),
        }
    }
}

/// A data folder has only an empty topic in the place of such a one.
pub(crate) fn in_kafka(topic: &str) -> String {
    format!("topic `{topic}` is in Kafka, and can be reached only while its pipeline runs")
}
