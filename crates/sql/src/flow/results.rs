//! Writing what a keeper has closed.

use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{take, take_record_batch};
use datafusion::common::Result;
use millrace_model::{Column, DEAD, Origin, Rows, Shared};
use millrace_runtime::DeadLetters;
use millrace_runtime::stage::{Context, Failure, Txn};

use super::Flow;
use super::compile::Program;
use super::lookups::Lookups;
use super::output::{Form, Output};
use super::steps::{Frame, isolate, run};
use crate::arrays::{inserts, instants, loose, stored_type, to_stored};

/// Results, before what the statement does to them last. Each has the time at which it became certain.
pub struct Closed {
    pub rows: RecordBatch,
    pub times: Vec<i64>,
}

pub struct Results<'a> {
    pub flow: &'a Flow,
    pub program: &'a Program,
    pub context: &'a Context,
    pub form: &'a Form,
    pub lookups: &'a mut Lookups,
    pub output: &'a mut Output,
    pub txn: &'a mut Txn,
}

impl Results<'_> {
    /// With masks, a reason ends before its colon, after which it may quote a value.
    pub fn set_aside(&mut self, rows: &Rows, failed: &[(usize, String)], origin: Origin) -> Result<(), Failure> {
        if failed.is_empty() {
            return Ok(());
        }
        let mut letters = DeadLetters::new(&self.context.stage, &self.flow.keyed, origin);
        for (row, why) in failed {
            match self.flow.dress.masks.is_empty() {
                true => letters.push_row(rows, *row, why),
                false => letters.push_reference(
                    rows.times()[*row] / 1000,
                    0,
                    None,
                    why.split(':').next().unwrap_or_default(),
                ),
            }
        }
        self.context.monitor.dead_letters(failed.len() as u64);
        self.txn.write_packed(DEAD, 0, letters.finish(&Shared::default())?);
        Ok(())
    }

    /// Its inputs are done already, so a result that fails is only noted in the ledger.
    pub fn fail(&mut self, Closed { rows, times }: Closed, failed: Vec<(usize, String)>) -> Result<(), Failure> {
        let columns =
            rows.schema().fields().iter().map(|own| Column::new(own.name(), stored_type(own.data_type()))).collect();
        let shown = Rows::new(
            loose(columns)?,
            inserts(rows.columns().iter().map(to_stored).collect::<Result<_>>()?, instants(times)),
        )?;
        self.txn.ledger.note("results that went to _dead", failed.len() as u64);
        let failed = Vec::from_iter(failed.into_iter().map(|(row, why)| (row, format!("a result has failed: {why}"))));
        self.set_aside(&shown, &failed, Origin::default())
    }

    pub fn emit(&mut self, Closed { rows, times }: Closed) -> Result<(), Failure> {
        let (steps, mut order) =
            (self.program.keeper.as_ref().map_or(&[][..], |(_, steps)| steps), Vec::from_iter(0..times.len() as u32));
        order.sort_by_key(|row| times[*row as usize]);
        let times = Vec::from_iter(order.iter().map(|row| times[*row as usize]));
        let (rows, mut made) = (take_record_batch(&rows, &UInt32Array::from(order))?, Vec::new());
        let failed = isolate(times.len(), |start, len| {
            let frame = run(steps, Frame::new(rows.slice(start, len)), self.lookups)?;
            let columns =
                self.program.output.iter().map(|(at, _)| to_stored(frame.batch.column(*at))).collect::<Result<_>>()?;
            made.push(inserts(
                columns,
                take(&instants(times[start..start + len].to_vec()), &frame.stems, None)?.as_primitive().clone(),
            ));
            Ok(())
        })?;
        for arrays in made {
            let result = Rows::new(self.form.clear.clone(), arrays)?;
            let withheld = self.output.write(self.form, &result, true, self.txn)?;
            self.txn.ledger.note("results that went to _dead", withheld.len() as u64);
            self.set_aside(&result, &withheld, Origin::default())?;
        }
        if failed.is_empty() { Ok(()) } else { self.fail(Closed { rows, times }, failed) }
    }
}
