//! The `elasticsearch` sink against OpenSearch, and the `hbase` sink against a stand-in for the REST gateway.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use base64::Engine;
use millrace_testkit::servers::OpenSearch;
use serde_json::{Value, json};

use crate::agent::file;
use crate::site::{Site, assert_same, numbered, sorted};
use crate::wire::{http, serve_bodies};

fn indexing(port: u16, options: &str) -> Site {
    Site::new(&format!(
        "sources: {{ app: {{ type: tail, paths: 'logs/*' }} }}\nsinks: {{ out: {{ type: elasticsearch, from: app, urls: 'http://127.0.0.1:{port}', {options} }} }}"
    ))
}

pub fn documents(server: &OpenSearch, index: &str) -> Vec<Value> {
    server.call("POST", &format!("/{index}/_refresh"), "");
    let found: Value =
        serde_json::from_str(&server.call("POST", &format!("/{index}/_search?size=10000"), "{}")).unwrap();
    found["hits"]["hits"].as_array().unwrap().iter().map(|hit| hit["_source"].clone()).collect()
}

fn messages(server: &OpenSearch, index: &str) -> String {
    sorted(
        &documents(server, index)
            .iter()
            .map(|document| format!("{}\n", document["message"].as_str().unwrap()))
            .collect::<String>(),
    )
}

#[test]
fn s1_each_item_has_its_own_outcome_and_a_request_that_is_too_large_is_halved() {
    let Some(server) = OpenSearch::shared() else { return };
    server.call("PUT", "/s1", r#"{"mappings":{"properties":{"n":{"type":"long"}}}}"#);
    let site = indexing(server.port, "index: s1, document: body");
    let line = |n: Value, len: usize| format!("{}\n", json!({ "n": n, "text": "x ".repeat(len) }));
    let good: String = (0..900).map(|n| line(json!(n), 100)).collect();
    site.write(
        "logs/a",
        [good.clone(), line(json!("no write index"), 1), "plain\n".into(), line(json!(1), 600_000), good].concat(),
    );
    site.once();
    assert_eq!(documents(server, "s1").len(), 1800);
    site.dead_letters().says(&["mapper_parsing_exception", "not a JSON object", "413"]);

    // What is sent again is there already.
    site.run("topic seek app sink:out earliest -c m.yaml").expect(0);
    site.once();
    assert_eq!((documents(server, "s1").len(), &site.stage("sink:out")["dead"]), (1800, &json!(6)));
}

#[test]
fn s2_a_refusal_that_is_about_the_destination_keeps_the_events() {
    let Some(server) = OpenSearch::shared() else { return };
    let refusal = Arc::new(AtomicU16::new(403));
    let status = refusal.clone();
    let proxy = serve_bodies(move |head, body| match status.load(Ordering::Relaxed) {
        0 => {
            let start = head.split(" HTTP").next().unwrap();
            let (method, path) = start.split_once(' ').unwrap();
            (200, server.call(method, path, body))
        }
        status => (status, "denied".to_owned()),
    });
    let site = indexing(proxy, "index: s2");
    site.write("logs/a", numbered(0..300));
    server.call("PUT", "/s2", "{}");
    server.call("POST", "/s2/_close", "");
    let _daemon = site.start();
    for (status, said) in [(403, "403 Forbidden: denied"), (404, "404 Not Found"), (0, "index_closed_exception")] {
        refusal.store(status, Ordering::Relaxed);
        site.wait_for_message(said, 1);
        site.run("status -c m.yaml").expect(1).says(&["sink:out is failing"]);
    }
    server.call("PUT", "/s2/_settings", r#"{"index.blocks.write":true}"#);
    server.call("POST", "/s2/_open", "");
    site.wait_for_message("cluster_block_exception", 1);
    server.call("PUT", "/s2/_settings", r#"{"index.blocks.write":false}"#);
    site.wait_until("all is delivered", || site.stage("sink:out")["done"] == 300);
    assert_same(&messages(server, "s2"), &numbered(0..300));
}

#[test]
fn a_table_and_flumes_documents_go_to_the_index_of_their_day() {
    let Some(server) = OpenSearch::shared() else { return };
    let site = Site::new(&format!(
        "sources: {{ app: {{ type: tail, paths: 'logs/*' }} }}
tables: {{ t: {{ from: app, steps: [{{ pattern: '{{}} {{app}} {{n}}' }}, {{ save_as: [app, {{ column: n, type: long }}] }}] }} }}
sinks: {{ out: {{ type: elasticsearch, from: t, urls: ['http://127.0.0.1:{}', 'http://127.0.0.1:{}'], index: '%{{app}}-%Y.%m.%d' }} }}",
        millrace_testkit::peers::free_port(),
        server.port
    ));
    site.write("logs/a", "2026-01-02T03:04:05Z Shop 7\n2026-01-02T03:04:05Z .hidden 8\n");
    site.once();
    assert_eq!(
        documents(server, "shop-2026.01.02"),
        [json!({ "app": "Shop", "n": 7, "@timestamp": "2026-01-02T03:04:05Z" })]
    );
    site.dead_letters().says(&["give no index"]);

    let source = "type=taildir filegroups=g filegroups.g=logs/b positionFile=positions headers.g.timestamp=1767225600000 headers.g.host=h";
    site.write(
        "flume",
        file(source, "type=memory", &format!("type=elasticsearch hostNames=127.0.0.1:{} indexType=bar", server.port)),
    );
    site.write("logs/b", "{\"a\":1}\n");
    let _agent = site.agent("flume");
    site.wait_until("it is indexed", || !documents(server, "flume-2026-01-0*").is_empty());
    let expected = json!({ "@message": { "a": 1 }, "@timestamp": "2026-01-01T00:00:00Z", "@source_host": "h", "@fields": { "timestamp": "1767225600000", "host": "h" } });
    assert_eq!(documents(server, "flume-2026-01-01"), [expected]);
}

#[test]
fn an_old_elasticsearch_is_sent_a_mapping_type_and_a_busy_one_the_same_ids_again() {
    let requests = Arc::new(Mutex::new(Vec::<String>::new()));
    let seen = requests.clone();
    let port = serve_bodies(move |head, body| {
        let mut seen = seen.lock().unwrap();
        seen.extend(head.starts_with("POST").then(|| body.to_owned()));
        let statuses = if seen.len() == 1 { vec![201, 429, 201] } else { vec![201, 409] };
        let items: Vec<_> = statuses.iter().map(|status| json!({ "create": { "status": status } })).collect();
        (200, json!({ "version": { "number": "2.4.6" }, "items": items }).to_string())
    });
    let site = indexing(port, "index: old, mapping_type: log");
    site.write("logs/a", numbered(0..3));
    site.once();
    let requests = requests.lock().unwrap();
    assert!(
        requests.len() == 2
            && requests[0].ends_with(&requests[1])
            && requests[1].matches(r#""_type":"log""#).count() == 2
    );
}

type Cells = Arc<Mutex<BTreeMap<(String, String), String>>>;

/// A table `logs` with the family `f`. Its first write is stored, and then answered with a failure.
fn gateway() -> (u16, Cells) {
    let cells = Cells::default();
    let table = cells.clone();
    let port = serve_bodies(move |head, body| {
        if head.starts_with("GET /logs/schema ") {
            return (200, r#"{"name":"logs","ColumnSchema":[{"name":"f"}]}"#.to_owned());
        } else if !head.starts_with("PUT /logs/") {
            return (404, "Not found".to_owned());
        } else if body.len() > 50_000 {
            return (400, "KeyValue size too large".to_owned());
        }
        let text = |value: &Value| {
            String::from_utf8(base64::engine::general_purpose::STANDARD.decode(value.as_str().unwrap()).unwrap())
                .unwrap()
        };
        let (mut table, set): (_, Value) = (table.lock().unwrap(), serde_json::from_str(body).unwrap());
        let status = if table.is_empty() { 503 } else { 200 };
        for (row, cell) in set["Row"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|row| row["Cell"].as_array().unwrap().iter().map(move |cell| (row, cell)))
        {
            let (old, new) = (table.entry((text(&row["key"]), text(&cell["column"]))).or_default(), text(&cell["$"]));
            *old = if head.contains("?check=increment") {
                (old.parse().unwrap_or(0) + new.parse::<u64>().unwrap()).to_string()
            } else {
                new
            };
        }
        (status, String::new())
    });
    (port, cells)
}

#[test]
fn hbase_gets_each_event_once_from_flumes_simple_and_regex_serializers() {
    let run = |keys: &str, lines: String| {
        let ((port, cells), site) = (gateway(), Site::new(""));
        let sink = format!("type=hbase restUrl=http://127.0.0.1:{port} table=logs columnFamily=f {keys}");
        site.write(
            "flume",
            file(
                "type=taildir filegroups=g filegroups.g=logs/a positionFile=positions headers.g.host=h",
                "type=memory",
                &sink,
            ),
        );
        site.write("m.yaml", site.run("convert flume").expect(0).stdout);
        site.write("logs/a", lines);
        site.once();
        let cells = cells.lock().unwrap().clone();
        (site, cells.into_iter().map(|((row, column), value)| format!("{row} {column} {value}")).collect::<Vec<_>>())
    };
    let (site, cells) = run("", format!("one\n{}\ntwo\n", "x".repeat(60_000)));
    assert!(cells.len() == 3 && cells[2] == "incRow f:iCol 2", "{cells:?}");
    assert_eq!(
        sorted(&cells[..2].iter().map(|cell| format!("{}{}\n", &cell[..7], &cell[43..])).collect::<String>()),
        "default f:pCol one\ndefault f:pCol two\n"
    );
    site.dead_letters().says(&["KeyValue size too large"]);

    let regex = "serializer=org.apache.flume.sink.hbase.RegexHbaseEventSerializer serializer.regex=([a-z]*),(.*) serializer.colNames=ROW_KEY,n
        serializer.rowKeyIndex=0 serializer.depositHeaders=true serializer.regexIgnoreCase=true";
    let (site, cells) = run(regex, "A,1\n9,2\n,3\n".to_owned());
    assert_eq!(cells, ["A f:host h", "A f:n 1"]);
    site.dead_letters().says(&["does not match", "row key has 0 bytes"]);
}

#[test]
fn a_server_that_is_no_hbase_gateway_is_sent_nothing() {
    let port =
        serve_bodies(|head, _| (200, if head.starts_with("GET") { "<html>".to_owned() } else { panic!("{head}") }));
    let site = indexing(port, "table: logs, family: f");
    site.write("m.yaml", site.read("m.yaml").replace("elasticsearch", "hbase"));
    site.write("logs/a", "line\n");
    site.run("run -c m.yaml --once").expect(1).says(&["no HBase REST gateway with a table `logs`"]);
    assert_eq!((http(port, "GET /", "", "").0, &site.stage("sink:out")["pending"]), (200, &json!(1)));
}

#[test]
fn what_an_ingest_pipeline_refuses_goes_to_dead_and_a_server_that_refuses_all_is_passed_over() {
    let Some(server) = OpenSearch::shared() else { return };
    let steps = json!([{ "fail": { "if": "ctx.message == 'stop'", "message": "no" } }, { "grok": { "field": "message", "patterns": ["^line"] } }]);
    server.call("PUT", "/_ingest/pipeline/strict", &json!({ "processors": steps }).to_string());
    let (site, proxy) =
        (indexing(server.port, "index: piped, pipeline: strict"), serve_bodies(|_, _| (404, String::new())));
    site.write(
        "m.yaml",
        site.read("m.yaml")
            .replace("urls: ", &format!("urls: ['http://127.0.0.1:{proxy}', "))
            .replace(", index", "], index"),
    );
    site.write("logs/a", "validation_exception\nstop\nline\n");
    site.once();
    assert_eq!((messages(server, "piped"), &site.stage("sink:out")["dead"]), ("line\n".to_owned(), &json!(2)));
}
