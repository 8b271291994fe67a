//! Rules as tasks: one for each partition that matches, and one for each partition of the matches that counts.

mod matching;
mod windows;

use millrace_model::Millis;
use millrace_runtime::stage::{Context, Failure};
use serde::{Deserialize, Serialize};

pub use self::matching::MatchingPlan;
pub use self::windows::{LATE, OVERFLOW, WindowsPlan};
use crate::MATCHES;
use crate::scan::Found;

/// How many partitions the keys are divided among. One machine counts them all in one task.
fn partitions(context: &Context) -> Result<u32, Failure> {
    context.live.cluster().map_or(Ok(1), |cluster| cluster.partitions(MATCHES))
}

/// An event of `_matches`, in postcard. Stored by variant number, so a new form goes last.
#[derive(Debug, Serialize, Deserialize)]
enum Message {
    Matches(Matches),
    /// A heartbeat from this host.
    Heartbeat(String),
}

#[derive(Debug, Serialize, Deserialize)]
struct Matches {
    topic: String,
    /// Stands for the topic's incarnation, the partition, and the file or sender.
    input: u64,
    /// How far the input's time has come.
    high: Millis,
    /// That is further than the clock alone would have taken it.
    leaps: bool,
    /// These are old lines, for rules with `start: earliest`.
    is_replay: bool,
    found: Found,
}
