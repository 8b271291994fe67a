use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::Zone;

fn instant(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or(if micros < 0 { Timestamp::MIN } else { Timestamp::MAX })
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

fn date(out: &mut Vec<u8>, time: DateTime) {
    digits::<4>(out, if time.year() < 0 { b"-" } else { b"" }, time.year().into());
    digits::<2>(out, b"-", time.month().into());
    digits::<2>(out, b"-", time.day().into());
}

fn date_and_time(out: &mut Vec<u8>, time: DateTime, separator: &[u8], always_millis: bool) {
    date(out, time);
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
    date_and_time(out, Offset::UTC.to_datetime(instant(micros)), b"T", false);
    out.push(b'Z');
}

pub fn rfc3339(micros: i64) -> String {
    let mut out = Vec::new();
    write_rfc3339(&mut out, micros);
    String::from_utf8_lossy(&out).into_owned()
}

/// As `yyyy-MM-dd HH:mm:ss.SSS` in `zone`, with microseconds if the value has them.
pub fn write_local(out: &mut Vec<u8>, micros: i64, zone: &Zone) {
    date_and_time(out, zone.rules().to_datetime(instant(micros)), b" ", true);
}

pub fn write_date(out: &mut Vec<u8>, days: i32) {
    date(out, Offset::UTC.to_datetime(instant(i64::from(days).saturating_mul(86_400_000_000))));
}
