//! MySQL's binary JSON, as the text that the server makes of it.
//!
//! The library's reader loses the order of keys and the scale of decimals, and trusts the offsets that it finds.

use std::fmt::Write;

use base64::Engine;

use super::value::{write_datetime, write_decimal, write_time};
use crate::capture::Unusable;
use crate::wire::Wire;

/// The server's own limit.
const DEPTH_MAX: usize = 100;
/// Each byte gives at most so many of text. More means that values overlap.
const GROWTH_MAX: usize = 16;

fn damaged() -> Unusable {
    Unusable("its JSON is damaged".to_owned())
}

struct Printer<'a> {
    out: &'a mut String,
    limit: usize,
}

pub fn write(out: &mut String, bytes: &[u8]) -> Result<(), Unusable> {
    // A value that was never set is empty.
    let (kind, rest) = bytes.split_first().unwrap_or((&4, &[0]));
    Printer { limit: out.len() + 64 + GROWTH_MAX * bytes.len(), out }.value(*kind, Wire(rest), 0)
}

/// Bytes after a length that has seven bits in each of its own.
fn sized<'a>(wire: &mut Wire<'a>) -> Result<&'a [u8], Unusable> {
    let mut len = 0;
    for shift in (0..35).step_by(7) {
        let byte = wire.byte()?;
        len |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    wire.take(len)
}

impl Printer<'_> {
    fn string(&mut self, bytes: &[u8]) -> Result<(), Unusable> {
        let text = str::from_utf8(bytes).ok().and_then(|text| serde_json::to_string(text).ok());
        text.map(|text| self.out.push_str(&text)).ok_or_else(damaged)
    }

    fn double(&mut self, number: f64) {
        let short = format!("{number:e}");
        let exponent: i32 = short.split_once('e').and_then(|(_, exponent)| exponent.parse().ok()).unwrap_or(0);
        let plain = number.to_string();
        match plain.contains('.') {
            true if exponent >= -15 => self.out.push_str(&plain),
            false if exponent < 15 => self.out.extend([&plain, ".0"]),
            _ => self.out.push_str(&short),
        }
    }

    /// A value of an SQL type that JSON does not have.
    fn opaque(&mut self, kind: u8, mut data: Wire<'_>) -> Result<(), Unusable> {
        if kind == 246 {
            let (precision, scale) = (data.byte()?.into(), data.byte()?.into());
            return write_decimal(self.out, &mut data, precision, scale);
        }
        self.out.push('"');
        match kind {
            10 => write_datetime(self.out, data.little(8)?, None),
            7 | 12 => write_datetime(self.out, data.little(8)?, Some(6)),
            11 => write_time(self.out, data.little(8)? as i64, 6),
            _ => {
                let lines: Vec<_> =
                    data.0.chunks(57).map(|line| base64::prelude::BASE64_STANDARD.encode(line)).collect();
                write!(self.out, "base64:type{kind}:{}", lines.join("\\n")).ok();
            }
        }
        self.out.push('"');
        Ok(())
    }

    fn container(&mut self, is_object: bool, width: usize, whole: Wire<'_>, depth: usize) -> Result<(), Unusable> {
        let mut entries = whole;
        let (count, _size) = (entries.little(width)? as usize, entries.little(width)?);
        let mut keys = Wire(entries.take(if is_object { count * (width + 2) } else { 0 })?);
        let at = |offset: u64| whole.0.get(offset as usize..).map(Wire).ok_or_else(damaged);
        self.out.push(if is_object { '{' } else { '[' });
        for index in 0..count {
            self.out.push_str(if index == 0 { "" } else { ", " });
            if is_object {
                self.string(at(keys.little(width)?)?.take(keys.little(2)? as usize)?)?;
                self.out.push_str(": ");
            }
            let (kind, mut entry) = (entries.byte()?, Wire(entries.take(width)?));
            let is_inline = matches!(kind, 4..=6) || (matches!(kind, 7 | 8) && width == 4);
            self.value(kind, if is_inline { entry } else { at(entry.little(width)?)? }, depth + 1)?;
        }
        self.out.push(if is_object { '}' } else { ']' });
        Ok(())
    }

    fn value(&mut self, kind: u8, mut wire: Wire<'_>, depth: usize) -> Result<(), Unusable> {
        if depth > DEPTH_MAX || self.out.len() > self.limit {
            return Err(damaged());
        }
        match kind {
            0..=3 => self.container(kind < 2, if kind.is_multiple_of(2) { 2 } else { 4 }, wire, depth)?,
            4 => self.out.push_str(["null", "true", "false"].get(usize::from(wire.byte()?)).ok_or_else(damaged)?),
            5 => drop(write!(self.out, "{}", wire.little(2)? as i16)),
            7 => drop(write!(self.out, "{}", wire.little(4)? as i32)),
            9 => drop(write!(self.out, "{}", wire.little(8)? as i64)),
            6 | 8 | 10 => drop(write!(self.out, "{}", wire.little(1 << (kind / 2 - 2))?)),
            11 => self.double(f64::from_bits(wire.little(8)?)),
            12 => self.string(sized(&mut wire)?)?,
            15 => self.opaque(wire.byte()?, Wire(sized(&mut wire)?))?,
            _ => return Err(damaged()),
        }
        Ok(())
    }
}
