//! Finding a sequence among the rows of one key.

pub const STEPS_MAX: usize = 32;

/// `events` are in order: each a time, and a bit for each step that it fits. `steps` says of each whether it must be
/// absent. Every event that fits the first step begins an attempt, which takes the next that fits each further one.
/// Gives the events of each match, and the time at which that is certain.
pub fn matches(events: &[(i64, i64)], steps: &[bool], within: i64) -> impl Iterator<Item = (Vec<usize>, i64)> {
    let fitting = |step: usize| Vec::from_iter((0..events.len()).filter(|at| events[*at].1 >> step & 1 == 1));
    let fitting = Vec::from_iter((0..steps.len()).map(fitting));
    (0..fitting[0].len()).filter_map(move |first| {
        let mut found = vec![fitting[0][first]];
        let deadline = events[found[0]].0.saturating_add(within);
        // The first event since the last one that must not have come.
        let mut spoiler: Option<usize> = None;
        for (is_absent, all) in steps.iter().zip(&fitting).skip(1) {
            let next =
                all.get(all.partition_point(|at| Some(at) <= found.last())).filter(|at| events[**at].0 <= deadline);
            match is_absent {
                true => spoiler = spoiler.into_iter().chain(next.copied()).min(),
                false => found.push(*next.filter(|at| spoiler.take().is_none_or(|spoiler| spoiler >= **at))?),
            }
        }
        let time = if steps.last() == Some(&true) { deadline } else { events[*found.last()?].0 };
        spoiler.is_none().then_some((found, time))
    })
}
