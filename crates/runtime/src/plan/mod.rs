//! From a pipeline as written to one that can run. `check`, `run` and a reload share this step.

mod build;
mod common;
mod schema;

use std::path::PathBuf;
use std::sync::Arc;

use millrace_pipeline::{Pipeline, Problems};
use millrace_topics::{Layout, TaskId};

pub use self::common::{SourceOptions, TableOptions};
use crate::Registry;
use crate::intake::IntakePlan;
use crate::stage::{ProcessorPlan, SinkPlan, SourcePlan};

pub(crate) enum Kind {
    Source {
        plan: Arc<dyn SourcePlan>,
        intake: Arc<IntakePlan>,
    },
    /// One task for each partition of its input.
    Processor {
        plan: Arc<dyn ProcessorPlan>,
        input: String,
        partitions: u32,
        outputs: Vec<String>,
    },
    /// One task, which reads each of these topics' partitions.
    Sink {
        plan: Arc<dyn SinkPlan>,
        inputs: Vec<(String, u32)>,
    },
}

pub(crate) struct Stage {
    /// Its kind and name, such as `sink:copy`. Also the name of its consumer group.
    pub name: String,
    /// A reload leaves a stage running if this is unchanged.
    pub fingerprint: String,
    pub kind: Kind,
}

impl Stage {
    pub fn tasks(&self) -> impl Iterator<Item = TaskId> {
        let count = if let Kind::Processor { partitions, .. } = self.kind { partitions } else { 1 };
        (0..count).map(|partition| TaskId { stage: self.name.clone(), partition })
    }

    pub fn is_source(&self) -> bool {
        matches!(self.kind, Kind::Source { .. })
    }
}

/// A pipeline whose options, rules and references have all been checked.
#[derive(Clone, Default)]
pub struct Plan {
    pub data_dir: Option<PathBuf>,
    pub layout: Layout,
    pub(crate) stages: Vec<Arc<Stage>>,
}

impl Plan {
    /// What is wrong goes to `problems`. The plan may be run only if none of them is an error.
    pub fn new(pipeline: &Pipeline, registry: &Registry, problems: &mut Problems) -> Self {
        build::build(pipeline, registry, problems)
    }

    /// Whether a sink writes this path.
    pub fn writes(&self, path: &str) -> bool {
        let writes =
            |stage: &Stage| matches!(&stage.kind, Kind::Sink { plan, .. } if plan.paths().contains(&path.into()));
        self.stages.iter().any(|stage| writes(stage))
    }
}
