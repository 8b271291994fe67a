//! Retention, and making room.
//!
//! Room comes first from data that every stage has read, then from topics that opted into dropping. What is left
//! is unread data, and then the writer waits.

use std::collections::BTreeMap;
use std::io;

use millrace_log::Segment;
use millrace_log::fs::{Open, Space};
use millrace_model::options::Size;
use tracing::warn;

use super::partition::Log;
use super::records::{self, PartitionKey, Topic};
use super::writer::Writer;
use crate::config::is_system;
use crate::{Removed, Role, StoreKind};

/// What read data shrinks to while the disk is over 90% full.
const READ_BYTES_WHEN_TIGHT: u64 = 1 << 30;
/// The most that a processor may add to a topic when the folder is out of room.
const RESERVE: u64 = 16 << 20;
/// Holds that much of the disk while little is free, in case someone else takes the rest.
const RESERVE_FILE: &str = "reserve";

/// What a transaction adds to a topic.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub bytes: u64,
    pub items: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Why {
    Expired,
    Early,
    Dropped,
}

impl Writer {
    fn log_bytes(&self, key: PartitionKey) -> u64 {
        self.logs.get(&key).map_or(0, Log::bytes)
    }

    pub fn topic_bytes(&self, topic: &Topic) -> u64 {
        topic.keys().map(|key| self.log_bytes(key)).sum()
    }

    fn disk_topics(&self) -> impl Iterator<Item = (&String, &Topic)> {
        self.topics.iter().filter(|(_, topic)| topic.settings.store == StoreKind::Disk)
    }

    pub fn disk_bytes(&self) -> u64 {
        self.disk_topics().map(|(_, topic)| self.topic_bytes(topic)).sum()
    }

    pub fn space(&self) -> io::Result<Space> {
        self.core.folder.fs().space(self.core.folder.path())
    }

    fn reserve(&self) -> u64 {
        RESERVE.min(self.core.view.lock().capacity / 8)
    }

    fn keep_reserve(&self, space: Space) -> io::Result<()> {
        let (fs, path, len) = (self.core.folder.fs(), self.core.folder.path().join(RESERVE_FILE), self.reserve());
        let wanted = space.free < (2 << 30).max(space.total / 10)
            && self.disk_topics().any(|(_, topic)| topic.settings.is_table);
        if wanted
            && space.free >= self.keep_free(space).saturating_add(len)
            && fs.stat(&path).ok().is_none_or(|stat| stat.len < len)
        {
            fs.open(&path, Open::Write)?.allocate(len)?;
        } else if space.free > (4 << 30).max(space.total / 5) {
            self.release_reserve();
        }
        Ok(())
    }

    /// Gives the disk back what was held for processors. Returns whether there was any.
    pub fn release_reserve(&self) -> bool {
        self.core.folder.fs().remove(&self.core.folder.path().join(RESERVE_FILE)).is_ok()
    }

    pub fn keep_free(&self, space: Space) -> u64 {
        self.layout.keep_free.unwrap_or((space.total / 10).min(512 << 20))
    }

    /// The leading segments of a partition that no reader holds on to. With `lagging`, also those that a reader
    /// has yet to read but is too far behind to keep.
    fn unpinned(&self, key: PartitionKey, lagging: bool) -> &[Segment] {
        let segments = self.logs.get(&key).map_or(&[][..], Log::segments);
        let view = self.core.view.lock();
        let groups = view.partitions.get(&key).into_iter().flat_map(|partition| partition.groups.values());
        let passed = groups.filter_map(|group| {
            let kept = group.pin?;
            let read = segments.partition_point(|segment| segment.end.offset <= group.position.offset);
            if !lagging || kept == u64::MAX {
                return Some(read);
            }
            let mut behind = 0;
            let within = segments.iter().rev().take_while(|segment| {
                behind += segment.len;
                behind - segment.len < kept
            });
            Some(read.max(segments.len() - within.count()))
        });
        let awaits_reader =
            || self.topics.values().any(|topic| topic.incarnation == key.0 && topic.settings.awaits_reader);
        &segments[..passed.min().unwrap_or_else(|| if awaits_reader() { 0 } else { segments.len() })]
    }

    /// The bytes that are kept for a reader without `max_lag`, or for one that is yet to come.
    fn awaited_bytes(&self, topic: &Topic) -> u64 {
        let each = topic.keys().map(|key| {
            let (segments, view) = (self.logs.get(&key).map_or(&[][..], Log::segments), self.core.view.lock());
            let groups = || view.partitions.get(&key).into_iter().flat_map(|partition| partition.groups.values());
            let first = groups().filter(|group| group.pin == Some(u64::MAX)).map(|group| group.position.offset).min();
            let first = first.unwrap_or(if groups().any(|group| group.pin.is_some()) { u64::MAX } else { 0 });
            segments.iter().filter(|segment| segment.end.offset > first).map(|segment| segment.len).sum::<u64>()
        });
        each.sum()
    }

    fn trim(&mut self, key: PartitionKey, count: usize, why: Why) {
        let Some(log) = self.logs.get_mut(&key).filter(|_| count > 0) else { return };
        let before = log.extent().start.items;
        self.pending.doomed.extend(log.trim(count));
        let items = log.extent().start.items.saturating_sub(before);
        self.pending.frames.entry(key).or_default();
        let topic = self.topics.iter().find(|(_, topic)| topic.incarnation == key.0).map(|(name, _)| name.clone());
        self.update(records::removed_key(key.0), |removed: &mut Removed| {
            let total = match why {
                Why::Expired => &mut removed.expired,
                Why::Early => &mut removed.early,
                Why::Dropped => &mut removed.dropped,
            };
            // Logs each doubling, which keeps a lasting overflow from flooding the log.
            if why == Why::Dropped && (*total + items).checked_ilog2() > total.checked_ilog2() {
                warn!(topic, total = *total + items, "the oldest data was dropped to make room");
            }
            *total += items;
        });
    }

    /// Removes the oldest of the offered segments until `bytes` are freed, and returns how many bytes are still wanted.
    fn free(&mut self, mut bytes: u64, why: Why, offer: impl Fn(&Self, &str, &Topic, PartitionKey) -> usize) -> u64 {
        if bytes == 0 {
            return 0;
        }
        let mut offered = Vec::new();
        for (name, topic) in &self.topics {
            for key in topic.keys() {
                let segments = self.logs.get(&key).map_or(&[][..], Log::segments);
                offered.extend(segments[..offer(self, name, topic, key)].iter().map(|s| (s.last_append, key, s.len)));
            }
        }
        offered.sort_by_key(|(appended, ..)| *appended);
        let mut counts = BTreeMap::<PartitionKey, usize>::new();
        for (_, key, len) in offered {
            if bytes > 0 {
                *counts.entry(key).or_default() += 1;
                bytes = bytes.saturating_sub(len);
            }
        }
        counts.into_iter().for_each(|(key, count)| self.trim(key, count, why));
        bytes
    }

    fn droppable(&self, topic: &Topic, key: PartitionKey) -> usize {
        if topic.settings.drops {
            self.logs.get(&key).map_or(0, |log| log.segments().len())
        } else {
            self.unpinned(key, true).len()
        }
    }

    fn free_in_topic(&mut self, topic: &str, mut bytes: u64) -> u64 {
        // Nobody need have read a dead letter, so deleting one is always a drop.
        if !is_system(topic) {
            bytes = self.free(
                bytes,
                Why::Early,
                |writer, name, _, key| if name == topic { writer.unpinned(key, false).len() } else { 0 },
            );
        }
        self.free(
            bytes,
            Why::Dropped,
            |writer, name, found, key| if name == topic { writer.droppable(found, key) } else { 0 },
        )
    }

    fn free_read_data(&mut self, bytes: u64) -> u64 {
        self.free(bytes, Why::Early, |writer, name, topic, key| {
            if topic.settings.store == StoreKind::Disk && !is_system(name) {
                writer.unpinned(key, false).len()
            } else {
                0
            }
        })
    }

    fn free_on_disk(&mut self, bytes: u64) {
        let bytes = self.free_read_data(bytes);
        let (used, reserve) = (self.disk_bytes(), self.reserve());
        let system: u64 =
            self.disk_topics().filter(|(name, _)| is_system(name)).map(|(_, topic)| self.topic_bytes(topic)).sum();
        // When they are all that stands in the way, nothing else will ever make room.
        let in_the_way = system == used && bytes <= system;
        self.free(bytes, Why::Dropped, |writer, name, topic, key| {
            // A few dead letters are worth more than the room they take.
            let spared = !in_the_way && is_system(name) && writer.topic_bytes(topic) <= (used / 8).max(reserve);
            if topic.settings.store == StoreKind::Disk && !spared { writer.droppable(topic, key) } else { 0 }
        });
    }

    /// How far `bytes` more would take the folder past its size, and the disk past what must stay free.
    fn excess(&self, bytes: u64, space: Space) -> (u64, u64) {
        let used = self.disk_bytes();
        let over_size = if used == 0 { 0 } else { (used + bytes).saturating_sub(self.layout.max_size) };
        (over_size, self.keep_free(space).saturating_add(bytes).saturating_sub(space.free))
    }

    /// Makes room for so many bytes in each of these topics, or says why there is none.
    pub fn make_room(&mut self, loads: &BTreeMap<String, Load>, role: Role) -> io::Result<Option<String>> {
        if role == Role::Closing {
            return Ok(None);
        }
        let mut on_disk = Vec::new();
        for (name, &Load { bytes, items }) in loads {
            let Some(topic) = self.topics.get(name).cloned() else { continue };
            if let Some(capacity) = topic.settings.capacity
                && let unread @ 1.. = self.unread(&topic)
                && unread + items > capacity
            {
                let blame = self.blame(|found| found == name);
                return Ok(Some(format!("topic `{name}` is full: its capacity is {capacity} events{blame}")));
            }
            if let Some(cause) = self.make_room_in_dir(name, &topic, bytes)? {
                return Ok(Some(cause));
            }
            let (used, limit) = (self.topic_bytes(&topic), topic.settings.max_size);
            // An empty topic takes any one transaction.
            let excess = (used + bytes).saturating_sub(limit).min(used);
            if excess > 0 {
                self.flush()?;
                let short = self.free_in_topic(name, excess);
                self.flush()?;
                if short > 0 {
                    return Ok(Some(format!(
                        "topic `{name}` is full at {}{}",
                        Size(limit),
                        self.blame(|found| found == name)
                    )));
                }
            }
            if topic.settings.store == StoreKind::Disk && !is_system(name) && !topic.settings.is_internal {
                on_disk.push((topic, bytes));
            }
        }
        if on_disk.is_empty() {
            return Ok(None);
        }
        let bytes = on_disk.iter().map(|(_, bytes)| bytes).sum();
        let (over_size, over_disk) = self.excess(bytes, self.space()?);
        if over_size.max(over_disk) == 0 {
            return Ok(None);
        }
        self.flush()?;
        self.free_on_disk(over_size.max(over_disk));
        self.flush()?;

        let space = self.space()?;
        let reserve = self.reserve();
        let in_reserve = role == Role::Reader && on_disk.iter().all(|(topic, _)| self.topic_bytes(topic) <= reserve);
        // Else a reader that nobody is to wait for could hold up the very stage that frees room.
        let is_awaited = || on_disk.iter().any(|(topic, _)| self.awaited_bytes(topic) > reserve);
        let blame = self.blame(|_| true);
        Ok(match self.excess(bytes, space) {
            _ if in_reserve => None,
            (_, 0) if role == Role::Reader && !is_awaited() => None,
            (0, 0) => None,
            (_, 0) => {
                Some(format!("the data folder is full: `disk.max_size` is {}{blame}", Size(self.layout.max_size)))
            }
            _ => {
                let (free, kept) = (Size(space.free), Size(self.keep_free(space)));
                Some(format!("the disk is full: {free} is free, and `disk.keep_free` is {kept}{blame}"))
            }
        })
    }

    pub fn unread(&self, topic: &Topic) -> u64 {
        let view = self.core.view.lock();
        topic.keys().filter_map(|key| Some(view.unread(key, self.logs.get(&key)?.extent().end))).sum()
    }

    /// What no policy would drop to make room.
    pub fn pinned_bytes(&self, topic: &Topic) -> u64 {
        let each = topic.keys().filter_map(|key| {
            let (log, view) = (self.logs.get(&key)?, self.core.view.lock());
            let (extent, groups) = (log.extent(), view.partitions.get(&key)?.groups.values());
            let share = |from: u64| {
                let (unread, all) = (extent.end.items.saturating_sub(from), extent.end.items - extent.start.items);
                (log.bytes() as f64 * unread.min(all) as f64 / all.max(1) as f64) as u64
            };
            let kept = groups.filter_map(|group| Some(share(group.position.items).min(group.pin?))).max();
            kept.or(topic.settings.awaits_reader.then(|| log.bytes()))
        });
        if topic.settings.drops { 0 } else { each.sum() }
    }

    /// A topic with a `dir` may be on another disk than the data folder.
    fn make_room_in_dir(&mut self, name: &str, topic: &Topic, bytes: u64) -> io::Result<Option<String>> {
        let dir = topic.settings.home.as_ref().filter(|_| topic.settings.store == StoreKind::Disk);
        let Some((dir, space)) = dir.and_then(|dir| Some((dir, self.core.folder.fs().space(dir.as_ref()).ok()?)))
        else {
            return Ok(None);
        };
        let (free, kept) = (Size(space.free), Size(self.keep_free(space)));
        let mut short = kept.0.saturating_add(bytes).saturating_sub(free.0);
        if short > 0 {
            self.flush()?;
            short = self.free_in_topic(name, short);
            self.flush()?;
        }
        Ok((short > 0).then(|| format!("the disk of {dir} is full: {free} is free, and `disk.keep_free` is {kept}")))
    }

    /// Names the reader that has the most left to read.
    fn blame(&self, among: impl Fn(&str) -> bool) -> String {
        let view = self.core.view.lock();
        let keys = self.topics.iter().filter(|(name, _)| among(name)).flat_map(|(_, topic)| topic.keys());
        let lags = keys.filter_map(|key| view.partitions.get(&key)).flat_map(|partition| {
            let pinning = partition.groups.iter().filter(|(_, group)| group.pin.is_some());
            pinning.map(|(name, group)| (partition.end.items.saturating_sub(group.position.items), name))
        });
        lags.max()
            .filter(|(lag, _)| *lag > 0)
            .map_or(String::new(), |(lag, name)| format!("; `{name}` has {lag} still to read"))
    }

    /// Frees memory as soon as its events are consumed. It needs no commit first, since a restart loses them anyway.
    pub fn drop_consumed_memory(&mut self) {
        let consumed = |topic: &&Topic| topic.settings.store == StoreKind::Memory && topic.settings.retention.is_none();
        for key in self.topics.values().filter(consumed).flat_map(Topic::keys).collect::<Vec<_>>() {
            if self.has_reader(key) {
                self.trim(key, self.unpinned(key, false).len(), Why::Expired);
            }
        }
    }

    fn has_reader(&self, key: PartitionKey) -> bool {
        self.layout.pins.iter().any(|(_, incarnation, _)| *incarnation == key.0)
    }

    pub fn maintain(&mut self) -> io::Result<()> {
        let now = self.core.clock.now();
        if self.pending.due.is_some_and(|due| due <= now) {
            self.flush()?;
        }
        // Also runs if the clock was set back.
        if (self.retention_due - 1000..self.retention_due).contains(&now) {
            return Ok(());
        }
        self.retention_due = now + 1000;
        let staged = self.pending.frames.len();
        self.expire(now);
        let space = self.space()?;
        if let Err(error) = self.keep_reserve(space) {
            tracing::debug!(%error, "no reserve was set aside");
        }
        if space.free < space.total / 10 {
            let keys = self.disk_topics().filter(|(name, _)| !is_system(name)).flat_map(|(_, topic)| topic.keys());
            let read: u64 = keys.flat_map(|key| self.unpinned(key, false)).map(|segment| segment.len).sum();
            self.free_read_data(read.saturating_sub(READ_BYTES_WHEN_TIGHT));
        }
        let (over_size, over_disk) = self.excess(0, space);
        self.free_read_data(over_size.max(over_disk));
        if self.pending.frames.len() > staged || !self.pending.doomed.is_empty() { self.flush() } else { Ok(()) }
    }

    fn expire(&mut self, now: i64) {
        for topic in self.topics.values().cloned().collect::<Vec<_>>() {
            for key in topic.keys() {
                let count = match topic.settings.retention {
                    // What nobody reads has not been consumed.
                    None if !self.has_reader(key) => 0,
                    retention => {
                        let old = |segment: &&Segment| segment.last_append + retention.unwrap_or(1000) <= now;
                        self.unpinned(key, false).iter().take_while(old).count()
                    }
                };
                self.trim(key, count, Why::Expired);
                // A slow topic would otherwise keep one segment young for ever.
                let age_max = topic.settings.retention.map_or(60_000, |retention| retention / 4);
                if let Some(log) = self.logs.get_mut(&key)
                    && log.segments().last().is_some_and(|last| last.first_append.saturating_add(age_max) <= now)
                {
                    log.seal();
                }
            }
        }
    }
}
