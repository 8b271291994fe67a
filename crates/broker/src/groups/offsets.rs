//! The offsets that groups commit. Each names its topic's incarnation, so it never applies to a later topic of the name.

use std::collections::BTreeMap;
use std::io;

use millrace_model::Millis;
use millrace_runtime::stage::{Failure, State, Txn};
use millrace_topics::{PartitionKey, Role};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::check_name;
use super::group::{Phase, Who};
use super::members::read_who;
use crate::broker::Broker;
use crate::code::Code;
use crate::connection::Client;
use crate::wire::{ByTopic, Reader, Writer};

const OFFSET: u8 = b'o';
const DAY: Millis = 86_400_000;
/// How long after its last commit a group with no members is kept.
const KEPT: Millis = 30 * DAY;
const OFFSETS_MAX: usize = 100_000;
const OFFSETS_OF_A_TENANT_MAX: usize = 2000;
const METADATA_MAX: usize = 4096;

#[derive(Clone, Serialize, Deserialize)]
struct Committed {
    offset: i64,
    metadata: String,
    time: Millis,
}

type Stored = BTreeMap<String, BTreeMap<PartitionKey, Committed>>;

/// Locked across a commit, so that a partition's next owner reads what its last one was allowed to store.
pub struct Offsets(Mutex<Stored>);

fn stored_key(group: &str, partition: PartitionKey) -> Vec<u8> {
    postcard::to_extend(&(group, partition), vec![OFFSET]).unwrap_or_default()
}

impl Offsets {
    pub fn restore(state: &State) -> Result<Self, Failure> {
        let mut stored = Stored::new();
        for (key, value) in state.range(vec![OFFSET]..vec![OFFSET + 1]) {
            let (group, partition) = postcard::from_bytes(&key[1..])?;
            stored.entry(group).or_default().insert(partition, postcard::from_bytes(value)?);
        }
        Ok(Self(Mutex::new(stored)))
    }

    pub fn groups(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }

    pub fn has(&self, group: &str) -> bool {
        self.0.lock().contains_key(group)
    }

    pub fn delete(&self, broker: &Broker, group: &str) -> Result<(), Code> {
        let (mut stored, mut txn) = (self.0.lock(), Txn::new(Role::Reader));
        stored.get(group).ok_or(Code::GroupIdNotFound)?.keys().for_each(|key| txn.delete(stored_key(group, *key)));
        broker.commit(txn).map_err(|_| Code::CoordinatorNotAvailable)?;
        stored.remove(group);
        Ok(())
    }

    pub fn expire(&self, broker: &Broker) {
        let (live, oldest) = (broker.groups.sweep(), broker.now() - KEPT);
        let is_old =
            |group: &String| self.0.lock().get(group).is_some_and(|all| all.values().all(|one| one.time < oldest));
        for group in self.groups().iter().filter(|group| !live.contains_key(*group) && is_old(group)) {
            self.delete(broker, group).ok();
        }
    }

    fn commit(
        &self,
        broker: &Broker,
        name: &str,
        who: &Who,
        mut new: Vec<(PartitionKey, Committed)>,
    ) -> Result<(), Code> {
        let (mut stored, mut txn) = (self.0.lock(), Txn::new(Role::Reader));
        broker.groups.with(broker, name, |group, now| {
            // A consumer that picks its own partitions belongs to no generation.
            let is_alone = who.generation < 0 && group.members.is_empty();
            (is_alone || group.hear(who, now)? != Phase::Syncing).then_some(()).ok_or(Code::RebalanceInProgress)
        })?;
        let old = |key: &PartitionKey| stored.get(name).and_then(|all| all.get(key));
        // An idle consumer commits the same every few seconds.
        new.retain(|(key, new)| {
            old(key).is_none_or(|old| {
                (old.offset, &old.metadata) != (new.offset, &new.metadata) || old.time < new.time - DAY
            })
        });
        let tenant = name.find('/').filter(|_| name.starts_with("tenant:")).map(|end| &name[..=end]);
        let limits = tenant.map(|own| (own, OFFSETS_OF_A_TENANT_MAX)).into_iter().chain([("", OFFSETS_MAX)]);
        let count =
            |start| stored.iter().filter(|(own, _)| own.starts_with(start)).map(|(_, all)| all.len()).sum::<usize>();
        let is_more = new.iter().any(|(key, _)| old(key).is_none());
        if let Some((start, limit)) = limits.filter(|_| is_more).find(|(start, limit)| count(*start) >= *limit) {
            broker.complain(
                "requests refused",
                &format!("the groups `{start}*` have stored {limit} offsets; delete those that are unused"),
            );
            return Err(Code::InvalidCommitOffsetSize);
        }
        if !new.is_empty() {
            new.iter()
                .for_each(|(key, new)| txn.put(stored_key(name, *key), postcard::to_stdvec(new).unwrap_or_default()));
            broker.commit(txn).map_err(|_| Code::CoordinatorNotAvailable)?;
            stored.entry(name.to_owned()).or_default().extend(new);
        }
        Ok(())
    }
}

pub fn commit_offsets(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let ((name, who), broker) = (read_who(client, request, 7)?, client.broker);
    if request.version < 5 {
        request.i64()?;
    }
    let topics = request.topics(|each| {
        let (partition, offset, _) = (each.i32()?, each.i64()?, each.since(6, Reader::i32)?);
        Ok((partition, Committed { offset, metadata: each.text()?, time: broker.now() }))
    })?;
    let check = |topic: &str, (partition, new): (i32, Committed)| {
        let (shape, partition) = client.access.partition(broker, topic, partition)?;
        let key = (shape.incarnation, partition);
        (new.metadata.len() <= METADATA_MAX).then_some((key, new)).ok_or(Code::OffsetMetadataTooLarge)
    };
    let checked: ByTopic<_> = topics
        .into_iter()
        .map(|(topic, all)| (topic.clone(), all.into_iter().map(|one| (one.0, check(&topic, one))).collect()))
        .collect();
    let new = checked.iter().flat_map(|(_, all)| all).filter_map(|(_, checked)| checked.clone().ok()).collect();
    let committed = broker.offsets.commit(broker, &name, &who, new);
    out.throttle(3)
        .topics(checked, |out, _, (partition, checked)| out.i32(partition).code(Code::of(&checked.and(committed))));
    Ok(())
}

pub fn fetch_offsets(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let (broker, name) = (client.broker, client.access.group(request.text()?));
    let asked = request.nullable_list(|topic| Ok((topic.text()?, topic.list(Reader::i32)?)))?;
    let stored = broker.offsets.0.lock().get(&name).cloned().unwrap_or_default();
    let asked = asked.unwrap_or_else(|| {
        let of = |topic: u64| stored.range((topic, 0)..=(topic, u32::MAX)).map(|((_, partition), _)| *partition as i32);
        let all = broker
            .context
            .folder
            .shapes()
            .into_iter()
            .map(|(name, shape)| (name, Vec::from_iter(of(shape.incarnation))));
        all.filter(|(name, partitions)| !partitions.is_empty() && client.access.may_read(name)).collect()
    });
    out.throttle(3).topics(asked, |out, topic, partition| {
        let key =
            client.access.partition(broker, topic, partition).map(|(shape, partition)| (shape.incarnation, partition));
        let (offset, metadata) =
            key.ok().and_then(|key| stored.get(&key)).map_or((-1, ""), |one| (one.offset, &one.metadata));
        out.i32(partition).i64(offset).since(5, |out| out.i32(-1)).text(metadata).code(Code::None)
    });
    out.since(2, |out| out.code(Code::of(&check_name(&name))));
    Ok(())
}
