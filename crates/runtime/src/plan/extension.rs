//! How a crate on a higher floor adds sections of the configuration, and stages for them.

use std::sync::Arc;

use millrace_model::Column;
use millrace_model::options::{Invalid, Start};
use millrace_pipeline::{Entry, Options, Pipeline, Problem, Problems, check_name};
use millrace_topics::{Layout, Reader, Retention, StoreKind, TopicConfig};
use schemars::SchemaGenerator;
use serde_json::Value;

use super::Kind;
use super::build::Builder;
use crate::Tenant;
use crate::capture::Captured;
use crate::stage::{Content, ProcessorPlan, SinkPlan};

/// The sections that not every build has.
pub(super) const OPTIONAL: [&str; 4] = ["changes", "flows", "tenants", "tenant_masks"];

pub trait Extension: Send + Sync {
    /// The topics that only its stages write, with the options that `topics` may override.
    fn topics(&self, _pipeline: &Pipeline) -> Vec<(&'static str, TopicConfig)> {
        Vec::new()
    }

    /// The sections that it plans, among those that not every build has.
    fn sections(&self) -> &'static [&'static str] {
        &[]
    }

    /// Called once the sources and tables are planned.
    fn plan(&self, _planner: &mut Planner<'_, '_>) {}

    /// Called once the sinks and the topics are planned too.
    fn finish(&self, _planner: &mut Planner<'_, '_>) {}

    /// Its sections, by name. One whose name starts with `server.` is a key of `server`.
    fn schemas(&self, _generator: &mut SchemaGenerator) -> Vec<(String, Value)> {
        Vec::new()
    }
}

pub struct Planner<'b, 'a>(pub(super) &'b mut Builder<'a>);

impl<'a> Planner<'_, 'a> {
    pub fn pipeline(&self) -> &'a Pipeline {
        self.0.pipeline
    }

    pub fn problems(&mut self) -> &mut Problems {
        self.0.problems
    }

    pub fn layout(&self) -> &Layout {
        &self.0.plan.layout
    }

    /// Each sink so far, with its stage's name and its fingerprint.
    pub fn sinks(&self) -> impl Iterator<Item = (&str, &str, Arc<dyn SinkPlan>)> {
        self.0.plan.stages.iter().filter_map(|stage| match &stage.kind {
            Kind::Sink { plan, .. } => Some((&*stage.name, &*stage.fingerprint, plan.clone())),
            _ => None,
        })
    }

    /// The topics that a `from` names.
    pub fn inputs(&mut self, from: &[String], options: &Options<'_>) -> Result<Vec<(String, Content)>, Problem> {
        self.0.inputs(from, None, options)
    }

    pub fn columns(&self, table: &str) -> Option<&[Column]> {
        self.0.columns.get(table).map(Vec::as_slice)
    }

    /// The tables in a topic that holds those of a database.
    pub fn captured(&self, topic: &str) -> Option<&Captured> {
        self.0.captured.get(topic)
    }

    /// Adds a topic of rows for a stage to write, and returns its options.
    pub fn table_topic(&mut self, name: &str, captured: Option<Captured>) -> Result<&mut TopicConfig, Invalid> {
        check_name(name)?;
        let is_written = self.0.plan.stages.iter().any(|stage| stage.writes().iter().any(|topic| topic == name));
        if is_written || self.0.reserved.contains(name) {
            return Err(Invalid::new(format!("something else writes the topic `{name}` already")));
        }
        self.0.topics.insert(name.to_owned(), Content::Rows);
        self.0.captured.extend(captured.map(|captured| (name.to_owned(), captured)));
        let config = self.0.config(name);
        Ok(self.0.plan.layout.topics.entry(name.to_owned()).or_insert(config))
    }

    pub fn set_columns(&mut self, table: &str, columns: Vec<Column>) {
        self.0.columns.insert(table.to_owned(), columns);
    }

    /// Adds a topic through which rows reach the task that has their key. No pattern matches it.
    pub fn keyed_topic(&mut self, name: &str) -> Result<(), Invalid> {
        let is_clustered = self.0.pipeline.cluster.is_some();
        let named = self.0.plan.layout.topics.get(name).cloned().unwrap_or_default();
        let config = self.table_topic(name, None)?;
        *config = named;
        if config.store != StoreKind::Disk || (config.partitions() != 1 && !is_clustered) {
            return Err(Invalid::new(format!("`{name}` is one partition on disk, except in a cluster")));
        }
        config.is_keyed = true;
        config.retention.get_or_insert(Retention::Consumed);
        self.0.reserved.insert(name.to_owned());
        Ok(())
    }

    pub fn tenant(&mut self, tenant: Tenant) {
        self.0.plan.tenants.push(tenant);
    }

    pub fn tenants(&self) -> &[Tenant] {
        &self.0.plan.tenants
    }

    pub fn captures_schema(&self, name: &str) -> bool {
        self.0.captured.values().flat_map(|own| &own.tables).any(|table| table.split('.').next() == Some(name))
    }

    /// Lets some readers be skipped over, rather than waited for, once they are so many bytes behind. Kafka waits for
    /// none anyway.
    pub fn limit_lag(&mut self, is_meant: impl Fn(&Reader) -> bool, bytes: u64) {
        let Layout { readers, topics, .. } = &mut self.0.plan.layout;
        let is_kafkas = |topic: &str| topics.get(topic).is_some_and(|config| config.store == StoreKind::Kafka);
        for reader in readers.iter_mut().filter(|reader| is_meant(reader) && !is_kafkas(&reader.topic)) {
            reader.max_lag.get_or_insert(bytes);
        }
    }

    /// Claims what only one stage may use, such as a port.
    pub fn own(&mut self, resource: String, stage: &str) -> Result<(), Invalid> {
        self.0.own(resource, stage)
    }

    /// Checks a `renamed_from`.
    pub fn former_name(&mut self, name: &Option<String>, kind: &str, peers: &[Entry]) -> Result<(), Invalid> {
        self.0.former_name(name, kind, peers).map(drop)
    }

    /// Adds a stage with a task for each partition of its input, or with one task if it has none. A stage called
    /// `KIND:TOPIC` is renamed with its topic.
    pub fn processor(
        &mut self,
        name: &str,
        fingerprint: String,
        input: Option<(&str, Start)>,
        outputs: &[&str],
        plan: Arc<dyn ProcessorPlan>,
    ) {
        let partitions = input.map_or(1, |(topic, _)| self.0.partitions(topic));
        let layout = &mut self.0.plan.layout;
        if let Some((topic, start)) = input {
            layout.readers.push(Reader { group: name.to_owned(), topic: topic.to_owned(), start, max_lag: None });
            let renames = layout.renamed_topics.iter().filter(|(_, new)| new == topic);
            let former = renames.filter_map(|(old, _)| Some(format!("{}{old}", name.strip_suffix(topic)?)));
            layout.renamed_stages.extend(former.map(|old| (old, name.to_owned())));
        }
        let input = input.map(|(topic, _)| topic.to_owned());
        let outputs = outputs.iter().map(|topic| (*topic).to_owned()).collect();
        let kind = Kind::Processor { plan, input, partitions, outputs };
        self.0.add_stage(name.to_owned(), format!("{partitions}{fingerprint}"), kind);
    }

    /// Adds a sink. With `max_lag` it is skipped over, rather than waited for, once it is so many bytes behind.
    pub fn sink(&mut self, name: &str, topics: &[&str], max_lag: Option<u64>, plan: Arc<dyn SinkPlan>) {
        let group = name.to_owned();
        let inputs: Vec<_> = topics.iter().map(|topic| ((*topic).to_owned(), self.0.partitions(topic))).collect();
        let reader = |(topic, _): &(String, u32)| Reader {
            group: group.clone(),
            topic: topic.clone(),
            start: Start::Earliest,
            max_lag,
        };
        self.0.plan.layout.readers.extend(inputs.iter().map(reader));
        self.0.add_stage(
            name.to_owned(),
            format!("{inputs:?}"),
            Kind::Sink { plan, group, inputs, from: vec!["*".to_owned()] },
        );
    }
}
