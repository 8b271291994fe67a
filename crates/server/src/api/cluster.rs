//! A cluster's workers, and which of them runs what.

use axum::Json;
use millrace_alerts::Time;
use millrace_runtime::Health;
use millrace_runtime::cluster::{self, Presence, SHIP};
use millrace_runtime::control::Status;
use millrace_topics::GroupReport;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, State};
use crate::error::Result;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_cluster))
}

#[derive(Serialize, ToSchema)]
struct Worker {
    name: String,
    version: String,
    /// `running`; `left`, if it was stopped; or `lost`, if it is no longer heard from.
    #[schema(value_type = String)]
    presence: Presence,
    /// It is the one that answers.
    is_this: bool,
    started: Time,
    heard: Time,
    /// The events on its disk that are not in Kafka yet.
    buffered: u64,
    /// What is wrong with it, or with a stage of its host such as a source.
    problems: Vec<String>,
    /// The stages that it has with other options than the worker that answers.
    differs_in: Vec<String>,
}

/// A stage on one partition.
#[derive(Serialize, ToSchema)]
struct Assignment {
    stage: String,
    topic: String,
    partition: u32,
    /// Absent while Kafka has given it to none.
    worker: Option<String>,
    /// The events or rows that wait for it, estimated from offsets.
    lag: u64,
    /// Why it is failing.
    problem: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Cluster {
    /// Empty on a single node.
    workers: Vec<Worker>,
    assignments: Vec<Assignment>,
}

fn troubles(health: &Health) -> impl Iterator<Item = &String> {
    health.failing.iter().chain(&health.waiting).map(|trouble| &trouble.cause).chain(health.faults.values())
}

fn worker(status: &Status, own: &cluster::Worker) -> Worker {
    let cluster::Worker { name, version, presence, is_this, started, heard, buffered, faults, differs_in, .. } =
        own.clone();
    let hosted = status.health.iter().filter(|health| health.seat.is_none() && health.worker.as_ref() == Some(&name));
    let hosted = hosted.flat_map(|health| troubles(health).map(|trouble| format!("{}: {trouble}", health.stage)));
    let problems = faults.into_iter().chain(hosted).collect();
    Worker {
        name,
        version,
        presence,
        is_this,
        started: Time(started),
        heard: Time(heard),
        buffered,
        problems,
        differs_in,
    }
}

fn assignment(status: &Status, group: &GroupReport) -> Assignment {
    let GroupReport { group: stage, topic, partition, lag, .. } = group.clone();
    let seat = Some((topic.clone(), partition));
    // A worker that has died claims its seats until it counts as lost.
    let heard = |health: &&Health| {
        status.workers.iter().find(|own| Some(&own.name) == health.worker.as_ref()).map(|own| own.heard)
    };
    let task = status.health.iter().filter(|health| health.stage == stage && health.seat == seat).max_by_key(heard);
    let (worker, problem) =
        (task.and_then(|task| task.worker.clone()), task.and_then(|task| troubles(task).next().cloned()));
    Assignment { stage, topic, partition, worker, lag, problem }
}

/// The workers, and who runs each stage on each partition.
#[utoipa::path(get, path = "/api/v1/cluster", security(("token" = ["viewer"])), responses((status = OK, body = Cluster)))]
async fn get_cluster(app: State) -> Result<Json<Cluster>> {
    let status = app.blocking(|app| Ok(app.running()?.admin.status()?)).await?;
    let seats =
        status.report.groups.iter().filter(|group| !status.workers.is_empty() && group.pins && group.group != SHIP);
    Ok(Json(Cluster {
        workers: status.workers.iter().map(|own| worker(&status, own)).collect(),
        assignments: seats.map(|group| assignment(&status, group)).collect(),
    }))
}
