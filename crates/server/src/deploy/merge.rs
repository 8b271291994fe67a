//! One pipeline from the file and the catalog.

use std::collections::BTreeMap;

use millrace_catalog::Version;
use millrace_pipeline::{Fields, Pipeline, Problem, Problems, Secrets, Severity};
use millrace_runtime::{Plan, Registry};
use serde_json::Value;

use crate::error::Flaw;

const SUSPECTS_MAX: usize = 200;

/// A section and a name.
pub type Id = (String, String);

#[derive(Clone, Default)]
pub struct Book {
    pub file: Pipeline,
    /// The last version of each definition in the catalog.
    pub latest: BTreeMap<Id, Version>,
    /// Published definitions that do not run, with the reason.
    pub aside: BTreeMap<Id, String>,
}

pub struct Merged {
    pub plan: Plan,
    pub warnings: Vec<Flaw>,
}

/// Definitions beside a file, each of whose problems can be traced to its field.
pub struct Overlay {
    pub pipeline: Pipeline,
    pub problems: Problems,
    pub secrets: Secrets,
    fields: Fields,
    owners: Vec<Id>,
}

impl Overlay {
    pub fn new(pipeline: Pipeline) -> Self {
        Self {
            pipeline,
            problems: Problems::default(),
            secrets: Secrets::Read,
            fields: Fields::default(),
            owners: Vec::new(),
        }
    }

    pub fn define(&mut self, section: &str, name: &str, body: &Value) {
        let node = self.fields.node(self.owners.len(), body);
        self.owners.push((section.to_owned(), name.to_owned()));
        self.pipeline.define((section, name), node, self.secrets, &mut self.problems);
    }

    pub fn flaw(&self, problem: &Problem) -> Flaw {
        let (message, help) = (problem.message.clone(), problem.help.clone());
        match self.fields.find(problem.place) {
            Some((owner, field)) => {
                let (section, name) = self.owners[owner].clone();
                Flaw { section, name, field: field.to_owned(), message, help }
            }
            None if problem.place.line == 0 => Flaw { message, help, ..Flaw::default() },
            None => Flaw {
                message: format!("line {} of the configuration file: {message}", problem.place.line),
                help,
                ..Flaw::default()
            },
        }
    }

    pub fn flaws(&self, severity: Severity) -> Vec<Flaw> {
        self.problems.iter().filter(|problem| problem.severity == severity).map(|problem| self.flaw(problem)).collect()
    }
}

impl Book {
    pub fn is_in_file(&self, (section, name): &Id) -> bool {
        self.file.section(section).iter().any(|entry| entry.name == *name)
    }

    /// The catalog's definitions that are to run. The file's of the same name win.
    pub fn live(&self) -> impl Iterator<Item = (&Id, &Version)> {
        self.latest
            .iter()
            .filter(|(id, own)| !own.body.is_null() && !self.aside.contains_key(id) && !self.is_in_file(id))
    }

    /// Those of one section, or of all.
    pub fn overlay(&self, only: Option<&str>) -> Overlay {
        let mut overlay = Overlay::new(self.file.clone());
        let chosen = self.live().filter(|((section, _), _)| only.is_none_or(|only| only == section));
        chosen.for_each(|((section, name), own)| overlay.define(section, name, &own.body));
        overlay
    }

    fn plan(&self, registry: &Registry) -> (Plan, Overlay) {
        let mut overlay = self.overlay(None);
        // What reads a source that is set aside goes on with the topic as it is.
        for (id, own) in self.latest.iter().filter(|(id, _)| id.0 == "sources" && self.aside.contains_key(id)) {
            let to = own.body.get("to").map(|to| to.as_array().cloned().unwrap_or_else(|| vec![to.clone()]));
            for topic in to.unwrap_or_else(|| vec![id.1.as_str().into()]).iter().filter_map(Value::as_str) {
                if millrace_pipeline::check_name(topic).is_ok()
                    && overlay.pipeline.topics.iter().all(|own| own.name != topic)
                {
                    overlay.define("topics", topic, &Value::Null);
                }
            }
        }
        (Plan::new(&overlay.pipeline, registry, &mut overlay.problems), overlay)
    }

    /// The definition without which an error that lies in the file is gone.
    fn at_odds(&self, registry: &Registry, error: &Flaw) -> Option<Id> {
        let mut suspects: Vec<_> = self.live().filter(|(id, _)| !["alerts", "lists"].contains(&&*id.0)).collect();
        suspects.sort_by_key(|(_, own)| std::cmp::Reverse(own.at));
        suspects.into_iter().map(|(id, _)| id.clone()).take(SUSPECTS_MAX).find(|id| {
            let mut without = self.clone();
            without.latest.remove(id);
            without.plan(registry).1.flaws(Severity::Error).iter().all(|flaw| flaw.message != error.message)
        })
    }

    /// Plans it all. A definition with an error is set aside if `may_wait` says so, and otherwise that is the result.
    pub fn merge(&mut self, registry: &Registry, may_wait: impl Fn(&Id) -> bool) -> Result<Merged, Vec<Flaw>> {
        loop {
            let (plan, overlay) = self.plan(registry);
            let mut errors = overlay.flaws(Severity::Error);
            let Some(first) = errors.first_mut() else {
                return Ok(Merged { plan, warnings: overlay.flaws(Severity::Warning) });
            };
            if let Some(id) = first.section.is_empty().then(|| self.at_odds(registry, first)).flatten() {
                (first.section, first.name) = id;
            }
            let own = errors.iter().map(|flaw| ((flaw.section.clone(), flaw.name.clone()), flaw.to_string()));
            let is_new = |id: &Id| self.latest.contains_key(id) && !self.aside.contains_key(id);
            let blamed: Vec<_> = own.filter(|(id, _)| is_new(id) && may_wait(id)).collect();
            if blamed.is_empty() {
                return Err(errors);
            }
            self.aside.extend(blamed);
        }
    }
}
