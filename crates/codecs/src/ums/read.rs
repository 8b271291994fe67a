//! Reading UMS as leniently as Wormhole does: any key order, any case, strings or numbers for every type.

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use millrace_model::{
    Batch, Column, ColumnType, Control, Malformed, Millis, Namespace, Op, RowsBuilder, TableSchema, Value,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{ID, OP, TIME, UID};
use crate::time::{self, Resolver};
use crate::{json, parse_decimal, parse_value};

#[derive(Deserialize)]
struct Wire<'a> {
    protocol: Protocol,
    schema: Schema,
    #[serde(borrow, default)]
    payload: Option<Vec<Tuple<'a>>>,
}

#[derive(Deserialize)]
struct Protocol {
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
struct Schema {
    namespace: String,
    fields: Vec<Field>,
}

#[derive(Deserialize)]
struct Tuple<'a> {
    #[serde(borrow)]
    tuple: Vec<&'a RawValue>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
}

impl Field {
    fn column(&self) -> Result<Column, Malformed> {
        let kind = match &*self.kind.to_lowercase() {
            "string" | "raw" | "jsonobject" | "jsonarray" => ColumnType::String,
            "int" | "long" => ColumnType::Long,
            "float" | "double" => ColumnType::Double,
            "decimal" => ColumnType::Decimal,
            "boolean" => ColumnType::Boolean,
            "date" => ColumnType::Date,
            "datetime" => ColumnType::Datetime,
            "binary" => ColumnType::Binary,
            other => return Err(Malformed(format!("field `{}` has the unknown type `{other}`", self.name))),
        };
        Ok(Column::new(&self.name, kind))
    }
}

/// A message whose shape is right. Its values are still JSON text.
#[derive(Debug)]
pub struct Message<'a> {
    /// In lower case, such as `data_increment_data`.
    pub protocol: String,
    pub namespace: String,
    pub fields: Vec<Field>,
    /// Each as long as `fields`.
    pub rows: Vec<Vec<&'a str>>,
}

impl<'a> Message<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Malformed> {
        let Wire { protocol, schema, payload } =
            serde_json::from_str(text).map_err(|error| Malformed(format!("not a UMS message: {error}")))?;
        let tuples = payload.unwrap_or_default().into_iter();
        let rows: Vec<Vec<&str>> = tuples.map(|row| row.tuple.into_iter().map(RawValue::get).collect()).collect();
        if let Some(index) = rows.iter().position(|row| row.len() != schema.fields.len()) {
            let (values, fields) = (rows[index].len(), schema.fields.len());
            return Err(Malformed(format!(
                "row {} of a UMS message has {values} values for {fields} fields",
                index + 1
            )));
        }
        Ok(Self { protocol: protocol.kind.to_lowercase(), namespace: schema.namespace, fields: schema.fields, rows })
    }

    /// Whether it holds rows of a table, rather than a mark or feedback.
    pub fn is_data(&self) -> bool {
        matches!(&*self.protocol, "data_increment_data" | "data_initial_data" | "data_batch_data")
    }

    /// The message as typed rows or a control mark. Its times have no zone, and are read in `resolver`'s.
    pub fn to_batches(&self, resolver: &mut Resolver, now: Millis) -> Result<Vec<Batch>, Malformed> {
        let namespace = Namespace::parse(&self.namespace)?;
        let columns: Vec<Column> = self.fields.iter().map(Field::column).collect::<Result<_, _>>()?;
        let position = |name: &str| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
        let (id, time, op) = (position(ID), position(TIME), position(OP));
        let own: Vec<usize> =
            (0..columns.len()).filter(|at| ![id, time, op, position(UID)].contains(&Some(*at))).collect();
        let schema = TableSchema::new(namespace.clone(), own.iter().map(|at| columns[*at].clone()).collect());
        let mut builder = RowsBuilder::new(Arc::new(schema), self.rows.len());
        let mut batches = Vec::new();

        for (index, row) in self.rows.iter().enumerate() {
            let wrong =
                |name: &str, why: &str| Malformed(format!("row {} of a UMS message: `{name}` {why}", index + 1));
            let cells: Vec<Option<Cell<'_>>> =
                row.iter().zip(&columns).map(|(json, column)| Cell::read(json, column.kind, resolver, now)).collect();
            let values = cells.iter().zip(row).zip(&columns).map(|((cell, json), column)| {
                cell.as_ref()
                    .map(Cell::value)
                    .ok_or_else(|| wrong(&column.name, &format!("is {json}, which is not a {}", column.kind.name())))
            });
            let values: Vec<Value<'_>> = values.collect::<Result<_, _>>()?;
            let Some(Value::Datetime(micros)) = time.map(|at| values[at]) else {
                return Err(wrong(TIME, "is missing"));
            };
            let (namespace, time) = (namespace.clone(), micros / 1000);
            match &*self.protocol {
                _ if self.is_data() => {}
                "data_increment_heartbeat" => return Ok(vec![Batch::Control(Control::Heartbeat { namespace, time })]),
                "data_increment_termination" | "data_batch_termination" => {
                    return Ok(vec![Batch::Control(Control::EndOfVersion { namespace, time })]);
                }
                other => {
                    return Err(Malformed(format!("a UMS message of type `{other}` holds neither rows nor a mark")));
                }
            }
            let op = match op.map(|at| values[at]) {
                Some(Value::Text(letter)) => {
                    let op = letter.bytes().next().and_then(|letter| Op::from_letter(letter.to_ascii_lowercase()));
                    op.ok_or_else(|| wrong(OP, "is not i, u, d or b"))?
                }
                _ => Op::Insert,
            };
            let seq = if let Some(Value::Long(seq)) = id.map(|at| values[at]) { seq } else { 0 };
            builder.push(&own.iter().map(|at| values[*at]).collect::<Vec<_>>(), micros, "", op, seq);
            if builder.is_full() || index + 1 == self.rows.len() {
                batches.push(Batch::Rows(builder.finish()));
            }
        }
        Ok(batches)
    }
}

/// A value that owns what had to be decoded.
enum Cell<'a> {
    Plain(Value<'static>),
    Text(Cow<'a, str>),
    Binary(Vec<u8>),
}

impl<'a> Cell<'a> {
    fn read(json: &'a str, kind: ColumnType, resolver: &mut Resolver, now: Millis) -> Option<Self> {
        let text = json::as_text(json);
        if json == "null"
            || text == "_NULL_"
            || (text.is_empty() && !matches!(kind, ColumnType::String | ColumnType::Binary))
        {
            return Some(Self::Plain(Value::Null));
        }
        Some(match kind {
            ColumnType::String | ColumnType::Json => Self::Text(text),
            ColumnType::Decimal => Self::Text(parse_decimal(&text)?.into_owned().into()),
            // Wormhole's encoder may wrap lines.
            ColumnType::Binary => Self::Binary(STANDARD.decode(text.replace(['\r', '\n'], "")).ok()?),
            ColumnType::Date => Self::Plain(Value::Date(resolver.days(time::parse(&text).ok()?, now)?)),
            ColumnType::Datetime => Self::Plain(Value::Datetime(resolver.micros(time::parse(&text).ok()?, now)?)),
            ColumnType::Long | ColumnType::Double | ColumnType::Boolean => Self::Plain(parse_value(&text, kind)?),
        })
    }

    fn value(&self) -> Value<'_> {
        match self {
            Self::Plain(value) => *value,
            Self::Text(text) => Value::Text(text),
            Self::Binary(bytes) => Value::Binary(bytes),
        }
    }
}
