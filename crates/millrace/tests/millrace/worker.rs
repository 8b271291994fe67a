//! The workers of a cluster, each with a folder that stands for its machine.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use millrace_testkit::peers::free_port;
use serde_json::Value;

use crate::client::Caller;
use crate::site::{Daemon, Site};

/// What all workers of a cluster have in common.
#[derive(Clone)]
pub struct Fleet {
    pub name: String,
    pub brokers: String,
    pub catalog: Option<String>,
    pub pipeline: String,
}

pub struct Worker {
    pub name: String,
    pub port: u16,
    pub daemon: Option<Daemon>,
    pub site: Site,
}

impl Fleet {
    pub fn config(&self, worker: &str, port: u16) -> String {
        let Self { name, brokers, catalog, pipeline } = self;
        let (server, catalog) = catalog
            .as_ref()
            .map(|url| (format!("server: {{ listen: {port} }}"), format!("catalog: '{url}'")))
            .unwrap_or_default();
        format!(
            "cluster: {{ name: {name}, worker: {worker}, kafka: {{ brokers: '{brokers}' }}, {catalog} }}\n{server}\n{pipeline}"
        )
    }

    /// It does not run yet.
    pub fn machine(&self, name: &str) -> Worker {
        let port = free_port();
        Worker { name: name.to_owned(), port, daemon: None, site: Site::new(&self.config(name, port)) }
    }

    pub fn worker(&self, name: &str) -> Worker {
        let mut worker = self.machine(name);
        worker.start();
        worker
    }
}

impl Worker {
    pub fn start(&mut self) {
        self.daemon = Some(self.site.start());
    }

    pub fn stop(&mut self) {
        self.daemon.take().unwrap().stop();
    }

    pub fn admin(&self) -> Caller {
        Caller::with_role(&self.site, self.port, "admin")
    }

    /// The same caller, at this worker.
    pub fn reached_by(&self, caller: &Caller) -> Caller {
        Caller { port: self.port, ..caller.clone() }
    }
}

/// Like `Site::wait_until`, but a failure shows what each worker has said.
#[track_caller]
pub fn wait_until<'a>(workers: impl IntoIterator<Item = &'a Worker>, what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(150);
    while !holds() {
        if Instant::now() > deadline {
            let story = |Worker { name, site, .. }: &Worker| {
                format!("--- {name}\n{}{}", site.read("messages"), site.run("status -c m.yaml").stdout)
            };
            panic!("gave up waiting until {what}\n{}", workers.into_iter().map(story).collect::<String>());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// How many partitions of a stage each worker has, in an answer to `GET /cluster`. Those of none count for `-`.
pub fn shares(cluster: &Value, stage: &str) -> BTreeMap<String, usize> {
    let mut shares = BTreeMap::new();
    for task in cluster["assignments"].as_array().unwrap().iter().filter(|task| task["stage"] == stage) {
        *shares.entry(task["worker"].as_str().unwrap_or("-").to_owned()).or_default() += 1;
    }
    shares
}
