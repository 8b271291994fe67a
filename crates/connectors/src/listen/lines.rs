//! Finding the lines in a stream that arrives in pieces.

use std::io;

use millrace_model::options::Size;

use super::{Draft, Link, Sender};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Line<'a> {
    Whole(&'a [u8]),
    /// A piece of a line that is past the limit, and whether it is the first.
    Overlong(&'a [u8], bool),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ends {
    /// LF, and a CR before it is not part of the line.
    Crlf,
    /// LF alone.
    Lf,
    /// LF, CR or CRLF.
    Any,
    /// As `Crlf`, or a NUL.
    CrlfOrNul,
}

pub struct Splitter {
    limit: usize,
    ends: Ends,
    /// How much of the unfinished line is known to have no end in it.
    searched: usize,
    overlong: bool,
    after_cr: bool,
}

impl Splitter {
    pub fn new(limit: usize, ends: Ends) -> Self {
        Self { limit, ends, searched: 0, overlong: false, after_cr: false }
    }

    pub fn is_between_lines(&self) -> bool {
        !self.overlong
    }

    /// Takes the next line off the front of `rest`. With `at_end`, one without a line end counts too.
    #[inline]
    pub fn next<'a>(&mut self, rest: &mut &'a [u8], at_end: bool) -> Option<Line<'a>> {
        if !rest.is_empty() && std::mem::take(&mut self.after_cr) {
            *rest = rest.strip_prefix(b"\n").unwrap_or(rest);
        }
        let unsearched = rest.get(self.searched..).unwrap_or_default();
        let found = match self.ends {
            Ends::Crlf | Ends::Lf => memchr::memchr(b'\n', unsearched),
            Ends::Any => memchr::memchr2(b'\n', b'\r', unsearched),
            Ends::CrlfOrNul => memchr::memchr2(b'\n', 0, unsearched),
        };
        let (line, is_ended) = match found.map(|at| at + self.searched) {
            Some(at) => {
                self.after_cr = rest[at] == b'\r';
                (&rest.split_off(..=at)?[..at], true)
            }
            // One byte more may be the CR of its end.
            None if !rest.is_empty() && (at_end || rest.len() > self.limit + 1) => (std::mem::take(rest), at_end),
            None => {
                self.searched = rest.len();
                return None;
            }
        };
        self.searched = 0;
        let line = line.strip_suffix(b"\r").filter(|_| is_ended && self.ends != Ends::Lf).unwrap_or(line);
        let continues = std::mem::replace(&mut self.overlong, !is_ended);
        Some(if continues || line.len() > self.limit { Line::Overlong(line, !continues) } else { Line::Whole(line) })
    }

    /// The line, unless it is too long and has gone to `_dead`.
    #[inline]
    pub fn admit<'a>(&self, line: Line<'a>, draft: &mut Draft) -> Option<&'a [u8]> {
        match line {
            Line::Whole(line) => return Some(line),
            Line::Overlong([], false) => {}
            Line::Overlong(piece, first) => {
                draft.reject(piece, first, format!("the line is longer than the limit of {}", Size(self.limit as u64)))
            }
        }
        None
    }

    /// Gives `each` every line of a connection whose sender gets no answers. A last line is kept even after an error.
    pub async fn read_all(
        mut self,
        link: &mut Link,
        sender: &mut Sender,
        mut each: impl FnMut(&[u8], &mut Draft),
    ) -> io::Result<()> {
        loop {
            let more = link.more_lines(sender).await;
            let (mut rest, at_end) = (link.data(), !matches!(more, Ok(true)));
            let draft = sender.begin(rest.len());
            while let Some(line) = self.next(&mut rest, at_end) {
                self.admit(line, draft).inspect(|line| each(line, draft));
            }
            link.consume(link.data().len() - rest.len());
            sender.send().await;
            if at_end {
                return more.map(drop);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines, with the pieces of each overlong one joined and marked.
    fn split(input: &[u8], ends: Ends, mut piece: impl FnMut() -> usize) -> Vec<(Vec<u8>, bool)> {
        let (mut splitter, mut lines) = (Splitter::new(6, ends), Vec::<(Vec<u8>, bool)>::new());
        let (mut start, mut end) = (0, 0);
        while end <= input.len() {
            end += piece();
            let mut rest = &input[start..end.min(input.len())];
            while let Some(line) = splitter.next(&mut rest, end > input.len()) {
                match line {
                    Line::Whole(line) => lines.push((line.to_vec(), false)),
                    Line::Overlong(piece, true) => lines.push((piece.to_vec(), true)),
                    Line::Overlong(piece, false) => lines.last_mut().unwrap().0.extend(piece),
                }
            }
            start = end.min(input.len()) - rest.len();
        }
        // A piece of an overlong line may end with the CR of the line's end.
        lines.iter_mut().filter(|(_, overlong)| *overlong).for_each(|(line, _)| line.retain(|byte| *byte != b'\r'));
        lines
    }

    #[test]
    fn lines_are_the_same_however_the_stream_is_cut() {
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..4000 {
            let input: Vec<u8> = (0..rng.usize(..40)).map(|_| *rng.choice(b"aaaaaaa\r\n\0").unwrap()).collect();
            let ends = rng.choice([Ends::Crlf, Ends::Lf, Ends::Any, Ends::CrlfOrNul]).unwrap();
            assert_eq!(split(&input, ends, || rng.usize(1..6)), split(&input, ends, || 100), "{input:?} {ends:?}");
        }
        let whole =
            |ends| split(b"a\r\nb\rc\0d", ends, || 1).into_iter().map(|(line, _)| line).collect::<Vec<_>>().join(&b'|');
        assert_eq!(
            [Ends::Crlf, Ends::Lf, Ends::Any, Ends::CrlfOrNul].map(whole),
            [&b"a|b\rc\0d"[..], b"a\r|b\rc\0d", b"a|b|c\0d", b"a|b\rc|d"]
        );
    }
}
