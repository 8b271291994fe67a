//! Rows, statements and shards, as the log gives them.

use millrace_testkit::servers::Make;
use serde_json::json;

use super::{Db, MYSQLS, changes, messages};
use crate::client::{Hook, each, served};
use crate::site::{Site, json_lines};

#[test]
fn each_operation_comes_in_order_and_each_table_can_be_read_by_its_name() {
    for db in Db::all("operations") {
        db.sql("CREATE TABLE $.t (id INT PRIMARY KEY, v TEXT); CREATE TABLE $.other (id INT PRIMARY KEY); CREATE TABLE $.unwanted (id INT PRIMARY KEY); INSERT INTO $.t VALUES (1, 'a')");
        if db.as_mysql().is_none() {
            db.sql("ALTER TABLE $.t REPLICA IDENTITY FULL; ALTER TABLE $.other REPLICA IDENTITY FULL");
        }
        let rest = "sinks: { out: { type: file, from: $.t, path: out }, ums: { type: file, from: $.t, path: ums, format: ums }, alerts: { type: file, from: _alerts, path: alerts } }
alerts: { seen: { from: $.other, where: { column: id, gte: 1 }, group_by: id, start: earliest } }";
        let site = Site::new(&(db.source("tables: [$.t, $.other], before: true") + &rest.replace('$', db.schema)));
        site.once();
        db.sql(
            "BEGIN; INSERT INTO $.t VALUES (2, NULL); UPDATE $.t SET v = 'b' WHERE id = 2; INSERT INTO $.other VALUES (7); COMMIT;
             BEGIN; INSERT INTO $.t VALUES (9, 'undone'); ROLLBACK; INSERT INTO $.unwanted VALUES (8);
             UPDATE $.t SET id = 3 WHERE id = 2; DELETE FROM $.t WHERE id = 1; TRUNCATE $.t; INSERT INTO $.t VALUES (4, 'c')",
        );
        site.once();
        let expected = "i {id:1,v:a}|i {id:2,v:null}|b {id:2,v:null}|u {id:2,v:b}|d {id:2,v:b}|i {id:3,v:b}|d {id:1,v:a}|t {id:null,v:null}|i {id:4,v:c}";
        assert_eq!(changes(&site.read("out")).join("|"), expected);
        let namespace = format!("{}.db.{}.t.0.0.0", db.reach().0, db.schema);
        let kinds = ["initial_data", "increment_data", "increment_truncate", "increment_data"];
        assert_eq!(messages(&site.read("ums")), kinds.map(|kind| format!("data_{kind} {namespace}")));
        assert_eq!(
            changes(&site.run(&format!("topic tail {}.other -c m.yaml", db.schema)).expect(0).stdout),
            ["i {id:7}"]
        );
        let alerts = json_lines(&site.read("alerts")).into_iter().filter(|own| own["alert"] == "seen");
        assert_eq!(alerts.map(|own| own["key"].clone()).collect::<Vec<_>>(), ["7"]);
    }
}

#[test]
fn c1_a_row_has_the_layout_of_its_own_position() {
    for db in Db::all("behind") {
        db.sql("CREATE TABLE $.t (id INT PRIMARY KEY, a INT, b TEXT); CREATE TABLE $.other (id INT PRIMARY KEY)");
        let site = db.site("tables: $.t");
        site.once();
        db.sql(
            "INSERT INTO $.t VALUES (1, 10, 'x'); ALTER TABLE $.t DROP COLUMN a; INSERT INTO $.t VALUES (2, 'y');
             ALTER TABLE $.t ADD COLUMN c BIGINT; ALTER TABLE $.t RENAME COLUMN b TO a; INSERT INTO $.t VALUES (3, 'z', 30);
             CREATE INDEX i ON $.t (c); INSERT INTO $.t VALUES (4, 'w', 40)",
        );
        let mut expected = vec!["i {id:1,a:10,b:x}", "i {id:2,b:y}", "i {id:3,a:z,c:30}", "i {id:4,a:w,c:40}"];
        if db.as_mysql().is_some() {
            db.sql(
                "REPAIR TABLE $.other; CREATE TABLE $._t_gho (c BIGINT, id INT PRIMARY KEY); INSERT INTO $._t_gho SELECT c, id FROM $.t;
                 RENAME TABLE $.t TO $._t_del, $._t_gho TO $.t; DROP TABLE $._t_del; INSERT INTO $.t VALUES (50, 5)",
            );
            expected.push("i {c:50,id:5}");
        }
        site.once();
        assert_eq!(changes(&site.read("out")), expected);
        let versions: Vec<_> = messages(&site.read("ums"))
            .iter()
            .map(|own| format!("{}{}", &own[15..16], own.split('.').nth(4).unwrap()))
            .collect();
        assert_eq!(versions[..5], ["d0", "t0", "d1", "t1", "d2"]);
        let notices = json_lines(&site.run("topic tail _notices -c m.yaml").stdout);
        let changed: Vec<_> =
            notices.iter().filter(|own| own["type"] == "G_META_SYNC_WARNING").map(|own| &own["payload"]).collect();
        assert_eq!(changed[1]["compare-result"], "`b` was dropped; `a` (string) was added; `c` (long) was added");
        assert!(
            db.as_mysql().is_none() || changed[0]["ddl"].as_str().unwrap().ends_with("DROP COLUMN a"),
            "{}",
            changed[0]
        );
    }
}

#[test]
fn c1_what_cannot_be_followed_stops_its_table_until_a_snapshot() {
    for db in MYSQLS.into_iter().filter_map(|make| Db::mysql(make, "stopped")) {
        db.sql("CREATE TABLE $.t (id INT PRIMARY KEY, v TEXT); CREATE TABLE $.other (id INT PRIMARY KEY); INSERT INTO $.t VALUES (1, 'a'), (2, 'b')");
        let site =
            Site::new(&(db.source("tables: $.*") + "sinks: { out: { type: file, from: stopped.t, path: out } }"));
        site.once();
        for (round, (fault, why)) in [
            ("SET binlog_format = STATEMENT; DELETE FROM $.t WHERE id = 1 AND v <> 'private'", "logged as a statement"),
            ("SET binlog_row_image = MINIMAL; UPDATE $.t SET v = 'c'", "binlog_row_image=FULL"),
            ("REPAIR TABLE $.t", "`REPAIR` statement"),
            ("XA START 'x'; DELETE FROM $.t; XA END 'x'; XA PREPARE 'x'; XA ROLLBACK 'x'", "rolled back"),
        ]
        .into_iter()
        .enumerate()
        {
            db.sql(fault);
            db.sql(&format!("INSERT INTO $.t VALUES (1{round}, 'meanwhile'); INSERT INTO $.other VALUES ({round})"));
            let said = site.run("run -c m.yaml --once").expect(1).says(&[
                "stopped.t: it is stopped",
                why,
                "millrace snapshot db stopped.t",
            ]);
            assert!(!said.stderr.contains("private") && !site.read("out").contains(&format!(r#""id":1{round}"#)));
            assert_eq!(site.run("topic tail stopped.other -c m.yaml").stdout.lines().count(), round + 1);
            site.run("snapshot stopped.t -c m.yaml").expect(0);
            site.once();
            db.assert_replays(&site.read("out"), "t");
        }
    }
}

#[test]
fn a_table_that_is_made_dropped_or_swapped_stays_equal_downstream() {
    for db in Db::all("swapped") {
        let site = db.site("tables: $.t");
        site.once().says(&["no table fits"]);
        for statements in [
            "CREATE TABLE $.t (id INT PRIMARY KEY, v INT); INSERT INTO $.t VALUES (1, 1), (2, 2)",
            "CREATE TABLE $.fresh (id INT PRIMARY KEY, v INT); INSERT INTO $.fresh VALUES (3, 3); ALTER TABLE $.t RENAME TO old; ALTER TABLE $.fresh RENAME TO t",
            "DROP TABLE $.t; CREATE TABLE $.t (id INT PRIMARY KEY, w INT); INSERT INTO $.t VALUES (4, 4)",
            "DROP TABLE $.t; CREATE TABLE $.t AS SELECT * FROM $.old",
        ] {
            db.sql(&format!("{}; {statements}", if db.as_mysql().is_some() { "USE $" } else { "SELECT" }));
            site.once();
            db.assert_replays(&site.read("out"), "t");
        }
    }
}

#[test]
fn shards_and_partitions_are_one_table() {
    for db in Db::all("shards") {
        let parts = match db.as_mysql() {
            Some(_) => "PARTITION BY HASH (id) PARTITIONS 2",
            None => "PARTITION BY RANGE (id); CREATE TABLE $.p_all PARTITION OF $.t_1 DEFAULT",
        };
        db.sql(&format!(
            "CREATE TABLE $.t_0 (id INT PRIMARY KEY); CREATE TABLE $.t_1 (id INT PRIMARY KEY) {parts}; INSERT INTO $.t_0 VALUES (0); INSERT INTO $.t_1 VALUES (1)"
        ));
        let site = db.site("merge: { $.t: $.t_* }");
        site.once();
        let altered = [
            "ALTER TABLE $.t_0 ADD v INT; INSERT INTO $.t_0 VALUES (2, 2)",
            "INSERT INTO $.t_1 VALUES (3)",
            "ALTER TABLE $.t_1 ADD v INT; INSERT INTO $.t_1 VALUES (4, 4)",
        ];
        altered.into_iter().for_each(|statements| drop((db.sql(statements), site.once())));
        let found: Vec<_> = messages(&site.read("ums"))
            .iter()
            .map(|own| own.rsplitn(5, '.').take(4).collect::<Vec<_>>().join(" "))
            .collect();
        assert_eq!(
            found[2..],
            ["t_0 0 1 t", "t_1 0 0 t", "0 0 0 t", "t_1 0 1 t"],
            "version 0 ends with its last shard"
        );
        assert_eq!(super::replay(&site.read("out")).into_keys().collect::<Vec<_>>(), [0, 1, 2, 3, 4]);
        db.sql("TRUNCATE $.t_0");
        site.once().says(&["t_0` was truncated", "snapshot --replace"]);
        site.run("snapshot --replace -c m.yaml").expect(0);
        site.once();
        assert_eq!(super::replay(&site.read("out")).into_keys().collect::<Vec<_>>(), [1, 3, 4]);
    }
}

#[test]
fn a_large_transaction_comes_once_whenever_it_is_killed() {
    for db in Db::all("large") {
        db.sql("CREATE TABLE $.t (id INT PRIMARY KEY, v TEXT); CREATE TABLE $.u (id INT PRIMARY KEY)");
        let site = Site::new(
            &(db.source("tables: $.*")
                + &format!("sinks: {{ out: {{ type: file, from: {}.t, path: out }} }}", db.schema)),
        );
        site.once();
        db.sql(&format!("BEGIN; INSERT INTO $.u VALUES (1); INSERT INTO $.t SELECT n, REPEAT('x', 200) FROM {}; INSERT INTO $.u VALUES (2); COMMIT", db.numbers(99_999)));
        let mut cuts = Vec::new();
        for _ in 0..3 {
            let (_daemon, before) = (site.spawn(site.command("run -c m.yaml")), site.read("out").len() as u64);
            site.wait_until("more rows come", || {
                site.path("out").metadata().is_ok_and(|own| own.len() > before) || cuts.last() == Some(&100_001)
            });
            drop(_daemon);
            cuts.push(site.stage("source:db")["done"].as_u64().unwrap());
        }
        assert!(cuts[0] < 100_001, "a part of it was stored");
        site.once();
        assert_eq!(
            (site.stage("source:db")["done"].clone(), site.read("out").lines().count()),
            (json!(100_001), 99_999)
        );
        db.assert_replays(&site.read("out"), "t");
    }
}

#[test]
fn a_change_of_columns_is_an_alert_and_shows_in_the_api() {
    let (Some(db), hook) = (Db::mysql(Make::Mysql9, "told"), Hook::new()) else { return };
    db.sql("CREATE TABLE $.t (id INT PRIMARY KEY); INSERT INTO $.t VALUES (1)");
    let alerts = format!("contacts: {{ ops: {{ webhook: '{}' }} }}\nhealth: {{ notify: ops }}", hook.url);
    let (site, _daemon, admin) = served(&(db.config("tables: $.t, heartbeat: 1s") + &alerts));
    site.wait_until("a heartbeat comes", || {
        site.read("ums").contains("data_increment_heartbeat") && site.read("out").lines().count() == 1
    });
    db.sql("ALTER TABLE $.t ADD note TEXT");
    site.wait_until("it alerts", || !hook.records().is_empty());
    assert_eq!(
        ["alert", "summary"].map(|key| hook.records()[0][key].clone()),
        ["health:schema", "it is now at version 1: `note` (string) was added"]
    );
    assert_eq!(each(&admin.get("tables")[0]["versions"], "/columns/1/name"), [json!("note"), json!(null)]);
    let capture = &admin.get("captures")[0];
    assert!(capture["delay"].is_u64() && capture["position"].as_str().unwrap().contains(":1-"), "{capture}");
    assert_eq!(
        ["name", "version", "rows"].map(|key| capture["tables"][0][key].clone()),
        [json!("told.t"), json!(1), json!(1)]
    );
    admin.call("POST", "captures/db/snapshots", json!({ "tables": ["told.x"] })).expect(422);
    admin.call("POST", "captures/db/snapshots", json!({})).expect(202);
    site.wait_until("it is loaded", || {
        each(&admin.get("topics/told.t/events")["events"], "/values/1/0").last() == Some(&json!("note"))
    });
}
