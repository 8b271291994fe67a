//! Finding the columns that a statement wants in rows of any version, in open columns, or in the JSON of raw events.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray, new_null_array};
use datafusion::common::{Result, exec_err};
use millrace_codecs::time::{self, Resolver};
use millrace_codecs::{json, lossy, parse_decimal, parse_value, write_value};
use millrace_model::{
    Batch, Column, ColumnType, EventBatch, EventsBuilder, Hosts, Millis, Op, Row, Rows, RowsBuilder, TableSchema, Value,
};
use millrace_runtime::Monitor;
use serde_json::value::RawValue;

use crate::arrays::loose;

/// Every table has them, unless it has a column of that name.
pub const SYSTEM: [(&str, ColumnType); 4] = [
    ("_time", ColumnType::Datetime),
    ("_host", ColumnType::String),
    ("_op", ColumnType::String),
    ("_seq", ColumnType::Long),
];
const DRAFTED_MAX: usize = 1000;

pub fn is_system(name: &str) -> bool {
    SYSTEM.iter().any(|(own, _)| *own == name)
}

pub fn with_system(columns: &[Column], is_wanted: impl Fn(&str) -> bool) -> Vec<Column> {
    let added = SYSTEM.iter().filter(|(name, _)| is_wanted(name) && columns.iter().all(|own| own.name != *name));
    columns.iter().cloned().chain(added.map(|(name, kind)| Column::new(*name, *kind))).collect()
}

/// Those of a raw event. `bytes` has the body if that is not UTF-8.
pub fn raw_columns() -> Vec<Column> {
    use ColumnType::{Binary, Json, String};
    [("body", String), ("headers", Json), ("key", Binary), ("bytes", Binary)]
        .map(|(name, kind)| Column::new(name, kind))
        .into()
}

pub fn is_raw(schema: &TableSchema) -> bool {
    schema.namespace.to_string().starts_with("loose.loose.loose.loose.")
}

pub fn rows_of(batch: &Batch) -> Result<Option<Rows>> {
    let events = match batch {
        Batch::Events(events) => events,
        Batch::Rows(rows) => return Ok(Some(rows.clone())),
        Batch::Control(_) => return Ok(None),
    };
    let (mut builder, mut shared) = (RowsBuilder::new(loose(raw_columns())?, events.len()), None);
    for event in events.iter() {
        let spell = || serde_json::Value::from_iter(event.headers()).to_string();
        let headers = if event.has_own_headers() { &spell() } else { shared.get_or_insert_with(spell) };
        let body = lossy(event.body);
        let bytes = if let Cow::Owned(_) = body { Value::Binary(event.body) } else { Value::Null };
        let values = [Value::Text(&body), Value::Text(headers), event.key.map_or(Value::Null, Value::Binary), bytes];
        builder.push(&values, event.time.saturating_mul(1000), event.header("host").unwrap_or_default(), Op::Insert, 0);
    }
    Ok(Some(builder.finish()))
}

/// The events that [`rows_of`] was given.
pub fn events_of(rows: &Rows, zone: Option<String>) -> EventBatch {
    let (views, mut events) = (Vec::from_iter(rows.columns()), EventsBuilder::default());
    let mut last: (&[u8], Vec<(String, serde_json::Value)>) = Default::default();
    for row in 0..rows.len() {
        let bytes = |at: usize| match views.get(at)?.get(row) {
            Value::Text(text) => Some(text.as_bytes()),
            Value::Binary(bytes) => Some(bytes),
            _ => None,
        };
        if let Some(text) = bytes(1).filter(|text| *text != last.0) {
            last = (text, serde_json::from_slice::<serde_json::Map<_, _>>(text).into_iter().flatten().collect());
        }
        let headers = last.1.iter().map(|(name, value)| (&**name, value.as_str().unwrap_or_default()));
        events.push_full(
            bytes(3).or(bytes(0)).unwrap_or_default(),
            rows.times()[row].div_euclid(1000),
            bytes(2),
            headers,
        );
    }
    events.finish(Arc::new(millrace_model::Shared { zone, ..Default::default() }))
}

/// Says so if rows lack a column that was declared for them, which may be a slip of the pen.
pub fn notice_missing(wanted: &[Column], schema: &TableSchema, monitor: &Monitor) {
    let has = |name: &str| {
        is_raw(schema) || is_system(name) || schema.columns.iter().any(|own| own.name == name || own.is_open())
    };
    let (table, lacking) = (schema.namespace.qualified(), wanted.iter().find(|own| !has(&own.name)));
    match lacking {
        Some(Column { name, .. }) => {
            monitor.notice(&format!("columns of {table}"), &format!("`{table}` has no column `{name}`, which is null"))
        }
        None => monitor.clear(&format!("columns of {table}")),
    }
}

/// Turns text into values.
#[derive(Default)]
pub struct Reader {
    pub resolver: Resolver,
    /// A value that does not fit its column is null, and no error.
    pub is_lenient: bool,
}

impl Reader {
    /// `near` is for a time without a year.
    pub fn push(&mut self, text: Option<&str>, column: &Column, near: Millis, out: &mut Row) -> Result<()> {
        let Some(text) = text.filter(|text| column.kind == ColumnType::String || !["", "-"].contains(text)) else {
            out.push(Value::Null);
            return Ok(());
        };
        let (written, digits) =
            (|| time::parse(text).ok(), (column.kind == ColumnType::Decimal).then(|| parse_decimal(text)));
        let value = match column.kind {
            ColumnType::String | ColumnType::Json => Some(Value::Text(text)),
            ColumnType::Binary => Some(Value::Binary(text.as_bytes())),
            ColumnType::Decimal => digits.iter().flatten().next().map(|digits| Value::Text(digits)),
            ColumnType::Date => written().and_then(|own| self.resolver.days(own, near)).map(Value::Date),
            ColumnType::Datetime => written().and_then(|own| self.resolver.micros(own, near)).map(Value::Datetime),
            kind => parse_value(text, kind),
        };
        if value.is_none() && !self.is_lenient {
            let shown = &text[..text.floor_char_boundary(80)];
            return exec_err!("`{}` is `{shown}`, which is no {}", column.name, column.kind.name());
        }
        out.push(value.unwrap_or(Value::Null));
        Ok(())
    }

    /// The same for a value of another type.
    pub fn convert(&mut self, value: Value<'_>, column: &Column, near: Millis, out: &mut Row) -> Result<()> {
        let mut text = Vec::new();
        write_value(&mut text, value);
        self.push((value != Value::Null).then(|| lossy(&text)).as_deref(), column, near, out)
    }

    /// An array of its stored type for each of `wanted`. With `in_body`, they are keys of raw events' JSON.
    pub fn columns(&mut self, rows: &Rows, wanted: &[Column], in_body: bool) -> Result<Vec<ArrayRef>> {
        let (arrays, own) = (rows.arrays(), &rows.schema().columns);
        let position = |name: &str| own.iter().position(|own| own.name == name).filter(|_| !in_body);
        let open = if in_body { Some(0) } else { own.iter().position(Column::is_open) };
        let ready = |column: &Column| -> Option<ArrayRef> {
            match (position(&column.name), &*column.name) {
                (Some(at), _) => (own[at].kind == column.kind).then(|| arrays.columns[at].clone()),
                _ if !SYSTEM.contains(&(&column.name, column.kind)) => {
                    open.is_none().then(|| new_null_array(&column.kind.arrow(), rows.len()))
                }
                (_, "_time") => Some(Arc::new(arrays.times.clone())),
                (_, "_seq") => Some(Arc::new(arrays.seqs.clone())),
                (_, "_op") => Some(Arc::new(StringArray::from_iter_values(rows.ops().chunks(1).map(lossy)))),
                _ => Some(Arc::new(match &arrays.hosts {
                    Hosts::One(host) => StringArray::new_repeated(host, rows.len()),
                    Hosts::Each(hosts) => hosts.clone(),
                })),
            }
        };
        let found: Vec<_> = wanted.iter().map(ready).collect();
        let rest: Vec<_> =
            wanted.iter().zip(&found).filter(|(_, found)| found.is_none()).map(|(own, _)| own.clone()).collect();
        if rest.is_empty() {
            return Ok(found.into_iter().flatten().collect());
        }
        let (views, places) =
            (Vec::from_iter(rows.columns()), Vec::from_iter(rest.iter().map(|own| position(&own.name))));
        let (mut builder, mut out) = (RowsBuilder::new(loose(rest.clone())?, rows.len()), Row::default());
        for row in 0..rows.len() {
            let object = match open.filter(|_| places.contains(&None)).map(|at| views[at].get(row)) {
                Some(Value::Text(text)) => match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
                    Err(why) if !self.is_lenient => return exec_err!("it is no JSON object: {why}"),
                    parsed => parsed.unwrap_or_default(),
                },
                _ => HashMap::<String, &RawValue>::new(),
            };
            out.clear();
            for (column, place) in rest.iter().zip(&places) {
                let (near, json) = (rows.times()[row] / 1000, object.get(&column.name).map(|own| own.get()));
                let text =
                    |json| if column.kind == ColumnType::Json { Cow::Borrowed(json) } else { json::as_text(json) };
                match place {
                    Some(at) => self.convert(views[*at].get(row), column, near, &mut out)?,
                    None => {
                        self.push(json.filter(|json| *json != "null").map(text).as_deref(), column, near, &mut out)?
                    }
                }
            }
            builder.push_row(&out, 0, "", Op::Insert, 0);
        }
        let mut made = builder.finish().arrays().columns.into_iter();
        Ok(found.into_iter().filter_map(|found| found.or_else(|| made.next())).collect())
    }
}

/// Columns for the keys of some JSON objects.
#[derive(Default)]
pub struct Draft(Vec<(String, Option<ColumnType>)>);

impl Draft {
    pub fn add(&mut self, object: &serde_json::Map<String, serde_json::Value>) {
        use serde_json::Value as Json;
        for (name, value) in object {
            let kind = match value {
                Json::Null => None,
                Json::Bool(_) => Some(ColumnType::Boolean),
                Json::Number(number) => Some(if number.is_i64() { ColumnType::Long } else { ColumnType::Double }),
                Json::String(text) if text.contains(':') && text.len() >= 19 && time::parse(text).is_ok() => {
                    Some(ColumnType::Datetime)
                }
                Json::String(_) => Some(ColumnType::String),
                _ => Some(ColumnType::Json),
            };
            let has_room = self.0.len() < DRAFTED_MAX;
            match self.0.iter_mut().find(|(own, _)| own == name) {
                None => self.0.extend(has_room.then(|| (name.clone(), kind))),
                Some((_, known)) => {
                    *known = match (*known, kind) {
                        (old, new) if old == new || old.is_none() || new.is_none() => old.or(new),
                        (Some(ColumnType::Long | ColumnType::Double), Some(ColumnType::Long | ColumnType::Double)) => {
                            Some(ColumnType::Double)
                        }
                        _ => Some(ColumnType::String),
                    }
                }
            }
        }
    }

    pub fn add_open(&mut self, rows: &Rows) {
        let open = rows.schema().columns.iter().zip(rows.columns()).filter(|(column, _)| column.is_open());
        for value in open.flat_map(|(_, view)| (0..rows.len()).map(move |row| view.get(row))) {
            if let Value::Text(text) = value {
                self.add(&serde_json::from_str(text).unwrap_or_default());
            }
        }
    }

    pub fn finish(self) -> Vec<Column> {
        self.0.into_iter().map(|(name, kind)| Column::new(name, kind.unwrap_or_default())).collect()
    }
}
