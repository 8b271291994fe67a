//! `regex` and `regex_extract`.

use millrace_model::options::Invalid;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Compiled, Operator, required, short_form};
use crate::columns::Column;
use crate::regex::Regex;
use crate::row::{Cell, Context, Row, Stop, settle};
use crate::shape::{Shape, Slot};

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RegexStep {
    /// In Java's dialect. It may match anywhere, and a group that takes no part is null.
    #[serde(alias = "pattern")]
    regex: String,
    /// Default: 0.
    column: Option<String>,
}

short_form!(RegexStep, regex: String);

/// New columns, each with the groups that may give its text.
pub(super) type Outputs = Vec<(Slot, Vec<usize>)>;

pub(super) struct Extract {
    column: Column,
    regex: Regex,
    outputs: Vec<(String, Vec<usize>)>,
    /// Replaces its column even if that has a name.
    in_place: bool,
}

impl Extract {
    pub(crate) fn compile(
        column: Column,
        regex: Regex,
        outputs: Outputs,
        in_place: bool,
        shape: &mut Shape,
    ) -> Compiled {
        let mut source = column.clone();
        if let Some(at) = shape.position(&column).filter(|_| in_place) {
            shape.slots[at].name.clear();
            source = Column::At(at as i64);
        }
        shape.settle(&source, outputs.iter().map(|(slot, _)| slot.clone()).collect())?;
        let outputs = outputs.into_iter().map(|(slot, groups)| (slot.name, groups)).collect();
        Ok(Box::new(Self { column, regex, outputs, in_place }))
    }
}

impl RegexStep {
    fn parts(&self, shape: &Shape) -> Result<(Column, Regex, Outputs), Invalid> {
        required(&self.regex, "regex")?;
        let regex = Regex::new(&self.regex).map_err(|invalid| invalid.within("regex"))?;
        let groups = regex
            .group_names()
            .iter()
            .zip(1..)
            .map(|(name, group)| (Slot::text(name.as_deref().unwrap_or_default()), vec![group]));
        let groups = groups.collect();
        Ok((Column::one(self.column.as_deref(), shape)?, regex, groups))
    }

    pub(crate) fn compile_named(self, shape: &mut Shape) -> Compiled {
        let (column, regex, mut groups) = self.parts(shape)?;
        groups.retain(|(slot, _)| !slot.name.is_empty());
        if groups.is_empty() {
            let help = "name what to keep, as in `(?<level>\\w+)`; or use `regex_extract` for plain groups, or `filter` to select lines";
            return Err(Invalid::new("the regex has no named group").help(help));
        }
        Extract::compile(column, regex, groups, false, shape)
    }

    pub(crate) fn compile_in_place(self, shape: &mut Shape) -> Compiled {
        let (column, regex, mut groups) = self.parts(shape)?;
        if groups.is_empty() {
            groups.push((Slot::default(), vec![0]));
        }
        // One piece in the place of a column is still that column.
        if let [(slot, _)] = &mut groups[..]
            && slot.name.is_empty()
        {
            slot.name = shape
                .position(&column)
                .map(|at| &*shape.slots[at].name)
                .or(column.name().filter(|_| shape.open))
                .unwrap_or_default()
                .to_owned();
        }
        Extract::compile(column, regex, groups, true, shape)
    }
}

impl Operator for Extract {
    fn apply<'a>(&'a self, row: &mut Row<'a>, cx: &mut Context<'a, '_>) -> Result<(), Stop<'a>> {
        let (source, first_new) = (self.column.position(row), row.len());
        let text = self.column.read(row, cx).text;
        let found = cx.scratch.matcher.find(&self.regex, text, 0)?.ok_or(Stop::Miss("the regex does not match"))?;
        row.extend(
            self.outputs
                .iter()
                .map(|(name, groups)| Cell::maybe(groups.iter().find_map(|group| found.get(*group))).named(name)),
        );
        if let Some(at) = source.filter(|_| self.in_place) {
            row[at] = Cell::NULL;
        }
        settle(row, source, first_new);
        Ok(())
    }
}
