//! The ledger, and how the pipeline is doing.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_alerts::Time;
use millrace_runtime::control::Status;
use millrace_topics::StageLedger;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, State, Who};
use crate::error::Result;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_status)).routes(routes!(forget))
}

/// Its counts are since the data folder was made: in = done + filtered + unknown + dead + lost + pending.
#[derive(Serialize, ToSchema)]
struct Stage {
    name: String,
    /// `running`, `waiting`, `failing`, `finished` or `removed`.
    state: &'static str,
    reads: Vec<String>,
    writes: Vec<String>,
    r#in: u64,
    done: u64,
    filtered: u64,
    unknown: u64,
    dead: u64,
    lost: u64,
    pending: u64,
    balanced: bool,
    /// Counts that stand apart from the balance.
    notes: BTreeMap<String, u64>,
    /// What is wrong with it, or worth knowing.
    troubles: Vec<String>,
    /// All that reached the sources before this has passed it. Absent until it has first caught up.
    heartbeat: Option<Time>,
}

#[derive(Serialize, ToSchema)]
struct Reader {
    group: String,
    partition: u32,
    offset: u64,
    lag: u64,
}

#[derive(Serialize, ToSchema)]
struct Topic {
    name: String,
    store: String,
    is_table: bool,
    removed: bool,
    /// The events or rows that it holds.
    items: u64,
    bytes: u64,
    max_size: u64,
    /// The share that is taken by what must stay. Writers wait at 1.
    fullness: f64,
    /// How far back a replay can reach.
    oldest: Option<Time>,
    partitions: usize,
    readers: Vec<Reader>,
}

#[derive(Serialize, ToSchema)]
struct Disk {
    used: u64,
    max_size: u64,
    free: u64,
    keep_free: u64,
}

#[derive(Serialize, ToSchema)]
struct Overview {
    time: Time,
    version: &'static str,
    host: &'static str,
    /// What needs a person now.
    problems: Vec<String>,
    warnings: Vec<String>,
    stages: Vec<Stage>,
    topics: Vec<Topic>,
    disk: Disk,
}

fn stage(status: &Status, ledger: &StageLedger, (reads, writes): (Vec<String>, Vec<String>)) -> Stage {
    let (counts, tasks) = (&ledger.counts, || status.health.iter().filter(|health| health.stage == ledger.stage));
    let troubles = tasks().flat_map(|health| {
        let causes = health.failing.iter().chain(&health.waiting).map(|trouble| &trouble.cause);
        let place = health.worker.as_ref().map(|worker| format!("on {worker}: ")).unwrap_or_default();
        causes
            .chain(health.faults.values())
            .chain(health.notices.values())
            .map(move |trouble| format!("{place}{trouble}"))
    });
    Stage {
        name: ledger.stage.clone(),
        state: status.state(ledger),
        reads,
        writes,
        r#in: counts.taken + ledger.pending,
        done: counts.done,
        filtered: counts.filtered,
        unknown: counts.unknown,
        dead: counts.dead,
        lost: counts.lost,
        pending: ledger.pending,
        balanced: counts.balances(),
        notes: counts.notes.clone(),
        troubles: troubles.collect(),
        heartbeat: tasks().map(|health| health.beat.min(status.now)).min().filter(|beat| *beat > 0).map(Time),
    }
}

/// The ledger, each stage's health, and each topic's size and lag.
#[utoipa::path(get, path = "/api/v1/status", security(("token" = ["viewer"])), responses((status = OK, body = Overview)))]
async fn get_status(app: State) -> Result<Json<Overview>> {
    let (status, graph) =
        app.blocking(|app| Ok((app.running()?.admin.status()?, app.running()?.engine.lock().plan().graph()))).await?;
    let mut graph: BTreeMap<_, _> = graph.into_iter().map(|(stage, reads, writes)| (stage, (reads, writes))).collect();
    let (report, disk) = (&status.report, &status.report.disk);
    let topics = report.topics.iter().map(|topic| Topic {
        name: topic.name.clone(),
        store: format!("{:?}", topic.store).to_lowercase(),
        is_table: topic.is_table,
        removed: topic.removed,
        items: topic.items,
        bytes: topic.bytes,
        max_size: topic.max_size,
        fullness: topic.fullness,
        oldest: topic.oldest.map(Time),
        partitions: topic.partitions.len(),
        readers: (report.groups.iter().filter(|own| own.topic == topic.name))
            .map(|own| Reader { group: own.group.clone(), partition: own.partition, offset: own.offset, lag: own.lag })
            .collect(),
    });
    Ok(Json(Overview {
        time: Time(status.now),
        version: env!("CARGO_PKG_VERSION"),
        host: millrace_net::machine::name(),
        problems: status.problems(),
        warnings: status.warnings(),
        stages: report
            .stages
            .iter()
            .map(|ledger| stage(&status, ledger, graph.remove(&ledger.stage).unwrap_or_default()))
            .collect(),
        topics: topics.collect(),
        disk: Disk { used: disk.used, max_size: disk.max_size, free: disk.free, keep_free: disk.keep_free },
    }))
}

/// Deletes the position of a stage, or a topic, that the pipeline no longer has.
#[utoipa::path(delete, path = "/api/v1/removed/{name}", security(("token" = ["admin"])), responses((status = NO_CONTENT)))]
async fn forget(app: State, Extension(caller): Who, Path(name): Path<String>) -> Result<StatusCode> {
    let target = name.clone();
    app.blocking(move |app| Ok(app.running()?.admin.store().forget(&name)?)).await?;
    app.audit(&caller, "forget", &target, "").await;
    Ok(StatusCode::NO_CONTENT)
}
