//! Writing a table's rows: under the version of their layout, masked, and with their ids.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_masks::Masker;
use millrace_model::{
    Batch, Control, DEAD, EventsBuilder, Millis, Namespace, Op, Row, Rows, RowsBuilder, TableSchema, Value, digest,
};
use millrace_runtime::stage::{Context, Failure, State, Txn};
use millrace_runtime::{Alarm, AlarmKind, Tallies};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Layout, Name, Selection, notice};

const LAST_ID: &[u8] = b"id";
const TABLE: &str = "versions/";
/// For so long a change of a table is a health alert.
const NEWS_TIME: Millis = 10 * 60_000;

/// What is stored of a logical table, as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Versions {
    /// Those that go on, by number, each with its layout after the masks. Several do while shards are altered in turn.
    open: BTreeMap<u32, Layout>,
    /// The next number.
    next: u32,
    /// The layout of the one that began last.
    latest: Layout,
    /// By physical table, its version.
    parts: BTreeMap<String, u32>,
    /// When something last happened to it, and what.
    news: Option<(Millis, String)>,
}

/// A physical table, as its last rows were.
struct Bound {
    logical: Name,
    layout: Arc<Layout>,
    masker: Masker,
    schema: Arc<TableSchema>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Destination {
    /// Another topic than the stage's own.
    pub to: Option<String>,
    /// The one stage that is to take the rows.
    pub only_for: Option<String>,
}

pub struct Publisher {
    context: Context,
    /// The first part of a namespace.
    system: &'static str,
    may_omit: bool,
    selection: Arc<Selection>,
    pub topic: String,
    /// By logical table.
    versions: BTreeMap<Name, Versions>,
    changed: BTreeSet<Name>,
    bound: BTreeMap<Name, Bound>,
    /// The last id, and the one that is stored.
    ids: (i64, i64),
    tallies: Tallies,
}

impl Publisher {
    pub fn new(
        context: &Context,
        (system, may_omit): (&'static str, bool),
        selection: Arc<Selection>,
        state: &State,
    ) -> Result<Self, Failure> {
        let stored = state.iter().filter_map(|(key, value)| Some((key.strip_prefix(TABLE.as_bytes())?, value)));
        let read = |(key, value): (&[u8], &Vec<u8>)| Ok((serde_json::from_slice(key)?, serde_json::from_slice(value)?));
        let versions = stored.map(read).collect::<Result<_, Failure>>()?;
        let id = state.get(LAST_ID).map(|bytes| serde_json::from_slice(bytes)).transpose()?.unwrap_or(0);
        let (topic, changed, bound, tallies) = Default::default();
        let own = Self {
            context: context.clone(),
            system,
            may_omit,
            selection,
            topic,
            versions,
            changed,
            bound,
            ids: (id, id),
            tallies,
        };
        for (table, Versions { next, latest, .. }) in own.versions.iter().filter(|(_, own)| !own.open.is_empty()) {
            own.show(table, next - 1, latest.schema());
        }
        Ok(own)
    }

    fn namespace(&self, logical: &Name, version: u32, part: Option<&str>) -> Namespace {
        let source = self.context.stage.split_once(':').map_or("", |(_, name)| name);
        Namespace::for_table(self.system, source, (&logical.schema, &logical.table), version, part)
    }

    fn show(&self, logical: &Name, version: u32, schema: TableSchema) {
        let schema = TableSchema { namespace: self.namespace(logical, version, None), ..schema };
        self.context.live.meter.set_schema(&logical.to_string(), version, Arc::new(schema));
    }

    /// One table's rows stay in one partition, and so in order.
    fn put(&self, logical: &Name, to: Option<&str>, batch: &Batch, txn: &mut Txn) -> Result<(), Failure> {
        let route = (digest(logical.to_string()) as u32).wrapping_add(self.context.partition);
        Ok(txn.write(to.unwrap_or(&self.topic), route, batch)?)
    }

    /// Ends the versions that no physical table has any more.
    fn close_versions(&mut self, logical: &Name, txn: &mut Txn) -> Result<(), Failure> {
        let Some(Versions { open, parts, .. }) = self.versions.get_mut(logical) else { return Ok(()) };
        let ended: Vec<_> = open.extract_if(.., |number, _| parts.values().all(|own| own != number)).collect();
        self.changed.insert(logical.clone());
        for (number, _) in ended {
            let (namespace, time) = (self.namespace(logical, number, None), self.context.clock.now());
            self.put(logical, None, &Batch::Control(Control::EndOfVersion { namespace, time }), txn)?;
        }
        Ok(())
    }

    /// Writes a notice, and raises a health alert with it for a while.
    pub fn announce(
        &mut self,
        logical: &Name,
        kind: &str,
        summary: String,
        more: serde_json::Value,
        txn: &mut Txn,
    ) -> Result<(), Failure> {
        let now = self.context.clock.now();
        self.versions.entry(logical.clone()).or_default().news = Some((now, summary));
        self.changed.insert(logical.clone());
        self.note(logical, kind, more, txn)
    }

    pub fn note(&self, logical: &Name, kind: &str, more: serde_json::Value, txn: &mut Txn) -> Result<(), Failure> {
        notice::write(txn, (&self.context.stage, kind), logical, more, self.context.clock.now())
    }

    /// Makes this the layout of a table's next rows; `ddl` is what led to it. The inner result says whether the table's
    /// version has changed, or why its masks do not fit.
    pub fn bind(
        &mut self,
        name: &Name,
        layout: &Arc<Layout>,
        ddl: &str,
        txn: &mut Txn,
    ) -> Result<Result<bool, String>, Failure> {
        if self.bound.get(name).is_some_and(|bound| Arc::ptr_eq(&bound.layout, layout) || bound.layout == *layout) {
            return Ok(Ok(false));
        }
        let Some((logical, is_part)) = self.selection.logical(name) else {
            return Ok(Err("it is not among the tables".to_owned()));
        };
        let masker =
            match self.selection.masks(&logical).fit(&TableSchema { may_omit: self.may_omit, ..layout.schema() }, None)
            {
                Ok(masker) => masker,
                Err(invalid) => return Ok(Err(invalid.message)),
            };
        let (shape, versions) = (Layout::of(&masker.schema), self.versions.entry(logical.clone()).or_default());
        let known = versions.open.iter().find(|(_, own)| **own == shape).map(|(number, _)| *number);
        let number = known.unwrap_or(versions.next);
        let former = versions.parts.insert(name.to_string(), number);
        if known.is_none() {
            versions.next += 1;
            versions.open.insert(number, shape.clone());
            let before = std::mem::replace(&mut versions.latest, shape.clone());
            self.show(&logical, number, masker.schema.clone());
            if number > 0 && before != shape {
                let (before, after, words) = notice::compare(&before, &shape);
                let more =
                    json!({ "version": number, "before": before, "after": after, "compare-result": words, "ddl": ddl });
                self.announce(
                    &logical,
                    notice::SCHEMA_CHANGE,
                    format!("it is now at version {number}: {words}"),
                    more,
                    txn,
                )?;
            }
        }
        if former != Some(number) {
            self.close_versions(&logical, txn)?;
        }
        let namespace = self.namespace(&logical, number, is_part.then_some(&*name.table));
        let schema = Arc::new(TableSchema { namespace, ..masker.schema.clone() });
        self.bound.insert(name.clone(), Bound { logical, layout: layout.clone(), masker, schema });
        Ok(Ok(former.is_some_and(|former| former != number)))
    }

    /// A physical table is no longer there, or no longer wanted.
    pub fn forget(&mut self, name: &Name, txn: &mut Txn) -> Result<(), Failure> {
        self.bound.remove(name);
        let own = self
            .versions
            .iter_mut()
            .filter_map(|(logical, own)| own.parts.remove(&name.to_string()).map(|_| logical.clone()));
        own.collect::<Vec<_>>().iter().try_for_each(|logical| self.close_versions(logical, txn))
    }

    fn emit(
        &mut self,
        logical: &Name,
        mut rows: Rows,
        destinations: &[Destination],
        txn: &mut Txn,
    ) -> Result<(), Failure> {
        self.ids.0 = rows.stamp(self.ids.0, self.context.clock.now());
        for Destination { to, only_for } in destinations {
            rows.only_for.clone_from(only_for);
            self.put(logical, to.as_deref(), &Batch::Rows(rows.clone()), txn)?;
        }
        Ok(())
    }

    /// Writes rows of the layout that was last bound. Returns the positions of those that a mask has withheld.
    pub fn write(
        &mut self,
        name: &Name,
        rows: &Rows,
        destinations: &[Destination],
        txn: &mut Txn,
    ) -> Result<Vec<usize>, Failure> {
        let Bound { logical, masker, schema, .. } = self.bound.get(name).ok_or("rows came before their layout")?;
        let ((masked, withheld), logical, now) =
            (masker.apply(rows, schema), logical.clone(), self.context.clock.now());
        if !withheld.is_empty() {
            let mut letters = EventsBuilder::default();
            for own in &withheld {
                let reason = format!(
                    "table `{name}`, a row of {}: {}",
                    millrace_codecs::time::rfc3339(rows.times()[own.row]),
                    own.reason
                );
                let headers =
                    [("dead.stage", &*self.context.stage), ("dead.reason", &reason), ("dead.withheld", "true")];
                letters.push_full(b"", now, None, headers.into_iter());
            }
            txn.write(DEAD, 0, &Batch::Events(letters.finish(Arc::default())))?;
        }
        if self.context.live.meter.is_watched() {
            let tally = self.tallies.of(&logical.to_string(), &name.to_string());
            (tally.rows, tally.errors) = (tally.rows + masked.len() as u64, tally.errors + withheld.len() as u64);
            for delay in masked.times().iter().map(|micros| (now - micros / 1000).max(0)) {
                (tally.delay_sum, tally.delay_max) =
                    (tally.delay_sum.saturating_add(delay), tally.delay_max.max(delay));
            }
        }
        txn.ledger.note(&format!("table/{logical}/rows"), masked.len() as u64);
        if !masked.is_empty() {
            self.emit(&logical, masked, destinations, txn)?;
        }
        Ok(withheld.into_iter().map(|own| own.row).collect())
    }

    /// Says that all earlier rows of a table are gone. Returns false if it has never had a version.
    pub fn truncate(
        &mut self,
        logical: &Name,
        micros: i64,
        destinations: &[Destination],
        txn: &mut Txn,
    ) -> Result<bool, Failure> {
        let Some(versions) = self.versions.get(logical).filter(|own| own.next > 0) else { return Ok(false) };
        let bound = self.bound.values().map(|own| (&own.logical, &own.schema));
        let known = bound.filter(|(own, _)| *own == logical).map(|(_, schema)| (**schema).clone()).next();
        let number = known.as_ref().map_or(versions.next - 1, |schema| schema.namespace.version());
        let schema = known.unwrap_or_else(|| TableSchema { may_omit: self.may_omit, ..versions.latest.schema() });
        let mut row = Row::default();
        schema.columns.iter().for_each(|_| row.push(Value::Null));
        let mut builder =
            RowsBuilder::new(Arc::new(TableSchema { namespace: self.namespace(logical, number, None), ..schema }), 1);
        builder.push_row(&row, micros, "", Op::Truncate, 0);
        self.emit(logical, builder.finish(), destinations, txn).map(|()| true)
    }

    pub fn heartbeat(&self, logical: &Name, time: Millis, txn: &mut Txn) -> Result<(), Failure> {
        self.versions.get(logical).iter().flat_map(|own| own.open.keys()).try_for_each(|number| {
            self.put(
                logical,
                None,
                &Batch::Control(Control::Heartbeat { namespace: self.namespace(logical, *number, None), time }),
                txn,
            )
        })
    }

    pub fn version(&self, logical: &Name) -> u32 {
        self.versions.get(logical).map_or(0, |own| own.next.saturating_sub(1))
    }

    pub fn alarms(&self) -> impl Iterator<Item = Alarm> {
        let now = self.context.clock.now();
        self.versions.iter().filter_map(move |(table, own)| {
            let (time, summary) = own.news.clone().filter(|(time, _)| now - time < NEWS_TIME)?;
            let subject = format!("{table} at {}", millrace_codecs::time::rfc3339(time * 1000));
            Some(Alarm { kind: AlarmKind::Schema, subject, summary })
        })
    }

    /// Call it last for each transaction.
    pub fn save(&mut self, txn: &mut Txn) -> Result<(), Failure> {
        for table in std::mem::take(&mut self.changed) {
            txn.put(format!("{TABLE}{}", json!(table)), serde_json::to_vec(&self.versions.get(&table))?);
        }
        if std::mem::replace(&mut self.ids.1, self.ids.0) != self.ids.0 {
            txn.put(LAST_ID, serde_json::to_vec(&self.ids.0)?);
        }
        Ok(())
    }

    pub fn committed(&mut self) {
        if !self.tallies.0.is_empty() {
            self.context.live.meter.add(&std::mem::take(&mut self.tallies));
        }
    }
}
