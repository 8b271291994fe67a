//! The `drop` and `filter` interceptors.

use millrace_model::EventBatch;
use millrace_model::options::Invalid;
use millrace_rules::{Conditions, LineTest, Scratch};
use millrace_runtime::stage::{Failure, Interceptor};
use millrace_runtime::{Effects, InterceptorType};

pub struct Drop;

impl InterceptorType for Drop {
    const NAME: &str = "drop";
    const ABOUT: &str = "Discards the events that meet a condition, and counts them as filtered.";
    type Options = Conditions;

    fn plan(conditions: Conditions) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(Select { test: LineTest::new(&conditions)?, keeps: false }))
    }
}

pub struct Filter;

impl InterceptorType for Filter {
    const NAME: &str = "filter";
    const ABOUT: &str = "Keeps only the events that meet a condition, and counts the others as filtered.";
    type Options = Conditions;

    fn plan(conditions: Conditions) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(Select { test: LineTest::new(&conditions)?, keeps: true }))
    }
}

struct Select {
    test: LineTest,
    keeps: bool,
}

impl Interceptor for Select {
    fn apply(&self, events: EventBatch, effects: &mut Effects<'_>) -> Result<EventBatch, Failure> {
        let mut scratch = Scratch::default();
        Ok(events.retain(|event| {
            let holds = self.test.holds(event, &mut scratch);
            effects.ledger.note("kept because an interceptor's regex hit its step limit", u64::from(holds.is_none()));
            holds.is_none_or(|holds| holds == self.keeps)
        }))
    }
}
