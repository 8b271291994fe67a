//! Aligned columns for a terminal.

use std::borrow::Cow;
use std::io::{self, Write};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const GAP: &str = "  ";
/// A column is not cut narrower than this to fit the terminal.
const WIDTH_MIN: usize = 12;

/// Text from a log, made safe to show: it cannot move the cursor or start a new line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect::<String>()
        .into()
}

/// The width of the terminal on standard output, if there is one.
pub fn terminal_width() -> Option<usize> {
    rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| usize::from(size.ws_col)).filter(|width| *width > 0)
}

fn cut(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 1;
    let kept = text.chars().take_while(|c| {
        used += c.width().unwrap_or(0);
        used <= width
    });
    kept.chain(['…']).collect::<String>().into()
}

/// Prints rows under their headings. A column of numbers is aligned to the right. With `fit`, the widest columns are
/// cut until a line is no wider than that.
pub fn print(out: &mut dyn Write, headings: &[&str], rows: &[Vec<String>], fit: Option<usize>) -> io::Result<()> {
    let cell = |row: &'_ [String], column: usize| printable(row.get(column).map_or("", String::as_str)).into_owned();
    let widest = |column: usize| {
        rows.iter().map(|row| cell(row, column).width()).chain([headings[column].width()]).max().unwrap_or(0)
    };
    let mut widths: Vec<usize> =
        (0..headings.len()).map(|column| widest(column).min(fit.unwrap_or(usize::MAX))).collect();
    while fit.is_some_and(|fit| widths.iter().map(|width| width + GAP.len()).sum::<usize>() > fit + GAP.len())
        && let Some(widest) = widths.iter_mut().max().filter(|width| **width > WIDTH_MIN)
    {
        *widest -= 1;
    }
    let is_number = |text: String| {
        text.is_empty() || text.trim_end_matches([' ', 'K', 'M', 'G', 'T', 'i', 'B']).parse::<f64>().is_ok()
    };
    let numeric: Vec<bool> =
        (0..headings.len()).map(|column| rows.iter().all(|row| is_number(cell(row, column)))).collect();
    let headings: Vec<String> = headings.iter().map(|heading| (*heading).to_owned()).collect();
    for row in [&headings].into_iter().chain(rows) {
        let mut line = String::new();
        for (column, (width, numeric)) in widths.iter().zip(&numeric).enumerate() {
            let whole = cell(row, column);
            let text = cut(&whole, *width);
            let padding = " ".repeat(width.saturating_sub(text.width()));
            line.extend(if *numeric { [&*padding, &*text, GAP] } else { [&*text, &*padding, GAP] });
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
