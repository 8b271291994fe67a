//! The sources that capture a database, and their snapshots.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_alerts::Time;
use millrace_runtime::capture::{CaptureStatus, SnapshotProgress, SnapshotRequest, TableStatus};
use millrace_topics::StoreError;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, State, Who};
use crate::auth::Caller;
use crate::error::{ApiError, Result};

const TABLES_MAX: usize = 1000;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_captures)).routes(routes!(request_snapshot))
}

#[derive(Serialize, ToSchema)]
pub struct Snapshot {
    /// The topic, if that is not the source's own.
    to: Option<String>,
    /// The stage of the tenant that it is for.
    only_for: Option<String>,
    rows: u64,
    /// The database's guess at how many there are.
    estimate: u64,
    /// Why it is being tried again.
    failing: Option<String>,
}

impl From<SnapshotProgress> for Snapshot {
    fn from(SnapshotProgress { to, only_for, rows, estimate, failing }: SnapshotProgress) -> Self {
        Self { to, only_for, rows, estimate, failing }
    }
}

#[derive(Serialize, ToSchema)]
struct CapturedTable {
    /// As `schema.table`. It can stand for a topic in the routes that read one, and for a table.
    name: String,
    version: u32,
    /// How many physical tables it is made of.
    parts: u32,
    /// All that it has written.
    rows: u64,
    /// Why its changes are not passed on. Only a snapshot resumes it.
    stopped: Option<String>,
    snapshots: Vec<Snapshot>,
}

#[derive(Serialize, ToSchema)]
struct Capture {
    name: String,
    /// Why it cannot run.
    failing: Option<String>,
    /// Why its log cannot be read from its position. Only a snapshot resumes it.
    lost: Option<String>,
    /// What else a person should know.
    warnings: Vec<String>,
    /// In the database's terms.
    position: String,
    /// How long ago the log last held nothing that it had not read, in milliseconds. It is looked at once a second.
    delay: Option<i64>,
    caught_up: Option<Time>,
    /// How much of its log PostgreSQL keeps for it.
    retained_bytes: Option<u64>,
    tables: Vec<CapturedTable>,
}

/// Each source that captures a database.
#[utoipa::path(get, path = "/api/v1/captures", security(("token" = ["viewer"])), responses((status = OK, body = Vec<Capture>)))]
async fn list_captures(app: State) -> Result<Json<Vec<Capture>>> {
    let status = app.blocking(|app| Ok(app.running()?.admin.status()?)).await?;
    let capture = |(name, own): (&str, Option<&CaptureStatus>)| {
        let (stage, own) = (format!("source:{name}"), own.cloned().unwrap_or_default());
        let (health, ledger) = (status.health.iter().find(|health| health.stage == stage), status.report.stage(&stage));
        let table = |TableStatus { name, version, parts, stopped, snapshots }| CapturedTable {
            rows: ledger.and_then(|own| own.counts.notes.get(&format!("table/{name}/rows")).copied()).unwrap_or(0),
            snapshots: snapshots.into_iter().map(Snapshot::from).collect(),
            name,
            version,
            parts,
            stopped,
        };
        let warnings = health.into_iter().flat_map(|health| {
            let alarms = health.alarms.iter().filter(|alarm| alarm.kind != millrace_runtime::AlarmKind::Stopped);
            let alarms = alarms.map(|alarm| format!("{}: {}", alarm.subject, alarm.summary));
            health.faults.values().chain(health.notices.values()).cloned().chain(alarms)
        });
        let caught_up = Some(own.caught_up).filter(|time| *time > 0);
        Capture {
            name: name.to_owned(),
            failing: health
                .and_then(|health| health.failing.as_ref().or(health.waiting.as_ref()))
                .map(|own| own.cause.clone()),
            lost: own.lost,
            warnings: warnings.collect(),
            position: own.position,
            delay: caught_up.map(|time| (status.now - time).max(0)),
            caught_up: caught_up.map(Time),
            retained_bytes: own.retained_bytes,
            tables: own.tables.into_iter().map(table).collect(),
        }
    };
    Ok(Json(status.captures().map(capture).collect()))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct NewSnapshot {
    /// Names, with `*` for any text. Default: all.
    tables: Vec<String>,
    /// Another topic, which has `rows: true`.
    to: Option<String>,
    /// Writes a truncate first.
    replace: bool,
    /// Ends the snapshots of those tables instead.
    cancel: bool,
}

/// Stores a request, and notes it in the audit log.
pub async fn request(app: &State, caller: &Caller, request: SnapshotRequest) -> Result<StatusCode> {
    let (action, target) =
        (if request.cancel { "cancel snapshot" } else { "snapshot" }, format!("sources/{}", request.source));
    let detail =
        request.tables.iter().chain(&request.to).chain(&request.only_for).cloned().collect::<Vec<_>>().join(" ");
    app.blocking(move |app| {
        let admin = &app.running()?.admin;
        let status = admin.status()?;
        let (_, capture) = status
            .captures()
            .find(|(name, _)| *name == request.source)
            .ok_or_else(|| ApiError::missing(format!("capture `{}`", request.source)))?;
        let is_known = |name: &&String| {
            capture.is_none_or(|own| own.tables.iter().any(|table| millrace_model::options::fits(name, &table.name)))
        };
        if let Some(name) = request.tables.iter().find(|name| !is_known(name)) {
            return Err(ApiError::invalid("tables", format!("no captured table fits `{name}`")));
        }
        admin.snapshot(&request).map_err(|failure| match failure.downcast_ref() {
            Some(StoreError::Refused(why)) => ApiError::invalid("to", why),
            _ => failure.into(),
        })
    })
    .await?;
    app.audit(caller, action, &target, detail).await;
    Ok(StatusCode::ACCEPTED)
}

/// Loads the rows that captured tables hold now, beside their changes. It resumes a table that is stopped.
#[utoipa::path(post, path = "/api/v1/captures/{name}/snapshots", security(("token" = ["editor"])), responses((status = ACCEPTED)))]
async fn request_snapshot(
    app: State,
    Extension(caller): Who,
    Path(source): Path<String>,
    Json(new): Json<NewSnapshot>,
) -> Result<StatusCode> {
    let NewSnapshot { tables, to, replace, cancel } = new;
    if tables.len() > TABLES_MAX {
        return Err(ApiError::invalid("tables", format!("it has at most {TABLES_MAX} names")));
    }
    request(&app, &caller, SnapshotRequest { id: 0, source, tables, to, only_for: None, replace, cancel }).await
}
