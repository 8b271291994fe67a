//! What has been fetched from each assigned partition, who holds which part, and how far all is done.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use millrace_topics::Waker;

use crate::decode::Chunk;
use crate::offsets::Position;

pub type Key = (Arc<str>, u32);

struct Entry {
    chunk: Chunk,
    holder: Option<u64>,
    is_done: bool,
}

pub struct Slot {
    /// Everything before it is done.
    pub position: Position,
    /// As Kafka has confirmed it.
    pub committed: Position,
    pub end: u64,
    /// Where it ended when it was assigned.
    pub first_end: u64,
    /// It is being revoked, and nothing more of it is handed out.
    pub is_leaving: bool,
    entries: VecDeque<Entry>,
}

impl Slot {
    pub fn new(position: Position, committed: Position, end: u64) -> Self {
        Self { position, committed, end, first_end: end, is_leaving: false, entries: VecDeque::new() }
    }

    pub fn is_held(&self) -> bool {
        self.entries.iter().any(|entry| entry.holder.is_some())
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

#[derive(Default)]
pub struct Slots {
    pub assigned: BTreeMap<Key, Slot>,
    /// What the data folder has, by partition and token.
    pub stored: BTreeMap<(Key, u64), u64>,
    pub wakers: BTreeMap<u64, Waker>,
    /// The group has said which partitions are this member's.
    pub has_joined: bool,
    /// How many partitions its topics had when it subscribed.
    pub partitions: usize,
    pub missing_topics: Vec<String>,
    pub trouble: Option<String>,
    pub is_closing: bool,
    /// The client has begun to close.
    pub is_leaving_group: bool,
    pub bytes: usize,
    /// The partition that was last taken from.
    turn: Option<Key>,
}

impl Slots {
    pub fn wake(&self) {
        self.wakers.values().for_each(Waker::wake);
    }

    pub fn remember(&mut self, key: Key, Position { token, offset }: Position) {
        let known = self.stored.entry((key, token)).or_default();
        *known = offset.max(*known);
    }

    pub fn add(&mut self, chunk: Chunk) {
        let Some(slot) = self.assigned.get_mut(&(chunk.topic.clone(), chunk.partition)) else { return };
        (self.bytes, slot.end) = (self.bytes + chunk.bytes, slot.end.max(chunk.next));
        slot.entries.push_back(Entry { chunk, holder: None, is_done: false });
        self.wake();
    }

    pub fn remove(&mut self, key: &Key) -> Option<Slot> {
        let slot = self.assigned.remove(key)?;
        self.bytes -= slot.entries.iter().map(|entry| entry.chunk.bytes).sum::<usize>();
        Some(slot)
    }

    /// The first chunk that nobody holds. The partitions take turns.
    pub fn take(&mut self, holder: u64) -> Option<Chunk> {
        let is_free = |entry: &Entry| entry.holder.is_none() && !entry.is_done;
        let ready = self.assigned.iter().filter(|(_, slot)| !slot.is_leaving && slot.entries.iter().any(is_free));
        let key = ready.map(|(key, _)| key).min_by_key(|key| Some(*key) <= self.turn.as_ref())?.clone();
        let entry = self.assigned.get_mut(&key)?.entries.iter_mut().find(|entry| is_free(entry))?;
        (entry.holder, self.turn) = (Some(holder), Some(key));
        Some(entry.chunk.clone())
    }

    /// The position of each partition that would move if this holder's chunks that `chosen` accepts were done.
    pub fn positions_after(&self, holder: u64, chosen: impl Fn(&Chunk) -> bool) -> Vec<(Key, Position)> {
        let moved = |(key, slot): (&Key, &Slot)| {
            let done = slot
                .entries
                .iter()
                .take_while(|entry| entry.is_done || (entry.holder == Some(holder) && chosen(&entry.chunk)));
            Some((key.clone(), Position { offset: done.last()?.chunk.next, ..slot.position }))
        };
        self.assigned.iter().filter_map(moved).collect()
    }

    /// Marks them as done. Only an unbroken prefix moves a position.
    pub fn finish(&mut self, holder: u64, chosen: impl Fn(&Chunk) -> bool) {
        for (key, slot) in &mut self.assigned {
            for entry in slot.entries.iter_mut().filter(|entry| entry.holder == Some(holder) && chosen(&entry.chunk)) {
                (entry.holder, entry.is_done) = (None, true);
            }
            while let Some(Entry { chunk, .. }) = slot.entries.pop_front_if(|entry| entry.is_done) {
                (self.bytes, slot.position.offset) = (self.bytes - chunk.bytes, chunk.next);
                self.stored.insert((key.clone(), slot.position.token), chunk.next);
            }
        }
    }

    /// Gives back what a holder has not finished.
    pub fn release(&mut self, holder: u64) {
        let entries = self.assigned.values_mut().flat_map(|slot| &mut slot.entries);
        entries.filter(|entry| entry.holder == Some(holder)).for_each(|entry| entry.holder = None);
        self.wake();
    }
}
