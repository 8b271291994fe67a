//! Steps on a column of JSON. Values are handed on as the text they were written in, so no number is rounded.

use std::fmt;

use millrace_codecs::json::{as_text, write_raw};
use millrace_model::ColumnType;
use millrace_model::options::{Invalid, List};
use schemars::JsonSchema;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json_path::JsonPath;

use super::{Compiled, Operator, names, required, short_form};
use crate::columns::Column;
use crate::row::{Cell, Context, Row, Stop, keep, settle};
use crate::shape::{Shape, Slot, check_names};

pub(super) const NOT_AN_OBJECT: Stop<'static> = Stop::Miss("it is not a JSON object");

/// Calls `each` with every key and value of an object, both as JSON text. `None` if the text is anything else.
pub(super) fn members<'a>(text: &'a str, each: impl FnMut(&'a str, &'a str)) -> Option<()> {
    struct Members<F>(F);

    impl<'de, F: FnMut(&'de str, &'de str)> Visitor<'de> for Members<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
                (self.0)(key.get(), value.get());
            }
            Ok(())
        }
    }

    // Spares plain lines the cost of building an error.
    text.trim_ascii_start().strip_prefix('{')?;
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.deserialize_map(Members(each)).and_then(|()| parser.end()).ok()
}

pub(super) fn elements(text: &str) -> Option<Vec<&str>> {
    serde_json::from_str::<Vec<&RawValue>>(text).ok().map(|values| values.into_iter().map(RawValue::get).collect())
}

/// The part of a member's value that `path` names, if the path starts with the member's key.
fn within<'a>(key: &str, value: &'a str, path: &str) -> Option<&'a str> {
    match path.strip_prefix(key)? {
        "" => Some(value),
        rest => lookup(value, rest.strip_prefix('.')?),
    }
}

/// The JSON text under a key, or under a dotted path of keys and array positions.
pub(crate) fn lookup<'a>(text: &'a str, path: &str) -> Option<&'a str> {
    if text.starts_with('[') {
        let index = path.split('.').next()?;
        return within(index, elements(text)?.get(index.parse::<usize>().ok()?)?, path);
    }
    let mut found = None;
    members(text, |key, value| found = within(&as_text(key), value, path).or(found))?;
    found
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JsonStep {
    /// Only these keys or dotted paths become columns, and one that is missing is null. Default: every key.
    fields: List<String>,
    /// Default: 0.
    column: Option<String>,
}

short_form!(JsonStep, fields: List<String>);

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToIndexStep {
    /// Keys or dotted paths, in the order that their columns take. One that is missing is null.
    keys: List<String>,
    /// Default: 0.
    column: Option<String>,
}

short_form!(ToIndexStep, keys: List<String>);

struct Object {
    column: Column,
    /// Empty for every key.
    fields: Vec<String>,
    replaces_row: bool,
}

impl JsonStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        let (column, fields) = (Column::one(self.column.as_deref(), shape)?, names(&self.fields));
        shape.settle(&column, fields.iter().map(|name| Slot::new(name, ColumnType::Json)).collect())?;
        if fields.is_empty() {
            shape.open_up();
        }
        Ok(Box::new(Object { column, fields, replaces_row: false }))
    }
}

impl ToIndexStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        let (column, fields) = (Column::one(self.column.as_deref(), shape)?, names(&self.keys));
        required(&fields.concat(), "keys")?;
        *shape = Shape { slots: fields.iter().map(|name| Slot::text(name)).collect(), exact: true, open: false };
        check_names(&shape.slots)?;
        Ok(Box::new(Object { column, fields, replaces_row: true }))
    }
}

impl Operator for Object {
    fn apply<'a>(&'a self, row: &mut Row<'a>, cx: &mut Context<'a, '_>) -> Result<(), Stop<'a>> {
        let (source, first_new, arena) = (self.column.position(row), row.len(), cx.arena);
        let text = self.column.read(row, cx).text;
        row.extend(self.fields.iter().map(|name| Cell::NULL.named(name)));
        let parsed = members(text, |key, value| {
            let key = keep(as_text(key), arena);
            if self.fields.is_empty() {
                return row.push(Cell::json(value, arena).open(key));
            }
            for cell in &mut row[first_new..] {
                if let Some(value) = within(key, value, cell.name) {
                    *cell = Cell::json(value, arena).named(cell.name);
                }
            }
        });
        parsed.ok_or(NOT_AN_OBJECT)?;
        match self.replaces_row {
            true => drop(row.drain(..first_new)),
            false => settle(row, source, first_new),
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JsonPathStep {
    /// An RFC 9535 query, such as `$.items[0].id`. No result is null, and several are an array.
    path: String,
    /// A name for the new column.
    name: String,
    /// Default: 0.
    column: Option<String>,
}

short_form!(JsonPathStep, path: String);

struct Query {
    column: Column,
    path: JsonPath,
    name: String,
}

impl JsonPathStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        required(&self.path, "path")?;
        // Jayway's JsonPath, which DBus uses, lets the root go unsaid.
        let rooted = if self.path.starts_with('$') { self.path } else { format!("$.{}", self.path) };
        let path = JsonPath::parse(&rooted)
            .map_err(|error| Invalid::new(format!("the path is not valid: {error}")).within("path"))?;
        let column = Column::one(self.column.as_deref(), shape)?;
        shape.settle(&Column::Body, vec![Slot::text(&self.name)])?;
        Ok(Box::new(Query { column, path, name: self.name }))
    }
}

impl Operator for Query {
    fn apply<'a>(&'a self, row: &mut Row<'a>, cx: &mut Context<'a, '_>) -> Result<(), Stop<'a>> {
        let document = serde_json::from_str(self.column.read(row, cx).text);
        let document: serde_json::Value =
            document.map_err(|_| Stop::Miss("it is not JSON, or nests deeper than 128 levels"))?;
        let result = cx.build(|out| {
            match &self.path.query(&document).all()[..] {
                [] => Ok(()),
                [one] => serde_json::to_writer(out, one),
                several => serde_json::to_writer(out, several),
            }
            .ok();
        })?;
        row.push(Cell::json(result, cx.arena).named(&self.name));
        settle(row, None, row.len() - 1);
        Ok(())
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExcludeFieldStep {
    /// Default: what Logstash adds, which is `path`, `@timestamp`, `@version`, `host`, `message` and `type`.
    keys: List<String>,
    /// Default: 0.
    column: Option<String>,
}

short_form!(ExcludeFieldStep, keys: List<String>);

struct Exclude {
    column: Column,
    keys: Vec<String>,
}

impl ExcludeFieldStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        let logstash = || ["path", "@timestamp", "@version", "host", "message", "type"].map(String::from).into();
        let keys = if self.keys.is_empty() { logstash() } else { names(&self.keys) };
        Ok(Box::new(Exclude { column: Column::own(self.column.as_deref(), shape)?, keys }))
    }
}

impl Operator for Exclude {
    fn apply<'a>(&'a self, row: &mut Row<'a>, cx: &mut Context<'a, '_>) -> Result<(), Stop<'a>> {
        let cell = self.column.position(row).map(|at| &mut row[at]).ok_or(NOT_AN_OBJECT)?;
        let mut parsed = None;
        let kept = cx.build(|out| {
            out.push(b'{');
            parsed = members(cell.text, |key, value| {
                if !self.keys.iter().any(|excluded| *excluded == as_text(key)) {
                    out.extend((out.len() > 1).then_some(b','));
                    [key, ":", value].into_iter().for_each(|part| write_raw(out, part));
                }
            });
            out.push(b'}');
        })?;
        parsed.ok_or(NOT_AN_OBJECT)?;
        *cell = cell.holding(Cell::json(kept, cx.arena));
        Ok(())
    }
}
