//! The stage that turns change messages into rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_codecs::time::{Resolver, Zone};
use millrace_model::options::{List, fits};
use millrace_model::{Batch, DEAD, Event, Millis, Op, Row, Rows};
use millrace_runtime::stage::{Context, Delivery, Failure, Processor, ProcessorPlan, State, Txn};
use millrace_runtime::{Alarm, AlarmKind, DeadLetters};
use serde_json::json;

use super::formats::{Change, Format, Message};
use super::shape::Shape;
use crate::changes::{Destination, Layout, Name, Part, Publisher, Selection, TABLES_MAX};

const SHAPE: &str = "shape/";

#[derive(Clone)]
pub struct MessagePlan {
    pub input: String,
    pub topic: String,
    pub format: Format,
    pub keys: Vec<(String, List<String>)>,
    pub zone: Zone,
    pub selection: Arc<Selection>,
}

#[derive(Default)]
struct Table {
    shape: Shape,
    /// Its rows that are not written yet, with whether they are a snapshot's.
    part: Option<(Part, bool)>,
    ddl: String,
    /// Why its masks do not fit.
    unfit: Option<String>,
}

struct Converter {
    plan: MessagePlan,
    context: Context,
    publisher: Publisher,
    zone: Resolver,
    tables: BTreeMap<Name, Table>,
    /// Those with rows that are not written yet.
    filling: Vec<Name>,
    /// The shard that has last had a delete.
    deleting: Option<Name>,
}

impl ProcessorPlan for MessagePlan {
    fn open(&self, context: Context, state: State) -> Result<Box<dyn Processor>, Failure> {
        let mut publisher = Publisher::new(&context, (self.format.system(), true), self.selection.clone(), &state)?;
        publisher.topic.clone_from(&self.topic);
        let stored = state.iter().filter_map(|(key, value)| Some((key.strip_prefix(SHAPE.as_bytes())?, value)));
        let read = |(key, value): (&[u8], &Vec<u8>)| {
            Ok((serde_json::from_slice(key)?, Table { shape: serde_json::from_slice(value)?, ..Table::default() }))
        };
        let (tables, zone) = (stored.map(read).collect::<Result<_, Failure>>()?, Resolver::new(self.zone.clone()));
        Ok(Box::new(Converter {
            plan: self.clone(),
            context,
            publisher,
            zone,
            tables,
            filling: Vec::new(),
            deleting: None,
        }))
    }
}

/// A change's row from before and its row after.
type Images = (Op, Option<Row>, Option<Row>);

impl Converter {
    fn flush(&mut self, name: &Name, txn: &mut Txn) -> Result<(), Failure> {
        let Some((part, is_snapshot)) = self.tables.get_mut(name).and_then(|table| table.part.as_mut()) else {
            return Ok(());
        };
        let Some(mut rows): Option<Rows> = part.take() else { return Ok(()) };
        rows.is_snapshot = *is_snapshot;
        let withheld = self.publisher.write(name, &rows, &[Destination::default()], txn)?.len() as u64;
        txn.ledger.note("rows that were withheld, since a mask failed", withheld);
        self.context.monitor.dead_letters(withheld);
        Ok(())
    }

    /// A message's table as it shows that, and its rows. Nothing is kept of a message that is wrong.
    fn read(&self, message: &Message<'_>, logical: &Name) -> Result<(Shape, Vec<Images>), String> {
        let mut shape = self.tables.get(&message.table).map(|table| table.shape.clone()).unwrap_or_default();
        let given =
            self.plan.keys.iter().find(|(pattern, _)| fits(pattern, &logical.to_string())).map(|(_, key)| &key.0);
        if let Some(key) = given.or(Some(&message.key)).filter(|key| !key.is_empty()) {
            shape.key.clone_from(key);
        }
        for Change { op, before, after } in &message.changes {
            // GoldenGate may leave out any column, and Debezium those of the row from before.
            let is_whole = self.plan.format != Format::Goldengate && *op == Op::Insert;
            before.iter().try_for_each(|row| shape.learn(row, &message.types, false))?;
            after.iter().try_for_each(|row| shape.learn(row, &message.types, is_whole))?;
        }
        let image = |row, is_new| {
            let mut out = Row::default();
            shape.read(row, &message.types, is_new, &mut out).map(|()| out)
        };
        let mut images = Vec::new();
        for Change { op, before, after } in &message.changes {
            let (before, after) =
                (before.as_ref().map(|row| image(row, false)), after.as_ref().map(|row| image(row, *op == Op::Insert)));
            images.push((*op, before.transpose()?, after.transpose()?));
        }
        Ok((shape, images))
    }

    /// Makes a table ready for rows of this shape. The inner error is why the message cannot be taken.
    fn prepare_table(
        &mut self,
        message: &Message<'_>,
        shape: Shape,
        txn: &mut Txn,
    ) -> Result<Result<(), String>, Failure> {
        let name = &message.table;
        let is_ready = |table: &Table| {
            table.shape == shape && table.part.as_ref().is_some_and(|(_, own)| *own == message.is_snapshot)
        };
        if self.tables.get(name).is_some_and(is_ready) {
            return Ok(Ok(()));
        }
        let layout: Arc<Layout> = match shape.layout() {
            Ok(layout) => layout.into(),
            Err(why) => return Ok(Err(why)),
        };
        self.flush(name, txn)?;
        let table = self.tables.entry(name.clone()).or_default();
        table.unfit = self.publisher.bind(name, &layout, &table.ddl, txn)?.err();
        if table.unfit.is_none() {
            txn.put(format!("{SHAPE}{}", json!(name)), serde_json::to_vec(&shape)?);
            (table.shape, table.part) = (shape, Some((Part::new(layout), message.is_snapshot)));
        }
        Ok(table.unfit.clone().map_or(Ok(()), Err))
    }

    /// The inner result says whether it gave rows, or why it goes to `_dead`.
    fn take(&mut self, event: &Event<'_>, txn: &mut Txn) -> Result<Result<bool, String>, Failure> {
        let message = match self.plan.format.read(event, &mut self.zone) {
            Ok(Some(message)) => message,
            other => {
                return Ok(other
                    .map(|_| false)
                    .map_err(|why| format!("it is no message of {:?}'s: {why}", self.plan.format)));
            }
        };
        let (name, micros) = (&message.table, message.micros.unwrap_or(event.time.saturating_mul(1000)));
        let Some((logical, is_part)) = self.plan.selection.logical(name) else { return Ok(Ok(false)) };
        if self.tables.len() >= TABLES_MAX && !self.tables.contains_key(name) {
            return Ok(Err(format!("its table would be new, and there are {TABLES_MAX} already")));
        }
        match message.changes.first().map(|change| change.op) {
            None => {
                self.tables
                    .get_mut(name)
                    .into_iter()
                    .for_each(|table| table.ddl = message.ddl.clone().unwrap_or_default());
                return Ok(Ok(false));
            }
            Some(Op::Truncate) if is_part => {
                return Ok(Err(format!("it truncates `{name}`, which is only a part of `{logical}`")));
            }
            Some(Op::Truncate) => {
                self.flush(name, txn)?;
                return self.publisher.truncate(&logical, micros, &[Destination::default()], txn).map(Ok);
            }
            Some(_) => {}
        }
        if let Some(other) = self.deleting.take_if(|other| is_part && other != name) {
            self.flush(&other, txn)?;
        }
        let images = match self.read(&message, &logical) {
            Ok((shape, images)) => self.prepare_table(&message, shape, txn)?.map(|()| images),
            Err(why) => Err(why),
        };
        let (images, part) = match (images, self.tables.get_mut(name).and_then(|table| table.part.as_mut())) {
            (Ok(images), Some((part, _))) => (images, part),
            (images, _) => return Ok(images.map(|_| false).map_err(|why| format!("table `{name}`: {why}"))),
        };
        self.filling.extend((part.bytes() == 0).then(|| name.clone()));
        for (op, before, after) in images {
            match (op, before, after) {
                (Op::Update, before, Some(mut after)) => {
                    _ = part.update(before.as_ref(), &mut after, micros, self.plan.selection.before)
                }
                (Op::Delete, Some(row), _) | (_, _, Some(row)) => part.push(&row, op, micros),
                _ => {}
            }
        }
        if is_part && part.has_delete {
            self.deleting = Some(name.clone());
        }
        if part.is_full() {
            self.flush(name, txn)?;
        }
        Ok(Ok(true))
    }
}

impl Processor for Converter {
    fn process(&mut self, deliveries: &[Delivery], txn: &mut Txn) -> Result<(), Failure> {
        let (stage, input) = (self.context.stage.clone(), self.plan.input.clone());
        for Delivery { batch, origin, .. } in deliveries {
            let events = match batch {
                Batch::Events(events) if batch.only_for().is_none_or(|target| target == stage) => events,
                _ => {
                    txn.ledger.filtered += batch.items() as u64;
                    continue;
                }
            };
            let mut letters = DeadLetters::new(&stage, &input, *origin);
            for (index, event) in events.iter().enumerate() {
                match self.take(&event, txn)? {
                    Ok(true) => txn.ledger.done += 1,
                    Ok(false) => txn.ledger.filtered += 1,
                    Err(why) => {
                        txn.ledger.dead += 1;
                        match self.plan.selection.has_masks() {
                            true => letters.push_reference(event.time, index, Some(&stage), &why),
                            false => letters.push(&event, index, Some(&stage), &why),
                        }
                    }
                }
            }
            txn.write_packed(DEAD, 0, letters.finish(events.shared())?);
        }
        self.context.monitor.dead_letters(txn.ledger.dead);
        std::mem::take(&mut self.filling).iter().try_for_each(|name| self.flush(name, txn))?;
        self.publisher.save(txn)
    }

    fn tick(&mut self, _: Millis, _: &mut Txn) -> Result<(), Failure> {
        Ok(())
    }

    fn committed(&mut self) {
        self.publisher.committed();
        let unfit = self.tables.iter().filter_map(|(name, table)| {
            let summary = format!("its messages go to `_dead`: {}", table.unfit.as_ref()?);
            Some(Alarm { kind: AlarmKind::Stopped, subject: name.to_string(), summary })
        });
        self.context.monitor.set_alarms(unfit.chain(self.publisher.alarms()).collect());
    }
}
