//! The Kafka port, with kcat and Kafka's Java client.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::process::Command;

use millrace_log::kafka::{Codec, Records, encode};
use millrace_testkit::peers::free_port;
use millrace_testkit::servers::{certificates, kafka_tool};
use serde_json::json;

use crate::site::{Daemon, Site, assert_same, json_lines, numbered, sorted, tool};
use crate::wire::{connect, exchange, framed};

struct Port {
    site: Site,
    port: u16,
}

impl Port {
    fn new(options: &str, more: &str) -> Self {
        let port = free_port();
        Self { site: Site::new(&format!("server: {{ kafka: {{ listen: {port}, {options} }} }}\n{more}")), port }
    }

    fn kcat(&self, args: &str) -> Command {
        let mut kcat = self.site.here(tool("kcat").unwrap());
        kcat.args(["-b", &format!("127.0.0.1:{}", self.port)]).args(args.split(' '));
        kcat
    }

    fn java(&self, line: &str) -> Option<Command> {
        kafka_tool(&self.site.path(""), &format!("{line} --bootstrap-server 127.0.0.1:{}", self.port))
            .map(|java| self.site.here(java))
    }

    #[track_caller]
    fn read(&self, args: &str) -> String {
        self.site.output(self.kcat(&format!("-C -e -q -X fetch.wait.max.ms=20 -X check.crcs=true {args}")), "")
    }

    /// The answer to one request, after its correlation id.
    fn ask(&self, key: i16, version: i16, body: &[u8]) -> Vec<u8> {
        let (mut stream, mut len) = (connect(self.port), [0; 4]);
        stream
            .write_all(&framed(&[&key.to_be_bytes()[..], &version.to_be_bytes(), b"\0\0\0\x01\xff\xff", body].concat()))
            .unwrap();
        stream.read_exact(&mut len).unwrap();
        let mut answer = vec![0; u32::from_be_bytes(len) as usize];
        stream.read_exact(&mut answer).unwrap();
        answer.split_off(4)
    }
}

#[test]
fn kcat_produces_with_every_codec_a_stage_reads_it_and_it_comes_back_as_it_lies() {
    let Some(_) = tool("kcat") else { return };
    let port =
        Port::new("", "topics: { kept: { store: memory } }\nsinks: { out: { type: file, from: made, path: out } }");
    let (site, daemon) = (&port.site, port.site.start());
    for (codec, at) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().zip(0..) {
        site.output(
            port.kcat(&format!("-P -t made -z {codec} -X enable.idempotence=true")),
            numbered(at * 20_000..(at + 1) * 20_000),
        );
    }
    site.wait_for("out", &numbered(0..100_000));
    assert!(site.status().iter().any(|line| line["topic"] == "made" && line["bytes"].as_u64() < Some(2_500_000)));
    assert_eq!(site.stage("server:kafka")["done"], 100_000);
    for topic in ["new", "kept"] {
        site.output(port.kcat(&format!("-P -t {topic} -K: -Z -H a=1 -H a=2")), "k:first\nk:\n");
        assert_eq!(port.read(&format!("-t {topic} -o 1 -Z -f %o,%k,%s,%h")), "1,k,NULL,a=1,a=2");
    }
    drop(daemon);

    let _daemon = site.start();
    assert_same(&port.read("-t made"), &numbered(0..100_000));
    assert_same(&port.read("-t made -o -1234"), &numbered(98_766..100_000));
    assert!(site.output(port.kcat("-L"), "").contains("topic \"new\" with 1 partitions"));
    site.run("topic forget made -c m.yaml").expect(2);
    site.run("topic forget new -c m.yaml").expect(0);
    site.output(port.kcat("-P -t new"), "again\n");
    assert_eq!(port.read("-t new -f %o,%s"), "0,again");
}

#[test]
fn a_client_reads_a_sources_headers_seeks_by_time_and_gets_a_table_as_ums() {
    let Some(_) = tool("kcat") else { return };
    let more = "sources: { app: { type: tail, paths: 'logs/*', headers: { host: h } } }
tables: { t: { from: app, steps: [{ pattern: '{} {word}' }] } }";
    let port = Port::new("zone: Asia/Shanghai", more);
    port.site.write("logs/a", "2026-01-01T00:00:00Z one\n2026-01-01T00:00:05Z two\n");
    let _daemon = port.site.start();
    port.site.wait_until("the table is filled", || port.site.stage("tables:app")["done"] == 2);
    let second = port.read("-t app -o s@1767225601000 -f %o|%T|%s|%h");
    assert!(second.starts_with("1|1767225605000|2026-01-01T00:00:05Z two|") && second.contains("host=h"), "{second}");
    assert_eq!(port.read("-t t -f %k"), "data_increment_data.log.millrace.app.t.0.h.0.1767225600000.wh_placeholder");
    let tuple = &json_lines(&port.read("-t t"))[0]["payload"][1]["tuple"];
    assert_eq!([&tuple[1], &tuple[4]], [&json!("2026-01-01 08:00:05.000"), &json!("two")]);
    port.site.write("input", "x\n");
    port.site.finish(&mut port.kcat("-P -t t -l input")).expect(1).says(&["Invalid topic"]);
}

#[test]
fn the_java_client_creates_produces_consumes_and_is_told_what_is_not_there() {
    let port = Port::new("", "");
    let (Some(create), site) = (port.java("TopicCommand --create --topic j --partitions 3"), &port.site) else {
        return;
    };
    let (daemon, java) = (site.start(), |line: &str| port.java(line).unwrap());
    site.output(create, "");
    for (codec, at) in ["gzip", "snappy", "lz4", "zstd"].into_iter().zip(0..) {
        site.output(
            java(&format!("ConsoleProducer --topic j --compression-codec {codec}")),
            numbered(at * 5000..(at + 1) * 5000),
        );
    }
    let consume = |count: usize| {
        site.output(
            java(&format!("consumer.ConsoleConsumer --topic j --group g --from-beginning --max-messages {count}")),
            "",
        )
    };
    let first = consume(12_000);
    drop(daemon);
    let _daemon = site.start();
    assert_same(&sorted(&(first + &consume(8000))), &numbered(0..20_000));
    let described = site.output(java("consumer.group.ConsumerGroupCommand --describe --group g"), "");
    let lags: Vec<_> = described
        .lines()
        .filter(|line| line.starts_with("g "))
        .filter_map(|line| line.split_whitespace().nth(5))
        .collect();
    assert_eq!(lags, ["0"; 3], "{described}");
    site.finish(&mut java("TopicCommand --describe --topic j"))
        .expect(0)
        .says(&["PartitionCount: 3", "retention.ms=604800000"]);
    for (line, why) in [
        ("TopicCommand --create --topic two --replication-factor 2", "one replica"),
        ("TopicCommand --delete --topic j", "TopicDeletionDisabled"),
        (
            "ProducerPerformance --topic j --num-records 1 --record-size 1 --throughput 1 --transactional-id x",
            "TransactionalIdAuthorization",
        ),
    ] {
        site.finish(&mut java(line)).expect(1).says(&[why]);
    }
}

#[test]
fn two_consumers_share_a_group_and_one_takes_over_when_the_other_dies() {
    let port = Port::new("", "topics: { shared: { partitions: 4 } }");
    let (Some(_), Some(_), site) = (tool("kcat"), port.java("TopicCommand"), &port.site) else { return };
    let _daemon = site.start();
    let settings = [
        "session.timeout.ms=4000",
        "heartbeat.interval.ms=300",
        "auto.commit.interval.ms=100",
        "auto.offset.reset=earliest",
    ];
    for (group, kinds) in [("one", ["kcat", "java"]), ("two", ["java", "kcat"])] {
        let consumer = |kind: &str| {
            let mut command = match kind {
                "kcat" => port.kcat(&format!("-q -u -X {} -G {group} shared", settings.join(" -X "))),
                _ => port
                    .java(&format!(
                        "consumer.ConsoleConsumer --topic shared --group {group} --command-property {}",
                        settings.join(" --command-property ")
                    ))
                    .unwrap(),
            };
            Daemon(command.stdout(std::fs::File::create(site.path(kind)).unwrap()).spawn().unwrap())
        };
        let ([dying, _surviving], mut sent) = (kinds.map(consumer), BTreeSet::new());
        let mut send = || {
            let lines: Vec<String> = (0..16).map(|key| format!("{key}:{group} {} {key}\n", sent.len())).collect();
            site.output(port.kcat("-P -t shared -K:"), lines.concat());
            let bodies: BTreeSet<String> =
                lines.iter().map(|line| line.split_once(':').unwrap().1.trim().to_owned()).collect();
            sent.extend(bodies.clone());
            bodies
        };
        let seen = |kind: &str, among: &BTreeSet<String>| -> Vec<String> {
            site.read(kind).lines().filter(|line| among.contains(*line)).map(String::from).collect()
        };
        site.wait_until("each has its share, and no line twice", || {
            let lines = send();
            site.wait_until("the lines are read", || {
                kinds.iter().map(|kind| seen(kind, &lines).len()).sum::<usize>() >= 16
            });
            let shares = kinds.map(|kind| seen(kind, &lines).len());
            shares[0] + shares[1] == 16 && !shares.contains(&0)
        });
        drop(dying);
        let last = send();
        site.wait_until("the other has it all", || seen(kinds[1], &last).len() >= 16);
        assert_eq!(kinds.iter().flat_map(|kind| seen(kind, &sent)).collect::<BTreeSet<_>>(), sent);
    }
}

#[test]
fn with_users_and_tls_only_those_who_log_in_are_served() {
    Site::new("server: { kafka: '0.0.0.0:9092' }")
        .run("check m.yaml")
        .expect(2)
        .says(&["anyone who can reach", "users"]);
    let port = Port::new("users: { app: secret }, tls: { cert: server.pem }", "");
    let (Some(_), Some(()), site) = (tool("kcat"), certificates(&port.site.path("")), &port.site) else { return };
    let _daemon = site.start();
    let login = |mechanism: &str, password: &str| {
        format!(
            "-X security.protocol=sasl_ssl -X ssl.ca.location=ca.pem -X sasl.mechanism={mechanism} -X sasl.username=app -X sasl.password={password}"
        )
    };
    for (mechanism, at) in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].into_iter().zip(0..) {
        site.output(
            port.kcat(&format!("-P -t safe {}", login(mechanism, "secret"))),
            numbered(at * 9000..(at + 1) * 9000),
        );
        site.finish(&mut port.kcat(&format!("-L -m 2 {}", login(mechanism, "guess"))))
            .expect(1)
            .says(&["wrong name or password"]);
    }
    assert_same(&port.read(&format!("-t safe {}", login("PLAIN", "secret"))), &numbered(0..27_000));
    site.finish(&mut port.kcat("-L -m 2 -X security.protocol=ssl -X ssl.ca.location=ca.pem")).expect(1);
    site.wait_for_message("it has not logged in", 1);
    let module = "org.apache.kafka.common.security.scram.ScramLoginModule required username=app password=secret;";
    let tls = "security.protocol=SASL_SSL\nssl.truststore.type=PEM\nssl.truststore.location=ca.pem";
    site.write("client", format!("{tls}\nsasl.mechanism=SCRAM-SHA-512\nsasl.jaas.config={module}"));
    if let Some(java) = port.java("GetOffsetShell --topic safe --command-config client") {
        assert_eq!(site.output(java, ""), "safe:0:27000\n");
    }
    assert!(!site.read("messages").contains("secret"));
}

/// A request that produces ten events to topic `t`, from this place in a producer's sequence.
fn produce(producer: &[u8], first: i32) -> Vec<u8> {
    let millrace_model::Batch::Events(events) = millrace_testkit::events(0..10) else { unreachable!() };
    let (mut batch, body) =
        encode(&Records { bytes: events.records().clone(), count: 10, base_time: 0, max_time: 9 }, Codec::None)
            .unwrap();
    batch[43..57].copy_from_slice(&[producer, &first.to_be_bytes()].concat());
    batch.extend(body);
    let checksum = crc_fast::crc32_iscsi(&batch[21..]);
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    [&b"\xff\xff\xff\xff\0\0\x10\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0"[..], &framed(&batch)].concat()
}

/// The error code and the offset in the answer to that.
fn outcome(answer: Vec<u8>) -> (u8, i64) {
    (answer[16], i64::from_be_bytes(answer[17..25].try_into().unwrap()))
}

#[test]
fn a_batch_that_is_sent_again_is_stored_once_also_after_a_crash_or_a_full_topic() {
    let port = Port::new("", "topics: { t: { capacity: 30 } }\nsinks: { out: { type: file, from: t, path: out } }");
    std::fs::create_dir(port.site.path("out")).unwrap();
    let daemon = port.site.start();
    let producer = port.ask(22, 0, b"\xff\xff\0\0\0\0").split_off(6);
    let send = |first| outcome(port.ask(0, 3, &produce(&producer, first)));
    assert_eq!([0, 10, 0, 30, 20].map(send), [(0, 0), (0, 10), (0, 0), (45, -1), (0, 20)]);
    drop(daemon);
    let _daemon = port.site.start();
    assert_eq!([10, 20, 30].map(send), [(0, 10), (0, -1), (56, -1)]);
    port.site.wait_for_message("producers have to wait: topic `t` is full", 1);
    port.site.remove("out");
    port.site.wait_until("there is room", || send(30) == (0, 30));
    port.site.wait_until("each is there once", || port.site.read("out").lines().count() == 40);
    assert_ne!(port.ask(22, 0, b"\xff\xff\0\0\0\0")[6..], producer);
}

#[test]
fn no_request_however_wrong_harms_the_port() {
    let (port, mut rng) = (Port::new("auto_create: false", "topics: { t: {} }"), fastrand::Rng::with_seed(4));
    let _daemon = port.site.start();
    for request in [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        b"\x7f\xff\xff\xff",
        &framed(b"\0\x03\0\x01\0\0\0\x01\xff\xff\x7f\xff\xff\xff"),
    ] {
        assert_eq!(exchange(port.port, request), b"");
    }
    port.site.wait_for_message("does not speak Kafka's protocol", 1);
    let good = produce(&[0xff; 10], -1);
    for _ in 0..1500 {
        let (key, version) = (
            *rng.choice(&[0, 0, 1, 2, 3, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 20, 22, 32, 36, 42, 99]).unwrap(),
            rng.u8(..12),
        );
        let mut body = if key == 0 {
            good.clone()
        } else {
            (0..rng.usize(..60)).map(|_| *rng.choice(b"\0\0\0\0\x01\x01t\xff").unwrap()).collect()
        };
        if let Some(at) = rng.choice(4..body.len()) {
            body[at] ^= rng.u8(1..);
        }
        let mut stream = connect(port.port);
        stream.write_all(&framed(&[&[0, key, 0, version, 0, 0, 0, 1, 0xff, 0xff][..], &body].concat())).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_millis(20))).unwrap();
        stream.read_exact(&mut [0; 4]).ok();
    }
    assert_eq!(outcome(port.ask(0, 3, &good)).0, 0);
    port.site.run("topic verify t -c m.yaml").expect(0);
    assert!(!port.site.read("messages").contains("panicked"));
}

#[test]
fn one_millrace_writes_and_reads_anothers_port() {
    let port = Port::new("partitions: 2", "");
    let _daemon = port.site.start();
    let kafka = format!("type: kafka, brokers: '127.0.0.1:{}', topic: hop", port.port);
    let writer = Site::new(&format!(
        "sources: {{ app: {{ type: tail, paths: 'logs/*' }} }}\nsinks: {{ out: {{ {kafka}, from: app }} }}"
    ));
    writer.write("logs/a", numbered(0..5000));
    writer.once().says(&["refuses transactions"]);
    let reader = Site::new(&format!(
        "sources: {{ app: {{ {kafka} }} }}\nsinks: {{ out: {{ type: file, from: app, path: out }} }}"
    ));
    [(); 2].iter().for_each(|()| drop(reader.once()));
    assert_same(&sorted(&reader.read("out")), &numbered(0..5000));
}

#[test]
fn a_clients_topic_keeps_its_partitions_counts_its_inflated_size_and_is_read_past_damage() {
    let Some(_) = tool("kcat") else { return };
    let port = Port::new("partitions: 3", "topics: { held: { store: memory } }");
    let (site, daemon) = (&port.site, port.site.start());
    for at in 0..3 {
        site.output(port.kcat("-P -t made -p 2"), numbered(at * 100..at * 100 + 100));
    }
    site.output(port.kcat("-P -t held -z zstd"), numbered(0..9000));
    assert!(site.status().iter().any(|line| line["topic"] == "held" && line["bytes"].as_u64() > Some(300_000)));
    daemon.stop();
    site.write("m.yaml", site.read("m.yaml").replace("held: { store: memory }", "'*': { partitions: 2 }"));
    let folder = site.list("data/topics").into_iter().find(|name| name.starts_with("made@")).unwrap();
    let segment = site.path(&format!("data/topics/{folder}/2/{:020}.seg", 0));
    let mut bytes = std::fs::read(&segment).unwrap();
    let at = bytes.windows(7).position(|window| window == b"0000150").unwrap();
    bytes[at] = b'9';
    std::fs::write(segment, bytes).unwrap();
    let _daemon = site.start();
    site.run("topic verify made -c m.yaml").expect(1);
    let read = port.read("-t made -p 2");
    assert!(read.starts_with(&numbered(0..100)) && read.ends_with(&numbered(200..300)) && !read.contains("000150"));
}

#[test]
fn what_is_sent_without_acks_to_a_full_topic_is_counted_as_lost() {
    let port = Port::new("", "topics: { t: { capacity: 10 } }\nsinks: { out: { type: file, from: t, path: logs } }");
    let (_daemon, mut request) = (port.site.start(), produce(&[0xff; 10], -1));
    assert_eq!(outcome(port.ask(0, 3, &request)), (0, 0));
    request[2..4].fill(0);
    assert_eq!(exchange(port.port, framed(&[&b"\0\0\0\x03\0\0\0\x01\xff\xff"[..], &request].concat())), b"");
    assert_eq!(port.site.note("server:kafka", "acks=0"), 10);
}
