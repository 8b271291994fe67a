//! Archives, and the one view over an archive and its topic.

use millrace_testkit::peers::spark;
use millrace_testkit::servers::{Hdfs, S3};

use crate::site::{Site, assert_same, numbered};

/// Lines of `level` and `number`, a few hundred on each day from 2026-01-01 on.
pub fn dated(numbers: std::ops::Range<i64>) -> String {
    let line = |n: i64| {
        format!(
            "{} {} {n}\n",
            jiff::Timestamp::from_second(1_767_225_600 + n * 300).unwrap(),
            ["INFO", "WARN", "ERROR"][n as usize % 3]
        )
    };
    numbers.map(line).collect()
}

/// With these options for the archive. The topics keep only what is unread.
pub fn archiving(options: &str) -> Site {
    Site::new(&format!(
        "topics: {{ app: {{ retention: consumed }}, t: {{ retention: consumed }} }}\nsources: {{ app: {{ type: tail, paths: logs/* }} }}
tables: {{ t: {{ from: app, steps: [{{ pattern: '{{}} {{level}} {{n}}' }}, {{ save_as: [level, {{ column: n, type: long }}] }}] }} }}
sinks:\n  past: {{ type: archive, from: [app, t], {options} }}\n"
    ))
}

/// The counts by day and level that Spark finds in the table `t`.
pub fn counted_by_spark(site: &Site) -> Option<String> {
    let program = "for row in spark.read.parquet('lake/t').groupBy('dt', 'level').count().orderBy('dt', 'level').collect(): print(*row, sep=',')";
    Some(site.output(spark(program)?, ""))
}

pub const COUNTS: &str = "SELECT CAST(_time AS DATE), level, count(*) FROM t GROUP BY 1, 2 ORDER BY 1, 2";

fn assert_whole(site: &Site, count: i64) {
    assert_same(&site.query("SELECT n FROM t ORDER BY n"), &String::from_iter((0..count).map(|n| format!("{n}\n"))));
    assert_same(&site.query("SELECT body FROM app ORDER BY _time"), &dated(0..count));
}

/// Returns how many lines there are.
fn kill_while_archiving(site: &Site, kills: usize) -> i64 {
    let (mut rng, mut next) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..kills {
        let _daemon = site.start();
        for _ in 0..rng.usize(2..12) {
            site.append("logs/a", dated(next..next + 40));
            next += 40;
            std::thread::sleep(std::time::Duration::from_millis(rng.u64(..150)));
        }
        assert_eq!(
            site.query("SELECT count(*) - count(DISTINCT n), count(*) - coalesce(max(n) + 1, 0) FROM t"),
            "0,0\n"
        );
        site.append("logs/a", dated(next..next + 500));
        next += 500;
        std::thread::sleep(std::time::Duration::from_millis(rng.u64(..400)));
    }
    site.once();
    next
}

#[test]
fn kills_leave_each_row_once_for_a_query_and_for_spark() {
    let site = archiving("path: lake, roll: { every: 100ms }");
    let count = kill_while_archiving(&site, 10);
    assert_whole(&site, count);
    site.once();
    assert!(
        site.list("lake/t").iter().all(|day| site.list(&format!("lake/t/{day}")).len() == 1),
        "the files of a day are merged"
    );
    counted_by_spark(&site).iter().for_each(|counts| assert_same(counts, &site.query(COUNTS)));

    site.run("topic seek t sink:past earliest -c m.yaml").expect(0);
    site.once();
    assert_whole(&site, count);
    // With another data folder, the archive is all there is.
    std::fs::remove_dir_all(site.path("data")).unwrap();
    site.write("logs/a", dated(count..count + 10));
    site.once();
    assert_whole(&site, count + 10);
}

#[test]
fn an_archive_lies_in_s3_or_hdfs() {
    let s3 = S3::shared().map(|s3| {
        format!(
            "path: 's3://logs/past', endpoint: 'http://127.0.0.1:{}', access_key: app, secret_key: se/cret",
            s3.port
        )
    });
    for place in [s3, Hdfs::shared().map(|hdfs| format!("path: '{}/past'", hdfs.url()))].into_iter().flatten() {
        let site = archiving(&format!("{place}, roll: {{ every: 200ms }}"));
        let count = kill_while_archiving(&site, 2);
        std::fs::remove_dir_all(site.path("data")).unwrap();
        site.remove("logs/a");
        site.once();
        assert_whole(&site, count);
    }
}

#[test]
fn a_query_opens_only_the_days_that_it_needs_and_names_a_damaged_file() {
    let site = archiving("path: lake");
    site.write("logs/a", dated(0..1000));
    site.once();
    std::fs::remove_dir_all(site.path("data")).unwrap();
    site.remove("logs/a");
    site.once();
    let file = format!("t/dt=2026-01-01/{}", site.list("lake/t/dt=2026-01-01")[0]);
    site.write(&format!("lake/{file}"), "damaged");
    assert_eq!(
        site.query(
            "SELECT min(n), max(n) FROM t WHERE _time >= '2026-01-02' AND _time < TIMESTAMP '2026-01-03 00:00:00'"
        ),
        "288,575\n"
    );
    assert_eq!(site.query("SELECT count(*) FROM t WHERE _time > now() - INTERVAL '1 hour'"), "0\n");
    site.ask("SELECT count(*) FROM t").expect(1).says(&[&file]);
}

#[test]
fn old_days_go_new_columns_come_and_a_stop_writes_what_is_held() {
    let site = archiving("path: lake");
    site.write("logs/a", dated(0..10));
    site.once();
    site.write(
        "m.yaml",
        site.read("m.yaml").replace("save_as: [level,", "save_as: [{ column: level, name: dt }, level,"),
    );
    site.append("logs/a", dated(10..12));
    site.once();
    assert_eq!(site.query("SELECT dt, level FROM t WHERE n IN (9, 10) ORDER BY n"), ",INFO\nWARN,WARN\n");

    site.write("m.yaml", site.read("m.yaml").replace("path: lake", "path: lake, retention: 30d"));
    let daemon = site.start();
    site.write("logs/b", [numbered(0..3).as_bytes(), b"bad \xff\n"].concat());
    site.wait_until("the old day is gone, and the lines wait", || {
        site.list("lake/t").is_empty() && site.stage("tables:app")["in"] == 16
    });
    assert!(site.list("lake/app").is_empty());
    daemon.stop();
    assert_eq!((site.list("lake/app").len(), &site.stage("sink:past")["pending"]), (1, &0.into()));
    site.append("logs/a", dated(12..13));
    site.once();
    site.dead_letters().says(&["older than the archive's `retention`"]);
}

#[test]
fn an_archive_writes_early_when_a_source_waits_and_two_of_them_make_one_history() {
    let site = archiving("path: lake");
    site.write("m.yaml", site.read("m.yaml").replace("app: { retention", "app: { capacity: 1000, retention"));
    site.append("m.yaml", "  a: { type: archive, from: t, path: recent, retention: 1d }");
    site.write("logs/a", dated(0..5000));
    site.once();
    std::fs::remove_dir_all(site.path("data")).unwrap();
    site.remove("logs/a");
    site.once();
    assert_whole(&site, 5000);
}
