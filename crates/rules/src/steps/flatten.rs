//! Steps that make several rows of one.

use millrace_codecs::json::{write_raw, write_string};
use millrace_codecs::ums::Message;
use millrace_model::options::List;
use schemars::JsonSchema;
use serde::Deserialize;

use super::json::{elements, lookup};
use super::{Compiled, Operator, short_form};
use crate::columns::Column;
use crate::row::{Cell, Context, Row, Stop};
use crate::shape::Shape;

/// A copy of the row for each value, with that value in column `at`.
fn multiply<'a, T>(
    row: &Row<'a>,
    at: usize,
    cx: &mut Context<'a, '_>,
    items: &[T],
    mut json: impl FnMut(&T, &mut Context<'a, '_>) -> Result<&'a str, Stop<'a>>,
) -> Stop<'a> {
    let copies = items.iter().map(|item| {
        cx.spend(row.len() * size_of::<Cell<'_>>())?;
        let mut copy = row.clone();
        copy[at] = row[at].holding(Cell::json(json(item, cx)?, cx.arena));
        Ok(copy)
    });
    copies.collect::<Result<_, _>>().map_or_else(|stop| stop, Stop::Rows)
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FlattenArrayStep {
    /// The key or dotted path of the array within an object. Each row then has the object, with one element in the
    /// array's place. Default: the column is the array, and each row has one element.
    path: Option<String>,
    /// Default: 0.
    column: Option<String>,
}

short_form!(FlattenArrayStep, path: String);

struct FlattenArray {
    column: Column,
    path: Option<String>,
}

impl FlattenArrayStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        let path = self.path.map(|path| path.trim_start_matches('$').trim_start_matches('.').to_owned());
        Ok(Box::new(FlattenArray {
            column: Column::own(self.column.as_deref(), shape)?,
            path: path.filter(|path| !path.is_empty()),
        }))
    }
}

impl Operator for FlattenArray {
    fn apply<'a>(&'a self, row: &mut Row<'a>, cx: &mut Context<'a, '_>) -> Result<(), Stop<'a>> {
        const NO_ARRAY: Stop<'static> = Stop::Miss("there is no JSON array there");
        let at = self.column.position(row).ok_or(NO_ARRAY)?;
        let text = row[at].text.trim_ascii();
        let array = self.path.as_ref().map_or(Some(text), |path| lookup(text, path)).ok_or(NO_ARRAY)?;
        let items = elements(array).ok_or(NO_ARRAY)?;
        if items.is_empty() {
            return Err(Stop::Miss("the array is empty"));
        }
        // The array is a piece of the text, so its address gives its place.
        let start = array.as_ptr().addr() - text.as_ptr().addr();
        let (before, after) = (&text[..start], &text[start + array.len()..]);
        Err(multiply(row, at, cx, &items, |item, cx| cx.join([before, item, after].into_iter(), "")))
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FlattenUmsStep {
    /// Takes only messages whose namespace contains one of these. Default: all.
    namespace: List<String>,
    /// Default: 0.
    column: Option<String>,
}

short_form!(FlattenUmsStep, namespace: List<String>);

struct FlattenUms {
    column: Column,
    namespaces: Vec<String>,
}

impl FlattenUmsStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        Ok(Box::new(FlattenUms { column: Column::own(self.column.as_deref(), shape)?, namespaces: self.namespace.0 }))
    }
}

impl Operator for FlattenUms {
    fn apply<'a>(&'a self, row: &mut Row<'a>, cx: &mut Context<'a, '_>) -> Result<(), Stop<'a>> {
        let at = self.column.position(row).ok_or(Stop::Miss("there is no such column"))?;
        let message = Message::parse(row[at].text).map_err(|error| Stop::Miss(cx.arena.alloc_str(&error.0)))?;
        if !self.namespaces.is_empty() && !self.namespaces.iter().any(|part| message.namespace.contains(part)) {
            return Err(Stop::Miss("the message has another namespace"));
        }
        // A heartbeat belongs to the stream, but has nothing for the table.
        if !message.is_data() || message.rows.is_empty() {
            return Err(Stop::Dropped);
        }
        Err(multiply(row, at, cx, &message.rows, |values, cx| {
            cx.build(|out| {
                out.extend_from_slice(b"{\"namespace\":");
                write_string(out, &message.namespace);
                for (field, value) in message.fields.iter().zip(values) {
                    out.push(b',');
                    write_string(out, &field.name);
                    out.push(b':');
                    write_raw(out, if *value == "\"_NULL_\"" { "null" } else { value });
                }
                out.push(b'}');
            })
        }))
    }
}
