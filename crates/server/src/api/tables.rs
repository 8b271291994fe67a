//! Tables as they run: their versions, and their counts over time.

use axum::Json;
use axum::extract::{Path, Query};
use millrace_alerts::Time;
use millrace_catalog::Count;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Routes, State, instant};
use crate::error::{ApiError, Result};
use crate::now;

/// So many of the busiest hosts get a series each.
const SERIES_MAX: usize = 8;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_tables)).routes(routes!(table_counts))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Column {
    name: String,
    r#type: String,
}

impl From<&millrace_model::Column> for Column {
    fn from(column: &millrace_model::Column) -> Self {
        Self { name: column.name.clone(), r#type: column.kind.name().to_owned() }
    }
}

/// It rises whenever the columns change.
#[derive(Serialize, ToSchema)]
struct TableVersion {
    version: i64,
    columns: Vec<Column>,
    since: Time,
}

#[derive(Serialize, ToSchema)]
struct Table {
    name: String,
    /// In UMS.
    namespace: String,
    /// Newest first.
    versions: Vec<TableVersion>,
}

/// The running tables.
#[utoipa::path(get, path = "/api/v1/tables", security(("token" = ["viewer"])), responses((status = OK, body = Vec<Table>)))]
async fn list_tables(app: State) -> Result<Json<Vec<Table>>> {
    let (meter, catalog) = (&app.running()?.live.meter, app.catalog()?);
    app.bookkeeper.lock().await.flush(meter, catalog).await.ok();
    let (layouts, report) =
        (catalog.layouts().await?, app.blocking(|app| Ok(app.running()?.admin.store().report()?)).await?);
    let running = app
        .running()?
        .schemas()
        .into_iter()
        .filter(|(name, _)| report.topic_or_holder(name).is_some_and(|topic| !topic.removed));
    let table = |(name, (version, schema)): (String, (u32, std::sync::Arc<millrace_model::TableSchema>))| {
        let own = layouts.iter().filter(|layout| layout.table == name && layout.version <= version.into());
        let versions = own.map(|own| TableVersion {
            version: own.version,
            columns: serde_json::from_str(&own.columns).unwrap_or_default(),
            since: Time(own.at),
        });
        Table { versions: versions.collect(), namespace: schema.namespace.to_string(), name }
    };
    Ok(Json(running.map(table).collect()))
}

#[derive(Serialize, ToSchema)]
struct Point {
    /// The start of its step. In a total, that of the last step with anything in it.
    time: Time,
    rows: i64,
    errors: i64,
    /// Lines of its topic that no table took.
    unknown: i64,
    /// From a row's own time to when it was made, in milliseconds.
    delay_mean: i64,
    delay_max: i64,
}

impl From<Count> for Point {
    fn from(Count { at, rows, errors, unknown, delay_sum, delay_max, .. }: Count) -> Self {
        Self { time: Time(at), rows, errors, unknown, delay_mean: (delay_sum / rows.max(1) as f64) as i64, delay_max }
    }
}

#[derive(Serialize, ToSchema)]
struct HostCounts {
    host: String,
    total: Point,
    /// Only for the eight busiest, or the one that was asked for.
    points: Vec<Point>,
}

#[derive(Serialize, ToSchema)]
struct TableCounts {
    /// In milliseconds. Steps in which nothing happened are left out.
    step: i64,
    /// Of all hosts together.
    points: Vec<Point>,
    /// Busiest first.
    hosts: Vec<HostCounts>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Period {
    /// A time, or a duration before now. Counts are kept for 7 days. Default: `1h`.
    since: Option<String>,
    host: Option<String>,
}

/// A table's rows, errors, unknown lines and delay over time, by host.
#[utoipa::path(get, path = "/api/v1/tables/{name}/counts", params(Period), security(("token" = ["viewer"])), responses((status = OK, body = TableCounts)))]
async fn table_counts(app: State, Path(name): Path<String>, Query(period): Query<Period>) -> Result<Json<TableCounts>> {
    let (meter, catalog, now) = (&app.running()?.live.meter, app.catalog()?, now());
    app.bookkeeper.lock().await.flush(meter, catalog).await.ok();
    let since = instant("since", period.since.as_deref().unwrap_or("1h"))?.clamp(0, now);
    let ((step, points), mut hosts) = (catalog.series(&name, None, since, now).await?, Vec::new());
    if points.is_empty() && !app.running()?.schemas().contains_key(&name) {
        return Err(ApiError::missing(format!("table `{name}`")));
    }
    for total in catalog
        .hosts(&name, since, now)
        .await?
        .into_iter()
        .filter(|own| period.host.as_ref().is_none_or(|host| *host == own.host))
    {
        let points = if hosts.len() < SERIES_MAX {
            catalog.series(&name, Some(&total.host), since, now).await?.1
        } else {
            Vec::new()
        };
        hosts.push(HostCounts {
            host: total.host.clone(),
            total: total.into(),
            points: points.into_iter().map(Point::from).collect(),
        });
    }
    Ok(Json(TableCounts { step, points: points.into_iter().map(Point::from).collect(), hosts }))
}
