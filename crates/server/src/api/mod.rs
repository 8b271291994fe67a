//! The routes. The OpenAPI document is made from their handlers.

pub mod agents;
mod alerts;
mod backtest;
mod captures;
mod cluster;
mod definitions;
mod labels;
mod metrics;
mod preview;
mod query;
mod replays;
mod session;
mod status;
mod suggest;
mod tables;
mod tenants;
mod topics;
mod transfer;
mod users;

use std::sync::Arc;
use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::auth::{Access, Caller, Peer, guard};
use crate::error::ApiError;

const BODY_BYTES_MAX: usize = 4 << 20;
/// For the routes that anyone can call.
const OPEN_BODY_BYTES_MAX: usize = 16 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(60);
const POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'";

type State = axum::extract::State<Arc<App>>;
type Who = Extension<Caller>;
type Routes = OpenApiRouter<Arc<App>>;

#[derive(OpenApi)]
#[openapi(
    info(title = "Millrace", description = "Each route's `security` names the least role that may call it."),
    components(schemas(ApiError, millrace_alerts::State, millrace_alerts::Outcome, topics::Page))
)]
struct Document;

/// This document.
#[utoipa::path(get, path = "/api/v1/openapi.json", security(()), responses((status = OK, body = Object)))]
async fn openapi() -> Json<Value> {
    Json(document())
}

fn routes() -> Routes {
    let parts = [
        session::routes(),
        users::routes(),
        definitions::routes(),
        transfer::routes(),
        status::routes(),
        metrics::routes(),
        topics::routes(),
        tables::routes(),
        preview::routes(),
        suggest::routes(),
        alerts::routes(),
        backtest::routes(),
        cluster::routes(),
        agents::routes(),
        labels::routes(),
        captures::routes(),
        tenants::routes(),
        query::routes(),
        replays::routes(),
    ];
    parts.into_iter().fold(Routes::with_openapi(Document::openapi()).routes(routes!(openapi)), Routes::merge)
}

/// The OpenAPI document.
pub fn document() -> Value {
    let mut document = json!(routes().into_openapi());
    document["info"] = json!({ "title": "Millrace", "description": document["info"]["description"], "version": env!("CARGO_PKG_VERSION") });
    document["components"]["securitySchemes"] = json!({
        "token": { "type": "http", "scheme": "bearer" },
        "session": {
            "type": "apiKey", "in": "cookie", "name": "millrace_7420",
            "description": "The cookie is named after the port. A change also needs the header `X-CSRF-Token`.",
        },
    });
    let failure = json!({ "description": "It failed.", "content": { "application/json": { "schema": { "$ref": "#/components/schemas/ApiError" } } } });
    let items = document["paths"].as_object_mut().into_iter().flat_map(|paths| paths.values_mut());
    for operation in items.filter_map(Value::as_object_mut).flat_map(|item| item.values_mut()) {
        operation["responses"]["default"] = failure.clone();
        if let Some(roles) = operation["security"][0].get("token").cloned() {
            operation["security"] = json!([{ "token": roles }, { "session": roles }]);
        }
    }
    document
}

/// Gives every answer its headers, and every failure the same form.
async fn finish(request: Request, next: Next) -> Response {
    let late = |_| {
        ApiError::new(StatusCode::REQUEST_TIMEOUT, format!("the request took longer than {REQUEST_TIME:?}"))
            .into_response()
    };
    let time = if matches!(request.extensions().get(), Some(Peer::Local)) { Duration::MAX } else { REQUEST_TIME };
    let mut response = tokio::time::timeout(time, next.run(request)).await.unwrap_or_else(late);
    let (status, is_json) = (
        response.status(),
        response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json"),
    );
    if status == StatusCode::PAYLOAD_TOO_LARGE && !is_json {
        response = ApiError::new(
            status,
            "the body is too large: the limit is 4 MiB, 256 KiB for an agent's report, and 16 KiB to sign in",
        )
        .into_response();
    } else if status.is_client_error() && !is_json {
        let text = to_bytes(response.into_body(), BODY_BYTES_MAX).await.unwrap_or_default();
        response =
            ApiError::new(status, millrace_alerts::shorten(&String::from_utf8_lossy(&text), 1000)).into_response();
    }
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in
        headers.into_iter().chain((status == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer")))
    {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

pub fn router(app: Arc<App>) -> Router {
    let guarded = Router::from(routes())
        .route_layer(from_fn_with_state((app.clone(), Arc::new(Access::new(&document()))), guard));
    guarded
        .fallback(crate::console::serve)
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .layer(from_fn(finish))
        .with_state(app)
}

/// A length of time from a request.
fn span(field: &str, text: &str) -> Result<millrace_model::Millis, ApiError> {
    text.parse().map(millrace_model::options::Span::millis).map_err(|why| ApiError::invalid(field, why))
}

/// An instant, or a length of time before now.
fn instant(field: &str, text: &str) -> Result<millrace_model::Millis, ApiError> {
    let wrong = |_| {
        ApiError::invalid(
            field,
            format!("`{text}` is neither a time such as 2026-01-31T10:00:00Z nor a duration such as `7d`"),
        )
    };
    text.parse()
        .or_else(|_| format!("{text}T00:00:00Z").parse())
        .map(jiff::Timestamp::as_millisecond)
        .or_else(|_| span(field, text).map(|ago| crate::now() - ago))
        .map_err(wrong)
}

/// How many items a request wants.
fn limit(asked: Option<u32>, usual: u32, most: u32) -> Result<u32, ApiError> {
    Some(asked.unwrap_or(usual))
        .filter(|limit| (1..=most).contains(limit))
        .ok_or_else(|| ApiError::invalid("limit", format!("it is from 1 to {most}")))
}
