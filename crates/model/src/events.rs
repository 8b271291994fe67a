//! Raw events. A batch in memory is already the records section of a Kafka v2 batch, so storing it copies
//! nothing, and reading it back only walks the lengths.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Millis, Origin, varint};

/// Bytes that do not hold what their format says.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

/// What all events of a batch have in common, held once.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shared {
    /// An event's own header of the same name wins.
    pub headers: Vec<(String, String)>,
    /// The zone that the source was told its local times are in.
    pub zone: Option<String>,
    /// Set on a resent dead letter: the one table or sink that may take it.
    pub only_for: Option<String>,
    /// Where the first event was first stored, if another Millrace sent the batch. Stored after the other fields.
    #[serde(skip)]
    pub origin: Option<Origin>,
}

impl Shared {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn set_header(&mut self, name: &str, value: impl Into<String>) {
        match self.headers.iter_mut().find(|(key, _)| key == name) {
            Some((_, old)) => *old = value.into(),
            None => self.headers.push((name.to_owned(), value.into())),
        }
    }
}

/// One event, borrowed from its batch.
#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    pub body: &'a [u8],
    pub time: Millis,
    pub key: Option<&'a [u8]>,
    /// The header count and the headers, as Kafka encodes them.
    own: &'a [u8],
    shared: &'a Shared,
}

impl<'a> Event<'a> {
    pub fn shared(&self) -> &'a Shared {
        self.shared
    }

    /// The headers that this event does not share with its batch.
    #[inline]
    pub fn own_headers(&self) -> Headers<'a> {
        Headers(self.own.get(self.own.iter().position(|byte| *byte < 0x80).map_or(0, |at| at + 1)..).unwrap_or(&[]))
    }

    #[inline]
    pub fn has_own_headers(&self) -> bool {
        self.own.len() > 1
    }

    pub fn header(&self, name: &str) -> Option<&'a str> {
        let (mut rest, mut found) = (self.own_headers().0, None);
        while let Some((key, value)) = varint::take_bytes(&mut rest).zip(varint::take_bytes(&mut rest)) {
            if key == Some(name.as_bytes()) {
                found = Some(value);
            }
        }
        found.map(text).or_else(|| self.shared.header(name))
    }

    /// The shared headers that the event does not override, and then its own.
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a str)> + Clone + use<'a> {
        let own = self.own_headers();
        let shared = self.shared.headers.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        shared.filter(move |(key, _)| !own.into_iter().any(|(name, _)| name == *key)).chain(own)
    }
}

/// Only a foreign producer can write a header that is not text; the stored bytes stay as they are.
#[inline]
fn text(bytes: Option<&[u8]>) -> &str {
    str::from_utf8(bytes.unwrap_or_default()).unwrap_or("\u{fffd}")
}

/// An event's own headers, in order.
#[derive(Debug, Clone, Copy)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a str, &'a str);

    fn next(&mut self) -> Option<Self::Item> {
        Some((text(varint::take_bytes(&mut self.0)?), text(varint::take_bytes(&mut self.0)?)))
    }
}

/// Events that share one buffer.
#[derive(Debug, Clone)]
pub struct EventBatch {
    records: Bytes,
    count: u32,
    base_time: Millis,
    max_time: Millis,
    shared: Arc<Shared>,
}

impl EventBatch {
    /// Wraps records that a builder wrote, and that a checksum has protected since.
    pub fn from_records(records: Bytes, count: u32, base_time: Millis, max_time: Millis, shared: Arc<Shared>) -> Self {
        Self { records, count, base_time, max_time, shared }
    }

    /// One record whose value is `buffer[headroom..]`. Its prefix goes into the headroom, which saves a copy.
    pub(crate) fn around(mut buffer: Vec<u8>, headroom: usize, time: Millis) -> Option<Self> {
        let (head, head_len) = short_head(0, 0, buffer.len() - headroom)?;
        buffer[headroom - head_len..headroom].copy_from_slice(&head[..head_len]);
        buffer.push(0);
        Some(Self::from_records(Bytes::from(buffer).slice(headroom - head_len..), 1, time, time, Arc::default()))
    }

    pub fn len(&self) -> usize {
        self.count as usize
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn records(&self) -> &Bytes {
        &self.records
    }

    pub fn base_time(&self) -> Millis {
        self.base_time
    }

    pub fn max_time(&self) -> Millis {
        self.max_time
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub fn shared_mut(&mut self) -> &mut Shared {
        Arc::make_mut(&mut self.shared)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Event<'_>> {
        Events { rest: &self.records, batch: self }
    }

    /// The batch without its first `count` events.
    pub fn skip(&self, count: usize) -> Self {
        let mut rest = self.clone();
        rest.split_front(count);
        if count > 0 { rest.retain(|_| true) } else { rest }
    }

    /// Takes up to `count` events off the front, and copies nothing. What is left is for reading, not for storing,
    /// since its records are no longer numbered from 0.
    pub fn split_front(&mut self, count: usize) -> Self {
        let count = count.min(self.len());
        let mut rest = if count == self.len() { &[][..] } else { &self.records[..] };
        (0..count).map_while(|_| varint::take_bytes(&mut rest)).for_each(drop);
        let records = self.records.split_to(self.records.len() - rest.len());
        let front = Self { records, count: count as u32, shared: self.shared.clone(), ..*self };
        self.count -= front.count;
        if let Some(origin) = self.shared.origin {
            self.shared_mut().origin = Some(Origin { offset: origin.offset.wrapping_add(count as u64), ..origin });
        }
        front
    }

    /// The events that `keep` accepts.
    pub fn retain(&self, mut keep: impl FnMut(&Event<'_>) -> bool) -> Self {
        self.rebuild(|event, out| {
            if keep(event) {
                out.push_event(event);
            }
        })
    }

    /// A batch with the same shared headers, of what `each` pushes for each event.
    pub fn rebuild(&self, mut each: impl FnMut(&Event<'_>, &mut EventsBuilder)) -> Self {
        let (mut builder, mut one_for_one) = (EventsBuilder::with_capacity(self.records.len()), true);
        for (event, index) in self.iter().zip(1..) {
            each(&event, &mut builder);
            one_for_one &= builder.count == index;
        }
        let mut batch = builder.finish(self.shared.clone());
        // An origin counts events from the first.
        if !one_for_one && batch.shared.origin.is_some() {
            batch.shared_mut().origin = None;
        }
        batch
    }
}

/// Everything before the value of a record with no key and no headers, and its length, if it fits in 16 bytes. It is
/// put together in a register, since loading bytes that were just stored one by one stalls the processor.
#[inline(always)]
fn short_head(time_delta: i64, index: i64, body_len: usize) -> Option<([u8; 16], usize)> {
    (time_delta.unsigned_abs() < 1 << 48 && body_len < 1 << 32).then_some(())?;
    let ((time, time_len), (index, index_len)) = (varint::pack(time_delta), varint::pack(index));
    let (value, value_len) = varint::pack(body_len as i64);
    let (size, size_len) = varint::pack(i64::from(3 + time_len + index_len + value_len) + body_len as i64);
    let len = size_len + 2 + time_len + index_len + value_len;
    (len <= 16).then_some(())?;
    // From the back: the value's length, a null key, the offset, the time, no attributes, and the size.
    let head = u128::from(value << 8 | 1) << (8 * index_len) | u128::from(index);
    let head = (head << (8 * time_len) | u128::from(time)) << (8 * size_len + 8) | u128::from(size);
    Some((head.to_le_bytes(), len as usize))
}

/// Walks a batch's records. It stops early at bytes that are no record.
struct Events<'a> {
    rest: &'a [u8],
    batch: &'a EventBatch,
}

impl<'a> Iterator for Events<'a> {
    type Item = Event<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Event<'a>> {
        let mut record = varint::take_bytes(&mut self.rest)??.get(1..)?;
        let time = self.batch.base_time.wrapping_add(varint::take(&mut record)?);
        varint::take(&mut record)?;
        let key = varint::take_bytes(&mut record)?;
        let body = varint::take_bytes(&mut record)?.unwrap_or_default();
        Some(Event { body, time, key, own: record, shared: &self.batch.shared })
    }
}

/// Fills an [`EventBatch`].
#[derive(Debug, Default)]
pub struct EventsBuilder {
    records: Vec<u8>,
    count: u32,
    base_time: Millis,
    max_time: Millis,
}

impl EventsBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { records: Vec::with_capacity(bytes), ..Self::default() }
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.records.reserve(bytes);
    }

    pub fn len(&self) -> usize {
        self.count as usize
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn bytes(&self) -> usize {
        self.records.len()
    }

    /// Counts a new record, and returns its time and offset relative to the batch.
    #[inline]
    fn advance(&mut self, time: Millis) -> (i64, i64) {
        if self.count == 0 {
            (self.base_time, self.max_time) = (time, time);
        }
        self.max_time = self.max_time.max(time);
        self.count += 1;
        (time.wrapping_sub(self.base_time), i64::from(self.count - 1))
    }

    #[inline(always)]
    pub fn push(&mut self, body: &[u8], time: Millis) {
        let time_delta = if self.count == 0 { 0 } else { time.wrapping_sub(self.base_time) };
        let Some((head, head_len)) = short_head(time_delta, self.count.into(), body.len()) else {
            return self.push_full(body, time, None, [].into_iter());
        };
        self.advance(time);
        // Copying a fixed length and cutting it back is cheaper than a copy of variable length.
        let start = self.records.len();
        self.records.extend_from_slice(&head);
        self.records.truncate(start + head_len);
        self.records.extend_from_slice(body);
        self.records.push(0);
    }

    /// Adds an event that has a key, or headers of its own.
    pub fn push_full<'h>(
        &mut self,
        body: &[u8],
        time: Millis,
        key: Option<&[u8]>,
        headers: impl Iterator<Item = (&'h str, &'h str)> + Clone,
    ) {
        let (time_delta, index) = self.advance(time);
        let sized = |bytes: &[u8]| varint::len(bytes.len() as i64) + bytes.len();
        let count = headers.clone().count() as i64;
        let size = 1
            + varint::len(time_delta)
            + varint::len(index)
            + key.map_or(1, sized)
            + sized(body)
            + varint::len(count)
            + headers.clone().map(|(name, value)| sized(name.as_bytes()) + sized(value.as_bytes())).sum::<usize>();
        let (out, put) = (&mut self.records, varint::push_bytes);
        varint::push(out, size as i64);
        out.push(0);
        varint::push(out, time_delta);
        varint::push(out, index);
        match key {
            Some(key) => put(out, key),
            None => varint::push(out, -1),
        }
        put(out, body);
        varint::push(out, count);
        for (name, value) in headers {
            put(out, name.as_bytes());
            put(out, value.as_bytes());
        }
    }

    /// Copies an event with its key and its own headers.
    pub fn push_event(&mut self, event: &Event<'_>) {
        if event.key.is_none() && !event.has_own_headers() {
            self.push(event.body, event.time);
        } else {
            self.push_full(event.body, event.time, event.key, event.own_headers());
        }
    }

    /// Takes what was pushed, and leaves the builder empty.
    pub fn finish(&mut self, shared: Arc<Shared>) -> EventBatch {
        let Self { mut records, count, base_time, max_time } = std::mem::take(self);
        // Memory limits count lengths, so a batch must not hide much spare capacity.
        if records.capacity() > records.len() + records.len() / 4 {
            records.shrink_to_fit();
        }
        EventBatch { records: records.into(), count, base_time, max_time, shared }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_come_back_as_they_were_pushed() {
        let mut rng = fastrand::Rng::with_seed(1);
        let events: Vec<_> =
            (0..500).map(|_| (vec![rng.u8(..); rng.usize(..300)], rng.i64(..) >> rng.u8(..64), rng.bool())).collect();
        let mut builder = EventsBuilder::default();
        for (body, time, full) in &events {
            match full {
                true => builder.push_full(body, *time, Some(b"k"), [("host", "own"), ("é", "")].into_iter()),
                false => builder.push(body, *time),
            }
        }
        let mut shared = Shared::default();
        shared.set_header("host", "shared");
        let batch = builder.finish(Arc::new(shared)).skip(7);
        assert_eq!((batch.len(), batch.iter().count()), (493, 493));
        for (event, (body, time, full)) in batch.iter().zip(&events[7..]) {
            assert_eq!((event.body, event.time, event.key.is_some()), (&body[..], *time, *full));
            let expected = if *full { vec![("host", "own"), ("é", "")] } else { vec![("host", "shared")] };
            assert_eq!(event.headers().collect::<Vec<_>>(), expected);
            assert_eq!(event.header("host"), Some(expected[0].1));
        }
    }

    #[test]
    fn a_record_has_kafkas_layout() {
        let mut builder = EventsBuilder::default();
        builder.push(b"hi", 1000);
        builder.push(b"", 999);
        let batch = builder.finish(Arc::default());
        assert_eq!(&batch.records()[..], [16, 0, 0, 0, 1, 4, b'h', b'i', 0, 12, 0, 1, 2, 1, 0, 0]);
    }

    #[test]
    fn arbitrary_bytes_end_the_walk_without_a_panic() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let bytes: Vec<u8> = (0..rng.usize(..40)).map(|_| rng.u8(..) >> rng.u8(..8)).collect();
            let batch = EventBatch::from_records(bytes.into(), 1, i64::MAX, 0, Arc::default());
            assert!(batch.iter().map(|event| event.headers().count()).sum::<usize>() < 40);
        }
    }
}
