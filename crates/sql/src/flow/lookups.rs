//! The tables that a flow looks rows up in: a server's, through a cache, or its own copy of a captured one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::{DataFusionError, Result};
use millrace_codecs::time::Resolver;
use millrace_model::{Column, ColumnType, Op, Row, Rows, RowsBuilder, Value};
use millrace_runtime::lookup::{Lookup, LookupPlan, Texts};
use millrace_runtime::stage::{Context, Failure, State, Txn};

use super::copy::Copy;
use crate::arrays::{loose, push_key, trim_zeros};
use crate::columns::Reader;

/// Of keys, and of rows.
const CACHED_MAX: usize = 100_000;

#[derive(Clone)]
pub enum Place {
    /// With how long an answer holds.
    Server(Arc<dyn LookupPlan>, Duration),
    /// The topic, and the table in it.
    Captured(String, String),
}

#[derive(Clone)]
pub struct Planned {
    pub columns: Vec<Column>,
    pub place: Place,
}

/// Rows by the positions of some columns, and the values in those.
type Cache = HashMap<(Vec<usize>, Vec<u8>), (Instant, Vec<Row>)>;

enum Table {
    /// With how many rows have been put into the cache.
    Server(Box<dyn Lookup>, Duration, Cache, usize),
    Captured(Box<Copy>),
}

pub struct Lookups {
    tables: BTreeMap<String, (Vec<Column>, Table)>,
    reader: Reader,
}

/// The values at these positions of a row, each with its column's type.
pub fn key_of(row: &Row, by: impl IntoIterator<Item = (usize, ColumnType)>) -> Vec<u8> {
    let mut key = Vec::new();
    for (at, kind) in by {
        match row.get(at) {
            Value::Text(digits) if kind == ColumnType::Decimal => push_key(&mut key, Value::Text(trim_zeros(digits))),
            value => push_key(&mut key, value),
        }
    }
    key
}

pub fn typed(by: &[usize], columns: &[Column]) -> Vec<(usize, ColumnType)> {
    by.iter().map(|at| (*at, columns[*at].kind)).collect()
}

/// A server gives its times in UTC.
pub fn utc_reader() -> Reader {
    Reader { resolver: Resolver::new("UTC".parse().unwrap_or_default()), is_lenient: false }
}

pub fn row_of(texts: &Texts, columns: &[Column], reader: &mut Reader) -> Result<Row> {
    let mut row = Row::default();
    texts
        .iter()
        .zip(columns)
        .try_for_each(|(text, column)| reader.push(text.as_deref(), column, 0, &mut row))
        .map(|()| row)
}

impl Lookups {
    pub fn open(planned: &BTreeMap<String, Planned>, max_state: usize, state: &State) -> Result<Self, Failure> {
        let open = |(name, Planned { columns, place }): (&String, &Planned)| {
            let table = match place {
                Place::Server(plan, life) => Table::Server(plan.open(), *life, Cache::new(), 0),
                Place::Captured(topic, table) => {
                    Table::Captured(Copy::open(name, (topic, table), columns, max_state, state)?.into())
                }
            };
            Ok((name.clone(), (columns.clone(), table)))
        };
        Ok(Self { tables: planned.iter().map(open).collect::<Result<_, Failure>>()?, reader: utc_reader() })
    }

    /// Brings the copies up to date. Returns whether all are whole.
    pub fn follow(&mut self, context: &Context, txn: &mut Txn) -> Result<bool, Failure> {
        self.tables.values_mut().try_fold(true, |are_whole, (_, table)| match table {
            Table::Captured(copy) => Ok(copy.follow(context, txn)? && are_whole),
            Table::Server(..) => Ok(are_whole),
        })
    }

    /// The rows that have one of `keys` in the columns at `by`.
    pub fn find(&mut self, name: &str, by: &[usize], keys: &Rows) -> Result<Rows> {
        let (columns, table) = self.tables.get_mut(name).ok_or(DataFusionError::Internal(name.to_owned()))?;
        let (views, mut wanted, mut key) = (Vec::from_iter(keys.columns()), BTreeMap::new(), Row::default());
        for row in 0..keys.len() {
            key.clear();
            let fits = views
                .iter()
                .zip(by)
                .all(|(view, at)| self.reader.convert(view.get(row), &columns[*at], 0, &mut key).is_ok());
            if fits && (0..by.len()).all(|at| key.get(at) != Value::Null) {
                wanted
                    .entry(key_of(&key, by.iter().map(|at| columns[*at].kind).enumerate()))
                    .or_insert_with(|| key.clone());
            }
        }
        let mut builder = RowsBuilder::new(loose(columns.clone())?, wanted.len());
        let mut push = |row: &Row| builder.push_row(row, 0, "", Op::Insert, 0);
        match table {
            Table::Captured(copy) => copy.find(by, &BTreeSet::from_iter(wanted.into_keys()), &mut push)?,
            Table::Server(server, life, cache, cached) => {
                if cache.len().max(*cached) > CACHED_MAX {
                    (*cache, *cached) = Default::default();
                }
                let (now, name) = (Instant::now(), |key: &Vec<u8>| (by.to_vec(), key.clone()));
                let is_stale = |key: &Vec<u8>| cache.get(&name(key)).is_none_or(|(time, _)| now - *time >= *life);
                let (stale, asked): (Vec<_>, Vec<_>) =
                    wanted.iter().filter(|(key, _)| is_stale(key)).map(|(key, row)| (key, row.clone())).unzip();
                let answer = if asked.is_empty() { Ok(Vec::new()) } else { server.find(by, &asked) };
                let mut found = HashMap::<_, Vec<_>>::new();
                for texts in answer.map_err(DataFusionError::External)? {
                    let row = row_of(&texts, columns, &mut self.reader)?;
                    *cached += 1;
                    found.entry(key_of(&row, typed(by, columns))).or_default().push(row);
                }
                cache.extend(stale.into_iter().map(|key| (name(key), (now, found.remove(key).unwrap_or_default()))));
                wanted.keys().filter_map(|key| cache.get(&name(key))).flat_map(|(_, rows)| rows).for_each(push);
            }
        }
        Ok(builder.finish())
    }
}
