//! Flume's TLS keys, and the system properties and variables behind them, as a `tls` block.

use millrace_pipeline::Node;

use crate::keys::Keys;

/// A component's own key, or else the setting for the whole process.
fn setting(keys: &Keys<'_>, own: Option<Node>, property: &str, variable: &str) -> Option<Node> {
    let environment = keys.environment();
    let from_variable =
        || Some(Node::secret(environment.variables.get(variable)?, &format!("${{env:{variable}}}"), keys.place));
    own.or_else(|| environment.properties.get(property).map(|value| keys.fixed(value))).or_else(from_variable)
}

fn suites(keys: &Keys<'_>, options: Node) -> Node {
    let list = |key: &str, property: &str, variable: &str| {
        let node = setting(keys, keys.word(key), &format!("flume.ssl.{property}"), &format!("FLUME_SSL_{variable}"))?;
        Some(
            node.text()
                .split([' ', ','])
                .filter(|name| !name.is_empty())
                .map(|name| Node::scalar(name, node.place()))
                .collect::<Vec<_>>(),
        )
    };
    let included = list("include-protocols", "include.protocols", "INCLUDE_PROTOCOLS");
    let excluded = list(keys.or_old("exclude-protocols", "excludeProtocols"), "exclude.protocols", "EXCLUDE_PROTOCOLS")
        .unwrap_or_default();
    let has = |names: &[Node], name: &str| names.iter().any(|own| own.text() == name);
    let is_allowed = |name: &&str| included.as_ref().is_none_or(|names| has(names, name)) && !has(&excluded, name);
    let protocols: Vec<Node> =
        ["TLSv1.2", "TLSv1.3"].into_iter().filter(is_allowed).map(|name| keys.fixed(name)).collect();
    options
        .with("protocols", (protocols.len() < 2).then(|| Node::list(protocols, keys.place)))
        .with(
            "ciphers",
            list("include-cipher-suites", "include.cipherSuites", "INCLUDE_CIPHERSUITES")
                .and_then(|names| keys.items(names)),
        )
        .with(
            "exclude_ciphers",
            list("exclude-cipher-suites", "exclude.cipherSuites", "EXCLUDE_CIPHERSUITES")
                .and_then(|names| keys.items(names)),
        )
}

/// Whether TLS is on. Keys for it that are there while it is off are reported.
fn is_on(keys: &Keys<'_>, store: &str) -> bool {
    let is_on = keys.is(keys.or_old("ssl", "enableSSL")) == Some(true);
    // A keystore's contents tell its type.
    keys.word(&format!("{store}-type"));
    if !is_on {
        keys.word(store).inspect(|path| keys.warn(path.place(), "TLS is off, since `ssl` is not `true`"));
    }
    is_on
}

pub fn listener(keys: &Keys<'_>) -> Option<Node> {
    is_on(keys, "keystore").then_some(())?;
    let store = setting(keys, keys.word("keystore"), "javax.net.ssl.keyStore", "FLUME_SSL_KEYSTORE_PATH");
    let store = store.or_else(|| keys.required("keystore", Keys::word))?;
    let password = keys.text(keys.or_old("keystore-password", "keystorePassword"));
    let password = setting(keys, password, "javax.net.ssl.keyStorePassword", "FLUME_SSL_KEYSTORE_PASSWORD");
    Some(suites(keys, keys.map().with("cert", keys.absolute(store)).with("password", password)))
}

/// As in Flume, the name in the server's certificate is not checked.
pub fn client(keys: &Keys<'_>) -> Option<Node> {
    is_on(keys, "truststore").then_some(())?;
    let trusts_all = keys.is("trust-all-certs") == Some(true);
    let options = trust(keys, keys.word("truststore"), keys.text("truststore-password")).filter(|_| !trusts_all);
    Some(suites(
        keys,
        options.unwrap_or_else(|| keys.map()).with("verify", keys.fixed(if trusts_all { "none" } else { "chain" })),
    ))
}

/// `None` if no truststore is given anywhere.
pub fn trust(keys: &Keys<'_>, store: Option<Node>, password: Option<Node>) -> Option<Node> {
    let store = setting(keys, store, "javax.net.ssl.trustStore", "FLUME_SSL_TRUSTSTORE_PATH")?;
    let password = setting(keys, password, "javax.net.ssl.trustStorePassword", "FLUME_SSL_TRUSTSTORE_PASSWORD");
    Some(keys.map().with("ca", keys.absolute(store)).with("ca_password", password))
}

pub fn refuse_kerberos(keys: &Keys<'_>) -> Option<()> {
    match keys.is("kerberos") {
        Some(true) => keys.refuse(keys.place, "Thrift with Kerberos is not supported", "use `ssl = true`"),
        _ => Some(()),
    }
}
