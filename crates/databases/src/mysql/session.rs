//! Asking the server about its tables, and reading them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_codecs::parse_decimal;
use millrace_model::options::{Size, Span};
use millrace_model::{Row, Value};
use millrace_runtime::stage::Failure;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value as Cell};
use tokio::runtime::Runtime;

use super::charset::Charset;
use super::kind::Kind;
use super::place::point;
use super::preflight::{self, Facts};
use super::value::push_unsigned;
use super::{Server, code, quote};
use crate::capture::{Chunks, Found, Key, Outlook, Point, Range, Session, Survey, Unusable};
use crate::changes::{Layout, Name};
use crate::wire::{Wire, widen};

const XA_TIME: Duration = Duration::from_secs(10);
const NO_SUCH_TABLE: [u16; 2] = [1146, 1049];
const DENIED: [u16; 3] = [1142, 1143, 1044];
const TABLES: &str = "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, IFNULL(TABLE_ROWS, 0) FROM information_schema.TABLES \
    WHERE TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED')";
const COLUMNS: &str = "SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, IFNULL(NUMERIC_PRECISION, 0), \
    IFNULL(CHARACTER_SET_NAME, 'binary'), COLUMN_KEY FROM information_schema.COLUMNS";
const INDEXES: &str = "SELECT INDEX_NAME, COLUMN_NAME FROM information_schema.STATISTICS";
const CASCADES: &str = "SELECT DISTINCT CONSTRAINT_SCHEMA, TABLE_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS \
    WHERE DELETE_RULE IN ('CASCADE', 'SET NULL') OR UPDATE_RULE IN ('CASCADE', 'SET NULL')";

pub struct Reader {
    server: Server,
    runtime: &'static Runtime,
    connection: Conn,
    facts: Facts,
}

struct Column {
    name: String,
    kind: Kind,
    charset: Charset,
    charset_name: String,
    is_key: bool,
}

fn text_literal(text: &str) -> String {
    format!("_utf8mb4 X'{}'", hex::encode(text))
}

fn layout(columns: &[Column]) -> Arc<Layout> {
    let mut layout = Layout::default();
    columns.iter().for_each(|column| layout.push(&column.name, column.kind.column()));
    layout.with_key(columns.iter().enumerate().filter(|(_, column)| column.is_key).map(|(at, _)| at))
}

impl Column {
    fn selected(&self) -> String {
        match self.kind {
            Kind::Date | Kind::Time(_) | Kind::Datetime(_) => format!("CAST({} AS CHAR)", quote(&self.name)),
            _ => quote(&self.name),
        }
    }

    /// As a part of a key: what it is sorted by.
    fn sorted(&self) -> String {
        match self.kind {
            Kind::Enum(..) | Kind::Set(..) | Kind::Bit(_) => format!("CAST({} AS UNSIGNED)", quote(&self.name)),
            Kind::Timestamp(_) => format!("CAST({} AS CHAR)", quote(&self.name)),
            _ => self.selected(),
        }
    }

    /// That, as SQL.
    fn literal(&self, cell: &Cell) -> Option<String> {
        Some(match (cell, &self.kind) {
            (Cell::Bytes(bytes), Kind::Binary(..)) => format!("X'{}'", hex::encode(bytes)),
            (Cell::Bytes(bytes), Kind::Decimal { .. }) => parse_decimal(str::from_utf8(bytes).ok()?)?.into_owned(),
            (Cell::Bytes(bytes), Kind::Text(..)) => format!("_{} X'{}'", self.charset_name, hex::encode(bytes)),
            (Cell::Float(number), _) => format!("{:e}", f64::from(*number)),
            (Cell::Double(number), _) => format!("{number:e}"),
            (cell, _) => cell.as_sql(false),
        })
    }

    fn push(&self, cell: &Cell, out: &mut Row) -> Result<(), Unusable> {
        let odd = || Unusable("the server gave a value that is not of its type".to_owned());
        match (cell, &self.kind) {
            (Cell::NULL, _) => out.push(Value::Null),
            (Cell::Int(number), Kind::Integer { is_unsigned: true, .. }) => {
                push_unsigned(&self.kind, *number as u64, out)
            }
            (Cell::UInt(number), Kind::Integer { is_unsigned: true, .. }) => push_unsigned(&self.kind, *number, out),
            (Cell::Int(number), Kind::Integer { .. } | Kind::Year) => out.push(Value::Long(*number)),
            (Cell::Float(number), Kind::Float) => out.push(Value::Double(widen(*number))),
            (Cell::Double(number), Kind::Double) => out.push(Value::Double(*number)),
            (Cell::Date(0, ..), Kind::Timestamp(_)) => out.push(Value::Datetime(0)),
            (&Cell::Date(year, month, day, hour, minute, second, micros), Kind::Timestamp(_)) => {
                let [month, day, hour, minute, second] = [month, day, hour, minute, second].map(|part| part as i8);
                let civil =
                    jiff::civil::DateTime::new(year as i16, month, day, hour, minute, second, micros as i32 * 1000);
                out.push(Value::Datetime(
                    civil
                        .and_then(|civil| jiff::tz::Offset::UTC.to_timestamp(civil))
                        .map_err(|_| odd())?
                        .as_microsecond(),
                ));
            }
            (Cell::Bytes(bytes), Kind::Bit(_)) => push_unsigned(&self.kind, Wire(bytes).big(bytes.len())?, out),
            (Cell::Bytes(bytes), Kind::Binary(..)) => out.push(Value::Binary(bytes)),
            (Cell::Bytes(bytes), Kind::Decimal { .. }) => {
                out.push(Value::Text(&parse_decimal(&self.charset.decode(bytes)?).ok_or_else(odd)?))
            }
            (Cell::Bytes(bytes), kind) if kind.column().0.is_text() => {
                out.push(Value::Text(&self.charset.decode(bytes)?))
            }
            _ => return Err(odd()),
        }
        Ok(())
    }
}

/// The rows whose key is beyond one, in the direction of `sign`. Spelled out, since neither server uses an index for
/// a comparison of rows.
fn beyond(key: &[&Column], values: &Key, sign: &str, or_equal: bool) -> String {
    let mut pairs = key.iter().map(|column| quote(&column.name)).zip(values).rev();
    let last = pairs.next().map(|(name, value)| format!("{name} {sign}{} {value}", if or_equal { "=" } else { "" }));
    pairs.fold(last.unwrap_or_default(), |rest, (name, value)| {
        format!("({name} {sign} {value} OR ({name} = {value} AND {rest}))")
    })
}

/// `FROM` and what follows it.
fn source(table: &Name, key: &[&Column], range: &Range) -> String {
    let bound = |values: &Option<Key>, sign, or_equal| {
        values.as_ref().filter(|own| own.len() == key.len()).map(|own| beyond(key, own, sign, or_equal))
    };
    let bounds: Vec<_> = [Some("TRUE".to_owned()), bound(&range.after, ">", false), bound(&range.upto, "<", true)]
        .into_iter()
        .flatten()
        .collect();
    let order = key
        .iter()
        .map(|column| quote(&column.name))
        .chain(key.is_empty().then(|| "NULL".to_owned()))
        .collect::<Vec<_>>();
    format!(
        "FROM {}.{} WHERE {} ORDER BY {}",
        quote(&table.schema),
        quote(&table.table),
        bounds.join(" AND "),
        order.join(", ")
    )
}

fn literals(key: &[&Column], cells: &[Cell]) -> Option<Key> {
    key.iter()
        .zip(cells)
        .map(|(column, cell)| column.literal(cell))
        .collect::<Option<Key>>()
        .filter(|key| !key.is_empty())
}

impl Reader {
    pub fn open(server: &Server) -> Result<Self, Failure> {
        let runtime = millrace_net::runtime()?;
        runtime.block_on(async {
            let mut connection = server.open().await?;
            connection.query_drop("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY").await?;
            Ok(Self { facts: Facts::ask(&mut connection).await?, server: server.clone(), runtime, connection })
        })
    }

    fn run<T>(&mut self, work: impl AsyncFnOnce(&mut Self) -> Result<T, Failure>) -> Result<T, Failure> {
        if self.facts.server() != self.server.followed.lock().0.server {
            return Err(
                format!("{} leads to another server than the one whose log is read", self.server.endpoint).into()
            );
        }
        let runtime = self.runtime;
        runtime.block_on(work(self)).map_err(|failure| self.server.explain(failure))
    }

    /// The columns of the wanted tables among some. A table's are an error if one cannot be captured.
    async fn columns(&mut self, among: &str) -> Result<BTreeMap<Name, Result<Vec<Column>, String>>, Failure> {
        type Described = (String, String, String, String, Vec<u8>, usize, String, String);
        let (selection, mut all) = (self.server.selection.clone(), BTreeMap::new());
        let add = |row| {
            let (schema, table, name, kind, whole, precision, charset_name, key): Described =
                mysql_async::from_row(row);
            let table = Name::new(schema, table);
            let Some(entry @ Ok(_)) = selection.wants(&table).then(|| all.entry(table).or_insert(Ok(Vec::new())))
            else {
                return;
            };
            match (Charset::named(&charset_name), entry) {
                (Ok(charset), Ok(columns)) => {
                    let kind = Kind::declared(&kind, &String::from_utf8_lossy(&whole), precision, charset);
                    columns.push(Column {
                        name,
                        kind,
                        charset: charset.unwrap_or(Charset::UTF8),
                        charset_name,
                        is_key: key == "PRI",
                    });
                }
                (charset, entry) => {
                    *entry = Err(charset.err().map(|why| format!("column `{name}`: {why}")).unwrap_or_default())
                }
            }
        };
        self.connection
            .query_iter(format!("{COLUMNS} WHERE {among} ORDER BY ORDINAL_POSITION"))
            .await?
            .for_each_and_drop(add)
            .await?;
        Ok(all)
    }

    /// Begins a transaction in which a table cannot be altered. Returns its columns, and those of its key in the order
    /// of their index; `None` if there is no such table.
    async fn enter(&mut self, table: &Name) -> Result<Option<(Vec<Column>, Vec<usize>)>, Failure> {
        let (schema, name) = (quote(&table.schema), quote(&table.table));
        self.connection.query_drop("START TRANSACTION").await?;
        match self.connection.query_drop(format!("SELECT * FROM {schema}.{name} LIMIT 0")).await {
            Err(error) if NO_SUCH_TABLE.contains(&code(&error)) => return Ok(None),
            Err(error) if DENIED.contains(&code(&error)) => {
                let account = preflight::account(&mut self.connection).await?;
                return Err(format!("it may not be read: run `GRANT SELECT ON {schema}.{name} TO {account};`").into());
            }
            entered => entered?,
        }
        let among =
            format!("TABLE_SCHEMA = {} AND TABLE_NAME = {}", text_literal(&table.schema), text_literal(&table.table));
        let Some(columns) = self.columns(&among).await?.remove(table).transpose().map_err(Unusable)? else {
            return Ok(None);
        };
        let mut indexes = BTreeMap::<_, Vec<_>>::new();
        let parts = format!("{INDEXES} WHERE {among} AND NON_UNIQUE = 0 ORDER BY SEQ_IN_INDEX");
        for (index, column) in self.connection.query::<(String, Option<String>), _>(parts).await? {
            let at = columns.iter().position(|own| own.is_key && Some(&own.name) == column.as_ref());
            indexes.entry((index != "PRIMARY", index)).or_default().push(at);
        }
        let key = indexes.into_values().find_map(|parts| parts.into_iter().collect()).unwrap_or_default();
        Ok(Some((columns, key)))
    }

    /// Waits until all that the log has given is committed, where the server can tell.
    async fn catch_up(&mut self) -> Result<(), Failure> {
        let gtids = self.server.followed.lock().0.gtids.clone().map(String::from);
        let Some(gtids) = gtids else { return Ok(()) };
        let is_late =
            self.connection.query_first(format!("SELECT WAIT_FOR_EXECUTED_GTID_SET('{gtids}', 30)")).await? == Some(1);
        if is_late {
            Err("the server has logged a transaction, and has not committed it for 30s".into())
        } else {
            Ok(())
        }
    }

    /// The log gives an XA transaction's rows when it is prepared, and a reader sees them when it is committed.
    async fn wait_for_prepared(&self, table: &Name) -> Result<(), Failure> {
        let (mut open, started) = (self.server.followed.lock().0.prepared.clone(), Instant::now());
        open.retain(|_, tables| tables.contains(table));
        while let Some(xid) = open.keys().next() {
            if started.elapsed() > XA_TIME {
                return Err(format!("the XA transaction {xid} has changed it, and is still only prepared").into());
            }
            open.retain(|xid, _| self.server.followed.lock().0.prepared.contains_key(xid));
            tokio::time::sleep(XA_TIME / 50).await;
        }
        Ok(())
    }

    async fn end(&mut self) -> Result<Point, Failure> {
        Ok(preflight::end(&mut self.connection).await.map(|(file, offset, _)| point(&file, offset))?)
    }
}

impl Session for Reader {
    fn outlook(&mut self) -> Result<Outlook, Failure> {
        self.run(async |own| {
            let (place, time) = own.server.followed.lock().clone();
            let mut outlook = Outlook { end: own.end().await?, ..Outlook::default() };
            let kept: u64 = own.facts.get("binlog_expire_logs_seconds").parse().unwrap_or(0);
            let age = (jiff::Timestamp::now().as_second() - time).max(0) as u64;
            if point(&place.file, u32::MAX.into()) < outlook.end && time > 0 && kept > 0 && age > kept / 2 {
                let files = preflight::files(&mut own.connection).await?;
                let unread: u64 = files.iter().filter(|(file, _)| *file >= place.file).map(|(_, size)| size).sum();
                let ([age, kept], unread) = ([age, kept].map(Span::seconds), Size(unread.saturating_sub(place.offset)));
                outlook.warning = Some(format!(
                    "what is being read is {age} old, {unread} is unread, and the server keeps its log for {kept}"
                ));
            }
            Ok(outlook)
        })
    }

    fn survey(&mut self) -> Result<Survey, Failure> {
        self.run(async |own| {
            own.catch_up().await?;
            let (selection, mut survey) = (own.server.selection.clone(), Survey::default());
            let like = |pattern: &String| {
                format!(
                    "TABLE_SCHEMA LIKE {}",
                    text_literal(&pattern.split('.').next().unwrap_or_default().replace('*', "%"))
                )
            };
            let among = format!(
                "({})",
                Vec::from_iter(selection.patterns().map(like).collect::<std::collections::BTreeSet<_>>()).join(" OR ")
            );
            let tables: Vec<(String, String, String, u64)> =
                own.connection.query(format!("{TABLES} AND {among}")).await?;
            let mut columns = own.columns(&among).await?;
            for (name, kind, estimate) in
                tables.into_iter().map(|(schema, table, kind, rows)| (Name::new(schema, table), kind, rows))
            {
                let Some(columns) = columns.remove(&name) else { continue };
                let layout = if kind == "BASE TABLE" {
                    columns.map(|columns| layout(&columns))
                } else {
                    Err("it is system-versioned".to_owned())
                };
                survey.tables.push(Found { name, layout, identity: 0, estimate, members: BTreeMap::new() });
            }
            let account = preflight::account(&mut own.connection).await?;
            for pattern in survey.unmatched(&selection) {
                let why = format!(
                    "no table fits `{pattern}`; if there is one, run `GRANT SELECT ON {pattern} TO {account};`"
                );
                survey.notices.push((pattern, why));
            }
            let cascading = own
                .connection
                .query_map(CASCADES, |(schema, table): (String, String)| Name::new(schema, table))
                .await?;
            if let Some(table) = cascading.iter().find(|table| selection.wants(table)) {
                let why = format!(
                    "`{table}` has a foreign key that cascades, and most servers do not log what that does to its rows"
                );
                survey.notices.push(("cascades".to_owned(), why));
            }
            Ok(survey)
        })
    }

    fn boundary(&mut self, table: &Name, after: Option<&Key>, rows: u32) -> Result<Option<Key>, Failure> {
        self.run(async |own| {
            let (columns, key) = own.enter(table).await?.unwrap_or_default();
            let key: Vec<_> = key.iter().map(|at| &columns[*at]).collect();
            let (list, range) = (
                key.iter().map(|column| column.sorted()).collect::<Vec<_>>(),
                Range { after: after.cloned(), ..Range::default() },
            );
            let mut found = None;
            if !key.is_empty() {
                let statement = own
                    .connection
                    .prep(format!(
                        "SELECT {} {} LIMIT 1 OFFSET {}",
                        list.join(", "),
                        source(table, &key, &range),
                        rows - 1
                    ))
                    .await?;
                found = own
                    .connection
                    .exec_first::<mysql_async::Row, _, _>(&statement, ())
                    .await?
                    .and_then(|row| literals(&key, &row.unwrap()));
                own.connection.close(statement).await?;
            }
            own.connection.query_drop("COMMIT").await?;
            Ok(found)
        })
    }

    fn read(&mut self, table: &Name, range: &Range, out: &mut Chunks<'_>) -> Result<Point, Failure> {
        self.run(async |own| {
            own.wait_for_prepared(table).await?;
            own.catch_up().await?;
            let entered = own.enter(table).await?;
            if let Some((columns, key)) = &entered {
                // The first row that is read fixes the view.
                own.connection
                    .query_drop(format!("SELECT 1 FROM {}.{} LIMIT 1", quote(&table.schema), quote(&table.table)))
                    .await?;
                let (high, key, mut row) =
                    (own.end().await?, Vec::from_iter(key.iter().map(|at| &columns[*at])), Row::default());
                let list: Vec<_> =
                    columns.iter().map(Column::selected).chain(key.iter().map(|column| column.sorted())).collect();
                let statement =
                    own.connection.prep(format!("SELECT {} {}", list.join(", "), source(table, &key, range))).await?;
                out.begin(layout(columns), high);
                let mut result = own.connection.exec_iter(&statement, ()).await?;
                while let Some(cells) = result.next().await?.map(mysql_async::Row::unwrap) {
                    row.clear();
                    for (column, cell) in columns.iter().zip(&cells) {
                        column
                            .push(cell, &mut row)
                            .map_err(|why| Unusable(format!("column `{}`: {why}", column.name)))?;
                    }
                    out.push(&row, || literals(&key, &cells[columns.len()..]))?;
                }
                own.connection.close(statement).await?;
                own.connection.query_drop("COMMIT").await?;
                return Ok(high);
            }
            own.connection.query_drop("COMMIT").await?;
            own.end().await
        })
    }
}
