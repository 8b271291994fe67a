//! The stage that keeps a flow's windows, sequences or joins, and decides when they are complete.
//!
//! The *watermark* is the time before which no row is expected any more. It moves when the stages before this one
//! have caught up with their sources: to the newest time, less the lateness, and on by the time that passes while they
//! stay idle. So a backlog may be read in any order. While they have not caught up, it moves only once the state has
//! grown or they have taken long, and then by the slowest of the tasks that hand rows over.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{filter_record_batch, take_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result, exec_err};
use millrace_codecs::time::rfc3339;
use millrace_model::options::Size;
use millrace_model::{Batch, Column, Millis, Namespace, Origin, Rows, TableSchema};
use millrace_runtime::Beats;
use millrace_runtime::stage::{Context, Delivery, Failure, Processor, ProcessorPlan, State, Txn};
use serde::{Deserialize, Serialize};

use super::Flow;
use super::chunks::Chunks;
use super::compile::{Keeper, Program};
use super::join::{self, Joins};
use super::lookups::Lookups;
use super::output::{Form, Output};
use super::results::{Closed, Results};
use super::steps::{Step, isolate};
use super::windows::Windows;
use crate::arrays::{batch, cast};

const KEY: &[u8] = b"keeper1";
/// How much state, and how much time, it allows a backlog before it stops waiting for the end of that.
const PATIENT_BYTES: usize = 8 << 20;
const PATIENCE: Millis = 60_000;
/// A time that lies further ahead of the clock does not move the watermark.
const SKEW: i64 = 60_000_000;

pub trait Keep: Send {
    fn is_late(&self, time: i64, watermark: i64) -> bool;

    /// After an error, nothing has changed.
    fn add(
        &mut self,
        side: usize,
        rows: (&[i64], &RecordBatch),
        watermark: i64,
        chunks: &mut Chunks,
    ) -> Result<Option<Closed>>;

    fn tidy(&mut self, _chunks: &mut Chunks, _max_bytes: usize) -> Result<()> {
        Ok(())
    }

    /// Whether it may hold results that only the end of the input brings out.
    fn needs_end(&self) -> bool {
        true
    }

    /// No watermark up to this closes anything.
    fn due(&self) -> i64;

    /// The watermark has moved over these times.
    fn close(&mut self, passed: Range<i64>, chunks: &mut Chunks, results: &mut Results<'_>) -> Result<(), Failure>;

    /// Of the keys in a chunk.
    fn hashes(&self, state: &RecordBatch) -> Result<Vec<i64>>;
}

impl Keeper {
    /// Of the keys in rows that are handed over.
    pub fn hashes(&self, handed: &RecordBatch) -> Result<Vec<i64>> {
        match self {
            Self::Windows(plan) => plan.hashes(handed),
            Self::Join(_) => Ok(join::hashes(handed).to_vec()),
        }
    }

    pub fn meaning(&self) -> &str {
        match self {
            Self::Windows(plan) => &plan.meaning,
            Self::Join(plan) => &plan.meaning,
        }
    }

    fn sides(&self) -> &[SchemaRef] {
        match self {
            Self::Windows(plan) => std::slice::from_ref(&plan.handed),
            Self::Join(plan) => &plan.handed,
        }
    }

    fn open(&self, chunks: &Chunks) -> Box<dyn Keep> {
        match self {
            Self::Windows(plan) => Box::new(Windows::new(plan.clone())),
            Self::Join(plan) => Box::new(Joins::new(plan.clone(), chunks)),
        }
    }
}

/// What rows that are handed over say of themselves, in their namespace.
pub struct Label {
    pub side: usize,
    pub feeder: u64,
    pub shape: u64,
    /// Among how many partitions they were divided.
    pub parts: u32,
}

impl Label {
    pub fn schema(&self, columns: Vec<Column>) -> Result<Arc<TableSchema>> {
        let namespace = Namespace::for_log(&format!("flow.{}.{}.{}", self.side, self.feeder, self.shape), self.parts);
        Ok(Arc::new(TableSchema::new(namespace.or_else(|why| exec_err!("{why}"))?, columns)))
    }

    fn of(rows: &Rows) -> Option<Self> {
        let text = rows.schema().namespace.to_string();
        let mut numbers = text.split('.').skip(1).map(|part| part.parse::<u64>().ok());
        Some(Self {
            side: numbers.next()?? as usize,
            feeder: numbers.next()??,
            shape: numbers.next()??,
            parts: numbers.next()?? as u32,
        })
    }
}

/// Stored as JSON. Times are microseconds.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Progress {
    shape: u64,
    parts: u32,
    watermark: i64,
    /// By the task that has handed rows over: their side, and their newest time.
    newest: Vec<((u64, usize), i64)>,
}

pub struct KeepingPlan {
    pub flow: Arc<Flow>,
    pub program: Arc<Program>,
}

struct Keeping {
    flow: Arc<Flow>,
    program: Arc<Program>,
    context: Context,
    keep: Box<dyn Keep>,
    chunks: Chunks,
    lookups: Lookups,
    output: Output,
    form: Option<Form>,
    progress: Progress,
    is_stored: bool,
    /// Where the watermark may go.
    target: i64,
    /// A time on the clock, and the newest time that had come by then.
    sample: (Millis, i64),
    last_input: Millis,
    caught_up: Millis,
    /// Closing takes as long as the state is large, so it leaves time for other work.
    next_close: Instant,
    is_ready: bool,
    /// Groups and rows that were open under other SQL.
    abandoned: u64,
}

impl ProcessorPlan for KeepingPlan {
    fn open(&self, context: Context, state: State) -> Result<Box<dyn Processor>, Failure> {
        let (flow, now, parts) = (&self.flow, context.clock.now(), self.flow.parts(&context)?);
        let (keeper, _) = self.program.keeper.as_ref().ok_or("the flow keeps nothing")?;
        let fresh = Progress { shape: flow.shape, parts, watermark: i64::MIN, newest: Vec::new() };
        let stored = state.get(KEY).map(|json| serde_json::from_slice(json)).transpose()?.unwrap_or(fresh);
        let (mut chunks, mut abandoned) = (Chunks::load(&state)?, 0);
        if stored.shape != flow.shape {
            abandoned = chunks.drain().iter().map(|chunk| chunk.rows.num_rows() as u64).sum();
        } else if stored.parts != parts {
            let keep = keeper.open(&Chunks::default());
            for chunk in chunks.drain() {
                let own = keep
                    .hashes(&chunk.rows)?
                    .into_iter()
                    .map(|hash| Some(hash % i64::from(parts) == i64::from(context.partition)));
                chunks.add(chunk.side, &filter_record_batch(&chunk.rows, &BooleanArray::from_iter(own))?);
            }
        }
        let keep = keeper.open(&chunks);
        context.monitor.set_awaits_end(keep.needs_end() && !chunks.all.is_empty());
        let progress = Progress { shape: flow.shape, parts, ..stored.clone() };
        Ok(Box::new(Keeping {
            lookups: Lookups::open(&flow.lookups, flow.max_state, &state)?,
            output: Output::open(&flow.dress, &context, &state)?,
            is_stored: progress == stored && state.contains_key(KEY),
            sample: (now, progress.newest.iter().map(|(_, time)| *time).max().unwrap_or(i64::MIN)),
            flow: flow.clone(),
            program: self.program.clone(),
            target: progress.watermark,
            last_input: now,
            caught_up: now,
            next_close: Instant::now(),
            form: None,
            is_ready: false,
            context,
            keep,
            chunks,
            progress,
            abandoned,
        }))
    }

    fn reach(&self, _: &str) -> Option<Millis> {
        let reach = match &self.program.keeper.as_ref()?.0 {
            Keeper::Windows(plan) => plan.reach()?,
            Keeper::Join(plan) => plan.reach(),
        };
        self.flow.goes_by_event_time().then_some(reach / 1000 + 1)
    }

    fn delay(&self) -> Option<Millis> {
        self.flow.goes_by_event_time().then_some(self.flow.lateness / 1000)
    }
}

impl Keeping {
    fn newest(&self) -> i64 {
        self.progress.newest.iter().map(|(_, time)| *time).max().unwrap_or(i64::MIN)
    }

    fn parts<'a>(&'a mut self, txn: &'a mut Txn) -> Result<(&'a mut dyn Keep, &'a mut Chunks, Results<'a>), Failure> {
        let Self { flow, program, context, form, lookups, output, keep, chunks, .. } = self;
        let form = form.as_ref().ok_or("the flow has not begun")?;
        Ok((&mut **keep, chunks, Results { flow, program, context, form, lookups, output, txn }))
    }

    fn take(&mut self, rows: &Rows, origin: Origin, txn: &mut Txn) -> Result<(), Failure> {
        let (program, all) = (self.program.clone(), 0..rows.len());
        let Some((keeper, _)) = &program.keeper else { return Ok(()) };
        let Some(label) = Label::of(rows).filter(|label| label.shape == self.flow.shape) else {
            txn.ledger.dead += rows.len() as u64;
            let why = |row| (row, "it was on its way when the flow's SQL was changed".to_owned());
            return self.parts(txn)?.2.set_aside(rows, &Vec::from_iter(all.map(why)), origin);
        };
        let (schema, arrays, times) = (&keeper.sides()[label.side], rows.arrays(), rows.times());
        let columns = [Arc::new(arrays.times) as ArrayRef].into_iter().chain(arrays.columns).zip(schema.fields());
        let handed = batch(
            schema,
            columns.map(|(array, field)| cast(&array, field.data_type())).collect::<Result<_>>()?,
            rows.len(),
        )?;

        let now = self.context.clock.now();
        if let Some(newest) = times.iter().copied().filter(|time| *time <= now * 1000 + SKEW).max() {
            let mut known = BTreeMap::from_iter(std::mem::take(&mut self.progress.newest));
            known.entry((label.feeder, label.side)).and_modify(|time| *time = newest.max(*time)).or_insert(newest);
            (self.progress.newest, self.last_input) = (known.into_iter().collect(), now);
        }
        self.is_stored = false;

        let hashes = (label.parts != self.progress.parts).then(|| keeper.hashes(&handed)).transpose()?;
        let is_ours = |row: &usize| {
            hashes
                .as_ref()
                .is_none_or(|all| all[*row] % i64::from(self.progress.parts) == i64::from(self.context.partition))
        };
        let (watermark, is_full) = (self.progress.watermark, self.chunks.bytes > self.flow.max_state);
        let (refused, kept): (Vec<_>, Vec<_>) =
            all.filter(is_ours).partition(|row| is_full || self.keep.is_late(times[*row], watermark));
        let why = |row: usize| match is_full {
            true => format!("the flow's state is at its `max_state` of {}", Size(self.flow.max_state as u64)),
            false => format!(
                "it is late: its time is {}, and the flow has passed {}; raise its `lateness`",
                rfc3339(times[row]),
                rfc3339(watermark)
            ),
        };
        let mut failed = Vec::from_iter(refused.into_iter().map(|row| (row, why(row))));
        txn.ledger.note(if is_full { "rows with no room in the state" } else { "late rows" }, failed.len() as u64);
        txn.ledger.filtered += (rows.len() - failed.len() - kept.len()) as u64;
        let (handed, times) = match kept.len() == rows.len() {
            true => (handed, times.to_vec()),
            false => {
                let chosen = UInt32Array::from_iter_values(kept.iter().map(|row| *row as u32));
                (take_record_batch(&handed, &chosen)?, kept.iter().map(|row| times[*row]).collect())
            }
        };
        let (keep, chunks, mut results) = self.parts(txn)?;
        let unfit = isolate(kept.len(), |start, len| {
            let closed =
                keep.add(label.side, (&times[start..start + len], &handed.slice(start, len)), watermark, chunks)?;
            closed.map_or(Ok(()), |closed| results.emit(closed)).map_err(DataFusionError::External)
        })?;
        results.txn.ledger.done += (kept.len() - unfit.len()) as u64;
        failed.extend(unfit.into_iter().map(|(at, why)| (kept[at], format!("the flow has failed on it: {why}"))));
        results.txn.ledger.dead += failed.len() as u64;
        results.set_aside(rows, &failed, origin)
    }

    fn close(&mut self, to: i64, txn: &mut Txn) -> Result<(), Failure> {
        let (started, passed) = (Instant::now(), self.progress.watermark..to);
        self.parts(txn).and_then(|(keep, chunks, mut results)| keep.close(passed, chunks, &mut results))?;
        self.next_close = Instant::now() + 4 * started.elapsed();
        Ok(())
    }

    /// How far the rows can be taken to have come, before the lateness.
    fn reached(&mut self, beats: Option<&Beats>) -> i64 {
        let (now, newest) = (self.context.clock.now(), self.newest());
        if let Some(beat) = beats.map(|beats| beats.of(|_| true)).filter(|beat| *beat >= self.sample.0) {
            let (sampled, then) = std::mem::replace(&mut self.sample, (now, newest));
            self.caught_up = now;
            let is_idle = sampled > self.last_input && then > i64::MIN;
            return if is_idle { then.saturating_add((beat - self.last_input) * 1000) } else { then };
        }
        let has_side = |side| self.progress.newest.iter().any(|((_, own), _)| *own == side);
        let has_all = self.program.branches.iter().all(|(side, _)| has_side(*side));
        let slowest = self.progress.newest.iter().map(|(_, time)| *time).min().filter(|_| has_all).unwrap_or(i64::MIN);
        match self.chunks.bytes {
            bytes if bytes > self.flow.max_state / 4 * 3 => {
                slowest.max(self.progress.watermark).max(self.keep.due()).midpoint(newest).min(newest)
            }
            bytes if bytes > self.flow.max_state / 2 => slowest,
            _ if self.context.is_rehearsal => i64::MIN,
            bytes if bytes > PATIENT_BYTES || now - self.caught_up > PATIENCE => slowest,
            _ => i64::MIN,
        }
    }
}

impl Processor for Keeping {
    fn tick(&mut self, _: Millis, txn: &mut Txn) -> Result<(), Failure> {
        if self.form.is_none() {
            let schema = self.flow.dress.schema(self.program.output.iter().map(|(_, own)| own.clone()).collect(), 0)?;
            self.form = Some(self.output.form("", schema, txn)?);
        }
        if let count @ 1.. = std::mem::take(&mut self.abandoned) {
            txn.ledger.note("open groups or rows given up when the SQL was changed", count);
            let why = format!(
                "its SQL has changed, so {count} open groups or rows were given up; `millrace replay` makes up for them"
            );
            self.context.monitor.notice("changed", &why);
        }
        let follows =
            self.program.keeper.iter().flat_map(|(_, steps)| steps).any(|step| matches!(step, Step::Lookup(_)));
        self.is_ready = !follows || self.lookups.follow(&self.context, txn)?;
        Ok(())
    }

    fn process(&mut self, deliveries: &[Delivery], txn: &mut Txn) -> Result<(), Failure> {
        for delivery in deliveries {
            match &delivery.batch {
                Batch::Rows(rows) => self.take(rows, delivery.origin, txn)?,
                other => txn.ledger.filtered += other.items() as u64,
            }
            self.keep.tidy(&mut self.chunks, self.flow.max_state)?;
        }
        Ok(())
    }

    fn prepare(&mut self, beats: Option<&Beats>, txn: &mut Txn) -> Result<(), Failure> {
        self.target = self.reached(beats).saturating_sub(self.flow.lateness).max(self.target);
        // As long as all rows are ahead of the clock, as in another zone, they wait for it.
        let target = if self.progress.newest.is_empty() {
            (self.context.clock.now() * 1000).saturating_sub(self.flow.lateness)
        } else {
            self.target
        };
        let (has_state, has_ended) =
            (!self.chunks.all.is_empty(), beats.is_some_and(|beats| self.context.has_ended(beats)));
        let is_pressed = self.chunks.bytes > self.flow.max_state / 2;
        if has_state && has_ended && self.keep.needs_end() {
            self.close(i64::MAX, txn)?;
        } else if has_state
            && self.is_ready
            && target > self.keep.due().max(self.progress.watermark)
            && (is_pressed || Instant::now() >= self.next_close)
        {
            let (state, written) = (self.chunks.bytes, txn.bytes());
            self.close(target, txn)?;
            // A watermark that has changed nothing is not worth a commit.
            self.is_stored &= (state, written) == (self.chunks.bytes, txn.bytes());
            self.progress.watermark = target;
        }
        self.chunks.save(txn)?;
        if !std::mem::replace(&mut self.is_stored, true) {
            txn.put(KEY, serde_json::to_vec(&self.progress)?);
        }
        self.context.monitor.gauge("bytes of state", self.chunks.bytes as u64);
        self.context.monitor.set_awaits_end(has_state && self.keep.needs_end());
        Ok(())
    }

    fn committed(&mut self) {
        self.output.committed();
        self.chunks.all.is_empty().then(|| self.context.monitor.set_awaits_end(false));
    }

    fn appetite(&self) -> usize {
        if self.is_ready { (self.flow.max_state / 16).min(2 << 20) } else { 0 }
    }

    fn pause(&self) -> Option<Duration> {
        (!self.chunks.all.is_empty() || !self.is_ready).then_some(Duration::from_millis(200))
    }
}
