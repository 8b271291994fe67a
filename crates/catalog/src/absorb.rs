//! Taking over all that another catalog holds, when a single node joins a cluster.

use sqlx::any::{AnyRow, AnyTypeInfoKind};
use sqlx::{AssertSqlSafe, Column, Row};

use crate::{Catalog, Error, Result};

/// Each with the columns of its key.
const TABLES: [(&str, &str); 9] = [
    ("versions", "section, name, version"),
    ("drafts", "section, name"),
    ("users", "name"),
    // A pass must not come to stand for another person of the same name, so `absorb` looks at the users first.
    ("passes", "hash"),
    ("entries", "book, id"),
    ("layouts", "name, version"),
    ("counts", "name, step, at, host"),
    ("enrolments", "hash"),
    ("agents", "name"),
];
const PAGE: usize = 500;

async fn insert(table: &str, rows: &[AnyRow], connection: &mut sqlx::AnyConnection) -> Result<()> {
    let width = rows.first().map_or(0, Row::len);
    let tuple = |row: usize| (1..=width).map(|at| format!("${}", row * width + at)).collect::<Vec<_>>().join(", ");
    let tuples = (0..rows.len()).map(tuple).collect::<Vec<_>>().join("), (");
    let mut query =
        sqlx::query(AssertSqlSafe(format!("INSERT INTO millrace_{table} VALUES ({tuples}) ON CONFLICT DO NOTHING")));
    for (row, column) in rows.iter().flat_map(|row| row.columns().iter().map(move |column| (row, column))) {
        query = match column.type_info().kind() {
            AnyTypeInfoKind::Text => query.bind(row.try_get::<String, _>(column.ordinal())?),
            AnyTypeInfoKind::Double | AnyTypeInfoKind::Real => query.bind(row.try_get::<f64, _>(column.ordinal())?),
            _ => query.bind(row.try_get::<i64, _>(column.ordinal())?),
        };
    }
    Ok(query.execute(connection).await.map(drop)?)
}

impl Catalog {
    /// What both have, and not alike.
    async fn clashes(&self, other: &Self) -> Result<Vec<String>> {
        let (mut clashes, users) = (Vec::new(), self.users().await?);
        for theirs in other.latest().await?.into_iter().chain(other.latest_for_agents().await?) {
            let ours = self.versions(&theirs.section, &theirs.name, theirs.version).await?;
            clashes.extend(
                ours.first().filter(|ours| **ours != theirs).map(|_| format!("{}/{}", theirs.section, theirs.name)),
            );
        }
        for theirs in other.users().await? {
            let is_another = |ours: &crate::User| {
                ours.name == theirs.name && !ours.password.is_empty() && ours.created != theirs.created
            };
            clashes.extend(users.iter().any(is_another).then(|| format!("users/{}", theirs.name)));
        }
        Ok(clashes)
    }

    /// Adds all of another catalog, or nothing. Doing it again changes nothing.
    pub async fn absorb(&self, other: &Self) -> Result<()> {
        if let clashes @ [_, ..] = &self.clashes(other).await?[..] {
            return Err(Error::Clash(clashes.join(", ")));
        }
        let mut change = self.pool().await?.begin().await?;
        // A new cluster makes a first admin, who has no password until someone follows its link.
        for user in other.users().await? {
            for sql in [
                "DELETE FROM millrace_passes WHERE owner IN (SELECT name FROM millrace_users WHERE name = $1 AND password = '')",
                "DELETE FROM millrace_users WHERE name = $1 AND password = ''",
            ] {
                sqlx::query(sql).bind(&user.name).execute(&mut *change).await?;
            }
        }
        for (table, key) in TABLES {
            for offset in (0..).step_by(PAGE) {
                let sql = format!("SELECT * FROM millrace_{table} ORDER BY {key} LIMIT {PAGE} OFFSET {offset}");
                match &sqlx::query(AssertSqlSafe(sql)).fetch_all(other.pool().await?).await?[..] {
                    [] => break,
                    rows => insert(table, rows, &mut change).await?,
                }
            }
        }
        Ok(change.commit().await?)
    }
}
