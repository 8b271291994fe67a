//! What is done to each row by itself: filters, projections, unnesting and lookups.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{filter, filter_record_batch, take};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::physical_expr::PhysicalExpr;
use millrace_model::{Column, Rows};
use millrace_runtime::stage::Failure;

use super::lookups::Lookups;
use crate::arrays::{as_rows, batch, cast, hashes, row_bytes, take_all};
use crate::statement::explain;

pub type Formula = Arc<dyn PhysicalExpr>;

/// A row that meets more than so many in a join is refused.
pub const PARTNERS_MAX: usize = 1000;

/// The pairs of several rows are made together only up to this size.
const PAIRS_BYTES: usize = 8 << 20;

/// Fails if so many rows make too much, so that [`isolate`] tries fewer.
pub fn check_pairs(rows: usize, bytes: usize) -> Result<()> {
    if rows > 1 && bytes > PAIRS_BYTES { exec_err!("too many pairs at once") } else { Ok(()) }
}

/// Rows on their way, each with the position of the row that it stems from.
pub struct Frame {
    pub batch: RecordBatch,
    pub stems: UInt32Array,
}

#[derive(Clone)]
pub enum Step {
    Filter(Formula),
    Project(Vec<Formula>, SchemaRef),
    /// The column whose lists become rows, and for each column of the result the one that it comes from.
    Unnest(usize, Vec<usize>, SchemaRef),
    Lookup(Arc<LookupJoin>),
}

pub struct LookupJoin {
    /// What is done to the fetched rows. Its `input` is the lookup.
    pub branch: Branch,
    /// The lookup's columns that it is asked by, and what those must equal on each side.
    pub by: Vec<usize>,
    pub keys: [Vec<Formula>; 2],
    pub condition: Formula,
    pub is_outer: bool,
    pub schema: SchemaRef,
}

/// What a column is made of, by the positions of a branch's `columns`.
#[derive(Clone, Default)]
pub struct Lineage {
    pub copy_of: Option<usize>,
    pub reads: BTreeSet<usize>,
}

/// One way from an input through some steps.
#[derive(Clone)]
pub struct Branch {
    pub input: String,
    pub columns: Vec<Column>,
    pub schema: SchemaRef,
    pub steps: Vec<Step>,
    /// One for each column of the result.
    pub lineage: Vec<Lineage>,
    /// The columns that decide whether a row passes, and all that are more than copied.
    pub tested: BTreeSet<usize>,
    pub computed: BTreeSet<usize>,
}

pub fn evaluate(formulas: &[Formula], rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    formulas.iter().map(|own| own.evaluate(rows)?.into_array(rows.num_rows())).collect()
}

impl Frame {
    pub fn new(batch: RecordBatch) -> Self {
        Self { stems: UInt32Array::from_iter_values(0..batch.num_rows() as u32), batch }
    }

    pub fn filter(self, condition: &Formula) -> Result<Self> {
        let passes = cast(&condition.evaluate(&self.batch)?.into_array(self.batch.num_rows())?, &DataType::Boolean)?;
        let stems = filter(&self.stems, passes.as_boolean())?.as_primitive().clone();
        Ok(Self { batch: filter_record_batch(&self.batch, passes.as_boolean())?, stems })
    }

    pub fn retain(&self, keep: impl Fn(usize) -> bool) -> Result<Self> {
        let rows = UInt32Array::from_iter_values((0..self.stems.len() as u32).filter(|row| keep(*row as usize)));
        self.with(self.batch.schema_ref(), take_all(self.batch.columns(), &rows)?, &rows)
    }

    fn with(&self, schema: &SchemaRef, columns: Vec<ArrayRef>, rows: &UInt32Array) -> Result<Self> {
        Ok(Self {
            batch: batch(schema, columns, rows.len())?,
            stems: take(&self.stems, rows, None)?.as_primitive().clone(),
        })
    }

    fn unnest(&self, list: usize, sources: &[usize], schema: &SchemaRef) -> Result<Self> {
        let at = sources.iter().position(|source| *source == list).unwrap_or(0);
        let lists = cast(self.batch.column(list), &DataType::new_list(schema.field(at).data_type().clone(), true))?;
        let lists = lists.as_list::<i32>();
        let items = |row: usize| {
            (lists.value_offsets()[row]..lists.value_offsets()[row + 1]).map(move |at| (row as u32, at as u32))
        };
        let (rows, items): (Vec<_>, Vec<_>) =
            (0..lists.len()).filter(|row| lists.is_valid(*row)).flat_map(items).unzip();
        let (rows, items) = (UInt32Array::from(rows), UInt32Array::from(items));
        let column = |source: &usize| match *source == list {
            true => Ok(take(lists.values(), &items, None)?),
            false => Ok(take(self.batch.column(*source), &rows, None)?),
        };
        self.with(schema, sources.iter().map(column).collect::<Result<_>>()?, &rows)
    }

    fn look_up(&self, join: &LookupJoin, lookups: &mut Lookups) -> Result<Self> {
        let (len, keys) = (self.batch.num_rows(), evaluate(&join.keys[0], &self.batch)?);
        let found = lookups.find(&join.branch.input, &join.by, &as_rows(&keys, len)?)?;
        let stored = crate::columns::Reader::default().columns(&found, &join.branch.columns, false)?;
        let theirs = run(&join.branch.steps, join.branch.frame(&stored, &found, true)?, lookups)?.batch;
        let mut index = HashMap::<i64, Vec<u32>>::new();
        for (row, hash) in (0..).zip(hashes(&evaluate(&join.keys[1], &theirs)?, theirs.num_rows(), true)?) {
            index.entry(hash).or_default().extend((hash != 0).then_some(row));
        }
        let mut pairs = Vec::new();
        for (row, partners) in
            (0..).zip(hashes(&keys, len, true)?).filter_map(|(row, hash)| Some((row, index.get(&hash)?)))
        {
            if partners.len() > PARTNERS_MAX {
                return exec_err!("it meets over {PARTNERS_MAX} rows of `{}`", join.branch.input);
            }
            pairs.extend(partners.iter().map(|partner| (row, Some(*partner))));
        }
        check_pairs(len, pairs.len() * (row_bytes(&self.batch) + row_bytes(&theirs)))?;
        let join_up = |pairs: &[(u32, Option<u32>)]| {
            let (left, right) =
                (UInt32Array::from_iter_values(pairs.iter().map(|own| own.0)), pairs.iter().map(|own| own.1));
            let columns =
                [take_all(self.batch.columns(), &left)?, take_all(theirs.columns(), &UInt32Array::from_iter(right))?];
            self.with(&join.schema, columns.concat(), &left)
        };
        let met = Self::new(join_up(&pairs)?.batch).filter(&join.condition)?;
        let mut pairs = Vec::from_iter(met.stems.values().iter().map(|at| pairs[*at as usize]));
        if join.is_outer {
            let alone = (0..len as u32).filter(|row| pairs.binary_search_by_key(row, |own| own.0).is_err());
            pairs.extend(Vec::from_iter(alone.map(|row| (row, None))));
            pairs.sort_by_key(|own| own.0);
        }
        join_up(&pairs)
    }
}

pub fn run(steps: &[Step], frame: Frame, lookups: &mut Lookups) -> Result<Frame> {
    steps.iter().try_fold(frame, |frame, step| match step {
        Step::Filter(condition) => frame.filter(condition),
        Step::Project(formulas, schema) => {
            let columns = evaluate(formulas, &frame.batch)?.into_iter().zip(schema.fields());
            let columns = columns.map(|(array, field)| cast(&array, field.data_type())).collect::<Result<_>>()?;
            Ok(Frame { batch: batch(schema, columns, frame.stems.len())?, stems: frame.stems })
        }
        Step::Unnest(list, sources, schema) => frame.unnest(*list, sources, schema),
        Step::Lookup(join) => frame.look_up(join, lookups),
    })
}

impl Branch {
    /// Unless `is_whole`, a decimal that is only copied is left out, since SQL has no room for every decimal.
    pub fn frame(&self, stored: &[ArrayRef], rows: &Rows, is_whole: bool) -> Result<Frame> {
        let convert = |(at, array): (usize, &ArrayRef)| match self.schema.field(at).data_type() {
            kind if kind == array.data_type() || is_whole || self.computed.contains(&at) => cast(array, kind),
            kind => Ok(datafusion::arrow::array::new_null_array(kind, array.len())),
        };
        Ok(Frame::new(batch(&self.schema, stored.iter().enumerate().map(convert).collect::<Result<_>>()?, rows.len())?))
    }
}

/// Calls `attempt` with starts and lengths, halving where it fails. Returns the rows that it fails on, with the reasons.
/// An external error is about the task, and not about a row.
pub fn isolate(
    len: usize,
    mut attempt: impl FnMut(usize, usize) -> Result<()>,
) -> Result<Vec<(usize, String)>, Failure> {
    let (mut open, mut failed) = (Vec::from_iter((len > 0).then_some((0, len))), Vec::new());
    while let Some((start, len)) = open.pop() {
        match attempt(start, len) {
            Ok(()) => {}
            Err(error @ DataFusionError::External(_)) => return Err(explain(&error).into()),
            Err(error) if len == 1 => failed.push((start, explain(&error))),
            Err(_) => open.extend([(start + len / 2, len - len / 2), (start, len / 2)]),
        }
    }
    Ok(failed)
}
