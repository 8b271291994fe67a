//! Giving the jobs' ranges to workers, and writing what those have read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_runtime::Intake;
use millrace_runtime::stage::{Failure, Txn, Waker};
use serde_json::json;

use super::crew::{Order, Report, Worker};
use super::database::Chunk;
use super::job::Job;
use super::tables::Tables;
use super::{CaptureOptions, Database, Point, Range, Unusable};
use crate::changes::Name;

const TIDY_EVERY: Duration = Duration::from_millis(500);

/// A range that a worker has. It no longer counts once no job has a range of that number.
struct Assignment {
    table: Name,
    number: u64,
    ordered: Instant,
}

pub struct Snapshots {
    options: CaptureOptions,
    workers: Vec<(Worker, Option<Assignment>)>,
    tidied: Instant,
}

fn job<'a>(tables: &'a mut Tables, own: &Assignment) -> Option<&'a mut Job> {
    let jobs = &mut tables.all.get_mut(&own.table)?.jobs;
    jobs.iter_mut().find(|job| job.ranges.iter().any(|(number, _)| *number == own.number))
}

fn store(chunk: Chunk, own: &Assignment, tables: &mut Tables, txn: &mut Txn) -> Result<(), Failure> {
    // Another layout than the last has the range read again, since the log may have gone past it.
    if !tables.lay_out(&own.table, &chunk.layout, 0, txn)? {
        return Ok(());
    }
    let Some(job) = job(tables, own) else { return Ok(()) };
    job.rows += chunk.rows.len() as u64;
    job.would_repeat = chunk.last.is_none();
    if let Some((range, last)) = job.range(own.number).zip(chunk.last) {
        range.after = Some(last);
    }
    let (rows, destination) = (job.reconcile(chunk.rows), job.destination.clone());
    tables.write(&own.table, &rows, &[destination], txn)
}

fn finish(own: &Assignment, tables: &mut Tables, txn: &mut Txn) -> Result<(), Failure> {
    let Some(table) = tables.all.get_mut(&own.table) else { return Ok(()) };
    table.jobs.iter_mut().for_each(|job| job.ranges.retain(|(number, _)| *number != own.number));
    for job in table.jobs.extract_if(.., |job| job.ranges.is_empty()).filter(|job| !job.is_repair) {
        tracing::info!(table = %own.table, rows = job.rows, "its snapshot is complete");
        let more = json!({ "part": own.table.to_string(), "rows": job.rows, "to": job.destination.to, "for": job.destination.only_for });
        tables.publisher.note(&table.logical, "SNAPSHOT_DONE", more, txn)?;
    }
    Ok(())
}

/// Returns whether the worker is free again.
fn hear(report: Report, own: &Assignment, tables: &mut Tables, txn: &mut Txn) -> Result<bool, Failure> {
    let is_last = !matches!(report, Report::Split(_) | Report::Chunk(_));
    let Some(job) = job(tables, own) else { return Ok(is_last) };
    match report {
        Report::Split(key) => {
            job.range(own.number).into_iter().for_each(|range| range.upto = Some(key.clone()));
            job.ranges.push((fastrand::u64(..), Range { after: Some(key), ..Range::default() }));
        }
        Report::Chunk(chunk) => store(chunk, own, tables, txn)?,
        Report::Failed(failure) if failure.is::<Unusable>() => tables.stop(&own.table, &failure.to_string(), txn)?,
        Report::Failed(failure) => job.fail(failure.to_string()),
        Report::Read(_) | Report::Seen(..) => {
            job.failing = None;
            finish(own, tables, txn)?;
        }
    }
    tables.changed.insert(own.table.clone());
    Ok(is_last)
}

impl Snapshots {
    pub fn new(options: CaptureOptions) -> Self {
        Self { options, workers: Vec::new(), tidied: Instant::now() }
    }

    /// Writes the chunks that the log has caught up with, while there is room.
    pub fn collect(&mut self, point: Point, tables: &mut Tables, intake: &mut Intake<'_>) -> Result<(), Failure> {
        if !self.workers.is_empty() {
            self.workers.rotate_left(1);
        }
        for (worker, assignment) in &mut self.workers {
            while let Some(own) = assignment.as_ref().filter(|_| intake.has_room()) {
                let Some(report) = worker.take(if job(tables, own).is_some() { point } else { Point::MAX }) else {
                    break;
                };
                if hear(report, own, tables, intake.txn)? {
                    *assignment = None;
                }
            }
        }
        Ok(())
    }

    pub fn assign(&mut self, tables: &mut Tables, database: &Arc<dyn Database>, waker: &Waker) -> Result<(), Failure> {
        let (grace, now) = (database.grace(), Instant::now());
        if self.tidied.elapsed() > TIDY_EVERY {
            self.tidied = now;
            for (name, table) in tables.all.iter_mut().filter(|(_, table)| !table.jobs.is_empty()) {
                let own = self.workers.iter().flat_map(|(_, own)| own).filter(|own| own.table == *name);
                let oldest = own.map(|own| own.ordered).fold(now, Instant::min);
                table
                    .jobs
                    .iter_mut()
                    .zip(oldest.checked_sub(grace).iter().cycle())
                    .for_each(|(job, time)| job.forget_before(*time));
            }
        }
        let jobs = || tables.all.iter().flat_map(|(name, table)| table.jobs.iter().map(move |job| (name, job)));
        if jobs().next().is_none() {
            self.workers.clear();
        }
        for (name, job) in jobs().filter(|(_, job)| job.is_due(grace)) {
            for (number, range) in &job.ranges {
                if self.workers.iter().flat_map(|(_, own)| own).any(|own| own.number == *number) {
                    continue;
                } else if self.workers.len() < self.options.readers()
                    && self.workers.iter().all(|(_, own)| own.is_some())
                {
                    self.workers.push((Worker::start(database, waker)?, None));
                }
                let Some((worker, assignment)) = self.workers.iter_mut().find(|(_, own)| own.is_none()) else {
                    return Ok(());
                };
                worker.order(Order::Read(name.clone(), range.clone(), self.options.chunk()))?;
                *assignment = Some(Assignment { table: name.clone(), number: *number, ordered: now });
            }
        }
        Ok(())
    }
}
