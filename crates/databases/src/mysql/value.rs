//! A value as the log has it, turned into what `SELECT` gives.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use millrace_model::{Row, Value};

use super::json;
use super::kind::Kind;
use crate::capture::Unusable;
use crate::wire::{Wire, widen};

#[inline]
fn digits(out: &mut String, before: &str, number: u64, len: usize) {
    out.push_str(before);
    let mut text = [b'0'; 20];
    let mut rest = number;
    for digit in text[..len].iter_mut().rev() {
        (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
    }
    out.extend(text[..len].iter().map(|digit| char::from(*digit)));
}

fn date(out: &mut String, year: u64, month: u64, day: u64) {
    digits(out, "", year, 4);
    digits(out, "-", month, 2);
    digits(out, "-", day, 2);
}

/// The hours, minutes and seconds lie above 24 bits of microseconds.
pub fn write_time(out: &mut String, packed: i64, fraction: usize) {
    let (clock, micros) = (packed.unsigned_abs() >> 24, packed.unsigned_abs() & 0xff_ffff);
    digits(out, if packed < 0 { "-" } else { "" }, clock >> 12, if clock >> 12 > 99 { 3 } else { 2 });
    digits(out, ":", clock >> 6 & 63, 2);
    digits(out, ":", clock & 63, 2);
    if fraction > 0 {
        digits(out, ".", micros / 10u64.pow(6 - fraction as u32), fraction);
    }
}

/// The day lies above 17 bits of the time, and those above the microseconds. With no `fraction` it writes the day.
pub fn write_datetime(out: &mut String, packed: u64, fraction: Option<usize>) {
    let (months, day) = (packed >> 46, packed >> 41 & 31);
    date(out, months / 13, months % 13, day);
    if let Some(fraction) = fraction {
        out.push(' ');
        write_time(out, (packed & ((1 << 41) - 1)) as i64, fraction);
    }
}

/// Digits are stored nine to four bytes, outward from the point, and inverted if the number is negative.
pub fn write_decimal(out: &mut String, wire: &mut Wire<'_>, precision: usize, scale: usize) -> Result<(), Unusable> {
    const BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
    let (is_negative, whole) = (wire.0.first().is_some_and(|byte| byte & 0x80 == 0), precision.saturating_sub(scale));
    out.extend(is_negative.then_some('-'));
    let (start, nines) = (out.len(), |count: usize| std::iter::repeat_n(9, count / 9));
    let groups = [whole % 9].into_iter().chain(nines(whole)).chain(nines(scale)).chain([scale % 9]);
    for (at, len) in groups.filter(|len| *len > 0).enumerate() {
        let bits = 8 * BYTES[len];
        let number = wire.big(BYTES[len])? ^ u64::from(at == 0) << (bits - 1);
        digits(out, "", if is_negative { number ^ ((1 << bits) - 1) } else { number }, len);
    }
    if scale > 0 {
        out.insert(start + whole, '.');
    }
    let zeros = out[start..start + whole].bytes().take_while(|digit| *digit == b'0').count();
    out.replace_range(start..start + zeros, if zeros == whole { "0" } else { "" });
    Ok(())
}

/// The bytes of a fraction, and what it is multiplied by to give microseconds.
fn fraction_of(digits: usize) -> (usize, u64) {
    (digits.div_ceil(2), 100u64.pow(3 - digits.div_ceil(2) as u32))
}

pub fn push_unsigned(kind: &Kind, number: u64, out: &mut Row) {
    match kind {
        Kind::Integer { bytes: 8, .. } | Kind::Bit(64) => drop(out.push_text(|text| write!(text, "{number}"))),
        _ => out.push(Value::Long(number as i64)),
    }
}

fn sized<'a>(wire: &mut Wire<'a>, prefix: usize) -> Result<&'a [u8], Unusable> {
    wire.little(prefix).and_then(|len| wire.take(len as usize))
}

fn padded<const N: usize>(wire: &mut Wire<'_>) -> Result<[u8; N], Unusable> {
    let bytes = sized(wire, 1)?;
    Ok(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))
}

/// As MariaDB writes it, which shortens even a single group of zeros.
fn write_inet6(out: &mut String, address: Ipv6Addr) {
    let groups = address.segments();
    let run = |at: usize| groups[at..].iter().take_while(|group| **group == 0).count();
    let (start, len) = (0..8).rev().map(|at| (at, run(at))).max_by_key(|(_, len)| *len).unwrap_or_default();
    let hex = |groups: &[u16]| groups.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":");
    let tail = Ipv4Addr::from(address.to_bits() as u32);
    out.push_str(&match (start, len) {
        (_, 0) => hex(&groups),
        (0, 6) => format!("::{tail}"),
        (0, 5) if groups[5] == 0xffff => format!("::ffff:{tail}"),
        _ => format!("{}::{}", hex(&groups[..start]), hex(&groups[start + len..])),
    });
}

#[inline]
pub fn decode(kind: &Kind, wire: &mut Wire<'_>, out: &mut Row) -> Result<(), Unusable> {
    match kind {
        Kind::Integer { bytes, is_unsigned: true } => push_unsigned(kind, wire.little(*bytes)?, out),
        Kind::Integer { bytes, .. } => {
            out.push(Value::Long((wire.little(*bytes)? << (64 - 8 * bytes)) as i64 >> (64 - 8 * bytes)))
        }
        Kind::Float => out.push(Value::Double(widen(f32::from_bits(wire.little(4)? as u32)))),
        Kind::Double => out.push(Value::Double(f64::from_bits(wire.little(8)?))),
        Kind::Decimal { precision, scale } => out.push_text(|text| write_decimal(text, wire, *precision, *scale))?,
        Kind::Bit(bits) => push_unsigned(kind, wire.big(bits.div_ceil(8))?, out),
        Kind::Year => {
            out.push(Value::Long(Some(wire.byte()?).filter(|year| *year > 0).map_or(0, |year| 1900 + i64::from(year))))
        }
        Kind::Date => wire.little(3).map(|day| out.push_text(|text| date(text, day >> 9, day >> 5 & 15, day & 31)))?,
        Kind::Time(digits) => {
            // It is one signed number, whose low bytes are the fraction.
            let (bytes, factor) = fraction_of(*digits);
            let signed = wire.big(3 + bytes)? as i64 - (0x80_0000 << (8 * bytes));
            let (clock, part) = (signed.abs() >> (8 * bytes), signed.abs() & ((1 << (8 * bytes)) - 1));
            out.push_text(|text| write_time(text, signed.signum() * ((clock << 24) + part * factor as i64), *digits));
        }
        Kind::Datetime(digits) => {
            let (bytes, factor) = fraction_of(*digits);
            let packed = ((wire.big(5)? & 0x7f_ffff_ffff) << 24) + wire.big(bytes)? * factor;
            out.push_text(|text| write_datetime(text, packed, Some(*digits)));
        }
        Kind::Timestamp(digits) => {
            let (bytes, factor) = fraction_of(*digits);
            out.push(Value::Datetime((wire.big(4)? * 1_000_000 + wire.big(bytes)? * factor) as i64));
        }
        Kind::Text(prefix, charset) => out.push(Value::Text(&charset.decode(sized(wire, *prefix)?)?)),
        Kind::Binary(prefix, pad) => {
            let bytes = sized(wire, *prefix)?;
            out.push_binary(|out| {
                out.extend_from_slice(bytes);
                out.resize(out.len() + pad.saturating_sub(bytes.len()), 0);
            });
        }
        Kind::Json(prefix) => sized(wire, *prefix).and_then(|bytes| out.push_text(|text| json::write(text, bytes)))?,
        Kind::Enum(bytes, labels) => {
            let label = (wire.little(*bytes)? as usize)
                .checked_sub(1)
                .map_or(Some(""), |at| labels.get(at).map(String::as_str));
            out.push(Value::Text(label.ok_or_else(|| Unusable("it has no label for a value".to_owned()))?));
        }
        Kind::Set(bytes, labels) => {
            let bits = wire.little(*bytes)?;
            let chosen =
                labels.iter().zip(0..64).filter(|(_, bit)| bits >> bit & 1 == 1).map(|(label, _)| label.as_str());
            out.push(Value::Text(&chosen.collect::<Vec<_>>().join(",")));
        }
        Kind::Uuid => out.push(Value::Text(&uuid::Uuid::from_bytes(padded(wire)?).to_string())),
        Kind::Inet4 => out.push(Value::Text(&Ipv4Addr::from(padded::<4>(wire)?).to_string())),
        Kind::Inet6 => padded::<16>(wire).map(|bytes| out.push_text(|text| write_inet6(text, bytes.into())))?,
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mysql::charset::Charset;

    #[test]
    fn no_bytes_make_it_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (small, digits) = (rng.usize(1..5), rng.usize(..7));
            let kinds = [
                Kind::Decimal { precision: rng.usize(..256), scale: rng.usize(..256) },
                Kind::Time(digits),
                Kind::Datetime(digits),
                Kind::Timestamp(digits),
                Kind::Text(1, Charset::Utf32),
                Kind::Json(1),
                Kind::Enum(small, vec![String::new()]),
                Kind::Inet6,
            ];
            let mut bytes: Vec<u8> =
                (0..rng.usize(..140)).map(|_| if rng.bool() { rng.u8(..) } else { rng.u8(..16) }).collect();
            bytes.insert(0, bytes.len() as u8);
            for kind in kinds {
                let mut row = Row::default();
                assert!(decode(&kind, &mut Wire(&bytes), &mut row).is_err() || row.len() == 1);
            }
        }
    }
}
