//! Time zones, and turning what was written into an instant.

use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use millrace_model::Millis;

use super::scan::Scan;
use super::{Civil, Written};

/// The short ids of Java's `TimeZone` that users' files hold.
const JAVA_IDS: [(&str, &str); 8] = [
    ("CTT", "Asia/Shanghai"),
    ("JST", "Asia/Tokyo"),
    ("PST", "America/Los_Angeles"),
    ("ECT", "Europe/Paris"),
    ("AET", "Australia/Sydney"),
    ("BET", "America/Sao_Paulo"),
    ("VST", "Asia/Ho_Chi_Minh"),
    ("NST", "Pacific/Auckland"),
];

/// A time zone: a name such as `Asia/Shanghai`, an offset such as `+08:00` or `GMT+8`, or `local`.
#[derive(Debug, Clone)]
pub struct Zone {
    name: String,
    rules: TimeZone,
}

millrace_model::text_option!(Zone, "time zone");

impl Zone {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn rules(&self) -> &TimeZone {
        &self.rules
    }
}

/// This machine's zone.
impl Default for Zone {
    fn default() -> Self {
        Self { name: "local".to_owned(), rules: TimeZone::system() }
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "local" {
            return Ok(Self::default());
        }
        let fixed = || {
            let mut scan = Scan(text.as_bytes());
            let seconds = scan.numeric_offset(true).or_else(|| scan.zone().flatten()).filter(|_| scan.0.is_empty())?;
            Offset::from_seconds(seconds).ok().map(TimeZone::fixed)
        };
        let name = JAVA_IDS.iter().find(|(id, _)| *id == text).map_or(text, |(_, name)| name);
        let rules = TimeZone::get(name).ok().or_else(fixed).ok_or_else(|| {
            format!("`{text}` is not a time zone; write a name such as `Asia/Shanghai`, or an offset such as `+08:00`")
        })?;
        Ok(Self { name: text.to_owned(), rules })
    }
}

/// Turns written times into instants, in one zone.
#[derive(Debug, Clone, Default)]
pub struct Resolver {
    zone: Zone,
    /// The last quarter of an hour that was looked up, with its written offset, and its start in seconds since 1970.
    /// Zones change their offset only between quarters.
    last: Option<((i64, i32), i64)>,
}

impl Resolver {
    pub fn new(zone: Zone) -> Self {
        Self { zone, last: None }
    }

    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// Microseconds since 1970, or `None` for a day that does not exist. A missing year is the one that brings the
    /// time closest to `near`. A local time in a skipped or repeated hour takes the offset from before the change.
    #[inline(always)]
    pub fn micros(&mut self, written: Written, near: Millis) -> Option<i64> {
        let time = match written {
            Written::Instant(micros) => return Timestamp::from_microsecond(micros).is_ok().then_some(micros),
            Written::Civil(time) => time,
        };
        // Without a year, the answer depends on the day that it is judged from.
        let year = time.year.map_or(near >> 26 | 1 << 20, i64::from);
        let quarter = i64::from(u32::from_be_bytes([time.month, time.day, time.hour, time.minute / 15]));
        let key = (year << 32 | quarter, time.offset.unwrap_or(i32::MAX));
        let start = match self.last {
            Some((known, start)) if known == key => start,
            _ => self.last.insert((key, self.look_up(Civil { minute: time.minute / 15 * 15, ..time }, near)?)).1,
        };
        // A leap second stays within its minute.
        let seconds = start + i64::from(time.minute % 15) * 60 + i64::from(time.second.min(59));
        Some(seconds * 1_000_000 + i64::from(time.micros))
    }

    /// The time of a log line, as [`super::find`] finds it, in milliseconds.
    #[inline(always)]
    pub fn line_millis(&mut self, line: &[u8], near: Millis) -> Option<Millis> {
        // Two calls, so that the quick way keeps its fields in registers.
        let micros = match super::fixed::leading(line) {
            Some(time) => self.micros(Written::Civil(time), near)?,
            None => self.micros(super::find(line)?, near)?,
        };
        Some(micros.div_euclid(1000))
    }

    /// The calendar day as it was written, in days since 1970. An instant has its day in this zone.
    pub fn days(&mut self, written: Written, near: Millis) -> Option<i32> {
        let seconds = match written {
            Written::Civil(time) => self.look_up(Civil { offset: Some(0), second: 0, ..time }, near)?,
            Written::Instant(micros) => {
                let instant = Timestamp::from_microsecond(micros).ok()?;
                micros.div_euclid(1_000_000) + i64::from(self.zone.rules.to_offset(instant).seconds())
            }
        };
        Some(seconds.div_euclid(86_400) as i32)
    }

    #[cold]
    fn look_up(&self, time: Civil, near: Millis) -> Option<i64> {
        let in_year = |year: i16| {
            let date = Date::new(year, time.month as i8, time.day as i8).ok()?;
            let local =
                DateTime::from_parts(date, jiff::civil::Time::new(time.hour as i8, time.minute as i8, 0, 0).ok()?);
            let offset = match time.offset {
                Some(seconds) => Offset::from_seconds(seconds).ok()?,
                None => match self.zone.rules.to_ambiguous_timestamp(local).offset() {
                    AmbiguousOffset::Unambiguous { offset } => offset,
                    AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => before,
                },
            };
            Some(offset.to_timestamp(local).ok()?.as_second())
        };
        if let Some(year) = time.year {
            return in_year(year);
        }
        let year = Offset::UTC.to_datetime(Timestamp::from_millisecond(near).ok()?).year();
        // Three years back, so that the 29th of February is always found.
        (year - 3..=year + 1).filter_map(in_year).min_by_key(|seconds| (seconds - near / 1000).abs())
    }
}
