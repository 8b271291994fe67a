//! The pieces that times are spelled with. A method that finds nothing consumes nothing.

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Abbreviations with one meaning, in minutes east of UTC.
const ABBREVIATIONS: [(&str, i32); 26] = [
    ("Z", 0),
    ("UTC", 0),
    ("GMT", 0),
    ("UT", 0),
    ("WET", 0),
    ("WEST", 60),
    ("CET", 60),
    ("CEST", 120),
    ("EET", 120),
    ("EEST", 180),
    ("MSK", 180),
    ("HKT", 480),
    ("SGT", 480),
    ("JST", 540),
    ("KST", 540),
    ("AEST", 600),
    ("AEDT", 660),
    ("NZST", 720),
    ("NZDT", 780),
    ("EST", -300),
    ("EDT", -240),
    ("CDT", -300),
    ("MST", -420),
    ("MDT", -360),
    ("PST", -480),
    ("PDT", -420),
];
/// These mean several things (China or Chicago, India or Israel), so the configured zone decides.
const AMBIGUOUS: [&str; 4] = ["CST", "IST", "BST", "AST"];

#[derive(Clone, Copy)]
pub struct Scan<'a>(pub &'a [u8]);

impl Scan<'_> {
    /// Runs `parse`, and goes back if it fails.
    #[inline]
    pub fn attempt<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let before = *self;
        let parsed = parse(self);
        if parsed.is_none() {
            *self = before;
        }
        parsed
    }

    #[inline]
    pub fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| bytes.iter().any(|byte| byte == *first))?;
        self.0 = rest;
        Some(*first)
    }

    pub fn text(&mut self, text: &str) -> Option<()> {
        self.0 = self.0.strip_prefix(text.as_bytes())?;
        Some(())
    }

    /// One or more blanks.
    pub fn blanks(&mut self) -> Option<()> {
        self.one_of(b" \t")?;
        while self.one_of(b" \t").is_some() {}
        Some(())
    }

    #[inline]
    pub fn digits_ahead(&self) -> usize {
        self.0.iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    /// From `min` to `max` digits, at most nine.
    #[inline]
    pub fn number(&mut self, min: usize, max: usize) -> Option<u32> {
        let (mut value, mut count) = (0, 0);
        while let Some(digit) = self.0.get(count).filter(|byte| count < max && byte.is_ascii_digit()) {
            value = value * 10 + u32::from(digit - b'0');
            count += 1;
        }
        (count >= min).then(|| self.0 = &self.0[count..])?;
        Some(value)
    }

    /// The digits after a decimal point, as microseconds.
    #[inline]
    pub fn fraction(&mut self) -> Option<u32> {
        let digits = self.digits_ahead();
        let kept = digits.min(6);
        let value = self.number(1, kept)?;
        self.0 = &self.0[digits - kept..];
        Some(value * 10u32.pow(6 - kept as u32))
    }

    #[inline]
    fn word(&self) -> &[u8] {
        &self.0[..self.0.iter().take(10).take_while(|byte| byte.is_ascii_alphabetic()).count()]
    }

    /// Whether a half of the day or a zone could come next. Most lines go on with something else, such as a level.
    #[inline(always)]
    pub fn may_qualify_time(self) -> bool {
        let next = Self(self.0.strip_prefix(b" ").unwrap_or(self.0));
        match next.0.first() {
            Some(b'+' | b'-') => true,
            Some(b'A'..=b'Z' | b'a' | b'p') => matches!(next.word(), [.., b'T' | b'Z' | b'C' | b'K' | b'M' | b'm']),
            _ => false,
        }
    }

    /// An English name, whole or cut to three letters or more.
    fn name(&mut self, names: &[&str]) -> Option<u8> {
        let word = Some(self.word()).filter(|word| word.len() >= 3)?;
        let index = names
            .iter()
            .position(|name| name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word)))?;
        self.0 = &self.0[word.len()..];
        Some(index as u8 + 1)
    }

    pub fn month_name(&mut self) -> Option<u8> {
        self.name(&MONTHS)
    }

    pub fn weekday(&mut self) -> Option<u8> {
        self.name(&WEEKDAYS)
    }

    /// AM or PM; true for PM.
    pub fn half_of_day(&mut self) -> Option<bool> {
        let afternoon = [b"am", b"pm"].iter().position(|half| self.word().eq_ignore_ascii_case(*half))? == 1;
        self.0 = &self.0[2..];
        Some(afternoon)
    }

    /// `+08:00`, `+0800` or `+08`, in seconds. With `loose`, also `+8`.
    pub fn numeric_offset(&mut self, loose: bool) -> Option<i32> {
        self.attempt(|scan| {
            let sign = if scan.one_of(b"+-")? == b'-' { -1 } else { 1 };
            let hours = scan.number(if loose { 1 } else { 2 }, 2)?;
            let minutes = scan.attempt(|scan| {
                scan.one_of(b":");
                scan.number(2, 2)
            });
            let minutes = minutes.unwrap_or(0);
            (hours <= 14 && minutes % 15 == 0 && minutes < 60 && scan.digits_ahead() == 0)
                .then_some(sign * (hours * 3600 + minutes * 60) as i32)
        })
    }

    /// A zone's offset or abbreviation. The inner `None` is an abbreviation with several meanings.
    pub fn zone(&mut self) -> Option<Option<i32>> {
        let word = self.word();
        if word.is_empty() {
            return self.numeric_offset(false).map(Some);
        }
        let known =
            ABBREVIATIONS.iter().find(|(name, _)| name.as_bytes() == word).map(|(_, minutes)| Some(minutes * 60));
        let offset = known.or_else(|| AMBIGUOUS.iter().any(|name| name.as_bytes() == word).then_some(None))?;
        let universal = matches!(word, b"UTC" | b"GMT");
        self.0 = &self.0[word.len()..];
        Some(if universal { self.numeric_offset(true).or(offset) } else { offset })
    }
}

/// Reads a two-digit year as POSIX does.
#[inline]
pub fn full_year(short: u32) -> i16 {
    short as i16 + if short < 69 { 2000 } else { 1900 }
}

pub fn hour_of_day(hour: u8, afternoon: Option<bool>) -> Option<u8> {
    match afternoon {
        None => Some(hour),
        Some(afternoon) => (hour <= 12).then_some(hour % 12 + if afternoon { 12 } else { 0 }),
    }
}
