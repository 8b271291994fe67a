//! Running the stages of one table or flow beside the pipeline, from no state and with nothing stored.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use millrace_model::{Batch, Counts, DEAD, Millis, Origin, Rows};

use crate::control::Admin;
use crate::plan::Kind;
use crate::stage::{Delivery, Failure, Processor, ProcessorPlan, State, Txn};
use crate::{Beats, Plan};

const FAILURES_MAX: usize = 10;

struct Part {
    stage: String,
    input: String,
    plan: Arc<dyn ProcessorPlan>,
    /// It reads what the other parts write.
    is_inner: bool,
}

pub struct Rehearsal {
    admin: Admin,
    target: String,
    /// Those that read other parts come last.
    parts: Vec<Part>,
    tasks: BTreeMap<(usize, u32), Box<dyn Processor>>,
    /// How many inputs would have gone to `_dead`, and the first reasons.
    pub dead: u64,
    pub failures: Vec<String>,
    pub notes: Counts,
}

impl Plan {
    /// `None` if no stage makes that topic from others.
    pub fn rehearse(&self, target: &str, admin: Admin) -> Option<Rehearsal> {
        let makers = |topic: &str| -> Vec<Part> {
            let each = self.stages.iter().filter_map(|stage| match &stage.kind {
                Kind::Processor { plan, input: Some(input), outputs, .. } if outputs.iter().any(|own| own == topic) => {
                    let is_inner = self.layout.topics.get(input).is_some_and(|config| config.is_keyed);
                    Some(Part { stage: stage.name.clone(), input: input.clone(), plan: plan.clone(), is_inner })
                }
                _ => None,
            });
            each.filter(|part| ["tables:", "flow:"].iter().any(|kind| part.stage.starts_with(kind))).collect()
        };
        let last = makers(target);
        let mut parts: Vec<_> = last.iter().filter(|part| part.is_inner).flat_map(|part| makers(&part.input)).collect();
        parts.extend(last);
        let (target, (tasks, dead, failures, notes)) = (target.to_owned(), Default::default());
        (!parts.is_empty()).then_some(Rehearsal { admin, target, parts, tasks, dead, failures, notes })
    }
}

impl Rehearsal {
    /// The topics that it reads, each with the stage that reads it in the pipeline.
    pub fn inputs(&self) -> Vec<(String, String)> {
        self.parts.iter().filter(|part| !part.is_inner).map(|part| (part.input.clone(), part.stage.clone())).collect()
    }

    /// Whether a row can be made of several inputs.
    pub fn has_state(&self) -> bool {
        self.parts.iter().any(|part| part.is_inner)
    }

    /// See [`ProcessorPlan::reach`].
    pub fn reach(&self) -> Option<Millis> {
        self.parts.iter().map(|part| part.plan.reach(&self.target)).sum()
    }

    /// See [`ProcessorPlan::delay`].
    pub fn delay(&self) -> Option<Millis> {
        self.parts.iter().map(|part| part.plan.delay()).sum()
    }

    pub fn push(&mut self, topic: &str, delivery: &Delivery, out: &mut Vec<Rows>) -> Result<(), Failure> {
        for at in Vec::from_iter((0..self.parts.len()).filter(|at| self.parts[*at].input == topic)) {
            let key = (at, delivery.origin.partition);
            if let Entry::Vacant(slot) = self.tasks.entry(key) {
                slot.insert(
                    self.parts[at].plan.open(self.admin.rehearsal(&self.parts[at].stage, key.1), State::new())?,
                );
            }
            self.step(key, Some(delivery), out)?;
        }
        Ok(())
    }

    /// The input has ended.
    pub fn finish(&mut self, out: &mut Vec<Rows>) -> Result<(), Failure> {
        Vec::from_iter(self.tasks.keys().copied()).into_iter().try_for_each(|key| self.step(key, None, out))
    }

    fn step(&mut self, key: (usize, u32), delivery: Option<&Delivery>, out: &mut Vec<Rows>) -> Result<(), Failure> {
        let (mut txn, now) = (Txn::default(), self.admin.now());
        let Some(task) = self.tasks.get_mut(&key) else { return Ok(()) };
        task.tick(now, &mut txn)?;
        delivery.map_or(Ok(()), |delivery| task.process(std::slice::from_ref(delivery), &mut txn))?;
        task.prepare(delivery.is_none().then_some(&Beats(Vec::new(), now)), &mut txn)?;
        task.committed();
        self.notes.add(&txn.ledger);
        for write in txn.take_writes(|_| true) {
            match write.batch.unpack()? {
                Batch::Rows(rows) if write.topic == self.target => out.push(rows),
                Batch::Events(letters) if write.topic == DEAD => {
                    let is_ours = |target: &str| target.strip_prefix("table:").is_none_or(|own| own == self.target);
                    for letter in letters.iter().filter(|letter| letter.header(crate::dead::FOR).is_none_or(is_ours)) {
                        self.dead += 1;
                        let reason = letter.header("dead.reason").filter(|_| self.failures.len() < FAILURES_MAX);
                        self.failures.extend(reason.map(str::to_owned));
                    }
                }
                batch if self.parts.iter().any(|part| part.is_inner && part.input == write.topic) => {
                    self.push(&write.topic, &Delivery { batch, origin: Origin::default(), next: 0, bytes: 0 }, out)?
                }
                _ => {}
            }
        }
        Ok(())
    }
}
