//! A task's own copy of a captured table. It follows the table's topic, and is stored with the task's state.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use datafusion::common::Result;
use millrace_codecs::{lossy, write_value};
use millrace_model::options::Size;
use millrace_model::{BATCH_BYTES, Batch, Column, Op, Row, Rows, Value, digest};
use millrace_runtime::lookup::Texts;
use millrace_runtime::stage::{Context, Failure, State, Txn};
use millrace_topics::Place;
use serde::{Deserialize, Serialize};

use super::lookups::{key_of, row_of, typed, utc_reader};
use crate::arrays::push_key;
use crate::columns::{Reader, notice_missing};

const FOLLOW_EVERY: Duration = Duration::from_millis(200);
const STEP_BYTES: usize = 32 * BATCH_BYTES;

/// Stored as JSON.
#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// Of the table's name and columns.
    shape: u64,
    incarnation: u64,
    offsets: Vec<u64>,
    /// A first snapshot has been seen to its end.
    is_whole: bool,
    /// Changes had left the topic before they were read.
    has_gap: bool,
}

/// The values in some columns, each with a row's key.
type Index = BTreeSet<(Vec<u8>, Vec<u8>)>;

pub struct Copy {
    /// The key of its position. A row's is that, a slash, and the row's own.
    prefix: Vec<u8>,
    topic: String,
    table: String,
    columns: Vec<Column>,
    position: Position,
    rows: BTreeMap<Vec<u8>, Texts>,
    /// By the columns that it has been asked by.
    indexes: BTreeMap<Vec<usize>, Index>,
    bytes: usize,
    max_bytes: usize,
    followed: Option<Instant>,
    reader: Reader,
}

fn size(key: &[u8], texts: &Texts) -> usize {
    2 * key.len() + texts.iter().map(|text| 24 + text.as_ref().map_or(0, String::len)).sum::<usize>()
}

impl Copy {
    pub fn open(
        name: &str,
        (topic, table): (&str, &str),
        columns: &[Column],
        max_bytes: usize,
        state: &State,
    ) -> Result<Self, Failure> {
        let (prefix, mut rows) = (format!("copy1/{name}").into_bytes(), BTreeMap::new());
        for (key, value) in
            state.iter().filter_map(|(key, value)| Some((key.strip_prefix(&*prefix)?.strip_prefix(b"/")?, value)))
        {
            rows.insert(key.to_vec(), postcard::from_bytes(value)?);
        }
        Ok(Self {
            position: state.get(&prefix).map(|json| serde_json::from_slice(json)).transpose()?.unwrap_or_default(),
            bytes: rows.iter().map(|(key, texts)| size(key, texts)).sum(),
            reader: Reader { is_lenient: true, ..utc_reader() },
            topic: topic.to_owned(),
            table: table.to_owned(),
            columns: columns.to_vec(),
            indexes: BTreeMap::new(),
            followed: None,
            prefix,
            rows,
            max_bytes,
        })
    }

    fn set(&mut self, key: &[u8], texts: Option<Texts>, txn: &mut Txn) -> Result<(), Failure> {
        let (stored, old) = ([&self.prefix[..], b"/", key].concat(), self.rows.remove(key));
        for (by, index) in &mut self.indexes {
            let mut entry = |texts| {
                row_of(texts, &self.columns, &mut self.reader)
                    .map(|row| (key_of(&row, typed(by, &self.columns)), key.to_vec()))
            };
            old.as_ref().map(&mut entry).transpose()?.iter().for_each(|entry| _ = index.remove(entry));
            index.extend(texts.as_ref().map(entry).transpose()?);
        }
        self.bytes = self.bytes + texts.as_ref().map_or(0, |new| size(key, new)) - old.map_or(0, |old| size(key, &old));
        match texts {
            Some(texts) => {
                txn.put(stored, postcard::to_stdvec(&texts)?);
                self.rows.insert(key.to_vec(), texts);
            }
            None => txn.delete(stored),
        }
        Ok(())
    }

    fn clear(&mut self, txn: &mut Txn) -> Result<(), Failure> {
        Vec::from_iter(self.rows.keys().cloned()).iter().try_for_each(|key| self.set(key, None, txn))
    }

    fn apply(&mut self, rows: &Rows, txn: &mut Txn) -> Result<(), Failure> {
        let (schema, views, table) = (rows.schema(), Vec::from_iter(rows.columns()), self.table.clone());
        if schema.key.is_empty() {
            return Err(format!("`{table}` has no primary key, so it cannot be a lookup").into());
        }
        let places = Vec::from_iter(
            self.columns.iter().map(|column| schema.columns.iter().position(|own| own.name == column.name)),
        );
        for row in 0..rows.len() {
            let mut key = Vec::new();
            schema.key.iter().for_each(|at| push_key(&mut key, views[*at].get(row)));
            let text = |(ours, theirs): (usize, &Option<usize>)| match views[(*theirs)?].get(row) {
                _ if rows.is_unchanged(row, (*theirs)?) => self.rows.get(&key)?.get(ours)?.clone(),
                Value::Null => None,
                value => {
                    let mut text = Vec::new();
                    write_value(&mut text, value);
                    Some(lossy(&text).into_owned())
                }
            };
            match rows.op(row) {
                Op::Before => {}
                Op::Truncate => self.clear(txn)?,
                Op::Delete => self.set(&key, None, txn)?,
                Op::Insert | Op::Update => self.set(&key, Some(places.iter().enumerate().map(text).collect()), txn)?,
            }
        }
        match self.bytes > self.max_bytes {
            true => Err(format!(
                "the copy of `{table}` is over {}; raise `max_state`, or look it up by `url`",
                Size(self.max_bytes as u64)
            )
            .into()),
            false => Ok(()),
        }
    }

    /// Returns whether it has all that the topic has, with the table's first snapshot.
    pub fn follow(&mut self, context: &Context, txn: &mut Txn) -> Result<bool, Failure> {
        if self.position.is_whole && self.followed.is_some_and(|time| time.elapsed() < FOLLOW_EVERY) {
            return Ok(true);
        }
        let (status, before) = (context.admin().status()?, serde_json::to_vec(&self.position)?);
        let topic = status.report.topic(&self.topic).ok_or("the topic of a lookup is not there yet")?;
        let shape = digest(serde_json::to_vec(&(&self.table, &self.columns))?);
        if (self.position.shape, self.position.incarnation) != (shape, topic.incarnation) {
            self.indexes.clear();
            self.clear(txn)?;
            self.position = Position { shape, incarnation: topic.incarnation, ..Position::default() };
        }
        self.position.offsets.resize(topic.partitions.len(), 0);
        let mut is_at_end = true;
        for (at, partition) in topic.partitions.iter().enumerate() {
            self.position.has_gap |= self.position.offsets[at] < partition.start;
            while self.position.offsets[at] < partition.end && is_at_end {
                let deliveries = context.store.browse(
                    &self.topic,
                    at as u32,
                    Place::Offset(self.position.offsets[at]),
                    STEP_BYTES,
                )?;
                for batch in deliveries.iter().map(|own| &own.batch).filter(|own| own.only_for().is_none()) {
                    if let Batch::Rows(rows) = batch
                        && rows.schema().namespace.qualified() == self.table
                    {
                        self.position.has_gap &= rows.op(0) != Op::Truncate;
                        self.apply(rows, txn)?;
                        notice_missing(&self.columns, rows.schema(), &context.monitor);
                    }
                }
                let Some(last) = deliveries.last() else { break };
                self.position.offsets[at] = last.next;
                is_at_end = context.is_rehearsal || txn.bytes() < STEP_BYTES;
            }
        }
        let is_source = |name: &str| name == self.topic || status.captures().all(|(own, _)| own != self.topic);
        let mut captures = status.captures().filter(|(name, _)| is_source(name)).map(|(_, own)| own);
        let is_loaded = |own: &millrace_runtime::capture::CaptureStatus| {
            own.caught_up > 0 && own.tables.iter().all(|table| table.name != self.table || table.snapshots.is_empty())
        };
        self.position.is_whole |= is_at_end && (context.is_rehearsal || captures.all(|own| own.is_some_and(is_loaded)));
        let (table, monitor) = (&self.table, &context.monitor);
        match (self.position.has_gap, self.position.is_whole) {
            (true, _) => monitor.notice(table, &format!("its copy of `{table}` lacks changes that have left the topic; run `millrace snapshot --replace {table}`")),
            (_, false) => monitor.notice(table, &format!("it waits for the first snapshot of `{table}`")),
            _ => monitor.clear(table),
        }
        let after = serde_json::to_vec(&self.position)?;
        (after != before).then(|| txn.put(self.prefix.clone(), after));
        self.followed = is_at_end.then(Instant::now);
        Ok(self.position.is_whole && is_at_end)
    }

    pub fn find(&mut self, by: &[usize], keys: &BTreeSet<Vec<u8>>, each: &mut dyn FnMut(&Row)) -> Result<()> {
        if !self.indexes.contains_key(by) {
            let entry = |(key, texts): (&Vec<u8>, _)| {
                Ok((key_of(&row_of(texts, &self.columns, &mut self.reader)?, typed(by, &self.columns)), key.clone()))
            };
            self.indexes.insert(by.to_vec(), self.rows.iter().map(entry).collect::<Result<_>>()?);
        }
        for key in keys {
            for (_, own) in self.indexes[by].range((key.clone(), Vec::new())..).take_while(|(values, _)| values == key)
            {
                each(&row_of(&self.rows[own], &self.columns, &mut self.reader)?);
            }
        }
        Ok(())
    }
}
