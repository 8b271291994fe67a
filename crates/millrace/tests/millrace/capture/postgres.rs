//! What only PostgreSQL has: slots, and values that its log leaves out.

use super::{Db, changes};
use crate::client::served;
use crate::site::{Site, json_lines};

#[test]
fn c5_the_slot_moves_on_while_only_other_tables_change_and_never_past_what_is_stored() {
    let Some(db) = Db::postgres() else { return };
    db.sql("CREATE TABLE $.t (id INT PRIMARY KEY, v TEXT); CREATE DATABASE busy");
    let config = db.config("tables: $.t, warn_retained: 1MiB") + "topics: { db: { capacity: 1 } }";
    let (site, _daemon, admin) = served(&config.replace("path: out", "path: blocked/out"));
    let has_passed = |lsn: &str| {
        db.sql(&format!("SELECT confirmed_flush_lsn >= '{}' FROM pg_replication_slots", lsn.trim())) == "t\n"
    };
    site.wait_until("it follows", || admin.get("captures")[0]["delay"].is_u64());
    let end = db.sql("\\c busy\nCREATE TABLE x AS SELECT generate_series(1, 100000); SELECT pg_current_wal_lsn()");
    site.wait_until("the slot has moved", || has_passed(&end));
    site.wait_until("it is reported", || admin.get("captures")[0]["retained_bytes"].is_u64());
    drop(_daemon);

    std::fs::remove_dir_all(site.path("blocked")).ok();
    site.write("blocked", "a file, where the sink needs a folder");
    let _daemon = site.start();
    db.sql("INSERT INTO $.t VALUES (1)");
    site.wait_until("the topic is full", || site.stage("source:db")["done"] == 1);
    let end = db.sql("INSERT INTO $.t SELECT generate_series(2, 30000); SELECT pg_current_wal_lsn()");
    site.wait_until("the source waits", || site.stage("source:db")["state"] == "waiting");
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(!has_passed(&end));
    site.remove("blocked");
    site.wait_until("all is stored", || has_passed(&end) && site.read("blocked/out").lines().count() == 30_000);
}

#[test]
fn c6_a_large_value_that_an_update_leaves_alone_is_not_null() {
    let Some(db) = Db::postgres() else { return };
    db.sql("CREATE TABLE $.t (id INT PRIMARY KEY, n INT, big TEXT); ALTER TABLE $.t ALTER big SET STORAGE EXTERNAL");
    let site = Site::new(
        &db.config("tables: $.t")
            .replace("sinks: {", "sinks: { csv: { type: file, from: shop.t, path: csv, format: csv },"),
    );
    site.once();
    db.sql("BEGIN; INSERT INTO $.t VALUES (1, 0, repeat('x', 9000)), (2, 0, repeat('y', 9000)); UPDATE $.t SET n = 1; COMMIT; UPDATE $.t SET big = NULL WHERE id = 2");
    site.once();
    assert_eq!(changes(&site.read("out"))[2..], ["u {id:1,n:1}", "u {id:2,n:1}", "u {id:2,n:1,big:null}"]);
    let tuples: Vec<_> =
        json_lines(&site.read("ums")).iter().flat_map(|own| own["payload"].as_array().unwrap().clone()).collect();
    assert_eq!(
        tuples.iter().map(|own| own["unchanged"][0].as_str()).collect::<Vec<_>>()[2..],
        [Some("big"), Some("big"), None]
    );
    assert!(
        site.read("csv").starts_with("id,n,big,_op,_seq,_unchanged\n")
            && site.read("csv").matches(",big\n").count() == 2
    );
    db.assert_replays(&site.read("out"), "t");

    // Under a new key no target has the value, so it is read from the table.
    db.sql("UPDATE $.t SET id = 3 WHERE id = 1; UPDATE $.t SET n = 2");
    site.once();
    db.assert_replays(&site.read("out"), "t");
}

#[test]
fn a_publication_limits_the_snapshot_as_it_does_the_log() {
    let Some(db) = Db::postgres() else { return };
    db.sql(
        "CREATE TABLE $.t (id INT PRIMARY KEY, v INT, hidden INT, g INT GENERATED ALWAYS AS (v + 1) STORED); INSERT INTO $.t VALUES (1, 1, 1), (-1, 1, 1);
         CREATE PUBLICATION part FOR TABLE $.t (id, v) WHERE (id > 0)",
    );
    let site = db.site("tables: $.t, publication: part, slot: mine");
    site.once();
    db.sql("INSERT INTO $.t VALUES (2, 2, 2), (-2, 2, 2)");
    site.once();
    assert_eq!(changes(&site.read("out")), ["i {id:1,v:1}", "i {id:2,v:2}"]);
    assert_eq!(db.sql("SELECT slot_name FROM pg_replication_slots"), "mine\n");
}
