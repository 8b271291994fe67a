//! Flows give the rows that SQLite gives for the same input.

use std::time::Duration;

use millrace_testkit::peers::tool;
use millrace_testkit::servers::{Kafka, script};
use serde_json::{Value, json};

use crate::client::served;
use crate::site::{Site, assert_same, json_lines, sorted};
use crate::worker::{Fleet, wait_until};

/// A midnight.
const START: i64 = 1_767_225_600;
const EVENTS: &str = "sources: { app: { type: tail, paths: logs/* } }
tables:
  e:
    from: app
    steps:
      - pattern: '{} {id} {who} {kind} {n} {tags}'
      - save_as: [{ column: id, type: long }, who, kind, { column: n, type: long }, tags]\n";
const JOIN: &str = "e a JOIN e b ON a.who = b.who AND a.kind = 'A' AND b.kind = 'B' AND a.n <> b.n";
const NEXT_B: &str =
    "SELECT b.id FROM e b WHERE b.who = a.who AND b.kind = 'B' AND b.t > a.t AND b.t <= a.t + 90 ORDER BY b.t LIMIT 1";

/// Each a name, a flow, and the same for SQLite, whose `t` is in seconds.
fn kinds() -> Vec<(&'static str, String, String)> {
    let side = |kind: &str| format!("(SELECT * FROM e WHERE kind = '{kind}')");
    let outer = |name, how: &str| {
        let from =
            format!("SELECT a.id, b.id AS other FROM {} a {how} JOIN {} b ON a.who = b.who AND", side("A"), side("B"));
        (
            name,
            format!("{from} b._time > a._time - INTERVAL '10 seconds' AND b._time <= a._time + INTERVAL '20 seconds'"),
            format!("{from} b.t > a.t - 10 AND b.t <= a.t + 20"),
        )
    };
    let plain = [
        (
            "rows",
            "SELECT id, upper(who) || '!' AS loud, n * 2 AS twice FROM e WHERE kind <> 'C' AND n > 3",
            "SELECT id, upper(who) || '!', n * 2 FROM e WHERE kind <> 'C' AND n > 3",
        ),
        ("items", "SELECT id, unnest(json_items(tags)) AS tag FROM e", "SELECT e.id, value FROM e, json_each(tags)"),
        (
            "both",
            "SELECT id, 'x' AS side FROM e WHERE n < 5 UNION ALL SELECT id, 'y' FROM e WHERE n > 2",
            "SELECT id, 'x' FROM e WHERE n < 5 UNION ALL SELECT id, 'y' FROM e WHERE n > 2",
        ),
        ("scripted", "SELECT id, twist(who, n) AS twisted FROM e", "SELECT id, length(who) + coalesce(n, 100) FROM e"),
        (
            "tumbling",
            "SELECT to_unixtime(window_start) AS t, who, count(*), count(n), sum(n), min(kind), count(DISTINCT kind), \
             count(*) FILTER (WHERE kind = 'A') AS a, last_value(id ORDER BY _time) AS latest FROM e GROUP BY tumble(_time, INTERVAL '1 minute'), who HAVING count(*) > 1",
            "SELECT t / 60 * 60, who, count(*), count(n), sum(n), min(kind), count(DISTINCT kind), sum(kind = 'A'), max(id) FROM e GROUP BY 1, 2 HAVING count(*) > 1",
        ),
        (
            "chained",
            "SELECT to_unixtime(date_trunc('hour', _time)) AS t, sum(a) FROM tumbling GROUP BY date_trunc('hour', _time)",
            "SELECT t / 3600 * 3600, sum(a) FROM (SELECT t / 60 * 60 AS t, sum(kind = 'A') AS a FROM e GROUP BY 1, who HAVING count(*) > 1) GROUP BY 1",
        ),
        (
            "hopping",
            "SELECT to_unixtime(window_end) AS t, kind, max(n), count(*) FROM e GROUP BY kind, hop(_time, INTERVAL '30 seconds', INTERVAL '2 minutes')",
            "SELECT t / 30 * 30 + 30 * value, kind, max(n), count(*) FROM e, generate_series(1, 4) GROUP BY 1, 2",
        ),
        (
            "sessions",
            "SELECT who, to_unixtime(window_start) AS a, to_unixtime(window_end) AS z, count(*) FROM e GROUP BY who, session(_time, INTERVAL '20 seconds')",
            "SELECT who, min(t), max(t) + 20, count(*) FROM (SELECT *, sum(new) OVER (PARTITION BY who ORDER BY t) AS s FROM \
             (SELECT *, coalesce(t - lag(t) OVER (PARTITION BY who ORDER BY t) >= 20, 1) AS new FROM e)) GROUP BY who, s",
        ),
    ];
    let sequence = |name, steps: &str, spoiler: &str| {
        let flow = format!(
            "SELECT who, min(id) AS a, max(id) AS b FROM e GROUP BY who, sequence(_time, INTERVAL '90 seconds', {steps})"
        );
        let absent = format!("SELECT 1 FROM e c WHERE c.who = a.who AND c.kind = 'C' AND c.n < 3 AND {spoiler}");
        (
            name,
            flow,
            format!(
                "SELECT a.who, a.id, b.id FROM e a JOIN e b ON b.id = ({NEXT_B}) WHERE a.kind = 'A' AND NOT EXISTS ({absent})"
            ),
        )
    };
    let others = [
        (
            "pairs",
            format!(
                "SELECT a.id, b.id AS other FROM {JOIN} AND b._time BETWEEN a._time AND a._time + INTERVAL '1 minute'"
            ),
            format!("SELECT a.id, b.id FROM {JOIN} AND b.t BETWEEN a.t AND a.t + 60"),
        ),
        outer("lefts", "LEFT"),
        outer("fulls", "FULL"),
        sequence("unpaid", "kind = 'A', kind = 'B', absent(kind = 'C' AND n < 3)", "c.t > b.t AND c.t <= a.t + 90"),
        sequence("direct", "kind = 'A', absent(kind = 'C' AND n < 3), kind = 'B'", "c.t > a.t AND c.t < b.t"),
    ];
    plain.into_iter().map(|(name, flow, batch)| (name, flow.to_owned(), batch.to_owned())).chain(others).collect()
}

fn pipeline(kinds: &[(&str, String, String)]) -> String {
    let (mut flows, mut sinks) = (json!({}), json!({}));
    for (name, sql, _) in kinds {
        flows[name] = json!({ "sql": sql });
        if sql.contains("_time") {
            flows[name]["lateness"] = json!("10m");
        } else if sql.contains("twist") {
            let code = "function call(args) return #args[1] + (args[2] or 100) end";
            flows[name]["functions"] =
                json!({ "twist": { "lua": { "code": code, "timeout": "10s" }, "returns": "long" } });
        }
        sinks[name] = json!({ "type": "file", "from": name, "path": format!("out/{name}/rows"), "format": "json" });
    }
    format!("topics: {{ app: {{ partitions: 3 }} }}\n{EVENTS}flows: {flows}\nsinks: {sinks}")
}

fn line(second: i64, rest: &str) -> String {
    format!("{} {rest}\n", jiff::Timestamp::from_second(START + second).unwrap())
}

/// Lines that come up to two minutes out of order, and the same for SQLite.
fn events(count: i64, rng: &mut fastrand::Rng) -> (Vec<String>, String) {
    let (mut lines, mut table) = (Vec::new(), "CREATE TABLE e (t INT, id INT PRIMARY KEY, who TEXT, kind TEXT, n INT, tags TEXT); CREATE INDEX i ON e (who, t); BEGIN;".to_owned());
    for id in 0..count {
        let (who, kind, n) =
            (format!("u{}", rng.u8(..14)), ["A", "B", "C"][rng.usize(..3)], Some(rng.u8(..10)).filter(|n| *n < 9));
        let (tags, number) =
            (json!(["x", "y", "z"][..rng.usize(..4)]), |or: &str| n.map_or(or.to_owned(), |n| n.to_string()));
        lines.push((
            id + rng.i64(..120).rem_euclid(120),
            line(id, &format!("{id} {who} {kind} {} {tags}", number("-"))),
        ));
        table +=
            &format!("INSERT INTO e VALUES ({}, {id}, '{who}', '{kind}', {}, '{tags}');\n", START + id, number("NULL"));
    }
    lines.sort();
    (lines.into_iter().map(|(_, line)| line).collect(), table + "COMMIT;\n")
}

fn values(rows: &str) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string().replace("null", ""), str::to_owned);
    let each = json_lines(rows)
        .into_iter()
        .map(|row| Vec::from_iter(row.as_object().unwrap().values().map(text)).join("|") + "\n");
    sorted(&String::from_iter(each))
}

fn expected(table: &str, sql: &str) -> String {
    sorted(&script(tool("sqlite3").unwrap(), &format!("{table}{sql};")).unwrap())
}

#[test]
fn each_kind_of_flow_gives_the_rows_of_a_batch_engine_under_disorder_and_kills() {
    let Some(_) = tool("sqlite3") else { return };
    let (kinds, mut rng) =
        (kinds(), fastrand::Rng::with_seed(std::env::var("MILLRACE_SEED").map_or(1, |seed| seed.parse().unwrap())));
    let (site, (lines, table)) = (Site::new(&pipeline(&kinds)), events(8000, &mut rng));
    for round in lines.chunks(800) {
        let _daemon = site.start();
        for some in round.chunks(50) {
            some.iter().for_each(|line| site.append(&format!("logs/{}", rng.u8(..5)), line));
            std::thread::sleep(Duration::from_millis(rng.u64(..200)));
        }
    }
    let closed_early = site.read("out/tumbling/rows").lines().count();
    site.once();
    assert_eq!((site.dead_letters().stdout, closed_early > 0), (String::new(), true));
    for (name, _, sql) in &kinds {
        let expected = expected(&table, sql);
        eprintln!("{name}: {} rows", expected.lines().count());
        assert!(expected.lines().count() > 2);
        assert_same(&values(&site.read(&format!("out/{name}/rows"))), &expected);
    }
    site.run("status -c m.yaml").expect(0);
}

#[test]
fn a_flow_keeps_its_state_through_a_move_into_a_cluster_and_the_death_of_a_worker() {
    let (Some(kafka), Some(_), mut rng) = (Kafka::shared(), tool("sqlite3"), fastrand::Rng::with_seed(2)) else {
        return;
    };
    let kinds = Vec::from_iter(kinds().into_iter().filter(|(name, ..)| ["tumbling", "lefts"].contains(name)));
    let fleet = Fleet { name: "flows".to_owned(), brokers: kafka.address(), catalog: None, pipeline: pipeline(&kinds) };
    let ((lines, table), mut a) = (events(3000, &mut rng), fleet.machine("a"));
    let clustered = a.site.read("m.yaml");
    a.site.write("m.yaml", &fleet.pipeline);
    a.site.write("logs/0", lines[..1000].concat());
    a.start();
    a.site.wait_until("a window is closed", || !a.site.read_all("out/tumbling").is_empty());
    a.stop();
    a.site.write("m.yaml", clustered);
    a.start();
    a.site.wait_for_message("moved this node's positions", 1);
    let mut b = fleet.worker("b");
    let mut write =
        |lines: &[String]| lines.iter().for_each(|line| a.site.append(&format!("logs/{}", rng.u8(..5)), line));
    write(&lines[1000..2000]);
    wait_until([&a, &b], "both have closed windows", || {
        !b.site.read_all("out").is_empty() || a.site.stage("flow:tumbling")["done"] == 2000
    });
    b.daemon = None;
    write(&lines[2000..]);
    b.start();
    write(&Vec::from_iter((0..60).map(|n| line(86_400, &format!("0 end{n} {} 0 []", ["A", "B"][n % 2])))));
    for (name, _, sql) in &kinds {
        let (expected, found) = (expected(&table, sql), || {
            a.site.read_all(&format!("out/{name}")) + &b.site.read_all(&format!("out/{name}"))
        });
        wait_until([&a, &b], "all rows are there", || found().matches('\n').count() >= expected.lines().count());
        assert_same(&values(&found()), &expected);
    }
}

fn with_flow(flow: &str) -> Site {
    Site::new(&format!(
        "{EVENTS}flows: {{ f: {flow} }}\nsinks: {{ out: {{ type: file, from: f, path: out, format: json }} }}"
    ))
}

#[test]
fn sql_that_could_never_finish_on_a_stream_is_refused_with_the_reason() {
    let minute = "tumble(_time, INTERVAL '1 minute')";
    for (sql, why) in [
        ("SELECT count(*) FROM e", "add a window"),
        ("SELECT who, count(*) FROM e GROUP BY who", "add a window"),
        ("SELECT * FROM e ORDER BY id", "ORDER BY needs the last row"),
        ("SELECT DISTINCT who FROM e", "for ever"),
        ("SELECT * FROM e LIMIT 5", "LIMIT"),
        ("SELECT rank() OVER (ORDER BY id) FROM e", "OVER"),
        ("SELECT a.id FROM e a JOIN e b ON a.who = b.who", "bound it both ways"),
        ("SELECT a.id FROM e a JOIN e b ON a.who = b.who AND b._time > a._time", "bound it both ways"),
        ("SELECT a.id FROM e a, e b", "needs a key"),
        ("SELECT id FROM e WHERE id IN (SELECT n FROM e)", "subquery"),
        ("SELECT now() FROM e", "`_time`"),
        ("SELECT whom FROM e", "no column `whom`; did you mean `who`"),
        ("SELECT * FROM ee", "nothing writes a topic `ee`"),
        ("SELECT * FROM f", "its own rows"),
        ("SELECT 1", "FROM a table"),
        ("DELETE FROM e", "one SELECT"),
        ("SELECT count(*) FROM e GROUP BY tumble(id, INTERVAL '1 minute')", "datetime"),
        ("SELECT count(*) FROM e GROUP BY tumble(_time, INTERVAL '1 month')", "in days at most"),
        (
            &format!(
                "SELECT count(*) FROM (SELECT window_start AS t FROM e GROUP BY {minute}) GROUP BY tumble(t, INTERVAL '1 hour')"
            ),
            "second flow",
        ),
        (&format!("SELECT {}1 FROM e", "1 + ".repeat(20_000)), "at most"),
    ] {
        with_flow(&json!({ "sql": sql }).to_string()).run("check m.yaml").expect(2).says(&[why]);
    }
    with_flow("{ sql: SELECT * FROM e, lateness: 1m }")
        .run("check m.yaml")
        .expect(2)
        .says(&["`lateness` is for a window"]);
}

#[test]
fn a_row_that_fails_goes_to_dead_alone_and_json_needs_only_a_sample() {
    let sql = "SELECT id, 10 / n AS part, price * 2 AS twice, price, json_text(about, 'tags[1]') AS tag FROM app";
    let input = json!({ "sample": r#"{"id": 1, "n": 2, "about": {}}"#, "columns": { "price": "decimal" } });
    let site = with_flow(&json!({ "sql": sql, "inputs": { "app": input } }).to_string());
    let lines = [
        r#"{"id":1,"n":2,"price":1.50,"about":{"tags":["a","b"]}}"#,
        r#"{"id":2,"n":0}"#,
        "plain",
        r#"{"id":"x"}"#,
        "{\"id\":5}\r\n",
    ];
    site.write("logs/a", lines.join("\n"));
    site.once();
    assert_eq!(
        site.read("out"),
        "{\"id\":1,\"part\":5,\"twice\":3,\"price\":1.50,\"tag\":\"b\"}\n{\"id\":5,\"part\":null,\"twice\":null,\"price\":null,\"tag\":null}\n"
    );
    site.dead_letters().says(&["Divide by zero", "no JSON object", "`id` is `x`, which is no long"]);
    let ledger = site.stage("flow:f@app");
    assert_eq!((&ledger["done"], &ledger["dead"]), (&json!(2), &json!(3)));
}

#[test]
fn an_idle_input_closes_windows_a_late_row_is_kept_and_one_from_the_future_closes_nothing() {
    let site = with_flow(
        r#"{ sql: "SELECT who, count(*) AS n FROM e GROUP BY who, tumble(_time, INTERVAL '2 seconds')", lateness: 1s }"#,
    );
    let _daemon = site.start();
    site.write("logs/a", line(0, "1 a A 1 []") + &line(4_000_000_000, "2 future A 1 []") + &line(1, "3 a A 1 []"));
    site.wait_for("out", "{\"who\":\"a\",\"n\":2}\n");
    site.append("logs/a", line(4_000_000_000, "2 future A 1 []"));
    site.wait_until("it has come by itself", || site.stage("flow:f")["done"] == 4);
    site.append("logs/a", line(1, "4 a A 1 []") + &line(600, "5 b A 1 []"));
    site.wait_for("out", "{\"who\":\"a\",\"n\":2}\n{\"who\":\"b\",\"n\":1}\n");
    site.dead_letters().says(&["it is late", "`lateness`"]);
    assert_eq!(site.note("flow:f", "late rows"), 1);
}

#[test]
fn a_backlog_larger_than_the_state_is_counted_whole_and_a_window_that_is_larger_is_refused() {
    let flow = |size: &str| {
        format!(
            r#"{{ sql: "SELECT count(*) AS n FROM e GROUP BY id, tumble(_time, INTERVAL '{size}')", max_state: 1MiB }}"#
        )
    };
    for (size, is_whole) in [("1 minute", true), ("1 day", false)] {
        let site = with_flow(&flow(size));
        site.write("logs/a", String::from_iter((0..80_000).map(|id| line(id / 10, &format!("{id} a A 1 []")))));
        site.once();
        let (rows, refused) = (site.read("out").lines().count() as u64, site.note("flow:f", "no room"));
        assert_eq!((rows + refused, refused == 0), (80_000, is_whole));
    }
}

#[test]
fn a_filter_on_changes_deletes_what_leaves_it_and_new_columns_pass() {
    let change = |op: &str, row: Value| {
        format!(
            "{}\n",
            json!({ "op": op, if op == "d" { "before" } else { "after" }: row, "source": { "db": "shop", "table": "t" } })
        )
    };
    let site = Site::new(
        "sources: { app: { type: tail, paths: logs/* } }\nchanges: { c: { from: app, format: debezium, keys: { shop.t: id } } }
flows:
  f: { sql: \"SELECT * FROM shop.t WHERE land = 'eu'\" }
  log: { sql: \"SELECT id, _op AS what FROM o\", inputs: { o: { from: c, namespace: '*.shop.t.*' } } }
sinks: { out: { type: file, from: f, path: out, format: json } }",
    );
    let eu = |id| json!({ "id": id, "land": "eu" });
    let changes = [
        ("c", eu(1)),
        ("c", json!({ "id": 2, "land": "us" })),
        ("u", json!({ "id": 1, "land": "us" })),
        ("u", eu(2)),
        ("c", json!({ "id": 3, "land": "eu", "more": 7 })),
    ];
    site.write("logs/a", String::from_iter(changes.map(|(op, row)| change(op, row))));
    site.once();
    let brief = |row: &Value| format!("{} {} {} {}", row["_op"], row["id"], row["land"], row["more"]).replace('"', "");
    assert_eq!(
        Vec::from_iter(json_lines(&site.read("out")).iter().map(brief)),
        ["i 1 eu null", "d 1 null null", "u 2 eu null", "i 3 eu 7"]
    );
    assert_eq!(site.query("SELECT what, _op FROM log"), "i,i\ni,i\nu,i\nu,i\ni,i\n");
    assert_eq!(site.query("SELECT count(*) FROM f JOIN shop.t ON f._seq = t._seq"), "4\n");
}

#[test]
fn a_flow_is_previewed_published_and_feeds_an_alert_and_a_tenant() {
    let (site, _daemon, admin) = served(EVENTS);
    site.write("logs/a", line(0, "1 ann A 1 []") + &line(1, "2 ann A 2 []"));
    site.wait_until("the table has rows", || site.stage("tables:app")["done"] == 2);
    let flow = json!({ "sql": "SELECT who, sum(n) AS total FROM e GROUP BY who, tumble(_time, INTERVAL '2 seconds')", "lateness": "0s" });
    let preview = admin.call("POST", "flows/f/preview", flow.clone()).expect(200);
    assert_eq!((&preview["tried"], &preview["answer"]["rows"]), (&json!(2), &json!([["ann", 3]])));
    let refused = admin.call("POST", "flows/f/preview", json!({ "sql": "SELECT nothing FROM e" })).expect(422);
    assert_eq!(refused["flaws"][0]["field"], "sql");
    admin.define("flows/f", flow);
    admin.define("alerts/big", json!({ "from": "f", "where": { "column": "total", "gte": 3 }, "start": "earliest" }));
    admin.define(
        "tenants/eu",
        json!({ "users": ["tenant"], "tables": { "f": { "mask": { "who": { "replace": "x" } } } } }),
    );
    let ann = crate::client::Caller::with_role(&site, admin.port, "tenant");
    let ask = |sql: &str| ann.call("POST", "query", json!({ "sql": sql }));
    site.wait_until("the tenant has it", || ask("SELECT who, total FROM f").text.contains(r#"[["x",3]]"#));
    site.wait_until("it fires", || admin.get("alerts/history").to_string().contains("big"));
    for other in ["e", "app", "_dead", "\"_flow.f\""] {
        assert!(!ask(&format!("SELECT * FROM {other}")).expect(422).to_string().contains("ann"));
    }
    let editor = crate::client::Caller::with_role(&site, admin.port, "editor");
    editor.call("PUT", "definitions/flows/f", json!({ "sql": "SELECT who AS total FROM e" })).expect(403);
    let lookups = json!({ "l": { "url": "redis://127.0.0.1:1", "columns": { "k": "string", "value": "string" } } });
    editor
        .call("POST", "flows/g/preview", json!({ "sql": "SELECT * FROM e JOIN l ON who = k", "lookups": lookups }))
        .expect(403);
}

#[test]
fn sql_as_people_write_it_runs() {
    let minute = "tumble(_time, INTERVAL '1 minute')";
    let cases = [
        (
            "SELECT to_unixtime(window_end) % 600 AS t, count(*) FROM e GROUP BY date_trunc('minute', _time)",
            "60|2\n120|1\n",
        ),
        (
            &format!("SELECT count(*), window_end - w AS s, {minute} AS w FROM e GROUP BY 3")
                .replace(" - w", " - window_start"),
            "2|60.0|2026-01-01T00:00:00Z\n1|60.0|2026-01-01T00:01:00Z\n",
        ),
        ("WITH e AS (SELECT date_trunc('minute', _time) AS m, n FROM e) SELECT sum(n) FROM e GROUP BY m", "3\n4\n"),
        (
            "SELECT count(*) FROM e GROUP BY session(_time, INTERVAL '5 seconds') HAVING window_start > '2026-01-01T00:00:30Z'",
            "1\n",
        ),
        ("SELECT * FROM (SELECT CAST(who AS BIGINT) AS v FROM e WHERE who ~ '^[0-9]+$') WHERE v > 1", "7\n"),
        ("SELECT * FROM (SELECT _op, id FROM e) WHERE id = 1", "i|1\n"),
        ("SELECT *, _op FROM e WHERE id = 1", "1|a|A|1|[]|i\n"),
    ];
    let site = Site::new(&pipeline(&Vec::from_iter(
        ["a", "b", "c", "d", "f", "g", "h"]
            .into_iter()
            .zip(&cases)
            .map(|(name, (sql, _))| (name, sql.to_string(), String::new())),
    )));
    site.write("logs/a", line(0, "1 a A 1 []") + &line(1, "2 a A 2 []") + &line(70, "3 7 A 4 []"));
    site.once();
    assert_eq!(site.dead_letters().stdout, "");
    for (name, (sql, expected)) in ["a", "b", "c", "d", "f", "g", "h"].iter().zip(cases) {
        assert_eq!(values(&site.read(&format!("out/{name}/rows"))), sorted(expected), "{sql}");
    }
}

#[test]
fn another_aggregate_gives_up_the_open_windows_and_a_group_that_overflows_fails_alone() {
    let flow = |sum: &str| {
        format!(r#"{{ sql: "SELECT who, {sum} AS s FROM e GROUP BY who, tumble(_time, INTERVAL '1 day')" }}"#)
    };
    let site = with_flow(&flow("sum(n * 1000)"));
    let daemon = site.start();
    site.write("logs/a", line(0, "1 a A 1 []"));
    site.wait_until("it is counted", || site.stage("flow:f")["done"] == 1);
    daemon.stop();
    site.write("m.yaml", with_flow(&flow("sum(n + id)")).read("m.yaml"));
    site.append("logs/a", line(1, "2 a A 1 []"));
    site.once();
    assert_eq!((values(&site.read("out")), site.note("flow:f", "given up")), ("a|3\n".to_owned(), 1));

    let site = with_flow(&flow("avg(CAST(tags AS DECIMAL(76, 18)))"));
    site.write(
        "logs/a",
        line(0, "1 a A 1 2") + &line(0, &format!("2 big A 1 1{}", "0".repeat(55))) + &line(0, "3 c A 1 4"),
    );
    site.once();
    assert_eq!(values(&site.read("out")), "a|2\nc|4\n");
    site.dead_letters().says(&["a result has failed", "big"]);
}

#[test]
fn a_mask_reaches_open_columns_after_a_join() {
    let on = "ON json_text(a._fields, 'id') = json_text(b._fields, 'id') AND b._time BETWEEN a._time AND a._time + INTERVAL '1 minute'";
    let site = with_flow(
        &json!({ "sql": format!("SELECT a.* FROM j a JOIN j b {on}"), "mask": { "phone": { "replace": "x" } } })
            .to_string(),
    );
    site.write("m.yaml", site.read("m.yaml").replace("  e:\n", "  j: { from: app, steps: [{ json: {} }] }\n  e:\n"));
    site.write("logs/a", "{\"id\":1,\"phone\":\"CLEAR\"}\n");
    site.once();
    assert_eq!(site.read("out"), "{\"id\":1,\"phone\":\"x\"}\n");
}
