//! On the thread that follows the log: gathering rows by table, and handing them over with the position after them.
//!
//! A log can be read again only from the start of a transaction. So a position within one says how much of it each
//! table has had, and a transaction of any size is stored piece by piece.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use millrace_model::{Op, Row, Rows};
use millrace_runtime::stage::{Failure, Waker};
use serde::{Deserialize, Serialize};

use super::{Effect, Point};
use crate::changes::{Layout, Name, Part, Selection, TABLES_MAX};

const DELIVERY_BYTES: usize = 1 << 20;
const ITEMS_MAX: usize = 1024;
const GATHERING: Duration = Duration::from_millis(50);
const STATEMENT_BYTES: usize = 4096;

/// Stored as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// After the last whole transaction, in a form of the database's choice.
    pub place: serde_json::Value,
    /// By the id of a transaction beyond that, how many changes each table has had of it.
    #[serde(default)]
    pub begun: BTreeMap<String, Vec<(Name, u64)>>,
}

#[expect(clippy::large_enum_variant, reason = "nearly all are rows")]
pub enum Item {
    Rows {
        table: Name,
        layout: Arc<Layout>,
        identity: u64,
        rows: Rows,
    },
    /// With the statement, and its time in microseconds. Without a table it is about all, or all of one schema.
    Effect {
        table: Result<Name, Option<String>>,
        effect: Effect,
        statement: String,
        micros: i64,
    },
}

pub struct Delivery {
    pub items: Vec<Item>,
    pub position: Position,
    pub point: Point,
}

/// A table that is wanted.
#[derive(Clone, Copy, PartialEq)]
pub struct Slot(usize);

struct Table {
    name: Name,
    is_shard: bool,
    part: Option<(Part, u64)>,
    /// Its changes in the open transaction, and how many of those were stored before.
    seen: u64,
    stored: u64,
}

pub struct Gatherer {
    pub selection: Arc<Selection>,
    slots: HashMap<Name, Slot>,
    tables: Vec<Table>,
    /// Those with changes in the open transaction, and those with rows that are not handed over.
    active: Vec<Slot>,
    filling: Vec<Slot>,
    /// The shard that has last had a delete.
    deleting: Option<Slot>,
    begun: BTreeMap<String, Vec<(Name, u64)>>,
    transaction: String,
    items: Vec<Item>,
    bytes: usize,
    last: Option<(Instant, Point)>,
    sender: SyncSender<Result<Delivery, Failure>>,
    waker: Waker,
    is_over: Arc<AtomicBool>,
}

impl Gatherer {
    pub(super) fn new(
        selection: Arc<Selection>,
        from: Option<&Position>,
        (sender, waker): (SyncSender<Result<Delivery, Failure>>, Waker),
        is_over: Arc<AtomicBool>,
    ) -> Self {
        let (slots, tables, active, filling, transaction, items, bytes, last) = Default::default();
        let begun = from.map(|position| position.begun.clone()).unwrap_or_default();
        Self {
            selection,
            slots,
            tables,
            active,
            filling,
            deleting: None,
            begun,
            transaction,
            items,
            bytes,
            last,
            sender,
            waker,
            is_over,
        }
    }

    /// The task has ended.
    pub fn is_over(&self) -> bool {
        self.is_over.load(Ordering::Relaxed)
    }

    /// `None` for a table that is not wanted.
    pub fn slot(&mut self, name: &Name) -> Result<Option<Slot>, Failure> {
        if let Some(slot) = self.slots.get(name) {
            return Ok(Some(*slot));
        }
        let Some((_, is_shard)) = self.selection.logical(name) else { return Ok(None) };
        if self.tables.len() >= 2 * TABLES_MAX {
            return Err(format!("more than {} tables have changed since it connected", 2 * TABLES_MAX).into());
        }
        self.tables.push(Table { name: name.clone(), is_shard, part: None, seen: 0, stored: 0 });
        Ok(Some(*self.slots.entry(name.clone()).or_insert(Slot(self.tables.len() - 1))))
    }

    /// A transaction begins. Its id is the same on every server that has it.
    pub fn begin(&mut self, id: std::fmt::Arguments<'_>) -> Result<(), Failure> {
        self.commit();
        std::fmt::write(&mut self.transaction, id)?;
        for (name, count) in self.begun.remove(&self.transaction).unwrap_or_default() {
            if let Some(slot) = self.slot(&name)? {
                self.tables[slot.0].stored = count;
                self.active.push(slot);
            }
        }
        Ok(())
    }

    pub fn commit(&mut self) {
        self.transaction.clear();
        for slot in self.active.drain(..) {
            (self.tables[slot.0].seen, self.tables[slot.0].stored) = (0, 0);
        }
    }

    /// The tables that the open transaction has changed.
    pub fn touched(&self) -> Vec<Name> {
        self.active.iter().map(|slot| self.tables[slot.0].name.clone()).collect()
    }

    /// Counts a change. Returns false if it was stored before.
    fn is_new(&mut self, slot: Slot) -> bool {
        let table = &mut self.tables[slot.0];
        self.active.extend((table.seen + table.stored == 0).then_some(slot));
        table.seen += 1;
        table.seen > table.stored
    }

    fn close(&mut self, slot: Slot) {
        let Table { name, part: Some((part, identity)), .. } = &mut self.tables[slot.0] else { return };
        if let Some(rows) = part.take() {
            self.items.push(Item::Rows { table: name.clone(), layout: part.layout.clone(), identity: *identity, rows });
        }
    }

    /// Sets the layout of a table's next rows.
    pub fn lay_out(&mut self, slot: Slot, layout: &Arc<Layout>, identity: u64) {
        let is_same = |(part, own): &(Part, u64)| Arc::ptr_eq(&part.layout, layout) && *own == identity;
        if !self.tables[slot.0].part.as_ref().is_some_and(is_same) {
            self.close(slot);
            self.tables[slot.0].part = Some((Part::new(layout.clone()), identity));
        }
    }

    fn add<T: Default>(&mut self, slot: Slot, add: impl FnOnce(&mut Part) -> T) -> T {
        let (is_new, is_shard) = (self.is_new(slot), self.tables[slot.0].is_shard);
        if let Some(other) = self.deleting.take_if(|other| is_shard && *other != slot) {
            self.close(other);
        }
        let Some((part, _)) = self.tables[slot.0].part.as_mut().filter(|_| is_new) else { return T::default() };
        let before = part.bytes();
        let result = add(part);
        self.bytes += part.bytes() - before;
        self.filling.extend((before == 0).then_some(slot));
        if is_shard && part.has_delete {
            self.deleting = Some(slot);
        }
        if part.is_full() {
            self.close(slot);
        }
        result
    }

    pub fn row(&mut self, slot: Slot, row: &Row, op: Op, micros: i64) {
        self.add(slot, |part| part.push(row, op, micros));
    }

    /// Returns whether the row has moved to another key.
    pub fn update(&mut self, slot: Slot, old: Option<&Row>, new: &mut Row, micros: i64) -> bool {
        let with_before = self.selection.before;
        self.add(slot, |part| part.update(old, new, micros, with_before))
    }

    pub fn effect(&mut self, table: &Name, effect: Effect, statement: &str, micros: i64) -> Result<(), Failure> {
        // Any word of a statement may be suspected, and only a row's change counts for what follows from it.
        let is_counted = !matches!(effect, Effect::Suspect(_) | Effect::Incomplete(_));
        let slot = if is_counted { self.slot(table)? } else { self.slots.get(table).copied() };
        if self.selection.wants(table) && (!is_counted || slot.is_some_and(|slot| self.is_new(slot))) {
            slot.into_iter().for_each(|slot| self.close(slot));
            let statement = statement[..statement.floor_char_boundary(STATEMENT_BYTES)].to_owned();
            self.items.push(Item::Effect { table: Ok(table.clone()), effect, statement, micros });
        }
        Ok(())
    }

    /// The same for all tables, or all of a schema.
    pub fn effect_on_all(&mut self, schema: Option<String>, effect: Effect, statement: &str, micros: i64) {
        std::mem::take(&mut self.filling).into_iter().for_each(|slot| self.close(slot));
        self.items.push(Item::Effect { table: Err(schema), effect, statement: statement.to_owned(), micros });
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= DELIVERY_BYTES || self.items.len() + self.filling.len() >= ITEMS_MAX
    }

    /// How long the log may be waited for, when it has no more for now. `None` says to hand over first.
    pub fn patience(&self, point: Point) -> Option<Duration> {
        let (time, handed) = self.last?;
        let has_news = handed != point || self.bytes > 0 || !self.items.is_empty();
        if has_news { GATHERING.checked_sub(time.elapsed()) } else { Some(GATHERING * 4) }
    }

    /// Waits while the task has enough to do.
    pub fn hand_over(&mut self, place: serde_json::Value, point: Point) -> Result<(), Failure> {
        std::mem::take(&mut self.filling).into_iter().for_each(|slot| self.close(slot));
        let had =
            self.active.iter().map(|slot| &self.tables[slot.0]).map(|own| (own.name.clone(), own.seen.max(own.stored)));
        let mut begun = self.begun.clone();
        begun.extend((!self.active.is_empty()).then(|| (self.transaction.clone(), had.collect())));
        let delivery = Delivery { items: std::mem::take(&mut self.items), position: Position { place, begun }, point };
        self.sender.send(Ok(delivery)).or(Err("the task has ended"))?;
        self.waker.wake();
        (self.bytes, self.last) = (0, Some((Instant::now(), point)));
        Ok(())
    }

    pub(super) fn fail(self, failure: Failure) {
        self.sender.send(Err(failure)).ok();
        self.waker.wake();
    }
}
