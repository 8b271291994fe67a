//! `check` and `schema`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use millrace_pipeline::Secrets;
use millrace_runtime::ConfigFile;

use crate::agent::file::FlumeFile;
use crate::cli::CheckArgs;
use crate::{Misuse, registry, say};

pub fn check(args: &CheckArgs) -> Result<ExitCode> {
    let path = args.file.as_deref().or(args.config.as_deref()).unwrap_or(Path::new("-"));
    let config = ConfigFile::open(path);
    let is_yaml = path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml");
    if let Some(file) = FlumeFile::recognise(&config, args.name.is_some() && !is_yaml, &args.surroundings)? {
        return file.check(args.name.as_deref());
    }
    if args.name.is_some() {
        return Err(Misuse::error("--name chooses an agent of a Flume file, and this is YAML"));
    }
    let loaded = config.plan(&registry(), Secrets::EnvironmentOnly).map_err(Misuse)?;
    say(loaded.warnings);
    writeln!(std::io::stdout(), "{}: ok; checked {}", path.display(), loaded.value.layout.stages.join(", "))?;
    Ok(ExitCode::SUCCESS)
}

pub fn schema() -> Result<ExitCode> {
    writeln!(std::io::stdout(), "{:#}", registry().schema())?;
    Ok(ExitCode::SUCCESS)
}
