use millrace_codecs::{json, lossy, write_value};
use millrace_model::{Column, ColumnType, Rows, Value};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

/// Of an answer's values as JSON, with what each takes beside that.
const BYTES_MAX: usize = 128 << 20;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Heading {
    pub name: String,
    pub r#type: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Answer {
    pub columns: Vec<Heading>,
    /// A `long` or a `decimal` is a number with all its digits, and a `datetime` is RFC 3339 in UTC.
    #[schema(value_type = Vec<Vec<serde_json::Value>>)]
    pub rows: Vec<Vec<Box<RawValue>>>,
    /// There are more rows than were allowed.
    pub is_cut: bool,
    #[serde(skip)]
    bytes: usize,
}

pub fn headings(columns: &[Column]) -> Vec<Heading> {
    columns.iter().map(|own| Heading { name: own.name.clone(), r#type: own.kind.name().to_owned() }).collect()
}

pub fn to_json(value: Value<'_>, kind: ColumnType) -> Box<RawValue> {
    let (mut text, mut quoted) = (Vec::new(), Vec::new());
    write_value(&mut text, value);
    let is_bare = !matches!(kind, ColumnType::String | ColumnType::Binary | ColumnType::Date | ColumnType::Datetime);
    let bare = || RawValue::from_string(lossy(&text).replace(['\n', '\r'], " ")).ok();
    let quote = || {
        json::write_string(&mut quoted, &lossy(&text));
        RawValue::from_string(lossy(&quoted).into_owned()).unwrap_or_default()
    };
    if value == Value::Null { Box::default() } else { is_bare.then(bare).flatten().unwrap_or_else(quote) }
}

impl Answer {
    pub fn new(columns: &[Column]) -> Self {
        let mut columns = headings(columns);
        // The names become the keys of objects.
        for at in 0..columns.len() {
            while columns[..at].iter().any(|own| own.name == columns[at].name) {
                columns[at].name.push('_');
            }
        }
        Self { columns, rows: Vec::new(), is_cut: false, bytes: 0 }
    }

    pub fn add(&mut self, rows: &Rows, most: usize) {
        let views = Vec::from_iter(rows.columns().zip(&rows.schema().columns));
        for row in 0..rows.len() {
            self.is_cut |= self.rows.len() >= most || self.bytes > BYTES_MAX;
            if self.is_cut {
                return;
            }
            let values = Vec::from_iter(views.iter().map(|(view, column)| to_json(view.get(row), column.kind)));
            self.bytes += values.iter().map(|own| own.get().len() + 16).sum::<usize>();
            self.rows.push(values);
        }
    }
}
