//! The stage that matches all the rules of one topic.
//!
//! The rules share its position. One that joins later has an offset of its own until the two meet: ahead of the
//! stage if it starts at the end of the topic, and behind it if it starts at the beginning.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use millrace_model::options::Start;
use millrace_model::{BATCH_BYTES, Batch, Control, EventsBuilder, Millis};
use millrace_runtime::Beats;
use millrace_runtime::stage::{Context, Delivery, Failure, Processor, ProcessorPlan, State, Txn};
use millrace_topics::{Place, StoreKind};
use serde::{Deserialize, Serialize};

use super::{Matches, Message};
use crate::MATCHES;
use crate::rule::Trigger;
use crate::scan::{RuleSet, Scanner, Tides};

const JOINED: &[u8] = b"joined1";
const REPLAY_BYTES: usize = 4 * BATCH_BYTES;
/// What a transaction should write at most.
const OUTPUT_BYTES: usize = 8 << 20;
/// The windows hear of an input's progress once it has gained so much on the clock.
const LEAP: Millis = 1000;

pub struct MatchingPlan {
    pub topic: String,
    pub set: Arc<RuleSet>,
}

/// Where a rule stands in each partition in which that is not the stage's position.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Joined {
    /// It passes over what lies before.
    ahead: BTreeMap<u32, u64>,
    /// It has yet to see what lies from here to the stage's position.
    behind: BTreeMap<u32, u64>,
}

struct Matching {
    context: Context,
    topic: String,
    scanner: Scanner,
    /// The topic's.
    incarnation: u64,
    /// For each rule.
    joined: Vec<Joined>,
    is_changed: bool,
    /// By partition, the offset after the last batch that the stage has read.
    positions: BTreeMap<u32, u64>,
    /// By partition, and by whether it is read again.
    inputs: BTreeMap<(u32, bool), Tides>,
    has_silence: bool,
    appetite: usize,
    /// For each partition of `_matches`.
    out: Vec<EventsBuilder>,
    /// The positions of the rules.
    by_name: HashMap<String, usize>,
}

impl ProcessorPlan for MatchingPlan {
    fn open(&self, context: Context, state: State) -> Result<Box<dyn Processor>, Failure> {
        let applied = context.live.applied();
        let topic = applied.topic(&self.topic);
        let incarnation = topic.map_or(0, |topic| topic.incarnation);
        let stored: Option<(u64, BTreeMap<String, Joined>)> =
            state.get(JOINED).map(|bytes| postcard::from_bytes(bytes)).transpose()?;
        // Outside a cluster, one task follows all the partitions that Kafka assigns.
        let has_all = context.generation.is_none() && topic.is_some_and(|topic| topic.store == StoreKind::Kafka);
        let is_own = |partition: &u32| has_all || *partition == context.partition;
        let partitions =
            || (0..).zip(topic.iter().flat_map(|topic| &topic.partitions)).filter(|(partition, _)| is_own(partition));
        let join = |rule: &Arc<crate::Rule>| {
            let known = stored.as_ref().and_then(|(own, rules)| {
                let joined = rules.get(&rule.name).or_else(|| rules.get(rule.renamed_from.as_ref()?))?;
                Some(if *own == incarnation { joined.clone() } else { Joined::default() })
            });
            known.unwrap_or_else(|| match rule.start {
                Start::Earliest => {
                    Joined { behind: partitions().map(|(at, own)| (at, own.start)).collect(), ..Joined::default() }
                }
                // A new stage is at the end already.
                Start::Latest if stored.is_none() => Joined::default(),
                Start::Latest => {
                    Joined { ahead: partitions().map(|(at, own)| (at, own.end)).collect(), ..Joined::default() }
                }
            })
        };
        let joined: Vec<Joined> = self.set.rules.iter().map(join).collect();
        let mut positions = BTreeMap::new();
        if joined.iter().any(|joined| !joined.behind.is_empty()) {
            let groups = context.store.report()?.groups.into_iter().filter(|group| group.group == context.stage);
            positions
                .extend(groups.filter(|group| group.topic == self.topic).map(|group| (group.partition, group.offset)));
        }
        Ok(Box::new(Matching {
            topic: self.topic.clone(),
            scanner: Scanner::new(self.set.clone(), &self.topic),
            incarnation,
            joined,
            is_changed: true,
            positions,
            inputs: BTreeMap::new(),
            has_silence: self.set.rules.iter().any(|rule| matches!(rule.trigger, Trigger::Silence(_))),
            appetite: 1,
            out: (0..super::partitions(&context)?).map(|_| EventsBuilder::default()).collect(),
            by_name: self.set.rules.iter().map(|rule| rule.name.clone()).zip(0..).collect(),
            context,
        }))
    }
}

impl Matching {
    /// Shows a batch to the rules that are enabled. Returns how many of its lines matched.
    fn scan(&mut self, delivery: &Delivery, is_replay: bool, txn: &mut Txn) -> Result<u64, Failure> {
        let (now, partition) = (self.context.clock.now(), delivery.origin.partition);
        let rules = self.scanner.enabled.iter_mut().zip(&self.scanner.set.rules);
        for (enabled, rule) in rules.filter(|_| matches!(delivery.batch, Batch::Rows(_))) {
            *enabled &= delivery.batch.is_among(&rule.from, &self.topic);
        }
        match &delivery.batch {
            Batch::Control(Control::Heartbeat { namespace, .. }) if self.has_silence && !is_replay => {
                let message = postcard::to_stdvec(&Message::Heartbeat(namespace.host().to_owned()))?;
                self.out.iter_mut().for_each(|out| out.push(&message, now));
                return Ok(0);
            }
            // A dead letter that is sent again has been seen before.
            batch if batch.only_for().is_some() => return Ok(0),
            // Nor is a snapshot news.
            Batch::Rows(rows) if rows.is_snapshot => return Ok(0),
            batch if batch.items() == 0 || !self.scanner.enabled.contains(&true) => return Ok(0),
            _ => {}
        }
        let number = self.incarnation.wrapping_add(u64::from(partition) << 1 | u64::from(is_replay));
        let tides = self.inputs.entry((partition, is_replay)).or_insert_with(|| Tides::new(number));
        let (input, tide) = tides.of(&delivery.batch, now);
        let scanned = self.scanner.scan(&delivery.batch, tide, now);
        txn.ledger.note("times that a regex hit its step limit, and did not match", scanned.gave_up);
        let (high, (told_high, told_at)) = (tide.high().unwrap_or(0), tide.told);
        let leaps = told_at > 0 && (high - told_high) - (now - told_at) > LEAP;
        if leaps || told_at == 0 || !scanned.found.hits.is_empty() || (self.has_silence && now - told_at > LEAP) {
            tide.told = (high, now);
            let rule = |name: &str| self.by_name.get(name).map(|at| &*self.scanner.set.rules[*at]);
            // A partition that gets no match still hears how far the input has come.
            for (found, out) in scanned.found.divide(self.out.len() as u32, rule).into_iter().zip(&mut self.out) {
                let matches = Matches { topic: self.topic.clone(), input, high, leaps, is_replay, found };
                out.push(&postcard::to_stdvec(&Message::Matches(matches))?, now);
            }
        }
        Ok(scanned.matched)
    }

    fn is_behind(&self) -> bool {
        self.joined.iter().any(|joined| !joined.behind.is_empty())
    }

    /// Reads a little more for the rules that are furthest behind.
    fn replay(&mut self, txn: &mut Txn) -> Result<(), Failure> {
        let places =
            self.joined.iter().flat_map(|joined| &joined.behind).map(|(partition, offset)| (*partition, *offset));
        // Partitions take turns by time, so that none makes the others' lines late.
        let high = |partition: u32| self.inputs.get(&(partition, true)).and_then(Tides::highest);
        let Some((partition, from)) = places.min_by_key(|(partition, offset)| (high(*partition), *offset)) else {
            return Ok(());
        };
        let (end, mut next) = (self.positions.get(&partition).copied().unwrap_or(0), None);
        let chosen: Vec<bool> = self.joined.iter().map(|joined| joined.behind.get(&partition) == Some(&from)).collect();
        let deliveries = self.context.store.browse(&self.topic, partition, Place::Offset(from), REPLAY_BYTES)?;
        for delivery in deliveries.iter().take_while(|delivery| delivery.origin.offset < end) {
            let mut delivery = delivery.clone();
            if matches!(delivery.batch, Batch::Events(_)) {
                delivery.batch = delivery.batch.split_front((end - delivery.origin.offset) as usize);
            }
            self.scanner.enabled.clone_from(&chosen);
            self.scan(&delivery, true, txn)?;
            txn.ledger.note("lines read again for alerts with `start: earliest`", delivery.batch.items() as u64);
            next = Some(delivery.next);
        }
        for (joined, _) in self.joined.iter_mut().zip(chosen).filter(|(_, is_chosen)| *is_chosen) {
            joined.behind.remove(&partition);
            joined.behind.extend(next.filter(|next| *next < end).map(|next| (partition, next)));
        }
        self.is_changed = true;
        Ok(())
    }
}

impl Processor for Matching {
    fn tick(&mut self, _: Millis, txn: &mut Txn) -> Result<(), Failure> {
        if self.is_behind() {
            self.context.monitor.set_unsettled(true);
            self.replay(txn)?;
        }
        Ok(())
    }

    fn process(&mut self, deliveries: &[Delivery], txn: &mut Txn) -> Result<(), Failure> {
        for delivery in deliveries {
            let (partition, offset) = (delivery.origin.partition, delivery.origin.offset);
            for (enabled, joined) in self.scanner.enabled.iter_mut().zip(&mut self.joined) {
                if joined.ahead.get(&partition).is_some_and(|first| *first < delivery.next) {
                    joined.ahead.remove(&partition);
                    self.is_changed = true;
                }
                *enabled = joined.ahead.get(&partition).is_none_or(|first| *first <= offset)
                    && !joined.behind.contains_key(&partition);
            }
            let matched = self.scan(delivery, false, txn)?;
            txn.ledger.done += matched;
            txn.ledger.filtered += delivery.batch.items() as u64 - matched;
            self.positions.insert(partition, delivery.next);
        }
        // Many rules that all match can write far more than was read.
        let read: usize = deliveries.iter().map(|delivery| delivery.bytes).sum();
        let written: usize = self.out.iter().map(EventsBuilder::bytes).sum();
        self.appetite =
            read.saturating_mul(OUTPUT_BYTES / written.max(1)).min(self.appetite.max(read).saturating_mul(4));
        Ok(())
    }

    fn prepare(&mut self, _: Option<&Beats>, txn: &mut Txn) -> Result<(), Failure> {
        if std::mem::take(&mut self.is_changed) {
            let names = self.scanner.set.rules.iter().map(|rule| &rule.name);
            txn.put(
                JOINED,
                postcard::to_stdvec(&(self.incarnation, names.zip(&self.joined).collect::<BTreeMap<_, _>>()))?,
            );
        }
        for (out, partition) in self.out.iter_mut().zip(0..).filter(|(out, _)| !out.is_empty()) {
            txn.write(MATCHES, partition, &Batch::Events(out.finish(Arc::default())))?;
        }
        Ok(())
    }

    fn committed(&mut self) {
        self.context.monitor.set_unsettled(self.is_behind());
    }

    fn appetite(&self) -> usize {
        self.appetite.max(1)
    }

    fn pause(&self) -> Option<Duration> {
        self.is_behind().then_some(Duration::ZERO)
    }
}
