//! Asking the server about its tables, and reading them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use millrace_model::options::{Size, fits};
use millrace_model::{Row, Value};
use millrace_runtime::stage::Failure;
use sqlx::{AssertSqlSafe, PgConnection, Row as _};
use tokio::runtime::Runtime;

use super::{Server, ask, ask_one, literal, lsn, quote, value};
use crate::capture::{Chunks, Found, Key, Outlook, Point, Range, Session, Survey};
use crate::changes::{Layout, Name};

const END: &str = "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END";
const COMMIT_TIME: Duration = Duration::from_secs(30);
const NO_SUCH_TABLE: [&str; 2] = ["42P01", "3F000"];
const MENDS_MAX: usize = 20;
const DENIED: &str = "42501";
/// The published columns of each table. Older servers have no lists of columns, and no filters.
const COLUMNS: &str = "SELECT schemaname, tablename, c.oid, relkind, relreplident, greatest(reltuples, 0)::bigint, \
    to_jsonb(p) ->> 'rowfilter', attname, atttypid, array_position((indkey::int2[])[:indnkeyatts - 1], attnum) \
    FROM pg_publication_tables p JOIN pg_namespace n ON nspname = schemaname \
    JOIN pg_class c ON relname = tablename AND relnamespace = n.oid JOIN pg_attribute ON attrelid = c.oid \
    LEFT JOIN pg_index ON indrelid = c.oid AND indimmediate \
    AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END \
    WHERE attnum > 0 AND NOT attisdropped AND (attgenerated = '' OR current_setting('server_version_num')::int >= 180000) \
    AND coalesce(to_jsonb(p) -> 'attnames' ? attname, true)";
const UNPUBLISHED: &str = "SELECT nspname, relname, relkind FROM pg_class c JOIN pg_namespace n ON relnamespace = n.oid \
    WHERE relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition AND nspname <> 'pg_catalog'";

/// By published table: its entry in the publication, and its partitions. Each with whether it was made before it became
/// one, and with its name if it does not log whole rows.
const MEMBERS: &str = "SELECT prrelid, r.oid, false, NULL FROM pg_publication_rel r JOIN pg_publication p ON prpubid = p.oid \
    WHERE pubname = $ UNION ALL SELECT pg_partition_root(c.oid)::oid, c.oid, NOT i.xmin = t.xmin, \
    CASE WHEN relreplident <> 'f' AND relkind = 'r' THEN format('%I.%I', nspname, relname) END \
    FROM pg_class c JOIN pg_inherits i ON inhrelid = c.oid JOIN pg_type t ON reltype = t.oid \
    JOIN pg_namespace n ON relnamespace = n.oid WHERE relispartition";

pub struct Reader {
    server: Server,
    runtime: &'static Runtime,
    connection: PgConnection,
}

#[derive(Default)]
struct Described {
    id: u64,
    is_partitioned: bool,
    identity: String,
    estimate: u64,
    filter: String,
    layout: Layout,
    members: BTreeMap<u64, bool>,
    /// Its partitions that do not log whole rows.
    terse: Vec<String>,
    /// By their places in the index, the positions of the key's columns.
    key: BTreeMap<i64, usize>,
}

fn qualified(table: &Name) -> String {
    format!("{}.{}", quote(&table.schema), quote(&table.table))
}

impl Described {
    fn layout(&self) -> Arc<Layout> {
        self.layout.clone().with_key(self.key.values().copied())
    }

    fn list(&self, columns: impl IntoIterator<Item = usize>) -> String {
        columns.into_iter().map(|at| quote(&self.layout.columns[at].name)).collect::<Vec<_>>().join(", ")
    }

    /// `FROM` and what follows it. The tables that inherit from one are logged under their own names.
    fn source(&self, table: &Name, range: &Range) -> String {
        let (order, named) = (self.list(self.key.values().copied()), self.list(self.layout().key.iter().copied()));
        let bound = |columns: &str, sign: &str, values: &Option<Key>| {
            let values = values.as_ref().filter(|values| values.len() == self.key.len())?;
            Some(format!(
                "({columns}) {sign} ({})",
                values.iter().map(|value| literal(value)).collect::<Vec<_>>().join(", ")
            ))
        };
        let bounds =
            [bound(&order, ">", &range.after), bound(&order, "<=", &range.upto), bound(&named, "=", &range.only)];
        let filter = if self.filter.is_empty() { "true" } else { &self.filter };
        let bounds: Vec<_> = bounds.into_iter().flatten().chain([format!("({filter})")]).collect();
        let (only, sorted) =
            (if self.is_partitioned { "" } else { "ONLY" }, if order.is_empty() { "" } else { "ORDER BY" });
        format!("FROM {only} {} WHERE {} {sorted} {order}", qualified(table), bounds.join(" AND "))
    }
}

impl Reader {
    pub fn open(server: &Server) -> Result<Self, Failure> {
        let runtime = millrace_net::runtime()?;
        Ok(Self { connection: runtime.block_on(server.open())?, server: server.clone(), runtime })
    }

    fn run<T>(&mut self, work: impl AsyncFnOnce(&mut Self) -> Result<T, Failure>) -> Result<T, Failure> {
        let runtime = self.runtime;
        runtime.block_on(work(self)).map_err(|failure| self.server.explain(failure))
    }

    async fn execute(&mut self, statement: &str) -> Result<(), sqlx::Error> {
        ask::<0>(&mut self.connection, statement.to_owned()).await.map(drop)
    }

    async fn describe(&mut self, among: &str) -> Result<BTreeMap<Name, Described>, Failure> {
        let (query, mut all) = (
            format!("{COLUMNS} AND pubname = '{}' AND {among} ORDER BY attnum", self.server.publication()),
            BTreeMap::new(),
        );
        for [schema, table, id, kind, identity, estimate, filter, column, oid, place] in
            ask(&mut self.connection, query).await?
        {
            let name = Name::new(schema, table);
            if self.server.selection.wants(&name) {
                let (id, estimate) = (id.parse()?, estimate.parse()?);
                let own = all.entry(name).or_insert(Described {
                    id,
                    is_partitioned: kind == "p",
                    identity,
                    estimate,
                    filter,
                    ..Described::default()
                });
                own.key.extend(place.parse().map(|place: i64| (place, own.layout.columns.len())));
                own.layout.push(column, value::column(oid.parse()?));
            }
        }
        Ok(all)
    }

    async fn describe_with_members(&mut self) -> Result<BTreeMap<Name, Described>, Failure> {
        let mut described = self.describe("true").await?;
        let mut by_id: BTreeMap<_, _> = described.values_mut().map(|own| (own.id, own)).collect();
        let query = MEMBERS.replace('$', &literal(self.server.publication()));
        for [table, member, is_attached, terse] in ask(&mut self.connection, query).await? {
            if let Some(own) = by_id.get_mut(&table.parse().unwrap_or(0)) {
                own.members.insert(member.parse()?, is_attached == "t");
                own.terse.extend((!terse.is_empty()).then_some(terse));
            }
        }
        Ok(described)
    }

    /// Begins a transaction in which a table cannot be altered, and which sees all that the log has given. Returns
    /// where the log ends, and the table unless it is gone.
    async fn enter(&mut self, table: &Name) -> Result<(Point, Option<Described>), Failure> {
        let (started, name) = (Instant::now(), qualified(table));
        loop {
            let recent = self.server.shared.recent.lock().clone();
            let begin = format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK {name} IN ACCESS SHARE MODE");
            let begun = self.execute(&begin).await;
            match begun.as_ref().err().and_then(|error| error.as_database_error()?.code()).as_deref() {
                Some(code) if NO_SUCH_TABLE.contains(&code) => self.execute("ROLLBACK; BEGIN").await?,
                Some(DENIED) => {
                    let (schema, user) = (quote(&table.schema), quote(&self.server.endpoint.user));
                    let grants = format!("GRANT USAGE ON SCHEMA {schema} TO {user}; GRANT SELECT ON {name} TO {user};");
                    return Err(format!("it may not be read: run `{grants}`").into());
                }
                _ => begun?,
            }
            let [view, end] = ask_one(&mut self.connection, format!("SELECT pg_current_snapshot(), {END}")).await?;
            // The oldest transaction that is open, the first that is yet to come, and all that are open.
            let ids: Vec<u32> =
                view.split([':', ',']).filter_map(|id| id.parse::<u64>().ok()).map(|id| id as u32).collect();
            let (next, open) = ids.get(1..).and_then(<[u32]>::split_first).ok_or("the server gave no snapshot")?;
            if !recent.iter().any(|id| id.wrapping_sub(*next) < 1 << 30 || open.contains(id)) {
                let among =
                    format!("schemaname = {} AND tablename = {}", literal(&table.schema), literal(&table.table));
                return Ok((lsn(&end), self.describe(&among).await?.remove(table)));
            } else if started.elapsed() > COMMIT_TIME {
                return Err(format!(
                    "the server has logged a transaction, and has not committed it for {COMMIT_TIME:?}"
                )
                .into());
            }
            self.execute("ROLLBACK").await?;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// What keeps the wanted tables out of the log, or their old rows.
    async fn review(&mut self, described: &BTreeMap<Name, Described>, survey: &mut Survey) -> Result<(), Failure> {
        let (selection, publication) = (self.server.selection.clone(), self.server.publication().to_owned());
        let mut unmatched = survey.unmatched(&selection);
        for [schema, table, kind] in ask(&mut self.connection, UNPUBLISHED.to_owned()).await? {
            let name = Name::new(schema, table);
            let is_named = selection.patterns().any(|pattern| *pattern == name.to_string());
            if selection.wants(&name) && !described.contains_key(&name) && (is_named || kind == "r") {
                unmatched.retain(|pattern| !fits(pattern, &name.to_string()));
                let root = format!(" and `ALTER PUBLICATION {publication} SET (publish_via_partition_root = true);`");
                let (add, root) = (
                    format!("`ALTER PUBLICATION {publication} ADD TABLE {};`", qualified(&name)),
                    if kind == "p" { &root } else { "" },
                );
                survey.faults.push((name.to_string(), format!("`{name}` is not published: run {add}{root}")));
            }
        }
        survey
            .notices
            .extend(unmatched.into_iter().map(|pattern| (pattern.clone(), format!("no table fits `{pattern}`"))));
        for (name, own) in described.iter().filter(|(_, own)| own.identity != "f" || !own.terse.is_empty()) {
            let tables = (own.identity != "f").then(|| qualified(name)).into_iter().chain(own.terse.iter().cloned());
            let each: Vec<_> =
                tables.take(MENDS_MAX).map(|own| format!("ALTER TABLE {own} REPLICA IDENTITY FULL;")).collect();
            let mend = format!("run `{}`", each.join(" "));
            if own.key.is_empty() || own.identity == "n" {
                survey.notices.push((
                    name.to_string(),
                    format!("`{name}` has no key, so the server refuses to update it while it is published: {mend}"),
                ));
            } else if selection.before {
                survey.faults.push((name.to_string(), format!("the log has no rows from before for `{name}`: {mend}")));
            }
        }
        Ok(())
    }
}

impl Session for Reader {
    fn outlook(&mut self) -> Result<Outlook, Failure> {
        self.run(async |own| {
            let slot = own.server.shared.slot.lock().clone();
            let query = format!("SELECT {END}, restart_lsn, safe_wal_size, active FROM (SELECT) one LEFT JOIN pg_replication_slots ON slot_name = '{slot}'");
            let [end, restart, safe, active] = ask_one(&mut own.connection, query).await?;
            let (end, limit) = (lsn(&end), own.server.options.warn_retained.map_or(4 << 30, |size| size.0));
            let retained = Some(lsn(&restart)).filter(|restart| *restart > 0).map(|restart| end.saturating_sub(restart));
            let warning = retained.and_then(|retained| match safe.parse::<i64>() {
                Ok(safe) if safe < retained as i64 => Some(format!("the server drops the slot `{slot}` after {} more of its log", Size(safe.max(0) as u64))),
                _ => (retained > limit).then(|| format!("the server retains {} of its log for the slot `{slot}`", Size(retained))),
            });
            Ok(Outlook { end, retained_bytes: retained, warning, is_cut_off: active == "f" })
        })
    }

    fn survey(&mut self) -> Result<Survey, Failure> {
        self.run(async |own| {
            let described = own.describe_with_members().await?;
            let found = |(name, own): (&Name, &Described)| Found {
                name: name.clone(),
                layout: Ok(own.layout()),
                identity: own.id,
                estimate: own.estimate,
                members: own.members.clone(),
            };
            let mut survey =
                Survey { tables: described.iter().map(found).collect(), is_whole: true, ..Survey::default() };
            own.review(&described, &mut survey).await.map(|()| survey)
        })
    }

    fn boundary(&mut self, table: &Name, after: Option<&Key>, rows: u32) -> Result<Option<Key>, Failure> {
        self.run(async |own| {
            let mut found = None;
            if let Some(described) = own.enter(table).await?.1.filter(|described| !described.key.is_empty()) {
                let source = described.source(table, &Range { after: after.cloned(), ..Range::default() });
                let query = format!(
                    "SELECT {} {source} LIMIT 1 OFFSET {}",
                    described.list(described.key.values().copied()),
                    rows - 1
                );
                let row = sqlx::raw_sql(AssertSqlSafe(query)).fetch_all(&mut own.connection).await?.pop();
                found = row
                    .map(|row| (0..row.len()).map(|at| row.try_get_unchecked(at)).collect::<Result<Key, _>>())
                    .transpose()?;
            }
            own.execute("COMMIT").await?;
            Ok(found)
        })
    }

    fn read(&mut self, table: &Name, range: &Range, out: &mut Chunks<'_>) -> Result<Point, Failure> {
        self.run(async |own| {
            let (high, described) = own.enter(table).await?;
            if let Some(described) = described {
                let (columns, mut row) = (&described.layout.columns, Row::default());
                let query = format!("SELECT {} {}", described.list(0..columns.len()), described.source(table, range));
                out.begin(described.layout(), high);
                let mut rows = sqlx::raw_sql(AssertSqlSafe(query)).fetch(&mut own.connection);
                while let Some(cells) = rows.next().await.transpose()? {
                    row.clear();
                    for (at, column) in columns.iter().enumerate() {
                        match cells.try_get_raw(at)?.as_bytes() {
                            Ok(bytes) => value::push(column, bytes, &mut row)?,
                            Err(_) => row.push(Value::Null),
                        }
                    }
                    let key =
                        || described.key.values().map(|at| cells.try_get_unchecked(*at).ok()).collect::<Option<Key>>();
                    out.push(&row, || key().filter(|key| !key.is_empty() && range.only.is_none()))?;
                }
            }
            own.execute("COMMIT").await?;
            Ok(high)
        })
    }
}
