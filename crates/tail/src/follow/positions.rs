//! The position file of Flume's taildir source.
//!
//! The positions that count are committed with the events. The file is kept current, so that a host can go back to
//! Java Flume, and is read at the first run and whenever Flume wrote it last. Only ours ends with a line feed.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::files::{Files, Record};
use super::names;

const WRITE_EVERY: Duration = Duration::from_secs(3);

#[derive(PartialEq, Serialize, Deserialize)]
struct Entry {
    inode: u64,
    pos: u64,
    file: String,
}

pub struct Positions {
    path: PathBuf,
    /// What Flume left, by inode.
    inherited: std::collections::HashMap<u64, Entry>,
    written: Option<(Instant, Vec<Entry>)>,
}

impl Positions {
    /// `warn` is told if what Flume left cannot be used.
    pub fn open(path: &Path, is_first_run: bool, warn: impl FnOnce(&str)) -> io::Result<Self> {
        let bytes = match std::fs::read(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(io::Error::other(format!("cannot read {}: {error}", path.display())));
            }
            read => read.ok().filter(|bytes| is_first_run || !bytes.ends_with(b"\n")).unwrap_or_default(),
        };
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let entries = if text.trim().is_empty() { Ok(Vec::new()) } else { serde_json::from_str::<Vec<Entry>>(&text) };
        let damaged =
            |error: &_| warn(&format!("{} is damaged, so files are read from their start: {error}", path.display()));
        let inherited = entries.inspect_err(damaged).unwrap_or_default().into_iter().map(|entry| (entry.inode, entry));
        Ok(Self { path: path.to_owned(), inherited: inherited.collect(), written: None })
    }

    /// How far Flume had read a file, also if that has been rotated since. One that is shorter now starts again.
    pub fn inherited(&self, path: &Path, inode: u64, size: u64) -> Option<u64> {
        let entry = self.inherited.get(&inode)?;
        // An inode is used again, so the name must be one that rotation would give.
        let (old, name) = (Path::new(&entry.file), path.file_name()?.as_encoded_bytes());
        let is_same_log =
            names::classify(old).0 == names::classify(path).0 || name.starts_with(old.file_name()?.as_encoded_bytes());
        is_same_log.then_some(if entry.pos <= size { entry.pos } else { 0 })
    }

    /// Moves known files on to where Flume has come in them since.
    pub fn catch_up(&self, files: &mut Files) {
        let ahead = files.present().filter_map(|(id, file)| {
            let Record { path, identity, print, .. } =
                Some(&file.record).filter(|record| self.inherited.contains_key(&record.identity.inode))?;
            let size = file
                .record
                .location()
                .metadata()
                .ok()
                .filter(|meta| meta.ino() == identity.inode)
                .map_or(u64::MAX, |meta| meta.len());
            Some((id, self.inherited(path, identity.inode, size).filter(|offset| *offset > print.offset)?))
        });
        for (id, offset) in ahead.collect::<Vec<_>>() {
            files.relocate(id, |record| {
                (record.print, record.carry) = Default::default();
                (record.skip_to, record.settled) = (Some(offset), false);
            });
        }
    }

    /// Call it only when all that `files` says is committed.
    pub fn write(&mut self, files: &Files, at_once: bool) -> io::Result<()> {
        self.inherited.clear();
        if !at_once && self.written.as_ref().is_some_and(|(at, _)| at.elapsed() < WRITE_EVERY) {
            return Ok(());
        }
        let records =
            files.present().map(|(_, file)| &file.record).filter(|record| !record.rotated_out && !record.gzip);
        let entries = records.map(|record| Entry {
            inode: record.identity.inode,
            pos: record.skip_to.unwrap_or(record.print.offset),
            file: record.path.to_string_lossy().into_owned(),
        });
        let mut entries: Vec<Entry> = entries.collect();
        entries.sort_by_key(|entry| entry.inode);
        let is_news = self.written.take().is_none_or(|(_, known)| known != entries);
        let replaced = if is_news { self.replace(&serde_json::to_vec(&entries)?) } else { Ok(()) };
        self.written = Some((Instant::now(), if replaced.is_ok() { entries } else { Vec::new() }));
        replaced.map_err(|error| io::Error::other(format!("cannot write {}: {error}", self.path.display())))
    }

    fn replace(&self, json: &[u8]) -> io::Result<()> {
        let temporary = self.path.with_added_extension("new");
        self.path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let mut file = std::fs::File::create(&temporary)?;
        file.write_all(&[json, b"\n"].concat()).and_then(|()| file.sync_all())?;
        std::fs::rename(temporary, &self.path)
    }
}
