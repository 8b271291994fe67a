//! A cluster's options as librdkafka's settings. Nothing here reads a file.

use std::collections::BTreeMap;

use millrace_model::options::{Invalid, resolve_path};
use millrace_net::kafka::{Cluster, Meaning, Mechanism, Sasl, is_only_for, meaning};
use millrace_net::tls::TlsOptions;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use serde_json::json;

/// Settings that are Millrace's own options.
const OWN: [(&str, &str); 6] = [
    ("bootstrap.servers", "brokers"),
    ("metadata.broker.list", "brokers"),
    ("group.id", "group"),
    ("auto.offset.reset", "start"),
    ("transactional.id", "transactional_id"),
    ("partitioner.class", "partition"),
];
/// Settings that would load code, run a command, or break a promise.
const BARRED: [&str; 7] = [
    "plugin.library.paths",
    "ssl.engine.location",
    "ssl.providers",
    "sasl.kerberos.kinit.cmd",
    "delivery.report.only.error",
    "enable.auto.offset.store",
    "enable.partition.eof",
];
pub const NO_KERBEROS: &str =
    "this build of Millrace cannot log in to Kafka by Kerberos; build it with `--features kerberos`";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Producer,
    Consumer,
}

pub struct Settings {
    pub plain: BTreeMap<String, String>,
    pub tls: Option<TlsOptions>,
    pub sasl: Option<Sasl>,
}

/// Everything that can be known to be wrong without a server.
pub fn check(cluster: &Cluster, sides: &[Side]) -> Result<(), Invalid> {
    if cluster.addresses().is_empty() == cluster.zookeeper.is_none() {
        return Err(Invalid::new("give `brokers`, such as `k1:9092,k2:9092`, or else `zookeeper`"));
    }
    let has_bad_port = |broker: &&String| {
        broker.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']') && port.parse::<u16>().is_err())
    };
    if let Some(broker) = cluster.addresses().iter().find(has_bad_port) {
        return Err(Invalid::new(format!("`{broker}` is not HOST:PORT")).within("brokers"));
    }
    if let [side] = sides
        && let Some((name, _)) =
            cluster.properties.0.iter().find(|(name, _)| is_only_for(name, *side == Side::Consumer))
    {
        let why = format!("`{name}` has no effect on a {}", format!("{side:?}").to_lowercase());
        return Err(Invalid::new(why).within(name).within("properties"));
    }
    let asks_idempotence = |(name, value): &(String, String)| name.ends_with("enable.idempotence") && value == "true";
    if let Some(setting) = against_transactions(cluster).filter(|_| cluster.properties.0.iter().any(asks_idempotence)) {
        return Err(Invalid::new(format!("`enable.idempotence` cannot be had with {setting}")).within("properties"));
    }
    for side in sides {
        let Settings { tls, sasl, .. } = settings(cluster, *side)?;
        tls.map_or(Ok(()), |tls| tls.check_for_pem("Kafka's client")).map_err(|invalid| invalid.within("tls"))?;
        let lacks_login =
            |sasl: Sasl| sasl.mechanism != Mechanism::Gssapi && (sasl.username.is_none() || sasl.password.is_none());
        if sasl.is_some_and(lacks_login) {
            return Err(Invalid::new("this SASL mechanism needs a user's name and a password").within("sasl"));
        }
    }
    Ok(())
}

pub fn settings(cluster: &Cluster, side: Side) -> Result<Settings, Invalid> {
    let (own, other) = if side == Side::Producer { ("producer.", "consumer.") } else { ("consumer.", "producer.") };
    let mut given: Vec<_> = cluster.properties.0.iter().filter(|(name, _)| !name.starts_with(other)).collect();
    given.sort_by_key(|(name, _)| name.starts_with(own));
    let (mut plain, mut security) = (BTreeMap::new(), BTreeMap::new());
    for (written, value) in given {
        let (name, locate) = (written.strip_prefix(own).unwrap_or(written), |invalid: Invalid| {
            invalid.within(written).within("properties")
        });
        if let Some((_, option)) = OWN.iter().find(|(setting, _)| *setting == name) {
            return Err(locate(Invalid::new(format!("`{name}` is not set here")).help(format!("use `{option}`"))));
        }
        match meaning(name) {
            Some(Meaning::Security) => drop(security.insert(name, &**value)),
            known if known == Some(Meaning::Inert) || BARRED.contains(&name) => {
                return Err(locate(Invalid::new(format!("Millrace decides `{name}` itself")).help("remove it")));
            }
            Some(Meaning::Setting(name)) => drop(plain.insert(name.to_owned(), accepted(name, value).map_err(locate)?)),
            _ => drop(plain.insert(name.to_owned(), accepted(name, value).map_err(locate)?)),
        }
    }
    let (tls, sasl) = secured(cluster, &security, &plain).map_err(|invalid| invalid.within("properties"))?;
    Ok(Settings { plain, tls, sasl })
}

/// A setting that rules out transactions, and idempotence with them.
pub fn against_transactions(cluster: &Cluster) -> Option<String> {
    let rules_out = |(name, value): &(String, String)| match &**name {
        "acks" | "request.required.acks" => !["all", "-1"].contains(&&**value),
        "retries" => value == "0",
        "enable.idempotence" => value == "false",
        "max.in.flight.requests.per.connection" => value.parse::<u32>().is_ok_and(|count| count > 5),
        _ => false,
    };
    let (name, value) = settings(cluster, Side::Producer).ok()?.plain.into_iter().find(rules_out)?;
    Some(format!("`{name}: {value}`"))
}

/// A value as librdkafka spells it, if it takes it.
fn accepted(name: &str, value: &str) -> Result<String, Invalid> {
    let value = match (name, value.trim()) {
        ("acks" | "request.required.acks", "0") => {
            return Err(Invalid::new("only a broker's answer releases an event").help("write `1` or `all`"));
        }
        // The Java client lists classes in the order of preference, and librdkafka cannot mix their kinds.
        ("partition.assignment.strategy", list) if list.contains("Assignor") => {
            match list.split(',').next().and_then(|class| class.trim().rsplit('.').next()) {
                Some("RangeAssignor") => "range",
                Some("RoundRobinAssignor") => "roundrobin",
                Some("CooperativeStickyAssignor") => "cooperative-sticky",
                _ => return Err(Invalid::new("the assignors are range, round robin and cooperative sticky")),
            }
        }
        ("partition.assignment.strategy", list)
            if !list.split(',').all(|name| ["range", "roundrobin", "cooperative-sticky"].contains(&name.trim())) =>
        {
            return Err(Invalid::new("the assignors are `range`, `roundrobin` and `cooperative-sticky`"));
        }
        ("socket.send.buffer.bytes" | "socket.receive.buffer.bytes", "-1") => "0",
        ("batch.size", "0") => "1",
        (_, value) => value,
    };
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(value.to_owned()),
        Err(KafkaError::ClientConfig(_, why, ..)) => Err(Invalid::new(format!("Kafka's client refuses it: {why}"))),
        Err(error) => Err(Invalid::new(error)),
    }
}

/// The value of `name="value"` in a JAAS login module, or in the client's section of a whole JAAS file.
fn jaas_option(text: &str, name: &str) -> Option<String> {
    let section = text.split_once("KafkaClient").and_then(|(_, rest)| rest.trim_start().strip_prefix('{'));
    let module = section.map_or(text, |section| section.split("};").next().unwrap_or(section));
    let after = |(at, _): (usize, &str)| {
        module[..at].ends_with(char::is_whitespace).then_some(())?;
        module[at + name.len()..].trim_start().strip_prefix('=')
    };
    let mut chars = module.match_indices(name).find_map(after)?.trim_start().chars().peekable();
    let (quote, mut value) = (chars.next_if(|c| "\"'".contains(*c)), String::new());
    while let Some(c) = chars.next().filter(|c| quote.map_or(!c.is_whitespace() && *c != ';', |quote| *c != quote)) {
        value.extend(if c == '\\' { chars.next() } else { Some(c) });
    }
    Some(value)
}

/// `tls` and `sasl`, or else what the Java client's properties say in their place.
fn secured(
    cluster: &Cluster,
    java: &BTreeMap<&str, &str>,
    plain: &BTreeMap<String, String>,
) -> Result<(Option<TlsOptions>, Option<Sasl>), Invalid> {
    let get = |name: &str| java.get(name).copied();
    let protocol = get("security.protocol").unwrap_or("PLAINTEXT").trim().to_uppercase();
    if !["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"].contains(&&*protocol) {
        return Err(Invalid::new("`security.protocol` is `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`"));
    }
    let (has_tls, has_sasl) = (protocol.ends_with("SSL"), protocol.starts_with("SASL"));
    for name in java.keys() {
        let (block, is_on, is_given) = match name.split('.').next() {
            Some("ssl") => ("tls", has_tls, cluster.tls.is_some()),
            Some("sasl") => ("sasl", has_sasl, cluster.sasl.is_some()),
            _ => continue,
        };
        if is_given || !is_on {
            let why =
                if is_given { format!("`{block}` is given") } else { format!("`security.protocol` is {protocol}") };
            return Err(Invalid::new(format!("`{name}` has no effect, since {why}")));
        }
    }
    let path = |name: &str| Some(resolve_path(&cluster.base, get(name)?.as_ref()));
    let tls = json!({
        "ca": path("ssl.truststore.location"),
        "ca_password": get("ssl.truststore.password"),
        "cert": path("ssl.keystore.location"),
        "password": get("ssl.keystore.password").or(get("ssl.key.password")).filter(|_| java.contains_key("ssl.keystore.location")),
        "verify": get("ssl.endpoint.identification.algorithm").filter(|name| !name.eq_ignore_ascii_case("https")).map(|_| "chain"),
    });
    let tls = has_tls.then(|| serde_json::from_value(tls)).transpose().map_err(Invalid::new)?;
    let mechanism = json!(get("sasl.mechanism").unwrap_or("GSSAPI").trim().to_uppercase());
    let mechanism = serde_json::from_value(mechanism)
        .map_err(|_| Invalid::new("`sasl.mechanism` is `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `GSSAPI`"))?;
    let option = |name: &str| jaas_option(get("sasl.jaas.config")?, name);
    let sasl = Sasl {
        mechanism,
        username: option("username").or(option("principal")).or(plain.get("sasl.username").cloned()),
        password: option("password").or(plain.get("sasl.password").cloned()),
        keytab: option("keyTab").map(|path| resolve_path(&cluster.base, path.as_ref())),
        service: get("sasl.kerberos.service.name").map(str::to_owned).or(option("serviceName")),
    };
    Ok((cluster.tls.clone().or(tls), cluster.sasl.clone().or(has_sasl.then_some(sasl))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(properties: serde_json::Value) -> Cluster {
        serde_json::from_value(json!({ "brokers": "k:9092", "properties": properties })).unwrap()
    }

    #[test]
    fn the_java_clients_names_become_settings_and_a_login() {
        let cluster = with(json!({
            "producer.max.request.size": "5000",
            "max.request.size": "2000",
            "consumer.partition.assignment.strategy": "org.apache.kafka.clients.consumer.RangeAssignor",
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "scram-sha-512",
            "sasl.jaas.config": r#"x.ScramLoginModule required username=me password = "a \"b\"; c";"#,
        }));
        let Settings { plain, tls, sasl } = settings(&cluster, Side::Producer).unwrap();
        assert_eq!(plain, [("message.max.bytes".to_owned(), "5000".to_owned())].into());
        let Sasl { mechanism, username, password, .. } = sasl.unwrap();
        assert_eq!((mechanism, &*username.unwrap(), &*password.unwrap()), (Mechanism::Scram512, "me", r#"a "b"; c"#));
        assert!(tls.is_some());
        assert_eq!(settings(&cluster, Side::Consumer).unwrap().plain["partition.assignment.strategy"], "range");
    }

    #[test]
    fn what_would_do_nothing_or_harm_is_refused() {
        for (name, value, why) in [
            ("acks", "0", "broker's answer"),
            ("akcs", "1", "No such configuration property"),
            ("group.id", "g", "not set here"),
            ("fetch.min.bytes", "1", "no effect on a producer"),
            ("plugin.library.paths", "x", "decides"),
            ("ssl.truststore.location", "x", "no effect"),
        ] {
            let refusal = check(&with(json!({ name: value })), &[Side::Producer]).unwrap_err();
            assert!(refusal.message.contains(why), "{refusal}");
        }
    }
}
