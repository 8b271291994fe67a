//! Reading a replication slot.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use millrace_codecs::write_value;
use millrace_model::{Op, Row, Value};
use millrace_runtime::stage::Failure;
use pgwire_replication::{Lsn, ReplicationClient, ReplicationConfig, ReplicationEvent, TlsConfig};

use super::{Place, SETTINGS, Server, ask, preflight, value};
use crate::capture::{Effect, Endpoint, Gatherer, Key, Slot, Unusable};
use crate::changes::{Layout, Name};
use crate::wire::Wire;

const CONFIRM_EVERY: Duration = Duration::from_millis(200);
/// More than can wait at once for a synchronous standby.
const RECENT_MAX: usize = 4096;
/// From 1970 to 2000, where PostgreSQL's times begin.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

struct Relation {
    name: Name,
    slot: Slot,
    layout: Arc<Layout>,
}

struct Log<'a> {
    server: &'a Server,
    out: &'a mut Gatherer,
    place: Place,
    /// The time of the open transaction.
    open: Option<i64>,
    /// By id. `None` is not wanted.
    relations: HashMap<u64, Option<Arc<Relation>>>,
    rows: [Row; 2],
}

fn config(server: &Server, slot: &str) -> Result<ReplicationConfig, Failure> {
    let Endpoint { host, port, user, password, database, tls } = &*server.endpoint;
    let mut secured = TlsConfig::disabled();
    if let Some(tls) = tls {
        let (pem, (ca, identity)) = (tls.to_pem()?, tls.pem_files());
        secured = match (pem.checks_chain, pem.checks_name) {
            (false, _) => TlsConfig::require(),
            (true, false) => TlsConfig::verify_ca(ca),
            (true, true) => TlsConfig::verify_full(ca).with_sni_hostname(host),
        };
        secured = identity.into_iter().fold(secured, |secured, (cert, key)| secured.with_client_cert(cert, key));
    }
    let options = SETTINGS.map(|(name, value)| format!("-c {name}={value}")).join(" ");
    let config =
        ReplicationConfig::new(host, user, password.clone().unwrap_or_default(), database, slot, server.publication());
    let config = config.with_port(*port).with_tls(secured).with_options(options).with_application_name("millrace");
    Ok(config.with_status_interval(CONFIRM_EVERY).with_buffer_size(256))
}

pub async fn follow(server: &Server, stored: Option<Place>, out: &mut Gatherer) -> Result<(), Failure> {
    let mut connection = server.open().await?;
    preflight::check(server, &mut connection).await?;
    let mut probe = ReplicationClient::connect_gated(config(server, "none")?).await?;
    let system = probe.identify_system().await?.system_id.to_string();
    probe.abort();
    let place = preflight::place(server, stored, system, &mut connection).await?;
    drop(connection);
    let mut client =
        ReplicationClient::connect(config(server, &place.slot)?.with_start_lsn(Lsn::from_u64(place.lsn))).await?;
    client.wait_started().await?;
    server.shared.slot.lock().clone_from(&place.slot);
    let mut log = Log { server, out, place, open: None, relations: HashMap::new(), rows: Default::default() };
    let confirm = |client: &ReplicationClient| {
        client.update_applied_lsn(Lsn::from_u64(server.shared.stored.load(Ordering::Relaxed)))
    };
    for count in 0u64.. {
        let next = match client.recv().now_or_never() {
            _ if log.out.is_over() => break,
            Some(next) => next?,
            None => match log.out.patience(log.place.lsn) {
                None => log.hand_over().map(|()| None)?,
                Some(patience) => tokio::time::timeout(patience, client.recv()).await.unwrap_or(Ok(None))?,
            },
        };
        match next {
            Some(event) => log.take(event).await?,
            None if client.is_running() => confirm(&client),
            None => return Err(format!("the database at {} has closed the connection", server.endpoint).into()),
        }
        if log.out.is_full() || (count % 1024 == 0 && log.out.patience(log.place.lsn).is_none()) {
            log.hand_over()?;
            confirm(&client);
        }
    }
    confirm(&client);
    let started = Instant::now();
    while client.feedback_pending_since().is_some() && started.elapsed() < 3 * CONFIRM_EVERY {
        tokio::time::sleep(CONFIRM_EVERY / 20).await;
    }
    client.abort();
    Ok(())
}

/// A row's key, as the text that `SELECT` would give.
fn key_of(layout: &Layout, row: &Row) -> Key {
    let text = |at: &usize| {
        let mut text = Vec::new();
        match row.get(*at) {
            Value::Binary(bytes) => text.extend(format!("\\x{}", hex::encode(bytes)).bytes()),
            value => write_value(&mut text, value),
        }
        String::from_utf8_lossy(&text).into_owned()
    };
    layout.key.iter().map(text).collect()
}

/// With `is_key`, the other columns are null in the log, which says nothing of their values.
fn tuple(body: &mut Wire<'_>, layout: &Layout, is_key: bool, out: &mut Row) -> Result<(), Unusable> {
    out.clear();
    if body.big(2)? as usize != layout.columns.len() {
        return Err(Unusable("a row has not the columns of its table".to_owned()));
    }
    for column in &layout.columns {
        match body.byte()? {
            b'n' if !is_key => out.push(Value::Null),
            b'n' | b'u' => out.push_unchanged(),
            _ => body.big(4).and_then(|len| value::push(column, body.take(len as usize)?, out))?,
        }
    }
    Ok(())
}

impl Log<'_> {
    fn hand_over(&mut self) -> Result<(), Failure> {
        self.out.hand_over(serde_json::to_value(&self.place)?, self.place.lsn)
    }

    async fn take(&mut self, event: ReplicationEvent) -> Result<(), Failure> {
        match event {
            // Between transactions, it says that nothing more is to come from before that.
            ReplicationEvent::KeepAlive { wal_end, .. } if self.open.is_none() => {
                self.place.lsn = self.place.lsn.max(wal_end.as_u64())
            }
            ReplicationEvent::Begin { final_lsn, xid, commit_time_micros } => {
                self.out.begin(format_args!("{}", final_lsn.as_u64()))?;
                self.open = Some(commit_time_micros.saturating_add(EPOCH_MICROS));
                let mut recent = self.server.shared.recent.lock();
                recent.truncate(RECENT_MAX);
                recent.push_front(xid);
            }
            ReplicationEvent::Commit { end_lsn, .. } => {
                self.out.commit();
                (self.open, self.place.lsn) = (None, self.place.lsn.max(end_lsn.as_u64()));
            }
            ReplicationEvent::XLogData { data, .. } => self.message(Wire(&data)).await?,
            _ => {}
        }
        Ok(())
    }

    async fn message(&mut self, mut body: Wire<'_>) -> Result<(), Failure> {
        let micros = self.open.unwrap_or(0);
        match body.byte()? {
            b'R' => self.describe(body).await?,
            kind @ (b'I' | b'U' | b'D') => {
                let id = body.big(4)?;
                let Some(table) = self
                    .relations
                    .get(&id)
                    .cloned()
                    .ok_or("the server sent rows of a table that it has not described")?
                else {
                    return Ok(());
                };
                self.out.lay_out(table.slot, &table.layout, id);
                let effect = self.change(kind, body, &table, micros).unwrap_or_else(|why| {
                    Some(Effect::Broken(format!(
                        "a change after {} cannot be read: {why}",
                        Lsn::from_u64(self.place.lsn)
                    )))
                });
                effect.map_or(Ok(()), |effect| self.out.effect(&table.name, effect, "", micros))?;
            }
            b'T' => {
                let (count, _options) = (body.big(4)?, body.byte()?);
                for _ in 0..count {
                    if let Some(Some(table)) = self.relations.get(&body.big(4)?) {
                        self.out.effect(&table.name, Effect::Truncated, "", micros)?;
                    }
                }
            }
            // Types and origins.
            b'Y' | b'O' => {}
            kind => self.out.effect_on_all(
                None,
                Effect::Broken(format!("the log has a message of the unknown type {kind}")),
                "",
                micros,
            ),
        }
        Ok(())
    }

    async fn describe(&mut self, mut body: Wire<'_>) -> Result<(), Failure> {
        let (id, name, identity) = (body.big(4)?, Name::new(body.text()?, body.text()?), body.byte()?);
        let Some(slot) = self.out.slot(&name)? else {
            self.relations.insert(id, None);
            return Ok(());
        };
        let (mut layout, mut key) = (Layout::default(), Vec::new());
        for at in 0..body.big(2)? as usize {
            key.extend((body.byte()? & 1 == 1).then_some(at));
            layout.push(body.text()?, value::column(body.big(4)? as u32));
            body.take(4)?;
        }
        // Where the whole row identifies it in the log, only the catalogue knows its key.
        if b"fn".contains(&identity) {
            let primary = format!(
                "SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]) WHERE indrelid = {id} AND indisprimary AND indimmediate"
            );
            let names = ask(&mut self.server.open().await?, primary).await?;
            key = names.iter().map(|[name]| layout.position(name)).collect::<Option<_>>().unwrap_or_default();
        }
        self.relations.insert(id, Some(Arc::new(Relation { name, slot, layout: layout.with_key(key) })));
        Ok(())
    }

    fn change(
        &mut self,
        kind: u8,
        mut body: Wire<'_>,
        table: &Relation,
        micros: i64,
    ) -> Result<Option<Effect>, Unusable> {
        let ([old, new], first) = (&mut self.rows, body.byte()?);
        let mut again = body;
        tuple(&mut body, &table.layout, first == b'K', if first == b'N' { new } else { old })?;
        let mut is_new = kind == b'I';
        match kind {
            b'I' => self.out.row(table.slot, new, Op::Insert, micros),
            b'D' => self.out.row(table.slot, old, Op::Delete, micros),
            _ if first == b'N' => _ = self.out.update(table.slot, None, new, micros),
            _ => {
                body.byte().and_then(|_| tuple(&mut body, &table.layout, false, new))?;
                // A partition that logs only its key has that sent as a whole row if its root logs those.
                if (0..new.len()).any(|at| new.is_unchanged(at) && old.get(at) == Value::Null) {
                    tuple(&mut again, &table.layout, true, old)?;
                }
                is_new = self.out.update(table.slot, Some(old), new, micros);
            }
        }
        // Of a row that has got a new key or entered a filter, no target has the values that the log leaves out.
        let is_incomplete = is_new && (0..new.len()).any(|at| new.is_unchanged(at));
        Ok(is_incomplete.then(|| Effect::Incomplete(key_of(&table.layout, new))))
    }
}
