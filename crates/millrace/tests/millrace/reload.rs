use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::site::{Site, assert_same, json_lines, numbered};

fn config(source: &str, options: &str, path: &str) -> String {
    format!(
        "sources: {{ {source}: {{ type: tail, {options} }} }}
tables: {{ t: {{ from: {source}, steps: [{{ pattern: '{{text}}' }}] }} }}
sinks:
  copy: {{ type: file, from: {source}, path: {path} }}
  rows: {{ type: file, from: t, path: rows, format: csv }}"
    )
}

#[test]
fn r1_a_corrected_sink_gets_the_backlog_whether_it_was_retrying_or_stuck() {
    for wrong in ["m.yaml/out", "pipe"] {
        let site = Site::new(&config("app", "paths: 'logs/*'", wrong));
        site.finish(site.here(Command::new("mkfifo")).arg("pipe")).expect(0);
        // It is held open and never read, so a write blocks for ever.
        let _reader = std::fs::File::options().read(true).write(true).open(site.path("pipe")).unwrap();
        site.append("logs/a.log", numbered(0..20_000));
        let daemon = site.start();
        site.wait_until("the backlog is stored", || site.stage("sink:copy")["pending"] == 20_000);
        site.write("m.yaml", config("app", "paths: 'logs/*'", "out"));
        site.wait_for("out", &numbered(0..20_000));
        site.wait_until("all is well", || site.run("status -c m.yaml").code == 0);
        daemon.stop();
    }
}

#[test]
fn r2_replacing_every_source_keeps_the_process_up_and_a_bad_file_changes_nothing() {
    let site = Site::new("sources: { app: { type: stdin } }\nsinks: { copy: { type: file, from: app, path: out } }");
    let mut command = site.command("run -c m.yaml");
    command.stdin(Stdio::piped());
    let mut daemon = site.spawn(command);
    daemon.0.stdin.as_ref().unwrap().write_all(numbered(0..10).as_bytes()).unwrap();
    site.wait_for("out", &numbered(0..10));

    site.write("m.yaml", config("app", "paths: 'logs/*'", "out"));
    site.append("logs/a.log", numbered(10..20));
    site.wait_for("out", &numbered(0..20));
    daemon.0.stdin = None;

    site.write("m.yaml", config("app", "paths: 'logs/*', encodign: gbk", "elsewhere"));
    daemon.signal(Signal::HUP);
    site.wait_for_message("did you mean `encoding`?", 1);
    site.append("logs/a.log", numbered(20..30));
    site.wait_for("out", &numbered(0..30));
    site.run("status -c m.yaml").expect(0).says(&["was not reloaded", "m.yaml:1:"]);
    daemon.stop();
}

#[test]
fn r2_a_reload_leaves_unchanged_stages_running() {
    let site = Site::new(&config("app", "paths: 'logs/*'", "out"));
    let daemon = site.start();
    let thread = |name: &str| {
        let threads = std::fs::read_dir(format!("/proc/{}/task", daemon.0.id())).unwrap().flatten();
        threads
            .map(|thread| thread.path())
            .find(|path| std::fs::read_to_string(path.join("comm")).is_ok_and(|comm| comm.trim() == name))
    };
    site.wait_until("the threads are named", || thread("source:app").is_some() && thread("sink:copy").is_some());
    let before = (thread("source:app"), thread("sink:copy"));
    site.write("m.yaml", config("app", "paths: 'logs/*'", "elsewhere"));
    site.wait_for_message("reloaded", 1);
    assert!(thread("source:app") == before.0 && thread("sink:copy") != before.1);
}

#[test]
fn an_emptied_configuration_and_a_renamed_source_lose_and_repeat_nothing() {
    let site = Site::new(&config("app", "paths: 'logs/*'", "out"));
    let daemon = site.start();
    let steps = [
        (String::new(), "no source, table or sink", 1),
        (config("app", "paths: 'logs/*'", "out"), "reloaded", 1),
        (config("web", "paths: 'logs/*', renamed_from: app", "out"), "reloaded", 2),
        (config("web", "paths: 'logs/*'", "out"), "reloaded", 3),
    ];
    for (round, (text, message, times)) in steps.into_iter().enumerate() {
        site.write("m.yaml", text);
        site.append("logs/a.log", numbered(round * 20..round * 20 + 10));
        site.wait_for_message(message, times);
        site.append("logs/a.log", numbered(round * 20 + 10..round * 20 + 20));
        site.wait_for("out", &numbered(0..round * 20 + 20));
    }
    daemon.stop();
    // And while it is stopped.
    site.write("m.yaml", config("shop", "paths: 'logs/*', renamed_from: web", "out"));
    site.once();
    assert_same(&site.read("out"), &numbered(0..80));
    assert_same(&site.read("rows"), &format!("text\n{}", numbered(0..80)));
    assert!(site.stage("source:shop")["done"] == 80 && site.stage("source:app").is_null());
}

#[test]
fn an_added_table_joins_at_its_stages_position_and_new_columns_raise_the_version() {
    let with = |tables: &str| {
        format!(
            "sources: {{ app: {{ type: tail, paths: 'logs/*', headers: {{ host: a.b }} }} }}\ntables: {{ {tables} }}\nsinks: {{ u: {{ type: file, from: 't*', path: out, format: ums }} }}"
        )
    };
    let site = Site::new(&with("t: { from: app, steps: [{ pattern: '{a}' }] }"));
    site.append("logs/a.log", "1\n");
    site.once();
    site.write("m.yaml", with("t2: { from: app, renamed_from: t, steps: [{ pattern: '{b}' }] }, other: { from: app, steps: [{ pattern: '{c}' }] }"));
    site.append("logs/a.log", "2\n");
    site.once();
    let messages = json_lines(&site.read("out"));
    let seen: Vec<_> =
        messages.iter().map(|message| [&message["protocol"]["type"], &message["schema"]["namespace"]]).collect();
    let data = "data_increment_data";
    assert_eq!(
        seen,
        [
            [data, "log.millrace.app.t.0.a_b.0"],
            ["data_increment_termination", "log.millrace.app.t2.0.0.0"],
            [data, "log.millrace.app.t2.1.a_b.0"]
        ]
    );
    assert_eq!(site.run("topic tail other -c m.yaml").stdout, "{\"c\":\"2\"}\n");
}
