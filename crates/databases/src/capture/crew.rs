//! The threads of a capture. Each ends once the task has let go of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use millrace_runtime::stage::{Failure, Waker};

use super::database::Chunk;
use super::gather::{Delivery, Position};
use super::{Chunks, Database, Gatherer, Key, Outlook, Point, Range, Session, Survey};
use crate::changes::{Name, Selection};

const DELIVERIES_MAX: usize = 4;
/// Enough for a usual range, so that the database's transaction need not wait for the task.
const CHUNKS_MAX: usize = 16;
/// How long a follower gets to tell the database how far all is stored.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Follower {
    deliveries: Option<Receiver<Result<Delivery, Failure>>>,
    first: Option<Result<Delivery, Failure>>,
    is_over: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Follower {
    pub fn start(
        database: &Arc<dyn Database>,
        selection: &Arc<Selection>,
        from: Option<&Position>,
        waker: &Waker,
    ) -> Result<Self, Failure> {
        let ((sender, deliveries), is_over) = (sync_channel(DELIVERIES_MAX), Arc::<AtomicBool>::default());
        let mut out = Gatherer::new(selection.clone(), from, (sender, waker.clone()), is_over.clone());
        let (database, place) = (database.clone(), from.map(|position| position.place.clone()));
        let follow = move || database.follow(place, &mut out).unwrap_or_else(|failure| out.fail(failure));
        let thread = std::thread::Builder::new().name("log".to_owned()).spawn(follow)?;
        Ok(Self { deliveries: Some(deliveries), first: None, is_over, thread })
    }

    /// Waits a while for its first word.
    pub fn greet(&mut self, patience: Duration) -> Option<&Result<Delivery, Failure>> {
        self.first = self.deliveries.as_ref()?.recv_timeout(patience).ok();
        self.first.as_ref()
    }

    pub fn next(&mut self) -> Option<Result<Delivery, Failure>> {
        self.first.take().or_else(|| match self.deliveries.as_ref()?.try_recv() {
            Err(TryRecvError::Disconnected) => Some(Err("the thread that reads the log has ended".into())),
            next => next.ok(),
        })
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        self.deliveries = None;
        let started = Instant::now();
        while !self.thread.is_finished() && started.elapsed() < FAREWELL {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

pub enum Order {
    /// With or without a survey.
    Look(bool),
    /// If the range has no end, only so many of its rows.
    Read(Name, Range, u32),
}

#[expect(clippy::large_enum_variant, reason = "there is one for thousands of rows")]
pub enum Report {
    /// The range now ends at this key.
    Split(Key),
    Chunk(Chunk),
    /// Each of the others is the last about an order.
    Read(Point),
    Seen(Outlook, Option<Survey>),
    Failed(Failure),
}

/// A thread with a connection, which does one order at a time.
pub struct Worker {
    orders: SyncSender<Order>,
    reports: Receiver<Report>,
    next: Option<Report>,
}

fn carry_out(
    session: &mut dyn Session,
    order: Order,
    send: &dyn Fn(Report) -> Result<(), Failure>,
) -> Result<Report, Failure> {
    match order {
        Order::Look(with_survey) => {
            // The log's end is asked for last, so that all that the survey has seen lies before it.
            let survey = with_survey.then(|| session.survey()).transpose()?;
            Ok(Report::Seen(session.outlook()?, survey))
        }
        Order::Read(table, mut range, rows) => {
            if range.upto.is_none() && range.only.is_none() {
                range.upto = session.boundary(&table, range.after.as_ref(), rows)?;
                range.upto.clone().map_or(Ok(()), |key| send(Report::Split(key)))?;
            }
            let mut send = |chunk| send(Report::Chunk(chunk));
            let mut chunks = Chunks::new(&mut send);
            let high = session.read(&table, &range, &mut chunks)?;
            chunks.flush(range.upto).map(|()| Report::Read(high))
        }
    }
}

impl Worker {
    pub fn start(database: &Arc<dyn Database>, waker: &Waker) -> Result<Self, Failure> {
        let ((orders, taken), (sender, reports)) = (sync_channel(1), sync_channel(CHUNKS_MAX));
        let (database, waker) = (database.clone(), waker.clone());
        let work = move || {
            let send = |report| sender.send(report).map(|()| waker.wake()).or(Err("the task has ended".into()));
            let mut session = None;
            for order in taken {
                let done = session.take().map_or_else(|| database.connect(), Ok).and_then(|mut own| {
                    let report = carry_out(&mut *own, order, &send)?;
                    session = Some(own);
                    Ok(report)
                });
                send(done.unwrap_or_else(Report::Failed)).ok();
            }
        };
        std::thread::Builder::new().name("snapshot".to_owned()).spawn(work)?;
        Ok(Self { orders, reports, next: None })
    }

    pub fn order(&self, order: Order) -> Result<(), Failure> {
        self.orders.try_send(order).or(Err("a thread that reads the database has ended".into()))
    }

    /// Its next report, unless that has seen more of the log than the task, which is at `point`.
    pub fn take(&mut self, point: Point) -> Option<Report> {
        if self.next.is_none() {
            self.next = match self.reports.try_recv() {
                Err(TryRecvError::Disconnected) => {
                    Some(Report::Failed("the thread that reads the database has ended".into()))
                }
                next => next.ok(),
            };
        }
        self.next.take_if(|report| match report {
            Report::Chunk(Chunk { high, .. }) | Report::Read(high) => *high <= point,
            _ => true,
        })
    }
}
