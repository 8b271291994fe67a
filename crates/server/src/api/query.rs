//! Queries, previews of flows, and what the archives hold.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::Path;
use axum::{Extension, Json};
use millrace_catalog::Role;
use millrace_model::options::{Size, suggest};
use millrace_sql::query::{Answer, Heading, Limits, headings};
use millrace_sql::{History, Holding, Preview};
use millrace_topics::StoreError;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::definitions::{Body, identify, received};
use super::{Routes, State, Who, limit, span};
use crate::app::App;
use crate::auth::Caller;
use crate::error::{ApiError, Result};
use crate::now;

const ROWS_MAX: u32 = 1_000_000;
/// Tenants' queries leave turns for everyone else.
static TENANTS: Semaphore = Semaphore::const_new(2);

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(run_query))
        .routes(routes!(list_queryable))
        .routes(routes!(preview_flow))
        .routes(routes!(list_archives))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Question {
    sql: String,
    /// The most rows to answer with, up to a million. Default: 10,000.
    limit: Option<u32>,
    /// Default: `30s`. Only an admin may raise it.
    timeout: Option<String>,
    /// What its joins, sorts and groups may hold. Default: `256MiB`. Only an admin may raise it.
    memory: Option<String>,
}

/// For a tenant's user, by each name that it may use, the topic that this stands for.
fn granted(caller: &Caller, history: &History) -> Option<BTreeMap<String, String>> {
    let tenants = history.plan.tenants.iter().filter(|own| own.users.contains(&caller.name) && !own.has_expired(now()));
    let names = tenants
        .flat_map(|own| &own.grants)
        .flat_map(|own| [&own.table, &own.topic].map(|name| (name.clone(), own.topic.clone())));
    (caller.role == Role::Tenant).then(|| names.collect())
}

fn present(app: &App, table: &str) -> Option<Vec<millrace_model::Column>> {
    app.running.get()?.schemas().get(table).map(|(_, schema)| schema.columns.clone())
}

/// Runs one `SELECT`. Each table is one view over its archive and its topic. A tenant's user sees what is granted.
#[utoipa::path(post, path = "/api/v1/query", security(("token" = ["tenant"])), responses((status = OK, body = Answer)))]
async fn run_query(app: State, Extension(caller): Who, Json(question): Json<Question>) -> Result<Json<Answer>> {
    let usual = Limits::default();
    let time = question
        .timeout
        .map(|text| span("timeout", &text))
        .transpose()?
        .map(|millis| Duration::from_millis(millis.min(86_400_000) as u64));
    let memory =
        question.memory.map(|text| text.parse::<Size>()).transpose().map_err(|why| ApiError::invalid("memory", why))?;
    let limits = Limits {
        rows: limit(question.limit, usual.rows as u32, ROWS_MAX)? as usize,
        time: time.unwrap_or(usual.time),
        memory: memory.map_or(usual.memory, |size| size.0 as usize),
    };
    if caller.role != Role::Admin && (limits.time > usual.time || limits.memory > usual.memory) {
        return Err(ApiError::forbidden("only an admin may give a query more time or memory"));
    }
    let turn = if caller.role == Role::Tenant { TENANTS.acquire().await.ok() } else { None };
    let run = move |app: &App| {
        let _turn = turn;
        let history = app.history()?;
        let granted = granted(&caller, &history);
        let find = |name: &str| match granted.as_ref().map(|all| all.get(name).ok_or(all)) {
            Some(Err(all)) => Err(StoreError::Refused(format!(
                "there is no table `{name}`; {}",
                suggest(name, all.keys().map(String::as_str))
            ))
            .into()),
            Some(Ok(topic)) => history.source(topic, present(app, topic)),
            None => history.source(name, present(app, name)),
        };
        millrace_sql::query::query(&question.sql, limits, find).map_err(|failure| match failure.downcast_ref() {
            Some(StoreError::Refused(why)) => ApiError::invalid("sql", why),
            _ if granted.is_some() => ApiError::unavailable("the table cannot be read for now"),
            _ => failure.into(),
        })
    };
    app.trial(run).await.map(Json)
}

#[derive(Serialize, ToSchema)]
struct Queryable {
    name: String,
    /// Without `_time`, `_host`, `_op` and `_seq`. Empty if they are not known yet.
    columns: Vec<Heading>,
}

/// The tables and topics that the caller can query.
#[utoipa::path(get, path = "/api/v1/query/tables", security(("token" = ["tenant"])), responses((status = OK, body = Vec<Queryable>)))]
async fn list_queryable(app: State, Extension(caller): Who) -> Result<Json<Vec<Queryable>>> {
    let list = move |app: &App| {
        let history = app.history()?;
        let tables = match granted(&caller, &history) {
            Some(all) => all
                .iter()
                .filter(|(name, topic)| name != topic)
                .map(|(name, topic)| (name.clone(), present(app, topic)))
                .collect(),
            None => Vec::from_iter(
                history.tables().into_iter().map(|(name, own)| (name.clone(), own.or_else(|| present(app, &name)))),
            ),
        };
        Ok(tables
            .into_iter()
            .map(|(name, columns)| Queryable { name, columns: headings(&columns.unwrap_or_default()) })
            .collect())
    };
    app.blocking(list).await.map(Json)
}

/// Runs a flow on the latest rows of its inputs, as if those then ended. Nothing is stored.
#[utoipa::path(post, path = "/api/v1/flows/{name}/preview", security(("token" = ["editor"])), responses((status = OK, body = Preview)))]
async fn preview_flow(
    app: State,
    Extension(caller): Who,
    Path(name): Path<String>,
    Json(body): Json<Body>,
) -> Result<Json<Preview>> {
    let change = received(&app, &caller, identify(("flows".to_owned(), name.clone()))?, &body.0).await?;
    let run = move |app: &App| {
        let (plan, admin) = (app.deployment()?.foresee(app, &caller, change)?, &app.running()?.admin);
        let plan = plan.with_topics_of(&admin.store().report()?).map_err(ApiError::conflict)?;
        millrace_sql::preview(&plan, &name, admin).map_err(|why| ApiError::invalid("sql", why))
    };
    app.trial(run).await.map(Json)
}

/// What each archive holds, by table and day.
#[utoipa::path(get, path = "/api/v1/archives", security(("token" = ["viewer"])), responses((status = OK, body = Vec<Holding>)))]
async fn list_archives(app: State) -> Result<Json<Vec<Holding>>> {
    app.trial(|app| Ok(millrace_sql::holdings(&app.history()?.plan))).await.map(Json)
}
