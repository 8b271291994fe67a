//! A connection to any of the three, which runs statements that are whole in themselves.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_runtime::lookup::Texts;
use millrace_runtime::stage::Failure;
use mysql_async::prelude::Queryable;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{AssertSqlSafe, Connection as _, PgConnection, SqliteConnection};

use super::dialect::Dialect;
use crate::capture::Endpoint;
use crate::{mysql, postgres};

const STATEMENT_TIME: Duration = Duration::from_secs(120);
/// The servers end a connection that is silent for twice as long, so that a paused worker holds no lock.
const IDLE_MAX: Duration = Duration::from_secs(15);
const POSTGRES: &str = "SET standard_conforming_strings = on; SET row_security = on; SET client_min_messages = error; \
    SET idle_in_transaction_session_timeout = '30s'";
const MYSQL: &str =
    "SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO', wait_timeout = 30";
/// MySQL's errors about a value that have no class of their own: cut, not of its type, or against a check.
const ABOUT_A_VALUE: [u16; 3] = [1265, 1366, 3819];

#[derive(Clone)]
pub enum Address {
    Postgres(Arc<Endpoint>),
    Mysql(Arc<Endpoint>),
    Sqlite(PathBuf),
}

/// One of the rows in a statement is at fault, and not the destination.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);

enum Connection {
    Postgres(PgConnection),
    Mysql(mysql_async::Conn),
    Sqlite(SqliteConnection),
}

pub struct Link {
    pub dialect: Dialect,
    connection: Connection,
    statement_max: usize,
    used: Instant,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Postgres(own) | Self::Mysql(own) => write!(f, "the database at {own}"),
            Self::Sqlite(path) => write!(f, "the database {}", path.display()),
        }
    }
}

fn sort(is_about_a_row: bool, why: String) -> Failure {
    if is_about_a_row { Refused(why).into() } else { why.into() }
}

/// By its SQLSTATE: two rows that only the database takes for one, bad data, a constraint, a key too large for its index, or a trigger's refusal.
fn is_about_a_row(state: &str) -> bool {
    ["21000", "22", "23", "54000", "P0001", "45000"].iter().any(|class| state.starts_with(class))
}

fn texts<R: sqlx::Row>(rows: &[R]) -> Vec<Texts>
where
    usize: sqlx::ColumnIndex<R>,
    for<'r> Option<String>: sqlx::Decode<'r, R::Database>,
{
    rows.iter().map(|row| (0..row.len()).map(|at| row.try_get_unchecked(at).unwrap_or_default()).collect()).collect()
}

impl Connection {
    async fn ask(&mut self, statement: String) -> Result<Vec<Texts>, Failure> {
        let code =
            |error: &sqlx::Error| error.as_database_error().and_then(|own| own.code()).unwrap_or_default().into_owned();
        match self {
            Self::Postgres(own) => {
                let rows = sqlx::raw_sql(AssertSqlSafe(statement)).fetch_all(own).await;
                Ok(texts(&rows.map_err(|error| sort(is_about_a_row(&code(&error)), postgres::cause(&error)))?))
            }
            Self::Sqlite(own) => {
                let rows = sqlx::raw_sql(AssertSqlSafe(statement)).fetch_all(own).await;
                // Too large, against a constraint, or of the wrong type.
                let is_value = |error| code(error).parse::<u32>().is_ok_and(|code| (18..=20).contains(&(code & 255)));
                Ok(texts(rows.as_ref().map_err(|error| sort(is_value(error), postgres::cause(error)))?))
            }
            Self::Mysql(own) => {
                let rows = own.query::<mysql_async::Row, _>(statement).await.map_err(|error| {
                    let is_value = |own: &mysql_async::ServerError| {
                        is_about_a_row(&own.state) || ABOUT_A_VALUE.contains(&own.code)
                    };
                    sort(matches!(&error, mysql_async::Error::Server(own) if is_value(own)), mysql::cause(&error))
                })?;
                let text = |value| mysql_async::from_value_opt(value).unwrap_or_default();
                Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect())
            }
        }
    }
}

impl Link {
    pub fn open(address: &Address) -> Result<Self, Failure> {
        let open = async {
            Ok::<_, Failure>(match address {
                Address::Postgres(own) => (Connection::Postgres(postgres::connect(own).await?), Dialect::Postgres),
                Address::Mysql(own) => (Connection::Mysql(mysql::connect(own).await?), Dialect::Mysql),
                Address::Sqlite(path) => {
                    let options = SqliteConnectOptions::new().filename(path).create_if_missing(true);
                    let options = options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full);
                    let cannot = |why: String| format!("cannot open {address}: {why}");
                    path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(|error| cannot(error.to_string()))?;
                    let opened = SqliteConnection::connect_with(&options).await;
                    (Connection::Sqlite(opened.map_err(|error| cannot(postgres::cause(&error)))?), Dialect::Sqlite)
                }
            })
        };
        let (connection, dialect) = millrace_net::runtime()?.block_on(open)?;
        let mut link = Self { dialect, connection, statement_max: 1_000_000_000, used: Instant::now() };
        match address {
            Address::Postgres(_) => link.run(POSTGRES)?,
            Address::Mysql(own) => {
                link.run(MYSQL)?;
                link.run(format!("USE {}", dialect.quote(&own.database))).map_err(|why| format!("{address}: {why}"))?;
                for [version, packet] in link.ask("SELECT @@version, @@max_allowed_packet")? {
                    link.dialect = if version.contains("MariaDB") { Dialect::Mariadb } else { dialect };
                    link.statement_max = packet.parse::<usize>()?.saturating_sub(1024);
                }
            }
            Address::Sqlite(_) => {}
        }
        Ok(link)
    }

    pub fn is_stale(&self) -> bool {
        self.used.elapsed() > IDLE_MAX
    }

    /// The rows of a query, with each value as text. Null is empty.
    pub fn ask<const N: usize>(&mut self, statement: impl Into<String>) -> Result<Vec<[String; N]>, Failure> {
        let whole = |row: Texts| Vec::from_iter(row.into_iter().map(Option::unwrap_or_default)).try_into().ok();
        Ok(self.select(statement.into())?.into_iter().filter_map(whole).collect())
    }

    pub fn select(&mut self, statement: String) -> Result<Vec<Texts>, Failure> {
        if statement.len() > self.statement_max {
            let why =
                format!("its statement has {} bytes, and the server takes {}", statement.len(), self.statement_max);
            return Err(Refused(why).into());
        }
        let asked = async { tokio::time::timeout(STATEMENT_TIME, self.connection.ask(statement)).await };
        let rows = millrace_net::runtime()?.block_on(asked).map_err(|_| format!("no answer within {STATEMENT_TIME:?}"));
        self.used = Instant::now();
        rows?
    }

    pub fn run(&mut self, statement: impl Into<String>) -> Result<(), Failure> {
        self.ask::<0>(statement).map(drop)
    }

    /// Runs `head`, some items between commas, and `tail`, in as many statements as their size calls for.
    pub fn run_for_all(
        &mut self,
        head: &str,
        items: impl IntoIterator<Item = String>,
        tail: &str,
    ) -> Result<(), Failure> {
        let (mut items, full) = (items.into_iter().peekable(), (self.statement_max / 2).min(1 << 20));
        while let Some(first) = items.next() {
            let mut statement = format!("{head} {first}");
            while let Some(item) = items.next_if(|item| statement.len() + item.len() < full) {
                statement.extend([",", &item]);
            }
            self.run(statement + " " + tail)?;
        }
        Ok(())
    }

    /// After an error that is not [`Refused`], the link is of no more use.
    pub fn transact<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Failure>) -> Result<T, Failure> {
        self.run(if self.dialect == Dialect::Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" })?;
        let result = work(self).and_then(|result| self.run("COMMIT").map(|()| result));
        if result.as_ref().is_err_and(|failure| failure.is::<Refused>()) {
            // SQLite may have rolled back by itself.
            self.run("ROLLBACK").or_else(|why| if self.dialect == Dialect::Sqlite { Ok(()) } else { Err(why) })?;
        }
        result
    }
}
