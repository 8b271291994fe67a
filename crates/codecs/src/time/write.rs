use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::Zone;

/// After 400 years the calendar repeats itself.
const CYCLE: i64 = 146_097 * 86_400_000_000;

/// A database has times beyond the calendar's years. Those are moved by whole cycles, whose years are returned too.
fn instant(micros: i64) -> (Timestamp, i32) {
    let cycles = if (-20 * CYCLE..20 * CYCLE).contains(&micros) { 0 } else { micros / CYCLE - 10 * micros.signum() };
    (Timestamp::from_microsecond(micros - cycles * CYCLE).unwrap_or_default(), cycles as i32 * 400)
}

fn is_endless(out: &mut Vec<u8>, micros: i64) -> bool {
    match micros {
        i64::MAX => out.extend_from_slice(b"infinity"),
        i64::MIN => out.extend_from_slice(b"-infinity"),
        _ => return false,
    }
    true
}

#[inline]
fn digits<const N: usize>(out: &mut Vec<u8>, before: &[u8], value: i32) {
    let (mut text, mut rest) = ([b'0'; N], value.unsigned_abs());
    for digit in text.iter_mut().rev() {
        *digit += (rest % 10) as u8;
        rest /= 10;
    }
    out.extend_from_slice(before);
    out.extend_from_slice(&text);
}

fn date(out: &mut Vec<u8>, time: DateTime, more_years: i32) {
    match i32::from(time.year()) + more_years {
        year @ -9999..=9999 => digits::<4>(out, if year < 0 { b"-" } else { b"" }, year),
        year => digits::<6>(out, if year < 0 { b"-" } else { b"+" }, year),
    }
    digits::<2>(out, b"-", time.month().into());
    digits::<2>(out, b"-", time.day().into());
}

fn date_and_time(out: &mut Vec<u8>, (time, more_years): (DateTime, i32), separator: &[u8], always_millis: bool) {
    date(out, time, more_years);
    digits::<2>(out, separator, time.hour().into());
    digits::<2>(out, b":", time.minute().into());
    digits::<2>(out, b":", time.second().into());
    match time.subsec_nanosecond() / 1000 {
        0 if !always_millis => {}
        micros if micros % 1000 == 0 => digits::<3>(out, b".", micros / 1000),
        micros => digits::<6>(out, b".", micros),
    }
}

/// In UTC, with no, three or six digits of fraction, as the value needs.
pub fn write_rfc3339(out: &mut Vec<u8>, micros: i64) {
    if !is_endless(out, micros) {
        let (time, more_years) = instant(micros);
        date_and_time(out, (Offset::UTC.to_datetime(time), more_years), b"T", false);
        out.push(b'Z');
    }
}

pub fn rfc3339(micros: i64) -> String {
    let mut out = Vec::new();
    write_rfc3339(&mut out, micros);
    String::from_utf8_lossy(&out).into_owned()
}

/// As `yyyy-MM-dd HH:mm:ss.SSS` in `zone`, with microseconds if the value has them.
pub fn write_local(out: &mut Vec<u8>, micros: i64, zone: &Zone) {
    if !is_endless(out, micros) {
        let (time, more_years) = instant(micros);
        date_and_time(out, (zone.rules().to_datetime(time), more_years), b" ", true);
    }
}

pub fn write_date(out: &mut Vec<u8>, days: i32) {
    let (time, more_years) = instant(i64::from(days).saturating_mul(86_400_000_000));
    date(out, Offset::UTC.to_datetime(time), more_years);
}
