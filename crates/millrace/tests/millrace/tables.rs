use serde_json::{Value, json};

use crate::site::{Site, assert_same, json_lines, numbered};

fn site(source: &str, tables: &str, sinks: &str) -> Site {
    Site::new(&format!(
        "sources: {{ raw: {{ type: tail, paths: 'logs/*', {source} }} }}\ntables:{tables}\nsinks: {{ {sinks} }}"
    ))
}

fn topic(site: &Site, name: &str) -> Vec<Value> {
    json_lines(&site.run(&format!("topic tail {name} -c m.yaml --from earliest --format json")).expect(0).stdout)
}

#[test]
fn the_heartbeat_table_gives_its_row_as_json_and_as_ums() {
    let table = r#"
  heartbeat_table:
    from: raw
    time: event_time
    steps:
      - to_index: [timestamp, log]
      - filter: { column: 1, contains: 插入心跳包 }
      - split: { column: 1, separator: [数据源, 插入心跳包, node] }
      - split: { column: 4, separator: '","' }
      - trim: { column: "2:4", chars: ':,. {"' }
      - save_as:
          - { column: 0, name: event_time, type: datetime, zone: Asia/Shanghai }
          - { column: 2, name: datasource }
          - { column: 3, name: heartbeat_state }
          - { column: 4, name: heartbeat_node }"#;
    let sinks = "j: { type: file, from: heartbeat_table, path: json, format: json },
        u: { type: file, from: heartbeat_table, path: ums, format: ums, zone: Asia/Shanghai }";
    let site = site("headers: { host: host1 }", table, sinks);
    let node = "/DBus/HeartBeat/Monitor/edpdb/TEST1/T1000";
    let log = format!(r#"Emit 62 - 数据源:edpdb,插入心跳包成功. {{"node":"{node}","type":"checkpoint"}}"#);
    site.append(
        "logs/a.log",
        format!(
            "{}\n",
            json!({ "host": "host1", "level": "INFO", "timestamp": "2017/12/17 13:57:30.877 ", "log": log })
        ),
    );
    site.once();
    let row = format!(
        r#"{{"event_time":"2017-12-17T05:57:30.877Z","datasource":"edpdb","heartbeat_state":"成功","heartbeat_node":"{node}"}}"#
    ) + "\n";
    assert_eq!((site.read("json"), site.run("parse -c m.yaml logs/a.log").stdout), (row.clone(), row));

    let message = json_lines(&site.read("ums")).remove(0);
    assert_eq!(message["protocol"], json!({ "type": "data_increment_data", "version": "1.3" }));
    assert_eq!(message["schema"]["namespace"], "log.millrace.raw.heartbeat_table.0.host1.0");
    let fields = message["schema"]["fields"]
        .as_array()
        .unwrap()
        .iter()
        .map(|field| format!("{} {}", field["name"], field["type"]).replace('"', ""));
    assert_eq!(
        fields.take(5).collect::<Vec<_>>(),
        ["ums_id_ long", "ums_ts_ datetime", "ums_op_ string", "ums_uid_ string", "event_time datetime"]
    );
    let tuple: Vec<&str> =
        message["payload"][0]["tuple"].as_array().unwrap().iter().map(|value| value.as_str().unwrap()).collect();
    assert!(tuple[0].parse::<i64>().unwrap() > 127_046_516_736_228_867);
    assert_eq!(
        [&tuple[1..3], &tuple[4..]].concat(),
        ["2017-12-17 13:57:30.877", "i", "2017-12-17 13:57:30.877", "edpdb", "成功", node]
    );
}

#[test]
fn every_line_of_an_access_log_is_a_row_with_the_time_in_its_brackets() {
    let table = r#"
  t:
    from: raw
    steps:
      - pattern: '{ip} - {user} [{}] "{request}" {status} {size} "{}" "{agent}"'
      - save_as: [{ name: size, type: long }]"#;
    let site = site("", table, "out: { type: file, from: t, path: out, system_columns: true }");
    site.append(
        "logs/a.log",
        "::1 - - [10/Oct/2026:13:55:36 -0700] \"GET /2020-01-01T00:00:00Z HTTP/1.1\" 200 12 \"-\" \"a b\"\n",
    );
    site.append("logs/a.log", "10.0.0.1 - bob [10/Oct/2026:13:55:37 +0000] \"-\" 400 - \"-\" \"-\"\n");
    site.once();
    let rows: Vec<Value> = json_lines(&site.read("out")).iter().map(|row| json!([row["size"], row["_time"]])).collect();
    assert_eq!(rows, [json!([12, "2026-10-10T20:55:36Z"]), json!([null, "2026-10-10T13:55:37Z"])]);
}

#[test]
fn a_line_has_one_outcome_and_a_resent_letter_reaches_only_the_table_that_failed_it() {
    let tables = |kind: &str| {
        format!(
            "
  words: {{ from: raw, steps: [{{ pattern: 'n={{n}}' }}, {{ drop: {{ column: n, equals: 0 }} }}] }}
  numbers: {{ from: raw, steps: [{{ pattern: 'n={{n}}' }}, {{ drop: {{ column: n, lt: 2 }} }}, {{ save_as: [{{ name: n, type: {kind} }}] }}] }}
  rest: {{ from: _unknown, steps: [{{ pattern: 'x{{x}}' }}] }}"
        )
    };
    let sinks = "copy: { type: file, from: raw, path: out }";
    let (site, fixed) = (site("", &tables("long"), sinks), site("", &tables("double"), sinks).read("m.yaml"));
    site.append("logs/a.log", "n=0\nn=1\nn=2\nn=2.5\nother\n");
    site.once().says(&["table `rest` has matched no line"]);
    let ledger = site.stage("tables:raw");
    assert_eq!(["in", "done", "filtered", "unknown", "dead"].map(|name| &ledger[name]), [5, 2, 1, 1, 1]);
    assert_eq!((topic(&site, "_unknown").len(), &site.stage("tables:_unknown")["unknown"]), (1, &json!(1)));
    let letter = topic(&site, "_dead").remove(0);
    assert_eq!(
        [&letter["body"], &letter["header"]["dead.topic"], &letter["header"]["dead.offset"]],
        ["n=2.5", "raw", "3"]
    );
    assert_eq!(letter["header"]["dead.reason"], "table `numbers`, step 3 (save_as): column `n`: `2.5` is not a long");

    let renamed = fixed.replace("raw: {", "app: { renamed_from: raw,").replace("from: raw, ", "from: app, ");
    site.write(
        "m.yaml",
        renamed
            .replace("renamed_from: app", "renamed_from: raw")
            .replace("numbers: {", "fixed: { renamed_from: numbers,"),
    );
    site.once();
    site.run("topic resend -c m.yaml").expect(0).says(&["sent 1 "]);
    site.run("topic resend -c m.yaml").expect(0).says(&["sent 0 "]);
    site.once();
    assert_eq!(topic(&site, "fixed"), [json!({ "n": 2 }), json!({ "n": 2.5 })]);
    assert_eq!((topic(&site, "words").len(), site.read("out").lines().count()), (3, 5));
}

#[test]
fn batches_that_are_worked_on_side_by_side_keep_their_order_in_each_partition() {
    let site = site(
        "",
        " { t: { from: raw, steps: [{ pattern: '{text}' }] } }",
        "out: { type: file, from: t, path: out, format: csv }",
    );
    site.append("m.yaml", "\ntopics: { raw: { partitions: 3 }, t: { partitions: 2, compression: zstd } }");
    (0..4).for_each(|file| site.append(&format!("logs/{file}.log"), numbered(file * 50_000..file * 50_000 + 50_000)));
    site.once();
    let out = site.read("out");
    let mut lines: Vec<&str> = out.split_inclusive('\n').skip(1).collect();
    lines.sort_by_key(|line| line[5..12].parse::<usize>().unwrap() / 50_000);
    assert_same(&lines.concat(), &numbered(0..200_000));
}

#[test]
fn p1_a_line_that_a_regex_would_spin_on_goes_to_dead_and_the_cost_is_shown() {
    let site = site("", r" { paths: { from: raw, steps: [trim, { regex: '^(?<path>(/?\w+)+)$' }] } }", "");
    site.append("logs/a.log", format!("/a/b\n/{}!\n/c\n", "a".repeat(80)));
    let _daemon = site.start();
    site.wait_until("all are read", || site.stage("tables:raw")["done"] == 2);
    let reason = topic(&site, "_dead")[0]["header"]["dead.reason"].to_string();
    assert!(reason.contains("table `paths`, step 2 (regex): the regex hit its step limit"), "{reason}");
    let table = site.status().into_iter().find(|line| line["table"] == "paths").unwrap();
    assert!(table["nanoseconds_by_step"]["step 2 (regex)"].as_u64() > Some(0), "{table}");
}

#[test]
fn p2_the_zone_comes_from_the_line_the_rule_or_the_source_and_never_from_the_locale() {
    let table = "
  t:
    from: raw
    steps:
      - pattern: '{at}|{tz}'
      - save_as:
          - { column: at, name: by_line, type: datetime, format: 'dd MMM yyyy HH:mm', zone: { column: tz } }
          - { column: at, name: by_rule, type: datetime, zone: '-03:00' }
          - { column: at, name: by_source, type: datetime }";
    let site = site("zone: Asia/Tokyo", table, "out: { type: file, from: t, path: out, format: csv }");
    site.append(
        "logs/a.log",
        "01 Oct 2026 12:00|Europe/Berlin\n01 Dec 2026 12:00|\n01 Okt 2026 12:00|UTC\n01 Oct 2026 12:00|Mars\n",
    );
    site.finish(site.command("run -c m.yaml --once").env("LC_ALL", "de_DE.UTF-8").env("TZ", "America/Chicago"))
        .expect(0);
    let rows = "2026-10-01T10:00:00Z,2026-10-01T15:00:00Z,2026-10-01T03:00:00Z\n2026-12-01T03:00:00Z,2026-12-01T15:00:00Z,2026-12-01T03:00:00Z\n";
    assert_eq!(site.read("out"), format!("by_line,by_rule,by_source\n{rows}"));
    let dead = topic(&site, "_dead");
    assert_eq!([&dead[0]["body"], &dead[1]["body"]], ["01 Okt 2026 12:00|UTC", "01 Oct 2026 12:00|Mars"]);
    assert!(
        dead[0].to_string().contains("does not fit the format")
            && dead[1].to_string().contains("`Mars` is not a time zone")
    );
}
