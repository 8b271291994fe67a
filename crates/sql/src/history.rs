//! A table or a topic as one whole over its archive and what its topic still holds, with every row once.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use millrace_model::options::suggest;
use millrace_model::{BATCH_BYTES, Batch, Column, Origin};
use millrace_runtime::Plan;
use millrace_runtime::control::Admin;
use millrace_runtime::stage::{Delivery, Failure};
use millrace_runtime::vault::Vault;
use millrace_topics::{Place, Report, StoreError, StoreKind, TopicReport};

use crate::archive::file::File;
use crate::archive::layout::{self, Day, Series, day_of};
use crate::archive::{is_folder_of, takes};
use crate::arrays::retain;
use crate::columns::{events_of, is_raw, raw_columns};
use crate::replay::Replays;

/// As of the moment at which it was made.
#[derive(Clone)]
pub struct History {
    pub admin: Admin,
    pub plan: Plan,
    pub report: Arc<Report>,
    pub(crate) replays: Arc<Replays>,
}

/// An archive, and a table's folder in it.
type Folder = (Arc<dyn Vault>, String);

/// What is read: a topic, or one captured table in it.
#[derive(Clone)]
pub struct Subject {
    pub topic: TopicReport,
    pub table: Option<String>,
}

pub fn refused(why: impl Into<String>) -> Failure {
    StoreError::Refused(why.into()).into()
}

impl History {
    pub fn new(admin: Admin, plan: Plan) -> Result<Self, Failure> {
        let (replays, report) = (Replays::load(&admin.folder())?, admin.store().report()?);
        Ok(Self { admin, plan, report: report.into(), replays: replays.into() })
    }

    /// The topics and tables that can be named, each with its columns if the configuration gives those.
    pub fn tables(&self) -> BTreeMap<String, Option<Vec<Column>>> {
        let topics = self.report.topics.iter().filter(|own| !own.removed && !own.name.starts_with("_flow."));
        let topics = topics.filter(|own| !self.plan.captured.contains_key(&own.name));
        let columns = |own: &TopicReport| {
            if own.is_table { self.plan.columns.get(&own.name).cloned() } else { Some(raw_columns()[..2].to_vec()) }
        };
        let notes = self.report.stages.iter().flat_map(|stage| stage.counts.notes.keys());
        let written = notes.filter_map(|note| note.strip_prefix("table/")?.strip_suffix("/rows"));
        let captured = written.filter(|name| self.plan.captured.values().any(|own| own.may_have(name)));
        captured.map(|name| (name.to_owned(), None)).chain(topics.map(|own| (own.name.clone(), columns(own)))).collect()
    }

    pub fn subject(&self, name: &str) -> Result<Subject, Failure> {
        let holder = || {
            self.plan
                .captured
                .iter()
                .filter(|(_, own)| own.may_have(name))
                .find_map(|(topic, _)| self.report.topic(topic))
        };
        match self.report.topic_or_holder(name).or_else(holder) {
            Some(_) if self.plan.captured.contains_key(name) => {
                Err(refused(format!("`{name}` holds many tables; name one as `schema.table`")))
            }
            Some(topic) => Ok(Subject { table: (topic.name != name).then(|| name.to_owned()), topic: topic.clone() }),
            None => Err(refused(format!(
                "there is no table `{name}`; {}",
                suggest(name, self.tables().keys().map(String::as_str))
            ))),
        }
    }

    /// The archives of a subject, each with its folders there.
    fn folders(&self, Subject { topic, table }: &Subject) -> Result<Vec<Folder>, Failure> {
        let (mut found, captured) = (Vec::new(), self.plan.captured.get(&topic.name));
        let former = self.plan.layout.renamed_topics.iter().filter(|(_, new)| *new == topic.name && captured.is_none());
        for outlet in self.plan.outlets().iter().filter(|own| own.topics.contains(&topic.name)) {
            let Some(vault) = outlet.vault.as_ref().map(|own| own.open()).transpose()? else { continue };
            let names = match table {
                Some(table) => vec![layout::folder(table)],
                None => vault
                    .list("")?
                    .into_iter()
                    .map(|(name, _)| name)
                    .filter(|name| is_folder_of(name, (&topic.name, captured)))
                    .collect(),
            };
            let names = names.into_iter().filter(|name| takes(outlet, &topic.name, name));
            found.extend(
                names.chain(former.clone().map(|(old, _)| layout::folder(old))).map(|name| (vault.clone(), name)),
            );
        }
        Ok(found)
    }

    /// The start of the first day that its archives hold, and whether that has the topic's very first event.
    pub fn archived_since(&self, subject: &Subject) -> Result<Option<(i64, bool)>, Failure> {
        let mut firsts = Vec::new();
        for (vault, name) in self.folders(subject)? {
            let Some(day) = layout::days(&*vault, &name)?.into_iter().next() else { continue };
            firsts.push((
                day.number * layout::DAY,
                day.parts(&*vault)?.values().flatten().any(|part| part.offsets.start == 0),
            ));
        }
        Ok(firsts.into_iter().min())
    }

    /// A reader for each partition, up to `ends`, and one for what is archived of the topic's former lives. They give
    /// all rows whose time in microseconds is among `times`, and perhaps others.
    pub fn read(&self, subject: &Subject, times: Range<i64>, ends: Option<&[u64]>) -> Result<Vec<Scan>, Failure> {
        let (folders, partitions) = (self.folders(subject)?, &subject.topic.partitions);
        let scan = |partition: Option<u32>| Scan {
            end: partition.map_or(0, |at| {
                ends.map_or(partitions[at as usize].end, |ends| ends.get(at as usize).copied().unwrap_or(0))
            }),
            history: self.clone(),
            subject: subject.clone(),
            folders: folders.clone(),
            times: times.clone(),
            partition,
            next: None,
            archived: None,
            deliveries: VecDeque::new(),
        };
        Ok([None].into_iter().chain((0..partitions.len() as u32).map(Some)).map(scan).collect())
    }
}

/// Reading some offsets from archives.
struct Archived {
    offsets: Range<u64>,
    /// Last first.
    days: Vec<(Day, Arc<dyn Vault>)>,
    /// For the last of those days: by series, the offset up to which it has been read.
    read: BTreeMap<Series, u64>,
    file: Option<(File, Series, u64)>,
}

pub struct Scan {
    history: History,
    subject: Subject,
    folders: Vec<Folder>,
    times: Range<i64>,
    /// `None` for other incarnations.
    partition: Option<u32>,
    /// The offset after what has been browsed, once that has begun.
    next: Option<u64>,
    end: u64,
    archived: Option<Archived>,
    deliveries: VecDeque<Delivery>,
}

impl Scan {
    fn turn_to_archive(&mut self, offsets: Range<u64>) -> Result<(), Failure> {
        let (mut days, wanted) = (Vec::new(), day_of(self.times.start)..=day_of(self.times.end.saturating_sub(1)));
        for (vault, name) in self.folders.iter().filter(|_| !offsets.is_empty()) {
            days.extend(
                layout::days(&**vault, name)?
                    .into_iter()
                    .filter(|day| wanted.contains(&day.number))
                    .map(|day| (day, vault.clone())),
            );
        }
        days.sort_by(|a, b| b.0.cmp(&a.0));
        days.dedup_by(|a, b| a.0 == b.0);
        self.archived = Some(Archived { offsets, days, read: BTreeMap::new(), file: None });
        Ok(())
    }

    fn next_archived(&mut self) -> Result<Option<Delivery>, Failure> {
        let Some(Archived { offsets, days, read, file }) = &mut self.archived else { return Ok(None) };
        let is_ours = |series: &Series| match self.partition {
            Some(partition) => (series.incarnation, series.partition) == (self.subject.topic.incarnation, partition),
            None => series.incarnation != self.subject.topic.incarnation,
        };
        while let Some((day, vault)) = days.last() {
            if let Some((open, series, from)) = file {
                let (Some(slab), view) =
                    (open.next().transpose()?, self.history.replays.view(&day.table, *series, true))
                else {
                    *file = None;
                    continue;
                };
                let slab = slab.retain(|at, time| {
                    at >= *from && offsets.contains(&at) && view.as_ref().is_none_or(|own| own.shows(at, time))
                })?;
                let origin =
                    Origin { incarnation: series.incarnation, partition: series.partition, ..Origin::default() };
                let batch = match is_raw(slab.rows.schema()) {
                    true => Batch::Events(events_of(&slab.rows, open.shape.zone.clone())),
                    false => Batch::Rows(slab.rows),
                };
                return Ok(Some(Delivery { batch, origin, next: 0, bytes: 0 }));
            }
            // It lists anew for each file, since those may be merged meanwhile.
            let mut parts = day.parts(&**vault)?.into_values().flatten().filter(|part| is_ours(&part.series));
            let is_unread = |part: &layout::Part| {
                let from = read.get(&part.series).copied().unwrap_or(offsets.start);
                let is_shown = self.history.replays.view(&day.table, part.series, !part.is_hidden).is_some();
                is_shown && part.offsets.end > from && part.offsets.start < offsets.end
            };
            match parts.find(is_unread) {
                Some(part) => {
                    let Some(bytes) = vault.get(&day.path(&part))? else { continue };
                    let from = read.insert(part.series, part.offsets.end).unwrap_or(0);
                    *file = Some((File::open(&day.path(&part), bytes)?, part.series, from));
                }
                None => _ = (days.pop(), read.clear()),
            }
        }
        self.archived = None;
        Ok(None)
    }

    /// Fetches more from the topic. What has left that is in the archive by then, since unread data stays.
    fn browse(&mut self, partition: u32) -> Result<(), Failure> {
        let (store, topic, from) = (self.history.admin.store(), &self.subject.topic, self.next.unwrap_or(0));
        let place = if self.next.is_none() && self.times.start > 0 {
            Place::Time(self.times.start / 1000)
        } else {
            Place::Offset(from)
        };
        let start = |report: &Report| {
            report.topic(&topic.name).and_then(|own| own.partitions.get(partition as usize)).map_or(0, |own| own.start)
        };
        let place =
            if place == Place::Offset(from) && from < start(&self.history.report) { Place::Earliest } else { place };
        let mut deliveries = store.browse(&topic.name, partition, place, 8 * BATCH_BYTES)?;
        // Kafka's offsets have gaps anyway. Here, one means that a segment has just been deleted.
        if topic.store != StoreKind::Kafka && !self.history.admin.is_clustered() {
            deliveries
                .truncate(deliveries.windows(2).take_while(|pair| pair[0].next == pair[1].origin.offset).count() + 1);
        }
        let first = deliveries.first().map_or(self.end, |own| own.origin.offset).min(self.end);
        self.next = Some(deliveries.last().map_or(self.end, |own| own.next));
        let gone = if first > from && !self.folders.is_empty() { start(&store.report()?).min(first) } else { 0 };
        self.deliveries = deliveries.into_iter().filter(|own| own.origin.offset < self.end).collect();
        self.turn_to_archive(from..gone)
    }

    /// The part of a delivery that is of the subject, and has not been replaced.
    fn shown(&self, Delivery { batch, origin, next, bytes }: Delivery) -> Result<Option<Delivery>, Failure> {
        let (Subject { topic, table }, replay) = (&self.subject, batch.replay());
        let view = self.history.replays.view(
            &layout::folder(&topic.name),
            Series { incarnation: origin.incarnation, partition: origin.partition, replay },
            false,
        );
        let Some(view) = view.filter(|_| replay.is_some() || batch.only_for().is_none()) else { return Ok(None) };
        let batch = match batch {
            Batch::Events(mut events) => {
                Batch::Events(events.split_front((self.end - origin.offset).min(events.len() as u64) as usize))
            }
            Batch::Rows(rows) if table.as_ref().is_none_or(|own| *own == rows.schema().namespace.qualified()) => {
                Batch::Rows(retain(&rows, |row| view.shows(origin.offset, rows.times()[row]))?).only_for_this(None)
            }
            // Its reader can still stop here.
            _ => Batch::Events(millrace_model::EventsBuilder::default().finish(Arc::default())),
        };
        Ok(Some(Delivery { batch, origin, next, bytes }))
    }

    /// A batch may be empty.
    pub fn next(&mut self) -> Result<Option<Delivery>, Failure> {
        loop {
            if let Some(delivery) = self.next_archived()? {
                return Ok(Some(delivery));
            }
            match (self.deliveries.pop_front(), self.partition) {
                (Some(delivery), _) => {
                    let Some(shown) = self.shown(delivery)? else { continue };
                    return Ok(Some(shown));
                }
                (None, Some(partition)) if self.next.unwrap_or(0) < self.end => self.browse(partition)?,
                (None, None) if self.next.replace(0).is_none() => self.turn_to_archive(0..u64::MAX)?,
                _ => return Ok(None),
            }
        }
    }
}
