//! What only a running pipeline knows, and the heartbeats that travel its lines.
//!
//! Each task has a *beat*: the time up to which all that had reached the sources before it has passed it. A source
//! beats whenever it has nothing left to read. A reader whose cursors run dry takes over the oldest beat of the tasks
//! that write its topics. So an idle line beats all along its length, and a dead or lagging one does not. These
//! beats are in memory, and cost no commit.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use millrace_model::Millis;
use millrace_topics::Report;
use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::{Health, Meter, Monitor, Tenant};

#[derive(Default)]
pub(crate) struct Facts {
    pub monitors: Vec<Monitor>,
    /// By topic, the tasks that write it, each with its stage's name.
    pub writers: BTreeMap<String, Vec<(Arc<str>, Monitor)>>,
    pub refused_reload: Option<String>,
    pub store_failure: Option<String>,
    /// By subject, what is wrong outside the stages.
    pub faults: BTreeMap<String, String>,
    /// The enrolled agents that are no longer heard from, each with since when.
    pub silent_agents: BTreeMap<String, Millis>,
    pub tenants: Arc<[Tenant]>,
    pub started: Millis,
    /// How things stood just before the plan's new tasks were started.
    pub applied: Arc<Report>,
}

#[derive(Clone, Default)]
pub struct Live {
    pub(crate) facts: Arc<Mutex<Facts>>,
    pub meter: Arc<Meter>,
    cluster: Arc<OnceLock<Arc<dyn Cluster>>>,
}

/// The beats of the tasks that write some topics, each with its stage, and the latest that any beat can be.
#[derive(Debug, Clone, Default)]
pub struct Beats(pub Vec<(Arc<str>, Millis)>, pub Millis);

impl Beats {
    /// The oldest among the chosen stages. A topic that no stage writes is always up to date.
    pub fn of(&self, chosen: impl Fn(&str) -> bool) -> Millis {
        self.0.iter().filter(|(stage, _)| chosen(stage)).map(|(_, beat)| *beat).fold(self.1, Millis::min)
    }
}

impl Live {
    /// Call it before the engine starts.
    pub fn join(&self, cluster: Arc<dyn Cluster>) {
        self.cluster.get_or_init(|| cluster);
    }

    pub fn cluster(&self) -> Option<&Arc<dyn Cluster>> {
        self.cluster.get()
    }

    /// Of each task in this process.
    pub fn health(&self) -> Vec<Health> {
        self.facts.lock().monitors.iter().map(Monitor::health).collect()
    }

    /// What is wrong in this process outside its stages.
    pub fn faults(&self) -> Vec<String> {
        let facts = self.facts.lock();
        let folder = facts.store_failure.iter().map(|cause| format!("the data folder is failing: {cause}"));
        folder.chain(facts.faults.values().cloned()).collect()
    }

    /// For each topic that stages of this host write, the oldest of their beats.
    pub fn host_beats(&self, now: Millis) -> BTreeMap<String, Millis> {
        let oldest =
            |writers: &[(_, Monitor)]| writers.iter().map(|(_, monitor)| monitor.beat()).fold(now, Millis::min);
        self.facts.lock().writers.iter().map(|(topic, writers)| (topic.clone(), oldest(writers))).collect()
    }

    pub fn set_silent_agents(&self, agents: BTreeMap<String, Millis>) {
        self.facts.lock().silent_agents = agents;
    }

    pub(crate) fn beats(&self, topics: &[String], now: Millis) -> Beats {
        let facts = self.facts.lock();
        let writers = topics.iter().filter_map(|topic| facts.writers.get(topic)).flatten();
        Beats(writers.map(|(stage, monitor)| (stage.clone(), monitor.beat())).collect(), now)
    }

    /// Whether a task that writes one of these topics waits for room.
    pub(crate) fn lacks_room<'a>(&self, topics: impl Iterator<Item = &'a String>) -> bool {
        let facts = self.facts.lock();
        topics.filter_map(|topic| facts.writers.get(topic)).flatten().any(|(_, monitor)| monitor.is_waiting())
    }

    pub fn tenants(&self) -> Arc<[Tenant]> {
        self.facts.lock().tenants.clone()
    }

    /// When the process began to run its pipeline.
    pub fn started(&self) -> Millis {
        self.facts.lock().started
    }

    /// The topics and groups as they stood when the running plan took effect.
    pub fn applied(&self) -> Arc<Report> {
        self.facts.lock().applied.clone()
    }

    /// Reports, or with `None` withdraws, something that needs a person and belongs to no stage.
    pub fn fault(&self, subject: &str, message: Option<String>) {
        let faults = &mut self.facts.lock().faults;
        match message {
            Some(message) if faults.get(subject) != Some(&message) => {
                tracing::error!("{message}");
                faults.insert(subject.to_owned(), message);
            }
            Some(_) => {}
            None => drop(faults.remove(subject)),
        }
    }
}
