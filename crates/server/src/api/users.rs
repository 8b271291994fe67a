//! Users, their tokens, and the audit log.

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_alerts::Time;
use millrace_catalog::{Book, Catalog, Filter, Pass, PassKind, Role};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Routes, State, Who, instant, limit, span};
use crate::app::Deed;
use crate::auth::{Caller, password};
use crate::error::{ApiError, Result};
use crate::now;

const USERS_MAX: usize = 1000;
const TOKENS_MAX: usize = 100;
const ID_LEN: usize = 16;

pub fn routes() -> Routes {
    let users = Routes::new()
        .routes(routes!(list_users, add_user))
        .routes(routes!(change_user, remove_user))
        .routes(routes!(make_link));
    users.routes(routes!(list_tokens, add_token)).routes(routes!(revoke_token)).routes(routes!(audit_log))
}

#[derive(Serialize, ToSchema)]
struct User {
    name: String,
    role: Role,
    has_password: bool,
    created: Time,
}

impl From<millrace_catalog::User> for User {
    fn from(user: millrace_catalog::User) -> Self {
        Self { has_password: !user.password.is_empty(), name: user.name, role: user.role, created: Time(user.created) }
    }
}

async fn find(catalog: &Catalog, name: &str) -> Result<millrace_catalog::User> {
    catalog.user(name).await?.ok_or_else(|| ApiError::missing(format!("user `{name}`")))
}

async fn keep_an_admin(catalog: &Catalog, leaving: &millrace_catalog::User) -> Result<()> {
    let stays = leaving.role != Role::Admin
        || catalog.users().await?.iter().any(|user| user.role == Role::Admin && user.name != leaving.name);
    stays.then_some(()).ok_or_else(|| ApiError::conflict(format!("`{}` is the last admin", leaving.name)))
}

/// The users.
#[utoipa::path(get, path = "/api/v1/users", security(("token" = ["admin"])), responses((status = OK, body = Vec<User>)))]
async fn list_users(app: State) -> Result<Json<Vec<User>>> {
    Ok(Json(app.catalog()?.users().await?.into_iter().map(User::from).collect()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewUser {
    name: String,
    role: Role,
    /// Without one, the user signs in by a link.
    password: Option<String>,
}

/// Adds a user.
#[utoipa::path(post, path = "/api/v1/users", security(("token" = ["admin"])), responses((status = CREATED, body = User)))]
async fn add_user(app: State, Extension(caller): Who, Json(new): Json<NewUser>) -> Result<(StatusCode, Json<User>)> {
    let is_allowed = |c: char| c.is_alphanumeric() || "_-.@+".contains(c);
    if !(1..=100).contains(&new.name.len()) || !new.name.chars().all(is_allowed) || new.name.starts_with('.') {
        return Err(ApiError::invalid(
            "name",
            "a name has up to 100 letters, digits and `_-.@+`, and does not start with a dot",
        ));
    }
    let (catalog, _turn) = (app.catalog()?, app.accounts.lock().await);
    let users = catalog.users().await?;
    if users.len() >= USERS_MAX || users.iter().any(|user| user.name == new.name) {
        let why = if users.len() >= USERS_MAX {
            format!("there are {USERS_MAX} users")
        } else {
            format!("there is a user `{}`", new.name)
        };
        return Err(ApiError::conflict(why + " already"));
    }
    let password = match new.password {
        Some(password) => password::hash(password).await?,
        None => String::new(),
    };
    let user = millrace_catalog::User { name: new.name, role: new.role, password, created: now() };
    catalog.add_user(&user).await?;
    app.audit(&caller, "add user", &format!("users/{}", user.name), user.role).await;
    Ok((StatusCode::CREATED, Json(user.into())))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct UserChange {
    role: Option<Role>,
    /// Setting one ends the user's sessions.
    password: Option<String>,
}

/// Changes a user's role or password.
#[utoipa::path(patch, path = "/api/v1/users/{name}", security(("token" = ["admin"])), responses((status = OK, body = User)))]
async fn change_user(
    app: State,
    Extension(caller): Who,
    Path(name): Path<String>,
    Json(change): Json<UserChange>,
) -> Result<Json<User>> {
    let (catalog, _turn, target) = (app.catalog()?, app.accounts.lock().await, format!("users/{name}"));
    let user = find(catalog, &name).await?;
    if change.role.is_some_and(|role| role != Role::Admin) {
        keep_an_admin(catalog, &user).await?;
    }
    if let Some(password) = change.password {
        catalog
            .set_password(&name, &password::hash(password).await?, caller.session().map_or("", |own| &own.hash))
            .await?;
        app.audit(&caller, "set password", &target, "").await;
    }
    if let Some(role) = change.role {
        catalog.set_role(&name, role).await?;
        app.audit(&caller, "set role", &target, role).await;
    }
    Ok(Json(find(catalog, &name).await?.into()))
}

/// Removes a user, with their sessions and tokens.
#[utoipa::path(delete, path = "/api/v1/users/{name}", security(("token" = ["admin"])), responses((status = NO_CONTENT)))]
async fn remove_user(app: State, Extension(caller): Who, Path(name): Path<String>) -> Result<StatusCode> {
    let (catalog, _turn) = (app.catalog()?, app.accounts.lock().await);
    keep_an_admin(catalog, &find(catalog, &name).await?).await?;
    catalog.remove_user(&name).await?;
    app.audit(&caller, "remove user", &format!("users/{name}"), "").await;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
struct SignInLink {
    url: String,
}

/// Makes a link that signs a user in once, within a day, and lets them set a password.
#[utoipa::path(post, path = "/api/v1/users/{name}/link", security(("token" = ["admin"])), responses((status = OK, body = SignInLink)))]
async fn make_link(app: State, Extension(caller): Who, Path(name): Path<String>) -> Result<Json<SignInLink>> {
    let url = app.link(&find(app.catalog()?, &name).await?.name).await?;
    app.audit(&caller, "make link", &format!("users/{name}"), "").await;
    Ok(Json(SignInLink { url }))
}

#[derive(Serialize, ToSchema)]
struct Token {
    id: String,
    user: String,
    name: String,
    /// It never allows more than its user's role.
    role: Role,
    created: Time,
    expires: Option<Time>,
    /// To five minutes.
    used: Option<Time>,
    /// Given only once, when the token is made.
    secret: Option<String>,
}

impl From<Pass> for Token {
    fn from(Pass { hash, owner: user, name, role, created, expires, used, .. }: Pass) -> Self {
        let (expires, used) = ((expires < i64::MAX).then_some(Time(expires)), (used > 0).then_some(Time(used)));
        Self {
            id: hash.chars().take(ID_LEN).collect(),
            user,
            name,
            role,
            created: Time(created),
            expires,
            used,
            secret: None,
        }
    }
}

/// A token is for one job, so only an admin's may manage tokens.
async fn tokens_of(catalog: &Catalog, caller: &Caller) -> Result<Vec<Pass>> {
    let mut tokens = catalog.tokens(now()).await?;
    let is_own = |token: &Pass| {
        token.owner == caller.name
            && (caller.session().is_some() || caller.pass.as_ref().is_some_and(|own| own.hash == token.hash))
    };
    tokens.retain(|token| caller.role == Role::Admin || is_own(token));
    Ok(tokens)
}

/// The caller's tokens; for an admin, everyone's.
#[utoipa::path(get, path = "/api/v1/tokens", security(("token" = ["tenant"])), responses((status = OK, body = Vec<Token>)))]
async fn list_tokens(app: State, Extension(caller): Who) -> Result<Json<Vec<Token>>> {
    Ok(Json(tokens_of(app.catalog()?, &caller).await?.into_iter().map(Token::from).collect()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewToken {
    /// What it is for.
    name: String,
    /// Default: its user's.
    role: Option<Role>,
    /// Such as `90d`. Default: never.
    expires_in: Option<String>,
    /// Only an admin may name someone else.
    user: Option<String>,
}

/// Makes an API token. That takes a session, or an admin.
#[utoipa::path(post, path = "/api/v1/tokens", security(("token" = ["tenant"])), responses((status = CREATED, body = Token)))]
async fn add_token(app: State, Extension(caller): Who, Json(new): Json<NewToken>) -> Result<(StatusCode, Json<Token>)> {
    let (catalog, name) = (app.catalog()?, new.user.unwrap_or_else(|| caller.name.clone()));
    if caller.role != Role::Admin && (caller.session().is_none() || name != caller.name) {
        return Err(ApiError::forbidden("only an admin may make a token with a token, or for someone else"));
    }
    let (_turn, user) = (app.accounts.lock().await, find(catalog, &name).await?);
    let role = Some(new.role.unwrap_or(user.role)).filter(|role| *role <= user.role);
    let role = role.ok_or_else(|| ApiError::invalid("role", format!("`{name}` is only {}", user.role)))?;
    let life = new.expires_in.map(|text| span("expires_in", &text)).transpose()?;
    if !(1..=200).contains(&new.name.len()) {
        return Err(ApiError::invalid("name", "a token's name has from 1 to 200 bytes"));
    } else if catalog.tokens(now()).await?.iter().filter(|token| token.owner == name).count() >= TOKENS_MAX - 1 {
        return Err(ApiError::conflict(format!("`{name}` has too many tokens; revoke some")));
    }
    let (secret, pass) = app.issue(PassKind::Token, &name, &new.name, role, life.unwrap_or(i64::MAX)).await?;
    let token = Token { secret: Some(secret), ..pass.into() };
    app.audit(
        &caller,
        "make token",
        &format!("tokens/{}", token.id),
        format!("`{}` for `{name}`, as {role}", token.name),
    )
    .await;
    Ok((StatusCode::CREATED, Json(token)))
}

/// Revokes a token.
#[utoipa::path(delete, path = "/api/v1/tokens/{id}", security(("token" = ["tenant"])), responses((status = NO_CONTENT)))]
async fn revoke_token(app: State, Extension(caller): Who, Path(id): Path<String>) -> Result<StatusCode> {
    let token =
        tokens_of(app.catalog()?, &caller).await?.into_iter().find(|token| token.hash.get(..ID_LEN) == Some(&id));
    let token = token.ok_or_else(|| ApiError::missing(format!("token `{id}`")))?;
    app.catalog()?.remove_pass(&token.hash).await?;
    app.audit(&caller, "revoke token", &format!("tokens/{id}"), format!("`{}` of `{}`", token.name, token.owner)).await;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
struct Search {
    /// Such as `alerts/errors`.
    target: String,
    user: String,
    action: String,
    /// A time, or a duration before now.
    since: Option<String>,
    /// The last id of the page before.
    before: String,
    /// Up to 1,000. Default: 100.
    limit: Option<u32>,
}

/// Who has done what, newest first.
#[utoipa::path(get, path = "/api/v1/audit", params(Search), security(("token" = ["admin"])), responses((status = OK, body = Vec<Deed>)))]
async fn audit_log(app: State, Query(search): Query<Search>) -> Result<Json<Vec<Deed>>> {
    let (since, limit) =
        (search.since.map_or(Ok(0), |since| instant("since", &since))?, limit(search.limit, 100, 1000)?);
    let filter = Filter {
        subject: search.target,
        detail: search.user,
        kind: search.action,
        since,
        before: search.before,
        limit,
    };
    super::alerts::entries(&app, Book::Audit, &filter).await
}
