//! What old clusters keep in ZooKeeper: their brokers, and the offsets of Flume 1.6's groups.

use millrace_runtime::stage::Failure;
use serde_json::Value;
use zookeeper_client::{Client, Error};

use crate::client::PATIENCE;

/// The name and data of each child of a node. None if there is no such node.
fn children(ensemble: &str, path: &str) -> Result<Vec<(String, Vec<u8>)>, Failure> {
    let read = async {
        let client = Client::connect(ensemble).await?;
        let mut all = Vec::new();
        for name in client.list_children(path).await? {
            all.push((name.clone(), client.get_data(&format!("{path}/{name}")).await?.0));
        }
        Ok(all)
    };
    match millrace_net::runtime()?.block_on(async { tokio::time::timeout(PATIENCE, read).await }) {
        Ok(Ok(all)) => Ok(all),
        Ok(Err(Error::NoNode)) => Ok(Vec::new()),
        Ok(Err(error)) => Err(format!("cannot read {path} in ZooKeeper at {ensemble}: {error}").into()),
        Err(_) => Err(format!("ZooKeeper at {ensemble} does not answer").into()),
    }
}

pub fn brokers(ensemble: &str) -> Result<Vec<String>, Failure> {
    let address = |(_, data): (String, Vec<u8>)| {
        let broker: Value = serde_json::from_slice(&data).ok()?;
        let plain = broker["host"].as_str().map(|host| format!("{host}:{}", broker["port"]));
        plain.or_else(|| Some(broker["endpoints"][0].as_str()?.rsplit("://").next()?.to_owned()))
    };
    let brokers: Vec<String> = children(ensemble, "/brokers/ids")?.into_iter().filter_map(address).collect();
    if brokers.is_empty() {
        return Err(format!("ZooKeeper at {ensemble} lists no Kafka broker; name the brokers themselves").into());
    }
    Ok(brokers)
}

/// By partition.
pub fn offsets(ensemble: &str, group: &str, topic: &str) -> Result<Vec<(usize, u64)>, Failure> {
    let parse = |(name, data): (String, Vec<u8>)| Some((name.parse().ok()?, str::from_utf8(&data).ok()?.parse().ok()?));
    Ok(children(ensemble, &format!("/consumers/{group}/offsets/{topic}"))?.into_iter().filter_map(parse).collect())
}
