//! A running pipeline.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_model::Millis;
use millrace_topics::{Report, StoreError, StoreKind, TaskId};

use crate::control::Admin;
use crate::plan::{Kind, Made, Stage};
use crate::stage::Stop;
use crate::supervisor::Running;
use crate::{Health, Monitor, Plan, World};

/// How long a task gets to finish its step.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long a stop waits for stored events to reach the sinks. What is left stays for the next start.
const DRAIN: Duration = Duration::from_secs(2);
/// The same, if what is left would be lost.
const DRAIN_MEMORY: Duration = Duration::from_secs(10);
/// How long a stage must have been failing or waiting before a run that should end gives up on it.
const STUCK_AFTER: i64 = 3000;
/// The same in a cluster, whose tasks also fail while Kafka chooses a leader.
const SEAT_STUCK_AFTER: i64 = 20_000;

/// How far a run that should end has come.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    /// Events that the sources have taken, ever.
    pub taken: u64,
    /// What the sources know they have yet to read.
    pub unread_bytes: u64,
    /// Events and rows that wait in topics.
    pub pending: u64,
    /// Every source has finished and every stage has read everything.
    pub drained: bool,
    /// Whatever has work left has been failing or waiting for some time.
    pub stuck: bool,
}

pub struct Engine {
    world: World,
    plan: Plan,
    tasks: Vec<Running>,
    /// In a cluster, when a run that should end had first handed all its events to Kafka.
    shipped_at: Option<Millis>,
}

impl Engine {
    pub fn start(world: World, plan: Plan) -> Result<Self, StoreError> {
        world.live.facts.lock().started = world.clock.now();
        let mut engine = Self { world, plan: Plan::default(), tasks: Vec::new(), shipped_at: None };
        engine.apply(plan)?;
        Ok(engine)
    }

    /// Switches to another plan. Stages that it leaves unchanged go on undisturbed. If it is refused, the old plan
    /// goes on.
    pub fn apply(&mut self, plan: Plan) -> Result<(), StoreError> {
        let made = self.made().with(&self.world.store.report()?);
        let plan = plan.with_topics(&made).map_err(StoreError::Refused)?;
        let is_same = |task: &Running, stage: &Stage| {
            (&stage.name, &stage.fingerprint) == (&task.stage().name, &task.stage().fingerprint)
        };
        let new: Vec<_> =
            plan.stages.iter().filter(|stage| !self.tasks.iter().any(|task| is_same(task, stage))).cloned().collect();
        // Whatever needs nothing that an old stage holds is started first, so that its failure disturbs none of them.
        // A port counts as held whichever host it is bound on.
        let held: Vec<String> = self.tasks.iter().flat_map(|task| task.stage().exclusive()).collect();
        let (later, first): (Vec<_>, Vec<_>) = new.iter().partition(|stage| {
            stage
                .exclusive()
                .iter()
                .any(|thing| held.iter().any(|old| old.rsplit(':').next() == thing.rsplit(':').next()))
        });
        let once = self.world.once;
        let start = |stage: &Arc<Stage>| {
            stage.start(once).map_err(|failure| std::io::Error::other(format!("{}: {failure}", stage.name)))
        };
        let mut has_made_topics = false;
        let started = first.into_iter().try_for_each(start).and_then(|()| {
            let changed =
                self.tasks.extract_if(.., |task| !plan.stages.iter().any(|stage| is_same(task, stage))).collect();
            has_made_topics = self.stop_tasks(changed, Stop::Reload);
            later.into_iter().try_for_each(start)
        });
        let configured = started.map_err(StoreError::Io).and_then(|()| self.world.store.configure(&plan.layout));
        match configured {
            Ok(()) => {
                let shared = plan.stages.iter().filter_map(|stage| stage.shared());
                self.world.live.cluster().iter().zip([shared]).for_each(|(cluster, own)| cluster.share(own.collect()));
                self.world.live.facts.lock().tenants = plan.tenants.clone().into();
                self.plan = plan;
            }
            // The old stages take their ports back as they open.
            Err(_) => new.iter().for_each(|stage| stage.stop()),
        }
        self.start_tasks()?;
        if has_made_topics { self.apply(self.plan.clone()).and(configured) } else { configured }
    }

    fn start_tasks(&mut self) -> std::io::Result<()> {
        let report = self.world.store.report();
        let seats = self.world.live.cluster().map(|cluster| cluster.seats()).unwrap_or_default();
        // No task reads a beat before all of them are listed.
        let mut facts = self.world.live.facts.lock();
        report.into_iter().for_each(|report| facts.applied = Arc::new(report));
        for stage in &self.plan.stages {
            if stage.is_shared {
                for seat in seats.iter().filter(|seat| seat.stage == stage.name && stage.reads().contains(&seat.topic))
                {
                    if self.tasks.iter().all(|task| task.seat() != Some(seat)) {
                        let id = TaskId { stage: seat.stage.clone(), partition: seat.partition };
                        self.tasks.push(Running::start(&self.world, stage, id, Some(seat.clone()))?);
                    }
                }
            } else if self.tasks.iter().all(|task| task.stage().name != stage.name) {
                for id in stage.tasks() {
                    self.tasks.push(Running::start(&self.world, stage, id, None)?);
                }
            }
        }
        facts.monitors = self.tasks.iter().map(|task| task.monitor().clone()).collect();
        facts.writers.clear();
        for task in self.tasks.iter().filter(|task| task.seat().is_none()) {
            let writer = (Arc::from(&*task.stage().name), task.monitor().clone());
            task.stage()
                .writes()
                .into_iter()
                .for_each(|topic| facts.writers.entry(topic).or_default().push(writer.clone()));
        }
        Ok(())
    }

    /// Runs just the seats that the cluster has given this worker.
    fn take_seats(&mut self) -> std::io::Result<()> {
        let Some(seats) = self.world.live.cluster().map(|cluster| cluster.seats()) else { return Ok(()) };
        if self.tasks.iter().filter_map(Running::seat).collect::<BTreeSet<_>>().into_iter().eq(&seats) {
            return Ok(());
        }
        let gone = self.tasks.extract_if(.., |task| task.seat().is_some_and(|seat| !seats.contains(seat))).collect();
        Running::stop_all(gone, Stop::Reload, PATIENCE, || {});
        self.start_tasks()
    }

    /// A source's last events may need topics that are not there yet. Returns whether any were made.
    fn stop_tasks(&self, tasks: Vec<Running>, why: Stop) -> bool {
        let stages: Vec<Arc<Stage>> = tasks.iter().map(|task| task.stage().clone()).collect();
        let mut known: BTreeSet<String> = self.plan.layout.topics.keys().cloned().collect();
        Running::stop_all(tasks, why, PATIENCE, || {
            let before = known.len();
            known
                .extend(stages.iter().filter_map(|stage| stage.router()).flat_map(|router| router.made.lock().clone()));
            let created = self.plan.layout.topics.iter().filter(|(_, topic)| topic.by_client);
            let made = || Made {
                by_sources: known.clone(),
                by_clients: created.map(|(name, topic)| (name.clone(), topic.partitions())).collect(),
            };
            if known.len() > before
                && let Ok(plan) = self.plan.clone().with_topics(&made())
                && let Err(error) = self.world.store.configure(&plan.layout)
            {
                tracing::error!("a new topic could not be made: {error}");
            }
        });
        known.len() > self.plan.layout.topics.len()
    }

    /// The topics that running sources have named after headers, or that their clients have asked for.
    fn made(&self) -> Made {
        let stages = || self.tasks.iter().map(Running::stage);
        let routers = || stages().filter_map(|stage| stage.router()).filter(|router| !router.patterns.is_empty());
        let cluster = self.world.live.cluster().filter(|_| routers().next().is_some());
        let elsewhere = cluster.into_iter().flat_map(|cluster| cluster.topics());
        Made {
            by_sources: (routers().flat_map(|router| router.made.lock().clone()))
                .chain(elsewhere.filter(|topic| routers().any(|router| router.could_make(topic))))
                .collect(),
            by_clients: stages().flat_map(|stage| stage.wanted()).collect(),
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Records why the configuration on disk is not the one that runs, or that it is again.
    pub fn set_refused_reload(&self, why: Option<String>) {
        self.world.live.facts.lock().refused_reload = why;
    }

    /// What answers other commands' requests.
    pub fn admin(&self) -> Admin {
        Admin::live(self.world.store.clone(), self.world.clock.clone(), self.world.live.clone())
    }

    /// Does what is due by the clock. Call it several times a second.
    pub fn maintain(&mut self) {
        let mut result = self.world.store.maintain().and(self.take_seats().map_err(StoreError::Io));
        let Made { by_sources, by_clients } = self.made();
        let is_new = |topic: &String| !self.plan.layout.topics.contains_key(topic);
        // A client may ask anew for one that `topic forget` has deleted.
        let is_missing = |topic: &String| self.world.store.clone().folder().shape(topic).is_none();
        if result.is_ok() && (by_sources.iter().any(is_new) || by_clients.keys().any(is_missing)) {
            result = match self.apply(self.plan.clone()) {
                Err(StoreError::Refused(why)) if !by_clients.is_empty() => {
                    self.tasks.iter().for_each(|task| task.stage().refuse_wanted(&why));
                    Ok(())
                }
                applied => applied,
            };
        }
        let mut live = self.world.live.facts.lock();
        let failure = result.err().map(|error| error.to_string());
        if let Some(cause) = failure.as_ref().filter(|_| live.store_failure != failure) {
            tracing::error!("the data folder is failing: {cause}");
        }
        live.store_failure = failure;
    }

    fn all_finished(&self, among: impl Fn(&Kind) -> bool) -> bool {
        let mut tasks = self.tasks.iter().filter(|task| among(&task.stage().kind)).peekable();
        tasks.peek().is_some() && tasks.all(|task| task.monitor().has_finished())
    }

    /// Whether there are sources, and all have ended.
    pub fn sources_finished(&self) -> bool {
        self.all_finished(|kind| matches!(kind, Kind::Source { .. }))
    }

    /// Whether there are sinks, and none can ever take more.
    pub fn sinks_closed(&self) -> bool {
        self.all_finished(|kind| matches!(kind, Kind::Sink { .. }))
    }

    pub fn progress(&mut self) -> Result<Progress, StoreError> {
        let (mut progress, now) = (self.own_progress(true)?, self.world.clock.now());
        if let Some(cluster) = self.world.live.cluster().filter(|_| progress.drained) {
            progress.drained = cluster.beat() >= *self.shipped_at.get_or_insert(now);
            let is_stuck =
                |health: &Health| health.failing.as_ref().is_some_and(|own| now - own.since >= SEAT_STUCK_AFTER);
            progress.stuck = cluster.workers().iter().flat_map(|worker| &worker.health).any(is_stuck);
        }
        Ok(progress)
    }

    /// Of the stages that belong to this host. `will_end` is whether the sources are on their way to their end.
    fn own_progress(&self, will_end: bool) -> Result<Progress, StoreError> {
        let tasks = || self.tasks.iter().filter(|task| task.seat().is_none());
        // Health first: whatever a finished source wrote is then in the report.
        let health: Vec<(bool, Health)> =
            tasks().map(|task| (task.stage().is_source(), task.monitor().health())).collect();
        let report = self.world.store.report()?;
        let now = self.world.clock.now();
        let (mut progress, mut is_held) = (Progress { drained: true, stuck: true, ..Progress::default() }, false);
        for ((is_source, health), task) in health.iter().zip(tasks()) {
            let ledger = report.stage(&health.stage).cloned().unwrap_or_default();
            let unread = report
                .groups
                .iter()
                .any(|group| group.stages.contains(&health.stage) && group.pins && group.offset < group.end);
            if *is_source {
                progress.taken += ledger.counts.taken;
                progress.unread_bytes += health.gauges.get(Monitor::UNREAD_BYTES).unwrap_or(&0);
            }
            let later = task.monitor().health();
            let unsettled = health.unsettled || later.unsettled;
            if (health.awaits_end || later.awaits_end) && later.failing.is_none() && later.waiting.is_none() {
                is_held = true;
            } else if !health.started
                || unsettled
                || health.failing.is_some()
                || unread
                || (*is_source && !health.finished)
            {
                progress.drained = false;
                progress.stuck &= health
                    .failing
                    .iter()
                    .chain(&health.waiting)
                    .any(|trouble| health.finished || now - trouble.since >= STUCK_AFTER);
            }
        }
        progress.pending = pending(&report);
        progress.stuck &= !progress.drained;
        progress.drained &= !(is_held && will_end);
        Ok(progress)
    }

    /// Stops the sources, gives the other stages a moment to catch up, and stops them too.
    pub fn stop(&mut self) -> Result<(), StoreError> {
        let (sources, readers) = std::mem::take(&mut self.tasks).into_iter().partition(|task| task.stage().is_source());
        self.tasks = readers;
        self.stop_tasks(sources, Stop::Exit);
        // What was acknowledged early is not shown to the sinks until it is synced.
        self.world.store.flush()?;
        let volatile = self.plan.layout.topics.values().any(|topic| topic.store == StoreKind::Memory);
        let deadline = Instant::now() + if volatile { DRAIN_MEMORY } else { DRAIN };
        while Instant::now() < deadline
            && self.own_progress(false).is_ok_and(|progress| !progress.drained && !progress.stuck)
        {
            std::thread::sleep(Duration::from_millis(10));
        }
        Running::stop_all(std::mem::take(&mut self.tasks), Stop::Exit, PATIENCE, || {});
        self.world.live.cluster().iter().for_each(|cluster| cluster.leave());
        self.world.store.flush()
    }
}

fn pending(report: &Report) -> u64 {
    report.stages.iter().filter(|stage| !stage.removed).map(|stage| stage.pending).sum()
}
