//! Dividing the keys of all rules among the partitions of `_matches`.

use millrace_model::digest;

use super::{Found, Hit};
use crate::Rule;
use crate::rule::Trigger;

/// One of so many partitions.
#[derive(Debug, Clone, Copy)]
pub struct Part {
    pub number: u32,
    pub of: u32,
}

impl Default for Part {
    fn default() -> Self {
        Self { number: 0, of: 1 }
    }
}

/// Stored state lies where this says, so it never changes. Patterns are compared with each other, and stay together.
fn home(rule: &Rule, key: &str, partitions: u32) -> u32 {
    let key = if matches!(rule.trigger, Trigger::NewPattern(_)) { "" } else { key };
    (digest(format!("{} {key}", rule.subject)) % u64::from(partitions)) as u32
}

impl Part {
    pub fn owns(self, rule: &Rule, key: &str) -> bool {
        self.of == 1 || home(rule, key, self.of) == self.number
    }
}

impl Found {
    /// What each partition gets. `rule` finds one by its name.
    pub fn divide<'a>(self, partitions: u32, rule: impl Fn(&str) -> Option<&'a Rule>) -> Vec<Self> {
        if partitions == 1 {
            return vec![self];
        }
        let (mut parts, mut places) = (vec![Self::default(); partitions as usize], Vec::new());
        for group in self.groups {
            let at = rule(&group.rule).map_or(0, |rule| home(rule, &group.key, partitions)) as usize;
            places.push((at, parts[at].groups.len() as u32));
            parts[at].groups.push(group);
        }
        for hit in self.hits {
            let (at, group) = places[hit.group as usize];
            parts[at].hits.push(Hit { group, ..hit });
        }
        parts
    }
}
