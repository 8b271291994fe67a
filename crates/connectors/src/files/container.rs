//! Avro container files of Flume's `Event` records. Each write is one block, so a committed length is a whole file.

use std::collections::HashMap;
use std::path::PathBuf;

use apache_avro::Codec;
use millrace_files::Bucket;
use millrace_model::varint;
use millrace_runtime::stage::Failure;
use schemars::JsonSchema;
use serde::Deserialize;

const SCHEMA: &str = concat!(
    r#"{"type":"record","name":"Event","fields":[{"name":"headers","type":{"type":"map","values":"string"}},"#,
    r#"{"name":"body","type":"bytes"}]}"#
);

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AvroCodec {
    #[default]
    None,
    Deflate,
    Snappy,
    Zstandard,
}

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
        let (name, codec) = match self.codec {
            AvroCodec::None => ("null", Codec::Null),
            AvroCodec::Deflate => ("deflate", Codec::Deflate(Default::default())),
            AvroCodec::Snappy => ("snappy", Codec::Snappy),
            AvroCodec::Zstandard => ("zstandard", Codec::Zstandard(Default::default())),
        };
        let mut records = std::mem::take(&mut bucket.pending);
        codec.compress(&mut records)?;
        if !bucket.has_heading(&marker) {
            bucket.pending.extend(b"Obj\x01\x04");
            ["avro.schema", SCHEMA, "avro.codec", name]
                .iter()
                .for_each(|text| varint::push_bytes(&mut bucket.pending, text.as_bytes()));
            bucket.pending.extend([0].into_iter().chain(marker));
            bucket.set_heading(marker.to_vec());
        }
        let count = self.counts.remove(bucket.path()).unwrap_or(0);
        varint::push(&mut bucket.pending, count as i64);
        varint::push_bytes(&mut bucket.pending, &records);
        bucket.pending.extend(marker);
        Ok(())
    }
}
