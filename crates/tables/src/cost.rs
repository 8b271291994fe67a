//! What each step of a table costs.

use std::time::Instant;

use millrace_rules::{StepResult, Trace};

/// One line in so many has its steps timed, since reading the clock costs as much as a cheap step.
pub const SAMPLE_EVERY: usize = 64;

/// Adds up nanoseconds by step.
pub struct Stopwatch<'a> {
    last: Instant,
    nanos: &'a mut [u64],
}

impl<'a> Stopwatch<'a> {
    pub fn start(nanos: &'a mut [u64]) -> Self {
        Self { last: Instant::now(), nanos }
    }
}

impl Trace for Stopwatch<'_> {
    fn step(&mut self, step: usize, _: StepResult<'_, '_>) {
        let now = Instant::now();
        self.nanos[step] += (now - self.last).as_nanos() as u64;
        self.last = now;
    }
}

/// The processor time that this thread has used, in nanoseconds.
pub fn thread_nanos() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Shares out the time that all lines took, in the proportions that the sampled ones show.
pub fn share_out(total: u64, sampled: &[u64]) -> impl Iterator<Item = u64> {
    let sum = u128::from(sampled.iter().sum::<u64>().max(1));
    sampled.iter().map(move |nanos| (u128::from(total) * u128::from(*nanos) / sum) as u64)
}
