//! A flow without state: each row of the result stems from one row, and has its time, host, operation and id.

use std::collections::BTreeSet;

use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray, BooleanArray, UInt8Array, UInt32Array, new_null_array};
use datafusion::arrow::compute::{nullif, take};
use datafusion::common::{Result, exec_err};
use millrace_model::{Arrays, ColumnType, Form, Op, Rows, TableSchema};

use super::Flow;
use super::compile::Program;
use super::steps::{Branch, Frame, Step};
use crate::arrays::{choose, to_stored};
use crate::columns::is_raw;

/// How a branch's result follows from rows of one schema.
pub struct Passage {
    /// For each of the branch's columns, its position in those rows.
    places: Vec<Option<usize>>,
    /// Its rows are changes too, and keep their operations.
    keeps_ops: bool,
    pub needs_ids: bool,
    /// A change that no longer passes deletes its row.
    deletes: bool,
}

impl Passage {
    /// Fills in what `schema` has from the input.
    pub fn new(
        flow: &Flow,
        program: &Program,
        branch: &Branch,
        input: &TableSchema,
        schema: &mut TableSchema,
    ) -> Result<Self, String> {
        let is_log = flow.statement.facts.names.contains("_op");
        let places =
            Vec::from_iter(branch.columns.iter().map(|column| input.columns.iter().position(|own| own == column)));
        let needs_ids = program.branches.len() > 1 || branch.steps.iter().any(|step| matches!(step, Step::Unnest(..)));
        let keeps_ops = !needs_ids && !is_log && (input.is_changes || !input.key.is_empty());
        let sources = Vec::from_iter(program.output.iter().map(|(at, _)| places[branch.lineage[*at].copy_of?]));
        if !needs_ids {
            schema.masked =
                (0..sources.len()).filter(|at| sources[*at].is_some_and(|own| input.masked.contains(&own))).collect();
            schema.forms = sources.iter().map(|own| own.map(|at| input.form(at)).unwrap_or_default()).collect();
            schema.forms.truncate(if schema.forms.iter().all(|form| *form == Form::Plain) { 0 } else { sources.len() });
        }
        if keeps_ops {
            let key = input.key.iter().map(|at| sources.iter().position(|own| *own == Some(*at)));
            (schema.key, schema.is_changes, schema.may_omit) =
                (key.collect::<Option<_>>().unwrap_or_default(), input.is_changes, input.may_omit);
        }
        let is_of_key =
            |reads: &BTreeSet<usize>| reads.iter().all(|at| places[*at].is_some_and(|at| input.key.contains(&at)));
        let own = Vec::from_iter(
            program.output.iter().enumerate().filter(|(_, (_, column))| flow.dress.key.contains(&column.name)),
        );
        let is_same = own.len() == schema.key.len() && own.iter().all(|(at, _)| schema.key.contains(at));
        let is_steady =
            is_of_key(&branch.tested) && own.iter().all(|(_, (at, _))| is_of_key(&branch.lineage[*at].reads));
        if keeps_ops && !input.key.is_empty() && !own.is_empty() && !is_same && !is_steady {
            let why = "so a change could leave its old row behind; remove `key`, and pass the input's key as it is";
            return Err(format!(
                "its `key` or its filter uses more than the key of `{}`, {why}",
                input.namespace.qualified()
            ));
        }
        let deletes = !schema.key.is_empty() && (own.is_empty() || is_same);
        Ok(Self { places, keeps_ops, needs_ids: needs_ids || is_raw(input), deletes })
    }

    /// A delete may have nothing but its key, and needs no more.
    pub fn without_deletes(&self, frame: Frame, rows: &Rows) -> Result<Frame> {
        match self.deletes && rows.ops().contains(&(Op::Delete as u8)) {
            true => frame.retain(|row| rows.op(row) != Op::Delete),
            false => Ok(frame),
        }
    }

    /// A truncate has no values to work on.
    pub fn truncate(&self, rows: &Rows, schema: &TableSchema) -> Option<Arrays> {
        let columns = schema.columns.iter().map(|own| new_null_array(&own.kind.arrow(), rows.len())).collect();
        self.keeps_ops.then(|| Arrays { columns, unchanged: None, ..rows.arrays() })
    }

    /// For a row, a bit for each column of the result that is made only of values that an update has left out.
    fn unchanged(&self, program: &Program, branch: &Branch, rows: &Rows, row: usize) -> Result<Vec<u8>> {
        let is_needed = !self.deletes || rows.op(row) != Op::Delete;
        let is_absent = |at: &usize| is_needed && self.places[*at].is_some_and(|at| rows.is_unchanged(row, at));
        let absent = BTreeSet::from_iter((0..self.places.len()).filter(is_absent));
        let (mut bits, mut needed) =
            (vec![0; program.output.len().div_ceil(8)], branch.tested.intersection(&absent).next());
        for (at, reads) in program.output.iter().map(|(at, _)| &branch.lineage[*at].reads).enumerate() {
            match reads.iter().find(|own| absent.contains(own)) {
                Some(_) if self.keeps_ops && reads.is_subset(&absent) => bits[at / 8] |= 1 << (at % 8),
                lacking => needed = needed.or(lacking),
            }
        }
        match needed.map(|at| &branch.columns[*at].name) {
            Some(name) => {
                exec_err!("the change leaves out `{name}`, which the flow needs; give the table REPLICA IDENTITY FULL")
            }
            None => Ok(bits),
        }
    }

    /// `stored` has the branch's columns of `rows`. Returns the row that each of the result stems from too.
    pub fn finish(
        &self,
        (program, branch, key): (&Program, &Branch, &[usize]),
        (rows, stored): (&Rows, &[ArrayRef]),
        frame: Frame,
    ) -> Result<(Arrays, UInt32Array)> {
        // Each a row of the input, with its place in the frame if it has passed.
        let mut order = Vec::from_iter((0..).zip(frame.stems.values()).map(|(at, stem)| (*stem, Some(at))));
        if self.deletes {
            if frame.stems.values().windows(2).any(|pair| pair[0] == pair[1]) {
                return exec_err!("it meets several rows of a lookup, which cannot all have its key");
            }
            let is_gone = |row: &u32| {
                matches!(rows.op(*row as usize), Op::Update | Op::Delete)
                    && frame.stems.values().binary_search(row).is_err()
            };
            order.extend((0..rows.len() as u32).filter(is_gone).map(|row| (row, None)));
            order.sort_by_key(|(stem, _)| *stem);
        }
        let (stems, places) = (
            UInt32Array::from_iter_values(order.iter().map(|own| own.0)),
            UInt32Array::from_iter(order.iter().map(|own| own.1)),
        );
        let (has_gone, is_all) =
            (order.len() > frame.stems.len(), stems.values().iter().copied().eq(0..rows.len() as u32));
        let gone = BooleanArray::from_iter(order.iter().map(|own| Some(own.1.is_none())));
        let column = |(number, (at, column)): (usize, &(usize, millrace_model::Column))| {
            let is_copy = |own: &usize| branch.columns[*own].kind == column.kind || column.kind == ColumnType::String;
            let array = match branch.lineage[*at].copy_of.filter(is_copy) {
                Some(source) if is_all => stored[source].clone(),
                Some(source) => take(&stored[source], &stems, None)?,
                None if has_gone => take(&to_stored(frame.batch.column(*at))?, &places, None)?,
                None => to_stored(frame.batch.column(*at))?,
            };
            Ok(if has_gone && !key.contains(&number) { nullif(&array, &gone)? } else { array })
        };
        let mut arrays = choose(&Arrays { columns: Vec::new(), unchanged: None, ..rows.arrays() }, &stems)?;
        arrays.columns = program.output.iter().enumerate().map(column).collect::<Result<_>>()?;
        if !self.keeps_ops {
            arrays.ops = UInt8Array::from_value(Op::Insert as u8, order.len());
        } else if has_gone {
            arrays.ops =
                order.iter().map(|(stem, at)| at.map_or(Op::Delete, |_| rows.op(*stem as usize)) as u8).collect();
        }
        if rows.has_unchanged() {
            let all =
                (0..rows.len()).map(|row| self.unchanged(program, branch, rows, row)).collect::<Result<Vec<_>>>()?;
            let all = take(&BinaryArray::from_iter_values(all), &stems, None)?;
            arrays.unchanged = self.keeps_ops.then(|| all.as_binary().clone());
        }
        Ok((arrays, stems))
    }
}
