//! The windows and states of all rules. It does no I/O, and is handed the time.

mod key;
#[cfg(test)]
mod tests;
mod window;
mod words;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use millrace_model::{Millis, Namespace};
use millrace_runtime::stage::{Failure, State as Stored};
use serde::{Deserialize, Serialize};

use self::key::{Key, News, Now, Terms};
use crate::rule::Trigger;
use crate::scan::{BETWEEN, ENTRY, Hit, Part};
use crate::{Desk, Record, Rule, Time};

/// Of all rules together.
const KEYS_MAX: usize = 100_000;
const HEARTS_MAX: usize = 10_000;
/// A backlog is taken to go on for so long after a batch of it, and until its line has caught up since.
const RACE_PAUSE: Millis = 500;
const HIGHS_MAX: usize = 100_000;
const OTHER: &str = "(other)";
const RULE: &str = "rule1/";
const KEY: &str = "key1/";

/// A key of the stored state, and its value or `None` to delete it.
type Change = (Vec<u8>, Option<Vec<u8>>);

/// What is stored of a rule, to tell how it has been changed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Identity {
    subject: u64,
    limits: u64,
    born: Millis,
}

pub struct Watched {
    pub rule: Arc<Rule>,
    /// Up to when its inputs are complete, and when anything last came from them.
    pub beat: Millis,
    pub fed_at: Millis,
    /// When it last got a batch whose matches span far more time than they took to come.
    pub raced_at: Millis,
    /// Matches that were too late to count, and those that found no room for their key, since these were last taken.
    pub late: u64,
    pub overflow: u64,
    born: Millis,
    keys: HashMap<Arc<str>, Key>,
}

#[derive(Default)]
pub struct Watch {
    pub rules: Vec<Watched>,
    /// What has been raised, for the owner to take.
    pub records: Vec<Record>,
    /// Replaying a log, its inputs are complete up to any time that it is handed.
    is_replay: bool,
    /// For the silences.
    pub desk: Option<Desk>,
    /// The keys that are its own.
    part: Part,
    by_name: HashMap<String, usize>,
    started: Millis,
    highs: BTreeMap<u64, Millis>,
    /// When each host's heartbeat last came.
    hearts: HashMap<String, Millis>,
    due: BTreeSet<(Millis, usize, Arc<str>)>,
    gathering: BTreeSet<(usize, Arc<str>)>,
    changed: BTreeSet<(usize, Arc<str>)>,
    /// Changes to the stored state that are no key's.
    edits: Vec<Change>,
    keys: usize,
}

fn state_key(rule: &str, key: &str) -> Vec<u8> {
    format!("{KEY}{rule}/{key}").into_bytes()
}

impl Watch {
    fn new(rules: &[Arc<Rule>], started: Millis, clock: Millis) -> Self {
        let watched = |rule: &Arc<Rule>| Watched {
            rule: rule.clone(),
            beat: 0,
            fed_at: clock,
            raced_at: 0,
            late: 0,
            overflow: 0,
            born: clock,
            keys: HashMap::new(),
        };
        let former = rules.iter().zip(0..).filter_map(|(rule, at)| Some((rule.renamed_from.clone()?, at)));
        let by_name = former.chain(rules.iter().zip(0..).map(|(rule, at)| (rule.name.clone(), at))).collect();
        Self { rules: rules.iter().map(watched).collect(), by_name, started, ..Self::default() }
    }

    /// For a log that begins at this time, and is its own clock.
    pub fn replaying(rules: &[Arc<Rule>], clock: Millis) -> Self {
        let mut watch = Self { is_replay: true, ..Self::new(rules, clock, clock) };
        watch.expect_lines(clock);
        watch
    }

    pub fn restore(
        rules: &[Arc<Rule>],
        part: Part,
        stored: &Stored,
        started: Millis,
        clock: Millis,
    ) -> Result<Self, Failure> {
        let (mut watch, mut before) =
            (Self { part, ..Self::new(rules, started, clock) }, HashMap::<&str, Identity>::new());
        let under = |prefix: &'static str| {
            stored
                .iter()
                .filter_map(move |(key, value)| Some((key, str::from_utf8(key).ok()?.strip_prefix(prefix)?, value)))
        };
        for (whole, name, value) in under(RULE) {
            before.insert(name, postcard::from_bytes(value)?);
            watch.edits.push((whole.clone(), None));
        }
        for Watched { rule, born, .. } in &mut watch.rules {
            let old = before.get(&*rule.name).or_else(|| before.get(rule.renamed_from.as_deref()?));
            *born = old.filter(|old| old.subject == rule.subject).map_or(clock, |old| old.born);
            let identity = Identity { subject: rule.subject, limits: rule.limits, born: *born };
            watch.edits.push((format!("{RULE}{}", rule.name).into_bytes(), Some(postcard::to_stdvec(&identity)?)));
        }
        for (whole, rest, value) in under(KEY) {
            let ((name, id), mut key): (_, Key) =
                (rest.split_once('/').unwrap_or_default(), postcard::from_bytes(value)?);
            let (found, is_critical) = (watch.by_name.get(name).copied(), id.contains(ENTRY));
            let kept = found.zip(before.get(name)).filter(|(at, old)| {
                let rule = &watch.rules[*at].rule;
                rule.subject == old.subject && (rule.limits == old.limits || is_critical || !key.has_fired())
            });
            // Each partition inherits all the keys of a single node.
            if kept.is_some_and(|(at, _)| !watch.owns(at, id) && !id.starts_with(OTHER)) {
                watch.edits.push((whole.clone(), None));
                continue;
            }
            let is_renamed = found.is_some_and(|at| watch.rules[at].rule.name != name);
            if kept.is_none() || is_renamed {
                watch.edits.push((whole.clone(), None));
                let why = if found.is_some() { "the rule was changed" } else { "the rule was removed" };
                let is_open = (std::mem::take(&mut key.is_told) | std::mem::take(&mut key.is_listed)) && !is_critical;
                watch.records.extend(is_open.then(|| words::closing(name, id, why, Time(clock))));
            }
            if let Some((at, _)) = kept {
                watch.insert(at, id, key, clock);
                watch.changed.extend(is_renamed.then(|| (at, id.into())));
            }
        }
        watch.expect_lines(clock);
        Ok(watch)
    }

    /// A silence rule without groups waits for its first line too.
    fn expect_lines(&mut self, clock: Millis) {
        for at in 0..self.rules.len() {
            let Watched { rule, keys, .. } = &self.rules[at];
            let is_missing = rule.group_by.is_empty() && !keys.contains_key("") && self.owns(at, "");
            if matches!(rule.trigger, Trigger::Silence(_)) && is_missing {
                self.insert(at, "", Key::new(clock), clock);
            }
        }
    }

    fn insert(&mut self, at: usize, id: &str, mut key: Key, due: Millis) -> Arc<str> {
        let id = Arc::<str>::from(id);
        key.scheduled = Some(due);
        self.due.insert((due, at, id.clone()));
        self.rules[at].keys.insert(id.clone(), key);
        self.keys += 1;
        id
    }

    /// The position of a rule, unless it has been removed or now counts something else.
    pub fn find(&self, name: &str, subject: u64) -> Option<usize> {
        self.by_name.get(name).copied().filter(|at| self.rules[*at].rule.subject == subject)
    }

    pub fn owns(&self, at: usize, id: &str) -> bool {
        self.part.owns(&self.rules[at].rule, id)
    }

    pub fn take(&mut self, at: usize, id: &str, hit: &Hit, input: u64, clock: Millis) {
        let watched = &mut self.rules[at];
        let by_pattern = matches!(watched.rule.trigger, Trigger::NewPattern(_)) && !id.contains(ENTRY);
        let alike = || watched.keys.keys().filter(|known| millrace_suggest::are_alike(known, id)).min();
        let id = match watched.keys.get_key_value(id).map(|(id, _)| id).or_else(|| by_pattern.then(alike)?) {
            Some(id) => id.clone(),
            None if watched.keys.len() < watched.rule.max_keys && self.keys < KEYS_MAX => {
                self.insert(at, id, Key::new(clock), Millis::MAX)
            }
            None => {
                watched.overflow += u64::from(hit.count);
                let other =
                    id.split_once(ENTRY).map_or(OTHER.to_owned(), |(_, entry)| format!("{OTHER}{ENTRY}{entry}"));
                let known = watched.keys.get_key_value(&*other).map(|(id, _)| id.clone());
                known.unwrap_or_else(|| self.insert(at, &other, Key::new(clock), Millis::MAX))
            }
        };
        if !self.is_replay {
            self.progress(input, hit.high);
        }
        self.step(at, id, Some((hit, input)), clock);
    }

    /// Does what is due for a key, gives it some lines if there are any, and plans when to look at it again.
    fn step(&mut self, at: usize, id: Arc<str>, lines: Option<(&Hit, u64)>, clock: Millis) {
        let Watched { rule, beat, fed_at, raced_at, late, born, keys, .. } = &mut self.rules[at];
        let Some(key) = keys.get_mut(&id) else { return };
        let beat = if self.is_replay { clock } else { clock.min(*beat) };
        let now = Now {
            clock,
            beat,
            fed_at: *fed_at,
            is_live: !self.is_replay,
            is_racing: !self.is_replay
                && ((0..RACE_PAUSE).contains(&(clock - *raced_at)) || (beat..=clock).contains(raced_at)),
            started: self.started,
            born: *born,
            highs: &self.highs,
        };
        let (terms, mut news, before) = (Terms::new(rule, id.contains(ENTRY)), Vec::<News>::new(), key.phase());
        let is_silenced = || {
            let key = id.split(ENTRY).next().unwrap_or_default().replace(BETWEEN, ", ");
            self.desk.as_ref().is_some_and(|desk| desk.is_silenced(&rule.name, &key, clock))
        };
        if let Some((hit, input)) = lines {
            // The outbox sends what still fires when a silence ends, but not a line of the black list.
            if key.is_unheard && !is_silenced() {
                key.speak_up();
            }
            key.catch_up(terms, &now, &mut news);
            *late +=
                if key.take(terms, hit, input, &now, &mut news) || !hit.is_match { 0 } else { u64::from(hit.count) };
        }
        let wait = key.advance(terms, &now, &mut news);
        if !news.is_empty() && id.contains(ENTRY) {
            key.is_unheard = is_silenced();
        }
        if !self.is_replay && (lines.is_some() || !news.is_empty() || wait.is_none() || key.phase() != before) {
            self.changed.insert((at, id.clone()));
        }
        match (before.1, key.phase().1) {
            (_, true) => self.gathering.insert((at, id.clone())),
            (was, false) => was && self.gathering.remove(&(at, id.clone())),
        };
        let due = wait.map(|wait| clock + wait.max(1));
        if due.is_none() || key.scheduled.is_none() || due < key.scheduled {
            std::mem::replace(&mut key.scheduled, due).map(|old| self.due.remove(&(old, at, id.clone())));
            self.due.extend(due.map(|due| (due, at, id.clone())));
        }
        if due.is_none() {
            keys.remove(&id);
            self.keys -= 1;
        }
        for mut news in news {
            if let Trigger::Silence(silence) = rule.trigger
                && let Some(heard) = self.hearts.get(&Namespace::part(&id))
            {
                news.is_dead = news.is_dead.or(Some(clock - heard > silence));
            }
            let record = words::record(rule, &id, news);
            self.records.push(Record { raised_at: Time(clock), ..record });
        }
    }

    /// A heartbeat has come from a host.
    pub fn hear(&mut self, host: &str, clock: Millis) {
        if self.hearts.len() < HEARTS_MAX || self.hearts.contains_key(host) {
            self.hearts.insert(host.to_owned(), clock);
        }
    }

    /// An input's time has come this far.
    pub fn progress(&mut self, input: u64, high: Millis) {
        if self.highs.len() >= HIGHS_MAX && !self.highs.contains_key(&input) {
            self.highs.clear();
        }
        self.highs.insert(input, high);
    }

    /// Looks at every key, since an input's time has run ahead of the clock that they are planned by.
    pub fn review(&mut self, clock: Millis) {
        let all: Vec<_> = self.due.iter().map(|(_, at, id)| (*at, id.clone())).collect();
        all.into_iter().for_each(|(at, id)| self.step(at, id, None, clock));
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.due.first().map(|(due, ..)| *due)
    }

    /// Does all that is due by this time.
    pub fn advance(&mut self, clock: Millis) {
        while self.next_due().is_some_and(|due| due <= clock)
            && let Some((due, at, id)) = self.due.pop_first()
        {
            self.rules[at].keys.get_mut(&id).into_iter().for_each(|key| key.scheduled = None);
            self.step(at, id, None, if self.is_replay { due } else { clock });
        }
    }

    /// Whether news from a backlog is waiting for the end of it.
    pub fn is_gathering(&self) -> bool {
        !self.gathering.is_empty()
    }

    /// What has changed in the stored state since the last call.
    pub fn changes(&mut self) -> Result<Vec<Change>, Failure> {
        let mut changes = std::mem::take(&mut self.edits);
        for (at, id) in std::mem::take(&mut self.changed) {
            let Watched { rule, keys, .. } = &self.rules[at];
            changes.push((state_key(&rule.name, &id), keys.get(&id).map(postcard::to_stdvec).transpose()?));
        }
        Ok(changes)
    }
}
