//! Fetching rows by key from PostgreSQL, MySQL and Redis, for flows.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_codecs::{lossy, write_value};
use millrace_model::options::Invalid;
use millrace_model::{Column, Row};
use millrace_runtime::lookup::{Lookup, LookupPlan, Remote, Texts};
use millrace_runtime::stage::Failure;
use redis::IntoConnectionInfo;

use crate::capture::{Endpoint, EndpointOptions};
use crate::sinks::link::{Address, Link, Refused};

const KEYS_AT_ONCE: usize = 1000;
/// Of the rows in one answer. A flow refuses a key that has far fewer.
const ROWS_MAX: usize = 100_000;
const REDIS_TIME: Duration = Duration::from_secs(10);

pub fn plan_lookup(remote: Remote, base: &Path) -> Result<Arc<dyn LookupPlan>, Invalid> {
    let Remote { url, password, tls, table, columns } = remote;
    let scheme = url.split(':').next().unwrap_or_default().to_owned();
    let options = EndpointOptions { url, password, tls };
    let address = match &*scheme {
        "postgres" | "postgresql" => Address::Postgres(Endpoint::new(options, [&scheme; 2], 5432, base)?.into()),
        "mysql" | "mariadb" => Address::Mysql(Endpoint::new(options, [&scheme; 2], 3306, base)?.into()),
        "redis" => return Redis::plan(options, table, columns),
        _ => return Err(Invalid::new("the URL starts with `postgres://`, `mysql://` or `redis://`").within("url")),
    };
    match &address {
        _ if table.is_empty() => Err(Invalid::new("`table` is missing")),
        Address::Postgres(own) | Address::Mysql(own) if own.database.is_empty() => {
            Err(Invalid::new("the URL names no database").help("end it with `/NAME`").within("url"))
        }
        _ => Ok(Arc::new(Table { address, table, columns })),
    }
}

#[derive(Clone)]
struct Table {
    address: Address,
    table: String,
    columns: Vec<Column>,
}

impl LookupPlan for Table {
    fn open(&self) -> Box<dyn Lookup> {
        Box::new(Asking(self.clone(), None))
    }
}

struct Asking(Table, Option<Link>);

impl Lookup for Asking {
    fn find(&mut self, by: &[usize], keys: &[Row]) -> Result<Vec<Texts>, Failure> {
        let Self(Table { address, table, columns }, slot) = self;
        let mut link = slot.take().filter(|link| !link.is_stale()).map_or_else(|| Link::open(address), Ok)?;
        let (dialect, mut found) = (link.dialect, Vec::new());
        let names =
            |chosen: &[usize]| Vec::from_iter(chosen.iter().map(|at| dialect.quote(&columns[*at].name))).join(", ");
        let quoted = Vec::from_iter(table.split('.').map(|part| dialect.quote(part))).join(".");
        let head =
            format!("SELECT {} FROM {quoted} WHERE ({}) IN", names(&Vec::from_iter(0..columns.len())), names(by));
        // A key that the database cannot hold is in no row.
        let tuple = |key: &Row| {
            let literal = |at| {
                let mut text = String::new();
                dialect.push(key.get(at), &mut text).ok().map(|()| text)
            };
            Some(format!("({})", (0..key.len()).map(literal).collect::<Option<Vec<_>>>()?.join(", ")))
        };
        let tuples: Vec<_> = keys.iter().filter_map(tuple).collect();
        let mut open: Vec<_> = tuples.chunks(KEYS_AT_ONCE).collect();
        while let Some(some) = open.pop() {
            match link.select(format!("{head} ({}) LIMIT {}", some.join(", "), ROWS_MAX + 1)) {
                Ok(rows) if rows.len() > ROWS_MAX && some.len() > 1 => open.extend(some.chunks(some.len().div_ceil(2))),
                Ok(rows) => found.extend(rows),
                Err(failure) if failure.is::<Refused>() => {
                    open.extend(some.chunks(some.len().div_ceil(2)).filter(|_| some.len() > 1))
                }
                Err(failure) => return Err(format!("cannot read `{table}` in {address}: {failure}").into()),
            }
        }
        *slot = Some(link);
        Ok(found)
    }
}

/// Its first column is the key. The others are the fields of a hash, or one called `value` is a string.
#[derive(Clone)]
struct Redis {
    client: redis::Client,
    prefix: String,
    columns: Vec<Column>,
}

impl Redis {
    fn plan(options: EndpointOptions, prefix: String, columns: Vec<Column>) -> Result<Arc<dyn LookupPlan>, Invalid> {
        if options.tls.is_some() {
            return Err(Invalid::new("Redis is reached without TLS").within("tls"));
        } else if columns.len() < 2 {
            return Err(
                Invalid::new("give the key, and then a hash's fields, or `value` for a string").within("columns")
            );
        }
        let wrong = |_| Invalid::new("write `redis://HOST:6379`, or `redis://USER@HOST:6379/DATABASE`").within("url");
        let mut info = options.url.into_connection_info().map_err(wrong)?;
        if let Some(password) = options.password {
            let settings = info.redis_settings().clone().set_password(password);
            info = info.set_redis_settings(settings);
        }
        Ok(Arc::new(Self { client: redis::Client::open(info).map_err(wrong)?, prefix, columns }))
    }

    fn connect(&self) -> redis::RedisResult<redis::Connection> {
        let connection = self.client.get_connection_with_timeout(REDIS_TIME)?;
        connection.set_read_timeout(Some(REDIS_TIME)).and(connection.set_write_timeout(Some(REDIS_TIME)))?;
        Ok(connection)
    }

    fn fetch(&self, connection: &mut redis::Connection, keys: &[String]) -> redis::RedisResult<Vec<Texts>> {
        let (mut pipe, fields) = (redis::pipe(), Vec::from_iter(self.columns[1..].iter().map(|own| &*own.name)));
        for key in keys.iter().map(|key| format!("{}{key}", self.prefix)) {
            match fields[..] {
                ["value"] => pipe.cmd("MGET").arg(key),
                _ => pipe.cmd("HMGET").arg(key).arg(&fields),
            };
        }
        let answers: Vec<Vec<Option<Vec<u8>>>> = pipe.query(connection)?;
        let found = keys.iter().zip(answers).filter(|(_, values)| values.iter().any(Option::is_some));
        let text = |value: Option<Vec<u8>>| value.map(|bytes| lossy(&bytes).into_owned());
        Ok(found
            .map(|(key, values)| [Some(key.clone())].into_iter().chain(values.into_iter().map(text)).collect())
            .collect())
    }
}

impl LookupPlan for Redis {
    fn open(&self) -> Box<dyn Lookup> {
        Box::new(Getting(self.clone(), None))
    }

    fn refuses(&self, by: &[usize]) -> Option<String> {
        (by != [0]).then(|| format!("Redis is asked by key, so the join must compare just `{}`", self.columns[0].name))
    }
}

struct Getting(Redis, Option<redis::Connection>);

impl Lookup for Getting {
    fn find(&mut self, _: &[usize], keys: &[Row]) -> Result<Vec<Texts>, Failure> {
        let text = |key: &Row| {
            let mut bytes = Vec::new();
            write_value(&mut bytes, key.get(0));
            lossy(&bytes).into_owned()
        };
        let explain = |error| format!("cannot read Redis at {}: {error}", self.0.client.get_connection_info().addr());
        let (mut connection, mut found) =
            (self.1.take().map_or_else(|| self.0.connect(), Ok).map_err(explain)?, Vec::new());
        for some in keys.chunks(KEYS_AT_ONCE) {
            found.extend(self.0.fetch(&mut connection, &Vec::from_iter(some.iter().map(text))).map_err(explain)?);
        }
        self.1 = Some(connection);
        Ok(found)
    }
}
