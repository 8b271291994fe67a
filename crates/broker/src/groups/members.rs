//! The requests of a group's members.

use std::io;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::group::{Member, Phase, Who};
use super::{BYTES_MAX, MEMBERS_MAX};
use crate::code::Code;
use crate::connection::Client;
use crate::wire::{Reader, Writer};

/// In milliseconds.
const SESSIONS: RangeInclusive<i32> = 1000..=1_800_000;

/// A group's name, and who asks it. The instance name came with this version.
pub fn read_who(client: &Client<'_>, request: &mut Reader, version: i16) -> io::Result<(String, Who)> {
    let (group, generation, member) = (client.access.group(request.text()?), request.i32()?, request.text()?);
    Ok((group, Who { generation, member, instance: request.since(version, Reader::nullable_text)?.flatten() }))
}

/// Copied, so that they do not keep their request in memory.
fn named_bytes(request: &mut Reader) -> io::Result<Vec<(String, Bytes)>> {
    request.list(|each| Ok((each.text()?, Bytes::copy_from_slice(&each.bytes()?))))
}

fn check_room(client: &Client<'_>) -> Result<(), Code> {
    let groups = &client.broker.groups;
    if groups.has_room() || (groups.sweep(), groups.has_room()).1 {
        return Ok(());
    }
    let why = format!("consumer groups may have {MEMBERS_MAX} members, and {} MiB of subscriptions", BYTES_MAX >> 20);
    client.broker.complain("requests refused", &why);
    Err(Code::GroupMaxSizeReached)
}

pub fn join(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let (name, session) = (client.access.group(request.text()?), request.i32()?);
    let (rebalance, id) = (request.since(1, Reader::i32)?.unwrap_or(session), request.text()?);
    let (instance, kind) = (request.since(5, Reader::nullable_text)?.flatten(), request.text()?);
    let millis = |millis: i32| Duration::from_millis(millis.max(0) as u64);
    let member = Member {
        instance: instance.clone(),
        client: client.id.clone(),
        host: format!("/{}", client.peer),
        session: millis(session),
        rebalance: millis(rebalance),
        protocols: named_bytes(request)?,
        assignment: Bytes::new(),
        heard: Instant::now(),
        has_joined: true,
    };
    let (broker, is_new) = (client.broker, id.is_empty());
    let new_id = || format!("{}-{:032x}", &client.id[..client.id.floor_char_boundary(200)], fastrand::u128(..));
    let who = Who { generation: -1, member: if is_new { new_id() } else { id }, instance };
    let allowed = if SESSIONS.contains(&session) { check_room(client) } else { Err(Code::InvalidSessionTimeout) };
    out.throttle(2);
    let mut joining = Some((kind, member));
    let joined = allowed.and_then(|()| {
        broker.groups.wait(broker, &name, |group, _| {
            if let Some((kind, member)) = joining.take() {
                if !is_new {
                    group.member(&who)?;
                }
                group.join(who.member.clone(), kind, member)?;
            }
            if group.member(&who)?.has_joined {
                return Ok(None);
            }
            out.code(Code::None).i32(group.generation).text(&group.protocol).text(&group.leader).text(&who.member);
            out.list(group.members.iter().filter(|_| group.leader == who.member), |out, (id, member)| {
                out.text(id).since(5, |out| out.nullable_text(member.instance.as_deref()));
                out.bytes(member.subscription(&group.protocol).map_or(&[], |bytes| bytes))
            });
            Ok(Some(()))
        })
    });
    if let Err(code) = joined {
        out.code(code).i32(-1).text("").text("").text(if is_new { "" } else { &who.member }).i32(0);
    }
    Ok(())
}

pub fn sync(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let ((name, who), broker) = (read_who(client, request, 3)?, client.broker);
    let mut assignments = named_bytes(request)?;
    let assignment = broker.groups.wait(broker, &name, |group, now| {
        if group.hear(&who, now)? == Phase::Syncing && group.leader == who.member {
            group.assign(std::mem::take(&mut assignments));
        }
        match group.phase {
            Phase::Joining(_) => Err(Code::RebalanceInProgress),
            Phase::Syncing => Ok(None),
            Phase::Stable => Ok(Some(group.member(&who)?.assignment.clone())),
        }
    });
    out.throttle(1).code(Code::of(&assignment)).bytes(&assignment.unwrap_or_default());
    Ok(())
}

pub fn heartbeat(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let ((name, who), broker) = (read_who(client, request, 3)?, client.broker);
    out.throttle(1).code(match broker.groups.with(broker, &name, |group, now| group.hear(&who, now)) {
        Ok(Phase::Joining(_)) => Code::RebalanceInProgress,
        heard => Code::of(&heard),
    });
    Ok(())
}

pub fn leave(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let (broker, name) = (client.broker, client.access.group(request.text()?));
    let leave = |id: &str, instance: Option<&String>| {
        Code::of(&broker.groups.with(broker, &name, |group, now| group.leave(id, instance, now)))
    };
    if request.version < 3 {
        out.throttle(1).code(leave(&request.text()?, None));
        return Ok(());
    }
    let members = request.list(|each| Ok((each.text()?, each.nullable_text()?)))?;
    out.throttle(1).code(Code::None).list(members, |out, (id, instance)| {
        out.text(&id).nullable_text(instance.as_deref()).code(leave(&id, instance.as_ref()))
    });
    Ok(())
}
