//! The stage that reads `_alerts`: it keeps what is active and silenced, and gets each record to its recipients.

mod mirror;
mod queues;

use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Batch, DELIVERIES, Millis};
use millrace_runtime::Beats;
use millrace_runtime::stage::{self, Context, Failure, Processor, ProcessorPlan, Txn};
use serde::de::DeserializeOwned;

use self::mirror::Mirror;
pub use self::mirror::Reflection;
use self::queues::Queues;
use super::contact::Kind;
use super::desk::{Papers, delivery};
use super::{Active, Contacts, Desk, Outcome, Silence};
use crate::record::write_json;
use crate::{Record, State};

const ACTIVE: &str = "active1/";
const SILENCE: &str = "silence1/";
/// Further alerts notify, and are not listed.
const ACTIVE_MAX: usize = 10_000;
/// A line of the black list has no end. It is listed until it is acknowledged, or for this long.
const CRITICAL_LIFE: Millis = 24 * 3_600_000;

pub struct OutboxPlan {
    pub contacts: Arc<Contacts>,
    pub desk: Desk,
}

struct Outbox {
    context: Context,
    desk: Desk,
    queues: Queues,
    reviewed: Millis,
    mirror: Option<Mirror>,
}

/// The JSON under each key of the state that starts so, with the rest of that key.
fn stored<T: DeserializeOwned, C: FromIterator<(String, T)>>(state: &stage::State, prefix: &str) -> Result<C, Failure> {
    let own = state.iter().filter_map(|(key, value)| Some((str::from_utf8(key).ok()?.strip_prefix(prefix)?, value)));
    own.map(|(key, value)| Ok((key.to_owned(), serde_json::from_slice(value)?))).collect()
}

fn store(txn: &mut Txn, prefix: &str, key: &str, value: Option<&impl serde::Serialize>) -> Result<(), Failure> {
    match value {
        Some(value) => txn.put(format!("{prefix}{key}"), serde_json::to_vec(value)?),
        None => txn.delete(format!("{prefix}{key}")),
    }
    Ok(())
}

impl ProcessorPlan for OutboxPlan {
    fn open(&self, context: Context, state: stage::State) -> Result<Box<dyn Processor>, Failure> {
        let mirror = context.live.cluster().map(|cluster| Mirror::new(cluster, &self.desk, &state));
        let mut papers = self.desk.0.lock();
        (papers.active, papers.silences) = (stored(&state, ACTIVE)?, stored(&state, SILENCE)?);
        papers.contacts = self.contacts.clone();
        let queues = Queues::restore(&context, &state, &mut papers)?;
        Ok(Box::new(Outbox { context, desk: self.desk.clone(), queues, reviewed: 0, mirror }))
    }
}

impl Outbox {
    fn take(&mut self, record: Record, papers: &mut Papers, now: Millis, txn: &mut Txn) -> Result<(), Failure> {
        let name = format!("{}\0{}\0{}", record.alert, record.key, record.entry.as_deref().unwrap_or_default());
        let silence = papers
            .silence_of(&record, now)
            .map(|silence| format!("silenced by `{}` until {}", silence.by, silence.until));
        match (record.state, &record.silence) {
            (State::Silenced | State::Unsilenced, Some(silence)) => {
                papers.silences.remove(&silence.id);
                if record.state == State::Silenced && papers.silences.len() < Silence::MAX {
                    papers.silences.insert(silence.id.clone(), silence.clone());
                }
                self.reviewed = 0;
                return store(txn, SILENCE, &silence.id, papers.silences.get(&silence.id));
            }
            (State::Silenced | State::Unsilenced, None) => return Ok(()),
            (State::Acknowledged, _) => papers
                .active
                .get_mut(&name)
                .into_iter()
                .for_each(|active| active.acknowledged_by.clone_from(&record.by)),
            // Whoever has heard that it fires must hear that it has ended, silence or not.
            (State::Resolved, _) => match papers.active.remove(&name) {
                Some(active) if active.unheard => self.keep_back(&record, "it began and ended in a silence", now),
                // A program would keep it open for ever, while a person need not hear that a rule was edited.
                Some(Active { record: old, .. }) if record.notify.is_empty() => {
                    let ended = Record { notify: old.notify, severity: old.severity, group: old.group, ..record };
                    self.queues.add(ended, papers, now, |kind| matches!(kind, Kind::Webhook | Kind::Alertmanager))
                }
                Some(Active { record: old, .. }) if !old.notify.is_empty() => self.queues.add(
                    Record { notify: old.notify, severity: old.severity, ..record },
                    papers,
                    now,
                    |_| true,
                ),
                _ if let Some(why) = &silence => self.keep_back(&record, why, now),
                _ => self.queues.add(record, papers, now, |_| true),
            },
            (State::Firing | State::Critical, _) => {
                let old = papers.active.remove(&name).filter(|_| record.reminder);
                let acknowledged_by = old.as_ref().and_then(|old| old.acknowledged_by.clone());
                let unheard = silence.is_some() && old.as_ref().is_none_or(|old| old.unheard);
                match acknowledged_by.as_ref().map(|by| format!("acknowledged by `{by}`")).or(silence) {
                    Some(why) => self.keep_back(&record, &why, now),
                    None => self.queues.add(record.clone(), papers, now, |_| true),
                }
                if papers.active.len() < ACTIVE_MAX {
                    self.context.monitor.clear("active");
                    let began = old.map_or(record.raised_at, |old| old.began);
                    papers.active.insert(name.clone(), Active { record, began, acknowledged_by, unheard });
                } else {
                    self.context
                        .monitor
                        .notice("active", &format!("only {ACTIVE_MAX} of the active alerts are listed"));
                }
            }
        }
        store(txn, ACTIVE, &name, papers.active.get(&name))
    }

    fn keep_back(&mut self, record: &Record, why: &str, now: Millis) {
        self.queues
            .log
            .extend((!record.notify.is_empty()).then(|| delivery(record, None, Outcome::Silenced, why, now)));
    }

    /// Ends the silences that are over, and sends what they kept back and still holds.
    fn review(&mut self, papers: &mut Papers, now: Millis, txn: &mut Txn) -> Result<(), Failure> {
        for (id, _) in papers.silences.extract_if(.., |_, silence| silence.until.0 <= now) {
            txn.delete(format!("{SILENCE}{id}"));
        }
        let is_over = |active: &Active| {
            let life = if active.acknowledged_by.is_some() { CRITICAL_LIFE / 24 } else { CRITICAL_LIFE };
            active.record.entry.is_some() && now - active.record.raised_at.0 > life
        };
        for (name, _) in papers.active.extract_if(.., |_, active| is_over(active)) {
            txn.delete(format!("{ACTIVE}{name}"));
        }
        let freed = papers
            .active
            .iter()
            .filter(|(_, active)| active.unheard && papers.silence_of(&active.record, now).is_none());
        for (name, active) in freed.map(|(name, active)| (name.clone(), active.clone())).collect::<Vec<_>>() {
            // A line that came during maintenance is no news after it.
            if active.acknowledged_by.is_none() && active.record.entry.is_none() {
                self.queues.add(Record { reminder: false, ..active.record.clone() }, papers, now, |_| true);
            }
            papers.active.insert(name.clone(), Active { unheard: false, ..active });
            store(txn, ACTIVE, &name, papers.active.get(&name))?;
        }
        Ok(())
    }
}

impl Processor for Outbox {
    fn tick(&mut self, _: Millis, _: &mut Txn) -> Result<(), Failure> {
        Ok(())
    }

    fn process(&mut self, deliveries: &[stage::Delivery], txn: &mut Txn) -> Result<(), Failure> {
        let (desk, now) = (self.desk.clone(), self.context.clock.now());
        let papers = &mut *desk.0.lock();
        for delivery in deliveries {
            let before = txn.ledger.done;
            if let Batch::Events(events) = &delivery.batch {
                for record in events.iter().filter_map(|event| serde_json::from_slice(event.body).ok()) {
                    self.take(record, papers, now, txn)?;
                    txn.ledger.done += 1;
                }
            }
            txn.ledger.unknown += delivery.batch.items() as u64 - (txn.ledger.done - before);
        }
        Ok(())
    }

    fn prepare(&mut self, _: Option<&Beats>, txn: &mut Txn) -> Result<(), Failure> {
        let (desk, now) = (self.desk.clone(), self.context.clock.now());
        let papers = &mut *desk.0.lock();
        if (now - self.reviewed).abs() >= 500 {
            self.reviewed = now;
            self.review(papers, now, txn)?;
        }
        self.queues.work(papers, now, txn)?;
        if self.queues.is_busy() {
            self.context.monitor.set_unsettled(true);
        }
        let log = std::mem::take(&mut self.queues.log);
        for delivery in log.iter().filter(|delivery| delivery.outcome != Outcome::Retrying) {
            txn.ledger.note(&format!("notifications {:?}", delivery.outcome).to_lowercase(), 1);
        }
        self.mirror.iter_mut().for_each(|mirror| mirror.note(txn));
        write_json(txn, DELIVERIES, &log, now)
    }

    fn committed(&mut self) {
        self.mirror.iter_mut().for_each(Mirror::show);
        self.context.monitor.set_unsettled(self.queues.is_busy());
    }

    fn pause(&self) -> Option<Duration> {
        self.queues.is_busy().then_some(Duration::from_millis(100))
    }

    fn finish(&mut self) -> bool {
        self.queues.finish()
    }
}
