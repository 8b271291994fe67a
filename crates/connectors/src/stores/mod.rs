//! Sinks for stores that are written over HTTP. Each document or row has an id that is the same whenever it is sent, so
//! sending it again adds nothing.

mod clickhouse;
mod document;
mod elasticsearch;
mod hbase;
mod keyed;
mod rest;

use millrace_codecs::{Item, items};
use millrace_model::{Batch, Origin, Rows};

pub use self::clickhouse::ClickHouse;
pub use self::elasticsearch::Elasticsearch;
pub use self::hbase::Hbase;

/// Each event or row with its id, which says where it was first stored. An event's also has its checksum, since a Kafka
/// topic that someone makes anew uses its offsets again.
fn identified(batch: &Batch, here: Origin) -> impl Iterator<Item = (Item<'_>, String)> {
    let first = batch.first_origin(here);
    items(batch).enumerate().map(move |(index, item)| {
        let Origin { incarnation, partition, offset, mut row } = first.after(index, batch);
        if let Item::Event(event) = item {
            let mut checksum = flate2::Crc::new();
            checksum.update(event.body);
            row = checksum.sum();
        }
        (item, format!("{incarnation:016x}-{partition:x}-{offset:012x}-{row:x}"))
    })
}

/// These stores replace a row whole.
fn check_whole(rows: &Rows, row: usize) -> Result<(), String> {
    let left_out = rows.schema().columns.iter().enumerate().find(|(at, _)| rows.is_unchanged(row, *at));
    left_out.map_or(Ok(()), |(_, column)| {
        Err(format!(
            "the update leaves out `{}`, and this store needs whole rows; give the table REPLICA IDENTITY FULL",
            column.name
        ))
    })
}
