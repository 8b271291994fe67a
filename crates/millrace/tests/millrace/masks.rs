//! Masks where a table is made.

use millrace_testkit::servers::Make;
use serde_json::json;

use crate::capture::{Db, changes};
use crate::client::served;
use crate::site::{Site, json_lines};

const FRAGILE: &str = "function mask(value) if value:find('13') then error(value) end return 'x' end";

#[test]
fn a_log_tables_failing_mask_lets_nothing_out_and_its_line_can_be_sent_again() {
    let config = |code: &str| {
        format!(
            "sources: {{ app: {{ type: tail, paths: logs/* }} }}\nsinks: {{ out: {{ type: file, from: t, path: out, format: ums }} }}
tables: {{ t: {{ from: app, steps: [{{ pattern: '{{n}} {{card}}' }}, {{ save_as: [{{ column: n, type: long }}, card] }}], mask: {{ card: {{ lua: {code} }} }} }} }}"
        )
    };
    let inline = json!({ "code": FRAGILE });
    let (site, daemon, admin) = served(&config(&inline.to_string()));
    site.write("logs/a", "1 card-4111\n2 card-1313\ncard-4222 card-4222\n");
    site.wait_until("all is read", || {
        site.stage("tables:app")["dead"] == 2 && site.read("out").contains(r#""encoded":true"#)
    });
    let definition = json!({ "steps": [{ "pattern": "{n} {card}" }], "mask": { "card": { "lua": inline } } });
    let preview = admin
        .call("POST", "preview", json!({ "definition": definition, "lines": ["1 card-4111", "2 card-1313"] }))
        .expect(200);
    assert_eq!(
        (&preview["lines"][0]["rows"], &preview["lines"][1]["outcome"]),
        (&json!([["1", "x"]]), &json!("failed"))
    );
    let letters = site.dead_letters().says(&["the mask of `card` failed", "step 2 (save_as)", "dead.offset"]).stdout;
    let parsed = site.run("parse -c m.yaml logs/a");
    let all = [
        letters,
        admin.get("dead-letters").to_string(),
        site.read("messages"),
        site.read("out"),
        preview["lines"][1]["steps"].to_string(),
        parsed.stdout,
    ];
    assert!(!all.concat().contains("card-"), "{all:?}");
    daemon.stop();

    site.write("plugins.d/sturdy.lua", "function mask(value) return #value end");
    site.write("m.yaml", config("sturdy"));
    site.run("topic resend -c m.yaml").expect(0).says(&["sent 2"]);
    site.once();
    assert_eq!(
        json_lines(&site.run("topic tail t -c m.yaml").stdout),
        [json!({ "n": 1, "card": "x" }), json!({ "n": 2, "card": "9" })]
    );
    site.write("m.yaml", config("sturdy").replace("card: {", "crad: {"));
    site.run("check m.yaml").expect(2).says(&["`crad`, which the table does not have", "`card`"]);
}

#[test]
fn a_mask_reaches_an_open_column_beside_a_fixed_one_and_withholds_all_rows_of_its_line() {
    let site = Site::new(&format!(
        "sources: {{ app: {{ type: tail, paths: logs/* }} }}
tables:
  open: {{ from: app, groups: [{{ steps: [{{ pattern: 'P {{phone}}' }}] }}, {{ steps: [{{ json: {{}} }}] }}], mask: {{ phone: default }} }}
  flat: {{ from: app, steps: [{{ pattern: 'L {{list}}' }}, {{ flatten_json_array: {{ column: list }} }}], mask: {{ list: {{ lua: {} }} }} }}",
        json!({ "code": FRAGILE })
    ));
    site.write("logs/a", "{\"Phone\":\"555\"}\nL [1,13,2]\nL [3]\n");
    site.run("run -c m.yaml --once");
    let rows = |table: &str| json_lines(&site.run(&format!("topic tail {table} -c m.yaml")).stdout);
    assert_eq!((rows("open")[0]["Phone"].as_str(), rows("flat").len()), (Some("*"), 1));
}

#[test]
fn a_captured_value_is_masked_before_it_is_stored_and_a_renamed_column_stops_its_table() {
    let Some(db) = Db::mysql(Make::Mariadb, "masked") else { return };
    db.sql("CREATE TABLE $.t (id BIGINT UNSIGNED PRIMARY KEY, card TEXT, pin INT); INSERT INTO $.t VALUES (982, 'card-4111', 1)");
    let site: Site = db.site(&format!(
        "tables: $.*, mask: {{ $.t: {{ id: md5, card: {{ lua: {} }} }}, $.*: {{ PIN: drop }} }}",
        json!({ "code": FRAGILE })
    ));
    site.once();
    db.sql("UPDATE $.t SET card = 'card-1313'; UPDATE $.t SET card = 'card-4222'; ALTER TABLE $.t RENAME COLUMN card TO pan; DELETE FROM $.t");
    let said = site.run("run -c m.yaml --once").expect(1).says(&["a mask names the column `card`"]).stderr;
    assert_eq!(
        changes(&site.read("out")),
        ["i {id:-1239849712126473986,card:x}", "u {id:-1239849712126473986,card:x}"]
    );
    site.dead_letters().says(&["the mask of `card` failed"]);
    let mut grep = std::process::Command::new("grep");
    assert_eq!(
        (site.finish(grep.args(["-rl", "card-"]).arg(site.path(""))).stdout.as_str(), said.contains("card-")),
        ("", false)
    );
}
