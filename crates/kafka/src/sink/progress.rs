//! What a sink has written to Kafka that the data folder does not know of.
//!
//! Each Kafka transaction is numbered, and its marker lists the stretches of input that it holds. The folder commits
//! the same number just afterwards. If a crash comes between, the runtime offers those stretches again, and they are
//! passed over.

use std::ops::Range;

use millrace_model::{Batch, Origin};
use millrace_runtime::stage::Written;
use serde::{Deserialize, Serialize};

/// So that a marker stays within the 4 KiB that a broker allows.
const STRETCHES_MAX: usize = 40;
const AHEAD_MAX: usize = 1024;

/// A topic's incarnation, a partition, and for rows the offset of their record.
type Lane = (u64, u32, Option<u64>);

/// Events by their offsets, or rows by their numbers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stretch(Lane, u64, u64);

impl Stretch {
    /// These events or rows of a batch. A mark counts as one event.
    pub fn of(batch: &Batch, origin: Origin, items: Range<usize>) -> Self {
        let (record, first) =
            if let Batch::Rows(_) = batch { (Some(origin.offset), origin.row.into()) } else { (None, origin.offset) };
        Self((origin.incarnation, origin.partition, record), first + items.start as u64, first + items.end as u64)
    }

    fn holds(&self, lane: Lane, at: u64) -> bool {
        self.0 == lane && (self.1..self.2).contains(&at)
    }

    /// Grows by `next`, if that follows it.
    fn absorb(&mut self, next: &Self) -> bool {
        let follows = (self.0, self.2) == (next.0, next.1);
        self.2 = if follows { next.2 } else { self.2 };
        follows
    }
}

/// What the open transaction holds.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Pending {
    pub number: u64,
    pub stretches: Vec<Stretch>,
    /// Those among them that became dead letters instead, and why.
    pub refused: Vec<(Stretch, String)>,
}

impl Pending {
    pub fn is_full(&self) -> bool {
        self.stretches.len() >= STRETCHES_MAX
    }

    pub fn add(&mut self, batch: &Batch, origin: Origin, written: &Written) {
        let len = if let Batch::Control(_) = batch { 1 } else { written.taken };
        let stretch = Stretch::of(batch, origin, 0..len);
        if len > 0 && !self.stretches.iter_mut().any(|earlier| earlier.absorb(&stretch)) {
            self.stretches.push(stretch);
        }
        for (index, why) in &written.rejected {
            let one = Stretch::of(batch, origin, *index..index + 1);
            if !self.refused.last_mut().is_some_and(|(last, known)| known == why && last.absorb(&one)) {
                self.refused.push((one, why.clone()));
            }
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Random, so that no other sink's marker is taken for this one's.
    pub id: u64,
    /// The topic that the marker is kept with.
    pub anchor: Option<String>,
    /// The last transaction that the folder knows of.
    pub number: u64,
    ahead: Vec<Stretch>,
    refused: Vec<(Stretch, String)>,
}

impl Progress {
    pub fn marker(&self, pending: &Pending) -> String {
        serde_json::to_string(&(self.id, &pending.stretches)).unwrap_or_default()
    }

    /// Takes in a transaction that Kafka has and the folder has not. `noted` is what was saved just before one.
    pub fn catch_up(&mut self, (number, marker): (u64, String), noted: Pending) {
        let Ok((id, stretches)) = serde_json::from_str::<(u64, Vec<Stretch>)>(&marker) else { return };
        if id == self.id && number > self.number {
            self.number = number;
            self.ahead.extend(stretches);
            self.ahead.drain(..self.ahead.len().saturating_sub(AHEAD_MAX));
            self.refused.extend(noted.refused.into_iter().filter(|_| noted.number == number));
        }
    }

    /// What became of the batch's first items, if Kafka has them. Otherwise, how many of them it lacks.
    pub fn pass_over(&mut self, batch: &Batch, origin: Origin) -> Result<Written, usize> {
        let Stretch(lane, first, end) = Stretch::of(batch, origin, 0..batch.items().max(1));
        self.ahead.retain(|Stretch(own, _, end)| {
            let last = own.2.map_or((*end, 0), |record| (record, *end));
            (own.0, own.1) != (lane.0, lane.1) || last > (origin.offset, origin.row.into())
        });
        let Some(at) = self.ahead.iter().position(|stretch| stretch.holds(lane, first)) else {
            let later = self.ahead.iter().filter(|stretch| stretch.0 == lane).map(|stretch| stretch.1);
            return Err((later.fold(end, u64::min) - first) as usize);
        };
        let end = end.min(self.ahead[at].2);
        self.ahead[at].1 = end;
        self.ahead.retain(|stretch| stretch.1 < stretch.2);
        let reason = |at: u64| {
            Some(((at - first) as usize, self.refused.iter().find(|(own, _)| own.holds(lane, at))?.1.clone()))
        };
        let rejected = (first..end).filter_map(reason).collect();
        self.refused.retain(|(own, _)| self.ahead.iter().any(|stretch| stretch.0 == own.0));
        Ok(Written { taken: batch.items().min((end - first) as usize), rejected, failure: None })
    }
}

#[cfg(test)]
mod tests {
    use millrace_testkit::events;

    use super::*;

    #[test]
    fn just_what_kafka_has_is_passed_over_however_the_batches_are_cut() {
        let at = |offset| Origin { incarnation: u64::MAX, partition: 255, offset, row: 0 };
        let (mut progress, mut pending) = (Progress::default(), Pending { number: 1, ..Pending::default() });
        pending.add(&events(0..5), at(10), &Written::taken(5));
        pending.add(&events(0..5), at(15), &Written { rejected: vec![(1, "large".into())], ..Written::taken(5) });
        progress.catch_up((1, progress.marker(&pending)), pending);
        let mut offer = |offset, len| {
            progress.pass_over(&events(0..len), at(offset)).map(|written| (written.taken, written.rejected))
        };
        assert_eq!(offer(0, 30), Err(10));
        assert_eq!(offer(10, 3), Ok((3, vec![])));
        assert_eq!(offer(13, 30), Ok((7, vec![(3, "large".to_owned())])));
        assert_eq!(offer(20, 30), Err(30));
        // A group that is moved back gets them written again.
        assert_eq!(offer(10, 30), Err(30));
    }

    #[test]
    fn the_longest_marker_fits_a_brokers_default_limit() {
        let stretch = Stretch((u64::MAX, u32::MAX, Some(u64::MAX)), u64::MAX, u64::MAX);
        let pending = Pending { stretches: vec![stretch; STRETCHES_MAX], ..Pending::default() };
        assert!(Progress { id: u64::MAX, ..Progress::default() }.marker(&pending).len() <= 4096);
    }
}
