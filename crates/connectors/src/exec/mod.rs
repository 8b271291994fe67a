//! Other programs, as a source and as a sink.

mod sink;
mod source;

use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use millrace_model::options::{Invalid, Pairs, ShortOr, resolve_path};
use rustix::process::{Pid, Signal, kill_process_group};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::task::JoinHandle;

pub use self::sink::ExecSink;
pub use self::source::ExecSource;

/// How long a program gets to end before it is killed.
const GRACE: Duration = Duration::from_millis(800);

#[derive(Debug, Deserialize, JsonSchema)]
pub struct ProgramOptions {
    /// A list of the program and its arguments, or one text for `/bin/sh -c`.
    command: Words,
    /// Where it runs. Default: the configuration's folder.
    cwd: Option<PathBuf>,
    /// Variables to add to its environment.
    #[serde(default)]
    env: Pairs,
    /// Copies its standard error into Millrace's log. Its last line is always shown when it fails. Default: `true`.
    log_stderr: Option<bool>,
}

struct Program {
    words: Vec<String>,
    cwd: PathBuf,
    env: Vec<(String, String)>,
    log_stderr: bool,
}

/// A running program, with all that it has started.
struct Process {
    child: Child,
    name: String,
    last_error: JoinHandle<String>,
}

impl Program {
    fn new(options: ProgramOptions, base: &Path) -> Result<Self, Invalid> {
        let words = options.command.0;
        if words.first().is_none_or(String::is_empty) {
            return Err(Invalid::new("`command` is empty").within("command"));
        }
        let cwd = resolve_path(base, &options.cwd.unwrap_or_default());
        Ok(Self { words, cwd, env: options.env.0, log_stderr: options.log_stderr.unwrap_or(true) })
    }

    /// Its arguments may hold secrets, so messages name only the program.
    fn start(&self, stdin: Stdio, stage: &str) -> io::Result<Process> {
        let name = self.words[0].clone();
        let mut command = Command::new(if name.contains('/') { self.cwd.join(&name) } else { name.clone().into() });
        command.args(&self.words[1..]).current_dir(&self.cwd).envs(self.env.iter().cloned()).process_group(0);
        let started = command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = started
            .map_err(|error| io::Error::other(format!("cannot run `{name}` in {}: {error}", self.cwd.display())))?;
        let stderr = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Process { child, name, last_error: tokio::spawn(drain(stderr, self.log_stderr.then(|| stage.to_owned()))) })
    }
}

/// Reads standard error to its end, and returns its last line.
async fn drain(stderr: ChildStderr, log_as: Option<String>) -> String {
    let (mut stderr, mut line, mut last) = (BufReader::new(stderr), Vec::new(), String::new());
    while (&mut stderr).take(2048).read_until(b'\n', &mut line).await.is_ok_and(|len| len > 0) {
        let text = millrace_codecs::lossy(&std::mem::take(&mut line)).trim().replace(char::is_control, " ");
        if !text.is_empty() {
            log_as.iter().for_each(|stage| tracing::info!(stage, "standard error: {text}"));
            last = text;
        }
    }
    last
}

impl Process {
    /// Does nothing once the program has been waited for, since its number may then be another's.
    fn signal(&self, signal: Signal) {
        self.child.id().and_then(|id| Pid::from_raw(id as i32)).map(|group| kill_process_group(group, signal));
    }

    /// Waits a moment for it to end, and then makes it.
    async fn end(&mut self) -> io::Result<ExitStatus> {
        for signal in [Signal::TERM, Signal::KILL] {
            match tokio::time::timeout(GRACE, self.child.wait()).await {
                Ok(status) => return status,
                Err(_) => self.signal(signal),
            }
        }
        self.child.wait().await
    }

    async fn epitaph(&mut self, status: io::Result<ExitStatus>) -> String {
        let last = tokio::time::timeout(GRACE, &mut self.last_error)
            .await
            .ok()
            .and_then(Result::ok)
            .filter(|last| !last.is_empty());
        let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
        format!("`{}` has ended ({status}){}", self.name, last.map_or(String::new(), |last| format!(": {last}")))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// A program and its arguments.
#[derive(Debug, JsonSchema)]
#[schemars(with = "ShortOr<String, Vec<String>>", inline)]
struct Words(Vec<String>);

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected text for the shell, or a list of a program and its arguments")]
        enum Written {
            Line(String),
            List(Vec<String>),
        }
        Ok(Self(match Written::deserialize(deserializer)? {
            Written::Line(line) if line.trim().is_empty() => Vec::new(),
            Written::Line(line) => vec!["/bin/sh".to_owned(), "-c".to_owned(), line],
            Written::List(words) => words,
        }))
    }
}
