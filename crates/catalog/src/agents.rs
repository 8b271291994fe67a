//! Enrolled agents, and the tokens that they enrol with.

use sqlx::Row;
use sqlx::any::AnyRow;

use crate::{Catalog, Result, plain};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Enrolment {
    pub hash: String,
    pub name: String,
    pub author: String,
    pub created: i64,
    pub expires: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Agent {
    pub name: String,
    pub hash: String,
    pub enrolled: i64,
    /// 0 until its first report.
    pub heard: i64,
    pub address: String,
    /// JSON.
    pub report: String,
}

fn enrolment(row: &AnyRow) -> Result<Enrolment> {
    let (hash, name, author) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
    Ok(Enrolment { hash, name, author, created: row.try_get(3)?, expires: row.try_get(4)? })
}

fn agent(row: &AnyRow) -> Result<Agent> {
    let (name, hash, enrolled) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
    Ok(Agent { name, hash, enrolled, heard: row.try_get(3)?, address: row.try_get(4)?, report: row.try_get(5)? })
}

impl Catalog {
    /// Those that have not expired, oldest first.
    pub async fn enrolments(&self, now: i64) -> Result<Vec<Enrolment>> {
        let query = sqlx::query("SELECT * FROM millrace_enrolments WHERE expires > $1 ORDER BY created").bind(now);
        query.fetch_all(self.pool().await?).await?.iter().map(enrolment).collect()
    }

    pub async fn add_enrolment(&self, Enrolment { hash, name, author, created, expires }: &Enrolment) -> Result<()> {
        let query =
            sqlx::query("INSERT INTO millrace_enrolments VALUES ($1, $2, $3, $4, $5)").bind(hash).bind(plain(name));
        Ok(query.bind(author).bind(created).bind(expires).execute(self.pool().await?).await.map(drop)?)
    }

    pub async fn remove_enrolment(&self, hash: &str) -> Result<()> {
        let query = sqlx::query("DELETE FROM millrace_enrolments WHERE hash = $1").bind(hash);
        Ok(query.execute(self.pool().await?).await.map(drop)?)
    }

    pub async fn agents(&self) -> Result<Vec<Agent>> {
        sqlx::query("SELECT * FROM millrace_agents ORDER BY name")
            .fetch_all(self.pool().await?)
            .await?
            .iter()
            .map(agent)
            .collect()
    }

    /// How many there are, not counting one of this name.
    pub async fn other_agents(&self, name: &str) -> Result<i64> {
        let query = sqlx::query("SELECT COUNT(*) FROM millrace_agents WHERE name <> $1").bind(name);
        Ok(query.fetch_one(self.pool().await?).await?.try_get(0)?)
    }

    /// It takes the place of one of its name that was last heard before `silent_since`. Returns whether it was added.
    pub async fn add_agent(&self, agent: &Agent, silent_since: i64) -> Result<bool> {
        let sql = "INSERT INTO millrace_agents VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (name) DO UPDATE SET \
            hash = excluded.hash, enrolled = excluded.enrolled, address = excluded.address WHERE millrace_agents.heard < $7";
        let Agent { name, hash, enrolled, heard, address, report } = agent;
        let query = sqlx::query(sql).bind(name).bind(hash).bind(enrolled).bind(heard).bind(address).bind(report);
        Ok(query.bind(silent_since).execute(self.pool().await?).await?.rows_affected() > 0)
    }

    /// Stores a report. Returns whether there is an agent of that name and hash.
    pub async fn hear_agent(&self, Agent { name, hash, heard, address, report, .. }: &Agent) -> Result<bool> {
        let sql = "UPDATE millrace_agents SET heard = $1, address = $2, report = $3 WHERE name = $4 AND hash = $5";
        let query = sqlx::query(sql).bind(heard).bind(address).bind(report).bind(plain(name)).bind(hash);
        Ok(query.execute(self.pool().await?).await?.rows_affected() > 0)
    }

    /// Those that have reported and were last heard before this, each with when that was.
    pub async fn silent_agents(&self, before: i64) -> Result<Vec<(String, i64)>> {
        let query = sqlx::query("SELECT name, heard FROM millrace_agents WHERE heard > 0 AND heard < $1").bind(before);
        query.fetch_all(self.pool().await?).await?.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    /// Returns whether there was one.
    pub async fn remove_agent(&self, name: &str) -> Result<bool> {
        let query = sqlx::query("DELETE FROM millrace_agents WHERE name = $1").bind(plain(name));
        Ok(query.execute(self.pool().await?).await?.rows_affected() > 0)
    }
}
