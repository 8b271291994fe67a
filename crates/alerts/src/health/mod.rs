//! The stage that raises alerts about Millrace itself.

mod checks;
mod options;

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_model::{ALERTS, Millis};
use millrace_runtime::stage::{Context, Delivery, Failure, Processor, ProcessorPlan, State as Stored, Txn};
use millrace_topics::{Clock, Store, SystemClock};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::checks::{Checks, Finding, SHARED};
pub use self::options::HealthOptions;
use crate::notify::{Contacts, Desk, Reflection};
use crate::record::write_json;
use crate::{Record, Severity, State, Time, shorten};

const TROUBLES: &[u8] = b"troubles1";
const HEARTS: &[u8] = b"hearts1";
const HOUR: Millis = 3_600_000;
/// A trouble has ended once it has not been found for this long. After a start, the checks need longer to find it.
const CALM: Millis = 5000;
const CALM_AFTER_START: Millis = 90_000;

pub struct HealthPlan {
    pub options: HealthOptions,
    pub contacts: Arc<Contacts>,
    pub desk: Desk,
    /// When it last had to go past the data folder.
    pub cried: Mutex<Option<Millis>>,
}

#[derive(Serialize, Deserialize)]
struct Trouble {
    /// The last record that said that it fires.
    record: Record,
    is_over: bool,
    /// It has come back soon after it ended, so now it must stay away for the quiet period to end.
    flaps: bool,
    /// It is about the whole cluster, and another worker has been the one to speak.
    #[serde(default)]
    is_unsaid: bool,
    #[serde(skip)]
    seen: Option<Millis>,
}

struct Doctor {
    context: Context,
    checks: Checks,
    /// By alert and subject.
    troubles: BTreeMap<String, Trouble>,
    opened: Millis,
    desk: Desk,
    contacts: Arc<Contacts>,
    reflection: Reflection,
}

fn record(finding: Finding, options: &HealthOptions, now: Millis) -> Record {
    let record = Record {
        alert: format!("health:{}", finding.check),
        state: if finding.severity == Severity::Critical { State::Critical } else { State::Firing },
        severity: finding.severity,
        key: finding.subject,
        group: [("node".to_owned(), millrace_net::machine::name().to_owned())].into(),
        count: 1,
        since: Time(now),
        time: Time(now),
        summary: shorten(&finding.summary, 1000),
        description: format!("Millrace on {}; `millrace status` says more.", millrace_net::machine::name()),
        notify: options.notify.to_vec(),
        ..Record::default()
    };
    record.stamped(now)
}

/// It is tried only once.
fn send_past_outbox(record: Record, contacts: &Arc<Contacts>, desk: &Desk, now: Millis) {
    let (contacts, desk) = (contacts.clone(), desk.clone());
    if let Ok(runtime) = millrace_net::runtime() {
        runtime.spawn(async move { contacts.send_now(&desk, &record, now).await });
    }
}

impl ProcessorPlan for HealthPlan {
    fn open(&self, context: Context, state: Stored) -> Result<Box<dyn Processor>, Failure> {
        context.live.meter.watch();
        let troubles = state.get(TROUBLES).map(|json| serde_json::from_slice(json)).transpose()?.unwrap_or_default();
        let hearts = state.get(HEARTS).map(|bytes| postcard::from_bytes(bytes)).transpose()?.unwrap_or_default();
        let (mut checks, opened) =
            (Checks::new(self.options.clone(), context.live.started(), hearts), context.clock.now());
        checks.begin(&context.live.applied(), opened);
        let (desk, contacts) = (self.desk.clone(), self.contacts.clone());
        desk.set_contacts(contacts.clone());
        Ok(Box::new(Doctor { context, checks, troubles, opened, desk, contacts, reflection: Reflection::default() }))
    }

    /// No alert can be stored, so this one is sent at once.
    fn is_held_up(&self, cause: &str) {
        let (now, mut cried) = (SystemClock.now(), self.cried.lock());
        if cried.is_none_or(|last| now - last >= self.options.quiet.millis().max(60_000)) {
            *cried = Some(now);
            let summary = format!("nothing can be stored, not even alerts: {cause}");
            let finding =
                Finding { check: "failing", subject: "data folder".to_owned(), severity: Severity::Critical, summary };
            send_past_outbox(record(finding, &self.options, now), &self.contacts, &self.desk, now);
        }
    }
}

impl Processor for Doctor {
    fn process(&mut self, _: &[Delivery], _: &mut Txn) -> Result<(), Failure> {
        Ok(())
    }

    fn tick(&mut self, now: Millis, txn: &mut Txn) -> Result<(), Failure> {
        let (mut status, meter) = (self.context.admin().status()?, &self.context.live.meter);
        let (cluster, mut speaks) = (self.context.live.cluster(), true);
        if let Some(cluster) = cluster {
            speaks = self.reflection.update(&**cluster, &self.desk);
            status.health.retain(|health| health.worker.as_deref() == Some(cluster.worker()));
            self.checks.buffers = self.context.folder.report().ok();
        }
        if let Some(cause) = status.store_failure {
            return Err(cause.into());
        }
        // Stored hearts only say who is expected, so they are written when that changes, and hourly.
        let known =
            |checks: &Checks| (checks.hearts.len(), checks.hearts.values().map(|time| time / HOUR).sum::<i64>());
        let (before, quiet, mut records) = (known(&self.checks), self.checks.options.quiet.millis(), Vec::new());
        for mut finding in self.checks.run(&status, meter.take_delays(), meter.take_hearts()) {
            let is_shared = SHARED.contains(&finding.check);
            let is_unsaid = is_shared && !speaks;
            if let Some(cluster) = cluster.filter(|_| !is_shared) {
                finding.subject = format!("{} on {}", finding.subject, cluster.worker());
            }
            let mut record = record(finding, &self.checks.options, now);
            let name = format!("{} {}", record.alert, record.key);
            let mut flaps = false;
            if let Some(old) = self.troubles.get_mut(&name) {
                old.seen = Some(now);
                let is_due = old.is_unsaid && speaks;
                if !old.is_over && !is_due && (0..quiet.max(HOUR)).contains(&(now - old.record.raised_at.0)) {
                    continue;
                }
                (record.reminder, record.since) =
                    (!old.is_over, if old.is_over { record.since } else { old.record.since });
                flaps = old.is_over || old.flaps;
            }
            records.extend((!is_unsaid).then(|| record.clone()));
            self.troubles.insert(name, Trouble { record, flaps, is_unsaid, is_over: false, seen: Some(now) });
        }
        for trouble in self.troubles.values_mut().filter(|trouble| !trouble.is_over) {
            let calm = if trouble.flaps { quiet.max(CALM) } else { CALM };
            trouble.is_over = trouble.seen.map_or(now - self.opened >= CALM_AFTER_START, |seen| now - seen >= calm);
            if trouble.is_over && (speaks || !trouble.is_unsaid) {
                let (summary, notify) =
                    (format!("over now (was: {})", trouble.record.summary), self.checks.options.notify.to_vec());
                let ended = Record {
                    state: State::Resolved,
                    count: 0,
                    time: Time(now),
                    summary,
                    notify,
                    ..trouble.record.clone()
                };
                records.push(Record { reminder: false, ..ended }.stamped(now));
            }
        }
        self.troubles
            .retain(|_, trouble| !trouble.is_over || now - trouble.seen.unwrap_or(trouble.record.raised_at.0) < quiet);
        if known(&self.checks) != before {
            txn.put(HEARTS, postcard::to_stdvec(&self.checks.hearts)?);
        }
        if !records.is_empty() {
            txn.put(TROUBLES, serde_json::to_vec(&self.troubles)?);
        }
        // The outbox lies beyond Kafka, so that would be the last to tell of an outage.
        let is_urgent = |record: &&Record| {
            record.state != State::Resolved && !self.desk.is_silenced(&record.alert, &record.key, now)
        };
        for record in records.iter().filter(is_urgent).filter(|_| cluster.is_some_and(|cluster| cluster.is_cut_off())) {
            send_past_outbox(record.clone(), &self.contacts, &self.desk, now);
        }
        write_json(txn, ALERTS, &records, now)
    }
}
