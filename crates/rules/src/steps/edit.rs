//! Steps that change the text of columns and leave them where they are. A null column stays null.

use millrace_model::options::{Invalid, List};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Compiled, Operator, required, short_form};
use crate::columns::Columns;
use crate::row::{Cell, Context, Row, Stop};
use crate::shape::Shape;
use crate::{Regex, Replacement};

trait Edit: Send + Sync + 'static {
    fn edit<'a>(&'a self, text: &'a str, cx: &mut Context<'a, '_>) -> Result<&'a str, Stop<'a>>;
}

struct EachColumn<E>(Columns, E);

fn each_column(columns: &List<String>, shape: &mut Shape, edit: impl Edit) -> Compiled {
    Ok(Box::new(EachColumn(Columns::editable(columns, shape)?, edit)))
}

impl<E: Edit> EachColumn<E> {
    /// Changes a value that is a piece of a JSON column's text.
    fn edit_within<'a>(
        &'a self,
        parent: &mut Cell<'a>,
        value: &'a str,
        cx: &mut Context<'a, '_>,
    ) -> Result<(), Stop<'a>> {
        let (mut cell, start) = (Cell::json(value, cx.arena), value.as_ptr().addr() - parent.text.as_ptr().addr());
        if !cell.is_null() {
            cell.set(self.1.edit(cell.text, cx)?);
            parent.text = cx.build(|out| {
                out.extend_from_slice(&parent.text.as_bytes()[..start]);
                cell.write_json(out);
                out.extend_from_slice(&parent.text.as_bytes()[start + value.len()..]);
            })?;
        }
        Ok(())
    }
}

impl<E: Edit> Operator for EachColumn<E> {
    fn apply<'a>(&'a self, row: &mut Row<'a>, cx: &mut Context<'a, '_>) -> Result<(), Stop<'a>> {
        for column in &self.0.0 {
            if let Some((at, value)) = column.position(row).is_none().then(|| column.nested(row)).flatten() {
                self.edit_within(&mut row[at], value, cx)?;
            }
        }
        let positions = self.0.locate(row, cx, false);
        for &at in &positions {
            if !row[at].is_null() {
                let text = self.1.edit(row[at].text, cx)?;
                row[at].set(text);
            }
        }
        cx.scratch.positions = positions;
        Ok(())
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TrimStep {
    /// Default: 0.
    column: List<String>,
    /// The characters to strip, in any order. Default: white space.
    chars: Option<String>,
    /// Default: `both`.
    side: Side,
}

short_form!(TrimStep, column: List<String>);

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Side {
    Left,
    Right,
    #[default]
    Both,
    /// Everywhere, not only at the ends.
    All,
}

impl TrimStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        self.chars.iter().try_for_each(|chars| required(chars, "chars"))?;
        each_column(&self.column.clone(), shape, self)
    }
}

impl Edit for TrimStep {
    fn edit<'a>(&'a self, text: &'a str, cx: &mut Context<'a, '_>) -> Result<&'a str, Stop<'a>> {
        let unwanted = |c: char| self.chars.as_ref().map_or(c.is_whitespace(), |chars| chars.contains(c));
        Ok(match self.side {
            Side::Left => text.trim_start_matches(unwanted),
            Side::Right => text.trim_end_matches(unwanted),
            Side::Both => text.trim_matches(unwanted),
            Side::All => cx.join(text.split(unwanted), "")?,
        })
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReplaceStep {
    /// Default: 0.
    column: List<String>,
    /// The text to replace, wherever it appears.
    text: Option<String>,
    /// A regex to replace, instead of `text`.
    regex: Option<String>,
    /// What takes its place. After a regex, `$1` and `${name}` stand for groups, and `\$` for a dollar sign.
    /// Default: nothing.
    with: String,
}

struct ReplaceText(String, String);

impl ReplaceStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        match (self.text, self.regex) {
            (Some(text), None) => {
                required(&text, "text").and_then(|()| each_column(&self.column, shape, ReplaceText(text, self.with)))
            }
            (None, Some(regex)) => each_column(&self.column, shape, Replacement::new(Regex::new(&regex), &self.with)?),
            _ => Err(Invalid::new("give either `text` or `regex`")),
        }
    }
}

impl Edit for ReplaceText {
    fn edit<'a>(&'a self, text: &'a str, cx: &mut Context<'a, '_>) -> Result<&'a str, Stop<'a>> {
        if text.contains(&self.0) { cx.join(text.split(&self.0), &self.1) } else { Ok(text) }
    }
}

impl Edit for Replacement {
    fn edit<'a>(&'a self, text: &'a str, cx: &mut Context<'a, '_>) -> Result<&'a str, Stop<'a>> {
        let mut out = bumpalo::collections::String::new_in(cx.arena);
        let matched = self.write(text, &mut cx.scratch.matcher, |piece| {
            out.push_str(piece);
            out.len() <= cx.allowance
        })?;
        if !matched {
            return Ok(text);
        }
        cx.spend(out.len())?;
        Ok(out.into_bump_str())
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SubStringStep {
    /// Default: 0.
    column: List<String>,
    /// The position of the first character to keep, from 0, or from the end if negative.
    start: Option<i64>,
    /// Starts at the first occurrence of this text, and keeps it. A line without the text does not match.
    from: Option<String>,
    /// Starts after the first occurrence of this text.
    after: Option<String>,
    /// The position of the first character not to keep.
    end: Option<i64>,
    /// Ends with the last occurrence of this text, and keeps it.
    through: Option<String>,
    /// Ends before the first occurrence of this text that follows the start.
    before: Option<String>,
}

impl SubStringStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        let starts = [self.start.is_some(), self.from.is_some(), self.after.is_some()]
            .into_iter()
            .filter(|given| *given)
            .count();
        let ends = [self.end.is_some(), self.through.is_some(), self.before.is_some()]
            .into_iter()
            .filter(|given| *given)
            .count();
        if starts > 1 || ends > 1 || starts + ends == 0 {
            return Err(Invalid::new(
                "give one of `start`, `from` and `after`, or one of `end`, `through` and `before`, or one of each",
            ));
        }
        each_column(&self.column.clone(), shape, self)
    }
}

/// Where a character starts, given its position.
fn byte_of(text: &str, position: i64) -> usize {
    let mut starts = text.char_indices().map(|(at, _)| at);
    match usize::try_from(position) {
        Ok(position) => starts.nth(position).unwrap_or(text.len()),
        Err(_) => starts.nth_back(position.unsigned_abs() as usize - 1).unwrap_or(0),
    }
}

impl Edit for SubStringStep {
    fn edit<'a>(&'a self, text: &'a str, _: &mut Context<'a, '_>) -> Result<&'a str, Stop<'a>> {
        let start = match (&self.from, &self.after) {
            (Some(marker), _) => text.find(marker),
            (_, Some(marker)) => text.find(marker).map(|at| at + marker.len()),
            _ => Some(byte_of(text, self.start.unwrap_or(0))),
        };
        let start = start.ok_or(Stop::Miss("the text to start at is not there"))?;
        let rest = &text[start..];
        let len = match (&self.through, &self.before) {
            (Some(marker), _) => rest.rfind(marker).map(|at| at + marker.len()),
            (_, Some(marker)) => rest.find(marker),
            _ => Some(self.end.map_or(text.len(), |end| byte_of(text, end)).saturating_sub(start)),
        };
        Ok(&rest[..len.ok_or(Stop::Miss("the text to end at is not there"))?])
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AffixStep {
    /// Default: 0.
    column: List<String>,
    /// Text to put before.
    prefix: String,
    /// Text to put after.
    append: String,
}

impl AffixStep {
    pub(crate) fn compile(self, shape: &mut Shape) -> Compiled {
        required(&format!("{}{}", self.prefix, self.append), "prefix` or `append")?;
        each_column(&self.column.clone(), shape, self)
    }
}

impl Edit for AffixStep {
    fn edit<'a>(&'a self, text: &'a str, cx: &mut Context<'a, '_>) -> Result<&'a str, Stop<'a>> {
        cx.join([&*self.prefix, text, &*self.append].into_iter(), "")
    }
}
