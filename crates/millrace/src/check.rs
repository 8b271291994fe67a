//! `check` and `schema`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use millrace_pipeline::Secrets;
use millrace_runtime::ConfigFile;

use crate::cli::CheckArgs;
use crate::{Misuse, registry, say};

pub fn check(args: &CheckArgs) -> Result<ExitCode> {
    let path = args.file.as_deref().or(args.config.as_deref()).unwrap_or(Path::new("-"));
    let loaded = ConfigFile::open(path).plan(&registry(), Secrets::EnvironmentOnly).map_err(Misuse)?;
    say(loaded.warnings);
    writeln!(std::io::stdout(), "{}: ok; checked {}", path.display(), loaded.value.layout.stages.join(", "))?;
    Ok(ExitCode::SUCCESS)
}

pub fn schema() -> Result<ExitCode> {
    writeln!(std::io::stdout(), "{:#}", registry().schema())?;
    Ok(ExitCode::SUCCESS)
}
