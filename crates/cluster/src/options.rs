//! The `cluster` section, and the names that things have in Kafka.

use std::num::NonZeroU16;

use millrace_kafka::parts::{self, Side};
use millrace_model::options::{Invalid, List, Pairs};
use millrace_net::kafka::{Cluster, Sasl};
use millrace_net::tls::TlsOptions;
use millrace_pipeline::{Entry, Pipeline, Problem, check_name};
use millrace_runtime::stage::Failure;
use rdkafka::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;

const NAME_LEN_MAX: usize = 40;

/// Makes this process one of the workers of a cluster.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClusterOptions {
    /// The same on all its workers. With `prod`, the topic `app` is Kafka's `prod.app`, and the names of groups and
    /// transactions start alike.
    name: String,
    /// Where its topics are.
    kafka: ClusterKafka,
    /// `postgres://USER:PASSWORD@HOST/DATABASE`, for the definitions, accounts and history that all workers share.
    /// `server.listen` needs it.
    catalog: Option<String>,
    /// What this worker is called. Default: the machine's name, and four digits of the data folder's id.
    worker: Option<String>,
}

/// The Apache Kafka that a cluster runs on.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ClusterKafka {
    /// Some of its brokers, as `HOST:PORT`, in a list or with commas between them.
    brokers: List<String>,
    /// Turns TLS on; `{}` trusts the system's certificates.
    tls: Option<TlsOptions>,
    /// How to log in.
    sasl: Option<Sasl>,
    /// Client settings, as for a `kafka` source or sink.
    properties: Pairs,
    /// The replicas of each topic that Millrace creates. From 3 on, a write needs two of them. Default: the broker's.
    replication: Option<NonZeroU16>,
}

pub struct Settings {
    pub name: String,
    pub kafka: Cluster,
    pub replication: Option<u16>,
    pub worker: Option<String>,
}

impl Settings {
    pub fn read(entry: &Entry, pipeline: &Pipeline) -> Result<Self, Problem> {
        Self::new(entry.read()?, pipeline).map_err(|invalid| entry.options().locate(invalid))
    }

    fn new(
        ClusterOptions { name, kafka, catalog, worker }: ClusterOptions,
        pipeline: &Pipeline,
    ) -> Result<Self, Invalid> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if !is_plain || !(1..=NAME_LEN_MAX).contains(&name.len()) {
            let why = format!("a cluster's name has 1 to {NAME_LEN_MAX} letters, digits, `_` and `-`");
            return Err(Invalid::new(why).within("name"));
        } else if catalog.is_some_and(|url| !["postgres://", "postgresql://"].iter().any(|own| url.starts_with(own))) {
            return Err(Invalid::new("a cluster's catalog is in PostgreSQL, so its URL starts with `postgres://`")
                .within("catalog"));
        }
        worker.iter().try_for_each(|worker| check_name(worker)).map_err(|invalid| invalid.within("worker"))?;
        let ClusterKafka { brokers, tls, sasl, properties, replication } = kafka;
        let mut kafka = Cluster { brokers, tls, sasl, properties, ..Cluster::default() };
        kafka.resolve(&pipeline.base);
        let is_ours = |name: &&String| ["isolation.level", "group.instance.id"].iter().any(|own| name.ends_with(own));
        let ours = kafka.properties.0.iter().map(|(name, _)| name).find(is_ours).map(|name| format!("`{name}`"));
        let checked = match ours.or(parts::against_transactions(&kafka).map(|setting| setting.to_string())) {
            _ if kafka.addresses().is_empty() => Err(Invalid::new("give `brokers`, such as `k1:9092,k2:9092`")),
            Some(setting) => {
                Err(Invalid::new(format!("a cluster cannot keep its promises with {setting}")).within("properties"))
            }
            None => parts::check(&kafka, &[Side::Producer, Side::Consumer]),
        };
        checked.map_err(|invalid| invalid.within("kafka"))?;
        Ok(Self { name, kafka, replication: replication.map(u16::from), worker })
    }

    /// Kafka's name for a topic, a stage's group, or a transactional id.
    pub fn theirs(&self, name: &str) -> String {
        format!("{}.{}", self.name, name.replace(':', "."))
    }

    /// Millrace's name for a topic.
    pub fn ours<'a>(&self, topic: &'a str) -> &'a str {
        topic.get(self.name.len() + 1..).unwrap_or_default()
    }

    pub fn producer(&self) -> Result<ClientConfig, Failure> {
        let defaults = [
            ("batch.size", "900000"),
            ("compression.type", "lz4"),
            ("enable.idempotence", "true"),
            ("linger.ms", "100"),
            ("max.in.flight.requests.per.connection", "1"),
            ("message.max.bytes", "83886080"),
            ("queue.buffering.max.messages", "10000000"),
        ];
        parts::config(&self.kafka, Side::Producer, &defaults)
    }

    /// A consumer that commits nothing by itself, and reads only what is committed.
    pub fn consumer(&self, group: &str) -> Result<ClientConfig, Failure> {
        let defaults = [
            ("check.crcs", "true"),
            ("enable.partition.eof", "true"),
            ("fetch.error.backoff.ms", "100"),
            ("fetch.queue.backoff.ms", "10"),
            ("heartbeat.interval.ms", "1000"),
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("queued.max.messages.kbytes", "8192"),
            ("session.timeout.ms", "6000"),
            ("topic.metadata.refresh.interval.ms", "10000"),
        ];
        let mut config = parts::config(&self.kafka, Side::Consumer, &defaults)?;
        config.set("group.id", self.theirs(group)).set("enable.auto.commit", "false").set("auto.offset.reset", "error");
        Ok(config)
    }
}
