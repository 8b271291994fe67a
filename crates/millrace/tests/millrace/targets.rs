//! The sinks that write tables to databases.

use std::time::Duration;

use millrace_testkit::peers::tool;
use millrace_testkit::servers::{ClickHouse, Make, OpenSearch, script};
use serde_json::json;

use crate::capture::{Db, MYSQLS, Server, writes};
use crate::site::{Site, assert_same, json_lines};

/// A database to write to. Without a server it is SQLite, in the file `db`.
struct Target(Option<Db>);

impl Target {
    fn all(schema: &'static str) -> impl Iterator<Item = Self> {
        let postgres = std::iter::once_with(Self::postgres).flatten();
        let mysqls = MYSQLS.into_iter().skip(1).filter_map(move |make| Db::mysql(make, schema)).map(|db| {
            db.sql("GRANT ALL ON $.* TO app");
            Self(Some(db))
        });
        tool("sqlite3").map(|_| Self(None)).into_iter().chain(postgres).chain(mysqls)
    }

    fn postgres() -> Option<Self> {
        Some(Self(Some(Db::on(Server::Postgres(millrace_testkit::peers::Postgres::new()?), "unused"))))
    }

    /// A sink's first options.
    fn sink(&self) -> String {
        let options = match self.0.as_ref().map(|db| (db, db.reach())) {
            Some((db, ("mysql", url, _))) => format!("type: mysql, url: '{url}/{}'", db.schema),
            Some((_, (_, url, _))) => format!("type: postgres, url: '{url}'"),
            None => "type: sqlite, path: db".to_owned(),
        };
        eprintln!("{options}");
        options
    }

    #[track_caller]
    fn sql(&self, site: &Site, text: &str) -> String {
        let mut sqlite = std::process::Command::new("sqlite3");
        sqlite.args(["-bail", "-separator", "\t", "-nullvalue", "NULL", "-cmd", ".timeout 9000"]).arg(site.path("db"));
        match &self.0 {
            Some(db) if db.as_mysql().is_some() => db.sql(&format!("USE $; SET NAMES utf8mb4; {text}")),
            Some(db) => db.sql(&format!("SET DateStyle = ISO; SET TimeZone = UTC; {text}")),
            None => script(sqlite, text).unwrap(),
        }
    }
}

const LOG: &str = "sources: { app: { type: tail, paths: logs/* } }
tables: { t: { from: app, steps: [{ pattern: '{n} {word}' }, { save_as: [{ column: n, type: long }, word] }] } }\n";

#[test]
fn kills_neither_lose_nor_repeat_an_appended_row_or_a_refused_one() {
    for target in Target::all("appended") {
        let (site, mut rng) =
            (Site::new(&format!("{LOG}sinks: {{ s: {{ {}, from: t }} }}", target.sink())), fastrand::Rng::with_seed(1));
        target.sql(&site, "CREATE TABLE t (n BIGINT CHECK (n % 5000 <> 4999))");
        let mut next = 0;
        for _ in 0..12 {
            let _daemon = site.start();
            for _ in 0..rng.usize(1..8) {
                site.append("logs/a", String::from_iter((next..next + 1000).map(|n| format!("{n} word\n"))));
                next += 1000;
                std::thread::sleep(Duration::from_millis(rng.u64(..80)));
            }
        }
        site.run("run -c m.yaml --once");
        let expected = String::from_iter((0..next).filter(|n| n % 5000 != 4999).map(|n| format!("{n}\tword\n")));
        assert_same(&target.sql(&site, "SELECT * FROM t ORDER BY n"), &expected);
        assert_eq!(site.dead_letters().stdout.matches("refuses it").count(), next / 5000);

        site.run("topic seek t sink:s earliest -c m.yaml").expect(0);
        site.run("run -c m.yaml --once");
        assert_eq!(target.sql(&site, "SELECT count(*) FROM t"), format!("{}\n", 2 * (next - next / 5000)));
    }
}

#[test]
fn each_type_arrives_and_text_stays_text() {
    let columns = ["long", "double", "decimal", "boolean", "date", "datetime", "json", "string"];
    let saved = columns.map(|kind| json!({ "column": format!("a {kind}"), "type": kind }));
    let text = "'); DROP TABLE t; -- \\' \"?\" $1 :a 雪 😀";
    for target in Target::all("typed") {
        let site = Site::new(&format!(
            "sources: {{ app: {{ type: tail, paths: logs/* }} }}\nsinks: {{ s: {{ {}, from: t, system_columns: true }} }}
tables: {{ t: {{ from: app, steps: [{{ json: {{}} }}, {{ save_as: {} }}] }} }}",
            target.sink(),
            json!(saved)
        ));
        let row = json!({
            "a long": i64::MIN, "a double": 0.25, "a decimal": "12345678901234567890.5", "a boolean": true, "a date": "2026-03-14",
            "a datetime": "2026-03-14T09:26:53.000001Z", "a json": [1], "a string": text,
        });
        site.write("logs/a", format!("{row}\n{{}}\n"));
        site.once();
        let found = target.sql(&site, "SELECT * FROM t ORDER BY _seq").replace("\\\\", "\\");
        let (cells, last) = (Vec::from_iter(found.split('\t')), found.lines().last().unwrap());
        let starts =
            ["-9223372036854775808", "0.25", "12345678901234567890.5", "", "2026-03-14", "2026-03-14", "[1]", text];
        assert!(cells.iter().zip(starts).all(|(cell, start)| cell.starts_with(start)), "{found}");
        assert!(
            ["1", "t"].contains(&cells[3])
                && cells[5].contains(":26:53.000001")
                && last.starts_with(&"NULL\t".repeat(8)),
            "{found}"
        );
    }
}

/// Debezium's message of a change. Its row is an id, and a large value or `None` for one that is unchanged.
fn change(op: &str, id: u32, n: usize, big: Option<usize>) -> String {
    let big = big.map_or("__debezium_unavailable_value".to_owned(), |own| format!("big {own}"));
    let (row, side) = (json!({ "id": id, "n": n, "big": big }), if op == "d" { "before" } else { "after" });
    format!("{}\n", json!({ "op": op, side: row, "source": { "db": "shop", "table": "t", "ts_ms": 1 } }))
}

#[test]
fn c6_a_merge_keeps_unchanged_values_and_rows_that_come_again_in_any_order_change_nothing() {
    for target in Target::all("merged") {
        let config =
 format!(
                "sources: {{ app: {{ type: tail, paths: logs/* }} }}\nchanges: {{ c: {{ from: app, format: debezium, keys: {{ shop.t: id }} }} }}
sinks: {{ hard: {{ {0}, from: c }}, soft: {{ {0}, from: c, table: '%{{schema}}_%{{table}}', deletes: soft }} }}",
target.sink());
        let (site, mut rng, mut model) =
            (Site::new(&config), fastrand::Rng::with_seed(2), std::collections::BTreeMap::new());
        for n in 0..1200 {
            let id = rng.u32(..60);
            let line = match (model.get(&id).copied(), rng.u8(..4)) {
                _ if n == 500 => {
                    (model.clear(), json!({ "op": "t", "source": { "db": "shop", "table": "t" } }).to_string() + "\n").1
                }
                (None, _) => (model.insert(id, (n, n)), change("c", id, n, Some(n))).1,
                (Some(_), 0) => (model.remove(&id), change("d", id, n, None)).1,
                (Some(_), 1) => (model.insert(id, (n, n)), change("u", id, n, Some(n))).1,
                (Some((_, big)), _) => (model.insert(id, (n, big)), change("u", id, n, None)).1,
            };
            site.append("logs/a", line);
            if n % 150 == 149 {
                site.once();
            }
        }
        let expected = String::from_iter(model.iter().map(|(id, (n, big))| format!("{id}\t{n}\tbig {big}\n")));
        let rows = |from: &str| target.sql(&site, &format!("SELECT id, n, big FROM {from} ORDER BY id"));
        assert_eq!([rows("t"), rows("shop_t WHERE ums_active_ = 1")], [&*expected; 2]);
        assert!(rows("shop_t").lines().count() > model.len());
        deliver_again(&site, "c", &["hard", "soft"], || {
            assert_eq!([rows("t"), rows("shop_t WHERE ums_active_ = 1")], [&*expected; 2])
        });
    }
}

/// Runs the sinks again from several places in their topic, picked at random, and kills them on their way.
fn deliver_again(site: &Site, topic: &str, sinks: &[&str], check: impl Fn()) {
    let mut rng = fastrand::Rng::with_seed(4);
    let lines = site.status();
    let end =
        lines.iter().find(|line| line["topic"] == topic && line["kind"] == "topic").unwrap()["partitions"][0]["end"]
            .as_u64()
            .unwrap();
    for place in [rng.u64(..end), 0, rng.u64(..end), rng.u64(..end), 0] {
        sinks
            .iter()
            .for_each(|sink| _ = site.run(&format!("topic seek {topic} sink:{sink} {place} -c m.yaml")).expect(0));
        let daemon = site.start();
        std::thread::sleep(Duration::from_millis(rng.u64(..100)));
        drop(daemon);
        check();
    }
    site.once();
    check();
}

#[test]
fn mysql_through_a_masked_flow_to_postgresql_ends_equal_under_writes_new_columns_and_kills() {
    let (Some(db), Some(target)) = (Db::mysql(Make::Mysql9, "copied"), Target::postgres()) else { return };
    db.sql(&format!(
        "CREATE TABLE $.t (id INT PRIMARY KEY, n INT, v TEXT); INSERT INTO $.t SELECT n, n, 'old' FROM {}",
        db.numbers(9999)
    ));
    db.sql("CREATE TABLE $.plain (a INT, b DATE); SET sql_mode = ''; INSERT INTO $.plain VALUES (1, NULL), (NULL, '2026-03-14'), (3, '0000-00-00')");
    let source = db.source("tables: $.*, snapshot: changes, snapshot_chunk: 500");
    let flow = "flows: { t: { sql: SELECT * FROM copied.t, mask: { v: md5 } } }";
    let (site, mut rng) = (
        Site::new(&format!("{source}{flow}\nsinks: {{ s: {{ {}, from: [t, copied.plain] }} }}", target.sink())),
        fastrand::Rng::with_seed(3),
    );
    for round in 0..5 {
        let (statements, daemon) = (writes(&db, &mut rng, round), site.start());
        std::thread::scope(|scope| {
            scope.spawn(|| db.sql(&statements));
            std::thread::sleep(Duration::from_millis(rng.u64(300..1200)));
            drop(daemon);
        });
    }
    db.sql("UPDATE $.plain SET a = 2 WHERE a IS NULL; DELETE FROM $.plain WHERE a = 1");
    site.once();
    // MySQL 9.6 has no function for MD5.
    let hashed = "CASE v WHEN 'old' THEN '149603e6c03516362a8da23f624db945' WHEN 'new' THEN '22af645d1859cb5ca6da0c484f1f37ea' END";
    let check = || {
        let expected = db.sql(&format!("SELECT id, n, {hashed}, c4 FROM $.t ORDER BY id"));
        assert_same(&target.sql(&site, "SELECT id, n, v, c4 FROM t ORDER BY id"), &expected);
        assert_eq!(target.sql(&site, "SELECT a, b FROM plain ORDER BY a"), "2\t2026-03-14\n3\tNULL\n");
    };
    check();
    assert!(site.note("sink:s", "with a zero") > 0);
    deliver_again(&site, "t", &["s"], check);

    // Each row once more, in any order: in messages of a hundred, since the sink commits each.
    let mut rows = json_lines(&site.run("topic tail t --from earliest --format ums -c m.yaml").expect(0).stdout);
    rows.retain(|message| message["protocol"]["type"].as_str().unwrap().ends_with("_data"));
    rng.shuffle(&mut rows);
    rows.sort_by_cached_key(|message| message["schema"].to_string());
    let message = |some: &[serde_json::Value]| {
        let payload = Vec::from_iter(some.iter().map(|own| &own["payload"][0]));
        json!({ "protocol": some[0]["protocol"], "schema": some[0]["schema"], "payload": payload }).to_string()
    };
    let versions = rows.chunk_by(|a, b| a["schema"] == b["schema"]);
    let mut messages = Vec::from_iter(versions.flat_map(|own| own.chunks(100)).map(message));
    rng.shuffle(&mut messages);
    let again = format!("again: {{ {}, from: again, table: t, key: id }}, s:", target.sink());
    site.write(
        "m.yaml",
        site.read("m.yaml").replace("{ s:", &format!("{{ {again}")) + "\ntopics: { again: { rows: true } }",
    );
    site.pipe("topic produce again --format ums -c m.yaml", messages.join("\n")).expect(0);
    site.once();
    assert_eq!(
        (site.stage("sink:again")["done"].as_u64(), rows.len() > 9999),
        (Some(rows.len() as u64), true),
        "{}",
        site.dead_letters().stdout
    );
    check();
}

#[test]
fn s2_a_table_that_does_not_fit_stops_the_sink_and_costs_no_row() {
    for target in Target::all("unfit") {
        let config = |options: &str| format!("{LOG}sinks: {{ s: {{ {}, from: t, {options} }} }}", target.sink());
        let site = Site::new("");
        site.write("logs/a", "1 a\n1 b\n- c\n");
        target.sql(&site, "CREATE TABLE needy (n BIGINT, more INT NOT NULL); CREATE TABLE keyless (n BIGINT)");
        let old = target.0.as_ref().and_then(Db::as_mysql).map(|_| ("table: old", "has no transactions"));
        old.iter().for_each(|_| drop(target.sql(&site, "CREATE TABLE old (n BIGINT) ENGINE = MyISAM")));
        for (options, said) in [
            ("create: false", "which `create: false` leaves to you"),
            ("table: needy", "needs a value for `more`"),
            ("table: keyless, key: n", "has no unique key on"),
            ("mode: merge", "has no key to merge by"),
            ("key: m", "has no column `m`"),
        ]
        .into_iter()
        .chain(old)
        {
            site.write("m.yaml", config(options));
            let _daemon = site.start();
            site.wait_for_message(said, 1);
        }
        site.write("m.yaml", config("key: n"));
        site.run("run -c m.yaml --once");
        assert_eq!(target.sql(&site, "SELECT n, word FROM t"), "1\tb\n");
        site.dead_letters().says(&["is null"]);
    }
}

#[test]
fn tables_of_one_name_are_kept_apart_and_an_appended_change_names_what_it_leaves_unchanged() {
    let (target, Some(_)) = (Target(None), tool("sqlite3")) else { return };
    let config = |options: &str| {
        format!(
            "sources: {{ app: {{ type: tail, paths: logs/* }} }}\nchanges: {{ c: {{ from: app, format: debezium, keys: {{ '*.t': id }} }} }}
sinks: {{ s: {{ type: sqlite, path: db, from: c, mode: append, {options} }} }}"
        )
    };
    let site = Site::new(&config(""));
    site.write(
        "logs/a",
        change("c", 1, 1, Some(1)) + &change("u", 1, 2, None) + &change("c", 1, 1, Some(1)).replace("shop", "other"),
    );
    for _ in 0..2 {
        let _daemon = site.start();
        site.wait_for_message("would be one table", 1);
    }
    site.write("m.yaml", config("table: '%{schema}_%{table}'"));
    site.once();
    assert_eq!(target.sql(&site, "SELECT n, _op, _unchanged FROM t; SELECT n FROM other_t"), "1\ti\t\n2\tu\tbig\n1\n");
}

#[test]
fn check_says_what_is_wrong_with_a_database_sink() {
    for (options, said) in [
        ("type: sqlite, path: db, from: app", "holds raw events"),
        ("type: sqlite, path: db, from: t, table: 'a-%Y'", "its only escapes"),
        ("type: sqlite, path: db, from: t, mode: append, key: n", "is for `mode: merge`"),
        ("type: mysql, url: 'mysql://u@h', from: t", "names no database"),
    ] {
        Site::new(&format!("{LOG}sinks: {{ s: {{ {options} }} }}")).run("check m.yaml").expect(2).says(&[said]);
    }
}

/// Writes random changes of whole rows, with a truncate among them, and runs them. Returns the table that they make.
fn change_whole_rows(sinks: &str) -> (Site, String) {
    let changes = "changes: { c: { from: app, format: debezium, keys: { shop.t: id } } }";
    let site = Site::new(&format!("sources: {{ app: {{ type: tail, paths: logs/* }} }}\n{changes}\nsinks: {sinks}"));
    let (mut rng, mut model) = (fastrand::Rng::with_seed(5), std::collections::BTreeMap::new());
    site.write("logs/a", change("d", 999, 0, Some(0)));
    for n in 0..600 {
        let id = rng.u32(..60);
        let line = match (model.contains_key(&id), rng.u8(..3)) {
            _ if n == 300 => {
                (model.clear(), json!({ "op": "t", "source": { "db": "shop", "table": "t" } }).to_string() + "\n").1
            }
            (true, 0) => (model.remove(&id), change("d", id, n, Some(n))).1,
            (is_there, _) => (model.insert(id, n), change(if is_there { "u" } else { "c" }, id, n, Some(n))).1,
        };
        site.append("logs/a", line.replace("\"n\"", if n < 500 { "\"n\"" } else { "\"new\":1,\"n\"" }));
        if n % 200 == 199 {
            site.once();
        }
    }
    (site, model.iter().map(|(id, n)| format!("{id}\t{n}\n")).collect())
}

#[test]
fn clickhouse_has_each_row_once_and_each_key_in_its_last_state() {
    let Some(server) = ClickHouse::new() else { return };
    let sink = format!("type: clickhouse, urls: 'http://127.0.0.1:{}'", server.port);
    let (site, expected) = change_whole_rows(&format!(
        "{{ hard: {{ {sink}, from: c }}, soft: {{ {sink}, from: c, table: soft, deletes: soft }} }}"
    ));
    let rows = |from: &str| server.sql(&format!("SELECT id, n FROM {from} ORDER BY id"));
    let check = || assert_eq!([rows("t FINAL"), rows("soft FINAL WHERE ums_active_ = 1")], [&*expected; 2]);
    check();
    ["hard", "soft"]
        .iter()
        .for_each(|sink| _ = site.run(&format!("topic seek c sink:{sink} earliest -c m.yaml")).expect(0));
    site.once();
    check();
    assert_ne!(server.sql("SELECT sum(new) FROM t FINAL"), "0\n");

    server.sql("CREATE TABLE lines (n Int64, ums_uid_ String, CONSTRAINT c CHECK n != 7) ENGINE = ReplacingMergeTree ORDER BY ums_uid_");
    let site = Site::new(&format!("{LOG}sinks: {{ s: {{ {sink}, from: t, table: lines, system_columns: true }} }}"));
    site.write("logs/a", String::from_iter((0..3000).map(|n| format!("{n} `'\"\\雪\n"))) + "- null\n");
    site.once();
    site.dead_letters().says(&["Code: 469", r#"\"word\":\"null\""#]);
    site.run("topic seek t sink:s earliest -c m.yaml").expect(0);
    site.once();
    assert_eq!(
        server.sql("SELECT count(), sum(n), any(word), min(_time) > '2026-01-01' FROM lines FINAL FORMAT TSVRaw"),
        "2999\t4498493\t`'\"\\雪\t1\n"
    );
}

#[test]
fn opensearch_has_each_key_in_its_last_state() {
    let Some(server) = OpenSearch::shared() else { return };
    let sink = format!("type: elasticsearch, urls: 'http://127.0.0.1:{}', from: c, mode: merge", server.port);
    let (site, expected) = change_whole_rows(&format!(
        "{{ hard: {{ {sink}, index: hard }}, soft: {{ {sink}, index: soft, deletes: soft }} }}"
    ));
    let rows = |index: &str| {
        let active = crate::stores::documents(server, index).into_iter().filter(|own| own["ums_active_"] != 0);
        let rows =
            std::collections::BTreeMap::from_iter(active.map(|own| (own["id"].as_u64().unwrap(), own["n"].clone())));
        String::from_iter(rows.iter().map(|(id, n)| format!("{id}\t{n}\n")))
    };
    assert_eq!([rows("hard"), rows("soft")], [&*expected; 2]);
    deliver_again(&site, "c", &["hard", "soft"], || {});
    assert_eq!([rows("hard"), rows("soft")], [&*expected; 2]);
}
