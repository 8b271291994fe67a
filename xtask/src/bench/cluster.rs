//! One, two and four workers on the same lines: the cost of an event, each worker's share, and the time of a failover.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::input::Input;
use super::kafka::Broker;
use super::process::Process;
use super::{Options, median};

const PARTITIONS: usize = 12;
/// The logs of all machines together. Each goes to one partition, by a hash.
const FILES: usize = 480;
const PROBE: &str = "261225 000000 1 INFO bench: PROBE\n";

struct Worker {
    process: Process,
    folder: tempfile::TempDir,
}

impl Worker {
    fn start(binary: &Path, cluster: &str, scratch: &Path) -> Result<Self> {
        let folder = tempfile::tempdir_in(scratch)?;
        let config = format!(
            "cluster: {cluster}\ntopics: {{ log: {{ partitions: {PARTITIONS} }} }}
sources: {{ log: {{ type: tail, paths: ['logs/*'] }} }}
tables:
  rows:
    from: log
    steps:
      - pattern: '{{date}} {{time}} {{pid}} {{level}} {{component}}: {{content}}'
      - save_as: [date, time, {{ column: pid, type: long }}, level, component, content]
sinks: {{ out: {{ type: file, from: rows, path: out/rows, format: json }} }}"
        );
        std::fs::write(folder.path().join("m.yaml"), config)?;
        ["logs", "out"].iter().try_for_each(|name| std::fs::create_dir(folder.path().join(name)))?;
        let mut command = Command::new(binary);
        command.args(["run", "-c", "m.yaml"]).current_dir(folder.path());
        Ok(Self { process: Process::start(command, folder.path())?, folder })
    }

    fn files(&self, folder: &str) -> Result<Vec<PathBuf>> {
        self.folder.path().join(folder).read_dir()?.map(|entry| Ok(entry?.path())).collect()
    }

    fn bytes(&self) -> Result<u64> {
        self.files("out")?.iter().map(|file| Ok(file.metadata()?.len())).sum()
    }

    /// How often its output holds a text.
    fn count(&self, text: &str) -> Result<usize> {
        self.files("out")?.iter().map(|file| Ok(memchr::memmem::find_iter(&std::fs::read(file)?, text).count())).sum()
    }

    fn append_to_each_log(&self, line: &str) -> Result<()> {
        let append = |file| File::options().append(true).open(file)?.write_all(line.as_bytes());
        Ok(self.files("logs")?.into_iter().try_for_each(append)?)
    }
}

fn sum<T: std::iter::Sum>(workers: &[Worker], figure: impl Fn(&Worker) -> Result<T>) -> Result<T> {
    workers.iter().map(figure).sum()
}

struct Run {
    cpu: f64,
    broker_cpu: f64,
    wall: f64,
    peak_mib: f64,
    /// Of the rows, the least and the most that a worker has written.
    shares: [f64; 2],
    failover: f64,
}

/// From the kill of a busy worker until a line that was written just then to each log of the others is in their output.
fn fail_over(mut workers: Vec<Worker>) -> Result<f64> {
    let keep_busy = |workers: &[Worker]| {
        sleep(Duration::from_millis(50));
        workers.iter().try_for_each(|worker| worker.append_to_each_log(&PROBE.replace("PROBE", "busy")))
    };
    (0..40).try_for_each(|_| keep_busy(&workers))?;
    let (old, killed) = (workers.pop().map(|worker| worker.folder), Instant::now());
    workers.iter().try_for_each(|worker| worker.append_to_each_log(PROBE))?;
    let probes = sum(&workers, |worker| Ok(worker.files("logs")?.len()))?;
    while sum(&workers, |worker| worker.count("PROBE"))? < probes {
        workers.iter_mut().try_for_each(|worker| worker.process.check())?;
        keep_busy(&workers)?;
    }
    drop(old);
    Ok(killed.elapsed().as_secs_f64())
}

fn measure(binary: &Path, broker: &Broker, (name, count): (&str, usize), piece: &Input, scratch: &Path) -> Result<Run> {
    let cluster = format!("{{ name: {name}, kafka: {{ brokers: '{}' }} }}", broker.address());
    let mut workers = (0..count).map(|_| Worker::start(binary, &cluster, scratch)).collect::<Result<Vec<_>>>()?;
    // Long enough for the partitions to settle. The shares show whether they had.
    sleep(Duration::from_secs(15));
    let text = std::fs::read_to_string(&piece.path)?;
    for at in 0..FILES {
        // Files that begin alike would be taken for copies.
        let first = PROBE.replace("PROBE", &format!("log {at}"));
        std::fs::write(workers[at % count].folder.path().join(format!("next{at}.log")), first + &text)?;
    }
    rustix::fs::sync();
    let cpu = |workers: &[Worker]| sum(workers, |worker| worker.process.cpu());
    let (before, broker_before, started) = (cpu(&workers)?, broker.cpu()?, Instant::now());
    for at in 0..FILES {
        let folder = workers[at % count].folder.path();
        std::fs::rename(folder.join(format!("next{at}.log")), folder.join(format!("logs/{at}.log")))?;
    }
    let (lines, mut last) = (FILES * (piece.lines() + 1), (0, 0.0, 0.0, 0.0));
    // Counting takes a core, so it waits until the output has stopped growing.
    while last.0 == 0 || started.elapsed().as_secs_f64() < last.1 + 2.0 || sum(&workers, |own| own.count("\n"))? < lines
    {
        sleep(Duration::from_millis(50));
        workers.iter_mut().try_for_each(|worker| worker.process.check())?;
        let bytes = sum(&workers, Worker::bytes)?;
        if bytes != last.0 {
            last = (bytes, started.elapsed().as_secs_f64(), cpu(&workers)?, broker.cpu()?);
        }
    }
    let rows = workers.iter().map(|worker| worker.count("\n")).collect::<Result<Vec<_>>>()?;
    ensure!(rows.iter().sum::<usize>() == lines, "{lines} lines have become {rows:?} rows");
    // The failover's probes are looked for in the whole output.
    workers.iter().flat_map(|worker| worker.files("out")).flatten().try_for_each(std::fs::remove_file)?;
    Ok(Run {
        cpu: last.2 - before,
        broker_cpu: last.3 - broker_before,
        wall: last.1,
        peak_mib: sum(&workers, |worker| worker.process.peak_mib())? / count as f64,
        shares: [rows.iter().min(), rows.iter().max()].map(|own| *own.unwrap_or(&0) as f64 * 100.0 / lines as f64),
        failover: if count > 1 { fail_over(workers)? } else { f64::NAN },
    })
}

pub fn run(binary: &Path, options: &Options, scratch: &Path) -> Result<()> {
    const COUNTS: [usize; 3] = [1, 2, 4];
    let piece = Input::new(options.input.as_deref(), options.lines * 4 / FILES, &scratch.join("piece.log"))?;
    ensure!(piece.has_columns(), "`cluster` needs lines of the form `date time pid level component: content`");
    let (broker, mut results) = (Broker::start(None, scratch)?, COUNTS.map(|_| Vec::new()));
    for (run, at) in (0..options.runs).flat_map(|run| (0..COUNTS.len()).map(move |at| (run, at))) {
        results[at].push(measure(binary, &broker, (&format!("r{run}-{at}"), COUNTS[at]), &piece, scratch)?);
    }
    let lines = (FILES * (piece.lines() + 1)) as f64;
    println!(
        "\nA cluster, on {lines} lines:\n\n| workers | events per CPU-second | CPU beside one worker's | events per CPU-second of the broker | wall seconds \
         | peak MiB of each | least and most rows of one | slowest failover, seconds |\n|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    for (count, runs) in COUNTS.iter().zip(&results) {
        let cpu = median(runs, |run| run.cpu);
        println!(
            "| {count} | {:.0}k | {:.2} | {:.0}k | {:.1} | {:.0} | {:.0}% to {:.0}% | {:.1} |",
            lines / cpu / 1000.0,
            cpu / median(&results[0], |run| run.cpu),
            lines / median(runs, |run| run.broker_cpu) / 1000.0,
            median(runs, |run| run.wall),
            median(runs, |run| run.peak_mib),
            median(runs, |run| run.shares[0]),
            median(runs, |run| run.shares[1]),
            runs.iter().map(|run| run.failover).fold(f64::NAN, f64::max),
        );
    }
    Ok(())
}
