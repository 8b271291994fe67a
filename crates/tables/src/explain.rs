//! What each step of a table does to a line.

use std::sync::Arc;

use millrace_codecs::{lossy, write_value};
use millrace_masks::Masker;
use millrace_model::{Event, Op, Rows, RowsBuilder, TableSchema, Value};
use millrace_rules::{Outcome, Rules, StepResult, Trace, Worker};

use crate::Bound;

/// What one step did.
pub struct Told {
    pub step: String,
    /// In words, unless it gave a row.
    pub result: String,
    /// Each column's name, which may be empty, and its text unless it is null.
    pub columns: Vec<(String, Option<String>)>,
    /// The columns are the table's own, and not those of a row that a later step could use.
    pub is_saved: bool,
}

pub struct Explained {
    /// `matched`, `filtered`, `unmatched` or `failed`.
    pub outcome: &'static str,
    pub steps: Vec<Told>,
    pub rows: Vec<Vec<Option<String>>>,
}

struct Recorder<'a>(&'a Rules, Vec<Told>);

fn text(value: &Value<'_>) -> Option<String> {
    let mut text = Vec::new();
    write_value(&mut text, *value);
    (*value != Value::Null).then(|| lossy(&text).into_owned())
}

impl Trace for Recorder<'_> {
    fn step(&mut self, step: usize, result: StepResult<'_, '_>) {
        let (step, is_saved) = (self.0.step_labels()[step].clone(), matches!(result, StepResult::Saved(_)));
        let mut told = Told { step, result: String::new(), columns: Vec::new(), is_saved };
        match result {
            StepResult::Row(cells) => {
                let each =
                    cells.iter().map(|cell| (cell.name.to_owned(), (!cell.is_null()).then(|| cell.text.to_owned())));
                told.columns = each.collect();
            }
            StepResult::Saved(values) => {
                told.columns =
                    self.0.columns().iter().map(|column| column.name.clone()).zip(values.iter().map(text)).collect();
            }
            StepResult::Rows(count) => told.result = format!("{count} rows, each of which goes on"),
            StepResult::Dropped => told.result = "dropped".to_owned(),
            StepResult::Missed(why) => told.result = format!("no match: {why}"),
            StepResult::Failed(why) => told.result = format!("failed: {why}"),
        }
        self.1.push(told);
    }
}

/// Shows the rows as they would be stored. If a mask fails, it shows nothing that any step has made.
fn mask(explained: &mut Explained, rows: &Rows, masker: &Masker, schema: &Arc<TableSchema>) {
    let (rows, withheld) = masker.apply(rows, schema);
    explained.rows = (0..rows.len()).map(|row| rows.columns().map(|view| text(&view.get(row))).collect()).collect();
    for (told, row) in explained.steps.iter_mut().filter(|told| told.is_saved).zip(&explained.rows) {
        told.columns = schema.columns.iter().map(|column| column.name.clone()).zip(row.clone()).collect();
    }
    if let Some(first) = withheld.first() {
        let (step, result) = ("mask".to_owned(), format!("failed: {}", first.reason));
        let steps = vec![Told { step, result, columns: Vec::new(), is_saved: false }];
        *explained = Explained { outcome: "failed", steps, rows: Vec::new() };
    }
}

pub fn explain(Bound { table, schema }: &Bound, event: &Event<'_>, worker: &mut Worker) -> Explained {
    let (rules, masker) = (&table.rules, table.masker.as_ref());
    let (mut recorder, mut rows) = (Recorder(rules, Vec::new()), Vec::new());
    let mut clear = masker.map(|(_, clear)| RowsBuilder::new(clear.clone(), 1));
    let emit = |values: &[Value<'_>], time| match &mut clear {
        Some(builder) => builder.push(values, time, "", Op::Insert, 0),
        None => rows.push(values.iter().map(text).collect()),
    };
    let outcome = match worker.apply(rules, &lossy(event.body), event, &mut recorder, emit) {
        Outcome::Rows(_) => "matched",
        Outcome::Dropped => "filtered",
        Outcome::Missed => "unmatched",
        Outcome::Failed(_) => "failed",
    };
    let mut explained = Explained { outcome, steps: recorder.1, rows };
    if let Some(((masker, _), mut clear)) = masker.zip(clear) {
        mask(&mut explained, &clear.finish(), masker, schema);
    }
    explained
}
