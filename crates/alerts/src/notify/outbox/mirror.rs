//! In a cluster, the worker that has the outbox shows what is active and silenced, and the others copy it to their desks.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_runtime::cluster::Cluster;
use millrace_runtime::stage::{State, Txn};
use serde::de::DeserializeOwned;

use super::{ACTIVE, SILENCE};
use crate::Desk;

const DESK: &str = "desk/";
const WAITING: &str = "waiting";

/// The outbox's side. While it lives, this worker's desk is the true one.
pub struct Mirror {
    cluster: Arc<dyn Cluster>,
    desk: Desk,
    /// What to show once it is committed.
    changes: BTreeMap<String, Option<Vec<u8>>>,
    waiting: Option<usize>,
}

fn name(key: &[u8]) -> Option<String> {
    str::from_utf8(key).ok().filter(|key| key.starts_with(ACTIVE) || key.starts_with(SILENCE)).map(str::to_owned)
}

impl Mirror {
    pub fn new(cluster: &Arc<dyn Cluster>, desk: &Desk, state: &State) -> Self {
        let mut changes: BTreeMap<_, _> = cluster.shown(DESK).into_keys().map(|name| (name, None)).collect();
        changes.remove(WAITING);
        changes.extend(state.iter().filter_map(|(key, value)| Some((name(key)?, Some(value.clone())))));
        desk.0.lock().keepers += 1;
        Self { cluster: cluster.clone(), desk: desk.clone(), changes, waiting: None }
    }

    pub fn note(&mut self, txn: &Txn) {
        self.changes.extend(txn.state().filter_map(|(key, value)| Some((name(key)?, value.map(<[u8]>::to_vec)))));
    }

    pub fn show(&mut self) {
        let waiting = self.desk.waiting();
        if self.waiting.replace(waiting) != Some(waiting) {
            self.changes.insert(WAITING.to_owned(), Some(waiting.to_string().into_bytes()));
        }
        for (name, value) in std::mem::take(&mut self.changes) {
            self.cluster.show(&format!("{DESK}{name}"), value);
        }
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.desk.0.lock().keepers -= 1;
    }
}

/// The other side: what was last copied.
#[derive(Default)]
pub struct Reflection(Option<BTreeMap<String, bytes::Bytes>>);

fn under<T: DeserializeOwned>(shown: &BTreeMap<String, bytes::Bytes>, prefix: &str) -> BTreeMap<String, T> {
    let parse = |(name, json): (&String, &bytes::Bytes)| {
        Some((name.strip_prefix(prefix)?.to_owned(), serde_json::from_slice(json).ok()?))
    };
    shown.iter().filter_map(parse).collect()
}

impl Reflection {
    /// Returns whether this worker has the outbox, and so needs no copy.
    pub fn update(&mut self, cluster: &dyn Cluster, desk: &Desk) -> bool {
        let (shown, papers) = (cluster.shown(DESK), &mut *desk.0.lock());
        if papers.keepers > 0 {
            self.0 = None;
        } else if self.0.as_ref() != Some(&shown) {
            (papers.active, papers.silences) = (under(&shown, ACTIVE), under(&shown, SILENCE));
            papers.waiting = under::<usize>(&shown, WAITING).into_values().sum();
            self.0 = Some(shown);
        }
        papers.keepers > 0
    }
}
