//! Snapshots beside the log, under writes and kills.

use std::time::Duration;

use millrace_testkit::servers::Make;

use super::Db;
use crate::site::{Site, json_lines};

const ROWS: usize = 9_999;

/// Statements that all succeed, whatever the table holds.
pub fn writes(db: &Db, rng: &mut fastrand::Rng, round: usize) -> String {
    let sleep = if db.as_mysql().is_some() { "DO SLEEP(0.004);" } else { "SELECT pg_sleep(0.004);" };
    let one = |step: usize| {
        let (id, fresh) = (rng.usize(..ROWS), 100_000 * (round + 1) + step);
        let statement = match rng.u8(..10) {
            _ if step == 100 && round % 3 == 1 => format!("ALTER TABLE $.t ADD COLUMN c{round} INT DEFAULT {round}"),
            _ if step == 100 && round % 6 == 2 => format!("ALTER TABLE $.t DROP COLUMN c{}", round - 1),
            0 => format!("DELETE FROM $.t WHERE id BETWEEN {id} AND {id} + 3"),
            1 => format!("UPDATE $.t SET id = {fresh} WHERE id = {id}"),
            2 => format!("INSERT INTO $.t (id, n, v) VALUES ({fresh}, 0, 'new')"),
            3 => format!(
                "BEGIN; DELETE FROM $.t WHERE id = {id}; {sleep} INSERT INTO $.t (id, n, v) VALUES ({id}, -1, NULL); COMMIT"
            ),
            4 => format!("BEGIN; UPDATE $.t SET n = 0 WHERE id > {id} AND id < {id} + 50; {sleep} ROLLBACK"),
            _ => format!("UPDATE $.t SET n = n + 1 WHERE id % 199 = {}", id % 199),
        };
        format!("{statement}; {sleep}")
    };
    (0..150).map(one).collect()
}

#[test]
fn c4_under_writes_ddl_and_kills_the_output_replays_to_the_table() {
    let seed = std::env::var("MILLRACE_SEED").map_or(1, |seed| seed.parse().unwrap());
    for db in Db::all("churn") {
        let mut rng = fastrand::Rng::with_seed(seed);
        db.sql(&format!(
            "CREATE TABLE $.t (id INT PRIMARY KEY, n INT, v TEXT); INSERT INTO $.t SELECT n, n, 'old' FROM {}",
            db.numbers(ROWS)
        ));
        let site = db.site("tables: $.t, snapshot: changes, snapshot_chunk: 150, snapshot_readers: 3");
        for round in 0..6 {
            let (statements, daemon) = (writes(&db, &mut rng, round), site.start());
            std::thread::scope(|scope| {
                scope.spawn(|| db.sql(&statements));
                let loaded = || site.read("ums").matches("data_initial_data").count();
                let (before, lot) = (loaded(), rng.usize(1..30));
                site.run("snapshot --no-wait -c m.yaml");
                site.wait_until("chunks come", || loaded() >= before + lot);
                std::thread::sleep(Duration::from_millis(rng.u64(..50)));
                drop(daemon);
            });
        }
        // The last snapshot is read under writes from its start to its end.
        let daemon = site.start();
        std::thread::scope(|scope| {
            let asked = scope.spawn(|| site.run("snapshot --replace -c m.yaml").expect(0));
            (2..)
                .map(|round| 3 * round)
                .take_while(|_| !asked.is_finished())
                .for_each(|round| drop(db.sql(&writes(&db, &mut rng, round))));
        });
        drop(daemon);
        site.once();
        let out = site.read("out");
        db.assert_replays(&out, "t");
        // Without its truncate, the output shows whether the earlier rounds have lost a delete.
        db.assert_replays(
            &out.lines().filter(|line| !line.contains(r#""_op":"t""#)).collect::<Vec<_>>().join("\n"),
            "t",
        );
    }
}

#[test]
fn c4_a_snapshot_goes_on_from_its_last_chunk_and_is_not_made_again() {
    for db in Db::all("resumed") {
        db.sql(&format!("CREATE TABLE $.t (id INT PRIMARY KEY); INSERT INTO $.t SELECT n FROM {}", db.numbers(ROWS)));
        let site = db.site("tables: $.t, snapshot_chunk: 40");
        let daemon = site.start();
        site.wait_until("it has begun", || !site.read("out").is_empty());
        drop(daemon);
        assert!(site.stage("source:db")["done"].as_u64().unwrap() < ROWS as u64);
        (0..2).for_each(|_| drop(site.once()));
        assert_eq!(site.read("out").lines().count(), ROWS);
        db.assert_replays(&site.read("out"), "t");
    }
}

#[test]
fn a_snapshot_goes_to_another_topic_on_request() {
    let Some(db) = Db::mysql(Make::Mysql9, "asked") else { return };
    db.sql("CREATE TABLE $.t (id INT PRIMARY KEY); INSERT INTO $.t VALUES (1), (2)");
    let rest = "topics: { again: { rows: true } }\nsinks: { out: { type: file, from: db, path: out }, again: { type: file, from: again, path: again } }";
    let site = Site::new(&(db.source("tables: $.t, snapshot: never") + rest));
    site.once();
    let _daemon = site.start();
    site.run("snapshot db --to nowhere -c m.yaml").expect(2).says(&["topics: { NAME: { rows: true } }"]);
    site.run("snapshot other -c m.yaml").expect(2).says(&["no source `other` captures"]);
    site.run("snapshot asked.x -c m.yaml").expect(1).says(&["no captured table fits `asked.x`"]);
    site.run("snapshot db asked.t --to again -c m.yaml").expect(0).says(&["complete"]);
    db.sql("INSERT INTO $.t VALUES (3)");
    site.wait_until("both have their rows", || {
        site.read("again").lines().count() == 2 && site.read("out").ends_with('\n')
    });
    assert_eq!(json_lines(&site.read("out")).iter().map(|row| &row["id"]).collect::<Vec<_>>(), [3]);
}
