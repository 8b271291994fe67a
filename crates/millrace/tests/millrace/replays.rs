//! Replays and backfills.

use serde_json::json;

use crate::archives::{COUNTS, archiving, counted_by_spark, dated};
use crate::client::Hook;
use crate::site::{Site, assert_same, json_lines};

const RIGHT: &str = "{ pattern: '{} {level} {n}' }";
/// It loses the errors.
const WRONG: &str = "{ pattern: '{} {level} {n}' }, { drop: { column: level, equals: ERROR } }";

fn numbers(numbers: impl Iterator<Item = i64>) -> String {
    numbers.map(|n| format!("{n}\n")).collect()
}

fn written(site: &Site, file: &str) -> String {
    numbers(json_lines(&site.read(file)).iter().map(|row| row["n"].as_i64().unwrap()))
}

#[test]
fn a_replay_after_a_rule_fix_corrects_the_past_with_no_gap_or_repeat_in_the_live_output() {
    let (site, hook) = (archiving("path: lake, roll: { every: 300ms }"), Hook::new());
    site.append("m.yaml", "  live: { type: file, from: t, path: live, format: json }\n  late: { type: file, from: t, path: late, format: json }\n");
    site.append("m.yaml", format!("alerts: {{ old: {{ from: t, where: {{ column: n, equals: '2' }}, notify: ops }} }}\ncontacts: {{ ops: {{ webhook: '{}' }} }}", hook.url));
    let fixed = site.read("m.yaml");
    site.write("m.yaml", fixed.replace(RIGHT, WRONG));
    site.write("logs/a", dated(0..3000));
    site.once();
    site.write("m.yaml", fixed);
    let (daemon, all) = (site.start(), "SELECT n FROM t ORDER BY n");
    let live = |end| numbers((0..end).filter(|n| *n >= 3000 || n % 3 != 2));
    let said = std::thread::scope(|scope| {
        scope.spawn(|| {
            (30..60).for_each(|n| {
                (
                    site.append("logs/a", dated(n * 100..n * 100 + 100)),
                    std::thread::sleep(std::time::Duration::from_millis(100)),
                )
                    .0
            })
        });
        site.wait_until("lines are coming", || site.stage("sink:live")["done"].as_u64() > Some(2200));
        site.run("replay table t --rate 2000 -c m.yaml").expect(0)
    });
    said.says(&["replay 1 of t", "ready", " 0 go, 1000 come", r#"+ {"level":"ERROR","n":2}"#, "replay switch 1"]);
    site.wait_until("all has passed", || written(&site, "live") == live(6000));
    assert_same(&site.query(all), &live(6000));
    let sampled = |search| site.run(&format!("api GET topics/t/events?search={search} -c m.yaml")).expect(0).stdout;
    assert!(sampled("5999").contains("ERROR") && !sampled(":2999").contains("ERROR"), "only live rows are sampled");

    site.run("replay switch 1 -c m.yaml").expect(0);
    assert_same(&site.query(all), &numbers(0..6000));
    site.append("logs/a", dated(6000..6100));
    site.wait_until("the new rows have passed", || written(&site, "late") == live(6100));
    site.run("replay sink late --to 2026-01-01T01:00:00Z -c m.yaml").expect(0).says(&["12 written"]);
    site.wait_until("the backfill is there", || written(&site, "late") == live(6100) + &numbers(0..12));
    daemon.stop();
    site.once();
    assert_same(&written(&site, "live"), &live(6100));
    assert_same(&site.query(all), &numbers(0..6100));
    counted_by_spark(&site).iter().for_each(|counts| assert_same(counts, &site.query(COUNTS)));
    assert_eq!(hook.records(), [] as [serde_json::Value; 0]);
    site.run("replay discard 1 -c m.yaml").expect(2).says(&["has taken effect"]);
    site.run("status -c m.yaml").expect(0);
}

#[test]
fn a_replay_keeps_to_its_times_a_later_one_wins_and_a_flow_is_rebuilt_without_a_server() {
    let site = archiving("path: lake");
    site.append("m.yaml", "flows: { days: { sql: \"SELECT window_start AS day, count(*) AS n FROM t GROUP BY date_trunc('day', _time)\" } }".replace("date_trunc('day', _time)", "tumble(_time, INTERVAL '1 day')"));
    let fixed = site.read("m.yaml");
    site.write("m.yaml", fixed.replace(RIGHT, WRONG));
    site.write("logs/a", dated(0..1000));
    site.once();
    site.write("m.yaml", &fixed);
    let (days, flow) = (
        || site.query("SELECT count(*) FROM t GROUP BY CAST(_time AS DATE) ORDER BY min(n)"),
        || site.query("SELECT n FROM days ORDER BY day"),
    );
    site.run("replay table t -c m.yaml").expect(0);
    site.run("replay table t --from 2026-01-02T00:00:00Z --to 2026-01-03T00:00:00Z --switch -c m.yaml").expect(0);
    site.run("replay switch 1 -c m.yaml").expect(2).says(&["older than one"]);
    site.run("replay discard 1 -c m.yaml").expect(0);
    assert_eq!([days(), flow()], ["192\n288\n192\n91\n", "192\n192\n192\n91\n"]);
    site.once();
    site.run("replay table t --switch -c m.yaml").expect(0);
    site.run("replay table days --switch -c m.yaml").expect(0).says(&["3 go, 3 come"]);
    for _ in 0..2 {
        assert_eq!([days(), flow()], ["288\n288\n288\n136\n", "288\n288\n288\n91\n"]);
        site.once();
    }
    assert!(
        site.list("lake/t/dt=2026-01-01").iter().all(|name| name.ends_with("-r3.parquet") && !name.starts_with('_'))
    );
    let states = json_lines(&site.run("replay list --format json -c m.yaml").stdout);
    assert_eq!(
        json!(Vec::from_iter(states.iter().map(|own| &own["state"]))),
        json!(["switched", "switched", "switched", "discarded"])
    );
    site.run("replay table app -c m.yaml").expect(2).says(&["nothing can rebuild it"]);
}

#[test]
fn a_replay_does_not_reach_back_past_the_events_that_are_left() {
    let site = archiving("path: lake");
    site.write("m.yaml", site.read("m.yaml").replace("from: [app, t]", "from: t"));
    site.write("logs/a", dated(0..100));
    let daemon = site.start();
    let is_empty = |line: &serde_json::Value| {
        line["topic"] == "app" && line["kind"] == "topic" && line["partitions"][0]["start"] == 100
    };
    site.wait_until("the events are gone", || site.status().iter().any(is_empty));
    daemon.stop();
    site.run("replay table t --switch -c m.yaml").expect(0).says(&["0 rows before"]);
    assert_eq!(site.query("SELECT count(*) FROM t"), "100\n");
}

#[test]
fn a_switch_that_would_take_away_rows_without_input_is_refused_and_a_rename_repeats_none() {
    let site = archiving("path: lake");
    site.write("m.yaml", site.read("m.yaml").replace("from: [app, t]", "from: t"));
    site.write("logs/a", dated(0..100));
    site.once();
    site.run("replay table t --switch -c m.yaml").expect(0);
    site.once();
    std::fs::remove_dir_all(site.path("data")).unwrap();
    site.write("logs/a", dated(100..110));
    site.write(
        "m.yaml",
        site.read("m.yaml").replace(", t: { retention: consumed }", "").replace("retention: consumed", "retention: 7d"),
    );
    site.once();
    site.run("replay table t --switch -c m.yaml").expect(2).says(&["seems to be gone"]);
    site.run("replay table t --from 2026-01-01T08:20:00Z --switch -c m.yaml").expect(0).says(&["10 stay"]);
    site.write(
        "m.yaml",
        site.read("m.yaml")
            .replace("{ t: { from: app,", "{ u: { renamed_from: t, from: app,")
            .replace("from: t", "from: u")
            .replace("renamed_from: u", "renamed_from: t"),
    );
    site.once();
    assert_same(&site.query("SELECT n FROM u ORDER BY n"), &numbers(0..110));
}

#[test]
fn a_truncate_from_the_archive_has_a_batch_to_itself() {
    let site = Site::new(
        "sources: { app: { type: tail, paths: logs/* } }\nchanges: { c: { from: app, format: debezium, keys: { shop.t: id } } }
flows: { f: { sql: SELECT * FROM shop.t } }\nsinks: { past: { type: archive, from: c, path: lake } }",
    );
    let change = |op: &str, id: u8| {
        format!("{}\n", json!({ "op": op, "after": { "id": id }, "source": { "db": "shop", "table": "t" } }))
    };
    site.write("logs/a", [change("c", 1), change("t", 0), change("c", 3), change("c", 4)].concat());
    site.once();
    std::fs::remove_dir_all(site.path("data")).unwrap();
    site.remove("logs/a");
    site.once();
    site.run("replay table f --switch -c m.yaml").expect(0);
    assert_eq!(site.query("SELECT _op, id FROM f ORDER BY _seq"), "i,1\nt,\ni,3\ni,4\n");
    let present = "SELECT id FROM shop.t WHERE _seq > (SELECT coalesce(max(_seq), 0) FROM shop.t WHERE _op = 't') \
        QUALIFY row_number() OVER (PARTITION BY id ORDER BY _seq DESC) = 1 AND _op <> 'd' ORDER BY id";
    assert_eq!(site.query(present), "3\n4\n");
}
