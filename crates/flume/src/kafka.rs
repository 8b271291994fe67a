//! Kafka's source, sink and channel, with the keys of Flume 1.6 too.

use millrace_net::kafka::{Meaning, is_only_for, meaning};
use millrace_pipeline::Node;

use crate::keys::Keys;

const JAAS_FILE: &str = "java.security.auth.login.config";
/// The Java client falls back on these system properties.
const SHARED_TLS: [(&str, &str); 4] = [
    ("ssl.truststore.location", "javax.net.ssl.trustStore"),
    ("ssl.truststore.password", "javax.net.ssl.trustStorePassword"),
    ("ssl.keystore.location", "javax.net.ssl.keyStore"),
    ("ssl.keystore.password", "javax.net.ssl.keyStorePassword"),
];

/// One side's client properties. Those that the Java client would not know are left to be warned of.
fn properties(keys: &Keys<'_>, side: &str, all: &mut Node) {
    let (own, environment) = (keys.part("kafka").part(side), keys.environment());
    let protocol = own.word("security.protocol").map_or(String::new(), |protocol| protocol.text().to_uppercase());
    let (has_tls, has_sasl) = (protocol.ends_with("SSL"), protocol.starts_with("SASL"));
    let mut set = |name: &str, value: Option<Node>| {
        all.set(
            &format!("{side}.{name}"),
            value.map(|value| if name.ends_with(".location") { keys.absolute(value) } else { value }),
        );
    };
    if side == "consumer" {
        // Java's default, so that a group can have members of both kinds.
        set("partition.assignment.strategy", Some(keys.fixed("range")));
    }
    for (name, property) in SHARED_TLS.into_iter().filter(|_| has_tls) {
        set(name, environment.properties.get(property).map(|value| keys.fixed(value)));
    }
    if let Some(path) = environment.properties.get(JAAS_FILE).filter(|_| has_sasl && !own.has("sasl.jaas.config")) {
        let path = keys.absolute(keys.fixed(path));
        let text = std::fs::read(path.text())
            .map_err(|error| keys.refuse::<()>(keys.place, format!("cannot read {}: {error}", path.text()), ""));
        let secret = |text: Vec<u8>| {
            Node::secret(&String::from_utf8_lossy(&text), &format!("${{file:{}}}", path.text()), keys.place)
        };
        set("sasl.jaas.config", text.ok().map(secret));
    }
    for (name, place) in own.names() {
        let is_off = (name.starts_with("ssl.") && !has_tls) || (name.starts_with("sasl.") && !has_sasl);
        match meaning(name) {
            Some(_) if is_only_for(name, side == "consumer") => own.inert(&[name]),
            None if name.ends_with(".class")
                || name.ends_with(".classes")
                || name.starts_with("ssl.")
                || name.starts_with("sasl.") =>
            {
                own.text(name).inspect(|_| keys.warn(place, format!("`{name}` is not supported, and has no effect")));
            }
            Some(Meaning::Inert) => own.inert(&[name]),
            Some(Meaning::Security) if is_off => own.inert(&[name]),
            // An empty one turns the check of the broker's name off.
            Some(_) if name.ends_with(".algorithm") => set(name, own.text(name).or(Some(keys.fixed("none")))),
            Some(Meaning::Security) => set(name, own.text(name)),
            Some(Meaning::Setting(_)) if name != "acks" => set(name, own.word(name)),
            _ => {}
        }
    }
    let acks = (side == "producer").then(|| own.word("acks").or(keys.word("requiredAcks"))).flatten();
    match acks {
        Some(acks) if acks.text() == "0" => {
            keys.warn(acks.place(), "with 0, events would be lost unseen; 1 is used");
            set("acks", Some(keys.fixed(1)));
        }
        acks => set("acks", acks),
    }
    let is_kerberos =
        has_sasl && own.word("sasl.mechanism").is_none_or(|name| name.text().eq_ignore_ascii_case("GSSAPI"));
    if is_kerberos && !environment.has_kerberos {
        keys.warn(keys.place, "it logs in by Kerberos, which needs a build of Millrace with `--features kerberos`");
    }
}

fn cluster(keys: &Keys<'_>, options: Node, sides: &[&str]) -> Option<Node> {
    let (brokers, mut all) = (keys.word("kafka.bootstrap.servers").or(keys.word("brokerList")), keys.map());
    let zookeeper = sides.contains(&"consumer").then(|| keys.word("zookeeperConnect")).flatten();
    let migrates = keys.is("migrateZookeeperOffsets") != Some(false);
    match (&brokers, &zookeeper) {
        (None, None) => drop(keys.required("kafka.bootstrap.servers", Keys::word)?),
        (Some(_), Some(old)) if migrates => {
            keys.warn(old.place(), "with brokers named too, offsets that are only in ZooKeeper are not read");
        }
        _ => {}
    }
    sides.iter().for_each(|side| properties(keys, side, &mut all));
    let zookeeper = zookeeper.filter(|_| brokers.is_none());
    Some(
        options
            .with("brokers", brokers)
            .with("zookeeper", zookeeper)
            .with("properties", Some(all).filter(|all| !all.is_empty())),
    )
}

/// The value of a key, or of the one that Flume 1.6 had for it, or its default.
fn either(keys: &Keys<'_>, new: &str, old: &str, default: &str) -> Node {
    keys.word(new).or(keys.word(old)).unwrap_or_else(|| keys.fixed(default))
}

fn start(keys: &Keys<'_>) -> Option<Node> {
    let starts = [("earliest", "earliest"), ("smallest", "earliest"), ("latest", "latest"), ("largest", "latest")];
    keys.choice(keys.or_old("kafka.consumer.auto.offset.reset", "kafka.auto.offset.reset"), &starts)
}

fn format(keys: &Keys<'_>, is_flumes: bool) -> Node {
    let formats = [("text", "text"), ("json", "json"), ("flume", "flume")];
    keys.choice("format", &formats).unwrap_or_else(|| keys.fixed(if is_flumes { "flume" } else { "text" }))
}

fn record_headers(keys: &Keys<'_>) -> Node {
    Some(keys.part("header").everything(&[])).filter(|named| !named.is_empty()).unwrap_or_else(|| keys.fixed("none"))
}

pub fn source(keys: &Keys<'_>) -> Option<Node> {
    keys.inert(&["batchDurationMillis", "kafka.consumer.timeout.ms"]);
    let (pattern, listed) = (keys.text("kafka.topics.regex"), keys.word("kafka.topics").or(keys.word("topic")));
    let listed =
        if pattern.is_some() { None } else { Some(listed.or_else(|| keys.required("kafka.topics", Keys::word))?) };
    let names =
        listed.iter().flat_map(|list| list.text().split(',').map(|name| Node::scalar(name.trim(), list.place())));
    let topic_header = either(keys, "topicHeader", "topicHeader", "topic");
    let options = cluster(keys, keys.typed("kafka"), &["consumer"])?
        .with("topics", keys.items(names.filter(|name| !name.text().is_empty()).collect()))
        .with("pattern", pattern)
        .with("group", either(keys, "kafka.consumer.group.id", "groupId", "flume"))
        .with("start", start(keys).unwrap_or_else(|| keys.fixed("latest")))
        .with("format", format(keys, keys.is("useFlumeEventFormat") == Some(true)))
        .with("record_headers", record_headers(keys))
        .with("topic_header", (keys.is("setTopicHeader") != Some(false)).then_some(topic_header));
    let facts = ["partition", "offset", "timestamp", "key"].into_iter();
    Some(facts.fold(options, |options, fact| options.with(&format!("{fact}_header"), keys.fixed(fact))))
}

pub fn sink(keys: &Keys<'_>) -> Option<Node> {
    keys.inert(&["flumeBatchSize", "kafka.flumeBatchSize", "batchSize"]);
    let (topic_header, id) =
        (either(keys, "topicHeader", "topicHeader", "topic"), keys.word("kafka.producer.transactional.id"));
    Some(
        cluster(keys, keys.typed("kafka"), &["producer"])?
            .with("topic", either(keys, "kafka.topic", "topic", "default-flume-topic"))
            .with("topic_header", (keys.is("allowTopicOverride") != Some(false)).then_some(topic_header))
            .with("format", format(keys, keys.is("useFlumeEventFormat") == Some(true)))
            .with("key", keys.fixed("%{key}"))
            .with("partition", keys.word("defaultPartitionId"))
            .with("partition_header", keys.word("partitionIdHeader"))
            .with("timestamp_header", keys.word("timestampHeader"))
            .with("record_headers", record_headers(keys))
            .with("transactions", keys.fixed(id.is_some()))
            .with("transactional_id", id),
    )
}

pub fn channel(keys: &Keys<'_>) -> Option<Node> {
    keys.inert(&["capacity", "byteCapacity", "kafka.pollTimeout", "pollTimeout"]);
    let id = keys.word("kafka.producer.transactional.id");
    id.iter().for_each(|id| {
        keys.warn(id.place(), "this turns transactions on, but each source has an id of its own, `millrace-...`")
    });
    let old_start = keys.is("readSmallestOffset").map(|is_so| keys.fixed(if is_so { "earliest" } else { "latest" }));
    let remote = keys
        .map()
        .with("topic", either(keys, "kafka.topic", "topic", "flume-channel"))
        .with("group", either(keys, "kafka.consumer.group.id", "groupId", "flume"))
        .with("start", start(keys).or(old_start).unwrap_or_else(|| keys.fixed("earliest")))
        .with("format", format(keys, keys.is("parseAsFlumeEvent") != Some(false)))
        .with("transactions", keys.fixed(id.is_some()))
        .with("partition", keys.word("defaultPartitionId"))
        .with("partition_header", keys.word("partitionIdHeader"));
    let cluster = cluster(keys, keys.map(), &["producer", "consumer"])?;
    Some(keys.map().with("store", keys.fixed("kafka")).with("kafka", cluster).with("remote", remote))
}
