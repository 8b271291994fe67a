//! Tenants. These and the queries are the only routes with data that the role `tenant` may call, and each checks whose
//! data it is.

use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use millrace_alerts::Time;
use millrace_catalog::Role;
use millrace_runtime::capture::SnapshotRequest;
use millrace_runtime::control::Status;
use millrace_runtime::{Tenant, TenantTable};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::captures::{self, Snapshot};
use super::definitions::{self, Accepted, Body};
use super::tables::Column;
use super::topics::{self, Page, Samples, Sampling, Tailing};
use super::{Routes, State, Who};
use crate::app::App;
use crate::auth::Caller;
use crate::deploy::Change;
use crate::error::{ApiError, Result};
use crate::now;

const SECTION: &str = "tenant_masks";
const MASKS_BYTES_MAX: usize = 64 << 10;

pub fn routes() -> Routes {
    let routes =
        Routes::new().routes(routes!(list_tenants)).routes(routes!(sample_granted)).routes(routes!(tail_granted));
    routes.routes(routes!(get_tenant_masks, put_tenant_masks)).routes(routes!(request_tenant_snapshot))
}

#[derive(Serialize, ToSchema)]
struct GrantedTable {
    name: String,
    /// The tenant's own.
    topic: String,
    /// As the tenant gets them. Empty until it has had rows.
    columns: Vec<Column>,
    /// The columns that have a forced mask.
    forced: Vec<String>,
    /// How many rows it has had, and how many were withheld since a mask failed.
    rows: u64,
    withheld: u64,
    bytes: u64,
    max_size: u64,
    may_snapshot: bool,
    snapshot: Option<Snapshot>,
    /// Why rows are withheld, and the columns that are named and not there.
    warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Tenant)]
struct Shown {
    name: String,
    users: Vec<String>,
    expires: Option<Time>,
    has_expired: bool,
    tables: Vec<GrantedTable>,
}

fn is_member(caller: &Caller, tenant: &Tenant) -> bool {
    tenant.users.contains(&caller.name)
}

/// The grant, if the caller is one of its tenant's users or has that role. What is another's is not there.
fn granted(app: &App, caller: &Caller, (name, table): &(String, String), staff: Role) -> Result<TenantTable> {
    let tenants = app.running()?.live.tenants();
    let tenant =
        tenants.iter().find(|own| own.name == *name && (caller.role >= Role::Viewer || is_member(caller, own)));
    let found = tenant.and_then(|tenant| Some((tenant, tenant.grants.iter().find(|grant| grant.table == *table)?)));
    match found.ok_or_else(|| ApiError::missing(format!("table `{table}` of tenant `{name}`")))? {
        (tenant, _) if caller.role == Role::Tenant && tenant.has_expired(now()) => {
            Err(ApiError::forbidden(format!("tenant `{name}` has expired")))
        }
        _ if caller.role != Role::Tenant && caller.role < staff => {
            Err(ApiError::forbidden(format!("this needs the role {staff}, or one of the tenant's users")))
        }
        (_, grant) => Ok(grant.clone()),
    }
}

/// The snapshot that is being read for a grant.
fn snapshot(status: &Status, grant: &TenantTable) -> Option<Snapshot> {
    let tables = status.captures().filter_map(|(_, capture)| capture).flat_map(|capture| &capture.tables);
    let own = tables.flat_map(|table| &table.snapshots).find(|own| own.only_for.as_ref() == Some(&grant.stage))?;
    // The cause names the database and its accounts.
    let failing = own.failing.as_ref().map(|_| "the database cannot be read for now".to_owned());
    Some(millrace_runtime::capture::SnapshotProgress { failing, ..own.clone() }.into())
}

/// The caller's tenants; for a viewer and above, all.
#[utoipa::path(get, path = "/api/v1/tenants", security(("token" = ["tenant"])), responses((status = OK, body = Vec<Shown>)))]
async fn list_tenants(app: State, Extension(caller): Who) -> Result<Json<Vec<Shown>>> {
    let (status, running) = (app.blocking(|app| Ok(app.running()?.admin.status()?)).await?, app.running()?);
    let schemas = running.schemas();
    let table = |grant: &TenantTable| {
        let (counts, topic) =
            (status.report.stage(&grant.stage).map(|own| &own.counts), status.report.topic(&grant.topic));
        let health = status.health.iter().filter(|health| health.stage == grant.stage);
        let warnings =
            health.flat_map(|own| own.alarms.iter().map(|alarm| &alarm.summary).chain(own.notices.get("columns")));
        GrantedTable {
            name: grant.table.clone(),
            topic: grant.topic.clone(),
            columns: schemas
                .get(&grant.topic)
                .iter()
                .flat_map(|(_, schema)| &schema.columns)
                .map(Column::from)
                .collect(),
            forced: grant.forced.clone(),
            rows: counts.map_or(0, |own| own.done),
            withheld: counts.map_or(0, |own| own.dead),
            bytes: topic.map_or(0, |own| own.bytes),
            max_size: topic.map_or(0, |own| own.max_size),
            may_snapshot: grant.may_snapshot,
            snapshot: snapshot(&status, grant),
            warnings: warnings.cloned().collect(),
        }
    };
    let shown = |tenant: &Tenant| Shown {
        name: tenant.name.clone(),
        users: tenant.users.clone(),
        expires: tenant.expires.map(Time),
        has_expired: tenant.has_expired(status.now),
        tables: tenant.grants.iter().map(table).collect(),
    };
    Ok(Json(
        running
            .live
            .tenants()
            .iter()
            .filter(|own| caller.role >= Role::Viewer || is_member(&caller, own))
            .map(shown)
            .collect(),
    ))
}

/// The newest rows that a tenant has had of a table.
#[utoipa::path(get, path = "/api/v1/tenants/{name}/tables/{table}/events", params(Sampling), security(("token" = ["tenant"])), responses((status = OK, body = Samples)))]
async fn sample_granted(
    app: State,
    Extension(caller): Who,
    Path((name, table)): Path<(String, String)>,
    Query(how): Query<Sampling>,
) -> Result<Json<Samples>> {
    let grant = granted(&app, &caller, &(name, table), Role::Viewer)?;
    topics::newest(&app, grant.topic, how).await.map(Json)
}

/// The rows that a tenant gets of a table from now on, as the tail of a topic gives them.
#[utoipa::path(get, path = "/api/v1/tenants/{name}/tables/{table}/tail", params(Tailing), security(("token" = ["tenant"])), responses((status = OK, body = Page, content_type = "text/event-stream")))]
async fn tail_granted(
    app: State,
    Extension(caller): Who,
    Path((name, table)): Path<(String, String)>,
    Query(how): Query<Tailing>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    let place = (name, table);
    let grant = granted(&app, &caller, &place, Role::Viewer)?;
    topics::tail(app, grant.topic, how, headers, move |app| granted(app, &caller, &place, Role::Viewer).map(drop)).await
}

/// The masks that a tenant has added to the forced ones, by column.
#[utoipa::path(get, path = "/api/v1/tenants/{name}/tables/{table}/masks", security(("token" = ["tenant"])), responses((status = OK, body = Body)))]
async fn get_tenant_masks(
    app: State,
    Extension(caller): Who,
    Path((name, table)): Path<(String, String)>,
) -> Result<Json<Body>> {
    let grant = granted(&app, &caller, &(name, table), Role::Viewer)?;
    let found =
        definitions::gather(&app, &caller, |section, name| (section, name) == (SECTION, &grant.topic)).await?.pop();
    Ok(Json(found.and_then(|own| own.body).unwrap_or(Body(Value::Object(Default::default())))))
}

/// Sets them, for the rows from now on. They see only what the forced ones have left.
#[utoipa::path(put, path = "/api/v1/tenants/{name}/tables/{table}/masks", security(("token" = ["tenant"])), responses((status = OK, body = Accepted)))]
async fn put_tenant_masks(
    app: State,
    Extension(caller): Who,
    Path((name, table)): Path<(String, String)>,
    Json(body): Json<Body>,
) -> Result<Json<Accepted>> {
    let topic = granted(&app, &caller, &(name, table), Role::Admin)?.topic;
    if body.0.to_string().len() > MASKS_BYTES_MAX {
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "a table's masks have at most 64 KiB"));
    }
    let change: Change = definitions::received(&app, &caller, (SECTION.to_owned(), topic.clone()), &body.0).await?;
    definitions::publish(&app, caller.clone(), vec![change]).await.map_err(|error| {
        let is_own =
            !error.flaws.is_empty() && error.flaws.iter().all(|flaw| flaw.section == SECTION && flaw.name == topic);
        if is_own || caller.role > Role::Tenant {
            error
        } else {
            ApiError::new(error.status, "the masks cannot be changed now; an admin can see why")
        }
    })
}

/// Loads the rows that a captured table holds now into the tenant's topic alone, through its filter and its masks.
#[utoipa::path(post, path = "/api/v1/tenants/{name}/tables/{table}/snapshot", security(("token" = ["tenant"])), responses((status = ACCEPTED)))]
async fn request_tenant_snapshot(
    app: State,
    Extension(caller): Who,
    Path((name, table)): Path<(String, String)>,
) -> Result<StatusCode> {
    let grant = granted(&app, &caller, &(name, table), Role::Editor)?;
    if !grant.may_snapshot && caller.role == Role::Tenant {
        return Err(ApiError::forbidden("the tenant has not been granted snapshots of this table"));
    }
    let (input, own) = (grant.input.clone(), grant.clone());
    let (graph, is_busy) = app
        .blocking(move |app| {
            let (running, status) = (app.running()?, app.running()?.admin.status()?);
            let is_waiting = status
                .report
                .groups
                .iter()
                .any(|group| group.topic == millrace_model::REQUESTS && group.pins && group.lag > 0);
            Ok((running.engine.lock().plan().graph(), is_waiting || snapshot(&status, &own).is_some()))
        })
        .await?;
    if is_busy {
        return Err(ApiError::conflict("a snapshot is waiting or being read; ask again when it is complete"));
    }
    let writers = graph.iter().filter(|(.., writes)| writes.contains(&input));
    let source = writers.filter_map(|(stage, ..)| stage.strip_prefix("source:")).next();
    let source =
        source.ok_or_else(|| ApiError::conflict("only a table that a source captures has snapshots"))?.to_owned();
    let request = SnapshotRequest {
        source,
        tables: vec![grant.table],
        only_for: Some(grant.stage),
        replace: true,
        ..SnapshotRequest::default()
    };
    captures::request(&app, &caller, request).await
}
