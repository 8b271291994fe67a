//! Checking each stage, and the references between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_model::options::{Invalid, Start, fits, suggest};
use millrace_model::{Column, DEAD, UNKNOWN};
use millrace_pipeline::{Entry, Options, Pipeline, Place, Problem, Problems, check_name};
use millrace_topics::{Reader, StoreKind, TopicConfig};

use super::common::TableOptions;
use super::extension::OPTIONAL;
use super::{Kind, Made, Plan, Planner, Stage};
use crate::capture::Captured;
use crate::cluster::SHIP;
use crate::registry::{AnyTable, Registry};
use crate::stage::Content;

pub(super) const NO_KAFKA: &str = "this build of Millrace has no Kafka; use one with the default features";

pub(super) struct Builder<'a> {
    pub pipeline: &'a Pipeline,
    pub registry: &'a Registry,
    pub problems: &'a mut Problems,
    pub plan: Plan,
    /// Every topic that something writes or declares.
    pub topics: BTreeMap<String, Content>,
    /// Those that only Millrace writes.
    pub reserved: BTreeSet<String>,
    /// By table.
    pub columns: BTreeMap<String, Vec<Column>>,
    /// By topic.
    pub captured: BTreeMap<String, Captured>,
    /// The tables of each topic.
    tables: BTreeMap<String, Vec<(&'a Entry, AnyTable, Start)>>,
    /// What only one stage may use, and which does.
    owners: BTreeMap<String, String>,
    /// The names of the topics that sources make as they run, with `*` for what is not known yet.
    pub patterns: Vec<String>,
    /// The options of every topic whose name fits a pattern.
    defaults: Vec<(&'a str, TopicConfig)>,
}

pub fn build(pipeline: &Pipeline, registry: &Registry, made: &Made, problems: &mut Problems) -> Plan {
    let plan = Plan { data_dir: pipeline.data_dir.clone(), ..Plan::default() };
    let ((topics, columns, tables, owners, patterns, defaults), reserved) =
        (Default::default(), [DEAD, UNKNOWN].map(String::from).into());
    let captured = BTreeMap::new();
    let mut builder = Builder {
        pipeline,
        registry,
        problems,
        plan,
        topics,
        reserved,
        columns,
        captured,
        tables,
        owners,
        patterns,
        defaults,
    };
    for section in OPTIONAL.iter().filter(|name| registry.extensions.iter().all(|own| !own.sections().contains(name))) {
        let why = format!("this build of Millrace has no `{section}`; use one with the default features");
        pipeline
            .section(section)
            .first()
            .into_iter()
            .for_each(|entry| builder.problems.push(Problem::at(entry.place, &why)));
    }
    builder.declare_topics(made);
    builder.each(&pipeline.sources, Builder::source);
    builder.each(pipeline.kafka_port.as_slice(), Builder::port);
    builder.each(&pipeline.tables, Builder::table);
    builder.table_stages();
    registry.extensions.iter().for_each(|extension| extension.plan(&mut Planner(&mut builder)));
    builder.each(&pipeline.sinks, Builder::sink);
    builder.finish()
}

impl<'a> Builder<'a> {
    fn each(&mut self, entries: &'a [Entry], add: fn(&mut Self, &'a Entry) -> Result<(), Problem>) {
        for entry in entries {
            let added = add(self, entry);
            self.problems.keep(added);
        }
    }

    /// Names every topic first, so that one broken stage does not make the references to it errors too.
    fn declare_topics(&mut self, made: &Made) {
        let pipeline = self.pipeline;
        if let Some(disk) = &pipeline.disk {
            self.plan.layout.disk = self.problems.keep(disk.read()).unwrap_or_default();
        }
        self.each(&pipeline.topics, |builder, entry| {
            let is_pattern = entry.name.contains('*');
            builder.topics.extend((!is_pattern).then(|| (entry.name.clone(), Content::Events)));
            let mut config: TopicConfig = entry.read()?;
            builder.topics.extend((config.is_table && !is_pattern).then(|| (entry.name.clone(), Content::Rows)));
            config.check(&entry.name).map_err(|invalid| entry.options().locate(invalid))?;
            config.resolve(&builder.pipeline.base);
            if config.store == StoreKind::Kafka {
                let check = builder.registry.kafka_store.ok_or_else(|| Invalid::new(NO_KAFKA).within("store"));
                check.and_then(|check| check(&config)).map_err(|invalid| entry.options().locate(invalid))?;
            }
            match is_pattern {
                true => builder.defaults.push((&entry.name, config)),
                false => drop(builder.plan.layout.topics.insert(entry.name.clone(), config)),
            }
            Ok(())
        });
        for (name, default) in self.registry.extensions.iter().flat_map(|extension| extension.topics(pipeline)) {
            let config = self.plan.layout.topics.entry(name.to_owned()).or_default();
            (config.retention, config.max_size) =
                (config.retention.or(default.retention), config.max_size.or(default.max_size));
            (config.is_internal, config.is_keyed) = (true, default.is_keyed);
            let may_divide = config.is_keyed && pipeline.cluster.is_some();
            self.reserved.insert(name.to_owned());
            if (config.store != StoreKind::Disk
                || (config.partitions() != 1 && !may_divide)
                || config.capacity.is_some())
                && let Some(entry) = pipeline.topics.iter().find(|entry| entry.name == name)
            {
                let message = format!("`{name}` is one partition on disk, with no `capacity`");
                self.problems.push(Problem::at(entry.place, message));
            }
        }
        self.topics.extend(self.reserved.iter().map(|name| (name.clone(), Content::Events)));
        self.declare_written(&made.by_sources);
        if pipeline.kafka_port.is_some() {
            self.patterns.push("*".to_owned());
            for (name, partitions) in
                made.by_clients.iter().filter(|(name, _)| pipeline.tables.iter().all(|table| table.name != **name))
            {
                // A pattern gives it all options but its partitions.
                let named = self.plan.layout.topics.get(name).and_then(|config| config.partitions);
                let config =
                    TopicConfig { partitions: named.or(Some(*partitions)), by_client: true, ..self.config(name) };
                self.plan.layout.topics.insert(name.clone(), config);
                self.topics.insert(name.clone(), Content::Events);
            }
        }
        self.topics.extend(pipeline.tables.iter().map(|entry| (entry.name.clone(), Content::Rows)));
    }

    pub fn config(&self, topic: &str) -> TopicConfig {
        let by_pattern =
            || self.defaults.iter().find(|(pattern, _)| fits(pattern, topic) && !self.reserved.contains(topic));
        self.plan.layout.topics.get(topic).or_else(|| Some(&by_pattern()?.1)).cloned().unwrap_or_default()
    }

    pub fn partitions(&self, topic: &str) -> u32 {
        self.config(topic).cursors()
    }

    pub fn own(&mut self, resource: String, stage: &str) -> Result<(), Invalid> {
        match self.owners.insert(resource.clone(), stage.to_owned()) {
            Some(other) => Err(Invalid::new(format!("`{other}` already uses {resource}"))),
            None => Ok(()),
        }
    }

    pub fn add_stage(&mut self, name: String, fingerprint: String, kind: Kind) {
        self.plan.layout.stages.push(name.clone());
        let reads = match &kind {
            Kind::Source { plan, .. } => plan.captured().is_some(),
            Kind::Processor { input, .. } => input.is_some(),
            Kind::Sink { .. } => true,
        };
        let is_shared = self.pipeline.cluster.is_some() && reads && name != SHIP;
        self.plan.stages.push(Arc::new(Stage { name, fingerprint, kind, is_shared }));
    }

    /// Checks a former name against the stages of the same kind.
    pub fn former_name<'n>(
        &mut self,
        name: &'n Option<String>,
        kind: &str,
        peers: &[Entry],
    ) -> Result<Option<&'n str>, Invalid> {
        let Some(old) = name else { return Ok(None) };
        if peers.iter().any(|peer| peer.name == *old) {
            return Err(Invalid::new(format!("there is still a {kind} called `{old}`")).within("renamed_from"));
        }
        self.own(format!("the former {kind} name `{old}`"), &format!("another {kind}"))
            .map_err(|invalid| invalid.within("renamed_from"))?;
        Ok(Some(old))
    }

    /// The topics that a `from` names. A pattern matches only those that hold `wanted`, if that is given.
    pub fn inputs(
        &mut self,
        from: &[String],
        wanted: Option<Content>,
        options: &Options<'_>,
    ) -> Result<Vec<(String, Content)>, Problem> {
        let mut inputs = BTreeMap::new();
        if from.is_empty() {
            return Err(options.locate(
                Invalid::new("`from` is missing")
                    .help("name the topic to read; a source writes the topic of its own name"),
            ));
        }
        for (index, pattern) in from.iter().enumerate() {
            let locate = |invalid: Invalid| options.locate(invalid.within(index).within("from"));
            let hidden = |name: &str, content: Content| {
                pattern.contains('*')
                    && (self.reserved.contains(name) || wanted.is_some_and(|wanted| wanted != content))
            };
            let found = self.topics.iter().filter(|(name, content)| fits(pattern, name) && !hidden(name, **content));
            let mut found: Vec<_> = found.map(|(name, content)| (name.clone(), *content)).collect();
            if found.is_empty() {
                let holders = self.captured.iter().filter(|(_, captured)| captured.may_have(pattern));
                found.extend(holders.map(|(topic, _)| (topic.clone(), Content::Rows)));
            }
            let may_come =
                |made: &String| fits(made, pattern) || fits(pattern, made) || fits(pattern, &made.replace('*', "x"));
            if found.is_empty() && self.patterns.iter().any(may_come) {
                if check_name(pattern).is_ok() {
                    self.topics.insert(pattern.clone(), Content::Events);
                    inputs.insert(pattern.clone(), Content::Events);
                }
            } else if found.is_empty() {
                let choices = suggest(
                    pattern,
                    self.topics.keys().chain(self.captured.values().flat_map(|own| &own.tables)).map(String::as_str),
                );
                let help = format!("{choices} A topic that `topic produce` fills is declared under `topics`.")
                    .replace("` A", "`. A");
                let problem = locate(Invalid::new(format!("nothing writes a topic `{pattern}`")).help(help));
                // A file without sources is a set of rules, or is fed by hand.
                if !self.pipeline.sources.is_empty() || check_name(pattern).is_err() {
                    return Err(problem);
                }
                self.problems.push(Problem { help: None, ..problem }.warning());
                self.topics.insert(pattern.clone(), Content::Events);
                inputs.insert(pattern.clone(), Content::Events);
            }
            if wanted.is_some_and(|wanted| found.iter().any(|(_, content)| *content != wanted)) {
                return Err(locate(Invalid::new(format!("`{pattern}` is a table, and a table reads raw events"))));
            }
            inputs.extend(found);
        }
        Ok(inputs.into_iter().collect())
    }

    fn table(&mut self, entry: &'a Entry) -> Result<(), Problem> {
        let mut options = entry.options();
        let locate = |invalid| entry.options().locate(invalid);
        let common: TableOptions = options.take()?;
        let old = self.former_name(&common.renamed_from, "table", &self.pipeline.tables).map_err(locate)?;
        let table = (self.registry.tables.plan.0)(&mut options, &entry.name, old)?;
        self.columns.insert(entry.name.clone(), (self.registry.tables.plan.2)(&table));
        if self.reserved.contains(&entry.name) {
            return Err(locate(Invalid::new(format!("`{}` is the name of one of Millrace's own topics", entry.name))));
        }
        self.plan.layout.renamed_topics.extend(old.map(|old| (old.to_owned(), entry.name.clone())));
        for (topic, _) in self.inputs(&common.from, Some(Content::Events), &options)? {
            let tables = self.tables.entry(topic).or_default();
            if let Some((other, ..)) = tables.iter().find(|(.., start)| *start != common.start) {
                let message = format!(
                    "table `{}` reads the same topic with another `start`, and the two run as one stage",
                    other.name
                );
                return Err(locate(Invalid::new(message).within("start")));
            }
            tables.push((entry, table.clone(), common.start));
        }
        Ok(())
    }

    fn table_stages(&mut self) {
        for (input, tables) in std::mem::take(&mut self.tables) {
            let (name, partitions) = (format!("tables:{input}"), self.partitions(&input));
            let outputs: Vec<String> = tables.iter().map(|(entry, ..)| entry.name.clone()).collect();
            let rules: String = tables.iter().map(|(entry, ..)| entry.fingerprint()).collect();
            let start = tables.first().map(|(.., start)| *start).unwrap_or_default();
            self.plan.layout.readers.push(Reader { group: name.clone(), topic: input.clone(), start, max_lag: None });
            let plan = (self.registry.tables.plan.1)(&input, tables.into_iter().map(|(_, table, _)| table).collect());
            self.add_stage(
                name,
                format!("{partitions}{outputs:?}{rules}"),
                Kind::Processor { plan, input: Some(input), partitions, outputs },
            );
        }
    }

    fn finish(mut self) -> Plan {
        let pipeline = self.pipeline;
        if pipeline.sources.is_empty()
            && pipeline.kafka_port.is_none()
            && pipeline.tables.is_empty()
            && pipeline.flows.is_empty()
            && pipeline.changes.is_empty()
            && pipeline.sinks.is_empty()
            && pipeline.alerts.is_empty()
            && pipeline.server.is_none()
            && pipeline.cluster.is_none()
            && pipeline.enrol.is_none()
            && !self.problems.has_errors()
        {
            self.problems.push(
                Problem::at(Place::default(), "the configuration has no source, table or sink")
                    .help("add one under `sources:`"),
            );
        }
        for (name, content) in &self.topics {
            let config = TopicConfig { is_table: *content == Content::Rows, ..self.config(name) };
            self.plan.layout.topics.insert(name.clone(), config);
        }
        if let Some(entry) = pipeline.cluster.as_ref().filter(|_| self.registry.kafka_store.is_none()) {
            self.problems.push(Problem::at(entry.place, NO_KAFKA));
        }
        self.registry.extensions.iter().for_each(|extension| extension.finish(&mut Planner(&mut self)));
        self.problems.keep(self.plan.layout.check().map_err(|why| Problem::at(Place::default(), why)));
        Plan { columns: self.columns, captured: self.captured, ..self.plan }
    }
}
