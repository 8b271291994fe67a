//! What an enrolled agent and its server say to each other, as JSON. Releases may differ, so new fields need a default.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::Monitor;
use crate::control::Status;

pub const REPORT_EVERY: Duration = Duration::from_secs(5);
pub const LABELS_MAX: usize = 32;
/// A report holds no more lines and stages than this, and no longer lines.
const LINES_MAX: usize = 20;
const STAGES_MAX: usize = 100;
const LINE_BYTES_MAX: usize = 1000;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Application {
    /// An enrolment token.
    pub token: String,
    pub name: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Admission {
    /// What this agent alone signs its reports with.
    pub secret: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct AgentStage {
    pub name: String,
    pub state: String,
    pub r#in: u64,
    pub pending: u64,
    pub dead: u64,
    pub lost: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct AgentReport {
    pub version: String,
    pub labels: Vec<String>,
    /// By label, the version of its pipeline that runs.
    pub runs: BTreeMap<String, i64>,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
    /// The events that wait on its disk for its slowest stage.
    pub pending: u64,
    /// What its sources know they have yet to read.
    pub unread_bytes: u64,
    /// For how long its slowest stage has not caught up, in milliseconds.
    pub behind: i64,
    pub stages: Vec<AgentStage>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AgentCall {
    pub name: String,
    pub secret: String,
    pub report: AgentReport,
    /// By label, the version that it has been sent, whether or not that runs.
    #[serde(default)]
    pub has: BTreeMap<String, i64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LabelPipeline {
    pub version: i64,
    /// Sections, as in a configuration file.
    #[schema(value_type = Object)]
    pub body: Value,
}

/// By label.
pub type Pipelines = BTreeMap<String, LabelPipeline>;

pub fn versions(pipelines: &Pipelines) -> BTreeMap<String, i64> {
    pipelines.iter().map(|(label, own)| (label.clone(), own.version)).collect()
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AgentOrders {
    /// By label. Absent if the agent has just these.
    pub pipelines: Option<BTreeMap<String, LabelPipeline>>,
}

impl AgentReport {
    /// `started` is when the agent was.
    pub fn of(status: &Status, started: i64) -> Self {
        let short = |line: String| line[..line.floor_char_boundary(LINE_BYTES_MAX)].to_owned();
        let ledgers = || status.report.stages.iter().filter(|ledger| !ledger.removed);
        let stages = ledgers().take(STAGES_MAX).map(|ledger| AgentStage {
            name: ledger.stage.clone(),
            state: status.state(ledger).to_owned(),
            r#in: ledger.counts.taken + ledger.pending,
            pending: ledger.pending,
            dead: ledger.counts.dead,
            lost: ledger.counts.lost,
        });
        let beats = status.health.iter().filter(|health| !health.finished).map(|health| health.beat.max(started));
        Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            problems: status.problems().into_iter().take(LINES_MAX).map(short).collect(),
            warnings: status.warnings().into_iter().take(LINES_MAX).map(short).collect(),
            pending: ledgers().map(|ledger| ledger.pending).max().unwrap_or(0),
            unread_bytes: status.health.iter().filter_map(|health| health.gauges.get(Monitor::UNREAD_BYTES)).sum(),
            behind: status.now - beats.fold(status.now, i64::min),
            stages: stages.collect(),
            ..Self::default()
        }
    }
}
