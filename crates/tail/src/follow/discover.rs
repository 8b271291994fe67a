//! Finding files, and finding again the ones that have left their names.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use millrace_model::Millis;
use millrace_model::options::{Size, Start};
use tracing::warn;

use super::Follower;
use super::files::{Gone, Id, Record};
use super::glob::Globs;
use super::names::{self, Rank};
use crate::reader::{Identity, Reader, Stamp};

/// Scans come no closer than this, and take no more than a hundredth of the time.
const SCAN_EVERY: Duration = Duration::from_secs(1);
/// How many files of a like name are compared with one that is gone.
const COPIES_TRIED: usize = 16;

/// The folders that one scan had to look into for lost files.
#[derive(Default)]
struct Listings(HashMap<PathBuf, Listing>);

#[derive(Default)]
struct Listing {
    /// Sorted.
    names: Vec<OsString>,
    by_inode: HashMap<u64, OsString>,
    by_stem: HashMap<Vec<u8>, Vec<(PathBuf, Metadata)>>,
}

impl Listings {
    fn of(&mut self, folder: &Path) -> &mut Listing {
        self.0.entry(folder.to_owned()).or_insert_with(|| {
            let entries: Vec<_> = folder
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| (entry.ino(), entry.file_name()))
                .collect();
            let mut names: Vec<_> = entries.iter().map(|(_, name)| name.clone()).collect();
            names.sort();
            Listing { names, by_inode: entries.into_iter().collect(), by_stem: HashMap::new() }
        })
    }

    /// The files beside `path` whose names start like its own and match no glob, newest first.
    fn siblings(&mut self, path: &Path, globs: &Globs) -> &[(PathBuf, Metadata)] {
        let (folder, stem) = (path.parent().unwrap_or(path), names::stem(path));
        let Listing { names, by_stem, .. } = self.of(folder);
        by_stem.entry(stem.to_vec()).or_insert_with(|| {
            let from = names.partition_point(|name| name.as_bytes() < stem);
            let alike = names[from..].iter().map_while(|name| Some((name, name.as_bytes().strip_prefix(stem)?)));
            let alike = alike.filter(|(_, rest)| rest.first().is_some_and(|next| b".-_".contains(next)));
            let paths =
                alike.map(|(name, _)| folder.join(name)).filter(|path| !globs.matches(path) && !globs.excludes(path));
            let mut siblings: Vec<_> = paths
                .filter_map(|path| path.metadata().ok().filter(Metadata::is_file).map(|meta| (path, meta)))
                .collect();
            siblings.sort_by_key(|(_, meta)| std::cmp::Reverse(Stamp::from(meta).modified()));
            siblings
        })
    }
}

fn is_at(path: &Path, identity: Identity) -> Option<Metadata> {
    path.metadata().ok().filter(|meta| Identity::from(meta) == identity)
}

impl Follower {
    pub(super) fn discover(&mut self) {
        let hints = self.watcher.hints();
        self.scan_wanted |= hints.names_changed;
        let due = self.last_scan.is_none_or(|(ended, took)| match self.scan_wanted {
            true => ended.elapsed() >= took * 10,
            false => !self.context.once && ended.elapsed() >= SCAN_EVERY.max(took * 100),
        });
        if due {
            return self.scan();
        }
        for path in hints.paths.iter().filter(|path| self.settings.globs.matches(path)).collect::<Vec<_>>() {
            if let Some(meta) = path.metadata().ok().filter(Metadata::is_file) {
                self.observe(path, &meta);
            }
        }
    }

    fn scan(&mut self) {
        let (started, settings, monitor) = (Instant::now(), self.settings.clone(), self.context.monitor.clone());
        self.scan_wanted = false;
        self.scans += 1;
        self.files.sweep_open();
        for pattern in &settings.globs.patterns {
            let walk = settings.globs.walk(pattern);
            walk.folders.iter().for_each(|folder| self.watcher.watch(folder));
            let (mut files, mut folders, mut error) = (0, 0, walk.errors.first().cloned());
            for path in &walk.files {
                match path.metadata() {
                    Ok(meta) if meta.is_file() => {
                        self.observe(path, &meta);
                        files += 1;
                    }
                    Ok(meta) => folders += usize::from(meta.is_dir()),
                    Err(denied) if denied.kind() == std::io::ErrorKind::PermissionDenied => {
                        error = Some(format!("cannot reach {}: {denied}", path.display()))
                    }
                    Err(_) => {}
                }
            }
            let text = &pattern.text;
            match error {
                Some(error) => monitor.fault(text, &error),
                None if files > 0 => monitor.clear(text),
                None if folders > 0 => monitor
                    .notice(text, &format!("`{text}` matches only folders; add `/*` to follow the files in them")),
                None => monitor.notice(text, &format!("`{text}` matches no file")),
            }
        }
        let mut listings = Listings::default();
        let missing: Vec<Id> =
            self.files.present().filter(|(_, file)| file.seen != self.scans).map(|(id, _)| id).collect();
        missing.into_iter().for_each(|id| self.find_again(id, &mut listings));
        let gone = self.files.gone.iter().take_while(|(reported, ..)| !reported).map(|(.., id)| *id);
        gone.collect::<Vec<_>>().into_iter().for_each(|id| self.find_copy(id, &mut listings));
        for record in std::mem::take(&mut self.unmarked) {
            let since = record.stamp.modified() - i64::from(record.unread() > 0);
            self.track_rotations(&record, since, Rank::OLDEST, &mut listings);
        }
        self.last_scan = Some((Instant::now(), started.elapsed()));
    }

    /// Takes note of a file that matches a glob.
    pub(super) fn observe(&mut self, path: &Path, meta: &Metadata) {
        let (identity, stamp) = (Identity::from(meta), Stamp::from(meta));
        let target = || path.is_symlink().then(|| path.canonicalize().ok()).flatten().unwrap_or_default();
        let Some(id) = self.files.find(identity) else {
            let inherited =
                self.positions.as_ref().and_then(|positions| positions.inherited(path, identity.inode, stamp.size));
            let skip_to =
                inherited.or((self.is_first_run && self.settings.options.start == Start::Latest).then_some(stamp.size));
            self.track(Record { elsewhere: target(), skip_to, ..Record::new(path, identity, stamp) });
            return;
        };
        let Some(record) = self.files.get(id).map(|file| &file.record) else { return };
        // A second name for the same file changes nothing.
        let relinked = record.path == path && record.location() != path && is_at(record.location(), identity).is_none();
        let moved = record.rotated_out
            || relinked
            || (record.path != path
                && (is_at(&record.path, identity).is_none() || !self.settings.globs.matches(&record.path)));
        if moved {
            self.files.relocate(id, |record| {
                (record.path, record.elsewhere, record.rotated_out) = (path.to_owned(), target(), false)
            });
        }
        if moved {
            self.note_rename(id);
        }
        self.look_at(id, stamp, moved);
    }

    /// Starts to follow a file.
    pub(super) fn track(&mut self, record: Record) -> Id {
        let stamp = record.stamp;
        let id = self.files.add(record, self.now);
        self.look_at(id, stamp, true);
        // The file that it takes over from may have had last lines since that was looked at.
        if let Some(older) = self.files.predecessor(id) {
            self.files.fall_behind(older);
            self.enqueue(older);
        }
        id
    }

    /// Gives a file that is known to be there a turn, if it needs one.
    fn look_at(&mut self, id: Id, stamp: Stamp, is_news: bool) {
        let Some(file) = self.files.get_mut(id) else { return };
        let (first_sight, awaited) = (file.seen == 0, std::mem::take(&mut file.awaits_scan));
        file.seen = self.scans;
        let has_work = !file.record.settled || file.record.stamp != stamp;
        if file.record.print.offset == 0
            && file.record.stamp != stamp
            && (first_sight || stamp.size <= file.record.stamp.size)
        {
            self.unmarked.push(file.record.clone());
        }
        if stamp.size > file.record.stamp.size {
            // If it is deleted before it can be opened, this is how much is lost.
            self.files.edit(id, |file| file.note_stamp(stamp, self.now));
        }
        if self.files.has_spare_descriptors() && (has_work || first_sight) {
            self.files.open(id).ok();
        }
        if has_work && (is_news || first_sight || awaited) {
            self.files.fall_behind(id);
        }
        if has_work {
            self.enqueue(id);
        }
    }

    /// Looks for a file that the globs did not find.
    fn find_again(&mut self, id: Id, listings: &mut Listings) {
        let Some(file) = self.files.get(id) else { return };
        let record = &file.record;
        // The configuration has changed, and no longer asks for it.
        if !self.settings.globs.matches(&record.path) {
            return self.let_go(id);
        }
        let (old, folder) = (record.location().to_owned(), record.location().parent().unwrap_or(&record.path));
        let found = is_at(&old, record.identity).map(|meta| (old.clone(), meta)).or_else(|| {
            let path = folder.join(listings.of(folder).by_inode.get(&record.identity.inode)?);
            is_at(&path, record.identity).map(|meta| (path, meta))
        });
        let open = file.reader.as_ref().and_then(|reader| reader.metadata().ok());
        let (was_out, is_quiet) =
            (record.rotated_out, record.settled && self.now - record.stamp.modified() > self.forget_after());
        match (found, open) {
            // It was renamed while the scan ran.
            (Some((path, meta)), _) if self.settings.globs.matches(&path) => self.observe(&path, &meta),
            (Some((_, meta)), _) | (None, Some(meta)) if was_out && is_quiet && Stamp::from(&meta) == record.stamp => {
                self.let_go(id)
            }
            (Some((path, meta)), _) => self.follow_outside(id, path, &meta, listings),
            (None, Some(meta)) if meta.nlink() == 0 => {
                self.deleted.entry(id).or_insert(self.now);
                self.files.edit(id, |file| file.note_stamp(Stamp::from(&meta), self.now));
                self.files.rank_as_deleted(id);
                self.enqueue(id);
            }
            // It was moved to another folder, and only the descriptor leads to it.
            (None, Some(meta)) => self.follow_outside(id, old, &meta, listings),
            (None, None) => self.lose_sight(id, false),
        }
    }

    /// Goes on with a file under a name that matches no glob.
    fn follow_outside(&mut self, id: Id, path: PathBuf, meta: &Metadata, listings: &mut Listings) {
        let Some(record) = self.files.get(id).map(|file| file.record.clone()) else { return };
        let moved = !record.rotated_out || record.location() != path;
        if moved {
            self.files.relocate(id, |record| (record.elsewhere, record.rotated_out) = (path.clone(), true));
            self.note_rename(id);
        }
        self.look_at(id, Stamp::from(meta), moved);
        if record.rotated_out {
            return;
        }
        // The log may have been rotated more than once since it was last seen.
        self.track_rotations(&record, Stamp::from(meta).modified() - 1, names::classify(&path).1, listings);
    }

    /// Looks beside a file that is gone for a copy that no glob matches. Each scan does so until the loss is
    /// reported, since one can come just as the copy is being compressed.
    fn find_copy(&mut self, id: Id, listings: &mut Listings) {
        let Some(record) = self.files.get(id).map(|file| &file.record).filter(|record| record.gone.is_some()) else {
            return;
        };
        if record.print.offset == 0 {
            self.unmarked.push(record.clone());
        }
        let mut siblings = listings.siblings(record.location(), &self.settings.globs).to_vec();
        let family = names::classify(record.location()).0;
        siblings.retain(|(path, meta)| {
            let is_rotation = names::classify(path).0 == family
                || path.as_os_str().as_bytes().starts_with(record.location().as_os_str().as_bytes());
            is_rotation && record.print.offset > 0 && self.files.find(meta.into()).is_none()
        });
        let continues = |path: &Path| {
            Reader::open(path)
                .and_then(|mut reader| reader.continues(&record.print))
                .is_ok_and(|same| same == Some(true))
        };
        let copy = siblings.into_iter().take(COPIES_TRIED).find(|(path, _)| continues(path));
        self.files.relocate(id, |record| match &copy {
            Some((_, meta)) => {
                (record.gone, record.identity, record.stamp, record.settled) = (None, meta.into(), meta.into(), false)
            }
            None => record.gone.iter_mut().for_each(|gone| gone.searched = true),
        });
        if let Some((path, meta)) = copy {
            self.follow_outside(id, path, &meta, listings);
        }
    }

    /// Keeps a record whose contents are no longer to be found, in case a copy appears.
    pub(super) fn lose_sight(&mut self, id: Id, emptied: bool) {
        self.deleted.remove(&id);
        self.files
            .get(id)
            .filter(|file| file.failed)
            .inspect(|file| self.context.monitor.clear(&file.record.path.to_string_lossy()));
        self.files.relocate(id, |record| {
            record.gone = Some(Gone { since: self.now, emptied, searched: false, reported: false })
        });
    }

    /// Stops following a file that is still there, with nothing to look for and no loss to count.
    fn let_go(&mut self, id: Id) {
        self.files.relocate(id, |record| {
            record.gone = Some(Gone { since: self.now, emptied: false, searched: true, reported: true })
        });
    }

    /// Its writer may not have noticed yet, so its quiet time starts now.
    fn note_rename(&mut self, id: Id) {
        self.files.get_mut(id).into_iter().for_each(|file| (file.renamed, file.changed_at) = (true, self.now));
    }

    /// Follows the rotations of a file's log that no glob matches and that were written after `since`. Whatever of
    /// them has been read before is recognised by its contents.
    fn track_rotations(&mut self, record: &Record, since: Millis, newer_than: Rank, listings: &mut Listings) {
        let family = names::classify(record.location()).0;
        for (sibling, meta) in listings.siblings(record.location(), &self.settings.globs).to_vec() {
            let (identity, stamp, class) = (Identity::from(&meta), Stamp::from(&meta), names::classify(&sibling));
            let is_missed =
                class.0 == family && class.1 > newer_than && sibling != record.location() && stamp.modified() > since;
            if is_missed && self.files.find(identity).is_none() {
                self.track(Record {
                    elsewhere: sibling,
                    rotated_out: true,
                    ..Record::new(&record.path, identity, stamp)
                });
            }
        }
    }

    pub(super) fn forget_after(&self) -> i64 {
        self.settings.options.forget_after.map_or(86_400_000, |span| span.millis())
    }

    /// Closes deleted files that are past the limits, and reports how much disk the rest hold.
    pub(super) fn release_deleted(&mut self) {
        let size = |follower: &Self, id: Id| follower.files.get(id).map_or(0, |file| file.record.stamp.size);
        let mut held: u64 = self.deleted.keys().map(|id| size(self, *id)).sum();
        let (after, over) = (self.settings.options.release_deleted.after, self.settings.options.release_deleted.over);
        for (id, since) in self.deleted.clone() {
            if after.is_some_and(|after| self.now - since >= after.millis()) || over.is_some_and(|over| held > over.0) {
                held -= size(self, id);
                let Some(record) = self.files.get(id).map(|file| &file.record) else { continue };
                let (file, unread) = (record.path.display(), Size(record.unread()));
                warn!(stage = %self.context.stage, %file, %unread, "a deleted file was released before it was read to its end");
                self.lose_sight(id, false);
            }
        }
        self.context.monitor.gauge("bytes held in deleted files", held);
    }
}
