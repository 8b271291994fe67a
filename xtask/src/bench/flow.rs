//! A count by key and minute, from lines to JSON, beside Spark Structured Streaming; and the same ten times as long.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use millrace_testkit::peers::{SPARK, spark};
use serde_json::Value;

use super::process::{Process, Usage};
use super::{Options, median};

const KEYS: u64 = 1000;
const LINES_A_SECOND: usize = 200;
const CONFIG: &str = "sources: { log: { type: tail, paths: ['../in/*'] } }
tables: { rows: { from: log, steps: [{ pattern: '{} {key} {message}' }] } }
flows: { counts: { sql: \"SELECT window_start, key, count(*) AS count FROM rows GROUP BY tumble(_time, INTERVAL '1 minute'), key\" } }
sinks: { out: { type: file, from: counts, path: out, format: json } }";
/// It runs three times in one JVM, and only the last counts. All the input is one micro-batch, which suits Spark best.
const PEER: &str = "
import time
from pyspark.sql import functions as f
proc = f'/proc/{spark.sparkContext._gateway.proc.pid}/'
cpu = lambda: sum(map(int, open(proc + 'stat').read().rsplit(') ', 1)[1].split()[11:13])) / 100
for run in range(3):
    before, started = cpu(), time.time()
    words = spark.readStream.text('../in').select(f.split('value', ' ', 3).alias('w'))
    rows = words.select(words.w[0].cast('timestamp').alias('time'), words.w[1].alias('key')).withWatermark('time', '30 seconds')
    counts = rows.groupBy(f.window('time', '1 minute'), 'key').count().select('window.start', 'key', 'count')
    counts.writeStream.format('json').option('checkpointLocation', f'state{run}').trigger(availableNow=True).start(f'out{run}').awaitTermination()
used, wall = cpu() - before, time.time() - started
peak = next(int(line.split()[1]) for line in open(proc + 'status') if line.startswith('VmHWM')) / 1024
print(used, wall, peak, spark.read.json('out2').agg(f.sum('count')).first()[0])";

/// The last line is an hour later, so that all other windows close.
fn write_input(lines: usize, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut out = BufWriter::new(std::fs::File::create(folder.join("lines.log"))?);
    for (n, second) in (0..lines).map(|n| n / LINES_A_SECOND).chain([lines / LINES_A_SECOND + 3600]).enumerate() {
        let (day, hour, minute, key) = (
            1 + second / 86_400,
            second / 3600 % 24,
            second / 60 % 60,
            (n as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32,
        );
        writeln!(
            out,
            "2026-01-{day:02}T{hour:02}:{minute:02}:{:02}Z user{} GET /items/{n} answered 200",
            second % 60,
            key % KEYS
        )?;
    }
    Ok(out.flush()?)
}

/// With the most bytes of state that it was seen to have.
fn ours(binary: &Path, lines: usize, scratch: &Path) -> Result<(Usage, u64)> {
    let folder = tempfile::tempdir_in(scratch)?;
    std::fs::write(folder.path().join("m.yaml"), CONFIG)?;
    let command = |args: &str| {
        let mut command = Command::new(binary);
        command.args(args.split(' ')).args(["-c", "m.yaml"]).current_dir(folder.path());
        command
    };
    let (mut process, mut state) = (Process::start(command("run"), folder.path())?, 0);
    loop {
        std::thread::sleep(Duration::from_millis(100));
        process.check()?;
        let status = command("status --format json").output()?.stdout;
        let stages = serde_json::Deserializer::from_slice(&status).into_iter::<Value>().flatten();
        let Some(keeper) = stages.into_iter().find(|own| own["stage"] == "flow:counts") else { continue };
        state = state.max(keeper["gauges"]["bytes of state"].as_u64().unwrap_or(0));
        if keeper["done"] == lines + 1 && keeper["gauges"]["bytes of state"].as_u64() < Some(10_000) {
            break;
        }
    }
    process.mark_done();
    process.wait_until_idle()?;
    let (usage, out) = (process.stop()?, std::fs::read(folder.path().join("out"))?);
    let counts = serde_json::Deserializer::from_slice(&out)
        .into_iter::<Value>()
        .flatten()
        .filter_map(|row| row["count"].as_u64());
    ensure!(counts.sum::<u64>() == lines as u64, "Millrace has not counted each line");
    Ok((usage, state))
}

fn theirs(mut command: Command, lines: usize, scratch: &Path) -> Result<Usage> {
    let folder = tempfile::tempdir_in(scratch)?;
    let output = command.current_dir(folder.path()).output()?;
    let figures = Vec::from_iter(
        String::from_utf8_lossy(&output.stdout).split_whitespace().filter_map(|word| word.parse::<f64>().ok()),
    );
    let [cpu, wall, peak_mib, counted] =
        *figures.last_chunk().with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
    ensure!(counted == lines as f64, "Spark has counted {counted} lines");
    Ok(Usage { cpu, wall, peak_mib })
}

pub fn run(binary: &Path, options: &Options, scratch: &Path) -> Result<()> {
    let (lines, mut own, mut peer) = (options.lines, Vec::new(), Vec::new());
    write_input(lines, &scratch.join("in"))?;
    millrace_testkit::peers::want();
    for _ in 0..options.runs {
        own.push(ours(binary, lines, scratch)?);
        peer.extend(
            (!options.alone)
                .then(|| spark(PEER))
                .flatten()
                .map(|command| theirs(command, lines, scratch))
                .transpose()?,
        );
    }
    write_input(10 * lines, &scratch.join("in"))?;
    let long = [ours(binary, 10 * lines, scratch)?];
    println!(
        "\nA count by key and minute:\n\n| program | lines | lines per CPU-second | wall seconds | peak MiB | peak MiB of state |\n|---|--:|--:|--:|--:|--:|"
    );
    let peer = Vec::from_iter(peer.into_iter().map(|usage| (usage, 0)));
    for (name, lines, runs) in [("Millrace", lines, &own[..]), ("Millrace", 10 * lines, &long), (SPARK, lines, &peer)] {
        if runs.is_empty() {
            continue;
        }
        let figure = |of: fn(&(Usage, u64)) -> f64| median(runs, of);
        let state = Some(figure(|run| run.1 as f64) / f64::from(1 << 20))
            .filter(|mib| *mib > 0.0)
            .map(|mib| format!("{mib:.1}"));
        let (rate, wall, peak) =
            (lines as f64 / figure(|run| run.0.cpu) / 1000.0, figure(|run| run.0.wall), figure(|run| run.0.peak_mib));
        println!("| {name} | {lines} | {rate:.0}k | {wall:.1} | {peak:.0} | {} |", state.unwrap_or_default());
    }
    Ok(())
}
