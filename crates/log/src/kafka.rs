//! The envelope of a Kafka v2 record batch: its 61-byte header, checksum and compression.

use std::io::{self, Read, Write};

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};

use crate::wire::{Fields, crc};

pub const HEADER_LEN: usize = 61;
/// The checksum covers everything from here on, so the base offset can be set after it is computed.
const CHECKED_FROM: usize = 21;
/// No batch is larger, stored or inflated.
pub const BATCH_BYTES_MAX: usize = 512 << 20;

/// The value is Kafka's number for it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Lz4 = 3,
    Zstd = 4,
}

/// The records section of a batch, not compressed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Records {
    pub bytes: Bytes,
    pub count: u32,
    pub base_time: i64,
    pub max_time: i64,
}

/// Returns the header, with a base offset of 0, and what follows it.
pub fn encode(records: &Records, codec: Codec) -> io::Result<(Vec<u8>, Bytes)> {
    if records.bytes.len() > BATCH_BYTES_MAX - (4 << 20) {
        return Err(io::Error::other(format!("a batch of {} bytes is too large to store", records.bytes.len())));
    }
    let body: Bytes = match codec {
        Codec::None => records.bytes.clone(),
        Codec::Lz4 => {
            let blocks = lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB);
            let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(blocks, Vec::new());
            encoder.write_all(&records.bytes)?;
            encoder.finish()?.into()
        }
        Codec::Zstd => zstd::bulk::compress(&records.bytes, 1)?.into(),
    };
    let mut header = [
        &0i64.to_be_bytes()[..],
        &((HEADER_LEN - 12 + body.len()) as u32).to_be_bytes(),
        &0i32.to_be_bytes(), // leader epoch
        &[2],                // magic
        &[0; 4],             // checksum
        &(codec as i16).to_be_bytes(),
        &records.count.wrapping_sub(1).to_be_bytes(),
        &records.base_time.to_be_bytes(),
        &records.max_time.to_be_bytes(),
        &[0xff; 14], // no producer id, epoch or sequence
        &records.count.to_be_bytes(),
    ]
    .concat();
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    digest.update(&header[CHECKED_FROM..]);
    digest.update(&body);
    header[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&(digest.finalize() as u32).to_be_bytes());
    Ok((header, body))
}

/// The records of a batch that begins at `offset`, or `None` if any byte of it is wrong.
pub fn decode(batch: &Bytes, offset: u64) -> Option<Records> {
    let mut fields = Fields(batch);
    let intact = u64::from_be_bytes(fields.array()?) == offset
        && u32::from_be_bytes(fields.array()?) as usize == fields.0.len()
        && fields.array()? == [0, 0, 0, 0, 2]
        && u32::from_be_bytes(fields.array()?) == crc(fields.0);
    if !intact {
        return None;
    }
    let codec = i16::from_be_bytes(fields.array()?) & 7;
    fields.bytes(4)?;
    let base_time = i64::from_be_bytes(fields.array()?);
    let max_time = i64::from_be_bytes(fields.array()?);
    fields.bytes(14)?;
    let count = u32::from_be_bytes(fields.array()?);
    let bytes = match codec {
        0 => batch.slice(HEADER_LEN..),
        3 => inflate(lz4_flex::frame::FrameDecoder::new(fields.0))?,
        4 => inflate(zstd::Decoder::with_buffer(fields.0).ok()?)?,
        _ => return None,
    };
    Some(Records { bytes, count, base_time, max_time })
}

fn inflate(decoder: impl Read) -> Option<Bytes> {
    let mut bytes = Vec::new();
    decoder.take(BATCH_BYTES_MAX as u64).read_to_end(&mut bytes).ok()?;
    (bytes.len() < BATCH_BYTES_MAX).then(|| bytes.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_codec_round_trips_and_every_flipped_bit_is_caught() {
        let records = Records { bytes: b"abcabcabc".repeat(9).into(), count: 3, base_time: -5, max_time: 9 };
        for codec in [Codec::None, Codec::Lz4, Codec::Zstd] {
            let (header, body) = encode(&records, codec).unwrap();
            assert_eq!(header.len(), HEADER_LEN);
            let batch = [&header[..], &body].concat();
            assert_eq!(decode(&batch.clone().into(), 0), Some(records.clone()));
            for bit in 0..batch.len() * 8 {
                let mut damaged = batch.clone();
                damaged[bit / 8] ^= 1 << (bit % 8);
                assert_eq!(decode(&damaged.into(), 0), None, "{codec:?}, bit {bit}");
            }
        }
    }
}
