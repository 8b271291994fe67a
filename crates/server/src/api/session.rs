//! Signing in and out.

use axum::extract::{DefaultBodyLimit, Query};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Json};
use millrace_catalog::{PassKind, Role};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{OPEN_BODY_BYTES_MAX, Routes, State, Who};
use crate::app::App;
use crate::auth::{BY_LINK, Caller, Peer, SESSION_IDLE, csrf_token, hash, password};
use crate::error::{ApiError, Result};
use crate::now;

pub fn routes() -> Routes {
    let routes = Routes::new().routes(routes!(get_session, sign_in, sign_out)).routes(routes!(follow_link));
    routes.routes(routes!(change_password)).layer(DefaultBodyLimit::max(OPEN_BODY_BYTES_MAX))
}

#[derive(Serialize, ToSchema)]
struct Session {
    user: String,
    role: Role,
    /// With a cookie, each change needs this in the header `X-CSRF-Token`.
    csrf_token: Option<String>,
    /// A link has opened it, so a password can be set without the old one.
    by_link: bool,
}

impl From<&Caller> for Session {
    fn from(caller: &Caller) -> Self {
        let (csrf_token, by_link) = (
            caller.session().map(|own| csrf_token(&own.hash)),
            caller.session().is_some_and(|own| own.name == BY_LINK),
        );
        Self { user: caller.name.clone(), role: caller.role, csrf_token, by_link }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Login {
    user: String,
    password: String,
}

/// The user's role, if the password is right. The error is ready to send.
async fn prove(
    app: &App,
    caller: &Caller,
    given: String,
    status: StatusCode,
) -> std::result::Result<Role, Box<Response>> {
    let failed = |error: ApiError| Box::new(error.into_response());
    app.throttle.attempt(&caller.name, &caller.from, now()).map_err(|wait| {
        let seconds = (wait + 999) / 1000;
        let error =
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, format!("too many wrong passwords; try again in {seconds} s"));
        Box::new(([(header::RETRY_AFTER, seconds.to_string())], error).into_response())
    })?;
    let user = app.catalog().map_err(failed)?.user(&caller.name).await.map_err(|error| failed(error.into()))?;
    let is_right = password::verify(given, user.as_ref().map(|user| user.password.clone()).unwrap_or_default())
        .await
        .map_err(failed)?;
    match user {
        Some(user) if is_right => {
            app.throttle.succeeded(&caller.name, &caller.from);
            return Ok(user.role);
        }
        // What was typed for a name that does not exist may be a password.
        Some(_) => app.audit(caller, "wrong password", &format!("users/{}", caller.name), "").await,
        None => app.audit(&Caller { name: "(unknown)".to_owned(), ..caller.clone() }, "wrong password", "", "").await,
    }
    Err(failed(ApiError::new(status, "the name or the password is wrong")))
}

/// Who is calling.
#[utoipa::path(get, path = "/api/v1/session", security(("token" = ["tenant"])), responses((status = OK, body = Session)))]
async fn get_session(Extension(caller): Who) -> Json<Session> {
    Json(Session::from(&caller))
}

/// Signs in with a password, and sets the session's cookie.
#[utoipa::path(post, path = "/api/v1/session", security(()), responses((status = OK, body = Session)))]
async fn sign_in(
    app: State,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Json(login): Json<Login>,
) -> Result<Response> {
    if headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin") {
        return Err(ApiError::forbidden("another site cannot sign anyone in"));
    }
    let caller = Caller::claiming(&login.user, peer);
    let role = match prove(&app, &caller, login.password, StatusCode::UNAUTHORIZED).await {
        Ok(role) => role,
        Err(refusal) => return Ok(*refusal),
    };
    let (secret, pass) = app.issue(PassKind::Session, &caller.name, "", Role::Admin, SESSION_IDLE).await?;
    app.audit(&caller, "sign in", &format!("users/{}", caller.name), "").await;
    Ok((app.cookie(&secret), Json(Session::from(&Caller { role, pass: Some(pass), ..caller }))).into_response())
}

/// Ends the session.
#[utoipa::path(delete, path = "/api/v1/session", security(("token" = ["tenant"])), responses((status = NO_CONTENT)))]
async fn sign_out(app: State, Extension(caller): Who) -> Result<Response> {
    let session = caller
        .session()
        .ok_or_else(|| ApiError::conflict("this is no session; a token is revoked under `/api/v1/tokens`"))?;
    app.catalog()?.remove_pass(&session.hash).await?;
    Ok((StatusCode::NO_CONTENT, app.cookie("")).into_response())
}

#[derive(Deserialize, IntoParams)]
struct Link {
    code: String,
}

/// Follows a one-time link: sets the session's cookie, and leads to the console.
#[utoipa::path(get, path = "/api/v1/sign-in", params(Link), security(()), responses((status = SEE_OTHER)))]
async fn follow_link(
    app: State,
    method: Method,
    Extension(peer): Extension<Peer>,
    Query(link): Query<Link>,
) -> Result<Response> {
    let catalog = app.catalog()?;
    match catalog.pass(&hash(&link.code), now()).await?.filter(|pass| pass.kind == PassKind::Link) {
        Some(_) if method == Method::HEAD => Ok(StatusCode::NO_CONTENT.into_response()),
        Some(pass) if catalog.remove_pass(&pass.hash).await? => {
            let (secret, _) = app.issue(PassKind::Session, &pass.owner, BY_LINK, Role::Admin, SESSION_IDLE).await?;
            app.audit(&Caller::claiming(&pass.owner, peer), "sign in", &format!("users/{}", pass.owner), "by a link")
                .await;
            Ok((app.cookie(&secret), Redirect::to("/")).into_response())
        }
        _ => Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "this link has been used or has expired; `millrace user link NAME` makes another",
        )),
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewPassword {
    /// Not needed in a session that a link has opened.
    #[serde(default)]
    current: String,
    password: String,
}

/// Changes the caller's own password, and ends their other sessions.
#[utoipa::path(put, path = "/api/v1/session/password", security(("token" = ["tenant"])), responses((status = NO_CONTENT)))]
async fn change_password(app: State, Extension(caller): Who, Json(change): Json<NewPassword>) -> Result<Response> {
    let session =
        caller.session().ok_or_else(|| ApiError::conflict("a password is changed in a session, or by an admin"))?;
    if session.name != BY_LINK
        && let Err(refusal) = prove(&app, &caller, change.current, StatusCode::UNPROCESSABLE_ENTITY).await
    {
        return Ok(*refusal);
    }
    app.catalog()?.set_password(&caller.name, &password::hash(change.password).await?, &session.hash).await?;
    app.audit(&caller, "set password", &format!("users/{}", caller.name), "").await;
    Ok(StatusCode::NO_CONTENT.into_response())
}
