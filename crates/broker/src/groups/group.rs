//! One consumer group under Kafka's classic protocol: all members join, the leader divides the work, all fetch their
//! share. It is handed the time, and never waits.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::code::Code;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    /// Since then.
    Joining(Instant),
    Syncing,
    #[default]
    Stable,
}

pub struct Member {
    /// The name under which it comes back after a restart.
    pub instance: Option<String>,
    pub client: String,
    pub host: String,
    pub session: Duration,
    pub rebalance: Duration,
    /// The ways to divide the work that it knows, the best first, each with its subscription.
    pub protocols: Vec<(String, Bytes)>,
    pub assignment: Bytes,
    pub heard: Instant,
    pub has_joined: bool,
}

impl Member {
    pub fn subscription(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, subscription)| subscription)
    }

    pub fn bytes(&self) -> usize {
        let protocols = self.protocols.iter().map(|(name, subscription)| 64 + name.len() + subscription.len());
        protocols.sum::<usize>() + self.assignment.len() + self.client.len()
    }
}

/// Who a request says it is from.
pub struct Who {
    pub generation: i32,
    pub member: String,
    pub instance: Option<String>,
}

#[derive(Default)]
pub struct Group {
    pub generation: i32,
    pub phase: Phase,
    pub kind: String,
    pub protocol: String,
    pub leader: String,
    pub members: BTreeMap<String, Member>,
}

impl Group {
    fn holder(&self, instance: Option<&String>) -> Option<&String> {
        let is_it = |member: &Member| instance.is_some() && member.instance.as_ref() == instance;
        self.members.iter().find(|(_, member)| is_it(member)).map(|(id, _)| id)
    }

    pub fn member(&mut self, who: &Who) -> Result<&mut Member, Code> {
        if self.holder(who.instance.as_ref()).is_some_and(|holder| *holder != who.member) {
            return Err(Code::FencedInstanceId);
        }
        self.members.get_mut(&who.member).ok_or(Code::UnknownMemberId)
    }

    /// Notes that a member of the present generation is alive.
    pub fn hear(&mut self, who: &Who, now: Instant) -> Result<Phase, Code> {
        let generation = self.generation;
        let member = self.member(who)?;
        (who.generation == generation).then(|| member.heard = now).ok_or(Code::IllegalGeneration)?;
        Ok(self.phase)
    }

    /// A new member takes the place of the one with its instance name.
    pub fn join(&mut self, id: String, kind: String, member: Member) -> Result<(), Code> {
        let (replaced, now) = (self.holder(member.instance.as_ref()).cloned(), member.heard);
        let others = || self.members.iter().filter(|(other, _)| **other != id && Some(*other) != replaced.as_ref());
        let is_common = |(name, _): &(String, Bytes)| others().all(|(_, other)| other.subscription(name).is_some());
        if kind.is_empty() || !member.protocols.iter().any(is_common) || (others().count() > 0 && kind != self.kind) {
            return Err(Code::InconsistentGroupProtocol);
        }
        replaced.map(|id| self.members.remove(&id));
        self.kind = kind;
        self.members.insert(id, Member { has_joined: true, ..member });
        self.rebalance(now);
        Ok(())
    }

    pub fn leave(&mut self, id: &str, instance: Option<&String>, now: Instant) -> Result<(), Code> {
        let id = match self.holder(instance) {
            Some(holder) if !id.is_empty() && holder != id => return Err(Code::FencedInstanceId),
            holder => holder.map_or(id, String::as_str).to_owned(),
        };
        self.members.remove(&id).map(|_| self.rebalance(now)).ok_or(Code::UnknownMemberId)
    }

    pub fn assign(&mut self, assignments: Vec<(String, Bytes)>) {
        let mut assignments = BTreeMap::from_iter(assignments);
        self.members.iter_mut().for_each(|(id, member)| member.assignment = assignments.remove(id).unwrap_or_default());
        self.phase = Phase::Stable;
    }

    fn rebalance(&mut self, now: Instant) {
        if !matches!(self.phase, Phase::Joining(_)) {
            self.phase = Phase::Joining(now);
        }
        self.tick(now);
    }

    /// Drops the members that are silent or late, and starts the next generation if the rest have joined.
    pub fn tick(&mut self, now: Instant) {
        let longest = self.members.values().map(|member| member.rebalance).max().unwrap_or_default();
        let (is_late, before) =
            (matches!(self.phase, Phase::Joining(since) if now >= since + longest), self.members.len());
        self.members.retain(|_, member| member.has_joined || (!is_late && now < member.heard + member.session));
        match self.phase {
            Phase::Joining(_) if self.members.values().all(|member| member.has_joined) => self.advance(now),
            Phase::Syncing | Phase::Stable if self.members.len() < before => self.phase = Phase::Joining(now),
            _ => {}
        }
    }

    fn advance(&mut self, now: Instant) {
        let is_common = |name: &&String| self.members.values().all(|member| member.subscription(name).is_some());
        let mut votes = BTreeMap::<&String, usize>::new();
        let best =
            self.members.values().filter_map(|member| member.protocols.iter().map(|(name, _)| name).find(is_common));
        best.for_each(|name| *votes.entry(name).or_default() += 1);
        self.protocol =
            votes.into_iter().max_by_key(|(_, votes)| *votes).map(|(name, _)| name.clone()).unwrap_or_default();
        if !self.members.contains_key(&self.leader) {
            self.leader = self.members.keys().next().cloned().unwrap_or_default();
        }
        self.members.values_mut().for_each(|member| (member.has_joined, member.heard) = (false, now));
        (self.generation, self.phase) = (self.generation.wrapping_add(1) & i32::MAX, Phase::Syncing);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(group: &mut Group, id: &str, instance: Option<&str>, protocols: &[&str], now: Instant) -> Result<(), Code> {
        let protocols = protocols.iter().map(|name| (name.to_string(), Bytes::new())).collect();
        let (session, rebalance) = (Duration::from_secs(10), Duration::from_secs(60));
        let (instance, (client, host, assignment, has_joined)) = (instance.map(String::from), Default::default());
        let member =
            Member { instance, client, host, session, rebalance, protocols, assignment, heard: now, has_joined };
        group.join(id.into(), "consumer".into(), member)
    }

    fn who(member: &str, generation: i32) -> Who {
        Who { generation, member: member.into(), instance: None }
    }

    #[test]
    fn a_generation_starts_when_all_have_joined_or_the_silent_are_gone() {
        let (mut group, start) = (Group::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        join(&mut group, "a", None, &["range", "sticky"], at(0)).unwrap();
        assert_eq!(join(&mut group, "x", None, &["other"], at(0)), Err(Code::InconsistentGroupProtocol));
        join(&mut group, "b", None, &["sticky"], at(1)).unwrap();
        assert_eq!(group.hear(&who("a", 1), at(2)), Ok(Phase::Joining(at(1))));
        join(&mut group, "a", None, &["range", "sticky"], at(3)).unwrap();
        assert_eq!((group.generation, &*group.protocol, &*group.leader), (2, "sticky", "a"));
        assert_eq!(group.hear(&who("b", 1), at(4)), Err(Code::IllegalGeneration));

        // The leader dies before it has divided the work.
        assert_eq!(group.hear(&who("b", 2), at(9)), Ok(Phase::Syncing));
        group.tick(at(14));
        join(&mut group, "b", None, &["sticky"], at(15)).unwrap();
        assert_eq!((group.generation, &*group.leader), (3, "b"));
        assert_eq!(group.hear(&who("a", 2), at(16)), Err(Code::UnknownMemberId));

        // A member that is alive, and does not join, holds the others up only for its rebalance timeout.
        join(&mut group, "c", None, &["sticky"], at(20)).unwrap();
        for second in 21..=80 {
            group.hear(&who("b", 3), at(second)).unwrap();
            group.tick(at(second));
        }
        assert_eq!((group.generation, &*group.leader, group.members.len()), (4, "c", 1));
    }

    #[test]
    fn a_restarted_static_member_fences_its_former_self() {
        let (mut group, now) = (Group::default(), Instant::now());
        join(&mut group, "old", Some("web1"), &["range"], now).unwrap();
        join(&mut group, "new", Some("web1"), &["range"], now).unwrap();
        assert_eq!((group.generation, group.members.len()), (2, 1));
        assert_eq!(
            group.hear(&Who { instance: Some("web1".into()), ..who("old", 1) }, now),
            Err(Code::FencedInstanceId)
        );
    }
}
