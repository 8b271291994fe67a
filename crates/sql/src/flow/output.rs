//! Writing a flow's table: its masks, versions and ids.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_masks::{Masker, Masks};
use millrace_model::options::{Invalid, suggest};
use millrace_model::{Batch, Column, Control, Namespace, Rows, TableSchema, digest};
use millrace_runtime::Tallies;
use millrace_runtime::stage::{Context, Failure, State, Txn};
use serde::{Deserialize, Serialize};

use crate::arrays::pieces;

const KEY: &[u8] = b"output1";

/// Stored as JSON.
#[derive(Default, Serialize, Deserialize)]
struct Stored {
    last_id: i64,
    /// By the table that rows stem from: a hash of the columns that they last had, and their version.
    versions: BTreeMap<String, (u64, u32)>,
}

/// What is the same for all of a flow's output.
#[derive(Clone)]
pub struct Dress {
    pub name: String,
    pub masks: Masks,
    pub key: Vec<String>,
}

/// One version of the output, before and after its masks.
pub struct Form {
    pub clear: Arc<TableSchema>,
    masker: Masker,
    masked: Arc<TableSchema>,
}

pub struct Output {
    dress: Dress,
    context: Context,
    stored: Stored,
    tallies: Tallies,
}

impl Dress {
    pub fn schema(&self, columns: Vec<Column>, version: u32) -> Result<TableSchema, Invalid> {
        let namespace = Namespace::for_log(&format!("log.millrace.flows.{}", Namespace::part(&self.name)), version);
        Ok(TableSchema::new(namespace.map_err(Invalid::new)?, columns))
    }

    /// Gives it the flow's own key, if that has one.
    pub fn fit(&self, schema: &mut TableSchema) -> Result<Masker, Invalid> {
        let names = || schema.columns.iter().map(|own| own.name.as_str());
        let position = |name: &String| {
            let lacks =
                || Invalid::new(format!("the flow has no column `{name}`")).help(suggest(name, names())).within("key");
            names().position(|own| own == name).ok_or_else(lacks)
        };
        if !self.key.is_empty() {
            schema.key = self.key.iter().map(position).collect::<Result<_, _>>()?;
        }
        self.masks.fit(schema, None).map_err(|invalid| invalid.within("mask"))
    }
}

impl Output {
    pub fn open(dress: &Dress, context: &Context, state: &State) -> Result<Self, Failure> {
        let stored = state.get(KEY).map(|json| serde_json::from_slice(json)).transpose()?.unwrap_or_default();
        Ok(Self { dress: dress.clone(), context: context.clone(), stored, tallies: Tallies::default() })
    }

    /// `stem` names the table that such rows stem from, if the columns depend on that.
    pub fn form(&mut self, stem: &str, mut schema: TableSchema, txn: &mut Txn) -> Result<Form, Failure> {
        let masker = self.dress.fit(&mut schema)?;
        let (shape, versions) = (digest(serde_json::to_vec(&masker.schema.columns)?), &mut self.stored.versions);
        let next = versions.values().map(|(_, version)| version + 1).max().unwrap_or(0);
        let version = versions.values().find(|(own, _)| *own == shape).map_or(next, |(_, version)| *version);
        let namespace = |version| self.dress.schema(Vec::new(), version).map(|own| own.namespace);
        let old = versions.insert(stem.to_owned(), (shape, version));
        if let Some((_, ended)) = old.filter(|old| versions.values().all(|own| own != old)) {
            let end = Control::EndOfVersion { namespace: namespace(ended)?, time: self.context.clock.now() };
            txn.write(&self.dress.name, self.context.partition, &Batch::Control(end))?;
        }
        if old != Some((shape, version)) {
            txn.put(KEY, serde_json::to_vec(&self.stored)?);
        }
        let masked = Arc::new(TableSchema { namespace: namespace(version)?, ..masker.schema.clone() });
        self.context.live.meter.set_schema(&self.dress.name, version, masked.clone());
        Ok(Form { clear: Arc::new(schema), masker, masked })
    }

    /// Returns the rows that a mask has failed on.
    pub fn write(
        &mut self,
        form: &Form,
        rows: &Rows,
        needs_ids: bool,
        txn: &mut Txn,
    ) -> Result<Vec<(usize, String)>, Failure> {
        let ((mut masked, withheld), now) = (form.masker.apply(rows, &form.masked), self.context.clock.now());
        if needs_ids && !masked.is_empty() {
            self.stored.last_id = masked.stamp(self.stored.last_id, now);
            txn.put(KEY, serde_json::to_vec(&self.stored)?);
        }
        pieces(&masked).try_for_each(|rows| txn.write(&self.dress.name, self.context.partition, &Batch::Rows(rows)))?;
        txn.ledger.note(&format!("table/{}/rows", self.dress.name), masked.len() as u64);
        if self.context.live.meter.is_watched() && !masked.is_empty() {
            let tally = self.tallies.of(&self.dress.name, "");
            (tally.rows, tally.errors) = (tally.rows + masked.len() as u64, tally.errors + withheld.len() as u64);
        }
        Ok(withheld.into_iter().map(|own| (own.row, own.reason)).collect())
    }

    pub fn heartbeat(&self, form: &Form, of: &Namespace, time: i64, txn: &mut Txn) -> Result<(), Failure> {
        let beat = Control::Heartbeat { namespace: form.masked.namespace.on_host(of.host()), time };
        Ok(txn.write(&self.dress.name, self.context.partition, &Batch::Control(beat))?)
    }

    pub fn committed(&mut self) {
        if !self.tallies.0.is_empty() {
            self.context.live.meter.add(&std::mem::take(&mut self.tallies));
        }
    }
}
