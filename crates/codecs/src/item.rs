//! An event or a row, for whatever names a destination after it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use millrace_model::{Batch, ColumnType, Event, Millis, Rows, Value};

use serde_json::value::RawValue;

use crate::{json, lossy, write_value};

#[derive(Clone, Copy)]
pub enum Item<'a> {
    Event(Event<'a>),
    Row(&'a Rows, usize),
}

pub fn items(batch: &Batch) -> impl Iterator<Item = Item<'_>> {
    let (events, rows) = match batch {
        Batch::Events(events) => (Some(events), None),
        Batch::Rows(rows) => (None, Some(rows)),
        Batch::Control(_) => (None, None),
    };
    let rows = rows.into_iter().flat_map(|rows| (0..rows.len()).map(move |row| Item::Row(rows, row)));
    events.into_iter().flat_map(|events| events.iter().map(Item::Event)).chain(rows)
}

fn text(value: Value<'_>, kind: ColumnType) -> Option<Cow<'_, str>> {
    match value {
        Value::Null => None,
        Value::Text(value) if kind == ColumnType::Json => (value != "null").then(|| json::as_text(value)),
        Value::Text(text) => Some(text.into()),
        value => {
            let mut text = Vec::new();
            write_value(&mut text, value);
            Some(lossy(&text).into_owned().into())
        }
    }
}

impl<'a> Item<'a> {
    #[inline]
    pub fn time(&self) -> Millis {
        match self {
            Self::Event(event) => event.time,
            Self::Row(rows, row) => rows.times()[*row].div_euclid(1000),
        }
    }

    /// An event's header. For a row, its column of that name unless that is null, or else for `host` its host.
    #[inline]
    pub fn field(&self, name: &str) -> Option<Cow<'a, str>> {
        let (rows, row) = match self {
            Self::Event(event) => return event.header(name).map(Cow::from),
            Self::Row(rows, row) => (*rows, *row),
        };
        let mut columns = rows.schema().columns.iter().zip(rows.columns());
        match columns.find(|(own, _)| own.name == name && !own.is_open()) {
            Some((column, view)) => text(view.get(row), column.kind),
            None => match self.open_columns().into_iter().find(|(own, _)| own == name) {
                Some((_, value)) => Some(value),
                None => (name == "host").then(|| rows.host(row).into()),
            },
        }
    }

    /// The columns that a row's data has named, but for those that are null.
    pub fn open_columns(&self) -> Vec<(String, Cow<'a, str>)> {
        let Self::Row(rows, row) = *self else { return Vec::new() };
        let open = rows.schema().columns.iter().zip(rows.columns()).find(|(column, _)| column.is_open());
        let Some(Value::Text(object)) = open.map(|(_, view)| view.get(row)) else { return Vec::new() };
        let values: BTreeMap<String, &RawValue> = serde_json::from_str(object).unwrap_or_default();
        values
            .into_iter()
            .filter_map(|(name, value)| Some((name, text(Value::Text(value.get()), ColumnType::Json)?)))
            .collect()
    }

    /// Flume's header `timestamp`.
    pub fn stamp(&self) -> Option<Millis> {
        self.field("timestamp")?.trim().parse().ok()
    }
}
