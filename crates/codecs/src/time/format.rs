//! Times in a format that the user gives: Java's letters, or strftime's.

use std::str::FromStr;

use super::scan::{Scan, full_year, hour_of_day};
use super::{Civil, Written};

#[derive(Debug, Clone, PartialEq, Eq)]
enum Item {
    Literal(char),
    Blanks,
    Year,
    ShortYear,
    Month,
    MonthName,
    Day,
    DayOfYear,
    Weekday,
    Hour,
    Minute,
    Second,
    Fraction,
    /// Java's `SSS`, which counts milliseconds when it has fewer than three digits.
    Millis,
    /// A dot and a fraction, or nothing.
    MaybeFraction,
    /// Any usual spelling.
    Any,
    HalfOfDay,
    Zone,
    /// A count since 1970, with the microseconds in each unit.
    Epoch(i64),
}

/// A compiled format, such as `dd/MMM/yyyy:HH:mm:ss Z`, `%d/%b/%Y:%H:%M:%S %z` or `epoch_millis`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TimeFormat {
    text: String,
    items: Vec<Item>,
}

millrace_model::text_option!(TimeFormat, "time format");

impl FromStr for TimeFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut items = Vec::new();
        match text {
            "epoch_seconds" | "epoch_second" | "UNIX" => items.push(Item::Epoch(1_000_000)),
            "epoch_millis" | "UNIX_MS" => items.push(Item::Epoch(1000)),
            "epoch_micros" => items.push(Item::Epoch(1)),
            _ if ["iso8601", "rfc3339"].contains(&&*text.to_lowercase()) => {
                return Ok(Self { text: text.to_owned(), items: vec![Item::Any] });
            }
            _ if text.contains('%') => strftime(text, &mut items)?,
            _ => java(text, &mut items)?,
        }
        items.dedup_by(|a, b| *a == Item::Blanks && *b == Item::Blanks);
        let has = |item: Item| items.contains(&item);
        let dated = has(Item::DayOfYear) || (has(Item::Day) && (has(Item::Month) || has(Item::MonthName)));
        if !dated && !items.iter().any(|item| matches!(item, Item::Epoch(_))) {
            return Err(format!("the format `{text}` needs a month (`MM` or `%m`) and a day (`dd` or `%d`)"));
        }
        if items.windows(3).any(|three| matches!(three, [Item::Hour, Item::Literal(':'), Item::Month])) {
            return Err(format!("the format `{text}` has the month after the hour; minutes are `mm` or `%M`"));
        }
        let is_epoch = items.iter().any(|item| matches!(item, Item::Epoch(_)));
        if (is_epoch && has(Item::Minute))
            || (!is_epoch && !has(Item::Second) && (has(Item::Fraction) || has(Item::Millis)))
        {
            return Err(format!("the format `{text}` lacks the seconds, which are `ss` or `%S`"));
        }
        if has(Item::DayOfYear) && (has(Item::Month) || !(has(Item::Year) || has(Item::ShortYear))) {
            return Err(format!(
                "the format `{text}` has the day of the year, which goes with a year and no month; the day of the month is `dd` or `%d`"
            ));
        }
        Ok(Self { text: text.to_owned(), items })
    }
}

fn literal(c: char) -> Item {
    if c == ' ' { Item::Blanks } else { Item::Literal(c) }
}

fn java(text: &str, items: &mut Vec<Item>) -> Result<(), String> {
    let mut chars = text.chars().peekable();
    let mut quoted = false;
    while let Some(c) = chars.next() {
        if c == '\'' && chars.next_if_eq(&'\'').is_none() {
            quoted = !quoted;
            continue;
        }
        if c == '[' && !quoted && chars.clone().take(2).eq(['.', 'S']) {
            chars.by_ref().take_while(|c| *c != ']').count();
            items.push(Item::MaybeFraction);
            continue;
        }
        if quoted || !c.is_ascii_alphabetic() {
            items.push(literal(c));
            continue;
        }
        let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
        items.push(match (c, count) {
            ('y' | 'Y' | 'u', 2) => Item::ShortYear,
            ('y' | 'Y' | 'u', _) => Item::Year,
            ('M' | 'L', ..3) => Item::Month,
            ('M' | 'L', _) => Item::MonthName,
            ('d', _) => Item::Day,
            ('D', _) => Item::DayOfYear,
            ('E', _) => Item::Weekday,
            ('H' | 'h' | 'K' | 'k', _) => Item::Hour,
            ('m', _) => Item::Minute,
            ('s', _) => Item::Second,
            ('S', 3) if items.last() != Some(&Item::Literal('.')) => Item::Millis,
            ('S' | 'n', _) => Item::Fraction,
            ('a', _) => Item::HalfOfDay,
            ('Z' | 'z' | 'X' | 'x' | 'O', _) => Item::Zone,
            ('T', 1) => Item::Literal('T'),
            _ => {
                return Err(format!(
                    "`{c}` means nothing in the time format `{text}`; put literal letters in single quotes"
                ));
            }
        });
    }
    if quoted { Err(format!("the time format `{text}` has a quote that is not closed")) } else { Ok(()) }
}

fn strftime(text: &str, items: &mut Vec<Item>) -> Result<(), String> {
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        if c != '%' {
            items.push(literal(c));
            continue;
        }
        let mut dotted = false;
        // Padding and width matter only for writing. The dot of `%.3f` is part of the text.
        while let Some(flag) = chars.next_if(|flag| "-_:.^#".contains(*flag) || flag.is_ascii_digit()) {
            dotted |= flag == '.';
        }
        let item = match chars.next() {
            Some('Y') => Item::Year,
            Some('y') => Item::ShortYear,
            Some('m') => Item::Month,
            Some('b' | 'B' | 'h') => Item::MonthName,
            Some('d' | 'e') => Item::Day,
            Some('j') => Item::DayOfYear,
            Some('a' | 'A') => Item::Weekday,
            Some('H' | 'I' | 'k' | 'l') => Item::Hour,
            Some('M') => Item::Minute,
            Some('S') => Item::Second,
            Some('f') if dotted => Item::MaybeFraction,
            Some('f' | 'L' | 'N') => Item::Fraction,
            Some('p' | 'P') => Item::HalfOfDay,
            Some('z' | 'Z') => Item::Zone,
            Some('s') => Item::Epoch(1_000_000),
            Some('t' | 'n') => Item::Blanks,
            Some('%') => Item::Literal('%'),
            Some(c @ ('F' | 'T' | 'D' | 'R')) => {
                let spelled = [('F', "%Y-%m-%d"), ('T', "%H:%M:%S"), ('D', "%m/%d/%y"), ('R', "%H:%M")];
                spelled.iter().filter(|(letter, _)| *letter == c).try_for_each(|(_, long)| strftime(long, items))?;
                continue;
            }
            other => return Err(format!("`%{}` is not supported in the time format `{text}`", other.unwrap_or(' '))),
        };
        items.push(item);
    }
    Ok(())
}

impl TimeFormat {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Reads text that is a time in this format and nothing else.
    pub fn parse(&self, text: &str) -> Option<Written> {
        let mut scan = Scan(text.trim_ascii().as_bytes());
        self.read(&mut scan).filter(|_| scan.0.is_empty())
    }

    /// The first time in this format that starts a word within a line's first 256 bytes.
    pub fn find(&self, line: &[u8]) -> Option<Written> {
        let starts = (0..line.len().min(256)).filter(|at| *at == 0 || !line[at - 1].is_ascii_alphanumeric());
        starts.into_iter().find_map(|at| self.read(&mut Scan(&line[at..])))
    }

    /// The time that the text starts with.
    pub fn read_start(&self, text: &[u8]) -> Option<Written> {
        self.read(&mut Scan(text))
    }

    fn read(&self, scan: &mut Scan<'_>) -> Option<Written> {
        let mut time = Civil::default();
        let (mut afternoon, mut epoch, mut ordinal) = (None, None, None);
        let small = |scan: &mut Scan<'_>| scan.number(1, 2).map(|number| number as u8);
        for item in &self.items {
            match item {
                Item::Literal(c) => scan.text(c.encode_utf8(&mut [0; 4]))?,
                Item::Blanks if scan.0.is_empty() => {}
                Item::Blanks => scan.blanks()?,
                Item::Year => time.year = Some(scan.number(4, 4)? as i16),
                Item::ShortYear => time.year = Some(full_year(scan.number(2, 2)?)),
                Item::Month => time.month = small(scan)?,
                Item::MonthName => time.month = scan.month_name()?,
                Item::Day => time.day = small(scan)?,
                Item::DayOfYear => ordinal = Some(scan.number(1, 3)? as i16),
                Item::Weekday => drop(scan.weekday()?),
                Item::Hour => time.hour = small(scan)?,
                Item::Minute => time.minute = small(scan)?,
                Item::Second => time.second = small(scan)?,
                Item::Millis if scan.digits_ahead() < 3 => time.micros = scan.number(1, 3)? * 1000,
                Item::Millis | Item::Fraction => time.micros = scan.fraction()?,
                Item::MaybeFraction => {
                    time.micros = scan.attempt(|scan| scan.one_of(b".").and_then(|_| scan.fraction())).unwrap_or(0)
                }
                Item::Any => return super::auto::civil(scan, true),
                Item::HalfOfDay => afternoon = Some(scan.half_of_day()?),
                Item::Zone => time.offset = scan.zone()?,
                Item::Epoch(unit) => {
                    let count: i64 = str::from_utf8(scan.0.split_off(..scan.digits_ahead())?).ok()?.parse().ok()?;
                    let alone = self.items.len() == 1;
                    let fraction =
                        scan.attempt(|scan| scan.one_of(b".").filter(|_| alone).and_then(|_| scan.fraction()));
                    epoch = Some(
                        count.checked_mul(*unit)?.checked_add(i64::from(fraction.unwrap_or(0)) * unit / 1_000_000)?,
                    );
                }
            }
        }
        if let Some(micros) = epoch {
            return micros.checked_add(time.micros.into()).map(Written::Instant);
        }
        if let Some(ordinal) = ordinal {
            let date = jiff::civil::Date::new(time.year?, 1, 1).ok()?.with().day_of_year(ordinal).build().ok()?;
            (time.month, time.day) = (date.month() as u8, date.day() as u8);
        }
        time.hour = hour_of_day(time.hour, afternoon)?;
        time.is_plausible().then_some(Written::Civil(time))
    }
}
