//! The `sql` store: a topic's batches as rows of one table in SQLite or PostgreSQL.

use std::io;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_log::{Frame, Mark, Records};
use millrace_topics::{MISSING, PartitionKey, Shelf, without_secrets};
use parking_lot::Mutex;
use sqlx::any::{AnyConnectOptions, AnyRow};
use sqlx::{AnyConnection, Connection, Row};

/// Commits of every topic wait for a call, so after one has failed the next ones fail at once for a while.
const CALL_TIME: Duration = Duration::from_secs(10);
const FRAMES_MAX: i64 = 64;
const READ_BYTES: i64 = 1 << 20;

macro_rules! table {
    ($bytes:literal) => {
        concat!(
            "CREATE TABLE IF NOT EXISTS millrace_batches_1 (incarnation BIGINT NOT NULL, part BIGINT NOT NULL, ",
            "next_offset BIGINT NOT NULL, topic TEXT NOT NULL, first_item BIGINT NOT NULL, items BIGINT NOT NULL, ",
            "records BIGINT NOT NULL, appended BIGINT NOT NULL, base_time BIGINT NOT NULL, max_time BIGINT NOT NULL, ",
            "shared ",
            $bytes,
            " NOT NULL, body ",
            $bytes,
            " NOT NULL, PRIMARY KEY (incarnation, part, next_offset))"
        )
    };
}

const SQLITE: [&str; 4] =
    ["PRAGMA busy_timeout = 5000", "PRAGMA journal_mode = WAL", "PRAGMA synchronous = FULL", table!("BLOB")];
/// Without the lock, two connections that both create the table fail each other.
const POSTGRES: [&str; 2] = [
    "SET synchronous_commit = on",
    concat!("BEGIN; SELECT 1 FROM pg_advisory_xact_lock(7420); ", table!("BYTEA"), "; COMMIT"),
];

struct Database {
    topic: String,
    url: String,
    /// One to write and one to read, so that neither waits for the other.
    lines: [Mutex<Line>; 2],
}

#[derive(Default)]
struct Line {
    connection: Option<AnyConnection>,
    /// Why it last failed, and until when that answer stands.
    failure: Option<(String, Instant)>,
}

pub fn open_shelf(topic: &str, url: &str) -> Arc<dyn Shelf> {
    Arc::new(Database { topic: topic.to_owned(), url: url.to_owned(), lines: Default::default() })
}

impl Database {
    async fn connect(&self, key: PartitionKey) -> sqlx::Result<AnyConnection> {
        sqlx::any::install_default_drivers();
        let (url, set_up) = match self.url.strip_prefix("sqlite:") {
            Some(path) => {
                std::path::Path::new(path).parent().map_or(Ok(()), std::fs::create_dir_all)?;
                let path = path.replace('%', "%25").replace('?', "%3F").replace('#', "%23");
                (format!("sqlite://{path}?mode=rwc"), &SQLITE[..])
            }
            None => (self.url.clone(), &POSTGRES[..]),
        };
        let mut connection = AnyConnection::connect_with(&AnyConnectOptions::from_str(&url)?).await?;
        for statement in set_up {
            sqlx::raw_sql(*statement).execute(&mut connection).await?;
        }
        let foreign = "SELECT CAST(COALESCE(SUM(items), 0) AS BIGINT) FROM millrace_batches_1 WHERE incarnation <> $1 AND topic = $2";
        let foreign: i64 =
            sqlx::query(foreign).bind(key.0 as i64).bind(&*self.topic).fetch_one(&mut connection).await?.try_get(0)?;
        if foreign > 0 {
            tracing::warn!(
                topic = self.topic,
                events = foreign,
                "the database also holds a topic of this name from another data folder, which is left as it is"
            );
        }
        Ok(connection)
    }

    fn call<T>(
        &self,
        line: usize,
        key: PartitionKey,
        work: impl AsyncFn(&mut AnyConnection) -> sqlx::Result<T>,
    ) -> io::Result<T> {
        let (mut line, started) = (self.lines[line].lock(), Instant::now());
        if let Some((why, _)) = line.failure.as_ref().filter(|(_, until)| started < *until) {
            return Err(io::Error::other(why.clone()));
        }
        let attempt = async {
            // The server may have restarted while the connection was idle.
            if let Some(mut connection) = line.connection.take()
                && let Ok(result) = work(&mut connection).await
            {
                return Ok((connection, result));
            }
            let mut connection = self.connect(key).await?;
            work(&mut connection).await.map(|result| (connection, result))
        };
        let attempt = async { attempt.await.map_err(io::Error::other) };
        match millrace_net::runtime()?.block_on(millrace_net::within(CALL_TIME, "answer", attempt)) {
            Ok((connection, result)) => {
                *line = Line { connection: Some(connection), failure: None };
                Ok(result)
            }
            Err(error) => {
                let why = format!("the database {} fails: {error}", without_secrets(&self.url));
                line.failure =
                    Some((why.clone(), Instant::now() + (started.elapsed() * 4).max(Duration::from_millis(500))));
                Err(io::Error::other(why))
            }
        }
    }
}

fn frame(row: &AnyRow) -> sqlx::Result<Frame> {
    let number = |name: &str| row.try_get::<i64, _>(name);
    let (count, bytes) = (number("records")? as u32, row.try_get::<Vec<u8>, _>("body")?.into());
    Ok(Frame {
        at: Mark {
            offset: (number("next_offset")? as u64).saturating_sub(count.into()),
            items: number("first_item")? as u64,
        },
        append_time: number("appended")?,
        records: Records { bytes, count, base_time: number("base_time")?, max_time: number("max_time")? },
        items: number("items")? as u32,
        meta: row.try_get::<Vec<u8>, _>("shared")?.into(),
    })
}

/// A statement about one partition and one offset.
fn about(
    sql: &'static str,
    key: PartitionKey,
    offset: u64,
) -> sqlx::query::Query<'static, sqlx::Any, sqlx::any::AnyArguments> {
    sqlx::query(sql).bind(key.0 as i64).bind(i64::from(key.1)).bind(offset.min(i64::MAX as u64) as i64)
}

impl Shelf for Database {
    fn put(&self, key: PartitionKey, frames: &[Frame], follows: bool) -> io::Result<()> {
        let Some(first) = frames.first() else { return Ok(()) };
        self.call(0, key, async |connection| {
            let mut transaction = connection.begin().await?;
            let uncommitted =
                "DELETE FROM millrace_batches_1 WHERE incarnation = $1 AND part = $2 AND next_offset > $3";
            about(uncommitted, key, first.at.offset).execute(&mut *transaction).await?;
            let before = "SELECT 1 FROM millrace_batches_1 WHERE incarnation = $1 AND part = $2 AND next_offset = $3";
            if follows && about(before, key, first.at.offset).fetch_optional(&mut *transaction).await?.is_none() {
                return Err(sqlx::Error::InvalidArgument(MISSING.to_owned()));
            }
            for frame in frames {
                let Records { bytes, count, base_time, max_time } = &frame.records;
                let insert =
                    "INSERT INTO millrace_batches_1 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)";
                let numbers = [
                    frame.at.items as i64,
                    frame.items.into(),
                    (*count).into(),
                    frame.append_time,
                    *base_time,
                    *max_time,
                ];
                let insert = about(insert, key, frame.end().offset).bind(self.topic.clone());
                let insert = numbers.into_iter().fold(insert, |insert, number| insert.bind(number));
                insert.bind(frame.meta.to_vec()).bind(bytes.to_vec()).execute(&mut *transaction).await?;
            }
            transaction.commit().await
        })
    }

    fn get(&self, key: PartitionKey, offset: u64) -> io::Result<Vec<Frame>> {
        let sizes = "SELECT CAST(LENGTH(body) AS BIGINT) FROM millrace_batches_1 \
            WHERE incarnation = $1 AND part = $2 AND next_offset > $3 ORDER BY next_offset LIMIT $4";
        let rows = "SELECT * FROM millrace_batches_1 \
            WHERE incarnation = $1 AND part = $2 AND next_offset > $3 ORDER BY next_offset LIMIT $4";
        self.call(1, key, async |connection| {
            let (mut count, mut bytes) = (0i64, 0);
            for row in about(sizes, key, offset).bind(FRAMES_MAX).fetch_all(&mut *connection).await? {
                count += i64::from(bytes < READ_BYTES);
                bytes += row.try_get::<i64, _>(0)?;
            }
            about(rows, key, offset).bind(count).fetch_all(connection).await?.iter().map(frame).collect()
        })
    }

    fn drop_before(&self, key: PartitionKey, offset: u64) -> io::Result<()> {
        let old = "DELETE FROM millrace_batches_1 WHERE incarnation = $1 AND part = $2 AND next_offset <= $3";
        self.call(0, key, async |connection| about(old, key, offset).execute(connection).await.map(drop))
    }
}

/// A connection must be dropped where its runtime can be reached.
impl Drop for Database {
    fn drop(&mut self) {
        let _entered = millrace_net::runtime().map(|runtime| runtime.enter());
        self.lines = Default::default();
    }
}
