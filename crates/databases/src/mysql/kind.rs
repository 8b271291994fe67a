//! The types of column, which the log and `information_schema` each describe in their own way.

use millrace_model::{ColumnType, Form};

use super::charset::Charset;

/// The lengths matter only in the log.
#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Integer {
        bytes: usize,
        is_unsigned: bool,
    },
    Float,
    Double,
    Decimal {
        precision: usize,
        scale: usize,
    },
    Bit(usize),
    Year,
    Date,
    /// Each with the digits of its fraction.
    Time(usize),
    Datetime(usize),
    Timestamp(usize),
    /// With how many bytes its length takes.
    Text(usize, Charset),
    /// The same, and the length that it is padded to.
    Binary(usize, usize),
    Json(usize),
    /// Each with how many bytes it takes, and its labels.
    Enum(usize, Vec<String>),
    Set(usize, Vec<String>),
    /// MariaDB's, which its log does not tell from `BINARY`.
    Uuid,
    Inet4,
    Inet6,
}

impl Kind {
    pub fn column(&self) -> (ColumnType, Form) {
        match self {
            Self::Integer { bytes: 8, is_unsigned: true } | Self::Bit(64) => (ColumnType::Decimal, Form::Unsigned),
            Self::Integer { bytes: 8, .. } | Self::Integer { bytes: 4, is_unsigned: true } | Self::Bit(32..) => {
                (ColumnType::Long, Form::Plain)
            }
            Self::Integer { .. } | Self::Bit(_) | Self::Year => (ColumnType::Long, Form::Int),
            Self::Float => (ColumnType::Double, Form::Float),
            Self::Double => (ColumnType::Double, Form::Plain),
            Self::Decimal { .. } => (ColumnType::Decimal, Form::Plain),
            Self::Date => (ColumnType::String, Form::Date),
            Self::Datetime(_) => (ColumnType::String, Form::Datetime),
            Self::Timestamp(_) => (ColumnType::Datetime, Form::Plain),
            Self::Binary(..) => (ColumnType::Binary, Form::Plain),
            Self::Json(_) => (ColumnType::Json, Form::Plain),
            Self::Time(_)
            | Self::Text(..)
            | Self::Enum(..)
            | Self::Set(..)
            | Self::Uuid
            | Self::Inet4
            | Self::Inet6 => (ColumnType::String, Form::Plain),
        }
    }

    /// From `DATA_TYPE`, `COLUMN_TYPE` and `NUMERIC_PRECISION`, and its character set.
    pub fn declared(name: &str, whole: &str, precision: usize, charset: Option<Charset>) -> Self {
        let integer = |bytes| Self::Integer { bytes, is_unsigned: whole.contains("unsigned") };
        match name {
            "tinyint" | "smallint" | "mediumint" => integer(3),
            "int" => integer(4),
            "bigint" => integer(8),
            "float" => Self::Float,
            "double" => Self::Double,
            "decimal" => Self::Decimal { precision, scale: 0 },
            "bit" => Self::Bit(precision),
            "year" => Self::Year,
            "date" => Self::Date,
            "time" => Self::Time(0),
            "datetime" => Self::Datetime(0),
            "timestamp" => Self::Timestamp(0),
            "json" => Self::Json(0),
            "enum" => Self::Enum(0, Vec::new()),
            "set" => Self::Set(0, Vec::new()),
            "uuid" => Self::Uuid,
            "inet4" => Self::Inet4,
            "inet6" => Self::Inet6,
            _ => charset.map_or(Self::Binary(0, 0), |charset| Self::Text(0, charset)),
        }
    }
}
