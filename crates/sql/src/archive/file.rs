//! One Parquet file: a table's columns, and then `_time`, `_host`, `_op`, `_seq`, `_offset` and `_unchanged`.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use millrace_model::{Arrays, Column, Hosts, Op, Rows, TableSchema, digest};
use millrace_runtime::stage::Failure;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Compression, Encoding};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use serde::{Deserialize, Serialize};

use crate::arrays::{choose, loose};
use crate::columns::{Reader, SYSTEM};

const KEY: &str = "millrace.1";
const GROUP_BYTES: usize = 16 << 20;

/// What the rows of a file share. Stored as JSON.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub schema: Arc<TableSchema>,
    /// That of raw events' source.
    pub zone: Option<String>,
}

/// Rows, each with the offset of its event or record.
#[derive(Clone)]
pub struct Slab {
    pub rows: Rows,
    pub offsets: Int64Array,
}

impl Shape {
    pub fn hash(&self) -> u32 {
        digest(serde_json::to_vec(self).unwrap_or_default()) as u32
    }

    /// A table's own column keeps its name, and Spark tells no names apart by case.
    fn arrow(&self) -> SchemaRef {
        let added = SYSTEM.map(|(name, kind)| (name, kind.arrow())).into_iter().chain([("_offset", DataType::Int64)]);
        let added = added.chain(self.schema.may_omit.then_some(("_unchanged", DataType::Binary)));
        let mut fields = Vec::<Field>::new();
        for (name, kind) in self.schema.columns.iter().map(|own| (&*own.name, own.kind.arrow())).chain(added) {
            let is_free =
                |name: &String| name != "dt" && fields.iter().all(|own| !own.name().eq_ignore_ascii_case(name));
            let free = std::iter::successors(Some(name.to_owned()), |name| Some(format!("{name}_"))).find(is_free);
            fields.push(Field::new(free.unwrap_or_default(), kind, true));
        }
        Arc::new(Schema::new(fields))
    }
}

impl Slab {
    pub fn offset(&self, row: usize) -> u64 {
        self.offsets.value(row) as u64
    }

    pub fn choose(&self, rows: impl IntoIterator<Item = usize>) -> Result<Self, Failure> {
        let rows = datafusion::arrow::array::UInt32Array::from_iter_values(rows.into_iter().map(|row| row as u32));
        if rows.len() == self.rows.len() {
            return Ok(self.clone());
        }
        let offsets = rows.values().iter().map(|row| self.offsets.value(*row as usize)).collect();
        Ok(Self { rows: Rows::new(self.rows.schema().clone(), choose(&self.rows.arrays(), &rows)?)?, offsets })
    }

    pub fn retain(&self, keep: impl Fn(u64, i64) -> bool) -> Result<Self, Failure> {
        self.choose((0..self.rows.len()).filter(|row| keep(self.offset(*row), self.rows.times()[*row])))
    }
}

pub struct Writer {
    inner: ArrowWriter<Vec<u8>>,
    schema: SchemaRef,
    pub rows: usize,
}

impl Writer {
    pub fn new(shape: &Shape) -> Result<Self, Failure> {
        let (schema, about) = (shape.arrow(), KeyValue::new(KEY.to_owned(), serde_json::to_string(shape)?));
        let mut properties =
            WriterProperties::builder().set_compression(Compression::SNAPPY).set_key_value_metadata(Some(vec![about]));
        // Ids and offsets rise.
        for field in &schema.fields()[shape.schema.columns.len() + 3..][..2] {
            properties = properties.set_column_dictionary_enabled(field.name().clone().into(), false);
            properties = properties.set_column_encoding(field.name().clone().into(), Encoding::DELTA_BINARY_PACKED);
        }
        Ok(Self { inner: ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build()))?, schema, rows: 0 })
    }

    pub fn write(&mut self, Slab { rows, offsets }: &Slab) -> Result<(), Failure> {
        let (arrays, system) = (rows.arrays(), SYSTEM.map(|(name, kind)| Column::new(name, kind)));
        let bare = Rows::new(loose(Vec::new())?, Arrays { columns: Vec::new(), ..arrays.clone() })?;
        let mut columns =
            [arrays.columns, Reader::default().columns(&bare, &system, false)?, vec![Arc::new(offsets.clone())]]
                .concat();
        let unchanged = arrays
            .unchanged
            .map_or_else(|| new_null_array(&DataType::Binary, rows.len()), |all| Arc::new(all) as ArrayRef);
        columns.extend(rows.schema().may_omit.then_some(unchanged));
        self.inner.write(&RecordBatch::try_new(self.schema.clone(), columns)?)?;
        self.rows += rows.len();
        if self.inner.in_progress_size() > GROUP_BYTES {
            self.inner.flush()?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<u8>, Failure> {
        Ok(self.inner.into_inner()?)
    }
}

pub struct File {
    pub shape: Shape,
    path: String,
    batches: ParquetRecordBatchReader,
    /// Last first.
    ready: Vec<Slab>,
}

fn damaged(path: &str, why: impl std::fmt::Display) -> Failure {
    format!("the archive's file {path} cannot be read: {why}").into()
}

impl File {
    pub fn open(path: &str, bytes: Bytes) -> Result<Self, Failure> {
        let builder = ParquetRecordBatchReaderBuilder::try_new(bytes).map_err(|why| damaged(path, why))?;
        let pairs = builder.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        let about =
            pairs.filter(|pair| pair.key == KEY).find_map(|pair| serde_json::from_str(pair.value.as_ref()?).ok());
        let shape = about.ok_or_else(|| damaged(path, "another program or a later release has written it"))?;
        Ok(Self {
            shape,
            path: path.to_owned(),
            ready: Vec::new(),
            batches: builder.with_batch_size(2048).build().map_err(|why| damaged(path, why))?,
        })
    }

    fn slab(&self, batch: &RecordBatch) -> Option<Slab> {
        let (columns, [times, hosts, ops, seqs, offsets, rest @ ..]) =
            batch.columns().split_at_checked(self.shape.schema.columns.len())?
        else {
            return None;
        };
        let arrays = Arrays {
            columns: columns.to_vec(),
            times: times.as_primitive_opt()?.clone(),
            seqs: seqs.as_primitive_opt()?.clone(),
            ops: ops.as_string_opt::<i32>()?.iter().map(|op| op?.bytes().next()).collect(),
            hosts: Hosts::Each(hosts.as_string_opt()?.clone()),
            unchanged: rest
                .first()
                .filter(|all| all.null_count() < all.len())
                .and_then(|all| all.as_binary_opt().cloned()),
        };
        Some(Slab {
            rows: Rows::new(self.shape.schema.clone(), arrays).ok()?,
            offsets: offsets.as_primitive_opt::<Int64Type>()?.clone(),
        })
    }
}

impl Iterator for File {
    type Item = Result<Slab, Failure>;

    /// A truncate has a batch to itself, as in a topic.
    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            let batch = self.batches.next()?.map_err(|why| damaged(&self.path, why));
            let read = batch.and_then(|batch| {
                self.slab(&batch).ok_or_else(|| damaged(&self.path, "its columns are not Millrace's"))
            });
            let Ok(Slab { rows, offsets }) = &read else { return Some(read) };
            let mut start = rows.len();
            for run in rows.ops().chunk_by(|a, b| ![a, b].contains(&&(Op::Truncate as u8))).rev() {
                start -= run.len();
                self.ready.push(Slab { rows: rows.slice(start, run.len()), offsets: offsets.slice(start, run.len()) });
            }
        }
        self.ready.pop().map(Ok)
    }
}
