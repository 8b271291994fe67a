//! A pipeline as its author described it: stages, each with options that remember where they were written.
//!
//! This crate knows the sections of a configuration and nothing of what a stage's options mean. The factory of each
//! stage type reads them through [`Options`], so that an error in any of them points at its line.

mod de;
mod json;
mod node;
mod options;
mod plugins;
mod print;
mod problem;
pub mod remote;
mod secrets;
mod yaml;

use std::path::{Path, PathBuf};

use millrace_model::options::Invalid;

pub use crate::json::{Fields, yaml_to_json};
use crate::node::Kind;
pub use crate::node::{Node, Place};
pub use crate::options::Options;
pub use crate::problem::{Problem, Problems, Severity};
pub use crate::secrets::{Secrets, is_secret};

/// The sections that hold names, each with its options.
pub const SECTIONS: [&str; 12] = [
    "topics",
    "sources",
    "changes",
    "tables",
    "flows",
    "tenants",
    "tenant_masks",
    "alerts",
    "lists",
    "contacts",
    "channels",
    "sinks",
];
const NAME_LEN_MAX: usize = 200;

/// A name with its options, such as a topic, a source or an alert.
#[derive(Debug, Clone)]
pub struct Entry {
    pub name: String,
    /// Where the name stands.
    pub place: Place,
    node: Node,
}

impl Entry {
    fn new(key: &Node, node: &Node) -> Self {
        Self { name: key.text().to_owned(), place: key.place, node: node.clone() }
    }

    /// Options that stand alone, outside any pipeline.
    pub fn unnamed(node: Node) -> Self {
        Self { name: String::new(), place: node.place, node }
    }

    pub fn named(name: &str, node: Node) -> Self {
        Self { name: name.to_owned(), ..Self::unnamed(node) }
    }

    /// Reads all its options as one value.
    pub fn read<T: serde::de::DeserializeOwned>(&self) -> Result<T, Problem> {
        de::read(std::marker::PhantomData, &self.node).map_err(de::Error::into_problem)
    }

    pub fn options(&self) -> Options<'_> {
        Options::new(&self.node, self.place)
    }

    /// One of its options.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.node.get(key)
    }

    /// Its options, with each secret as it was written.
    pub fn to_json(&self) -> serde_json::Value {
        self.node.to_json()
    }

    /// Text that changes exactly when the options do.
    pub fn fingerprint(&self) -> String {
        self.node.fingerprint()
    }
}

#[derive(Debug, Clone, Default)]
pub struct Pipeline {
    /// What relative paths start from.
    pub base: PathBuf,
    pub data_dir: Option<PathBuf>,
    pub disk: Option<Entry>,
    /// `server.kafka`.
    pub kafka_port: Option<Entry>,
    /// The rest of `server`, if there is any.
    pub server: Option<Entry>,
    pub cluster: Option<Entry>,
    pub enrol: Option<Entry>,
    pub health: Option<Entry>,
    pub topics: Vec<Entry>,
    pub sources: Vec<Entry>,
    pub changes: Vec<Entry>,
    pub tables: Vec<Entry>,
    pub flows: Vec<Entry>,
    pub tenants: Vec<Entry>,
    pub tenant_masks: Vec<Entry>,
    pub alerts: Vec<Entry>,
    pub lists: Vec<Entry>,
    pub contacts: Vec<Entry>,
    pub channels: Vec<Entry>,
    pub sinks: Vec<Entry>,
}

impl Pipeline {
    /// One of the [`SECTIONS`].
    pub fn section(&self, name: &str) -> &[Entry] {
        match name {
            "topics" => &self.topics,
            "sources" => &self.sources,
            "changes" => &self.changes,
            "tables" => &self.tables,
            "flows" => &self.flows,
            "tenants" => &self.tenants,
            "tenant_masks" => &self.tenant_masks,
            "alerts" => &self.alerts,
            "lists" => &self.lists,
            "contacts" => &self.contacts,
            "channels" => &self.channels,
            "sinks" => &self.sinks,
            _ => &[],
        }
    }

    pub fn section_mut(&mut self, name: &str) -> Option<&mut Vec<Entry>> {
        Some(match name {
            "topics" => &mut self.topics,
            "sources" => &mut self.sources,
            "changes" => &mut self.changes,
            "tables" => &mut self.tables,
            "flows" => &mut self.flows,
            "tenants" => &mut self.tenants,
            "tenant_masks" => &mut self.tenant_masks,
            "alerts" => &mut self.alerts,
            "lists" => &mut self.lists,
            "contacts" => &mut self.contacts,
            "channels" => &mut self.channels,
            "sinks" => &mut self.sinks,
            _ => return None,
        })
    }

    /// Adds a definition that is not in the file, in place of any of that name.
    pub fn define(&mut self, (section, name): (&str, &str), mut node: Node, secrets: Secrets, problems: &mut Problems) {
        secrets::substitute(&mut node, &self.base, secrets, problems);
        plugins::load(&mut node, &self.base, problems);
        self.section_mut(section).into_iter().for_each(|list| list.retain(|entry| entry.name != name));
        self.add(section, Entry { name: name.to_owned(), place: node.place, node }, problems);
    }

    fn add(&mut self, section: &str, entry: Entry, problems: &mut Problems) {
        // Options for the topics that sources make as they run are given under a pattern.
        let name = if section == "topics" { entry.name.replace('*', "_") } else { entry.name.clone() };
        let checked = check_name(&name).map_err(|invalid| Problem::from_invalid(entry.place, invalid));
        if let Some(((), list)) = problems.keep(checked).zip(self.section_mut(section)) {
            list.push(entry);
        }
    }

    /// Reads a YAML file's bytes. `base` is its folder. What is wrong goes to `problems`, and the rest is returned.
    pub fn from_yaml(bytes: &[u8], base: &Path, secrets: Secrets, problems: &mut Problems) -> Self {
        let Some(mut root) = problems.keep(yaml::parse(bytes)) else {
            return Self { base: base.to_owned(), ..Self::default() };
        };
        secrets::substitute(&mut root, base, secrets, problems);
        Self::from_tree(root, base, problems)
    }

    /// From the tree that a YAML file would give, for another front end.
    pub fn from_tree(mut root: Node, base: &Path, problems: &mut Problems) -> Self {
        let mut pipeline = Self { base: base.to_owned(), ..Self::default() };
        plugins::load(&mut root, base, problems);
        let Some(sections) = problems.keep(entries(&root, "a configuration")) else { return pipeline };
        for section in sections {
            match &*section.name {
                name if SECTIONS.contains(&name) => {
                    for entry in problems.keep(entries(&section.node, &format!("`{name}`"))).unwrap_or_default() {
                        pipeline.add(name, entry, problems);
                    }
                }
                "data_dir" => pipeline.data_dir = problems.keep(section.read::<PathBuf>()).map(|path| base.join(path)),
                "disk" => pipeline.disk = Some(section),
                "cluster" => pipeline.cluster = Some(section),
                "enrol" => pipeline.enrol = Some(section),
                "health" => pipeline.health = Some(section),
                "server" => {
                    let mut rest = Node::map(section.node.place);
                    for entry in problems.keep(entries(&section.node, "`server`")).unwrap_or_default() {
                        match &*entry.name {
                            "kafka" => pipeline.kafka_port = Some(entry),
                            _ => rest.push(Node::scalar(entry.name, entry.place), entry.node),
                        }
                    }
                    pipeline.server = (!rest.is_empty()).then_some(Entry { node: rest, ..section });
                }
                name => {
                    let known =
                        SECTIONS.into_iter().chain(["data_dir", "disk", "server", "cluster", "enrol", "health"]);
                    problems.push(Problem::unknown_key(section.place, name, known));
                }
            }
        }
        pipeline
    }
}

/// Names become folders and Kafka topics, so they keep to what both allow.
pub fn check_name(name: &str) -> Result<(), Invalid> {
    let allowed = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    if name.is_empty() || name.len() > NAME_LEN_MAX || name.starts_with('.') || !name.chars().all(allowed) {
        let help =
            format!("a name has up to {NAME_LEN_MAX} letters, digits, `_`, `-` and `.`, and does not start with a dot");
        return Err(Invalid::new(format!("`{name}` cannot be a name")).help(help));
    }
    Ok(())
}

fn entries(node: &Node, what: &str) -> Result<Vec<Entry>, Problem> {
    match &node.kind {
        Kind::Null => Ok(Vec::new()),
        Kind::Map(pairs) => Ok(pairs.iter().map(|(key, node)| Entry::new(key, node)).collect()),
        _ => Err(Problem::at(node.place, format!("{what} must be a map of names, not {}", node.describe()))
            .help("write each as `name:` on a line of its own, with its options indented below it")),
    }
}

#[cfg(test)]
mod tests;
