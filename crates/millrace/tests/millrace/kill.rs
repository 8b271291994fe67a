//! The real binary, killed again and again while its input is written and rotated.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::site::{Site, assert_same, gzip, json_lines, numbered};

const KILLS: usize = 200;

const CONFIG: &str = "
topics: { app: { max_size: 1MiB } }
sources: { app: { type: tail, paths: 'logs/app.log*' } }
tables:
  rows: { from: app, steps: [{ pattern: 'line {n} {}' }, { save_as: [{ name: n, type: long }] }] }
sinks:
  raw: { type: file, from: app, path: raw }
  rows: { type: file, from: rows, path: rows/out, system_columns: true, roll: { size: 200KiB } }
";

/// Writes numbered lines, often stopping in mid-line, and rotates in the three usual ways. Returns how many.
fn write_and_rotate(site: &Site, rng: &mut fastrand::Rng, stop: &AtomicBool) -> usize {
    let (mut written, mut rotations) = (0, 0);
    while !stop.load(Ordering::Relaxed) {
        let count = rng.usize(1..60);
        let text = numbered(written..written + count);
        let (first, second) = text.split_at(rng.usize(..text.len()));
        site.append("logs/app.log", first);
        std::thread::sleep(Duration::from_millis(rng.u64(..12)));
        site.append("logs/app.log", second);
        written += count;
        if rng.u8(..40) > 0 {
            continue;
        }
        rotations += 1;
        let rotated = format!("logs/app.log-20261225.{rotations}");
        let way = rng.u8(..3);
        if way == 0 {
            site.write(&rotated, site.read("logs/app.log"));
            std::thread::sleep(Duration::from_millis(rng.u64(..12)));
            site.write("logs/app.log", "");
        } else {
            site.rename("logs/app.log", &rotated);
        }
        if way == 2 {
            site.write(&format!("{rotated}.gz"), gzip(&site.read(&rotated)));
            site.remove(&rotated);
        }
    }
    assert!(rotations > 20);
    written
}

#[test]
fn two_hundred_kills_lose_and_repeat_nothing() {
    let seed = std::env::var("MILLRACE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (site, stop, mut rng) = (Site::new(CONFIG), AtomicBool::new(false), fastrand::Rng::with_seed(seed));
    let mut writer_rng = rng.fork();
    let written = std::thread::scope(|scope| {
        let writer = scope.spawn(|| write_and_rotate(&site, &mut writer_rng, &stop));
        for _ in 0..KILLS {
            let daemon = site.spawn(site.command("run -c m.yaml"));
            std::thread::sleep(Duration::from_millis(rng.u64(5..250)));
            drop(daemon);
        }
        stop.store(true, Ordering::Relaxed);
        writer.join().unwrap()
    });
    // The kills met a pipeline at work, and not one that never got going.
    assert!(site.read("raw").lines().count() > written / 4);
    site.once();

    let raw = site.read("raw");
    let mut lines: Vec<&str> = raw.split_inclusive('\n').collect();
    lines.sort_unstable();
    assert_same(&lines.concat(), &numbered(0..written));
    let mut files = site.list("rows");
    files.sort_by_key(|name| name == "out");
    let rows = json_lines(&files.iter().map(|name| site.read(&format!("rows/{name}"))).collect::<String>());
    assert_same(
        &rows.iter().map(|row| row["n"].as_u64().unwrap() as usize).map(|n| numbered(n..n + 1)).collect::<String>(),
        &raw,
    );
    assert!(rows.is_sorted_by(|a, b| a["_seq"].as_i64() < b["_seq"].as_i64()));
    assert!(
        ["source:app", "tables:app", "sink:raw", "sink:rows"].iter().all(|stage| site.stage(stage)["done"] == written)
    );
}
