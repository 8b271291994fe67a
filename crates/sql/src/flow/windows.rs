//! Aggregates over tumbling, hopping and session windows, and over sequences.
//!
//! The state is partial aggregates: rows of a start, a second number, the keys, and each aggregate's own state. For a
//! hopping window the start is that of a slide, which several windows share. For a session the second number is the
//! time of its last row. A sequence has a row for each input, and the second number says which steps that fits.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Aggregate, EmitTo, Expr, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregateBuilder};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupClustering;
use millrace_model::ColumnType;

use super::chunks::Chunks;
use super::compile::{Compiler, Keeper, Program, handing};
use super::keeping::{Closed, Keep};
use super::sequence::{self, STEPS_MAX};
use super::steps::{Formula, Step};
use crate::arrays::{batch, cast, hashes, instants, lax, take_all};
use crate::functions::{floor, micros};

/// How many windows one row may lie in.
const OVERLAP_MAX: i64 = 1000;

#[derive(Debug, Clone)]
enum Shape {
    Hop {
        slide: i64,
        size: i64,
        origin: i64,
    },
    Session {
        gap: i64,
    },
    /// For each step, whether it must be absent.
    Sequence {
        within: i64,
        steps: Vec<bool>,
    },
}

/// One of the columns that the keeper is handed, or what is the same for all rows.
#[derive(Debug)]
enum Argument {
    Column(usize),
    Constant(ScalarValue),
}

struct Aggregation {
    function: Arc<AggregateFunctionExpr>,
    arguments: Vec<Argument>,
    filter: Option<usize>,
    /// Its columns in the state.
    state: Range<usize>,
}

pub struct Windowing {
    shape: Shape,
    /// What the keeper is handed: the time, the keys, a sequence's steps, and the aggregates' arguments.
    pub handed: SchemaRef,
    keys: usize,
    aggregations: Vec<Aggregation>,
    state: SchemaRef,
    /// Where the window stands among the groups.
    place: usize,
    output: SchemaRef,
}

fn length(expr: &Expr) -> Result<i64> {
    match expr.as_literal().map(micros).transpose()? {
        Some(length @ 1000..) => Ok(length),
        _ => plan_err!("the length of a window is a constant of a millisecond or more, such as `INTERVAL '1 minute'`"),
    }
}

/// If a group is by time: how, the time, and a sequence's conditions.
fn shape(group: &Expr) -> Result<Option<(Shape, Expr, Vec<Expr>)>> {
    let Expr::ScalarFunction(call) = group.clone().unalias() else { return Ok(None) };
    let tumble = |size, origin| Shape::Hop { slide: size, size, origin };
    let (shape, time) = match (call.name(), &call.args[..]) {
        ("tumble", [time, size]) | ("date_bin", [size, time]) => (tumble(length(size)?, 0), time),
        ("date_bin", [size, time, Expr::Literal(origin, _)]) => match origin.cast_to(&ColumnType::Datetime.arrow())? {
            ScalarValue::TimestampMicrosecond(Some(origin), _) => (tumble(length(size)?, origin), time),
            _ => return Ok(None),
        },
        ("date_trunc", [Expr::Literal(unit, _), time]) => {
            let units = [("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400)];
            let found = units.iter().find(|(name, _)| unit.to_string().eq_ignore_ascii_case(name));
            let Some((_, seconds)) = found else { return Ok(None) };
            (tumble(seconds * 1_000_000, 0), time)
        }
        ("hop", [time, slide, size]) => match (length(slide)?, length(size)?) {
            (slide, size) if size % slide == 0 && size / slide <= OVERLAP_MAX => {
                (Shape::Hop { slide, size, origin: 0 }, time)
            }
            _ => return plan_err!("in `hop(time, slide, size)`, the size is from 1 to {OVERLAP_MAX} whole slides"),
        },
        ("session", [time, gap]) => (Shape::Session { gap: length(gap)? }, time),
        ("sequence", [time, within, steps @ ..]) if (2..=STEPS_MAX).contains(&steps.len()) => {
            let step = |step: &Expr| match step {
                Expr::ScalarFunction(own) if own.name() == "absent" && own.args.len() == 1 => {
                    (true, own.args[0].clone())
                }
                other => (false, other.clone()),
            };
            let (steps, conditions): (Vec<_>, Vec<_>) = steps.iter().map(step).unzip();
            if steps[0] {
                return plan_err!("a sequence begins with something that happens, and not with `absent`");
            }
            return Ok(Some((Shape::Sequence { within: length(within)?, steps }, time.clone(), conditions)));
        }
        ("hop" | "session" | "sequence", _) => {
            return plan_err!(
                "write `hop(time, slide, size)`, `session(time, gap)`, or `sequence(time, within, …)` with 2 to {STEPS_MAX} conditions"
            );
        }
        _ => return Ok(None),
    };
    Ok(Some((shape, time.clone(), Vec::new())))
}

/// Rows put into groups.
#[derive(Default)]
struct Groups {
    /// For each row, its group.
    ids: Vec<usize>,
    /// For each group, its first row and its two numbers.
    firsts: Vec<u32>,
    starts: Vec<i64>,
    seconds: Vec<i64>,
}

impl Groups {
    fn begin(&mut self, row: usize, start: i64, second: i64) {
        self.firsts.push(row as u32);
        self.starts.push(start);
        self.seconds.push(second);
    }

    fn apart(starts: &[i64], seconds: &[i64]) -> Self {
        let (ids, firsts) = ((0..starts.len()).collect(), (0..starts.len() as u32).collect());
        Self { ids, firsts, starts: starts.into(), seconds: seconds.into() }
    }

    fn by_start(starts: &[i64], keys: &[ArrayRef]) -> Result<Self> {
        let columns = [keys, &[Arc::new(Int64Array::from(starts.to_vec())) as ArrayRef]].concat();
        let (ids, mut groups, mut numbers) =
            (number(&columns, starts.len())?, Self::default(), vec![usize::MAX; starts.len()]);
        for (row, id) in ids.into_iter().enumerate() {
            if numbers[id] == usize::MAX {
                numbers[id] = groups.firsts.len();
                groups.begin(row, starts[row], 0);
            }
            groups.ids.push(numbers[id]);
        }
        Ok(groups)
    }

    fn by_session(starts: &[i64], lasts: &[i64], keys: &[ArrayRef], gap: i64) -> Result<Self> {
        let mut groups = Self { ids: vec![0; starts.len()], ..Self::default() };
        for rows in in_order(starts, keys)? {
            for (at, row) in rows.into_iter().enumerate() {
                match groups.seconds.last_mut().filter(|last| at > 0 && starts[row] < last.saturating_add(gap)) {
                    Some(last) => *last = lasts[row].max(*last),
                    None => groups.begin(row, starts[row], lasts[row]),
                }
                groups.ids[row] = groups.firsts.len() - 1;
            }
        }
        Ok(groups)
    }
}

/// For each row, a number below `len` that it shares with the rows of the same values.
fn number(columns: &[ArrayRef], len: usize) -> Result<Vec<usize>> {
    let (fields, mut ids) = (columns.iter().map(|own| Field::new("", own.data_type().clone(), true)), vec![0; len]);
    if !columns.is_empty() && len > 0 {
        new_group_values(Arc::new(Schema::new(Vec::from_iter(fields))), &GroupClustering::None)?
            .intern(columns, &mut ids)?;
    }
    Ok(ids)
}

/// The rows of each key, by time.
fn in_order(times: &[i64], keys: &[ArrayRef]) -> Result<Vec<Vec<usize>>> {
    let (ids, mut rows) = (number(keys, times.len())?, Vec::from_iter(0..times.len()));
    rows.sort_by_key(|row| (ids[*row], times[*row]));
    Ok(rows.chunk_by(|a, b| ids[*a] == ids[*b]).map(<[usize]>::to_vec).collect())
}

fn numbers(rows: &RecordBatch, at: usize) -> &[i64] {
    rows.column(at).as_primitive::<Int64Type>().values()
}

fn pick(rows: &RecordBatch, chosen: impl IntoIterator<Item = usize>) -> Result<RecordBatch> {
    Ok(take_record_batch(rows, &UInt32Array::from_iter_values(chosen.into_iter().map(|row| row as u32)))?)
}

impl Aggregation {
    fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        let function = self.function.clone();
        match function.groups_accumulator_supported() {
            true => function.create_groups_accumulator(),
            false => Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator()))),
        }
    }
}

impl Windowing {
    pub fn plan(compiler: &Compiler<'_>, plan: &Aggregate) -> Result<Program> {
        let (input, schema) = (compiler.stream(&plan.input)?, plan.input.schema());
        let shapes = plan.group_expr.iter().map(shape).collect::<Result<Vec<_>>>()?;
        let Some((place, (shape, time, conditions))) =
            shapes.into_iter().enumerate().find_map(|(at, own)| Some((at, own?)))
        else {
            return plan_err!(
                "an aggregate over a whole stream is never finished; add a window, as in `GROUP BY tumble(_time, INTERVAL '1 minute')`"
            );
        };
        if plan.schema.fields().len() != plan.group_expr.len() + plan.aggr_expr.len() {
            return plan_err!("a flow has no ROLLUP, CUBE or GROUPING SETS");
        }
        let keys =
            Vec::from_iter(plan.group_expr.iter().enumerate().filter(|(at, _)| *at != place).map(|(_, own)| own));
        let named = |expr: &Expr| Ok((expr.human_display().to_string(), compiler.formula(expr, schema)?));
        let mut values =
            [&time].into_iter().chain(keys.clone()).chain(&conditions).map(named).collect::<Result<Vec<_>>>()?;
        let is = |at: usize, test: fn(&DataType) -> bool| {
            values[at].1.data_type(schema.as_arrow()).is_ok_and(|own| test(&own))
        };
        if !is(0, |kind| matches!(kind, DataType::Timestamp(..))) {
            return plan_err!("a window goes by a datetime, such as `_time`, and `{}` is none", values[0].0);
        } else if !(1 + keys.len()..values.len()).all(|at| is(at, |kind| *kind == DataType::Boolean)) {
            return plan_err!("each step of a sequence is a condition, such as `kind = 'paid'`");
        }
        let mut fields = vec![Field::new("start", DataType::Int64, true), Field::new("second", DataType::Int64, true)];
        for (name, key) in &values[1..=keys.len()] {
            fields.push(Field::new(name, key.data_type(schema.as_arrow())?, true));
        }
        let (mut aggregations, planning) = (Vec::new(), PhysicalPlanningContext::default());
        for expr in &plan.aggr_expr {
            let properties = compiler.state.execution_props();
            let lowered =
                LoweredAggregateBuilder::new(expr, schema, schema.as_arrow(), properties, &planning).build()?;
            let mut hand = |formula: Formula| {
                values.push((formula.to_string().split('@').next().unwrap_or_default().to_owned(), formula));
                values.len() - 1
            };
            let (function, filter) = (lowered.aggregate, lowered.filter.map(&mut hand));
            let formulas =
                function.expressions().into_iter().chain(function.order_bys().iter().map(|own| own.expr.clone()));
            let argument = |formula: Formula| match formula.downcast_ref::<Literal>() {
                Some(literal) => Argument::Constant(literal.value().clone()),
                None => Argument::Column(hand(formula)),
            };
            let (arguments, first) = (formulas.map(argument).collect(), fields.len());
            fields.extend(function.state_fields()?.iter().map(|own| Field::new("", own.data_type().clone(), true)));
            aggregations.push(Aggregation { function, arguments, filter, state: first..fields.len() });
        }
        let (step, handed) = handing(values, schema.as_arrow())?;
        let filter = disjunction(conditions).map(|any| compiler.formula(&any, schema)).transpose()?.map(Step::Filter);
        let (state, output) = (Arc::new(Schema::new(fields)), lax(plan.schema.as_arrow()));
        let windowing = Self { shape, handed, keys: keys.len(), aggregations, state, place, output };
        let branches = input.feeding(0, filter.into_iter().chain([step]).collect())?;
        Ok(Program { branches, keeper: Some((Keeper::Windows(windowing.into()), Vec::new())), output: Vec::new() })
    }

    /// Text that changes when stored state would mean something else.
    pub fn describe(&self) -> String {
        let functions =
            self.aggregations.iter().map(|own| (own.function.fun().name(), own.function.is_distinct(), own.filter));
        let constants = self.aggregations.iter().flat_map(|own| &own.arguments).map(|own| match own {
            Argument::Column(at) => at.to_string(),
            Argument::Constant(value) => value.to_string(),
        });
        let columns = self.handed.fields().iter().skip(1).map(|own| format!("{} {}", own.name(), own.data_type()));
        format!("{:?}{:?}{:?}", self.shape, Vec::from_iter(functions), Vec::from_iter(constants.chain(columns)))
    }

    /// How far apart the rows of one group can be.
    pub fn reach(&self) -> Option<i64> {
        match self.shape {
            Shape::Hop { size: reach, .. } | Shape::Sequence { within: reach, .. } => Some(reach),
            Shape::Session { .. } => None,
        }
    }

    pub fn hashes(&self, handed: &RecordBatch) -> Result<Vec<i64>> {
        hashes(&handed.columns()[1..=self.keys], handed.num_rows(), false)
    }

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

    /// The same state in the fewest rows.
    fn compact(&self, state: RecordBatch) -> Result<RecordBatch> {
        if state.num_rows() == 0 || matches!(self.shape, Shape::Sequence { .. }) {
            return Ok(state);
        }
        let groups = self.group(numbers(&state, 0), numbers(&state, 1), self.keys(&state))?;
        let merged = self.merge(&state, &groups)?;
        self.partials(groups, self.keys(&state), merged)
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
    /// The size of the state when it was last made compact.
    compact_bytes: usize,
}

impl Windows {
    pub fn new(plan: Arc<Windowing>) -> Self {
        Self { plan, due: i64::MIN, compact_bytes: 0 }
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
            Shape::Hop { slide, size, origin } => floor(time, slide, origin).saturating_add(size) <= watermark,
            _ => time < watermark,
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

    fn tidy(&mut self, chunks: &mut Chunks) -> Result<()> {
        if chunks.bytes > 2 * self.compact_bytes + (32 << 10) {
            let state = self.plan.compact(chunks.drain_into_one(&self.plan.state)?)?;
            chunks.add(0, &state);
            self.compact_bytes = chunks.bytes;
        }
        Ok(())
    }

    fn due(&self) -> i64 {
        self.due
    }

    fn close(&mut self, passed: Range<i64>, chunks: &mut Chunks) -> Result<Vec<Closed>> {
        let plan = self.plan.clone();
        let state = plan.compact(chunks.drain_into_one(&plan.state)?)?;
        let (starts, seconds, all) = (numbers(&state, 0), numbers(&state, 1), 0..state.num_rows());
        let (rows, groups, times) = match &plan.shape {
            &Shape::Hop { slide, size, .. } => {
                let each = all
                    .clone()
                    .flat_map(|row| (0..size / slide).map(move |back| (row, starts[row].saturating_sub(back * slide))));
                let (rows, starts): (Vec<_>, Vec<_>) =
                    each.filter(|(_, start)| passed.contains(&start.saturating_add(size - 1))).unzip();
                let rows = pick(&state, rows)?;
                let groups = Groups::by_start(&starts, plan.keys(&rows))?;
                let times = groups.starts.iter().map(|start| start.saturating_add(size - 1)).collect();
                (rows, groups, times)
            }
            Shape::Session { gap } => {
                let rows = pick(&state, all.clone().filter(|row| plan.life(0, seconds[*row]).1 < passed.end))?;
                let groups = Groups::apart(numbers(&rows, 0), numbers(&rows, 1));
                let times = groups.seconds.iter().map(|last| last.saturating_add(gap - 1)).collect();
                (rows, groups, times)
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
                (pick(&state, rows)?, groups, times)
            }
        };
        self.due = i64::MAX;
        self.keep(
            &pick(&state, all.filter(|row| plan.life(starts[*row], seconds[*row]).1 >= passed.end))?,
            passed.end,
            chunks,
        );
        self.compact_bytes = chunks.bytes;
        (rows.num_rows() > 0).then(|| plan.finish(&rows, groups, times)).into_iter().collect()
    }

    fn hashes(&self, state: &RecordBatch) -> Result<Vec<i64>> {
        hashes(self.plan.keys(state), state.num_rows(), false)
    }
}
