//! The files that a source knows, with the indexes that keep every operation cheap however many there are.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use millrace_model::Millis;
use millrace_runtime::stage::{Failure, State, Txn};
use serde::{Deserialize, Serialize};

use super::names::{self, Family, Rank};
use crate::lines::Carry;
use crate::print::Print;
use crate::reader::{Identity, Reader, Stamp};

pub type Id = u64;
/// A file's place among all files: its log, then its age within that.
type Place = (Family, Rank, Id);

const KEY_PREFIX: &[u8] = b"f";

/// Serde would refuse a path that is not UTF-8.
mod raw_path {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(path.as_os_str().as_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Vec::deserialize(deserializer).map(|bytes| OsString::from_vec(bytes).into())
    }
}

/// What is stored of a file. Its fields keep their order.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    /// The name under which it last matched a glob.
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    /// Where it really is, if that differs: a link's target, or a rotated name that matches no glob. Else empty.
    #[serde(with = "raw_path")]
    pub elsewhere: PathBuf,
    /// It has been rotated to a name that matches no glob.
    pub rotated_out: bool,
    pub family: Family,
    pub identity: Identity,
    pub print: Print,
    pub carry: Carry,
    /// How it last looked.
    pub stamp: Stamp,
    /// With that stamp, nothing in it is left to do.
    pub settled: bool,
    /// It is to be passed over up to this size, unread.
    pub skip_to: Option<u64>,
    pub gzip: bool,
    pub gone: Option<Gone>,
}

/// The contents that a record describes are no longer to be found.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Gone {
    pub since: Millis,
    /// The file is still there, with other contents.
    pub emptied: bool,
    /// Its folder has been searched for a copy.
    pub searched: bool,
    /// What it had left unread has been counted.
    pub reported: bool,
}

impl Record {
    pub fn new(path: &Path, identity: Identity, stamp: Stamp) -> Self {
        let (elsewhere, print, carry) = Default::default();
        let (path, family) = (path.to_owned(), names::classify(path).0);
        Self {
            path,
            elsewhere,
            rotated_out: false,
            family,
            identity,
            print,
            carry,
            stamp,
            settled: false,
            skip_to: None,
            gzip: false,
            gone: None,
        }
    }

    /// The name to open it by.
    pub fn location(&self) -> &Path {
        if self.elsewhere.as_os_str().is_empty() { &self.path } else { &self.elsewhere }
    }

    /// The bytes known to be left. For gzip, the whole size until it is done.
    pub fn unread(&self) -> u64 {
        match (self.settled, self.gzip) {
            (true, _) => 0,
            (_, true) => self.stamp.size,
            _ => self.stamp.size.saturating_sub(self.print.offset.max(self.skip_to.unwrap_or(0))),
        }
    }

    fn rank(&self) -> Rank {
        // A link is ranked by its own name.
        let (family, rank) = names::classify(if self.rotated_out { self.location() } else { &self.path });
        if family == self.family { rank } else { Rank::ROTATED }
    }
}

pub struct Tracked {
    pub record: Record,
    pub reader: Option<Reader>,
    rank: Rank,
    /// What it contributes to the indexes, as of the last [`Files::edit`].
    indexed: (Option<Identity>, Option<u32>, u64),
    pub queued: bool,
    /// The number of the scan that last saw it.
    pub seen: u64,
    /// When it was last seen to change.
    pub changed_at: Millis,
    /// Its last read reached the end, and it has not changed since.
    pub at_end: bool,
    /// The size at which it stops holding up newer rotations, and at which a single run stops reading it.
    pub goal: Option<u64>,
    /// Since when it has been taken for a copy in the making.
    pub held_since: Option<Millis>,
    /// It was emptied, and waits for the scan that may find the copy.
    pub awaits_scan: bool,
    /// It has been seen to be rotated.
    pub renamed: bool,
    /// Its size when it was last known to hold the contents of its record.
    pub checked_size: u64,
    /// The length of the unfinished line at its end.
    pub leftover: usize,
    /// Why its gzip stream ended early.
    pub broken: Option<String>,
    /// A fault has been reported for it, and is withdrawn once it has changed or can be read.
    pub failed: bool,
}

impl Tracked {
    pub fn note_stamp(&mut self, stamp: Stamp, now: Millis) {
        if self.record.stamp != stamp {
            if stamp.size < self.record.stamp.size {
                self.checked_size = self.record.stamp.size;
            }
            (self.record.stamp, self.record.settled, self.at_end, self.changed_at) = (stamp, false, false, now);
        }
    }
}

#[derive(Default)]
pub struct Files {
    all: HashMap<Id, Tracked>,
    next_id: Id,
    by_identity: HashMap<Identity, Id>,
    /// By first line, and whether they are gone.
    by_lead: BTreeSet<(u32, bool, Id)>,
    /// The files that are not gone.
    places: BTreeSet<Place>,
    /// Those that may have something to read, and that newer rotations of their log therefore wait for.
    behind: BTreeSet<Place>,
    /// Files whose predecessor has just caught up.
    next_in_line: Vec<Id>,
    pub gone: BTreeSet<(bool, Millis, Id)>,
    dirty: BTreeSet<Id>,
    open: VecDeque<Id>,
    max_open: usize,
    unread: u64,
}

impl Files {
    pub fn restore(state: State, max_open: usize) -> Result<Self, Failure> {
        let mut files = Self { max_open, ..Self::default() };
        for (key, value) in state {
            if let Some(id) = key.strip_prefix(KEY_PREFIX).and_then(|id| id.try_into().ok()) {
                files.next_id = Id::from_be_bytes(id);
                files.add(postcard::from_bytes(&value)?, 0);
            }
        }
        files.dirty.clear();
        Ok(files)
    }

    pub fn save(&mut self, txn: &mut Txn) -> Result<(), Failure> {
        for id in std::mem::take(&mut self.dirty) {
            let key = [KEY_PREFIX, &id.to_be_bytes()].concat();
            match self.all.get(&id) {
                Some(file) => txn.put(key, postcard::to_stdvec(&file.record)?),
                None => txn.delete(key),
            }
        }
        Ok(())
    }

    pub fn add(&mut self, record: Record, now: Millis) -> Id {
        let id = self.next_id;
        self.next_id += 1;
        let file = Tracked {
            rank: record.rank(),
            checked_size: record.stamp.size,
            record,
            reader: None,
            indexed: (None, None, 0),
            queued: false,
            seen: 0,
            changed_at: now,
            at_end: false,
            goal: None,
            held_since: None,
            awaits_scan: false,
            leftover: 0,
            renamed: false,
            broken: None,
            failed: false,
        };
        self.all.insert(id, file);
        self.index(id);
        id
    }

    pub fn remove(&mut self, id: Id) -> Option<Record> {
        self.catch_up(id);
        self.unindex(id);
        self.dirty.insert(id);
        self.all.remove(&id).map(|file| file.record)
    }

    fn unindex(&mut self, id: Id) -> Option<bool> {
        let file = self.all.get(&id)?;
        let (place, (identity, lead, unread)) = ((file.record.family, file.rank, id), file.indexed);
        identity
            .filter(|identity| self.by_identity.get(identity) == Some(&id))
            .map(|identity| self.by_identity.remove(&identity));
        lead.map(|lead| self.by_lead.remove(&(lead, file.record.gone.is_some(), id)));
        file.record.gone.map(|gone| self.gone.remove(&(gone.reported, gone.since, id)));
        self.unread -= unread;
        self.places.remove(&place);
        Some(self.behind.remove(&place))
    }

    fn index(&mut self, id: Id) {
        let Some(file) = self.all.get_mut(&id) else { return };
        let record = &file.record;
        file.indexed = match record.gone {
            Some(_) => (None, record.print.lead(), 0),
            None => (Some(record.identity), record.print.lead(), record.unread()),
        };
        self.by_identity.extend(file.indexed.0.map(|identity| (identity, id)));
        self.by_lead.extend(file.indexed.1.map(|lead| (lead, record.gone.is_some(), id)));
        self.unread += file.indexed.2;
        match record.gone {
            Some(gone) => self.gone.insert((gone.reported, gone.since, id)),
            None => self.places.insert((record.family, file.rank, id)),
        };
        self.dirty.insert(id);
    }

    /// Changes what is stored of a file, but not where it is.
    pub fn edit<T>(&mut self, id: Id, change: impl FnOnce(&mut Tracked) -> T) -> Option<T> {
        let was_behind = self.unindex(id)?;
        let result = self.all.get_mut(&id).map(change);
        self.index(id);
        self.behind.extend(self.place(id).filter(|_| was_behind));
        result
    }

    /// Changes a file's name, log or presence.
    pub fn relocate(&mut self, id: Id, change: impl FnOnce(&mut Record)) {
        self.catch_up(id);
        self.edit(id, |file| {
            change(&mut file.record);
            file.rank = file.record.rank();
            file.reader.take_if(|_| file.record.gone.is_some());
        });
    }

    pub fn get(&self, id: Id) -> Option<&Tracked> {
        self.all.get(&id)
    }

    /// For what is not stored. Change the record through [`Files::edit`].
    pub fn get_mut(&mut self, id: Id) -> Option<&mut Tracked> {
        self.all.get_mut(&id)
    }

    pub fn find(&self, identity: Identity) -> Option<Id> {
        self.by_identity.get(&identity).copied()
    }

    /// The files that are not gone.
    pub fn present(&self) -> impl Iterator<Item = (Id, &Tracked)> {
        self.places.iter().filter_map(|(.., id)| Some((*id, self.all.get(id)?)))
    }

    /// The files that start with a line, newest first.
    pub fn with_lead(&self, lead: u32, gone: bool) -> impl Iterator<Item = (Id, &Record)> {
        self.by_lead
            .range((lead, gone, 0)..=(lead, gone, Id::MAX))
            .rev()
            .filter_map(|(.., id)| Some((*id, &self.all.get(id)?.record)))
    }

    pub fn unread(&self) -> u64 {
        self.unread
    }

    fn place(&self, id: Id) -> Option<Place> {
        self.all.get(&id).filter(|file| file.record.gone.is_none()).map(|file| (file.record.family, file.rank, id))
    }

    /// The rotations of a log.
    pub fn family(&self, family: Family) -> impl Iterator<Item = &Record> {
        let places = self.places.range((family, Rank::OLDEST, 0)..=(family, Rank::NEWEST, Id::MAX));
        places.filter_map(|(.., id)| Some(&self.all.get(id)?.record))
    }

    /// Puts a file that has lost its name before all that have one, such as its own gzip.
    pub fn rank_as_deleted(&mut self, id: Id) {
        self.catch_up(id);
        self.edit(id, |file| (file.rank, file.awaits_scan) = (Rank::OLDEST, false));
        self.fall_behind(id);
    }

    /// The next older rotation of the same log.
    pub fn predecessor(&self, id: Id) -> Option<Id> {
        let place = self.place(id)?;
        self.places.range(..place).next_back().filter(|other| other.0 == place.0).map(|other| other.2)
    }

    /// The next newer rotation of the same log.
    pub fn successor(&self, id: Id) -> Option<Id> {
        let place = self.place(id)?;
        self.places
            .range((Bound::Excluded(place), Bound::Unbounded))
            .next()
            .filter(|other| other.0 == place.0)
            .map(|other| other.2)
    }

    fn first_behind(&self, family: Family) -> Option<Place> {
        self.behind.range((family, Rank::OLDEST, 0)..=(family, Rank::NEWEST, Id::MAX)).next().copied()
    }

    pub fn is_anything_behind(&self, family: Family) -> bool {
        self.first_behind(family).is_some()
    }

    /// Makes newer rotations wait until this file has been read as far as it goes now.
    pub fn fall_behind(&mut self, id: Id) {
        if self.place(id).is_some_and(|place| self.behind.insert(place)) {
            self.all.entry(id).and_modify(|file| file.goal = None);
        }
    }

    /// Whether an older rotation comes first. If so, the file gets its turn when that one has caught up.
    pub fn must_wait(&mut self, id: Id) -> bool {
        let waits = self.place(id).is_some_and(|place| self.first_behind(place.0).is_some_and(|first| first < place));
        if waits {
            self.fall_behind(id);
        }
        waits
    }

    pub fn catch_up(&mut self, id: Id) {
        if let Some(place) = self.place(id).filter(|place| self.behind.remove(place)) {
            self.next_in_line.extend(self.first_behind(place.0).map(|next| next.2));
        }
    }

    pub fn next_in_line(&mut self) -> Option<Id> {
        self.next_in_line.pop()
    }

    pub fn has_next_in_line(&self) -> bool {
        !self.next_in_line.is_empty()
    }

    pub fn has_spare_descriptors(&self) -> bool {
        self.open.len() < self.max_open
    }

    /// How many gzip files are being read.
    pub fn inflating(&self) -> usize {
        self.open
            .iter()
            .filter(|id| self.all.get(id).is_some_and(|file| file.reader.as_ref().is_some_and(Reader::is_inflating)))
            .count()
    }

    /// Makes sure that a file is open. `false` if its name no longer leads to it.
    pub fn open(&mut self, id: Id) -> io::Result<bool> {
        let Some(file) = self.all.get(&id) else { return Ok(false) };
        if file.reader.is_some() {
            return Ok(true);
        }
        let reader = match Reader::open(file.record.location()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            reader => reader?,
        };
        if Identity::from(&reader.metadata()?) != file.record.identity {
            return Ok(false);
        }
        self.make_room();
        self.all.entry(id).and_modify(|file| file.reader = Some(reader));
        self.open.push_back(id);
        Ok(true)
    }

    /// Forgets the descriptors of files that have been closed or removed.
    pub fn sweep_open(&mut self) {
        self.open.retain(|id| self.all.get(id).is_some_and(|file| file.reader.is_some()));
    }

    /// Closes the file that was opened longest ago, unless it could not be opened again or would be costly to.
    fn make_room(&mut self) {
        for _ in 0..self.open.len() {
            if self.has_spare_descriptors() {
                return;
            }
            let Some(id) = self.open.pop_front() else { return };
            let Some(file) = self.all.get_mut(&id) else { continue };
            let precious = |reader: &mut Reader| {
                reader.is_inflating()
                    || !file
                        .record
                        .location()
                        .metadata()
                        .is_ok_and(|meta| Identity::from(&meta) == file.record.identity)
            };
            if file.reader.take_if(|reader| !precious(reader)).is_none() && file.reader.is_some() {
                self.open.push_back(id);
            }
        }
    }
}
