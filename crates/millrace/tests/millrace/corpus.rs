//! Other people's logs and messages, which are not part of the project.

use std::path::Path;

use millrace_codecs::ums::Message;
use millrace_testkit::corpus;
use serde_json::Value;

use crate::site::{Site, json_lines};

#[test]
fn the_loghub_rules_give_every_labelled_column_of_every_line() {
    let Some(folder) = corpus("loghub") else { return };
    let (site, rules) = (Site::new(""), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/loghub.yaml"));
    for name in ["Android", "Apache", "Hadoop", "HDFS", "HealthApp", "HPC", "Linux", "OpenSSH", "Spark", "Windows"] {
        let log = folder.join(format!("{name}_2k.log"));
        let rows = json_lines(
            &site
                .finish(site.command("parse --table").arg(name.to_lowercase()).arg("-c").arg(&rules).arg(&log))
                .expect(0)
                .stdout,
        );
        let mut labels = csv::Reader::from_path(folder.join(format!("{name}_2k.log_structured.csv"))).unwrap();
        let columns = labels.headers().unwrap().clone();
        assert_eq!(rows.len(), 2000, "{name}");
        for (row, labelled) in rows.iter().zip(labels.records().map(Result::unwrap)) {
            for (column, expected) in columns
                .iter()
                .zip(&labelled)
                .filter(|(column, _)| !["LineId", "EventId", "EventTemplate"].contains(column))
            {
                let found = row.get(column.to_lowercase()).map(|value| value.as_str().unwrap_or_default());
                assert_eq!(found, Some(expected), "{name}, line {}, {column}", &labelled[0]);
            }
        }
    }
}

#[test]
fn every_ums_message_parses_and_its_rows_pass_through_unchanged() {
    let Some(folder) = corpus("ums") else { return };
    let mut parsed = 0;
    for path in
        folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.extension().unwrap() == "json")
    {
        let text = std::fs::read_to_string(&path).unwrap();
        let original: Value = serde_json::from_str(&text).unwrap();
        let Ok(message) = Message::parse(&text) else {
            assert!(original.get("protocol").is_none(), "{path:?}");
            continue;
        };
        parsed += 1;
        assert_eq!(message.rows.len(), original["payload"].as_array().unwrap().len());

        let site = Site::new(
            "tables: { t: { from: raw, steps: [json] } }\nsinks: { u: { type: file, from: t, path: out, format: ums } }",
        );
        let produced = site.pipe("topic produce t -c m.yaml --format ums", original.to_string());
        if message.protocol.starts_with("feedback") || path.ends_with("dbus-doc-iud.json") {
            produced.expect(1).says(&[if message.is_data() { "`signUpState` is" } else { "error: " }]);
            continue;
        }
        produced.expect(0);
        site.once();
        let again = json_lines(&site.read("out")).remove(0);
        assert_eq!(again["payload"].as_array().unwrap().len(), message.rows.len(), "{path:?}");
        let value = |message: &Value, row: usize, name: &str| {
            let position =
                message["schema"]["fields"].as_array().unwrap().iter().position(|field| field["name"] == name).unwrap();
            let value = &message["payload"][row]["tuple"][position];
            value
                .as_str()
                .map_or(value.to_string(), str::to_owned)
                .replace("_NULL_", "null")
                .trim_end_matches(".000")
                .to_owned()
        };
        for (row, field) in
            (0..message.rows.len()).flat_map(|row| message.fields.iter().map(move |field| (row, &field.name)))
        {
            let (before, after) = (value(&original, row, field), value(&again, row, field));
            // `ums_ts_` has milliseconds, and `ums_uid_` is given anew.
            assert!(
                before == after || field == "ums_uid_" || (field == "ums_ts_" && before.starts_with(&after)),
                "{path:?} {field}: {before} {after}"
            );
        }
    }
    assert_eq!(parsed, 12);
}
