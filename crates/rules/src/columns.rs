//! Addressing columns: by position, range or name, and the event's headers and body.

use millrace_model::options::{Invalid, List};

use crate::row::{Cell, Context, Kind, Row, Stop};
use crate::shape::Shape;
use crate::steps::json::lookup;

/// The event's whole body, whatever the steps have done to the row.
const BODY: &str = "_body";

#[derive(Debug, Clone)]
pub(crate) enum Column {
    /// From 0, or from the end if negative.
    At(i64),
    /// Both ends included.
    Range(i64, i64),
    Named {
        name: String,
        /// Its position, if that is the same in every row.
        at: Option<usize>,
    },
    Header(String),
    Body,
}

pub(crate) fn absolute(index: i64, len: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|at| *at < len)
}

pub(crate) fn range(from: i64, to: i64, len: usize) -> std::ops::Range<usize> {
    let place = |index: i64| if index < 0 { index + len as i64 } else { index };
    place(from).max(0) as usize..place(to).saturating_add(1).clamp(0, len as i64) as usize
}

impl Column {
    fn parse(text: &str, shape: &Shape) -> Result<Self, Invalid> {
        let end =
            |text: &str, default: i64| if text.trim().is_empty() { Some(default) } else { text.trim().parse().ok() };
        let ends = text.split_once(':').and_then(|(from, to)| Some((end(from, 0)?, end(to, -1)?)));
        let named = shape.named().any(|slot| slot.name == text);
        let column = match (text.parse::<i64>(), ends) {
            (Ok(index), _) => Self::At(index),
            (_, Some((from, to))) if from > to && (from < 0) == (to < 0) => {
                return Err(Invalid::new(format!("the range `{text}` is empty")).help("write the lower end first"));
            }
            (_, Some((from, to))) => Self::Range(from, to),
            _ if text.is_empty() => return Err(Invalid::new("a column's name is empty")),
            _ if text == "*" => Self::Range(0, -1),
            _ if text == BODY && !named => Self::Body,
            _ if text.starts_with('@') && !named && !shape.open => Self::Header(text[1..].to_owned()),
            _ => Self::Named { name: text.to_owned(), at: shape.find(text)? },
        };
        match column {
            Self::At(index) | Self::Range(index @ 0.., _)
                if shape.exact && absolute(index, shape.slots.len()).is_none() =>
            {
                let count = shape.slots.len();
                Err(Invalid::new(format!("there is no column {index} here"))
                    .help(format!("the row has {count} at this step, counted from 0")))
            }
            column => Ok(column),
        }
    }

    /// One column, which is the first if none is named.
    pub fn one(text: Option<&str>, shape: &Shape) -> Result<Self, Invalid> {
        match Self::parse(text.unwrap_or("0"), shape) {
            Ok(Self::Range(..)) => Err(Invalid::new("this step works on one column, not on a range")),
            other => other,
        }
        .map_err(|invalid| invalid.within("column"))
    }

    /// Like [`Column::one`], for a step that changes it.
    pub fn own(text: Option<&str>, shape: &Shape) -> Result<Self, Invalid> {
        Self::one(text, shape)?.editable()
    }

    /// The name that a column made from this one gets, unless it is addressed by position.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Named { name, .. } | Self::Header(name) => Some(name),
            Self::Body => Some(BODY),
            Self::At(_) | Self::Range(..) => None,
        }
    }

    fn editable(self) -> Result<Self, Invalid> {
        if matches!(self, Self::Header(_) | Self::Body) {
            let help = "make it a column first, as in `select: [\"*\", \"@host\"]`";
            return Err(Invalid::new("a header or `_body` cannot be changed").help(help).within("column"));
        }
        Ok(self)
    }

    #[inline(always)]
    pub fn position(&self, row: &[Cell<'_>]) -> Option<usize> {
        match self {
            Self::At(index) => absolute(*index, row.len()),
            Self::Named { at: Some(at), .. } => Some(*at).filter(|at| *at < row.len()),
            Self::Named { name, .. } => row.iter().rposition(|cell| cell.name == name),
            Self::Range(..) | Self::Header(_) | Self::Body => None,
        }
    }

    /// The column's value, which is null if the row has no such column.
    #[inline(always)]
    pub fn read<'a>(&self, row: &[Cell<'a>], cx: &Context<'a, '_>) -> Cell<'a> {
        match self.position(row) {
            Some(at) => row[at],
            None => self.read_elsewhere(row, cx),
        }
    }

    /// The position of the JSON column that holds this dotted path, and the value as a piece of its text.
    pub fn nested<'a>(&self, row: &[Cell<'a>]) -> Option<(usize, &'a str)> {
        let Self::Named { name, .. } = self else { return None };
        let mut objects = row.iter().enumerate().rev().filter(|(_, cell)| cell.kind == Kind::Json);
        objects.find_map(|(at, cell)| Some((at, lookup(cell.text, name.strip_prefix(cell.name)?.strip_prefix('.')?)?)))
    }

    fn read_elsewhere<'a>(&self, row: &[Cell<'a>], cx: &Context<'a, '_>) -> Cell<'a> {
        match self {
            Self::Body => Cell::text(cx.line),
            Self::Header(name) => Cell::maybe(cx.event.header(name)),
            Self::Named { name, .. } => {
                let nested = self.nested(row).map(|(_, value)| value);
                // After a bare `json`, `@timestamp` is a key if the data has it, and else a header.
                let header = || Cell::maybe(name.strip_prefix('@').and_then(|name| cx.event.header(name)));
                nested.map_or_else(header, |value| Cell::json(value, cx.arena))
            }
            Self::At(_) | Self::Range(..) => Cell::NULL,
        }
    }
}

/// Several columns, in the order given.
#[derive(Debug, Clone)]
pub(crate) struct Columns(pub Vec<Column>);

impl Columns {
    /// The first column if none is named. Errors lie within the key `column`.
    pub fn parse(texts: &List<String>, shape: &Shape) -> Result<Self, Invalid> {
        let mut columns = Vec::new();
        for (index, text) in texts.iter().enumerate() {
            let whole = shape.named().any(|slot| slot.name == *text);
            for part in text.split(|c| c == ',' && !whole) {
                columns
                    .push(Column::parse(part.trim(), shape).map_err(|invalid| invalid.within(index).within("column"))?);
            }
        }
        if columns.is_empty() {
            columns.push(Column::At(0));
        }
        Ok(Self(columns))
    }

    /// Like [`Columns::parse`], for a step that changes them.
    pub fn editable(texts: &List<String>, shape: &mut Shape) -> Result<Self, Invalid> {
        let columns = Self::parse(texts, shape)?;
        shape.exact &= shape.positions(&columns).is_some();
        columns.0.into_iter().map(Column::editable).collect::<Result<_, _>>().map(Self)
    }

    /// Each column's value, with null for a missing one.
    pub fn read<'a, 'r>(&'r self, row: &'r [Cell<'a>], cx: &'r Context<'a, '_>) -> impl Iterator<Item = Cell<'a>> + 'r {
        self.0.iter().flat_map(move |column| {
            let (many, one) = match column {
                Column::Range(from, to) => (row.get(range(*from, *to, row.len())).unwrap_or_default(), None),
                column => (&[][..], Some(column.read(row, cx))),
            };
            many.iter().copied().chain(one)
        })
    }

    /// The text of those that are not null, with `separator` in between.
    pub fn join<'a>(&self, row: &[Cell<'a>], cx: &mut Context<'a, '_>, separator: &str) -> Result<&'a str, Stop<'a>> {
        let mut pieces = bumpalo::collections::Vec::new_in(cx.arena);
        pieces.extend(self.read(row, cx).filter(|cell| !cell.is_null()).map(|cell| cell.text));
        cx.join(pieces.into_iter(), separator)
    }

    /// The positions of those that the row has, each once, last first. Give the list back to the scratch after use.
    pub fn locate<'a>(&'a self, row: &mut Row<'a>, cx: &mut Context<'a, '_>, lift: bool) -> Vec<usize> {
        let mut positions = std::mem::take(&mut cx.scratch.positions);
        positions.clear();
        let len = row.len();
        for column in &self.0 {
            match (column, column.position(row)) {
                (Column::Range(from, to), _) => positions.extend(range(*from, *to, len)),
                (_, Some(at)) => positions.push(at),
                // With `lift`, a value inside a JSON column becomes a column of its own.
                (Column::Named { name, .. }, None) if lift && name.contains('.') => {
                    positions.push(row.len());
                    row.push(column.read(row, cx).named(name));
                }
                _ => {}
            }
        }
        positions.sort_unstable_by(|a, b| b.cmp(a));
        positions.dedup();
        positions
    }
}
