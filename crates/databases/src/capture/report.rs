//! How the tables of a capture are, for `status`, the health alerts and the console.

use std::collections::BTreeMap;

use millrace_runtime::capture::{SnapshotProgress, TableStatus};
use millrace_runtime::{Alarm, AlarmKind};

use super::tables::Tables;

/// A snapshot that has failed so often in a row needs a person.
pub const FAILURES_MAX: u32 = 3;

impl Tables {
    pub fn status(&self) -> Vec<TableStatus> {
        let mut all = BTreeMap::new();
        for table in self.all.values() {
            let (name, version) = (table.logical.to_string(), self.publisher.version(&table.logical));
            let status = all.entry(name.clone()).or_insert(TableStatus { name, version, ..TableStatus::default() });
            status.parts += 1;
            status.stopped = status.stopped.take().or(table.stopped.clone());
            for job in table.jobs.iter().filter(|job| !job.is_repair) {
                let (to, only_for) = (job.destination.to.clone(), job.destination.only_for.clone());
                let known = status.snapshots.iter().position(|own| (&own.to, &own.only_for) == (&to, &only_for));
                status.snapshots.extend(known.is_none().then(|| SnapshotProgress {
                    to,
                    only_for,
                    ..SnapshotProgress::default()
                }));
                let last = status.snapshots.len() - 1;
                let progress = &mut status.snapshots[known.unwrap_or(last)];
                progress.rows += job.rows;
                progress.estimate += table.estimate.max(job.rows);
                progress.failing = progress.failing.take().or(job.failing.as_ref().map(|(why, ..)| why.clone()));
            }
        }
        all.into_values().collect()
    }

    pub fn alarms(&self, source: &str) -> impl Iterator<Item = Alarm> {
        let each = self.all.iter().filter_map(move |(name, table)| {
            let stopped = table.stopped.as_ref().map(|why| {
                format!(
                    "it is stopped: {why}; `millrace snapshot {source} {}` loads it again and resumes it",
                    table.logical
                )
            });
            let failing =
                table.jobs.iter().filter_map(|job| job.failing.as_ref()).find(|(_, times, _)| *times >= FAILURES_MAX);
            let summary = stopped.or(failing.map(|(why, ..)| format!("its snapshot is failing: {why}")))?;
            Some(Alarm { kind: AlarmKind::Stopped, subject: name.to_string(), summary })
        });
        each.chain(self.publisher.alarms())
    }
}
