//! Putting rows into groups by their keys and times.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::Result;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupClustering;

/// Rows put into groups.
#[derive(Default)]
pub struct Groups {
    /// For each row, its group.
    pub ids: Vec<usize>,
    /// For each group, its first row and its two numbers.
    pub firsts: Vec<u32>,
    pub starts: Vec<i64>,
    pub seconds: Vec<i64>,
}

impl Groups {
    pub fn begin(&mut self, row: usize, start: i64, second: i64) {
        self.firsts.push(row as u32);
        self.starts.push(start);
        self.seconds.push(second);
    }

    pub fn apart(starts: &[i64], seconds: &[i64]) -> Self {
        let (ids, firsts) = ((0..starts.len()).collect(), (0..starts.len() as u32).collect());
        Self { ids, firsts, starts: starts.into(), seconds: seconds.into() }
    }

    pub fn by_start(starts: &[i64], keys: &[ArrayRef]) -> Result<Self> {
        let columns = [keys, &[Arc::new(Int64Array::from(starts.to_vec())) as ArrayRef]].concat();
        let (ids, mut groups, mut numbers) =
            (number(&columns, starts.len())?, Self::default(), vec![usize::MAX; starts.len()]);
        for (row, id) in ids.into_iter().enumerate() {
            if numbers[id] == usize::MAX {
                numbers[id] = groups.firsts.len();
                groups.begin(row, starts[row], 0);
            }
            groups.ids.push(numbers[id]);
        }
        Ok(groups)
    }

    pub fn by_session(starts: &[i64], lasts: &[i64], keys: &[ArrayRef], gap: i64) -> Result<Self> {
        let mut groups = Self { ids: vec![0; starts.len()], ..Self::default() };
        for rows in in_order(starts, keys)? {
            for (at, row) in rows.into_iter().enumerate() {
                match groups.seconds.last_mut().filter(|last| at > 0 && starts[row] < last.saturating_add(gap)) {
                    Some(last) => *last = lasts[row].max(*last),
                    None => groups.begin(row, starts[row], lasts[row]),
                }
                groups.ids[row] = groups.firsts.len() - 1;
            }
        }
        Ok(groups)
    }
}

/// For each row, a number below `len` that it shares with the rows of the same values.
fn number(columns: &[ArrayRef], len: usize) -> Result<Vec<usize>> {
    let (fields, mut ids) = (columns.iter().map(|own| Field::new("", own.data_type().clone(), true)), vec![0; len]);
    if !columns.is_empty() && len > 0 {
        new_group_values(Arc::new(Schema::new(Vec::from_iter(fields))), &GroupClustering::None)?
            .intern(columns, &mut ids)?;
    }
    Ok(ids)
}

/// The rows of each key, by time.
pub fn in_order(times: &[i64], keys: &[ArrayRef]) -> Result<Vec<Vec<usize>>> {
    let (ids, mut rows) = (number(keys, times.len())?, Vec::from_iter(0..times.len()));
    rows.sort_by_key(|row| (ids[*row], times[*row]));
    Ok(rows.chunk_by(|a, b| ids[*a] == ids[*b]).map(<[usize]>::to_vec).collect())
}
