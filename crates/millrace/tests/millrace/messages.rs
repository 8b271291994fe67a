//! Other tools' change messages.

use serde_json::{Value, json};

use crate::capture::{changes, messages, replay};
use crate::site::{Site, json_lines};

fn convert(options: &str, lines: &str) -> Site {
    let site = Site::new(&format!(
        "sources: {{ raw: {{ type: tail, paths: logs/* }} }}\nchanges: {{ db: {{ from: raw, {options} }} }}
sinks: {{ out: {{ type: file, from: db, path: out }}, ums: {{ type: file, from: db, path: ums, format: ums }} }}"
    ));
    site.write("logs/a", lines);
    site.once();
    site
}

fn lines(messages: &[Value]) -> String {
    messages.iter().map(|message| format!("{message}\n")).collect()
}

#[test]
fn the_published_messages_of_three_tools_replay_to_their_tables() {
    let Some(corpus) = millrace_testkit::corpus("change-messages") else { return };
    for (format, file, ids, weight) in [
        ("canal", "canal-data.txt", &[101, 104, 105, 106, 107, 108, 109, 110][..], json!(5.17)),
        ("maxwell", "maxwell-data.txt", &[101, 104, 105, 106, 107, 108, 109, 110], json!(5.17)),
        (
            "debezium",
            "debezium-data-schema-exclude.txt",
            &[101, 102, 103, 104, 105, 106, 107, 108, 109, 110],
            json!(3.140000104904175),
        ),
    ] {
        let site = convert(
            &format!("format: {format}, keys: {{ '*.*': id }}"),
            &std::fs::read_to_string(corpus.join(file)).unwrap(),
        );
        let rows = replay(&site.read("out"));
        assert_eq!(
            (rows.keys().copied().collect::<Vec<_>>(), &rows[&101]["weight"]),
            (ids.to_vec(), &weight),
            "{format}"
        );
        assert_eq!(rows[&106]["description"], "18oz carpenter hammer");
        assert_eq!(
            (messages(&site.read("ums")).len(), site.stage("changes:db")["dead"].clone()),
            (1, json!(0)),
            "{format}"
        );
    }
}

#[test]
fn goldengate_gives_its_keys_times_truncates_and_only_the_columns_that_changed() {
    let message = |op: &str, before: Value, after: Value| json!({ "table": "PDB.HR.EMP", "op_type": op, "op_ts": "2020-05-13 15:40:06.000123", "primary_keys": ["ID"], "before": before, "after": after });
    let all = [
        message("I", Value::Null, json!({ "ID": 1, "NAME": "a", "PAY": 1 })),
        message("U", json!({}), json!({ "ID": 1, "NAME": null })),
        message("U", json!({ "ID": 1, "PAY": 1 }), json!({ "ID": 2 })),
        message("U", Value::Null, json!({ "ID": 2, "PAY": 1.25 })),
        message("X", Value::Null, Value::Null),
        message("D", json!({ "ID": 2 }), Value::Null),
        message("T", Value::Null, Value::Null),
    ];
    let site = convert(
        "format: goldengate, zone: Asia/Shanghai",
        &format!("\u{feff}{}not JSON", lines(&all).replace('\n', "\r\n")),
    );
    let expected = "i {ID:1,NAME:a,PAY:1}|u {ID:1,NAME:null}|d {ID:1,PAY:1}|i {ID:2,PAY:1}|u {ID:2,PAY:1.25}|d {ID:2}|t {ID:null,NAME:null,PAY:null}";
    assert_eq!(changes(&site.read("out")).join("|"), expected);
    let kinds = [("data", 0), ("termination", 0), ("data", 1), ("truncate", 1)];
    assert_eq!(
        messages(&site.read("ums")),
        kinds.map(|(kind, version)| format!("data_increment_{kind} oracle.db.HR.EMP.{version}.0.0"))
    );
    assert_eq!(json_lines(&site.read("ums"))[0]["payload"][0]["tuple"][1], "2020-05-13 07:40:06.000");
    site.dead_letters().says(&["its operation is not known", "it is not a JSON object"]);
}

#[test]
fn debeziums_schema_gives_the_types_and_a_mask_leaves_only_references() {
    let fields = json!([
        { "field": "id", "type": "int32" },
        { "field": "pay", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": { "scale": "2" } },
        { "field": "day", "type": "int32", "name": "io.debezium.time.Date" },
        { "field": "at", "type": "int64", "name": "io.debezium.time.MicroTimestamp" },
        { "field": "card", "type": "string" },
    ]);
    let message = |op: &str, id: Value, card: &str| {
        let after = json!({ "id": id, "pay": "MDk=", "day": -1, "at": 1_500_000, "card": card });
        json!({ "schema": { "fields": [{ "field": "after", "fields": fields }] }, "payload": { "op": op, "after": after, "source": { "db": "d", "schema": "s", "table": "t" } } })
    };
    let all = [
        message("r", json!(1), "4111"),
        message("u", json!(1), "__debezium_unavailable_value"),
        message("c", json!("x"), "4111"),
        Value::Null,
    ];
    let site = convert("format: debezium, mask: { s.t: { card: default } }", &lines(&all));
    let row = "id:1,pay:123.45,day:1969-12-31,at:1970-01-01 00:00:01.5";
    assert_eq!(changes(&site.read("out")), [format!("i {{{row},card:*}}"), format!("u {{{row}}}")]);
    assert!(!site.dead_letters().says(&["its column `id` is not a long"]).stdout.contains("4111"));
}
