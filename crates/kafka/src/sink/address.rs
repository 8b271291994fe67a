//! Each event's topic, partition, key and timestamp.

use std::sync::Arc;

use millrace_codecs::{Item, Template};
use millrace_model::Millis;
use millrace_runtime::Monitor;
use millrace_runtime::output::on_this_machine;
use millrace_runtime::stage::{Failure, SourcePlan};

use super::options::{RecordTime, SinkOptions};
use crate::outlet::{Draft, Outlet};
use crate::{bad_topic_name, is_topic_name};

/// Brokers refuse a record from further in the future.
const FUTURE_MAX: Millis = 3_000_000;

pub struct Addresser {
    options: SinkOptions,
    brokers: Vec<String>,
    sources: Vec<Arc<dyn SourcePlan>>,
    monitor: Monitor,
    topic: String,
    key: String,
    /// The last topic that was found good, with its partitions.
    known: (String, u32),
    /// The last header that named a topic, and whether that may be written.
    named: (String, bool),
}

pub fn no_topic(topic: &str) -> String {
    format!("Kafka has no topic `{topic}`, and does not create it")
}

pub fn no_partition(topic: &str, partition: u32, count: u32) -> String {
    format!("Kafka's topic `{topic}` has {count} partitions, and so no partition {partition}")
}

impl Addresser {
    pub fn new(
        mut options: SinkOptions,
        brokers: Vec<String>,
        sources: Vec<Arc<dyn SourcePlan>>,
        monitor: Monitor,
    ) -> Self {
        let zone = options.zone.clone().unwrap_or_default();
        let ready = |template: Template| on_this_machine(template.timed(zone.clone(), 1));
        (options.topic, options.key) = (ready(options.topic), options.key.map(ready));
        let (topic, key, known, named) = Default::default();
        Self { options, brokers, sources, monitor, topic, key, known, named }
    }

    fn may_write(&mut self, topic: &str) -> bool {
        if self.named.0 != topic {
            self.named =
                (topic.to_owned(), !self.sources.iter().any(|source| source.reads_topic(&self.brokers, topic)));
            if !self.named.1 {
                let message = "events name the topic that they were read from, and go to this sink's own instead";
                self.monitor.notice("loop", message);
            }
        }
        self.named.1
    }

    /// The inner error is about the event. A message that is not one item's has none, and goes by `now`.
    pub fn draft<'a>(
        &'a mut self,
        item: Option<&Item<'a>>,
        now: Millis,
        outlet: &mut Outlet,
    ) -> Result<Result<Draft<'a>, String>, Failure> {
        let field = |name: &Option<String>| item?.field(name.as_deref()?).filter(|value| !value.is_empty());
        let time = item.map_or(now, Item::time);
        let named = field(&self.options.topic_header).filter(|topic| self.may_write(topic));
        self.topic.clear();
        match (&named, item) {
            (Some(topic), _) => self.topic.push_str(topic),
            (None, None) => self.options.topic.render(&mut self.topic, now, |_, _| {}),
            (None, Some(item)) => {
                let time = self.options.topic.has_time().then(|| item.stamp()).flatten().unwrap_or(time);
                if let Err(name) =
                    self.options.topic.fill(&mut self.topic, (item, time), |out, value| out.push_str(value))
                {
                    return Ok(Err(format!("its topic needs the header `{name}`, which is missing or empty")));
                }
            }
        }
        let chosen = match field(&self.options.partition_header).map(|text| (text.trim().parse::<u32>(), text)) {
            Some((Err(_), text)) => return Ok(Err(format!("its partition, {text:?}, is not a number"))),
            Some((Ok(partition), _)) => Some(partition),
            None => None,
        };
        let (topic, partition) = (&self.topic, chosen.or(self.options.partition));
        if self.known.0 != *topic || partition >= Some(self.known.1) || topic.is_empty() {
            let is_events_choice = named.is_some() || self.options.topic.has_headers();
            let blame = |why: String, on_event: bool| if on_event { Ok(Err(why)) } else { Err(why.into()) };
            if !is_topic_name(topic) {
                return blame(bad_topic_name(topic), is_events_choice);
            } else if ["__consumer_offsets", "__transaction_state", "__share_group_state"].contains(&&**topic) {
                return blame(format!("topic `{topic}` is Kafka's own"), is_events_choice);
            } else if self.sources.iter().any(|source| source.reads_topic(&self.brokers, topic)) {
                return blame(
                    format!("it was read from topic `{topic}`, and would go round for ever"),
                    is_events_choice,
                );
            }
            match (outlet.partitions(topic, partition.unwrap_or(0).saturating_add(1))?, partition) {
                (None, _) => return blame(no_topic(topic), is_events_choice),
                (Some(count), Some(partition)) if partition >= count => {
                    return blame(no_partition(topic, partition, count), is_events_choice || chosen.is_some());
                }
                (Some(count), _) => self.known = (topic.clone(), count),
            }
        }
        self.key.clear();
        let key = match (&mut self.options.key, item) {
            (Some(key), Some(item)) => key
                .fill(&mut self.key, (item, time), |out, value| out.push_str(value))
                .ok()
                .map(|()| self.key.as_bytes()),
            (None, Some(Item::Event(event))) => event.key,
            _ => None,
        };
        let stamp = field(&self.options.timestamp_header).and_then(|text| text.trim().parse().ok());
        let time = stamp.or((self.options.record_time == RecordTime::Event).then_some(time));
        Ok(Ok(Draft { topic, partition, key, time: time.filter(|time| (1..now + FUTURE_MAX).contains(time)) }))
    }

    /// Reports the topic's absence now, and not with the first event.
    pub fn check(&self, outlet: &mut Outlet) -> Result<(), Failure> {
        let topic = self.options.topic.start();
        if self.options.topic.is_plain() && self.options.topic_header.is_none() {
            outlet.partitions(&topic, 1)?.ok_or_else(|| no_topic(&topic))?;
        }
        Ok(())
    }
}
