//! For Prometheus, and for whatever supervises the process.

use std::collections::BTreeMap;

use axum::http::header;
use axum::response::IntoResponse;
use millrace_runtime::control::Status;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use utoipa_axum::routes;

use super::{Routes, State};
use crate::error::{ApiError, Result};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes() -> Routes {
    Routes::new().routes(routes!(metrics)).routes(routes!(healthz)).routes(routes!(readyz))
}

type Labels = Vec<(&'static str, String)>;

/// By name and help, the value for each set of labels. A name that ends in `_total` is a counter.
#[derive(Debug, Default)]
struct Families(BTreeMap<(&'static str, &'static str), BTreeMap<Labels, f64>>);

impl Families {
    fn add(&mut self, family: (&'static str, &'static str), labels: &[(&'static str, &str)], value: f64) {
        let labels = labels.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
        *self.0.entry(family).or_default().entry(labels).or_default() += value;
    }

    fn add_status(&mut self, status: &Status) {
        let flag = |is_so: bool| f64::from(u8::from(is_so));
        for ledger in status.report.stages.iter().filter(|ledger| !ledger.removed) {
            let (stage, counts) = (("stage", &*ledger.stage), &ledger.counts);
            let outcomes = [
                ("done", counts.done),
                ("filtered", counts.filtered),
                ("unknown", counts.unknown),
                ("dead", counts.dead),
                ("lost", counts.lost),
            ];
            for (outcome, count) in outcomes {
                self.add(
                    ("stage_events_total", "A stage's inputs, by what became of them"),
                    &[stage, ("outcome", outcome)],
                    count as f64,
                );
            }
            self.add(("stage_pending_events", "Inputs that wait in a stage's topics"), &[stage], ledger.pending as f64);
            self.add(
                ("stage_failing", "Whether a stage is being retried"),
                &[stage],
                flag(status.state(ledger) == "failing"),
            );
            self.add(
                ("stage_waiting", "Whether a stage has no room"),
                &[stage],
                flag(status.state(ledger) == "waiting"),
            );
            let beats = status
                .health
                .iter()
                .filter(|health| health.stage == ledger.stage)
                .map(|health| health.beat.min(status.now));
            let beat = beats.min().unwrap_or(0) as f64 / 1000.0;
            self.add(("stage_heartbeat_timestamp_seconds", "Up to when a stage has caught up"), &[stage], beat);
            for (note, count) in &counts.notes {
                match (
                    note.strip_prefix("table/").and_then(|rest| rest.split_once('/')),
                    note.strip_prefix("notifications "),
                ) {
                    (Some((table, "rows")), _) => {
                        self.add(("table_rows_total", "Rows that a table has made"), &[("table", table)], *count as f64)
                    }
                    (Some((table, outcome)), _) => self.add(
                        ("table_lines_total", "Lines, by what a table made of them"),
                        &[("table", table), ("outcome", outcome)],
                        *count as f64,
                    ),
                    (_, Some(outcome)) => self.add(
                        ("notifications_total", "Records for a recipient, by outcome"),
                        &[("outcome", outcome)],
                        *count as f64,
                    ),
                    _ => {}
                }
            }
        }
        for topic in &status.report.topics {
            let labels = &[("topic", &*topic.name)];
            self.add(("topic_bytes", "What a topic holds"), labels, topic.bytes as f64);
            self.add(("topic_events", "The events or rows that a topic holds"), labels, topic.items as f64);
            self.add(
                ("topic_fullness_ratio", "The share of a topic that is unread; writers wait at 1"),
                labels,
                topic.fullness,
            );
        }
        for own in status.report.groups.iter().filter(|own| own.pins) {
            self.add(
                ("group_lag_events", "What a reader has yet to read"),
                &[("group", &own.group), ("topic", &own.topic)],
                own.lag as f64,
            );
        }
        self.add(("disk_used_bytes", "What all topics hold"), &[], status.report.disk.used as f64);
        self.add(("disk_free_bytes", "What is free on the data folder's disk"), &[], status.report.disk.free as f64);
        self.add(("problems", "How many things need a person now"), &[], status.problems().len() as f64);
        self.add(("build_info", "The release"), &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    }
}

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        for ((name, help), values) in &self.0 {
            let counter = name.strip_suffix("_total");
            let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let name = format!("millrace_{}", counter.unwrap_or(name));
            let mut family = encoder.encode_descriptor(&name, help, None, kind)?;
            for (labels, value) in values {
                match (counter, labels.is_empty()) {
                    (Some(_), _) => {
                        family.encode_family(labels)?.encode_counter::<Labels, _, u64>(&(*value as u64), None)?
                    }
                    (None, true) => family.encode_gauge(value)?,
                    (None, false) => family.encode_family(labels)?.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}

/// Metrics for Prometheus. With `server.public_metrics`, it needs no token.
#[utoipa::path(get, path = "/metrics", security(("token" = ["viewer"])), responses((status = OK, body = String, content_type = "application/openmetrics-text")))]
async fn metrics(app: State) -> Result<impl IntoResponse> {
    let (mut families, mut registry, mut out) = (Families::default(), Registry::default(), String::new());
    families.add_status(&app.blocking(|app| Ok(app.running()?.admin.status()?)).await?);
    for (active, _) in app.desk.active(crate::now()) {
        let labels = [("alert", &*active.record.alert), ("severity", active.record.severity.name())];
        families.add(("alerts_active", "The keys for which an alert is firing"), &labels, 1.0);
    }
    families.add(("notifications_waiting", "Records in the outbox"), &[], app.desk.waiting() as f64);
    registry.register_collector(Box::new(families));
    text::encode(&mut out, &registry).map_err(ApiError::unavailable)?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], out))
}

/// Answers while the process runs.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK, body = String)))]
async fn healthz() -> &'static str {
    "ok\n"
}

/// Answers 200 while the pipeline can take events: the data folder works, and no source fails or has to wait.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = OK, body = String)))]
async fn readyz(app: State) -> Result<&'static str> {
    let status = app.blocking(|app| Ok(app.running()?.admin.status()?)).await?;
    let this = status.workers.iter().find(|worker| worker.is_this).map(|worker| &worker.name);
    let is_here = |health: &millrace_runtime::Health| this.is_none() || health.worker.as_ref() == this;
    let is_stuck = |health: &millrace_runtime::Health| {
        let waits = health.waiting.as_ref().is_some_and(|trouble| status.now - trouble.since > 3000);
        is_here(health) && health.stage.starts_with("source:") && (health.failing.is_some() || waits)
    };
    match (&status.store_failure, status.health.iter().any(is_stuck)) {
        (Some(_), _) => Err(ApiError::unavailable("the data folder is failing")),
        (None, true) => Err(ApiError::unavailable("a source is failing, or has no room")),
        (None, false) => Ok("ok\n"),
    }
}
