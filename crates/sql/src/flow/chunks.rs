//! A keeper's state: batches that are added and removed whole, each under a key of the task's state.

use std::collections::BTreeMap;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, exec_datafusion_err};
use millrace_runtime::stage::{State, Txn};

use crate::arrays::{cuts, size_of_all};

/// The chunk's side and its number follow.
const KEY: &[u8] = b"chunk1/";

pub struct Chunk {
    pub side: usize,
    pub rows: RecordBatch,
    bytes: usize,
}

#[derive(Default)]
pub struct Chunks {
    pub all: BTreeMap<u64, Chunk>,
    pub bytes: usize,
    next: u64,
    /// Since the last commit. `true` is for one that was added.
    changes: BTreeMap<(usize, u64), bool>,
}

impl Chunks {
    pub fn load(state: &State) -> Result<Self> {
        let mut chunks = Self::default();
        for (key, value) in state.iter().filter_map(|(key, value)| Some((key.strip_prefix(KEY)?, value))) {
            let damaged = || exec_datafusion_err!("the stored state cannot be read");
            let (side, id) =
                key.split_first().and_then(|(side, id)| Some((*side, id.try_into().ok()?))).ok_or_else(damaged)?;
            let rows = StreamReader::try_new(&value[..], None)?.next().ok_or_else(damaged)??;
            chunks.insert(u64::from_be_bytes(id), side.into(), rows);
        }
        Ok(chunks)
    }

    fn insert(&mut self, id: u64, side: usize, rows: RecordBatch) {
        // Each row also has its place in an index, or among groups.
        let bytes = size_of_all(rows.columns()) + 32 * rows.num_rows() + 200 * rows.num_columns();
        (self.bytes, self.next) = (self.bytes + bytes, self.next.max(id + 1));
        self.all.insert(id, Chunk { side, rows, bytes });
    }

    /// Returns the numbers of the chunks that it has become.
    pub fn add(&mut self, side: usize, rows: &RecordBatch) -> std::ops::Range<u64> {
        let first = self.next;
        for (start, len) in cuts(rows.num_rows(), size_of_all(rows.columns())) {
            self.changes.insert((side, self.next), true);
            self.insert(self.next, side, rows.slice(start, len));
        }
        first..self.next
    }

    pub fn remove(&mut self, id: u64) -> Option<Chunk> {
        let chunk = self.all.remove(&id)?;
        self.bytes -= chunk.bytes;
        if self.changes.remove(&(chunk.side, id)).is_none() {
            self.changes.insert((chunk.side, id), false);
        }
        Some(chunk)
    }

    pub fn drain(&mut self) -> Vec<Chunk> {
        Vec::from_iter(self.all.keys().copied()).into_iter().filter_map(|id| self.remove(id)).collect()
    }

    pub fn drain_into_one(&mut self, schema: &SchemaRef) -> Result<RecordBatch> {
        Ok(concat_batches(schema, self.drain().iter().map(|chunk| &chunk.rows))?)
    }

    pub fn save(&mut self, txn: &mut Txn) -> Result<()> {
        for (side, id) in std::mem::take(&mut self.changes).into_keys() {
            let key = [KEY, &[side as u8], &id.to_be_bytes()].concat();
            let Some(Chunk { rows, .. }) = self.all.get(&id) else {
                txn.delete(key);
                continue;
            };
            let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
            writer.write(rows)?;
            txn.put(key, writer.into_inner()?);
        }
        Ok(())
    }
}
