//! The events of `_notices`, in the envelope of DBus's control messages.

use std::sync::Arc;

use millrace_model::{Batch, EventsBuilder, Millis, NOTICES, TableSchema};
use millrace_runtime::stage::{Failure, Txn};
use serde_json::{Value, json};

use super::{Layout, Name};

pub const SCHEMA_CHANGE: &str = "G_META_SYNC_WARNING";

pub fn write(
    txn: &mut Txn,
    (stage, kind): (&str, &str),
    table: &Name,
    more: Value,
    now: Millis,
) -> Result<(), Failure> {
    let source = stage.split_once(':').map_or(stage, |(_, name)| name);
    let mut payload = json!({ "datasource": source, "schema": table.schema, "table": table.table });
    payload.as_object_mut().zip(more.as_object()).into_iter().for_each(|(all, more)| all.extend(more.clone()));
    let time = millrace_codecs::time::rfc3339(now * 1000);
    let (message, mut events) = (
        json!({ "id": now, "type": kind, "from": stage, "timestamp": time, "payload": payload }),
        EventsBuilder::default(),
    );
    events.push(message.to_string().as_bytes(), now);
    Ok(txn.write(NOTICES, 0, &Batch::Events(events.finish(Arc::default())))?)
}

/// Each column's name and UMS type.
fn fields(schema: &TableSchema) -> Vec<(&str, &'static str)> {
    schema.columns.iter().enumerate().map(|(at, column)| (&*column.name, schema.ums_type(at))).collect()
}

/// Both lists of columns, and how they differ in words.
pub fn compare(before: &Layout, after: &Layout) -> (Value, Value, String) {
    let schemas = [before, after].map(Layout::schema);
    let [old, new] = schemas.each_ref().map(fields);
    let kind =
        |all: &[(&str, &'static str)], name: &str| all.iter().find(|(own, _)| *own == name).map(|(_, kind)| *kind);
    let dropped =
        old.iter().filter(|(name, _)| kind(&new, name).is_none()).map(|(name, _)| format!("`{name}` was dropped"));
    let others = new.iter().filter_map(|(name, now)| match kind(&old, name) {
        None => Some(format!("`{name}` ({now}) was added")),
        Some(was) => (was != *now).then(|| format!("`{name}` went from {was} to {now}")),
    });
    let key = |layout: &Layout| layout.key.iter().map(|at| &*layout.columns[*at].name).collect::<Vec<_>>().join(", ");
    let rekeyed = (key(before) != key(after)).then(|| format!("the key is now ({})", key(after)));
    let words =
        Some(dropped.chain(others).chain(rekeyed).collect::<Vec<_>>().join("; ")).filter(|words| !words.is_empty());
    let list = |all: &[(&str, &str)]| all.iter().map(|(name, kind)| json!({ "name": name, "type": kind })).collect();
    (list(&old), list(&new), words.unwrap_or_else(|| "the columns have another order or form".to_owned()))
}
