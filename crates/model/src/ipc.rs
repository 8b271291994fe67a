//! Rows as they are stored: one self-contained Arrow IPC stream, as the value of one record.
//!
//! The stream's fields are the table's columns, then `_time`, `_seq`, `_op` and, if the rows come from several
//! hosts, `_host`, and if any has an unchanged column, `_unchanged`. Its metadata holds the table's schema as JSON, the
//! host if there is only one, and what else the rows share.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::Buffer;
use arrow_ipc::MetadataVersion;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_schema::{ArrowError, Field, Schema};

use crate::{Arrays, EventBatch, Hosts, Malformed, Rows, TableSchema};

const SCHEMA_KEY: &str = "millrace.schema";
const HOST_KEY: &str = "millrace.host";
const SNAPSHOT_KEY: &str = "millrace.snapshot";
const FOR_KEY: &str = "millrace.for";
/// Room for the record's prefix. A multiple of 8 keeps Arrow's buffers aligned.
const HEADROOM: usize = 64;

impl From<ArrowError> for Malformed {
    fn from(error: ArrowError) -> Self {
        Self(error.to_string())
    }
}

impl Rows {
    /// Encodes the rows as a batch of one record.
    pub fn to_record(&self) -> Result<EventBatch, Malformed> {
        let schema_json = serde_json::to_string(&self.schema).map_err(|error| Malformed(error.to_string()))?;
        let mut metadata = HashMap::from([(SCHEMA_KEY.to_owned(), schema_json)]);
        let mut arrays = self.columns.clone();
        arrays.extend([
            Arc::new(self.times.clone()) as ArrayRef,
            Arc::new(self.seqs.clone()),
            Arc::new(self.ops.clone()),
        ]);
        match &self.hosts {
            Hosts::One(host) => drop(metadata.insert(HOST_KEY.to_owned(), host.clone())),
            Hosts::Each(hosts) => arrays.push(Arc::new(hosts.clone())),
        }
        arrays.extend(self.unchanged.clone().map(|all| Arc::new(all) as ArrayRef));
        metadata.extend(self.is_snapshot.then(|| (SNAPSHOT_KEY.to_owned(), String::new())));
        metadata.extend(self.only_for.clone().map(|stage| (FOR_KEY.to_owned(), stage)));
        let names = self.schema.columns.iter().map(|column| column.name.as_str());
        let fields: Vec<Field> = names
            .chain(["_time", "_seq", "_op"])
            .chain(matches!(self.hosts, Hosts::Each(_)).then_some("_host"))
            .chain(["_unchanged"])
            .zip(&arrays)
            .map(|(name, array)| Field::new(name, array.data_type().clone(), true))
            .collect();
        let data: usize = arrays.iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0)).sum();
        let mut buffer = Vec::with_capacity(data + arrays.len() * (self.len() / 8 + 256) + 1024);
        buffer.resize(HEADROOM, 0);

        let batch = RecordBatch::try_new(Arc::new(Schema::new(fields).with_metadata(metadata)), arrays)?;
        let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
        let mut writer = StreamWriter::try_new_with_options(&mut buffer, batch.schema_ref(), options)?;
        writer.write(&batch)?;
        writer.finish()?;
        let latest = self.times().iter().max().map_or(0, |micros| micros.div_euclid(1000));
        EventBatch::around(buffer, HEADROOM, latest)
            .ok_or_else(|| Malformed("the rows are too large to store".to_owned()))
    }

    /// Decodes what [`Rows::to_record`] wrote. Text stays in the record's buffer.
    pub fn from_record(record: &EventBatch) -> Result<Self, Malformed> {
        let missing = |what: &str| Malformed(format!("a table's record lacks {what}"));
        let value = record.iter().next().ok_or_else(|| missing("a value"))?.body;
        let mut buffer = Buffer::from(record.records().slice_ref(value));
        let batch = StreamDecoder::new().decode(&mut buffer)?.ok_or_else(|| missing("rows"))?;
        let metadata = batch.schema_ref().metadata();
        let schema_json = metadata.get(SCHEMA_KEY).ok_or_else(|| missing("a schema"))?;
        let schema: TableSchema = serde_json::from_str(schema_json).map_err(|error| Malformed(error.to_string()))?;

        let (columns, system) =
            batch.columns().split_at_checked(schema.columns.len()).ok_or_else(|| missing("columns"))?;
        let hosts = match metadata.get(HOST_KEY) {
            Some(host) => Some(Hosts::One(host.clone())),
            None => system.get(3).and_then(|array| array.as_string_opt().cloned()).map(Hosts::Each),
        };
        let arrays = Arrays {
            columns: columns.to_vec(),
            times: system
                .first()
                .and_then(|array| array.as_primitive_opt().cloned())
                .ok_or_else(|| missing("`_time`"))?,
            seqs: system.get(1).and_then(|array| array.as_primitive_opt().cloned()).ok_or_else(|| missing("`_seq`"))?,
            ops: system.get(2).and_then(|array| array.as_primitive_opt().cloned()).ok_or_else(|| missing("`_op`"))?,
            hosts: hosts.ok_or_else(|| missing("`_host`"))?,
            unchanged: system.last().and_then(|array| array.as_binary_opt().cloned()),
        };
        let (is_snapshot, only_for) = (metadata.contains_key(SNAPSHOT_KEY), metadata.get(FOR_KEY).cloned());
        Ok(Self { is_snapshot, only_for, ..Self::new(Arc::new(schema), arrays)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Column, ColumnType, Namespace, Op, RowsBuilder, Value};

    #[test]
    fn every_type_and_host_survives_storage() {
        let cases = [
            (ColumnType::String, Value::Text("成功")),
            (ColumnType::Long, Value::Long(i64::MIN)),
            (ColumnType::Double, Value::Double(0.5)),
            (ColumnType::Decimal, Value::Text("1.50")),
            (ColumnType::Boolean, Value::Boolean(true)),
            (ColumnType::Date, Value::Date(-3)),
            (ColumnType::Datetime, Value::Datetime(7)),
            (ColumnType::Binary, Value::Binary(&[0, 255])),
        ];
        let columns = cases.iter().map(|(kind, _)| Column::new(kind.name(), *kind)).collect();
        let schema = Arc::new(TableSchema {
            key: vec![1],
            ..TableSchema::new(Namespace::for_log("a.b.c.d", 2).unwrap(), columns)
        });
        let values = cases.map(|(_, value)| value);
        for second_host in ["one", "two"] {
            let mut builder = RowsBuilder::new(schema.clone(), 2);
            builder.push(&values, 10, "one", Op::Insert, 0);
            builder.push(&[Value::Null; 8], 20, second_host, Op::Delete, 0);
            let mut rows = builder.finish();
            assert_eq!(rows.stamp(41, 0), 43);

            let rows = Rows::from_record(&rows.to_record().unwrap()).unwrap();
            assert_eq!(rows.schema(), &schema);
            assert_eq!(rows.columns().map(|column| column.get(0)).collect::<Vec<_>>(), values);
            assert!(rows.columns().all(|column| column.get(1) == Value::Null));
            assert_eq!((rows.times(), rows.seqs(), rows.ops()), (&[10, 20][..], &[42, 43][..], &b"id"[..]));
            assert_eq!((rows.host(0), rows.host(1)), ("one", second_host));
        }
    }

    #[test]
    fn an_unchanged_column_is_told_from_null_after_storage_and_slicing() {
        let columns = (0..10).map(|at| Column::new(at.to_string(), ColumnType::Long)).collect();
        let schema = TableSchema::new(Namespace::for_log("a.b.c.d", 0).unwrap(), columns);
        let (mut builder, mut row) = (RowsBuilder::new(Arc::new(schema), 0), crate::Row::default());
        for (unchanged, host) in [(99, "a"), (9, "b"), (99, "a")] {
            row.clear();
            (0..10).for_each(|at| if at == unchanged { row.push_unchanged() } else { row.push(Value::Null) });
            builder.push_row(&row, 0, host, Op::Update, 0);
        }
        let rows = Rows::from_record(&builder.finish().to_record().unwrap()).unwrap().slice(1, 2);
        let marked: Vec<_> = (0..20).filter(|at| rows.is_unchanged(at / 10, at % 10)).collect();
        assert_eq!((marked, rows.host(0)), (vec![9], "b"));
    }

    #[test]
    fn ids_follow_the_clock_from_dbuss_origin() {
        let schema = TableSchema::new(Namespace::for_log("a.b.c.d", 0).unwrap(), vec![]);
        let mut builder = RowsBuilder::new(Arc::new(schema), 1);
        builder.push(&[], 0, "", Op::Insert, 0);
        // 2017-12-17 13:57:30 at UTC+8, for which DBus wrote this id with an offset of 228867.
        assert_eq!(builder.finish().stamp(0, 1_513_490_250_000), 127_046_516_736_228_867 - 228_867);
    }
}
