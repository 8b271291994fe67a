//! The stage that reads one of a flow's topics. It writes the result, or hands rows to the flow's keeper.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{Array, AsArray, UInt32Array};
use datafusion::common::exec_err;
use millrace_model::options::fits;
use millrace_model::{Batch, Column, ColumnType, Control, DEAD, Millis, Op, Rows, Shared, TableSchema, digest};
use millrace_runtime::DeadLetters;
use millrace_runtime::stage::{Context, Delivery, Failure, Processor, ProcessorPlan, State, Txn};

use super::Flow;
use super::compile::Program;
use super::keeping::Label;
use super::lookups::Lookups;
use super::output::{Form, Output};
use super::passing::Passage;
use super::steps::{Branch, Frame, isolate, run};
use crate::arrays::{cast, choose, inserts, pieces, retain, stored_type, to_stored};
use crate::columns::{Reader, notice_missing, rows_of};
use crate::statement::explain;

/// Of the schemas that it has met.
const FITS_MAX: usize = 4096;

pub struct ReadingPlan {
    pub flow: Arc<Flow>,
    pub topic: String,
}

/// The flow for rows of one schema.
struct Fit {
    input: Arc<TableSchema>,
    program: Arc<Program>,
    /// For each branch, unless there is a keeper.
    passages: Vec<(Passage, Form)>,
}

struct Reading {
    flow: Arc<Flow>,
    topic: String,
    context: Context,
    reader: Reader,
    lookups: Lookups,
    output: Output,
    fits: HashMap<millrace_model::Namespace, Arc<Fit>>,
    /// How many partitions the keeper has.
    parts: u32,
    is_ready: bool,
    is_announced: bool,
}

/// By row of a batch, why it has failed.
type Fates = BTreeMap<usize, String>;

impl ProcessorPlan for ReadingPlan {
    fn open(&self, context: Context, state: State) -> Result<Box<dyn Processor>, Failure> {
        let flow = &self.flow;
        Ok(Box::new(Reading {
            lookups: Lookups::open(&flow.lookups, flow.max_state, &state)?,
            output: Output::open(&flow.dress, &context, &state)?,
            parts: flow.parts(&context)?,
            flow: flow.clone(),
            topic: self.topic.clone(),
            reader: Reader::default(),
            fits: HashMap::new(),
            is_ready: false,
            is_announced: false,
            context,
        }))
    }

    fn reach(&self, _: &str) -> Option<Millis> {
        Some(0)
    }
}

impl Reading {
    fn fit(&mut self, input: &Arc<TableSchema>, txn: &mut Txn) -> Result<Arc<Fit>, Failure> {
        if let Some(fit) = self.fits.get(&input.namespace).filter(|fit| fit.input == *input) {
            return Ok(fit.clone());
        }
        let (flow, table) = (&self.flow, input.namespace.qualified());
        let unfit =
            |why| format!("its SQL does not fit version {} of `{table}`: {}", input.namespace.version(), explain(&why));
        let program =
            flow.program.clone().map_or_else(|| flow.compile(&input.columns).map(Arc::new), Ok).map_err(unfit)?;
        let ours = program
            .branches
            .iter()
            .filter(|(_, own)| flow.inputs[&own.input].is_one && flow.inputs[&own.input].from.contains(&table));
        ours.for_each(|(_, branch)| notice_missing(&branch.columns, input, &self.context.monitor));
        let mut passages = Vec::new();
        for (_, branch) in program.branches.iter().filter(|_| program.keeper.is_none()) {
            let mut schema = flow.dress.schema(program.output.iter().map(|(_, own)| own.clone()).collect(), 0)?;
            let passage = Passage::new(flow, &program, branch, input, &mut schema)?;
            passages.push((passage, self.output.form(if flow.program.is_some() { "" } else { &table }, schema, txn)?));
        }
        if self.fits.len() >= FITS_MAX {
            self.fits.clear();
        }
        let fit = Arc::new(Fit { input: input.clone(), program, passages });
        self.fits.insert(input.namespace.clone(), fit.clone());
        Ok(fit)
    }

    fn takes(&self, input: &str, batch: &Batch) -> bool {
        let input = &self.flow.inputs[input];
        let is_named = |pattern: &String| batch.namespace().is_some_and(|own| fits(pattern, &own.to_string()));
        input.topics.contains(&self.topic)
            && batch.is_among(&input.from, &self.topic)
            && input.namespace.as_ref().is_none_or(is_named)
    }

    /// Splits a frame among the keeper's partitions.
    fn hand_over(&self, fit: &Fit, side: usize, frame: &Frame) -> datafusion::common::Result<Vec<(u32, Rows)>> {
        let (times, all) = (cast(frame.batch.column(0), &ColumnType::Datetime.arrow())?, frame.batch.schema());
        if times.null_count() > 0 {
            return exec_err!("it has no time, since `{}` is null", all.field(0).name());
        }
        let columns = all.fields().iter().skip(1).map(|own| Column::new(own.name(), stored_type(own.data_type())));
        let feeder = digest(format!("{}/{}", self.topic, self.context.partition));
        let schema = Label { side, feeder, shape: self.flow.shape, parts: self.parts }.schema(columns.collect())?;
        let stored = frame.batch.columns()[1..].iter().map(to_stored).collect::<Result<_, _>>()?;
        let arrays = inserts(stored, times.as_primitive().clone());
        let rows = |arrays| Rows::new(schema.clone(), arrays).or_else(|why| exec_err!("{why}"));
        let Some((keeper, _)) = fit.program.keeper.as_ref().filter(|_| self.parts > 1) else {
            return Ok(vec![(0, rows(arrays)?)]);
        };
        let hashes = keeper.hashes(&frame.batch)?;
        let part = |part: u32| {
            let own = (0..).zip(&hashes).filter(|(_, hash)| **hash % i64::from(self.parts) == i64::from(part));
            Ok((part, rows(choose(&arrays, &UInt32Array::from_iter_values(own.map(|(row, _)| row)))?)?))
        };
        (0..self.parts).map(part).collect()
    }

    /// Marks in `is_done` the rows that something has come of.
    fn pass(
        &mut self,
        fit: &Fit,
        at: usize,
        rows: &Rows,
        is_done: &mut [bool],
        txn: &mut Txn,
    ) -> Result<Fates, Failure> {
        let ((side, branch), passage): (&(usize, Branch), _) = (&fit.program.branches[at], fit.passages.get(at));
        let (in_body, mut made, mut handed) = (self.flow.inputs[&branch.input].in_body, Vec::new(), Vec::new());
        let mut fates = Fates::from_iter(isolate(rows.len(), |start, len| {
            let rows = rows.slice(start, len);
            if rows.op(0) == Op::Truncate {
                let kept = passage.and_then(|(passage, form)| passage.truncate(&rows, &form.clear));
                if kept.is_some() && !self.flow.inputs[&branch.input].is_one {
                    let why = format!(
                        "`{}` was emptied, and its rows stay among those of the flow's other tables",
                        fit.input.namespace.qualified()
                    );
                    self.context.monitor.notice("truncate", &why);
                    return Ok(());
                }
                made.extend(kept.map(|arrays| (start, arrays, UInt32Array::from_iter_values(0..len as u32))));
                return Ok(());
            }
            let stored = self.reader.columns(&rows, &branch.columns, in_body)?;
            let mut frame = branch.frame(&stored, &rows, passage.is_none())?;
            if let Some((passage, _)) = passage {
                frame = passage.without_deletes(frame, &rows)?;
            }
            let frame = run(&branch.steps, frame, &mut self.lookups)?;
            match passage {
                Some((passage, form)) => {
                    let (arrays, stems) =
                        passage.finish((&fit.program, branch, &form.clear.key), (&rows, &stored), frame)?;
                    made.push((start, arrays, stems));
                }
                None => {
                    handed.extend(self.hand_over(fit, *side, &frame)?);
                    frame.stems.values().iter().for_each(|stem| is_done[start + *stem as usize] = true);
                }
            }
            Ok(())
        })?);
        for (part, rows) in handed {
            pieces(&rows).try_for_each(|rows| txn.write(&self.flow.keyed, part, &Batch::Rows(rows)))?;
        }
        for ((start, arrays, stems), (passage, form)) in made.into_iter().zip(passage.into_iter().cycle()) {
            let mut result = Rows::new(form.clear.clone(), arrays)?;
            result.is_snapshot = rows.is_snapshot;
            stems.values().iter().for_each(|stem| is_done[start + *stem as usize] = true);
            let withheld = self.output.write(form, &result, passage.needs_ids, txn)?;
            fates.extend(withheld.into_iter().map(|(row, why)| (start + stems.value(row) as usize, why)));
        }
        Ok(fates)
    }

    fn read(&mut self, delivery: &Delivery, txn: &mut Txn) -> Result<(), Failure> {
        let (batch, flow) = (&delivery.batch, self.flow.clone());
        let is_ours = batch.only_for().is_none_or(|stage| stage == self.context.stage)
            && flow.inputs.keys().any(|input| self.takes(input, batch));
        if let (Batch::Control(Control::Heartbeat { namespace, time }), true) = (batch, is_ours)
            && let Some((_, form)) = self.fits.values().flat_map(|fit| &fit.passages).next()
        {
            self.output.heartbeat(form, namespace, *time, txn)?;
        }
        let Some(mut rows) = if is_ours { rows_of(batch)? } else { None }.filter(|rows| !rows.is_empty()) else {
            txn.ledger.filtered += batch.items() as u64;
            return Ok(());
        };
        let fit = self.fit(rows.schema(), txn)?;
        let keeps_before = fit.passages.first().is_some_and(|(_, form)| form.clear.is_changes)
            || flow.statement.facts.names.contains("_op");
        if !keeps_before && rows.ops().contains(&(Op::Before as u8)) {
            rows = retain(&rows, |row| rows.op(row) != Op::Before)?;
        }
        let (mut is_done, mut fates) = (vec![false; rows.len()], Fates::new());
        for at in Vec::from_iter(
            (0..fit.program.branches.len()).filter(|at| self.takes(&fit.program.branches[*at].1.input, batch)),
        ) {
            fates.extend(self.pass(&fit, at, &rows, &mut is_done, txn)?);
        }
        fates.keys().for_each(|row| is_done[*row] = false);
        let done = is_done.iter().filter(|is_done| **is_done).count();
        txn.ledger.done += done as u64;
        txn.ledger.dead += fates.len() as u64;
        txn.ledger.filtered += (batch.items() - done - fates.len()) as u64;
        if fates.is_empty() {
            return Ok(());
        }
        let (stage, mut shared) = (&self.context.stage, &Shared::default());
        let mut letters = DeadLetters::new(stage, &self.topic, delivery.origin);
        match batch {
            _ if !flow.dress.masks.is_empty() => fates.keys().for_each(|row| {
                let why = format!("the flow or a mask has failed on the row with `_seq` {}", rows.seqs()[*row]);
                letters.push_reference(
                    rows.times()[*row] / 1000,
                    *row * usize::from(batch.namespace().is_none()),
                    None,
                    &why,
                )
            }),
            Batch::Events(events) => {
                shared = events.shared();
                // Another branch may have taken it, and would again.
                let target = Some(&**stage).filter(|_| fit.program.branches.len() == 1);
                let failed = events.iter().enumerate().filter_map(|(at, event)| Some((at, event, fates.get(&at)?)));
                failed.for_each(|(at, event, why)| letters.push(&event, at, target, why));
            }
            _ => fates.iter().for_each(|(row, why)| letters.push_row(&rows, *row, why)),
        }
        self.context.monitor.dead_letters(fates.len() as u64);
        txn.write_packed(DEAD, 0, letters.finish(shared)?);
        Ok(())
    }
}

impl Processor for Reading {
    fn tick(&mut self, _: Millis, txn: &mut Txn) -> Result<(), Failure> {
        // Its columns are shown before it has had a row.
        if let Some(program) = self.flow.program.as_ref().filter(|own| own.keeper.is_none() && !self.is_announced) {
            self.output.form(
                "",
                self.flow.dress.schema(program.output.iter().map(|(_, own)| own.clone()).collect(), 0)?,
                txn,
            )?;
        }
        (self.is_announced, self.is_ready) = (true, self.lookups.follow(&self.context, txn)?);
        Ok(())
    }

    fn process(&mut self, deliveries: &[Delivery], txn: &mut Txn) -> Result<(), Failure> {
        deliveries.iter().try_for_each(|delivery| self.read(delivery, txn))
    }

    fn committed(&mut self) {
        self.output.committed();
    }

    fn appetite(&self) -> usize {
        if self.is_ready { usize::MAX } else { 0 }
    }

    fn pause(&self) -> Option<Duration> {
        (!self.is_ready).then_some(Duration::from_millis(100))
    }
}
