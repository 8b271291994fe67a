//! One file's turn: a batch of lines, or at its end whatever has waited long enough.

use std::io;
use std::os::unix::fs::MetadataExt;

use millrace_model::Millis;
use millrace_runtime::Intake;
use millrace_runtime::stage::Failure;

use super::Follower;
use super::files::Id;
use super::identify::Verdict;
use crate::lines::Decoder;
use crate::reader::{End, Stamp};

/// How long a file that was written is looked at on every tick, which also serves where no hints come.
const LIVELY: Millis = 10_000;
/// How long a rotated file must be quiet before it counts as finished.
const ROTATED_QUIET: Millis = 1000;
/// Each holds a window of inflated text.
const INFLATING_MAX: usize = 4;

/// When a file needs its next turn.
enum Next {
    Soon,
    /// At the next tick. With `true`, newer rotations wait for it.
    Tick(bool),
    /// When it is seen to change.
    OnChange,
}

impl Follower {
    pub(super) fn take_turn(&mut self, id: Id, intake: &mut Intake<'_>) -> Result<(), Failure> {
        let Some(file) = self.files.get_mut(id) else { return Ok(()) };
        file.queued = false;
        if file.record.gone.is_some() {
            return Ok(());
        }
        let awaits_scan = file.awaits_scan;
        if self.files.must_wait(id) {
            return Ok(());
        }
        let next = match self.files.open(id) {
            _ if awaits_scan => Ok(Next::Tick(true)),
            Ok(true) => self.advance(id, intake),
            // It has been renamed or deleted, and the scan will tell which.
            Ok(false) => {
                self.scan_wanted = true;
                Ok(Next::Tick(true))
            }
            Err(error) => Err(error),
        };
        let next = next.unwrap_or_else(|error| {
            // It is left unsettled, so each scan tries it again.
            self.files.edit(id, |file| {
                let path = file.record.path.to_string_lossy();
                self.context.monitor.fault(&path, &format!("cannot read {path}: {error}"));
                (file.failed, file.reader, file.record.settled) = (true, None, false);
            });
            Next::OnChange
        });
        self.deliver(id, intake)?;
        match next {
            Next::Soon => self.enqueue(id),
            Next::Tick(_) => drop(self.resting.insert(id)),
            Next::OnChange => {}
        }
        if matches!(next, Next::Tick(false) | Next::OnChange) {
            self.files.catch_up(id);
        }
        if !matches!(next, Next::Soon) {
            self.files.get_mut(id).and_then(|file| file.reader.as_mut()).into_iter().for_each(|reader| reader.rest());
        }
        Ok(())
    }

    pub(super) fn deliver(&mut self, id: Id, intake: &mut Intake<'_>) -> Result<(), Failure> {
        let Some(record) = self.files.get(id).map(|file| &file.record).filter(|_| !self.gathered.is_empty()) else {
            return Ok(());
        };
        let mut shared = self.settings.lines.shared_for(
            &record.path,
            self.settings.options.file_header.as_deref(),
            &self.context.labels,
        );
        self.settings.globs.headers(&record.path).iter().for_each(|(name, value)| shared.set_header(name, value));
        // All rotations of a log share a partition, and so stay in order.
        self.gathered.deliver(&self.settings.lines, shared, record.family as u32, intake)
    }

    fn advance(&mut self, id: Id, intake: &mut Intake<'_>) -> io::Result<Next> {
        let (now, once) = (self.now, self.context.once);
        let reader = self.reader(id)?;
        let (meta, gzip, inflating) = (reader.metadata()?, reader.is_gzip(), reader.is_inflating());
        let stamp = Stamp::from(&meta);
        if meta.nlink() == 0 {
            self.deleted.entry(id).or_insert(now);
        }
        let Some(file) = self.files.get_mut(id) else { return Ok(Next::OnChange) };
        if file.changed_at == 0 {
            file.changed_at = now;
        }
        if file.record.stamp != stamp || file.record.gzip != gzip {
            self.files.edit(id, |file| {
                file.note_stamp(stamp, now);
                file.record.gzip = gzip;
            });
        }
        let Some(file) = self.files.get_mut(id) else { return Ok(Next::OnChange) };
        let goal = *file.goal.get_or_insert(stamp.size);
        // What arrives in an empty file has to be identified before it is read, on a later turn.
        if file.record.settled || file.at_end || (stamp.size == 0 && file.record.print.offset == 0) {
            return self.at_end(id, None, intake);
        }
        let at_start = file.record.print.offset == 0;
        if gzip && !inflating && self.files.inflating() >= INFLATING_MAX {
            return Ok(Next::Tick(true));
        }
        if at_start {
            match self.identify(id)? {
                Verdict::Read => {}
                Verdict::Wait => return Ok(Next::Tick(false)),
                Verdict::Settled => {
                    self.files.edit(id, |file| file.record.settled = true);
                    return Ok(Next::OnChange);
                }
            }
        }
        let Some(end) = self.read_batch(id, false, intake)? else { return Ok(Next::OnChange) };
        let reached_goal = !gzip && self.files.get(id).is_some_and(|file| file.record.print.offset >= goal);
        match end {
            Some(end) => self.at_end(id, Some(end), intake),
            None if reached_goal && once && stamp.size > goal => Ok(Next::OnChange),
            None => {
                if reached_goal && stamp.size > goal {
                    self.files.catch_up(id);
                }
                Ok(Next::Soon)
            }
        }
    }

    /// Reads and decodes a batch, and says whether that met the end. `None` if the file turned out to be emptied.
    fn read_batch(&mut self, id: Id, take_last_line: bool, intake: &mut Intake<'_>) -> io::Result<Option<Option<End>>> {
        let (lines, buffer, out) = (&self.settings.lines, &mut self.buffer, &mut self.gathered);
        let mut len = intake.batch_bytes();
        let read = self.files.edit(id, |file| {
            let (record, Some(reader)) = (&mut file.record, &mut file.reader) else {
                return Err(io::ErrorKind::NotFound.into());
            };
            let (overlap, gzip) = (record.print.overlap(), record.gzip);
            loop {
                let (window, end) = reader.read(record.print.offset - overlap as u64, overlap + len, buffer)?;
                // The head is checked after the read, so that an emptying between the two cannot slip through.
                if !record.print.is_continued_by(window) || (!gzip && !record.print.has_head(&reader.head()?)) {
                    return Ok(matches!(end, Some(End::Broken(_))).then_some(end));
                }
                let cut = lines.limit(&window[overlap..], intake.events_left(), &record.carry);
                let (raw, end) = cut.map_or((&window[overlap..], end), |cut| (cut, None));
                let is_last = end == Some(End::Complete) || (take_last_line && end.is_some());
                let mut decoder = Decoder { lines, carry: &mut record.carry, stamper: intake.stamper, out };
                let consumed = match &self.settings.options.offset_header {
                    Some(header) => decoder.feed_with_offsets(raw, is_last, record.print.offset, header),
                    None => decoder.feed(raw, is_last),
                };
                if consumed > 0 || end.is_some() {
                    record.print.advance(&window[..overlap + consumed]);
                    file.leftover = window.len() - overlap - consumed;
                    (file.at_end, file.checked_size) = (end.is_some(), record.stamp.size);
                    if std::mem::take(&mut file.failed) {
                        self.context.monitor.clear(&record.path.to_string_lossy());
                    }
                    return io::Result::Ok(Some(end));
                }
                len = (len * 4).min(lines.window_max()).max(len + 1);
            }
        });
        let end = read.transpose()?.flatten();
        if end.is_none() {
            self.emptied(id);
        }
        Ok(end)
    }

    /// Sends what has waited long enough at the end of a file. `end` is set if a read has just met it.
    fn at_end(&mut self, id: Id, end: Option<End>, intake: &mut Intake<'_>) -> io::Result<Next> {
        let (settings, now, once) = (self.settings.clone(), self.now, self.context.once);
        let (successor, deleted) = (self.files.successor(id), self.deleted.contains_key(&id));
        let Some(file) = self.files.get_mut(id) else { return Ok(Next::OnChange) };
        if let Some(end) = end {
            file.broken = if let End::Broken(why) = end { Some(why) } else { None };
        }
        let (record, quiet) = (&file.record, now - file.changed_at);
        let timeout = settings.options.partial_line_timeout.map_or(5000, |span| span.millis());
        let line_timeout = if record.stamp.size % 4096 == 0 { timeout.saturating_mul(60) } else { timeout };
        let superseded = successor.is_some() || record.rotated_out;
        // A writer with half a block in its buffer flushes that only when it is told of the rotation.
        let is_rotated = file.renamed && quiet >= if record.stamp.size % 4096 == 0 { timeout } else { ROTATED_QUIET };
        // Names alone can mislead, so a file that was not seen to be rotated gets its full time.
        let is_stale = now - record.stamp.modified() >= timeout.max(settings.lines.group_timeout());
        let is_old = is_rotated || (is_stale && !file.renamed);
        let finished = match &file.broken {
            Some(_) => once || deleted || quiet >= timeout,
            None => once || deleted || record.gzip || (superseded && is_old),
        };
        let (has_line, was_settled) = (file.leftover > 0, record.settled);

        if let Some(why) = file.broken.take_if(|_| finished) {
            let path = file.record.path.to_string_lossy();
            self.context.monitor.fault(
                &path,
                &format!("{path} is a damaged or unfinished gzip file, and was read as far as it goes: {why}"),
            );
            self.gathered.notes.note("damaged gzip files", 1);
            // The line that the damage cuts is not a line, and the file may yet be completed.
            (file.leftover, file.failed) = (0, true);
        } else if file.broken.is_some() {
            return Ok(Next::Tick(true));
        } else if has_line
            && (finished || quiet >= line_timeout)
            && self.read_batch(id, true, intake)?.is_none_or(|end| end.is_none())
        {
            return Ok(Next::Soon);
        }
        let Some(file) = self.files.get(id).filter(|file| file.record.gone.is_none()) else {
            return Ok(Next::OnChange);
        };
        let (has_line, carry) = (file.leftover > 0, &file.record.carry);
        if !has_line && (carry.holds_group() || carry.holds_pieces()) {
            let heir = successor.filter(|next| {
                settings.lines.is_container() && self.files.get(*next).is_some_and(|next| next.record.print.offset == 0)
            });
            // Until the runtime has made the next file, the rest of a split line may still come.
            let pieces = once || deleted || quiet >= timeout.saturating_mul(60) || (finished && successor.is_some());
            self.flush_carry(id, heir, finished || quiet >= settings.lines.group_timeout(), pieces, intake);
        }

        let Some(file) = self.files.get(id) else { return Ok(Next::OnChange) };
        let waits = has_line || file.record.carry.holds_group() || file.record.carry.holds_pieces();
        if !waits && !was_settled {
            self.files.edit(id, |file| file.record.settled = true);
        }
        Ok(if waits {
            Next::Tick(superseded && quiet < ROTATED_QUIET)
        } else if deleted {
            self.lose_sight(id, false);
            self.scan_wanted = true;
            Next::OnChange
        } else if once
            || quiet > LIVELY
            || now - self.files.get(id).map_or(0, |file| file.record.stamp.modified()) > LIVELY
        {
            Next::OnChange
        } else {
            Next::Tick(false)
        })
    }

    /// Hands what a file holds back to its heir, or else sends the parts of it that are due.
    fn flush_carry(&mut self, id: Id, heir: Option<Id>, groups: bool, pieces: bool, intake: &mut Intake<'_>) {
        let Some(mut carry) = self.files.get(id).map(|file| file.record.carry.clone()) else { return };
        if let Some(heir) = heir {
            self.files.edit(heir, |next| {
                carry.hand_over(&mut next.record.carry);
                (next.record.settled, next.changed_at) = (false, self.now);
            });
            self.enqueue(heir);
        }
        if groups {
            Decoder {
                lines: &self.settings.lines,
                carry: &mut carry,
                stamper: intake.stamper,
                out: &mut self.gathered,
            }
            .flush(pieces);
        }
        if self.files.get(id).is_some_and(|file| file.record.carry != carry) {
            self.files.edit(id, |file| file.record.carry = carry);
        }
    }
}
