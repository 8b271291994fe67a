//! Capturing MySQL, MariaDB and PostgreSQL.

mod changes;
mod corners;
mod postgres;
mod servers;
mod snapshots;
mod types;

use std::collections::BTreeMap;
use std::process::Command;

use millrace_testkit::peers::Postgres;
use millrace_testkit::servers::{Make, Mysql, script};
use serde_json::{Map, Value};

pub use self::snapshots::writes;
use crate::site::{Site, json_lines};

pub enum Server {
    Shared(&'static Mysql),
    Own(Mysql),
    Postgres(Postgres),
}

/// A server, with a schema that is the test's alone. `$` stands for that in statements and options.
pub struct Db {
    pub server: Server,
    pub schema: &'static str,
}

pub const MYSQLS: [Make; 3] = [Make::Mysql8, Make::Mysql9, Make::Mariadb];

impl Db {
    pub fn on(server: Server, schema: &'static str) -> Self {
        let db = Self { server, schema };
        db.sql("CREATE SCHEMA $");
        db
    }

    pub fn mysql(make: Make, schema: &'static str) -> Option<Self> {
        Some(Self::on(Server::Shared(Mysql::shared(make)?), schema))
    }

    pub fn postgres() -> Option<Self> {
        let db = Self::on(Server::Postgres(Postgres::new()?), "shop");
        db.sql("CREATE PUBLICATION millrace FOR ALL TABLES WITH (publish_via_partition_root = true)");
        Some(db)
    }

    pub fn all(schema: &'static str) -> impl Iterator<Item = Self> {
        MYSQLS
            .into_iter()
            .filter_map(move |make| Self::mysql(make, schema))
            .chain(std::iter::once_with(Self::postgres).flatten())
    }

    pub fn as_mysql(&self) -> Option<&Mysql> {
        match &self.server {
            Server::Shared(server) => Some(server),
            Server::Own(server) => Some(server),
            Server::Postgres(_) => None,
        }
    }

    /// Its source's type and URL, and its client.
    pub fn reach(&self) -> (&str, String, Command) {
        match (&self.server, self.as_mysql()) {
            (Server::Postgres(server), _) => ("postgres", server.url(), server.client()),
            (_, server) => ("mysql", server.unwrap().url(), server.unwrap().client()),
        }
    }

    #[track_caller]
    pub fn sql(&self, text: &str) -> String {
        script(self.reach().2, &text.replace('$', self.schema)).unwrap()
    }

    /// A query that gives `n` from 1 up.
    pub fn numbers(&self, count: usize) -> String {
        let digits = "(SELECT 0 AS d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)";
        let places = 0..count.ilog10() + 1;
        let sum: String = places.clone().map(|at| format!(" + t{at}.d * {}", 10u32.pow(at))).collect();
        let tables: Vec<_> = places.map(|at| format!("{digits} t{at}")).collect();
        format!("(SELECT 0{sum} AS n FROM {}) numbers WHERE n BETWEEN 1 AND {count}", tables.join(", "))
    }

    /// The source `db`, with these options.
    pub fn source(&self, options: &str) -> String {
        let (kind, url, _) = self.reach();
        format!("sources: {{ db: {{ type: {kind}, url: '{url}', {options} }} }}\n").replace('$', self.schema)
    }

    /// That, and sinks that write all of it to `out` and `ums`.
    pub fn config(&self, options: &str) -> String {
        self.source(options)
            + "sinks: { out: { type: file, from: db, path: out }, ums: { type: file, from: db, path: ums, format: ums } }\n"
    }

    pub fn site(&self, options: &str) -> Site {
        eprintln!("{:?}", self.as_mysql().map(|server| server.make));
        Site::new(&self.config(options))
    }

    /// What replaying some output by its ids gives must be a table's rows, whose key is `id`.
    #[track_caller]
    pub fn assert_replays(&self, output: &str, table: &str) {
        let names = format!(
            "SELECT column_name FROM information_schema.columns WHERE table_schema = '$' AND table_name = '{table}' ORDER BY ordinal_position"
        );
        let (names, rows) = (self.sql(&names), replay(output));
        let cell = |value: &Value| {
            if value.is_null() { "NULL".to_owned() } else { value.as_str().map_or(value.to_string(), str::to_owned) }
        };
        let line = |row: &Map<_, _>| {
            names.lines().map(|name| row.get(name).map_or("?".to_owned(), cell)).collect::<Vec<_>>().join("\t") + "\n"
        };
        crate::site::assert_same(
            &rows.values().map(line).collect::<String>(),
            &self.sql(&format!("SELECT * FROM $.{table} ORDER BY id")),
        );
    }
}

/// A column that an update leaves out keeps its value.
pub fn replay(output: &str) -> BTreeMap<i64, Map<String, Value>> {
    let (changes, mut rows) = (json_lines(output), BTreeMap::<_, Map<_, _>>::new());
    assert!(changes.iter().map(|row| row["_seq"].as_i64().unwrap()).is_sorted_by(|a, b| a < b), "the ids rise");
    for row in changes {
        let (id, fields) = (row["id"].as_i64(), row.as_object().unwrap().clone());
        match row["_op"].as_str().unwrap() {
            "t" => rows.clear(),
            "d" => drop(rows.remove(&id.unwrap())),
            "i" => drop(rows.insert(id.unwrap(), fields)),
            "u" => rows.entry(id.unwrap()).or_default().extend(fields),
            _ => {}
        }
    }
    rows
}

/// Each row's operation, and its columns as JSON.
pub fn changes(output: &str) -> Vec<String> {
    let brief = |mut row: Value| {
        let fields = row.as_object_mut().unwrap();
        let (_, op) = (fields.shift_remove("_seq").unwrap(), fields.shift_remove("_op").unwrap());
        format!("{} {}", op.as_str().unwrap(), row.to_string().replace('"', ""))
    };
    json_lines(output).into_iter().map(brief).collect()
}

/// Each message's type and namespace, without repeats.
pub fn messages(ums: &str) -> Vec<String> {
    let brief = |own: &Value| format!("{} {}", own["protocol"]["type"], own["schema"]["namespace"]).replace('"', "");
    let mut all: Vec<_> = json_lines(ums).iter().map(brief).collect();
    all.dedup();
    all
}
