//! Reading as a member of a consumer group.
//!
//! A thread owns the consumer, so that the group is answered even while its readers wait. It commits only what they
//! have finished, and before it gives up a partition it lets them finish what they hold of it.

mod member;
mod slots;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use millrace_rules::{Matcher, Regex};
use millrace_runtime::stage::Failure;
use parking_lot::{Condvar, Mutex};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use self::member::Member;
pub use self::slots::{Key, Slots};
use crate::client::{self, PATIENCE, Watch, count_partitions};
use crate::decode::{Decoder, Decoding};
use crate::offsets::{self, Group};

/// How much may be fetched and not finished.
const BYTES_MAX: usize = 8 << 20;
const STEP: Duration = Duration::from_millis(100);
const COMMIT_EVERY: Duration = Duration::from_millis(500);
const REFUSALS_TOLERATED: u64 = 20;
const LOOK_EVERY: Duration = Duration::from_secs(3);
const CLOSE_TIME: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub enum Topics {
    Listed(Vec<String>),
    Matching(Arc<Regex>),
}

impl Topics {
    pub fn has(&self, topic: &str) -> bool {
        match self {
            Self::Listed(names) => names.iter().any(|name| name == topic),
            Self::Matching(regex) => {
                !topic.starts_with("__") && Matcher::default().find(regex, topic, 0).is_ok_and(|found| found.is_some())
            }
        }
    }
}

#[derive(Default)]
pub struct Shared {
    slots: Mutex<Slots>,
    changed: Condvar,
}

/// Leaves the group when it is dropped.
pub struct Feed {
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

impl Feed {
    /// `slots` has the positions that the data folder knows.
    pub fn start(group: Group, topics: Topics, decoding: Decoding, slots: Slots) -> Result<Self, Failure> {
        let config = client::consumer_config(&group.cluster, &group.id)?;
        let shared = Arc::new(Shared { slots: Mutex::new(slots), changed: Condvar::new() });
        let (watch, decoder) = (Watch::new(&config), Mutex::new(Decoder::new(decoding)));
        let member = Member { watch, group, shared: shared.clone(), decoder, first_topics: Mutex::default() };
        let mut fetcher = Fetcher { consumer: config.create_with_context(member)?, topics, subscribed: None };
        fetcher.subscribe().map_err(|error| fetcher.explain("reach", &error))?;
        Ok(Self { shared, thread: std::thread::Builder::new().name("kafka".to_owned()).spawn(move || fetcher.run())? })
    }

    pub fn with<T>(&self, act: impl FnOnce(&mut Slots) -> T) -> T {
        let result = act(&mut self.shared.slots.lock());
        self.shared.changed.notify_all();
        result
    }

    /// Commits what is finished, and leaves the group. It does not wait long for a cluster that is away.
    pub fn close(&self) {
        let was_closing = self.with(|slots| std::mem::replace(&mut slots.is_closing, true));
        let deadline = Instant::now() + CLOSE_TIME;
        while !was_closing && !self.thread.is_finished() && Instant::now() < deadline {
            std::thread::sleep(STEP / 20);
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.close();
    }
}

struct Fetcher {
    consumer: BaseConsumer<Member>,
    topics: Topics,
    subscribed: Option<Vec<String>>,
}

impl Fetcher {
    fn explain(&self, what: &str, error: &KafkaError) -> Failure {
        // What the client has to say waits in the same queue as the records, of which none is wanted any more.
        self.consumer.context().shared.slots.lock().is_closing = true;
        (0..1000).take_while(|_| self.consumer.poll(STEP / 20).is_some()).for_each(drop);
        self.consumer.context().watch.explain(what, error)
    }

    /// Follows the topics as they come and go.
    fn subscribe(&mut self) -> KafkaResult<()> {
        let (mut found, mut missing) = (Vec::new(), Vec::new());
        match &self.topics {
            Topics::Listed(names) => {
                for name in names {
                    let is_there = self.subscribed.iter().flatten().any(|known| known == name)
                        || count_partitions(self.consumer.client(), name)?.is_some();
                    if is_there { &mut found } else { &mut missing }.push(name.clone());
                }
            }
            Topics::Matching(_) => {
                let metadata = self.consumer.fetch_metadata(None, PATIENCE)?;
                let names = metadata.topics().iter().map(|topic| topic.name());
                found.extend(names.filter(|name| self.topics.has(name)).map(str::to_owned));
                found.sort();
            }
        }
        let member = self.consumer.context();
        member.first_topics.lock().get_or_insert_with(|| found.clone());
        let mut slots = member.shared.slots.lock();
        slots.missing_topics = missing;
        if self.subscribed.as_ref() != Some(&found) {
            slots.has_joined = found.is_empty();
            drop(slots);
            let counts =
                found.iter().map(|name| Ok(count_partitions(self.consumer.client(), name)?.unwrap_or(0) as usize));
            let partitions = counts.sum::<KafkaResult<usize>>()?;
            member.shared.slots.lock().partitions = partitions;
            if !found.is_empty() {
                self.consumer.subscribe(&found.iter().map(String::as_str).collect::<Vec<_>>())?;
            }
            self.subscribed = Some(found);
        }
        Ok(())
    }

    /// Learns where the partitions end, which also shows that the cluster is there.
    fn look(&mut self) -> KafkaResult<()> {
        self.subscribe()?;
        let shared = &self.consumer.context().shared;
        let keys: Vec<Key> = shared.slots.lock().assigned.keys().cloned().collect();
        if keys.is_empty() {
            let first = self.subscribed.iter().flatten().next();
            return first.map_or(Ok(()), |topic| count_partitions(self.consumer.client(), topic).map(drop));
        }
        let asked = offsets::list(keys.iter().map(|(topic, partition)| (&**topic, *partition, Offset::End)))?;
        let ends = self.consumer.offsets_for_times(asked, PATIENCE)?;
        for ((topic, partition), slot) in &mut shared.slots.lock().assigned {
            let end = ends.find_partition(topic, *partition as i32).and_then(|entry| offsets::number(entry.offset()));
            slot.end = slot.end.max(end.unwrap_or(0));
        }
        Ok(())
    }

    /// Moves the positions past offsets that hold no record for a reader, such as the end of a transaction.
    fn pass_markers(&self) {
        let mut slots = self.consumer.context().shared.slots.lock();
        if slots.assigned.values().all(|slot| !slot.is_empty() || slot.position.offset >= slot.end) {
            return;
        }
        let Ok(fetched) = self.consumer.position() else { return };
        for ((topic, partition), slot) in slots.assigned.iter_mut().filter(|(_, slot)| slot.is_empty()) {
            let at = fetched.find_partition(topic, *partition as i32).and_then(|entry| offsets::number(entry.offset()));
            slot.position.offset = slot.position.offset.max(at.unwrap_or(0));
        }
        slots.wake();
    }

    /// Takes records for a moment.
    fn fetch(&self, wait: Duration) -> KafkaResult<()> {
        let member = self.consumer.context();
        for _ in 0..10_000 {
            let is_gathering = !member.decoder.lock().is_empty();
            match self.consumer.poll(if is_gathering { Duration::ZERO } else { wait }) {
                Some(Ok(message)) => {
                    if let Some(chunk) = member.decoder.lock().push(&message) {
                        member.hand_on(Some(chunk));
                        return Ok(());
                    }
                }
                Some(Err(error)) if !is_passing(&error) => return Err(error),
                Some(Err(_)) | None => {
                    member.hand_on(member.decoder.lock().finish());
                    self.pass_markers();
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn serve(&mut self) -> Result<(), Failure> {
        let member = self.consumer.context().clone();
        let (mut next_commit, mut next_look) = (Instant::now(), Instant::now() + LOOK_EVERY);
        let mut refusals = 0u64;
        let (mut had_room, mut is_paused, mut failing_since) = (Instant::now(), false, None);
        loop {
            let mut slots = member.shared.slots.lock();
            if slots.is_closing || slots.trouble.is_some() {
                return Ok(());
            } else if slots.bytes >= BYTES_MAX {
                member.shared.changed.wait_for(&mut slots, STEP);
            }
            let has_room = slots.bytes < BYTES_MAX;
            drop(slots);
            had_room = if has_room { Instant::now() } else { had_room };
            // A pause throws away what was fetched ahead, so a short wait goes without one.
            let must_pause = had_room.elapsed() > 10 * STEP;
            if must_pause || is_paused {
                let all = self.consumer.assignment()?;
                if must_pause { self.consumer.pause(&all) } else { self.consumer.resume(&all) }?;
                is_paused = must_pause;
            }
            if has_room || is_paused {
                self.fetch(if has_room { STEP } else { Duration::ZERO })
                    .map_err(|error| self.explain("read from", &error))?;
            }
            if Instant::now() >= next_commit {
                // A rebalance refuses one now and then.
                match member.commit(&self.consumer) {
                    Ok(()) => refusals = 0,
                    Err(error) if refusals == REFUSALS_TOLERATED => {
                        refusals += 1;
                        tracing::warn!(
                            "{}; another member would repeat events",
                            member.watch.explain("commit offsets in", &error)
                        );
                    }
                    Err(_) => refusals += 1,
                }
                next_commit = Instant::now() + COMMIT_EVERY;
            }
            if Instant::now() >= next_look {
                let started = Instant::now();
                match (self.look(), failing_since) {
                    (Ok(()), _) => failing_since = None,
                    (Err(error), Some(since)) if member.watch.was_down_since(since) => {
                        return Err(self.explain("read from", &error));
                    }
                    (Err(_), _) => failing_since = Some(started),
                }
                next_look = Instant::now() + LOOK_EVERY;
            }
        }
    }

    fn run(mut self) {
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.serve()));
        let result = result.unwrap_or_else(|_| Err("reading has panicked, which is a bug in Millrace".into()));
        // A client that is closing answers no questions, so this cannot be left to the last revocation.
        if result.is_ok() {
            self.consumer.context().commit(&self.consumer).ok();
        }
        let mut slots = self.consumer.context().shared.slots.lock();
        slots.trouble = slots.trouble.take().or(result.err().map(|failure| failure.to_string()));
        (slots.is_closing, slots.is_leaving_group) = (true, true);
        slots.wake();
    }
}

/// Whether the client gets over it by itself.
fn is_passing(error: &KafkaError) -> bool {
    matches!(
        error,
        KafkaError::MessageConsumption(
            Code::BrokerTransportFailure
                | Code::AllBrokersDown
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::RequestTimedOut
                | Code::PollExceeded
                | Code::UnknownTopicOrPartition
                | Code::UnknownTopic
                | Code::UnknownPartition
                | Code::NotCoordinator
                | Code::CoordinatorNotAvailable
                | Code::CoordinatorLoadInProgress
        )
    )
}
