//! Rare statements and tables, after which a copy must still be equal, or a notice say that it is not.

use std::io::Write;
use std::process::Stdio;

use millrace_testkit::servers::{Make, Mysql};

use super::{Db, MYSQLS, Server, changes, replay};
use crate::site::Site;

fn gaps(site: &Site) -> usize {
    site.run("topic tail _notices -c m.yaml").stdout.matches("ROWS_NOT_LOGGED").count()
}

#[test]
fn a_row_that_moves_to_another_shard_stays() {
    let Some(db) = Db::mysql(Make::Mariadb, "moving") else { return };
    db.sql("CREATE TABLE $.o_1 (id INT PRIMARY KEY, _op TEXT); CREATE TABLE $.o_2 LIKE $.o_1; INSERT INTO $.o_1 VALUES (1, 'own')");
    let site = db.site("merge: { $.o: '$.o_*' }");
    site.once();
    db.sql(
        "INSERT INTO $.o_2 VALUES (2, 'own'); BEGIN; DELETE FROM $.o_1; INSERT INTO $.o_2 VALUES (1, 'own'); COMMIT",
    );
    site.once();
    let rows = replay(&site.read("out"));
    assert_eq!((rows.len(), rows[&1]["_op_"].as_str()), (2, Some("own")));
}

#[test]
fn names_and_keys_are_read_in_their_own_character_sets() {
    for db in MYSQLS.into_iter().filter_map(|make| Db::mysql(make, "legacy")) {
        db.sql("SET NAMES utf8mb4; CREATE TABLE $.订单 (k VARCHAR(4) CHARSET gb2312 PRIMARY KEY); INSERT INTO $.订单 VALUES (x'A1A4'), (x'A1AA')");
        let site = db.site("tables: '$.*', snapshot_chunk: 1");
        site.once();
        let mut client = db.reach().2.stdin(Stdio::piped()).spawn().unwrap();
        let text = b"SET NAMES gbk; TRUNCATE legacy.\xb6\xa9\xb5\xa5; DROP TABLE legacy.\xb6\xa9\xb5\xa5";
        client.stdin.take().unwrap().write_all(text).unwrap();
        assert!(client.wait().unwrap().success());
        site.once();
        assert_eq!(changes(&site.read("out")).iter().map(|own| &own[..1]).collect::<String>(), "iitt");
    }
}

#[test]
fn a_prepared_xa_transaction_is_waited_for() {
    for db in [Make::Mysql9, Make::Mariadb].into_iter().filter_map(Mysql::new).map(|own| Db::on(Server::Own(own), "xa"))
    {
        let prepare = |xid: &str, statement: &str| {
            db.sql(&format!("XA START '{xid}'; {statement}; XA END '{xid}'; XA PREPARE '{xid}'"))
        };
        db.sql("CREATE TABLE $.t (id INT PRIMARY KEY, v INT); INSERT INTO $.t VALUES (1, 1)");
        prepare("early", "INSERT INTO $.t VALUES (2, 2)");
        let site = db.site("tables: $.t, snapshot: changes");
        let _daemon = site.start();
        site.wait_until("it is loaded", || site.read("out").lines().count() == 1);
        prepare("late", "UPDATE $.t SET v = 3 WHERE id = 1");
        db.sql("XA COMMIT 'early'");
        site.wait_until("it is loaded again", || site.read("out").contains(r#""_op":"t""#));
        std::thread::sleep(std::time::Duration::from_secs(2));
        db.sql("XA COMMIT 'late'");
        site.wait_until("the early row is there", || site.read("out").contains(r#""id":2"#));
        db.assert_replays(&site.read("out"), "t");
    }
}

#[test]
fn a_copy_follows_statements_that_delete_rows_or_change_keys() {
    let Some(db) = Db::mysql(Make::Mariadb, "rekeyed") else { return };
    db.sql("CREATE TABLE $.t (k INT PRIMARY KEY, id INT NOT NULL, v INT, u UUID); INSERT INTO $.t VALUES (1, 1, 0, NULL), (2, 2, 0, NULL)");
    let site = db.site("tables: $.t, snapshot: changes");
    site.once();
    for (truncates, statement) in
        ["ALTER IGNORE TABLE $.t ADD UNIQUE (v)", "ALTER TABLE $.t DROP PRIMARY KEY, ADD PRIMARY KEY (id)"]
            .iter()
            .enumerate()
    {
        db.sql(statement);
        site.once();
        db.assert_replays(&site.read("out"), "t");
        assert_eq!(site.read("out").matches(r#""_op":"t""#).count(), truncates + 1);
    }
    db.sql("UPDATE $.t SET u = '123e4567-e89b-12d3-a456-426655440000'; ALTER TABLE $.t RENAME COLUMN u TO w");
    site.once();
    assert!(site.read("out").contains(r#""u":"123e4567-"#));
}

#[test]
fn c6_a_large_value_follows_its_row_into_a_filter_or_to_a_new_key_in_a_partition() {
    let Some(db) = Db::postgres() else { return };
    db.sql(
        "CREATE TABLE $.t (id INT PRIMARY KEY, big TEXT) PARTITION BY RANGE (id); ALTER TABLE $.t ALTER big SET STORAGE EXTERNAL;
         CREATE TABLE $.low PARTITION OF $.t DEFAULT; ALTER TABLE $.t REPLICA IDENTITY FULL; INSERT INTO $.t VALUES (1, repeat('x', 9000));
         CREATE TABLE $.u (LIKE $.t INCLUDING ALL); INSERT INTO $.u TABLE $.t; CREATE PUBLICATION part FOR TABLE $.u WHERE (id > 1)",
    );
    for (table, options) in [("t", "slot: t"), ("u", "publication: part")] {
        let site = db.site(&format!("tables: $.{table}, {options}"));
        site.once();
        db.sql(&format!("UPDATE $.{table} SET id = 2"));
        site.once();
        db.assert_replays(&site.read("out"), table);
    }
    let said = db.site("tables: $.t, slot: b, before: true").run("run -c m.yaml --once").stderr;
    assert!(said.contains("run `ALTER TABLE shop.low REPLICA IDENTITY FULL;`"), "{said}");
}

#[test]
fn what_postgresql_does_not_log_gets_a_notice() {
    let Some(db) = Db::postgres() else { return };
    db.sql(
        "CREATE TABLE $.t (id INT PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE $.one PARTITION OF $.t FOR VALUES IN (1);
         CREATE TABLE $.two AS SELECT 2 AS id; ALTER TABLE $.two ALTER id SET NOT NULL;
         CREATE PUBLICATION own FOR TABLE $.t WITH (publish_via_partition_root = true)",
    );
    let site = db.site("tables: $.t, publication: own");
    site.once();
    for (statement, expected) in [
        ("CREATE TABLE $.three PARTITION OF $.t FOR VALUES IN (3); VACUUM FULL $.t", 0),
        ("DROP TABLE $.one", 1),
        ("ALTER TABLE $.t ATTACH PARTITION $.two FOR VALUES IN (2)", 2),
        ("ALTER PUBLICATION own DROP TABLE $.t; DELETE FROM $.t; ALTER PUBLICATION own ADD TABLE $.t", 3),
    ] {
        db.sql(statement);
        site.once();
        assert_eq!(gaps(&site), expected, "{statement}");
    }
}

#[test]
fn a_key_that_may_repeat_within_a_transaction_is_none() {
    let Some(db) = Db::postgres() else { return };
    db.sql("CREATE TABLE $.t (id INT PRIMARY KEY DEFERRABLE, v INT); ALTER TABLE $.t REPLICA IDENTITY FULL; INSERT INTO $.t VALUES (1, 1)");
    let site = db.site("tables: $.t");
    site.once();
    db.sql("UPDATE $.t SET v = 2");
    site.once();
    assert_eq!(changes(&site.read("out")), ["i {id:1,v:1}", "d {id:1,v:1}", "i {id:1,v:2}"]);
}
