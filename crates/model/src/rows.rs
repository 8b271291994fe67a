//! Rows of a table, as Arrow arrays.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Date32Array, Float64Array, Int64Array, StringArray,
    TimestampMicrosecondArray, UInt8Array,
};

use crate::{ColumnType, Malformed, Row, RowsBuilder, TableSchema};

/// What happened to a row. The value is its letter in UMS.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Op {
    Insert = b'i',
    Update = b'u',
    Delete = b'd',
    /// The row as it was before the update that follows.
    Before = b'b',
    /// All earlier rows of the table are gone. Its columns are null, and it has a batch to itself.
    Truncate = b't',
}

impl Op {
    pub fn from_letter(letter: u8) -> Option<Self> {
        [Self::Insert, Self::Update, Self::Delete, Self::Before, Self::Truncate]
            .into_iter()
            .find(|op| *op as u8 == letter)
    }
}

/// One value of a row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Null,
    /// A string, the digits of a decimal, or JSON text, as the column's type says.
    Text(&'a str),
    Long(i64),
    Double(f64),
    Boolean(bool),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since 1970, UTC.
    Datetime(i64),
    Binary(&'a [u8]),
}

/// The host of each row. Rows read from one file share it.
#[derive(Debug, Clone)]
pub enum Hosts {
    One(String),
    Each(StringArray),
}

/// Rows of one version of one table.
#[derive(Debug, Clone)]
pub struct Rows {
    pub(crate) schema: Arc<TableSchema>,
    pub(crate) columns: Vec<ArrayRef>,
    pub(crate) times: TimestampMicrosecondArray,
    pub(crate) seqs: Int64Array,
    pub(crate) ops: UInt8Array,
    pub(crate) hosts: Hosts,
    /// For each row, a bit for each column that is unchanged. `None` if there is no such column.
    pub(crate) unchanged: Option<BinaryArray>,
    /// They were read from a table, and not from its log.
    pub is_snapshot: bool,
    /// The one stage that is to take them.
    pub only_for: Option<String>,
}

/// What [`Rows`] are made of.
#[derive(Debug, Clone)]
pub struct Arrays {
    pub columns: Vec<ArrayRef>,
    pub times: TimestampMicrosecondArray,
    pub seqs: Int64Array,
    pub ops: UInt8Array,
    pub hosts: Hosts,
    pub unchanged: Option<BinaryArray>,
}

impl Rows {
    pub fn new(schema: Arc<TableSchema>, arrays: Arrays) -> Result<Self, Malformed> {
        let Arrays { columns, times, seqs, ops, hosts, unchanged } = arrays;
        let types = columns.iter().map(|array| array.data_type().clone());
        if !types.eq(schema.columns.iter().map(|column| column.kind.arrow())) {
            return Err(Malformed("rows lack the types of their schema".to_owned()));
        }
        Ok(Self { schema, columns, times, seqs, ops, hosts, unchanged, is_snapshot: false, only_for: None })
    }

    pub fn arrays(&self) -> Arrays {
        let Self { columns, times, seqs, ops, hosts, unchanged, .. } = self.clone();
        Arrays { columns, times, seqs, ops, hosts, unchanged }
    }

    pub fn schema(&self) -> &Arc<TableSchema> {
        &self.schema
    }

    pub fn len(&self) -> usize {
        self.times.len()
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    /// Each row's `_time`, in microseconds.
    pub fn times(&self) -> &[i64] {
        self.times.values()
    }

    /// Each row's `_seq`, which UMS calls `ums_id_`.
    pub fn seqs(&self) -> &[i64] {
        self.seqs.values()
    }

    /// Each row's `_op`, as the letter of its [`Op`].
    pub fn ops(&self) -> &[u8] {
        self.ops.values()
    }

    pub fn op(&self, row: usize) -> Op {
        Op::from_letter(self.ops()[row]).unwrap_or(Op::Insert)
    }

    /// Whether an update has left a column out, which then reads as null.
    #[inline]
    pub fn is_unchanged(&self, row: usize, column: usize) -> bool {
        let byte = |all: &BinaryArray| all.value(row).get(column / 8).copied();
        self.unchanged.as_ref().and_then(byte).is_some_and(|byte| byte & 1 << (column % 8) != 0)
    }

    pub fn has_unchanged(&self) -> bool {
        self.unchanged.is_some()
    }

    /// The same rows in a schema whose columns have the same types.
    pub fn in_schema(self, schema: Arc<TableSchema>) -> Self {
        debug_assert!(schema.columns.iter().map(|own| own.kind).eq(self.schema.columns.iter().map(|own| own.kind)));
        Self { schema, ..self }
    }

    /// Copies a row into `out`.
    pub fn read(&self, row: usize, out: &mut Row) {
        out.clear();
        for (column, view) in self.columns().enumerate() {
            if self.is_unchanged(row, column) { out.push_unchanged() } else { out.push(view.get(row)) }
        }
    }

    /// The rows for which `make` fills a row of `schema`, and gives its operation. They keep their times, hosts and ids.
    pub fn rebuild(&self, schema: &Arc<TableSchema>, mut make: impl FnMut(usize, &mut Row) -> Option<Op>) -> Self {
        let (mut builder, mut out) = (RowsBuilder::new(schema.clone(), self.len()), Row::default());
        for row in 0..self.len() {
            out.clear();
            if let Some(op) = make(row, &mut out) {
                builder.push_row(&out, self.times()[row], self.host(row), op, self.seqs()[row]);
            }
        }
        Self { is_snapshot: self.is_snapshot, only_for: self.only_for.clone(), ..builder.finish() }
    }

    pub fn host(&self, row: usize) -> &str {
        match &self.hosts {
            Hosts::One(host) => host,
            Hosts::Each(hosts) => hosts.value(row),
        }
    }

    pub fn columns(&self) -> impl Iterator<Item = ColumnView<'_>> {
        self.schema.columns.iter().zip(&self.columns).map(|(column, array)| match column.kind {
            ColumnType::String | ColumnType::Decimal | ColumnType::Json => ColumnView::Text(array.as_string()),
            ColumnType::Long => ColumnView::Long(array.as_primitive()),
            ColumnType::Double => ColumnView::Double(array.as_primitive()),
            ColumnType::Boolean => ColumnView::Boolean(array.as_boolean()),
            ColumnType::Date => ColumnView::Date(array.as_primitive()),
            ColumnType::Datetime => ColumnView::Datetime(array.as_primitive()),
            ColumnType::Binary => ColumnView::Binary(array.as_binary()),
        })
    }

    pub fn slice(&self, start: usize, len: usize) -> Self {
        Self {
            schema: self.schema.clone(),
            columns: self.columns.iter().map(|array| array.slice(start, len)).collect(),
            times: self.times.slice(start, len),
            seqs: self.seqs.slice(start, len),
            ops: self.ops.slice(start, len),
            hosts: match &self.hosts {
                Hosts::One(host) => Hosts::One(host.clone()),
                Hosts::Each(hosts) => Hosts::Each(hosts.slice(start, len)),
            },
            unchanged: self.unchanged.as_ref().map(|all| all.slice(start, len)),
            is_snapshot: self.is_snapshot,
            only_for: self.only_for.clone(),
        }
    }

    /// Gives the rows rising ids that follow `previous` and are no lower than the clock allows, and returns the
    /// last. The origin and the shift are DBus's, so that these ids exceed the ones it left in users' targets.
    pub fn stamp(&mut self, previous: i64, now: crate::Millis) -> i64 {
        const DBUS_ORIGIN: i64 = 1_483_200_000_000;
        let first = (previous + 1).max((now - DBUS_ORIGIN).clamp(0, (1 << 41) - 2) << 22);
        let end = first + self.len() as i64;
        self.seqs = Int64Array::from_iter_values(first..end);
        end - 1
    }
}

/// A column whose type has been looked up once, so that reading a value costs one branch.
#[derive(Debug, Clone, Copy)]
pub enum ColumnView<'a> {
    Text(&'a StringArray),
    Long(&'a Int64Array),
    Double(&'a Float64Array),
    Boolean(&'a BooleanArray),
    Date(&'a Date32Array),
    Datetime(&'a TimestampMicrosecondArray),
    Binary(&'a BinaryArray),
}

impl<'a> ColumnView<'a> {
    #[inline(always)]
    pub fn get(&self, row: usize) -> Value<'a> {
        match *self {
            Self::Text(array) if array.is_valid(row) => Value::Text(array.value(row)),
            Self::Long(array) if array.is_valid(row) => Value::Long(array.value(row)),
            Self::Double(array) if array.is_valid(row) => Value::Double(array.value(row)),
            Self::Boolean(array) if array.is_valid(row) => Value::Boolean(array.value(row)),
            Self::Date(array) if array.is_valid(row) => Value::Date(array.value(row)),
            Self::Datetime(array) if array.is_valid(row) => Value::Datetime(array.value(row)),
            Self::Binary(array) if array.is_valid(row) => Value::Binary(array.value(row)),
            _ => Value::Null,
        }
    }

    /// All the text of a text column that has no null, end to end, for checks that can be made once per column.
    pub fn whole_text(&self) -> Option<&'a [u8]> {
        let Self::Text(array) = self else { return None };
        let offsets = Some(array.value_offsets()).filter(|_| array.null_count() == 0)?;
        array.value_data().get(*offsets.first()? as usize..*offsets.last()? as usize)
    }
}
