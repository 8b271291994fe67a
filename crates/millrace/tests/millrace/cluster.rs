//! Workers on a real Kafka, and a single node that becomes one.

use millrace_testkit::peers::Postgres;
use millrace_testkit::servers::Kafka;
use serde_json::{Value, json};

use crate::client::{Hook, each};
use crate::site::{Site, assert_same, json_lines, numbered, sorted};
use crate::worker::{Fleet, Worker, shares, wait_until};

const APP: &str = "topics: { app: { partitions: 4 } }\nsources: { app: { type: tail, paths: ['logs/*.log'] } }\n";
const COPY: &str = "sinks: { copy: { type: file, from: app, path: out/app.log } }\n";

fn fleet(name: &str, kafka: &Kafka, postgres: Option<&Postgres>, pipeline: &str) -> Fleet {
    Fleet {
        name: name.to_owned(),
        brokers: kafka.address(),
        catalog: postgres.map(Postgres::url),
        pipeline: pipeline.to_owned(),
    }
}

#[track_caller]
fn wait_for_copies(workers: &[&Worker], expected: &str) {
    let found = || workers.iter().map(|worker| worker.site.read_all("out")).collect::<String>();
    wait_until(workers.iter().copied(), "all is copied", || found().len() >= expected.len());
    assert_same(&sorted(&found()), &sorted(expected));
}

#[test]
fn any_worker_takes_definitions_and_shows_the_whole_cluster() {
    let (Some(kafka), Some(postgres), hook) = (Kafka::shared(), Postgres::new(), Hook::new()) else { return };
    let contacts = format!("contacts: {{ ops: {{ webhook: '{}' }} }}\n", hook.url);
    let fleet = fleet("whole", kafka, Some(&postgres), &[APP, COPY, &contacts].concat());
    let (a, mut b) = (fleet.worker("a"), fleet.worker("b"));
    let at_a = a.admin();
    let at_b = b.reached_by(&at_a);
    let is_even = |cluster: Value| shares(&cluster, "sink:copy").into_values().eq([2, 2]);
    wait_until([&a, &b], "the work is divided", || is_even(at_a.get("cluster")) && is_even(at_b.get("cluster")));
    wait_until([&a, &b], "b has heard of a", || each(&at_b.get("cluster")["workers"], "/is_this") == [false, true]);

    at_a.define("tables/rows", json!({ "from": "app", "steps": [{ "pattern": "line {number} {rest}" }] }));
    let rule = json!({ "from": "app", "keywords": "ERROR", "threshold": 4, "window": "1h", "notify": "ops" });
    at_b.define("alerts/errors", rule);
    let has_both =
        |worker: &Worker| ["tables:app", "alerts:app"].iter().all(|stage| !worker.site.stage(stage).is_null());
    wait_until([&a, &b], "both have both", || {
        let cluster = at_a.get("cluster");
        has_both(&a) && has_both(&b) && shares(&cluster, "alerts:app").into_values().eq([2, 2])
    });
    for (at, worker) in [&a, &b, &a, &b].into_iter().enumerate() {
        worker.site.append(&format!("logs/{at}.log"), numbered(at * 100..at * 100 + 100) + "line ERROR here\n");
    }
    assert_eq!(hook.briefs(&a.site, 1), ["errors firing [] 4+0"]);
    wait_for_copies(&[&a, &b], &(numbered(0..400) + &"line ERROR here\n".repeat(4)));
    for worker in [&a, &b] {
        wait_until([&a, &b], "one ledger, and one list of alerts", || {
            ["source:app", "tables:app", "sink:copy"].iter().all(|stage| worker.site.stage(stage)["done"] == 404)
                && worker.site.run("alert list -c m.yaml").stdout.contains("errors")
        });
        worker.site.run("status -c m.yaml").expect(0);
        assert_eq!(
            json_lines(&worker.site.run("topic tail rows -n 500 --format json -c m.yaml").expect(0).stdout).len(),
            404
        );
    }
    a.site.run("alert silence err* 1h -c m.yaml").expect(0);
    b.site.wait_until("the silence is known", || b.site.run("alert silences -c m.yaml").stdout.contains("err*"));
    a.site.wait_until("the history is shared", || at_b.get("alerts/history").to_string().contains("errors"));

    b.daemon = None;
    wait_until([&a], "the other has all, and says why", || {
        shares(&at_a.get("cluster"), "sink:copy") == [("a".to_owned(), 4)].into()
            && each(&at_a.get("cluster")["workers"], "/presence") == ["running", "lost"]
            && a.site.run("alert list -c m.yaml").stdout.contains("health:absent")
    });
    a.site.run("status -c m.yaml").expect(1).says(&["worker b: it has not been heard from"]);
    a.site.run("topic forget worker:a -c m.yaml").says(&["no stopped or lost worker is called `a`"]);
    a.site.run("topic forget worker:b -c m.yaml").expect(0);
    a.site.wait_until("all is well", || a.site.run("status -c m.yaml").code == 0);
    assert_eq!(hook.requests().len(), 1);
}

#[test]
fn a_host_buffers_while_kafka_is_away_and_says_so() {
    let Some(mut kafka) = Kafka::new() else { return };
    let mut worker = fleet("away", &kafka, None, &[APP, COPY].concat()).worker("a");
    worker.site.append("logs/a.log", numbered(0..1000));
    wait_for_copies(&[&worker], &numbered(0..1000));
    kafka.kill();
    worker.site.append("logs/a.log", numbered(1000..2000));
    wait_until([&worker], "the lines are buffered", || worker.site.stage("source:app")["done"] == 2000);
    worker.daemon = None;
    worker.site.remove("logs/a.log");
    worker.site.append("logs/b.log", numbered(2000..3000));
    worker.start();
    wait_until([&worker], "it names the cause", || {
        let status = worker.site.run("status -c m.yaml");
        status.code == 1 && status.stdout.contains(&kafka.address()) && worker.site.stage("source:app")["done"] == 3000
    });
    kafka.start();
    wait_for_copies(&[&worker], &numbered(0..3000));
    wait_until([&worker], "all is well", || worker.site.run("status -c m.yaml").code == 0);
    worker.stop();
}

#[test]
fn a_sink_that_cannot_write_counts_as_failing_until_it_can() {
    let Some(kafka) = Kafka::shared() else { return };
    let mut worker = fleet("failing", kafka, None, &[APP, COPY, "health: { failing: 3s }"].concat()).machine("a");
    worker.site.write("out", "a file, where the sink needs a folder");
    worker.site.append("logs/a.log", numbered(0..10));
    worker.start();
    wait_until([&worker], "it alerts", || worker.site.run("alert list -c m.yaml").stdout.contains("health:failing"));
    assert!(!worker.site.read("messages").contains("working again"));
    worker.site.remove("out");
    wait_for_copies(&[&worker], &numbered(0..10));
}

#[test]
fn a_single_node_moves_in_with_its_definitions_accounts_counts_and_unread_events() {
    let (Some(kafka), Some(postgres), hook) = (Kafka::shared(), Postgres::new(), Hook::new()) else { return };
    let pipeline = format!(
        "sources: {{ app: {{ type: tail, paths: ['logs/*.log'] }} }}\ncontacts: {{ ops: {{ webhook: '{}' }} }}
sinks: {{ copy: {{ type: file, from: app, path: out/app.log }}, stuck: {{ type: file, from: rows, path: late/rows, format: json }} }}
tables: {{ rows: {{ from: app, steps: [{{ pattern: 'line {{number}} {{rest}}' }}] }} }}",
        hook.url
    );
    let fleet = fleet("moved", kafka, Some(&postgres), &pipeline);
    let mut worker = fleet.machine("a");
    worker.site.write("m.yaml", format!("server: {{ listen: {} }}\n{}", worker.port, fleet.pipeline));
    worker.site.write("late", "a file, where the sink needs a folder");
    worker.start();
    let admin = worker.admin();
    admin.define(
        "alerts/many",
        json!({ "from": "app", "keywords": "line", "threshold": 1500, "window": "1h", "notify": "ops" }),
    );
    worker.site.append("logs/a.log", numbered(0..1000));
    wait_for_copies(&[&worker], &numbered(0..1000));
    wait_until([&worker], "the lines are counted", || {
        worker.site.stage("alerts:app")["done"] == 1000 && worker.site.stage("alerting:windows")["pending"] == 0
    });
    worker.stop();

    worker.site.remove("late");
    worker.site.write("m.yaml", fleet.config("a", worker.port));
    worker.start();
    worker.site.wait_for_message("moved this node's positions", 1);
    let other = fleet.worker("b");
    assert_eq!(other.reached_by(&admin).get("definitions/alerts/many")["body"]["threshold"], 1500);
    worker.site.append("logs/a.log", numbered(1000..1499));
    wait_for_copies(&[&worker, &other], &numbered(0..1499));
    let rows = || worker.site.read_all("late") + &other.site.read_all("late");
    wait_until([&worker, &other], "the unread rows are written", || rows().lines().count() >= 1499);
    let mut numbers: Vec<usize> =
        json_lines(&rows()).iter().map(|row| row["number"].as_str().unwrap().parse().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..1499));
    wait_until([&worker, &other], "the ledger goes on", || {
        ["source:app", "tables:app", "alerts:app", "sink:copy"]
            .iter()
            .all(|stage| other.site.stage(stage)["done"] == 1499)
    });
    assert!(hook.requests().is_empty());
    other.site.append("logs/b.log", numbered(1499..1500));
    assert_eq!(hook.briefs(&worker.site, 1), ["many firing [] 1500+0"]);
}

#[test]
fn what_a_former_consumer_group_has_not_read_moves_in_too() {
    let Some(kafka) = Kafka::shared() else { return };
    let (fleet, tail) = (fleet("grouped", kafka, None, &[APP, COPY].concat()), "path: out/app.log");
    let mut worker = fleet.machine("a");
    let clustered = worker.site.read("m.yaml");
    worker.site.write("m.yaml", fleet.pipeline.replace(tail, &format!("{tail}, consumer_group: all")));
    worker.site.append("logs/a.log", numbered(0..100));
    worker.site.once();
    worker.site.pipe("topic produce app -c m.yaml", numbered(100..300)).expect(0);
    worker.site.write("m.yaml", clustered);
    worker.start();
    wait_for_copies(&[&worker], &numbered(0..300));
}

#[test]
fn a_foreign_record_is_an_event_and_a_dead_letter_can_be_sent_again() {
    let Some(kafka) = Kafka::shared() else { return };
    let table = |kind: &str| {
        format!(
            "{APP}tables: {{ rows: {{ from: app, steps: [{{ pattern: 'n {{n}}' }}, {{ save_as: [{{ column: n, type: {kind} }}] }}] }} }}
sinks: {{ copy: {{ type: file, from: rows, path: out/rows, format: json }} }}"
        )
    };
    let mut fleet = fleet("foreign", kafka, None, &table("long"));
    let worker = fleet.worker("a");
    let site = &worker.site;
    site.append("logs/a.log", "n 1\n");
    wait_for_copies(&[&worker], "{\"n\":1}\n");
    site.output(kafka.kcat("-P -t foreign.app"), "n 2\nn 2.5\n");
    wait_for_copies(&[&worker], "{\"n\":1}\n{\"n\":2}\n");
    site.wait_until("the third is dead", || site.dead_letters().stdout.contains("n 2.5"));
    fleet.pipeline = table("double");
    site.write("m.yaml", fleet.config("a", worker.port));
    site.wait_for_message("reloaded", 1);
    for _ in 0..2 {
        site.run("topic resend -c m.yaml").expect(0);
    }
    site.output(kafka.kcat("-P -t foreign.app"), "n 3.5\n");
    wait_for_copies(&[&worker], "{\"n\":1}\n{\"n\":2}\n{\"n\":2.5}\n{\"n\":3.5}\n");
}

#[test]
fn once_drains_a_cluster_and_a_seek_reads_a_partition_again() {
    let Some(kafka) = Kafka::shared() else { return };
    let mut worker = fleet("once", kafka, None, &[APP, COPY].concat().replace('4', "1")).machine("a");
    for lines in [0..500, 500..1000] {
        worker.site.append("logs/a.log", numbered(lines.clone()));
        worker.site.once();
        assert_same(&sorted(&worker.site.read_all("out")), &numbered(0..lines.end));
    }
    worker.start();
    worker.site.run("topic seek app sink:copy earliest -c m.yaml").expect(0);
    wait_for_copies(&[&worker], &numbered(0..1000).repeat(2));
}

#[test]
fn what_a_cluster_cannot_keep_is_refused_by_check() {
    let cluster = "cluster: { name: c, kafka: { brokers: 'k:9092' } }\n";
    for (config, said) in [
        (cluster.replace("name: c", "name: a.b"), "1 to 40 letters"),
        (cluster.replace("brokers: 'k:9092'", ""), "give `brokers`"),
        (cluster.replace("name: c", "name: c, catalog: 'sqlite://x'"), "PostgreSQL"),
        (
            cluster.replace("9092'", "9092', properties: { isolation.level: read_uncommitted }"),
            "cannot keep its promises",
        ),
        (format!("{cluster}server: {{ listen: 7420 }}\n"), "`cluster.catalog`"),
        (format!("{cluster}server: {{ kafka: 9092 }}\n"), "no Kafka port"),
        (format!("{cluster}enrol: {{ server: 'http://localhost:7420' }}\n"), "cannot be an agent too"),
        (format!("{cluster}sinks: {{ s: {{ type: file, from: app, path: x, consumer_group: g }} }}\n"), "shared out"),
    ] {
        Site::new(&(config + APP)).run("check m.yaml").expect(2).says(&[said]);
    }
    Site::new(&[cluster, APP, COPY].concat()).run("check m.yaml").expect(0);
}
