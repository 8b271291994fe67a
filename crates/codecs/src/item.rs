//! An event or a row, for whatever names a destination after it.

use std::borrow::Cow;

use millrace_model::{Batch, Event, Millis, Rows, Value};

use crate::{lossy, write_value};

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
        let Some((_, view)) = rows.schema().columns.iter().zip(rows.columns()).find(|(own, _)| own.name == name) else {
            return (name == "host").then(|| rows.host(row).into());
        };
        match view.get(row) {
            Value::Null => None,
            Value::Text(text) => Some(text.into()),
            value => {
                let mut text = Vec::new();
                write_value(&mut text, value);
                Some(lossy(&text).into_owned().into())
            }
        }
    }

    /// Flume's header `timestamp`.
    pub fn stamp(&self) -> Option<Millis> {
        self.field("timestamp")?.trim().parse().ok()
    }
}
