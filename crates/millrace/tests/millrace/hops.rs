//! Sinks that send events away, and tiers of Millraces.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use millrace_testkit::peers::{free_port, succeed, tool};

use crate::agent::file;
use crate::site::{Site, assert_same, json_lines, numbered};
use crate::wire::serve_http;

/// The log `logs/app.log`, and a sink `out` with these options.
fn sending(options: &str) -> Site {
    Site::new(&format!(
        "sources: {{ app: {{ type: tail, paths: logs/app.log }} }}\nsinks: {{ out: {{ from: app, {options} }} }}"
    ))
}

#[test]
fn two_tiers_with_failover_lose_nothing_when_either_collector_is_killed() {
    let (site, ports) = (Site::new(""), [free_port(), free_port()]);
    let mut edge =
        file("type=taildir filegroups=g filegroups.g=logs/app.log", "type=file checkpointDir=edge dataDirs=edge", "");
    edge += "a.sinks=k0 k1\na.sinkgroups=g\na.sinkgroups.g.sinks=k1 k0\na.sinkgroups.g.processor.type=failover\n\
        a.sinkgroups.g.processor.priority.k0=10\na.sinkgroups.g.processor.priority.k1=5\na.sinkgroups.g.processor.maxpenalty=200\n";
    for (at, port) in ports.into_iter().enumerate() {
        let keys = ["type=avro", "channel=c", "hostname=127.0.0.1", &format!("port={port}"), "batch-size=50"];
        edge.extend(keys.map(|key| format!("a.sinks.k{at}.{key}\n")));
        let (source, channel) = (
            format!("type=avro bind=127.0.0.1 port={port}"),
            format!("type=file checkpointDir=state{at} dataDirs=state{at}"),
        );
        site.write(
            &format!("collector{at}"),
            file(&source, &channel, &format!("type=file_roll sink.directory=out{at}")),
        );
    }
    site.write("edge.conf", edge);
    let start = |at: usize| Some(site.agent(&format!("collector{at}")));
    let (mut collectors, _edge) = ([start(0), start(1)], site.agent("edge.conf"));
    let lines = |at: usize| site.read_all(&format!("out{at}")).lines().map(str::to_owned).collect::<BTreeSet<_>>();
    let mut written = 0;
    // Writes until a collector has got more, so that what follows happens with events on their way.
    let mut write_until_more_at = |at: usize| {
        let before = lines(at).len();
        site.wait_until(&format!("collector {at} gets more"), || {
            site.append("logs/app.log", numbered(written..written + 500));
            written += 500;
            lines(at).len() > before + 1000
        });
    };
    write_until_more_at(0);
    assert!(lines(1).is_empty());
    for killed in [0, 1, 0, 1] {
        collectors[killed] = None;
        write_until_more_at(1 - killed);
        collectors[killed] = start(killed);
    }
    let expected: BTreeSet<String> = numbered(0..written).lines().map(str::to_owned).collect();
    site.wait_until("every line has arrived", || &lines(0) | &lines(1) == expected);
}

#[test]
fn edges_send_two_topics_over_tls_with_client_certificates_to_two_collectors() {
    let (Some(_), site, ports) = (tool("openssl"), Site::new(""), [free_port(), free_port()]) else { return };
    let issue = |name: &str, authority: &str, extra: &str| {
        let signed = format!(
            "-CA {authority}.pem -CAkey {authority}.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{extra}"
        );
        let own = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} -keyout {name}.key -out {name}.pem"
        );
        succeed(
            site.here(tool("openssl").unwrap())
                .args(own.split(' '))
                .args(signed.split(' ').filter(|_| !authority.is_empty())),
        );
    };
    [("ca", "", ""), ("collector", "ca", "127.0.0.1"), ("edge", "ca", "127.0.0.1")]
        .into_iter()
        .for_each(|(name, by, address)| issue(name, by, address));
    let start = |name: &str, config: String| {
        site.write(&format!("{name}.yaml"), format!("data_dir: {name}.data\n{config}"));
        site.started(&format!("run -c {name}.yaml"))
    };
    let collector = |at: usize| {
        let source = format!(
            "type: avro, listen: {}, tls: {{ cert: collector.pem, key: collector.key, client_ca: ca.pem }}",
            ports[at]
        );
        let sink = format!("type: file, from: in, path: out{at}, line_prefix: '%t %{{host}} %{{file}} '");
        let table =
            "tables: { t: { from: in, steps: [{ pattern: '{n}' }, { save_as: [{ column: n, type: long }] }] } }";
        start(
            &format!("collector{at}"),
            format!("sources: {{ in: {{ {source} }} }}\n{table}\nsinks: {{ out: {{ {sink} }} }}"),
        )
    };
    let edge = |name: &str, identity: &str| {
        let source = |log: &str| {
            format!(
                "{log}: {{ type: tail, paths: logs/{name}.{log}, headers: {{ host: {name} }}, time: {{ regex: 'at=(\\d+)', format: epoch_millis }} }}"
            )
        };
        let sink = format!(
            "type: avro, from: [app, net], endpoints: ['127.0.0.1:{}', '127.0.0.1:{}'], balance: failover",
            ports[0], ports[1]
        );
        let tls = format!("tls: {{ ca: ca.pem{identity} }}, reconnect_every: 1ms");
        start(
            name,
            format!("sources: {{ {}, {} }}\nsinks: {{ up: {{ {sink}, {tls} }} }}", source("app"), source("net")),
        )
    };
    let (first, _second) = (collector(0), collector(1));
    let _edges = [
        edge("one", ", cert: edge.pem, key: edge.key"),
        edge("two", ", cert: edge.pem, key: edge.key"),
        edge("stranger", ""),
    ];
    let line = |name: &str, log: &str, time: u32| {
        site.append(&format!("logs/{name}.{log}"), format!("at={time}\n"));
        format!("{time} {name} {} at={time}\n", site.path(&format!("logs/{name}.{log}")).display())
    };
    line("stranger", "app", 9);
    site.wait_for_message("peer sent no certificates", 1);
    let mut expected = String::new();
    for (name, log) in [("one", "app"), ("one", "net"), ("two", "net")] {
        expected += &line(name, log, 1234);
        site.wait_for("out0", &expected);
    }
    let topics = json_lines(&site.run("topic list -c one.yaml --format json").stdout);
    let origin = format!(
        "\"dead.origin\":\"{}/0/0\"",
        topics.iter().find(|topic| topic["topic"] == "net").unwrap()["incarnation"].as_str().unwrap()
    );
    site.wait_until("a dead letter names the edge's topic", || {
        site.run("topic tail _dead -c collector0.yaml").stdout.contains(&origin)
    });

    drop(first);
    issue("collector", "ca", "10.9.9.9");
    let renewed = line("two", "app", 5678);
    site.wait_for_message("certificate not valid for name \"127.0.0.1\"", 1);
    [("ca", "", ""), ("collector", "ca", "127.0.0.1"), ("edge", "ca", "127.0.0.1")]
        .into_iter()
        .for_each(|(name, by, address)| issue(name, by, address));
    site.wait_for("out1", &renewed);
    assert_eq!(site.read("out0"), expected);
}

#[test]
fn s2_an_error_about_the_destination_keeps_the_events_and_one_about_an_event_costs_only_that() {
    let (status, received) = (Arc::new(AtomicU16::new(403)), Arc::new(Mutex::new(String::new())));
    let (answer, taken) = (status.clone(), received.clone());
    let port = serve_http(move |head, body| match answer.load(Ordering::Relaxed) {
        _ if !head.contains("x-key: k") => 401,
        200 if body.contains("poison") => 400,
        200 if body.len() > 10_000 => 413,
        200 => {
            taken.lock().unwrap().push_str(body);
            200
        }
        other => other,
    });
    let site = sending(&format!("type: http, url: 'http://127.0.0.1:{port}/in?key=hunter2', headers: {{ X-Key: k }}"));
    site.write("logs/app.log", numbered(0..700) + "poison\n" + &numbered(700..1500));
    let _running = site.start();
    for refusal in [403, 404] {
        status.store(refusal, Ordering::Relaxed);
        site.wait_for_message(&format!("answered {refusal}"), 1);
        site.run("status -c m.yaml").expect(1).says(&["sink:out is failing", &format!("answered {refusal}")]);
    }
    status.store(200, Ordering::Relaxed);
    site.wait_until("all is delivered", || site.stage("sink:out")["done"] == 1500);
    assert_same(&received.lock().unwrap(), &numbered(0..1500));
    site.run("topic tail _dead -c m.yaml").says(&["poison", "answered 400 Bad Request: said"]);
    site.run("status -c m.yaml").expect(0);
    assert!(!site.read("messages").contains("hunter2"));
}

#[test]
fn flumes_http_sink_posts_each_body_once_on_200() {
    let (site, received) = (Site::new(""), Arc::new(Mutex::new(Vec::new())));
    let taken = received.clone();
    let port = serve_http(move |head, body| {
        taken.lock().unwrap().push(body.to_owned());
        if body == "1" || !head.contains("content-type: text/x") { 404 } else { 200 }
    });
    let sink = format!(
        "type=http endpoint=http://127.0.0.1:{port}/ contentTypeHeader=text/x defaultRollback=true rollback.4XX=false"
    );
    site.write("flume", file("type=seq totalEvents=3", "type=memory", &sink));
    let agent = site.agent("flume");
    site.wait_until("all is posted", || received.lock().unwrap().len() >= 3);
    agent.stop();
    assert_eq!(*received.lock().unwrap(), ["0", "1", "2"]);
    site.run("topic tail _dead -c flume").says(&["answered 404"]);
}

#[test]
fn a_program_gets_a_batch_again_until_it_acknowledges_it() {
    let site = sending("type: exec, command: [sh, sink.sh], batch_size: 2");
    let script = "while read -r batch; do\n case $batch in *three*) [ -e failed ] || { touch failed; echo no disk >&2; exit 3; }; echo REJECT 0 odd;; esac\n\
        echo \"$batch\" >> out; echo OK\ndone";
    site.write("sink.sh", script);
    site.write("logs/app.log", "one\ntwo\nthree\nfour\n");
    site.once().says(&["`sh` has ended (exit status: 3): no disk"]);
    let bodies = |batch: &serde_json::Value| [0, 1].map(|at| batch[at]["body"].as_str().unwrap().to_owned());
    assert_eq!(
        json_lines(&site.read("out")).iter().map(bodies).collect::<Vec<_>>(),
        [["one", "two"], ["three", "four"]]
    );
    site.run("topic tail _dead -c m.yaml").says(&["three", "the program rejected it: odd"]);
}

#[test]
fn a_group_shares_batches_among_the_members_that_work() {
    let members = format!(
        "a: {{ type: file, path: a }}, down: {{ type: thrift, endpoints: {} }}, b: {{ type: file_roll, dir: b }}",
        free_port()
    );
    let site = sending(&format!("type: group, balance: round_robin, batch_size: 10, members: {{ {members} }}"));
    site.write("logs/app.log", numbered(0..60));
    site.once().says(&["member `down` is failing"]);
    let mut lines: Vec<String> =
        (site.read("a") + &site.read_all("b")).lines().map(|line| format!("{line}\n")).collect();
    lines.sort();
    assert_same(&lines.concat(), &numbered(0..60));
    assert!(site.read("a").starts_with(&numbered(0..10)) && site.read_all("b").starts_with(&numbered(10..20)));
}

#[test]
fn sinks_on_one_channel_share_its_events_and_one_that_fails_holds_none() {
    let site = Site::new("");
    let others = format!(
        "a.sinks=k j down\na.sinks.j.type=file_roll\na.sinks.j.channel=c\na.sinks.j.sink.directory=out\na.sinks.j.sink.pathManager.prefix=j\n\
         a.sinks.down.type=avro\na.sinks.down.channel=c\na.sinks.down.hostname=127.0.0.1\na.sinks.down.port={}",
        free_port()
    );
    site.write(
        "flume",
        file("type=seq totalEvents=5000", "type=memory", "type=file_roll sink.directory=out") + &others,
    );
    let agent = site.agent("flume");
    site.wait_until("all is written", || site.read_all("out").lines().count() >= 5000);
    agent.stop();
    let mut numbers: Vec<usize> = site.read_all("out").lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort();
    assert_eq!(numbers, (0..5000).collect::<Vec<_>>());
}
