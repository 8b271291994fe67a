//! Reading the binary log.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use millrace_model::{Op, Row};
use millrace_runtime::stage::Failure;
use mysql_async::binlog::events::{Event, GtidEvent};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn};
use uuid::Uuid;

use super::charset::Charset;
use super::kind::Kind;
use super::place::{Place, point};
use super::preflight::{self, Facts};
use super::statement::{self, Statement};
use super::table_map::{self, Dialect, TableMap};
use super::{Server, cause, code};
use crate::capture::{Effect, Gatherer, Lost, Slot, Unusable};
use crate::changes::{Layout, Name};
use crate::wire::Wire;

/// The server sends a heartbeat each second.
const SILENCE_MAX: Duration = Duration::from_secs(60);
const CANNOT_READ_LOG: u16 = 1236;
const IGNORABLE: u16 = 0x80;
const INFLATED_MAX: u64 = 1 << 30;

/// A wanted table, as the log last described it.
struct Mapped {
    name: Name,
    slot: Slot,
    described: Vec<u8>,
    map: Result<(TableMap, Arc<Layout>), String>,
}

enum Id {
    None,
    Gtid((Uuid, String), u64),
    Domain(u32, (u32, u64)),
}

struct Log<'a> {
    server: &'a Server,
    out: &'a mut Gatherer,
    dialect: Dialect,
    folds: bool,
    files: Vec<(String, u64)>,
    place: Place,
    /// The offset after the last event, and its time in seconds.
    offset: u64,
    time: i64,
    /// The open transaction's; and whether it ends only with a commit, and not with its first statement.
    open: Option<(Id, bool)>,
    xid: String,
    /// By the bytes of its name; and by their ids, those of the open transaction. `None` is not wanted.
    tables: HashMap<Vec<u8>, Arc<Mapped>>,
    ids: HashMap<u64, Option<Arc<Mapped>>>,
    rows: [Row; 2],
}

async fn request(mut connection: Conn, place: &Place) -> mysql_async::Result<BinlogStream> {
    connection.query_drop("SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000").await?;
    // The server drops an earlier reader with the same id.
    let request = BinlogStreamRequest::new(fastrand::u32(1 << 30..1 << 31));
    let request = match &place.gtids {
        Some(gtids) => request.with_gtid().with_gtid_set(gtids.sids()),
        None if place.domains.is_none() => request.with_filename(place.file.as_bytes()).with_pos(place.offset),
        None => {
            connection
                .query_drop(format!("SET @mariadb_slave_capability = 4, @slave_connect_state = '{place}'"))
                .await?;
            request
        }
    };
    connection.get_binlog_stream(request).await
}

pub async fn follow(server: &Server, place: Option<Place>, out: &mut Gatherer) -> Result<(), Failure> {
    let mut connection = server.open().await?;
    let facts = Facts::ask(&mut connection).await?;
    facts.check(server, &mut connection).await?;
    let is_stored = place.is_some();
    let place = if let Some(place) = place { place } else { facts.first_place(&mut connection).await? };
    let (files, dialect) = (preflight::files(&mut connection).await?, facts.dialect(&mut connection).await?);
    if is_stored {
        facts.check_place(&place, &files, &mut connection).await?;
    }
    let mut stream = request(connection, &place).await?;
    let (folds, place) = (facts.get("lower_case_table_names") == "1", Place { server: facts.server(), ..place });
    let (offset, time, open, xid, tables, ids, rows) = Default::default();
    let mut log = Log { server, out, dialect, folds, files, place, offset, time, open, xid, tables, ids, rows };
    // The first event only names a file. After the second, the server has accepted the place.
    let (mut count, mut heard) = (0u64, (0, Instant::now()));
    while !log.out.is_over() {
        let next = match stream.next().now_or_never() {
            Some(next) => next,
            None => {
                let patience = if count < 2 { Some(SILENCE_MAX / 100) } else { log.out.patience(log.point()) };
                let Some(patience) = patience else {
                    log.hand_over()?;
                    continue;
                };
                heard = if heard.0 == count { heard } else { (count, Instant::now()) };
                match tokio::time::timeout(patience, stream.next()).await {
                    Ok(next) => next,
                    Err(_) if heard.1.elapsed() < SILENCE_MAX => continue,
                    Err(_) => {
                        return Err(format!(
                            "the database at {} has sent nothing for {SILENCE_MAX:?}",
                            server.endpoint
                        )
                        .into());
                    }
                }
            }
        };
        let event = next.ok_or_else(|| format!("the database at {} has closed the connection", server.endpoint))?;
        log.take(&event.map_err(|error| log.refusal(error))?, count == 0).await?;
        count += 1;
        if log.out.is_full() || (count % 1024 == 0 && log.out.patience(log.point()).is_none()) {
            log.hand_over()?;
        }
    }
    Ok(())
}

/// What MariaDB's `log_bin_compress` has packed, after a byte that says how long its length is.
fn inflate(mut packed: Wire<'_>) -> Result<Vec<u8>, Unusable> {
    let (len, mut bytes) = (packed.byte().and_then(|head| packed.big(usize::from(head & 7)))?, Vec::new());
    let read = flate2::read::ZlibDecoder::new(packed.0).take(INFLATED_MAX).read_to_end(&mut bytes);
    read.ok()
        .filter(|read| *read as u64 == len)
        .map(|_| bytes)
        .ok_or_else(|| Unusable("a compressed event is damaged".to_owned()))
}

/// From a statement's status variables, among which it is one of the first.
fn client_collation(mut status: Wire<'_>) -> Option<usize> {
    loop {
        let len = match status.byte().ok()? {
            0 | 3 => 4,
            1 => 8,
            6 => status.byte().ok()?.into(),
            4 => return status.little(2).ok().map(|id| id as usize),
            _ => return None,
        };
        status.take(len).ok()?;
    }
}

impl Log<'_> {
    fn point(&self) -> u64 {
        point(&self.place.file, self.place.offset)
    }

    fn micros(&self) -> i64 {
        self.time * 1_000_000
    }

    fn hand_over(&mut self) -> Result<(), Failure> {
        *self.server.followed.lock() = (self.place.clone(), self.time);
        self.out.hand_over(serde_json::to_value(&self.place)?, self.point())
    }

    fn refusal(&self, error: mysql_async::Error) -> Failure {
        let (why, oldest) = (cause(&error), self.files.first().map_or("", |(file, _)| file));
        match code(&error) == CANNOT_READ_LOG && !why.contains("same server_") {
            true => Lost(format!("the log cannot be read from {}, and its oldest file is {oldest}: {why}", self.place))
                .into(),
            false => error.into(),
        }
    }

    fn break_all(&mut self, why: &str) {
        self.out.effect_on_all(
            None,
            Effect::Broken(format!("{why}, at {}:{}", self.place.file, self.offset)),
            "",
            self.micros(),
        );
    }

    fn begin(&mut self, id: Id, has_commit: bool) -> Result<(), Failure> {
        if self.open.is_some() {
            // The library passes over a compressed transaction that it cannot unpack.
            self.break_all("a transaction in the log could not be read to its end");
            self.commit();
        }
        match &id {
            Id::Gtid((server, tag), number) => self.out.begin(format_args!("{server}:{tag}:{number}")),
            Id::Domain(domain, (server, number)) => self.out.begin(format_args!("{domain}-{server}-{number}")),
            Id::None => self.out.begin(format_args!("{}:{}", self.place.file, self.place.offset)),
        }?;
        self.open = Some((id, has_commit));
        Ok(())
    }

    fn commit(&mut self) {
        match (self.open.take(), &mut self.place) {
            (Some((Id::Gtid(source, number), _)), Place { gtids: Some(gtids), .. }) => {
                gtids.add(source, (number, number))
            }
            (Some((Id::Domain(domain, last), _)), Place { domains: Some(domains), .. }) => {
                _ = domains.insert(domain, last)
            }
            _ => {}
        }
        self.out.commit();
        self.ids.clear();
    }

    fn rotate(&mut self, mut body: Wire<'_>, is_first: bool) -> Result<(), Failure> {
        let (offset, name) = (body.little(8)?, String::from_utf8_lossy(body.0));
        // The library does not know yet whether the first ends with a checksum.
        let listed = self.files.iter().map(|(file, _)| file).find(|file| is_first && name.starts_with(*file));
        self.place.file = listed.cloned().unwrap_or_else(|| name.into_owned());
        self.offset = offset;
        Ok(())
    }

    async fn take(&mut self, event: &Event, is_first: bool) -> Result<(), Failure> {
        let (header, mut body) = (event.header(), Wire(event.data()));
        let kind = header.event_type_raw();
        self.offset = self.offset.max(header.log_pos().into());
        if header.timestamp() > 0 && kind != 15 {
            self.time = header.timestamp().into();
        }
        match kind {
            4 => self.rotate(body, is_first)?,
            33 | 42 => {
                let gtid: GtidEvent = event.read_event()?;
                let source =
                    (Uuid::from_bytes(gtid.sid()), gtid.tag().map(|tag| tag.as_str().to_owned()).unwrap_or_default());
                self.begin(Id::Gtid(source, gtid.gno()), false)?;
            }
            34 => self.begin(Id::None, false)?,
            162 => {
                let (number, domain, flags) = (body.little(8)?, body.little(4)? as u32, body.byte()?);
                self.begin(Id::Domain(domain, (header.server_id(), number)), flags & 1 == 0)?;
            }
            2 | 18 | 165 => self.statement(kind, body)?,
            16 => self.commit(),
            38 => {
                let touched = (body.0.first() == Some(&0)).then(|| self.out.touched());
                self.place.prepared.extend(touched.map(|tables| (self.xid.clone(), tables)));
                self.commit();
            }
            19 => self.map(body).await?,
            23..=25 | 30..=32 | 39 | 166..=171 => self.changes(kind, body)?,
            26 => self.break_all("the server says that changes are missing from its log"),
            // Heartbeats, the parts of statements, and what is about the log itself.
            3 | 5 | 9 | 11 | 13..=15 | 17 | 27..=29 | 35..=37 | 40 | 41 | 160 | 161 | 163 | 164 => {}
            _ if header.flags_raw() & IGNORABLE != 0 => {}
            _ => self.break_all(&format!("the log has an event of the unknown type {kind}")),
        }
        if self.open.is_none() {
            self.place.offset = self.offset;
        }
        Ok(())
    }

    fn statement(&mut self, kind: u8, mut body: Wire<'_>) -> Result<(), Failure> {
        let (_, schema_len, _, status_len) = (body.take(8)?, body.byte()?, body.take(2)?, body.little(2)?);
        let (_, status) = (body.take(if kind == 18 { 13 } else { 0 })?, Wire(body.take(status_len as usize)?));
        let (schema, _) = (String::from_utf8_lossy(body.take(schema_len.into())?), body.byte()?);
        let text = if kind == 165 { Cow::Owned(inflate(body)?) } else { Cow::Borrowed(body.0) };
        let named = client_collation(status).filter(|_| !text.is_ascii()).and_then(|id| self.dialect.charsets.get(&id));
        let encoding = match named.map(|name| Charset::named(name)) {
            Some(Ok(Some(Charset::Known(encoding)))) => encoding,
            _ => encoding_rs::UTF_8,
        };
        let ((text, _), micros) = (encoding.decode_without_bom_handling(&text), self.micros());
        let undone = |tables: Vec<Name>| {
            tables
                .into_iter()
                .map(|name| (name, Effect::Broken("changes to it were logged, and then rolled back".to_owned())))
                .collect()
        };
        let (effects, is_end): (Vec<_>, _) = match statement::read(&text, &schema, self.folds) {
            Statement::Begin => {
                self.open.iter_mut().for_each(|(_, has_commit)| *has_commit = true);
                return Ok(());
            }
            Statement::Commit => (Vec::new(), true),
            Statement::Rollback(is_end) => (undone(self.out.touched()), is_end),
            Statement::Xa(xid, None) => {
                self.xid = xid;
                return Ok(());
            }
            Statement::Xa(xid, Some(is_committed)) => {
                let touched = self.place.prepared.remove(&xid);
                if touched.is_none() && is_committed {
                    let why = "an XA transaction was committed that had been prepared before the source began";
                    self.out.effect_on_all(None, Effect::Unlogged, why, micros);
                }
                (undone(touched.filter(|_| !is_committed).unwrap_or_default()), true)
            }
            Statement::DropSchema(schema) => {
                self.out.effect_on_all(Some(schema), Effect::Dropped, "", micros);
                (Vec::new(), false)
            }
            Statement::Tables(effects) => (effects, false),
        };
        // The same description may now stand for other types.
        if self.dialect.is_mariadb && effects.iter().any(|(_, effect)| *effect == Effect::Altered) {
            self.tables.clear();
        }
        for (table, effect) in effects {
            // Only a definition is kept, since any other statement may hold values.
            let shown = if matches!(effect, Effect::Suspect(_)) { "" } else { &text };
            self.out.effect(&table, effect, shown, micros)?;
        }
        if is_end || self.open.as_ref().is_some_and(|(_, has_commit)| !has_commit) {
            self.commit();
        }
        Ok(())
    }

    /// MariaDB logs its addresses and UUIDs as bytes. So for a column that could be one, the server is asked.
    async fn refine(&self, name: &Name, map: &mut TableMap) -> Result<(), Failure> {
        if !self.dialect.is_mariadb || !map.columns.iter().any(|(_, kind)| matches!(kind, Kind::Binary(1, 4 | 16))) {
            return Ok(());
        }
        let ask = "SELECT COLUMN_NAME, DATA_TYPE FROM information_schema.COLUMNS \
            WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION";
        let declared: Vec<(String, String)> = self.server.open().await?.exec(ask, (&name.schema, &name.table)).await?;
        for (at, (column, kind)) in map.columns.iter_mut().enumerate() {
            // One that has been renamed since is known by its place.
            let found = declared.iter().find(|(own, _)| Some(own) == column.as_ref()).or(declared.get(at));
            match (&*kind, found.map(|(_, kind)| kind.as_str())) {
                (Kind::Binary(1, 16), Some("uuid")) => *kind = Kind::Uuid,
                (Kind::Binary(1, 16), Some("inet6")) => *kind = Kind::Inet6,
                (Kind::Binary(1, 4), Some("inet4")) => *kind = Kind::Inet4,
                _ => {}
            }
        }
        Ok(())
    }

    async fn map(&mut self, mut body: Wire<'_>) -> Result<(), Failure> {
        let (id, _, named) = (body.little(6)?, body.take(2)?, body.0);
        let name = table_map::name(&mut body)?;
        let named = &named[..named.len() - body.0.len()];
        let mapped = match (self.tables.get(named).filter(|known| known.described == body.0), self.out.slot(&name)?) {
            (_, None) => None,
            (Some(known), _) => Some(known.clone()),
            (None, Some(slot)) => {
                let mut map = TableMap::parse(body, &self.dialect);
                if let Ok(map) = &mut map {
                    self.refine(&name, map).await?;
                }
                let map = map.map(|map| (map.layout(), map)).map(|(layout, map)| (map, layout)).map_err(|why| why.0);
                let mapped = Arc::new(Mapped { name, slot, described: body.0.to_vec(), map });
                self.tables.insert(named.to_vec(), mapped.clone());
                Some(mapped)
            }
        };
        self.ids.insert(id, mapped);
        Ok(())
    }

    fn changes(&mut self, kind: u8, mut body: Wire<'_>) -> Result<(), Failure> {
        match self.ids.get(&body.little(6)?).cloned() {
            Some(None) => {}
            Some(Some(table)) => {
                if let Err(Unusable(why)) = self.decode(kind, body, &table) {
                    let why = format!("a change at {}:{} cannot be read: {why}", self.place.file, self.offset);
                    self.out.effect(&table.name, Effect::Broken(why), "", self.micros())?;
                }
            }
            // An event that only ends a statement has no table, and no columns.
            None if body.0.len() <= 6 => {}
            None => self.break_all("the log has rows of a table that it has not described"),
        }
        Ok(())
    }

    fn decode(&mut self, kind: u8, mut body: Wire<'_>, table: &Mapped) -> Result<(), Unusable> {
        let (map, layout) = table.map.as_ref().map_err(|why| Unusable(why.clone()))?;
        let op = match kind {
            23 | 30 | 166 | 169 => Op::Insert,
            24 | 31 | 167 | 170 => Op::Update,
            39 => return Err(Unusable("it was logged with `binlog_row_value_options=PARTIAL_JSON`".to_owned())),
            _ => Op::Delete,
        };
        body.take(2)?;
        if matches!(kind, 30..=32 | 169..) {
            body.little(2).and_then(|len| body.take((len as usize).saturating_sub(2)))?;
        }
        let count = body.packed()?;
        for _ in 0..if op == Op::Update { 2 } else { 1 } {
            let present = body.take(count.div_ceil(8))?;
            if count != map.columns.len() || (0..count).any(|at| present[at / 8] & 1 << (at % 8) == 0) {
                return Err(Unusable("it was logged without `binlog_row_image=FULL`".to_owned()));
            }
        }
        let rows = if kind >= 166 { Cow::Owned(inflate(body)?) } else { Cow::Borrowed(body.0) };
        let (mut rows, micros, [old, new]) = (Wire(&rows), self.time * 1_000_000, &mut self.rows);
        self.out.lay_out(table.slot, layout, 0);
        while !rows.0.is_empty() {
            map.decode(&mut rows, old)?;
            if op == Op::Update {
                map.decode(&mut rows, new)?;
                self.out.update(table.slot, Some(old), new, micros);
            } else {
                self.out.row(table.slot, old, op, micros);
            }
        }
        Ok(())
    }
}
