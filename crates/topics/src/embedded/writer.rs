//! The owner of a folder's files, and the step that makes its changes durable.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use millrace_log::{Change, Frame, Journal, Partition, PartitionId};
use millrace_model::Millis;
use serde::de::DeserializeOwned;
use tracing::{error, warn};

use super::Core;
use super::partition::Log;
use super::records::{self, PartitionKey, StoredLayout, Topic};
use crate::StoreKind;

pub struct Writer {
    pub core: Arc<Core>,
    pub folder_id: u64,
    pub journal: Journal,
    pub layout: StoredLayout,
    pub topics: BTreeMap<String, Topic>,
    pub logs: HashMap<PartitionKey, Log>,
    pub pending: Pending,
    pub retention_due: Millis,
    /// A sync failed, so memory and disk may disagree. Only recovery can go on from here.
    pub failed: bool,
}

/// What the next flush will commit.
#[derive(Default)]
pub struct Pending {
    changes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    /// The partitions that changed, with what was appended to each.
    pub frames: BTreeMap<PartitionKey, Vec<Frame>>,
    pub bytes: u64,
    /// Segments to delete after the commit.
    pub doomed: Vec<PathBuf>,
    /// When something that was acknowledged early must be synced.
    pub due: Option<Millis>,
}

impl Writer {
    pub fn stage(&mut self, changes: impl IntoIterator<Item = Change>) {
        self.pending.changes.extend(changes);
    }

    /// Changes a stored value, starting from what is already staged for it.
    pub fn update<T: DeserializeOwned + serde::Serialize + Default>(
        &mut self,
        key: Vec<u8>,
        change: impl FnOnce(&mut T),
    ) {
        let old = self.pending.changes.get(&key).map_or_else(|| self.journal.get(&key), Option::as_deref);
        let mut value = old.and_then(|bytes| records::decode(bytes).ok()).unwrap_or_default();
        change(&mut value);
        self.stage([records::put(key, &value)]);
    }

    /// The folder of a topic's partitions.
    pub fn root(&self, topic: &Topic) -> PathBuf {
        let home = topic.settings.home.as_ref().filter(|_| topic.settings.store == StoreKind::Disk);
        home.map_or_else(|| self.core.folder.path().join("topics"), PathBuf::from).join(&topic.dir)
    }

    pub fn place(&self, topic: &Topic, partition: u32) -> (PathBuf, PartitionId) {
        let dir = self.root(topic).join(partition.to_string());
        (dir, PartitionId { folder: self.folder_id, incarnation: topic.incarnation, partition })
    }

    /// Fences every task and marks the writer for recovery. A failed sync is never tried again: the system may
    /// have dropped the pages, and would then report success.
    pub fn fail(&mut self, error: io::Error) -> io::Error {
        error!(%error, "the data folder could not be written; recovering from its last commit");
        self.failed = true;
        self.core.view.lock().fence(|_| true);
        error
    }

    /// Syncs the segments, commits all that is pending, and shows it to readers.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.failed {
            return Err(io::Error::other("the data folder is being recovered"));
        }
        let Pending { mut changes, frames, doomed, .. } = std::mem::take(&mut self.pending);
        if changes.is_empty() && frames.is_empty() {
            return Ok(());
        }
        let mut unshelved = Vec::new();
        for (key, appended) in &frames {
            let Some(log) = self.logs.get_mut(key) else { continue };
            changes.extend([records::put_extent(*key, log.extent())]);
            if let Log::Shelved(runs) = log {
                changes.extend([runs.change(*key)]);
                let trimmed = records::extent(&self.journal, *key).is_ok_and(|old| old.start < runs.extent.start);
                unshelved.extend(trimmed.then_some((*key, runs.extent.start.offset)));
            }
            if !appended.is_empty()
                && let Err(error) = log.sync()
            {
                return Err(self.fail(error));
            }
        }
        self.journal.commit(changes.into_iter().collect()).map_err(|error| self.fail(io::Error::other(error)))?;

        let mut view = self.core.view.lock();
        for (key, appended) in frames {
            self.logs.get(&key).inspect(|log| view.publish(key, log, appended));
        }
        view.wake_refused();
        drop(view);
        self.core.grown.notify_all();

        if !doomed.is_empty() || !unshelved.is_empty() {
            self.sync_mirror()?;
        }
        unshelved.into_iter().for_each(|(key, before)| self.unshelve(key, before));
        for segment in doomed {
            if let Err(error) = Partition::delete(&**self.core.folder.fs(), &segment) {
                warn!(%error, "an old segment could not be deleted; the next start will try again");
            }
        }
        Ok(())
    }

    pub fn sync_mirror(&mut self) -> io::Result<()> {
        self.journal.sync_mirror().map_err(|error| self.fail(error))
    }
}
