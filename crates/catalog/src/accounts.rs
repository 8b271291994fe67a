//! Users, and the secrets that stand for them.

use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::any::AnyRow;
use utoipa::ToSchema;

use crate::{Catalog, Result, plain};

/// Each may do all that those before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Sees only the tenants that list it among their `users`.
    Tenant,
    Viewer,
    Editor,
    Admin,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub role: Role,
    /// A PHC string. Empty for a user who has none yet.
    pub password: String,
    pub created: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PassKind {
    Session,
    Token,
    /// Opens a session, once.
    Link,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pass {
    pub hash: String,
    pub kind: PassKind,
    pub owner: String,
    pub name: String,
    /// The most that it allows. It never allows more than its owner's role.
    pub role: Role,
    pub created: i64,
    pub expires: i64,
    pub used: i64,
}

fn word(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

fn parsed<T: serde::de::DeserializeOwned>(row: &AnyRow, column: &str) -> Result<T> {
    Ok(serde_json::from_value(row.try_get::<String, _>(column)?.into())?)
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&word(self))
    }
}

fn user(row: &AnyRow) -> Result<User> {
    let (name, role) = (row.try_get("name")?, parsed(row, "role")?);
    Ok(User { name, role, password: row.try_get("password")?, created: row.try_get("created")? })
}

fn pass(row: &AnyRow) -> Result<Pass> {
    Ok(Pass {
        hash: row.try_get("hash")?,
        kind: parsed(row, "kind")?,
        owner: row.try_get("owner")?,
        name: row.try_get("name")?,
        role: parsed(row, "role")?,
        created: row.try_get("created")?,
        expires: row.try_get("expires")?,
        used: row.try_get("used")?,
    })
}

impl Catalog {
    pub async fn users(&self) -> Result<Vec<User>> {
        sqlx::query("SELECT * FROM millrace_users ORDER BY name")
            .fetch_all(self.pool().await?)
            .await?
            .iter()
            .map(user)
            .collect()
    }

    pub async fn user(&self, name: &str) -> Result<Option<User>> {
        let query = sqlx::query("SELECT * FROM millrace_users WHERE name = $1").bind(plain(name));
        query.fetch_optional(self.pool().await?).await?.as_ref().map(user).transpose()
    }

    /// A name that is taken is a conflict.
    pub async fn add_user(&self, User { name, role, password, created }: &User) -> Result<()> {
        let query = sqlx::query("INSERT INTO millrace_users VALUES ($1, $2, $3, $4)").bind(name).bind(word(role));
        Ok(query.bind(password).bind(created).execute(self.pool().await?).await.map(drop)?)
    }

    pub async fn set_role(&self, name: &str, role: Role) -> Result<()> {
        let query = sqlx::query("UPDATE millrace_users SET role = $1 WHERE name = $2").bind(word(role)).bind(name);
        Ok(query.execute(self.pool().await?).await.map(drop)?)
    }

    /// Also ends the user's sessions and links, but for the one with the hash `kept`, which counts as opened with it.
    pub async fn set_password(&self, name: &str, password: &str, kept: &str) -> Result<()> {
        let mut change = self.pool().await?.begin().await?;
        sqlx::query("UPDATE millrace_users SET password = $1 WHERE name = $2")
            .bind(password)
            .bind(name)
            .execute(&mut *change)
            .await?;
        let others = "DELETE FROM millrace_passes WHERE owner = $1 AND kind <> 'token' AND hash <> $2";
        sqlx::query(others).bind(name).bind(kept).execute(&mut *change).await?;
        sqlx::query("UPDATE millrace_passes SET name = '' WHERE hash = $1 AND kind = 'session'")
            .bind(kept)
            .execute(&mut *change)
            .await?;
        Ok(change.commit().await?)
    }

    /// With all of that user's passes.
    pub async fn remove_user(&self, name: &str) -> Result<()> {
        let mut change = self.pool().await?.begin().await?;
        sqlx::query("DELETE FROM millrace_users WHERE name = $1").bind(name).execute(&mut *change).await?;
        sqlx::query("DELETE FROM millrace_passes WHERE owner = $1").bind(name).execute(&mut *change).await?;
        Ok(change.commit().await?)
    }

    /// Only the owner's newest `most` of its kind are kept.
    pub async fn add_pass(
        &self,
        Pass { hash, kind, owner, name, role, created, expires, used }: &Pass,
        most: i64,
    ) -> Result<()> {
        let mut change = self.pool().await?.begin().await?;
        let older = "DELETE FROM millrace_passes WHERE owner = $1 AND kind = $2 AND hash NOT IN \
            (SELECT hash FROM millrace_passes WHERE owner = $1 AND kind = $2 ORDER BY created DESC LIMIT $3)";
        sqlx::query(older).bind(owner).bind(word(kind)).bind(most - 1).execute(&mut *change).await?;
        let query = sqlx::query("INSERT INTO millrace_passes VALUES ($1, $2, $3, $4, $5, $6, $7, $8)")
            .bind(hash)
            .bind(word(kind));
        query
            .bind(owner)
            .bind(plain(name))
            .bind(word(role))
            .bind(created)
            .bind(expires)
            .bind(used)
            .execute(&mut *change)
            .await?;
        Ok(change.commit().await?)
    }

    /// A pass that has not expired, with its role cut down to its owner's.
    pub async fn pass(&self, hash: &str, now: i64) -> Result<Option<Pass>> {
        let sql = "SELECT p.*, u.role AS most FROM millrace_passes p JOIN millrace_users u ON u.name = p.owner \
            WHERE hash = $1 AND expires > $2";
        let row = sqlx::query(sql).bind(hash).bind(now).fetch_optional(self.pool().await?).await?;
        row.map(|row| Ok(Pass { role: parsed::<Role>(&row, "most")?.min(parsed(&row, "role")?), ..pass(&row)? }))
            .transpose()
    }

    pub async fn tokens(&self, now: i64) -> Result<Vec<Pass>> {
        let query = sqlx::query("SELECT * FROM millrace_passes WHERE kind = 'token' AND expires > $1 ORDER BY created")
            .bind(now);
        query.fetch_all(self.pool().await?).await?.iter().map(pass).collect()
    }

    pub async fn touch_pass(&self, hash: &str, used: i64, expires: i64) -> Result<()> {
        let query =
            sqlx::query("UPDATE millrace_passes SET used = $1, expires = $2 WHERE hash = $3").bind(used).bind(expires);
        Ok(query.bind(hash).execute(self.pool().await?).await.map(drop)?)
    }

    /// Returns whether it was this call that removed it.
    pub async fn remove_pass(&self, hash: &str) -> Result<bool> {
        let query = sqlx::query("DELETE FROM millrace_passes WHERE hash = $1").bind(hash);
        Ok(query.execute(self.pool().await?).await?.rows_affected() > 0)
    }
}
