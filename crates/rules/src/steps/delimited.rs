//! `kv` and `csv`.

use millrace_model::options::{Invalid, List};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Compiled, Operator, names, required, short_form};
use crate::columns::Column;
use crate::row::{Cell, Context, Row, Stop, settle};
use crate::shape::{Shape, Slot};

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KvStep {
    /// Only these keys become columns, and one that is missing is null. Default: every key.
    fields: List<String>,
    /// The characters, any of which ends a pair. A value in quotes may hold them. Default: blanks.
    separator: Option<String>,
    /// What stands between a key and its value. Default: `=`.
    assign: Option<String>,
    /// Default: 0.
    column: Option<String>,
}

short_form!(KvStep, fields: List<String>);

struct Kv {
    column: Column,
    fields: Vec<String>,
    separators: Vec<char>,
    assign: String,
}

impl KvStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        let (separator, assign) = (self.separator.unwrap_or(" \t\n".to_owned()), self.assign.unwrap_or("=".to_owned()));
        required(&separator, "separator").and(required(&assign, "assign"))?;
        let (column, fields) = (Column::one(self.column.as_deref(), shape)?, names(&self.fields));
        shape.settle(&column, fields.iter().map(|name| Slot::text(name)).collect())?;
        if fields.is_empty() {
            shape.open_up();
        }
        Ok(Box::new(Kv { column, fields, separators: separator.chars().collect(), assign }))
    }
}

impl Kv {
    /// The length of the quoted text that `text` starts with, quotes included. A quote closes only at the end of a
    /// pair. `open` has the quotes that were looked for in vain, since looking again would cost the square of the line.
    fn quoted_len(&self, text: &str, open: &mut [bool; 2]) -> Option<usize> {
        let quote = text.bytes().next().filter(|first| matches!(first, b'"' | b'\''))?;
        let never_closes = Some(&mut open[usize::from(quote == b'"')]).filter(|known| !**known)?;
        let (mut at, bytes) = (1, text.as_bytes());
        while let Some(found) = bytes.get(at..).and_then(|rest| memchr::memchr2(quote, b'\\', rest)) {
            at += found + 1;
            match bytes[at - 1] {
                b'\\' => at += 1,
                _ if text[at..]
                    .chars()
                    .next()
                    .is_none_or(|next| self.separators.contains(&next) || ",;)]".contains(next)) =>
                {
                    return Some(at);
                }
                _ => {}
            }
        }
        *never_closes = true;
        None
    }
}

impl Operator for Kv {
    fn apply<'a>(&'a self, row: &mut Row<'a>, cx: &mut Context<'a, '_>) -> Result<(), Stop<'a>> {
        let (source, first_new) = (self.column.position(row), row.len());
        let mut rest = self.column.read(row, cx).text;
        row.extend(self.fields.iter().map(|name| Cell::NULL.named(name)));
        let (mut found, mut open) = (false, [false; 2]);
        while !rest.is_empty() {
            let end = rest.find(&self.separators[..]).unwrap_or(rest.len());
            let mut next = end;
            // Looks past the end of the word, since `assign` may end in a separator, as `: ` does.
            let window = &rest[..rest.ceil_char_boundary(end + self.assign.len())];
            if let Some(key_end) = window.find(&self.assign).filter(|key_end| *key_end <= end) {
                let (key, start) = (rest[..key_end].trim(), key_end + self.assign.len());
                let quoted = self.quoted_len(&rest[start..], &mut open);
                next = start
                    + quoted.unwrap_or_else(|| rest[start..].find(&self.separators[..]).unwrap_or(rest.len() - start));
                let value = match &rest[start..next] {
                    value if quoted.is_none() => value.trim(),
                    // Other backslashes stay, as those of a Windows path must.
                    value if value.contains("\\\"") => {
                        cx.arena.alloc_str(&value[1..value.len() - 1].replace("\\\"", "\""))
                    }
                    value => &value[1..value.len() - 1],
                };
                if self.fields.is_empty() && !key.is_empty() {
                    row.push(Cell::text(value).open(key));
                    found = true;
                } else if let Some(cell) = row[first_new..].iter_mut().find(|cell| cell.name == key) {
                    cell.set(value);
                    found = true;
                }
            }
            rest = rest[next..].trim_start_matches(&self.separators[..]);
        }
        if !found {
            return Err(Stop::Miss("it has none of the pairs"));
        }
        settle(row, source, first_new);
        Ok(())
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CsvStep {
    /// A name for each field, or `_` for one that is not kept. A line with another number of fields does not match,
    /// and a line that holds the names themselves is dropped.
    #[serde(alias = "names", alias = "columns")]
    fields: List<String>,
    /// Default: `,`.
    #[serde(alias = "delimiter")]
    separator: Option<String>,
    /// Default: 0.
    column: Option<String>,
}

short_form!(CsvStep, fields: List<String>);

struct Csv {
    column: Column,
    fields: Vec<String>,
    separator: String,
    wrong_count: String,
}

impl CsvStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        let (fields, separator) = (names(&self.fields), self.separator.unwrap_or(",".to_owned()).replace("\\t", "\t"));
        required(&fields.concat(), "fields").and(required(&separator, "separator"))?;
        if fields.iter().any(String::is_empty) {
            return Err(Invalid::new("a field has no name")
                .help("write `_` for a field that is not kept")
                .within("fields"));
        }
        let column = Column::one(self.column.as_deref(), shape)?;
        shape.settle(&column, fields.iter().filter(|name| *name != "_").map(|name| Slot::text(name)).collect())?;
        let wrong_count = format!("it does not have {} fields with `{separator}` between them", fields.len());
        Ok(Box::new(Csv { column, fields, separator, wrong_count }))
    }
}

impl Csv {
    /// The first field, and what follows its separator if it has one.
    fn field<'a>(&self, text: &'a str, cx: &Context<'a, '_>) -> Option<(&'a str, Option<&'a str>)> {
        let padding = |c: char| c == ' ' && !self.separator.starts_with(' ');
        let Some(inner) = text.trim_start_matches(padding).strip_prefix('"') else {
            return Some(text.split_once(&self.separator).map_or((text, None), |(field, rest)| (field, Some(rest))));
        };
        let mut end = inner.find('"')?;
        while inner[end + 1..].starts_with('"') {
            end += 2 + inner[end + 2..].find('"')?;
        }
        let (field, rest) = (&inner[..end], inner[end + 1..].trim_start_matches(padding));
        let field = if field.contains('"') { cx.arena.alloc_str(&field.replace("\"\"", "\"")) } else { field };
        Some((field, if rest.is_empty() { None } else { Some(rest.strip_prefix(&self.separator)?) }))
    }
}

impl Operator for Csv {
    fn apply<'a>(&'a self, row: &mut Row<'a>, cx: &mut Context<'a, '_>) -> Result<(), Stop<'a>> {
        let (source, first_new) = (self.column.position(row), row.len());
        let mut rest = Some(self.column.read(row, cx).text);
        for name in &self.fields {
            let text = rest.ok_or(Stop::Miss(&self.wrong_count))?;
            let (field, after) =
                self.field(text, cx).ok_or(Stop::Miss("a quoted field does not end with its quote"))?;
            row.extend((name != "_").then(|| Cell::text(field).named(name)));
            rest = after;
        }
        if rest.is_some() {
            return Err(Stop::Miss(&self.wrong_count));
        }
        if row.len() > first_new && row[first_new..].iter().all(|cell| cell.text.trim().eq_ignore_ascii_case(cell.name))
        {
            return Err(Stop::Dropped);
        }
        settle(row, source, first_new);
        Ok(())
    }
}
