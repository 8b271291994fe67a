//! The `kafka` sink. Exactly once with transactions, and at least once without.

mod address;
mod options;
mod progress;

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use millrace_codecs::{Encoder, Format, Item, Room, flume, items, json, ums};
use millrace_model::options::{Invalid, ShortOr};
use millrace_model::{Batch, Origin};
use millrace_net::kafka::Cluster;
use millrace_runtime::SinkType;
use millrace_runtime::output::count_replaced;
use millrace_runtime::stage::{Checkpoint, Content, Context, Failure, Sink, SinkPlan, SourcePlan, State, Txn, Written};

use self::address::Addresser;
pub use self::address::{no_partition, no_topic};
use self::options::{RecordFormat, SinkOptions};
use self::progress::{Pending, Progress};
use crate::Whether;
use crate::outlet::{Draft, Fate, NoTransactions, Outlet};

const PROGRESS: &[u8] = b"progress";
const PENDING: &[u8] = b"pending";
/// Under a broker's default limit.
const MESSAGE_BYTES: usize = 512 << 10;
/// A transaction's records are kept in memory, and may be much larger than their events.
const TRANSACTION_BYTES: usize = 16 << 20;

pub struct KafkaSink {
    cluster: Cluster,
    options: SinkOptions,
    sources: OnceLock<Vec<Arc<dyn SourcePlan>>>,
}

impl SinkType for KafkaSink {
    const NAME: &str = "kafka";
    const ABOUT: &str = "Writes a topic of Apache Kafka, exactly once with transactions.";
    type Options = (Cluster, SinkOptions);

    fn plan(
        (mut cluster, mut options): Self::Options,
        base: &Path,
        inputs: &[(String, Content)],
    ) -> Result<Arc<dyn SinkPlan>, Invalid> {
        options.check(&mut cluster, base, inputs)?;
        Ok(Arc::new(Self { cluster, options, sources: OnceLock::new() }))
    }
}

impl KafkaSink {
    fn outlet(&self, progress: &Progress, context: &Context) -> Result<Outlet, Failure> {
        let id = match &self.options.transactional_id {
            Some(id) if context.generation.is_none() => id.clone(),
            // In a cluster, each partition has a producer of its own.
            start => format!("{}-{:016x}", start.as_deref().unwrap_or("millrace"), progress.id),
        };
        match Outlet::open(&self.cluster, (self.options.transactions != Some(false)).then_some(&id)) {
            Err(failure)
                if failure.is::<NoTransactions>()
                    && self.options.transactions.is_none()
                    && progress.anchor.is_none() =>
            {
                context
                    .monitor
                    .notice("transactions", "the cluster refuses transactions, so a crash may repeat events");
                Outlet::open(&self.cluster, None)
            }
            opened => opened,
        }
    }
}

impl SinkPlan for KafkaSink {
    fn open(&self, context: Context, state: State, checkpoint: Checkpoint) -> Result<Box<dyn Sink>, Failure> {
        let stored: Option<Progress> = state.get(PROGRESS).map(|bytes| serde_json::from_slice(bytes)).transpose()?;
        let mut progress = stored.clone().unwrap_or_default();
        progress.id = stored.as_ref().map_or_else(|| fastrand::u64(..), |stored| stored.id);
        let mut outlet = self.outlet(&progress, &context)?;
        if let Some(marker) = progress.anchor.as_ref().map(|anchor| outlet.marker(anchor)).transpose()?.flatten() {
            let noted = state.get(PENDING).map(|bytes| serde_json::from_slice(bytes)).transpose()?;
            progress.catch_up(marker, noted.unwrap_or_default());
        }
        if stored.as_ref() != Some(&progress) || state.contains_key(PENDING) {
            checkpoint.save(PROGRESS, Some(serde_json::to_vec(&progress)?))?;
            checkpoint.save(PENDING, None)?;
        }
        let (options, sources) = (self.options.clone(), self.sources.get().cloned().unwrap_or_default());
        let addresser = Addresser::new(options.clone(), self.cluster.addresses(), sources, context.monitor.clone());
        addresser.check(&mut outlet)?;
        let (format, system_columns, zone) = (Some(Format::Json), options.system_columns, options.zone.clone());
        Ok(Box::new(Writing {
            encoder: Encoder { format, system_columns, zone: zone.unwrap_or_default(), ..Encoder::default() },
            options,
            outlet,
            addresser,
            stored: progress.clone(),
            progress,
            pending: Pending::default(),
            message_bytes: MESSAGE_BYTES,
            context,
            checkpoint,
        }))
    }

    fn fed_by(&self, sources: &[(String, Arc<dyn SourcePlan>)]) -> Result<(), Invalid> {
        self.sources.get_or_init(|| sources.iter().map(|(_, plan)| plan.clone()).collect());
        let (topic, brokers) = (self.options.topic.start(), self.cluster.addresses());
        match sources.iter().find(|(_, plan)| self.options.topic.is_plain() && plan.reads_topic(&brokers, &topic)) {
            Some((source, _)) => Err(Invalid::new(format!(
                "`{source}` reads topic `{topic}`, which this sink writes, so events would go round for ever"
            ))
            .within("topic")),
            None => Ok(()),
        }
    }
}

struct Writing {
    options: SinkOptions,
    outlet: Outlet,
    addresser: Addresser,
    encoder: Encoder,
    progress: Progress,
    /// As the data folder has it.
    stored: Progress,
    pending: Pending,
    /// The most for a UMS message. It is halved if a broker refuses one.
    message_bytes: usize,
    context: Context,
    checkpoint: Checkpoint,
}

impl Writing {
    /// Adds a record for each item. Returns the items of each record.
    fn add_each(&mut self, batch: &Batch, origin: Origin, written: &mut Written) -> Result<Vec<Range<usize>>, Failure> {
        let (mut rows, mut value, mut added, now) = (Vec::new(), Vec::new(), Vec::new(), self.context.clock.now());
        if let Batch::Rows(_) = batch {
            self.encoder.encode(batch, origin, Room::ALL, &mut rows);
        }
        let mut lines = rows.split(|byte| *byte == b'\n');
        for (index, item) in items(batch).enumerate() {
            value.clear();
            let value: &[u8] = match (&item, self.options.format) {
                (Item::Row(..), _) => lines.next().unwrap_or_default(),
                (Item::Event(event), Some(RecordFormat::Json)) => {
                    self.encoder.replaced += u64::from(json::write_event(&mut value, event));
                    &value
                }
                (Item::Event(event), Some(RecordFormat::Flume)) => {
                    flume::write_avro(&mut value, event);
                    &value
                }
                (Item::Event(event), _) => event.body,
            };
            let draft = match self.addresser.draft(Some(&item), now, &mut self.outlet)? {
                Ok(draft) => draft,
                Err(why) => {
                    written.rejected.push((index, why));
                    continue;
                }
            };
            match (&self.options.record_headers, &item) {
                (Some(ShortOr::Short(Whether::All)), Item::Event(event)) => {
                    self.outlet.records.add(draft, event.headers(), value)
                }
                (Some(ShortOr::Short(Whether::All)), Item::Row(rows, row)) => {
                    self.outlet.records.add(draft, [("host", rows.host(*row))].into_iter(), value)
                }
                (Some(ShortOr::Full(names)), _) => {
                    let found: Vec<_> =
                        names.0.iter().filter_map(|(own, theirs)| Some((theirs, item.field(own)?))).collect();
                    self.outlet.records.add(draft, found.iter().map(|(name, value)| (name.as_str(), &**value)), value)
                }
                _ => self.outlet.records.add(draft, [].into_iter(), value),
            }
            added.push(index..index + 1);
        }
        Ok(added)
    }

    /// The same, with a record for each UMS message.
    fn add_messages(&mut self, batch: &Batch, origin: Origin) -> Result<Vec<Range<usize>>, Failure> {
        let (mut rest, mut value, mut added, now) = (batch.clone(), Vec::new(), Vec::new(), self.context.clock.now());
        loop {
            let first = batch.items() - rest.items();
            let from = (&rest, origin.after(first, batch));
            value.clear();
            let Some(keyed) = ums::write_message(&mut value, from, &self.encoder.zone, Some(self.message_bytes)) else {
                break;
            };
            let item = items(&rest).next();
            let draft = self.addresser.draft(item.as_ref(), now, &mut self.outlet)??;
            // The key holds a time, so by its hash a table's messages would be scattered and lose their order.
            let count = self.outlet.partitions(draft.topic, 1)?.unwrap_or(1);
            let table = keyed.namespace.split('.').take(4).flat_map(str::bytes);
            let hash = table.fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
            let draft =
                Draft { key: Some(keyed.key.as_bytes()), partition: draft.partition.or(Some(hash % count)), ..draft };
            self.outlet.records.add(draft, [].into_iter(), &value);
            added.push(first..first + keyed.rows);
            rest.split_front(keyed.rows);
            if rest.items() == 0 {
                break;
            }
        }
        Ok(added)
    }

    fn send(&mut self, batch: &Batch, origin: Origin) -> Result<Written, Failure> {
        let (before, mut written) = (self.outlet.records.list.len(), Written::taken(batch.items()));
        let added = match (batch, self.options.format) {
            (Batch::Rows(_), None) | (_, Some(RecordFormat::Ums)) => self.add_messages(batch, origin)?,
            (Batch::Control(_), None) if self.options.reads_tables => self.add_messages(batch, origin)?,
            _ => self.add_each(batch, origin, &mut written)?,
        };
        loop {
            match self.outlet.send() {
                Ok(None) => break,
                Ok(Some((index, why))) => match index.checked_sub(before).map(|index| added[index].clone()) {
                    Some(items) if items.len() == 1 => written.rejected.push((items.start, why)),
                    Some(items) if items.len() > 1 => {
                        (self.message_bytes, written.taken) = (self.outlet.records.list[index].size / 2, items.start);
                        self.outlet.records.list.truncate(index + 1);
                    }
                    _ => return Err(why.into()),
                },
                Err(failure) if self.outlet.has_transactions() => return Err(failure),
                Err(failure) => {
                    let unsent = self.outlet.records.list.iter().position(|record| record.fate == Fate::Unsent);
                    (written.taken, written.failure) =
                        (unsent.map_or(written.taken, |index| added[index].start), Some(failure));
                    break;
                }
            }
        }
        written.rejected.retain(|(index, _)| *index < written.taken);
        written.rejected.sort();
        Ok(written)
    }
}

impl Sink for Writing {
    fn write(&mut self, batch: &Batch, origin: Origin) -> Result<Written, Failure> {
        let new = match self.progress.pass_over(batch, origin) {
            Ok(written) => return Ok(written),
            Err(count) => batch.clone().split_front(count),
        };
        if !self.outlet.has_transactions() {
            let written = self.send(&new, origin).unwrap_or_else(Written::failed);
            self.outlet.clear();
            return Ok(written);
        }
        let is_full = self.pending.is_full() || self.outlet.records.bytes() >= TRANSACTION_BYTES;
        if is_full && batch.items() > 0 {
            return Ok(Written::default());
        }
        let written = self.send(&new, origin)?;
        if !is_full {
            self.pending.add(&new, origin, &written);
        }
        Ok(written)
    }

    fn prepare(&mut self, txn: &mut Txn) -> Result<(), Failure> {
        let pending = Pending { number: self.progress.number + 1, ..std::mem::take(&mut self.pending) };
        if let Some(sent) = self.outlet.records.list.iter().position(|record| record.fate == Fate::Acknowledged) {
            // Kafka keeps an offset only for a topic that exists.
            let is_there = match &self.progress.anchor {
                Some(anchor) => self.outlet.partitions(anchor, 1)?.is_some(),
                None => false,
            };
            if !is_there {
                self.stored.anchor = Some(self.outlet.records.topic(sent).to_owned());
                self.progress.anchor.clone_from(&self.stored.anchor);
                self.checkpoint.save(PROGRESS, Some(serde_json::to_vec(&self.stored)?))?;
            }
            if !pending.refused.is_empty() {
                self.checkpoint.save(PENDING, Some(serde_json::to_vec(&pending)?))?;
                txn.delete(PENDING);
            }
            let anchor = self.progress.anchor.as_deref().unwrap_or_default();
            self.outlet.commit(anchor, (pending.number, &self.progress.marker(&pending)))?;
            self.progress.number = pending.number;
        }
        self.outlet.clear();
        if self.progress != self.stored {
            txn.put(PROGRESS, serde_json::to_vec(&self.progress)?);
            self.stored = self.progress.clone();
        }
        count_replaced(&mut self.encoder, txn);
        Ok(())
    }
}
