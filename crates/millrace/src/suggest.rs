//! `suggest`: rules for a log, and the patterns of its messages.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Args;
use millrace_codecs::lossy;
use millrace_pipeline::{Fields, Pipeline, Problems};
use millrace_suggest::{Header, Mined, Miner, SAMPLE_LINES};
use serde_json::{Map, json};

use crate::grid::printable;
use crate::parse::{each_batch, reading};
use crate::{Misuse, say};

/// Of the lines that rules are learned from.
const SAMPLE_BYTES: usize = 16 << 20;

#[derive(Args)]
pub struct SuggestArgs {
    /// Lists the patterns of the messages instead, each with its number and its count
    #[arg(long, group = "output")]
    patterns: bool,
    /// Writes a table for the variables of the pattern with this number, or of a template with `<*>`
    #[arg(long, group = "output", value_name = "PATTERN")]
    pattern: Option<String>,
    /// Prints the number of each line's pattern instead, one to a line
    #[arg(long, group = "output")]
    labels: bool,
    /// The table's name [default: after the form of the log]
    #[arg(short, long, conflicts_with_all = ["patterns", "labels"])]
    name: Option<String>,
    /// The topic that the table reads
    #[arg(long, value_name = "TOPIC", default_value = "logs", conflicts_with_all = ["patterns", "labels"])]
    from: String,
    /// Log files of one form, which may be gzip; `-` or none is standard input
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
}

/// Calls `each` with every line. One that is too long to read is empty.
fn each_line(logs: &[PathBuf], mut each: impl FnMut(&str)) -> Result<()> {
    let (labels, _, lines) =
        reading(&Pipeline::default(), None, &mut Problems::default()).context("cannot read lines")?;
    each_batch(logs, &lines, &labels, |_, piece| {
        (0..piece.overlong).for_each(|_| each(""));
        piece.events.iter().for_each(|event| each(&lossy(event.body)));
        Ok(())
    })
}

/// Lines from all over the input, of which every second one is let go whenever there are too many.
#[derive(Default)]
struct Sample {
    lines: Vec<String>,
    bytes: usize,
    seen: u64,
    halvings: u32,
}

impl Sample {
    fn add(&mut self, line: &str) {
        // A scrambled count, since logs have rhythms.
        self.seen += 1;
        if (self.seen - 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).leading_zeros() >= self.halvings {
            self.lines.push(line.to_owned());
            self.bytes += line.len();
        }
        if self.lines.len() > SAMPLE_LINES || self.bytes > SAMPLE_BYTES {
            self.lines = std::mem::take(&mut self.lines).into_iter().step_by(2).collect();
            (self.bytes, self.halvings) = (self.lines.iter().map(String::len).sum(), self.halvings + 1);
        }
    }

    fn lines(&self) -> Vec<&str> {
        self.lines.iter().map(String::as_str).collect()
    }
}

/// Mines all lines, with the header of the first ones.
#[derive(Default)]
struct Mining {
    first: Vec<String>,
    bytes: usize,
    header: Option<Header>,
    miner: Miner,
    /// Of each line, if they are wanted.
    shapes: Option<Vec<u32>>,
}

impl Mining {
    fn add(&mut self, line: &str) {
        if let Some(header) = &self.header {
            let shape = self.miner.add(header.message(line));
            return self.shapes.iter_mut().for_each(|shapes| shapes.push(shape));
        }
        self.first.push(line.to_owned());
        self.bytes += line.len();
        if self.first.len() >= SAMPLE_LINES || self.bytes > SAMPLE_BYTES {
            self.begin();
        }
    }

    fn begin(&mut self) {
        let first = std::mem::take(&mut self.first);
        let some = first.iter().map(String::as_str).step_by(first.len() / 1000 * 2 + 1);
        self.header.get_or_insert_with(|| Header::learn(&some.collect::<Vec<_>>()));
        first.iter().for_each(|line| self.add(line));
    }

    fn finish(mut self) -> (Mined, Vec<u32>) {
        self.begin();
        (self.miner.finish(), self.shapes.unwrap_or_default())
    }
}

/// The options of a table for these logs. `None` if they have no lines.
#[cfg(feature = "server")]
pub fn rules_for(logs: &[PathBuf]) -> Result<Option<serde_json::Value>> {
    let mut sample = Sample::default();
    each_line(logs, |line| sample.add(line))?;
    Ok(millrace_suggest::suggest(&sample.lines()).map(|found| found.definition.into_iter().collect()))
}

pub fn suggest(args: &SuggestArgs) -> Result<ExitCode> {
    for name in args.name.iter().chain([&args.from]).filter(|name| !name.starts_with('_')) {
        millrace_pipeline::check_name(name).map_err(|invalid| Misuse::error(invalid.message))?;
    }
    let number = args.pattern.as_ref().and_then(|pattern| pattern.parse::<usize>().ok());
    let (mut sample, mut mining) =
        (Sample::default(), Mining { shapes: args.labels.then(Vec::new), ..Mining::default() });
    each_line(&args.logs, |line| {
        if args.labels || args.patterns || number.is_some() {
            mining.add(line);
        }
        sample.add(line);
    })?;
    let ((mined, shapes), mut out) = (mining.finish(), BufWriter::new(io::stdout().lock()));
    if args.labels {
        shapes.iter().try_for_each(|shape| writeln!(out, "{}", mined.of_shape[*shape as usize] + 1))?;
    } else if args.patterns {
        for (pattern, number) in mined.patterns.iter().zip(1..) {
            writeln!(out, "{number:>4} {:>9}  {}", pattern.count, printable(&pattern.template))?;
        }
    } else {
        let template = match number.map(|number| mined.patterns.get(number.wrapping_sub(1))) {
            Some(None) => {
                bail!(Misuse(format!("error: there are {} patterns; --patterns lists them\n", mined.patterns.len())))
            }
            numbered => numbered.flatten().map(|pattern| &pattern.template).or(args.pattern.as_ref()),
        };
        let found = match template {
            Some(template) => millrace_suggest::suggest_for(template, &sample.lines())
                .context("no line of the sample has this pattern; for a rare one, give only the lines that have it"),
            None => millrace_suggest::suggest(&sample.lines()).context("there are no lines to learn from"),
        }?;
        let table: Map<_, _> = [("from".to_owned(), json!(args.from))].into_iter().chain(found.definition).collect();
        let tree = json!({ "tables": { args.name.as_ref().unwrap_or(&found.name): table } });
        write!(out, "{}", Fields::default().node(0, &tree).to_yaml())?;
        say(format_args!(
            "these rules match {} of {} sample lines (form: {})\n",
            found.matched, found.lines, found.format
        ));
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
