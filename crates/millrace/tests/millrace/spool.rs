//! Spool folders, and the sinks that write many files.

use std::time::Duration;

use apache_avro::types::Value;
use millrace_model::options::Span;

use crate::agent::file;
use crate::site::{Site, assert_same, gzip, json_lines, numbered};

fn spooling(options: &str, sink: &str) -> Site {
    Site::new(&format!(
        "sources: {{ app: {{ type: spooldir, dir: logs, {options} }} }}\nsinks: {{ out: {{ from: app, {sink} }} }}"
    ))
}

#[test]
fn missed_days_are_read_in_order_and_then_todays_file_as_it_grows() {
    let site = Site::new("");
    let name = |days_ago: i64| {
        let time = jiff::Timestamp::now().as_millisecond() - days_ago * Span::seconds(86_400).millis();
        format!("logs/app{}.log", jiff::Timestamp::from_millisecond(time).unwrap().strftime("%Y-%m-%d"))
    };
    let names = [3, 2, 1, 0, -1].map(name);
    let is_retired = |at: usize| site.path(&format!("{}.COMPLETED", names[at])).exists();
    let channel = "type=file checkpointDir=state dataDirs=state";
    site.write(
        "flume",
        file(
            "type=spooldir spoolDir=logs targetPattern=yyyy-MM-dd pollDelay=50",
            channel,
            "type=file_roll sink.directory=out",
        ),
    );
    let wait_for = |expected: &str| {
        site.wait_until(expected, || site.read_all("out").len() >= expected.len());
        assert_same(&site.read_all("out"), expected);
    };
    site.write(&names[0], "a1\na2 is cut");
    let agent = site.agent("flume");
    wait_for("a1\n");
    drop(agent);

    // Written newest first, so that only their names give the order.
    for (at, text) in [(3, "d1\nd2 is"), (2, "c1"), (1, "b1\n"), (0, " short\n")] {
        site.append(&names[at], text);
    }
    let _agent = site.agent("flume");
    let missed = "a1\na2 is cut short\nb1\nc1\nd1\n";
    wait_for(missed);
    site.wait_until("the missed days are retired", || (0..3).all(is_retired));
    site.append(&names[3], " whole\n");
    wait_for(&format!("{missed}d2 is whole\n"));
    assert!(!is_retired(3));
    site.write(&names[4], "e1\n");
    site.wait_until("today is over", || is_retired(3));
    site.append(&format!("{}.COMPLETED", names[3]), "late\n");
    wait_for(&format!("{missed}d2 is whole\ne1\nlate\n"));
}

#[test]
fn no_file_stops_the_others_and_none_is_overwritten() {
    let site = spooling(
        "recursive: true, exclude: 'skip.*', name_header: name, default_headers: false",
        "type: file, path: out, format: header_and_text",
    );
    let files: [(&str, &[u8]); 6] = [
        ("a", b"caf\xe9"),
        ("b.gz", &gzip("zipped\n")),
        ("c.gz", &gzip(&numbered(0..9))[..20]),
        ("in/d", b"\xef\xbb\xbfnested\r\n"),
        ("skip/e", b"x"),
        (".f", b"x"),
    ];
    files.iter().for_each(|(name, bytes)| site.write(&format!("logs/{name}"), bytes));
    site.run("run -c m.yaml --once").expect(1).says(&["c.gz is set aside: it is a damaged gzip file"]);
    site.remove("logs/c.gz");
    site.write("logs/a", "again\n");
    site.once();
    assert_eq!(
        std::fs::read(site.path("out")).unwrap(),
        b"{name=a} caf\xe9\n{name=b.gz} zipped\n{name=d} nested\n{name=a} again\n"
    );
    assert_eq!(site.list("logs"), [".f", "a.1.COMPLETED", "a.COMPLETED", "b.gz.COMPLETED", "in", "skip"]);
}

#[test]
fn flumes_keys_mark_files_cut_long_lines_and_go_on_from_flumes_tracker() {
    let site = Site::new("");
    let source = "type=spooldir spoolDir=logs trackingPolicy=tracker_dir deserializer.maxLineLength=4 inputCharset=GBK consumeOrder=YOUNGEST";
    site.write(
        "flume",
        file(source, "type=memory", "type=file_roll sink.directory=out sink.serializer=header_and_text"),
    );
    site.write("logs/a", b"sent\n\xd6\xd0bcdef\nfour\n");
    site.write("logs/b", "");
    let schema =
        apache_avro::Schema::parse_str(r#"{"type":"record","name":"T","fields":[{"name":"offset","type":"long"}]}"#)
            .unwrap();
    let mut tracker = apache_avro::Writer::new(&schema, Vec::new()).unwrap();
    tracker.add_user_metadata("file".to_owned(), "logs/a").unwrap();
    tracker.extend([2, 5].map(|offset| Value::Record(vec![("offset".to_owned(), Value::Long(offset))]))).unwrap();
    site.write("logs/.flumespool/.flumespool-main.meta", tracker.into_inner().unwrap());
    site.write("m.yaml", site.run("convert flume").expect(0).stdout);
    site.once().says(&["events cut at 4 characters"]);
    site.once();
    assert_eq!(site.read_all("out"), "{cut=1/2} 中bcd\n{cut=2/2} ef\n{} four\n{} \n");
    assert_eq!(site.list("logs/.flumespool"), ["a.COMPLETED", "b.COMPLETED"]);
}

#[test]
fn avro_containers_are_written_with_each_codec_and_read_back() {
    for codec in ["none", "deflate", "snappy", "zstandard"] {
        let site = spooling(
            "events: blob, max_blob_size: 4B, default_headers: false, headers: { a: b }",
            &format!("type: file_roll, dir: out, format: avro, compression: {codec}"),
        );
        site.write("logs/a", b"\x1f\x8b\n\xffhi");
        site.once();
        let written = std::fs::read(site.path("out").join(&site.list("out")[0])).unwrap();
        let bodies = apache_avro::Reader::new(&written[..]).unwrap().map(|event| match event.unwrap() {
            Value::Record(fields) => fields[1].1.clone(),
            other => panic!("{other:?}"),
        });
        assert_eq!(
            bodies.collect::<Vec<_>>(),
            [Value::Bytes(b"\x1f\x8b\n\xff".to_vec()), Value::Bytes(b"hi".to_vec())]
        );

        let site = spooling("events: avro", "type: file, path: out, format: json");
        site.write("logs/a.avro", written);
        site.once();
        let second = json_lines(&site.read("out")).remove(1);
        assert_eq!(
            (&second["body"], second["header"]["flume.avro.schema.hash"].as_str().unwrap().len()),
            (&"\x02\x02a\x02b\0\x04hi".into(), 16)
        );
    }
}

#[test]
fn escapes_follow_the_timestamp_header_and_no_header_leaves_the_folder() {
    let site = Site::new("");
    let interceptor =
        "interceptors=i interceptors.i.type=json interceptors.i.headers.timestamp=t interceptors.i.headers.app=app";
    let sink = "type=file_roll sink.directory=out/%Y%m%d-%H%M/%{app} sink.round=true sink.roundValue=10 sink.roundUnit=minute sink.timeZone=GMT+8 \
        sink.pathManager.prefix=p- sink.pathManager.extension=log";
    site.write("flume", file(&format!("type=spooldir spoolDir=logs {interceptor}"), "type=memory", sink));
    let lines =
        ["web", "../../up", "..", &"x".repeat(300)].map(|app| format!("{{\"t\":1767226399000,\"app\":\"{app}\"}}\n"));
    site.write("logs/a", lines.concat());
    site.write("m.yaml", site.run("convert flume").expect(0).stdout);
    site.once();
    assert_eq!(
        (site.list("out"), site.list("out/20260101-0810")),
        (vec!["20260101-0810".to_owned()], ["%2E%2E", "..%2F..%2Fup", "web"].map(String::from).to_vec())
    );
    let name = site.list("out/20260101-0810/web").remove(0);
    assert!(name.starts_with("p-1") && name.ends_with("-1.log") && name.len() == 21, "{name}");
    site.run("topic tail _dead -c m.yaml").says(&["the path that its headers give is too long"]);
}

#[test]
fn from_a_spool_folder_into_many_files_kills_lose_and_repeat_nothing() {
    let bucket = "interceptors: [{ regex_extractor: { regex: '(\\d)\\d\\d of', headers: n } }]";
    let site = spooling(
        &format!("when_done: delete, settle: 0s, poll: 10ms, {bucket}"),
        "type: file_roll, dir: 'out/%{n}', size: 20KiB, max_open_files: 4",
    );
    let (mut rng, rounds) = (fastrand::Rng::with_seed(1), 40);
    for round in 0..rounds {
        site.write("next", numbered(round * 1500..(round + 1) * 1500));
        site.rename("next", &format!("logs/{round}"));
        let _running = site.started("run -c m.yaml");
        std::thread::sleep(Duration::from_millis(rng.u64(..60)));
    }
    site.once();
    let mut lines: Vec<String> = site.read_all("out").lines().map(|line| format!("{line}\n")).collect();
    lines.sort();
    assert_same(&lines.concat(), &numbered(0..rounds * 1500));
    assert!(site.list("logs").is_empty() && site.read_all("out/3").lines().all(|line| &line[9..10] == "3"));
}
