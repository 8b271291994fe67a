//! Edge agents: the tokens that they enrol with, and their reports.

use axum::extract::{DefaultBodyLimit, Path};
use axum::http::StatusCode;
use axum::{Extension, Json};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use millrace_alerts::Time;
use millrace_catalog::{Agent, Enrolment};
use millrace_model::Millis;
use millrace_runtime::enrol::{
    self, Admission, AgentCall, AgentOrders, AgentReport, Application, LABELS_MAX, LabelPipeline,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, State, Who, span};
use crate::auth::{Caller, Peer, hash, random};
use crate::error::{ApiError, Result};
use crate::now;

/// An agent that has not reported for so long is missed, and another may enrol under its name.
pub const SILENT_AFTER: Millis = 30_000;
const AGENTS_MAX: i64 = 10_000;
const TOKENS_MAX: usize = 100;
const REPORT_BYTES_MAX: usize = 256 << 10;
const ID_LEN: usize = 12;

pub fn routes() -> Routes {
    let open = Routes::new().routes(routes!(enrol_agent)).routes(routes!(hear_agent));
    (open.layer(DefaultBodyLimit::max(REPORT_BYTES_MAX)).routes(routes!(list_agents)).routes(routes!(remove_agent)))
        .routes(routes!(list_enrolments, add_enrolment))
        .routes(routes!(revoke_enrolment))
}

fn secret(prefix: &str) -> Result<String> {
    Ok(format!("{prefix}{}", URL_SAFE_NO_PAD.encode(random()?)))
}

/// For agents: trades an enrolment token for a secret of the agent's own.
#[utoipa::path(post, path = "/api/v1/agent/enrol", security(()), responses((status = OK, body = Admission)))]
async fn enrol_agent(
    app: State,
    Extension(peer): Extension<Peer>,
    Json(Application { token, name }): Json<Application>,
) -> Result<Json<Admission>> {
    let (catalog, enrolled, shown) = (app.catalog()?, now(), hash(token.trim()));
    let token = catalog.enrolments(enrolled).await?.into_iter().find(|token| token.hash == shown);
    let unknown =
        || ApiError::new(StatusCode::UNAUTHORIZED, "that enrolment token has expired, was revoked, or never was one");
    let token = token.ok_or_else(unknown)?;
    millrace_pipeline::check_name(&name).map_err(|invalid| ApiError::invalid("name", invalid))?;
    let secret = secret("mra_")?;
    let agent =
        Agent { name, hash: hash(&secret), enrolled, heard: 0, address: peer.to_string(), report: "{}".to_owned() };
    if catalog.other_agents(&agent.name).await? >= AGENTS_MAX {
        return Err(ApiError::conflict(format!("there can be at most {AGENTS_MAX} agents")));
    } else if !catalog.add_agent(&agent, enrolled - SILENT_AFTER).await? {
        return Err(ApiError::conflict(format!(
            "another agent reports as `{}`; give this one its own `enrol.name`",
            agent.name
        )));
    }
    let target = format!("agents/{}", agent.name);
    app.audit(&Caller::claiming("(agent)", peer), "enrol", &target, format!("with the token `{}`", token.name)).await;
    Ok(Json(Admission { secret }))
}

/// For agents: takes a report, and gives the pipelines of its labels.
#[utoipa::path(post, path = "/api/v1/agent/report", security(()), responses((status = OK, body = AgentOrders)))]
async fn hear_agent(
    app: State,
    Extension(peer): Extension<Peer>,
    Json(call): Json<AgentCall>,
) -> Result<Json<AgentOrders>> {
    let (catalog, AgentCall { name, secret, report, has }) = (app.catalog()?, call);
    if report.labels.len() > LABELS_MAX {
        return Err(ApiError::invalid("report.labels", format!("an agent has at most {LABELS_MAX} labels")));
    }
    let json = serde_json::to_string(&report).unwrap_or_default();
    if !catalog
        .hear_agent(&Agent {
            name,
            hash: hash(&secret),
            enrolled: 0,
            heard: now(),
            address: peer.to_string(),
            report: json,
        })
        .await?
    {
        return Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "this agent has been removed, or another has taken its name",
        ));
    }
    let latest = if report.labels.is_empty() { Vec::new() } else { catalog.latest_for_agents().await? };
    let own = latest.into_iter().filter(|own| !own.body.is_null() && report.labels.contains(&own.name));
    let pipelines = own.map(|own| (own.name, LabelPipeline { version: own.version, body: own.body })).collect();
    Ok(Json(AgentOrders { pipelines: Some(pipelines).filter(|pipelines| enrol::versions(pipelines) != has) }))
}

#[derive(Serialize, ToSchema)]
struct EnrolledAgent {
    name: String,
    /// Where it last called from.
    address: String,
    enrolled: Time,
    /// Absent until its first report.
    heard: Option<Time>,
    /// It has not reported for 30 seconds.
    is_silent: bool,
    /// It runs the last version of each of its labels' pipelines.
    is_current: bool,
    report: AgentReport,
}

/// The enrolled agents, each with its last report.
#[utoipa::path(get, path = "/api/v1/agents", security(("token" = ["viewer"])), responses((status = OK, body = Vec<EnrolledAgent>)))]
async fn list_agents(app: State) -> Result<Json<Vec<EnrolledAgent>>> {
    let (agents, latest) = (app.catalog()?.agents().await?, app.catalog()?.latest_for_agents().await?);
    let each = agents.into_iter().map(|Agent { name, enrolled, heard, address, report, .. }| {
        let report: AgentReport = serde_json::from_str(&report).unwrap_or_default();
        let wanted = latest.iter().filter(|own| !own.body.is_null() && report.labels.contains(&own.name));
        let is_current = report.runs == wanted.map(|own| (own.name.clone(), own.version)).collect();
        let (is_silent, heard) = (now() - heard.max(enrolled) > SILENT_AFTER, (heard > 0).then_some(Time(heard)));
        EnrolledAgent { name, address, enrolled: Time(enrolled), heard, is_silent, is_current, report }
    });
    Ok(Json(each.collect()))
}

/// Removes an agent. One that still runs keeps its pipeline, and enrols again if its token still works.
#[utoipa::path(delete, path = "/api/v1/agents/{name}", security(("token" = ["admin"])), responses((status = NO_CONTENT)))]
async fn remove_agent(app: State, Extension(caller): Who, Path(name): Path<String>) -> Result<StatusCode> {
    if !app.catalog()?.remove_agent(&name).await? {
        return Err(ApiError::missing(format!("agent `{name}`")));
    }
    app.audit(&caller, "remove agent", &format!("agents/{name}"), "").await;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
struct EnrolmentToken {
    id: String,
    name: String,
    author: String,
    created: Time,
    expires: Option<Time>,
    /// Only when it is made.
    secret: Option<String>,
}

impl From<Enrolment> for EnrolmentToken {
    fn from(Enrolment { hash, name, author, created, expires }: Enrolment) -> Self {
        let (id, expires) = (hash.chars().take(ID_LEN).collect(), (expires < i64::MAX).then_some(Time(expires)));
        Self { id, name, author, created: Time(created), expires, secret: None }
    }
}

/// The tokens with which agents can enrol.
#[utoipa::path(get, path = "/api/v1/enrolments", security(("token" = ["admin"])), responses((status = OK, body = Vec<EnrolmentToken>)))]
async fn list_enrolments(app: State) -> Result<Json<Vec<EnrolmentToken>>> {
    Ok(Json(app.catalog()?.enrolments(now()).await?.into_iter().map(Into::into).collect()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewEnrolment {
    /// What it is for.
    name: String,
    /// Such as `7d`. Agents that have enrolled by then stay. Default: never.
    expires_in: Option<String>,
}

/// Makes a token with which any number of agents can enrol. It opens nothing else.
#[utoipa::path(post, path = "/api/v1/enrolments", security(("token" = ["admin"])), responses((status = CREATED, body = EnrolmentToken)))]
async fn add_enrolment(
    app: State,
    Extension(caller): Who,
    Json(new): Json<NewEnrolment>,
) -> Result<(StatusCode, Json<EnrolmentToken>)> {
    let (catalog, created, life) =
        (app.catalog()?, now(), new.expires_in.map(|text| span("expires_in", &text)).transpose()?);
    if !(1..=200).contains(&new.name.len()) {
        return Err(ApiError::invalid("name", "a token's name has from 1 to 200 bytes"));
    } else if catalog.enrolments(created).await?.len() >= TOKENS_MAX {
        return Err(ApiError::conflict(format!("there can be at most {TOKENS_MAX} enrolment tokens; revoke some")));
    }
    let (secret, expires) = (secret("mre_")?, created.saturating_add(life.unwrap_or(i64::MAX)));
    let enrolment = Enrolment { hash: hash(&secret), name: new.name, author: caller.name.clone(), created, expires };
    catalog.add_enrolment(&enrolment).await?;
    let token = EnrolmentToken { secret: Some(secret), ..enrolment.into() };
    app.audit(&caller, "make enrolment token", &format!("enrolments/{}", token.id), format!("`{}`", token.name)).await;
    Ok((StatusCode::CREATED, Json(token)))
}

/// Revokes an enrolment token. Agents that have enrolled with it stay.
#[utoipa::path(delete, path = "/api/v1/enrolments/{id}", security(("token" = ["admin"])), responses((status = NO_CONTENT)))]
async fn revoke_enrolment(app: State, Extension(caller): Who, Path(id): Path<String>) -> Result<StatusCode> {
    let token = app.catalog()?.enrolments(now()).await?.into_iter().find(|token| token.hash.get(..ID_LEN) == Some(&id));
    let token = token.ok_or_else(|| ApiError::missing(format!("enrolment token `{id}`")))?;
    app.catalog()?.remove_enrolment(&token.hash).await?;
    app.audit(&caller, "revoke enrolment token", &format!("enrolments/{id}"), format!("`{}`", token.name)).await;
    Ok(StatusCode::NO_CONTENT)
}
