//! The requests that the port answers.

use std::io;
use std::ops::RangeInclusive;

use crate::code::Code;
use crate::connection::Client;
use crate::wire::{Reader, Writer};
use crate::{fetch, groups, produce, sasl, topics};

pub const PRODUCE: i16 = 0;
pub const SASL_HANDSHAKE: i16 = 17;
pub const API_VERSIONS: i16 = 18;
pub const SASL_AUTHENTICATE: i16 = 36;

pub type Answer = fn(&mut Client<'_>, &mut Reader, &mut Writer) -> io::Result<()>;

/// librdkafka compresses only for a broker that offers version 0, which Apache Kafka too offers and then refuses.
const PRODUCE_OFFERED: RangeInclusive<i16> = 0..=8;
pub const PRODUCE_VERSIONS: RangeInclusive<i16> = 3..=8;

/// All but Produce, whose answers wait for a commit.
pub const APIS: [(i16, RangeInclusive<i16>, Answer); 20] = [
    (1, 4..=11, fetch::fetch),
    (2, 1..=5, fetch::list_offsets),
    (3, 0..=8, topics::metadata),
    (8, 2..=7, groups::commit_offsets),
    (9, 1..=5, groups::fetch_offsets),
    (10, 0..=2, groups::find_coordinator),
    (11, 0..=5, groups::join),
    (12, 0..=3, groups::heartbeat),
    (13, 0..=3, groups::leave),
    (14, 0..=3, groups::sync),
    (15, 0..=4, groups::describe),
    (16, 0..=2, groups::list),
    (SASL_HANDSHAKE, 0..=1, sasl::handshake),
    (API_VERSIONS, 0..=i16::MAX, versions),
    (19, 0..=4, topics::create),
    (20, 0..=3, topics::delete),
    (22, 0..=1, produce::init_producer),
    (32, 0..=2, topics::describe_configs),
    (SASL_AUTHENTICATE, 0..=1, sasl::authenticate),
    (42, 0..=1, groups::delete),
];

/// A client that asks in a newer version is told so in the oldest, and asks again.
fn versions(_: &mut Client<'_>, _: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let own = |key: i16, versions: RangeInclusive<i16>| (key, if key == API_VERSIONS { 0..=3 } else { versions });
    let apis = [(PRODUCE, PRODUCE_OFFERED)].into_iter().chain(APIS.map(|(key, versions, _)| own(key, versions)));
    fn entry(out: &mut Writer, (key, versions): (i16, RangeInclusive<i16>)) -> &mut Writer {
        out.i16(key).i16(*versions.start()).i16(*versions.end())
    }
    match out.version {
        ..3 => out.code(Code::None).list(apis, entry).throttle(1),
        // The one flexible version: a compact count, and no tagged fields.
        3 => {
            out.code(Code::None).i8(APIS.len() as i8 + 2);
            apis.fold(out, |out, api| entry(out, api).i8(0)).throttle(1).i8(0)
        }
        _ => out.code(Code::UnsupportedVersion).list(apis, entry),
    };
    Ok(())
}
