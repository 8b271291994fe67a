//! Records as batches.

use std::borrow::Cow;
use std::sync::Arc;

use millrace_codecs::json::JsonEvent;
use millrace_codecs::{flume, lossy};
use millrace_model::options::ShortOr;
use millrace_model::{BATCH_BYTES, Batch, EventBatch, EventsBuilder, Millis, Origin, Rows, Shared};
use millrace_runtime::Labels;
use millrace_runtime::Stamper;
use millrace_topics::{Clock, RemoteFormat, SystemClock};
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tag::{self, Common, Kind, Tag};
use crate::{RecordHeaders, Whether};

/// Headers that say where an event was in Kafka. One that the event brings itself is kept, but for its key's.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Facts {
    /// A header for the record's topic.
    pub topic_header: Option<String>,
    /// A header for its partition.
    pub partition_header: Option<String>,
    /// A header for its offset.
    pub offset_header: Option<String>,
    /// A header for its timestamp, in milliseconds.
    pub timestamp_header: Option<String>,
    /// A header for its key, if it has one.
    pub key_header: Option<String>,
}

#[derive(Clone)]
pub struct Decoding {
    pub format: RemoteFormat,
    pub facts: Facts,
    pub record_headers: RecordHeaders,
    pub labels: Labels,
}

#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "there is one for thousands of events")]
pub enum Content {
    Batch(Batch),
    /// Each record's value as it is, and what is wrong with them.
    Undecodable(EventBatch, &'static str),
    /// Kafka has deleted these offsets.
    Gone,
}

/// Records of one partition with no gap between their offsets.
#[derive(Debug, Clone)]
pub struct Chunk {
    pub topic: Arc<str>,
    pub partition: u32,
    pub first: u64,
    pub next: u64,
    pub bytes: usize,
    pub content: Content,
    /// As in [`Common`].
    pub had: Vec<String>,
}

struct Open {
    topic: Arc<str>,
    partition: u32,
    first: u64,
    fault: Option<&'static str>,
    /// The `native` format's shared part, and the number of the first record.
    tag: Option<(String, u64)>,
    kind: Kind,
    shared: Shared,
    had: Vec<String>,
}

/// Gathers records into chunks.
pub struct Decoder {
    how: Decoding,
    stamper: Stamper,
    open: Option<Open>,
    events: EventsBuilder,
}

type Header<'a> = (Cow<'a, str>, Cow<'a, str>);

impl Decoding {
    /// The body, after adding the headers that the value holds.
    fn open<'a>(&self, value: &'a [u8], headers: &mut Vec<Header<'a>>) -> Result<Cow<'a, [u8]>, &'static str> {
        match self.format {
            RemoteFormat::Native | RemoteFormat::Text => Ok(value.into()),
            RemoteFormat::Flume => {
                let mut own = Vec::new();
                let body = flume::read_avro(value, &mut own).ok_or("the record is not in Flume's Avro encoding")?;
                headers.extend(own.into_iter().map(|(name, value)| (name.into(), value.into())));
                Ok(body.into())
            }
            RemoteFormat::Json => {
                let event = serde_json::from_slice::<JsonEvent<'_>>(value).ok();
                let event = event.filter(|event| event.body.is_some() && value.trim_ascii_start().starts_with(b"{"));
                Ok(event.ok_or("the record is not a JSON object with a `body`")?.with(|body, own| {
                    headers.extend(own.iter().map(|(name, value)| (name.to_string().into(), value.to_string().into())));
                    body.to_vec().into()
                }))
            }
        }
    }
}

/// `None` if a name is not UTF-8, at which the client's library panics.
fn record_headers<'a>(message: &'a BorrowedMessage<'_>) -> Option<Vec<(&'a str, Cow<'a, str>)>> {
    let Some(headers) = message.headers() else { return Some(Vec::new()) };
    let all = (0..headers.count()).filter_map(|at| headers.try_get(at));
    let read = || all.map(|header| (header.key, lossy(header.value.unwrap_or_default()))).collect();
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(read)).ok()
}

impl Decoder {
    pub fn new(how: Decoding) -> Self {
        Self { stamper: how.labels.stamper(SystemClock.now()), how, open: None, events: EventsBuilder::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_none()
    }

    /// Returns the chunk before this record, if it does not belong in that.
    pub fn push(&mut self, message: &BorrowedMessage<'_>) -> Option<Chunk> {
        let (value, offset) = (message.payload().unwrap_or_default(), message.offset() as u64);
        let mut headers: Vec<Header<'_>> = Vec::new();
        let (body, fault) = match self.how.open(value, &mut headers) {
            Ok(body) => (body, None),
            Err(fault) => (value.into(), Some(fault)),
        };
        let stamp = headers.iter().find(|(name, _)| name == "timestamp").and_then(|(_, text)| text.parse().ok());
        let is_wanted = self.how.record_headers != ShortOr::Short(Whether::None);
        let (mut written, own) = (None, if is_wanted { record_headers(message) } else { Some(Vec::new()) });
        let fault = fault.or(own.is_none().then_some("the name of one of the record's headers is not UTF-8"));
        for (name, value) in own.into_iter().flatten() {
            match &self.how.record_headers {
                _ if name == tag::NAME && self.how.format == RemoteFormat::Native => written = Some(value),
                ShortOr::Short(Whether::All) => headers.push((name.into(), value)),
                ShortOr::Short(Whether::None) => {}
                ShortOr::Full(names) => {
                    let chosen = names.0.iter().filter(|(_, theirs)| theirs == name);
                    headers.extend(chosen.map(|(own, _)| (own.clone().into(), value.clone())));
                }
            }
        }
        let (tag, count) = (written.as_deref().and_then(Tag::parse), self.events.len() as u64);
        let goes_on = self.open.as_ref().is_some_and(|open| {
            let expected = open.tag.as_ref().map(|(common, first)| (&**common, first.wrapping_add(count)));
            (open.first + count, open.partition, open.fault) == (offset, message.partition() as u32, fault)
                && (open.kind, expected) == (Kind::Event, tag.as_ref().map(|tag| (tag.common, tag.index)))
                && *open.topic == *message.topic()
                && self.events.bytes() < BATCH_BYTES
        });
        let before = if goes_on { None } else { self.finish() };
        if !goes_on {
            self.begin(message, fault, tag.as_ref(), &headers);
        }
        if let Some(open) = self.open.as_ref().filter(|open| open.tag.is_some()) {
            let shared = open.shared.headers.iter().zip(&headers);
            let same = shared.take_while(|(shared, own)| (&*shared.0, &*shared.1) == (&*own.0, &*own.1)).count();
            headers.drain(..same);
        }

        let recorded = message.timestamp().to_millis();
        let time: Millis = tag.map_or_else(|| self.stamper.stamp(&body, stamp.or(recorded), &mut None), |tag| tag.time);
        let Facts { offset_header, timestamp_header, key_header, .. } = &self.how.facts;
        let mut headers: Vec<Header<'_>> = headers;
        for (name, number) in [(offset_header, offset as i64), (timestamp_header, recorded.unwrap_or(self.stamper.now))]
        {
            let name = name.as_deref().filter(|name| headers.iter().all(|(own, _)| own != name));
            headers.extend(name.map(|name| (name.into(), number.to_string().into())));
        }
        if let Some((name, key)) = key_header.as_deref().zip(message.key()) {
            headers.retain(|(own, _)| own != name);
            headers.push((name.into(), lossy(key)));
        }
        if headers.is_empty() && message.key().is_none() {
            self.events.push(&body, time);
        } else {
            self.events.push_full(&body, time, message.key(), headers.iter().map(|(name, value)| (&**name, &**value)));
        }
        before
    }

    fn begin(
        &mut self,
        message: &BorrowedMessage<'_>,
        fault: Option<&'static str>,
        tag: Option<&Tag<'_>>,
        own: &[Header<'_>],
    ) {
        self.stamper.now = SystemClock.now();
        let (topic, partition, first) = (message.topic(), message.partition() as u32, message.offset() as u64);
        let common: Common = tag.and_then(|tag| serde_json::from_str(tag.common).ok()).unwrap_or_default();
        let mut shared = self.how.labels.shared.clone();
        own.iter().take(common.shared).for_each(|(name, value)| shared.set_header(name, &**value));
        if let Some(tag) = tag {
            (shared.zone, shared.only_for) = (common.zone, common.only_for);
            shared.origin =
                common.origin.map(|origin| Origin { offset: origin.offset.wrapping_add(tag.index), ..origin });
        }
        let Facts { topic_header, partition_header, .. } = &self.how.facts;
        for (name, value) in [(topic_header, topic), (partition_header, &partition.to_string())] {
            name.iter().for_each(|name| shared.set_header(name, value));
        }
        let tag = tag.map(|tag| (tag.common.to_owned(), tag.index));
        self.open = Some(Open {
            topic: topic.into(),
            partition,
            first,
            fault,
            tag,
            kind: common.kind,
            shared,
            had: common.had,
        });
    }

    pub fn finish(&mut self) -> Option<Chunk> {
        let Open { topic, partition, first, fault, kind, shared, had, .. } = self.open.take()?;
        let events = self.events.finish(Arc::new(shared));
        let (next, bytes) = (first + events.len() as u64, events.records().len() + size_of::<Chunk>());
        let batch = match kind {
            Kind::Event => Some(Batch::Events(events.clone())),
            Kind::Rows => Rows::from_record(&events).ok().map(Batch::Rows),
            Kind::Control => {
                events.iter().find_map(|event| serde_json::from_slice(event.body).ok()).map(Batch::Control)
            }
        };
        let content = match (batch, fault) {
            (Some(batch), None) => Content::Batch(batch),
            (_, fault) => {
                Content::Undecodable(events, fault.unwrap_or("the record is not what its header `millrace` says"))
            }
        };
        Some(Chunk { topic, partition, first, next, bytes, content, had })
    }
}
