//! The thread that keeps one task running.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use millrace_topics::{TaskId, Waker};

use crate::cluster::Seat;
use crate::plan::{Kind, Stage};
use crate::stage::{Closed, Failure, Stop};
use crate::task::is_fenced;
use crate::{Monitor, Step, Task, World};

const BACKOFF_MIN: Duration = Duration::from_millis(100);
const BACKOFF_MAX: Duration = Duration::from_secs(5);
/// A worker that has been away hears within this time that its seat is another's, and then leaves that one in peace.
const SEAT_PAUSE: Duration = Duration::from_millis(500);
/// Room can also come from outside, with nothing to wake the task.
const RETRY_WHEN_FULL: Duration = Duration::from_millis(250);

#[derive(Clone)]
struct Supervisor {
    world: World,
    stage: Arc<Stage>,
    id: TaskId,
    seat: Option<Seat>,
    waker: Waker,
    monitor: Monitor,
    stop: Arc<OnceLock<Stop>>,
}

pub(crate) struct Running {
    supervisor: Supervisor,
    thread: JoinHandle<()>,
}

impl Running {
    pub fn start(world: &World, stage: &Arc<Stage>, id: TaskId, seat: Option<Seat>) -> std::io::Result<Self> {
        let (waker, monitor, stop) = (Waker::default(), Monitor::new(&stage.name), Arc::default());
        if let Some(cluster) = world.live.cluster() {
            monitor.place(cluster.worker(), seat.as_ref().map(|seat| (seat.topic.clone(), seat.partition)));
        }
        let supervisor = Supervisor { world: world.clone(), stage: stage.clone(), id, seat, waker, monitor, stop };
        let inner = supervisor.clone();
        let thread = std::thread::Builder::new().name(stage.name.clone()).spawn(move || inner.run())?;
        Ok(Self { supervisor, thread })
    }

    pub fn stage(&self) -> &Arc<Stage> {
        &self.supervisor.stage
    }

    pub fn seat(&self) -> Option<&Seat> {
        self.supervisor.seat.as_ref()
    }

    pub fn monitor(&self) -> &Monitor {
        &self.supervisor.monitor
    }

    /// Asks tasks to stop after their current step. One that is stuck when the time is up is fenced and left behind,
    /// so that no destination can hold up a reload or a stop.
    pub fn stop_all(tasks: Vec<Self>, why: Stop, patience: Duration, mut meanwhile: impl FnMut()) {
        let deadline = Instant::now() + patience;
        for Supervisor { stop, waker, .. } in tasks.iter().map(|task| &task.supervisor) {
            stop.get_or_init(|| why);
            waker.wake();
        }
        for Self { supervisor, thread } in tasks {
            while !thread.is_finished() && Instant::now() < deadline {
                meanwhile();
                std::thread::sleep(Duration::from_millis(1));
            }
            if !thread.is_finished() {
                tracing::warn!(stage = %supervisor.stage.name, "did not stop in time; its uncommitted work will be done again");
                let store = &supervisor.world.store;
                // A seat's next task fences this one, wherever that runs.
                if supervisor.seat.is_none() {
                    store.claim(&supervisor.id, Waker::default()).map(|restored| store.release(restored.claim)).ok();
                }
            }
            supervisor.stage.stop();
        }
    }
}

impl Supervisor {
    fn stopping(&self) -> bool {
        self.stop.get().is_some()
    }

    fn is_held_up(&self, cause: &str) {
        if let Kind::Processor { plan, .. } = &self.stage.kind {
            plan.is_held_up(cause);
        }
    }

    fn pause(&self, time: Duration) {
        let end = Instant::now() + time;
        while !self.stopping() && Instant::now() < end {
            self.waker.wait(end.saturating_duration_since(Instant::now()));
        }
    }

    fn run(&self) {
        let mut backoff = BACKOFF_MIN;
        while !self.stopping() {
            let failure = match catch_unwind(AssertUnwindSafe(|| self.attempt(&mut backoff))) {
                Ok(Ok(())) => return,
                Ok(Err(failure)) if is_fenced(&failure) => {
                    self.pause(if self.seat.is_some() { SEAT_PAUSE } else { Duration::ZERO });
                    continue;
                }
                Ok(Err(failure)) if failure.is::<Closed>() => {
                    return self.monitor.close(self.world.clock.now(), failure.to_string());
                }
                Ok(Err(failure)) => failure.to_string(),
                Err(_) => "the task panicked, which is a bug in Millrace; the log has the details".to_owned(),
            };
            self.is_held_up(&failure);
            self.monitor.fail(self.world.clock.now(), failure);
            self.pause(backoff);
            backoff = (backoff * 2).min(BACKOFF_MAX);
        }
    }

    /// Builds the task from its stored state, and runs it until it fails, finishes or is stopped.
    fn attempt(&self, backoff: &mut Duration) -> Result<(), Failure> {
        let mut task = Task::open(
            &self.world,
            &self.stage,
            (&self.id, self.seat.as_ref()),
            self.waker.clone(),
            self.monitor.clone(),
        )?;
        let mut logged_wait = false;
        while self.stop.get().is_none_or(|why| task.finish(*why)) {
            let step = task.step()?;
            if let Step::Waiting(cause) = step {
                self.is_held_up(&cause);
                logged_wait = self.monitor.wait(self.world.clock.now(), cause, logged_wait);
                // A stop that came since the commit was refused may change the answer.
                self.waker.wait(if self.stopping() { Duration::from_millis(5) } else { RETRY_WHEN_FULL });
                continue;
            }
            *backoff = BACKOFF_MIN;
            self.monitor.succeed(step == Step::Finished, std::mem::take(&mut logged_wait));
            match step {
                Step::Finished => break,
                Step::Idle(pause) => self.waker.wait(pause),
                Step::Busy | Step::Waiting(_) => {}
            }
        }
        if task.is_turning_away() {
            self.monitor.succeed(false, false);
        }
        task.close()
    }
}
