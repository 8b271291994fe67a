//! Alerts as they happen: what is active, history, acknowledgements, silences and deliveries.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_alerts::{Active, Delivery, Desk, Outcome, Record, Silence, State as AlertState, Time, new_id};
use millrace_catalog::{Book, Filter};
use millrace_model::ALERTS;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Routes, State, Who, instant, limit, span};
use crate::app::App;
use crate::auth::{Caller, DAY};
use crate::error::{ApiError, Result};
use crate::now;

const SILENCE_DAYS_MAX: i64 = 366;

pub fn routes() -> Routes {
    let routes =
        Routes::new().routes(routes!(active_alerts)).routes(routes!(alert_history)).routes(routes!(acknowledge));
    routes
        .routes(routes!(list_silences, add_silence))
        .routes(routes!(end_silence))
        .routes(routes!(list_deliveries))
        .routes(routes!(test_contact))
}

pub async fn entries<T: DeserializeOwned>(app: &App, book: Book, filter: &Filter) -> Result<Json<Vec<T>>> {
    Ok(Json(
        app.catalog()?.entries(book, filter).await?.iter().filter_map(|json| serde_json::from_str(json).ok()).collect(),
    ))
}

/// Puts what a person has done on `_alerts`, in order with the alerts, and gives the outbox a moment to show it.
async fn announce(
    app: &Arc<App>,
    caller: &Caller,
    records: Vec<Record>,
    is_shown: impl Fn(&Desk) -> bool,
) -> Result<()> {
    let own = |record| {
        Record { by: Some(caller.name.clone()), time: Time(now()), notify: Vec::new(), samples: Vec::new(), ..record }
            .stamped(now())
    };
    let records: Vec<_> = records.into_iter().map(own).filter_map(|record| serde_json::to_vec(&record).ok()).collect();
    app.blocking(move |app| Ok(app.running()?.admin.append(ALERTS, &records)?)).await?;
    for _ in (0..250).take_while(|_| !is_shown(&app.desk)) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

#[derive(Serialize, ToSchema)]
struct Firing {
    #[serde(flatten)]
    active: Active,
    /// A silence covers it now.
    silenced: bool,
}

/// The alerts that have fired and not ended, gravest and then newest first.
#[utoipa::path(get, path = "/api/v1/alerts/active", security(("token" = ["viewer"])), responses((status = OK, body = Vec<Firing>)))]
async fn active_alerts(app: State) -> Result<Json<Vec<Firing>>> {
    let mut all: Vec<_> = app
        .running()
        .map(|_| app.desk.active(now()))?
        .into_iter()
        .map(|(active, silenced)| Firing { active, silenced })
        .collect();
    all.sort_by_key(|own| std::cmp::Reverse((own.active.record.severity, own.active.began)));
    Ok(Json(all))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
struct HistorySearch {
    alert: String,
    key: String,
    state: Option<AlertState>,
    /// A time, or a duration before now.
    since: Option<String>,
    /// The last id of the page before.
    before: String,
    /// Up to 1,000. Default: 100.
    limit: Option<u32>,
}

/// Alert records, newest first. They are kept for 90 days.
#[utoipa::path(get, path = "/api/v1/alerts/history", params(HistorySearch), security(("token" = ["viewer"])), responses((status = OK, body = Vec<Record>)))]
async fn alert_history(app: State, Query(search): Query<HistorySearch>) -> Result<Json<Vec<Record>>> {
    let (since, limit) =
        (search.since.map_or(Ok(0), |since| instant("since", &since))?, limit(search.limit, 100, 1000)?);
    let kind = search.state.map_or("", AlertState::name).to_owned();
    entries(
        &app,
        Book::Alerts,
        &Filter { subject: search.alert, detail: search.key, kind, since, before: search.before, limit },
    )
    .await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Acknowledgement {
    alert: String,
    /// Default: all of its keys.
    key: Option<String>,
}

/// Takes an alert on. It sends no more reminders, until it has ended and fires anew.
#[utoipa::path(post, path = "/api/v1/alerts/acknowledge", security(("token" = ["editor"])), responses((status = NO_CONTENT)))]
async fn acknowledge(app: State, Extension(caller): Who, Json(which): Json<Acknowledgement>) -> Result<StatusCode> {
    let chosen = |desk: &Desk| {
        let all = desk.active(now()).into_iter().map(|(active, _)| active);
        all.filter(|own| own.record.alert == which.alert && which.key.as_ref().is_none_or(|key| *key == own.record.key))
            .collect::<Vec<_>>()
    };
    let summary = format!("acknowledged by `{}`", caller.name);
    let taken = |own: Active| Record {
        state: AlertState::Acknowledged,
        summary: summary.clone(),
        held_back: 0,
        reminder: false,
        ..own.record
    };
    let records: Vec<_> = app.running().map(|_| chosen(&app.desk))?.into_iter().map(taken).collect();
    if records.is_empty() {
        return Err(ApiError::missing(format!(
            "active alert `{}`{}",
            which.alert,
            which.key.iter().map(|key| format!(" with the key `{key}`")).collect::<String>()
        )));
    }
    announce(&app, &caller, records, |desk| chosen(desk).iter().all(|own| own.acknowledged_by.is_some())).await?;
    app.audit(&caller, "acknowledge", &format!("alerts/{}", which.alert), which.key.as_deref().unwrap_or_default())
        .await;
    Ok(StatusCode::NO_CONTENT)
}

/// The silences that have not ended.
#[utoipa::path(get, path = "/api/v1/silences", security(("token" = ["viewer"])), responses((status = OK, body = Vec<Silence>)))]
async fn list_silences(app: State) -> Result<Json<Vec<Silence>>> {
    app.running().map(|_| Json(app.desk.silences()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSilence {
    /// The name of an alert, in which `*` is any text.
    alert: String,
    /// Likewise. Default: `*`.
    key: Option<String>,
    /// Such as `2h`, up to a year.
    duration: String,
    /// Default: now.
    from: Option<Time>,
    #[serde(default)]
    reason: String,
}

fn about(silence: &Silence, state: AlertState, summary: String) -> Vec<Record> {
    let (alert, key, since) = (silence.alert.clone(), silence.key.clone(), silence.from);
    vec![Record { alert, key, state, since, summary, silence: Some(silence.clone()), ..Record::default() }]
}

/// Keeps some alerts from notifying anyone for a time.
#[utoipa::path(post, path = "/api/v1/silences", security(("token" = ["editor"])), responses((status = CREATED, body = Silence)))]
async fn add_silence(
    app: State,
    Extension(caller): Who,
    Json(new): Json<NewSilence>,
) -> Result<(StatusCode, Json<Silence>)> {
    let (from, key) = (new.from.unwrap_or(Time(now())), new.key.unwrap_or_else(|| "*".to_owned()));
    let until = Time(from.0 + span("duration", &new.duration)?);
    if let Some((field, _)) =
        [("alert", &new.alert), ("key", &key), ("reason", &new.reason)].into_iter().find(|(_, text)| text.len() > 2000)
    {
        return Err(ApiError::invalid(field, "it has at most 2,000 bytes"));
    } else if new.alert.is_empty() {
        return Err(ApiError::invalid("alert", "name an alert, or all of them with `*`"));
    } else if !(now() + 1..=now() + SILENCE_DAYS_MAX * DAY).contains(&until.0) {
        return Err(ApiError::invalid("duration", "a silence ends after now, and within a year"));
    } else if app.desk.silences().len() >= Silence::MAX {
        return Err(ApiError::conflict(format!("there are {} silences already", Silence::MAX)));
    }
    let silence =
        Silence { id: new_id(now()), alert: new.alert, key, from, until, by: caller.name.clone(), reason: new.reason };
    let summary = format!("silenced by `{}` until {until} {}", caller.name, silence.reason).trim_end().to_owned();
    announce(&app, &caller, about(&silence, AlertState::Silenced, summary.clone()), |desk| {
        desk.silences().contains(&silence)
    })
    .await?;
    app.audit(&caller, "silence", &format!("alerts/{}", silence.alert), format!("key {}: {summary}", silence.key))
        .await;
    Ok((StatusCode::CREATED, Json(silence)))
}

/// Ends a silence now.
#[utoipa::path(delete, path = "/api/v1/silences/{id}", security(("token" = ["editor"])), responses((status = NO_CONTENT)))]
async fn end_silence(app: State, Extension(caller): Who, Path(id): Path<String>) -> Result<StatusCode> {
    let silence = app.running().map(|_| app.desk.silences())?.into_iter().find(|own| own.id == id);
    let silence = silence.ok_or_else(|| ApiError::missing(format!("silence `{id}`")))?;
    let records = about(&silence, AlertState::Unsilenced, format!("`{}` has ended the silence", caller.name));
    announce(&app, &caller, records, |desk| !desk.silences().contains(&silence)).await?;
    app.audit(&caller, "end silence", &format!("alerts/{}", silence.alert), format!("key {}", silence.key)).await;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
struct DeliverySearch {
    /// The id of an alert record.
    record: String,
    contact: String,
    outcome: Option<Outcome>,
    /// A time, or a duration before now.
    since: Option<String>,
    /// The last id of the page before.
    before: String,
    /// Up to 1,000. Default: 100.
    limit: Option<u32>,
}

/// What became of each notification, newest first.
#[utoipa::path(get, path = "/api/v1/deliveries", params(DeliverySearch), security(("token" = ["viewer"])), responses((status = OK, body = Vec<Delivery>)))]
async fn list_deliveries(app: State, Query(search): Query<DeliverySearch>) -> Result<Json<Vec<Delivery>>> {
    let (since, limit) =
        (search.since.map_or(Ok(0), |since| instant("since", &since))?, limit(search.limit, 100, 1000)?);
    let kind = search.outcome.map(|outcome| format!("{outcome:?}").to_lowercase()).unwrap_or_default();
    entries(
        &app,
        Book::Deliveries,
        &Filter { subject: search.record, detail: search.contact, kind, since, before: search.before, limit },
    )
    .await
}

/// Sends a test message to each recipient of a contact group, and says what became of each.
#[utoipa::path(post, path = "/api/v1/contacts/{name}/test", security(("token" = ["editor"])), responses((status = OK, body = Vec<Delivery>)))]
async fn test_contact(app: State, Extension(caller): Who, Path(name): Path<String>) -> Result<Json<Vec<Delivery>>> {
    app.running()?;
    let deliveries = app
        .desk
        .test(&name, &caller.name, now())
        .await
        .ok_or_else(|| ApiError::missing(format!("contact group `{name}`")))?;
    app.audit(&caller, "test", &format!("contacts/{name}"), "").await;
    Ok(Json(deliveries))
}
