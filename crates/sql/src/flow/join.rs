//! Joins of two streams by a key, within a bound in time.
//!
//! The state is the rows of each side, as they are handed over: the time, a hash of the key, and the side's columns. A
//! pair is written when its second row comes, and a row without a partner when none can come any more.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::{DataType, Int64Type, SchemaRef, TimestampMicrosecondType};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Join, JoinType, Operator, cast};
use millrace_model::ColumnType;
use millrace_runtime::stage::Failure;

use super::chunks::Chunks;
use super::compile::{Compiler, Keeper, Program, bare, handing, meaning};
use super::keeping::Keep;
use super::results::{Closed, Results};
use super::steps::{Formula, Frame, PARTNERS_MAX, check_pairs, isolate};
use crate::arrays::{batch, lax, row_bytes, take_all};
use crate::functions::{key_hash, micros};

pub struct Joining {
    pub handed: [SchemaRef; 2],
    /// Text that changes when stored state would mean something else.
    pub meaning: String,
    /// What the right row's time may be, less the left one's.
    bound: RangeInclusive<i64>,
    condition: Formula,
    /// For each side, whether its rows come out without a partner too.
    is_outer: [bool; 2],
    output: SchemaRef,
}

/// A column, and the length of time that is added to it.
fn shifted(expr: &Expr) -> Option<(&Expr, i64)> {
    match bare(expr) {
        column @ Expr::Column(_) => Some((column, 0)),
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Plus | Operator::Minus), right }) => {
            let ((column, shift), more) = (shifted(left)?, micros(right.as_literal()?).ok()?);
            Some((column, if *op == Operator::Plus { shift + more } else { shift - more }))
        }
        _ => None,
    }
}

/// The time of each side, and the bound on their difference.
fn bound(join: &Join) -> Option<([&Expr; 2], RangeInclusive<i64>)> {
    let is_time_of = |column: &Expr, side: &Arc<datafusion::logical_expr::LogicalPlan>| {
        matches!(column.get_type(side.schema()), Ok(DataType::Timestamp(..)))
    };
    let mut found = Vec::<([&Expr; 2], [Option<i64>; 2])>::new();
    for test in split_conjunction(join.filter.as_ref()?) {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = test else { continue };
        let Some((one, other)) = shifted(left).zip(shifted(right)) else { continue };
        let (left, op, right) =
            if is_time_of(one.0, &join.right) { (other, Some(*op), one) } else { (one, op.swap(), other) };
        if !is_time_of(left.0, &join.left) || !is_time_of(right.0, &join.right) {
            continue;
        }
        let at = found.iter().position(|(own, _)| *own == [left.0, right.0]).unwrap_or(found.len());
        found.extend((at == found.len()).then_some(([left.0, right.0], [None; 2])));
        match op {
            Some(Operator::Gt | Operator::GtEq) => found[at].1[0] = Some(left.1 - right.1),
            Some(Operator::Lt | Operator::LtEq) => found[at].1[1] = Some(left.1 - right.1),
            _ => {}
        }
    }
    found
        .into_iter()
        .find_map(|(times, [least, most])| Some((times, least?..=most?)))
        .filter(|(_, bound)| !bound.is_empty())
}

impl Joining {
    pub fn plan(compiler: &Compiler<'_>, join: &Join, sides: [Program; 2]) -> Result<Program> {
        let is_outer = match join.join_type {
            JoinType::Inner => [false, false],
            JoinType::Left => [true, false],
            JoinType::Right => [false, true],
            JoinType::Full => [true, true],
            _ => return plan_err!("a flow has JOIN, LEFT JOIN, RIGHT JOIN and FULL JOIN"),
        };
        let Some((times, bound)) = bound(join) else {
            return plan_err!(
                "a join of two streams would keep all their rows for ever; bound it both ways, as in `AND b._time BETWEEN \
                 a._time AND a._time + INTERVAL '5 minutes'`, or make one a lookup"
            );
        };
        let (mut branches, mut handed) = (Vec::new(), Vec::new());
        for (side, (program, plan)) in sides.into_iter().zip([&join.left, &join.right]).enumerate() {
            let keys = join.on.iter().map(|pair| [&pair.0, &pair.1][side].clone()).collect();
            let own =
                [("time", cast(times[side].clone(), ColumnType::Datetime.arrow())), ("hash", key_hash().call(keys))];
            let columns = plan.schema().columns().into_iter().map(|column| (column.name.clone(), Expr::Column(column)));
            let values = own.map(|(name, expr)| (name.to_owned(), expr)).into_iter().chain(columns);
            let values = values.map(|(name, expr)| Ok((name, compiler.formula(&expr, plan.schema())?)));
            let (step, schema) = handing(values.collect::<Result<_>>()?, plan.schema().as_arrow())?;
            branches.extend(program.feeding(side, vec![step])?);
            handed.push(schema);
        }
        let (handed, condition) = ([handed[0].clone(), handed[1].clone()], compiler.condition(join)?);
        let fields =
            handed.iter().flat_map(|own| own.fields()).map(|own| format!("{} {}", own.name(), own.data_type()));
        let (fields, keys) = (Vec::from_iter(fields), join.on.iter().flat_map(|(left, right)| [left, right]));
        let meaning = format!("{fields:?}{}", meaning(keys.chain(times))?);
        let joining = Self { meaning, handed, bound, condition, is_outer, output: lax(join.schema.as_arrow()) };
        Ok(Program { branches, keeper: Some((Keeper::Join(joining.into()), Vec::new())), output: Vec::new() })
    }

    /// How long after its time a row may be needed: for its partners, and to tell that they have had one.
    pub fn reach(&self) -> i64 {
        let (least, most) = (*self.bound.start(), *self.bound.end());
        most.max(-least).max(0) + if self.is_outer.contains(&true) { most - least } else { 0 }
    }

    /// The times that the partners of a row can have.
    fn partners(&self, side: usize, time: i64) -> [i64; 2] {
        let (least, most) = (*self.bound.start(), *self.bound.end());
        [[least, most], [-most, -least]][side].map(|shift| time.saturating_add(shift))
    }

    fn combine(&self, side: usize, own: Vec<ArrayRef>, other: Vec<ArrayRef>, len: usize) -> Result<RecordBatch> {
        batch(&self.output, if side == 0 { [own, other] } else { [other, own] }.concat(), len)
    }
}

fn times(rows: &RecordBatch) -> &[i64] {
    rows.column(0).as_primitive::<TimestampMicrosecondType>().values()
}

pub fn hashes(rows: &RecordBatch) -> &[i64] {
    rows.column(1).as_primitive::<Int64Type>().values()
}

/// A row's hash, time, chunk and position.
type Entry = (i64, i64, u64, u32);

fn entries(id: u64, rows: &RecordBatch) -> impl Iterator<Item = Entry> {
    (0..)
        .zip(hashes(rows).iter().zip(times(rows)))
        .map(move |(row, (hash, time))| (*hash, *time, id, row))
        .filter(|own| own.0 != 0)
}

pub struct Joins {
    plan: Arc<Joining>,
    indexes: [BTreeSet<Entry>; 2],
    /// By chunk, its earliest time and its latest.
    spans: BTreeMap<u64, (i64, i64)>,
}

impl Joins {
    pub fn new(plan: Arc<Joining>, chunks: &Chunks) -> Self {
        let mut joins = Self { plan, indexes: Default::default(), spans: BTreeMap::new() };
        chunks.all.keys().for_each(|id| joins.index(*id, chunks));
        joins
    }

    fn index(&mut self, id: u64, chunks: &Chunks) {
        let chunk = &chunks.all[&id];
        self.indexes[chunk.side].extend(entries(id, &chunk.rows));
        let all = || times(&chunk.rows).iter().copied();
        self.spans.insert(id, (all().min().unwrap_or(0), all().max().unwrap_or(0)));
    }

    /// The pairs that these rows make with the other side's. Each stems from one of `rows`, and has its later time.
    fn probe(&self, side: usize, rows: &RecordBatch, chunks: &Chunks) -> Result<(Vec<u32>, Closed)> {
        let (mut own, mut others, mut later, mut used) = (Vec::new(), Vec::new(), Vec::new(), BTreeMap::new());
        for (hash, time, _, row) in entries(0, rows) {
            let [first, last] = self.plan.partners(side, time);
            for (count, other) in
                self.indexes[1 - side].range((hash, first, 0, 0)..=(hash, last, u64::MAX, u32::MAX)).enumerate()
            {
                if count == PARTNERS_MAX {
                    return exec_err!("it meets over {PARTNERS_MAX} rows of the other stream");
                }
                let next = used.len();
                own.push(row);
                others.push((*used.entry(other.2).or_insert(next), other.3 as usize));
                later.push(time.max(other.1));
            }
        }
        let widest = used.keys().map(|id| &chunks.all[id].rows).chain([rows]).map(row_bytes).max();
        check_pairs(rows.num_rows(), own.len() * 2 * widest.unwrap_or(0))?;
        if own.is_empty() {
            return Ok((own, Closed { rows: RecordBatch::new_empty(self.plan.output.clone()), times: later }));
        }
        let mut used = Vec::from_iter(used);
        used.sort_by_key(|(_, at)| *at);
        let column = |at| {
            let arrays = Vec::from_iter(used.iter().map(|(id, _)| &**chunks.all[id].rows.column(at) as &dyn Array));
            Ok(interleave(&arrays, &others)?)
        };
        let theirs = (2..self.plan.handed[1 - side].fields().len()).map(column).collect::<Result<_>>()?;
        let ours = take_all(&rows.columns()[2..], &UInt32Array::from(own.clone()))?;
        let met = Frame::new(self.plan.combine(side, ours, theirs, own.len())?).filter(&self.plan.condition)?;
        let (stems, times) = met.stems.values().iter().map(|at| (own[*at as usize], later[*at as usize])).unzip();
        Ok((stems, Closed { rows: met.batch, times }))
    }

    /// The rows of a chunk whose last chance of a partner has just passed, and that have had none.
    fn alone(&self, id: u64, passed: &Range<i64>, chunks: &Chunks) -> Result<Closed> {
        let (side, rows) = (chunks.all[&id].side, &chunks.all[&id].rows);
        let deadline =
            |row: &u32| self.plan.partners(side, times(rows)[*row as usize])[1].max(times(rows)[*row as usize]);
        let due = Vec::from_iter((0..rows.num_rows() as u32).filter(|row| passed.contains(&deadline(row))));
        let chosen = batch(rows.schema_ref(), take_all(rows.columns(), &UInt32Array::from(due.clone()))?, due.len())?;
        // A row that cannot be compared has a partner by key and time at least.
        let mut met = BTreeSet::new();
        let failed = isolate(due.len(), |start, len| {
            self.probe(side, &chosen.slice(start, len), chunks)
                .map(|(stems, _)| met.extend(stems.iter().map(|at| start + *at as usize)))
        });
        met.extend(failed.map_err(datafusion::common::DataFusionError::External)?.into_iter().map(|(at, _)| at));
        let alone = Vec::from_iter(due.iter().enumerate().filter(|(at, _)| !met.contains(at)).map(|(_, row)| *row));
        let nulls =
            self.plan.handed[1 - side].fields().iter().skip(2).map(|own| new_null_array(own.data_type(), alone.len()));
        let ours = take_all(&rows.columns()[2..], &UInt32Array::from(alone.clone()))?;
        Ok(Closed {
            rows: self.plan.combine(side, ours, nulls.collect(), alone.len())?,
            times: alone.iter().map(deadline).collect(),
        })
    }
}

impl Keep for Joins {
    fn is_late(&self, time: i64, watermark: i64) -> bool {
        time < watermark
    }

    fn add(
        &mut self,
        side: usize,
        (_, rows): (&[i64], &RecordBatch),
        _: i64,
        chunks: &mut Chunks,
    ) -> Result<Option<Closed>> {
        let (_, pairs) = self.probe(side, rows, chunks)?;
        chunks.add(side, rows).for_each(|id| self.index(id, chunks));
        Ok(Some(pairs))
    }

    fn needs_end(&self) -> bool {
        self.plan.is_outer.contains(&true)
    }

    fn due(&self) -> i64 {
        self.spans.values().map(|(first, _)| *first).min().unwrap_or(i64::MAX)
    }

    fn close(&mut self, passed: Range<i64>, chunks: &mut Chunks, results: &mut Results<'_>) -> Result<(), Failure> {
        let is_due = |(id, (first, last)): &(&u64, &(i64, i64))| {
            let side = chunks.all[id].side;
            self.plan.is_outer[side]
                && *first < passed.end
                && self.plan.partners(side, *last)[1].max(*last) >= passed.start
        };
        self.spans.iter().filter(is_due).try_for_each(|(id, _)| results.emit(self.alone(*id, &passed, chunks)?))?;
        let reach = self.plan.reach();
        for (id, _) in self.spans.extract_if(.., |_, (_, last)| last.saturating_add(reach) < passed.end) {
            let Some(chunk) = chunks.remove(id) else { continue };
            entries(id, &chunk.rows).for_each(|entry| _ = self.indexes[chunk.side].remove(&entry));
        }
        Ok(())
    }

    fn hashes(&self, state: &RecordBatch) -> Result<Vec<i64>> {
        Ok(hashes(state).to_vec())
    }
}
