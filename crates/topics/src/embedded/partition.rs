//! A partition on disk or in memory, as the writer sees it.

use std::io;
use std::path::PathBuf;

use millrace_log::{Extent, Mark, Partition, Payload, Savepoint, Segment};

pub enum Log {
    Disk(Box<Partition>),
    /// Only the sizes: the batches are in the view. Each batch counts as a segment.
    Memory {
        extent: Extent,
        batches: Vec<Segment>,
    },
}

pub enum Undo {
    Disk(Savepoint),
    Memory(Mark, usize),
}

impl Log {
    pub fn memory(at: Mark) -> Self {
        Self::Memory { extent: Extent { start: at, end: at, tail: None }, batches: Vec::new() }
    }

    pub fn extent(&self) -> Extent {
        match self {
            Self::Disk(partition) => partition.extent(),
            Self::Memory { extent, .. } => *extent,
        }
    }

    pub fn segments(&self) -> &[Segment] {
        match self {
            Self::Disk(partition) => partition.segments(),
            Self::Memory { batches, .. } => batches,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.segments().iter().map(|segment| segment.len).sum()
    }

    pub fn append(&mut self, payload: &Payload, commit: u64, now: i64, segment_bytes: u64) -> io::Result<Mark> {
        match self {
            Self::Disk(partition) => partition.append(payload, commit, now, segment_bytes),
            Self::Memory { extent, batches } => {
                let at = extent.end;
                extent.end = payload.frame(at, now).end();
                batches.push(Segment {
                    base: at.offset,
                    end: extent.end,
                    len: payload.size(),
                    first_append: now,
                    last_append: now,
                    max_time: payload.records.max_time,
                });
                Ok(at)
            }
        }
    }

    pub fn savepoint(&mut self) -> Undo {
        match self {
            Self::Disk(partition) => Undo::Disk(partition.savepoint()),
            Self::Memory { extent, batches } => Undo::Memory(extent.end, batches.len()),
        }
    }

    pub fn roll_back(&mut self, undo: Undo) -> io::Result<()> {
        match (self, undo) {
            (Self::Disk(partition), Undo::Disk(point)) => partition.roll_back(point),
            (Self::Memory { extent, batches }, Undo::Memory(end, len)) => {
                extent.end = end;
                batches.truncate(len);
                Ok(())
            }
            _ => Err(io::Error::other("a partition changed its store during a commit")),
        }
    }

    pub fn sync(&mut self) -> io::Result<()> {
        match self {
            Self::Disk(partition) => partition.sync(),
            Self::Memory { .. } => Ok(()),
        }
    }

    /// Forgets the oldest segments, and returns the files to delete once that is committed.
    pub fn trim(&mut self, count: usize) -> Vec<PathBuf> {
        match self {
            Self::Disk(partition) => partition.trim(count),
            Self::Memory { extent, batches } => {
                extent.start = batches.drain(..count).next_back().map_or(extent.start, |last| last.end);
                Vec::new()
            }
        }
    }
}
