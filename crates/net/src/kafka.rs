//! How to reach a Kafka cluster, and what the Java client's property names mean to librdkafka.
//!
//! This has no client, so that a topic's options and the Flume front end can use it.

use std::path::{Path, PathBuf};

use millrace_model::options::{List, Pairs, fits, resolve_path};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tls::TlsOptions;

/// An Apache Kafka cluster.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    /// Some of its brokers, as `HOST:PORT`, in a list or with commas between them.
    pub brokers: List<String>,
    /// Instead of `brokers`, for a cluster before Kafka 4: its ZooKeeper, as `HOST:PORT,HOST:PORT/PATH`. A group that
    /// has no offsets in Kafka goes on from those that it has there.
    pub zookeeper: Option<String>,
    /// Turns TLS on; `{}` trusts the system's certificates. The files are read when a client is made.
    pub tls: Option<TlsOptions>,
    /// How to log in.
    pub sasl: Option<Sasl>,
    /// Client settings, by their names in Kafka's Java client or in librdkafka. `producer.` or `consumer.` before a
    /// name limits it to that side.
    pub properties: Pairs,
    /// What relative paths in `properties` start from.
    #[serde(skip)]
    pub base: PathBuf,
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cluster").field("brokers", &self.brokers).finish_non_exhaustive()
    }
}

#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sasl {
    /// Default: `plain`.
    pub mechanism: Mechanism,
    /// The user's name; for `gssapi`, the principal.
    pub username: Option<String>,
    /// For all but `gssapi`.
    pub password: Option<String>,
    /// For `gssapi`: the principal's keys. Default: the ticket that `kinit` has left.
    pub keytab: Option<PathBuf>,
    /// For `gssapi`: the brokers' Kerberos name. Default: `kafka`.
    pub service: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Mechanism {
    /// The password as it is, so use `tls` too.
    #[default]
    #[serde(rename = "plain", alias = "PLAIN")]
    Plain,
    /// A proof of the password, by SHA-256.
    #[serde(rename = "scram-sha-256", alias = "SCRAM-SHA-256")]
    Scram256,
    /// The same by SHA-512.
    #[serde(rename = "scram-sha-512", alias = "SCRAM-SHA-512")]
    Scram512,
    /// Kerberos. It needs a build with the feature `kerberos`.
    #[serde(rename = "gssapi", alias = "GSSAPI")]
    Gssapi,
}

impl Cluster {
    /// Makes its paths absolute.
    pub fn resolve(&mut self, base: &Path) {
        self.base = base.to_owned();
        self.tls.iter_mut().for_each(|tls| tls.resolve(base));
        self.sasl.iter_mut().flat_map(|sasl| &mut sasl.keytab).for_each(|path| *path = resolve_path(base, path));
    }

    /// Each broker, without a listener's name in front.
    pub fn addresses(&self) -> Vec<String> {
        let each = self.brokers.iter().flat_map(|list| list.split([',', ' '])).filter(|broker| !broker.is_empty());
        each.map(|broker| broker.rsplit("://").next().unwrap_or(broker).to_owned()).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    /// librdkafka has it under this name.
    Setting(&'static str),
    /// It stands for part of `tls` or `sasl`.
    Security,
    /// Millrace decides this itself, or it tunes something that only the Java client has.
    Inert,
}

const SAME: [&str; 29] = [
    "acks",
    "allow.auto.create.topics",
    "batch.size",
    "check.crcs",
    "client.dns.lookup",
    "client.id",
    "client.rack",
    "compression.type",
    "connections.max.idle.ms",
    "delivery.timeout.ms",
    "enable.idempotence",
    "fetch.max.bytes",
    "fetch.min.bytes",
    "group.instance.id",
    "heartbeat.interval.ms",
    "isolation.level",
    "max.in.flight.requests.per.connection",
    "max.partition.fetch.bytes",
    "max.poll.interval.ms",
    "partition.assignment.strategy",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "request.timeout.ms",
    "retries",
    "retry.backoff.max.ms",
    "retry.backoff.ms",
    "session.timeout.ms",
    "socket.connection.setup.timeout.ms",
    "transaction.timeout.ms",
];
const RENAMED: [(&str, &str); 8] = [
    ("max.request.size", "message.max.bytes"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("metadata.max.age.ms", "topic.metadata.refresh.interval.ms"),
    ("compression.gzip.level", "compression.level"),
    ("compression.lz4.level", "compression.level"),
    ("compression.zstd.level", "compression.level"),
];
const SECURITY: [&str; 10] = [
    "security.protocol",
    "sasl.mechanism",
    "sasl.jaas.config",
    "sasl.kerberos.service.name",
    "ssl.key.password",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.truststore.location",
    "ssl.truststore.password",
    "ssl.endpoint.identification.algorithm",
];
const INERT: [&str; 20] = [
    "*.serializer",
    "*.deserializer",
    "auto.commit.*",
    "enable.auto.commit",
    "buffer.memory",
    "linger.ms",
    "max.block.ms",
    "max.poll.records",
    "default.api.timeout.ms",
    "exclude.internal.topics",
    "metric*",
    "metadata.max.idle.ms",
    "ssl.*store.type",
    "ssl.protocol",
    "ssl.enabled.protocols",
    "ssl.*manager.algorithm",
    "sasl.kerberos.ticket.*",
    "timeout.ms",
    "block.on.buffer.full",
    "metadata.fetch.timeout.ms",
];

/// What a property of the Java client does here, if it is a known one.
pub fn meaning(name: &str) -> Option<Meaning> {
    let renamed = RENAMED.into_iter().find(|(java, _)| *java == name).map(|(_, own)| own);
    let setting = SAME.into_iter().find(|same| *same == name).or(renamed).map(Meaning::Setting);
    let is_inert = || INERT.iter().any(|pattern| fits(pattern, name));
    setting.or(SECURITY.contains(&name).then_some(Meaning::Security)).or_else(|| is_inert().then_some(Meaning::Inert))
}

/// Whether a property means something only to a producer, or else only to a consumer.
pub fn is_only_for(name: &str, producer: bool) -> bool {
    let producers = [
        "producer.*",
        "acks",
        "batch.size",
        "compression.*",
        "delivery.*",
        "enable.idempotence",
        "max.request.size",
        "retries",
        "transaction.*",
    ];
    let consumers = [
        "consumer.*",
        "check.crcs",
        "fetch.*",
        "group.instance.id",
        "heartbeat.*",
        "isolation.level",
        "max.p*",
        "partition.assignment.*",
        "session.*",
    ];
    if producer { producers } else { consumers }.iter().any(|pattern| fits(pattern, name))
}
