//! A table's columns, as far as its messages have shown them, and reading a row into them.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use millrace_codecs::json::as_text;
use millrace_codecs::parse_decimal;
use millrace_model::{ColumnType, Form, Row, Value};
use serde::{Deserialize, Serialize};

use super::formats::{Coding, Declared, Object, own_scale};
use crate::changes::Layout;

const COLUMNS_MAX: usize = 4096;
/// What Debezium sends for a large value that an update has left as it was, as text and as bytes.
const UNAVAILABLE: [&str; 2] = ["\"__debezium_unavailable_value\"", "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\""];
/// Far more than any database's decimals have.
const DECIMAL_BYTES_MAX: usize = 1024;

/// Stored as JSON. A column has no type while it has been only null.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    columns: Vec<(String, Option<(ColumnType, Form)>)>,
    pub key: Vec<String>,
}

/// The narrowest type that holds the earlier values and this one.
fn widen(known: Option<(ColumnType, Form)>, json: &str) -> Option<(ColumnType, Form)> {
    let own = match json.as_bytes().first()? {
        b'n' => return known,
        b'"' if UNAVAILABLE.contains(&json) => return known,
        b'"' => ColumnType::String,
        b't' | b'f' => ColumnType::Boolean,
        b'{' | b'[' => ColumnType::Json,
        _ if json.parse::<i64>().is_ok() => ColumnType::Long,
        _ => ColumnType::Decimal,
    };
    let kind = match (known.map(|(kind, _)| kind), own) {
        (None, own) | (Some(ColumnType::Long), own @ ColumnType::Decimal) => own,
        (Some(kind @ ColumnType::Json), _) | (Some(kind @ ColumnType::Decimal), ColumnType::Long) => kind,
        (Some(kind), own) if kind == own => kind,
        _ => ColumnType::String,
    };
    Some((kind, Form::Plain))
}

fn scaled(bytes: &mut [u8], scale: usize) -> String {
    let is_negative = bytes.first().is_some_and(|byte| *byte >= 0x80);
    if is_negative {
        let mut carry = true;
        bytes.iter_mut().rev().for_each(|byte| (*byte, carry) = (!*byte).overflowing_add(carry.into()));
    }
    let mut digits = Vec::new();
    while bytes.iter().any(|byte| *byte > 0) || digits.len() <= scale {
        digits.push(char::from(
            b'0' + bytes.iter_mut().fold(0, |rest: u32, byte| {
                let number = rest << 8 | u32::from(*byte);
                *byte = (number / 10) as u8;
                number % 10
            }) as u8,
        ));
    }
    digits.splice(scale..scale, (scale > 0).then_some('.'));
    is_negative.then_some('-').into_iter().chain(digits.into_iter().rev()).collect()
}

fn push(json: &str, (kind, coding): (ColumnType, Coding), out: &mut Row) -> Option<()> {
    let text = as_text(json);
    let civil = |micros: i64| {
        jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0).checked_add(jiff::SignedDuration::from_micros(micros)).ok()
    };
    match (kind, coding) {
        (_, Coding::Base64) => out.push(Value::Binary(&BASE64_STANDARD.decode(&*text).ok()?)),
        (_, Coding::Latin1) => {
            out.push(Value::Binary(&text.chars().map(|c| c.try_into().ok()).collect::<Option<Vec<u8>>>()?))
        }
        (_, Coding::Scaled(scale)) if json.starts_with(['"', '{']) => {
            let (scale, text) = own_scale(json).unwrap_or((scale, text));
            let mut bytes = BASE64_STANDARD.decode(&*text).ok().filter(|bytes| bytes.len() <= DECIMAL_BYTES_MAX)?;
            out.push(Value::Text(&scaled(&mut bytes, scale)));
        }
        (_, Coding::Days) => civil(text.parse::<i64>().ok()?.checked_mul(86_400_000_000)?)
            .map(|day| out.push_text(|out| write!(out, "{}", day.date())))?
            .ok()?,
        (_, Coding::Clock(units)) => {
            let time =
                civil((text.parse::<i128>().ok()?.checked_mul(1_000_000)? / i128::from(units)).try_into().ok()?)?;
            out.push_text(|out| write!(out, "{} {}", time.date(), time.time())).ok()?;
        }
        (ColumnType::Json, _) => out.push(Value::Text(json)),
        (ColumnType::Decimal, _) => out.push(Value::Text(&parse_decimal(&text)?)),
        (ColumnType::Double, _) => out.push(Value::Double(text.parse().ok()?)),
        (ColumnType::Datetime, _) => out.push(Value::Datetime(text.parse::<jiff::Timestamp>().ok()?.as_microsecond())),
        (ColumnType::String, _) => out.push(Value::Text(&text)),
        (kind, _) => out.push(millrace_codecs::parse_value(&text, kind)?),
    }
    Some(())
}

impl Shape {
    /// Takes in a row's columns. With `is_whole`, the table has no others.
    pub fn learn(&mut self, row: &Object<'_>, types: &[(String, Declared)], is_whole: bool) -> Result<(), String> {
        if row.0.len().max(self.columns.len()) > COLUMNS_MAX {
            return Err(format!("its table has more than {COLUMNS_MAX} columns"));
        }
        for (usual, (name, json)) in row.0.iter().enumerate() {
            let known = Some(usual).filter(|at| self.columns.get(*at).is_some_and(|(own, _)| own == name));
            let at = known.or_else(|| self.columns.iter().position(|(own, _)| own == name)).unwrap_or_else(|| {
                self.columns.push((name.clone(), None));
                self.columns.len() - 1
            });
            let declared = types.iter().find(|(own, _)| own == name).map(|(_, (kind, _))| *kind);
            self.columns[at].1 = declared.or_else(|| widen(self.columns[at].1, json));
        }
        if is_whole && row.0.len() != self.columns.len() {
            self.columns.retain(|(name, _)| row.raw(name).is_some());
        }
        Ok(())
    }

    pub fn layout(&self) -> Result<Layout, String> {
        let mut layout = Layout::default();
        self.columns.iter().for_each(|(name, kind)| layout.push(name, kind.unwrap_or_default()));
        let position =
            |name: &String| layout.position(name).ok_or_else(|| format!("it lacks the key's column `{name}`"));
        layout.key = self.key.iter().map(position).collect::<Result<_, _>>()?;
        layout.key.sort_unstable();
        Ok(layout)
    }

    /// A column that it lacks is null in a new row, and otherwise unchanged.
    pub fn read(
        &self,
        row: &Object<'_>,
        types: &[(String, Declared)],
        is_new: bool,
        out: &mut Row,
    ) -> Result<(), String> {
        out.clear();
        for (name, kind) in &self.columns {
            let (kind, coding) = (
                kind.unwrap_or_default().0,
                types.iter().find(|(own, _)| own == name).map_or(Coding::Plain, |(_, own)| own.1),
            );
            match row.raw(name) {
                Some(json) if UNAVAILABLE.contains(&json) => out.push_unchanged(),
                None if !is_new => out.push_unchanged(),
                None | Some("null") => out.push(Value::Null),
                Some(json) => push(json, (kind, coding), out)
                    .ok_or_else(|| format!("its column `{name}` is not a {}", kind.name()))?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn connects_decimals_keep_their_sign_and_scale() {
        let cases: [(&[u8], usize, &str); 4] =
            [(&[0x30, 0x39], 2, "123.45"), (&[0xff], 3, "-0.001"), (&[0x80, 0], 0, "-32768"), (&[0], 0, "0")];
        cases.into_iter().for_each(|(bytes, scale, text)| assert_eq!(super::scaled(&mut bytes.to_vec(), scale), text));
    }
}
