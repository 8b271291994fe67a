use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What became of a stage's inputs. Each input has exactly one outcome.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Inputs taken. Counted where they enter, apart from the outcomes, so that the two can be compared.
    pub taken: u64,
    pub done: u64,
    pub filtered: u64,
    pub unknown: u64,
    pub dead: u64,
    pub lost: u64,
    /// Named counts that stand apart from the balance: reasons, rows written, bytes skipped.
    pub notes: BTreeMap<String, u64>,
}

impl Counts {
    pub fn note(&mut self, name: &str, count: u64) {
        if count == 0 {
            return;
        }
        match self.notes.get_mut(name) {
            Some(total) => *total += count,
            None => drop(self.notes.insert(name.to_owned(), count)),
        }
    }

    /// Counts inputs that will never be seen, with the reason.
    pub fn lose(&mut self, count: u64, reason: &str) {
        self.taken += count;
        self.lost += count;
        self.note(&format!("lost: {reason}"), count);
    }

    pub fn add(&mut self, other: &Self) {
        self.taken += other.taken;
        self.done += other.done;
        self.filtered += other.filtered;
        self.unknown += other.unknown;
        self.dead += other.dead;
        self.lost += other.lost;
        other.notes.iter().for_each(|(name, count)| self.note(name, *count));
    }

    pub fn balances(&self) -> bool {
        self.taken == self.done + self.filtered + self.unknown + self.dead + self.lost
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
