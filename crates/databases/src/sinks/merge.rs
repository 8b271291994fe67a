//! Merging rows by key: the highest id wins, in whatever order and however often they come.
//!
//! A row that is really deleted leaves its id in a table of the sink's own, under a digest of its table and its key. So
//! does a truncate, under a digest of the table alone.

use std::collections::{BTreeMap, HashMap};

use millrace_model::{Op, digest};
use millrace_runtime::stage::Failure;
use millrace_runtime::writing::{Latest, latest};

use super::link::{Link, Refused};
use super::target::{Cells, Field, Fill, Target, names, own_table};

const TABLE: &str = "millrace_deleted_1";
/// Ids count milliseconds times 2^22, so this is 30 days.
const REMEMBERED: i64 = (30 * 86_400_000) << 22;
/// SQLite takes 1,000 conditions in a row.
const CONDITIONS_MAX: usize = 250;

pub fn set_up(link: &mut Link, may: bool) -> Result<(), Failure> {
    own_table(link, may, TABLE, (&["target", "row_key"], "id"))
}

/// The digest of a table, and of one of its keys. 0 stands for all its keys.
fn mark(bytes: impl AsRef<[u8]>) -> i64 {
    digest(bytes) as i64 | 1
}

fn remember(link: &mut Link, target: &Target, keys: impl IntoIterator<Item = (i64, i64)>) -> Result<(), Failure> {
    let (table, upsert) = (mark(&target.name), link.dialect.upsert(TABLE, &["target", "row_key"], &[], "id"));
    let tuples = keys.into_iter().map(|(key, id)| format!("({table}, {key}, {id})"));
    link.run_for_all(&format!("INSERT INTO {TABLE} VALUES"), tuples, &upsert)
}

/// Forgets the deletes from long before a row.
pub fn forget(link: &mut Link, target: &Target, id: i64) -> Result<(), Failure> {
    let (table, before) = (mark(&target.name), id.saturating_sub(REMEMBERED));
    link.run(format!("DELETE FROM {TABLE} WHERE target = {table} AND row_key <> 0 AND id < {before}"))
}

fn truncate(link: &mut Link, target: &Target, id: i64) -> Result<(), Failure> {
    let (table, own) = (&target.name, target.named(Fill::Id).unwrap_or_default());
    let change = match target.named(Fill::Active) {
        Some(active) => format!("UPDATE {table} SET {active} = 0, {own} = {id}"),
        None => format!("DELETE FROM {table}"),
    };
    // It cannot go to `_dead`, since all that follows depends on it.
    link.run(format!("{change} WHERE {own} IS NULL OR {own} < {id}"))
        .map_err(|why| format!("cannot empty {table}: {why}"))?;
    remember(link, target, [(0, id)])
}

fn delete(link: &mut Link, target: &Target, cells: &Cells<'_>, all: &[Latest]) -> Result<(), Failure> {
    let (key, ids) = (Vec::from_iter(target.fields.iter().filter(|field| field.is_key)), cells.rows.seqs());
    let id = target.named(Fill::Id).unwrap_or_default();
    let condition = |own: &Latest| {
        let each = |field: &&Field| {
            Ok(format!("{} = {} AND ", field.name, target.tuple(cells, &[field], own.row, Some(own))?))
        };
        let is_row = key.iter().map(each).collect::<Result<String, Refused>>()?;
        Ok(format!("({is_row}coalesce({id}, 0) < {})", ids[own.row]))
    };
    for some in all.chunks(CONDITIONS_MAX) {
        let conditions = some.iter().map(condition).collect::<Result<Vec<_>, Refused>>()?;
        link.run(format!("DELETE FROM {} WHERE {}", target.name, conditions.join(" OR ")))?;
    }
    remember(link, target, all.iter().map(|own| (mark(&own.key), ids[own.row])))
}

fn upsert(link: &mut Link, target: &Target, cells: &Cells<'_>, all: &[Latest]) -> Result<(), Failure> {
    let mut shapes = BTreeMap::<Vec<usize>, Vec<&Latest>>::new();
    for own in all {
        let is_kept = |at: &usize| matches!(target.fields[*at].fill, Fill::Own(column) if own.giver(column).is_none());
        shapes.entry((0..target.fields.len()).filter(is_kept).collect()).or_default().push(own);
    }
    for (kept, some) in shapes {
        let fields =
            Vec::from_iter(target.fields.iter().enumerate().filter(|(at, _)| !kept.contains(at)).map(|own| own.1));
        let (columns, id) = (names(&fields), target.named(Fill::Id).unwrap_or_default());
        let tuples =
            some.iter().map(|own| target.tuple(cells, &fields, own.row, Some(own))).collect::<Result<Vec<_>, _>>()?;
        let tail = link.dialect.upsert(&target.name, &target.key_names(), &columns, id);
        link.run_for_all(&format!("INSERT INTO {} ({}) VALUES", target.name, columns.join(", ")), tuples, &tail)?;
    }
    Ok(())
}

pub fn merge(link: &mut Link, target: &Target, cells: &Cells<'_>) -> Result<(), Failure> {
    let (rows, ids) = (cells.rows, cells.rows.seqs());
    link.transact(|link| {
        let truncates = (0..rows.len()).filter(|row| rows.op(*row) == Op::Truncate);
        truncates.map(|row| ids[row]).max().map_or(Ok(()), |id| truncate(link, target, id))?;
        let all = latest(rows, &target.key, |row| rows.op(row) != Op::Truncate);
        let mut all = all.map_err(|_| Refused("the log does not give its key".to_owned()))?;
        let (keys, mut deleted) =
            (String::from_iter(all.iter().map(|own| format!(",{}", mark(&own.key)))), HashMap::new());
        let (table, least) = (mark(&target.name), ids.iter().min().unwrap_or(&0));
        for [key, id] in link.ask(format!(
            "SELECT row_key, id FROM {TABLE} WHERE target = {table} AND id >= {least} AND row_key IN (0{keys})"
        ))? {
            deleted.insert(key.parse::<i64>()?, id.parse::<i64>()?);
        }
        all.retain(|own| [0, mark(&own.key)].iter().all(|key| deleted.get(key).is_none_or(|id| *id < ids[own.row])));
        let is_gone = |own: &Latest| rows.op(own.row) == Op::Delete && target.named(Fill::Active).is_none();
        let (gone, kept): (Vec<_>, Vec<_>) = all.into_iter().partition(is_gone);
        delete(link, target, cells, &gone)?;
        upsert(link, target, cells, &kept)
    })
}
