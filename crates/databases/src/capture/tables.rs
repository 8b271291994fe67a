//! The captured tables, and what the log, a survey or a request does to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_model::options::fits;
use millrace_model::{Column, Millis, Rows};
use millrace_runtime::capture::SnapshotRequest;
use millrace_runtime::stage::{Context, Failure, State, Txn};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::gather::Item;
use super::job::Job;
use super::options::When;
use super::{Effect, Range, Survey};
use crate::changes::{Destination, Layout, Name, Publisher, Selection, TABLES_MAX};

const TABLE: &str = "table/";
const JOBS_MAX: usize = 16;
const REPAIRS_MAX: usize = 1000;
const OWN: [Destination; 1] = [Destination { to: None, only_for: None }];

/// A physical table. Stored as JSON.
#[derive(Serialize, Deserialize)]
pub struct Table {
    pub logical: Name,
    is_part: bool,
    identity: u64,
    /// The names and types of its columns.
    key: Vec<Column>,
    /// Those of the last survey.
    members: Option<BTreeSet<u64>>,
    pub estimate: u64,
    /// Why its changes are not passed on.
    pub stopped: Option<String>,
    pub jobs: Vec<Job>,
    /// The last statement that altered it.
    ddl: String,
}

pub struct Tables {
    pub all: BTreeMap<Name, Table>,
    pub publisher: Publisher,
    pub changed: BTreeSet<Name>,
    /// Rises with each statement about a wanted table. A survey from before it is out of date.
    pub statements: u64,
    pub has_surveyed: bool,
    selection: Arc<Selection>,
    when: When,
    context: Context,
}

fn count(txn: &mut Txn, done: usize, dead: usize) {
    txn.ledger.taken += (done + dead) as u64;
    txn.ledger.done += done as u64;
    txn.ledger.dead += dead as u64;
}

impl Tables {
    pub fn new(
        context: &Context,
        publisher: Publisher,
        selection: Arc<Selection>,
        when: When,
        state: &State,
    ) -> Result<Self, Failure> {
        let stored = state.iter().filter_map(|(key, value)| Some((key.strip_prefix(TABLE.as_bytes())?, value)));
        let read = |(key, value): (&[u8], &Vec<u8>)| Ok((serde_json::from_slice(key)?, serde_json::from_slice(value)?));
        let all = stored.map(read).collect::<Result<_, Failure>>()?;
        Ok(Self {
            all,
            publisher,
            changed: BTreeSet::new(),
            statements: 0,
            has_surveyed: false,
            selection,
            when,
            context: context.clone(),
        })
    }

    fn micros(&self) -> i64 {
        self.context.clock.now() * 1000
    }

    /// Lets go of the tables and the topics that the configuration no longer has.
    pub fn prune(&mut self, txn: &mut Txn) -> Result<(), Failure> {
        let is_gone =
            |(name, own): &(&Name, &Table)| self.selection.logical(name) != Some((own.logical.clone(), own.is_part));
        for name in self.all.iter().filter(is_gone).map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.remove(&name, txn)?;
        }
        let topics = self.context.live.applied();
        let is_there =
            |job: &Job| job.destination.to.as_ref().is_none_or(|to| topics.topic(to).is_some_and(|own| !own.removed));
        for (name, table) in self.all.iter_mut().filter(|(_, table)| !table.jobs.iter().all(is_there)) {
            table.jobs.retain(is_there);
            self.changed.insert(name.clone());
        }
        Ok(())
    }

    fn remove(&mut self, name: &Name, txn: &mut Txn) -> Result<(), Failure> {
        self.changed.extend(self.all.remove(name).map(|_| name.clone()));
        self.publisher.forget(name, txn)
    }

    fn truncate(
        &mut self,
        logical: &Name,
        micros: i64,
        destinations: &[Destination],
        txn: &mut Txn,
    ) -> Result<(), Failure> {
        let is_written = self.publisher.truncate(logical, micros, destinations, txn)?;
        count(txn, is_written.into(), 0);
        Ok(())
    }

    /// Begins a snapshot, in the place of any to the same destination.
    fn load(&mut self, name: &Name, destination: &Destination) {
        let Some(table) = self.all.get_mut(name) else { return };
        table.jobs.retain(|job| job.destination != *destination);
        table.jobs.push(Job::new(destination.clone(), Range::default()));
        self.changed.insert(name.clone());
    }

    fn parts(&self, logical: &Name) -> Vec<Name> {
        self.all.iter().filter(|(_, table)| table.logical == *logical).map(|(name, _)| name.clone()).collect()
    }

    /// Empties a table downstream, and loads it again.
    fn reload(&mut self, logical: &Name, destination: &Destination, txn: &mut Txn) -> Result<(), Failure> {
        self.parts(logical).iter().for_each(|name| self.load(name, destination));
        self.truncate(logical, self.micros(), std::slice::from_ref(destination), txn)
    }

    /// Begins to capture a table, unless it is known.
    fn adopt(&mut self, name: &Name, is_empty: bool, txn: &mut Txn) -> Result<(), Failure> {
        let Some((logical, is_part)) = self.selection.logical(name).filter(|_| !self.all.contains_key(name)) else {
            return Ok(());
        };
        if self.all.len() >= TABLES_MAX {
            return Err(format!("a source captures at most {TABLES_MAX} tables; narrow `tables`").into());
        }
        let (identity, key, members, estimate, stopped, jobs, ddl) = Default::default();
        self.all.insert(
            name.clone(),
            Table { logical: logical.clone(), is_part, identity, key, members, estimate, stopped, jobs, ddl },
        );
        self.changed.insert(name.clone());
        match is_empty || self.when == When::Never {
            true => {}
            false if is_part => self.load(name, &OWN[0]),
            // If it has been captured before, its rows from then may be gone.
            false => self.reload(&logical, &OWN[0], txn)?,
        }
        Ok(())
    }

    pub fn stop(&mut self, name: &Name, why: &str, txn: &mut Txn) -> Result<(), Failure> {
        let Some(table) = self.all.get_mut(name).filter(|table| table.stopped.is_none()) else { return Ok(()) };
        (table.stopped, table.jobs) = (Some(why.to_owned()), Vec::new());
        self.changed.insert(name.clone());
        self.publisher.note(&table.logical, "TABLE_STOPPED", json!({ "reason": why }), txn)
    }

    /// Rows have come or gone behind the log's back.
    fn unlogged(&mut self, logical: &Name, why: &str, txn: &mut Txn) -> Result<(), Failure> {
        if self.when == When::Changes {
            return self.reload(logical, &OWN[0], txn);
        }
        let summary = format!(
            "rows have come or gone without being logged ({why}); `millrace snapshot --replace` brings it up to date"
        );
        self.publisher.announce(logical, "ROWS_NOT_LOGGED", summary, json!({ "reason": why }), txn)
    }

    /// Makes this a table's layout. Returns false if the table is stopped.
    pub fn lay_out(
        &mut self,
        name: &Name,
        layout: &Arc<Layout>,
        identity: u64,
        txn: &mut Txn,
    ) -> Result<bool, Failure> {
        if self.all.get(name).is_some_and(|table| identity != 0 && ![0, identity].contains(&table.identity)) {
            self.effect(name, Effect::Replaced, "it was made anew", self.micros(), txn)?;
        }
        self.adopt(name, false, txn)?;
        let Some(table) = self.all.get_mut(name).filter(|table| table.stopped.is_none()) else { return Ok(false) };
        let key = || layout.key.iter().map(|at| &layout.columns[*at]);
        // Downstream, the rows under their old keys would stay beside the new ones.
        let is_rekeyed = !table.key.is_empty() && !key().eq(&table.key);
        if !key().eq(&table.key) || ![0, table.identity].contains(&identity) {
            // A range of another key means nothing.
            for job in table.jobs.iter_mut().filter(|_| !table.key.is_empty()) {
                *job = Job::new(job.destination.clone(), Range::default());
            }
            (table.key, table.identity) =
                (key().cloned().collect(), if identity == 0 { table.identity } else { identity });
            self.changed.insert(name.clone());
        }
        match self.publisher.bind(name, layout, &table.ddl, txn)? {
            Ok(false) => {}
            Ok(true) => {
                table.jobs.iter_mut().for_each(Job::begin_anew);
                self.statements += 1;
                match (self.when, table.logical.clone()) {
                    (When::Changes, logical) if is_rekeyed => self.reload(&logical, &OWN[0], txn)?,
                    (When::Changes, _) => self.load(name, &OWN[0]),
                    _ => {}
                }
            }
            Err(why) => return self.stop(name, &why, txn).map(|()| false),
        }
        Ok(true)
    }

    pub fn write(
        &mut self,
        name: &Name,
        rows: &Rows,
        destinations: &[Destination],
        txn: &mut Txn,
    ) -> Result<(), Failure> {
        let withheld = self.publisher.write(name, rows, destinations, txn)?.len();
        count(txn, rows.len() - withheld, withheld);
        Ok(())
    }

    /// While a snapshot goes to another topic, so do the table's changes.
    fn destinations(&self, logical: &Name, name: &Name) -> Vec<Destination> {
        let is_loading = self.all.get(name).is_some_and(|table| table.is_part || !table.jobs.is_empty());
        let parts = self.all.values().filter(|table| is_loading && table.logical == *logical);
        let topics: BTreeSet<_> =
            parts.flat_map(|table| &table.jobs).filter_map(|job| job.destination.to.clone()).collect();
        OWN.into_iter().chain(topics.into_iter().map(|to| Destination { to: Some(to), only_for: None })).collect()
    }

    fn effect(
        &mut self,
        name: &Name,
        effect: Effect,
        statement: &str,
        micros: i64,
        txn: &mut Txn,
    ) -> Result<(), Failure> {
        if !matches!(effect, Effect::Suspect(_) | Effect::Dropped | Effect::Replaced) {
            let is_empty = matches!(effect, Effect::Created(is_sure) if is_sure || self.has_surveyed);
            self.adopt(name, is_empty, txn)?;
        }
        let Some(table) = self.all.get_mut(name) else {
            return if effect == Effect::Replaced { self.adopt(name, false, txn) } else { Ok(()) };
        };
        self.changed.insert(name.clone());
        if !matches!(effect, Effect::Incomplete(_)) {
            table.jobs.iter_mut().for_each(Job::begin_anew);
            self.statements += 1;
        }
        let (logical, is_part) = (table.logical.clone(), table.is_part);
        match effect {
            Effect::Created(_) | Effect::Altered => {
                statement.clone_into(&mut table.ddl);
                if self.when == When::Changes && effect == Effect::Altered && table.stopped.is_none() {
                    self.load(name, &OWN[0]);
                }
            }
            Effect::Broken(why) | Effect::Suspect(why) => self.stop(name, &why, txn)?,
            Effect::Incomplete(_) | Effect::Unlogged | Effect::Truncated if table.stopped.is_some() => {}
            Effect::Incomplete(key) => {
                let range = Range { only: Some(key), ..Range::default() };
                match table.jobs.iter_mut().find(|job| job.is_repair) {
                    Some(job) if job.ranges.len() >= REPAIRS_MAX => self.load(name, &OWN[0]),
                    Some(job) => job.ranges.push((fastrand::u64(..), range)),
                    None => table.jobs.push(Job::new(Destination::default(), range)),
                }
            }
            Effect::Unlogged => self.unlogged(&logical, statement, txn)?,
            Effect::Truncated if is_part => self.unlogged(&logical, &format!("`{name}` was truncated"), txn)?,
            Effect::Truncated => self.truncate(&logical, micros, &self.destinations(&logical, name), txn)?,
            Effect::Replaced if self.when == When::Never => self.stop(name, "another table has taken its name", txn)?,
            Effect::Dropped | Effect::Replaced => {
                if !is_part && effect == Effect::Dropped {
                    self.truncate(&logical, micros, &self.destinations(&logical, name), txn)?;
                }
                self.remove(name, txn)?;
                if is_part {
                    self.unlogged(&logical, &format!("`{name}` has gone"), txn)?;
                } else if effect == Effect::Dropped {
                    self.publisher.announce(
                        &logical,
                        "TABLE_DROPPED",
                        "it was dropped".to_owned(),
                        json!({ "ddl": statement }),
                        txn,
                    )?;
                }
                if effect == Effect::Replaced {
                    self.adopt(name, false, txn)?;
                }
            }
        }
        Ok(())
    }

    /// Takes what the log has given.
    pub fn take(&mut self, item: Item, txn: &mut Txn) -> Result<(), Failure> {
        match item {
            Item::Rows { table: name, layout, identity, rows } => {
                let is_running = self.lay_out(&name, &layout, identity, txn)?;
                let Some(table) = self.all.get_mut(&name).filter(|_| is_running) else {
                    txn.ledger.lose(rows.len() as u64, "changes to a stopped table");
                    return Ok(());
                };
                table.jobs.iter_mut().for_each(|job| job.touch(&rows));
                let logical = table.logical.clone();
                self.write(&name, &rows, &self.destinations(&logical, &name), txn)
            }
            Item::Effect { table, effect, statement, micros } => {
                let all = |schema: Option<String>| {
                    self.all
                        .keys()
                        .filter(|name| schema.as_ref().is_none_or(|own| *own == name.schema))
                        .cloned()
                        .collect()
                };
                let names: Vec<Name> = table.map_or_else(all, |name| vec![name]);
                names.iter().try_for_each(|name| self.effect(name, effect.clone(), &statement, micros, txn))
            }
        }
    }

    pub fn survey(&mut self, survey: &Survey, txn: &mut Txn) -> Result<(), Failure> {
        for found in &survey.tables {
            match &found.layout {
                Ok(layout) => drop(self.lay_out(&found.name, layout, found.identity, txn)?),
                Err(why) => self.adopt(&found.name, true, txn).and_then(|()| self.stop(&found.name, why, txn))?,
            }
            let Some(table) = self.all.get_mut(&found.name) else { continue };
            let members: BTreeSet<_> = found.members.keys().copied().collect();
            table.estimate = found.estimate;
            let former = table.members.replace(members.clone());
            self.changed.extend((former != table.members).then(|| found.name.clone()));
            let has_gap = |former: BTreeSet<u64>| {
                !former.is_subset(&members) || members.difference(&former).any(|new| found.members[new])
            };
            if table.stopped.is_none() && former.is_some_and(has_gap) {
                let logical = table.logical.clone();
                self.unlogged(&logical, "a partition has gone or been attached, or it has been published anew", txn)?;
            }
        }
        let found: BTreeSet<_> = survey.tables.iter().map(|found| &found.name).collect();
        let gone = self.all.iter().filter(|(name, _)| survey.is_whole && !found.contains(name));
        for (name, logical) in gone.map(|(name, table)| (name.clone(), table.logical.clone())).collect::<Vec<_>>() {
            self.remove(&name, txn)?;
            let summary = format!("`{name}` was dropped or renamed, or is no longer published");
            self.publisher.announce(&logical, "TABLE_DROPPED", summary, json!({}), txn)?;
        }
        self.has_surveyed = true;
        Ok(())
    }

    pub fn meant(&self, request: &SnapshotRequest) -> BTreeSet<Name> {
        let is_meant = |table: &&Table| {
            request.tables.is_empty() || request.tables.iter().any(|own| fits(own, &table.logical.to_string()))
        };
        self.all.values().filter(is_meant).map(|table| table.logical.clone()).collect()
    }

    /// The error says why nothing comes of it.
    pub fn request(&mut self, request: &SnapshotRequest, txn: &mut Txn) -> Result<Result<(), String>, Failure> {
        let meant = self.meant(request);
        let to = request.to.clone().filter(|to| *to != self.publisher.topic);
        let (destination, mut outcome) = (Destination { to, only_for: request.only_for.clone() }, Ok(()));
        if meant.is_empty() {
            outcome = Err(format!("no captured table fits `{}`", request.tables.join("`, `")));
        }
        for logical in meant {
            let parts = self.parts(&logical);
            let tables = || parts.iter().filter_map(|name| self.all.get(name));
            let is_stopped = tables().any(|table| table.stopped.is_some());
            if request.cancel {
                let is_kept = |job: &Job| job.is_repair || job.destination != destination;
                self.all
                    .values_mut()
                    .filter(|table| table.logical == logical)
                    .for_each(|table| table.jobs.retain(is_kept));
                self.changed.extend(parts);
            } else if is_stopped && destination != OWN[0] {
                outcome = Err(format!("`{logical}` is stopped, so it first needs a snapshot to its own topic"));
            } else if tables().any(|table| table.jobs.len() >= JOBS_MAX) {
                outcome = Err(format!("`{logical}` has {JOBS_MAX} snapshots going already"));
            } else if is_stopped || request.replace {
                self.all.values_mut().filter(|table| table.logical == logical).for_each(|table| table.stopped = None);
                self.reload(&logical, &destination, txn)?;
            } else {
                parts.iter().for_each(|name| self.load(name, &destination));
            }
        }
        Ok(outcome)
    }

    /// Writes one for each table that is not stopped.
    pub fn heartbeat(&self, time: Millis, txn: &mut Txn) -> Result<(), Failure> {
        let mut is_alive = BTreeMap::new();
        self.all.values().for_each(|table| *is_alive.entry(&table.logical).or_insert(true) &= table.stopped.is_none());
        is_alive
            .into_iter()
            .filter(|(_, is_alive)| *is_alive)
            .try_for_each(|(table, _)| self.publisher.heartbeat(table, time, txn))
    }

    pub fn save(&mut self, txn: &mut Txn) -> Result<(), Failure> {
        for name in std::mem::take(&mut self.changed) {
            let key = format!("{TABLE}{}", json!(name));
            match self.all.get(&name) {
                Some(table) => txn.put(key, serde_json::to_vec(table)?),
                None => txn.delete(key),
            }
        }
        self.publisher.save(txn)
    }
}
