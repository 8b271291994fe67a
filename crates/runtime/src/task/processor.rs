use millrace_topics::{Cursor, Restored, Role, Txn};

use super::{Body, LEASES_MAX, Step, TICK, World};
use crate::stage::{Context, Failure, Processor, ProcessorPlan};

pub struct ProcessorTask {
    world: World,
    processor: Box<dyn Processor>,
    cursor: Box<dyn Cursor>,
    outputs: Vec<String>,
}

impl ProcessorTask {
    pub fn open(
        world: &World,
        plan: &dyn ProcessorPlan,
        input: &str,
        outputs: &[String],
        context: Context,
        restored: Restored,
    ) -> Result<Self, Failure> {
        let cursor = world.store.cursor(restored.claim, &context.stage, input, context.partition)?;
        Ok(Self {
            world: world.clone(),
            processor: plan.open(context, restored.state)?,
            cursor,
            outputs: outputs.to_vec(),
        })
    }
}

impl Body for ProcessorTask {
    fn fill(&mut self) -> Result<(Txn, Step), Failure> {
        let mut txn = Txn::new(Role::Reader);
        self.processor.tick(self.world.clock.now(), &mut txn)?;
        // Input and output are both in memory until the commit, and several tables can write more than was read.
        let budget = self.world.store.budget(&self.outputs) / (self.outputs.len() + 1).min(8);
        let (mut deliveries, mut bytes) = (Vec::new(), 0);
        while bytes < budget
            && deliveries.len() < LEASES_MAX
            && let Some((delivery, lease)) = self.cursor.next(&mut txn)?
        {
            bytes += delivery.bytes;
            deliveries.push(delivery);
            txn.consume(lease);
        }
        if deliveries.is_empty() {
            return Ok((txn, Step::Idle(TICK)));
        }
        self.processor.process(&deliveries, &mut txn)?;
        Ok((txn, Step::Busy))
    }
}
