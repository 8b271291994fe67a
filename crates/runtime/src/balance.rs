//! Choosing among destinations that can stand in for each other.

use std::time::{Duration, Instant};

use millrace_model::options::Span;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Balance {
    /// The first that works, in the order given.
    #[default]
    Failover,
    /// Each in turn.
    RoundRobin,
    /// Any, by chance.
    Random,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BalanceOptions {
    /// Which of several destinations gets a batch. Default: `failover`.
    pub balance: Balance,
    /// One that fails is passed over for 2 seconds, then 4, and so on up to this, while another works.
    /// Default: `30s`.
    pub max_backoff: Option<Span>,
}

/// A destination's failures in a row, and the end of its rest.
type Standing = (u32, Option<Instant>);

/// It belongs to a plan, so that it remembers who failed when the task is opened again.
pub struct Balancer {
    options: BalanceOptions,
    /// Whose turn it is, and how each has fared.
    state: Mutex<(usize, Vec<Standing>)>,
}

impl Balancer {
    pub fn new(options: BalanceOptions, destinations: usize) -> Self {
        Self { options, state: Mutex::new((0, vec![(0, None); destinations])) }
    }

    /// The order in which to try them for the next batch. Those that rest come last.
    pub fn order(&self) -> Vec<usize> {
        let (turn, destinations) = &mut *self.state.lock();
        let now = Instant::now();
        let (mut resting, mut order): (Vec<usize>, Vec<usize>) =
            (0..destinations.len()).partition(|at| destinations[*at].1.is_some_and(|until| now < until));
        match self.options.balance {
            Balance::Failover => {}
            Balance::RoundRobin => {
                let passed = order.partition_point(|at| at < turn);
                order.rotate_left(passed);
                *turn = order.first().map_or(0, |first| first + 1);
            }
            Balance::Random => fastrand::shuffle(&mut order),
        }
        order.append(&mut resting);
        order
    }

    pub fn is_resting(&self, at: usize) -> bool {
        self.state.lock().1[at].1.is_some_and(|until| Instant::now() < until)
    }

    pub fn failed(&self, at: usize) {
        let (failures, until) = &mut self.state.lock().1[at];
        *failures = failures.saturating_add(1);
        let longest = self.options.max_backoff.unwrap_or(Span::seconds(30)).0;
        *until = Some(Instant::now() + Duration::from_secs(1 << (*failures).min(20)).min(longest));
    }

    pub fn succeeded(&self, at: usize) {
        self.state.lock().1[at] = (0, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_that_failed_comes_last_and_the_others_share_its_turns() {
        let balancer = Balancer::new(BalanceOptions { balance: Balance::RoundRobin, max_backoff: None }, 3);
        let firsts = || (0..4).map(|_| balancer.order()[0]).collect::<Vec<_>>();
        assert_eq!(firsts(), [0, 1, 2, 0]);
        balancer.failed(1);
        assert_eq!((firsts(), balancer.order()[2]), (vec![2, 0, 2, 0], 1));
        balancer.succeeded(1);
        assert_eq!(firsts(), [0, 1, 2, 0]);
    }
}
