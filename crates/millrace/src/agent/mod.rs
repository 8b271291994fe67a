//! `agent`: a Flume agent, from its own files and flags.

pub mod args;
pub mod client;
pub mod file;
mod metrics;
mod remote;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use millrace_flume::{Agent, Environment, Properties, backlog};
use millrace_runtime::{ConfigFile, Loaded, Plan};
use parking_lot::Mutex;
use tracing::{Level, info};

use self::args::AgentArgs;
use self::remote::Remote;
use crate::cli::ReportFormat;
use crate::run::{Configuration, Manner, Signals, serve};
use crate::{Misuse, log, say};

/// One of the places that an agent's configuration comes from.
enum Origin {
    File(ConfigFile),
    Remote(Remote),
}

struct AgentConfig<'a> {
    args: &'a AgentArgs,
    environment: Environment,
    origins: Vec<Origin>,
    /// The agent that was last loaded, and the one that runs.
    loaded: Option<Agent>,
    running: Arc<Mutex<Option<Agent>>>,
}

pub fn agent(args: &AgentArgs) -> Result<ExitCode> {
    let mut environment = args.launch.environment(args.conf_file.first().map(PathBuf::as_path))?;
    let level = log::init_as_flume(&environment.properties, args.launch.dryrun).map_err(Misuse::error)?;
    environment.logs_events = is_set(&environment, "org.apache.flume.log.rawdata") && level >= Level::DEBUG;
    (environment.runs_commands, environment.skips_lookups) = (!args.launch.dryrun, args.zookeeper.is_some());
    if args.launch.dryrun {
        let properties: String = environment.properties.keys().map(|key| format!(" -D{key}=...")).collect();
        writeln!(std::io::stdout(), "millrace agent --name {}{properties}, from {}", args.name, file::identity(args))?;
        return Ok(ExitCode::SUCCESS);
    }
    let signals = Signals::register()?;
    let Some(origins) = origins(args, &signals)? else { return Ok(ExitCode::SUCCESS) };
    let monitoring = metrics::Server::bind(&environment.properties)?;
    let mut config = AgentConfig { args, environment, origins, loaded: None, running: Arc::default() };
    let (running, manner) = (config.running.clone(), Manner { once: false, ends: false, format: ReportFormat::Table });
    serve(&mut config, &signals, manner, |admin, start| {
        monitoring.map_or(Ok(()), |server| server.serve(admin, running, start))
    })
}

/// Start scripts look for the first line.
pub fn version() -> Result<ExitCode> {
    let own = concat!("Millrace ", env!("CARGO_PKG_VERSION"));
    let lines = format!(
        "Flume 1.11.0\nSource code repository: {own}, in the place of Flume\nRevision: {own}\nCompiled by rustc\n"
    );
    writeln!(std::io::stdout(), "{lines}From source with checksum unknown")?;
    Ok(ExitCode::SUCCESS)
}

fn is_set(environment: &Environment, property: &str) -> bool {
    environment.properties.get(property).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// `None` if the process was told to stop while it waited for them.
fn origins(args: &AgentArgs, signals: &Signals) -> Result<Option<Vec<Origin>>> {
    if let Some(servers) = &args.zookeeper {
        let path = format!("{}/{}", args.zookeeper_path.trim_end_matches('/'), args.name);
        let remote = Remote::zookeeper(servers, &path)?;
        return Ok(remote.wait(|| signals.is_stopping()).map(|remote| vec![Origin::Remote(remote)]));
    }
    let mut origins = Vec::new();
    for (index, uri) in args.conf_uri.iter().enumerate() {
        origins.push(match uri.strip_prefix("file:") {
            Some(path) => Origin::File(ConfigFile::open(path.strip_prefix("//").unwrap_or(path).as_ref())),
            None if uri.starts_with("http://") || uri.starts_with("https://") => {
                Origin::Remote(Remote::http(uri, index, args)?)
            }
            None => bail!(Misuse::error("--conf-uri takes a URI that starts with http://, https:// or file:")),
        });
    }
    origins.extend(args.conf_file.iter().map(|path| Origin::File(ConfigFile::open(path))));
    Ok(Some(origins))
}

/// Refuses a file channel that Java Flume is using, or has left events in.
fn check_channels(agent: &Agent) -> Result<(), String> {
    for (name, (checkpoints, dirs)) in
        agent.channels.iter().filter_map(|channel| Some((&channel.name, channel.folders.as_ref()?)))
    {
        let folders: Vec<&Path> = dirs.iter().chain([checkpoints]).map(PathBuf::as_path).collect();
        if let Some(process) = backlog::holder(&folders) {
            return Err(format!(
                "error: channel `{name}` is in use by Java Flume (process {process}); stop that first\n"
            ));
        }
        let shown = dirs.iter().map(|dir| dir.display().to_string()).collect::<Vec<_>>().join(", ");
        let holds = match backlog::count(checkpoints, dirs) {
            Ok(Some(0)) => continue,
            Ok(Some(count)) => format!("still holds {count} of Java Flume's events in {shown}"),
            Ok(None) => format!("has Java Flume's logs in {shown}, which cannot be read and may still hold events"),
            Err(error) => {
                return Err(format!(
                    "error: channel `{name}`: cannot look for Java Flume's events in {shown}: {error}\n"
                ));
            }
        };
        return Err(format!(
            "error: channel `{name}` {holds}; nothing was touched\n\
            help: to drain it, run Java Flume on this file with the line `{}.sources` commented out, wait until its sinks \
            have delivered everything (ChannelSize is 0), and stop it with SIGTERM. To leave the events behind, give the \
            channel another `checkpointDir` and `dataDirs`.\n",
            agent.name
        ));
    }
    Ok(())
}

impl Configuration for AgentConfig<'_> {
    fn describe(&self) -> String {
        format!("agent {} of {}", self.args.name, file::identity(self.args))
    }

    fn has_changed(&mut self) -> bool {
        let changed = |origin: &mut Origin| match origin {
            Origin::File(file) => file.has_changed(),
            Origin::Remote(remote) => remote.has_changed(),
        };
        !self.args.no_reload_conf && self.origins.iter_mut().map(changed).filter(|changed| *changed).count() > 0
    }

    fn reread(&mut self) {
        for origin in &mut self.origins {
            match origin {
                Origin::File(file) => file.reread(),
                Origin::Remote(remote) => drop(remote.has_changed()),
            }
        }
    }

    fn load(&mut self) -> Result<(Plan, PathBuf), String> {
        let mut properties = Properties::default();
        for origin in &self.origins {
            match origin {
                Origin::File(file) => properties.add(&file.path().display().to_string(), file.bytes()?),
                Origin::Remote(remote) => properties.add(&remote.name, &remote.bytes),
            }
        }
        let Loaded { value: (agent, plan), warnings } = file::plan(&properties, &self.args.name, &self.environment)?;
        say(&warnings);
        log::copy_to_file(&warnings);
        check_channels(&agent)?;
        if is_set(&self.environment, "org.apache.flume.log.printconfig") {
            properties.describe(&agent.name).iter().for_each(|line| info!("{line}"));
        }
        let folder = self
            .args
            .data_dir
            .clone()
            .unwrap_or_else(|| file::data_dir(&agent, &file::identity(self.args), &self.environment));
        self.loaded = Some(agent);
        Ok((plan, folder))
    }

    fn applied(&mut self) {
        *self.running.lock() = self.loaded.take();
        for origin in &self.origins {
            if let Origin::Remote(remote) = origin {
                remote.back_up();
            }
        }
    }
}
