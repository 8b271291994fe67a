//! A thread that holds one Lua state, and the watch that is kept on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use parking_lot::Mutex;

use crate::sandbox::Sandbox;
use crate::{Source, Value};

/// How much longer than its timeout a call may take by the clock, since the machine may be busy.
const GRACE: Duration = Duration::from_secs(2);

type Results = Vec<Result<Value, String>>;

#[derive(Default)]
struct Progress {
    results: Mutex<Results>,
    abandoned: AtomicBool,
}

pub struct Worker {
    source: Arc<Source>,
    /// Arguments, and the first of them to call with.
    jobs: SyncSender<(Arc<Vec<Value>>, usize)>,
    done: Receiver<Result<(), String>>,
    progress: Arc<Progress>,
}

impl Worker {
    pub fn start(source: Arc<Source>) -> Result<Self, String> {
        let ((jobs, inbox), (report, done)) = (sync_channel(1), sync_channel(1));
        let worker = Self { source: source.clone(), jobs, done, progress: Arc::default() };
        let progress = worker.progress.clone();
        let work = move || {
            match Sandbox::new(&source) {
                Err(why) => drop(report.send(Err(why))),
                Ok(sandbox) => {
                    while report.send(Ok(())).is_ok()
                        && let Ok((arguments, first)) = inbox.recv()
                    {
                        for argument in
                            arguments[first..].iter().take_while(|_| !progress.abandoned.load(Ordering::SeqCst))
                        {
                            let result = sandbox.call(argument);
                            progress.results.lock().push(result);
                        }
                    }
                }
            }
            if progress.abandoned.load(Ordering::SeqCst) {
                source.stuck.fetch_sub(1, Ordering::Relaxed);
            }
        };
        let thread = std::thread::Builder::new().name("lua".to_owned()).stack_size(16 << 20).spawn(work);
        thread.map_err(|error| format!("cannot start a thread for a script: {error}"))?;
        match worker.done.recv_timeout(worker.patience()) {
            Ok(started) => started.map(|()| worker),
            Err(_) => Err(worker.abandon()),
        }
    }

    fn patience(&self) -> Duration {
        self.source.timeout.saturating_mul(4).saturating_add(GRACE)
    }

    fn abandon(self) -> String {
        self.source.stuck.fetch_add(1, Ordering::Relaxed);
        self.progress.abandoned.store(true, Ordering::SeqCst);
        format!("{} ran longer than its `timeout` inside a library function, such as a pattern", self.source.name)
    }

    /// Adds to `results` for the arguments that have none yet. If it gets stuck on one, that has an error, the
    /// others are left, and the worker is not given back.
    pub fn run(self, arguments: &Arc<Vec<Value>>, results: &mut Results) -> Option<Self> {
        self.jobs.send((arguments.clone(), results.len())).ok();
        loop {
            let (ended, before) = (self.done.recv_timeout(self.patience()), results.len());
            results.append(&mut self.progress.results.lock());
            match ended {
                Ok(_) => return Some(self),
                Err(RecvTimeoutError::Timeout) if results.len() > before => {}
                Err(_) => {
                    let why = self.abandon();
                    results.extend((results.len() < arguments.len()).then_some(Err(why)));
                    return None;
                }
            }
        }
    }
}
