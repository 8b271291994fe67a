//! Dead letters: an event as it was, with headers that say who failed on it, why, and where it came from.

use std::sync::Arc;

use millrace_codecs::{Encoder, Room};
use millrace_model::{Batch, DEAD, Event, EventsBuilder, Malformed, Millis, Origin, Rows, Shared, UNKNOWN};
use millrace_topics::Packed;

pub(crate) const PREFIX: &str = "dead.";
pub(crate) const FOR: &str = "dead.for";
pub(crate) const INCARNATION: &str = "dead.incarnation";
pub(crate) const PARTITION: &str = "dead.partition";
pub(crate) const OFFSET: &str = "dead.offset";
/// Marks a letter that only says where its event is.
pub(crate) const WITHHELD: &str = "dead.withheld";

/// Collects the dead letters of one batch.
pub struct DeadLetters<'a> {
    stage: &'a str,
    topic: &'a str,
    origin: Origin,
    builder: EventsBuilder,
}

impl<'a> DeadLetters<'a> {
    pub fn new(stage: &'a str, topic: &'a str, origin: Origin) -> Self {
        Self { stage, topic, origin, builder: EventsBuilder::default() }
    }

    /// Whether a topic's events must not be set aside again, which could go on for ever. They are only counted.
    pub fn is_last_resort(topic: &str) -> bool {
        topic == DEAD || topic == UNKNOWN
    }

    /// Adds the event that lies `index` offsets after the origin. `target` is the table or sink, such as
    /// `table:requests`, that it goes back to if it is sent again.
    pub fn push(&mut self, event: &Event<'_>, index: usize, target: Option<&str>, reason: &str) {
        if Self::is_last_resort(self.topic) {
            return;
        }
        let (partition, offset) = (self.origin.partition.to_string(), (self.origin.offset + index as u64).to_string());
        let incarnation = self.origin.incarnation.to_string();
        let headers = [
            ("dead.stage", self.stage),
            ("dead.reason", reason),
            ("dead.topic", self.topic),
            (INCARNATION, &incarnation),
            (PARTITION, &partition),
            (OFFSET, &offset),
        ];
        let first = event.shared().origin.map(|Origin { incarnation, partition, offset, .. }| {
            format!("{incarnation}/{partition}/{}", offset.wrapping_add(index as u64))
        });
        let more =
            first.as_deref().map(|first| ("dead.origin", first)).into_iter().chain(target.map(|target| (FOR, target)));
        let headers = event.own_headers().chain(headers).chain(more);
        self.builder.push_full(event.body, event.time, event.key, headers);
    }

    /// A row is kept as JSON, for a person to read.
    pub fn push_row(&mut self, rows: &Rows, row: usize, reason: &str) {
        let (mut json, mut event) = (Vec::new(), EventsBuilder::default());
        Encoder::default().encode(&Batch::Rows(rows.slice(row, 1)), self.origin, Room::ALL, &mut json);
        event.push(json.trim_ascii_end(), rows.times()[row] / 1000);
        event.finish(Arc::default()).iter().for_each(|event| self.push(&event, 0, None, reason));
    }

    /// The same for a stage with masks: the letter says where the event or the row is, and holds nothing of it.
    pub fn push_reference(&mut self, time: Millis, index: usize, target: Option<&str>, reason: &str) {
        let mut empty = EventsBuilder::default();
        empty.push_full(b"", time, None, [(WITHHELD, "true")].into_iter());
        empty.finish(Arc::default()).iter().for_each(|event| self.push(&event, index, target, reason));
    }

    /// The batch for `_dead`, given what the failed events shared.
    pub fn finish(mut self, shared: &Shared) -> Result<Packed, Malformed> {
        Packed::new(&Batch::Events(self.builder.finish(Arc::new(Shared {
            only_for: None,
            origin: None,
            ..shared.clone()
        }))))
    }
}
