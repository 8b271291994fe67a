//! The sinks that write local files. Exactly once.

mod container;
mod file;
mod roll;

use std::path::PathBuf;
use std::sync::Arc;

use millrace_codecs::{Encoder, Room};
use millrace_files::{Buckets, Layout};
use millrace_model::{Batch, Origin};
use millrace_runtime::stage::{Checkpoint, Context, Failure, Sink, SinkPlan, State, Txn, Written};

use self::container::Container;
pub use self::file::File;
pub use self::roll::FileRoll;
use millrace_runtime::output::count_replaced;
use millrace_runtime::paths::Paths;

struct FilesPlan {
    paths: Paths,
    layout: Layout,
    encoder: Encoder,
    container: Option<Container>,
    /// The file that it writes, or an example of that; and an example of each other name.
    examples: Vec<PathBuf>,
}

impl SinkPlan for FilesPlan {
    fn open(&self, context: Context, mut state: State, checkpoint: Checkpoint) -> Result<Box<dyn Sink>, Failure> {
        for (key, file) in state.extract_if(.., |_, _| context.generation.is_some()) {
            if !self.finish_left(&context, &file).unwrap_or(false) {
                context.leave_open(&file)?;
            }
            checkpoint.save(&key, None)?;
        }
        let (paths, save) =
            (self.paths.on_this_machine(), Arc::new(move |key: &[u8], state| checkpoint.save(key, state)));
        let (root, is_text) = (paths.root(), self.container.is_none() && !self.encoder.omits_newline);
        let buckets = Buckets::open(
            context.fs.clone(),
            self.layout.clone(),
            (&root, paths.is_plain(), context.generation),
            (paths.max_open, is_text),
            &state,
            save,
        )?;
        let (encoder, container) = (self.encoder.clone(), self.container.clone());
        Ok(Box::new(FilesSink { buckets, paths, encoder, container, context }))
    }

    fn finish_left(&self, context: &Context, file: &[u8]) -> Result<bool, Failure> {
        self.layout.finish_left(context.fs.clone(), file)
    }

    fn paths(&self) -> Vec<PathBuf> {
        self.examples.clone()
    }
}

struct FilesSink {
    buckets: Buckets,
    paths: Paths,
    encoder: Encoder,
    container: Option<Container>,
    context: Context,
}

impl FilesSink {
    /// Adds events or rows to one bucket. Returns how many it had room for, or `None` if it cannot be had yet.
    fn add(&mut self, name: &str, run: &Batch, origin: Origin, now: i64) -> Result<Option<usize>, Failure> {
        let Some(bucket) = self.buckets.get(name, now)? else { return Ok(None) };
        let ((limit, at_least_one), before) = (bucket.room(now)?, bucket.pending.len());
        let heading = self.encoder.heading(run).filter(|heading| !bucket.has_heading(heading));
        bucket.pending.extend(heading.iter().flatten());
        let taken = self.encoder.encode(run, origin, Room { limit, at_least_one }, &mut bucket.pending);
        match heading {
            _ if taken == 0 && run.items() > 0 => bucket.pending.truncate(before),
            Some(heading) => bucket.set_heading(heading),
            None => {}
        }
        self.container.iter_mut().for_each(|container| container.count(bucket, taken));
        if taken < run.items() {
            self.buckets.mark_full(name);
        }
        Ok(Some(taken))
    }
}

impl Sink for FilesSink {
    fn write(&mut self, batch: &Batch, origin: Origin) -> Result<Written, Failure> {
        let (now, mut rest, mut written) = (self.context.clock.now(), batch.clone(), Written::default());
        for (name, len) in self.paths.runs(batch, now) {
            let run = rest.split_front(len);
            if let Some(why) = self.buckets.obstacle(&name).filter(|_| self.paths.has_headers()) {
                written.rejected.extend((written.taken..written.taken + len).map(|index| (index, why.clone())));
                written.taken += len;
                continue;
            }
            let taken = self.add(&name, &run, origin.after(written.taken, batch), now)?.unwrap_or(0);
            written.taken += taken;
            if taken < len {
                break;
            }
        }
        self.buckets.flush(now, |bucket| self.container.as_mut().map_or(Ok(()), |container| container.seal(bucket)))?;
        Ok(written)
    }

    fn prepare(&mut self, txn: &mut Txn) -> Result<(), Failure> {
        self.buckets.prepare(self.context.clock.now())?.into_iter().for_each(|(key, state)| txn.put(key, state));
        count_replaced(&mut self.encoder, txn);
        txn.ledger
            .note("times that someone else rotated or changed the file", std::mem::take(&mut self.buckets.restarts));
        self.context.monitor.count("connections opened", std::mem::take(&mut self.buckets.opened));
        self.context.monitor.count("connections closed", std::mem::take(&mut self.buckets.closed));
        Ok(())
    }

    fn publish(&mut self) -> Result<(), Failure> {
        self.buckets.publish()
    }

    fn close(&mut self) -> Result<(), Failure> {
        self.buckets.close()
    }
}
