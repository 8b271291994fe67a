//! A scratch folder with a configuration, and the binary at work in it.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub use millrace_testkit::peers::tool;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

/// The lines `line 0000000 ...` for these numbers, each with its line end.
pub fn numbered(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("line {number:07} of the test's own log\n")).collect()
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Checks that either output holds each of these.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        let said = format!("{}\n{}", self.stdout, self.stderr);
        assert!(parts.iter().all(|part| said.contains(part)), "expected {parts:?} in:\n{said}");
        self
    }
}

pub struct Site(tempfile::TempDir);

impl Site {
    pub fn new(config: &str) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir(site.path("logs")).unwrap();
        site.write("m.yaml", config);
        site
    }

    /// A source `app` with these options, copied to the file `out`.
    pub fn copying(options: &str) -> Self {
        Self::new(&format!(
            "sources: {{ app: {{ type: tail, {options} }} }}\nsinks: {{ copy: {{ type: file, from: app, path: out }} }}"
        ))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        File::options().append(true).create(true).open(self.path(name)).unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        std::fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        std::fs::remove_file(self.path(name)).or_else(|_| std::fs::remove_dir(self.path(name))).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// All the files in a folder and those within it, in the order of their names. Nothing if it is missing.
    pub fn read_all(&self, folder: &str) -> String {
        let names = if self.path(folder).exists() { self.list(folder) } else { Vec::new() };
        let paths = names.into_iter().map(|name| format!("{folder}/{name}"));
        paths.map(|path| if self.path(&path).is_dir() { self.read_all(&path) } else { self.read(&path) }).collect()
    }

    /// The names in a folder, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let mut names: Vec<_> = self
            .path(folder)
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// Runs a program in the folder, in UTC and with no state folder of the caller's.
    pub fn here(&self, mut command: Command) -> Command {
        command.current_dir(self.0.path()).env("TZ", "UTC").env("HOME", self.path("home")).stdin(Stdio::null());
        command.env_remove("STATE_DIRECTORY").env_remove("XDG_STATE_HOME").env_remove("JAVA_OPTS");
        command
    }

    pub fn command(&self, args: &str) -> Command {
        let mut command = self.here(Command::new(BINARY));
        command.args(args.split(' '));
        command
    }

    pub fn finish(&self, command: &mut Command) -> Ran {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    pub fn run(&self, args: &str) -> Ran {
        self.finish(&mut self.command(args))
    }

    pub fn pipe(&self, args: &str, input: impl AsRef<[u8]>) -> Ran {
        self.write("input", input);
        self.finish(self.command(args).stdin(File::open(self.path("input")).unwrap()))
    }

    /// What another program prints, given this input. It must succeed.
    #[track_caller]
    pub fn output(&self, command: Command, input: impl AsRef<[u8]>) -> String {
        self.write("input", input);
        self.finish(self.here(command).stdin(File::open(self.path("input")).unwrap())).expect(0).stdout
    }

    /// Runs SQL over the configuration's tables, for CSV.
    pub fn ask(&self, sql: &str) -> Ran {
        self.finish(self.command("query -c m.yaml --format csv").arg(sql))
    }

    /// The rows of that.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        self.ask(sql).expect(0).stdout.split_once('\n').unwrap().1.to_owned()
    }

    pub fn dead_letters(&self) -> Ran {
        self.run("topic tail _dead -c m.yaml").expect(0)
    }

    /// Starts the pipeline and kills it, again and again, while `logs/a.log` grows from this line. Returns the next.
    pub fn kill_while_writing(&self, mut next: usize, kills: usize, rng: &mut fastrand::Rng) -> usize {
        for _ in 0..kills {
            let (_daemon, before) = (self.start(), self.stage("sink:out")["done"].as_u64());
            let mut write = |pause: u64| {
                self.append("logs/a.log", numbered(next..next + 1500));
                next += 1500;
                std::thread::sleep(Duration::from_millis(pause));
            };
            self.wait_until("the sink is at work", || {
                write(150);
                self.stage("sink:out")["done"].as_u64() > before
            });
            (0..rng.u8(1..6)).for_each(|_| write(rng.u64(..60)));
        }
        next
    }

    #[track_caller]
    pub fn once(&self) -> Ran {
        self.run("run -c m.yaml --once").expect(0).says(&["The ledger balances"])
    }

    /// Starts a pipeline, whose messages go to the file `messages`.
    pub fn spawn(&self, mut command: Command) -> Daemon {
        let messages = File::options().append(true).create(true).open(self.path("messages")).unwrap();
        Daemon(command.stdout(Stdio::null()).stderr(messages).spawn().unwrap())
    }

    /// The same for a program that writes its messages to standard output, which go to the file `peer`.
    pub fn spawn_talkative(&self, mut command: Command) -> Daemon {
        let messages = File::options().append(true).create(true).open(self.path("peer")).unwrap();
        Daemon(command.stderr(messages.try_clone().unwrap()).stdout(messages).spawn().unwrap())
    }

    /// Runs the binary with these arguments until it says that it is running.
    pub fn started(&self, args: &str) -> Daemon {
        let said = "running config=";
        let (before, daemon) = (self.read("messages").matches(said).count(), self.spawn(self.command(args)));
        self.wait_for_message(said, before + 1);
        daemon
    }

    /// Starts the agent `a` of a Flume file, after whose name more flags may follow.
    pub fn agent(&self, file: &str) -> Daemon {
        self.started(&format!("agent -n a -f {file}"))
    }

    pub fn start(&self) -> Daemon {
        let daemon = self.spawn(self.command("run -c m.yaml"));
        self.wait_until("it runs", || {
            self.path("data/control.sock").exists() && self.status()[0]["pid"] == daemon.0.id()
        });
        daemon
    }

    pub fn status(&self) -> Vec<Value> {
        json_lines(&self.run("status -c m.yaml --format json").stdout)
    }

    /// A stage's line of the status.
    pub fn stage(&self, name: &str) -> Value {
        self.status().into_iter().find(|line| line["stage"] == name).unwrap_or_default()
    }

    /// The sum of a stage's notes that hold `part`.
    pub fn note(&self, stage: &str, part: &str) -> u64 {
        let notes = self.stage(stage)["notes"].as_object().cloned().unwrap_or_default();
        notes.iter().filter(|(name, _)| name.contains(part)).map(|(_, count)| count.as_u64().unwrap()).sum()
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(90);
        while !holds() {
            assert!(
                Instant::now() < deadline,
                "gave up waiting until {what}\n{}\n{}",
                self.read("peer") + &self.read("messages"),
                self.run("status -c m.yaml").stdout
            );
            std::thread::sleep(Duration::from_millis(40));
        }
    }

    pub fn wait_for_message(&self, part: &str, times: usize) {
        self.wait_until(part, || self.read("messages").matches(part).count() >= times);
    }

    /// Waits until a file is as long as `expected`, and checks that it is just that.
    #[track_caller]
    pub fn wait_for(&self, name: &str, expected: &str) {
        self.wait_until(&format!("{name} has {} bytes", expected.len()), || self.read(name).len() >= expected.len());
        assert_same(&self.read(name), expected);
    }

    /// Waits until the source has committed a look at the file as it is now, which a marker in another file shows.
    pub fn let_source_look(&self) {
        for _ in 0..2 {
            let taken = self.stage("source:app")["filtered"].clone();
            self.append("logs/marker", "MARKER\nMARKER\n");
            self.wait_until("the marker is read", || self.stage("source:app")["filtered"] != taken);
        }
    }
}

/// Like `assert_eq!`, but shows only where two long texts part.
#[track_caller]
pub fn assert_same(found: &str, expected: &str) {
    let line = found.lines().zip(expected.lines()).take_while(|(a, b)| a == b).count();
    let around = |text: &str| {
        text.lines()
            .skip(line.saturating_sub(1))
            .take(4)
            .map(|line| line.chars().take(200).collect())
            .collect::<Vec<String>>()
    };
    let counts = (found.lines().count(), expected.lines().count());
    assert!(
        found == expected,
        "{counts:?} lines part at {line}: found {:#?}, expected {:#?}",
        around(found),
        around(expected)
    );
}

pub fn sorted(text: &str) -> String {
    let mut lines: Vec<&str> = text.split_inclusive('\n').collect();
    lines.sort_unstable();
    lines.concat()
}

/// Killed when it is dropped.
pub struct Daemon(pub Child);

impl Daemon {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.0.wait().unwrap().code(), Some(0));
    }

    pub fn open_files(&self) -> Vec<String> {
        let links = std::fs::read_dir(format!("/proc/{}/fd", self.0.id())).unwrap().flatten();
        links.filter_map(|link| Some(link.path().read_link().ok()?.display().to_string())).collect()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
