//! What this crate adds to a pipeline.

use std::sync::Arc;

use millrace_model::options::{Size, Span};
use millrace_model::{NOTICES, REQUESTS};
use millrace_pipeline::{Entry, Pipeline};
use millrace_runtime::{Extension, Planner, Registry, SourceType};
use millrace_topics::{Retention, TopicConfig};
use schemars::SchemaGenerator;
use serde_json::{Value, json};

use crate::messages::{self, MessageOptions};
use crate::mysql::Mysql;
use crate::postgres::Postgres;
use crate::sinks::{MysqlSink, PostgresSink, SqliteSink};

struct Capturing;

pub fn register(registry: Registry) -> Registry {
    let registry = registry.sink::<PostgresSink>().sink::<MysqlSink>().sink::<SqliteSink>();
    registry.source::<Mysql>().source::<Postgres>().extension(Arc::new(Capturing))
}

impl Extension for Capturing {
    fn sections(&self) -> &'static [&'static str] {
        &["changes"]
    }

    fn topics(&self, pipeline: &Pipeline) -> Vec<(&'static str, TopicConfig)> {
        let captures =
            |entry: &Entry| entry.get("type").is_some_and(|own| [Mysql::NAME, Postgres::NAME].contains(&own.text()));
        let has_capture = pipeline.sources.iter().any(captures);
        let config = |days: u64| TopicConfig {
            retention: Some(Retention::For(Span::seconds(days * 86_400))),
            max_size: Some(Size(64 << 20)),
            ..TopicConfig::default()
        };
        let notices = (has_capture || !pipeline.changes.is_empty()).then(|| (NOTICES, config(365)));
        notices.into_iter().chain(has_capture.then(|| (REQUESTS, config(30)))).collect()
    }

    fn plan(&self, planner: &mut Planner<'_, '_>) {
        for entry in &planner.pipeline().changes {
            let planned = messages::plan(entry, planner);
            planner.problems().keep(planned);
        }
    }

    fn schemas(&self, generator: &mut SchemaGenerator) -> Vec<(String, Value)> {
        let (about, each) = ("Other tools' change messages, as tables.", generator.subschema_for::<MessageOptions>());
        vec![("changes".to_owned(), json!({ "description": about, "type": "object", "additionalProperties": each }))]
    }
}
