//! The data folder under damage and pressure. `millrace-topics` tries the same at every byte, on a simulated disk.

use std::process::Command;

use crate::site::{BINARY, Site, assert_same, numbered};

const SOURCE: &str = "sources: { app: { type: tail, paths: 'logs/*' } }\n";
const SINK: &str = "sinks: { copy: { type: file, from: app, path: out } }\n";

fn segment(site: &Site) -> String {
    let topic = site.list("data/topics").into_iter().find(|name| name.starts_with("app@")).unwrap();
    format!("data/topics/{topic}/0/{:020}.seg", 0)
}

#[test]
fn b1_a_torn_tail_is_trimmed_and_damage_is_set_aside_and_reported() {
    let site = Site::new(SOURCE);
    for batch in 0..3 {
        site.append("logs/a.log", numbered(batch * 100..batch * 100 + 100));
        site.once();
    }
    let mut bytes = std::fs::read(site.path(&segment(&site))).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    bytes.extend_from_within(32..500);
    site.write(&segment(&site), bytes);
    site.run("topic verify -c m.yaml")
        .expect(1)
        .says(&["100 events are damaged, at offsets 100 to 199", "damaged bytes were set aside"]);

    site.append("m.yaml", SINK);
    site.append("logs/a.log", numbered(300..310));
    let daemon = site.start();
    site.wait_for("out", &(numbered(0..100) + &numbered(200..310)));
    daemon.stop();
    assert_eq!((site.note("sink:copy", "lost: damaged"), site.list("data/set-aside").len()), (100, 1));
    site.run("status -c m.yaml").says(&["set-aside/"]);
}

#[test]
fn b3_when_the_disk_fills_behind_a_dead_sink_status_says_so_and_all_drains_later() {
    let site = Site::new(&format!("{SOURCE}tables: {{ t: {{ from: app, steps: [{{ pattern: '{{text}}' }}] }} }}\n"));
    site.append(
        "m.yaml",
        "sinks: { copy: { type: file, from: app, path: out }, rows: { type: file, from: t, path: rows, format: csv } }",
    );
    ["data", "out", "rows"].into_iter().for_each(|name| std::fs::create_dir(site.path(name)).unwrap());
    // A small disk that only this process sees.
    let on_small_disk = |then: &str| {
        let mut command = site.here(Command::new("unshare"));
        command.args(["-rm", "sh", "-c", &format!("mount -t tmpfs -o size=4m tmpfs data && exec {then}"), BINARY]);
        command
    };
    if !on_small_disk("true").output().is_ok_and(|output| output.status.success()) {
        return millrace_testkit::skipped("allow `unshare -rm`, which makes a small disk");
    }
    site.append("logs/a.log", numbered(0..200_000));
    let daemon = site.spawn(on_small_disk("\"$0\" run -c m.yaml"));
    let data = format!("/proc/{}/cwd/data", daemon.0.id());
    site.wait_for_message("source:app", 1);
    site.wait_until("the disk is full", || site.read("messages").contains("waiting: the disk is full"));
    // Someone else takes what was kept free.
    assert!(std::fs::write(format!("{data}/filler"), vec![0; 4 << 20]).is_err());
    site.run(&format!("status --data-dir {data}")).expect(1).says(&[
        "sink:copy is failing",
        "Is a directory",
        "the disk is full",
        "still to read",
    ]);

    ["out", "rows"].into_iter().for_each(|name| site.remove(name));
    site.wait_until("the stored events have drained", || site.read("out").len() > 500_000);
    std::fs::remove_file(format!("{data}/filler")).unwrap();
    site.wait_for("out", &numbered(0..200_000));
    site.wait_for("rows", &format!("text\n{}", numbered(0..200_000)));
    site.run(&format!("status --data-dir {data}")).expect(0);
}

#[test]
fn b4_a_zeroed_commit_log_falls_back_to_its_copy_and_sends_nothing_again() {
    let site = Site::copying("paths: 'logs/*'");
    for (round, zeros) in [0, 256 << 10].into_iter().enumerate() {
        site.append("logs/a.log", numbered(round * 10..round * 10 + 10));
        site.once();
        site.write("data/commits.a", vec![0; zeros]);
        site.once().says(&["commits.a is damaged", "using its copy"]);
    }
    assert_same(&site.read("out"), &numbered(0..20));
}

#[test]
fn b5_a_full_topic_makes_the_source_wait_unless_dropping_is_asked_for() {
    let limit = |more: &str| format!("{SOURCE}{SINK}topics: {{ app: {{ max_size: 64KiB, {more} }} }}");
    let site = Site::new(&limit(""));
    site.append("logs/a.log", numbered(0..10_000));
    std::fs::create_dir(site.path("out")).unwrap();
    for _ in 0..2 {
        site.run("run -c m.yaml --once").expect(1).says(&["topic `app` is full", "`sink:copy` has"]);
        assert!(site.status().iter().any(|line| line["topic"] == "app" && line["bytes"].as_u64() <= Some(64 << 10)));
    }
    site.write("m.yaml", limit("when_full: drop_oldest"));
    site.run("run -c m.yaml --once").expect(1).says(&["the oldest data was dropped"]);
    site.remove("out");
    site.once();
    let lost = site.stage("sink:copy")["lost"].as_u64().unwrap() as usize;
    assert!(lost > 8000);
    assert_same(&site.read("out"), &numbered(lost..10_000));
}

#[test]
fn a_memory_topic_drains_at_a_stop_and_counts_what_a_kill_loses() {
    let site = Site::new(&format!("{SOURCE}{SINK}topics: {{ app: {{ store: memory }} }}"));
    site.append("logs/a.log", numbered(0..100));
    std::fs::create_dir(site.path("out")).unwrap();
    let daemon = site.start();
    site.wait_until("it is read", || site.stage("source:app")["done"] == 100);
    drop(daemon);
    site.remove("out");
    site.append("logs/a.log", numbered(100..200));
    site.once();
    assert_same(&site.read("out"), &numbered(100..200));
    assert_eq!((site.note("sink:copy", "lost: in a memory topic"), site.path("data/topics").exists()), (100, false));
}

#[test]
fn a_second_process_is_refused_however_long_the_path() {
    let site = Site::copying("paths: 'logs/*'");
    let run = format!("run -c m.yaml --data-dir {}", "long/".repeat(30));
    let daemon = site.spawn(site.command(&run));
    site.wait_for_message("running", 1);
    site.run(&run).expect(1).says(&["in use by another Millrace process", &format!("process {}", daemon.0.id())]);
    daemon.stop();
}

#[test]
fn what_was_read_from_standard_input_is_stored_at_a_stop_even_in_a_full_topic() {
    let site =
        Site::new(&format!("sources: {{ app: {{ type: stdin }} }}\n{SINK}topics: {{ app: {{ max_size: 64KiB }} }}"));
    std::fs::create_dir(site.path("out")).unwrap();
    site.write("input", numbered(0..20_000));
    let mut command = site.command("run -c m.yaml");
    command.stdin(std::fs::File::open(site.path("input")).unwrap());
    let daemon = site.spawn(command);
    site.wait_for_message("waiting: topic `app` is full", 1);
    daemon.stop();
    site.remove("out");
    site.once();
    assert_same(&site.read("out"), &numbered(0..20_000));
}
