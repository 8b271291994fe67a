//! Definitions: those of the file, which are read-only here, and those of the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_alerts::Time;
use millrace_catalog::Role;
use millrace_pipeline::SECTIONS;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Routes, State, Who};
use crate::app::App;
use crate::auth::Caller;
use crate::deploy::secrets::{mask, unmask};
use crate::deploy::{Change, Id, policy};
use crate::error::{ApiError, Flaw, Result};
use crate::now;

pub fn routes() -> Routes {
    let routes = Routes::new().routes(routes!(list_definitions)).routes(routes!(
        get_definition,
        put_definition,
        delete_definition
    ));
    let routes = routes
        .routes(routes!(put_draft, delete_draft))
        .routes(routes!(publish_draft))
        .routes(routes!(check_definition));
    routes.routes(routes!(list_versions)).routes(routes!(roll_back))
}

/// Options as the configuration has them. A secret is stars and a tag, and stays as it is if those are sent back.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(value_type = Value)]
pub struct Body(pub Value);

#[derive(Serialize, ToSchema)]
struct Version {
    version: i64,
    /// Null where it was deleted.
    body: Body,
    author: String,
    time: Time,
    note: String,
}

#[derive(Serialize, ToSchema)]
struct Draft {
    body: Body,
    author: String,
    time: Time,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Definition {
    pub section: String,
    pub name: String,
    /// What is published, or what the file says. Absent if there is only a draft.
    pub body: Option<Body>,
    /// The file defines it. It wins over the catalog, and cannot be changed here.
    pub in_file: bool,
    /// The catalog's; 0 if it has none.
    version: i64,
    author: Option<String>,
    time: Option<Time>,
    draft: Option<Draft>,
    /// Why it does not run, although it is published.
    problem: Option<String>,
    /// Whether the caller may change it.
    editable: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Accepted {
    /// The new version; 0 where nothing was published, or several things were.
    pub version: i64,
    pub warnings: Vec<Flaw>,
}

pub fn identify((section, name): Id) -> Result<Id> {
    match SECTIONS.contains(&&*section) {
        true => {
            let checked =
                millrace_pipeline::check_name(&if section == "topics" { name.replace('*', "_") } else { name.clone() });
            checked.map_err(|why| {
                ApiError::invalid("name", format!("{}; {}", why.message, why.help.unwrap_or_default()))
            })?;
            Ok((section, name))
        }
        false => Err(ApiError::missing(format!(
            "section `{section}`; {}",
            millrace_model::options::suggest(&section, SECTIONS)
        ))),
    }
}

async fn draft_of(app: &App, id: &Id) -> Result<Option<Value>> {
    let drafts = app.catalog()?.drafts().await?.into_iter();
    Ok(drafts.into_iter().find(|draft| (&draft.section, &draft.name) == (&id.0, &id.1)).map(|draft| draft.body))
}

/// A body from a caller, with its secrets put back.
pub async fn received(app: &App, caller: &Caller, id: Id, body: &Value) -> Result<Change> {
    if body.is_null() {
        return Err(ApiError::invalid("", format!("`{}` is empty", id.1)));
    }
    policy::may_change(caller, &id, body)?;
    let mut known = Vec::new();
    if body.to_string().contains("****") {
        known.extend(app.catalog()?.versions(&id.0, &id.1, i64::MAX).await?.into_iter().map(|own| own.body));
        known.extend(draft_of(app, &id).await?);
    }
    Ok(Change { body: unmask(&id.0, body, &known)?, id, seen: None, note: String::new() })
}

pub async fn publish(app: &Arc<App>, caller: Caller, changes: Vec<Change>) -> Result<Json<Accepted>> {
    let (versions, warnings) = app.blocking(move |app| app.deployment()?.publish(app, &caller, changes)).await?;
    Ok(Json(Accepted { version: if let [only] = &versions[..] { only.version } else { 0 }, warnings }))
}

pub async fn check(app: &Arc<App>, caller: Caller, changes: Vec<Change>) -> Result<Json<Accepted>> {
    let warnings = app.trial(move |app| app.deployment()?.check(app, &caller, changes)).await?;
    Ok(Json(Accepted { version: 0, warnings }))
}

/// All that `chosen` accepts, by section and name.
pub async fn gather(app: &App, caller: &Caller, chosen: impl Fn(&str, &str) -> bool) -> Result<Vec<Definition>> {
    let drafts = match app.catalog.get() {
        Some(catalog) => catalog.drafts().await?,
        None => Vec::new(),
    };
    let (book, mut all) = (app.deployment()?.book(), BTreeMap::<Id, Definition>::new());
    let shown = |section: &str, body: &Value| Body(mask(section, body, caller.role == Role::Admin));
    let may = |id: &Id, body: &Value| {
        caller.role >= Role::Editor
            && policy::may_change(caller, id, body)
                .and_then(|()| policy::may_change_granted(app, caller, id, body))
                .is_ok()
    };
    for (id, own) in book.latest.iter().filter(|(id, own)| chosen(&id.0, &id.1) && !own.body.is_null()) {
        let (body, problem, editable) =
            (Some(shown(&id.0, &own.body)), book.aside.get(id).cloned(), may(id, &own.body));
        let (version, author, time) = (own.version, Some(own.author.clone()), Some(Time(own.at)));
        all.insert(id.clone(), Definition { body, version, author, time, problem, editable, ..Definition::default() });
    }
    for draft in drafts.into_iter().filter(|draft| chosen(&draft.section, &draft.name)) {
        let (body, id) = (shown(&draft.section, &draft.body), (draft.section, draft.name));
        let own = all
            .entry(id.clone())
            .or_insert_with(|| Definition { editable: may(&id, &draft.body), ..Definition::default() });
        own.draft = Some(Draft { body, author: draft.author, time: Time(draft.at) });
    }
    for section in SECTIONS {
        for entry in book.file.section(section).iter().filter(|entry| chosen(section, &entry.name)) {
            let own = all.entry((section.to_owned(), entry.name.clone())).or_default();
            (own.body, own.in_file, own.editable) = (Some(shown(section, &entry.to_json())), true, false);
        }
    }
    Ok(all.into_iter().map(|((section, name), own)| Definition { section, name, ..own }).collect())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Only {
    /// A section of the configuration, such as `sources`, `tables` or `tenants`.
    section: Option<String>,
}

/// All definitions.
#[utoipa::path(get, path = "/api/v1/definitions", params(Only), security(("token" = ["viewer"])), responses((status = OK, body = Vec<Definition>)))]
async fn list_definitions(
    app: State,
    Extension(caller): Who,
    Query(only): Query<Only>,
) -> Result<Json<Vec<Definition>>> {
    only.section.clone().map(|section| identify((section, "x".to_owned()))).transpose()?;
    Ok(Json(gather(&app, &caller, |section, _| only.section.as_ref().is_none_or(|only| only == section)).await?))
}

fn missing((section, name): &Id) -> ApiError {
    ApiError::missing(format!("`{name}` among the {section}"))
}

/// One definition.
#[utoipa::path(get, path = "/api/v1/definitions/{section}/{name}", security(("token" = ["viewer"])), responses((status = OK, body = Definition)))]
async fn get_definition(
    app: State,
    Extension(caller): Who,
    Path((section, name)): Path<(String, String)>,
) -> Result<Json<Definition>> {
    let id = identify((section, name))?;
    gather(&app, &caller, |section, name| (section, name) == (&id.0, &id.1))
        .await?
        .pop()
        .map(Json)
        .ok_or_else(|| missing(&id))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
struct Publishing {
    /// The version that this change was made to, or 0 for a new name. If there is another by now, the answer is 409.
    version: Option<i64>,
    /// Why, for the history.
    note: String,
}

/// Checks a definition with all the others, runs it and stores it as a new version. If it is refused, the old one runs on.
#[utoipa::path(put, path = "/api/v1/definitions/{section}/{name}", params(Publishing), security(("token" = ["editor"])), responses((status = OK, body = Accepted)))]
async fn put_definition(
    app: State,
    Extension(caller): Who,
    Path((section, name)): Path<(String, String)>,
    Query(how): Query<Publishing>,
    Json(body): Json<Body>,
) -> Result<Json<Accepted>> {
    let change = received(&app, &caller, identify((section, name))?, &body.0).await?;
    publish(&app, caller, vec![Change { seen: how.version, note: how.note, ..change }]).await
}

/// Stops a definition. Its versions are kept, and a stage keeps its position.
#[utoipa::path(delete, path = "/api/v1/definitions/{section}/{name}", params(Publishing), security(("token" = ["editor"])), responses((status = OK, body = Accepted)))]
async fn delete_definition(
    app: State,
    Extension(caller): Who,
    Path((section, name)): Path<(String, String)>,
    Query(how): Query<Publishing>,
) -> Result<Json<Accepted>> {
    let (id, book) = (identify((section, name))?, app.deployment()?.book());
    if !book.is_in_file(&id) && book.latest.get(&id).is_none_or(|own| own.body.is_null()) {
        return Err(missing(&id));
    }
    publish(&app, caller, vec![Change { id, body: Value::Null, seen: how.version, note: how.note }]).await
}

/// Checks a definition with all the others, and changes nothing.
#[utoipa::path(post, path = "/api/v1/definitions/{section}/{name}/check", security(("token" = ["editor"])), responses((status = OK, body = Accepted)))]
async fn check_definition(
    app: State,
    Extension(caller): Who,
    Path((section, name)): Path<(String, String)>,
    Json(body): Json<Body>,
) -> Result<Json<Accepted>> {
    let change = received(&app, &caller, identify((section, name))?, &body.0).await?;
    check(&app, caller, vec![change]).await
}

/// Checks a definition and keeps it as the draft. What runs is not changed.
#[utoipa::path(put, path = "/api/v1/definitions/{section}/{name}/draft", security(("token" = ["editor"])), responses((status = OK, body = Accepted)))]
async fn put_draft(
    app: State,
    Extension(caller): Who,
    Path((section, name)): Path<(String, String)>,
    Json(body): Json<Body>,
) -> Result<Json<Accepted>> {
    const DRAFTS_MAX: usize = 1000;
    let change = received(&app, &caller, identify((section, name))?, &body.0).await?;
    let (drafts, (section, name), body) = (app.catalog()?.drafts().await?, change.id.clone(), change.body.clone());
    match drafts.iter().find(|draft| (&draft.section, &draft.name) == (&section, &name)) {
        Some(old) => policy::may_change(&caller, &change.id, &old.body)?,
        None if drafts.len() >= DRAFTS_MAX => {
            return Err(ApiError::conflict(format!("there are {DRAFTS_MAX} drafts already")));
        }
        None => {}
    }
    let (accepted, target) = (check(&app, caller.clone(), vec![change]).await?, format!("{section}/{name}"));
    app.catalog()?
        .put_draft(&millrace_catalog::Draft { section, name, body, author: caller.name.clone(), at: now() })
        .await?;
    app.audit(&caller, "save draft", &target, "").await;
    Ok(accepted)
}

/// Discards the draft.
#[utoipa::path(delete, path = "/api/v1/definitions/{section}/{name}/draft", security(("token" = ["editor"])), responses((status = NO_CONTENT)))]
async fn delete_draft(
    app: State,
    Extension(caller): Who,
    Path((section, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    let id = identify((section, name))?;
    let draft = draft_of(&app, &id).await?.ok_or_else(|| ApiError::missing(format!("draft of `{}`", id.1)))?;
    policy::may_change(&caller, &id, &draft)?;
    app.catalog()?.drop_draft(&id.0, &id.1).await?;
    app.audit(&caller, "discard draft", &format!("{}/{}", id.0, id.1), "").await;
    Ok(StatusCode::NO_CONTENT)
}

/// Publishes the draft.
#[utoipa::path(post, path = "/api/v1/definitions/{section}/{name}/publish", params(Publishing), security(("token" = ["editor"])), responses((status = OK, body = Accepted)))]
async fn publish_draft(
    app: State,
    Extension(caller): Who,
    Path((section, name)): Path<(String, String)>,
    Query(how): Query<Publishing>,
) -> Result<Json<Accepted>> {
    let id = identify((section, name))?;
    let body = draft_of(&app, &id).await?.ok_or_else(|| ApiError::missing(format!("draft of `{}`", id.1)))?;
    publish(&app, caller, vec![Change { id, body, seen: how.version, note: how.note }]).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Older {
    /// Only versions below this.
    before: Option<u32>,
}

/// Up to 100 versions, newest first.
#[utoipa::path(get, path = "/api/v1/definitions/{section}/{name}/versions", params(Older), security(("token" = ["viewer"])), responses((status = OK, body = Vec<Version>)))]
async fn list_versions(
    app: State,
    Extension(caller): Who,
    Path((section, name)): Path<(String, String)>,
    Query(older): Query<Older>,
) -> Result<Json<Vec<Version>>> {
    let (section, name) = identify((section, name))?;
    let versions =
        app.catalog()?.versions(&section, &name, older.before.map_or(i64::MAX, |before| i64::from(before) - 1)).await?;
    let shown = |own: millrace_catalog::Version| {
        let body = Body(mask(&section, &own.body, caller.role == Role::Admin));
        Version { version: own.version, body, author: own.author, time: Time(own.at), note: own.note }
    };
    Ok(Json(versions.into_iter().map(shown).collect()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rollback {
    version: i64,
}

/// Publishes an earlier version again, as a new one.
#[utoipa::path(post, path = "/api/v1/definitions/{section}/{name}/rollback", params(Publishing), security(("token" = ["editor"])), responses((status = OK, body = Accepted)))]
async fn roll_back(
    app: State,
    Extension(caller): Who,
    Path((section, name)): Path<(String, String)>,
    Query(how): Query<Publishing>,
    Json(to): Json<Rollback>,
) -> Result<Json<Accepted>> {
    let id = identify((section, name))?;
    let old = app
        .catalog()?
        .versions(&id.0, &id.1, to.version)
        .await?
        .into_iter()
        .find(|own| own.version == to.version && !own.body.is_null());
    let body = old.ok_or_else(|| ApiError::missing(format!("version {} of `{}`", to.version, id.1)))?.body;
    publish(
        &app,
        caller,
        vec![Change {
            id,
            body,
            seen: how.version,
            note: format!("back to version {} {}", to.version, how.note).trim_end().to_owned(),
        }],
    )
    .await
}
