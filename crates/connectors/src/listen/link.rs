//! Reading a connection into a buffer that grows only as bytes arrive.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_model::BATCH_BYTES;
use millrace_model::options::Size;
use millrace_net::{Stream, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::hub::FREE_BYTES;
use super::{Hub, Manner, Reservation, Sender};
use crate::bad_input;

/// A quiet connection gives back its large buffer after this long.
const QUIET: Duration = Duration::from_secs(1);
/// How long a large message may keep us waiting in all while memory is short, and how long a reply may.
const STALL: Duration = Duration::from_secs(30);
/// After a stop, what a sender has already sent is still read: until a pause this long, for a second at most.
const DRAIN_PAUSE: Duration = Duration::from_millis(50);

pub struct Link {
    pub stream: Stream,
    hub: Arc<Hub>,
    buffer: Vec<u8>,
    /// How much of the buffer has been dealt with.
    start: usize,
    reservation: Reservation,
    /// How long the sender has kept us waiting for the rest of the message in hand.
    waited: Duration,
    drained_by: Option<Instant>,
}

impl Link {
    pub fn new(stream: Stream, hub: &Arc<Hub>) -> Self {
        let (buffer, reservation) = (Vec::new(), hub.reservation());
        Self { stream, hub: hub.clone(), buffer, start: 0, reservation, waited: Duration::ZERO, drained_by: None }
    }

    pub fn limit(&self) -> usize {
        self.hub.limits.message
    }

    pub fn data(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn consume(&mut self, len: usize) {
        self.start += len;
        if len > 0 {
            self.waited = Duration::ZERO;
        }
    }

    async fn make_room(&mut self) -> io::Result<()> {
        let (was_full, capacity) = (self.buffer.len() == self.buffer.capacity(), self.buffer.capacity());
        let consumed = self.buffer.drain(..std::mem::take(&mut self.start)).len();
        let doubled = (capacity * 2).clamp(FREE_BYTES / 4, self.limit() + FREE_BYTES);
        let wanted = if self.buffer.len() == capacity {
            self.check(capacity + 1 - FREE_BYTES.min(capacity))?;
            doubled
        } else if consumed > 0 && (capacity > 4 * BATCH_BYTES || self.reservation.is_contended()) {
            // Others get their turn between two messages.
            self.shrink();
            self.buffer.capacity()
        } else if was_full && capacity < BATCH_BYTES && self.reservation.try_grow_to(doubled) {
            doubled
        } else {
            return Ok(());
        };
        self.reservation.grow_to(wanted).await;
        self.buffer.reserve_exact(wanted - self.buffer.len());
        Ok(())
    }

    fn shrink(&mut self) {
        self.buffer.shrink_to(FREE_BYTES.max(self.buffer.len() + 1));
        self.reservation.release();
    }

    /// Reads more. `false` at the end of the input, and once the source has stopped.
    pub async fn more(&mut self) -> io::Result<bool> {
        self.make_room().await?;
        while !self.hub.is_stopped() {
            if self.waited > STALL && self.buffer.len() >= FREE_BYTES && self.reservation.is_contended() {
                return Err(bad_input("its large message was too slow, while others needed the memory"));
            }
            let (patience, started) =
                (if self.buffer.capacity() > FREE_BYTES { QUIET } else { Duration::MAX }, Instant::now());
            let was_empty = self.buffer.is_empty();
            let read = self.hub.until_stopped(timeout(patience, self.stream.read_buf(&mut self.buffer))).await;
            self.waited = if was_empty { Duration::ZERO } else { self.waited + started.elapsed() };
            match read {
                Some(Ok(read)) => return has_more(read),
                Some(Err(_)) if self.buffer.len() < FREE_BYTES => self.shrink(),
                Some(Err(_)) | None => {}
            }
        }
        let deadline = *self.drained_by.get_or_insert_with(|| Instant::now() + Duration::from_secs(1));
        if self.hub.limits.manner != Manner::Silent || Instant::now() > deadline {
            return Ok(false);
        }
        timeout(DRAIN_PAUSE, self.stream.read_buf(&mut self.buffer)).await.map_or(Ok(false), has_more)
    }

    /// `more` for a protocol of lines. If we end the connection in mid-line, that piece goes to `_dead`.
    pub async fn more_lines(&mut self, sender: &mut Sender) -> io::Result<bool> {
        let more = self.more().await;
        if let Some(error) =
            more.as_ref().err().filter(|error| error.kind() == io::ErrorKind::InvalidData && !self.data().is_empty())
        {
            sender.draft.reject(self.data(), true, format!("the connection was closed in mid-line: {error}"));
            self.consume(self.data().len());
        }
        more
    }

    /// Refuses a length that a sender has announced, if that is past the limit.
    pub fn check(&self, len: usize) -> io::Result<()> {
        if len <= self.limit() {
            return Ok(());
        }
        let limit = Size(self.limit() as u64);
        Err(bad_input(match self.data().first_chunk() {
            Some(b"GET " | b"POST" | b"HEAD" | b"PUT " | b"OPTI") => {
                "it speaks HTTP, and this port does not".to_owned()
            }
            Some([0x16, 3, ..]) => "it speaks TLS, and this listener has no `tls`".to_owned(),
            _ => format!("it announced or sent a message of {len} bytes, and `max_message_size` is {limit}"),
        }))
    }

    /// Reads until `len` bytes are there. `false` if the input ends between two messages.
    pub async fn need(&mut self, len: usize) -> io::Result<bool> {
        self.check(len)?;
        while self.data().len() < len {
            if !self.more().await? {
                let is_clean = self.data().is_empty() || self.hub.is_stopped();
                return if is_clean { Ok(false) } else { Err(bad_input("it ended in the middle of a message")) };
            }
        }
        Ok(true)
    }

    /// The big-endian number at a position, once it is there.
    pub async fn number(&mut self, at: usize) -> io::Result<Option<usize>> {
        let is_there = self.need(at + 4).await?;
        Ok(self
            .data()
            .get(at..)
            .and_then(<[u8]>::first_chunk)
            .filter(|_| is_there)
            .map(|bytes| u32::from_be_bytes(*bytes) as usize))
    }

    pub async fn reply(&mut self, bytes: &[u8]) -> io::Result<()> {
        within(STALL, "room for a reply", async { self.stream.write_all(bytes).await.and(self.stream.flush().await) })
            .await
    }
}

/// Few senders end TLS properly, and each protocol finds for itself whether its last message is whole.
fn has_more(read: io::Result<usize>) -> io::Result<bool> {
    match read {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        read => read.map(|len| len > 0),
    }
}
