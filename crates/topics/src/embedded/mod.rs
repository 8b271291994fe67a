//! Topics in a data folder, and in memory.
//!
//! Two locks divide the work. The [`Writer`] owns the files and is held while they sync. The [`View`] is what
//! readers see, and is held only for moments. Whoever needs both takes the writer first.
//!
//! There is no committer thread. A task queues its transaction and takes the writer; whoever gets it commits
//! everything queued, with one sync for all.

mod admin;
mod commit;
mod configure;
mod cursor;
mod open;
mod partition;
mod records;
mod space;
mod view;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use millrace_log::fs::Fs;
use millrace_log::{Folder, FolderError};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use self::commit::Request;
use self::view::View;
use self::writer::Writer;
use crate::{
    Claim, Clock, CommitError, Cursor, Delivery, Layout, Place, Report, Restored, Store, StoreError, TaskId, Txn,
    Verified, Waker,
};

/// No transaction should be larger. Smaller ones cost more CPU in syncs, and larger ones memory.
const TXN_BYTES: u64 = 8 << 20;

/// What readers and the writer both need.
struct Core {
    folder: Folder,
    clock: Arc<dyn Clock>,
    view: Mutex<View>,
}

pub struct Embedded {
    core: Arc<Core>,
    /// `None` after a failure, until recovery succeeds.
    writer: Mutex<Option<Writer>>,
    /// At most one for each task.
    queue: Mutex<Vec<Request>>,
    claims: AtomicU64,
}

impl Embedded {
    /// Takes hold of a data folder, creating or recovering it as needed.
    pub fn open(fs: Arc<dyn Fs>, path: &Path, clock: Arc<dyn Clock>) -> Result<Self, FolderError> {
        let core = Arc::new(Core { folder: Folder::open(fs, path)?, clock, view: Mutex::default() });
        let writer = Mutex::new(Some(open::recover(&core)?));
        Ok(Self { core, writer, queue: Mutex::default(), claims: AtomicU64::new(0) })
    }

    fn writer(&self) -> std::io::Result<MappedMutexGuard<'_, Writer>> {
        let mut slot = self.writer.lock();
        if slot.as_ref().is_none_or(|writer| writer.failed) {
            *slot = None;
            *slot = Some(open::recover(&self.core)?);
        }
        MutexGuard::try_map(slot, Option::as_mut).map_err(|_| std::io::ErrorKind::NotFound.into())
    }

    /// The writer, with nothing acknowledged left unsynced.
    fn flushed(&self) -> std::io::Result<MappedMutexGuard<'_, Writer>> {
        let mut writer = self.writer()?;
        writer.flush()?;
        Ok(writer)
    }
}

impl Store for Embedded {
    fn configure(&self, layout: &Layout) -> Result<(), StoreError> {
        self.flushed()?.configure(layout)
    }

    fn claim(&self, task: &TaskId, waker: Waker) -> Result<Restored, StoreError> {
        let writer = self.flushed()?;
        let claim = Claim(self.claims.fetch_add(1, Ordering::Relaxed));
        self.core.view.lock().claim(claim, task, waker);
        let prefix = records::state_key(task, b"");
        Ok(Restored {
            claim,
            state: writer.journal.scan(&prefix).map(|(key, value)| (key.into(), value.into())).collect(),
        })
    }

    fn release(&self, claim: Claim) {
        self.core.view.lock().release(claim);
    }

    fn cursor(&self, claim: Claim, group: &str, topic: &str, partition: u32) -> Result<Box<dyn Cursor>, StoreError> {
        Ok(Box::new(cursor::GroupCursor::open(self.core.clone(), claim, group, topic, partition)?))
    }

    fn budget(&self, topics: &[String]) -> usize {
        let view = self.core.view.lock();
        let limits = topics.iter().filter_map(|name| view.topics.get(name)).map(|topic| topic.settings.max_size);
        (limits.chain([view.capacity / 4]).min().unwrap_or(u64::MAX) / 4).clamp(1024, TXN_BYTES) as usize
    }

    fn commit(&self, claim: Claim, txn: Txn) -> Result<(), CommitError> {
        let (request, reply) = Request::new(&self.core, claim, txn)?;
        self.queue.lock().push(request);
        let writer = self.writer();
        // An earlier holder of the writer may have done this request already, with its own.
        if let Ok(result) = reply.try_recv() {
            return result;
        }
        let requests = std::mem::take(&mut *self.queue.lock());
        match writer {
            Ok(mut writer) => writer.commit(requests),
            Err(error) => requests.into_iter().for_each(|request| request.fail(&error)),
        }
        reply.recv().unwrap_or(Err(CommitError::InDoubt("the committer stopped".to_owned())))
    }

    fn maintain(&self) -> Result<(), StoreError> {
        Ok(self.writer()?.maintain()?)
    }

    fn flush(&self) -> Result<(), StoreError> {
        Ok(self.flushed()?.sync_mirror()?)
    }

    fn report(&self) -> Result<Report, StoreError> {
        Ok(self.flushed()?.report()?)
    }

    fn browse(&self, topic: &str, partition: u32, from: Place, bytes: usize) -> Result<Vec<Delivery>, StoreError> {
        cursor::Browser::open(self.core.clone(), topic, partition)?.browse(from, bytes)
    }

    fn seek(&self, group: &str, topic: &str, partition: u32, to: Place) -> Result<u64, StoreError> {
        let mut writer = self.flushed()?;
        let mut browser = cursor::Browser::open(self.core.clone(), topic, partition)?;
        let mark = browser.resolve(to)?;
        writer.seek(group, topic, browser.key, mark)?;
        Ok(mark.offset)
    }

    fn verify(&self, topic: &str) -> Result<Verified, StoreError> {
        let partitions = self.core.view.lock().topic(topic)?.settings.partitions;
        let mut verified = Verified::default();
        for partition in 0..partitions {
            cursor::Browser::open(self.core.clone(), topic, partition)?.verify(&mut verified)?;
        }
        Ok(verified)
    }

    fn forget(&self, name: &str) -> Result<(), StoreError> {
        self.flushed()?.forget(name)
    }
}
