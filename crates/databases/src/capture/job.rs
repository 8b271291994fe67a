//! One snapshot of one physical table: what is left to read, and which rows the log has changed meanwhile.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use millrace_codecs::write_value;
use millrace_model::{ColumnView, Op, Rows};
use serde::{Deserialize, Serialize};

use super::Range;
use crate::changes::Destination;

/// With more, they are forgotten, and the ranges that are being read are read again.
const TOUCHED_MAX: usize = 200_000;
const RETRY: Duration = Duration::from_secs(1);

struct Touch {
    at: Instant,
    /// The columns that the log has not given.
    lacking: Vec<usize>,
}

/// Stored as JSON.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub destination: Destination,
    /// Each with a number by which a worker's order knows it.
    pub ranges: Vec<(u64, Range)>,
    pub rows: u64,
    /// It only reads single rows that the log gave in part.
    pub is_repair: bool,
    #[serde(skip)]
    touched: HashMap<Vec<u8>, Touch>,
    /// Since when `touched` has been kept.
    #[serde(skip, default = "Instant::now")]
    watched: Instant,
    /// Rows have been stored that a new beginning would read again.
    #[serde(skip)]
    pub would_repeat: bool,
    /// Its last failure, how many there were in a row, and when it may be tried again.
    #[serde(skip)]
    pub failing: Option<(String, u32, Instant)>,
}

fn key_of(rows: &Rows, views: &[ColumnView<'_>], row: usize) -> Vec<u8> {
    let mut key = Vec::new();
    for at in &rows.schema().key {
        let (start, value) = (key.len(), views[*at].get(row));
        write_value(&mut key, value);
        key.extend(((key.len() - start) as u32 + u32::from(value != millrace_model::Value::Null)).to_le_bytes());
    }
    key
}

impl Job {
    pub fn new(destination: Destination, range: Range) -> Self {
        let (is_repair, touched, watched) = (range.only.is_some(), HashMap::new(), Instant::now());
        Self {
            destination,
            ranges: vec![(fastrand::u64(..), range)],
            rows: 0,
            is_repair,
            touched,
            watched,
            would_repeat: false,
            failing: None,
        }
    }

    pub fn is_due(&self, grace: Duration) -> bool {
        self.watched.elapsed() >= grace && self.failing.as_ref().is_none_or(|(.., again)| Instant::now() >= *again)
    }

    pub fn fail(&mut self, why: String) {
        let times = self.failing.as_ref().map_or(0, |(_, times, _)| *times) + 1;
        self.failing = Some((why, times, Instant::now() + RETRY * times.min(15)));
    }

    pub fn range(&mut self, number: u64) -> Option<&mut Range> {
        self.ranges.iter_mut().find(|(own, _)| *own == number).map(|(_, range)| range)
    }

    /// Forgets what the log has changed, and with that whatever is being read.
    pub fn begin_anew(&mut self) {
        (self.touched, self.watched) = (HashMap::new(), Instant::now());
        self.ranges.iter_mut().for_each(|(number, _)| *number = fastrand::u64(..));
    }

    /// Takes note of rows from the log.
    pub fn touch(&mut self, rows: &Rows) {
        let (views, at): (Vec<_>, _) = (rows.columns().collect(), Instant::now());
        for row in (0..rows.len()).filter(|row| rows.op(*row) != Op::Before) {
            let is_lacking = |column: &usize| rows.op(row) != Op::Delete && rows.is_unchanged(row, *column);
            let lacking =
                || if rows.has_unchanged() { (0..views.len()).filter(is_lacking).collect() } else { Vec::new() };
            let touch =
                self.touched.entry(key_of(rows, &views, row)).or_insert_with(|| Touch { at, lacking: lacking() });
            touch.at = at;
            if rows.op(row) == Op::Insert { touch.lacking = lacking() } else { touch.lacking.retain(is_lacking) }
        }
        if self.touched.len() > TOUCHED_MAX {
            if std::mem::take(&mut self.would_repeat) {
                self.fail(format!("it has no key, and over {TOUCHED_MAX} rows change while it is read"));
            }
            self.begin_anew();
        }
    }

    /// No range that is being read, or will be, can have missed a change from before that time.
    pub fn forget_before(&mut self, time: Instant) {
        self.touched.retain(|_, touch| touch.at >= time);
    }

    /// What a chunk adds to what the log has given. Of a row that the log gave in part, that is the other columns.
    pub fn reconcile(&self, mut rows: Rows) -> Rows {
        rows.is_snapshot = !self.is_repair;
        let views: Vec<_> = rows.columns().collect();
        let touch = |row| self.touched.get(&key_of(&rows, &views, row));
        if self.touched.is_empty() || (0..rows.len()).all(|row| touch(row).is_none()) {
            return rows;
        }
        rows.rebuild(rows.schema(), |row, out| match touch(row) {
            None => {
                rows.read(row, out);
                Some(Op::Insert)
            }
            Some(Touch { lacking, .. }) if lacking.is_empty() => None,
            Some(Touch { lacking, .. }) => {
                for (at, view) in views.iter().enumerate() {
                    let is_given = lacking.contains(&at) || rows.schema().key.contains(&at);
                    if is_given { out.push(view.get(row)) } else { out.push_unchanged() }
                }
                Some(Op::Update)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use millrace_model::{ColumnType, Form, Row, Value};

    use super::*;
    use crate::changes::{Layout, Part};

    /// An id and two columns, of which `None` is unchanged.
    fn rows(all: &[(Op, i64, [Option<i64>; 2])]) -> Rows {
        let mut layout = Layout::default();
        ["id", "a", "b"].into_iter().for_each(|name| layout.push(name, (ColumnType::Long, Form::Plain)));
        let mut part = Part::new(layout.with_key([0]));
        for (op, id, values) in all {
            let mut row = Row::default();
            row.push(Value::Long(*id));
            values.iter().for_each(|value| {
                if let Some(value) = value { row.push(Value::Long(*value)) } else { row.push_unchanged() }
            });
            part.push(&row, *op, 0);
        }
        part.take().unwrap()
    }

    #[test]
    fn a_chunk_adds_only_what_the_log_has_not_given() {
        let (mut job, whole) = (Job::new(Destination::default(), Range::default()), [Some(7); 2]);
        job.touch(&rows(&[
            (Op::Update, 1, whole),
            (Op::Delete, 2, [None; 2]),
            (Op::Update, 3, [Some(1), None]),
            (Op::Update, 4, [Some(1), None]),
            (Op::Update, 4, [None, Some(1)]),
        ]));
        let left = job.reconcile(rows(&[1, 2, 3, 4, 5].map(|id| (Op::Insert, id, whole))));
        let cells = |row| left.columns().map(|view| view.get(row)).collect::<Vec<_>>();
        assert_eq!((left.ops(), left.is_unchanged(0, 1)), (&b"ui"[..], true));
        assert_eq!([cells(0), cells(1)], [[Value::Long(3), Value::Null, Value::Long(7)], [5, 7, 7].map(Value::Long)]);
    }
}
