//! The `seq` and `stress` sources, which make their own events. Both begin again with each process.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use millrace_model::EventsBuilder;
use millrace_model::options::{Invalid, Size};
use millrace_runtime::stage::{Context, Failure, Poll, Source, SourcePlan, State};
use millrace_runtime::{Intake, SourceType};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
pub struct Pace {
    /// How many events it makes before it ends. Default: no end, and under `--once` none at all.
    count: Option<u64>,
    /// How many it makes in a second. Default: as many as its topics take.
    rate: Option<std::num::NonZeroU32>,
}

#[derive(Clone)]
struct Generator {
    pace: Pace,
    /// `None` counts.
    body: Option<Arc<[u8]>>,
    stored: Arc<AtomicU64>,
}

pub struct Seq;

impl SourceType for Seq {
    const NAME: &str = "seq";
    const ABOUT: &str = "Makes events whose bodies are the numbers from 0, for trying a pipeline.";
    type Options = (Pace,);

    fn plan((pace,): Self::Options, _: &Path) -> Result<Arc<dyn SourcePlan>, Invalid> {
        Ok(Arc::new(Generator { pace, body: None, stored: Arc::default() }))
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Stress {
    /// The size of each body, up to `64MiB`. Default: `500B`.
    size: Option<Size>,
}

impl SourceType for Stress {
    const NAME: &str = "stress";
    const ABOUT: &str = "Makes events of one size, filled with the byte 0x7F, for trying a pipeline under load.";
    type Options = (Pace, Self);

    fn plan((pace, own): Self::Options, _: &Path) -> Result<Arc<dyn SourcePlan>, Invalid> {
        let size = Some(own.size.map_or(500, |size| size.0 as usize)).filter(|size| *size <= 64 << 20);
        let size = size.ok_or_else(|| Invalid::new("the largest size is `64MiB`").within("size"))?;
        Ok(Arc::new(Generator { pace, body: Some(vec![0x7f; size].into()), stored: Arc::default() }))
    }
}

impl SourcePlan for Generator {
    fn open(&self, context: Context, _: State) -> Result<Box<dyn Source>, Failure> {
        let (next, end) =
            (self.stored.load(Ordering::Relaxed), self.pace.count.unwrap_or(if context.once { 0 } else { u64::MAX }));
        Ok(Box::new(Generating { plan: self.clone(), next, end, allowance: 1.0, since: Instant::now() }))
    }
}

struct Generating {
    plan: Generator,
    next: u64,
    end: u64,
    /// How many events the rate allowed at that moment.
    allowance: f64,
    since: Instant,
}

impl Source for Generating {
    fn poll(&mut self, intake: &mut Intake<'_>) -> Result<Poll, Failure> {
        let elapsed = std::mem::replace(&mut self.since, Instant::now()).elapsed().as_secs_f64();
        let rate = self.plan.pace.rate.map(|rate| f64::from(rate.get()));
        self.allowance = rate.map_or(f64::MAX, |rate| (self.allowance + rate * elapsed).min(rate + 1.0));
        let (mut digits, shared) = (itoa::Buffer::new(), Arc::new(intake.shared().clone()));
        while intake.has_room() && self.next < self.end && self.allowance >= 1.0 {
            let mut events = EventsBuilder::default();
            let most = (self.end - self.next).min(self.allowance as u64).min(intake.events_left() as u64);
            while (events.len() as u64) < most && events.bytes() < intake.batch_bytes() {
                events.push(
                    self.plan.body.as_deref().unwrap_or_else(|| digits.format(self.next).as_bytes()),
                    intake.now(),
                );
                self.next += 1;
            }
            self.allowance -= events.len() as f64;
            intake.emit(events.finish(shared.clone()), 0)?;
        }
        Ok(match self.next >= self.end {
            true => Poll::Finished,
            false if self.allowance < 1.0 => Poll::Idle(Duration::from_millis(100)),
            false => Poll::More,
        })
    }

    fn committed(&mut self) {
        self.plan.stored.store(self.next, Ordering::Relaxed);
    }
}
