//! The `exec` sink. At least once.
//!
//! Each batch is one line on the program's standard input: a JSON array of events or rows. The program answers with
//! a line `OK` once it has them safe, after any lines `REJECT <position> <reason>`. Any other line is a failure: the
//! program is started again, and gets the batch again.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_codecs::{Encoder, Format, Room, lossy};
use millrace_model::options::{Invalid, Span};
use millrace_model::{Batch, Origin};
use millrace_runtime::SinkType;
use millrace_runtime::stage::{Checkpoint, Content, Context, Failure, Sink, SinkPlan, State, Txn, WRITE_TIME, Written};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};

use super::{Process, Program, ProgramOptions};
use millrace_runtime::output::count_replaced;

#[derive(Debug, Deserialize, JsonSchema)]
pub struct BatchOptions {
    /// The most events in one batch. Default: 1000.
    batch_size: Option<std::num::NonZeroU32>,
    /// How long the program may take to answer. Default: `60s`.
    timeout: Option<Span>,
}

pub struct ExecSink(Program, BatchOptions);

impl SinkType for ExecSink {
    const NAME: &str = "exec";
    const ABOUT: &str =
        "Gives a program each batch as a JSON array on one line, and waits for its `OK`. At least once.";
    type Options = (ProgramOptions, BatchOptions);

    fn plan(
        (program, options): Self::Options,
        base: &Path,
        _: &[(String, Content)],
    ) -> Result<Arc<dyn SinkPlan>, Invalid> {
        Ok(Arc::new(Self(Program::new(program, base)?, options)))
    }
}

impl SinkPlan for ExecSink {
    fn open(&self, context: Context, _: State, _: Checkpoint) -> Result<Box<dyn Sink>, Failure> {
        let _entered = millrace_net::runtime()?.enter();
        let mut process = self.0.start(Stdio::piped(), &context.stage)?;
        let (stdin, stdout) =
            (process.child.stdin.take(), BufReader::new(process.child.stdout.take().ok_or("no pipe")?));
        let (size, timeout) =
            (self.1.batch_size.map_or(1000, |size| size.get() as usize), self.1.timeout.unwrap_or(Span::seconds(60)).0);
        let encoder = Encoder { format: Some(Format::Json), ..Encoder::default() };
        Ok(Box::new(Feeding { process, stdin, stdout, size, timeout, encoder }))
    }
}

struct Feeding {
    process: Process,
    stdin: Option<ChildStdin>,
    stdout: BufReader<ChildStdout>,
    size: usize,
    timeout: Duration,
    encoder: Encoder,
}

/// Reads answers up to `OK`, and returns the rejections.
async fn answers(stdout: &mut BufReader<ChildStdout>, count: usize) -> io::Result<Vec<(usize, String)>> {
    let mut rejected = std::collections::BTreeMap::new();
    loop {
        let mut line = Vec::new();
        if stdout.take(64 << 10).read_until(b'\n', &mut line).await? == 0 {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let line: String = lossy(line.trim_ascii()).chars().take(500).collect();
        match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
            ["OK"] => return Ok(rejected.into_iter().collect()),
            ["REJECT", at, ref reason @ ..] if let Some(at) = at.parse().ok().filter(|at| *at < count) => {
                rejected.insert(at, format!("the program rejected it: {}", reason.concat()));
            }
            _ => return Err(io::Error::other(format!("the program answered {line:?} and not `OK`"))),
        }
    }
}

impl Feeding {
    async fn exchange(&mut self, line: &[u8], count: usize) -> io::Result<Vec<(usize, String)>> {
        let stdin = self.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        // Both at once, since a program may answer while it is still reading.
        let both = async { tokio::try_join!(stdin.write_all(line), answers(&mut self.stdout, count)) };
        match millrace_net::within(self.timeout, "`OK` from the program, which must flush its output,", both).await {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                let status = self.process.end().await;
                Err(io::Error::other(self.process.epitaph(status).await))
            }
            done => done.map(|((), rejected)| rejected),
        }
    }
}

impl Sink for Feeding {
    fn write(&mut self, batch: &Batch, origin: Origin) -> Result<Written, Failure> {
        let (mut rest, mut written, started) = (batch.clone(), Written::default(), Instant::now());
        while rest.items() > 0 && written.failure.is_none() && started.elapsed() < WRITE_TIME {
            let (piece, mut line) = (rest.split_front(self.size), vec![b'[']);
            self.encoder.encode(&piece, origin.after(written.taken, batch), Room::ALL, &mut line);
            line.pop();
            line.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b',');
            line.extend(b"]\n");
            match millrace_net::runtime()?.block_on(self.exchange(&line, piece.items())) {
                Ok(rejected) => {
                    written.rejected.extend(rejected.into_iter().map(|(at, reason)| (written.taken + at, reason)));
                    written.taken += piece.items();
                }
                Err(error) => written.failure = Some(error.into()),
            }
        }
        Ok(written)
    }

    fn prepare(&mut self, txn: &mut Txn) -> Result<(), Failure> {
        count_replaced(&mut self.encoder, txn);
        Ok(())
    }

    fn close(&mut self) -> Result<(), Failure> {
        self.stdin = None;
        Ok(millrace_net::runtime()?.block_on(self.process.end()).map(drop)?)
    }
}
