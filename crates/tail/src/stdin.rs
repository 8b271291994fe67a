//! The `stdin` source. A pipe cannot be read again, so a crash loses what was read and not yet committed.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Once};
use std::time::Duration;

use millrace_model::options::Invalid;
use millrace_model::{BATCH_BYTES, Millis};
use millrace_runtime::stage::{Context, Failure, Poll, Source, SourcePlan, State, Stop, Waker};
use millrace_runtime::{Intake, SourceType};
use parking_lot::{Condvar, Mutex};

use crate::lines::{Carry, Decoder, Gathered, LineOptions, Lines};

/// The reader waits at this much, unless one line is longer.
const BUFFERED: usize = 4 << 20;

/// What has been read and not committed. It outlives any one task, so a reload or a failed commit loses nothing.
struct Inbox {
    bytes: Vec<u8>,
    limit: usize,
    carry: Option<Carry>,
    /// Set at the end of the input, to the error if it was one.
    ended: Option<Option<String>>,
    waker: Option<Waker>,
}

static INBOX: Mutex<Inbox> =
    Mutex::new(Inbox { bytes: Vec::new(), limit: BUFFERED, carry: None, ended: None, waker: None });
static ROOM: Condvar = Condvar::new();

fn read_all() -> std::io::Result<()> {
    let (mut input, mut chunk) = (crate::stream::inflating(std::io::stdin().lock())?, vec![0; BATCH_BYTES]);
    loop {
        let len = match input.read(&mut chunk) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
            read => read?,
        };
        let mut inbox = INBOX.lock();
        inbox.bytes.extend_from_slice(&chunk[..len]);
        while inbox.bytes.len() >= inbox.limit {
            inbox.waker.iter().for_each(Waker::wake);
            ROOM.wait(&mut inbox);
        }
    }
}

pub struct Stdin(Arc<Lines>);

impl SourceType for Stdin {
    const NAME: &str = "stdin";
    const ABOUT: &str = "Reads standard input to its end. A pipeline whose sources have all ended drains and exits.";
    type Options = (LineOptions,);

    fn plan((options,): Self::Options, _: &Path) -> Result<Arc<dyn SourcePlan>, Invalid> {
        Ok(Arc::new(Self(Arc::new(Lines::new(options)?))))
    }
}

impl SourcePlan for Stdin {
    fn open(&self, context: Context, _: State) -> Result<Box<dyn Source>, Failure> {
        static READER: Once = Once::new();
        let mut inbox = INBOX.lock();
        (inbox.waker, inbox.limit) = (Some(context.waker.clone()), BUFFERED.max(self.0.window_max()));
        let mut spawned = Ok(());
        READER.call_once(|| {
            let read = || {
                let error = read_all().err().map(|error| format!("cannot read standard input: {error}"));
                let mut inbox = INBOX.lock();
                inbox.ended = Some(error);
                inbox.waker.iter().for_each(Waker::wake);
            };
            spawned = std::thread::Builder::new().name("stdin".to_owned()).spawn(read).map(drop);
        });
        spawned?;
        let (carry, last_input) = (inbox.carry.clone().unwrap_or_default(), context.clock.now());
        Ok(Box::new(Reading {
            context,
            lines: self.0.clone(),
            carry,
            gathered: Gathered::default(),
            consumed: 0,
            last_input,
            finishing: false,
        }))
    }

    fn exclusive(&self) -> Vec<String> {
        vec!["standard input".to_owned()]
    }
}

struct Reading {
    context: Context,
    lines: Arc<Lines>,
    carry: Carry,
    gathered: Gathered,
    /// How much of the inbox the open transaction holds.
    consumed: usize,
    last_input: Millis,
    /// The process is stopping, so what has been read is all there will be.
    finishing: bool,
}

impl Source for Reading {
    fn poll(&mut self, intake: &mut Intake<'_>) -> Result<Poll, Failure> {
        let (inbox, now) = (INBOX.lock(), intake.now());
        let mut window = intake.batch_bytes();
        while intake.has_room() {
            let rest = &inbox.bytes[self.consumed..];
            let seen = &rest[..window.min(rest.len())];
            let seen = self.lines.limit(seen, intake.events_left(), &self.carry).unwrap_or(seen);
            let sees_all = seen.len() == rest.len();
            let ended = sees_all && (inbox.ended.is_some() || self.finishing);
            let mut decoder = Decoder {
                lines: &self.lines,
                carry: &mut self.carry,
                stamper: intake.stamper,
                out: &mut self.gathered,
            };
            let consumed = decoder.feed(seen, ended && !matches!(inbox.ended, Some(Some(_))));
            self.consumed += consumed;
            self.last_input = if consumed > 0 { now } else { self.last_input };
            if ended || (rest.is_empty() && now - self.last_input >= self.lines.group_timeout()) {
                decoder.flush(ended);
            }
            self.gathered.deliver(&self.lines, intake.shared().clone(), 0, intake)?;
            match &inbox.ended {
                Some(error) if sees_all => {
                    error.iter().for_each(|error| self.context.monitor.fault("read", error));
                    return Ok(Poll::Finished);
                }
                _ if ended => return Ok(Poll::Finished),
                _ if sees_all => return Ok(Poll::Idle(Duration::from_millis(100))),
                _ => window = if consumed == 0 { window * 2 } else { intake.batch_bytes() },
            }
        }
        Ok(Poll::More)
    }

    fn committed(&mut self) {
        let mut inbox = INBOX.lock();
        inbox.bytes.drain(..std::mem::take(&mut self.consumed));
        inbox.carry = Some(self.carry.clone());
        ROOM.notify_one();
    }

    fn finish(&mut self, why: Stop) -> bool {
        if why == Stop::Exit {
            (self.finishing, INBOX.lock().limit) = (true, 0);
        }
        self.finishing
    }
}
