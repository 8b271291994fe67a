//! Matching all the rules of a topic against a batch.

mod found;
mod grams;
mod keywords;
mod part;
mod sieve;
mod tide;

use std::borrow::Cow;
use std::sync::Arc;

use millrace_codecs::{Encoder, Item, Room, lossy};
use millrace_model::{Batch, ColumnView, Millis, Origin, Value};
use millrace_rules::Matcher;

use self::found::Gatherer;
pub use self::found::{BETWEEN, ENTRY, Found, Group, Hit};
use self::keywords::{Keywords, TermId};
pub use self::part::Part;
use self::tide::bounded;
pub use self::tide::{JUMP, SKEW, Tide, Tides};
use crate::rule::{Role, Trigger};
use crate::{Rule, shorten};

const SAMPLE_BYTES_MAX: usize = 2048;
const VALUE_BYTES_MAX: usize = 200;
const KEYWORD_BYTES_MAX: usize = 8 << 20;

/// Some rules, with their keywords compiled together.
pub struct RuleSet {
    pub rules: Vec<Arc<Rule>>,
    keywords: Keywords,
    /// The rules that must see a line even if it has none of their keywords.
    eager: Vec<u32>,
    /// The columns that any rule names.
    columns: Vec<String>,
}

impl RuleSet {
    pub fn new(rules: Vec<Arc<Rule>>) -> Result<Self, String> {
        if rules.iter().flat_map(|rule| &rule.terms).map(|term| term.text.len()).sum::<usize>() > KEYWORD_BYTES_MAX {
            return Err("the keywords of one topic's alerts come to more than 8 MiB".to_owned());
        }
        let keywords = Keywords::new(&rules).map_err(|error| error.to_string())?;
        let is_eager = |rule: &Rule| {
            rule.counts_all
                || matches!(rule.trigger, Trigger::Ratio(_))
                || rule.terms.iter().any(|term| term.regex.is_some() && term.role != Role::Ignore)
        };
        let eager = rules.iter().zip(0..).filter(|(rule, _)| is_eager(rule)).map(|(_, at)| at).collect();
        let mut columns: Vec<String> = rules.iter().flat_map(|rule| rule.columns.clone()).collect();
        columns.sort();
        columns.dedup();
        Ok(Self { rules, keywords, eager, columns })
    }
}

/// A line, or a column of a row.
struct Text<'a> {
    /// `None` for what the rules search that name no column.
    column: Option<&'a str>,
    bytes: Cow<'a, [u8]>,
}

impl Text<'_> {
    fn is_for(&self, rule: &Rule) -> bool {
        self.column.map_or(rule.columns.is_empty(), |name| rule.columns.iter().any(|own| own == name))
    }
}

/// An event or a row, as the rules see it.
struct Line<'a> {
    item: Item<'a>,
    texts: &'a [Text<'a>],
    topic: &'a str,
    high: Millis,
}

impl<'a> Line<'a> {
    fn field(&self, name: &str) -> Cow<'a, str> {
        let otherwise = || match (name, self.item) {
            ("topic", _) => self.topic,
            ("_host", Item::Row(rows, row)) => rows.host(row),
            _ => "",
        };
        self.item.field(name).unwrap_or_else(|| otherwise().into())
    }

    fn sample(&self) -> String {
        let mut json = Vec::new();
        let bytes = match self.item {
            Item::Event(event) => event.body,
            Item::Row(rows, row) => {
                Encoder::default().encode(&Batch::Rows(rows.slice(row, 1)), Origin::default(), Room::ALL, &mut json);
                json.trim_ascii_end()
            }
        };
        shorten(&lossy(&bytes[..bytes.len().min(SAMPLE_BYTES_MAX + 4)]), SAMPLE_BYTES_MAX)
    }
}

/// What a scan has found.
#[derive(Default)]
pub struct Scanned {
    pub found: Found,
    /// How many lines any rule matched.
    pub matched: u64,
    /// How many times a regex hit its step limit.
    pub gave_up: u64,
}

/// Working memory for one input.
pub struct Scanner {
    pub set: Arc<RuleSet>,
    topic: String,
    /// Which rules are to see the next batch.
    pub enabled: Vec<bool>,
    matcher: Matcher,
    gatherer: Gatherer,
    /// The terms in the present line.
    terms: Vec<TermId>,
    key: String,
    gave_up: u64,
}

impl Scanner {
    pub fn new(set: Arc<RuleSet>, topic: &str) -> Self {
        let (enabled, (matcher, gatherer, terms, key)) = (vec![true; set.rules.len()], Default::default());
        Self { set, topic: topic.to_owned(), enabled, matcher, gatherer, terms, key, gave_up: 0 }
    }

    pub fn scan(&mut self, batch: &Batch, tide: &mut Tide, now: Millis) -> Scanned {
        let (set, topic, mut matched) = (self.set.clone(), self.topic.clone(), 0);
        match batch {
            Batch::Events(events) => {
                let (records, mut rest) = (&events.records()[..], events.iter().peekable());
                let sees_all = !set.eager.is_empty() || set.keywords.needs_every_line();
                let sifting = set.keywords.sieve.as_ref().filter(|_| !sees_all).map(|sieve| sieve.sift(records));
                let sift = |from| sifting.as_ref().and_then(|sifting| sifting.next(from)).unwrap_or(usize::MAX);
                let mut next = sift(0);
                while let Some(event) = rest.next() {
                    let high = tide.rise(bounded(event.time), || rest.peek().map(|next| bounded(next.time)), now);
                    let end = event.body.as_ptr_range().end.addr().wrapping_sub(records.as_ptr().addr());
                    if sees_all || (next < end && !event.body.is_empty()) {
                        let texts = &[Text { column: None, bytes: event.body.into() }];
                        matched +=
                            u64::from(self.judge(&set, &Line { item: Item::Event(event), texts, topic: &topic, high }));
                        next = sift(end);
                    }
                }
            }
            Batch::Rows(rows) => {
                let searched = rows.columns().filter(|view| matches!(view, ColumnView::Text(_)));
                let searched: Vec<_> =
                    searched.filter(|_| set.rules.iter().any(|rule| rule.columns.is_empty())).collect();
                let (time, mut texts) =
                    (|row: usize| rows.times().get(row).map(|time| bounded(time.div_euclid(1000))), Vec::new());
                for row in 0..rows.len() {
                    let (item, high) = (Item::Row(rows, row), tide.rise(time(row).unwrap_or(0), || time(row + 1), now));
                    texts.clear();
                    texts.extend(searched.iter().filter_map(|view| match view.get(row) {
                        Value::Text(text) => Some(Text { column: None, bytes: text.as_bytes().into() }),
                        _ => None,
                    }));
                    texts.extend(set.columns.iter().filter_map(|name| {
                        let bytes = match item.field(name)? {
                            Cow::Borrowed(text) => text.as_bytes().into(),
                            Cow::Owned(text) => text.into_bytes().into(),
                        };
                        Some(Text { column: Some(name), bytes })
                    }));
                    matched += u64::from(self.judge(&set, &Line { item, texts: &texts, topic: &topic, high }));
                }
            }
            Batch::Control(_) => {}
        }
        Scanned { found: self.gatherer.finish(), matched, gave_up: std::mem::take(&mut self.gave_up) }
    }

    /// Returns whether any rule matched.
    fn judge(&mut self, set: &RuleSet, line: &Line<'_>) -> bool {
        const NO_TERM: u32 = u32::MAX;
        let mut terms = std::mem::take(&mut self.terms);
        terms.clear();
        for text in line.texts {
            set.keywords.find(&text.bytes, |term| {
                // A long line can repeat a keyword very often.
                if terms.len() == terms.capacity() {
                    terms.sort_unstable();
                    terms.dedup();
                    terms.reserve(terms.len());
                }
                terms.extend(text.is_for(&set.rules[term.0 as usize]).then_some(term));
            });
        }
        terms.extend(set.eager.iter().map(|rule| (*rule, NO_TERM)));
        terms.sort_unstable();
        terms.dedup();
        let mut is_matched = false;
        for own in terms.chunk_by(|a, b| a.0 == b.0) {
            let at = own[0].0;
            if self.enabled[at as usize] {
                let found = own.iter().map(|(_, term)| *term).filter(|term| *term != NO_TERM);
                is_matched |= self.apply((at, &set.rules[at as usize]), found, line);
            }
        }
        self.terms = terms;
        is_matched
    }

    /// The positions of a rule's regexes of this role that the line has.
    fn regexes(&mut self, rule: &Rule, role: Role, line: &Line<'_>) -> Vec<u32> {
        let mut found = Vec::new();
        for &at in rule.regexes.iter().filter(|at| rule.terms[**at as usize].role == role) {
            let Some(regex) = &rule.terms[at as usize].regex else { continue };
            let mut results = line
                .texts
                .iter()
                .filter(|text| text.is_for(rule))
                .map(|text| self.matcher.is_match(regex, &lossy(&text.bytes)));
            match results.find(|result| !matches!(result, Ok(false))) {
                Some(Ok(_)) => found.push(at),
                Some(Err(_)) => self.gave_up += 1,
                None => {}
            }
        }
        found
    }

    fn is_looked_at(&mut self, rule: &Rule, line: &Line<'_>) -> bool {
        rule.only.is_empty()
            || rule.only.iter().any(|test| {
                let values: Vec<Cow<'_, str>> = match &test.fields[..] {
                    [] => line.texts.iter().filter(|text| text.is_for(rule)).map(|text| lossy(&text.bytes)).collect(),
                    names => names.iter().map(|name| line.field(name)).collect(),
                };
                let holds = test.holds(&values, &mut self.matcher);
                self.gave_up += u64::from(holds.is_none());
                holds == Some(true)
            })
    }

    fn apply(&mut self, (at, rule): (u32, &Rule), found: impl Iterator<Item = u32> + Clone, line: &Line<'_>) -> bool {
        let of = |role: Role| found.clone().filter(move |term| rule.terms[*term as usize].role == role);
        if of(Role::Ignore).next().is_some() {
            return false;
        }
        let (keywords, criticals) = (self.regexes(rule, Role::Keyword, line), self.regexes(rule, Role::Critical, line));
        let mut keywords = of(Role::Keyword).chain(keywords).peekable();
        let critical = of(Role::Critical).chain(criticals).next();
        let (counts, is_ratio) =
            (rule.counts_all || keywords.peek().is_some(), matches!(rule.trigger, Trigger::Ratio(_)));
        if !(counts || is_ratio || critical.is_some()) || !self.regexes(rule, Role::Ignore, line).is_empty() {
            return false;
        }
        let is_looked_at = (counts || critical.is_some()) && self.is_looked_at(rule, line);
        let text = |term: u32| rule.terms[term as usize].text.as_str();
        if counts && is_looked_at {
            self.add((at, rule), line, keywords.next().map_or("", text), None, true);
            for term in keywords.filter(|_| rule.group_by.iter().any(|name| name == "keyword")) {
                self.add((at, rule), line, text(term), None, true);
            }
        } else if is_ratio {
            self.add((at, rule), line, "", None, false);
        }
        if let Some(entry) = critical.filter(|_| is_looked_at).map(text) {
            self.add((at, rule), line, entry, Some(entry), true);
        }
        is_looked_at
    }

    fn add(&mut self, rule: (u32, &Rule), line: &Line<'_>, keyword: &str, entry: Option<&str>, is_match: bool) {
        let key = &mut self.key;
        let push =
            |key: &mut String, value: &str| match value.len() > VALUE_BYTES_MAX || value.contains(char::is_control) {
                true => *key += &shorten(value, VALUE_BYTES_MAX).replace(char::is_control, " "),
                false => *key += value,
            };
        key.clear();
        for (place, name) in rule.1.group_by.iter().enumerate() {
            key.extend((place > 0).then_some(BETWEEN));
            push(key, &if name == "keyword" { keyword.into() } else { line.field(name) });
        }
        if matches!(rule.1.trigger, Trigger::NewPattern(_)) && entry.is_none() {
            let mut shape = String::new();
            for text in line.texts.iter().filter(|text| text.is_for(rule.1)) {
                shape.extend((!shape.is_empty()).then_some(' '));
                millrace_suggest::write_shape(&lossy(&text.bytes), &mut shape);
            }
            push(key, &shape);
        }
        if let Some(entry) = entry {
            key.push(ENTRY);
            push(key, entry);
        }
        let hit = Hit { group: 0, time: bounded(line.item.time()), high: line.high, count: 1, is_match, sample: None };
        self.gatherer.add(rule, key, hit, || line.sample());
    }
}
