//! What is active and what is silenced. The outbox keeps it, and the API reads it.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_model::Millis;
use millrace_model::options::fits;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::contact::Recipient;
use super::{Contacts, Delivery, Outcome};
use crate::record::new_id;
use crate::{Record, Severity, Time};

/// A time in which some alerts notify nobody. They are still recorded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Silence {
    pub id: String,
    /// The name of an alert, in which `*` is any text.
    pub alert: String,
    /// Likewise for its key.
    pub key: String,
    pub from: Time,
    pub until: Time,
    pub by: String,
    pub reason: String,
}

impl Silence {
    pub const MAX: usize = 1000;

    fn covers(&self, alert: &str, key: &str, now: Millis) -> bool {
        (self.from.0..self.until.0).contains(&now) && fits(&self.alert, alert) && fits(&self.key, key)
    }
}

/// An alert that has fired and not ended.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = ActiveAlert)]
pub struct Active {
    /// The last that was raised for it.
    pub record: Record,
    /// When the first was.
    pub began: Time,
    pub acknowledged_by: Option<String>,
    /// Only a silence has kept its contacts from hearing of it. They will when that ends.
    pub unheard: bool,
}

#[derive(Default)]
pub(super) struct Papers {
    pub contacts: Arc<Contacts>,
    /// By alert, key and entry of the black list.
    pub active: BTreeMap<String, Active>,
    pub silences: BTreeMap<String, Silence>,
    /// By recipient, when all that it has been sent will no longer count against its pace.
    pub rested: BTreeMap<u64, Millis>,
    pub waiting: usize,
    /// In a cluster, how many tasks of the outbox this worker has.
    pub keepers: usize,
}

impl Papers {
    pub fn silence_of(&self, record: &Record, now: Millis) -> Option<&Silence> {
        self.silences.values().find(|silence| silence.covers(&record.alert, &record.key, now))
    }
}

#[derive(Clone, Default)]
pub struct Desk(pub(super) Arc<Mutex<Papers>>);

pub(super) fn delivery(
    record: &Record,
    to: Option<&Recipient>,
    outcome: Outcome,
    detail: &str,
    now: Millis,
) -> Delivery {
    Delivery {
        id: new_id(now),
        time: Time(now),
        record: record.id.clone(),
        alert: record.alert.clone(),
        key: record.key.clone(),
        contact: to.map_or_else(|| record.notify.join(", "), |to| to.contact.clone()),
        kind: to.map(|to| to.kind.name()).unwrap_or_default(),
        to: to.map(|to| to.shown.clone()).unwrap_or_default(),
        outcome,
        detail: detail.to_owned(),
    }
}

impl Contacts {
    /// Sends a record once to each of its recipients, past the outbox.
    pub(crate) async fn send_now(&self, desk: &Desk, record: &Record, now: Millis) -> Vec<Delivery> {
        let mut sends = tokio::task::JoinSet::new();
        for to in self.of(record) {
            let (pace, record, mut papers) = (to.kind.pace(true), record.clone(), desk.0.lock());
            let rested = papers.rested.entry(to.id).or_default();
            let is_allowed = pace.allows(*rested, now) > 0;
            *rested = if is_allowed { pace.spend(*rested, now) } else { *rested };
            sends.spawn(async move {
                let refusal = match is_allowed {
                    true => to.send(vec![record.clone()], now).await.err().map(|setback| setback.cause().to_owned()),
                    false => Some("it has had as many messages as it may for now; wait a minute".to_owned()),
                };
                let outcome = if refusal.is_some() { Outcome::Failed } else { Outcome::Sent };
                delivery(&record, Some(&to), outcome, &refusal.unwrap_or_default(), now)
            });
        }
        sends.join_all().await
    }
}

impl Desk {
    /// Each with whether a silence covers it now.
    pub fn active(&self, now: Millis) -> Vec<(Active, bool)> {
        let papers = self.0.lock();
        papers
            .active
            .values()
            .map(|active| (active.clone(), papers.silence_of(&active.record, now).is_some()))
            .collect()
    }

    pub(crate) fn is_silenced(&self, alert: &str, key: &str, now: Millis) -> bool {
        self.0.lock().silences.values().any(|silence| silence.covers(alert, key, now))
    }

    pub(crate) fn set_contacts(&self, contacts: Arc<Contacts>) {
        self.0.lock().contacts = contacts;
    }

    pub fn silences(&self) -> Vec<Silence> {
        self.0.lock().silences.values().cloned().collect()
    }

    /// How many records the outbox has yet to get to someone.
    pub fn waiting(&self) -> usize {
        self.0.lock().waiting
    }

    /// Sends a test message to a contact group. `None` if there is no such group.
    pub async fn test(&self, contact: &str, by: &str, now: Millis) -> Option<Vec<Delivery>> {
        let contacts = Some(self.0.lock().contacts.clone()).filter(|contacts| contacts.0.contains_key(contact))?;
        let least = contacts.0[contact].first().map_or(Severity::Info, |to| to.min_severity);
        let record = Record {
            alert: "test".to_owned(),
            severity: least,
            count: 1,
            since: Time(now),
            time: Time(now),
            summary: format!("`{by}` is testing the contact group `{contact}`; nothing is wrong"),
            samples: vec!["a line of a log would stand here".to_owned()],
            notify: vec![contact.to_owned()],
            ..Record::default()
        };
        Some(contacts.send_now(self, &record.stamped(now), now).await)
    }
}
