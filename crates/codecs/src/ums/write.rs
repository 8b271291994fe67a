//! UMS 1.3, with each value in the form that DBus gives it.

use std::collections::HashSet;
use std::io::Write;

use millrace_model::{Column, ColumnType, Control, Namespace, Origin, Rows, Value};

use super::{ID, OP, TIME, UID};
use crate::time::{self, Zone};
use crate::{Room, json, write_value};

/// Keeps a message under the default limit of a Kafka broker.
const MESSAGE_BYTES: usize = 512 << 10;
const END: &[u8] = b"]}\n";

/// Everything up to the first row. A field is its name, its type and whether it may be null.
fn begin<'a>(
    out: &mut Vec<u8>,
    protocol: &str,
    namespace: &Namespace,
    fields: impl Iterator<Item = (&'a str, &'a str, bool)>,
) {
    write!(out, r#"{{"protocol":{{"type":"{protocol}","version":"1.3"}},"schema":{{"namespace":"#).ok();
    json::write_string(out, &namespace.to_string());
    out.extend_from_slice(br#","batchId":0,"fields":["#);
    for (index, (name, kind, nullable)) in fields.enumerate() {
        out.extend_from_slice(if index == 0 { br#"{"name":"# } else { br#",{"name":"# });
        json::write_string(out, name);
        write!(out, r#","type":"{kind}","nullable":{nullable},"encoded":false}}"#).ok();
    }
    out.extend_from_slice(br#"]},"payload":["#);
}

pub fn write_rows(out: &mut Vec<u8>, rows: &Rows, origin: Origin, zone: &Zone, room: Room) -> usize {
    let schema = rows.schema();
    // Wormhole finds fields by their names in lower case, so no two may share one.
    let mut taken: HashSet<String> = [ID, TIME, OP, UID].map(String::from).into();
    let unique = |column: &Column| {
        let mut name = column.name.clone();
        while !taken.insert(name.to_lowercase()) {
            name.insert_str(0, "source_");
        }
        name
    };
    let names: Vec<String> = schema.columns.iter().map(unique).collect();
    // Wormhole cannot convert a `jsonobject`.
    let kinds =
        schema.columns.iter().map(|column| if column.kind == ColumnType::Json { "string" } else { column.kind.name() });
    let system = [(ID, "long", false), (TIME, "datetime", false), (OP, "string", false), (UID, "string", false)];
    let fields = system.into_iter().chain(names.iter().zip(kinds).map(|(name, kind)| (name.as_str(), kind, true)));
    let columns: Vec<_> = rows.columns().zip(&schema.columns).collect();
    // Digits only, like DBus's, and the same however often the row is read.
    let uid = format!("{}{:03}{:012}", origin.incarnation, origin.partition, origin.offset);

    let mut first = 0;
    while first < rows.len() {
        let (start, host) = (out.len(), rows.host(first));
        begin(out, "data_increment_data", &schema.namespace.on_host(host), fields.clone());
        let limit = room.limit.saturating_sub(END.len());
        let message = Room { limit: limit.min(start + MESSAGE_BYTES), at_least_one: true };
        let count = message.fill(out, (first..rows.len()).take_while(|row| rows.host(*row) == host), |out, row| {
            out.extend_from_slice(if row == first { br#"{"tuple":[""# } else { br#",{"tuple":[""# });
            write_value(out, Value::Long(rows.seqs()[row]));
            out.extend_from_slice(br#"",""#);
            time::write_local(out, rows.times()[row].div_euclid(1000) * 1000, zone);
            write!(out, r#"","{}","{uid}{:06}""#, char::from(rows.ops()[row]), origin.row as usize + row).ok();
            for (view, column) in &columns {
                out.push(b',');
                write_field(out, view.get(row), column.kind, zone);
            }
            out.extend_from_slice(b"]}");
        });
        if out.len() > limit && (first > 0 || !room.at_least_one) {
            out.truncate(start);
            break;
        }
        out.extend_from_slice(END);
        first += count;
    }
    first
}

fn write_field(out: &mut Vec<u8>, value: Value<'_>, kind: ColumnType, zone: &Zone) {
    match value {
        Value::Null | Value::Double(_) => return json::write_typed(out, value, kind),
        Value::Text(text) if kind == ColumnType::Json => return json::write_string(out, &json::as_text(text)),
        Value::Text(text) => return json::write_string(out, text),
        _ => out.push(b'"'),
    }
    match value {
        Value::Datetime(micros) => time::write_local(out, micros, zone),
        _ => write_value(out, value),
    }
    out.push(b'"');
}

pub fn write_control(out: &mut Vec<u8>, control: &Control, zone: &Zone) {
    let (protocol, namespace, time) = match control {
        Control::Heartbeat { namespace, time } => ("data_increment_heartbeat", namespace, time),
        Control::EndOfVersion { namespace, time } => ("data_increment_termination", namespace, time),
    };
    begin(out, protocol, &namespace.on_host("0"), [(TIME, "datetime", false)].into_iter());
    out.extend_from_slice(br#"{"tuple":["#);
    write_field(out, Value::Datetime(time.saturating_mul(1000)), ColumnType::Datetime, zone);
    out.extend_from_slice(b"]}");
    out.extend_from_slice(END);
}
