//! The stage that counts the matches of all topics, and raises alerts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::{ALERTS, Batch, Millis};
use millrace_runtime::Beats;
use millrace_runtime::stage::{Context, Delivery, Failure, Processor, ProcessorPlan, State, Txn};

use super::{Matches, Message};
use crate::record::write_json;
use crate::scan::{Group, Part, SKEW};
use crate::watch::Watch;
use crate::{Desk, Rule, stage_of};

/// The ends of the ledger's notes about a rule, after "alert `NAME`: ".
pub const LATE: &str = "matches beyond `lateness`, not counted";
pub const OVERFLOW: &str = "matches beyond `max_keys`, counted as `(other)`";
/// A rule is taken to be still reading old lines for so long after the last of them.
const REPLAY_PAUSE: Millis = 1000;

pub struct WindowsPlan {
    pub rules: Vec<Arc<Rule>>,
    pub desk: Desk,
    /// By topic, the positions of its rules.
    pub readers: Vec<(String, Vec<usize>)>,
}

struct Windows {
    context: Context,
    watch: Watch,
    /// By the name of the stage that matches them.
    readers: HashMap<String, Vec<usize>>,
    /// For each rule, when it last got old lines.
    replayed: Vec<Millis>,
}

impl ProcessorPlan for WindowsPlan {
    fn open(&self, context: Context, state: State) -> Result<Box<dyn Processor>, Failure> {
        let part = Part { number: context.partition, of: super::partitions(&context)? };
        // A task that has just moved here has not been listening since the process began.
        let started = if context.generation.is_some() { context.clock.now() } else { context.live.started() };
        let mut watch = Watch::restore(&self.rules, part, &state, started, context.clock.now())?;
        watch.desk = Some(self.desk.clone());
        let readers = self.readers.iter().map(|(topic, rules)| (stage_of(topic), rules.clone())).collect();
        Ok(Box::new(Windows { context, watch, readers, replayed: vec![0; self.rules.len()] }))
    }
}

impl Windows {
    fn take(&mut self, matches: &Matches, now: Millis) {
        let Matches { topic, input, is_replay, found, .. } = matches;
        self.readers.get(&stage_of(topic)).into_iter().flatten().for_each(|at| self.watch.rules[*at].fed_at = now);
        // What a single node had matched before it joined a cluster comes to every partition.
        let find =
            |group: &Group| self.watch.find(&group.rule, group.subject).filter(|at| self.watch.owns(*at, &group.key));
        let rules: Vec<_> = found.groups.iter().map(find).collect();
        for at in rules.iter().flatten().filter(|_| *is_replay) {
            (self.replayed[*at], self.watch.rules[*at].beat) = (now, 0);
        }
        let mut firsts = vec![None; rules.len()];
        for hit in &found.hits {
            if let Some((first, Some(at))) = firsts.get_mut(hit.group as usize).zip(rules.get(hit.group as usize))
                && hit.time - *first.get_or_insert(hit.time) > SKEW
            {
                self.watch.rules[*at].raced_at = now;
            }
        }
        for hit in &found.hits {
            if let Some((group, Some(at))) = found.groups.get(hit.group as usize).zip(rules.get(hit.group as usize)) {
                self.watch.take(*at, &group.key, hit, *input, now);
            }
        }
    }
}

impl Processor for Windows {
    fn tick(&mut self, _: Millis, _: &mut Txn) -> Result<(), Failure> {
        Ok(())
    }

    fn process(&mut self, deliveries: &[Delivery], txn: &mut Txn) -> Result<(), Failure> {
        let (now, mut leapt) = (self.context.clock.now(), false);
        for delivery in deliveries {
            let Batch::Events(events) = &delivery.batch else {
                txn.ledger.unknown += delivery.batch.items() as u64;
                continue;
            };
            for event in events.iter() {
                match postcard::from_bytes(event.body) {
                    Ok(Message::Matches(matches)) => {
                        self.take(&matches, now);
                        self.watch.progress(matches.input, matches.high);
                        leapt |= matches.leaps;
                    }
                    Ok(Message::Heartbeat(host)) => self.watch.hear(&host, now),
                    Err(_) => {
                        txn.ledger.unknown += 1;
                        continue;
                    }
                }
                txn.ledger.done += 1;
            }
        }
        if leapt {
            self.watch.review(now);
        }
        Ok(())
    }

    fn prepare(&mut self, beats: Option<&Beats>, txn: &mut Txn) -> Result<(), Failure> {
        let now = self.context.clock.now();
        if let Some(beats) = beats {
            let mut oldest = vec![beats.of(|_| false); self.watch.rules.len()];
            for (stage, rules) in &self.readers {
                let beat = beats.of(|writer| writer == stage);
                rules.iter().for_each(|at| oldest[*at] = beat.min(oldest[*at]));
            }
            for ((watched, beat), replayed) in self.watch.rules.iter_mut().zip(oldest).zip(&self.replayed) {
                watched.beat = if now - replayed < REPLAY_PAUSE { 0 } else { beat };
            }
        }
        self.watch.advance(now);
        for watched in self.watch.rules.iter_mut().filter(|watched| watched.late + watched.overflow > 0) {
            let name = &watched.rule.name;
            txn.ledger.note(&format!("alert `{name}`: {LATE}"), std::mem::take(&mut watched.late));
            txn.ledger.note(&format!("alert `{name}`: {OVERFLOW}"), std::mem::take(&mut watched.overflow));
        }
        for (key, value) in self.watch.changes()? {
            match value {
                Some(value) => txn.put(key, value),
                None => txn.delete(key),
            }
        }
        if self.watch.is_gathering() {
            self.context.monitor.set_unsettled(true);
        }
        let records: Vec<_> = self.watch.records.drain(..).map(|record| record.stamped(now)).collect();
        txn.ledger.note("alert records", records.len() as u64);
        write_json(txn, ALERTS, &records, now)
    }

    fn committed(&mut self) {
        self.context.monitor.set_unsettled(self.watch.is_gathering());
    }

    fn pause(&self) -> Option<Duration> {
        let wait = self.watch.next_due()?.saturating_sub(self.context.clock.now());
        Some(Duration::from_millis(wait.max(50) as u64))
    }
}
