//! Batches as the records of a topic in Kafka.

use std::fmt::Write as _;

use millrace_codecs::{flume, json};
use millrace_model::{Batch, Event, EventsBuilder};
use millrace_runtime::output::as_events;
use millrace_runtime::stage::Failure;
use millrace_topics::{RemoteFormat, Write};

use super::topic::Remote;
use crate::outlet::{Draft, Outlet};
use crate::sink::{no_partition, no_topic};
use crate::tag::{self, Common, Kind, Tag, as_records};

/// Gathers what Kafka refuses, as dead letters.
pub struct Refused<'a> {
    pub stage: &'a str,
    pub letters: EventsBuilder,
}

impl Refused<'_> {
    fn push(&mut self, event: &Event<'_>, reason: &str) {
        let headers = event.headers().chain([("dead.stage", self.stage), ("dead.reason", reason)]);
        self.letters.push_full(event.body, event.time, event.key, headers);
    }
}

impl Remote {
    /// Sends batches, and waits until each record is acknowledged or refused.
    pub fn send<'w>(
        &self,
        outlet: &mut Outlet,
        writes: impl Iterator<Item = &'w Write>,
        refused: &mut Refused<'_>,
    ) -> Result<(), Failure> {
        let (options, topic) = (&self.config.remote, &*self.name);
        let wanted = options.partition.unwrap_or(0).saturating_add(1).max(self.bounds.lock().len() as u32);
        let count = outlet.partitions(topic, wanted)?.ok_or_else(|| no_topic(topic))?;
        if let Some(partition) = options.partition.filter(|partition| *partition >= count) {
            return Err(no_partition(topic, partition, count).into());
        }
        let mut unsent =
            writes.map(|write| Ok((write.batch.unpack()?, write.route))).collect::<Result<Vec<_>, Failure>>()?;
        while !unsent.is_empty() {
            unsent = self.send_some(outlet, (unsent, count), refused)?;
        }
        Ok(())
    }

    /// Stops at a table's record that is refused, and returns its halves with all that follows it.
    fn send_some(
        &self,
        outlet: &mut Outlet,
        (unsent, count): (Vec<(Batch, u32)>, u32),
        refused: &mut Refused<'_>,
    ) -> Result<Vec<(Batch, u32)>, Failure> {
        let (options, topic, before) = (&self.config.remote, &*self.name, outlet.records.list.len());
        let (mut batches, mut added, mut value, mut written) = (Vec::new(), Vec::new(), Vec::new(), String::new());
        for (batch, route) in unsent {
            let (kind, events) = as_records(&batch)?;
            if kind != Kind::Event && options.format != RemoteFormat::Native {
                continue;
            }
            let shared = events.shared();
            let common = serde_json::to_string(&Common::of(kind, shared))?;
            for (index, event) in events.iter().enumerate() {
                let chosen = options.partition_header.as_deref().and_then(|name| event.header(name));
                let number = chosen.and_then(|text| text.trim().parse().ok().filter(|partition| *partition < count));
                if let (Some(text), None) = (chosen, number) {
                    refused.push(&event, &format!("Kafka's topic `{topic}` has no partition {text:?}"));
                    continue;
                }
                let key = event.header("key").map(str::as_bytes).or(event.key);
                let partition = number.or(options.partition).or(key.is_none().then_some(route % count));
                let draft = Draft { topic, partition, key, time: None };
                value.clear();
                match options.format {
                    RemoteFormat::Native => {
                        written.clear();
                        write!(written, "{}", Tag { index: index as u64, time: event.time, common: &common })?;
                        let shared = shared.headers.iter().map(|(name, value)| (&**name, &**value));
                        let headers = shared.chain(event.own_headers()).chain([(tag::NAME, &*written)]);
                        outlet.records.add(draft, headers, event.body);
                    }
                    RemoteFormat::Text => outlet.records.add(draft, [].into_iter(), event.body),
                    format => {
                        if format == RemoteFormat::Json {
                            json::write_event(&mut value, &event);
                        } else {
                            flume::write_avro(&mut value, &event);
                        }
                        outlet.records.add(draft, [].into_iter(), &value);
                    }
                }
                added.push((batches.len(), index));
            }
            batches.push((batch, route));
        }
        while let Some((record, why)) = outlet.send()? {
            let (at, index) = *record.checked_sub(before).and_then(|record| added.get(record)).ok_or(&*why)?;
            let (batch, route) = &mut batches[at];
            if let (Batch::Rows(_), len @ 2..) = (&batch, batch.items()) {
                let front = (batch.split_front(len / 2), *route);
                outlet.records.list.truncate(record + 1);
                return Ok([front].into_iter().chain(batches.drain(at..)).collect());
            }
            as_events(batch).iter().nth(index).iter().for_each(|event| refused.push(event, &why));
        }
        Ok(Vec::new())
    }

    /// Notes how far the outlet has written, once that is committed.
    pub fn grew(&self, outlet: &mut Outlet) {
        let mut bounds = self.bounds.lock();
        for (partition, end) in std::mem::take(&mut outlet.ends) {
            bounds.get_mut(partition as usize).into_iter().for_each(|known| known.end = end.max(known.end));
        }
    }
}
