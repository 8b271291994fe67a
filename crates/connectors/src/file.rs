//! The `file` sink. Exactly once.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_codecs::{Encoder, Room};
use millrace_files::{FileWriter, Roll};
use millrace_model::options::{Invalid, resolve_path};
use millrace_model::{Batch, Origin};
use millrace_runtime::SinkType;
use millrace_runtime::stage::{Checkpoint, Clock, Content, Context, Failure, Sink, SinkPlan, State, Txn, Written};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::output::{OutputOptions, count_replaced};

const STATE: &[u8] = b"file";

#[derive(Debug, Deserialize, JsonSchema)]
pub struct FileOptions {
    /// The file to append to. Its folder is created.
    path: PathBuf,
    /// When to rename the file and begin another. Default: never.
    roll: Option<Roll>,
}

pub struct File {
    path: PathBuf,
    roll: Option<Roll>,
    encoder: Encoder,
}

impl SinkType for File {
    const NAME: &str = "file";
    const ABOUT: &str = "Appends to a file, exactly once.";
    type Options = (FileOptions, OutputOptions);

    fn plan(
        (file, output): Self::Options,
        base: &Path,
        inputs: &[(String, Content)],
    ) -> Result<Arc<dyn SinkPlan>, Invalid> {
        let written = file.path.to_string_lossy();
        if written.is_empty() || written.ends_with('/') {
            return Err(Invalid::new("`path` must name a file, not a folder").within("path"));
        }
        if written.contains('%') {
            return Err(Invalid::new("this release does not fill in `%` escapes in a path")
                .help("use `roll` for a file per hour or day")
                .within("path"));
        }
        if ["/dev/stdout", "-"].contains(&&*written) {
            return Err(Invalid::new("standard output is not a file to append to")
                .help("use `type: stdout`")
                .within("path"));
        }
        file.roll.iter().try_for_each(Roll::check).map_err(|invalid| invalid.within("roll"))?;
        Ok(Arc::new(Self { path: resolve_path(base, &file.path), roll: file.roll, encoder: output.encoder(inputs)? }))
    }
}

impl SinkPlan for File {
    fn open(&self, context: Context, state: State, checkpoint: Checkpoint) -> Result<Box<dyn Sink>, Failure> {
        let save = Box::new(move |state| checkpoint.save(STATE, state));
        let writer = FileWriter::open(
            context.fs,
            &self.path,
            self.roll.unwrap_or_default(),
            state.get(STATE).map(Vec::as_slice),
            save,
        )?;
        Ok(Box::new(FileSink { writer, encoder: self.encoder.clone(), clock: context.clock, lines: Vec::new() }))
    }

    fn paths(&self) -> Vec<PathBuf> {
        [self.path.clone()].into_iter().chain(self.roll.map(|_| Roll::name(&self.path, 0, 1))).collect()
    }
}

struct FileSink {
    writer: FileWriter,
    encoder: Encoder,
    clock: Arc<dyn Clock>,
    lines: Vec<u8>,
}

impl Sink for FileSink {
    fn write(&mut self, batch: &Batch, origin: Origin) -> Result<Written, Failure> {
        let now = self.clock.now();
        let (limit, at_least_one) = self.writer.room(now)?;
        let heading = self.encoder.heading(batch).filter(|heading| !self.writer.has_heading(heading));
        self.lines.clear();
        self.lines.extend(heading.iter().flatten());
        let taken = self.encoder.encode(batch, origin, Room { limit, at_least_one }, &mut self.lines);
        if taken < batch.items() {
            self.writer.mark_full();
        }
        if taken > 0 || batch.items() == 0 {
            self.writer.write(&self.lines, heading, now)?;
        }
        Ok(Written { taken, rejected: Vec::new() })
    }

    fn prepare(&mut self, txn: &mut Txn) -> Result<(), Failure> {
        match self.writer.prepare(self.clock.now())? {
            Some(state) => txn.put(STATE, state),
            None => self.lines = Vec::new(),
        }
        count_replaced(&mut self.encoder, txn);
        txn.ledger
            .note("times that someone else rotated or changed the file", std::mem::take(&mut self.writer.restarts));
        Ok(())
    }

    fn publish(&mut self) -> Result<(), Failure> {
        self.writer.publish()
    }

    fn close(&mut self) -> Result<(), Failure> {
        self.writer.close()
    }
}
