//! Reading a stream once, from its start to its end, with no state.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use millrace_model::{BATCH_BYTES, EventBatch, Millis, Shared};
use millrace_runtime::{Labels, Stamper};

use crate::lines::{Carry, Decoder, Gathered, Lines};

pub(crate) const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// Inflates the input if it is gzip.
pub(crate) fn inflating<'a>(input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut input = BufReader::new(input);
    Ok(if input.fill_buf()?.starts_with(GZIP_MAGIC) { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) })
}

pub struct Piece {
    pub events: EventBatch,
    /// How many lines were left out because they are too long.
    pub overlong: usize,
}

pub struct Stream<'a> {
    input: Box<dyn Read + 'a>,
    lines: &'a Lines,
    shared: Arc<Shared>,
    stamper: Stamper,
    carry: Carry,
    gathered: Gathered,
    buffer: Vec<u8>,
    filled: usize,
    ended: bool,
}

impl<'a> Stream<'a> {
    pub fn new(
        input: impl Read + 'a,
        lines: &'a Lines,
        labels: &Labels,
        file: Option<&std::path::Path>,
        now: Millis,
    ) -> io::Result<Self> {
        let shared = Arc::new(file.map_or_else(|| labels.shared.clone(), |file| lines.shared_for(file, None, labels)));
        let (carry, gathered, buffer) = Default::default();
        Ok(Self {
            input: inflating(input)?,
            lines,
            shared,
            stamper: labels.stamper(now),
            carry,
            gathered,
            buffer,
            filled: 0,
            ended: false,
        })
    }

    /// The events of the next read, which may be none; `None` after the end.
    pub fn read(&mut self) -> io::Result<Option<Piece>> {
        if self.ended {
            return Ok(None);
        }
        self.buffer.resize(self.buffer.len().max(self.filled + BATCH_BYTES), 0);
        let read = match self.input.read(&mut self.buffer[self.filled..self.filled + BATCH_BYTES]) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return self.read(),
            read => read?,
        };
        (self.filled, self.ended) = (self.filled + read, read == 0);
        let mut decoder =
            Decoder { lines: self.lines, carry: &mut self.carry, stamper: &mut self.stamper, out: &mut self.gathered };
        let consumed = decoder.feed(&self.buffer[..self.filled], self.ended);
        if self.ended {
            decoder.flush(true);
        }
        self.buffer.copy_within(consumed..self.filled, 0);
        self.filled -= consumed;
        let overlong = self.gathered.overlong.drain(..).filter(|(_, first)| *first).count();
        Ok(Some(Piece { events: self.gathered.events.finish(self.shared.clone()), overlong }))
    }
}
