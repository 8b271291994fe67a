//! What a node with a catalog does by the clock: storing counts, following other workers' changes, and missing agents.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_catalog::{Catalog, Location};
use millrace_runtime::stage::Failure;

use crate::api::agents::SILENT_AFTER;
use crate::app::{App, Running};
use crate::error::Result;
use crate::now;
use crate::options::SQLITE;

const KEEP_EVERY: Duration = Duration::from_secs(5);
/// How often a worker asks whether another has published.
const FOLLOW_EVERY: Duration = Duration::from_millis(400);

/// `reachable` is since when agents have been able to report.
async fn keep_books(app: &App, running: &Running, reachable: Instant) -> Result<()> {
    let catalog = app.catalog()?;
    app.bookkeeper.lock().await.flush(&running.live.meter, catalog).await?;
    let silent = catalog.silent_agents(now() - SILENT_AFTER).await?;
    let can_tell = reachable.elapsed().as_millis() as i64 > SILENT_AFTER;
    running.live.set_silent_agents(silent.into_iter().filter(|_| can_tell).collect());
    Ok(())
}

pub async fn keep(app: Arc<App>) {
    let (mut kept, mut reachable) = (None::<Instant>, Instant::now());
    while let Ok(running) = app.running() {
        let mut done = Ok(());
        if kept.is_none_or(|at| at.elapsed() >= KEEP_EVERY) {
            (done, kept) = (keep_books(&app, running, reachable).await, Some(Instant::now()));
            reachable = if done.is_ok() { reachable } else { Instant::now() };
        }
        running.share_schemas();
        let done = done.and(app.blocking(|app| app.deployment()?.catch_up(app)).await);
        let pause = if running.live.cluster().is_some() && done.is_ok() { FOLLOW_EVERY } else { KEEP_EVERY };
        running.live.fault("catalog", done.err().map(|error| error.error));
        tokio::time::sleep(pause).await;
    }
}

/// Moves the catalog that a folder had as a single node into its cluster's.
pub fn move_in(folder: &Path, shared: Option<&Location>) -> std::result::Result<(), Failure> {
    let (path, kept) = (folder.join(SQLITE), folder.join(format!("{SQLITE}.moved")));
    if !path.exists() {
        return Ok(());
    }
    let help = format!("or rename {} to leave it behind", path.display());
    let shared =
        shared.ok_or_else(|| format!("this node has a catalog; give `cluster.catalog` to move it there, {help}"))?;
    let (own, shared) = (Catalog::new(Location::Sqlite(path.clone())), Catalog::new(shared.clone()));
    let absorbed = millrace_net::runtime()?
        .block_on(async { (shared.absorb(&own).await, own.close().await, shared.close().await).0 });
    absorbed.map_err(|error| {
        format!("cannot move this node's catalog into the cluster's: {error}\nhelp: mend that, {help}")
    })?;
    std::fs::rename(&path, &kept)?;
    tracing::info!("moved this node's catalog into the cluster's; {} is no longer used", kept.display());
    Ok(())
}
