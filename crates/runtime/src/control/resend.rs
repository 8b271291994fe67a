//! Sending dead letters back to the table or sink that failed on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_model::{BATCH_BYTES, Batch, DEAD, EventsBuilder, Shared};
use millrace_topics::{Place, Role, Txn};

use super::{Admin, Reply};
use crate::dead;
use crate::stage::Failure;

/// Holds the incarnation of `_dead`, and the offset of the first letter that has not been sent again.
const NEXT: &[u8] = b"next";

impl Admin {
    /// Sends each letter once. One that fails again is a new letter, and waits for the next request.
    pub(super) fn resend(&self) -> Result<Reply, Failure> {
        let (session, report) = (self.session("resend", 0)?, self.store.report()?);
        let end = report.topic(DEAD).and_then(|topic| topic.partitions.first()).map_or(0, |partition| partition.end);
        let stored: Option<(u64, u64)> =
            session.state.get(NEXT).map(|bytes| postcard::from_bytes(bytes)).transpose()?;
        let first = self.store.browse(DEAD, 0, Place::Earliest, 1)?.first().map(|delivery| delivery.origin.incarnation);
        let mut next = stored.filter(|(incarnation, _)| Some(*incarnation) == first).map_or(0, |(_, next)| next);
        let (mut sent, mut left) = (0, 0);
        while next < end {
            let mut txn = Txn::new(Role::Source);
            let mut deliveries = self.store.browse(DEAD, 0, Place::Offset(next), BATCH_BYTES)?;
            deliveries.retain(|delivery| delivery.origin.offset < end);
            let Some(last) = deliveries.last() else { break };
            next = last.next;
            txn.put(NEXT, postcard::to_stdvec(&(last.origin.incarnation, next))?);
            for delivery in &deliveries {
                let Batch::Events(letters) = &delivery.batch else { continue };
                let mut batches = BTreeMap::<(&str, &str, u32), EventsBuilder>::new();
                for letter in letters.iter() {
                    let incarnation = letter.header(dead::INCARNATION).and_then(|number| number.parse().ok());
                    let topic =
                        report.topics.iter().find(|topic| Some(topic.incarnation) == incarnation && !topic.removed);
                    let topic = topic.map(|topic| topic.name.as_str());
                    let (Some(target), Some(topic)) = (letter.header(dead::FOR), topic) else {
                        left += 1;
                        continue;
                    };
                    let partition = letter.header(dead::PARTITION).and_then(|number| number.parse().ok()).unwrap_or(0);
                    let headers = letter.own_headers().filter(|(name, _)| !name.starts_with(dead::PREFIX));
                    batches.entry((target, topic, partition)).or_default().push_full(
                        letter.body,
                        letter.time,
                        letter.key,
                        headers,
                    );
                    sent += 1;
                }
                for ((target, topic, partition), mut events) in batches {
                    let shared = Shared { only_for: Some(target.to_owned()), ..(**letters.shared()).clone() };
                    txn.write(topic, partition, &Batch::Events(events.finish(Arc::new(shared))))?;
                }
            }
            session.commit(txn)?;
        }
        self.store.flush()?;
        Ok(Reply::Resent { sent, left })
    }
}
