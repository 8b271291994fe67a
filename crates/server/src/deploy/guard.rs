//! Changes that are valid, and would still cost stored data, or show it to a tenant.

use std::path::Path;

use millrace_runtime::Plan;
use millrace_topics::{TopicConfig, TopicReport};

use super::{Book, Id};
use crate::app::App;
use crate::error::{ApiError, Flaw, Result};

fn begins_again(old: &TopicConfig, new: &TopicConfig) -> bool {
    (old.store, &old.dir, &old.url) != (new.store, &new.dir, &new.url) || old.partitions() > new.partitions()
}

pub fn check(app: &App, folder: &Path, book: &Book, changed: &[Id], plan: &Plan) -> Result<()> {
    let Some(running) = app.running.get().filter(|_| !changed.is_empty()) else { return Ok(()) };
    let (report, present) = (running.admin.store().report()?, running.engine.lock().plan().clone());
    let (graph, folder) = (present.graph(), std::path::absolute(folder).unwrap_or_default());
    let is_written = |name: &str| {
        graph.iter().any(|(stage, _, writes)| stage.starts_with("source:") && writes.iter().any(|own| own == name))
    };
    let is_raw =
        |name: &&str| report.topic(name).is_some_and(|topic| !topic.is_table && (topic.items > 0 || is_written(name)));
    for id @ (section, name) in changed {
        let Some(body) = book.latest.get(id).map(|own| &own.body) else { continue };
        let found = match &**section {
            "tables" | "changes" | "flows" if !body.is_null() => {
                let names = [("", Some(&**name)), ("renamed_from", body["renamed_from"].as_str())];
                let taken = names.into_iter().find_map(|(field, own)| Some((field, own.filter(is_raw)?)));
                taken.map(|(field, own)| (field, format!("`{own}` is a topic of raw events, and no table")))
            }
            "topics" => {
                let is_wiped = |own: &str| {
                    present
                        .layout
                        .topics
                        .get(own)
                        .zip(plan.layout.topics.get(own))
                        .is_some_and(|(old, new)| begins_again(old, new))
                };
                let wiped = report.topics.iter().find(|topic| topic.items > 0 && is_wiped(&topic.name));
                let why = "with another store or fewer partitions; only the configuration file can ask for that";
                wiped.map(|topic| {
                    ("", format!("topic `{}` would lose the {} events that it holds, {why}", topic.name, topic.items))
                })
            }
            "tenants" => {
                let had = |topic: &str| present.tenants.iter().any(|own| own.may_read(topic, i64::MIN));
                let grants = plan.tenants.iter().filter(|own| own.name == *name).flat_map(|own| &own.grants);
                let mut new = grants.filter(|grant| !had(&grant.topic)).filter_map(|grant| report.topic(&grant.topic));
                new.find(|topic| topic.items > 0).map(|TopicReport { name, .. }| {
                    ("tables", format!("topic `{name}` holds rows that have not passed this grant; first run `millrace topic forget {name}`"))
                })
            }
            "sinks" => (plan.paths(&format!("sink:{name}")).iter().any(|path| path.starts_with(&folder)))
                .then(|| ("path", "a sink cannot write into the data folder".to_owned())),
            _ => None,
        };
        if let Some((field, message)) = found {
            let flaw =
                Flaw { section: section.clone(), name: name.clone(), field: field.to_owned(), message, help: None };
            return Err(ApiError::flawed(vec![flaw]));
        }
    }
    Ok(())
}
