//! A segment's sparse index of offsets and times.
//!
//! It is only a hint, and is never synced: a reader checks each entry it uses against the frame it points to,
//! and without an index it walks the frame headers.

use std::io;
use std::path::Path;

use crate::fs::{Fs, Open};
use crate::wire::{seal, unseal};

/// The distance between entries, in bytes of the segment.
pub const INTERVAL: u64 = 512 << 10;
const ENTRY_LEN: usize = 28;
/// Far more than the largest segment needs.
const BYTES_MAX: usize = 1 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub offset: u64,
    pub position: u64,
    /// The latest event time in the segment before this frame.
    pub max_time_before: i64,
}

pub fn append(fs: &dyn Fs, segment: &Path, entries: &[Entry], seed: u32) -> io::Result<()> {
    let encode = |entry: &Entry| {
        seal(&[&entry.offset.to_le_bytes(), &entry.position.to_le_bytes(), &entry.max_time_before.to_le_bytes()], seed)
    };
    fs.open(&segment.with_extension("idx"), Open::Append)?.append(&entries.iter().flat_map(encode).collect::<Vec<u8>>())
}

/// The intact entries, in the order they were written.
pub fn read(fs: &dyn Fs, segment: &Path, seed: u32) -> Vec<Entry> {
    let file = fs.open(&segment.with_extension("idx"), Open::Read);
    let bytes = file.and_then(|file| file.read_at(0, (file.stat()?.len as usize).min(BYTES_MAX))).unwrap_or_default();
    let decode = |bytes: &[u8]| {
        let mut fields = unseal(bytes, ENTRY_LEN, seed)?;
        Some(Entry { offset: fields.u64()?, position: fields.u64()?, max_time_before: fields.i64()? })
    };
    bytes.chunks(ENTRY_LEN).filter_map(decode).collect()
}
