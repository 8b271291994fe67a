use std::sync::Arc;

use millrace_topics::{Restored, Role, Txn};

use super::{Body, Step, World};
use crate::intake::IntakePlan;
use crate::stage::{Context, Failure, Poll, Source, SourcePlan};
use crate::{Intake, Stamper};

pub struct SourceTask {
    world: World,
    stage: String,
    source: Box<dyn Source>,
    plan: Arc<IntakePlan>,
    stamper: Stamper,
}

impl SourceTask {
    pub fn open(
        world: &World,
        source: &dyn SourcePlan,
        plan: Arc<IntakePlan>,
        context: Context,
        restored: Restored,
    ) -> Result<Self, Failure> {
        let (stage, stamper) = (context.stage.clone(), plan.labels.stamper(0));
        Ok(Self { world: world.clone(), stage, source: source.open(context, restored.state)?, plan, stamper })
    }
}

impl Body for SourceTask {
    fn fill(&mut self) -> Result<(Txn, Step), Failure> {
        let mut txn = Txn::new(Role::Source);
        self.stamper.now = self.world.clock.now();
        let budget = self.world.store.budget(&self.plan.topics);
        let mut intake = Intake {
            plan: &self.plan,
            stage: &self.stage,
            budget,
            offered: 0,
            txn: &mut txn,
            stamper: &mut self.stamper,
        };
        let step = match self.source.poll(&mut intake)? {
            Poll::More => Step::Busy,
            Poll::Idle(pause) => Step::Idle(pause),
            Poll::Finished => Step::Finished,
        };
        txn.ledger.note("timed by the clock", std::mem::take(&mut self.stamper.by_clock));
        Ok((txn, step))
    }

    fn committed(&mut self) -> Result<(), Failure> {
        self.source.committed();
        Ok(())
    }

    fn finish(&mut self) -> bool {
        self.source.finish()
    }

    fn waiting(&mut self) {
        self.source.waiting();
    }
}
