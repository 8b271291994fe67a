//! Servers that are set wrongly, drop their log or fail over; and workers that do.

use millrace_testkit::peers::Postgres;
use millrace_testkit::servers::{Kafka, Make, Mysql};

use super::{Db, MYSQLS, Server};
use crate::client::Hook;
use crate::site::Site;
use crate::worker::{Fleet, wait_until};

/// Runs each statement that a failed run has suggested.
fn mend(db: &Db, site: &Site, expected: usize) {
    let said = site.run("run -c m.yaml --once").expect(1).stderr;
    let mut statements: Vec<_> =
        said.split("run `").skip(1).filter_map(|rest| rest.split_once(";`")).map(|(statement, _)| statement).collect();
    statements.sort_unstable();
    statements.dedup();
    assert_eq!(statements.len(), expected, "{said}");
    statements.into_iter().for_each(|statement| drop(db.sql(statement)));
}

#[test]
fn c3_the_preflight_mends_a_server_and_a_purged_log_stops_all_until_a_snapshot() {
    for (make, server) in MYSQLS.into_iter().filter_map(|make| Some((make, Mysql::new(make)?))) {
        let (ca, hook, db) = (server.ca(), Hook::new(), Db::on(Server::Own(server), "shop"));
        db.sql(
            "CREATE TABLE $.t (id INT PRIMARY KEY); INSERT INTO $.t VALUES (1), (2); ALTER USER app REQUIRE SSL; SET GLOBAL binlog_row_metadata = MINIMAL;
             SET GLOBAL binlog_format = MIXED; REVOKE REPLICATION SLAVE, REPLICATION CLIENT ON *.* FROM app",
        );
        db.site("tables: $.t").run("run -c m.yaml --once").expect(1).says(&["cannot connect", "Access denied"]);
        let site = db.site(&format!("tables: $.t, tls: {{ ca: {} }}", ca.display()));
        site.append("m.yaml", format!("contacts: {{ ops: {{ webhook: '{}' }} }}\nhealth: {{ notify: ops }}", hook.url));
        mend(&db, &site, 3);
        site.once();

        db.sql(
            "DELETE FROM $.t WHERE id = 1; INSERT INTO $.t VALUES (3); FLUSH BINARY LOGS; INSERT INTO $.t VALUES (4)",
        );
        let purge = format!(
            "PURGE BINARY LOGS TO '{}'; SHOW BINARY LOGS",
            db.sql("SHOW BINARY LOGS").lines().last().unwrap().split('\t').next().unwrap()
        );
        site.wait_until("the log is purged", || db.sql(&purge).lines().count() == 1);
        let _daemon = site.start();
        site.wait_until("it alerts", || hook.records().iter().any(|record| record["alert"] == "health:stopped"));
        let missing = match make {
            Make::Mysql8 => "no longer has its log from log.000001:",
            Make::Mysql9 => "purged transactions that were not read: ",
            Make::Mariadb => "the log cannot be read from 0-",
        };
        site.run("status -c m.yaml").expect(1).says(&[missing, "millrace snapshot db"]);
        assert_eq!(site.read("out").lines().count(), 2);
        site.run("snapshot db no.such -c m.yaml").says(&["no captured table fits"]);
        site.run("status -c m.yaml").expect(1).says(&["begins at the log's end"]);
        site.run("snapshot -c m.yaml").expect(0);
        db.sql("INSERT INTO $.t VALUES (5)");
        site.wait_until("it goes on", || site.read("out").contains(r#""id":5"#));
        db.assert_replays(&site.read("out"), "t");
        site.run("status -c m.yaml").expect(0);
    }
}

#[test]
fn c3_the_preflight_mends_postgresql_and_a_lost_slot_stops_all_until_a_snapshot() {
    let Some(mut server) = Postgres::new() else { return };
    let (ca, db) = (server.secure(), Db::on(Server::Postgres(server), "shop"));
    db.sql("CREATE TABLE $.t (id INT PRIMARY KEY); INSERT INTO $.t VALUES (1), (2); CREATE USER app PASSWORD 'p@ss'");
    let site = Site::new(
        &db.config(&format!("tables: $.t, password: p@ss, tls: {{ ca: {} }}", ca.display()))
            .replace("postgres@", "app@"),
    );
    mend(&db, &site, 2);
    mend(&db, &site, 1);
    site.once();
    db.sql("DELETE FROM $.t WHERE id = 1; INSERT INTO $.t VALUES (3)");
    site.wait_until("the slot is free", || db.sql("SELECT active FROM pg_replication_slots") == "f\n");
    db.sql("SELECT pg_drop_replication_slot('millrace_db')");
    site.run("run -c m.yaml --once").expect(1).says(&["slot `millrace_db` is gone, and with it the log from 0/"]);
    site.run("snapshot -c m.yaml").expect(0);
    site.once();
    db.assert_replays(&site.read("out"), "t");
}

#[test]
fn it_follows_a_replica_and_goes_on_from_there_after_a_failover() {
    for make in [Make::Mysql9, Make::Mariadb] {
        let (Some(primary), Some(replica)) = (Mysql::new(make), Mysql::new(make)) else { return };
        let (port, login) = (primary.port, "USER = 'app', @PASSWORD = 's:cr@t'");
        replica.sql(&match make {
            Make::Mariadb => format!("CHANGE MASTER TO @HOST = '127.0.0.1', @PORT = {port}, @{login}, @USE_GTID = slave_pos; START SLAVE").replace(" @", " MASTER_"),
            _ => format!("CHANGE REPLICATION SOURCE TO @HOST = '127.0.0.1', @PORT = {port}, @{login}, @AUTO_POSITION = 1, @SSL = 1; START REPLICA").replace(" @", " SOURCE_"),
        });
        let (primary, replica) =
            (Db::on(Server::Own(primary), "shop"), Db { server: Server::Own(replica), schema: "shop" });
        primary.sql("CREATE TABLE $.t (id INT PRIMARY KEY); INSERT INTO $.t VALUES (1)");
        let site = primary.site("tables: $.t");
        site.once();
        let tagged = if make == Make::Mysql9 { "SET gtid_next = 'AUTOMATIC:blue';" } else { "SET gtid_domain_id = 7;" };
        primary.sql(&format!("FLUSH BINARY LOGS; INSERT INTO $.t VALUES (2); {tagged} INSERT INTO $.t VALUES (3)"));
        site.once();
        primary.sql("INSERT INTO $.t VALUES (4)");
        let count = "SELECT count(*) FROM information_schema.tables WHERE table_schema = '$'";
        site.wait_until("the replica has all", || {
            replica.sql(count) == "1\n" && replica.sql("SELECT count(*) FROM $.t") == "4\n"
        });
        drop(primary);
        replica.sql("STOP REPLICA; INSERT INTO $.t VALUES (5)");
        site.write("m.yaml", replica.config("tables: $.t"));
        site.once();
        assert_eq!(site.read("out").lines().count(), 5);
        replica.assert_replays(&site.read("out"), "t");
    }
}

#[test]
fn in_a_cluster_one_worker_captures_and_another_takes_over() {
    let (Some(kafka), Some(db)) = (Kafka::shared(), Db::postgres()) else { return };
    db.sql("CREATE TABLE $.t (id INT PRIMARY KEY); INSERT INTO $.t VALUES (0)");
    let brokers = kafka.address();
    let sink = format!(
        "sinks: {{ bus: {{ type: kafka, from: shop.t, brokers: '{brokers}', topic: captured, format: json }} }}"
    );
    let fleet =
        Fleet { name: "capture".to_owned(), brokers, catalog: None, pipeline: db.source("tables: $.t") + &sink };
    let mut workers = [fleet.worker("a"), fleet.worker("b")];
    for round in 0..3 {
        db.sql(&format!("INSERT INTO $.t SELECT generate_series({round}01, {round}99)"));
        let site = &workers[round % 2].site;
        wait_until(&workers, "the rows come", || {
            site.stage("sink:bus")["done"].as_u64() >= Some(99 * (round as u64 + 1) + 1)
        });
        workers[round % 2].daemon = None;
        if round > 0 {
            workers[(round + 1) % 2].daemon.is_none().then(|| workers[(round + 1) % 2].start());
        }
    }
    let site = &workers[1].site;
    site.run("snapshot -c m.yaml").expect(0);
    let consume = || site.output(kafka.kcat("-C -e -q -X isolation.level=read_committed -t captured"), "");
    wait_until(&workers, "the snapshot comes", || consume().lines().count() >= 2 * 298);
    assert_eq!(consume().lines().count(), 2 * 298);
    db.assert_replays(&consume(), "t");
}
