//! A pipeline as its author described it: stages, each with options that remember where they were written.
//!
//! This crate knows the sections of a configuration and nothing of what a stage's options mean. The factory of each
//! stage type reads them through [`Options`], so that an error in any of them points at its line.

mod de;
mod node;
mod options;
mod plugins;
mod print;
mod problem;
mod secrets;
mod yaml;

use std::path::{Path, PathBuf};

use millrace_model::options::Invalid;

use crate::node::Kind;
pub use crate::node::{Node, Place};
pub use crate::options::Options;
pub use crate::problem::{Problem, Problems, Severity};
pub use crate::secrets::{Secrets, is_secret};

const SECTIONS: [&str; 4] = ["topics", "sources", "tables", "sinks"];
/// Reserved, so that a file written for a later release is refused with the true cause.
const LATER: [&str; 8] = ["cluster", "alerts", "lists", "contacts", "channels", "health", "flows", "tenants"];
const NAME_LEN_MAX: usize = 200;

/// A topic, source, table or sink.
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

    /// Reads all its options as one value.
    pub fn read<T: serde::de::DeserializeOwned>(&self) -> Result<T, Problem> {
        de::read(std::marker::PhantomData, &self.node).map_err(de::Error::into_problem)
    }

    pub fn options(&self) -> Options<'_> {
        Options::new(&self.node, self.place)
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
    pub topics: Vec<Entry>,
    pub sources: Vec<Entry>,
    pub tables: Vec<Entry>,
    pub sinks: Vec<Entry>,
}

impl Pipeline {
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
            let list = match &*section.name {
                "topics" => &mut pipeline.topics,
                "sources" => &mut pipeline.sources,
                "tables" => &mut pipeline.tables,
                "sinks" => &mut pipeline.sinks,
                "data_dir" => {
                    pipeline.data_dir = problems.keep(section.read::<PathBuf>()).map(|path| base.join(path));
                    continue;
                }
                "disk" => {
                    pipeline.disk = Some(section);
                    continue;
                }
                "server" => {
                    for entry in problems.keep(entries(&section.node, "`server`")).unwrap_or_default() {
                        match &*entry.name {
                            "kafka" => pipeline.kafka_port = Some(entry),
                            "listen" => problems.push(Problem::at(
                                entry.place,
                                "this release of Millrace does not support `server.listen`",
                            )),
                            name => problems.push(Problem::unknown_key(entry.place, name, ["kafka"])),
                        }
                    }
                    continue;
                }
                name if LATER.contains(&name) => {
                    problems.push(Problem::at(
                        section.place,
                        format!("this release of Millrace does not support `{name}`"),
                    ));
                    continue;
                }
                name => {
                    problems.push(Problem::unknown_key(
                        section.place,
                        name,
                        SECTIONS.into_iter().chain(["data_dir", "disk", "server"]),
                    ));
                    continue;
                }
            };
            for entry in problems.keep(entries(&section.node, &format!("`{}`", section.name))).unwrap_or_default() {
                // Options for the topics that sources make as they run are given under a pattern.
                let name = if section.name == "topics" { entry.name.replace('*', "_") } else { entry.name.clone() };
                let checked = check_name(&name).map_err(|invalid| Problem::from_invalid(entry.place, invalid));
                list.extend(problems.keep(checked).map(|()| entry));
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
