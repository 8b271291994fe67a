//! Changing what runs. A change is checked with everything else, then applied, and only then stored.

mod guard;
mod merge;
pub mod policy;
pub mod secrets;

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_catalog::{Location, Version};
use millrace_pipeline::Pipeline;
use millrace_runtime::{Engine, Plan, World};
use millrace_topics::StoreError;
use parking_lot::Mutex;
use serde_json::Value;

pub use self::merge::{Book, Id, Overlay};
use crate::app::App;
use crate::auth::Caller;
use crate::error::{ApiError, Flaw, Result};
use crate::now;

/// A copy of the published definitions, so that the pipeline can start while PostgreSQL is down.
const COPY: &str = "definitions.json";
const DEFINITIONS_MAX: usize = 20_000;

pub struct Change {
    pub id: Id,
    /// Null deletes it.
    pub body: Value,
    /// The version that the caller has seen, which is 0 for one that does not exist.
    pub seen: Option<i64>,
    pub note: String,
}

#[derive(Default)]
struct Gate {
    is_closed: bool,
    /// What runs is from the copy, or from a commit whose result is not known.
    is_unsure: bool,
    /// The catalog's, when it was last followed.
    revision: Option<i64>,
}

pub struct Deployment {
    /// Held throughout a change.
    gate: Mutex<Gate>,
    book: Mutex<Arc<Book>>,
    folder: PathBuf,
}

fn block_on<T>(work: impl Future<Output = millrace_catalog::Result<T>>) -> millrace_catalog::Result<T> {
    millrace_net::runtime().map_err(|error| millrace_catalog::Error::Failed(error.to_string()))?.block_on(work)
}

fn by_id(versions: Vec<Version>) -> std::collections::BTreeMap<Id, Version> {
    versions.into_iter().map(|own| ((own.section.clone(), own.name.clone()), own)).collect()
}

/// The definition of the catalog whose stage would not start.
fn culprit(book: &Book, error: &StoreError) -> Option<Id> {
    let text = error.to_string();
    let is_named = |(section, name): &&Id| section == "sources" && text.starts_with(&format!("source:{name}: "));
    book.live().map(|(id, _)| id).find(is_named).cloned()
}

/// Whether the pipeline can do without a definition for a time. Without a topic's, its data might go; without a table
/// or a sink, lines would pass it by; without masks, values would.
fn can_wait((section, _): &Id) -> bool {
    !["topics", "tables", "flows", "tenant_masks", "sinks"].contains(&section.as_str())
}

/// Plans a book and runs it, without the definitions that fail and `may_wait`.
fn run<T>(
    app: &App,
    book: &mut Book,
    may_wait: impl Fn(&Id) -> bool,
    mut apply: impl FnMut(Plan) -> Result<std::result::Result<T, StoreError>>,
) -> Result<std::result::Result<(T, Vec<Flaw>), StoreError>> {
    loop {
        let merged = book.merge(&app.registry, &may_wait).map_err(ApiError::flawed)?;
        let error = match apply(merged.plan)? {
            Ok(applied) => return Ok(Ok((applied, merged.warnings))),
            Err(error) => error,
        };
        match culprit(book, &error) {
            Some(id) if may_wait(&id) => book.aside.insert(id, error.to_string()),
            Some((section, name)) => {
                let (message, field) =
                    (error.to_string(), if error.to_string().contains("cannot listen") { "listen" } else { "" });
                return Err(ApiError::flawed(vec![Flaw {
                    section,
                    name,
                    field: field.to_owned(),
                    message,
                    help: None,
                }]));
            }
            None => return Ok(Err(error)),
        };
    }
}

impl Deployment {
    pub fn offline(app: &App, file: Pipeline, folder: &Path) -> millrace_catalog::Result<Self> {
        let latest = app.catalog.get().map(|catalog| block_on(catalog.latest())).transpose()?.unwrap_or_default();
        let book = Book { file, latest: by_id(latest), ..Book::default() };
        Ok(Self { gate: Mutex::default(), book: Mutex::new(Arc::new(book)), folder: folder.to_owned() })
    }

    /// A definition that cannot run is set aside if that loses nothing, and otherwise refuses the start.
    pub fn start(
        app: &App,
        world: &World,
        file: Pipeline,
        folder: &Path,
    ) -> std::result::Result<(Self, Engine), StoreError> {
        let (copy, mut gate) = (folder.join(COPY), Gate::default());
        let latest = match app.catalog.get().map(|catalog| (catalog.location(), block_on(catalog.latest()))) {
            None => Vec::new(),
            Some((_, Ok(latest))) => latest,
            Some((Location::Postgres(_), Err(error @ millrace_catalog::Error::Failed(_)))) if copy.exists() => {
                tracing::warn!("{error}; starting with the definitions as they last were");
                gate.is_unsure = true;
                serde_json::from_slice(&std::fs::read(&copy)?).map_err(std::io::Error::other)?
            }
            Some((_, Err(error))) => return Err(std::io::Error::other(error).into()),
        };
        let mut book = Book { file, latest: by_id(latest), ..Book::default() };
        let help = "help: mend the cause, or change the definition with `millrace api PUT definitions/SECTION/NAME`, or `DELETE`";
        let refused = |error: ApiError| StoreError::Refused(format!("in the catalog, {}\n{help}", error.error));
        let (engine, _) =
            run(app, &mut book, can_wait, |plan| Ok(Engine::start(world.clone(), plan))).map_err(refused)??;
        let this = Self { gate: Mutex::new(gate), book: Mutex::default(), folder: folder.to_owned() };
        this.keep(app, Some(&world.live), book);
        Ok((this, engine))
    }

    pub fn book(&self) -> Arc<Book> {
        self.book.lock().clone()
    }

    /// Notes what runs now.
    fn keep(&self, app: &App, live: Option<&millrace_runtime::Live>, book: Book) {
        let live = live.or(app.running.get().map(|running| &running.live));
        let fault =
            |subject, message| live.into_iter().zip([message]).for_each(|(live, message)| live.fault(subject, message));
        let lines = book
            .aside
            .iter()
            .map(|((section, name), why)| format!("`{name}` in the catalog's {section} does not run: {why}"));
        fault("definitions", (!book.aside.is_empty()).then(|| lines.collect::<Vec<_>>().join("; ")));
        if app.catalog.get().is_some_and(|catalog| matches!(catalog.location(), Location::Postgres(_))) {
            let (copy, json) = (self.folder.join(COPY), serde_json::to_vec(&book.latest.values().collect::<Vec<_>>()));
            let draft = copy.with_extension("new");
            let opened = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft);
            let written = opened.and_then(|mut file| file.write_all(&json?).and_then(|()| file.sync_all()));
            let copied = written.and_then(|()| std::fs::rename(&draft, &copy));
            fault("copy", copied.err().map(|error| format!("cannot write {}: {error}", copy.display())));
        }
        *self.book.lock() = Arc::new(book);
    }

    /// Runs a book in place of the present one. What was set aside gets another try, and only that may fail. While
    /// nothing runs, only what has been changed must be right, so that several faults can be mended one by one.
    fn apply(&self, app: &App, book: &mut Book, changed: &[Id]) -> Result<Vec<Flaw>> {
        let (waiting, running) = (std::mem::take(&mut book.aside), app.running.get());
        let may_wait =
            |id: &Id| !changed.contains(id) && (running.is_none() || (waiting.contains_key(id) && can_wait(id)));
        let bodies = book.clone();
        let apply = |plan: Plan| {
            guard::check(app, &self.folder, &bodies, changed, &plan)?;
            Ok(running.map_or(Ok(()), |running| running.engine.lock().apply(plan)))
        };
        run(app, book, may_wait, apply)?.map(|((), warnings)| warnings).map_err(ApiError::conflict)
    }

    fn enter(&self) -> Result<parking_lot::MutexGuard<'_, Gate>> {
        Some(self.gate.lock())
            .filter(|gate| !gate.is_closed)
            .ok_or_else(|| ApiError::unavailable("Millrace is stopping"))
    }

    pub fn close(&self) {
        self.gate.lock().is_closed = true;
    }

    /// A file that would break a running definition is refused.
    pub fn reload(&self, app: &App, file: Pipeline) -> Result<()> {
        let (mut gate, mut book) = (self.enter()?, Book { file, ..(*self.book()).clone() });
        gate.is_unsure |= book.latest.is_empty();
        self.apply(app, &mut book, &[])?;
        self.keep(app, None, book);
        Ok(())
    }

    /// Takes the catalog's word for what is published, if that was in doubt or another worker may have changed it.
    pub fn catch_up(&self, app: &App) -> Result<()> {
        let Ok((is_unsure, known)) = self.enter().map(|gate| (gate.is_unsure, gate.revision)) else { return Ok(()) };
        if !is_unsure && !app.settings.read().is_clustered {
            return Ok(());
        }
        // The gate is not held while a catalog that is down is waited for.
        if Some(block_on(app.catalog()?.revision())?) != known || is_unsure {
            self.follow(app, &mut *self.enter()?)?;
        }
        Ok(())
    }

    /// Runs what the catalog has now.
    fn follow(&self, app: &App, gate: &mut Gate) -> Result<()> {
        let revision = block_on(app.catalog()?.revision())?;
        let mut book = Book { latest: by_id(block_on(app.catalog()?.latest())?), ..(*self.book()).clone() };
        if book.latest != self.book().latest {
            book.aside = book.latest.keys().map(|id| (id.clone(), String::new())).collect();
            self.apply(app, &mut book, &[]).map_err(|error| {
                ApiError::conflict(format!(
                    "this node cannot run what is published, and runs what it had: {}",
                    error.error
                ))
            })?;
            self.keep(app, None, book);
        }
        (gate.is_unsure, gate.revision) = (false, Some(revision));
        Ok(())
    }

    /// The book with these changes, which the caller may make, and the versions that they become.
    fn amend(&self, app: &App, caller: &Caller, changes: Vec<Change>) -> Result<(Book, Vec<Version>)> {
        let (mut book, mut versions) = ((*self.book()).clone(), Vec::new());
        for Change { id, body, seen, note } in changes {
            let ((section, name), old) = (id.clone(), book.latest.get(&id));
            let present = old.filter(|old| !old.body.is_null());
            if book.is_in_file(&id) && !(body.is_null() && present.is_some()) {
                return Err(ApiError::conflict(format!(
                    "`{name}` is among the {section} of the configuration file, and is changed there"
                )));
            }
            if let Some(seen) = seen.filter(|seen| *seen != present.map_or(0, |old| old.version)) {
                let now = present.map_or("has been deleted".to_owned(), |old| {
                    format!("is at version {}, by `{}`", old.version, old.author)
                });
                return Err(ApiError::conflict(format!("`{name}` {now}, and this change is to version {seen}")));
            }
            present.iter().try_for_each(|old| policy::may_change(caller, &id, &old.body))?;
            policy::may_define(caller, &id, &body)?;
            policy::may_change_granted(app, caller, &id, &body)?;
            let (version, author, note) =
                (old.map_or(1, |old| old.version + 1), caller.name.clone(), millrace_alerts::shorten(&note, 1000));
            versions.push(Version { section, name, version, body, author, at: now(), note });
            book.latest.extend(versions.last().map(|new| (id, new.clone())));
        }
        match book.latest.values().filter(|own| !own.body.is_null()).count() > DEFINITIONS_MAX {
            true => Err(ApiError::conflict(format!("the catalog holds at most {DEFINITIONS_MAX} definitions"))),
            false => Ok((book, versions)),
        }
    }

    /// What would be wrong with these changes. Only the warnings about them are returned.
    pub fn check(&self, app: &App, caller: &Caller, changes: Vec<Change>) -> Result<Vec<Flaw>> {
        let ids: Vec<Id> = changes.iter().map(|change| change.id.clone()).collect();
        let (mut book, _) = self.amend(app, caller, changes)?;
        book.aside.retain(|id, _| !ids.contains(id));
        let merged = book.merge(&app.registry, |_| false).map_err(ApiError::flawed)?;
        guard::check(app, &self.folder, &book, &ids, &merged.plan)?;
        Ok(about(merged.warnings, &ids))
    }

    /// What would run after a change.
    pub fn foresee(&self, app: &App, caller: &Caller, change: Change) -> Result<Plan> {
        policy::may_define(caller, &change.id, &change.body)?;
        let (Change { id, body, .. }, mut book) = (change, (*self.book()).clone());
        book.file.section_mut(&id.0).into_iter().for_each(|all| all.retain(|entry| entry.name != id.1));
        book.aside.remove(&id);
        let (section, name, author, note) = (id.0.clone(), id.1.clone(), String::new(), String::new());
        book.latest.insert(id, Version { section, name, version: 0, body, author, at: now(), note });
        Ok(book.merge(&app.registry, |_| false).map_err(ApiError::flawed)?.plan)
    }

    /// Makes all of these changes, or none.
    pub fn publish(&self, app: &App, caller: &Caller, changes: Vec<Change>) -> Result<(Vec<Version>, Vec<Flaw>)> {
        let (catalog, mut gate) = (app.catalog()?, self.enter()?);
        let is_shared = app.settings.read().is_clustered;
        if is_shared {
            self.follow(app, &mut gate)?
        } else {
            block_on(catalog.ping())?
        }
        let ids: Vec<Id> = changes.iter().map(|change| change.id.clone()).collect();
        let (mut book, versions) = self.amend(app, caller, changes)?;
        let warnings = self.apply(app, &mut book, &ids)?;
        let deed = |own: &Version| {
            let action = if own.body.is_null() { "delete" } else { "publish" };
            caller.deed(
                action,
                &format!("{}/{}", own.section, own.name),
                format!("version {} {}", own.version, own.note).trim_end(),
            )
        };
        let deeds: Vec<_> = versions.iter().map(deed).collect();
        if let Err(error) = block_on(catalog.publish(&versions, &deeds, gate.revision.filter(|_| is_shared))) {
            gate.is_unsure = true;
            self.apply(app, &mut (*self.book()).clone(), &[])?;
            return Err(error.into());
        }
        self.keep(app, None, book);
        // An alert that is made anew starts at the end, so the place of a topic's last one is of no use.
        if let Some(running) = app.running.get() {
            let (store, graph) = (running.admin.store(), running.engine.lock().plan().graph());
            let is_gone = |name: &String| {
                name.starts_with(&millrace_alerts::stage_of("")) && graph.iter().all(|(stage, ..)| stage != name)
            };
            for stage in store
                .report()
                .map(|report| report.stages)
                .unwrap_or_default()
                .iter()
                .filter(|stage| is_gone(&stage.stage))
            {
                store.forget(&stage.stage).ok();
            }
        }
        Ok((versions, about(warnings, &ids)))
    }
}

fn about(mut flaws: Vec<Flaw>, ids: &[Id]) -> Vec<Flaw> {
    flaws.retain(|flaw| ids.iter().any(|(section, name)| (section, name) == (&flaw.section, &flaw.name)));
    flaws
}
