//! How a task is doing right now. Unlike the ledger, none of this is stored.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_model::Millis;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::{error, info, warn};

use crate::capture::CaptureStatus;

const NOTICES_MAX: usize = 32;
const OVERFLOW: &str = "~";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    pub since: Millis,
    pub cause: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlarmKind {
    /// A captured table has just changed.
    Schema,
    /// A database may soon drop what has not been read, or keeps too much of it.
    Retention,
    /// A table's rows no longer come.
    Stopped,
}

/// What a task wants a health alert raised for at once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarm {
    pub kind: AlarmKind,
    pub subject: String,
    pub summary: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Health {
    pub stage: String,
    /// In a cluster, where it runs; and for a shared stage, the topic and the partition that it reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seat: Option<(String, u32)>,
    /// It is being retried.
    pub failing: Option<Trouble>,
    /// There is no room for what it has to write.
    pub waiting: Option<Trouble>,
    /// Part of its work fails while the rest goes on, such as one file that cannot be read. By subject.
    pub faults: BTreeMap<String, String>,
    /// What a person should know, such as a glob that matches nothing. By subject.
    pub notices: BTreeMap<String, String>,
    pub gauges: BTreeMap<String, u64>,
    /// What has happened since the stage was started, such as `connections opened`. A member of a group has its name
    /// and a slash in front.
    #[serde(default)]
    pub counters: BTreeMap<String, u64>,
    /// It has been opened, and has taken a step.
    pub started: bool,
    /// A source that will have no more, or a sink that can take no more.
    pub finished: bool,
    /// Up to when all that reached the sources before it has passed it; 0 until it has first caught up. A source
    /// that sleeps until there is input vouches for the time that it sleeps.
    #[serde(default)]
    pub beat: Millis,
    /// It has read all its input, and still has work in hand.
    #[serde(default)]
    pub unsettled: bool,
    /// It has read all its input, and holds some of it until more comes or the sources end.
    #[serde(default)]
    pub awaits_end: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alarms: Vec<Alarm>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capture: Option<Arc<CaptureStatus>>,
}

impl Health {
    /// Its stage, and in a cluster its worker.
    pub fn title(&self) -> String {
        self.worker.as_ref().map_or_else(|| self.stage.clone(), |worker| format!("{} on {worker}", self.stage))
    }
}

/// A task's way to report its [`Health`]. Each change is logged once.
#[derive(Debug, Clone, Default)]
pub struct Monitor(Arc<Mutex<Health>>, Option<Arc<str>>);

/// Returns what to log, if that is new.
fn remember<'a>(messages: &mut BTreeMap<String, String>, subject: &str, message: &'a str) -> Option<&'a str> {
    let has_room = messages.len() < NOTICES_MAX || messages.contains_key(subject);
    let (subject, message) =
        if has_room { (subject, message) } else { (OVERFLOW, "there are more of these than are shown") };
    (messages.insert(subject.to_owned(), message.to_owned()).as_deref() != Some(message)).then_some(message)
}

impl Monitor {
    /// The gauge of how many bytes a source knows it has yet to read.
    pub const UNREAD_BYTES: &str = "bytes to read";

    pub fn new(stage: &str) -> Self {
        Self(Arc::new(Mutex::new(Health { stage: stage.to_owned(), ..Health::default() })), None)
    }

    pub(crate) fn place(&self, worker: &str, seat: Option<(String, u32)>) {
        let mut health = self.0.lock();
        (health.worker, health.seat) = (Some(worker.to_owned()), seat);
    }

    pub fn health(&self) -> Health {
        self.0.lock().clone()
    }

    pub(crate) fn has_finished(&self) -> bool {
        self.0.lock().finished
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.0.lock().waiting.is_some()
    }

    pub(crate) fn beat(&self) -> Millis {
        self.0.lock().beat
    }

    pub(crate) fn set_beat(&self, beat: Millis) {
        self.0.lock().beat = beat;
    }

    /// A run that should end waits while this is set.
    pub fn set_unsettled(&self, unsettled: bool) {
        self.0.lock().unsettled = unsettled;
    }

    pub fn set_awaits_end(&self, awaits: bool) {
        self.0.lock().awaits_end = awaits;
    }

    pub fn notice(&self, subject: &str, message: &str) {
        let mut health = self.0.lock();
        if let Some(message) = remember(&mut health.notices, subject, message) {
            warn!(stage = %health.stage, "{message}");
        }
    }

    pub fn fault(&self, subject: &str, message: &str) {
        let mut health = self.0.lock();
        if let Some(message) = remember(&mut health.faults, subject, message) {
            error!(stage = %health.stage, "{message}");
        }
    }

    /// Withdraws the notice or fault about a subject.
    pub fn clear(&self, subject: &str) {
        let mut health = self.0.lock();
        let Health { notices, faults, .. } = &mut *health;
        for messages in [notices, faults] {
            messages.remove(subject).and_then(|_| messages.remove(OVERFLOW));
        }
    }

    /// Sets all its alarms. Each new one is logged.
    pub fn set_alarms(&self, mut alarms: Vec<Alarm>) {
        let mut health = self.0.lock();
        alarms.truncate(NOTICES_MAX);
        for new in alarms
            .iter()
            .filter(|new| health.alarms.iter().all(|old| (old.kind, &old.subject) != (new.kind, &new.subject)))
        {
            match new.kind {
                AlarmKind::Stopped => error!(stage = %health.stage, "{}: {}", new.subject, new.summary),
                _ => warn!(stage = %health.stage, "{}: {}", new.subject, new.summary),
            }
        }
        health.alarms = alarms;
    }

    pub fn set_capture(&self, status: CaptureStatus) {
        self.0.lock().capture = Some(Arc::new(status));
    }

    pub fn gauge(&self, name: &str, value: u64) {
        self.0.lock().gauges.insert(name.to_owned(), value);
    }

    pub fn count(&self, name: &str, count: u64) {
        let name = self.1.as_ref().map_or(name.into(), |part| Cow::Owned(format!("{part}/{name}")));
        let counters = &mut self.0.lock().counters;
        match counters.get_mut(&*name) {
            Some(total) => *total += count,
            None => drop(counters.insert(name.into_owned(), count)),
        }
    }

    /// Says once that a source or a sink has set events aside.
    pub fn dead_letters(&self, count: u64) {
        if count > 0 {
            self.notice("dead letters", "events have gone to `_dead`; `millrace topic tail _dead` shows them and why");
        }
    }

    /// The same monitor, with counters of its own.
    pub(crate) fn part(&self, name: &str) -> Self {
        Self(self.0.clone(), Some(name.into()))
    }

    pub(crate) fn fail(&self, now: Millis, cause: String) {
        self.count("failures", 1);
        let mut health = self.0.lock();
        if health.failing.as_ref().is_none_or(|old| old.cause != cause) {
            error!(stage = %health.stage, "{cause}; retrying");
        }
        health.beat = health.beat.min(now);
        health.failing = Some(Trouble { since: health.failing.as_ref().map_or(now, |old| old.since), cause });
    }

    pub(crate) fn close(&self, now: Millis, cause: String) {
        let mut health = self.0.lock();
        error!(stage = %health.stage, "{cause}");
        (health.failing, health.finished) = (Some(Trouble { since: now, cause }), true);
    }

    /// A short wait is ordinary back-pressure, so only one that lasts is logged. Returns whether it was.
    pub(crate) fn wait(&self, now: Millis, cause: String, logged: bool) -> bool {
        let mut health = self.0.lock();
        let since = health.waiting.as_ref().map_or(now, |old| old.since);
        let lasting = now - since >= 1000;
        if lasting && !logged {
            warn!(stage = %health.stage, "waiting: {cause}");
        }
        health.waiting = Some(Trouble { since, cause });
        lasting || logged
    }

    pub(crate) fn succeed(&self, finished: bool, had_logged_wait: bool) {
        let mut health = self.0.lock();
        if health.failing.take().is_some() || had_logged_wait {
            info!(stage = %health.stage, "working again");
        }
        (health.waiting, health.started, health.finished) = (None, true, finished);
    }
}
