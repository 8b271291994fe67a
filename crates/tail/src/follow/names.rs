//! What a file's name says: which log it is a rotation of, and how old a one.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Sorts the rotations of one log, oldest first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// The digits of the date in the name; the highest value if there is none.
    date: u64,
    /// A rotation's number, negated: `app.log.2` is older than `app.log.1`.
    newness: i64,
    /// While a file is being compressed, the original is the whole one.
    compressed: bool,
}

/// A log, whatever rotation a file is of it: a hash of the path without dates and rotation numbers.
pub type Family = u64;

/// The length of the date at the start of `text`, with its time of day if it has one, and its digits as one number.
fn date(text: &[u8]) -> Option<(usize, u64)> {
    let (mut len, mut digits, mut value) = (0, 0, 0u64);
    for (at, byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' if digits < 18 => {
                (len, digits, value) = (at + 1, digits + 1, value * 10 + u64::from(byte - b'0'))
            }
            // Digits come in pairs after the year, and then perhaps a running number.
            b'-' | b'_' | b'.' | b'/' | b'T' | b':' if at == len && digits >= 4 && digits % 2 == 0 => {
                let run = text[at + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                if run % 2 == 1 || (*byte == b'.' && digits >= 8) {
                    break;
                }
            }
            _ => break,
        }
    }
    let day = value / 10u64.pow(u32::checked_sub(digits, 8)?);
    let plausible = (1990..2100).contains(&(day / 10_000))
        && (1..=12).contains(&(day / 100 % 100))
        && (1..=31).contains(&(day % 100));
    plausible.then(|| (len, value * 10u64.pow(18 - digits)))
}

/// The number that `text` ends with after a separator, and the text before the separator.
fn numbered(text: &[u8]) -> Option<(&[u8], i64)> {
    let start = text.iter().rposition(|byte| !byte.is_ascii_digit()).filter(|at| b".-_".contains(&text[*at]))?;
    Some((&text[..start], str::from_utf8(&text[start + 1..]).ok()?.parse().ok()?))
}

pub fn classify(path: &Path) -> (Family, Rank) {
    let whole = path.as_os_str().as_bytes();
    let text = whole.strip_suffix(b".gz").unwrap_or(whole);
    let mut rank = Rank { date: u64::MAX, newness: 0, compressed: text.len() < whole.len() };
    let (mut plain, mut at) = (Vec::with_capacity(text.len()), 0);
    while at < text.len() {
        let Some((len, value)) = (at == 0 || !text[at - 1].is_ascii_digit()).then(|| date(&text[at..])).flatten()
        else {
            plain.push(text[at]);
            at += 1;
            continue;
        };
        plain.pop_if(|before| b".-_".contains(before));
        (rank.date, at) = (value, at + len);
        // log4j2 and Logback number the files of one day upwards.
        let digits = text[at..].iter().skip(1).take_while(|byte| byte.is_ascii_digit()).count();
        if let Some((_, number)) = text.get(at..at + 1 + digits).and_then(numbered) {
            (rank.newness, at) = (number - i64::MAX, at + 1 + digits);
        }
    }
    // Logback's fixed window, and logrotate's `extension`, put the number before the extension.
    if let Some(dot) = plain
        .iter()
        .rposition(|byte| *byte == b'.')
        .filter(|dot| plain.get(dot + 1).is_some_and(u8::is_ascii_alphabetic))
        && let Some((name, number)) =
            numbered(&plain[..dot]).filter(|(name, number)| plain[name.len()] == b'.' && *number < 1000)
    {
        rank.newness = -number - 1;
        plain.drain(name.len()..dot);
    }
    let family = match numbered(&plain) {
        // Ten digits or more are a time since 1970.
        Some((name, number)) if number >= 1_000_000_000 => {
            rank.date = number as u64;
            name
        }
        Some((name, number)) if plain[name.len()] == b'.' => {
            rank.newness = -number - 1;
            name
        }
        _ => &plain,
    };
    (crc_fast::crc64_nvme(family), rank)
}

impl Rank {
    /// For a file that was renamed to something that gives no order.
    pub const ROTATED: Self = Self { date: 0, newness: 0, compressed: false };
    pub const NEWEST: Self = Self { date: u64::MAX, newness: i64::MAX, compressed: true };
    pub const OLDEST: Self = Self { date: 0, newness: i64::MIN, compressed: false };
}

/// What the names of a file's rotations are likely to start with: its name without the extension.
pub fn stem(path: &Path) -> &[u8] {
    path.file_stem().unwrap_or_default().as_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotations_are_one_family_oldest_first() {
        let families: [&[&str]; 7] = [
            &["l/f.2.log.gz", "l/f.1.log", "l/f.log"],
            &["l/app.log.10.gz", "l/app.log.2", "l/app.log.2.gz", "l/app.log.1", "l/app.log.0", "l/app.log"],
            &["l/b.log-20261130.gz", "l/b.log-20261201", "l/b.log"],
            &["l/c-2026-12-24.log", "l/c-2026-12-25.2.log", "l/c-2026-12-25.10.log", "l/c.log"],
            &["p/0.log.20261225-090000.gz", "p/0.log.20261225-100000", "p/0.log"],
            &["l/2026/12/31/d.log", "l/2027/01/01/d.log"],
            &["l/e-2026-12-25-09.log", "l/e-2026-12-25-10.log"],
        ];
        let mut seen = std::collections::HashSet::new();
        for names in families {
            let classes: Vec<_> = names.iter().map(|name| classify(name.as_ref())).collect();
            assert!(
                classes.windows(2).all(|pair| pair[0].0 == pair[1].0 && pair[0].1 < pair[1].1),
                "{names:?}: {classes:?}"
            );
            assert!(seen.insert(classes[0].0));
        }
        assert_ne!(classify("l/worker-1.log".as_ref()).0, classify("l/worker-2.log".as_ref()).0);
    }
}
