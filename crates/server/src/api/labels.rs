//! The pipeline that the agents with a label run.

use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_alerts::Time;
use millrace_catalog::{AGENTS, Version};
use millrace_model::options::suggest;
use millrace_pipeline::{Pipeline, SECTIONS, Secrets, Severity};
use millrace_runtime::Plan;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, State, Who};
use crate::app::App;
use crate::auth::Caller;
use crate::deploy::{Overlay, policy};
use crate::error::{ApiError, Result};
use crate::now;

const LABELS_MAX: usize = 1000;
const BYTES_MAX: usize = 256 << 10;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_labels)).routes(routes!(label_versions, put_label, delete_label))
}

#[derive(Serialize, ToSchema)]
struct LabelVersion {
    label: String,
    version: i64,
    /// Sections, as in a configuration file. Null for a deletion.
    #[schema(value_type = Option<Object>)]
    pipeline: Value,
    author: String,
    time: Time,
    note: String,
}

impl From<Version> for LabelVersion {
    fn from(Version { name, version, body, author, at, note, .. }: Version) -> Self {
        Self { label: name, version, pipeline: body, author, time: Time(at), note }
    }
}

/// The labels that have a pipeline.
#[utoipa::path(get, path = "/api/v1/labels", security(("token" = ["viewer"])), responses((status = OK, body = Vec<LabelVersion>)))]
async fn list_labels(app: State) -> Result<Json<Vec<LabelVersion>>> {
    let latest = app.catalog()?.latest_for_agents().await?;
    Ok(Json(latest.into_iter().filter(|own| !own.body.is_null()).map(Into::into).collect()))
}

/// The last 100 versions of a label's pipeline, newest first.
#[utoipa::path(get, path = "/api/v1/labels/{name}", security(("token" = ["viewer"])), responses((status = OK, body = Vec<LabelVersion>)))]
async fn label_versions(app: State, Path(name): Path<String>) -> Result<Json<Vec<LabelVersion>>> {
    match app.catalog()?.versions(AGENTS, &name, i64::MAX).await? {
        versions if versions.is_empty() => Err(ApiError::missing(format!("pipeline for the label `{name}`"))),
        versions => Ok(Json(versions.into_iter().map(Into::into).collect())),
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LabelChange {
    /// Sections, as in a configuration file. It must be valid by itself.
    #[schema(value_type = Object)]
    pipeline: Value,
    /// The version that this replaces, which is 0 for a new label. Any other is a conflict.
    version: Option<i64>,
    #[serde(default)]
    #[schema(required = false)]
    note: String,
}

/// Checks what can be checked away from the agent's machine.
fn check(app: &App, caller: &Caller, pipeline: &Value) -> Result<()> {
    let mut overlay = Overlay::new(Pipeline { base: "/agent".into(), ..Pipeline::default() });
    overlay.secrets = Secrets::Unread;
    let sections = pipeline.as_object().filter(|_| pipeline.to_string().len() <= BYTES_MAX);
    for (section, entries) in
        sections.ok_or_else(|| ApiError::invalid("pipeline", "it is a map of sections, of up to 256 KiB"))?
    {
        let wrong = |why: String| ApiError::invalid(&format!("pipeline.{section}"), why);
        if !SECTIONS.contains(&section.as_str()) {
            return Err(wrong(format!("an agent cannot be sent `{section}`; {}", suggest(section, SECTIONS))));
        }
        for (name, body) in entries.as_object().ok_or_else(|| wrong("it must be a map of names".to_owned()))? {
            policy::may_send(caller, &(section.clone(), name.clone()), body)?;
            overlay.define(section, name, body);
        }
    }
    Plan::new(&overlay.pipeline, &app.registry, &mut overlay.problems);
    Some(overlay.flaws(Severity::Error))
        .filter(|errors| !errors.is_empty())
        .map_or(Ok(()), |errors| Err(ApiError::flawed(errors)))
}

async fn publish(app: &Arc<App>, caller: &Caller, name: String, change: LabelChange) -> Result<Version> {
    let (catalog, LabelChange { pipeline: body, version: seen, note }) = (app.catalog()?, change);
    let latest = catalog.latest_for_agents().await?;
    let old = latest.iter().find(|own| own.name == name);
    let present = old.filter(|old| !old.body.is_null()).map_or(0, |old| old.version);
    if body.is_null() && present == 0 {
        return Err(ApiError::missing(format!("pipeline for the label `{name}`")));
    } else if seen.is_some_and(|seen| seen != present) {
        return Err(ApiError::conflict(format!("someone else has changed `{name}`, which is at version {present}")));
    } else if present == 0 && latest.iter().filter(|own| !own.body.is_null()).count() >= LABELS_MAX {
        return Err(ApiError::conflict(format!("at most {LABELS_MAX} labels can have a pipeline")));
    }
    let (version, note) = (old.map_or(1, |old| old.version + 1), millrace_alerts::shorten(&note, 1000));
    let action = if body.is_null() { "delete" } else { "publish" };
    let deed = caller.deed(action, &format!("labels/{name}"), format!("version {version} {note}").trim_end());
    let new = Version { section: AGENTS.to_owned(), name, version, body, author: caller.name.clone(), at: now(), note };
    catalog.publish(std::slice::from_ref(&new), &[deed], None).await?;
    Ok(new)
}

/// Sets what the agents with a label run. Each takes it with its next report.
#[utoipa::path(put, path = "/api/v1/labels/{name}", security(("token" = ["admin"])), responses((status = OK, body = LabelVersion)))]
async fn put_label(
    app: State,
    Extension(caller): Who,
    Path(name): Path<String>,
    Json(change): Json<LabelChange>,
) -> Result<Json<LabelVersion>> {
    millrace_pipeline::check_name(&name).map_err(|invalid| ApiError::invalid("name", invalid))?;
    let (own, pipeline) = (caller.clone(), change.pipeline.clone());
    app.trial(move |app| check(app, &own, &pipeline)).await?;
    Ok(Json(publish(&app, &caller, name, change).await?.into()))
}

/// Takes a label's pipeline from its agents.
#[utoipa::path(delete, path = "/api/v1/labels/{name}", security(("token" = ["admin"])), responses((status = NO_CONTENT)))]
async fn delete_label(app: State, Extension(caller): Who, Path(name): Path<String>) -> Result<StatusCode> {
    let change = LabelChange { pipeline: Value::Null, version: None, note: String::new() };
    publish(&app, &caller, name, change).await.map(|_| StatusCode::NO_CONTENT)
}
