//! A transaction of which a part lies in Kafka.
//!
//! Kafka's part is written first, so a crash before the folder's commit repeats it. A source that writes one such
//! topic is spared that. It notes in the folder what it is about to commit, and commits a Kafka transaction whose
//! marker has that note's number. Whoever claims the task next carries out a note if Kafka has its number.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_model::{Batch, Counts, DEAD, EventsBuilder};
use millrace_runtime::stage::Failure;
use millrace_topics::{Claim, CommitError, Lease, Role, State, Store, Txn, Write};
use serde::{Deserialize, Serialize};

use super::topic::Remote;
use super::write::Refused;
use super::{Holder, WithKafka};
use crate::decode::Chunk;
use crate::outlet::{NoTransactions, Outlet};
use crate::properties::against_transactions;

/// What the store keeps in a task's state starts with this, and the task does not see it.
pub const HIDDEN: &str = "\0kafka ";
const ID: &str = "\0kafka id";
const NOTE: &str = "\0kafka note";

#[derive(Serialize, Deserialize)]
struct Note {
    incarnation: u64,
    number: u64,
    state: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    ledger: Counts,
}

/// A task's producers, by incarnation and whether they use transactions.
#[derive(Default)]
pub struct Outlets {
    open: BTreeMap<(u64, bool), (Arc<Remote>, Outlet)>,
    /// What its transactions' ids are made of.
    id: Option<u64>,
}

pub fn position_prefix(incarnation: u64) -> String {
    format!("{HIDDEN}{incarnation}/")
}

fn change(txn: &mut Txn, changes: impl IntoIterator<Item = (Vec<u8>, Option<Vec<u8>>)>) {
    for (key, value) in changes {
        match value {
            Some(value) => txn.put(key, value),
            None => txn.delete(key),
        }
    }
}

impl Outlets {
    pub fn restore(hidden: &State) -> Self {
        Self { id: hidden.get(ID.as_bytes()).and_then(|id| postcard::from_bytes(id).ok()), ..Self::default() }
    }

    fn get(&mut self, remote: &Arc<Remote>, with_transactions: bool) -> Result<&mut Outlet, Failure> {
        let (key, has_used_them) = ((remote.incarnation, with_transactions), self.id.is_some());
        self.open.retain(|own, (known, _)| *own != key || Arc::ptr_eq(known, remote));
        Ok(match self.open.entry(key) {
            Entry::Occupied(entry) => &mut entry.into_mut().1,
            Entry::Vacant(entry) => {
                remote.ready()?;
                let id = self.id.unwrap_or_else(|| fastrand::u64(..));
                let name = format!("millrace-{id:016x}-{}", remote.name);
                let outlet = match Outlet::open(&remote.cluster, with_transactions.then_some(&name)) {
                    Err(failure)
                        if failure.is::<NoTransactions>()
                            && remote.config.remote.transactions.is_none()
                            && !has_used_them =>
                    {
                        tracing::warn!(
                            topic = remote.name,
                            "the cluster refuses transactions, so a crash may repeat events"
                        );
                        Outlet::open(&remote.cluster, None)?
                    }
                    opened => opened?,
                };
                self.id = self.id.or(outlet.has_transactions().then_some(id));
                &mut entry.insert((remote.clone(), outlet)).1
            }
        })
    }
}

impl WithKafka {
    /// Carries out or drops the note that a task has left.
    pub(super) fn settle(&self, claim: Claim, holder: &Holder, state: &mut State) -> Result<(), Failure> {
        let Some(note) = holder.hidden.get(NOTE.as_bytes()) else { return Ok(()) };
        let (note, mut txn): (Note, _) = (postcard::from_bytes(note)?, Txn::new(Role::Closing));
        if let Some(remote) = self.by_incarnation(note.incarnation) {
            let marker = holder.outlets.lock().get(&remote, true)?.marker(&remote.name)?;
            if marker.is_some_and(|(number, _)| number == note.number) {
                note.state.iter().for_each(|(key, _)| drop(state.remove(key)));
                state.extend(note.state.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))));
                change(&mut txn, note.state);
                txn.ledger = note.ledger;
            }
        }
        txn.delete(NOTE);
        Ok(self.folder.commit(claim, txn)?)
    }

    /// Why the writes must wait. Optional ones that would have to are left out.
    fn check_capacity(&self, writes: &mut Vec<Write>, txn: &mut Txn) -> Option<String> {
        let topics: BTreeSet<String> = writes.iter().map(|write| write.topic.clone()).collect();
        for topic in topics.into_iter().filter(|_| txn.role != Role::Closing).collect::<Vec<_>>() {
            let Some((remote, capacity)) =
                self.remote(&topic).and_then(|remote| Some((remote.clone(), remote.config.capacity?)))
            else {
                continue;
            };
            let unread = remote.unread();
            let fits = |optional_too: bool| {
                let chosen = writes.iter().filter(|write| write.topic == topic && (optional_too || !write.optional));
                let count: u64 = chosen.map(|write| write.batch.items()).sum();
                count == 0 || unread == 0 || unread + count <= capacity
            };
            if !fits(false) {
                let groups: Vec<String> = remote.readers.lock().keys().map(|group| format!("`{group}`")).collect();
                let whose = if groups.is_empty() {
                    "nothing reads".to_owned()
                } else {
                    format!("wait for {}", groups.join(", "))
                };
                return Some(format!(
                    "topic `{topic}` is full: it is at its capacity of {capacity} events, which {whose}"
                ));
            } else if !fits(true) {
                leave_out(&topic, writes, txn);
            }
        }
        None
    }

    pub(super) fn commit_parts(&self, claim: Claim, holder: &Holder, mut txn: Txn) -> Result<(), CommitError> {
        let mut writes = txn.take_writes(|topic| self.remote(topic).is_some());
        let full = |mut txn: Txn, writes: Vec<Write>, cause: String| {
            writes.into_iter().for_each(|write| txn.push(write));
            Err(CommitError::Full { txn: Box::new(txn), cause })
        };
        if let Some(cause) = self.check_capacity(&mut writes, &mut txn) {
            return full(txn, writes, cause);
        }
        let topics: BTreeSet<String> = writes.iter().map(|write| write.topic.clone()).collect();
        let mut outlets = holder.outlets.lock();
        for (topic, remote) in topics.iter().filter_map(|topic| Some((topic, self.remote(topic)?))) {
            let with_transactions = topics.len() == 1
                && txn.has_state()
                && txn.role != Role::Reader
                && remote.config.remote.transactions != Some(false)
                && against_transactions(&remote.cluster).is_none();
            let mut refused = Refused { stage: &holder.task.stage, letters: EventsBuilder::default() };
            let own = writes.iter().filter(|write| write.topic == *topic);
            let sent =
                outlets.get(&remote, with_transactions).and_then(|outlet| remote.send(outlet, own, &mut refused));
            let key = (remote.incarnation, with_transactions);
            if let Err(failure) = sent {
                outlets.open.remove(&key);
                if writes.iter().any(|write| write.topic == *topic && !write.optional) {
                    return full(txn, writes, failure.to_string());
                }
                leave_out(topic, &mut writes, &mut txn);
                continue;
            }
            writes.retain(|write| write.topic != *topic);
            set_aside(refused, topic, &mut txn)?;
            let id = outlets.id;
            let Some((_, outlet)) = outlets.open.get_mut(&key) else { continue };
            if outlet.has_transactions() {
                let committed = self.commit_noted(claim, (&remote, outlet, id), &mut txn);
                committed.map_err(|failure| {
                    failure.downcast().map_or_else(|other| CommitError::InDoubt(other.to_string()), |own| *own)
                })?;
            }
            outlet.clear();
            remote.grew(outlet);
        }
        drop(outlets);
        self.commit_read(claim, txn)
    }

    /// Commits the note with the folder's own writes, and then Kafka's transaction.
    fn commit_noted(
        &self,
        claim: Claim,
        (remote, outlet, id): (&Remote, &mut Outlet, Option<u64>),
        txn: &mut Txn,
    ) -> Result<(), Failure> {
        let (number, state) = (fastrand::u64(..1 << 62), txn.take_state().into_iter().collect());
        let note = Note { incarnation: remote.incarnation, number, state, ledger: txn.ledger.clone() };
        let mut first = Txn::new(txn.role);
        txn.take_writes(|_| true).into_iter().for_each(|write| first.push(write));
        first.put(NOTE, postcard::to_stdvec(&note)?);
        first.put(ID, postcard::to_stdvec(&id.unwrap_or(0))?);
        match self.folder.commit(claim, first) {
            // Kafka's transaction cannot wait for room, so the task begins again.
            Err(CommitError::Full { cause, .. }) => return Err(cause.into()),
            other => other?,
        }
        outlet.commit(&remote.name, (number, ""))?;
        change(txn, note.state);
        txn.delete(NOTE);
        Ok(())
    }

    /// Commits the folder's part, with the positions of what was read from Kafka.
    fn commit_read(&self, claim: Claim, mut txn: Txn) -> Result<(), CommitError> {
        let leases = txn.take_leases(|lease| self.by_incarnation(lease.incarnation).is_some());
        let (ledger, mut feeds) = (txn.ledger.clone(), Vec::new());
        for (incarnation, group) in
            leases.iter().map(|lease| (lease.incarnation, &lease.group)).collect::<BTreeSet<_>>()
        {
            let readers = self.by_incarnation(incarnation).and_then(|remote| remote.readers.lock().get(group).cloned());
            let Some(feed) = readers.and_then(|readers| readers.feed.lock().clone()) else { continue };
            let is_read = |chunk: &Chunk| is_among(&leases, incarnation, chunk);
            for ((_, partition), position) in feed.with(|slots| slots.positions_after(claim.0, is_read)) {
                txn.put(
                    format!("{}{partition}", position_prefix(incarnation)),
                    postcard::to_stdvec(&position).unwrap_or_default(),
                );
            }
            feeds.push((incarnation, feed));
        }
        for lease in &leases {
            match lease.lost {
                Some(reason) => txn.ledger.lose(lease.to.items, reason),
                None => txn.ledger.taken += lease.to.items,
            }
        }
        match self.folder.commit(claim, txn) {
            Err(CommitError::Full { mut txn, cause }) => {
                txn.ledger = ledger;
                leases.into_iter().for_each(|lease| txn.consume(lease));
                return Err(CommitError::Full { txn, cause });
            }
            other => other?,
        }
        for (incarnation, feed) in feeds {
            feed.with(|slots| slots.finish(claim.0, |chunk| is_among(&leases, incarnation, chunk)));
        }
        Ok(())
    }
}

fn is_among(leases: &[Lease], incarnation: u64, chunk: &Chunk) -> bool {
    let own = (incarnation, chunk.partition, chunk.first, chunk.next);
    leases.iter().any(|lease| (lease.incarnation, lease.partition, lease.from.offset, lease.to.offset) == own)
}

fn leave_out(topic: &str, writes: &mut Vec<Write>, txn: &mut Txn) {
    let count =
        writes.extract_if(.., |write| write.optional && write.topic == topic).map(|write| write.batch.items()).sum();
    txn.ledger.note(&format!("not copied to the optional topic `{topic}`, which was full or failing"), count);
}

fn set_aside(mut refused: Refused<'_>, topic: &str, txn: &mut Txn) -> Result<(), CommitError> {
    let count = refused.letters.len() as u64;
    txn.ledger.note(&format!("refused by Kafka for topic `{topic}`, and set aside"), count);
    // A table's inputs have their outcomes already, and its rows are counted apart.
    let moved = if txn.role == Role::Reader { 0 } else { count.min(txn.ledger.done) };
    (txn.ledger.done, txn.ledger.dead) = (txn.ledger.done - moved, txn.ledger.dead + moved);
    let letters = Batch::Events(refused.letters.finish(Arc::default()));
    txn.write(DEAD, 0, &letters).map_err(|error| CommitError::InDoubt(error.to_string()))
}
