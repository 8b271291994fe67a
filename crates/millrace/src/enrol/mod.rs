//! An enrolled agent: it reports to a server, and runs what that has for its labels beside its own file.
//!
//! What the server sends is tried like a reload. Only what has run is stored, so the agent starts without the server.

mod link;
mod options;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_pipeline::{Fields, Pipeline, Problems, SECTIONS, Secrets, Severity, remote};
use millrace_runtime::control::Admin;
use millrace_runtime::enrol::{Pipelines, versions};
use millrace_runtime::stage::Failure;
use millrace_runtime::{Live, Plan, Registry};
use parking_lot::Mutex;

use self::link::Exchange;
pub use self::options::Enrolling;
use self::options::Settings;

/// The last pipelines from the server that have run.
const GOOD: &str = "pipelines.json";
/// What was refused may have needed a port or a file that is free now.
const RETRY_EVERY: Duration = Duration::from_secs(60);

/// Replaces a file whole. Only its owner can read it.
fn save(path: &Path, value: &impl serde::Serialize) -> Result<(), Failure> {
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        draft.write_all(&serde_json::to_vec(value)?)?;
        draft.as_file().sync_all()?;
        draft.persist(path).map(drop).map_err(std::io::Error::from)
    };
    Ok(write().map_err(|error| format!("cannot write {}: {error}", path.display()))?)
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>, Failure> {
    let bytes = millrace_log::fs::if_exists(std::fs::read(path));
    let value = bytes.and_then(|bytes| Ok(bytes.map(|bytes| serde_json::from_slice(&bytes)).transpose()?));
    Ok(value.map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}

/// Adds the labels' definitions to a file's, which win. The error is every problem, ready to print.
fn overlay(pipeline: &mut Pipeline, pipelines: &Pipelines, registry: &Registry) -> Result<Plan, String> {
    let (mut fields, mut problems, mut owners, mut errors) =
        (Fields::default(), Problems::default(), Vec::new(), String::new());
    let mut labels = BTreeMap::new();
    for (label, own) in pipelines {
        for (section, entries) in own.body.as_object().into_iter().flatten() {
            for (name, body) in entries.as_object().into_iter().flatten() {
                let owner = format!("version {} of the label `{label}`: {section}.{name}", own.version);
                match (labels.insert((section, name), (label, body)), remote::runs_code(section, body)) {
                    _ if !SECTIONS.contains(&section.as_str()) => {
                        errors += &format!("error: in {owner}: this release has no such section\n")
                    }
                    (_, Some((field, why))) => errors += &format!("error: in {owner}.{field}: {why}\n"),
                    (Some((other, known)), _) if known != body => {
                        errors += &format!("error: in {owner}: the label `{other}` defines it otherwise\n")
                    }
                    _ if pipeline.section(section).iter().any(|entry| entry.name == *name) => {}
                    _ => {
                        pipeline.define((section, name), fields.node(owners.len(), body), Secrets::Read, &mut problems);
                        owners.push(owner);
                    }
                }
            }
        }
    }
    let plan = Plan::new(pipeline, registry, &mut problems);
    for problem in problems.iter().filter(|problem| problem.severity == Severity::Error) {
        let place = fields.find(problem.place).map(|(owner, field)| format!("{}.{field}", owners[owner]));
        let place = place.unwrap_or_else(|| format!("line {} of the file, with its labels", problem.place.line));
        errors += &format!("error: in {}: {}\n", place.trim_end_matches('.'), problem.message);
    }
    if errors.is_empty() { Ok(plan) } else { Err(errors) }
}

#[derive(Default)]
pub struct Enrolment {
    exchange: Arc<Mutex<Exchange>>,
    folder: PathBuf,
    /// What runs. `None` before the start.
    good: Option<Pipelines>,
    /// What the next load is to try instead.
    candidate: Option<Pipelines>,
    /// What was last tried, and when.
    tried: Option<(Pipelines, Instant)>,
    loaded: (Option<Settings>, Pipelines),
    /// What the link needs, until it has been started.
    running: Option<(Admin, Live)>,
}

impl Enrolment {
    /// Whether the server has something to try.
    pub fn has_changed(&mut self) -> bool {
        let offered = &self.exchange.lock().offered;
        let was_tried = self.tried.as_ref().is_some_and(|(tried, at)| tried == offered && at.elapsed() < RETRY_EVERY);
        // Going back to what runs is a reload too, which withdraws the refusal.
        let is_running = self.good.as_ref() == Some(offered) && self.tried.is_none();
        if !was_tried && !is_running {
            (self.candidate, self.tried) = (Some(offered.clone()), Some((offered.clone(), Instant::now())));
        }
        self.candidate.is_some()
    }

    /// Adds what the server has sent to a valid file's pipeline. Returns the plan, if that has changed it.
    pub fn load(
        &mut self,
        pipeline: &mut Pipeline,
        folder: &Path,
        registry: &Registry,
    ) -> Result<Option<Plan>, String> {
        let settings = Settings::read(pipeline).map_err(|problem| problem.message)?;
        let labels = settings.as_ref().map(|own| own.labels.clone()).unwrap_or_default();
        let stored =
            || read(&folder.join(GOOD)).map(Option::unwrap_or_default).map_err(|failure| format!("error: {failure}\n"));
        let known = self.candidate.take().or(self.good.clone()).or(labels.is_empty().then(Pipelines::new));
        let mut pipelines = known.map_or_else(stored, Ok)?;
        pipelines.retain(|label, _| labels.contains(label));
        let help = |errors: String| match self.good {
            None => format!(
                "{errors}help: mend the cause, or delete {} to ask the server anew\n",
                folder.join(GOOD).display()
            ),
            Some(_) => errors,
        };
        let plan = (!pipelines.is_empty()).then(|| overlay(pipeline, &pipelines, registry).map_err(help)).transpose();
        self.exchange.lock().has_news = true;
        (self.loaded, self.folder) =
            ((settings, pipelines), if self.good.is_none() { folder.to_owned() } else { self.folder.clone() });
        plan
    }

    /// Call it before the first `applied`. A run that is to end reports to nobody.
    pub fn attach(&mut self, admin: Admin, live: Live) {
        self.running = Some((admin, live));
    }

    /// What was last loaded is running.
    pub fn applied(&mut self) {
        let ((settings, pipelines), mut exchange) = (std::mem::take(&mut self.loaded), self.exchange.lock());
        let before = self.good.replace(pipelines.clone());
        if before.as_ref().is_some_and(|before| *before != pipelines)
            && let Err(failure) = save(&self.folder.join(GOOD), &pipelines)
        {
            tracing::error!("{failure}; until the server is reached, a restart will run the pipelines from before");
        }
        if let Some((admin, live)) = self.running.take_if(|_| settings.is_some())
            && let Err(error) = link::start(&self.exchange, admin, live, self.folder.clone())
        {
            tracing::error!("cannot report to the server: {error}");
        }
        exchange.offered.retain(|label, _| settings.as_ref().is_some_and(|own| own.labels.contains(label)));
        (exchange.runs, exchange.settings, exchange.has_news, self.tried) =
            (versions(&pipelines), settings, true, None);
        if before.is_none() {
            exchange.offered = pipelines;
        }
    }
}
