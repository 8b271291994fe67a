//! Consumer groups. Their members are held in memory, and join again after a restart; their offsets are stored.

mod group;
mod members;
mod offsets;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use self::group::{Group, Phase};
pub use self::members::{heartbeat, join, leave, sync};
pub use self::offsets::{Offsets, commit_offsets, fetch_offsets};
use crate::broker::{Broker, GLANCE, NODE};
use crate::code::Code;
use crate::connection::Client;
use crate::produce::NO_TRANSACTIONS;
use crate::topics::UNTOLD;
use crate::wire::{Reader, Writer};

const NAME_MAX: usize = 512;
/// In all groups together: members, and what they have said.
const MEMBERS_MAX: usize = 4096;
const BYTES_MAX: usize = 64 << 20;

#[derive(Default)]
pub struct Groups {
    /// Those that have members.
    live: Mutex<HashMap<String, Group>>,
    changed: Condvar,
}

fn check_name(group: &str) -> Result<(), Code> {
    (1..=NAME_MAX).contains(&group.len()).then_some(()).ok_or(Code::InvalidGroupId)
}

impl Groups {
    /// Asks a group until it has an answer. One with no members is there only meanwhile.
    fn wait<T>(
        &self,
        broker: &Broker,
        name: &str,
        mut ask: impl FnMut(&mut Group, Instant) -> Result<Option<T>, Code>,
    ) -> Result<T, Code> {
        check_name(name)?;
        let mut live = self.live.lock();
        loop {
            let (group, now) = (live.entry(name.to_owned()).or_default(), Instant::now());
            let before = (group.generation, group.phase);
            group.tick(now);
            let answer = ask(group, now);
            if (group.generation, group.phase) != before {
                self.changed.notify_all();
            }
            if group.members.is_empty() {
                live.remove(name);
            }
            match answer.transpose() {
                Some(answer) => return answer,
                None if broker.is_stopping() => return Err(Code::CoordinatorNotAvailable),
                None => drop(self.changed.wait_for(&mut live, GLANCE)),
            }
        }
    }

    fn with<T>(
        &self,
        broker: &Broker,
        name: &str,
        ask: impl FnOnce(&mut Group, Instant) -> Result<T, Code>,
    ) -> Result<T, Code> {
        let mut ask = Some(ask);
        self.wait(broker, name, |group, now| ask.take().map(|ask| ask(group, now)).transpose())
    }

    /// Drops the silent members of all groups, and returns the groups that are left, each with its kind.
    fn sweep(&self) -> BTreeMap<String, String> {
        let (mut live, now) = (self.live.lock(), Instant::now());
        live.values_mut().for_each(|group| group.tick(now));
        live.retain(|_, group| !group.members.is_empty());
        live.iter().map(|(name, group)| (name.clone(), group.kind.clone())).collect()
    }

    fn has_room(&self) -> bool {
        let live = self.live.lock();
        let members = || live.values().flat_map(|group| group.members.values());
        members().count() < MEMBERS_MAX && members().map(|member| member.bytes()).sum::<usize>() < BYTES_MAX
    }
}

pub fn find_coordinator(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    request.text()?;
    let refusal = match request.since(1, Reader::i8)?.unwrap_or(0) {
        0 => None,
        // The one error that every client takes as final, and reports, rather than wait.
        1 => Some(Code::TransactionalIdAuthorizationFailed.because(NO_TRANSACTIONS)),
        _ => Some(Code::InvalidRequest.because("Millrace's Kafka port has only consumer groups")),
    };
    if let Some(refusal) = &refusal {
        client
            .broker
            .complain("requests refused", &format!("the Kafka client at {} was refused: {}", client.peer, refusal.1));
    }
    out.throttle(1)
        .outcome(refusal.as_ref(), 1)
        .i32(NODE)
        .text(&client.advertised.host)
        .i32(client.advertised.port.into());
    Ok(())
}

pub fn list(client: &mut Client<'_>, _: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let stored = client.broker.offsets.groups().into_iter().map(|name| (name, "consumer".to_owned()));
    let groups: BTreeMap<String, String> = stored.chain(client.broker.groups.sweep()).collect();
    out.throttle(1).code(Code::None).list(groups, |out, (name, kind)| out.text(&name).text(&kind));
    Ok(())
}

pub fn describe(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let (broker, names) = (client.broker, request.list(Reader::text)?);
    out.throttle(1).list(names, |out, name| {
        let has_offsets = broker.offsets.has(&name);
        let described = broker.groups.with(broker, &name, |group, _| {
            let (state, kind) = match group.phase {
                _ if group.members.is_empty() && has_offsets => ("Empty", "consumer"),
                _ if group.members.is_empty() => ("Dead", ""),
                Phase::Joining(_) => ("PreparingRebalance", &*group.kind),
                Phase::Syncing => ("CompletingRebalance", &*group.kind),
                Phase::Stable => ("Stable", &*group.kind),
            };
            out.code(Code::None).text(&name).text(state).text(kind).text(&group.protocol);
            out.list(&group.members, |out, (id, member)| {
                out.text(id).since(4, |out| out.nullable_text(member.instance.as_deref()));
                out.text(&member.client).text(&member.host);
                out.bytes(member.subscription(&group.protocol).map_or(&[], |bytes| bytes)).bytes(&member.assignment)
            });
            Ok(())
        });
        if let Err(code) = described {
            out.code(code).text(&name).text("").text("").text("").i32(0);
        }
        out.since(3, |out| out.i32(UNTOLD))
    });
    Ok(())
}

pub fn delete(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let (broker, names) = (client.broker, request.list(Reader::text)?);
    out.throttle(0).list(names, |out, name| {
        let unused = broker
            .groups
            .with(broker, &name, |group, _| group.members.is_empty().then_some(()).ok_or(Code::NonEmptyGroup));
        out.text(&name).code(Code::of(&unused.and_then(|()| broker.offsets.delete(broker, &name))))
    });
    Ok(())
}
