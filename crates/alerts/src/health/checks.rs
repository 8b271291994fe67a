//! What is wrong with the pipeline now. It does no I/O.

use std::collections::{BTreeMap, VecDeque};

use millrace_model::options::Size;
use millrace_model::{Counts, Millis};
use millrace_runtime::control::Status;
use millrace_runtime::{Alarm, AlarmKind};
use millrace_topics::Report;

use super::HealthOptions;
use crate::rule::Share;
use crate::stages::{LATE, OVERFLOW};
use crate::{Severity, WINDOWS, span};

const MINUTE: Millis = 60_000;
/// Rates are taken over this long, from a ledger that is kept so often.
const RATE_TIME: Millis = 5 * MINUTE;
const SAMPLE_EVERY: Millis = 10_000;
/// A host whose heartbeats have stopped is forgotten after this long.
const HEART_MAX: Millis = 7 * 24 * 60 * MINUTE;
const HEARTS_MAX: usize = 10_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    /// The alert is `health:` and this.
    pub check: &'static str,
    pub subject: String,
    pub severity: Severity,
    pub summary: String,
}

/// The checks that are about a whole cluster. Every worker runs them, and the one that has the outbox speaks.
pub const SHARED: [&str; 6] = ["absent", "errors", "keys", "late", "lost", "unknown"];

#[derive(Default)]
pub struct Checks {
    /// In a cluster, the report of this host's folder.
    pub buffers: Option<Report>,
    /// By stage, topic and partition, since when this worker has had each of its seats.
    seated: BTreeMap<(String, String, u32), Millis>,
    pub options: HealthOptions,
    pub started: Millis,
    /// By source and host, the last heartbeat.
    pub hearts: BTreeMap<(String, String), Millis>,
    /// By table: since when its rows have been old, when the last came, and how old that was.
    delayed: BTreeMap<String, (Millis, Millis, Millis)>,
    /// By stage, since when a part of it has failed.
    faulty: BTreeMap<String, Millis>,
    ledgers: VecDeque<(Millis, BTreeMap<String, Counts>)>,
    found: Vec<Finding>,
}

impl Checks {
    pub fn new(options: HealthOptions, started: Millis, hearts: BTreeMap<(String, String), Millis>) -> Self {
        Self { options, started, hearts, ..Self::default() }
    }

    fn find(&mut self, check: &'static str, subject: &str, severity: Severity, summary: String) {
        self.found.push(Finding { check, subject: subject.to_owned(), severity, summary });
    }

    /// The least grave come first, so that a warning is heard before what it warns of.
    pub fn run(
        &mut self,
        status: &Status,
        delays: BTreeMap<String, Millis>,
        hearts: BTreeMap<(String, String), Millis>,
    ) -> Vec<Finding> {
        self.stages(status);
        let buffers = self.buffers.take();
        self.room(status, buffers.as_ref().unwrap_or(&status.report));
        self.rates(status);
        self.delays(status.now, delays);
        self.heartbeats(status, hearts);
        status
            .absent()
            .for_each(|(kind, name, why)| self.find("absent", &format!("{kind} {name}"), Severity::Error, why));
        self.found.sort_by_key(|finding| finding.severity);
        std::mem::take(&mut self.found)
    }

    fn stages(&mut self, status: &Status) {
        let (now, options, seated) = (status.now, self.options.clone(), std::mem::take(&mut self.seated));
        let lasts = |limit: Option<millrace_model::options::Span>, since: Millis| {
            limit.is_some_and(|limit| now - since >= limit.millis())
        };
        let waits = |health: &millrace_runtime::Health| {
            health.waiting.clone().filter(|trouble| lasts(options.waiting.0, trouble.since))
        };
        let any_waits = status.health.iter().any(|health| waits(health).is_some());
        let own =
            status.health.iter().filter_map(|health| Some((health.stage.as_str(), health.faults.values().next()?)));
        let faults: BTreeMap<_, _> = own.chain(status.faults.first().map(|fault| ("server", fault))).collect();
        self.faulty.retain(|stage, _| faults.contains_key(stage.as_str()));
        for health in &status.health {
            let (stage, is_source) = (&health.stage, health.stage.starts_with("source:"));
            let pending = status.report.stage(stage).map_or(0, |ledger| ledger.pending);
            let seat = health.seat.clone().map(|(topic, partition)| (stage.clone(), topic, partition));
            let started = seat.as_ref().map_or(self.started, |seat| seated.get(seat).copied().unwrap_or(now));
            self.seated.extend(seat.map(|seat| (seat, started)));
            for Alarm { kind, subject, summary } in &health.alarms {
                let (check, severity) = match kind {
                    AlarmKind::Schema => ("schema", Severity::Warning),
                    AlarmKind::Retention => ("retention", Severity::Warning),
                    AlarmKind::Stopped => ("stopped", Severity::Error),
                };
                self.find(check, &format!("{stage} {subject}"), severity, summary.clone());
            }
            if let Some(trouble) = &health.failing {
                // It is likely what the others wait for.
                if lasts(options.failing.0, if any_waits { Millis::MIN / 2 } else { trouble.since }) {
                    self.find(
                        "failing",
                        stage,
                        Severity::Error,
                        format!("it is failing, with {pending} unread: {}", trouble.cause),
                    );
                }
            } else if let Some(trouble) = waits(health) {
                let severity = if is_source { Severity::Critical } else { Severity::Error };
                self.find("waiting", stage, severity, format!("it has to wait: {}", trouble.cause));
            } else if lasts(options.lag.0, health.beat.max(started)) && (is_source || pending > 0) {
                let unread = health
                    .gauges
                    .get(millrace_runtime::Monitor::UNREAD_BYTES)
                    .map_or(pending.to_string(), |bytes| Size(*bytes).to_string());
                let behind = span(now - health.beat.max(started));
                self.find(
                    "lag",
                    stage,
                    Severity::Warning,
                    format!("it has not caught up for {behind}, and has {unread} unread"),
                );
            }
        }
        for (stage, fault) in faults {
            if lasts(options.failing.0, *self.faulty.entry(stage.to_owned()).or_insert(now)) {
                self.find("failing", stage, Severity::Error, fault.clone());
            }
        }
        if let Some(why) = &status.refused_reload {
            let why =
                why.lines().find(|line| line.starts_with("error")).unwrap_or_default().trim_start_matches("error: ");
            self.find(
                "reload",
                "configuration",
                Severity::Warning,
                format!("it was refused, and the old one runs: {why}"),
            );
        }
    }

    fn room(&mut self, status: &Status, report: &Report) {
        let Some(limit) = self.options.filling.0 else { return };
        let (topics, disk) = (&report.topics, &report.disk);
        // A writer waits once its next transaction would not fit, which can be a quarter of a small topic.
        let is_waited_for = |name: &str| {
            status
                .health
                .iter()
                .filter_map(|health| health.waiting.as_ref())
                .any(|trouble| trouble.cause.contains(&format!("`{name}` is full")))
        };
        for topic in topics.iter().filter(|topic| !topic.removed) {
            if topic.fullness * 100.0 >= limit.0 || (topic.fullness >= 0.5 && is_waited_for(&topic.name)) {
                let readers = report.groups.iter().filter(|group| group.topic == topic.name && group.pins);
                let slowest = readers.max_by_key(|group| group.lag).map_or("a reader", |group| &group.group);
                let share = Share((topic.fullness * 100.0).round().min(100.0));
                let summary =
                    format!("it is {share} full of what waits for {slowest}; its writers wait when it is full");
                self.find("filling", &format!("topic {}", topic.name), Severity::Warning, summary);
            }
        }
        let on_disk = topics.iter().filter(|topic| topic.store == millrace_topics::StoreKind::Disk);
        let pinned: u64 = on_disk.map(|topic| topic.pinned_bytes).sum();
        let spare = (disk.free + disk.used.saturating_sub(pinned)).saturating_sub(disk.keep_free);
        if disk.max_size > 0 && limit.is_reached(pinned, disk.max_size) {
            let summary = format!("{} is unread, and `disk.max_size` is {}", Size(pinned), Size(disk.max_size));
            self.find("filling", "data folder", Severity::Warning, summary);
        }
        if disk.max_size > 0 && (limit.is_reached(pinned, pinned + spare) || spare < disk.keep_free) {
            let summary = format!("{} is free, and sources wait at {}", Size(disk.free), Size(disk.keep_free));
            self.find("filling", "disk", Severity::Warning, summary);
        }
    }

    fn rates(&mut self, status: &Status) {
        let (now, stages) = (status.now, status.report.stages.iter().filter(|stage| !stage.removed));
        let present: BTreeMap<String, Counts> =
            stages.map(|stage| (stage.stage.clone(), stage.counts.clone())).collect();
        let mut ledgers = std::mem::take(&mut self.ledgers);
        ledgers.retain(|(time, _)| (0..=RATE_TIME).contains(&(now - time)));
        let ago = |age: Millis, stage: &str| {
            ledgers.iter().find(|(time, _)| now - time <= age).and_then(|(_, all)| all.get(stage))
        };
        for (stage, counts) in &present {
            let Some(before) = ledgers.iter().find_map(|(_, all)| all.get(stage)) else { continue };
            let grown = |of: fn(&Counts) -> u64| of(counts).saturating_sub(of(before));
            let (taken, dead, unknown, lost) =
                (grown(|c| c.taken), grown(|c| c.dead), grown(|c| c.unknown), grown(|c| c.lost));
            for (check, limit, count, least, topic) in [
                ("errors", self.options.errors, dead, 10, "_dead"),
                ("unknown", self.options.unknown, unknown, 100, "_unknown"),
            ] {
                if count >= least && limit.0.is_some_and(|limit| limit.is_reached(count, taken)) {
                    let summary =
                        format!("{count} of its last {taken} events ({}) went to `{topic}`", Share::of(count, taken));
                    self.find(check, stage, Severity::Warning, summary);
                }
            }
            if lost > 0 {
                let note = |(name, count): &(&String, &u64)| {
                    name.starts_with("lost: ") && before.notes.get(*name) != Some(*count)
                };
                let why = counts.notes.iter().find(note).map_or("lost", |(name, _)| name);
                self.find("lost", stage, Severity::Error, format!("{lost} events were {why}"));
            }
            for (name, count) in counts.notes.iter().filter(|_| stage == WINDOWS) {
                let Some((alert, what)) = name.strip_prefix("alert `").and_then(|rest| rest.split_once("`: ")) else {
                    continue;
                };
                let at = |counts: Option<&Counts>| {
                    counts.map_or(*count, |counts| counts.notes.get(name).copied().unwrap_or(0))
                };
                let grown = count.saturating_sub(at(Some(before)));
                if what == OVERFLOW && grown > 0 {
                    self.find(
                        "keys",
                        alert,
                        Severity::Warning,
                        format!("it has more keys than `max_keys`; {grown} matches count as `(other)`"),
                    );
                } else if what == LATE
                    && at(ago(MINUTE, stage)) < *count
                    && at(Some(before)) < at(ago(2 * MINUTE, stage))
                {
                    let summary = format!(
                        "{grown} matches came too late to count; check the clocks and zones of its hosts, or raise `lateness`"
                    );
                    self.find("late", alert, Severity::Warning, summary);
                }
            }
        }
        if ledgers.back().is_none_or(|(time, known)| now - time >= SAMPLE_EVERY || !known.keys().eq(present.keys())) {
            ledgers.push_back((now, present));
        }
        self.ledgers = ledgers;
    }

    /// `before` is the ledger from before any stage had run.
    pub fn begin(&mut self, before: &Report, now: Millis) {
        self.ledgers
            .push_back((now, before.stages.iter().map(|stage| (stage.stage.clone(), stage.counts.clone())).collect()));
    }

    fn delays(&mut self, now: Millis, delays: BTreeMap<String, Millis>) {
        let Some(limit) = self.options.delay.0 else { return };
        for (table, delay) in delays {
            let since = self.delayed.remove(&table).map_or(now, |(since, ..)| since);
            self.delayed.extend((delay > limit.millis()).then_some((table, (since, now, delay))));
        }
        self.delayed.retain(|_, (_, last, _)| now - *last < RATE_TIME);
        for (table, (_, _, delay)) in
            self.delayed.clone().into_iter().filter(|(_, (since, last, _))| last - since >= MINUTE)
        {
            let summary = format!("its new rows are {} old; its line is behind, or their `zone` is wrong", span(delay));
            self.find("delay", &table, Severity::Warning, summary);
        }
    }

    fn heartbeats(&mut self, status: &Status, heard: BTreeMap<(String, String), Millis>) {
        for (heart, time) in heard {
            if self.hearts.len() < HEARTS_MAX || self.hearts.contains_key(&heart) {
                self.hearts.insert(heart, time);
            }
        }
        let source = |stage: &str| status.health.iter().find(|health| health.stage == stage);
        self.hearts.retain(|(stage, _), time| {
            status.now - *time < HEART_MAX && (status.health.is_empty() || source(stage).is_some())
        });
        let Some(limit) = self.options.heartbeat.0 else { return };
        for ((stage, host), time) in self.hearts.clone() {
            // Its heartbeats may be in a backlog that the source has yet to read.
            let complete = source(&stage).map_or(0, |health| health.beat.min(status.now));
            if complete - time.max(self.started) >= limit.millis() {
                let summary = format!(
                    "no heartbeat has reached {stage} for {}; the host or its line is dead",
                    span(status.now - time)
                );
                self.find("heartbeat", &host, Severity::Error, summary);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use millrace_runtime::Health;
    use millrace_topics::StageLedger;

    use super::*;

    /// Runs the checks each second for ten minutes, and gives the second at which each first found something.
    fn first_seen(mut change: impl FnMut(i64, &mut Status) -> Option<Millis>) -> BTreeMap<String, i64> {
        let stages = ["source:app", "tables:app", WINDOWS];
        let ledgers = stages.map(|stage| StageLedger { stage: stage.to_owned(), ..StageLedger::default() });
        let mut status = Status {
            report: Report { stages: ledgers.into(), ..Report::default() },
            health: stages.map(|stage| Health { stage: stage.to_owned(), ..Health::default() }).into(),
            ..Status::default()
        };
        let (mut checks, mut seen) = (Checks::default(), BTreeMap::new());
        for second in 0..=600 {
            status.now = second * 1000;
            status.health.iter_mut().for_each(|health| health.beat = second * 1000);
            let delays = change(second, &mut status).map(|delay| ("t".to_owned(), delay)).into_iter().collect();
            for finding in checks.run(&status, delays, BTreeMap::new()) {
                seen.entry(format!("{} {}", finding.check, finding.subject)).or_insert(second);
            }
        }
        seen
    }

    fn only(name: &str, second: i64) -> BTreeMap<String, i64> {
        [(name.to_owned(), second)].into()
    }

    #[test]
    fn an_idle_line_is_healthy_and_one_that_never_catches_up_is_not() {
        assert_eq!(first_seen(|_, _| None), BTreeMap::new());
        let stuck = |_, status: &mut Status| {
            (status.health[1].beat, status.report.stages[1].pending, status.health[2].beat) = (0, 5, 0);
            None
        };
        assert_eq!(first_seen(stuck), only("lag tables:app", 300));
    }

    #[test]
    fn rates_need_both_their_share_and_their_count() {
        let run = |taken, dead, unknown| {
            first_seen(|_, status| {
                status.report.stages[1].counts.add(&Counts { taken, dead, unknown, ..Counts::default() });
                None
            })
        };
        assert_eq!(run(1000, 9, 99), BTreeMap::new());
        assert_eq!(run(100, 1, 0), only("errors tables:app", 10));
        assert_eq!(run(100, 0, 10), only("unknown tables:app", 10));
    }

    #[test]
    fn delay_and_lateness_must_last() {
        assert_eq!(first_seen(|second, _| Some(if second % 50 == 0 { 0 } else { 11 * MINUTE })), BTreeMap::new());
        assert_eq!(first_seen(|second, _| (second < 3).then_some(11 * MINUTE)), BTreeMap::new());
        assert_eq!(first_seen(|_, _| Some(11 * MINUTE)), only("delay t", 60));
        let late = |seconds: i64| {
            first_seen(|second, status| {
                status.report.stages[2].counts.note(&format!("alert `a`: {LATE}"), u64::from(second < seconds));
                None
            })
        };
        assert_eq!((late(30), late(600)), (BTreeMap::new(), only("late a", 121)));
    }
}
