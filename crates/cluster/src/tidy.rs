//! The stage that ends the files which lost tasks have left open on this machine.
//!
//! A task's successor may run elsewhere, and then cannot reach them. It posts what was committed of each, and every
//! worker looks whether the file is its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_model::Millis;
use millrace_runtime::cluster::LEFT_OPEN;
use millrace_runtime::stage::{Context, Delivery, Failure, Processor, ProcessorPlan, SinkPlan, State, Txn};

pub const TIDY: &str = "cluster:tidy";
/// A file that no worker has found for so long was deleted, or went with its machine.
const GIVE_UP_AFTER: Millis = 7 * 24 * 3_600_000;

/// The sinks, by stage.
#[derive(Clone)]
pub struct TidyPlan(pub BTreeMap<String, Arc<dyn SinkPlan>>);

struct Tidy {
    sinks: TidyPlan,
    context: Context,
    /// By the name of its note, since when this worker has known of each file.
    seen: BTreeMap<String, Millis>,
}

impl ProcessorPlan for TidyPlan {
    fn open(&self, context: Context, _: State) -> Result<Box<dyn Processor>, Failure> {
        Ok(Box::new(Tidy { sinks: self.clone(), context, seen: BTreeMap::new() }))
    }
}

impl Processor for Tidy {
    fn process(&mut self, _: &[Delivery], _: &mut Txn) -> Result<(), Failure> {
        Ok(())
    }

    fn tick(&mut self, now: Millis, txn: &mut Txn) -> Result<(), Failure> {
        let Context { live, monitor, .. } = &self.context;
        let Some(cluster) = live.cluster() else { return Ok(()) };
        let files = cluster.shown(LEFT_OPEN);
        self.seen.extract_if(.., |name, _| !files.contains_key(name)).for_each(|(name, _)| monitor.clear(&name));
        monitor.gauge("files that lost tasks have left open", files.len() as u64);
        for (name, file) in files {
            let (stage, since) =
                (name.split('/').next().unwrap_or_default(), *self.seen.entry(name.clone()).or_insert(now));
            match self.sinks.0.get(stage).map_or(Ok(false), |sink| sink.finish_left(&self.context, &file)) {
                Ok(true) => txn.ledger.note("files of lost tasks that were finished", 1),
                Ok(false) if now - since > GIVE_UP_AFTER => {
                    txn.ledger.note("files of lost tasks that were never found", 1)
                }
                Ok(false) => continue,
                Err(failure) => {
                    monitor.fault(&name, &format!("cannot finish a file of `{stage}`: {failure}"));
                    continue;
                }
            }
            cluster.show(&format!("{LEFT_OPEN}{name}"), None);
        }
        Ok(())
    }
}
