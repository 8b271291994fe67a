//! Little-endian fields of the stored formats.

pub use crc_fast::crc32_iscsi as crc;

/// Takes fields off the front of some bytes. `None` when they run out.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn i64(&mut self) -> Option<i64> {
        self.array().map(i64::from_le_bytes)
    }
}

/// Joins fields and appends their checksum, mixed with `seed` so that bytes from elsewhere never pass.
pub fn seal(fields: &[&[u8]], seed: u32) -> Vec<u8> {
    let mut bytes = fields.concat();
    bytes.extend((crc(&bytes) ^ seed).to_le_bytes());
    bytes
}

/// The fields of the first `len` bytes, if [`seal`] made them.
pub fn unseal(bytes: &[u8], len: usize, seed: u32) -> Option<Fields<'_>> {
    let (fields, sum) = bytes.get(..len)?.split_last_chunk()?;
    (crc(fields) ^ seed == u32::from_le_bytes(*sum)).then_some(Fields(fields))
}
