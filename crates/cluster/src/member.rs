//! Being in a stage's consumer group. The member reads nothing: it only learns which seats are this worker's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use millrace_kafka::parts::Watch;
use millrace_model::options::Start;
use millrace_runtime::cluster::{Seat, SharedStage};
use millrace_runtime::stage::Failure;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, TopicPartitionList};

use crate::node::{Node, Wanted};
use crate::reader::is_passing;
use crate::task::OURS;
use crate::topics::{self, Admin};

/// How long a task gets to commit and close before its partition is given up.
const HAND_OVER: Duration = Duration::from_secs(4);

struct Listener {
    node: Arc<Node>,
    stage: String,
    watch: Watch,
}

impl Listener {
    fn seats(&self, list: &TopicPartitionList) -> Vec<Seat> {
        let seat = |topic: &str, partition: i32| Seat {
            stage: self.stage.clone(),
            topic: self.node.settings.ours(topic).to_owned(),
            partition: partition as u32,
        };
        list.elements().iter().map(|entry| seat(entry.topic(), entry.partition())).collect()
    }
}

impl ClientContext for Listener {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.watch.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.watch.error(error, reason);
    }
}

impl ConsumerContext for Listener {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Revoke(list) = rebalance else { return };
        let (seats, started, is_lost) = (self.seats(list), Instant::now(), consumer.assignment_lost());
        self.node.seats.lock().retain(|seat| !seats.contains(seat));
        if is_lost && !seats.is_empty() {
            tracing::warn!(
                stage = self.stage,
                "Kafka has not heard from this worker in time, and has taken its partitions"
            );
        }
        while !is_lost
            && started.elapsed() < HAND_OVER
            && self.node.tasks().iter().any(|task| seats.contains(&task.seat))
        {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Assign(list) = rebalance else { return };
        consumer.pause(list).ok();
        self.node.seats.lock().extend(self.seats(list));
        self.node.live.fault(&self.stage, None);
    }
}

pub struct Member {
    /// The topics that it has subscribed to.
    pub reads: Vec<String>,
    is_leaving: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

/// Fixes where a new group begins in a topic, before this worker writes anything that it might skip.
///
/// The ends are asked for first. If the group has no offsets even after that, no other worker had written by then.
fn begin(consumer: &BaseConsumer<Listener>, admin: &Admin, name: &str, start: Start) -> Result<(), Failure> {
    let Listener { node, stage, watch } = &**consumer.context();
    let (topic, explain) = (node.topic(name)?, |error| watch.explain(&format!("begin `{stage}` in"), &error));
    let bounds = admin.first_bounds(&topic)?;
    if topics::committed(consumer, (0..topic.partitions).map(|at| (&*topic.name, at))).map_err(explain)?.is_empty() {
        let first = bounds.iter().map(|own| if start == Start::Latest { own.end } else { own.start });
        let offsets = topics::offsets(first.zip(0..).map(|(offset, at)| (&*topic.name, at, offset, OURS)))?;
        match consumer.commit(&offsets, CommitMode::Sync) {
            // The group has members, so one of them has done this.
            Err(KafkaError::ConsumerCommit(
                Code::UnknownMemberId | Code::RebalanceInProgress | Code::IllegalGeneration,
            )) => {}
            done => done.map_err(explain)?,
        }
    }
    Ok(())
}

fn attend(consumer: &BaseConsumer<Listener>, is_leaving: &AtomicBool) {
    let Listener { node, stage, watch } = &**consumer.context();
    while !is_leaving.load(Ordering::Relaxed) {
        // What is wrong with a partition is for its task to say.
        let is_ours =
            |error: &KafkaError| !is_passing(error) && error.rdkafka_error_code() != Some(Code::AutoOffsetReset);
        if let Some(error) = consumer.poll(Duration::from_millis(250)).and_then(Result::err).filter(is_ours) {
            node.live.fault(stage, Some(watch.explain(&format!("join the group of `{stage}` in"), &error).to_string()));
        }
    }
    node.live.fault(stage, None);
}

impl Member {
    pub fn join(node: &Arc<Node>, admin: &Admin, wanted: &Wanted, stage: &SharedStage) -> Result<Self, Failure> {
        let config = node.settings.consumer(&stage.name)?;
        let listener = Listener { node: node.clone(), stage: stage.name.clone(), watch: Watch::new(&config) };
        let consumer: BaseConsumer<Listener> = config.create_with_context(listener)?;
        for reader in wanted.layout.readers.iter().filter(|reader| reader.group == stage.name) {
            begin(&consumer, admin, &reader.topic, reader.start)?;
        }
        let topics: Vec<String> = stage.reads.iter().map(|topic| node.settings.theirs(topic)).collect();
        consumer.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?;
        let is_leaving = Arc::<AtomicBool>::default();
        let own = is_leaving.clone();
        let thread = std::thread::Builder::new().name("member".to_owned()).spawn(move || attend(&consumer, &own))?;
        Ok(Self { reads: stage.reads.clone(), is_leaving, thread })
    }

    /// Leaves the groups, so that their partitions move at once. A Kafka that is down is not waited for.
    pub fn leave_all(members: &[Self], patience: Duration) {
        let started = Instant::now();
        members.iter().for_each(|member| member.is_leaving.store(true, Ordering::Relaxed));
        while started.elapsed() < patience && members.iter().any(|member| !member.thread.is_finished()) {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
