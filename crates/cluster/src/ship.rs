//! The stage that takes a host's buffers to Kafka, exactly once.
//!
//! Each transaction also holds how far it has come in the buffers, as the offsets of a group of this worker's own. The
//! data folder commits just after. If a crash comes between the two, those offsets say what to pass over.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use millrace_kafka::parts;
use millrace_model::{Batch, Origin};
use millrace_runtime::cluster::SHIP;
use millrace_runtime::stage::{Checkpoint, Context, Failure, Sink, SinkPlan, State, Txn, Written};
use millrace_topics::Store;
use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};

use crate::moving::Stood;
use crate::node::Node;
use crate::notes::WORKER;
use crate::topics;
use crate::writer::Writer;

const STOOD: &[u8] = b"stood1";

/// The transactional id, and the group, of the worker with this key on the board.
pub fn id(worker: &str) -> String {
    format!("{SHIP}.{}", worker.trim_start_matches(WORKER))
}

pub struct ShipPlan;

struct Ship {
    node: Arc<Node>,
    writer: Writer,
    group: Arc<ConsumerGroupMetadata>,
    /// By the incarnation of a buffer, its topic and whether each partition gets all of it.
    buffers: HashMap<u64, (String, bool)>,
    /// By incarnation and partition, what Kafka had at the start, and what the open transaction adds.
    shipped: BTreeMap<(u64, u32), u64>,
    open: BTreeMap<(u64, u32), u64>,
    stood: Stood,
}

impl SinkPlan for ShipPlan {
    fn open(&self, context: Context, state: State, checkpoint: Checkpoint) -> Result<Box<dyn Sink>, Failure> {
        let node = Node::of(&context.live)?;
        let (wanted, report) = (node.ready()?, context.folder.report()?);
        let mut stood: Stood =
            state.get(STOOD).map(|json| serde_json::from_slice(json)).transpose()?.unwrap_or_default();
        if let moved @ [_, ..] = &stood.add(&report, &wanted)[..] {
            checkpoint.save(STOOD, Some(serde_json::to_vec(&stood)?))?;
            for error in moved.iter().filter_map(|stage| context.folder.forget(stage).err()) {
                context.monitor.notice("moved", &format!("{error}, without the `cluster` section"));
            }
            tracing::info!("moved this node's positions and state into the cluster; other workers can start now");
        }

        let id = id(&node.key);
        let (consumer, writer) =
            (parts::observer(&node.settings.consumer(&id)?)?, Writer::open(&node, &context.stage, &id)?);
        let behind = report.groups.iter().filter(|group| group.group == context.stage && group.offset < group.end);
        let behind: Vec<_> =
            behind.filter_map(|group| Some((node.topic(&group.topic).ok()?, group.partition))).collect();
        let found = topics::committed(&consumer, behind.iter().map(|(topic, partition)| (&*topic.name, *partition)));
        let found = found.map_err(|error| consumer.context().explain("read what was shipped from", &error))?;
        let shipped = found
            .into_iter()
            .filter_map(|((_, partition), (offset, text))| Some(((text.parse().ok()?, partition), offset)));
        let is_keyed = |name: &str| wanted.layout.topics.get(name).is_some_and(|config| config.is_keyed);
        Ok(Box::new(Ship {
            group: consumer.group_metadata().ok_or("Kafka's client has no group")?.into(),
            buffers: report
                .topics
                .iter()
                .map(|own| (own.incarnation, (own.name.clone(), is_keyed(&own.name))))
                .collect(),
            shipped: shipped.collect(),
            open: BTreeMap::new(),
            node,
            writer,
            stood,
        }))
    }
}

impl Sink for Ship {
    fn write(&mut self, batch: &Batch, origin: Origin) -> Result<Written, Failure> {
        let (name, is_keyed) = self.buffers.get(&origin.incarnation).ok_or("a buffer has been replaced")?;
        let (topic, place, mut rest) = (self.node.topic(name)?, (origin.incarnation, origin.partition), batch.clone());
        let (shipped, mut offset) = (self.shipped.get(&place).copied().unwrap_or(0), origin.offset);
        let end = offset + if let Batch::Events(events) = batch { events.len() as u64 } else { 1 };
        if let Batch::Events(events) = &mut rest {
            events.shared_mut().origin = Some(batch.first_origin(origin));
        }
        while offset < end {
            let (had, until) = if offset < shipped { (None, shipped) } else { self.stood.had(place, offset) };
            let part = rest.split_front(if until < end { (until - offset) as usize } else { rest.items() });
            if let Some(had) = had {
                // Only a folder that has run by itself has such a topic's events, and those are not divided by key.
                let mut routes = if *is_keyed { 0..topic.partitions } else { origin.partition..origin.partition + 1 };
                routes.try_for_each(|route| self.writer.write(&topic, route, &part, &had))?;
                self.open.insert(place, until.min(end));
            }
            offset = until;
        }
        Ok(Written::taken(batch.items()))
    }

    fn prepare(&mut self, txn: &mut Txn) -> Result<(), Failure> {
        if !self.writer.is_open() {
            return Ok(());
        }
        let named = |((incarnation, partition), next): ((u64, u32), u64)| {
            Some((
                self.node.settings.theirs(&self.buffers.get(&incarnation)?.0),
                partition,
                next,
                incarnation.to_string(),
            ))
        };
        let open: Vec<_> = std::mem::take(&mut self.open).into_iter().filter_map(named).collect();
        let offsets =
            topics::offsets(open.iter().map(|(topic, partition, next, text)| (&**topic, *partition, *next, &**text)))?;
        self.writer.commit(Some((&offsets, &self.group)))?;
        self.node.shipped.lock().clone_from(&self.writer.ends);
        let refused = std::mem::take(&mut self.writer.refused).min(txn.ledger.done);
        (txn.ledger.done, txn.ledger.dead) = (txn.ledger.done - refused, txn.ledger.dead + refused);
        txn.ledger.note(Writer::REFUSED, refused);
        Ok(())
    }
}
