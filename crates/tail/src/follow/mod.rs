//! The `tail` source. Exactly once.
//!
//! Each file has a record: where it is, how far it has been read, and a fingerprint of the bytes before that point.
//! Records are committed with the events. Three rules make rotation safe:
//!
//! - **An inode finds a file, and only its contents prove it.** Every read overlaps the bytes before the offset, so a
//!   file that was emptied, or an inode that was reused, is noticed even if it has grown past the old offset.
//! - **A record outlives its file.** Before a new file is read from its start, it is compared with the records whose
//!   files are gone. A copy or a gzip of one takes over its offset.
//! - **Rotations of one log are read oldest first**, and other logs take turns with them.

mod discover;
mod files;
mod glob;
mod identify;
mod names;
mod positions;
mod read;
mod watch;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_model::Millis;
use millrace_model::options::{Invalid, List, Size, Span, Start, resolve_path};
use millrace_runtime::stage::{Context, Failure, Poll, Source, SourcePlan, State, Stop};
use millrace_runtime::{Intake, Monitor, SourceType};
use schemars::JsonSchema;
use serde::Deserialize;

use self::files::{Files, Id};
use self::glob::{Globs, Group};
use self::positions::Positions;
use self::watch::Watcher;
use crate::lines::{Gathered, LineOptions, Lines};

/// A trickle of lines is gathered for this long, since each commit costs a sync.
const TICK: Duration = Duration::from_millis(100);
/// Present once the source has looked at its files for the first time.
const STARTED: &[u8] = b"started";

#[derive(Debug, Deserialize, JsonSchema)]
pub struct TailOptions {
    /// Globs of the files to follow, with `*`, `?`, `[a-z]`, `{a,b}` and `**`. `%Y`, `%m`, `%d` and `%H` match the
    /// digits of a date. Gzip files are read too.
    #[serde(default)]
    paths: List<String>,
    /// More files to follow, named as Flume's taildir source names them.
    #[serde(default)]
    groups: List<Group>,
    /// Globs of files to leave out. One without a `/` is matched against the file's name.
    #[serde(default)]
    exclude: List<String>,
    /// Where it begins in the files that exist when the source first runs. Later files are read whole.
    /// Default: `earliest`.
    #[serde(default)]
    start: Start,
    /// Skips what a newly found file holds if it was last changed longer ago than this. Default: no limit.
    ignore_older: Option<Span>,
    /// How long a last line without a line end waits for the rest. It waits 60 times as long if the writer is
    /// clearly in mid-record: the file ends on a 4 KiB block, or with a container's partial piece. Default: `5s`.
    partial_line_timeout: Option<Span>,
    /// How many files are held open. Any number may be followed. Default: 512, or a quarter of the process's limit.
    max_open_files: Option<u32>,
    /// When to give up on deleted files that have not been read to their end. What is unread is counted.
    /// Default: never.
    #[serde(default)]
    release_deleted: ReleaseDeleted,
    /// How long the position of a file that has vanished is kept, in case it or a copy appears. Default: `1d`.
    forget_after: Option<Span>,
    /// The header that holds a file's path. Default: `file`.
    file_header: Option<String>,
    /// A header to hold the offset at which each line starts.
    offset_header: Option<String>,
    /// Flume's taildir position file. The source goes on from where Java Flume has come, and keeps it current.
    position_file: Option<PathBuf>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ReleaseDeleted {
    /// This long after a file was deleted.
    after: Option<Span>,
    /// When deleted files hold more disk than this, oldest first.
    over: Option<Size>,
}

struct Settings {
    options: TailOptions,
    globs: Globs,
    lines: Lines,
}

pub struct Tail(Arc<Settings>);

impl SourceType for Tail {
    const NAME: &str = "tail";
    const ABOUT: &str = "Follows files through rotation, exactly once.";
    type Options = (TailOptions, LineOptions);

    fn plan((mut options, lines): Self::Options, base: &Path) -> Result<Arc<dyn SourcePlan>, Invalid> {
        if options.max_open_files == Some(0) {
            return Err(Invalid::new("at least one file must be open").within("max_open_files"));
        }
        let (globs, lines) = (Globs::new(&options.paths, &options.groups, &options.exclude, base)?, Lines::new(lines)?);
        if options.offset_header.is_some() && !lines.has_event_per_line() {
            return Err(Invalid::new("an offset is a line's, so it does not go with `multiline` or `format`")
                .within("offset_header"));
        }
        options.position_file = options.position_file.map(|path| resolve_path(base, &path));
        Ok(Arc::new(Self(Arc::new(Settings { options, globs, lines }))))
    }
}

impl SourcePlan for Tail {
    fn open(&self, context: Context, state: State) -> Result<Box<dyn Source>, Failure> {
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        let max_open = self
            .0
            .options
            .max_open_files
            .map_or(512.min(descriptors / 4), |wanted| u64::from(wanted).min(descriptors * 3 / 4));
        let (is_first_run, warn) = (!state.contains_key(STARTED), |why: &str| context.monitor.notice("inherited", why));
        let positions = self.0.options.position_file.as_ref().map(|path| Positions::open(path, is_first_run, warn));
        let (positions, mut files) = (positions.transpose()?, Files::restore(state, max_open as usize)?);
        positions.iter().for_each(|positions| positions.catch_up(&mut files));
        Ok(Box::new(Follower {
            settings: self.0.clone(),
            is_first_run,
            positions,
            is_committed: false,
            files,
            watcher: Watcher::new(!context.once),
            now: context.clock.now(),
            context,
            last_scan: None,
            scans: 0,
            scan_wanted: false,
            next_tick: Instant::now(),
            resting: BTreeSet::new(),
            queue: VecDeque::new(),
            deleted: BTreeMap::new(),
            unmarked: Vec::new(),
            gathered: Gathered::default(),
            buffer: Vec::new(),
        }))
    }

    fn reads(&self, path: &Path) -> bool {
        self.0.globs.matches(path)
    }
}

struct Follower {
    settings: Arc<Settings>,
    context: Context,
    files: Files,
    watcher: Watcher,
    now: Millis,
    is_first_run: bool,
    positions: Option<Positions>,
    /// The records are no further on than what is stored.
    is_committed: bool,
    /// When the last scan ended, and how long it took.
    last_scan: Option<(Instant, Duration)>,
    scans: u64,
    scan_wanted: bool,
    next_tick: Instant,
    /// Files that take turns now.
    queue: VecDeque<Id>,
    /// Files to look at again at the next tick: they were written lately, or something in them waits for a time.
    resting: BTreeSet<Id>,
    /// Open files whose names are gone, and since when.
    deleted: BTreeMap<Id, Millis>,
    /// Files that may have been rotated before any of them was read, as they last looked. With no fingerprint to go
    /// by, the next scan looks for their rotations by name and time.
    unmarked: Vec<files::Record>,
    gathered: Gathered,
    buffer: Vec<u8>,
}

impl Follower {
    fn enqueue(&mut self, id: Id) {
        if self.files.get_mut(id).is_some_and(|file| !std::mem::replace(&mut file.queued, true)) {
            self.queue.push_back(id);
        }
    }

    fn write_positions(&mut self, at_once: bool) {
        if let Some(positions) = self.positions.as_mut().filter(|_| self.is_committed)
            && let Err(error) = positions.write(&self.files, at_once)
        {
            self.context.monitor.notice("positions", &error.to_string());
        }
    }

    /// Learns what has changed since the last tick.
    fn tick(&mut self) {
        self.now = self.context.clock.now();
        if Instant::now() < self.next_tick {
            return;
        }
        self.next_tick = Instant::now() + TICK * 9 / 10;
        self.discover();
        self.release_deleted();
        std::mem::take(&mut self.resting).into_iter().for_each(|id| self.enqueue(id));
        self.context.monitor.gauge(Monitor::UNREAD_BYTES, self.files.unread());
    }
}

impl Source for Follower {
    fn poll(&mut self, intake: &mut Intake<'_>) -> Result<Poll, Failure> {
        self.is_committed = false;
        self.tick();
        // Many small files fill no transaction, but their progress should be committed all the same.
        let mut turns = 0..4096;
        while intake.has_room() && turns.next().is_some() {
            let Some(id) = self.files.next_in_line().or_else(|| self.queue.pop_front()) else { break };
            self.take_turn(id, intake)?;
        }
        let idle = self.queue.is_empty() && !self.files.has_next_in_line();
        let finished = self.context.once && idle && self.resting.is_empty() && !self.scan_wanted;
        self.settle_gone(finished, intake)?;
        intake.ledger().add(&std::mem::take(&mut self.gathered.notes));
        self.files.save(intake.txn)?;
        if std::mem::take(&mut self.is_first_run) {
            intake.txn.put(STARTED, Vec::new());
        }
        if idle && intake.txn.is_empty() {
            self.buffer = Vec::new();
        }
        Ok(match (finished, idle) {
            (true, _) => Poll::Finished,
            (_, true) => Poll::Idle(TICK),
            _ => Poll::More,
        })
    }

    fn committed(&mut self) {
        self.is_committed = true;
        self.write_positions(self.context.once);
    }

    fn finish(&mut self, _: Stop) -> bool {
        self.write_positions(true);
        false
    }

    /// Keeps opening new files, so that their deletion costs nothing, and keeps to the limits on deleted ones.
    fn keeps_waiting(&mut self) -> bool {
        self.tick();
        true
    }
}
