//! What the connections of one source share.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_model::options::Invalid;
use millrace_runtime::stage::{Context, Failure, Source};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Manner;
use super::inbox::{Inbox, Unloader};
use crate::bad_input;

/// What a connection may hold without asking, so that large requests cannot keep small ones out.
pub const FREE_BYTES: usize = 16 << 10;
/// What all connections together may hold beyond that, while their messages arrive.
const MEMORY: usize = 128 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub message: usize,
    pub manner: Manner,
}

impl Limits {
    pub fn new(message: usize, manner: Manner) -> Result<Self, Invalid> {
        match (1 << 10..=64 << 20).contains(&message) {
            true => Ok(Self { message, manner }),
            false => Err(Invalid::new("the limit must be from `1KiB` to `64MiB`")),
        }
    }
}

pub struct Hub {
    pub context: Context,
    pub limits: Limits,
    pub(super) inbox: Inbox,
    pub(super) stop: CancellationToken,
    pub(super) tasks: TaskTracker,
    memory: Arc<Memory>,
    complained: Mutex<Option<Instant>>,
}

impl Hub {
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(work);
    }

    pub async fn stopped(&self) {
        self.stop.cancelled().await
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// `None` if the source stops before there is a result.
    pub async fn until_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.stop.run_until_cancelled(work).await
    }

    /// Counts something that a sender did wrong, and reports it if nothing else was reported in the last second.
    pub fn complain(&self, counted_as: &str, message: &str) {
        self.inbox.note(counted_as);
        self.context.monitor.count("complaints", 1);
        let mut complained = self.complained.lock();
        if complained.is_none_or(|last| last.elapsed() >= Duration::from_secs(1)) {
            *complained = Some(Instant::now());
            self.context.monitor.notice(counted_as, &message.replace(char::is_control, " "));
        }
    }

    pub fn reservation(&self) -> Reservation {
        Reservation { memory: self.memory.clone(), held: None, overdraft: None }
    }
}

struct Memory {
    bytes: Arc<Semaphore>,
    /// When all is taken, one connection at a time may go on regardless. Otherwise they could all wait for each other.
    overdraft: Arc<Semaphore>,
}

/// One connection's share of its source's memory.
pub struct Reservation {
    memory: Arc<Memory>,
    held: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Reservation {
    /// Takes only what is free.
    pub fn try_grow_to(&mut self, total: usize) -> bool {
        let lacks = total.saturating_sub(FREE_BYTES + self.held.as_ref().map_or(0, |held| held.num_permits()));
        let Ok(mut more) = self.memory.bytes.clone().try_acquire_many_owned(lacks.min(MEMORY) as u32) else {
            return false;
        };
        self.held.take().into_iter().for_each(|held| more.merge(held));
        self.held = Some(more);
        true
    }

    pub fn try_overdraw_to(&mut self, total: usize) -> bool {
        if self.overdraft.is_none() && !self.try_grow_to(total) {
            self.overdraft = self.memory.overdraft.clone().try_acquire_owned().ok();
            return self.overdraft.is_some();
        }
        true
    }

    /// Those that wait do not queue, since the first in line may want far more than the rest.
    pub async fn grow_to(&mut self, total: usize) {
        while !self.try_overdraw_to(total) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Whether others may be waiting for what this one holds.
    pub fn is_contended(&self) -> bool {
        self.memory.overdraft.available_permits() == 0
    }

    /// Inflates no more than the limit, and than there is memory for beside the `held` bytes.
    pub async fn inflate(&mut self, mut decoder: impl Read, limit: usize, held: usize) -> io::Result<Vec<u8>> {
        let mut inflated = Vec::new();
        loop {
            let step = inflated.len().clamp(8 << 10, 1 << 20);
            self.grow_to(held + inflated.len() + step).await;
            let read = decoder.by_ref().take(step as u64).read_to_end(&mut inflated);
            let read = read.map_err(|error| bad_input(format!("its compressed data is damaged: {error}")))?;
            if inflated.len() > limit {
                return Err(io::Error::new(
                    io::ErrorKind::FileTooLarge,
                    "its data inflates to more than `max_message_size`",
                ));
            }
            if read < step {
                return Ok(inflated);
            }
            tokio::task::yield_now().await;
        }
    }

    pub fn release(&mut self) {
        (self.held, self.overdraft) = (None, None);
    }
}

/// A plan's hold on its [`Hub`], from its first task until it is stopped.
pub struct Feed {
    limits: Limits,
    hub: Mutex<Option<Arc<Hub>>>,
}

impl Feed {
    pub fn new(limits: Limits) -> Self {
        Self { limits, hub: Mutex::default() }
    }

    /// `launch` spawns what fills the hub, if that is not running yet. The source ends when all of that has.
    pub fn open(
        &self,
        context: Context,
        launch: impl FnOnce(&Arc<Hub>) -> io::Result<()>,
    ) -> Result<Box<dyn Source>, Failure> {
        let mut slot = self.hub.lock();
        if let Some(hub) = &*slot {
            return Ok(Box::new(Unloader::new(hub.clone())));
        }
        let runtime = millrace_net::runtime()?;
        let (inbox, memory) = (
            Inbox::new(context.waker.clone()),
            Arc::new(Memory { bytes: Semaphore::new(MEMORY).into(), overdraft: Semaphore::new(1).into() }),
        );
        let (stop, tasks, complained) = Default::default();
        let hub = Arc::new(Hub { context, limits: self.limits, inbox, stop, tasks, memory, complained });
        let _entered = runtime.enter();
        launch(&hub).inspect_err(|_| hub.stop.cancel())?;
        hub.tasks.close();
        let (tasks, waker) = (hub.tasks.clone(), hub.context.waker.clone());
        runtime.spawn(async move {
            tasks.wait().await;
            waker.wake();
        });
        Ok(Box::new(Unloader::new(slot.insert(hub).clone())))
    }

    /// Gives the connections a moment to send their last acknowledgements.
    pub fn stop(&self) {
        let (Some(hub), Ok(runtime)) = (self.hub.lock().take(), millrace_net::runtime()) else { return };
        hub.stop.cancel();
        if let lost @ 1.. = hub.inbox.close() {
            tracing::error!(
                stage = hub.context.stage,
                lost,
                "events that had arrived could not be stored before the stop"
            );
        }
        runtime.block_on(async { tokio::time::timeout(Duration::from_secs(1), hub.tasks.wait()).await.ok() });
    }
}
