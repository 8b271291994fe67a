//! Replays, which rebuild a table or a flow beside the live one, and backfills, which send a sink its past again.

mod book;
mod job;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_runtime::stage::Failure;
use parking_lot::Mutex;

pub use self::book::{Difference, Replay, Replays, State};
use self::job::Job;
use crate::history::{History, refused};

const RUNNING_MAX: usize = 2;
/// Of those that no row depends on any more.
const ENDED_MAX: usize = 100;
const KEPT_MAX: usize = 10_000;

/// Runs the replays of a data folder that this process holds.
pub struct Replayer {
    folder: PathBuf,
    book: Mutex<Replays>,
}

impl Replayer {
    pub fn open(folder: &Path) -> Result<Arc<Self>, Failure> {
        let mut book = Replays::load(folder)?;
        for own in book.all.iter_mut().filter(|own| own.state == State::Running) {
            (own.state, own.failure) =
                (State::Failed, Some("the process ended before it was done; start it again".to_owned()));
        }
        Ok(Arc::new(Self { folder: folder.to_owned(), book: Mutex::new(book) }))
    }

    /// Newest first.
    pub fn list(&self) -> Vec<Replay> {
        self.book.lock().all.iter().rev().cloned().collect()
    }

    /// Nothing changes unless it is stored.
    fn change<T>(&self, change: impl FnOnce(&mut Vec<Replay>) -> Result<T, Failure>) -> Result<T, Failure> {
        let mut book = self.book.lock();
        let mut new = Replays { all: book.all.clone() };
        let result = change(&mut new.all)?;
        new.save(&self.folder)?;
        *book = new;
        Ok(result)
    }

    /// `asked` has the table or the sink, the times and the author. `rate` is in events or rows a second.
    pub fn start(self: &Arc<Self>, history: History, asked: Replay, rate: u64) -> Result<Replay, Failure> {
        let started = history.admin.now();
        let (mut job, work) = Job::plan(history, Replay { started, ..asked }, rate)?;
        self.change(|all| {
            if all.iter().filter(|own| own.state == State::Running).count() >= RUNNING_MAX || all.len() >= KEPT_MAX {
                return Err(refused(format!("at most {RUNNING_MAX} replays run at once, and {KEPT_MAX} are kept")));
            }
            job.replay.id = all.last().map_or(1, |own| own.id + 1);
            let has_ended = |own: &Replay| matches!(own.state, State::Sent | State::Failed | State::Discarded);
            let mut surplus = all.iter().filter(|own| has_ended(own)).count().saturating_sub(ENDED_MAX);
            all.retain(|own| !has_ended(own) || surplus.checked_sub(1).map(|left| surplus = left).is_none());
            all.push(job.replay.clone());
            Ok(())
        })?;
        let (this, shown) = (self.clone(), job.replay.clone());
        let update = |all: &mut Vec<Replay>, new: &Replay| {
            all.iter_mut()
                .find(|own| own.id == new.id && own.state == State::Running)
                .map(|own| own.clone_from(new))
                .is_some()
        };
        std::thread::Builder::new().name("replay".to_owned()).spawn(move || {
            let run = std::panic::AssertUnwindSafe(|| job.run(work, &mut |new| update(&mut this.book.lock().all, new)));
            let done =
                std::panic::catch_unwind(run).unwrap_or_else(|_| Err("it panicked, which is a bug in Millrace".into()));
            let state = if job.replay.table.is_some() { State::Ready } else { State::Sent };
            let failed =
                |why: Failure| Replay { state: State::Failed, failure: Some(why.to_string()), ..job.replay.clone() };
            let last = done.map_or_else(failed, |()| Replay { state, ..job.replay.clone() });
            if let Err(why) = this.change(|all| Ok(update(all, &last))) {
                update(&mut this.book.lock().all, &failed(why));
            }
        })?;
        Ok(shown)
    }

    fn set(
        &self,
        id: u64,
        state: State,
        refusal: impl FnOnce(&mut Replay, &[Replay]) -> Option<&'static str>,
    ) -> Result<Replay, Failure> {
        self.change(|all| {
            let at =
                all.iter().position(|own| own.id == id).ok_or_else(|| refused(format!("there is no replay {id}")))?;
            let (earlier, later) = all.split_at_mut(at + 1);
            refusal(&mut earlier[at], later).map_or(Ok(()), |why| Err(refused(format!("replay {id} {why}"))))?;
            all[at].state = state;
            Ok(all[at].clone())
        })
    }

    /// Makes a replay's rows the table's. `history` tells whether the topic still has them.
    pub fn switch(&self, id: u64, force: bool, history: &History) -> Result<Replay, Failure> {
        self.set(id, State::Switched, |own, later| {
            let topic = own.table.as_ref().and_then(|table| history.subject(table).ok());
            let is_archived =
                topic.as_ref().is_some_and(|own| history.archived_since(own).is_ok_and(|since| since.is_some()));
            own.switched_at = topic.iter().flat_map(|own| &own.topic.partitions).map(|own| own.end).collect();
            let is_kept = |topic: &millrace_topics::TopicReport| {
                topic.partitions.iter().zip(&own.began_at).all(|(partition, first)| partition.start <= *first)
            };
            match () {
                () if own.state != State::Ready => Some("is not ready to be switched to"),
                () if own.difference.orphans > 0 && !force => {
                    Some("would take away rows whose input seems to be gone; narrow its times, or force the switch")
                }
                () if later.iter().any(|new| new.table == own.table && new.state == State::Switched) => {
                    Some("is older than one that has been switched to")
                }
                () if topic.is_none_or(|own| !is_archived && !is_kept(&own.topic)) => {
                    Some("has rows that have left their topic; start it again")
                }
                () => None,
            }
        })
    }

    /// Stops it, or gives up its rows.
    pub fn discard(&self, id: u64) -> Result<Replay, Failure> {
        self.set(id, State::Discarded, |own, _| {
            matches!(own.state, State::Switched | State::Sent)
                .then_some("has taken effect, which only another replay can change")
        })
    }
}
