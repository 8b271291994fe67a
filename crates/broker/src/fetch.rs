//! Reading topics: by offset, and finding an offset by time.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use millrace_codecs::time::Zone;
use millrace_codecs::{items, ums};
use millrace_log::kafka::{self, Codec, Records};
use millrace_model::{Batch, EventsBuilder};
use millrace_topics::{Delivery, Fetched, PartitionKey, Place, Scanner, StoreError, Stored};

use crate::access::Access;
use crate::broker::{Broker, GLANCE};
use crate::code::Code;
use crate::connection::Client;
use crate::wire::{ByTopic, Reader, Writer};

/// Each holds a file open.
const SCANNERS_MAX: usize = 32;
/// Of one reply, whatever the client allows: its bytes, those of them that are in memory, and its batches.
const BYTES_MAX: usize = 32 << 20;
const COPIED_MAX: usize = 2 << 20;
const BATCHES_MAX: usize = 8192;
/// A smaller batch costs less to copy than to send by itself.
const SMALL_BATCH: usize = 2 << 10;
const WAIT_MAX: i32 = 60_000;

/// The partitions that a client has read lately, each where it has come to.
#[derive(Default)]
pub struct Scanners(HashMap<PartitionKey, Scanner>);

impl Scanners {
    fn with<T>(
        &mut self,
        (broker, access): (&Broker, &Access),
        (topic, partition): (&str, i32),
        read: impl FnOnce(&mut Scanner) -> Result<T, StoreError>,
    ) -> Result<T, Code> {
        let (shape, partition) = access.partition(broker, topic, partition)?;
        let scanner = self.0.remove(&(shape.incarnation, partition));
        let result =
            scanner.map_or_else(|| broker.context.folder.scanner(topic, partition), Ok).and_then(|mut scanner| {
                let result = read(&mut scanner)?;
                if self.0.len() >= SCANNERS_MAX {
                    self.0.clear();
                }
                self.0.insert(scanner.key(), scanner);
                Ok(result)
            });
        result.map_err(|error| match error {
            StoreError::Io(error) => {
                broker.complain("reads failed", &format!("topic `{topic}` cannot be read: {error}"));
                Code::KafkaStorageError
            }
            StoreError::Fenced | StoreError::Refused(_) => Code::UnknownTopicOrPartition,
        })
    }
}

/// A batch as a Kafka client knows it: with its shared headers spelt out, and a table's record as one UMS message.
fn spell(Delivery { batch, origin, .. }: &Delivery, zone: &Zone) -> io::Result<Vec<u8>> {
    let events = match batch {
        _ if batch.only_for().is_some() => return Ok(Vec::new()),
        Batch::Events(events) if events.shared().headers.is_empty() => events.clone(),
        Batch::Events(events) => {
            events.rebuild(|event, out| out.push_full(event.body, event.time, event.key, event.headers()))
        }
        _ => {
            let (mut message, mut record) = (Vec::new(), EventsBuilder::default());
            let Some(keyed) = ums::write_message(&mut message, (batch, *origin), zone, None) else {
                return Ok(Vec::new());
            };
            record.push_full(
                &message,
                time_of(batch).unwrap_or(keyed.time),
                Some(keyed.key.as_bytes()),
                [].into_iter(),
            );
            record.finish(Default::default())
        }
    };
    let (bytes, count) = (events.records().clone(), events.len() as u32);
    let records = Records { bytes, count, base_time: events.base_time(), max_time: events.max_time() };
    let (header, body) = kafka::encode(&records, Codec::None)?;
    Ok([&origin.offset.to_be_bytes(), &header[8..], &body].concat())
}

/// The time of a batch's first record. A table's record has that of its latest row, which is what a seek goes by.
fn time_of(batch: &Batch) -> Option<i64> {
    let mut times = items(batch).map(|item| item.time());
    if let Batch::Rows(_) = batch { times.max() } else { times.next() }
}

enum Piece {
    Stored(Stored),
    Copied(Vec<u8>),
}

#[derive(Clone, Copy)]
struct Asked {
    partition: i32,
    offset: i64,
    bytes: usize,
}

struct Found {
    key: PartitionKey,
    offsets: Range<u64>,
    pieces: Vec<Piece>,
    bytes: usize,
}

/// What a reply holds so far.
#[derive(Default)]
struct Load {
    limit: usize,
    bytes: usize,
    copied: usize,
    batches: usize,
    /// Some partition has more than was allowed in.
    has_left_some: bool,
}

impl Load {
    fn is_full(&self) -> bool {
        self.bytes > 0 && (self.bytes >= self.limit || self.copied >= COPIED_MAX || self.batches >= BATCHES_MAX)
    }

    /// `None` if the offset is out of range. A reply's first batch goes whatever its size, so that none can stall a client.
    fn gather(&mut self, scanner: &mut Scanner, asked: Asked, zone: &Zone) -> Result<Option<Found>, StoreError> {
        let mut found = Found { key: scanner.key(), offsets: scanner.offsets()?, pieces: Vec::new(), bytes: 0 };
        let is_held = |offset: &u64| (found.offsets.start..=found.offsets.end).contains(offset);
        let Some(mut offset) = u64::try_from(asked.offset).ok().filter(is_held) else { return Ok(None) };
        let mut last = 0;
        // A batch like the last must fit, so that few are read in vain.
        while offset < found.offsets.end && !self.is_full() && (last == 0 || found.bytes + last <= asked.bytes) {
            let (piece, next) = match scanner.fetch(offset)? {
                None => break,
                Some(Fetched::Read(delivery)) => (Piece::Copied(spell(&delivery, zone)?), delivery.next),
                Some(Fetched::Stored(stored)) if stored.len < SMALL_BATCH => {
                    (Piece::Copied(stored.file.read_at(stored.position, stored.len)?), stored.next)
                }
                Some(Fetched::Stored(stored @ Stored { next, .. })) => (Piece::Stored(stored), next),
            };
            let (len, copied) = match &piece {
                Piece::Stored(stored) => (stored.len, 0),
                Piece::Copied(bytes) => (bytes.len(), bytes.len()),
            };
            if self.bytes > 0 && (found.bytes + len > asked.bytes || self.bytes + len > self.limit) {
                break;
            }
            (self.bytes, self.copied, self.batches) = (self.bytes + len, self.copied + copied, self.batches + 1);
            (found.bytes, last, offset) = (found.bytes + len, len, next);
            found.pieces.push(piece);
        }
        self.has_left_some |= found.bytes > 0 && offset < found.offsets.end;
        Ok(Some(found))
    }
}

fn size(bytes: i32) -> usize {
    (bytes.max(0) as usize).min(BYTES_MAX)
}

pub fn fetch(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let (_, wait, least, most, _) = (request.i32()?, request.i32()?, request.i32()?, request.i32()?, request.i8()?);
    let session = request.since(7, |request| Ok((request.i32()?, request.i32()?)))?;
    let asked = request.topics(|each| {
        let (partition, _, offset) = (each.i32()?, each.since(9, Reader::i32)?, each.i64()?);
        each.since(5, Reader::i64)?;
        Ok(Asked { partition, offset, bytes: size(each.i32()?) })
    })?;
    // No session is ever granted, so every request is a full one.
    if session.is_some_and(|(id, _)| id != 0) {
        out.throttle(1).code(Code::FetchSessionIdNotFound).i32(0).i32(0);
        return Ok(());
    }
    let (broker, deadline) = (client.broker, Instant::now() + Duration::from_millis(wait.clamp(0, WAIT_MAX) as u64));
    let found = loop {
        let mut load = Load { limit: size(most), ..Load::default() };
        let mut gather = |topic: &str, asked: &Asked| {
            let read = |scanner: &mut Scanner| load.gather(scanner, *asked, &broker.settings.zone);
            let found = client.scanners.with((broker, &client.access), (topic, asked.partition), read);
            (asked.partition, found.and_then(|found| found.ok_or(Code::OffsetOutOfRange)))
        };
        let found: ByTopic<_> = asked
            .iter()
            .map(|(topic, all)| (topic.clone(), all.iter().map(|asked| gather(topic, asked)).collect()))
            .collect();
        let ends = found
            .iter()
            .flat_map(|(_, all)| all)
            .map(|(_, found)| found.as_ref().ok().map(|found| (found.key, found.offsets.end)));
        let is_due = load.bytes >= size(least)
            || load.has_left_some
            || load.is_full()
            || Instant::now() >= deadline
            || broker.is_stopping();
        match ends.collect::<Option<Vec<_>>>() {
            Some(ends) if !is_due => {
                broker.context.folder.wait_beyond(&ends, deadline.min(Instant::now() + GLANCE * 2))
            }
            _ => break found,
        }
    };
    out.throttle(1).since(7, |out| out.code(Code::None).i32(0)).topics(found, |out, _, (partition, found)| {
        let (start, end) =
            found.as_ref().map_or((-1, -1), |found| (found.offsets.start as i64, found.offsets.end as i64));
        out.i32(partition).code(Code::of(&found)).i64(end).i64(end).since(5, |out| out.i64(start));
        out.i32(0).since(11, |out| out.i32(-1)).i32(found.as_ref().map_or(0, |found| found.bytes as i32));
        for piece in found.into_iter().flat_map(|found| found.pieces) {
            match piece {
                Piece::Stored(stored) => out.stored.push((out.bytes.len(), stored)),
                Piece::Copied(bytes) => out.bytes.extend(bytes),
            }
        }
        out
    });
    Ok(())
}

pub fn list_offsets(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    const LATEST: i64 = -1;
    const EARLIEST: i64 = -2;
    request.i32()?;
    request.since(2, Reader::i8)?;
    let asked = request.topics(|each| Ok((each.i32()?, each.since(4, Reader::i32)?, each.i64()?)))?;
    out.throttle(2).topics(asked, |out, topic, (partition, _, time)| {
        let find = |scanner: &mut Scanner| {
            Ok(match time {
                LATEST => (-1, scanner.offsets()?.end as i64),
                EARLIEST => (-1, scanner.offsets()?.start as i64),
                time => scanner
                    .read(Place::Time(time))?
                    .map_or((-1, -1), |found| (time_of(&found.batch).unwrap_or(time), found.origin.offset as i64)),
            })
        };
        let found = match time {
            ..EARLIEST => Err(Code::UnsupportedVersion),
            _ => client.scanners.with((client.broker, &client.access), (topic, partition), find),
        };
        let (time, offset) = found.unwrap_or((-1, -1));
        out.i32(partition).code(Code::of(&found)).i64(time).i64(offset).since(4, |out| out.i32(-1))
    });
    Ok(())
}
