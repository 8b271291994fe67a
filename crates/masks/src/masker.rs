//! A table's masks, and applying them to rows.

use std::borrow::Cow;
use std::sync::Arc;

use millrace_model::options::{Invalid, suggest};
use millrace_model::{Column, ColumnType, ColumnView, Form, Row, Rows, TableSchema, Value};
use millrace_rules::Matcher;
use serde_json::{Map, Value as Json};

use crate::MaskMap;
use crate::mask::{Kind, Mask, text_of};

/// How much longer than its value a result may be.
const ROOM: usize = 16 << 20;
const ROOM_OF_TENANTS: usize = 256;

#[derive(Clone)]
struct Named {
    column: String,
    mask: Arc<Mask>,
    /// A table without that column is an error: it may have been renamed.
    is_required: bool,
    room: usize,
}

/// Compiled masks. A column's name matches in any case.
#[derive(Clone, Default)]
pub struct Masks(Vec<Named>);

/// A row that a mask has failed on.
pub struct Withheld {
    pub row: usize,
    pub reason: String,
}

enum Step {
    Copy,
    /// With the position of its salt.
    Mask(Named, Kind, Option<usize>),
    /// The columns that the data names.
    Open,
}

/// Masks, fitted to one version of a table.
pub struct Masker {
    /// What comes out, in the namespace of what goes in.
    pub schema: TableSchema,
    /// The columns that were named, and that the table lacks.
    pub missing: Vec<String>,
    /// For each column that comes out, where it comes from.
    steps: Vec<(usize, Step)>,
    /// For the open columns: their masks, and the only ones that come out.
    open: Vec<Named>,
    only: Option<Vec<String>>,
}

fn is_same(one: &str, other: &str) -> bool {
    one == other || one.to_lowercase() == other.to_lowercase()
}

impl Masks {
    pub fn new(options: MaskMap) -> Result<Self, Invalid> {
        let mut masks = Vec::<Named>::new();
        for (column, options) in options.0 {
            let mask = match masks.iter().any(|other| is_same(&other.column, &column)) {
                true => Err(Invalid::new(format!("`{column}` has two masks"))),
                false => Mask::new(options.into_full()),
            };
            masks.push(Named {
                mask: Arc::new(mask.map_err(|invalid| invalid.within(&column))?),
                column,
                is_required: true,
                room: ROOM,
            });
        }
        Ok(Self(masks))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The same masks, for tables that need not have those columns.
    pub fn optional(mut self) -> Self {
        self.0.iter_mut().for_each(|named| named.is_required = false);
        self
    }

    /// The same, as a tenant may have them.
    pub fn of_tenant(mut self) -> Result<Self, Invalid> {
        for named in &mut self.0 {
            if matches!(&*named.mask, Mask::Replace(text) if text.len() > ROOM_OF_TENANTS) {
                return Err(Invalid::new(format!("its text has at most {ROOM_OF_TENANTS} bytes")).within(&named.column));
            }
            named.room = ROOM_OF_TENANTS;
        }
        Ok(self.optional())
    }

    /// With `default` in the place of each that does not fit a table, and why those do not.
    pub(crate) fn or_default(&self, table: &TableSchema) -> (Self, Vec<String>) {
        let (mut masks, mut reasons) = (self.clone(), Vec::new());
        for named in &mut masks.0 {
            if let Err(why) = Self(vec![named.clone()]).fit(table, None) {
                reasons.push(format!("`{}` is masked with `default`, since {}", named.column, why.message));
                named.mask = Arc::new(Mask::Default);
            }
        }
        (masks, reasons)
    }

    /// Adds the masks of columns that have none yet.
    pub fn or(mut self, other: &Self) -> Self {
        let is_new = |new: &&Named| self.0.iter().all(|own| !is_same(&own.column, &new.column));
        self.0.extend(other.0.iter().filter(is_new).cloned().collect::<Vec<_>>());
        self
    }

    /// With `only`, no other columns come out. An error lies within the name of a column.
    pub fn fit(&self, table: &TableSchema, only: Option<&[String]>) -> Result<Masker, Invalid> {
        let is_open = table.columns.iter().any(Column::is_open);
        let position = |name: &str| table.columns.iter().position(|own| is_same(&own.name, name));
        let lacks = |name: &str| {
            let choices = suggest(name, table.columns.iter().map(|own| own.name.as_str()));
            Invalid::new(format!("a mask names the column `{name}`, which the table does not have")).help(choices)
        };
        let open: Vec<_> = self.0.iter().filter(|named| position(&named.column).is_none()).cloned().collect();
        if let Some(named) = open.iter().find(|named| named.is_required && !is_open && only.is_none()) {
            return Err(lacks(&named.column).within(&named.column));
        }
        let named = open.iter().map(|named| &named.column).chain(only.into_iter().flatten());
        let missing = named.filter(|name| !is_open && position(name).is_none()).cloned().collect();

        let (columns, key, forms, masked) = Default::default();
        let (mut schema, mut steps) = (TableSchema { columns, key, forms, masked, ..table.clone() }, Vec::new());
        for (at, column) in table.columns.iter().enumerate() {
            let (kind, new) = (Kind(column.kind, table.ums_type(at)), schema.columns.len());
            let is_granted = only.is_none_or(|only| only.iter().any(|name| is_same(name, &column.name)));
            let named = self.0.iter().find(|named| is_same(&named.column, &column.name));
            let (step, result) = match named {
                Some(named) if matches!(*named.mask, Mask::Drop) || !is_granted => continue,
                Some(named) => {
                    let (result, wrong) = (named.mask.result(kind), |invalid: Invalid| invalid.within(&named.column));
                    if matches!(&*named.mask, Mask::Replace(text) if result.push(text, &mut Row::default()).is_none()) {
                        return Err(wrong(Invalid::new(format!(
                            "`{}` needs a {} to replace it",
                            column.name, result.1
                        ))));
                    }
                    let salt = named.mask.salt_column().map(|name| position(name).ok_or_else(|| wrong(lacks(name))));
                    (Step::Mask(named.clone(), kind, salt.transpose()?), result)
                }
                None if column.is_open() && (!self.is_empty() || only.is_some()) => (Step::Open, kind),
                None if !is_granted => continue,
                None => (Step::Copy, kind),
            };
            schema.columns.push(Column::new(&column.name, result.0));
            schema.forms.push(if result.1 == kind.1 { table.form(at) } else { Form::Plain });
            schema.masked.extend((named.is_some() || table.masked.contains(&at)).then_some(new));
            let is_key = table.key.contains(&at) && named.is_none_or(|named| named.mask.keeps_apart(kind));
            schema.key.extend(is_key.then_some(new));
            steps.push((at, step));
        }
        if schema.key.len() < table.key.len() {
            schema.key.clear();
        }
        if schema.forms.iter().all(|form| *form == Form::Plain) {
            schema.forms.clear();
        }
        Ok(Masker { schema, missing, steps, open: self.0.clone(), only: only.map(<[String]>::to_vec) })
    }
}

impl Masker {
    /// The rows in `schema`, which is its own in any namespace, without those that a mask failed on.
    pub fn apply(&self, rows: &Rows, schema: &Arc<TableSchema>) -> (Rows, Vec<Withheld>) {
        let views: Vec<_> = rows.columns().collect();
        if self.steps.len() == views.len() && self.steps.iter().all(|(_, step)| matches!(step, Step::Copy)) {
            return (rows.clone().in_schema(schema.clone()), Vec::new());
        }
        let (mut matcher, mut withheld) = (Matcher::default(), Vec::new());
        let masked = rows.rebuild(schema, |row, out| match self.mask_row((rows, &views), row, &mut matcher, out) {
            Ok(()) => Some(rows.op(row)),
            Err(column) => {
                withheld
                    .push(Withheld { row, reason: format!("the mask of `{column}` failed, so the row is withheld") });
                None
            }
        });
        (masked, withheld)
    }

    /// The error is the name of the column.
    fn mask_row(
        &self,
        (rows, views): (&Rows, &[ColumnView<'_>]),
        row: usize,
        matcher: &mut Matcher,
        out: &mut Row,
    ) -> Result<(), &str> {
        let salt_at = |at: usize| {
            (!rows.is_unchanged(row, at)).then(|| text_of(views[at].get(row), rows.schema().columns[at].kind))
        };
        for (at, step) in &self.steps {
            match (step, views[*at].get(row)) {
                _ if rows.is_unchanged(row, *at) => out.push_unchanged(),
                (Step::Copy, value) | (_, value @ Value::Null) => out.push(value),
                (Step::Mask(named, kind, salt), value) => {
                    let salt = salt.map_or(Some(Cow::from("")), salt_at);
                    salt.and_then(|salt| named.mask.apply((value, *kind), (&salt, named.room), matcher, out))
                        .ok_or(&*named.column)?;
                }
                (Step::Open, value) => {
                    let closed = |name: &str| rows.schema().columns.iter().position(|own| is_same(&own.name, name));
                    let object = self.mask_open(value, |name| salt_at(closed(name)?), matcher)?;
                    out.push(Value::Text(&object));
                }
            }
        }
        Ok(())
    }

    fn mask_open<'a>(
        &self,
        object: Value<'_>,
        closed: impl Fn(&str) -> Option<Cow<'a, str>>,
        matcher: &mut Matcher,
    ) -> Result<String, &str> {
        let Value::Text(object) = object else { return Err(millrace_model::OPEN_COLUMNS) };
        let clear: Map<String, Json> = serde_json::from_str(object).or(Err(millrace_model::OPEN_COLUMNS))?;
        let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (mut masked, mut cell) = (Map::new(), Row::default());
        for (name, value) in &clear {
            let named = self.open.iter().find(|named| is_same(&named.column, name));
            let is_granted = self.only.as_ref().is_none_or(|only| only.iter().any(|own| is_same(own, name)));
            let value = match named {
                Some(named) if matches!(*named.mask, Mask::Drop) => continue,
                _ if !is_granted => continue,
                Some(named) if !value.is_null() => {
                    let own = |name: &str| {
                        let found = clear.iter().find(|(own, salt)| is_same(own, name) && !salt.is_null());
                        found.map(|(_, salt)| text(salt).into())
                    };
                    let salt = named.mask.salt_column().and_then(|name| closed(name).or_else(|| own(name)));
                    cell.clear();
                    let done = named.mask.apply(
                        (Value::Text(&text(value)), Kind::TEXT),
                        (&salt.unwrap_or_default(), named.room),
                        matcher,
                        &mut cell,
                    );
                    done.ok_or(&*named.column)?;
                    Some(cell.get(0))
                        .filter(|own| *own != Value::Null)
                        .map(|own| text_of(own, ColumnType::String))
                        .into()
                }
                _ => value.clone(),
            };
            masked.insert(name.clone(), value);
        }
        Ok(Json::Object(masked).to_string())
    }
}
