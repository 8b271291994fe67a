//! The engine against a count that is too simple to be wrong.

use std::path::Path;

use millrace_model::{Batch, EventsBuilder};
use millrace_pipeline::{Pipeline, Problems, Secrets};

use super::*;
use crate::State;
use crate::scan::{RuleSet, Scanner, Tides};
use crate::simulate::{Happening, Input, simulate};

/// 2020, and the clock some years later.
const THEN: Millis = 1_600_000_000_000;
const CLOCK: Millis = 1_800_000_000_000;

/// A time from [`THEN`], a host and a text.
type Line = (Millis, &'static str, &'static str);

fn rules(options: &str) -> Vec<Arc<Rule>> {
    let (yaml, problems) = (format!("alerts: {{ a: {{ notify: x, {options} }} }}"), &mut Problems::default());
    let pipeline = Pipeline::from_yaml(yaml.as_bytes(), Path::new("/"), Secrets::Read, problems);
    let rules = Rule::all(&pipeline, problems).into_iter().map(|(_, rule)| Arc::new(rule)).collect();
    assert_eq!(problems.first_error(), None);
    rules
}

fn batch(lines: &[Line]) -> Batch {
    let mut events = EventsBuilder::default();
    lines.iter().for_each(|(time, host, text)| {
        events.push_full(text.as_bytes(), THEN + time, None, [("host", *host)].into_iter())
    });
    Batch::Events(events.finish(Arc::default()))
}

/// The stages' work, with a map for a store.
struct Live {
    rules: Vec<Arc<Rule>>,
    watch: Watch,
    stored: Stored,
    tides: Tides,
    clock: Millis,
    late: u64,
}

impl Live {
    fn new(options: &str) -> Self {
        let (rules, (watch, stored), tides) = (rules(options), Default::default(), Tides::new(1));
        let mut live = Self { rules, watch, stored, tides, clock: CLOCK, late: 0 };
        live.restart();
        live
    }

    fn restart(&mut self) {
        (self.watch, self.tides) = (
            Watch::restore(&self.rules, Default::default(), &self.stored, self.clock, self.clock).unwrap(),
            Tides::new(1),
        );
    }

    fn feed(&mut self, lines: &[Line]) -> Vec<Record> {
        self.feed_from("", lines)
    }

    /// The records that someone is to hear of.
    fn feed_from(&mut self, file: &str, lines: &[Line]) -> Vec<Record> {
        let mut batch = batch(lines);
        if let Batch::Events(events) = &mut batch {
            events.shared_mut().set_header("file", file);
        }
        let (stream, tide) = self.tides.of(&batch, self.clock);
        let mut scanner = Scanner::new(Arc::new(RuleSet::new(self.rules.clone()).unwrap()), "t");
        let found = scanner.scan(&batch, tide, self.clock).found;
        self.watch.rules[0].beat = self.clock;
        found
            .hits
            .iter()
            .for_each(|hit| self.watch.take(0, &found.groups[hit.group as usize].key, hit, stream, self.clock));
        tide.high().into_iter().for_each(|high| self.watch.progress(stream, high));
        self.watch.review(self.clock);
        self.late += std::mem::take(&mut self.watch.rules[0].late);
        for (key, value) in self.watch.changes().unwrap() {
            self.stored.remove(&key);
            self.stored.extend(value.map(|value| (key, value)));
        }
        self.watch.records.drain(..).filter(|record| !record.notify.is_empty()).collect()
    }

    fn wait(&mut self, millis: Millis) -> Vec<Record> {
        self.clock += millis;
        self.feed(&[])
    }
}

fn replay(options: &str, lines: &[Line]) -> Vec<Record> {
    let (mut batches, mut records) = (lines.chunks(7).map(batch), Vec::new());
    let input = Input {
        parts: vec![("t".to_owned(), vec![0])],
        next: Box::new(|| Ok(batches.next().map(|batch| vec![(0, batch)]))),
    };
    let each = |happening| {
        records.extend(if let Happening::Record(record) = happening { Some(*record) } else { None });
        Ok(())
    };
    simulate(&rules(options), vec![input], CLOCK, each).unwrap();
    records
}

/// Each record as its state, its count, what was held back, and its second.
fn brief(records: &[Record]) -> Vec<String> {
    let each = |r: &Record| format!("{} {}+{} at {}", r.state.name(), r.count, r.held_back, (r.time.0 - THEN) / 1000);
    records.iter().map(each).collect()
}

fn errors(seconds: impl IntoIterator<Item = i64>) -> Vec<Line> {
    seconds.into_iter().map(|second| (second * 1000, "h", "ERROR")).collect()
}

fn random_lines(rng: &mut fastrand::Rng, disorder: Millis) -> Vec<Line> {
    let (mut time, gap) = (1_000_000, rng.i64(200..9000));
    let line = |_| {
        time += rng.i64(0..gap) / 500 * 500;
        let late = if rng.u8(..4) == 0 { rng.i64(0..=disorder) / 500 * 500 } else { 0 };
        (
            time - late,
            ["a", "b", "c"][rng.usize(..3)],
            ["ERROR", "an ERROR, a FATAL", "fine", "ERROR in healthcheck"][rng.usize(..4)],
        )
    };
    (0..200).map(line).collect()
}

fn counts(text: &str) -> bool {
    text.contains("ERROR") && !text.contains("health")
}

/// With a quiet period that never ends, each key fires once: on the first line that fills any window.
#[test]
fn a_key_fires_on_the_line_that_a_naive_count_names_whatever_is_late_and_whenever_it_restarts() {
    let (mut rng, mut fired, mut late) = (fastrand::Rng::with_seed(11), 0, 0);
    for _ in 0..400 {
        let (window, threshold, lateness) = (rng.i64(1..40) * 1000, rng.usize(2..9), rng.i64(0..30) * 1000);
        let mut live = Live::new(&format!(
            "keywords: [ERROR, FATAL], ignore: healthcheck, group_by: host, quiet: 300d, \
             window: {window}ms, threshold: {threshold}, lateness: {lateness}ms"
        ));
        let (lines, mut counted, mut told) =
            (random_lines(&mut rng, 45_000), HashMap::<_, Vec<Millis>>::new(), Vec::new());
        let (mut rest, mut too_late) = (&lines[..], 0);
        while let Some(some) = rest.split_off(..rng.usize(1..12).min(rest.len().max(1))) {
            let mut expected = Vec::new();
            for (time, host, _) in some.iter().filter(|line| counts(line.2)) {
                let times = counted.entry(*host).or_default();
                if times.iter().any(|other| other - time > lateness) {
                    too_late += 1;
                    continue;
                }
                times.push(*time);
                let count =
                    |end: Millis| times.iter().filter(|other| (end - window + 1..=end).contains(*other)).count();
                if let Some(end) =
                    times.iter().copied().filter(|end| count(*end) >= threshold).min().filter(|_| !told.contains(host))
                {
                    expected.push((host.to_string(), THEN + end, threshold as u64));
                    told.push(*host);
                }
            }
            let records = live.feed(some).into_iter().filter(|record| record.state == State::Firing);
            assert_eq!(
                records.map(|record| (record.key, record.time.0, record.count)).collect::<Vec<_>>(),
                expected,
                "{lines:?}"
            );
            if rng.u8(..3) == 0 {
                live.clock += rng.i64(0..10_000_000);
                live.restart();
            }
        }
        assert_eq!(live.late, too_late);
        (fired, late) = (fired + told.len(), late + too_late);
    }
    assert!(fired > 400 && late > 3000, "{fired} {late}");
}

/// With no quiet period, every line that leaves its window full is a record, and so is each time that one empties.
#[test]
fn every_record_of_a_log_is_one_that_a_naive_count_gives() {
    let mut rng = fastrand::Rng::with_seed(12);
    for _ in 0..300 {
        let (window, threshold, lines) = (rng.i64(1..40) * 1000, rng.usize(1..6), random_lines(&mut rng, 0));
        let options = format!(
            "keywords: ERROR, ignore: health, group_by: host, quiet: 0s, window: {window}ms, threshold: {threshold}"
        );
        let (records, last) = (replay(&options, &lines), lines[lines.len() - 1].0);
        for host in ["a", "b", "c"] {
            let (mut times, mut expected, mut is_on) = (Vec::new(), Vec::new(), false);
            let mut own = lines.iter().filter(|line| line.1 == host && counts(line.2)).peekable();
            for now in (1_000_000..=last).step_by(500) {
                let count = |times: &[Millis]| times.iter().filter(|time| **time > now - window).count();
                if is_on && count(&times) < threshold {
                    expected.push((State::Resolved, now, count(&times)));
                }
                while own.next_if(|line| line.0 == now).is_some() {
                    times.push(now);
                    expected.extend((count(&times) >= threshold).then(|| (State::Firing, now, count(&times))));
                }
                is_on = count(&times) >= threshold;
            }
            let found = records
                .iter()
                .filter(|record| record.key == host)
                .map(|r| (r.state, r.time.0 - THEN, r.count as usize));
            assert_eq!(found.collect::<Vec<_>>(), expected, "{options}");
        }
    }
}

#[test]
fn each_match_of_a_keyword_rule_is_told_or_counted_as_held_back() {
    let mut rng = fastrand::Rng::with_seed(13);
    for _ in 0..100 {
        let (mut live, lines) =
            (Live::new("keywords: ERROR, ignore: health, quiet: 20s, window: 5s"), random_lines(&mut rng, 900_000));
        let mut records = Vec::new();
        for some in lines.chunks(rng.usize(1..9)) {
            records.extend(live.feed(some).into_iter().chain(live.wait(rng.i64(0..9000))));
            if rng.u8(..5) == 0 {
                live.restart();
            }
        }
        records.extend((0..3).flat_map(|_| live.wait(30_000)));
        let told: Vec<_> = records.iter().filter(|record| record.state == State::Firing).collect();
        let first = told.iter().filter(|record| record.held_back == 0).count() as u64;
        let matches = lines.iter().filter(|line| counts(line.2)).count() as u64;
        assert_eq!(first + records.iter().map(|record| record.held_back).sum::<u64>(), matches);
        assert!(told.windows(2).all(|pair| pair[1].raised_at.0 - pair[0].raised_at.0 >= 20_000));
        assert_eq!(records.last().unwrap().state, State::Resolved);
        live.wait(3_600_000);
        assert_eq!(live.stored.len(), 1);
    }
}

#[test]
fn a_lasting_fault_is_told_again_in_each_quiet_period() {
    let lines = [errors((0..1300).step_by(10)), vec![(2_000_000, "h", "fine")]].concat();
    let expected = ["firing 3+0 at 20", "firing 6+59 at 610", "firing 6+60 at 1210", "resolved 2+8 at 1330"];
    assert_eq!(brief(&replay("keywords: ERROR, threshold: 3", &lines)), expected);
}

#[test]
fn a_flood_keeps_its_count_in_bounded_state() {
    let mut live = Live::new("keywords: ERROR, threshold: 5, window: 1m, quiet: 1m");
    for second in 0..50 {
        live.feed(&(0..1000).map(|at| (second * 1000 + at, "h", "ERROR")).collect::<Vec<_>>());
        assert!(live.stored.values().map(Vec::len).sum::<usize>() < 2000);
    }
    (live.clock, live.watch.started) = (live.clock + 60_000, live.clock + 60_000);
    assert_eq!(brief(&live.feed(&[])), ["firing 50000+49995 at 49"]);
}

#[test]
fn a_date_from_the_future_closes_no_window() {
    let future = (CLOCK - THEN) / 1000 + 5000;
    for wrong in [vec![future * 2], vec![future, future + 1], vec![400 * 86_400]] {
        for at in 0..3 {
            let seconds = [0, 1, 2].into_iter().take(at).chain(wrong.clone()).chain([0, 1, 2].into_iter().skip(at));
            let now = if wrong.len() == 2 { (CLOCK - THEN) / 1000 } else { 0 };
            let lines = errors(seconds.map(|second| if second < 3 { second + now } else { second }));
            let records = Live::new("keywords: ERROR, threshold: 3").feed(&lines);
            assert_eq!(brief(&records[..1]), [format!("firing 3+0 at {}", now + 2)], "{wrong:?} {at}");
        }
    }
}

#[test]
fn another_files_time_neither_makes_lines_late_nor_ends_an_alert() {
    let mut live = Live::new("keywords: ERROR, threshold: 3");
    live.feed_from("new", &errors([30_000]));
    let fired: Vec<_> = (0..3)
        .flat_map(|second| {
            [live.feed_from("old", &errors([second])), live.feed_from("new", &errors([30_100 + 100 * second]))]
        })
        .flatten()
        .collect();
    assert_eq!((brief(&fired), live.late), (vec!["firing 3+0 at 2".to_owned()], 0));
    assert_eq!(live.feed_from("new", &[(90_000_000, "h", "fine"); 2]), []);
}

#[test]
fn a_black_list_leaves_a_condition_counting_and_its_entries_apart_beyond_max_keys() {
    let lines = [(0, "a", "x"), (0, "b", "panic"), (0, "c", "fatal")];
    let records = replay(
        "where: { column: host, equals: [a, b, c] }, critical: [panic, fatal], group_by: host, max_keys: 1",
        &lines,
    );
    let told: Vec<_> =
        records.iter().map(|record| format!("{} {}", record.key, record.entry.as_deref().unwrap_or("-"))).collect();
    assert_eq!(told, ["a -", "(other) -", "(other) panic", "(other) fatal"]);
}

#[test]
fn a_ratio_and_a_spike_need_more_than_a_count() {
    let mixed = |seconds: std::ops::Range<i64>, one_in: i64| {
        seconds.flat_map(move |second| {
            (0..10).map(move |at| (second * 1000, "h", if (second * 10 + at) % one_in == 0 { "ERROR" } else { "fine" }))
        })
    };
    let lines: Vec<_> = mixed(0..1200, 25).chain(mixed(1200..1260, 2)).chain(mixed(1260..1500, 25)).collect();
    let ratio = replay("keywords: ERROR, ratio: 20%", &lines);
    assert_eq!(ratio.iter().map(|record| record.state).collect::<Vec<_>>(), [State::Firing, State::Resolved]);
    assert!(
        ratio[0].summary.starts_with("115 of 571") && (1218..1224).contains(&((ratio[0].time.0 - THEN) / 1000)),
        "{ratio:?}"
    );
    let spike = replay("keywords: ERROR, spike: 4, baseline: 10m", &lines);
    assert_eq!(spike.iter().map(|record| record.state).collect::<Vec<_>>(), [State::Firing, State::Resolved]);
    assert_eq!(spike[0].summary, "96 lines matched within 1m, where 24.0 is usual");
}

#[test]
fn silence_is_judged_for_each_host_and_not_for_the_time_that_millrace_was_down() {
    let lines = [(0, "a", "x"), (0, "b", "x"), (50_000, "a", "x"), (100_000, "a", "x"), (130_000, "b", "back")];
    let records = replay("silence: 1m, group_by: host", &lines);
    assert_eq!(brief(&records), ["firing 0+0 at 60", "resolved 0+0 at 130"]);
    assert!(records.iter().all(|record| record.key == "b"));

    let mut live = Live::new("silence: 1m");
    live.feed(&lines);
    live.clock += 3_600_000;
    live.restart();
    assert_eq!((live.wait(59_000).len(), live.wait(1000)[0].line.as_deref()), (0, None));
}

#[test]
fn keywords_are_found_in_any_script_and_each_has_a_key_of_its_own() {
    let keys = |options: &str, texts: &[&'static str]| {
        let lines: Vec<_> = texts.iter().map(|text| (0, "h", *text)).collect();
        replay(&format!("group_by: keyword, quiet: 0s, {options}"), &lines)
            .into_iter()
            .map(|record| record.key)
            .collect::<Vec<_>>()
    };
    let texts = ["ОШИБКА 内存溢出", "an Error", "ΟΔΟΣ STRASSE", "error error", "err", "or"];
    let keywords = "keywords: [ошибка, 内存溢出, error, οδος, straße, rro]";
    assert_eq!(keys(keywords, &texts), ["内存溢出", "rro", "error", "rro"]);
    assert_eq!(
        keys(&format!("{keywords}, ignore_case: true, ignore: [AN]"), &texts),
        ["ошибка", "内存溢出", "οδος", "straße", "error", "rro"]
    );
    assert_eq!(
        keys("regex: '^e.r$', critical: [{ regex: 'Err' }], ignore: [{ regex: '^x' }]", &texts),
        ["Err", "^e.r$"]
    );
}
