//! For tests: a disk that misbehaves on demand, a clock that is set by hand, the suite that every store passes, and real peers.

mod conformance;
pub mod peers;
pub mod servers;
mod sim;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use millrace_model::Millis;
use millrace_topics::Clock;

pub use crate::conformance::{Harness, Worker, bodies, check_store, events, layout};
pub use crate::sim::{Fault, Loss, SimFs};

pub struct ManualClock(AtomicI64);

impl ManualClock {
    /// At 2026-12-25 00:00 UTC.
    pub fn new() -> Arc<Self> {
        Arc::new(Self(AtomicI64::new(1_798_156_800_000)))
    }

    pub fn advance(&self, millis: Millis) {
        self.0.fetch_add(millis, Ordering::Relaxed);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Millis {
        self.0.load(Ordering::Relaxed)
    }
}

/// A folder of other people's data, which is not part of the project. Without it, says that the test is skipped.
pub fn corpus(folder: &str) -> Option<PathBuf> {
    let path = std::env::var_os("MILLRACE_CORPUS").map(|root| PathBuf::from(root).join(folder));
    if path.is_none() {
        skipped(&format!("set MILLRACE_CORPUS to a folder that holds `{folder}`"));
    }
    path
}

/// Writes past the test runner's capture, so that a skipped test is seen.
pub fn skipped(remedy: &str) {
    use std::io::Write;
    writeln!(std::io::stderr(), "SKIPPED {}: {remedy}", std::thread::current().name().unwrap_or("a test")).ok();
}
