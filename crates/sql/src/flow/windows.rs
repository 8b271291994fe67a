//! Aggregates over tumbling, hopping and session windows, and over sequences.
//!
//! The state is partial aggregates: rows of a start, a second number, the keys, and each aggregate's own state. For a
//! hopping window the start is that of a slide, which several windows share. For a session the second number is the
//! time of its last row. A sequence has a row for each input, and the second number says which steps that fits.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use millrace_runtime::stage::Failure;

use super::chunks::Chunks;
use super::groups::{Groups, in_order};
use super::keeping::Keep;
use super::results::{Closed, Results};
use super::sequence;
use super::steps::isolate;
use super::windowing::{Aggregation, Argument, Shape, Windowing};
use crate::arrays::{batch, cast, hashes, instants, take_all};
use crate::functions::floor;

fn numbers(rows: &RecordBatch, at: usize) -> &[i64] {
    rows.column(at).as_primitive::<Int64Type>().values()
}

fn pick(rows: &RecordBatch, chosen: impl IntoIterator<Item = usize>) -> Result<RecordBatch> {
    Ok(take_record_batch(rows, &UInt32Array::from_iter_values(chosen.into_iter().map(|row| row as u32)))?)
}

impl Windowing {
    fn keys<'a>(&self, state: &'a RecordBatch) -> &'a [ArrayRef] {
        &state.columns()[2..2 + self.keys]
    }

    fn partials(
        &self,
        groups: Groups,
        keys: &[ArrayRef],
        states: Vec<Box<dyn GroupsAccumulator>>,
    ) -> Result<RecordBatch> {
        let len = groups.firsts.len();
        let mut columns =
            [groups.starts, groups.seconds].map(|own| Arc::new(Int64Array::from(own)) as ArrayRef).to_vec();
        columns.extend(take_all(keys, &UInt32Array::from(groups.firsts))?);
        for mut state in states {
            columns.extend(state.state(EmitTo::All)?);
        }
        let columns = columns.iter().zip(self.state.fields()).map(|(array, field)| cast(array, field.data_type()));
        batch(&self.state, columns.collect::<Result<_>>()?, len)
    }

    fn merge(&self, state: &RecordBatch, groups: &Groups) -> Result<Vec<Box<dyn GroupsAccumulator>>> {
        let merge = |own: &Aggregation| {
            let mut merged = own.accumulator()?;
            merged.merge_batch(&state.columns()[own.state.clone()], &groups.ids, groups.firsts.len()).map(|()| merged)
        };
        self.aggregations.iter().map(merge).collect()
    }

    fn group(&self, starts: &[i64], seconds: &[i64], keys: &[ArrayRef]) -> Result<Groups> {
        match self.shape {
            Shape::Hop { .. } => Groups::by_start(starts, keys),
            Shape::Session { gap } => Groups::by_session(starts, seconds, keys, gap),
            Shape::Sequence { .. } => Ok(Groups::apart(starts, seconds)),
        }
    }

    /// The same state in the fewest rows. A group that cannot be merged fails when it is closed.
    fn compact(&self, state: RecordBatch) -> RecordBatch {
        if state.num_rows() == 0 || matches!(self.shape, Shape::Sequence { .. }) {
            return state;
        }
        let compact = self.group(numbers(&state, 0), numbers(&state, 1), self.keys(&state)).and_then(|groups| {
            let merged = self.merge(&state, &groups)?;
            self.partials(groups, self.keys(&state), merged)
        });
        compact.unwrap_or(state)
    }

    /// Gives the results of some groups, and sets aside those whose aggregates fail.
    fn conclude(
        &self,
        state: &RecordBatch,
        groups: &Groups,
        times: &[i64],
        results: &mut Results<'_>,
    ) -> Result<(), Failure> {
        let mut closed = Vec::new();
        let failed = isolate(times.len(), |start, len| {
            let (rows, mut some) = (
                Vec::from_iter((0..groups.ids.len()).filter(|row| (start..start + len).contains(&groups.ids[*row]))),
                Groups::default(),
            );
            for at in start..start + len {
                some.begin(rows.partition_point(|row| *row < groups.firsts[at] as usize), groups.starts[at], 0);
            }
            some.ids = rows.iter().map(|row| groups.ids[*row] - start).collect();
            self.finish(&pick(state, rows)?, some, times[start..start + len].to_vec()).map(|own| closed.push(own))
        })?;
        for (at, why) in failed {
            let keys = pick(state, [groups.firsts[at] as usize])?.project(&Vec::from_iter(2..2 + self.keys))?;
            results.fail(Closed { rows: keys, times: vec![times[at]] }, vec![(0, why)])?;
        }
        closed.into_iter().try_for_each(|closed| results.emit(closed))
    }

    fn finish(&self, state: &RecordBatch, groups: Groups, times: Vec<i64>) -> Result<Closed> {
        let mut columns = take_all(self.keys(state), &UInt32Array::from(groups.firsts.clone()))?;
        columns.insert(self.place, Arc::new(instants(groups.starts.clone())));
        for mut merged in self.merge(state, &groups)? {
            columns.push(merged.evaluate(EmitTo::All)?);
        }
        let columns = columns.iter().zip(self.output.fields()).map(|(array, field)| cast(array, field.data_type()));
        Ok(Closed { rows: batch(&self.output, columns.collect::<Result<_>>()?, times.len())?, times })
    }

    /// The watermarks past which a row of the state may first give a result, and is of no more use.
    fn life(&self, start: i64, second: i64) -> (i64, i64) {
        match self.shape {
            Shape::Hop { slide, size, .. } => (start.saturating_add(slide - 1), start.saturating_add(size - 1)),
            Shape::Session { gap } => (second.saturating_add(gap - 1), second.saturating_add(gap - 1)),
            Shape::Sequence { within, .. } => (start, start.saturating_add(within)),
        }
    }
}

pub struct Windows {
    plan: Arc<Windowing>,
    /// No watermark up to this closes anything.
    due: i64,
    /// The size of the state when it was last made compact, and by how much it may grow before the next time.
    compact_bytes: usize,
    slack: usize,
}

impl Windows {
    pub fn new(plan: Arc<Windowing>) -> Self {
        Self { plan, due: i64::MIN, compact_bytes: 0, slack: 0 }
    }

    fn keep(&mut self, state: &RecordBatch, watermark: i64, chunks: &mut Chunks) {
        for (start, second) in numbers(state, 0).iter().zip(numbers(state, 1)) {
            let (first, last) = self.plan.life(*start, *second);
            self.due = self.due.min(match self.plan.shape {
                Shape::Hop { slide, origin, .. } if first < watermark => {
                    floor(watermark, slide, origin).saturating_add(slide - 1)
                }
                _ if first < watermark => last,
                _ => first,
            });
        }
        chunks.add(0, state);
    }
}

impl Keep for Windows {
    fn is_late(&self, time: i64, watermark: i64) -> bool {
        match self.plan.shape {
            _ if time >= watermark => false,
            Shape::Hop { slide, size, origin } => floor(time, slide, origin).saturating_add(size) <= watermark,
            _ => true,
        }
    }

    fn add(
        &mut self,
        _: usize,
        (times, rows): (&[i64], &RecordBatch),
        watermark: i64,
        chunks: &mut Chunks,
    ) -> Result<Option<Closed>> {
        let (plan, keys) = (self.plan.clone(), &rows.columns()[1..=self.plan.keys]);
        let groups = match &plan.shape {
            Shape::Hop { slide, origin, .. } => {
                Groups::by_start(&Vec::from_iter(times.iter().map(|time| floor(*time, *slide, *origin))), keys)?
            }
            Shape::Session { gap } => Groups::by_session(times, times, keys, *gap)?,
            Shape::Sequence { steps, .. } => {
                let fits =
                    Vec::from_iter(rows.columns()[1 + plan.keys..][..steps.len()].iter().map(AsArray::as_boolean));
                let bits = |row| {
                    fits.iter().rev().fold(0, |bits, own| bits << 1 | i64::from(own.is_valid(row) && own.value(row)))
                };
                Groups::apart(times, &Vec::from_iter((0..times.len()).map(bits)))
            }
        };
        let update = |own: &Aggregation| {
            let arguments = own.arguments.iter().map(|argument| match argument {
                Argument::Column(at) => Ok(rows.column(*at).clone()),
                Argument::Constant(value) => value.to_array_of_size(times.len()),
            });
            let (mut state, filter) = (own.accumulator()?, own.filter.map(|at| rows.column(at).as_boolean()));
            state
                .update_batch(&arguments.collect::<Result<Vec<_>>>()?, &groups.ids, filter, groups.firsts.len())
                .map(|()| state)
        };
        let states = plan.aggregations.iter().map(update).collect::<Result<_>>()?;
        self.keep(&plan.partials(groups, keys, states)?, watermark, chunks);
        Ok(None)
    }

    fn tidy(&mut self, chunks: &mut Chunks, max_bytes: usize) -> Result<()> {
        if chunks.bytes > self.compact_bytes + self.slack.min(max_bytes / 4).max(32 << 10) {
            let (before, state) = (chunks.bytes, self.plan.compact(chunks.drain_into_one(&self.plan.state)?));
            chunks.add(0, &state);
            // Where there is little to merge, as in a backlog, it is tried more seldom.
            self.slack = if chunks.bytes > before / 2 { 8 * chunks.bytes } else { chunks.bytes };
            self.compact_bytes = chunks.bytes;
        }
        Ok(())
    }

    fn due(&self) -> i64 {
        self.due
    }

    fn close(&mut self, passed: Range<i64>, chunks: &mut Chunks, results: &mut Results<'_>) -> Result<(), Failure> {
        let plan = self.plan.clone();
        let mut state = chunks.drain_into_one(&plan.state)?;
        // Only a whole session tells when it ends.
        if let Shape::Session { .. } = plan.shape {
            state = plan.compact(state);
        }
        let (starts, seconds, all) = (numbers(&state, 0), numbers(&state, 1), 0..state.num_rows());
        match &plan.shape {
            &Shape::Hop { slide, size, .. } => {
                let mut order = Vec::from_iter(all.clone());
                order.sort_by_key(|row| starts[*row]);
                let slides = order.chunk_by(|a, b| starts[*a] == starts[*b]).map(|rows| starts[rows[0]]);
                let windows =
                    slides.flat_map(|start| (0..size / slide).map(move |back| start.saturating_sub(back * slide)));
                for start in
                    BTreeSet::from_iter(windows.filter(|start| passed.contains(&start.saturating_add(size - 1))))
                {
                    let [first, end] = [start, start.saturating_add(size)]
                        .map(|time| order.partition_point(|row| starts[*row] < time));
                    let rows = pick(&state, order[first..end].iter().copied())?;
                    let groups = Groups::by_start(&vec![start; end - first], plan.keys(&rows))?;
                    plan.conclude(&rows, &groups, &vec![start.saturating_add(size - 1); groups.firsts.len()], results)?;
                }
            }
            Shape::Session { gap } => {
                let rows = pick(&state, all.clone().filter(|row| plan.life(0, seconds[*row]).1 < passed.end))?;
                let groups = plan.group(numbers(&rows, 0), numbers(&rows, 1), plan.keys(&rows))?;
                plan.conclude(
                    &rows,
                    &groups,
                    &Vec::from_iter(groups.seconds.iter().map(|last| last.saturating_add(gap - 1))),
                    results,
                )?;
            }
            Shape::Sequence { within, steps } => {
                let (mut rows, mut groups, mut times) = (Vec::new(), Groups::default(), Vec::new());
                for own in in_order(starts, plan.keys(&state))? {
                    let events = Vec::from_iter(own.iter().map(|row| (starts[*row], seconds[*row])));
                    for (found, time) in
                        sequence::matches(&events, steps, *within).filter(|(_, time)| passed.contains(time))
                    {
                        groups.ids.extend(found.iter().map(|_| times.len()));
                        groups.begin(rows.len(), events[found[0]].0, 0);
                        rows.extend(found.iter().map(|at| own[*at]));
                        times.push(time);
                    }
                }
                plan.conclude(&pick(&state, rows)?, &groups, &times, results)?;
            }
        }
        self.due = i64::MAX;
        self.keep(
            &plan.compact(pick(&state, all.filter(|row| plan.life(starts[*row], seconds[*row]).1 >= passed.end))?),
            passed.end,
            chunks,
        );
        self.compact_bytes = chunks.bytes;
        Ok(())
    }

    fn hashes(&self, state: &RecordBatch) -> Result<Vec<i64>> {
        hashes(self.plan.keys(state), state.num_rows(), false)
    }
}
