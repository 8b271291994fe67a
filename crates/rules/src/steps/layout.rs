//! Steps that change which columns a row has: `split`, `concat` and `select`.

use millrace_model::options::{Invalid, List};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Compiled, Operator, names, required, short_form};
use crate::columns::{Column, Columns};
use crate::regex::Regex;
use crate::row::{Cell, Context, Row, Stop, settle};
use crate::shape::{Shape, Slot};

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SplitStep {
    /// The text to cut at, or a list to cut at any of. Empty pieces are kept. Default: runs of white space.
    separator: List<String>,
    /// A regex to cut at, instead of `separator`.
    regex: Option<String>,
    /// Names for the pieces of one column. The last takes the rest, and one that is missing is null.
    names: List<String>,
    /// Default: 0.
    column: List<String>,
}

short_form!(SplitStep, separator: List<String>);

enum Separator {
    WhiteSpace,
    Text(String),
    Regex(Box<Regex>),
}

struct Split {
    columns: Columns,
    separator: Separator,
    names: Vec<String>,
}

impl SplitStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        self.separator.iter().try_for_each(|text| required(text, "separator"))?;
        let regex = |pattern: &str| Regex::new(pattern).map(|regex| Separator::Regex(Box::new(regex)));
        let separator = match (&self.separator[..], &self.regex) {
            ([], None) => Separator::WhiteSpace,
            ([text], None) => Separator::Text(if text == "\\t" { "\t".to_owned() } else { text.clone() }),
            (texts, None) => {
                let mut longest_first = texts.to_vec();
                longest_first.sort_by_key(|text| std::cmp::Reverse(text.len()));
                regex(&longest_first.iter().map(|text| crate::regex::quote(text)).collect::<Vec<_>>().join("|"))?
            }
            ([], Some(pattern)) => regex(pattern).map_err(|invalid| invalid.within("regex"))?,
            (_, Some(_)) => return Err(Invalid::new("give `separator` or `regex`, not both")),
        };
        let (columns, names) = (Columns::editable(&self.column, shape)?, names(&self.names));
        let positions = shape.positions(&columns).unwrap_or_default();
        positions.iter().for_each(|at| shape.slots[*at] = Slot::default());
        match &columns.0[..] {
            _ if names.is_empty() => shape.exact = false,
            [Column::At(_) | Column::Named { .. }] => {
                let source = positions.first().map_or(Column::Body, |at| Column::At(*at as i64));
                shape.settle(&source, names.iter().map(|name| Slot::text(name)).collect())?;
            }
            _ => return Err(Invalid::new("`names` goes with one column only").within("names")),
        }
        Ok(Box::new(Split { columns, separator, names }))
    }
}

impl Split {
    /// Pushes the pieces of `text` onto the row.
    fn cut<'a>(&self, text: &'a str, row: &mut Row<'a>, cx: &mut Context<'a, '_>) -> Result<(), Stop<'a>> {
        let limit = if self.names.is_empty() { cx.allowance / size_of::<Cell<'_>>() + 1 } else { self.names.len() };
        let first_new = row.len();
        match &self.separator {
            Separator::Text(separator) => row.extend(text.splitn(limit, separator.as_str()).map(Cell::text)),
            Separator::WhiteSpace => {
                let mut rest = text.trim();
                while let Some((piece, after)) =
                    rest.split_once(char::is_whitespace).filter(|_| row.len() + 1 - first_new < limit)
                {
                    row.push(Cell::text(piece));
                    rest = after.trim_start();
                }
                row.push(Cell::text(rest));
            }
            Separator::Regex(regex) => {
                let mut from = 0;
                cx.scratch.matcher.find_all(regex, text, |found| {
                    let (start, end) = found.range();
                    let room = row.len() + 1 - first_new < limit;
                    // A match of nothing cuts only between two characters.
                    if room && (end > start || (start > from && start < text.len())) {
                        row.push(Cell::text(&text[from..start]));
                        from = end;
                    }
                    room
                })?;
                row.push(Cell::text(&text[from..]));
            }
        }
        cx.spend((row.len() - first_new) * size_of::<Cell<'_>>())
    }
}

impl Operator for Split {
    fn apply<'a>(&'a self, row: &mut Row<'a>, cx: &mut Context<'a, '_>) -> Result<(), Stop<'a>> {
        // Last first, so that cutting one column does not move the next.
        let positions = self.columns.locate(row, cx, true);
        for &at in &positions {
            let (cell, first_new) = (std::mem::replace(&mut row[at], Cell::NULL), row.len());
            match cell.is_null() {
                true => row.push(Cell::NULL),
                false => self.cut(cell.text, row, cx)?,
            }
            if !self.names.is_empty() {
                row.resize(first_new + self.names.len(), Cell::NULL);
                row[first_new..].iter_mut().zip(&self.names).for_each(|(cell, name)| cell.name = name);
            }
            settle(row, Some(at), first_new);
        }
        cx.scratch.positions = positions;
        Ok(())
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ConcatStep {
    /// The columns to join, in this order. The result takes the place of the first, and the others are removed.
    #[serde(alias = "columns")]
    column: List<String>,
    /// The text between them. Default: none.
    separator: String,
    /// A name for the result. Default: that of the first.
    name: Option<String>,
}

short_form!(ConcatStep, column: List<String>);

struct Concat {
    columns: Columns,
    separator: String,
    name: Option<String>,
}

impl ConcatStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        required(&self.column.concat(), "column")?;
        let columns = Columns::parse(&self.column, shape)?;
        let own = Columns(
            columns.0.iter().filter(|column| !matches!(column, Column::Header(_) | Column::Body)).cloned().collect(),
        );
        let positions = shape.positions(&own);
        shape.exact &= positions.is_some();
        let positions = positions.unwrap_or_default();
        let old_name = positions.first().map_or("", |at| &shape.slots[*at].name);
        let slot = Slot::text(self.name.as_deref().unwrap_or(old_name));
        let taken = |at: &usize| !slot.name.is_empty() && shape.slots[*at].name == slot.name && !positions.contains(at);
        if (0..shape.slots.len()).any(|at| taken(&at)) {
            return Err(Invalid::new(format!("there is already a column `{}`", slot.name)).within("name"));
        }
        join_at(&mut shape.slots, positions.first().copied(), slot, &positions);
        Ok(Box::new(Concat { columns, separator: self.separator, name: self.name }))
    }
}

/// Puts `joined` at `first`, or else at the end, and removes the other `positions`.
fn join_at<T>(items: &mut Vec<T>, first: Option<usize>, joined: T, positions: &[usize]) {
    match first {
        Some(first) => items[first] = joined,
        None => items.push(joined),
    }
    let mut removed = vec![false; items.len()];
    positions.iter().for_each(|at| removed[*at] = Some(*at) != first);
    let mut removed = removed.into_iter();
    items.retain(|_| removed.next() != Some(true));
}

impl Operator for Concat {
    fn apply<'a>(&'a self, row: &mut Row<'a>, cx: &mut Context<'a, '_>) -> Result<(), Stop<'a>> {
        let text = self.columns.join(row, cx, &self.separator)?;
        let positions = self.columns.locate(row, cx, true);
        let first = self.columns.0.iter().find_map(|column| match column {
            Column::Range(from, to) => crate::columns::range(*from, *to, row.len()).next(),
            column => column.position(row),
        });
        let joined = match (&self.name, first) {
            (Some(name), _) => Cell::text(text).named(name),
            (None, Some(first)) => row[first].holding(Cell::text(text)),
            (None, None) => Cell::text(text),
        };
        let mut positions = positions;
        positions.extend((0..row.len()).filter(|at| row[*at].open && Some(row[*at].name) == self.name.as_deref()));
        join_at(row, first, joined, &positions);
        cx.scratch.positions = positions;
        Ok(())
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SelectStep {
    /// The columns to keep. One may be repeated, and a header becomes a column of its name.
    #[serde(alias = "columns")]
    column: List<String>,
}

short_form!(SelectStep, column: List<String>);

struct Select(Columns);

impl SelectStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        required(&self.column.concat(), "column")?;
        let columns = Columns::parse(&self.column, shape)?;
        let mut kept = Shape { slots: Vec::new(), exact: true, open: false };
        for column in &columns.0 {
            match (shape.positions(&Columns(vec![column.clone()])), column.name()) {
                (Some(positions), _) => kept.slots.extend(positions.into_iter().map(|at| shape.slots[at].clone())),
                (None, Some(name)) if shape.open => kept.slots.push(Slot::new(name, millrace_model::ColumnType::Json)),
                (None, Some(name)) => kept.slots.push(Slot::text(name)),
                // Any column might be among these.
                (None, None) => {
                    kept.slots.extend(shape.named().cloned());
                    (kept.exact, kept.open) = (false, shape.open);
                }
            }
        }
        *shape = kept;
        Ok(Box::new(Select(columns)))
    }
}

impl Operator for Select {
    fn apply<'a>(&'a self, row: &mut Row<'a>, cx: &mut Context<'a, '_>) -> Result<(), Stop<'a>> {
        let len = row.len();
        for column in &self.0.0 {
            match column {
                Column::Range(from, to) => {
                    let range = crate::columns::range(*from, *to, len);
                    row.extend_from_within(range.start.min(range.end)..range.end);
                }
                column => {
                    let cell = column.read(&row[..len], cx);
                    row.push(column.name().map_or(cell, |name| Cell { name, open: false, ..cell }));
                }
            }
        }
        row.drain(..len);
        cx.spend(row.len().saturating_sub(len) * size_of::<Cell<'_>>())
    }
}
