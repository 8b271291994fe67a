//! Definitions: a draft, and published versions that are never changed.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::{Catalog, Entry, Error, Location, Result, plain};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub section: String,
    pub name: String,
    /// From 1.
    pub version: i64,
    /// Null for a deletion.
    pub body: Value,
    pub author: String,
    pub at: i64,
    pub note: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Draft {
    pub section: String,
    pub name: String,
    pub body: Value,
    pub author: String,
    pub at: i64,
}

fn version(row: &AnyRow) -> Result<Version> {
    Ok(Version {
        section: row.try_get("section")?,
        name: row.try_get("name")?,
        version: row.try_get("version")?,
        body: serde_json::from_str(&row.try_get::<String, _>("body")?)?,
        author: row.try_get("author")?,
        at: row.try_get("at")?,
        note: row.try_get("note")?,
    })
}

/// The section that holds, by label, what enrolled agents run.
pub const AGENTS: &str = "agents";
const REVISION: &str = "SELECT COUNT(*) FROM millrace_versions";
const DROP_DRAFT: &str = "DELETE FROM millrace_drafts WHERE section = $1 AND name = $2";

impl Catalog {
    async fn latest_where(&self, is_for_agents: bool) -> Result<Vec<Version>> {
        let sql = "SELECT * FROM millrace_versions v WHERE (CASE WHEN section = $1 THEN 1 ELSE 0 END) = $2 AND version = \
            (SELECT MAX(version) FROM millrace_versions WHERE section = v.section AND name = v.name) ORDER BY at, section, name";
        let query = sqlx::query(sql).bind(AGENTS).bind(i64::from(is_for_agents));
        query.fetch_all(self.pool().await?).await?.iter().map(version).collect()
    }

    /// The last version of each definition, deleted ones too, oldest first.
    pub async fn latest(&self) -> Result<Vec<Version>> {
        self.latest_where(false).await
    }

    /// The same for the section [`AGENTS`].
    pub async fn latest_for_agents(&self) -> Result<Vec<Version>> {
        self.latest_where(true).await
    }

    /// A number that rises with each publication.
    pub async fn revision(&self) -> Result<i64> {
        Ok(sqlx::query(REVISION).fetch_one(self.pool().await?).await?.try_get(0)?)
    }

    /// Up to 100, from that one down.
    pub async fn versions(&self, section: &str, name: &str, highest: i64) -> Result<Vec<Version>> {
        let sql = "SELECT * FROM millrace_versions WHERE section = $1 AND name = $2 AND version <= $3 ORDER BY version DESC LIMIT 100";
        let query = sqlx::query(sql).bind(plain(section)).bind(plain(name)).bind(highest);
        query.fetch_all(self.pool().await?).await?.iter().map(version).collect()
    }

    /// Stores all of them with their entries in the audit log, and drops the drafts that they are, or that are their
    /// author's; or does nothing. A number that is taken is a conflict, and so is any publication after `revision`.
    pub async fn publish(&self, versions: &[Version], audit: &[Entry], revision: Option<i64>) -> Result<()> {
        let mut change = self.pool().await?.begin().await?;
        if matches!(self.location(), Location::Postgres(_)) {
            sqlx::raw_sql("SELECT 1 FROM pg_advisory_xact_lock(7422)").execute(&mut *change).await?;
        }
        if revision.is_some() && revision != Some(sqlx::query(REVISION).fetch_one(&mut *change).await?.try_get(0)?) {
            return Err(Error::Conflict);
        }
        for Version { section, name, version, body, author, at, note } in versions {
            let query = sqlx::query("INSERT INTO millrace_versions VALUES ($1, $2, $3, $4, $5, $6, $7)")
                .bind(section)
                .bind(name);
            query
                .bind(version)
                .bind(body.to_string())
                .bind(author)
                .bind(at)
                .bind(plain(note))
                .execute(&mut *change)
                .await?;
            let done = "DELETE FROM millrace_drafts WHERE section = $1 AND name = $2 AND (body = $3 OR author = $4)";
            sqlx::query(done)
                .bind(section)
                .bind(name)
                .bind(body.to_string())
                .bind(author)
                .execute(&mut *change)
                .await?;
        }
        for entry in audit {
            entry.insert(&mut change).await?;
        }
        Ok(change.commit().await?)
    }

    pub async fn drafts(&self) -> Result<Vec<Draft>> {
        let draft = |row: &AnyRow| {
            let body = serde_json::from_str(&row.try_get::<String, _>(2)?)?;
            Ok(Draft {
                section: row.try_get(0)?,
                name: row.try_get(1)?,
                body,
                author: row.try_get(3)?,
                at: row.try_get(4)?,
            })
        };
        sqlx::query("SELECT * FROM millrace_drafts").fetch_all(self.pool().await?).await?.iter().map(draft).collect()
    }

    pub async fn put_draft(&self, Draft { section, name, body, author, at }: &Draft) -> Result<()> {
        let sql = "INSERT INTO millrace_drafts VALUES ($1, $2, $3, $4, $5) \
            ON CONFLICT (section, name) DO UPDATE SET body = excluded.body, author = excluded.author, at = excluded.at";
        sqlx::query(sql)
            .bind(section)
            .bind(name)
            .bind(body.to_string())
            .bind(author)
            .bind(at)
            .execute(self.pool().await?)
            .await?;
        Ok(())
    }

    pub async fn drop_draft(&self, section: &str, name: &str) -> Result<()> {
        Ok(sqlx::query(DROP_DRAFT)
            .bind(plain(section))
            .bind(plain(name))
            .execute(self.pool().await?)
            .await
            .map(drop)?)
    }
}
