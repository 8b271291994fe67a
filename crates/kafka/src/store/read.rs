//! Reading a topic in Kafka: for a stage, and for a person.

use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_log::Mark;
use millrace_model::{Batch, DEAD, Origin};
use millrace_runtime::DeadLetters;
use millrace_runtime::stage::Failure;
use millrace_topics::{Claim, Cursor, Delivery, Gap, Lease, Place, StoreError, Txn, Verified};
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;

use super::failed;
use super::topic::{Remote, explain};
use crate::client::{self, PATIENCE};
use crate::decode::{Chunk, Content, Decoder};
use crate::feed::Feed;
use crate::offsets;
use crate::source::GONE;

/// It reads whichever partitions Kafka has assigned to this process.
pub struct RemoteCursor {
    pub remote: Arc<Remote>,
    pub feed: Arc<Feed>,
    pub claim: Claim,
    pub stage: String,
    pub group: String,
    pub topic: String,
}

impl Cursor for RemoteCursor {
    fn next(&mut self, txn: &mut Txn) -> Result<Option<(Delivery, Lease)>, StoreError> {
        loop {
            let chunk = self.feed.with(|slots| match &slots.trouble {
                Some(trouble) => Err(failed(trouble.clone().into())),
                None if slots.is_closing || !slots.wakers.contains_key(&self.claim.0) => Err(StoreError::Fenced),
                None => Ok(slots.take(self.claim.0)),
            });
            let Some(Chunk { partition, first, next, bytes, content, .. }) = chunk? else { return Ok(None) };
            let incarnation = self.remote.incarnation;
            let origin = Origin { incarnation, partition, offset: first, row: 0 };
            let lease = |items: u64, lost| {
                let (from, to) = (Mark { offset: first, items: 0 }, Mark { offset: next, items });
                Lease { group: self.group.clone(), incarnation, partition, from, to, lost }
            };
            match content {
                Content::Batch(batch) => {
                    let lease = lease(batch.items() as u64, None);
                    return Ok(Some((Delivery { batch, origin, next, bytes }, lease)));
                }
                Content::Undecodable(events, why) => {
                    let mut letters = DeadLetters::new(&self.stage, &self.topic, origin);
                    events.iter().enumerate().for_each(|(index, event)| letters.push(&event, index, None, why));
                    txn.write_packed(DEAD, 0, letters.finish(events.shared()).map_err(|error| failed(error.into()))?);
                    txn.ledger.dead += next - first;
                    txn.consume(lease(next - first, None));
                }
                Content::Gone => {
                    tracing::warn!(
                        stage = self.stage,
                        topic = self.topic,
                        from = first,
                        to = next,
                        "events are lost: {GONE}"
                    );
                    txn.consume(lease(next - first, Some(GONE)));
                }
            }
        }
    }
}

impl Remote {
    /// A partition's first offset and its end, as they are now.
    fn range(&self, partition: u32) -> Result<(u64, u64), Failure> {
        self.ready()?;
        let (observer, count) = (self.nobody().observer()?, self.bounds.lock().len() as u32);
        let all =
            offsets::bounds(&observer, &self.name, count).map_err(|error| explain(&observer, &self.name, &error))?;
        let missing = || StoreError::Refused(format!("topic `{}` has no partition {partition}", self.name));
        Ok(all.get(partition as usize).map(|stand| (stand.start, stand.end)).ok_or_else(missing)?)
    }

    /// Hands each chunk from an offset on to `each`, until that returns false. It moves no group.
    pub fn scan(&self, partition: u32, from: u64, mut each: impl FnMut(Chunk) -> bool) -> Result<(), Failure> {
        let (start, end) = self.range(partition)?;
        if from.max(start) >= end {
            return Ok(());
        }
        let mut config = client::consumer_config(&self.cluster, &self.nobody().group.id)?;
        let consumer = client::observer(config.set("enable.partition.eof", "true"))?;
        consumer.assign(&offsets::list([(&*self.name, partition, Offset::Offset(from.max(start) as i64))])?)?;
        let (mut decoder, mut heard) = (Decoder::new(self.decoding()), Instant::now());
        loop {
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => {
                    heard = Instant::now();
                    if decoder.push(&message).is_some_and(|chunk| chunk.next > end || !each(chunk)) {
                        return Ok(());
                    }
                }
                Some(Err(KafkaError::PartitionEOF(_))) => break,
                Some(Err(error)) => return Err(explain(&consumer, &self.name, &error)),
                None if heard.elapsed() > 4 * PATIENCE => {
                    return Err(explain(&consumer, &self.name, &KafkaError::NoMessageReceived));
                }
                None => {}
            }
        }
        decoder.finish().map(each);
        Ok(())
    }

    /// Kafka indexes the time of writing, so an event's time is searched for from the start.
    pub fn resolve(&self, partition: u32, place: Place) -> Result<u64, Failure> {
        let (start, mut found) = self.range(partition)?;
        let time = match place {
            Place::Earliest => return Ok(start),
            Place::Latest => return Ok(found),
            Place::Offset(offset) => return Ok(offset.clamp(start, found)),
            Place::Time(time) => time,
        };
        self.scan(partition, start, |chunk| {
            let Content::Batch(batch) = &chunk.content else { return true };
            let Some(index) = millrace_codecs::items(batch).position(|item| item.time() >= time) else { return true };
            found = chunk.first + if let Batch::Events(_) = batch { index as u64 } else { 0 };
            false
        })?;
        Ok(found)
    }

    pub fn verify(&self) -> Result<Verified, Failure> {
        self.ready()?;
        let (mut verified, partitions) = (Verified::default(), self.bounds.lock().len() as u32);
        for partition in 0..partitions {
            let count = |chunk: Chunk| {
                if let Content::Batch(batch) = chunk.content {
                    (verified.batches, verified.items) = (verified.batches + 1, verified.items + batch.items() as u64);
                } else {
                    verified.gaps.push(Gap {
                        partition,
                        from: chunk.first,
                        to: chunk.next,
                        items: chunk.next - chunk.first,
                    });
                }
                verified.gaps.len() < 1000
            };
            self.scan(partition, 0, count)?;
        }
        Ok(verified)
    }

    /// A record that cannot be decoded is shown as it is.
    pub fn browse(&self, partition: u32, from: Place, mut room: usize) -> Result<Vec<Delivery>, Failure> {
        let mut deliveries = Vec::new();
        self.scan(partition, self.resolve(partition, from)?, |Chunk { first, next, bytes, content, .. }| {
            let origin = Origin { incarnation: self.incarnation, partition, offset: first, row: 0 };
            let batch = match content {
                Content::Batch(batch) => batch,
                Content::Undecodable(events, _) => Batch::Events(events),
                Content::Gone => return true,
            };
            deliveries.push(Delivery { batch, origin, next, bytes });
            room = room.saturating_sub(bytes);
            room > 0
        })?;
        Ok(deliveries)
    }
}
