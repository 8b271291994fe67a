//! `convert`: another product's configuration as YAML.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use millrace_pipeline::{Pipeline, Problems, Secrets, check_name};
use millrace_runtime::{ConfigFile, Plan};

use crate::agent::file::FlumeFile;
use crate::cli::ConvertArgs;
use crate::{Misuse, registry, say};

/// Rules that need a person's hand are printed all the same, and the problems point into what was printed.
fn dbus(export: &str, config: &ConfigFile, name: Option<&str>) -> Result<ExitCode> {
    let stem = config
        .path()
        .file_stem()
        .and_then(|stem| stem.to_str())
        .filter(|stem| check_name(stem).is_ok() && !["-", "raw"].contains(stem));
    let imported = millrace_tables::dbus::import(export, name.or(stem).unwrap_or("imported"));
    let (tree, warnings) = imported.map_err(|why| Misuse::error(format!("{}: {why}", config.path().display())))?;
    warnings.iter().for_each(|warning| say(format_args!("warning: {warning}\n")));
    let (yaml, mut problems) = (tree.to_yaml(), Problems::default());
    Plan::new(
        &Pipeline::from_yaml(yaml.as_bytes(), &config.base(), Secrets::EnvironmentOnly, &mut problems),
        &registry(),
        &mut problems,
    );
    write!(std::io::stdout(), "{yaml}")?;
    say(problems.render("the output", yaml.as_bytes()));
    Ok(if problems.has_errors() { ExitCode::from(2) } else { ExitCode::SUCCESS })
}

pub fn convert(args: &ConvertArgs) -> Result<ExitCode> {
    let config = ConfigFile::open(args.file.as_deref().unwrap_or("-".as_ref()));
    let (text, ..) = encoding_rs::UTF_8.decode(config.bytes().map_err(Misuse)?);
    if text.trim_start().starts_with(['[', '{']) || text.contains("\"ruleTypeName\"") {
        return dbus(&text, &config, args.name.as_deref());
    }
    let Some(file) = FlumeFile::recognise(&config, true, &args.surroundings)? else { return Ok(ExitCode::FAILURE) };
    write!(std::io::stdout(), "{}", file.convert(args.name.as_deref())?)?;
    Ok(ExitCode::SUCCESS)
}
