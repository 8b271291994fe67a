//! A file system in memory that knows what has been synced.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_log::fs::{File, Fs, Open, Space, Stat};
use parking_lot::{Mutex, MutexGuard};

/// What happens at the chosen write, sync, rename or unlink.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// It and everything after it fail. A write is torn.
    Stop,
    /// It alone fails. As on Linux, a failed sync drops what it should have written, and the next succeeds.
    Fail,
}

/// What becomes of unsynced changes at a restart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    All,
    /// Each folder's changes, and each piece of each write, survive or not by this seed.
    Some(u64),
    /// Only the process died, and they are still unsynced.
    None,
}

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    SetLen(usize),
}

impl Change {
    fn apply(&self, data: &mut Vec<u8>) {
        match self {
            Self::SetLen(len) => data.resize(*len, 0),
            Self::Write(at, bytes) => {
                if data.len() < at + bytes.len() {
                    data.extend_from_slice(&vec![0; at + bytes.len() - data.len()]);
                }
                data[*at..at + bytes.len()].copy_from_slice(bytes);
            }
        }
    }
}

#[derive(Clone, Default)]
struct Inode {
    data: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Change>,
}

/// Paths, each with its inode, or `None` for a folder.
type Names = BTreeMap<PathBuf, Option<usize>>;

#[derive(Clone, Default)]
struct Disk {
    inodes: Vec<Inode>,
    names: Names,
    synced_names: Names,
    locks: BTreeSet<PathBuf>,
    operations: u64,
    fault: Option<(u64, Fault)>,
    stopped: bool,
    capacity: Option<u64>,
}

impl Disk {
    /// Counts an operation that changes something, and fails it if it is the chosen one.
    fn operate(&mut self) -> io::Result<()> {
        self.operations += 1;
        let fault = self.fault.filter(|(at, _)| *at == self.operations).map(|(_, fault)| fault);
        self.stopped |= fault == Some(Fault::Stop);
        fault.map_or(Ok(()), |_| Err(io::Error::other("an injected fault")))
    }

    fn used(&self) -> u64 {
        self.names.values().flatten().map(|inode| self.inodes[*inode].data.len() as u64).sum()
    }

    fn change(&mut self, inode: usize, change: Change) {
        change.apply(&mut self.inodes[inode].data);
        self.inodes[inode].unsynced.push(change);
    }

    fn write(&mut self, inode: usize, at: usize, mut bytes: Vec<u8>) -> io::Result<()> {
        let mut result = self.operate().inspect_err(|_| bytes.truncate(bytes.len() / 2));
        let room = self.capacity.map_or(usize::MAX / 2, |capacity| capacity.saturating_sub(self.used()) as usize);
        let fits = (self.inodes[inode].data.len() + room).saturating_sub(at);
        if bytes.len() > fits {
            bytes.truncate(fits);
            result = Err(ErrorKind::StorageFull.into());
        }
        self.change(inode, Change::Write(at, bytes));
        result
    }

    fn sync_dir(&mut self, dir: &Path) {
        self.synced_names.retain(|path, _| path.parent() != Some(dir));
        self.synced_names.extend(
            self.names
                .iter()
                .filter(|(path, _)| path.parent() == Some(dir))
                .map(|(path, inode)| (path.clone(), *inode)),
        );
    }

    fn create(&mut self, path: &Path, inode: Option<usize>) -> io::Result<()> {
        path.parent().filter(|parent| self.names.get(*parent) == Some(&None)).ok_or(ErrorKind::NotFound)?;
        self.operate()?;
        self.names.insert(path.to_owned(), inode);
        Ok(())
    }

    fn stat(&self, inode: Option<usize>) -> Stat {
        let len = inode.map_or(0, |inode| self.inodes[inode].data.len() as u64);
        Stat { len, inode: inode.unwrap_or(0) as u64, born: 0, regular: inode.is_some() }
    }
}

#[derive(Clone)]
pub struct SimFs(Arc<Mutex<Disk>>);

impl Default for SimFs {
    fn default() -> Self {
        let names = Names::from([("/".into(), None)]);
        Self(Arc::new(Mutex::new(Disk { synced_names: names.clone(), names, ..Disk::default() })))
    }
}

impl SimFs {
    fn disk(&self) -> io::Result<MutexGuard<'_, Disk>> {
        Some(self.0.lock()).filter(|disk| !disk.stopped).ok_or_else(|| io::Error::other("the machine has stopped"))
    }

    /// How many writes, syncs, renames and unlinks there have been.
    pub fn operations(&self) -> u64 {
        self.0.lock().operations
    }

    /// Chooses an operation, counted from the next one as 1.
    pub fn inject(&self, after: u64, fault: Fault) {
        let mut disk = self.0.lock();
        disk.fault = Some((disk.operations + after, fault));
    }

    pub fn has_stopped(&self) -> bool {
        self.0.lock().stopped
    }

    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity = bytes;
    }

    pub fn used(&self) -> u64 {
        self.0.lock().used()
    }

    /// The disk as the next process finds it. This one stops.
    pub fn restart(&self, loss: Loss) -> Self {
        let mut disk =
            Disk { locks: BTreeSet::new(), operations: 0, fault: None, stopped: false, ..self.0.lock().clone() };
        self.0.lock().stopped = true;
        if loss != Loss::None {
            let mut rng = if let Loss::Some(seed) = loss { Some(fastrand::Rng::with_seed(seed)) } else { None };
            let mut survives = || rng.as_mut().is_some_and(fastrand::Rng::bool);
            for dir in disk.names.clone().into_iter().filter(|(_, inode)| inode.is_none()).map(|(dir, _)| dir) {
                survives().then(|| disk.sync_dir(&dir));
            }
            let names = disk.synced_names.clone();
            disk.synced_names.retain(|path, _| path.ancestors().all(|dir| names.contains_key(dir)));
            disk.names = disk.synced_names.clone();
            for inode in &mut disk.inodes {
                for change in std::mem::take(&mut inode.unsynced) {
                    let pieces = match change {
                        Change::Write(at, bytes) => bytes
                            .chunks(512)
                            .zip((at..).step_by(512))
                            .map(|(piece, at)| Change::Write(at, piece.to_vec()))
                            .collect(),
                        change => vec![change],
                    };
                    pieces.iter().filter(|_| survives()).for_each(|piece| piece.apply(&mut inode.synced));
                }
                inode.data = inode.synced.clone();
            }
        }
        Self(Arc::new(Mutex::new(disk)))
    }

    /// The files whose paths hold `part`, with their contents, in order.
    pub fn files(&self, part: &str) -> Vec<(PathBuf, Vec<u8>)> {
        let disk = self.0.lock();
        let files = disk.names.iter().filter(|(path, _)| path.to_string_lossy().contains(part));
        files.filter_map(|(path, inode)| Some((path.clone(), disk.inodes[(*inode)?].data.clone()))).collect()
    }
}

struct SimFile(SimFs, usize);

impl File for SimFile {
    fn read_at(&self, position: u64, len: usize) -> io::Result<Vec<u8>> {
        let disk = self.0.disk()?;
        let rest = disk.inodes[self.1].data.get(position as usize..).unwrap_or_default();
        Ok(rest[..len.min(rest.len())].to_vec())
    }

    fn write_at(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        self.0.disk()?.write(self.1, position as usize, parts.concat())
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.write_at(self.stat()?.len, &[bytes])
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        let mut disk = self.0.disk()?;
        disk.operate().map(|()| disk.change(self.1, Change::SetLen(len as usize)))
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.write_at(0, &[&vec![0; len as usize]])
    }

    fn try_lock(&self) -> bool {
        true
    }

    fn sync(&self) -> io::Result<()> {
        let mut disk = self.0.disk()?;
        let (result, stopped) = (disk.operate(), disk.stopped);
        let Inode { synced, unsynced, .. } = &mut disk.inodes[self.1];
        if !stopped {
            unsynced.drain(..).filter(|_| result.is_ok()).for_each(|change| change.apply(synced));
        }
        result
    }

    fn stat(&self) -> io::Result<Stat> {
        Ok(self.0.disk()?.stat(Some(self.1)))
    }
}

struct Lock(SimFs, PathBuf);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.0.lock().locks.remove(&self.1);
    }
}

impl Fs for SimFs {
    fn open(&self, path: &Path, mode: Open) -> io::Result<Box<dyn File>> {
        let mut disk = self.disk()?;
        if mode != Open::Read && !disk.names.contains_key(path) {
            let inode = disk.inodes.len();
            disk.inodes.push(Inode::default());
            disk.create(path, Some(inode))?;
        }
        let inode = disk.names.get(path).ok_or(ErrorKind::NotFound)?.ok_or(ErrorKind::IsADirectory)?;
        Ok(Box::new(SimFile(self.clone(), inode)))
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let disk = self.disk()?;
        Ok(disk.stat(*disk.names.get(path).ok_or(ErrorKind::NotFound)?))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.stat(dir)?;
        let disk = self.disk()?;
        let inside = disk.names.keys().filter(|path| path.parent() == Some(dir));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.disk()?.create(dir, None)
    }

    fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        self.remove(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let mut disk = self.disk()?;
        disk.operate().map(|()| disk.sync_dir(dir))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut disk = self.disk()?;
        let inode = *disk.names.get(from).ok_or(ErrorKind::NotFound)?;
        disk.create(to, inode)?;
        disk.names.remove(from);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.stat(path)?;
        let mut disk = self.disk()?;
        disk.operate()?;
        disk.names.remove(path);
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let disk = self.disk()?;
        let total = disk.capacity.unwrap_or(1 << 40);
        Ok(Space { total, free: total.saturating_sub(disk.used()) })
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Box<dyn Any + Send + Sync>>> {
        let taken = self.disk()?.locks.insert(path.to_owned());
        Ok(taken.then(|| Box::new(Lock(self.clone(), path.to_owned())) as _))
    }
}
