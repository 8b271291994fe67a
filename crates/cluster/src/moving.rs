//! What a data folder brings along that has run by itself: its stages' state, and how far each had read.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_model::Counts;
use millrace_runtime::cluster::Seat;
use millrace_runtime::stage::Failure;
use millrace_topics::{Report, State, Store, TaskId, Waker};
use serde::{Deserialize, Serialize};

use crate::node::{Node, Wanted};
use crate::task::Task;

fn give(node: &Arc<Node>, seat: &Seat, state: State, counts: Counts) -> Result<(), Failure> {
    let (task, known) = Task::take(node, seat, Waker::default())?;
    if task.progress.lock().account.folders.contains(&node.id) {
        return Ok(());
    } else if known.is_some() && !state.is_empty() {
        tracing::warn!(
            stage = seat.stage,
            seat.partition,
            "it has run in the cluster already, and keeps its state from there"
        );
    }
    task.progress.lock().account.folders.push(node.id);
    task.inherit(&if known.is_none() { state } else { State::new() }, counts, None)
}

/// Gives each seat in which nothing has run the state that its stage has in the folder. The first gets its ledger too.
pub fn hand_over_state(node: &Arc<Node>, wanted: &Wanted) -> Result<(), Failure> {
    let report = node.folder.report()?;
    for (stage, ledger) in wanted.stages.iter().filter_map(|stage| Some((stage, report.stage(&stage.name)?))) {
        let mut counts = ledger.counts.clone();
        for seat in node.seats_of(stage) {
            let restore = |partition| {
                let restored = node.folder.claim(&TaskId { stage: stage.name.clone(), partition }, Waker::default())?;
                node.folder.release(restored.claim);
                Ok::<_, Failure>(restored.state)
            };
            // A partition that the folder did not have begins like the first.
            let state =
                Some(restore(seat.partition)?).filter(|state| !state.is_empty()).map_or_else(|| restore(0), Ok)?;
            let (state, counts) = (if stage.is_sink { BTreeMap::new() } else { state }, std::mem::take(&mut counts));
            if !state.is_empty() || counts != Counts::default() {
                give(node, &seat, state, counts)?;
            }
        }
    }
    Ok(())
}

/// Where each stage stood in each of the folder's partitions, which is named by its incarnation and its number.
#[derive(Default, Serialize, Deserialize)]
pub struct Stood(Vec<((u64, u32), String, u64)>);

impl Stood {
    /// Adds the positions that shared stages have in the folder, and returns those stages.
    pub fn add(&mut self, report: &Report, wanted: &Wanted) -> Vec<String> {
        // What a former `consumer_group` had not read is still needed, by a stage of another name.
        let is_needed = |group: &str| wanted.stage(group).is_some() || group.starts_with("group:");
        for group in report.groups.iter().filter(|group| is_needed(&group.group)) {
            let Some(place) = report.topic(&group.topic).map(|topic| (topic.incarnation, group.partition)) else {
                continue;
            };
            self.0.retain(|(own, stage, _)| (*own, stage) != (place, &group.group));
            self.0.push((place, group.group.clone(), group.offset));
        }
        report.stages.iter().map(|ledger| ledger.stage.clone()).filter(|stage| wanted.stage(stage).is_some()).collect()
    }

    /// The stages that have had what lies at an offset, or `None` if all have; and the next offset at which that changes.
    pub fn had(&self, place: (u64, u32), offset: u64) -> (Option<Vec<String>>, u64) {
        let all = || self.0.iter().filter(|(own, ..)| *own == place);
        let ahead = || all().filter(|(.., position)| *position > offset);
        let had: Vec<String> = ahead().map(|(_, stage, _)| stage.clone()).collect();
        let is_wanted = had.is_empty() || had.len() < all().count();
        (is_wanted.then_some(had), ahead().map(|(.., position)| *position).min().unwrap_or(u64::MAX))
    }
}
