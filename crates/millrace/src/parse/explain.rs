//! `parse --explain`.

use std::io::{self, Write};

use millrace_codecs::lossy;
use millrace_model::EventBatch;
use millrace_rules::Worker;
use millrace_tables::Bound;
use millrace_tables::explain::Explained;
use serde_json::json;

use crate::grid::printable;

pub fn explain(tables: &[Bound], events: &EventBatch, file: &str, first_line: usize, as_json: bool) -> io::Result<()> {
    let (mut out, mut worker) = (io::BufWriter::new(io::stdout().lock()), Worker::default());
    for (event, number) in events.iter().zip(first_line..) {
        let line = lossy(event.body);
        if !as_json {
            writeln!(out, "{file}:{number}: {}", printable(&line))?;
        }
        for bound @ Bound { table, .. } in tables {
            let Explained { outcome, mut steps, .. } = millrace_tables::explain::explain(bound, &event, &mut worker);
            for told in steps.iter_mut().filter(|told| told.is_saved) {
                let columns = told.columns.iter_mut().zip(table.columns());
                columns.for_each(|((name, _), column)| *name += &format!(" ({})", column.kind.name()));
            }
            if as_json {
                let steps = steps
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
            for told in &steps {
                writeln!(
                    out,
                    "    {}{}{}",
                    told.step,
                    if told.result.is_empty() { "" } else { ": " },
                    printable(&told.result)
                )?;
                for (position, (name, text)) in told.columns.iter().enumerate() {
                    let label = if told.is_saved { name.clone() } else { format!("{position} {name}") };
                    let text = text.as_ref().map_or("null".to_owned(), |text| format!("`{text}`"));
                    writeln!(out, "      {} = {}", printable(label.trim_end()), printable(&text))?;
                }
            }
        }
    }
    out.flush()
}
