//! Checking each stage, and the references between them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use millrace_model::options::{Invalid, Start, suggest};
use millrace_model::{DEAD, UNKNOWN};
use millrace_pipeline::{Entry, Options, Pipeline, Place, Problem, Problems, check_name};
use millrace_topics::{Reader, TopicConfig};

use super::common::{SinkOptions, SourceOptions, TableOptions};
use super::{Kind, Plan, Stage};
use crate::intake::IntakePlan;
use crate::registry::{self, AnyTable, Registry};
use crate::stage::Content;

struct Builder<'a> {
    pipeline: &'a Pipeline,
    registry: &'a Registry,
    problems: &'a mut Problems,
    plan: Plan,
    /// Every topic that something writes or declares.
    topics: BTreeMap<String, Content>,
    /// The tables of each topic.
    tables: BTreeMap<String, Vec<(&'a Entry, AnyTable, Start)>>,
    /// What only one stage may use, and which does.
    owners: BTreeMap<String, String>,
}

pub fn build(pipeline: &Pipeline, registry: &Registry, problems: &mut Problems) -> Plan {
    let plan = Plan { data_dir: pipeline.data_dir.clone(), ..Plan::default() };
    let (topics, tables, owners) = Default::default();
    let mut builder = Builder { pipeline, registry, problems, plan, topics, tables, owners };
    builder.declare_topics();
    builder.each(&pipeline.sources, Builder::source);
    builder.each(&pipeline.tables, Builder::table);
    builder.table_stages();
    builder.each(&pipeline.sinks, Builder::sink);
    builder.finish()
}

/// Whether a name fits a pattern in which `*` is any text.
fn fits(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(start)
        .is_some_and(|name| (0..=name.len()).filter_map(|at| name.get(at..)).any(|end| fits(rest, end)))
}

impl<'a> Builder<'a> {
    fn each(&mut self, entries: &'a [Entry], add: fn(&mut Self, &'a Entry) -> Result<(), Problem>) {
        for entry in entries {
            let added = add(self, entry);
            self.problems.keep(added);
        }
    }

    /// Names every topic first, so that one broken stage does not make the references to it errors too.
    fn declare_topics(&mut self) {
        let pipeline = self.pipeline;
        if let Some(disk) = &pipeline.disk {
            self.plan.layout.disk = self.problems.keep(disk.read()).unwrap_or_default();
        }
        self.each(&pipeline.topics, |builder, entry| {
            builder.topics.insert(entry.name.clone(), Content::Events);
            let config: TopicConfig = entry.read()?;
            config.check(&entry.name).map_err(|invalid| entry.options().locate(invalid))?;
            builder.plan.layout.topics.insert(entry.name.clone(), config);
            Ok(())
        });
        let written = pipeline.sources.iter().flat_map(|entry| {
            let to = entry.options().take::<SourceOptions>().map(|options| options.to.0).unwrap_or_default();
            if to.is_empty() { vec![entry.name.clone()] } else { to }
        });
        self.topics.extend(written.chain([DEAD, UNKNOWN].map(String::from)).map(|name| (name, Content::Events)));
        self.topics.extend(pipeline.tables.iter().map(|entry| (entry.name.clone(), Content::Rows)));
    }

    fn partitions(&self, topic: &str) -> u32 {
        self.plan.layout.topics.get(topic).map_or(1, TopicConfig::partitions)
    }

    fn own(&mut self, resource: String, stage: &str) -> Result<(), Invalid> {
        match self.owners.insert(resource.clone(), stage.to_owned()) {
            Some(other) => Err(Invalid::new(format!("`{other}` already uses {resource}"))),
            None => Ok(()),
        }
    }

    fn add_stage(&mut self, name: String, fingerprint: String, kind: Kind) {
        self.plan.layout.stages.push(name.clone());
        self.plan.stages.push(Arc::new(Stage { name, fingerprint, kind }));
    }

    /// Checks a former name against the stages of the same kind.
    fn former_name<'n>(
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

    fn source(&mut self, entry: &'a Entry) -> Result<(), Problem> {
        let mut options = entry.options();
        let locate = |invalid| entry.options().locate(invalid);
        let common: SourceOptions = options.take()?;
        let interceptors = options.take_list("interceptors")?.into_iter().map(|entry| {
            let plan = registry::find(&self.registry.interceptors, "interceptor", &entry.name);
            plan.map_err(|invalid| Problem::from_invalid(entry.place, invalid))?(&entry)
        });
        let interceptors = interceptors.collect::<Result<_, _>>()?;
        let factory = registry::find(&self.registry.sources, "source type", &common.kind);
        let plan = factory.map_err(|invalid| locate(invalid.within("type")))?(&mut options, &self.pipeline.base)?;

        let name = format!("source:{}", entry.name);
        let mut topics = if common.to.is_empty() { vec![entry.name.clone()] } else { common.to.to_vec() };
        topics.sort();
        topics.dedup();
        for topic in &topics {
            check_name(topic).map_err(|invalid| locate(invalid.within("to")))?;
            if self.topics.get(topic) == Some(&Content::Rows) || [DEAD, UNKNOWN].contains(&&**topic) {
                let message = format!("topic `{topic}` belongs to a table or to Millrace, so a source cannot write it");
                return Err(locate(
                    Invalid::new(message).help("give the source or the table another name").within("to"),
                ));
            }
        }
        plan.exclusive().map_or(Ok(()), |resource| self.own(resource, &name)).map_err(locate)?;
        if let Some(old) = self.former_name(&common.renamed_from, "source", &self.pipeline.sources).map_err(locate)? {
            let layout = &mut self.plan.layout;
            layout.renamed_stages.push((format!("source:{old}"), name.clone()));
            if topics.contains(&entry.name) && self.pipeline.topics.iter().any(|topic| topic.name == old) {
                let message = format!("topic `{old}` is renamed with its source, but is still listed under `topics`");
                return Err(locate(
                    Invalid::new(message).help(format!("call it `{}` there too", entry.name)).within("renamed_from"),
                ));
            }
            if topics.contains(&entry.name) && !self.topics.contains_key(old) {
                layout.renamed_topics.push((old.to_owned(), entry.name.clone()));
                layout.renamed_stages.push((format!("tables:{old}"), format!("tables:{}", entry.name)));
            }
        }
        let intake = Arc::new(IntakePlan { topics, labels: common.labels().map_err(locate)?, interceptors });
        self.add_stage(name, entry.fingerprint(), Kind::Source { plan, intake });
        Ok(())
    }

    /// The topics that a `from` names. A pattern matches only those that hold `wanted`, if that is given.
    fn inputs(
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
                    && ([DEAD, UNKNOWN].contains(&name) || wanted.is_some_and(|wanted| wanted != content))
            };
            let found = self.topics.iter().filter(|(name, content)| fits(pattern, name) && !hidden(name, **content));
            let found: Vec<_> = found.map(|(name, content)| (name.clone(), *content)).collect();
            if found.is_empty() {
                let choices = suggest(pattern, self.topics.keys().map(String::as_str));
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
        if [DEAD, UNKNOWN].contains(&&*entry.name) {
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
                Kind::Processor { plan, input, partitions, outputs },
            );
        }
    }

    fn sink(&mut self, entry: &'a Entry) -> Result<(), Problem> {
        let mut options = entry.options();
        let locate = |invalid| entry.options().locate(invalid);
        let common: SinkOptions = options.take()?;
        let factory = registry::find(&self.registry.sinks, "sink type", &common.kind)
            .map_err(|invalid| locate(invalid.within("type")))?;
        let inputs = self.inputs(&common.from, None, &options)?;
        let plan = factory(&mut options, &self.pipeline.base, &inputs)?;

        let name = format!("sink:{}", entry.name);
        self.check_paths(&plan.paths(), &name).map_err(|invalid| locate(invalid.within("path")))?;
        if let Some(old) = self.former_name(&common.renamed_from, "sink", &self.pipeline.sinks).map_err(locate)? {
            self.plan.layout.renamed_stages.push((format!("sink:{old}"), name.clone()));
        }
        let inputs: Vec<(String, u32)> =
            inputs.into_iter().map(|(topic, _)| (topic.clone(), self.partitions(&topic))).collect();
        let max_lag = common.max_lag.map(|size| size.0);
        let readers = inputs.iter().map(|(topic, _)| Reader {
            group: name.clone(),
            topic: topic.clone(),
            start: common.start,
            max_lag,
        });
        self.plan.layout.readers.extend(readers);
        self.add_stage(name, format!("{inputs:?}{}", entry.fingerprint()), Kind::Sink { plan, inputs });
        Ok(())
    }

    fn check_paths(&mut self, paths: &[PathBuf], sink: &str) -> Result<(), Invalid> {
        for path in paths {
            let reads = |stage: &&Arc<Stage>| matches!(&stage.kind, Kind::Source { plan, .. } if plan.reads(path));
            if let Some(source) = self.plan.stages.iter().find(reads) {
                let message = format!(
                    "`{}` follows {}, which this sink writes, so events would go round for ever",
                    source.name,
                    path.display()
                );
                return Err(
                    Invalid::new(message).help("write to another folder, or add the file to the source's `exclude`")
                );
            }
        }
        paths
            .first()
            .filter(|path| !path.starts_with("/dev"))
            .map_or(Ok(()), |path| self.own(format!("the file {}", path.display()), sink))
    }

    fn finish(mut self) -> Plan {
        let pipeline = self.pipeline;
        if pipeline.sources.is_empty()
            && pipeline.tables.is_empty()
            && pipeline.sinks.is_empty()
            && !self.problems.has_errors()
        {
            self.problems.push(
                Problem::at(Place::default(), "the configuration has no source, table or sink")
                    .help("add one under `sources:`"),
            );
        }
        for (name, content) in self.topics {
            self.plan.layout.topics.entry(name).or_default().is_table = content == Content::Rows;
        }
        self.problems.keep(self.plan.layout.check().map_err(|why| Problem::at(Place::default(), why)));
        self.plan
    }
}
