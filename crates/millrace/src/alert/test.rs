//! `alert test`: a configuration's alerts on log files, through the same engine as `run`.

use std::cell::Cell;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use millrace_alerts::Rule;
use millrace_alerts::simulate::{Happening, Input, Part, Totals, simulate};
use millrace_model::Batch;
use millrace_model::options::fits;
use millrace_pipeline::{Entry, Pipeline, Place, Problem, Problems, Secrets};
use millrace_runtime::ConfigFile;
use millrace_tables::{Bound, Structurer};
use millrace_tail::Piece;
use millrace_topics::{Clock, SystemClock};

use super::TestArgs;
use crate::cli::FolderArgs;
use crate::parse::{Reading, choose, inputs, open, reading};
use crate::{Misuse, say};

struct Prepared {
    rules: Vec<Arc<Rule>>,
    /// Those that alerts read.
    tables: Vec<Bound>,
    /// One for each of those, and then one for the lines themselves.
    parts: Vec<Part>,
    reading: Reading,
}

/// An alert on a table gets that table's rows, and any other gets the lines, whichever topic it names.
fn prepare(args: &TestArgs, pipeline: &Pipeline, problems: &mut Problems) -> Option<Prepared> {
    if pipeline.alerts.is_empty() && !problems.has_errors() {
        problems.push(Problem::at(Place::default(), "there are no `alerts` to test"));
    }
    args.alert
        .iter()
        .filter_map(|name| choose(&pipeline.alerts, name, "alert").err())
        .for_each(|unknown| problems.push(unknown));
    let mut all = Rule::all(pipeline, problems);
    all.retain(|(_, rule)| args.alert.is_empty() || args.alert.contains(&rule.name));
    let (mut tables, mut parts) = (Vec::new(), Vec::new());
    let part = |topic: &str, columns: Option<&[_]>, reads: &dyn Fn(&Rule) -> bool, problems: &mut Problems| {
        let readers = all.iter().enumerate().filter(|(_, (_, rule))| reads(rule));
        let checked = |(at, (entry, rule)): (usize, &(&Entry, Rule))| {
            problems
                .keep(rule.check_input(topic, columns).map_err(|invalid| entry.options().locate(invalid)))
                .map(|()| at)
        };
        (topic.to_owned(), readers.filter_map(checked).collect())
    };
    for entry in &pipeline.tables {
        let reads = |rule: &Rule| rule.from.iter().any(|from| fits(from, &entry.name));
        if all.iter().any(|(_, rule)| reads(rule)) {
            let bound = problems.keep(Bound::alone(entry))?;
            parts.push(part(&entry.name, Some(bound.table.columns()), &reads, problems));
            tables.push(bound);
        }
    }
    let names = |entries: &[Entry], from: &str| entries.iter().any(|entry| fits(from, &entry.name));
    let is_raw = |from: &String| !names(&pipeline.tables, from) || names(&pipeline.sources, from);
    let only = Some(&pipeline.sources[..]).filter(|all| all.len() == 1).and_then(<[_]>::first);
    let only = only.filter(|entry| entry.get("type").is_some_and(|kind| kind.text() == "tail"));
    let source = args.source.as_deref().or(only.map(|entry| entry.name.as_str()));
    parts.push(part(
        source.unwrap_or("logs"),
        None,
        &|rule| rule.from.is_empty() || rule.from.iter().any(is_raw),
        problems,
    ));
    let rules = all.into_iter().map(|(_, rule)| Arc::new(rule)).collect();
    Some(Prepared { rules, tables, parts, reading: reading(pipeline, source, problems)? })
}

pub fn test(folder: &FolderArgs, args: &TestArgs) -> Result<ExitCode> {
    let config = folder.config.as_deref().filter(|_| folder.data_dir.is_none() && folder.name.is_none());
    let config =
        config.ok_or_else(|| Misuse::error("`alert test` takes a configuration with -c FILE, and no data folder"))?;
    let loaded = ConfigFile::open(config)
        .load(Secrets::Read, |pipeline, problems| prepare(args, pipeline, problems))
        .map_err(Misuse)?;
    say(loaded.warnings);
    let Prepared { rules, tables, parts, reading: (labels, envelope, lines) } =
        loaded.value.context("the configuration could not be read")?;
    let (now, tables, read, mut all) = (SystemClock.now(), &tables, &Cell::new(0), Vec::new());
    for path in inputs(&args.logs) {
        let ((name, mut stream), mut stamper, mut structurer, lines) =
            (open(path, &lines, &labels)?, labels.stamper(now), Structurer::default(), &lines);
        let next = move || {
            let Some(Piece { events, overlong }) =
                stream.read().map_err(|error| format!("cannot read {name}: {error}"))?
            else {
                return Ok(None);
            };
            if overlong > 0 {
                say(format_args!("warning: {name}: {}\n", lines.overlong_reason()));
            }
            read.set(read.get() + events.len());
            let events = envelope
                .iter()
                .fold(events, |events, envelope| envelope.open(&events, &mut stamper.resolver, now).events);
            let rows = if tables.is_empty() { Vec::new() } else { structurer.apply(tables, &events).rows };
            Ok(Some(
                rows.into_iter()
                    .map(|(table, rows)| (table, Batch::Rows(rows)))
                    .chain([(tables.len(), Batch::Events(events))])
                    .collect(),
            ))
        };
        all.push(Input { parts: parts.clone(), next: Box::new(next) });
    }
    let mut out = io::stdout().lock();
    let totals = simulate(&rules, all, now, |happening| match happening {
        Happening::Record(record) => Ok(writeln!(out, "{}", serde_json::to_string(&record)?)?),
        Happening::Matches(..) => Ok(()),
    });
    let Totals { matched, fired, late, overflow, gave_up, .. } = totals.map_err(|failure| {
        failure.downcast::<io::Error>().map_or_else(anyhow::Error::from_boxed, |error| (*error).into())
    })?;
    say(format_args!("{} in: {matched} matched, {fired} fired\n", read.get()));
    let warnings = [
        (late, "matches were beyond `lateness`, and were not counted"),
        (overflow, "matches were beyond `max_keys`, and were counted as `(other)`"),
        (gave_up, "times, a regex hit its step limit"),
    ];
    warnings
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .for_each(|(count, what)| say(format_args!("warning: {count} {what}\n")));
    Ok(ExitCode::SUCCESS)
}
