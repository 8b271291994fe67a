//! DBus's hashes, value for value.

use md5::{Digest, Md5};
use millrace_model::{Row, Value};

#[derive(Clone, Copy)]
pub enum Hash {
    Md5,
    Murmur3,
}

impl Hash {
    pub fn of(self, text: &[u8]) -> [u8; 16] {
        match self {
            Self::Md5 => Md5::digest(text).into(),
            Self::Murmur3 => murmur3::murmur3_x64_128_of_slice(text, 0).to_le_bytes(),
        }
    }
}

/// Adds the number that stands for a digest in a column of this UMS type. Returns false if that is no number.
pub fn push_number(digest: [u8; 16], ums_type: &str, out: &mut Row) -> bool {
    let long = u128::from_le_bytes(digest) as i64;
    match ums_type {
        "int" => out.push(Value::Long((long as i32).into())),
        "long" => out.push(Value::Long(long)),
        "float" => out.push(Value::Double((long as i32 as f32 / 2.0).to_string().parse().unwrap_or(0.0))),
        "double" => out.push(Value::Double(long as f64 / 2.0)),
        // Java prints the shortest digits that give the number back, and then zeros.
        "decimal" => out.push(Value::Text(&match (long as f64 / 3.0).to_string() {
            digits if digits.contains('.') => format!("{:.1}", long as f64 / 3.0),
            digits => digits + ".0",
        })),
        _ => return false,
    }
    true
}

/// A double as Java prints it, which is the text that DBus hashes.
pub fn java_text(number: f64) -> String {
    let with_point = |digits: &str| if digits.contains('.') { digits.to_owned() } else { format!("{digits}.0") };
    match format!("{number:e}").split_once('e') {
        Some((digits, exponent)) if number != 0.0 && !(1e-3..1e7).contains(&number.abs()) => {
            format!("{}E{exponent}", with_point(digits))
        }
        _ => with_point(&number.to_string()),
    }
}
