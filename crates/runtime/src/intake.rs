//! The way from a source into its topics.

use std::sync::Arc;

use millrace_codecs::time::Zone;
use millrace_model::{BATCH_BYTES, Batch, Counts, DEAD, EventBatch, EventsBuilder, Millis, Shared};
use millrace_topics::{Packed, Txn};

use crate::stage::{Failure, Interceptor};
use crate::stamp::{Stamper, TimeRule};

/// What a source's options add to each of its events.
#[derive(Clone)]
pub struct Labels {
    /// This machine as `host`, the configured headers, and the zone.
    pub shared: Shared,
    rule: Arc<TimeRule>,
    zone: Zone,
}

impl Labels {
    pub(crate) fn new(headers: &[(String, String)], rule: TimeRule, zone: Option<Zone>) -> Self {
        let mut shared = Shared { zone: zone.as_ref().map(|zone| zone.name().to_owned()), ..Shared::default() };
        shared.set_header("host", rustix::system::uname().nodename().to_string_lossy());
        headers.iter().for_each(|(name, value)| shared.set_header(name, value));
        Self { shared, rule: Arc::new(rule), zone: zone.unwrap_or_default() }
    }

    pub fn stamper(&self, now: Millis) -> Stamper {
        Stamper::new(self.rule.clone(), self.zone.clone(), now)
    }
}

impl Default for Labels {
    fn default() -> Self {
        Self::new(&[], TimeRule::None, None)
    }
}

/// The options that all sources have, checked.
pub(crate) struct IntakePlan {
    pub topics: Vec<String>,
    pub labels: Labels,
    pub interceptors: Vec<Box<dyn Interceptor>>,
}

/// What a source fills during one poll.
pub struct Intake<'a> {
    pub(crate) plan: &'a IntakePlan,
    pub(crate) stage: &'a str,
    pub(crate) budget: usize,
    /// What was offered, which counts even if an interceptor drops it.
    pub(crate) offered: usize,
    pub txn: &'a mut Txn,
    pub stamper: &'a mut Stamper,
}

impl Intake<'_> {
    /// What every event of this source shares. Add to a copy.
    pub fn shared(&self) -> &Shared {
        &self.plan.labels.shared
    }

    pub fn has_room(&self) -> bool {
        self.offered.max(self.txn.bytes()) < self.budget
    }

    /// How much input to put into one batch.
    pub fn batch_bytes(&self) -> usize {
        BATCH_BYTES.min(self.budget / 2)
    }

    pub fn now(&self) -> Millis {
        self.stamper.now
    }

    pub fn ledger(&mut self) -> &mut Counts {
        &mut self.txn.ledger
    }

    /// Adds events. Batches with the same `route` stay in order.
    pub fn emit(&mut self, mut events: EventBatch, route: u32) -> Result<(), Failure> {
        let taken = events.len() as u64;
        self.offered += events.records().len();
        for interceptor in &self.plan.interceptors {
            events = interceptor.apply(events, &mut self.txn.ledger);
        }
        let ledger = &mut self.txn.ledger;
        ledger.taken += taken;
        ledger.done += events.len() as u64;
        ledger.filtered += taken - events.len() as u64;
        let packed = Packed::new(&Batch::Events(events))?;
        self.plan.topics.iter().for_each(|topic| self.txn.write_packed(topic, route, packed.clone()));
        Ok(())
    }

    /// Sends input that cannot become an event to `_dead`. Input that is too large to hold comes in pieces, and
    /// counts once, with its `first`.
    pub fn reject(&mut self, piece: &[u8], first: bool, shared: Arc<Shared>, reason: &str) -> Result<(), Failure> {
        let mut letter = EventsBuilder::default();
        let headers = [("dead.stage", self.stage), ("dead.reason", reason)];
        letter.push_full(
            piece,
            self.now(),
            None,
            headers.into_iter().chain((!first).then_some(("dead.continued", "true"))),
        );
        self.txn.ledger.taken += u64::from(first);
        self.txn.ledger.dead += u64::from(first);
        Ok(self.txn.write(DEAD, 0, &Batch::Events(letter.finish(shared)))?)
    }
}
