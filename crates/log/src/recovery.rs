//! Bringing a partition's files back in line with the last commit.
//!
//! It takes two steps, because what lies beyond the commit in any one partition decides what happens in all:
//! [`Found::survey`] only looks, and [`Found::recover`] acts.

use std::io;
use std::path::PathBuf;

use tracing::warn;

use crate::folder::Folder;
use crate::frame::Mark;
use crate::fs::{Open, if_exists};
use crate::partition::{Extent, Partition, PartitionId};
use crate::segment::{self, Damage, Segment, SegmentReader};

/// What to do with data beyond the last commit that could be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Beyond {
    /// The commit log is whole, so this was never acknowledged.
    Cut,
    /// It was probably never acknowledged, but the commit log was damaged: cut it, and keep a copy.
    SetAside,
    /// Commits are missing, so it was acknowledged: make it part of the partition.
    Adopt,
}

struct Listed {
    base: u64,
    len: u64,
    /// How much of it the last commit covers.
    committed: u64,
}

/// A partition's files, as they were found.
pub struct Found {
    dir: PathBuf,
    id: PartitionId,
    extent: Extent,
    files: Vec<Listed>,
    foreign: Vec<PathBuf>,
    /// The highest commit number among the frames that lie beyond the last commit.
    pub latest_commit: u64,
}

impl Found {
    pub fn survey(folder: &Folder, dir: PathBuf, id: PartitionId, extent: Extent) -> io::Result<Self> {
        let fs = &**folder.fs();
        let mut found = Self { dir, id, extent, files: Vec::new(), foreign: Vec::new(), latest_commit: 0 };
        for name in if_exists(fs.list(&found.dir))?.unwrap_or_default() {
            let Some(base) = name.strip_suffix(".seg").and_then(|digits| digits.parse().ok()) else { continue };
            let path = found.dir.join(name);
            let file = fs.open(&path, Open::Read)?;
            if path != segment::path(&found.dir, base) || segment::read_header(&*file)?.is_some_and(|owner| owner != id)
            {
                found.foreign.push(path);
                continue;
            }
            let len = file.stat()?.len;
            let committed = match extent.tail {
                _ if base >= extent.end.offset => 0,
                Some((tail, committed)) if tail == base => committed,
                _ => len,
            };
            if len > committed {
                let mut reader = SegmentReader::open(fs, path, id)?;
                reader.seek(fs, len, |_| true)?;
                while let Some((_, header)) = reader.next_header(len)? {
                    if header.end().offset > extent.end.offset {
                        found.latest_commit = found.latest_commit.max(header.commit);
                    }
                }
            }
            found.files.push(Listed { base, len, committed });
        }
        Ok(found)
    }

    /// Whose segments a folder holds, for a partition that no commit names.
    pub fn owner(folder: &Folder, dir: &std::path::Path) -> io::Result<Option<PartitionId>> {
        for name in folder.fs().list(dir)?.iter().filter(|name| name.ends_with(".seg")) {
            if let Some(id) = segment::read_header(&*folder.fs().open(&dir.join(name), Open::Read)?)? {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    pub fn recover(self, folder: &Folder, beyond: Beyond) -> io::Result<Partition> {
        let fs = &**folder.fs();
        for path in &self.foreign {
            let kept = folder.move_aside(path)?;
            warn!(segment = %path.display(), kept = %kept.display(), "a segment of another folder or topic was set aside");
        }
        let (mut extent, mut segments) = (self.extent, Vec::<Segment>::new());
        let (mut removed, mut tail_is_whole) = (false, false);
        for listed in &self.files {
            let path = segment::path(&self.dir, listed.base);
            let limit = if beyond == Beyond::Adopt { listed.len } else { listed.committed.min(listed.len) };
            // A crash can come between the commit that drops a segment and its deletion.
            let (mut segment, first) = self.summarise(folder, listed.base, limit, listed.committed)?;
            if first.is_none() {
                // Nothing in it can be read, so it ends where what comes before it does.
                let before = segments.last().map_or(extent.start, |before| before.end);
                segment.end = if listed.base < extent.start.offset { segment.end } else { before };
            }
            let dropped = segment.end.offset <= extent.start.offset && listed.base < extent.start.offset;
            let keep = if dropped { 0 } else { segment.len.max(listed.committed.min(listed.len)) };
            if !dropped && beyond != Beyond::Cut && listed.len > keep {
                folder.copy_aside(&Damage { path: path.clone(), position: keep, len: listed.len - keep });
            }
            if dropped || (first.is_none() && listed.committed == 0) {
                Partition::delete(fs, &path)?;
                removed = true;
                continue;
            }
            if listed.len > keep {
                let file = fs.open(&path, Open::Write)?;
                file.set_len(keep)?;
                file.sync()?;
            }
            if listed.len < listed.committed {
                let missing = listed.committed - listed.len;
                warn!(segment = %path.display(), missing_bytes = missing, "a segment is shorter than was committed");
            }
            if segments.is_empty() && extent.end == Mark::default() {
                extent.start = first.unwrap_or_default();
            }
            tail_is_whole = segment.len == keep && first.is_some();
            extent.end = extent.end.max(segment.end);
            segments.push(Segment { len: keep, ..segment });
        }
        if removed {
            fs.sync_dir(&self.dir)?;
        }
        let mut partition = Partition::new(folder.fs().clone(), self.dir, self.id, extent, segments);
        if !tail_is_whole {
            partition.seal();
        }
        Ok(partition)
    }

    /// Walks the first frame and those after the last index entry. Also returns where the first one starts.
    fn summarise(&self, folder: &Folder, base: u64, limit: u64, committed: u64) -> io::Result<(Segment, Option<Mark>)> {
        let fs = &**folder.fs();
        let mut segment = Segment::empty(Mark { offset: base, items: 0 });
        let mut reader = SegmentReader::open(fs, segment::path(&self.dir, base), self.id)?;
        let first = reader.next_header(limit)?.map(|(_, header)| header);
        segment.first_append = first.map_or(i64::MAX, |header| header.append_time);
        if let Some(entry) = reader.seek(fs, limit, |entry| entry.position < committed)? {
            segment.max_time = entry.max_time_before;
        }
        while let Some((position, header)) = reader.next_header(limit)? {
            // What no commit vouches for may be torn.
            if position < committed || reader.read_frame(position, &header)?.is_some() {
                segment.include(position, &header);
            }
        }
        // No reader will come upon damage after the last intact frame.
        let after_last = reader.damage.iter().filter(|damage| (segment.len..committed).contains(&damage.position));
        after_last.for_each(|damage| folder.copy_aside(damage));
        Ok((segment, first.map(|header| header.at).filter(|_| segment.len > segment::HEADER_LEN)))
    }
}
