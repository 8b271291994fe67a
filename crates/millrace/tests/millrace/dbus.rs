//! What DBus's users bring: shippers' envelopes, and exported rules.

use serde_json::{Value, json};

use crate::site::{Site, json_lines};

fn rule(operator: &str, lines: Value) -> Value {
    json!({ "ruleTypeName": operator, "ruleGrammar": lines.to_string() })
}

fn line(scope: &str, text: &str, operate: &str, kind: &str) -> Value {
    json!({ "ruleScope": scope, "ruleParamter": text, "ruleOperate": operate, "ruleType": kind, "name": null })
}

fn save(names: &str) -> Value {
    let column = |(at, name): (usize, &str)| json!({ "ruleScope": at.to_string(), "name": name, "type": if name == "n" { "LONG" } else { "STRING" } });
    rule("saveAs", names.split(' ').enumerate().map(column).collect())
}

/// The rows that imported rules make of one record.
#[track_caller]
fn rows(rules: Value, record: Value) -> Vec<Value> {
    let site = Site::new("");
    site.write("orders.json", json!([{ "groupName": "第一", "rules": rules }]).to_string());
    site.write("m.yaml", site.run("convert orders.json").expect(0).stdout);
    json_lines(&site.pipe("parse -c m.yaml --table orders", record.to_string()).expect(0).stdout)
}

#[test]
fn imported_rules_give_the_rows_that_dbus_gives() {
    let index = rule("toIndex", json!([line("1", "tail", "", ""), line("0", "log", "", "")]));
    let rules = json!([
        rule(
            "keyFilter",
            json!([{ "filterKey": "type", "ruleOperate": "!=", "ruleType": "string", "ruleParamter": "beat" }])
        ),
        index,
        rule("filter", json!([line("0", "never", "==", "string"), line("0", "^ ", "==", "regex")])),
        rule("split", json!([line("0", "|", "", "string"), line("1", "-+", "", "regex")])),
        rule("trim", json!([line("0:2", " []", "both", "")])),
        rule("replace", json!([line("1", r"(\d)x", "$1", "regex")])),
        rule(
            "subString",
            json!([{ "ruleScope": "3", "subStart": "b", "subStartType": "string", "subEnd": "-1", "subEndType": "index" }])
        ),
        rule("prefixOrAppend", json!([line("-1", "${env:X}", "before", "")])),
        rule("concat", json!([line("3,4", "+", "", "")])),
        save("a n b c"),
    ]);
    let found = rows(rules, json!({ "type": "order", "log": " [a]|[7x]|[c]", "tail": "abcd--e" }));
    assert_eq!(found, [json!({ "a": "a", "n": 7, "b": "[c]", "c": "bc+${env:X}e" })]);

    let rules = json!([
        index,
        rule("regexExtract", json!([line("0", r"(\w+)=(\d+)", "", "")])),
        rule("select", json!([line("2", "", "", ""), line("0:2", "", "", "")])),
        save("a b n")
    ]);
    assert_eq!(rows(rules, json!({ "log": "x=1", "tail": "t" })), [json!({ "a": "t", "b": "x", "n": 1 })]);

    let rules = json!([
        rule("excludeField", json!([])),
        rule("flattenJsonArray", json!([line("0", "items", "", "")])),
        rule("jsonPath", json!([line("0", "items.n-1", "", "")])),
        save("a n"),
    ]);
    let found = rows(rules, json!({ "host": "h", "items": [{ "n-1": 1 }, { "n-1": 2 }] }));
    assert_eq!((found.len(), &found[1]), (2, &json!({ "a": r#"{"items":{"n-1":2}}"#, "n": 2 })));
}

#[test]
fn an_export_that_cannot_be_imported_names_the_rule() {
    let convert = |rule: Value| {
        Site::new("").pipe("convert", json!([{ "groupName": "g", "rules": [rule] }]).to_string()).expect(2)
    };
    convert(rule("trim", json!([line("2:2", "x", "both", "")])))
        .says(&["group `g`, rule 1 (`trim`): `2:2` selects no columns"]);
    convert(rule("explode", json!([{}]))).says(&["no such operator"]);
    convert(rule("split", json!([line("0", "(", "", "regex")]))).says(&["regex: ", "the output:"]);
}

#[test]
fn each_envelope_gives_the_host_and_the_time_and_its_heartbeat_is_no_row() {
    let (time, beat) = ("2026-01-01T00:00:00Z", json!({ "type": "dbus-heartbeat", "host": "h", "clock": 1 }));
    let fields = json!([{ "name": "ums_ts_", "type": "datetime" }, { "name": "message", "type": "string" }]);
    let ums = |kind: &str| {
        let schema = json!({ "namespace": "log.a.b.c.1.h.0", "fields": fields });
        json!({ "protocol": { "type": kind }, "schema": schema, "payload": [{ "tuple": ["2026-01-01 00:00:00.000", "hello"] }] })
    };
    for (envelope, record, beat) in [
        ("logstash", json!({ "message": "hello", "host": { "name": "h" }, "@timestamp": time }), beat.clone()),
        (
            "filebeat",
            json!({ "message": "hello", "beat": { "hostname": "h" }, "@timestamp": time }),
            json!({ "type": "dbus-heartbeat", "message": beat.to_string() }),
        ),
        ("flume", json!({ "message": "hello", "host": "h", "timestamp": 1767225600000u64 }), beat.clone()),
        ("ums", ums("data_increment_data"), ums("data_increment_heartbeat")),
    ] {
        let first = if envelope == "ums" { "{ flatten_ums: a.b }, " } else { "" };
        let site = Site::new(&format!(
            "sources: {{ raw: {{ type: tail, paths: 'logs/*', envelope: {envelope} }} }}
tables: {{ t: {{ from: raw, steps: [{first}{{ json: [message] }}] }} }}
sinks: {{ out: {{ type: file, from: t, path: out, system_columns: true }} }}"
        ));
        site.write("logs/a", format!("{record}\n{beat}\n"));
        site.once();
        let [row] = &json_lines(&site.read("out"))[..] else { panic!("{envelope}: {}", site.read("out")) };
        assert_eq!([&row["message"], &row["_host"], &row["_time"]], ["hello", "h", time], "{envelope}");
        assert_eq!(site.note("source:raw", "heartbeats"), 1, "{envelope}");
    }
}
