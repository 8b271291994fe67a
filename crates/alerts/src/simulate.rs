//! What alerts would have been raised for lines that are already written. Their own times are the clock.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use millrace_model::{Batch, Millis};
use millrace_runtime::stage::Failure;

use crate::scan::{Group, Hit, RuleSet, Scanner, Tides};
use crate::watch::Watch;
use crate::{Record, Rule, State};

/// A topic, and the positions of the rules that read it.
pub type Part = (String, Vec<usize>);
/// Batches that were written together, each with the position of its part.
pub type Batches = Vec<(usize, Batch)>;

/// What was written in order, such as a partition, or a file with the rows that tables make of it.
pub struct Input<'a> {
    pub parts: Vec<Part>,
    pub next: Box<dyn FnMut() -> Result<Option<Batches>, Failure> + 'a>,
}

pub enum Happening {
    Record(Box<Record>),
    /// So many lines matched at this time.
    Matches(Millis, u32),
}

#[derive(Debug, Default)]
pub struct Totals {
    pub lines: u64,
    pub matched: u64,
    /// Records that are not `resolved`.
    pub fired: u64,
    pub late: u64,
    /// Matches that were counted under the key `(other)`.
    pub overflow: u64,
    /// How many times a regex hit its step limit.
    pub gave_up: u64,
    /// The times of the first line and the last.
    pub span: Option<(Millis, Millis)>,
}

struct Reader<'a> {
    input: Input<'a>,
    /// For each part.
    scanners: Vec<(Scanner, Tides)>,
    /// Each with its stream.
    groups: Vec<(Group, u64)>,
    hits: VecDeque<Hit>,
}

impl Reader<'_> {
    /// Reads on until there is a hit, or the end.
    fn fill(&mut self, totals: &mut Totals, now: Millis) -> Result<(), Failure> {
        while self.hits.is_empty()
            && let Some(batches) = (self.input.next)()?
        {
            self.groups.clear();
            for (part, batch) in &batches {
                if batch.only_for().is_some() {
                    continue;
                }
                let (scanner, tides) = &mut self.scanners[*part];
                let (stream, tide) = tides.of(batch, now);
                let (first, scanned) = (tide.high(), scanner.scan(batch, tide, now));
                for high in first.into_iter().chain(tide.high()) {
                    totals.span =
                        Some(totals.span.map_or((high, high), |(first, last)| (first.min(high), last.max(high))));
                }
                totals.lines += batch.items() as u64;
                totals.matched += scanned.matched;
                totals.gave_up += scanned.gave_up;
                let before = self.groups.len() as u32;
                self.hits.extend(scanned.found.hits.into_iter().map(|hit| Hit { group: before + hit.group, ..hit }));
                self.groups.extend(scanned.found.groups.into_iter().map(|group| (group, stream)));
            }
            if batches.len() > 1 {
                self.hits.make_contiguous().sort_by_key(|hit| hit.high);
            }
        }
        Ok(())
    }
}

/// Merges the inputs by time. `now` is the real clock, by which a date from the future is told.
pub fn simulate(
    rules: &[Arc<Rule>],
    inputs: Vec<Input<'_>>,
    now: Millis,
    mut each: impl FnMut(Happening) -> Result<(), Failure>,
) -> Result<Totals, Failure> {
    let (mut totals, mut readers, mut sets) = (Totals::default(), Vec::new(), HashMap::new());
    for input in inputs {
        let scanner = |(topic, own): &Part| {
            let compile = || RuleSet::new(own.iter().map(|at| rules[*at].clone()).collect()).map(Arc::new);
            sets.entry(own.clone())
                .or_insert_with(compile)
                .clone()
                .map(|set| (Scanner::new(set, topic), Tides::new(readers.len() as u64)))
        };
        let scanners = input.parts.iter().map(scanner).collect::<Result<_, _>>()?;
        let mut reader = Reader { input, scanners, groups: Vec::new(), hits: VecDeque::new() };
        reader.fill(&mut totals, now)?;
        readers.push(reader);
    }
    let Some((mut clock, _)) = totals.span else { return Ok(totals) };
    let mut watch = Watch::replaying(rules, clock);
    loop {
        let heads = readers.iter_mut().filter(|reader| !reader.hits.is_empty());
        let next = heads.min_by_key(|reader| reader.hits.front().map(|hit| hit.high));
        let next = next.and_then(|reader| Some((reader.hits.pop_front()?, reader)));
        clock = clock.max(next.as_ref().map_or(totals.span.unwrap_or_default().1, |(hit, _)| hit.high));
        watch.advance(clock);
        let is_over = next.is_none();
        if let Some((hit, reader)) = next {
            let (group, stream) = &reader.groups[hit.group as usize];
            watch
                .find(&group.rule, group.subject)
                .into_iter()
                .for_each(|at| watch.take(at, &group.key, &hit, *stream, clock));
            each(Happening::Matches(hit.time.min(clock), if hit.is_match { hit.count } else { 0 }))?;
            reader.fill(&mut totals, now)?;
        }
        for record in watch.records.drain(..) {
            totals.fired += u64::from(record.state != State::Resolved);
            each(Happening::Record(Box::new(record)))?;
        }
        if is_over {
            totals.late = watch.rules.iter().map(|watched| watched.late).sum();
            totals.overflow = watch.rules.iter().map(|watched| watched.overflow).sum();
            return Ok(totals);
        }
    }
}
