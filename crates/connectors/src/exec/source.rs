//! The `exec` source. A pipe cannot be read again, so a crash loses what was read and not yet committed.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use millrace_codecs::Charset;
use millrace_model::options::{Invalid, Size, Span};
use millrace_runtime::SourceType;
use millrace_runtime::stage::{Context, Failure, Source, SourcePlan, State};
use rustix::process::Signal;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Program, ProgramOptions};
use crate::listen::{Ends, Feed, Hub, Limits, Link, Manner, Sender, Splitter};

#[derive(Debug, Deserialize, JsonSchema)]
pub struct ExecOptions {
    /// Runs the command again this long after it has ended, however it did. Default: the source ends with it.
    restart: Option<Span>,
    /// Any WHATWG label but UTF-16's. Default: `utf-8`.
    #[serde(default)]
    encoding: Charset,
    /// A longer line goes to `_dead`, whole but in pieces. From `1KiB` to `64MiB`. Default: `4MiB`.
    max_line_size: Option<Size>,
}

pub struct ExecSource {
    job: Arc<(Program, ExecOptions)>,
    feed: Feed,
}

impl SourceType for ExecSource {
    const NAME: &str = "exec";
    const ABOUT: &str = "Runs a command and takes the lines that it prints, which end at LF, CR or CRLF.";
    type Options = (ProgramOptions, ExecOptions);

    fn plan((program, options): Self::Options, base: &Path) -> Result<Arc<dyn SourcePlan>, Invalid> {
        options.encoding.check_has_ascii_lines().map_err(|invalid| invalid.within("encoding"))?;
        let limits = Limits::new(options.max_line_size.map_or(4 << 20, |size| size.0 as usize), Manner::Silent);
        let feed = Feed::new(limits.map_err(|invalid| invalid.within("max_line_size"))?);
        Ok(Arc::new(Self { job: Arc::new((Program::new(program, base)?, options)), feed }))
    }
}

impl SourcePlan for ExecSource {
    fn open(&self, context: Context, _: State) -> Result<Box<dyn Source>, Failure> {
        self.feed.open(context, |hub| {
            hub.spawn(supervise(self.job.clone(), hub.clone()));
            Ok(())
        })
    }

    fn stop(&self) {
        self.feed.stop();
    }
}

async fn supervise(job: Arc<(Program, ExecOptions)>, hub: Arc<Hub>) {
    let ((program, options), monitor) = (&*job, &hub.context.monitor);
    loop {
        match run(program, options.encoding, &hub).await {
            Ok(()) => monitor.clear("command"),
            Err(error) => monitor.fault("command", &error.to_string()),
        }
        let Some(pause) = options.restart.filter(|_| !hub.context.once) else {
            if !hub.is_stopped() && !hub.context.once {
                monitor.notice("ended", "the command has ended, and is not run again");
            }
            return;
        };
        if hub.until_stopped(tokio::time::sleep(pause.0.max(std::time::Duration::from_millis(10)))).await.is_none() {
            return;
        }
    }
}

async fn run(program: &Program, encoding: Charset, hub: &Arc<Hub>) -> io::Result<()> {
    let mut process = program.start(Stdio::null(), &hub.context.stage)?;
    let stdout = process.child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (mut link, mut sender) =
        (Link::new(Box::new(tokio::io::join(stdout, tokio::io::sink())), hub), Sender::new(hub, None, 0));
    let reading = Splitter::new(link.limit(), Ends::Any).read_all(&mut link, &mut sender, |line, draft| {
        draft.push(&encoding.to_utf8(line), None, &[]);
    });
    let mut reading = std::pin::pin!(reading);
    // A command that keeps running has got over whatever ended the last one.
    let recovered = async {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        hub.context.monitor.clear("command");
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = hub.stopped() => {
            process.signal(Signal::TERM);
            reading.await?
        }
        read = &mut reading => read?,
        () = recovered => {}
    }
    match hub.until_stopped(process.child.wait()).await {
        Some(Ok(status)) if status.success() => Ok(()),
        Some(status) => Err(io::Error::other(process.epitaph(status).await)),
        None => {
            process.signal(Signal::TERM);
            process.end().await.map(drop)
        }
    }
}
