//! Finding the messages in a TCP stream. Each may follow its length, or end with a line feed or a NUL.

use std::io;

use millrace_model::options::Size;

use crate::bad_input;
use crate::listen::{Draft, Ends, Splitter};

pub struct Framer {
    limit: usize,
    splitter: Splitter,
    /// The last message followed its length.
    counts: bool,
}

pub fn without_line_end(mut message: &[u8]) -> &[u8] {
    for end in [b"\0", b"\n", b"\r"] {
        message = message.strip_suffix(end).unwrap_or(message);
    }
    message
}

impl Framer {
    pub fn new(limit: usize) -> Self {
        Self { limit, splitter: Splitter::new(limit, Ends::CrlfOrNul), counts: false }
    }

    /// Takes the messages off the front of `rest`.
    #[inline]
    pub fn split(
        &mut self,
        rest: &mut &[u8],
        at_end: bool,
        draft: &mut Draft,
        mut each: impl FnMut(&[u8], &mut Draft),
    ) -> io::Result<()> {
        while let Some(first) = rest.first() {
            if matches!(first, b'1'..=b'9') && self.splitter.is_between_lines() {
                let (digits, after) =
                    rest.split_at(rest.iter().take(32).take_while(|byte| byte.is_ascii_digit()).count());
                // A line may well start with a number, so a length must have a priority after it, or another before.
                match after {
                    [] | [b' '] | [b' ', b'<'] if !at_end => break,
                    [b' ', message @ ..] if self.counts || matches!(message, [b'<', b'0'..=b'9', ..]) => {
                        let Some(len) = self.announced(digits, message.len(), at_end)? else { break };
                        each(without_line_end(&message[..len]), draft);
                        (*rest, self.counts) = (&message[len..], true);
                        continue;
                    }
                    _ => {}
                }
            }
            let Some(line) = self.splitter.next(rest, at_end) else { break };
            if let Some(message) = self.splitter.admit(line, draft).filter(|message| !message.is_empty()) {
                self.counts = false;
                each(message, draft);
            }
        }
        Ok(())
    }

    /// The length of the message, once it has all come or no more will.
    fn announced(&self, digits: &[u8], there: usize, at_end: bool) -> io::Result<Option<usize>> {
        let digits = str::from_utf8(digits).unwrap_or_default();
        let absurd = || {
            bad_input(format!(
                "it announced a message of {digits} bytes, and `max_message_size` is {}",
                Size(self.limit as u64)
            ))
        };
        let len = digits.parse().ok().filter(|len| *len <= self.limit).ok_or_else(absurd)?;
        Ok((len <= there || at_end).then(|| there.min(len)))
    }
}
