//! `snapshot`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use indicatif::ProgressBar;
use millrace_model::options::fits;
use millrace_runtime::capture::{CaptureStatus, SnapshotRequest};
use millrace_runtime::control::{Request, Status};

use crate::cli::FolderArgs;
use crate::folder::Client;
use crate::{Misuse, say};

#[derive(Args)]
pub struct SnapshotArgs {
    #[command(flatten)]
    folder: FolderArgs,
    /// The source, unless there is only one; then tables, as `schema.table` with `*` for any text. Default: all
    #[arg(value_name = "SOURCE|TABLE")]
    names: Vec<String>,
    /// Writes to another topic, which has `rows: true`; the tables' changes go there too until it is complete
    #[arg(long, value_name = "TOPIC")]
    to: Option<String>,
    /// Writes a truncate first, so that rows which have gone unnoticed go downstream too
    #[arg(long)]
    replace: bool,
    /// Ends the snapshots of those tables
    #[arg(long, conflicts_with = "replace")]
    cancel: bool,
    /// Returns as soon as the request is stored
    #[arg(long)]
    no_wait: bool,
}

fn request(args: &SnapshotArgs, status: &Status) -> Result<SnapshotRequest> {
    let sources: Vec<_> = status.captures().map(|(name, _)| name).collect();
    let (source, tables) = match (&args.names[..], &sources[..]) {
        ([first, rest @ ..], _) if sources.contains(&first.as_str()) || !first.contains('.') => (first.as_str(), rest),
        (tables, [only]) => (*only, tables),
        (_, []) => return Err(Misuse::error("no source that has run in this data folder captures a database")),
        _ => return Err(Misuse::error(format!("name the source first: `{}`", sources.join("`, `")))),
    };
    let (id, source, tables, to) = (fastrand::u64(..), source.to_owned(), tables.to_vec(), args.to.clone());
    Ok(SnapshotRequest { id, source, tables, to, only_for: None, replace: args.replace, cancel: args.cancel })
}

/// The rows that have been read and those that are expected, or `None` once it is complete.
fn progress(request: &SnapshotRequest, capture: &CaptureStatus) -> Result<Option<(u64, u64)>> {
    let is_meant = |name: &str| request.tables.is_empty() || request.tables.iter().any(|pattern| fits(pattern, name));
    let (tables, mut all) = (capture.tables.iter().filter(|table| is_meant(&table.name)), None);
    for table in tables.filter(|_| !request.cancel) {
        let ours = || {
            table.snapshots.iter().filter(|own| {
                own.only_for.is_none() && own.to.as_ref().is_none_or(|to| Some(to) == request.to.as_ref())
            })
        };
        if let Some(why) = table.stopped.as_ref().or(ours().find_map(|own| own.failing.as_ref())) {
            bail!("`{}`: {why}", table.name);
        }
        for own in ours() {
            let (rows, estimate) = all.get_or_insert((0, 0));
            (*rows, *estimate) = (*rows + own.rows, *estimate + own.estimate);
        }
    }
    Ok(all)
}

pub fn snapshot(args: &SnapshotArgs) -> Result<ExitCode> {
    let client = &mut Client::new(&args.folder)?;
    let status = client.status()?;
    let request = request(args, &status)?;
    client.call(Request::Snapshot(request.clone()), &[])?;
    if status.pid.is_none() || args.no_wait {
        say(format!("the request is stored, and `{}` takes it when it runs\n", request.source));
        return Ok(ExitCode::SUCCESS);
    }
    let bar = if io::stderr().is_terminal() { ProgressBar::no_length() } else { ProgressBar::hidden() };
    let mut is_taken = false;
    loop {
        std::thread::sleep(Duration::from_millis(200));
        let status = client.status()?;
        let stage = format!("source:{}", request.source);
        let failing =
            status.health.iter().filter(|health| health.stage == stage).find_map(|health| health.failing.as_ref());
        if let Some(why) =
            failing.map(|trouble| trouble.cause.as_str()).or(status.pid.is_none().then_some("it has stopped"))
        {
            bail!("{stage} cannot go on for now: {why}\nnote: the request is stored, and need not be made again");
        }
        let Some((_, Some(capture))) = status.captures().find(|(name, _)| *name == request.source) else { continue };
        match capture.answered.iter().find(|(id, _)| *id == request.id) {
            Some((_, Some(why))) => bail!("{why}"),
            Some(_) => is_taken = true,
            None if !is_taken => continue,
            None => {}
        }
        let Some((rows, estimate)) = progress(&request, capture)? else { break };
        bar.set_length(estimate);
        bar.set_position(rows);
    }
    bar.finish_and_clear();
    say(if request.cancel { "cancelled\n" } else { "the snapshot is complete\n" });
    Ok(ExitCode::SUCCESS)
}
