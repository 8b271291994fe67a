//! A capture as a source: its position, and how far behind the database it is.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_model::Millis;
use millrace_runtime::capture::{CaptureStatus, Captured, SnapshotRequest};
use millrace_runtime::stage::{Context, Failure, Poll, Source, SourcePlan, State, Txn};
use millrace_runtime::{Alarm, AlarmKind, Intake};

use super::crew::{Follower, Order, Report, Worker};
use super::gather::Position;
use super::report::FAILURES_MAX;
use super::snapshots::Snapshots;
use super::tables::Tables;
use super::{CaptureOptions, Database, Lost, Outlook, Point, Survey};
use crate::changes::{Publisher, Selection};

const POSITION: &[u8] = b"position";
const GREETING: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const SURVEY_EVERY: Duration = Duration::from_secs(15);
/// A position that has moved with no rows is stored only so often, and a lost one is tried again so often.
const SELDOM: Duration = Duration::from_secs(3);
const REPORT_EVERY: Duration = Duration::from_millis(250);
const ANSWER_TIME: Duration = Duration::from_secs(90);
const ANSWERS_MAX: usize = 32;

/// Given the name of its stage, and its tables.
type Open = dyn Fn(&str, Arc<Selection>) -> Arc<dyn Database> + Send + Sync;

pub struct CapturePlan {
    /// The first part of its namespaces, and whether its log leaves out unchanged values.
    pub system: (&'static str, bool),
    pub selection: Arc<Selection>,
    pub options: CaptureOptions,
    pub open: Box<Open>,
}

/// The worker that asks where the log ends, and what the tables are.
struct Scout {
    worker: Worker,
    /// When its open order was given, and how many statements there had been.
    asked: Option<(Millis, u64)>,
    looked: Option<Instant>,
    surveyed: Option<(Instant, u64)>,
    /// A survey that waits for the log to reach that point.
    survey: Option<(Point, u64, Survey)>,
    /// The log's ends that the task has yet to reach, each with when it was asked for.
    ends: VecDeque<(Point, Millis)>,
    outlook: Outlook,
    /// What the last survey has reported on.
    subjects: Vec<String>,
}

struct Capture {
    context: Context,
    selection: Arc<Selection>,
    database: Arc<dyn Database>,
    /// `Err` with when the position was last found to be lost.
    follower: Result<Follower, Instant>,
    /// Why it is, until the log is read again.
    lost: Option<String>,
    position: Option<Position>,
    /// The position as it was last put into a transaction, and when.
    stored: (Option<Position>, Instant),
    /// `None` until the follower has spoken.
    point: Option<Point>,
    caught_up: Millis,
    /// In a run that should end, when it last had a snapshot to read.
    busy_at: Millis,
    scout: Scout,
    tables: Tables,
    snapshots: Snapshots,
    answered: VecDeque<(u64, Option<String>)>,
    reported: Option<Instant>,
}

impl SourcePlan for CapturePlan {
    fn captured(&self) -> Option<Captured> {
        Some(self.selection.captured())
    }

    fn open(&self, context: Context, state: State) -> Result<Box<dyn Source>, Failure> {
        let (selection, database) = (self.selection.clone(), (self.open)(&context.stage, self.selection.clone()));
        let position: Option<Position> = state.get(POSITION).map(|bytes| serde_json::from_slice(bytes)).transpose()?;
        let mut follower = Follower::start(&database, &selection, position.as_ref(), &context.waker)?;
        // A server that is down or set wrongly fails the task before it has counted as working.
        if let Some(Err(failure)) =
            follower.greet(GREETING).filter(|first| first.as_ref().is_err_and(|own| !own.is::<Lost>()))
        {
            return Err(failure.to_string().into());
        }
        let publisher = Publisher::new(&context, self.system, selection.clone(), &state)?;
        let (asked, looked, surveyed, survey, ends, outlook, subjects) = Default::default();
        Ok(Box::new(Capture {
            scout: Scout {
                worker: Worker::start(&database, &context.waker)?,
                asked,
                looked,
                surveyed,
                survey,
                ends,
                outlook,
                subjects,
            },
            tables: Tables::new(&context, publisher, selection.clone(), self.options.snapshot, &state)?,
            snapshots: Snapshots::new(self.options),
            follower: Ok(follower),
            lost: None,
            stored: (position.clone(), Instant::now()),
            position,
            point: None,
            caught_up: 0,
            busy_at: context.clock.now(),
            answered: VecDeque::new(),
            reported: None,
            context,
            selection,
            database,
        }))
    }
}

impl Capture {
    fn name(&self) -> &str {
        self.context.stage.trim_start_matches("source:")
    }

    fn settle_in(&mut self, intake: &mut Intake<'_>) -> Result<(), Failure> {
        if !self.tables.publisher.topic.is_empty() {
            return Ok(());
        }
        self.tables.publisher.topic = intake.topic();
        self.tables.prune(intake.txn)
    }

    fn follow_anew(&mut self) -> Result<(), Failure> {
        self.follower =
            Ok(Follower::start(&self.database, &self.selection, self.position.as_ref(), &self.context.waker)?);
        (self.point, self.scout.survey, self.scout.surveyed) = (None, None, None);
        self.scout.ends.clear();
        Ok(())
    }

    /// Leaves half of the room to the snapshots.
    fn follow(&mut self, intake: &mut Intake<'_>) -> Result<bool, Failure> {
        let reserve = intake.bytes_left() / 2;
        while intake.has_room() && intake.bytes_left() >= reserve {
            let next = match &mut self.follower {
                Ok(follower) => follower.next(),
                Err(since) if since.elapsed() > SELDOM => return self.follow_anew().map(|()| false),
                Err(_) => None,
            };
            match next {
                None => return Ok(false),
                Some(Ok(delivery)) => {
                    delivery.items.into_iter().try_for_each(|item| self.tables.take(item, intake.txn))?;
                    (self.position, self.point, self.lost) = (Some(delivery.position), Some(delivery.point), None);
                }
                Some(Err(failure)) if failure.is::<Lost>() => {
                    (self.lost, self.point, self.reported) = (Some(failure.to_string()), None, None);
                    self.follower = Err(Instant::now());
                }
                Some(Err(failure)) => return Err(failure),
            }
        }
        Ok(true)
    }

    fn scout(&mut self, point: Point, txn: &mut Txn) -> Result<(), Failure> {
        let (scout, monitor) = (&mut self.scout, &self.context.monitor);
        match scout.asked.and_then(|asked| Some((scout.worker.take(point)?, asked))) {
            Some((Report::Seen(Outlook { is_cut_off: true, .. }, _), _)) => {
                return Err("the database no longer has the connection that reads its log".into());
            }
            Some((Report::Seen(outlook, survey), (time, statements))) => {
                scout.ends.truncate(1000);
                scout.ends.push_back((outlook.end, time));
                scout.survey = survey.map(|survey| (outlook.end, statements, survey)).or(scout.survey.take());
                (scout.outlook, scout.asked) = (outlook, None);
                monitor.clear("database");
            }
            Some((Report::Failed(failure), _)) if self.context.once => return Err(failure),
            Some((Report::Failed(failure), _)) => {
                monitor.fault("database", &failure.to_string());
                (scout.asked, scout.surveyed) = (None, None);
            }
            None if scout.asked.and(scout.looked).is_some_and(|time| time.elapsed() > ANSWER_TIME) => {
                return Err(format!("the database has not answered for {ANSWER_TIME:?}").into());
            }
            _ => {}
        }
        if let Some((_, _, survey)) =
            scout.survey.take_if(|(end, ..)| *end <= point).filter(|(_, then, _)| *then == self.tables.statements)
        {
            self.tables.survey(&survey, txn)?;
            let subjects: Vec<_> =
                survey.faults.iter().chain(&survey.notices).map(|(subject, _)| subject.clone()).collect();
            scout.subjects.iter().filter(|old| !subjects.contains(old)).for_each(|old| monitor.clear(old));
            survey.faults.iter().for_each(|(subject, message)| monitor.fault(subject, message));
            survey.notices.iter().for_each(|(subject, message)| monitor.notice(subject, message));
            (scout.subjects, scout.surveyed) = (subjects, Some((Instant::now(), self.tables.statements)));
        }
        while let Some((_, time)) = scout.ends.pop_front_if(|(end, _)| *end <= point) {
            self.caught_up = time;
        }
        let every = if self.context.once { LOOK_EVERY / 10 } else { LOOK_EVERY };
        if scout.asked.is_none() && scout.looked.is_none_or(|time| time.elapsed() >= every) {
            let is_stale = scout
                .surveyed
                .is_none_or(|(time, then)| time.elapsed() > SURVEY_EVERY || then != self.tables.statements);
            scout.worker.order(Order::Look(is_stale && scout.survey.is_none()))?;
            (scout.asked, scout.looked) =
                (Some((self.context.clock.now(), self.tables.statements)), Some(Instant::now()));
        }
        Ok(())
    }

    fn report(&mut self) {
        let (name, monitor) = (self.name(), &self.context.monitor);
        let alarm = |kind, summary| Alarm { kind, subject: "its log".to_owned(), summary };
        let lost = self.lost.iter().map(|why| {
            alarm(
                AlarmKind::Stopped,
                format!("{why}; `millrace snapshot {name}` begins at the log's end, and loads the tables again"),
            )
        });
        let warning = self.scout.outlook.warning.iter().filter(|_| self.lost.is_none());
        let warning = warning.map(|why| alarm(AlarmKind::Retention, why.clone()));
        monitor.set_alarms(lost.chain(warning).chain(self.tables.alarms(name)).collect());
        self.scout
            .outlook
            .retained_bytes
            .into_iter()
            .for_each(|bytes| monitor.gauge("bytes that the database retains", bytes));
        monitor.set_capture(CaptureStatus {
            position: self.position.as_ref().map(|own| self.database.describe(&own.place)).unwrap_or_default(),
            caught_up: self.caught_up,
            retained_bytes: self.scout.outlook.retained_bytes,
            lost: self.lost.clone(),
            tables: self.tables.status(),
            answered: self.answered.iter().cloned().collect(),
        });
        self.reported = Some(Instant::now());
    }

    /// Whether it has read all the tables that it can, and the log up to an end from after that.
    fn is_done(&self) -> bool {
        self.lost.is_some() || self.caught_up > self.busy_at
    }
}

impl Source for Capture {
    fn request(&mut self, body: &[u8], intake: &mut Intake<'_>) -> Result<(), Failure> {
        self.settle_in(intake)?;
        let request: SnapshotRequest = serde_json::from_slice(body).unwrap_or_default();
        if request.source != self.name() {
            return Ok(());
        }
        self.follow(intake)?;
        let is_plain = request.to.is_none() && request.only_for.is_none() && !request.cancel;
        if let Some(why) =
            self.lost.take_if(|_| is_plain && (request.tables.is_empty() || !self.tables.meant(&request).is_empty()))
        {
            for name in self.tables.all.keys().cloned().collect::<Vec<_>>() {
                self.tables.stop(&name, &format!("changes were missed, since {why}"), intake.txn)?;
            }
            self.position = None;
            self.follow_anew()?;
        }
        let refusal = self.tables.request(&request, intake.txn)?.err();
        refusal
            .iter()
            .for_each(|why| tracing::warn!(stage = self.context.stage, "a request for a snapshot was refused: {why}"));
        self.answered.truncate(ANSWERS_MAX);
        self.answered.push_front((request.id, refusal));
        (self.busy_at, self.reported) = (intake.now(), None);
        Ok(())
    }

    fn poll(&mut self, intake: &mut Intake<'_>) -> Result<Poll, Failure> {
        self.settle_in(intake)?;
        let has_more = self.follow(intake)?;
        if let Some(point) = self.point {
            self.scout(point, intake.txn)?;
            self.snapshots.collect(point, &mut self.tables, intake)?;
            self.snapshots.assign(&mut self.tables, &self.database, &self.context.waker)?;
        }
        let mut jobs = self.tables.all.values().flat_map(|table| &table.jobs);
        let is_loading = jobs.any(|job| job.failing.as_ref().is_none_or(|(_, times, _)| *times < FAILURES_MAX));
        if is_loading || !self.tables.has_surveyed {
            self.busy_at = intake.now();
        }
        self.tables.save(intake.txn)?;
        // In a cluster a seat never ends. Its beat says when it is done.
        let ends = self.context.once && self.context.generation.is_none() && self.is_done();
        let is_due = ends || !intake.txn.is_empty() || self.stored.0.is_none() || self.stored.1.elapsed() > SELDOM;
        if is_due && self.stored.0 != self.position {
            match &self.position {
                Some(position) => intake.txn.put(POSITION, serde_json::to_vec(position)?),
                None => intake.txn.delete(POSITION),
            }
            self.stored = (self.position.clone(), Instant::now());
        }
        if ends {
            self.reported = None;
            return Ok(Poll::Finished);
        }
        let is_waiting = is_loading || self.context.once;
        Ok(if has_more || !intake.has_room() {
            Poll::More
        } else {
            Poll::Idle(if is_waiting { REPORT_EVERY / 5 } else { LOOK_EVERY / 2 })
        })
    }

    fn beat(&self) -> Option<Millis> {
        Some(if self.context.once && !self.is_done() { 0 } else { self.caught_up })
    }

    fn heartbeat(&mut self, intake: &mut Intake<'_>) -> Result<bool, Failure> {
        if self.point.is_some() && self.caught_up > 0 {
            self.tables.heartbeat(self.caught_up, intake.txn)?;
        }
        Ok(true)
    }

    fn committed(&mut self) {
        self.stored.0.iter().for_each(|position| self.database.confirm(&position.place));
        self.tables.publisher.committed();
        if self.reported.is_none_or(|time| time.elapsed() >= REPORT_EVERY) {
            self.report();
        }
    }
}
