//! `parse --explain`.

use std::io::{self, Write};

use millrace_codecs::{lossy, write_value};
use millrace_model::{EventBatch, Value};
use millrace_rules::{Outcome, Rules, StepResult, Trace, Worker};
use millrace_tables::Bound;
use serde_json::json;

use crate::grid::printable;

/// What one step did.
struct Told {
    step: String,
    /// In words, unless it gave a row.
    result: String,
    /// Each column's name, which may be empty, and its text unless it is null.
    columns: Vec<(String, Option<String>)>,
    /// The columns have positions that a later step could use.
    numbered: bool,
}

struct Recorder<'a> {
    rules: &'a Rules,
    steps: Vec<Told>,
}

impl Trace for Recorder<'_> {
    fn step(&mut self, step: usize, result: StepResult<'_, '_>) {
        let mut told = Told {
            step: self.rules.step_labels()[step].clone(),
            result: String::new(),
            columns: Vec::new(),
            numbered: false,
        };
        match result {
            StepResult::Row(cells) => {
                told.columns = cells
                    .iter()
                    .map(|cell| (cell.name.to_owned(), (!cell.is_null()).then(|| cell.text.to_owned())))
                    .collect();
                told.numbered = true;
            }
            StepResult::Saved(values) => {
                let text = |value: Value<'_>| {
                    let mut text = Vec::new();
                    write_value(&mut text, value);
                    (value != Value::Null).then(|| lossy(&text).into_owned())
                };
                let columns = self.rules.columns().iter().zip(values);
                told.columns = columns
                    .map(|(column, value)| (format!("{} ({})", column.name, column.kind.name()), text(*value)))
                    .collect();
            }
            StepResult::Rows(count) => told.result = format!("{count} rows, each of which goes on"),
            StepResult::Dropped => told.result = "dropped".to_owned(),
            StepResult::Missed(why) => told.result = format!("no match: {why}"),
            StepResult::Failed(why) => told.result = format!("failed: {why}"),
        }
        self.steps.push(told);
    }
}

pub fn explain(tables: &[Bound], events: &EventBatch, file: &str, first_line: usize, as_json: bool) -> io::Result<()> {
    let (mut out, mut worker) = (io::BufWriter::new(io::stdout().lock()), Worker::default());
    for (event, number) in events.iter().zip(first_line..) {
        let line = lossy(event.body);
        if !as_json {
            writeln!(out, "{file}:{number}: {}", printable(&line))?;
        }
        for Bound { table, .. } in tables {
            let mut recorder = Recorder { rules: &table.rules, steps: Vec::new() };
            let outcome = match worker.apply(&table.rules, &line, &event, &mut recorder, |_, _| {}) {
                Outcome::Rows(_) => "matched",
                Outcome::Dropped => "filtered",
                Outcome::Missed => "unmatched",
                Outcome::Failed(_) => "failed",
            };
            if as_json {
                let steps = recorder
                    .steps
                    .iter()
                    .map(|told| json!({ "step": told.step, "result": told.result, "columns": told.columns }));
                let steps: Vec<_> = steps.collect();
                writeln!(
                    out,
                    "{}",
                    json!({ "file": file, "line": number, "text": line, "table": table.name, "outcome": outcome, "steps": steps })
                )?;
                continue;
            }
            writeln!(out, "  table {}: {outcome}", table.name)?;
            for told in &recorder.steps {
                writeln!(
                    out,
                    "    {}{}{}",
                    told.step,
                    if told.result.is_empty() { "" } else { ": " },
                    printable(&told.result)
                )?;
                for (position, (name, text)) in told.columns.iter().enumerate() {
                    let label = if told.numbered { format!("{position} {name}") } else { name.clone() };
                    let text = text.as_ref().map_or("null".to_owned(), |text| format!("`{text}`"));
                    writeln!(out, "      {} = {}", printable(label.trim_end()), printable(&text))?;
                }
            }
        }
    }
    out.flush()
}
