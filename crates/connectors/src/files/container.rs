//! What a sink remembers to write its buckets as Avro containers.

use std::collections::HashMap;
use std::path::PathBuf;

use millrace_files::{AvroCodec, Bucket};
use millrace_runtime::stage::Failure;

#[derive(Clone)]
pub struct Container {
    codec: AvroCodec,
    /// A task only ever writes files that it has begun, so one marker serves them all.
    marker: Option<[u8; 16]>,
    /// How many records are pending for each file.
    counts: HashMap<PathBuf, usize>,
}

impl Container {
    pub fn new(codec: AvroCodec) -> Self {
        Self { codec, marker: None, counts: HashMap::new() }
    }

    pub fn count(&mut self, bucket: &Bucket, records: usize) {
        if records > 0 {
            *self.counts.entry(bucket.path().to_owned()).or_default() += records;
        }
    }

    /// Turns a bucket's pending records into a block, after the file's header if it has none yet.
    pub fn seal(&mut self, bucket: &mut Bucket) -> Result<(), Failure> {
        let marker = *self.marker.get_or_insert_with(|| fastrand::u128(..).to_be_bytes());
        let records = std::mem::take(&mut bucket.pending);
        if !bucket.has_heading(&marker) {
            self.codec.write_header(&mut bucket.pending, marker);
            bucket.set_heading(marker.to_vec());
        }
        let count = self.counts.remove(bucket.path()).unwrap_or(0);
        Ok(self.codec.write_block(&mut bucket.pending, records, count, marker)?)
    }
}
