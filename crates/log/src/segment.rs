//! One file of a partition, and reading it past damage.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::frame::{self, Frame, Header, Mark};
use crate::fs::{File, Fs, Open};
use crate::index;
use crate::partition::PartitionId;
use crate::wire::{seal, unseal};

const MAGIC: &[u8; 8] = b"MRSEG\0\0\x01";
pub const HEADER_LEN: u64 = 32;
const SEARCH_WINDOW: usize = 256 << 10;

pub fn encode_header(id: PartitionId) -> Vec<u8> {
    seal(&[MAGIC, &id.folder.to_le_bytes(), &id.incarnation.to_le_bytes(), &id.partition.to_le_bytes()], 0)
}

/// Whose segment this is, or `None` if its header is not intact.
pub fn read_header(file: &dyn File) -> io::Result<Option<PartitionId>> {
    let bytes = file.read_at(0, HEADER_LEN as usize)?;
    Ok(unseal(&bytes, HEADER_LEN as usize, 0).and_then(|mut fields| {
        (fields.array()? == *MAGIC).then_some(())?;
        Some(PartitionId { folder: fields.u64()?, incarnation: fields.u64()?, partition: fields.u32()? })
    }))
}

/// What is kept in memory of a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Segment {
    /// The offset in its name: that of its first frame.
    pub base: u64,
    pub end: Mark,
    pub len: u64,
    pub first_append: i64,
    pub last_append: i64,
    /// The latest event time in it.
    pub max_time: i64,
}

impl Segment {
    pub(crate) fn empty(at: Mark) -> Self {
        Self { base: at.offset, end: at, len: HEADER_LEN, first_append: i64::MAX, last_append: 0, max_time: i64::MIN }
    }

    pub(crate) fn include(&mut self, position: u64, header: &Header) {
        self.end = header.end();
        self.len = position + header.size();
        self.first_append = self.first_append.min(header.append_time);
        self.last_append = header.append_time;
        self.max_time = self.max_time.max(header.max_time);
    }

    pub fn path(&self, dir: &Path) -> PathBuf {
        path(dir, self.base)
    }
}

pub fn path(dir: &Path, base: u64) -> PathBuf {
    dir.join(format!("{base:020}.seg"))
}

/// Bytes of a segment that failed their checksum.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    pub path: PathBuf,
    pub position: u64,
    pub len: u64,
}

/// A Kafka batch as it lies in a segment. Its checksum is for its receiver to check.
pub struct Stored {
    pub file: Arc<dyn File>,
    pub position: u64,
    pub len: usize,
    /// The offset after it.
    pub next: u64,
}

/// Reads one segment forwards. Every call is given the length up to which the segment is committed.
pub struct SegmentReader {
    file: Arc<dyn File>,
    path: PathBuf,
    seed: u32,
    position: u64,
    /// The damage passed over so far, for the caller to take and report.
    pub damage: Vec<Damage>,
}

impl SegmentReader {
    pub fn open(fs: &dyn Fs, path: PathBuf, id: PartitionId) -> io::Result<Self> {
        Ok(Self {
            file: fs.open(&path, Open::Read)?.into(),
            path,
            seed: id.seed(),
            position: HEADER_LEN,
            damage: Vec::new(),
        })
    }

    /// Moves to the last indexed frame that starts at or before `offset`.
    pub fn seek_offset(&mut self, fs: &dyn Fs, offset: u64, limit: u64) -> io::Result<()> {
        self.seek(fs, limit, |entry| entry.offset <= offset).map(drop)
    }

    /// Moves to the last indexed frame before which every event is older than `time`.
    pub fn seek_time(&mut self, fs: &dyn Fs, time: i64, limit: u64) -> io::Result<()> {
        self.seek(fs, limit, |entry| entry.max_time_before < time).map(drop)
    }

    pub(crate) fn seek(
        &mut self,
        fs: &dyn Fs,
        limit: u64,
        before: impl Fn(&index::Entry) -> bool,
    ) -> io::Result<Option<index::Entry>> {
        for entry in index::read(fs, &self.path, self.seed).into_iter().rev().filter(before) {
            if self.header_at(entry.position, limit)?.is_some_and(|header| header.at.offset == entry.offset) {
                self.position = entry.position;
                return Ok(Some(entry));
            }
        }
        self.position = HEADER_LEN;
        Ok(None)
    }

    fn header_at(&self, position: u64, limit: u64) -> io::Result<Option<Header>> {
        let header = Header::decode(&self.file.read_at(position, frame::HEADER_LEN)?, self.seed);
        Ok(header.filter(|header| position + header.size() <= limit))
    }

    /// Steps over the next frame whose header is intact, and returns its position and header.
    pub(crate) fn next_header(&mut self, limit: u64) -> io::Result<Option<(u64, Header)>> {
        while self.position < limit {
            let position = self.position;
            if let Some(header) = self.header_at(position, limit)? {
                self.position += header.size();
                return Ok(Some((position, header)));
            }
            self.position = self.search(position + 1, limit)?;
            self.note_damage(position);
        }
        Ok(None)
    }

    /// The position of the next intact header, or `limit`.
    fn search(&self, mut from: u64, limit: u64) -> io::Result<u64> {
        while from < limit {
            let window = self.file.read_at(from, SEARCH_WINDOW + frame::HEADER_LEN)?;
            let mut starts = memchr::memmem::find_iter(&window, frame::MAGIC);
            if let Some(start) = starts.find(|start| Header::decode(&window[*start..], self.seed).is_some()) {
                return Ok(limit.min(from + start as u64));
            }
            from += SEARCH_WINDOW as u64;
        }
        Ok(limit)
    }

    fn note_damage(&mut self, from: u64) {
        match self.damage.last_mut() {
            Some(last) if last.position + last.len == from => last.len = self.position - last.position,
            _ => self.damage.push(Damage { path: self.path.clone(), position: from, len: self.position - from }),
        }
    }

    pub(crate) fn read_frame(&self, position: u64, header: &Header) -> io::Result<Option<Frame>> {
        let len = header.size() as usize - frame::HEADER_LEN;
        Ok(header.frame(self.file.read_at(position + frame::HEADER_LEN as u64, len)?.into()))
    }

    /// Steps over the frame that holds `offset` without reading it, if that frame is there and shares just `meta`.
    pub fn locate(&mut self, offset: u64, meta: &[u8], limit: u64) -> io::Result<Option<Stored>> {
        while let Some(header) = self.header_at(self.position, limit)?.filter(|header| header.at.offset <= offset) {
            let (start, next) = (self.position, header.end().offset);
            let place = header.batch_after(meta);
            if next > offset && place.is_none() {
                break;
            }
            self.position += header.size();
            if let Some((skip, len)) = place.filter(|_| next > offset) {
                return Ok(Some(Stored { file: self.file.clone(), position: start + skip, len, next }));
            }
        }
        Ok(None)
    }

    /// The next intact frame that ends after `offset` and has an event at or after `time`.
    pub fn next(&mut self, offset: u64, time: i64, limit: u64) -> io::Result<Option<Frame>> {
        while let Some((position, header)) = self.next_header(limit)? {
            if header.end().offset <= offset || header.max_time < time {
                continue;
            }
            match self.read_frame(position, &header)? {
                Some(frame) => return Ok(Some(frame)),
                None => self.note_damage(position),
            }
        }
        Ok(None)
    }
}
