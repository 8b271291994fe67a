//! The brokers' answers, as the producer's own thread hears them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use millrace_runtime::stage::Failure;
use parking_lot::{Condvar, Mutex};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message};

use crate::client::{PATIENCE, Watch};

/// librdkafka's default for how long it tries to deliver a record.
const DELIVERY_MILLIS: u64 = 300_000;

#[derive(Default)]
pub struct Heard {
    /// Each with the offset after it.
    pub acknowledged: Vec<(usize, u64)>,
    pub failed: Vec<(usize, Code)>,
    /// By partition, the offset after the last record that was written there.
    pub ends: BTreeMap<u32, u64>,
    expected: Option<usize>,
}

pub struct Receipts {
    pub watch: Watch,
    heard: Mutex<Heard>,
    complete: Condvar,
    /// By then the client should have given each record up.
    longest: Duration,
}

pub type Sender = ThreadedProducer<Receipts>;

pub fn sender(config: &ClientConfig) -> Result<Sender, Failure> {
    let millis = |name| config.get(name).and_then(|millis| millis.parse().ok());
    let own = millis("delivery.timeout.ms").or(millis("message.timeout.ms")).unwrap_or(DELIVERY_MILLIS);
    let within = config.get("transactional.id").and(millis("transaction.timeout.ms"));
    let longest = within.into_iter().chain((own > 0).then_some(own)).min();
    let longest = longest.map_or(Duration::MAX, |millis| Duration::from_millis(millis) + PATIENCE);
    let receipts = Receipts { watch: Watch::new(config), heard: Mutex::default(), complete: Condvar::new(), longest };
    Ok(config.create_with_context(receipts)?)
}

impl Heard {
    fn count(&self) -> usize {
        self.acknowledged.len() + self.failed.len()
    }
}

impl Receipts {
    /// Waits for so many answers. There are fewer if no broker can be reached, or the time of a write is up.
    pub fn take(&self, count: usize) -> Heard {
        let (mut heard, started) = (self.heard.lock(), Instant::now());
        heard.expected = Some(count);
        let mut has_warned = false;
        while heard.count() < count
            && started.elapsed() < self.longest
            && !(started.elapsed() > PATIENCE && self.watch.was_down_since(started + PATIENCE / 2))
        {
            if started.elapsed() > 2 * PATIENCE && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("Kafka has not answered a write for {:?}", 2 * PATIENCE);
            }
            self.complete.wait_for(&mut heard, Duration::from_millis(250));
        }
        std::mem::take(&mut heard)
    }
}

impl ClientContext for Receipts {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.watch.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.watch.error(error, reason);
    }
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        let mut heard = self.heard.lock();
        match result {
            Ok(message) => {
                let end = (message.offset() + 1).max(0) as u64;
                heard.acknowledged.push((index, end));
                heard.ends.insert(message.partition() as u32, end);
            }
            Err((error, _)) => heard.failed.push((index, error.rdkafka_error_code().unwrap_or(Code::Unknown))),
        }
        if heard.expected == Some(heard.count()) {
            self.complete.notify_one();
        }
    }
}
