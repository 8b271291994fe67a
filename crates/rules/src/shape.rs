//! What is known of a row at compile time.

use millrace_model::options::{Invalid, suggest};
use millrace_model::{ColumnType, OPEN_COLUMNS};

use crate::columns::{Column, Columns};

#[derive(Debug, Clone, Default)]
pub(crate) struct Slot {
    /// Empty if it has none.
    pub name: String,
    /// Its type in the output if no `save_as` gives one.
    pub kind: ColumnType,
}

impl Slot {
    pub fn new(name: &str, kind: ColumnType) -> Self {
        Self { name: name.to_owned(), kind }
    }

    pub fn text(name: &str) -> Self {
        Self::new(name, ColumnType::String)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Shape {
    pub slots: Vec<Slot>,
    /// The row has just these columns, in this order. Otherwise only their names count.
    pub exact: bool,
    /// The row may have columns of any name.
    pub open: bool,
}

impl Shape {
    /// A row starts as one column, the event's body.
    pub fn line() -> Self {
        Self { slots: vec![Slot::default()], exact: true, open: false }
    }

    pub fn named(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(|slot| !slot.name.is_empty())
    }

    /// The position of a named column, if that is the same in every row.
    pub fn find(&self, name: &str) -> Result<Option<usize>, Invalid> {
        if let Some(position) = self.slots.iter().position(|slot| slot.name == name) {
            return Ok(self.exact.then_some(position));
        }
        let holds = |slot: &Slot| name.strip_prefix(&slot.name).is_some_and(|rest| rest.starts_with('.'));
        if self.open || self.named().any(holds) {
            return Ok(None);
        }
        let help = match self.named().count() {
            0 => "no column has a name yet; use its position, counted from 0".to_owned(),
            _ => suggest(name, self.named().map(|slot| slot.name.as_str())),
        };
        Err(Invalid::new(format!("no earlier step produces a column `{name}`")).help(help))
    }

    /// The position of a column, if it is the same in every row.
    pub fn position(&self, column: &Column) -> Option<usize> {
        match column {
            Column::Named { name, .. } => self.slots.iter().position(|slot| slot.name == *name),
            Column::At(index) if self.exact => crate::columns::absolute(*index, self.slots.len()),
            _ => None,
        }
    }

    /// Likewise for several, or `None` if any is not known.
    pub fn positions(&self, columns: &Columns) -> Option<Vec<usize>> {
        let each = columns.0.iter().map(|column| match column {
            Column::Range(from, to) if self.exact => {
                Some(crate::columns::range(*from, *to, self.slots.len()).collect())
            }
            column => self.position(column).map(|position| vec![position]),
        });
        each.collect::<Option<Vec<_>>>().map(|lists| lists.concat())
    }

    /// Follows [`crate::row::settle`].
    pub fn settle(&mut self, source: &Column, new: Vec<Slot>) -> Result<(), Invalid> {
        check_names(&new)?;
        let source = self.position(source).filter(|at| self.slots[*at].name.is_empty());
        let mut added = Vec::new();
        for slot in new {
            match self.slots.iter_mut().find(|old| old.name == slot.name && !slot.name.is_empty()) {
                Some(old) => *old = slot,
                None => added.push(slot),
            }
        }
        let place = source.map_or(self.slots.len()..self.slots.len(), |at| at..at + 1);
        self.slots.splice(place, added);
        Ok(())
    }

    /// A step has added columns that only the data names.
    pub fn open_up(&mut self) {
        (self.open, self.exact) = (true, false);
    }
}

pub(crate) fn check_names(slots: &[Slot]) -> Result<(), Invalid> {
    if slots.iter().any(|slot| slot.name == OPEN_COLUMNS) {
        return Err(Invalid::new(format!("the name `{OPEN_COLUMNS}` is reserved")));
    }
    let mut seen = std::collections::HashSet::new();
    match slots.iter().find(|slot| !slot.name.is_empty() && !seen.insert(&slot.name)) {
        Some(slot) => Err(Invalid::new(format!("the name `{}` is given twice", slot.name))),
        None => Ok(()),
    }
}
