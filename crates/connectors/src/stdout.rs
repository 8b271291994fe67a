//! The `stdout` sink. At least once: a crash repeats what was printed since the last commit.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_codecs::{Encoder, Room};
use millrace_model::options::Invalid;
use millrace_model::{Batch, Origin};
use millrace_runtime::SinkType;
use millrace_runtime::stage::{Checkpoint, Closed, Content, Context, Failure, Sink, SinkPlan, State, Txn, Written};

use millrace_runtime::output::{OutputOptions, count_replaced};

#[derive(Clone)]
pub struct Stdout {
    encoder: Encoder,
    /// The last heading that was printed.
    heading: Option<Vec<u8>>,
}

impl SinkType for Stdout {
    const NAME: &str = "stdout";
    const ABOUT: &str = "Prints to standard output, at least once.";
    type Options = (OutputOptions,);

    fn plan((output,): Self::Options, _: &Path, inputs: &[(String, Content)]) -> Result<Arc<dyn SinkPlan>, Invalid> {
        Ok(Arc::new(Self { encoder: output.encoder(inputs)?, heading: None }))
    }
}

impl SinkPlan for Stdout {
    fn open(&self, _: Context, _: State, _: Checkpoint) -> Result<Box<dyn Sink>, Failure> {
        Ok(Box::new(self.clone()))
    }

    fn paths(&self) -> Vec<PathBuf> {
        vec!["/dev/stdout".into()]
    }
}

impl Sink for Stdout {
    fn write(&mut self, batch: &Batch, origin: Origin) -> Result<Written, Failure> {
        let mut lines = Vec::new();
        if let Some(heading) = self.encoder.heading(batch).filter(|heading| self.heading.as_ref() != Some(heading)) {
            lines.extend(&*self.heading.insert(heading));
        }
        let taken = self.encoder.encode(batch, origin, Room::ALL, &mut lines);
        // One lock for the batch keeps the lines of several such sinks apart.
        let mut stdout = std::io::stdout().lock();
        match stdout.write_all(&lines).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                Err(Closed("standard output was closed".to_owned()))?
            }
            written => written.map_err(|error| format!("cannot write to standard output: {error}"))?,
        }
        Ok(Written::taken(taken))
    }

    fn prepare(&mut self, txn: &mut Txn) -> Result<(), Failure> {
        count_replaced(&mut self.encoder, txn);
        Ok(())
    }
}
