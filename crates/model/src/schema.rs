use arrow_schema::{DataType, TimeUnit};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Namespace;

/// The column that holds, as one JSON object, the columns whose names only the data knows.
pub const OPEN_COLUMNS: &str = "_fields";

/// The type of a column.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ColumnType {
    /// Text.
    #[default]
    String,
    /// A signed 64-bit integer.
    Long,
    /// A 64-bit floating-point number.
    Double,
    /// An exact number of any length, with its scale kept.
    Decimal,
    /// True or false.
    Boolean,
    /// A calendar day.
    Date,
    /// An instant, to the microsecond.
    Datetime,
    /// Any JSON value.
    Json,
    /// Bytes.
    Binary,
}

impl ColumnType {
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Long => "long",
            Self::Double => "double",
            Self::Decimal => "decimal",
            Self::Boolean => "boolean",
            Self::Date => "date",
            Self::Datetime => "datetime",
            Self::Json => "json",
            Self::Binary => "binary",
        }
    }

    /// Whether its values are [`crate::Value::Text`].
    pub fn is_text(self) -> bool {
        matches!(self, Self::String | Self::Decimal | Self::Json)
    }

    pub fn arrow(self) -> DataType {
        match self {
            // Arrow's decimals have one scale for the column, and a log's have one each.
            Self::String | Self::Decimal | Self::Json => DataType::Utf8,
            Self::Long => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::Date => DataType::Date32,
            Self::Datetime => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Binary => DataType::Binary,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self { name: name.into(), kind }
    }

    pub fn is_open(&self) -> bool {
        self.kind == ColumnType::Json && self.name == OPEN_COLUMNS
    }
}

/// One version of a table. Stored as JSON with every record, so new fields need a default.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSchema {
    pub namespace: Namespace,
    pub columns: Vec<Column>,
    /// The positions of the columns that identify a row. A log table has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<usize>,
    /// Its rows are changes, so that they mean little without `_op` and `_seq`.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_changes: bool,
    /// An update may leave columns out as unchanged.
    #[serde(default, skip_serializing_if = "is_false")]
    pub may_omit: bool,
    /// One for each column, or none if all are plain.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forms: Vec<Form>,
    /// The positions of the columns that have been masked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub masked: Vec<usize>,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

impl TableSchema {
    pub fn new(namespace: Namespace, columns: Vec<Column>) -> Self {
        let (key, is_changes, may_omit, forms, masked) = Default::default();
        Self { namespace, columns, key, is_changes, may_omit, forms, masked }
    }

    pub fn form(&self, column: usize) -> Form {
        self.forms.get(column).copied().unwrap_or_default()
    }

    /// What UMS calls a column's type. Wormhole cannot convert a `jsonobject`, so JSON is a string.
    pub fn ums_type(&self, column: usize) -> &'static str {
        match (self.form(column), self.columns[column].kind) {
            (Form::Int, _) => "int",
            (Form::Unsigned, _) => "long",
            (Form::Float, _) => "float",
            (Form::Date, _) => "date",
            (Form::Datetime, _) => "datetime",
            (Form::Plain, ColumnType::Json) => "string",
            (Form::Plain, kind) => kind.name(),
        }
    }
}

/// What a database has said of a column, beyond its [`ColumnType`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    #[default]
    Plain,
    /// A `long` of 32 bits.
    Int,
    /// A `decimal` that is an integer of 64 bits without a sign.
    Unsigned,
    /// A `double` of 32 bits.
    Float,
    /// A `string` with a day as the database writes it, which may be `0000-00-00` or `infinity`.
    Date,
    /// The same with a time on the wall clock, which is no instant.
    Datetime,
}
