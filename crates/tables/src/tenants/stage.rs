//! The stage that writes what one tenant gets of one table.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use millrace_masks::{Grant, Granted};
use millrace_model::{Batch, Control, DEAD, Millis, Namespace, Rows, Shared, TableSchema};
use millrace_runtime::stage::{Context, Delivery, Failure, Processor, ProcessorPlan, State, Txn};
use millrace_runtime::{Alarm, AlarmKind, DeadLetters};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const VERSIONS: &[u8] = b"versions";
const PAID: &[u8] = b"paid";

/// How fast a tenant's stages may go together, and until when.
pub struct Allowance {
    rate: Option<NonZeroU32>,
    pub expires: Option<Millis>,
    /// When the rows so far will have been paid for, in microseconds.
    paid: Mutex<i64>,
}

impl Allowance {
    pub fn new(rate: Option<NonZeroU32>, expires: Option<Millis>) -> Self {
        Self { rate, expires, paid: Mutex::new(0) }
    }

    /// A second's worth can be saved up.
    fn spend(&self, rows: usize, now: Millis, txn: &mut Txn) {
        let (Some(rate), paid) = (self.rate, &mut *self.paid.lock()) else { return };
        *paid = (*paid).max((now - 1000) * 1000) + rows as i64 * 1_000_000 / i64::from(rate.get());
        txn.put(PAID, format!("[{rate},{paid}]").into_bytes());
    }

    /// A debt outlasts a restart, which the tenant can cause by changing its masks; but not a change of the rate.
    fn resume(&self, (rate, until): (NonZeroU32, i64)) {
        let paid = &mut *self.paid.lock();
        *paid = if self.rate == Some(rate) { until.max(*paid) } else { *paid };
    }

    fn wait(&self, now: Millis) -> Option<Duration> {
        u64::try_from(*self.paid.lock() - now * 1000).ok().filter(|micros| *micros > 0).map(Duration::from_micros)
    }
}

#[derive(Clone)]
pub struct TenantPlan {
    pub tenant: String,
    pub table: [String; 1],
    pub input: String,
    pub topic: String,
    pub grant: Arc<Grant>,
    /// Changes with the grant.
    pub shape: u64,
    pub allowance: Arc<Allowance>,
}

/// Another grant may give other columns, so the tenant's versions then run ahead of the table's.
#[derive(Serialize, Deserialize)]
struct Versions {
    shape: u64,
    ahead: u32,
    /// That of the last rows, while its version goes on.
    last: Option<Namespace>,
}

struct Serving {
    plan: TenantPlan,
    context: Context,
    versions: Versions,
    /// The grant for the last version of the table, or why it does not fit that.
    fitted: Option<(Arc<TableSchema>, Result<Granted, String>)>,
}

impl ProcessorPlan for TenantPlan {
    fn open(&self, context: Context, state: State) -> Result<Box<dyn Processor>, Failure> {
        let stored = state.get(VERSIONS).map(|bytes| serde_json::from_slice(bytes)).transpose()?;
        let versions = stored.unwrap_or(Versions { shape: self.shape, ahead: 0, last: None });
        if let Some(debt) = state.get(PAID) {
            self.allowance.resume(serde_json::from_slice(debt)?);
        }
        Ok(Box::new(Serving { plan: self.clone(), context, versions, fitted: None }))
    }
}

impl Serving {
    fn ours(&self, namespace: &Namespace) -> Namespace {
        namespace.for_tenant(&self.plan.tenant, self.versions.ahead)
    }

    fn write(&self, batch: &Batch, txn: &mut Txn) -> Result<(), Failure> {
        Ok(txn.write(&self.plan.topic, self.context.partition, batch)?)
    }

    fn fit(&mut self, schema: &Arc<TableSchema>, txn: &mut Txn) -> Result<(), Failure> {
        let (monitor, table) = (&self.context.monitor, &self.plan.table[0]);
        let granted = Granted::new(&self.plan.grant, schema, self.ours(&schema.namespace)).map_err(|why| why.message);
        let alarm = |why| {
            let summary = format!("its rows are withheld from tenant `{}`: {why}", self.plan.tenant);
            Alarm { kind: AlarmKind::Stopped, subject: table.clone(), summary }
        };
        monitor.set_alarms(granted.as_ref().err().map(alarm).into_iter().collect());
        monitor.clear("columns");
        if let Ok(granted) = &granted {
            let missing = granted.missing().map(|name| format!("`{table}` has no column `{name}`"));
            if let flaws @ [_, ..] = &Vec::from_iter(missing.chain(granted.flaws.clone()).collect::<BTreeSet<_>>())[..]
            {
                monitor.notice("columns", &flaws.join("; "));
            }
            let ours = granted.schema();
            self.context.live.meter.set_schema(&self.plan.topic, ours.namespace.version(), ours.clone());
            self.versions.last = Some(ours.namespace.clone());
            txn.put(VERSIONS, serde_json::to_vec(&self.versions)?);
        }
        self.fitted = Some((schema.clone(), granted));
        Ok(())
    }

    fn serve(&mut self, delivery: &Delivery, rows: &Rows, txn: &mut Txn) -> Result<(), Failure> {
        if self.fitted.as_ref().is_none_or(|(schema, _)| schema != rows.schema()) {
            self.fit(rows.schema(), txn)?;
        }
        let (now, mut letters) =
            (self.context.clock.now(), DeadLetters::new(&self.context.stage, &self.plan.input, delivery.origin));
        let (done, dead) = match self.fitted.as_ref().map(|(_, granted)| granted) {
            Some(Ok(granted)) => {
                let (ours, withheld) = granted.apply(rows);
                for (id, why) in &withheld {
                    letters.push_reference(now, 0, None, &format!("the row with `_seq` {id}: {why}"));
                }
                let done = ours.len();
                if done > 0 {
                    self.write(&Batch::Rows(ours), txn)?;
                }
                (done, withheld.len())
            }
            unfit => {
                let why = unfit.and_then(|unfit| unfit.as_ref().err()).map_or("", String::as_str);
                letters.push_reference(now, 0, None, &format!("{} rows are withheld: {why}", rows.len()));
                (0, rows.len())
            }
        };
        if dead > 0 {
            txn.write_packed(DEAD, 0, letters.finish(&Shared::default())?);
            self.context.monitor.dead_letters(dead as u64);
        }
        self.plan.allowance.spend(done, now, txn);
        txn.ledger.done += done as u64;
        txn.ledger.dead += dead as u64;
        txn.ledger.filtered += (rows.len() - done - dead) as u64;
        Ok(())
    }

    fn has_expired(&self, now: Millis) -> bool {
        self.plan.allowance.expires.is_some_and(|end| now >= end)
    }
}

impl Processor for Serving {
    fn tick(&mut self, now: Millis, txn: &mut Txn) -> Result<(), Failure> {
        if self.has_expired(now) {
            self.context
                .monitor
                .notice("expired", &format!("tenant `{}` has expired, and gets no rows", self.plan.tenant));
        }
        if std::mem::replace(&mut self.versions.shape, self.plan.shape) != self.plan.shape {
            if let Some(namespace) = self.versions.last.take() {
                self.write(&Batch::Control(Control::EndOfVersion { namespace, time: now }), txn)?;
                self.versions.ahead += 1;
            }
            txn.put(VERSIONS, serde_json::to_vec(&self.versions)?);
        }
        Ok(())
    }

    fn process(&mut self, deliveries: &[Delivery], txn: &mut Txn) -> Result<(), Failure> {
        for delivery @ Delivery { batch, .. } in deliveries {
            let is_ours = batch.is_among(&self.plan.table, &self.plan.input)
                && batch.only_for().is_none_or(|stage| stage == self.context.stage)
                && !self.has_expired(self.context.clock.now());
            match batch {
                Batch::Rows(rows) if is_ours => self.serve(delivery, rows, txn)?,
                Batch::Control(control) if is_ours => {
                    let mut control = control.clone();
                    let (Control::Heartbeat { namespace, .. } | Control::EndOfVersion { namespace, .. }) = &mut control;
                    *namespace = self.ours(namespace);
                    self.write(&Batch::Control(control), txn)?;
                }
                _ => txn.ledger.filtered += batch.items() as u64,
            }
        }
        Ok(())
    }

    fn appetite(&self) -> usize {
        match self.plan.allowance.rate {
            _ if self.pause().is_some() => 0,
            Some(_) => 1,
            None => usize::MAX,
        }
    }

    fn pause(&self) -> Option<Duration> {
        self.plan.allowance.wait(self.context.clock.now())
    }
}
