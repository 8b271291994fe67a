//! What a pipeline cannot have in a cluster, and the two stages that every worker adds.

use std::sync::Arc;

use millrace_kafka::{bad_topic_name, is_topic_name};
use millrace_model::options::Invalid;
use millrace_pipeline::{Entry, Problem};
use millrace_runtime::cluster::SHIP;
use millrace_runtime::{Extension, Planner};
use millrace_topics::{Layout, Retention, StoreKind, TopicConfig};
use schemars::SchemaGenerator;
use serde_json::Value;

use crate::options::{ClusterOptions, Settings};
use crate::ship::ShipPlan;
use crate::tidy::{TIDY, TidyPlan};
use crate::topics::{BOARD, STATE};

pub struct Clustering;

fn about(entry: &Entry, key: &str, why: &str, help: &str) -> Option<Problem> {
    entry.get(key).map(|_| entry.options().locate(Invalid::new(why).help(help).within(key)))
}

fn check_topic(entry: &Entry, config: &TopicConfig) -> Vec<Problem> {
    let why = "in a cluster, every topic is in the cluster's own Kafka";
    let elsewhere = about(entry, "store", why, "reach another with a `kafka` source or sink");
    let why = "Kafka does not know who has read what, so there it is kept for 7 days";
    let consumed = about(entry, "retention", why, "give a duration");
    let why = "in a cluster this is about a host's buffer, which the rows of a table do not pass";
    let for_buffer = ["store", "url", "dir", "max_size", "capacity", "when_full", "sync", "compression"];
    let idle = for_buffer.iter().filter(|_| config.is_table).filter_map(|key| about(entry, key, why, "remove it"));
    let warnings = idle.chain(consumed.filter(|_| config.retention == Some(Retention::Consumed)));
    warnings.map(Problem::warning).chain(elsewhere.filter(|_| config.store == StoreKind::Kafka)).collect()
}

fn check_names(layout: &Layout, settings: &Settings) -> Option<String> {
    if let Some((old, new)) = layout.renamed_topics.first() {
        return Some(format!("Kafka cannot rename the topic `{old}` to `{new}`; remove that `renamed_from`"));
    }
    layout.topics.keys().find_map(|name| match settings.theirs(name) {
        _ if [STATE, BOARD].contains(&name.as_str()) => Some(format!("`{name}` is one of a cluster's own topics")),
        theirs => (!is_topic_name(&theirs)).then(|| bad_topic_name(&theirs)),
    })
}

impl Extension for Clustering {
    fn finish(&self, planner: &mut Planner<'_, '_>) {
        let pipeline = planner.pipeline();
        let Some(entry) = &pipeline.cluster else { return };
        let Some(settings) = planner.problems().keep(Settings::read(entry, pipeline)) else { return };
        let layout = planner.layout().clone();
        let mut problems: Vec<_> =
            check_names(&layout, &settings).map(|why| Problem::at(entry.place, why)).into_iter().collect();
        let why = "a cluster's topics are in Kafka, so its workers have no Kafka port";
        problems.extend(pipeline.kafka_port.iter().map(|port| Problem::at(port.place, why).help("use the brokers")));
        for entry in &pipeline.topics {
            problems.extend(check_topic(
                entry,
                &layout.topics.get(&entry.name).cloned().unwrap_or_else(|| entry.read().unwrap_or_default()),
            ));
        }
        for sink in &pipeline.sinks {
            let why = "in a cluster, a sink's partitions are shared out among the workers already";
            problems.extend(about(sink, "consumer_group", why, "use one sink, or one of `type: group`"));
            let why = "in a cluster nothing waits for a sink, and only the topic's `retention` limits its lag";
            problems.extend(about(sink, "max_lag", why, "remove it").map(Problem::warning));
        }
        problems.into_iter().for_each(|problem| planner.problems().push(problem));

        let fingerprint = planner.sinks().map(|(_, fingerprint, _)| fingerprint).collect();
        let sinks = planner.sinks().map(|(name, _, plan)| (name.to_owned(), plan)).collect();
        planner.sink(SHIP, &layout.topics.keys().map(String::as_str).collect::<Vec<_>>(), None, Arc::new(ShipPlan));
        planner.processor(TIDY, fingerprint, None, &[], Arc::new(TidyPlan(sinks)));
    }

    fn schemas(&self, generator: &mut SchemaGenerator) -> Vec<(String, Value)> {
        let mut schema = generator.subschema_for::<ClusterOptions>().to_value();
        schema["description"] = "Makes this process one of the workers of a cluster.".into();
        vec![("cluster".to_owned(), schema)]
    }
}
