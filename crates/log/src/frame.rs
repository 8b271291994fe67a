//! A frame is a header, what its batch shares, and one Kafka record batch.

use std::io;

use bytes::Bytes;

use crate::kafka::{self, Codec, Records};
use crate::wire::{crc, seal, unseal};

pub const MAGIC: &[u8; 4] = b"MRF1";
pub const HEADER_LEN: usize = 68;

/// A place in a partition.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    /// Counts records.
    pub offset: u64,
    /// Counts what the ledger counts: events, or the rows within records.
    pub items: u64,
}

/// A batch that is ready to append. Making one is the costly part, and happens outside the committer.
#[derive(Debug, Clone)]
pub struct Payload {
    pub records: Records,
    pub items: u32,
    /// What the batch shares. The log does not look inside.
    pub meta: Bytes,
    kafka_header: Vec<u8>,
    pub(crate) body: Bytes,
}

impl Payload {
    pub fn new(records: Records, items: u32, meta: Bytes, codec: Codec) -> io::Result<Self> {
        let (kafka_header, body) = kafka::encode(&records, codec)?;
        Ok(Self { records, items, meta, kafka_header, body })
    }

    /// A producer's batch as it came, with the records that [`kafka::open`] found in it.
    pub fn verbatim(batch: &Bytes, records: Records, meta: Bytes) -> Self {
        let (kafka_header, body) = kafka::adopt(batch, &records);
        Self { items: records.count, records, meta, kafka_header, body }
    }

    /// The bytes that it takes in a segment.
    pub fn size(&self) -> u64 {
        (HEADER_LEN + self.meta.len() + kafka::HEADER_LEN + self.body.len()) as u64
    }

    pub fn frame(&self, at: Mark, append_time: i64) -> Frame {
        Frame { at, append_time, records: self.records.clone(), items: self.items, meta: self.meta.clone() }
    }

    pub(crate) fn header(&self, at: Mark, commit: u64, append_time: i64) -> Header {
        Header {
            meta_len: self.meta.len() as u32,
            batch_len: (kafka::HEADER_LEN + self.body.len()) as u32,
            at,
            commit,
            append_time,
            max_time: self.records.max_time,
            count: self.records.count,
            items: self.items,
            meta_crc: crc(&self.meta),
        }
    }

    /// The bytes that go before the body.
    pub(crate) fn head(&self, header: &Header, seed: u32) -> Vec<u8> {
        [&header.encode(seed)[..], &self.meta, &header.at.offset.to_be_bytes(), &self.kafka_header[8..]].concat()
    }
}

/// A batch that has its place in a partition.
#[derive(Debug, Clone)]
pub struct Frame {
    pub at: Mark,
    pub append_time: i64,
    pub records: Records,
    pub items: u32,
    pub meta: Bytes,
}

impl Frame {
    pub fn end(&self) -> Mark {
        Mark { offset: self.at.offset + u64::from(self.records.count), items: self.at.items + u64::from(self.items) }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Header {
    meta_len: u32,
    batch_len: u32,
    pub at: Mark,
    /// The number of the commit that the frame was written for.
    pub commit: u64,
    pub append_time: i64,
    pub max_time: i64,
    count: u32,
    items: u32,
    meta_crc: u32,
}

impl Header {
    fn encode(&self, seed: u32) -> Vec<u8> {
        let fields: [&[u8]; 11] = [
            MAGIC,
            &self.meta_len.to_le_bytes(),
            &self.batch_len.to_le_bytes(),
            &self.at.offset.to_le_bytes(),
            &self.at.items.to_le_bytes(),
            &self.commit.to_le_bytes(),
            &self.append_time.to_le_bytes(),
            &self.max_time.to_le_bytes(),
            &self.count.to_le_bytes(),
            &self.items.to_le_bytes(),
            &self.meta_crc.to_le_bytes(),
        ];
        seal(&fields, seed)
    }

    pub fn decode(bytes: &[u8], seed: u32) -> Option<Self> {
        let mut fields = unseal(bytes, HEADER_LEN, seed)?;
        (fields.array()? == *MAGIC).then_some(())?;
        Some(Self {
            meta_len: fields.u32()?,
            batch_len: fields.u32()?,
            at: Mark { offset: fields.u64()?, items: fields.u64()? },
            commit: fields.u64()?,
            append_time: fields.i64()?,
            max_time: fields.i64()?,
            count: fields.u32()?,
            items: fields.u32()?,
            meta_crc: fields.u32()?,
        })
    }

    /// Where its Kafka batch lies within it, if this is what it shares.
    pub fn batch_after(&self, meta: &[u8]) -> Option<(u64, usize)> {
        let is_same = (self.meta_len as usize, self.meta_crc) == (meta.len(), crc(meta));
        is_same.then_some(((HEADER_LEN + meta.len()) as u64, self.batch_len as usize))
    }

    /// The size of the whole frame.
    pub fn size(&self) -> u64 {
        HEADER_LEN as u64 + u64::from(self.meta_len) + u64::from(self.batch_len)
    }

    pub fn end(&self) -> Mark {
        Mark { offset: self.at.offset + u64::from(self.count), items: self.at.items + u64::from(self.items) }
    }

    /// The frame, given the bytes after its header, or `None` if they are damaged.
    pub fn frame(&self, mut rest: Bytes) -> Option<Frame> {
        let intact = rest.len() as u64 + HEADER_LEN as u64 == self.size();
        let meta = intact.then(|| rest.split_to(self.meta_len as usize)).filter(|meta| crc(meta) == self.meta_crc)?;
        let records = kafka::decode(&rest, self.at.offset)?;
        Some(Frame { at: self.at, append_time: self.append_time, records, items: self.items, meta })
    }
}
