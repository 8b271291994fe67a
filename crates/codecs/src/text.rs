//! Values as plain text, both ways.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use millrace_model::{ColumnType, Value};

use crate::time;

/// Bytes as text, with U+FFFD for what is not UTF-8. The result is borrowed exactly when nothing was replaced.
#[inline]
pub fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// Writes a value with no quotes. Null is empty.
#[inline]
pub fn write_value(out: &mut Vec<u8>, value: Value<'_>) {
    match value {
        Value::Null => {}
        Value::Text(text) => out.extend_from_slice(text.as_bytes()),
        Value::Long(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Value::Double(number) if !number.is_finite() => out.extend_from_slice(not_finite(number).as_bytes()),
        Value::Double(number) => drop(serde_json::to_writer(out, &number)),
        Value::Boolean(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
        Value::Date(days) => time::write_date(out, days),
        Value::Datetime(micros) => time::write_rfc3339(out, micros),
        Value::Binary(bytes) => out.extend_from_slice(STANDARD.encode(bytes).as_bytes()),
    }
}

pub(crate) fn not_finite(number: f64) -> &'static str {
    match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}

/// Reads a `long`, `double` or `boolean`; `None` if the text is not one.
#[inline]
pub fn parse_value(text: &str, kind: ColumnType) -> Option<Value<'static>> {
    match kind {
        // Spreadsheets and JSON writers turn 3 into 3.0.
        ColumnType::Long => text
            .parse()
            .ok()
            .or_else(|| {
                let (whole, fraction) = text.split_once('.')?;
                fraction.bytes().all(|digit| digit == b'0').then(|| whole.parse().ok())?
            })
            .map(Value::Long),
        ColumnType::Double => text.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Double),
        ColumnType::Boolean => {
            let among = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
            let truth = among(["true", "t", "yes", "y", "on", "1"]);
            (truth || among(["false", "f", "no", "n", "off", "0"])).then_some(Value::Boolean(truth))
        }
        _ => None,
    }
}

/// A decimal number spelled as JSON needs it, with all its digits kept; `None` if the text is not one.
pub fn parse_decimal(text: &str) -> Option<Cow<'_, str>> {
    let (sign, unsigned) =
        text.strip_prefix('-').map_or(("", text.strip_prefix('+').unwrap_or(text)), |rest| ("-", rest));
    let (number, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    if digits.clone().count() == 0 || !digits.clone().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    if !exponent.is_empty() {
        exponent[1..].parse::<i16>().ok()?;
    }
    let trimmed = Some(whole.trim_start_matches('0')).filter(|trimmed| !trimmed.is_empty()).unwrap_or("0");
    if trimmed == whole && !text.starts_with('+') && !number.ends_with('.') {
        return Some(Cow::Borrowed(text));
    }
    Some(Cow::Owned(format!("{sign}{trimmed}{}{fraction}{exponent}", if fraction.is_empty() { "" } else { "." })))
}
