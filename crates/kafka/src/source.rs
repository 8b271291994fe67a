//! The `kafka` source. Its position is committed with the events, and to the group just afterwards.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_model::Batch;
use millrace_model::options::{Invalid, List, ShortOr, Start};
use millrace_net::kafka::Cluster;
use millrace_rules::Regex;
use millrace_runtime::stage::{Context, Failure, Poll, Source, SourcePlan, State};
use millrace_runtime::{Intake, SourceType};
use millrace_topics::RemoteFormat;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::decode::{Chunk, Content, Decoding, Facts};
use crate::feed::{Feed, Slots, Topics};
use crate::offsets::Group;
use crate::properties::{self, Side};
use crate::{RecordHeaders, Whether, bad_topic_name, is_topic_name};

/// A source is its feed's only reader.
const HOLDER: u64 = 0;
/// The group and the topics in which `start` has been applied.
const BEGUN: &[u8] = b"begun";
pub const GONE: &str = "deleted in Kafka before they were read";

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ValueFormat {
    /// The event's body.
    #[default]
    Text,
    /// `{"header":{...},"body":"..."}`.
    Json,
    /// Flume's Avro encoding of the headers and the body.
    Flume,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SourceOptions {
    /// The topics to read. One that does not exist yet is waited for.
    #[serde(alias = "topic")]
    topics: List<String>,
    /// Instead of `topics`: a regex that matches the whole name of each. New topics are found within seconds.
    pattern: Option<String>,
    /// Its consumer group, whose members share the partitions. Default: `millrace.` and the source's name.
    group: Option<String>,
    /// Where a group begins that has no offsets in a topic. A topic or partition that appears later is read whole.
    /// Default: `earliest`.
    start: Start,
    /// What a record holds. One that does not goes to `_dead`. Default: `text`.
    format: ValueFormat,
    /// The record's headers that become the event's: `all`, `none`, or a map from each to its name in Kafka. Default:
    /// `all`.
    record_headers: Option<RecordHeaders>,
}

pub struct KafkaSource {
    cluster: Cluster,
    topics: Topics,
    options: SourceOptions,
    facts: Facts,
}

impl SourceType for KafkaSource {
    const NAME: &str = "kafka";
    const ABOUT: &str = "Reads topics of Apache Kafka as a member of a consumer group.";
    type Options = (Cluster, SourceOptions, Facts);

    fn plan((mut cluster, options, facts): Self::Options, base: &Path) -> Result<Arc<dyn SourcePlan>, Invalid> {
        cluster.resolve(base);
        properties::check(&cluster, &[Side::Consumer])?;
        if let Some(name) = options.topics.iter().find(|name| !is_topic_name(name)) {
            return Err(Invalid::new(bad_topic_name(name)).within("topics"));
        } else if options.group.as_deref() == Some("") {
            return Err(Invalid::new("a group needs a name").within("group"));
        }
        let topics = match (&options.pattern, options.topics.is_empty()) {
            (None, false) => Topics::Listed(options.topics.to_vec()),
            (Some(pattern), true) => {
                Topics::Matching(Arc::new(Regex::whole(pattern).map_err(|invalid| invalid.within("pattern"))?))
            }
            _ => return Err(Invalid::new("give either `topics` or a `pattern`")),
        };
        Ok(Arc::new(Self { cluster, topics, options, facts }))
    }
}

impl SourcePlan for KafkaSource {
    fn open(&self, context: Context, state: State) -> Result<Box<dyn Source>, Failure> {
        // The default is kept, so that a source that is renamed stays in its group.
        let kept = state.get(&b"group"[..]).map(|name| String::from_utf8_lossy(name).into_owned());
        let default = kept.clone().unwrap_or_else(|| context.stage.replacen("source:", "millrace.", 1));
        let id = self.options.group.clone().unwrap_or(default.clone());
        let mut slots = Slots::default();
        slots.wakers.insert(HOLDER, context.waker.clone());
        for (key, value) in &state {
            if let Some((topic, partition)) = str::from_utf8(key)?.split_once('/') {
                slots.remember((topic.into(), partition.parse()?), serde_json::from_slice(value)?);
            }
        }
        let decoding = Decoding {
            format: match self.options.format {
                ValueFormat::Text => RemoteFormat::Text,
                ValueFormat::Json => RemoteFormat::Json,
                ValueFormat::Flume => RemoteFormat::Flume,
            },
            facts: self.facts.clone(),
            record_headers: self.options.record_headers.clone().unwrap_or(ShortOr::Short(Whether::All)),
            labels: context.labels.clone(),
        };
        // Once it has begun, what it has no offsets in is new, and has come while it was not looking.
        let subject = serde_json::to_vec(&(&id, &self.options.topics, &self.options.pattern))?;
        let has_begun = state.get(BEGUN) == Some(&subject);
        let start = if has_begun { Start::Earliest } else { self.options.start };
        let group = Group { cluster: self.cluster.clone(), id, start, former: None };
        let session =
            crate::client::consumer_config(&group.cluster, &group.id)?.get("session.timeout.ms").map(str::parse);
        let settled =
            Instant::now() + 2 * Duration::from_millis(session.transpose()?.unwrap_or(0)) + Duration::from_secs(5);
        let feed = Feed::start(group, self.topics.clone(), decoding, slots)?;
        Ok(Box::new(Reading {
            feed,
            context,
            settled,
            unsaved_group: kept.is_none().then_some(default),
            unsaved_subject: (!has_begun).then_some(subject),
        }))
    }

    fn reads_topic(&self, brokers: &[String], topic: &str) -> bool {
        let plain = |broker: &String| broker.to_lowercase().replace("localhost", "127.0.0.1");
        let is_same_cluster =
            self.cluster.addresses().iter().any(|own| brokers.iter().any(|other| plain(own) == plain(other)));
        is_same_cluster && self.topics.has(topic)
    }
}

struct Reading {
    feed: Feed,
    context: Context,
    /// Until then, the member that has the other partitions may be a dead one.
    settled: Instant,
    unsaved_group: Option<String>,
    unsaved_subject: Option<Vec<u8>>,
}

fn take_in(
    Chunk { topic, partition, first, next, content, .. }: Chunk,
    intake: &mut Intake<'_>,
) -> Result<(), Failure> {
    match content {
        Content::Batch(Batch::Events(events)) => intake.emit(events, partition)?,
        Content::Batch(_) => {}
        Content::Undecodable(events, why) => {
            for (event, offset) in events.iter().zip(first..) {
                let reason = format!("{why} (topic `{topic}`, partition {partition}, offset {offset})");
                intake.reject(event.body, true, events.shared().clone(), &reason)?;
            }
        }
        Content::Gone => {
            tracing::warn!(%topic, partition, from = first, to = next, "events are lost: {GONE}");
            intake.ledger().lose(next - first, GONE);
        }
    }
    Ok(())
}

impl Source for Reading {
    fn poll(&mut self, intake: &mut Intake<'_>) -> Result<Poll, Failure> {
        let (trouble, missing) = self.feed.with(|slots| (slots.trouble.clone(), slots.missing_topics.join("`, `")));
        trouble.map_or(Ok(()), Err)?;
        self.unsaved_group.take().into_iter().for_each(|group| intake.txn.put("group", group.into_bytes()));
        if let Some(subject) = self.unsaved_subject.take_if(|_| self.feed.with(|slots| slots.has_joined)) {
            intake.txn.put(BEGUN, subject);
        }
        let (monitor, mut has_taken) = (&self.context.monitor, false);
        while intake.has_room()
            && let Some(chunk) = self.feed.with(|slots| slots.take(HOLDER))
        {
            take_in(chunk, intake)?;
            has_taken = true;
        }
        for ((topic, partition), position) in self.feed.with(|slots| slots.positions_after(HOLDER, |_| true)) {
            intake.txn.put(format!("{topic}/{partition}"), serde_json::to_vec(&position)?);
        }
        let is_at_end = self.feed.with(|slots| {
            monitor.gauge("partitions", slots.assigned.len() as u64);
            monitor.gauge(
                "records to read",
                slots.assigned.values().map(|slot| slot.end.saturating_sub(slot.position.offset)).sum(),
            );
            let is_settled = slots.assigned.len() >= slots.partitions || Instant::now() >= self.settled;
            is_settled && slots.has_joined && slots.assigned.values().all(|slot| slot.position.offset >= slot.first_end)
        });
        let absence = format!("Kafka has no topic `{missing}`");
        match () {
            () if missing.is_empty() => monitor.clear("topics"),
            () if self.context.once => monitor.fault("topics", &absence),
            () => monitor.notice("topics", &absence),
        }
        Ok(match () {
            () if self.context.once && is_at_end => Poll::Finished,
            () if has_taken => Poll::More,
            () => Poll::Idle(Duration::from_secs(1)),
        })
    }

    fn committed(&mut self) {
        self.feed.with(|slots| slots.finish(HOLDER, |_| true));
    }

    /// What waits for room is given back if its partition is to go to another member.
    fn keeps_waiting(&mut self) -> bool {
        self.feed.with(|slots| {
            let is_wanted = slots.assigned.values().any(|slot| slot.is_leaving && slot.is_held());
            if is_wanted {
                slots.release(HOLDER);
            }
            !is_wanted
        })
    }
}
