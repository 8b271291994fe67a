//! The table stage, which applies all the tables of one topic to each of its lines; and the tenants' stages.

mod cost;
pub mod dbus;
pub mod explain;
mod stage;
mod structure;
mod tally;
mod tenants;

use std::sync::Arc;

use millrace_codecs::Envelope;
use millrace_masks::{MaskMap, Masker, Masks};
use millrace_model::options::Invalid;
use millrace_model::{Column, Malformed, Namespace, TableSchema};
use millrace_pipeline::{Entry, Problem};
use millrace_rules::{Rules, RulesConfig};
use millrace_runtime::stage::ProcessorPlan;
use millrace_runtime::{Parts, TableOptions, TableType};
use schemars::JsonSchema;
use serde::Deserialize;

pub use crate::structure::{Bound, Fate, Structured, Structurer};
pub use crate::tenants::Tenancy;

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Naming {
    /// The first four parts of its UMS namespace. Default: `log.millrace.<topic>.<table>`.
    namespace: Option<String>,
    /// Each line is another shipper's JSON record, which gives its host and time. For a topic that no source with an
    /// `envelope` fills, such as one on the Kafka port.
    envelope: Option<Envelope>,
    /// By column, what hides its values before its rows are stored.
    #[serde(default)]
    mask: MaskMap,
}

/// A table's compiled rules.
pub struct Table {
    pub name: String,
    pub rules: Rules,
    pub envelope: Option<Envelope>,
    /// With the schema of its rows before that.
    masker: Option<(Masker, Arc<TableSchema>)>,
    /// Its rows have the times of their events.
    has_event_time: bool,
    renamed_from: Option<String>,
    namespace: Option<String>,
}

impl Table {
    /// As they are stored, after its masks.
    pub fn columns(&self) -> &[Column] {
        self.masker.as_ref().map_or(self.rules.columns(), |(masker, _)| &masker.schema.columns)
    }

    /// Its schema as a table of `topic`.
    pub fn schema(&self, topic: &str, version: u32) -> Result<Arc<TableSchema>, Malformed> {
        let default = || format!("log.millrace.{}.{}", Namespace::part(topic), Namespace::part(&self.name));
        let namespace = Namespace::for_log(&self.namespace.clone().unwrap_or_else(default), version)?;
        let masked = self.masker.as_ref().map(|(masker, _)| masker.schema.masked.clone()).unwrap_or_default();
        Ok(Arc::new(TableSchema { masked, ..TableSchema::new(namespace, self.columns().to_vec()) }))
    }
}

impl Bound {
    /// A table by itself, to be tried on lines outside a pipeline.
    pub fn alone(entry: &Entry) -> Result<Self, Problem> {
        let mut options = entry.options();
        let common: TableOptions = options.take()?;
        let own = Parts::take(&mut options)?;
        options.finish()?;
        let table = Table::table(&entry.name, None, own).map_err(|invalid| options.locate(invalid))?;
        let schema = table.schema(common.from.first().map_or("logs", String::as_str), 0);
        Ok(Self { schema: schema.map_err(|error| Problem::at(entry.place, error.0))?, table: Arc::new(table) })
    }
}

impl TableType for Table {
    type Options = (RulesConfig, Naming);
    type Table = Self;

    fn table(name: &str, renamed_from: Option<&str>, (rules, naming): Self::Options) -> Result<Self, Invalid> {
        let (has_event_time, rules) = (rules.time.is_none() && naming.envelope.is_none(), Rules::compile(&rules)?);
        let mut table = Self {
            has_event_time,
            masker: None,
            name: name.to_owned(),
            rules,
            envelope: naming.envelope,
            renamed_from: renamed_from.map(str::to_owned),
            namespace: naming.namespace,
        };
        let clear = table.schema("topic", 0).map_err(|error| Invalid::new(error).within("namespace"))?;
        if !naming.mask.0.is_empty() {
            let masker = Masks::new(naming.mask).and_then(|masks| masks.fit(&clear, None));
            table.masker = Some((masker.map_err(|invalid| invalid.within("mask"))?, clear));
        }
        Ok(table)
    }

    fn columns(table: &Self) -> Vec<Column> {
        Self::columns(table).to_vec()
    }

    fn stage(topic: &str, tables: Vec<Arc<Self>>) -> Arc<dyn ProcessorPlan> {
        Arc::new(stage::TablesPlan { topic: topic.to_owned(), tables })
    }
}
