//! A file to Apache Kafka, and the Kafka port beside one of its brokers. kcat is the client of both.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use millrace_testkit::peers::{find_program, free_port};
use millrace_testkit::servers::{kafka_class_path, kafka_settings};

use super::input::Input;
use super::process::{Process, Usage};
use super::programs::{Program, Workload};

/// How many copies of the input warm a broker, and on how many more it is measured.
const LOTS: [usize; 2] = [4, 2];

pub fn can_run() -> bool {
    let is_there = ["java", "mvn", "kcat"].iter().all(|name| find_program(name).is_some());
    if !is_there {
        eprintln!("the workloads with Kafka are skipped: they need java, mvn and kcat");
    }
    is_there
}

pub struct Broker {
    process: Process,
    port: u16,
    folder: tempfile::TempDir,
}

impl Broker {
    /// Millrace's port, or without its binary Apache Kafka.
    pub fn start(millrace: Option<&Path>, scratch: &Path) -> Result<Self> {
        let (folder, port) = (tempfile::tempdir_in(scratch)?, free_port());
        let here = |program: &Path, args: &[&str], more: &str| {
            let mut command = Command::new(program);
            command.current_dir(folder.path()).args(args).args(more.split(' '));
            command
        };
        let (config, command) = match millrace {
            Some(binary) => (format!("server: {{ kafka: {port} }}"), here(binary, &[], "run -c config")),
            None => {
                let (settings, jars) = (kafka_settings(port, free_port()), kafka_class_path());
                std::fs::write(folder.path().join("config"), &settings)?;
                let java = |more: &str| here("java".as_ref(), &["-cp", &jars], more);
                ensure!(
                    java("kafka.tools.StorageTool format -t MillraceMillraceMillrA -c config")
                        .output()?
                        .status
                        .success(),
                    "cannot format Kafka's folder"
                );
                let flags = "-XX:+UseG1GC -Xms1g -Xmx1g -XX:-UseDynamicNumberOfCompilerThreads -Dorg.slf4j.simpleLogger.defaultLogLevel=warn";
                (settings, java(&format!("{flags} kafka.Kafka config")))
            }
        };
        std::fs::write(folder.path().join("config"), config)?;
        let mut broker = Self { process: Process::start(command, folder.path())?, port, folder };
        broker.create()?;
        Ok(broker)
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn cpu(&self) -> Result<f64> {
        self.process.cpu_without_compilers()
    }

    fn kcat(&self, args: &str) -> Command {
        let mut kcat = Command::new("kcat");
        kcat.args(["-b", &self.address()]).args(args.split(' ')).stdin(Stdio::null());
        kcat
    }

    /// `None` until the topic can be read.
    fn end(&self) -> Result<Option<usize>> {
        let answer = self.kcat("-Q -m 2 -t log:0:-1").output()?.stdout;
        Ok(String::from_utf8_lossy(&answer).split_whitespace().last().and_then(|offset| offset.parse().ok()))
    }

    fn create(&mut self) -> Result<()> {
        while self.end()?.is_none() {
            self.kcat("-L -m 2 -X allow.auto.create.topics=true -t log").output()?;
            self.process.check()?;
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    /// Reads a copy of the input from this offset on, and checks it.
    fn consume(&self, offset: usize, input: &Input) -> Result<()> {
        let output = self.folder.path().join("output");
        let args = format!(
            "-C -e -q -t log -o {offset} -c {} -X queued.min.messages=10000000 -X queued.max.messages.kbytes=1000000",
            input.lines()
        );
        ensure!(self.kcat(&args).stdout(File::create(&output)?).status()?.success(), "kcat cannot consume");
        input.verify(&output, false)
    }

    /// What the broker needs for one copy of the input, once it is warm.
    fn lots(&self, each: impl Fn(usize) -> Result<()>) -> Result<Usage> {
        (0..LOTS[0]).try_for_each(&each)?;
        let (before, started) = (self.process.cpu_without_compilers()?, Instant::now());
        (LOTS[0]..LOTS[0] + LOTS[1]).try_for_each(&each)?;
        let (cpu, wall) = (self.process.cpu_without_compilers()? - before, started.elapsed().as_secs_f64());
        Ok(Usage { cpu: cpu / LOTS[1] as f64, wall: wall / LOTS[1] as f64, peak_mib: self.process.peak_mib()? })
    }

    /// Producing with idempotence in batches of this size, and consuming those.
    pub fn produce_and_consume(&self, input: &Input, batch: usize) -> Result<Vec<Usage>> {
        let produce = format!("-P -t log -X enable.idempotence=true -X batch.size={batch} -l");
        Ok(vec![
            self.lots(|_| {
                self.kcat(&produce).arg(&input.path).status()?.success().then_some(()).context("kcat cannot produce")
            })?,
            self.lots(|lot| self.consume(lot * input.lines(), input))?,
        ])
    }
}

/// A program that sends a file to a broker of its own, which is not counted.
pub fn ship(program: &Program, input: &Input, scratch: &Path) -> Result<Usage> {
    let (broker, folder) = (Broker::start(None, scratch)?, tempfile::tempdir_in(scratch)?);
    let mut process =
        Process::start(program.command(Workload::Kafka, &input.path, folder.path(), broker.port)?, folder.path())?;
    while broker.end()? < Some(input.lines()) {
        process.check()?;
        std::thread::sleep(Duration::from_millis(200));
    }
    process.mark_done();
    // A transaction's end takes an offset too, so a few lines may still be on their way.
    process.wait_until_idle()?;
    let usage = process.stop()?;
    broker.consume(0, input).map(|()| usage)
}
