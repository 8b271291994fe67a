//! A value's text, by the id of its type.

use millrace_model::{ColumnType, Form, Row, Value};

use crate::capture::Unusable;

/// Any other type, a domain too, is the text that PostgreSQL gives.
pub fn column(oid: u32) -> (ColumnType, Form) {
    match oid {
        16 => (ColumnType::Boolean, Form::Plain),
        17 => (ColumnType::Binary, Form::Plain),
        21 | 23 => (ColumnType::Long, Form::Int),
        20 | 26 => (ColumnType::Long, Form::Plain),
        700 => (ColumnType::Double, Form::Float),
        701 => (ColumnType::Double, Form::Plain),
        1700 => (ColumnType::Decimal, Form::Plain),
        114 | 3802 => (ColumnType::Json, Form::Plain),
        1082 => (ColumnType::String, Form::Date),
        1114 => (ColumnType::String, Form::Datetime),
        1184 => (ColumnType::Datetime, Form::Plain),
        _ => (ColumnType::String, Form::Plain),
    }
}

/// Such as `2020-01-31 10:00:00.5+00 BC`. Its year may lie beyond the calendar's, which repeats after 400.
fn instant(text: &str) -> Option<i64> {
    const CYCLE: i64 = 146_097 * 86_400_000_000;
    let (year, rest) = match text {
        "infinity" => return Some(i64::MAX),
        "-infinity" => return Some(i64::MIN),
        _ => text.split_once('-')?,
    };
    let year: i64 = year.parse().ok()?;
    let (year, rest) = rest.strip_suffix(" BC").map_or((year, rest), |rest| (1 - year, rest));
    let within: jiff::Timestamp = format!("{}-{rest}", 2000 + year.rem_euclid(400)).parse().ok()?;
    (year.div_euclid(400) - 5).checked_mul(CYCLE)?.checked_add(within.as_microsecond())
}

pub fn push(column: &millrace_model::Column, bytes: &[u8], out: &mut Row) -> Result<(), Unusable> {
    let mut push = || {
        let text = str::from_utf8(bytes).ok()?;
        match column.kind {
            ColumnType::Boolean => out.push(Value::Boolean(text == "t")),
            ColumnType::Binary => out.push(Value::Binary(&hex::decode(text.strip_prefix("\\x")?).ok()?)),
            ColumnType::Long => out.push(Value::Long(text.parse().ok()?)),
            ColumnType::Double => out.push(Value::Double(text.parse().ok()?)),
            ColumnType::Datetime => out.push(Value::Datetime(instant(text)?)),
            _ => out.push(Value::Text(text)),
        }
        Some(())
    };
    push().ok_or_else(|| {
        Unusable(format!("column `{}` has a value that cannot be held as a {}", column.name, column.kind.name()))
    })
}
