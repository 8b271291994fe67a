//! The fingerprint of what has been read of a file.

use crc_fast::{crc32_iscsi, crc64_nvme};
use serde::{Deserialize, Serialize};

/// How much of a file's start is covered.
pub const HEAD: usize = 1024;
/// How much before the offset is covered.
const TAIL: usize = 256;
const LINES_MAX: usize = 32;
/// Stands for the first line of a short file that has no line end.
pub const NO_LINE: u32 = 0;

/// Stored, so its fields keep their order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Print {
    pub offset: u64,
    head: u64,
    tail: u64,
    /// A checksum of each of the first lines. They tell a copy that is shorter than `offset` from another file.
    lines: Vec<u32>,
}

/// The checksums of the first lines in `head`. A line that does not end within it counts if it fills it.
pub fn first_lines(head: &[u8]) -> Vec<u32> {
    let head = &head[..head.len().min(HEAD)];
    let lines = head.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n") || line.len() == HEAD);
    lines.take(LINES_MAX).map(crc32_iscsi).collect()
}

impl Print {
    /// The print of a file read up to `offset`, given its first bytes and the bytes before the offset.
    pub fn at(offset: u64, head: &[u8], before: &[u8]) -> Self {
        let head = &head[..head.len().min(HEAD).min(offset as usize)];
        Self {
            offset,
            head: crc64_nvme(head),
            tail: crc64_nvme(&before[before.len().saturating_sub(TAIL)..]),
            lines: first_lines(head),
        }
    }

    /// How many bytes before the offset a read must start, so that it can be checked and the print moved on.
    pub fn overlap(&self) -> usize {
        if self.offset < HEAD as u64 { self.offset as usize } else { TAIL }
    }

    /// Whether a read that starts with the overlap continues what was read before.
    pub fn is_continued_by(&self, window: &[u8]) -> bool {
        let expected = if self.offset < HEAD as u64 { self.head } else { self.tail };
        self.offset == 0 || window.get(..self.overlap()).is_some_and(|overlap| crc64_nvme(overlap) == expected)
    }

    pub fn has_head(&self, head: &[u8]) -> bool {
        self.offset == 0 || head.get(..HEAD.min(self.offset as usize)).is_some_and(|head| crc64_nvme(head) == self.head)
    }

    /// Moves on over `consumed`, which starts with the overlap.
    pub fn advance(&mut self, consumed: &[u8]) {
        let offset = self.offset + (consumed.len() - self.overlap()) as u64;
        if self.offset < HEAD as u64 {
            *self = Self::at(offset, consumed, consumed);
        } else {
            (self.offset, self.tail) = (offset, crc64_nvme(&consumed[consumed.len() - TAIL..]));
        }
    }

    /// What files with the same first line share.
    pub fn lead(&self) -> Option<u32> {
        self.lines.first().copied().or((self.offset > 0).then_some(NO_LINE))
    }

    /// Whether a file that starts with `head` agrees with this one as far as both go.
    pub fn agrees(&self, head: &[u8], lines: &[u32]) -> bool {
        self.lines.iter().zip(lines).all(|(a, b)| a == b)
            && (head.len() < HEAD.min(self.offset as usize) || self.has_head(head))
    }
}
