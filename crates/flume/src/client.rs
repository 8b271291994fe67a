//! The file that `avro-client --rpcProps` reads.

use std::cell::RefCell;

use millrace_pipeline::{Node, Problems};

use crate::keys::Keys;
use crate::substitute::Lookups;
use crate::{Environment, Properties, sinks};

/// The options of an `avro` or a `thrift` sink that sends as the file says.
pub fn client_options(properties: &Properties, environment: &Environment, problems: &mut Problems) -> Option<Node> {
    let (findings, lookups) =
        (RefCell::default(), Lookups { environment, properties: &properties.all, filters: Default::default() });
    let keys = Keys::new(&lookups, &findings, String::new());
    let options = translate(&keys).inspect(|_| keys.finish());
    properties.problems.iter().cloned().chain(findings.take().problems).for_each(|problem| problems.push(problem));
    options
}

fn translate(keys: &Keys<'_>) -> Option<Node> {
    let kinds = [
        ("default", "avro"),
        ("default_failover", "failover"),
        ("default_loadbalance", "balance"),
        ("thrift", "thrift"),
    ];
    let kind = if keys.has("client.type") { keys.choice("client.type", &kinds)? } else { keys.fixed("avro") };
    keys.required("hosts", Keys::word)?;
    keys.inert(&["max-attempts"]);
    let endpoints: Vec<_> =
        keys.list("hosts").iter().map(|name| keys.required(&format!("hosts.{}", name.text()), Keys::word)).collect();
    let protocol = if kind.text() == "thrift" { "thrift" } else { "avro" };
    let mut options = keys.typed(protocol).with("endpoints", keys.items(endpoints.into_iter().collect::<Option<_>>()?));
    if kind.text() == "balance" {
        let order = keys.choice("host-selector", &[("round_robin", "round_robin"), ("random", "random")]);
        let longest = keys.amount("maxBackoff", "ms");
        options.set("balance", order.unwrap_or_else(|| keys.fixed("round_robin")));
        options.set("max_backoff", if keys.is("backoff") == Some(true) { longest } else { Some(keys.fixed("0s")) });
    }
    sinks::rpc(keys, protocol, options)
}
