//! UMS 1.3, with each value in the form that DBus gives it.

use std::collections::HashSet;
use std::io::Write;

use millrace_model::{
    Batch, Column, ColumnType, ColumnView, Control, Form, Millis, Namespace, Op, Origin, Rows, Value,
};

use super::{ID, OP, TIME, UID};
use crate::time::{self, Zone};
use crate::{Room, json, write_value};

/// Keeps a message under the default limit of a Kafka broker.
const MESSAGE_BYTES: usize = 512 << 10;
const DATA: &str = "data_increment_data";
const INITIAL: &str = "data_initial_data";
/// Not DBus's. Wormhole takes a type that it does not know for a heartbeat.
const TRUNCATE: &str = "data_increment_truncate";
const END: &[u8] = b"]}\n";

fn protocol(rows: &Rows) -> &'static str {
    match rows.ops().first() {
        Some(op) if *op == Op::Truncate as u8 => TRUNCATE,
        _ if rows.is_snapshot => INITIAL,
        _ => DATA,
    }
}

/// Everything up to the first row. A field is its name, its type, whether it may be null, and whether it is masked.
fn begin<'a>(
    out: &mut Vec<u8>,
    protocol: &str,
    namespace: &Namespace,
    fields: impl Iterator<Item = (&'a str, &'a str, bool, bool)>,
) {
    write!(out, r#"{{"protocol":{{"type":"{protocol}","version":"1.3"}},"schema":{{"namespace":"#).ok();
    json::write_string(out, &namespace.to_string());
    out.extend_from_slice(br#","batchId":0,"fields":["#);
    for (index, (name, kind, nullable, encoded)) in fields.enumerate() {
        out.extend_from_slice(if index == 0 { br#"{"name":"# } else { br#",{"name":"# });
        json::write_string(out, name);
        write!(out, r#","type":"{kind}","nullable":{nullable},"encoded":{encoded}}}"#).ok();
    }
    out.extend_from_slice(br#"]},"payload":["#);
}

/// What routes a message that [`write_message`] wrote.
pub struct Keyed {
    /// As DBus makes it, and as Wormhole routes by it.
    pub key: String,
    pub namespace: String,
    pub time: Millis,
    pub rows: usize,
}

/// Writes one message, with no line end, of a mark or of a batch's first rows. Those are of one host, and fill at most
/// `bytes`. With `None` they are all its rows, and the namespace names their host only if they share it.
pub fn write_message(
    out: &mut Vec<u8>,
    (batch, origin): (&Batch, Origin),
    zone: &Zone,
    bytes: Option<usize>,
) -> Option<Keyed> {
    let (protocol, namespace, time, rows, note) = match batch {
        Batch::Events(_) => return None,
        Batch::Rows(rows) => {
            let (time, host) = (rows.times().first()?.div_euclid(1000), rows.host(0));
            let shared = (0..rows.len()).take_while(|row| rows.host(*row) == host).count();
            let (host, len) = if bytes.is_none() && shared < rows.len() { ("0", rows.len()) } else { (host, shared) };
            let room = Room { limit: out.len().saturating_add(bytes.unwrap_or(usize::MAX)), at_least_one: true };
            let namespace = rows.schema().namespace.on_host(host);
            let count = Writer::new(rows, origin, zone).message(out, &namespace, 0..len, room);
            (protocol(rows), namespace, time, count, String::new())
        }
        Batch::Control(control) => {
            write_control(out, control, zone);
            let (protocol, namespace, time) = describe(control);
            let is_beat = matches!(control, Control::Heartbeat { .. });
            (protocol, namespace, time, 0, if is_beat { format!("|{time}|ok") } else { String::new() })
        }
    };
    out.pop();
    let key = format!("{protocol}.{namespace}.{time}{note}.wh_placeholder");
    Some(Keyed { key, namespace: namespace.to_string(), time, rows })
}

pub fn write_rows(out: &mut Vec<u8>, rows: &Rows, origin: Origin, zone: &Zone, room: Room) -> usize {
    let (writer, mut first) = (Writer::new(rows, origin, zone), 0);
    while first < rows.len() {
        let (start, host) = (out.len(), rows.host(first));
        let message = Room { limit: room.limit.min(start + MESSAGE_BYTES), at_least_one: true };
        let chosen = (first..rows.len()).take_while(|row| rows.host(*row) == host);
        let count = writer.message(out, &rows.schema().namespace.on_host(host), chosen, message);
        if out.len() > room.limit && (first > 0 || !room.at_least_one) {
            out.truncate(start);
            break;
        }
        first += count;
    }
    first
}

struct Writer<'a> {
    rows: &'a Rows,
    zone: &'a Zone,
    names: Vec<String>,
    columns: Vec<(ColumnView<'a>, ColumnType)>,
    /// What each `ums_uid_` starts with, and the number of the first row.
    uid: (String, usize),
}

impl<'a> Writer<'a> {
    fn new(rows: &'a Rows, origin: Origin, zone: &'a Zone) -> Self {
        // Wormhole finds fields by their names in lower case, so no two may share one.
        let mut taken: HashSet<String> = [ID, TIME, OP, UID].map(String::from).into();
        let unique = |column: &Column| {
            let mut name = column.name.clone();
            while !taken.insert(name.to_lowercase()) {
                name.insert_str(0, "source_");
            }
            name
        };
        let names = rows.schema().columns.iter().map(unique).collect();
        let columns = rows.columns().zip(rows.schema().columns.iter().map(|column| column.kind)).collect();
        // Digits only, like DBus's, and the same however often the row is read.
        let uid = format!("{}{:03}{:012}", origin.incarnation, origin.partition, origin.offset);
        Self { rows, zone, names, columns, uid: (uid, origin.row as usize) }
    }

    /// Writes a line with as many of the chosen rows as there is room for, and returns how many.
    fn message(
        &self,
        out: &mut Vec<u8>,
        namespace: &Namespace,
        chosen: impl Iterator<Item = usize>,
        room: Room,
    ) -> usize {
        let Self { rows, zone, names, columns, uid: (uid, first) } = self;
        let (schema, system) = (rows.schema(), [(ID, "long"), (TIME, "datetime"), (OP, "string"), (UID, "string")]);
        let own = names.iter().enumerate();
        let own = own.map(|(at, name)| (name.as_str(), schema.ums_type(at), true, schema.masked.contains(&at)));
        begin(
            out,
            protocol(rows),
            namespace,
            system.map(|(name, kind)| (name, kind, false, false)).into_iter().chain(own),
        );
        let room = Room { limit: room.limit.saturating_sub(END.len()), ..room };
        let count = room.fill(out, chosen.enumerate(), |out, (index, row)| {
            out.extend_from_slice(if index == 0 { br#"{"tuple":[""# } else { br#",{"tuple":[""# });
            write_value(out, Value::Long(rows.seqs()[row]));
            out.extend_from_slice(br#"",""#);
            time::write_local(out, rows.times()[row].div_euclid(1000).saturating_mul(1000), zone);
            write!(out, r#"","{}","{uid}{:06}""#, char::from(rows.ops()[row]), first + row).ok();
            for (at, (view, kind)) in columns.iter().enumerate() {
                out.push(b',');
                match schema.form(at) {
                    Form::Int => json::write_typed(out, view.get(row), *kind),
                    _ => write_field(out, view.get(row), *kind, zone),
                }
            }
            out.push(b']');
            if rows.has_unchanged() {
                let left = names.iter().enumerate().filter(|(at, _)| rows.is_unchanged(row, *at));
                let left: Vec<_> = left.map(|(_, name)| name).collect();
                if !left.is_empty() {
                    out.extend_from_slice(br#","unchanged":"#);
                    serde_json::to_writer(&mut *out, &left).ok();
                }
            }
            out.push(b'}');
        });
        out.extend_from_slice(END);
        count
    }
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

fn describe(control: &Control) -> (&'static str, Namespace, Millis) {
    match control {
        Control::Heartbeat { namespace, time } => ("data_increment_heartbeat", namespace.on_host("0"), *time),
        Control::EndOfVersion { namespace, time } => ("data_increment_termination", namespace.on_host("0"), *time),
    }
}

pub fn write_control(out: &mut Vec<u8>, control: &Control, zone: &Zone) {
    let (protocol, namespace, time) = describe(control);
    begin(out, protocol, &namespace, [(TIME, "datetime", false, false)].into_iter());
    out.extend_from_slice(br#"{"tuple":["#);
    write_field(out, Value::Datetime(time.saturating_mul(1000)), ColumnType::Datetime, zone);
    out.extend_from_slice(b"]}");
    out.extend_from_slice(END);
}
