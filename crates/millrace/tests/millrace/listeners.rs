//! What listeners answer, and what bad senders cost.

use std::io::{Read, Write};
use std::net::UdpSocket;
use std::process::Command;

use millrace_testkit::peers::{free_port, is_listening};
use serde_json::json;

use crate::site::{BINARY, Site, assert_same, gzip, json_lines, numbered};
use crate::wire::{answers, avro_call, connect, exchange, framed, http, post, scribe_call, zlib};

/// A source `in` with these options, copied to the file `out`.
fn listening(options: &str, format: &str) -> (Site, u16) {
    let port = free_port();
    let sink = format!("sinks: {{ out: {{ type: file, from: in, path: out, format: {format} }} }}");
    (Site::new(&format!("sources: {{ in: {{ listen: {port}, {options} }} }}\n{sink}")), port)
}

#[test]
fn y1_a_message_in_no_known_dialect_is_kept_and_marked() {
    let (site, port) = listening("type: syslog", "json");
    let _running = site.start();
    let body = r#"date=2026-12-25 devname="fw 1" action=deny"#;
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(format!("<189>{body}\n").as_bytes(), ("127.0.0.1", port)).unwrap();
    site.wait_until("it arrives", || site.read("out").ends_with('\n'));
    let mut event = json_lines(&site.read("out")).remove(0);
    let received = event["header"].as_object_mut().unwrap().remove("timestamp").unwrap();
    assert!(received.as_str().unwrap().parse::<i64>().unwrap() > 1 << 40);
    assert_eq!(
        event,
        json!({ "header": { "host": "127.0.0.1", "facility": "23", "severity": "5", "parsed": "partly" }, "body": body })
    );
}

#[test]
fn y2_three_framings_share_a_port_and_an_absurd_length_costs_one_connection() {
    let (site, port) = listening("type: syslog", "text");
    let (_running, mut steady) = (site.start(), connect(port));
    let counted = "<13>1 - h a - - - two\nlines";
    let stream = format!("{} {counted}<13>1 - h a - - - newline\n<13>1 - h a - - - nul\0", counted.len());
    stream.bytes().for_each(|byte| steady.write_all(&[byte]).unwrap());
    site.wait_for("out", "two\nlines\nnewline\nnul\n");
    let mut absurd = connect(port);
    absurd.write_all(b"<13>1 - h a - - - before\n99999999999 <13>x").unwrap();
    assert_eq!(absurd.read(&mut [0]).unwrap_or(0), 0);
    site.wait_for("out", "two\nlines\nnewline\nnul\nbefore\n");
    steady.write_all(b"<13>1 - h a - - - after\n").unwrap();
    site.wait_for("out", "two\nlines\nnewline\nnul\nbefore\nafter\n");
    site.wait_for_message("announced a message of 99999999999 bytes", 1);
}

#[test]
fn a_full_topic_is_refused_in_each_protocols_words_and_nothing_refused_is_stored() {
    let ports = [(); 5].map(|()| free_port());
    let kinds = ["avro", "thrift", "scribe", "http", "netcat"].into_iter().zip(ports);
    let sources: String = kinds
        .map(|(kind, port)| format!("  {kind}: {{ type: {kind}, listen: {port}, to: c, wait: 50ms }}\n"))
        .collect();
    let site = Site::new(&format!("topics: {{ c: {{ capacity: 5, retention: consumed }} }}\nsources:\n{sources}"));
    let running = site.start();
    let thrift = framed(b"\x82\x21\x01\x0bappendBatch\x19\x1c\x1b\0\x18\x02hi\0\0");
    let round = || {
        let from_end = |answer: Vec<u8>, back: usize| u16::from(answer[answer.len() - back]);
        let rpc = [
            (exchange(ports[0], avro_call()), 1),
            (exchange(ports[1], &thrift), 2),
            (exchange(ports[2], scribe_call(&[("c", "hi")])), 2),
        ];
        (rpc.map(|(answer, back)| from_end(answer, back)), post(ports[3], "{}"), answers(ports[4], "hi\n"))
    };
    assert_eq!(round(), ([0, 0, 0], 200, "OK\n".to_owned()));
    assert_eq!(round(), ([2, 2, 1], 503, "FAILED: the channel is full\n".to_owned()));
    site.run("status -c m.yaml").says(&["topic `c` is full: its capacity is 5 events"]);
    drop(running);
    site.append("m.yaml", "sinks: { out: { type: file, from: c, path: out } }");
    site.once();
    assert_eq!(site.read("out"), "hi\nhi\nhi\n{}\nhi\n");
}

#[test]
fn senders_that_get_no_answers_wait_for_a_full_topic_and_lose_nothing_at_a_stop() {
    let (site, port) = listening("type: tcp", "text");
    let whole = site.read("m.yaml") + "\ntopics: { in: { capacity: 1000, retention: consumed } }";
    site.write("m.yaml", whole.replace("path: out", "path: logs"));
    let running = site.start();
    let mut sender = connect(port);
    sender.write_all((numbered(0..3000) + "unfinished").as_bytes()).unwrap();
    site.wait_until("it waits", || site.stage("source:in")["state"] == "waiting");
    assert_eq!(site.stage("source:in")["done"], 1000);
    running.stop();
    site.write("m.yaml", whole);
    site.once();
    assert_same(&site.read("out"), &(numbered(0..3000) + "unfinished\n"));
}

#[test]
fn bad_senders_cost_only_their_connections_under_a_memory_cap() {
    let ports = [(); 6].map(|()| free_port());
    let kinds = ["avro", "avro, compression: deflate", "scribe", "beats", "http", "thrift"].into_iter().zip(ports);
    let sources: String =
        kinds.map(|(kind, port)| format!("  s{port}: {{ type: {kind}, listen: {port}, to: c }}\n")).collect();
    let site = Site::new(&format!("sources:\n{sources}sinks: {{ out: {{ type: file, from: c, path: out }} }}"));
    let mut capped = site.here(Command::new("sh"));
    capped.args(["-c", "ulimit -d 400000; exec \"$0\" run -c m.yaml", BINARY]);
    let running = site.spawn(capped);
    site.wait_for_message("running", 1);
    let _silent: Vec<_> = (0..300).map(|at| connect(ports[at % 6])).collect();

    let (zeros, huge) = (vec![0; 100 << 20], b"\0\0\0\x01\0\0\0\x01\x7f\xff\xff\xff");
    let many_buffers = [&b"\0\0\0\x01\0\0\0\x7f"[..], &framed(&zeros[..1 << 20]).repeat(100)].concat();
    let bomb = zlib(&zeros);
    for (port, bytes) in [
        (ports[0], b"GET / HTTP/1.1\r\nHost: x\r\n\r\n".to_vec()),
        (ports[0], huge.to_vec()),
        (ports[1], zlib(&many_buffers)),
        (ports[1], avro_call()),
        (ports[2], b"\x7f\xff\xff\xff".to_vec()),
        (ports[2], framed(b"\0\0\0\x03Log\x01\0\0\0\x01\x0f\0\x01\x0c\x7f\xff\xff\xff")),
        (ports[3], [b"2W\0\0\0\x012C", &framed(&bomb)[..]].concat()),
        (ports[3], b"2W\0\0\0\x012J\0\0\0\x01\xff\xff\xff\xff".to_vec()),
        (ports[5], framed(b"\x82\x21\x01\xff\xff\xff\xff\x07")),
    ] {
        let mut stream = connect(port);
        stream.write_all(&bytes).ok();
        let read = stream.read(&mut [0]);
        assert!(
            read.as_ref().map_or_else(|error| error.kind() == std::io::ErrorKind::ConnectionReset, |len| *len == 0),
            "{port}: {read:?}"
        );
    }
    assert_eq!(http(ports[4], "POST /", "Content-Encoding: deflate\r\n", &bomb).0, 413);
    assert!(answers(ports[4], "POST / HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n").starts_with("HTTP/1.1 413"));

    assert_eq!((exchange(ports[0], avro_call()).last(), post(ports[4], "[1]")), (Some(&0), 200));
    site.wait_for("out", "hi\n1\n");
    site.wait_for_message("it speaks HTTP, and this port does not", 1);
    running.stop();
}

#[test]
fn json_lines_come_over_http_and_tcp_and_what_is_not_json_is_not_lost() {
    let (site, port) = listening("type: http", "text");
    let _running = site.start();
    assert_eq!(http(port, "POST /any", "Content-Encoding: gzip\r\n", gzip("{\"a\":1}\r\n{\"a\":2}")).0, 200);
    let (status, why) = http(port, "POST /", "", "{\"a\":3}\n{broken\n");
    assert!(status == 400 && why.contains("line 2"), "{why}");
    assert_eq!(http(port, "POST /", "Content-Type: application/json; charset=GBK\r\n", b"[\"\xd6\xd0\"]").0, 200);
    site.wait_for("out", "{\"a\":1}\n{\"a\":2}\n\"中\"\n");

    let (site, port) = listening("type: tcp, format: json, max_message_size: 1KiB", "text");
    let _running = site.start();
    exchange(port, format!("{{broken\n\"{}\"\n{{\"a\":1}}", "x".repeat(5000)));
    site.wait_for("out", "{\"a\":1}\n");
    assert_eq!(site.stage("source:in")["dead"], 2);
    site.run("topic tail _dead -c m.yaml").says(&["{broken", "not valid JSON", "longer than the limit of 1.0 KiB"]);
}

#[test]
fn the_first_access_rule_that_fits_decides() {
    for (rules, answer) in [
        ("'allow:name:localhost', 'deny:ip:*'", "OK\n"),
        ("'deny:ip:127.0.0.?', 'allow:ip:*'", ""),
        ("'deny:ip:10.0.0.0/8'", "OK\n"),
    ] {
        let (site, port) = listening(&format!("type: netcat, access: [{rules}]"), "text");
        let _running = site.start();
        assert_eq!(answers(port, "x\n"), answer, "{rules}");
    }
}

#[test]
fn r2_a_listener_changes_protocol_on_its_port_and_one_that_cannot_bind_is_refused() {
    let ((site, port), steady) = (listening("type: netcat, protocol: udp", "text"), free_port());
    let udp = site
        .read("m.yaml")
        .replace("sources: {", &format!("sources: {{ steady: {{ type: tcp, listen: {steady}, to: in }},"));
    site.write("m.yaml", &udp);
    let (running, mut connection) = (site.start(), connect(steady));
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"one\ntwo", ("127.0.0.1", port)).unwrap();
    site.wait_for("out", "one\ntwo\n");
    let tcp = udp.replace("protocol: udp", "protocol: tcp");
    site.write("m.yaml", &tcp);
    site.wait_for_message("reloaded", 1);
    assert_eq!(answers(port, "three\n"), "OK\n");

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = taken.local_addr().unwrap();
    let mut kept = connect(port);
    kept.write_all(b"fo").unwrap();
    site.write("m.yaml", tcp.replace(&format!("listen: {port}"), &format!("listen: '{busy}'")));
    site.wait_for_message(&format!("cannot listen on {busy} (TCP): Address already in use"), 1);
    kept.write_all(b"ur\n").and_then(|()| kept.read_exact(&mut [0; 3])).unwrap();
    // It needs the port that it had, and one that is taken.
    site.write("m.yaml", tcp.replace(&format!("listen: {port}"), &format!("listen: [{port}, '{busy}']")));
    site.wait_for_message(&format!("cannot listen on {busy}"), 2);
    site.wait_until("the old one listens again", || is_listening(port));
    connection.write_all(b"five\n").unwrap();
    site.wait_for("out", "one\ntwo\nthree\nfour\nfive\n");
    running.stop();
    site.run("run -c m.yaml").expect(1).says(&["source:in: cannot listen on"]);
}

#[test]
fn a_stop_stores_all_that_was_read_also_for_a_full_topic_and_for_one_that_is_new() {
    let port = free_port();
    let source = format!("sources: {{ in: {{ type: tcp, format: json, listen: {port}, to: 'logs_%{{kind}}' }} }}");
    let site = Site::new(&format!("topics: {{ 'logs_*': {{ capacity: 4, retention: consumed }} }}\n{source}"));
    let running = site.start();
    let lines =
        |kind: &str, count: usize| format!("{}\n", json!({ "header": { "kind": kind }, "body": "x" })).repeat(count);
    exchange(port, lines("old", 20_000) + &lines("new", 1));
    running.stop();
    site.append("m.yaml", "\nsinks: { out: { type: file, from: 'logs_*', path: 'out/%{kind}/%{none}/all' } }");
    site.once();
    assert_eq!((site.read("out/old/all").len(), site.read("out/new/all")), (40_000, "x\n".to_owned()));
}

#[test]
fn senders_of_long_lines_take_turns_with_the_memory() {
    let (site, port) = listening("type: tcp", "text");
    let (_running, line) = (site.start(), "x".repeat(3 << 20));
    let mut senders: Vec<_> = (0..40).map(|_| connect(port)).collect();
    std::thread::scope(|scope| {
        for sender in &mut senders {
            scope.spawn(|| sender.write_all(line.as_bytes()).and_then(|()| sender.write_all(b"\n")).unwrap());
        }
    });
    site.wait_until("all are stored", || site.stage("sink:out")["done"] == 40);
    assert_eq!(site.path("out").metadata().unwrap().len(), 40 * (line.len() as u64 + 1));
}
