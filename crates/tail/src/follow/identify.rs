//! Deciding whether a file that has not been read is new, or a copy of one that has.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use millrace_model::Millis;
use millrace_runtime::Intake;
use millrace_runtime::stage::Failure;
use tracing::warn;

use super::Follower;
use super::files::{Id, Record};
use super::names;
use crate::lines::Decoder;
use crate::print::{HEAD, NO_LINE, Print, first_lines};
use crate::reader::{Reader, other_archive};

/// How long a new file that repeats a live one is given to turn out to be its copy. Copying and syncing a large file
/// takes longer, so a millisecond is added for each 10 kB.
const COPY_GRACE: Millis = 2000;
/// How many live files with the same first line are looked at.
const TWINS_TRIED: usize = 8;
/// How far back from the end `start: latest` looks for the start of a line.
const LAST_LINE_MAX: u64 = 64 << 10;

pub(super) enum Verdict {
    Read,
    /// Ask again at the next tick.
    Wait,
    /// There is nothing to read until it changes.
    Settled,
}

impl Follower {
    pub(super) fn reader(&mut self, id: Id) -> io::Result<&mut Reader> {
        self.files.open(id)?;
        self.files.get_mut(id).and_then(|file| file.reader.as_mut()).ok_or(io::ErrorKind::NotFound.into())
    }

    fn record(&self, id: Id) -> io::Result<&Record> {
        self.files.get(id).map(|file| &file.record).ok_or(io::ErrorKind::NotFound.into())
    }

    /// Gives a file that is still at offset 0 its real starting point.
    pub(super) fn identify(&mut self, id: Id) -> io::Result<Verdict> {
        let head = self.reader(id)?.head()?;
        let record = self.record(id)?;
        if let Some(format) = other_archive(&head) {
            let path = record.path.to_string_lossy();
            self.context
                .monitor
                .notice(&path, &format!("{path} is compressed with {format} and is not read; only gzip is"));
            return Ok(Verdict::Settled);
        }
        if let Some(size) = record.skip_to {
            return self.skip(id, &head, size);
        }
        let lines = first_lines(&head);
        if let Some(lead) = lines.first().copied().or(record.gzip.then_some(NO_LINE)) {
            // Looking at a live twin may show that it has just gone, and then it is a candidate below.
            let twins = self
                .files
                .with_lead(lead, false)
                .take(8 * TWINS_TRIED)
                .filter(|(_, twin)| twin.print.agrees(&head, &lines));
            let twins: Vec<Id> = twins.take(TWINS_TRIED).map(|(twin, _)| twin).collect();
            let mut youngest_twin = None;
            for twin in twins {
                youngest_twin = youngest_twin.max(self.check_twin(twin));
            }
            let gone = self.files.with_lead(lead, true).take(4096).filter(|(_, old)| old.print.agrees(&head, &lines));
            let mut gone: Vec<(u64, Id)> = gone.take(1024).map(|(old, record)| (record.print.offset, old)).collect();
            gone.sort_by(|a, b| b.cmp(a));
            for (_, old) in gone {
                if let Some(verdict) = self.take_over(id, old, &head)? {
                    return Ok(verdict);
                }
            }
            if youngest_twin.is_some_and(|changed| self.may_be_copy(id, changed)) {
                return Ok(Verdict::Wait);
            }
        }
        let stamp = self.record(id)?.stamp;
        if self.settings.options.ignore_older.is_some_and(|limit| self.now - stamp.modified() > limit.millis()) {
            self.gathered.notes.note("files skipped by `ignore_older`", 1);
            return self.skip(id, &head, stamp.size);
        }
        Ok(Verdict::Read)
    }

    /// When a live file last changed; `None` if it turns out to be gone or done with.
    fn check_twin(&mut self, twin: Id) -> Option<Millis> {
        let print = self.record(twin).ok()?.print.clone();
        let Ok(reader) = self.reader(twin) else {
            self.scan_wanted = true;
            return Some(self.now);
        };
        let meta = reader.metadata().ok()?;
        if !reader.is_gzip() && reader.continues(&print).ok()? != Some(true) {
            self.emptied(twin);
            return None;
        }
        if meta.nlink() > 0 {
            return Some(meta.ctime() * 1000 + 999);
        }
        // It is still being drained, and only then is it known how far a copy has been read.
        self.enqueue(twin);
        Some(Millis::MAX)
    }

    /// Whether to wait and see if a file that repeats another, which last changed at `twin_changed`, replaces it.
    fn may_be_copy(&mut self, id: Id, twin_changed: Millis) -> bool {
        let now = self.now;
        let Some(meta) = self.reader(id).and_then(|reader| reader.metadata()).ok() else { return false };
        let grace = COPY_GRACE + (meta.len() / 10_000) as Millis;
        // Compressing is slow, and a gzip file that grows is no live log, so its time counts from its last change.
        let since = self.files.get_mut(id).map_or(now, |file| match *file.held_since.get_or_insert(now) {
            since if file.record.gzip => since.max(file.changed_at),
            since => since,
        });
        twin_changed == Millis::MAX
            || (now - since < grace && now - twin_changed.max(meta.ctime() * 1000 + 999) < grace)
    }

    /// Lets a file continue a record that is gone, if it is the same file or a copy. `None` if it is not.
    fn take_over(&mut self, id: Id, old: Id, head: &[u8]) -> io::Result<Option<Verdict>> {
        let (new, record) = (self.record(id)?.clone(), self.record(old)?.clone());
        let (same, gzip) = (self.reader(id)?.continues(&record.print)?, self.reader(id)?.is_gzip());
        let emptied = record.gone.is_some_and(|gone| gone.emptied);
        let same_file = (new.identity.inode, new.identity.born) == (record.identity.inode, record.identity.born);
        let extends_name = new
            .location()
            .file_name()
            .zip(record.location().file_name())
            .is_some_and(|(new, old)| new.len() > old.len() && new.as_bytes().starts_with(old.as_bytes()));
        let named_alike =
            new.location().file_name().is_some_and(|name| name.as_bytes().starts_with(names::stem(record.location())));
        let rotated_copy = !same_file && (extends_name || (emptied && named_alike));
        // Equal lines can be a banner or a job that ran again, so a match also needs a name or a form that rotation
        // would give it, and the more so the shorter it is.
        let proven = (record.print.offset >= HEAD as u64 && (named_alike || same_file))
            || gzip
            || rotated_copy
            || (same_file && (new.identity.born != 0 || new.path == record.path));
        let print = match same {
            Some(true) if proven && !(same_file && emptied) => record.print,
            // Lines that came between the copy and the emptying were read from the original, and the copy lacks them.
            None if emptied && rotated_copy && !gzip && record.print.offset < new.stamp.size + (64 << 20) => {
                self.print_at_end(id, head, new.stamp.size)?
            }
            None if gzip || extends_name => return Ok(self.may_be_copy(id, 0).then_some(Verdict::Wait)),
            _ => return Ok(None),
        };
        self.files.remove(old);
        self.files.relocate(id, |file| (file.print, file.carry, file.family) = (print, record.carry, record.family));
        self.files.fall_behind(id);
        Ok(Some(Verdict::Read))
    }

    fn print_at_end(&mut self, id: Id, head: &[u8], end: u64) -> io::Result<Print> {
        let from = end.saturating_sub(HEAD as u64);
        Ok(Print::at(end, head, self.reader(id)?.read(from, (end - from) as usize, &mut Vec::new())?.0))
    }

    /// Passes over the whole lines in a file's first `size` bytes.
    fn skip(&mut self, id: Id, head: &[u8], size: u64) -> io::Result<Verdict> {
        let (settings, mut carry, mut print) =
            (self.settings.clone(), self.record(id)?.carry.clone(), Print::default());
        let gzip = self.reader(id)?.is_gzip();
        let size = size.min(self.reader(id)?.metadata()?.len());
        if !gzip && size > 0 {
            let mark = settings.lines.begin(head, &mut carry) as u64;
            let from = size.saturating_sub(LAST_LINE_MAX) & !1;
            let mut buffer = Vec::new();
            let end = match settings
                .lines
                .whole_lines(self.reader(id)?.read(from, (size - from) as usize, &mut buffer)?.0, &carry)
            {
                0 if from == 0 => mark,
                0 => size,
                len => from + len as u64,
            };
            print = self.print_at_end(id, head, end)?;
        }
        self.files.edit(id, |file| (file.record.print, file.record.carry, file.record.skip_to) = (print, carry, None));
        Ok(if gzip { Verdict::Settled } else { Verdict::Read })
    }

    /// A file no longer holds what was read from it. Its record waits for a copy, and the file starts again.
    pub(super) fn emptied(&mut self, id: Id) {
        let Some(file) = self.files.get_mut(id) else { return };
        let (old, meta) = (file.record.clone(), file.reader.as_ref().and_then(|reader| reader.metadata().ok()));
        // Growth since the last read may be of the new contents, so it does not count as lost.
        self.files.edit(id, |file| file.record.stamp.size = file.checked_size);
        self.lose_sight(id, true);
        self.gathered.notes.note("times a file was emptied or rewritten", 1);
        self.scan_wanted = true;
        if let Some(meta) = meta.filter(|meta| meta.nlink() > 0) {
            let fresh = Record::new(&old.path, old.identity, (&meta).into());
            let id = self.track(Record {
                carry: old.carry.restarted(),
                elsewhere: old.elsewhere,
                rotated_out: old.rotated_out,
                ..fresh
            });
            self.files.get_mut(id).into_iter().for_each(|file| file.awaits_scan = true);
        }
    }

    /// Gives up on copies of files that have been gone for a while: sends what they held back, counts what is
    /// lost, and in the end forgets them. With `all`, nothing more will be found.
    pub(super) fn settle_gone(&mut self, all: bool, intake: &mut Intake<'_>) -> Result<(), Failure> {
        let unreported = self
            .files
            .gone
            .iter()
            .take_while(|(reported, since, _)| !reported && (all || self.now - since > COPY_GRACE));
        for id in unreported.map(|(.., id)| *id).collect::<Vec<_>>() {
            let Some(mut record) = self.record(id).ok().cloned() else { continue };
            if !all && (self.files.is_anything_behind(record.family) || record.gone.is_some_and(|gone| !gone.searched))
            {
                continue;
            }
            // A file that was never read has no fingerprint, but its gzip keeps its time.
            let is_copy =
                |other: &Record| other.gzip && other.stamp.modified() / 1000 >= record.stamp.modified() / 1000;
            let replaced = record.print.offset == 0 && self.files.family(record.family).any(is_copy);
            if let bytes @ 1.. = if replaced { 0 } else { record.unread() } {
                warn!(stage = %self.context.stage, file = %record.path.display(), bytes, "a file was deleted or emptied before it was read to its end");
                self.gathered.notes.note("bytes lost: a file was deleted or emptied before they were read", bytes);
            }
            Decoder {
                lines: &self.settings.lines,
                carry: &mut record.carry,
                stamper: intake.stamper,
                out: &mut self.gathered,
            }
            .flush(true);
            record.gone.iter_mut().for_each(|gone| gone.reported = true);
            self.files.edit(id, |file| file.record = record);
            self.deliver(id, intake)?;
        }
        let cutoff = self.now - self.forget_after();
        let expired: Vec<Id> =
            self.files.gone.range((true, Millis::MIN, 0)..(true, cutoff, 0)).map(|(.., id)| *id).collect();
        expired.into_iter().for_each(|id| drop(self.files.remove(id)));
        Ok(())
    }
}
