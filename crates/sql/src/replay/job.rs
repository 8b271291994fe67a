//! Doing a replay or a backfill.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use millrace_codecs::items;
use millrace_model::{BATCH_BYTES, Batch, REPLAY, Rows, TableSchema, digest};
use millrace_runtime::control::Session;
use millrace_runtime::stage::{Delivery, Failure, Txn};
use millrace_runtime::{Outlet, Rehearsal};
use millrace_topics::{PartitionReport, Place, StoreKind};

use super::book::Replay;
use crate::archive::layout::DAY;
use crate::arrays::{pieces, push_key, retain};
use crate::history::{History, Scan, Subject, refused};
use crate::query::to_json;

const MINUTE: i64 = 60_000_000;
const COMMIT_BYTES: usize = 8 * BATCH_BYTES;
/// Of different rows. Past it, only the totals are compared.
const COMPARED_MAX: usize = 3_000_000;
const SAMPLES: usize = 5;
const SAMPLE_BYTES: usize = 2000;

/// Is told how far it has come. Returns whether to go on.
pub type Report<'a> = dyn FnMut(&Replay) -> bool + 'a;

pub enum Work {
    /// With each input, and the offsets up to which it is read.
    Rebuild(Box<Rehearsal>, Vec<(Subject, Vec<u64>)>, Subject),
    Backfill(Outlet),
}

pub struct Job {
    history: History,
    pub replay: Replay,
    /// Events or rows a second.
    rate: u64,
}

fn newest(batch: &Batch) -> Option<i64> {
    match batch {
        Batch::Events(events) => (!events.is_empty()).then(|| events.max_time().saturating_mul(1000)),
        Batch::Rows(rows) => rows.times().iter().max().copied(),
        Batch::Control(_) => None,
    }
}

fn hashes(rows: &Rows) -> Vec<u64> {
    let (views, mut key) = (Vec::from_iter(rows.columns()), Vec::new());
    let hash = |row| {
        key.clear();
        views.iter().for_each(|view| push_key(&mut key, view.get(row)));
        digest(&key)
    };
    (0..rows.len()).map(hash).collect()
}

fn sample(samples: &mut Vec<String>, rows: &Rows, row: usize) {
    let pair = |(view, column): (millrace_model::ColumnView<'_>, &millrace_model::Column)| {
        format!("{}:{}", serde_json::Value::from(&*column.name), to_json(view.get(row), column.kind))
    };
    if samples.len() < SAMPLES {
        let text = format!("{{{}}}", Vec::from_iter(rows.columns().zip(&rows.schema().columns).map(pair)).join(","));
        samples.push(text[..text.floor_char_boundary(SAMPLE_BYTES)].to_owned());
    }
}

impl Job {
    /// Checks what is asked, and narrows its times to those whose input is all there.
    pub fn plan(history: History, replay: Replay, rate: u64) -> Result<(Self, Work), Failure> {
        let mut job = Self { history, replay, rate };
        let work = match (job.replay.table.clone(), &job.replay.sink) {
            (Some(table), None) => job.plan_rebuild(&table)?,
            (None, Some(sink)) => {
                match job.history.plan.outlets().into_iter().find(|own| own.stage == format!("sink:{sink}")) {
                    None => return Err(refused(format!("there is no sink `{sink}`"))),
                    Some(own) if own.vault.is_some() => {
                        return Err(refused("an archive follows replays by itself, and needs no backfill"));
                    }
                    Some(own) if own.competes => {
                        return Err(refused("a sink in a `consumer_group` cannot be sent rows of its own"));
                    }
                    Some(own) => Work::Backfill(own),
                }
            }
            _ => return Err(refused("name either a table or a sink")),
        };
        match job.replay.times() {
            times if times.is_empty() => {
                Err(refused("no time is left between its start and its end, for which all the input is there"))
            }
            _ => Ok((job, work)),
        }
    }

    fn plan_rebuild(&mut self, table: &str) -> Result<Work, Failure> {
        let (history, target) = (&self.history, self.history.subject(table)?);
        let rehearsal = history.plan.rehearse(table, history.admin.clone());
        let rehearsal = rehearsal.ok_or_else(|| {
            refused(format!("`{table}` is no table or flow of the configuration, so nothing can rebuild it"))
        })?;
        let mut inputs = Vec::new();
        if rehearsal.delay().is_none() && self.replay.to.is_none() {
            return Err(refused(
                "this flow goes by another time than `_time`, so give the time up to which its input is complete, as `to`",
            ));
        }
        for (name, stage) in rehearsal.inputs() {
            let subject =
                Subject { topic: history.report.topic(&name).ok_or("an input is not there yet")?.clone(), table: None };
            // Only a data folder tells where a stage stands and where its output ends at one and the same moment.
            if history.admin.is_clustered() || [&subject, &target].iter().any(|own| own.topic.store == StoreKind::Kafka)
            {
                return Err(refused("a table whose topics are in Kafka cannot be rebuilt"));
            }
            let position = |at| {
                history.report.groups.iter().find(|own| (&own.group, &own.topic, own.partition) == (&stage, &name, at))
            };
            let end = |(at, own): (u32, &PartitionReport)| {
                if rehearsal.has_state() { own.end } else { position(at).map_or(0, |own| own.offset) }
            };
            let ends = Vec::from_iter((0..).zip(&subject.topic.partitions).map(end));
            let is_ahead = |own: &&Replay| {
                own.table.as_ref() == Some(&name) && own.switched_at.iter().zip(&ends).any(|(its, end)| its > end)
            };
            if let Some(Replay { id, .. }) = history.replays.all.iter().find(is_ahead) {
                return Err(refused(format!(
                    "`{table}` has not read as far as replay {id} of `{name}`; let the pipeline catch up first"
                )));
            }
            let mut whole_since = None;
            for (at, _) in (0..).zip(&subject.topic.partitions).filter(|(_, partition)| partition.start > 0) {
                let first = history.admin.store().browse(&name, at, Place::Earliest, BATCH_BYTES)?;
                let time = first.iter().filter(|own| own.batch.only_for().is_none()).find_map(|own| newest(&own.batch));
                whole_since = whole_since.max(time.or(Some(history.admin.now() * 1000)));
            }
            // An archive's first day may lack its beginning, unless it has the topic's.
            if let Some(since) = whole_since {
                let archived =
                    history.archived_since(&subject)?.map(|(day, is_whole)| if is_whole { day } else { day + DAY });
                let since = archived.map_or(since, |own| own.min(since)) / 1000;
                self.replay.from = self
                    .replay
                    .from
                    .max(Some(since + if rehearsal.has_state() { rehearsal.reach().unwrap_or(0) } else { 0 }));
            }
            inputs.push((subject, ends));
        }
        self.replay.incarnation = format!("{:016x}", target.topic.incarnation);
        (self.replay.has_state, self.replay.began_at) =
            (rehearsal.has_state(), target.topic.partitions.iter().map(|own| own.end).collect());
        Ok(Work::Rebuild(rehearsal.into(), inputs, target))
    }

    /// Reads the scans side by side, so that their times stay together, and no faster than the rate allows.
    fn each(
        &mut self,
        scans: Vec<(String, Scan)>,
        report: &mut Report<'_>,
        mut take: impl FnMut(&mut Replay, &str, Delivery) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (mut open, started) =
            (Vec::from_iter(scans.into_iter().map(|(topic, scan)| (i64::MIN, topic, scan))), Instant::now());
        while let Some(at) = (0..open.len()).min_by_key(|at| open[*at].0) {
            let Some(delivery) = open[at].2.next()? else {
                open.swap_remove(at);
                continue;
            };
            open[at].0 = newest(&delivery.batch).unwrap_or(open[at].0);
            self.replay.read += delivery.batch.items() as u64;
            self.replay.reached = Some(open[at].0 / 1000).filter(|_| open[at].0 > i64::MIN).or(self.replay.reached);
            take(&mut self.replay, &open[at].1, delivery)?;
            let due = started + Duration::from_secs_f64(self.replay.read as f64 / self.rate as f64);
            loop {
                report(&self.replay).then_some(()).ok_or("it was discarded")?;
                let Some(left) = due.checked_duration_since(Instant::now()) else { break };
                std::thread::sleep(left.min(Duration::from_millis(100)));
            }
        }
        Ok(())
    }

    /// The newest time among the inputs, or one that is as good for this replay.
    fn latest(&self, inputs: &[(Subject, Vec<u64>)]) -> Result<i64, Failure> {
        let (end, mut latest) = (self.replay.times().end.min(self.replay.started * 1000), None);
        for times in [end.saturating_sub(DAY)..end.saturating_add(DAY), i64::MIN..i64::MAX] {
            for (subject, _) in inputs {
                for mut scan in self.history.read(subject, times.clone(), None)? {
                    while let Some(delivery) = scan.next()? {
                        latest = latest.max(newest(&delivery.batch));
                    }
                }
            }
            if let Some(latest) = latest {
                return Ok(latest);
            }
        }
        Err("its inputs hold no rows".into())
    }

    /// The table's rows that the replay would replace.
    fn old_rows(&self, target: &Subject, mut each: impl FnMut(&Rows) -> bool) -> Result<(), Failure> {
        for mut scan in self.history.read(target, self.replay.times(), None)? {
            while let Some(delivery) = scan.next()? {
                if let Batch::Rows(rows) = &delivery.batch
                    && !each(&retain(rows, |row| self.replay.times().contains(&rows.times()[row]))?)
                {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn rebuild(
        &mut self,
        mut rehearsal: Rehearsal,
        (inputs, target): (&[(Subject, Vec<u64>)], &Subject),
        out: &mut Out<'_>,
        report: &mut Report<'_>,
    ) -> Result<(), Failure> {
        if let Some(delay) = rehearsal.delay().filter(|_| rehearsal.has_state()) {
            // Later results may still get rows, and are the live flow's.
            let certain = (self.latest(inputs)? / 1000).min(self.replay.started).saturating_sub(delay);
            self.replay.to = Some(self.replay.to.map_or(certain, |to| to.min(certain)));
        }
        let (mut minutes, mut read) = (BTreeMap::<i64, u64>::new(), BTreeSet::new());
        let (mut counts, mut before, mut last) = (HashMap::<u64, u32>::new(), 0, None::<TableSchema>);
        self.old_rows(target, |rows| {
            before += rows.len() as u64;
            rows.times().iter().for_each(|time| *minutes.entry(time.div_euclid(MINUTE)).or_default() += 1);
            hashes(rows)
                .into_iter()
                .take(if counts.len() > COMPARED_MAX { 0 } else { usize::MAX })
                .for_each(|hash| *counts.entry(hash).or_default() += 1);
            last = last
                .take()
                .filter(|own| own.namespace.version() >= rows.schema().namespace.version())
                .or(Some((**rows.schema()).clone()));
            report(&self.replay)
        })?;
        (self.replay.difference.before, self.replay.difference.same) =
            (before, (counts.len() <= COMPARED_MAX).then_some(0));
        let (times, mark) = (self.replay.times(), format!("{REPLAY}{}", self.replay.id));
        let wanted = rehearsal.reach().map_or(i64::MIN..i64::MAX, |reach| widen(&times, reach * 1000));
        let mut scans = Vec::new();
        for (subject, ends) in inputs {
            scans.extend(
                self.history
                    .read(subject, wanted.clone(), Some(ends))?
                    .into_iter()
                    .map(|scan| (subject.topic.name.clone(), scan)),
            );
        }
        let mut last_id = 0;
        let mut write = |replay: &mut Replay, made: Vec<Rows>, partition: u32| {
            for rows in made {
                let mut rows = retain(&rows, |row| times.contains(&rows.times()[row]))?;
                let version = last
                    .as_ref()
                    .map_or(0, |own| own.namespace.version() + u32::from(own.columns != rows.schema().columns));
                let schema =
                    TableSchema { namespace: rows.schema().namespace.in_version(version), ..(**rows.schema()).clone() };
                for (row, hash) in hashes(&rows).into_iter().enumerate() {
                    match (counts.get_mut(&hash).filter(|count| **count > 0), &mut replay.difference.same) {
                        (Some(count), Some(same)) => (*count, *same) = (*count - 1, *same + 1),
                        (None, Some(_)) => sample(&mut replay.difference.added, &rows, row),
                        (_, None) => {}
                    }
                }
                // Several partitions' tasks have given them the same ids.
                if !schema.is_changes {
                    last_id = rows.stamp(last_id, replay.started);
                }
                replay.written += rows.len() as u64;
                out.write((&target.topic.name, partition), Batch::Rows(rows.in_schema(schema.into())), &mark)?;
            }
            Ok::<_, Failure>(())
        };
        self.each(scans, report, |replay, topic, delivery| {
            match &delivery.batch {
                Batch::Rows(rows) => read.extend(rows.times().iter().map(|time| time.div_euclid(MINUTE))),
                other => read.extend(items(other).map(|item| item.time().div_euclid(MINUTE / 1000))),
            }
            let mut made = Vec::new();
            (delivery.batch.items() > 0).then(|| rehearsal.push(topic, &delivery, &mut made)).transpose()?;
            (replay.dead, replay.failures) = (rehearsal.dead, rehearsal.failures.clone());
            write(replay, made, delivery.origin.partition)
        })?;
        let mut made = Vec::new();
        rehearsal.finish(&mut made)?;
        write(&mut self.replay, made, 0)?;
        self.replay.difference.orphans = match rehearsal.reach().map(|reach| (reach * 1000 + MINUTE - 1) / MINUTE) {
            Some(reach) => minutes
                .iter()
                .filter(|(at, _)| read.range(*at - reach..=*at + reach).next().is_none())
                .map(|(_, rows)| rows)
                .sum(),
            None => before.saturating_sub(self.replay.written),
        };
        let (mut removed, same) = (Vec::new(), self.replay.difference.same.unwrap_or(before));
        self.old_rows(target, |rows| {
            for (row, hash) in hashes(rows).into_iter().enumerate().take(if same < before { usize::MAX } else { 0 }) {
                counts.get_mut(&hash).filter(|count| **count > 0).into_iter().for_each(|count| {
                    *count -= 1;
                    sample(&mut removed, rows, row)
                });
            }
            (removed.len() as u64) < (before - same).min(SAMPLES as u64)
        })?;
        (self.replay.difference.removed, self.replay.dead, self.replay.failures) =
            (removed, rehearsal.dead, rehearsal.failures);
        Ok(())
    }

    fn backfill(&mut self, outlet: &Outlet, out: &mut Out<'_>, report: &mut Report<'_>) -> Result<(), Failure> {
        let (times, mut scans) = (self.replay.times(), Vec::new());
        for topic in outlet.topics.iter().filter_map(|name| self.history.report.topic(name)) {
            let subject = Subject { topic: topic.clone(), table: None };
            scans.extend(
                self.history.read(&subject, times.clone(), None)?.into_iter().map(|scan| (topic.name.clone(), scan)),
            );
        }
        self.each(scans, report, |replay, topic, Delivery { batch, origin, .. }| {
            let batch = match &batch {
                Batch::Rows(rows) if batch.is_among(&outlet.from, topic) => {
                    Batch::Rows(retain(rows, |row| times.contains(&rows.times()[row]))?)
                }
                Batch::Events(events) => {
                    Batch::Events(events.retain(|event| times.contains(&event.time.saturating_mul(1000))))
                }
                _ => return Ok(()),
            };
            replay.written += batch.items() as u64;
            out.write((topic, origin.partition), batch, &outlet.stage)
        })
    }

    pub fn run(&mut self, work: Work, report: &mut Report<'_>) -> Result<(), Failure> {
        let admin = self.history.admin.clone();
        let mut out = Out {
            session: admin.session("replay", self.replay.id as u32)?,
            txn: Txn::default(),
            since: Instant::now(),
        };
        match work {
            Work::Rebuild(rehearsal, inputs, target) => {
                self.rebuild(*rehearsal, (&inputs, &target), &mut out, report)?
            }
            Work::Backfill(outlet) => self.backfill(&outlet, &mut out, report)?,
        }
        out.session.commit(out.txn)?;
        Ok(admin.store().flush()?)
    }
}

fn widen(times: &Range<i64>, by: i64) -> Range<i64> {
    times.start.saturating_sub(by)..times.end.saturating_add(by)
}

struct Out<'a> {
    session: Session<'a>,
    txn: Txn,
    since: Instant,
}

impl Out<'_> {
    fn write(&mut self, (topic, partition): (&str, u32), batch: Batch, only_for: &str) -> Result<(), Failure> {
        let batches = match batch {
            Batch::Rows(rows) => pieces(&rows).map(Batch::Rows).collect(),
            other => vec![other],
        };
        for batch in batches {
            self.txn.write(topic, partition, &batch.only_for_this(Some(only_for.to_owned())))?;
        }
        if self.txn.bytes() >= COMMIT_BYTES || self.since.elapsed() > Duration::from_secs(1) {
            self.since = Instant::now();
            self.session.commit(std::mem::take(&mut self.txn))?;
        }
        Ok(())
    }
}
