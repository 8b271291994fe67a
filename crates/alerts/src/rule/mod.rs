//! An alert, checked and compiled.

mod options;

use std::collections::BTreeMap;

use millrace_model::options::{Invalid, List, ShortOr, Span, Start, suggest};
use millrace_model::{Column, Millis};
use millrace_pipeline::{Entry, Pipeline, Problem, Problems};
use millrace_rules::{FieldTest, Regex};

pub use self::options::{AlertOptions, Share};
use self::options::{TermOptions, Terms};
use crate::{Severity, digest};

const TERM_BYTES_MAX: usize = 1024;
const GROUP_BY_MAX: usize = 8;
const SAMPLES_MAX: u32 = 20;
const DESCRIPTION_BYTES_MAX: usize = 2048;
const MINUTE: Millis = 60_000;
const SPAN_MAX: Span = Span::seconds(366 * 86_400);

/// By name.
pub type Lists = BTreeMap<String, Vec<String>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Ignore,
    Keyword,
    Critical,
}

pub struct Term {
    pub role: Role,
    pub text: String,
    /// Without one, the text is found as it is.
    pub regex: Option<Regex>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trigger {
    Count,
    Ratio(Share),
    Spike {
        factor: f64,
        baseline: Millis,
    },
    Silence(Millis),
    /// With how long it learns.
    NewPattern(Millis),
}

pub struct Rule {
    pub name: String,
    pub from: Vec<String>,
    pub(crate) renamed_from: Option<String>,
    pub(crate) start: Start,
    pub(crate) terms: Vec<Term>,
    /// The positions of those that are regexes.
    pub(crate) regexes: Vec<u32>,
    /// It counts every line that is not ignored.
    pub(crate) counts_all: bool,
    pub(crate) ignore_case: bool,
    pub(crate) columns: Vec<String>,
    pub(crate) only: Vec<FieldTest>,
    pub(crate) group_by: Vec<String>,
    pub(crate) trigger: Trigger,
    pub(crate) window: Millis,
    pub(crate) threshold: u64,
    pub(crate) lateness: Millis,
    pub(crate) quiet: Millis,
    pub(crate) severity: Severity,
    pub(crate) notify: Vec<String>,
    pub(crate) description: String,
    pub(crate) samples: usize,
    pub(crate) max_keys: usize,
    /// Changes with what is counted. Its windows then begin again.
    pub(crate) subject: u64,
    /// Changes with when it fires. What was firing or quiet then begins again.
    pub(crate) limits: u64,
    /// Changes with any option, and with the lists that it uses.
    pub(crate) fingerprint: u64,
}

fn check_text(text: &str) -> Result<(), Invalid> {
    match text.len() {
        0 => Err(Invalid::new("empty text is in every line")),
        1..=TERM_BYTES_MAX => Ok(()),
        _ => Err(Invalid::new(format!("a keyword has at most {TERM_BYTES_MAX} bytes"))),
    }
}

pub fn lists(pipeline: &Pipeline, problems: &mut Problems) -> Lists {
    let read = |entry: &Entry| {
        let texts = entry.read::<Option<List<String>>>()?.unwrap_or_default().0;
        let checked =
            texts.iter().enumerate().try_for_each(|(at, text)| check_text(text).map_err(|why| why.within(at)));
        checked.map(|()| texts).map_err(|invalid| entry.options().locate(invalid))
    };
    pipeline.lists.iter().map(|entry| (entry.name.clone(), problems.keep(read(entry)).unwrap_or_default())).collect()
}

/// Gathers a rule's terms.
struct Gatherer<'a> {
    lists: &'a Lists,
    ignore_case: bool,
    terms: Vec<Term>,
    /// The lists that are not defined.
    missing: Vec<Invalid>,
}

impl Gatherer<'_> {
    fn regex(&mut self, role: Role, pattern: &str) -> Result<(), Invalid> {
        let regex = Regex::new(&format!("{}{pattern}", if self.ignore_case { "(?i)" } else { "" }))?;
        self.terms.push(Term { role, text: pattern.to_owned(), regex: Some(regex) });
        Ok(())
    }

    fn add(&mut self, role: Role, key: &str, terms: &Terms) -> Result<(), Invalid> {
        let plain = |text: &String| Term { role, text: text.clone(), regex: None };
        for (at, term) in terms.iter().enumerate() {
            let within = |invalid: Invalid| invalid.within(at).within(key);
            match term {
                ShortOr::Short(text) => check_text(text).map(|()| self.terms.push(plain(text))).map_err(within)?,
                ShortOr::Full(TermOptions::Regex(pattern)) => self.regex(role, pattern).map_err(within)?,
                ShortOr::Full(TermOptions::List(name)) => match self.lists.get(name) {
                    Some(texts) => self.terms.extend(texts.iter().map(plain)),
                    None => {
                        millrace_pipeline::check_name(name).map_err(within)?;
                        let missing = Invalid::new(format!("list `{name}` is empty until it is defined"));
                        self.missing.push(within(missing.help("define it under `lists`, or through the API")));
                    }
                },
            }
        }
        Ok(())
    }
}

fn trigger(options: &AlertOptions, window: Millis) -> Result<Trigger, Invalid> {
    let refuse = |key: &str, why: &str| Err(Invalid::new(why).within(key));
    let counting = [
        ("window", options.window.is_some()),
        ("threshold", options.threshold.is_some()),
        ("lateness", options.lateness.is_some()),
        ("ratio", options.ratio.is_some()),
        ("spike", options.spike.is_some()),
    ];
    let counting = counting.into_iter().find_map(|(key, is_given)| is_given.then_some(key));
    let has_keywords = !options.keywords.is_empty() || !options.regex.is_empty();
    let by_keyword = options.group_by.iter().any(|name| name == "keyword");
    let baseline = options.baseline.map_or(30 * window, Span::millis);
    match (options.silence, options.ratio, options.spike) {
        (_, _, None) if options.baseline.is_some() => refuse("baseline", "`baseline` goes with `spike`"),
        _ if options.new_pattern => {
            let other = [
                ("silence", options.silence.is_some()),
                ("group_by", !options.group_by.is_empty()),
                ("quiet", options.quiet.is_some()),
            ];
            match counting.or(other.into_iter().find_map(|(key, is_given)| is_given.then_some(key))) {
                Some(key) => {
                    refuse(key, &format!("a `new_pattern` rule tells of each pattern once, so it has no `{key}`"))
                }
                None => Ok(Trigger::NewPattern(options.learn.map_or(10 * MINUTE, Span::millis))),
            }
        }
        _ if options.learn.is_some() => refuse("learn", "`learn` goes with `new_pattern`"),
        _ if by_keyword && !has_keywords && options.critical.is_empty() => {
            refuse("group_by", "there are no `keywords` to group by")
        }
        (Some(silence), ..) => match counting {
            Some(key) => refuse(key, &format!("a `silence` rule counts nothing, so it has no `{key}`")),
            None if silence < Span::seconds(1) => refuse("silence", "a silence lasts at least `1s`"),
            None => Ok(Trigger::Silence(silence.millis())),
        },
        (_, Some(_), Some(_)) => refuse("spike", "give either `ratio` or `spike`"),
        (_, Some(_), _) if by_keyword => refuse("group_by", "a line without a keyword has no group to count in"),
        (_, Some(_), _) if !has_keywords && options.only.is_empty() => {
            refuse("ratio", "a ratio needs `keywords`, a `regex` or `where` to tell which lines match")
        }
        (_, Some(share), _) => Ok(Trigger::Ratio(share)),
        (.., Some(factor)) if !(factor > 1.0 && factor.is_finite()) => refuse("spike", "a spike is a factor above 1"),
        (.., Some(_)) if !(window..=100 * window).contains(&baseline) => {
            refuse("baseline", "a baseline is from 1 to 100 windows long")
        }
        (.., Some(factor)) => Ok(Trigger::Spike { factor, baseline }),
        _ if !has_keywords && options.only.is_empty() && options.critical.is_empty() && options.threshold.is_none() => {
            Err(Invalid::new("the alert looks for nothing")
                .help("add `keywords`, `regex`, `where`, `critical`, `silence`, or a `threshold` for all lines"))
        }
        _ => Ok(Trigger::Count),
    }
}

fn check_limits(options: &AlertOptions) -> Result<(), Invalid> {
    let refuse = |key: &str, why: String| Err(Invalid::new(why).within(key));
    let spans = [
        ("window", options.window),
        ("lateness", options.lateness),
        ("quiet", options.quiet),
        ("silence", options.silence),
    ];
    if let Some((key, _)) = spans.into_iter().find(|(_, span)| *span > Some(SPAN_MAX)) {
        refuse(key, format!("`{key}` is at most a year"))
    } else if options.window.is_some_and(|window| window.millis() == 0) {
        refuse("window", "a window cannot be empty".to_owned())
    } else if options.threshold == Some(0) || options.max_keys == Some(0) {
        refuse(if options.threshold == Some(0) { "threshold" } else { "max_keys" }, "it is at least 1".to_owned())
    } else if options.samples > Some(SAMPLES_MAX) {
        refuse("samples", format!("a message carries at most {SAMPLES_MAX} lines"))
    } else if options.group_by.len() > GROUP_BY_MAX {
        refuse("group_by", format!("a key has at most {GROUP_BY_MAX} parts"))
    } else if options.description.len() > DESCRIPTION_BYTES_MAX {
        refuse("description", format!("a description has at most {DESCRIPTION_BYTES_MAX} bytes"))
    } else {
        Ok(())
    }
}

impl Rule {
    /// Each alert of a pipeline that can be compiled. Their topics and contacts are not looked at.
    pub fn all<'a>(pipeline: &'a Pipeline, problems: &mut Problems) -> Vec<(&'a Entry, Self)> {
        let lists = lists(pipeline, problems);
        let each = pipeline.alerts.iter().filter_map(|entry| {
            let locate = |invalid| entry.options().locate(invalid);
            let compiled = entry.read().and_then(|options| Self::compile(entry, options, &lists).map_err(locate));
            let (rule, missing) = problems.keep(compiled)?;
            missing.into_iter().map(locate).map(Problem::warning).for_each(|warning| problems.push(warning));
            Some((entry, rule))
        });
        each.collect()
    }

    fn compile(entry: &Entry, options: AlertOptions, lists: &Lists) -> Result<(Self, Vec<Invalid>), Invalid> {
        check_limits(&options)?;
        let quiet = options.quiet.map_or(10 * MINUTE, Span::millis);
        let threshold =
            options.threshold.unwrap_or(if options.ratio.is_some() || options.spike.is_some() { 10 } else { 1 });
        let window = options.window.map_or(if threshold == 1 { quiet.max(MINUTE) } else { MINUTE }, Span::millis);
        let trigger = trigger(&options, window)?;

        let mut gathered = Gatherer { lists, ignore_case: options.ignore_case, terms: Vec::new(), missing: Vec::new() };
        gathered.add(Role::Ignore, "ignore", &options.ignore)?;
        gathered.add(Role::Keyword, "keywords", &options.keywords)?;
        for (at, pattern) in options.regex.iter().enumerate() {
            gathered.regex(Role::Keyword, pattern).map_err(|invalid| invalid.within(at).within("regex"))?;
        }
        gathered.add(Role::Critical, "critical", &options.critical)?;
        let mut seen = std::collections::BTreeSet::new();
        gathered.terms.retain(|term| seen.insert((term.role, term.text.clone(), term.regex.is_some())));
        let only = options.only.iter().enumerate().map(|(at, condition)| {
            FieldTest::new(condition.clone().into_full()).map_err(|invalid| invalid.within(at).within("where"))
        });
        let mut only: Vec<FieldTest> = only.collect::<Result<_, _>>()?;
        let bare = |name: &String| name.trim_start_matches('@').to_owned();
        only.iter_mut().flat_map(|test| &mut test.fields).for_each(|name| *name = bare(name));

        let written = |keys: &[&str]| {
            keys.iter().filter_map(|key| Some(format!("{key}{}", entry.get(key)?.fingerprint()))).collect::<String>()
        };
        let counted = written(&["keywords", "regex", "column", "where", "group_by", "new_pattern"]);
        let kind = ["ratio", "spike", "silence"].map(|key| entry.get(key).is_some());
        let is_black_list =
            !options.critical.is_empty() && only.is_empty() && trigger == Trigger::Count && options.threshold.is_none();
        let rule = Self {
            name: entry.name.clone(),
            from: options.from.0,
            renamed_from: options.renamed_from,
            start: options.start.unwrap_or(Start::Latest),
            counts_all: options.keywords.is_empty() && options.regex.is_empty() && !is_black_list,
            ignore_case: options.ignore_case,
            columns: options.column.0,
            only,
            group_by: options.group_by.iter().map(bare).collect(),
            trigger,
            window,
            threshold,
            lateness: options.lateness.map_or(5 * MINUTE, Span::millis),
            quiet,
            severity: options.severity,
            notify: options.notify.0,
            description: options.description,
            samples: options.samples.unwrap_or(5) as usize,
            max_keys: options.max_keys.unwrap_or(10_000) as usize,
            subject: digest(format!("{counted}{kind:?}")),
            limits: digest(written(&["window", "threshold", "ratio", "spike", "baseline", "silence"])),
            fingerprint: digest(gathered.terms.iter().fold(entry.fingerprint(), |all, term| all + "\n" + &term.text)),
            regexes: gathered
                .terms
                .iter()
                .zip(0..)
                .filter(|(term, _)| term.regex.is_some())
                .map(|(_, at)| at)
                .collect(),
            terms: gathered.terms,
        };
        Ok((rule, gathered.missing))
    }

    /// Checks the names that it uses against one of its inputs: a table's columns, or `None` for raw events.
    pub fn check_input(&self, topic: &str, columns: Option<&[Column]>) -> Result<(), Invalid> {
        let Some(columns) = columns else {
            let why = format!("`{topic}` holds raw events, which have no columns");
            return if self.columns.is_empty() { Ok(()) } else { Err(Invalid::new(why).within("column")) };
        };
        let mut names = (self.columns.iter().map(|name| ("column", name, &[][..])))
            .chain(self.only.iter().flat_map(|test| &test.fields).map(|name| ("where", name, &["host", "_host"][..])))
            .chain(self.group_by.iter().map(|name| ("group_by", name, &["host", "_host", "keyword", "topic"][..])));
        let is_known = |name: &str| columns.iter().any(|column| column.is_open() || column.name == name);
        names.find(|(_, name, own)| !is_known(name) && !own.contains(&name.as_str())).map_or(
            Ok(()),
            |(key, name, own)| {
                let choices = columns.iter().map(|column| column.name.as_str()).chain(own.iter().copied());
                Err(Invalid::new(format!("table `{topic}` has no column `{name}`"))
                    .help(suggest(name, choices))
                    .within(key))
            },
        )
    }

    /// Times within one of these are counted together.
    pub(crate) fn grain(&self) -> Millis {
        match self.trigger {
            Trigger::Count => 1,
            Trigger::Ratio(_) | Trigger::Spike { .. } => (self.window / 20).max(1),
            Trigger::Silence(silence) => (silence / 100).max(1),
            Trigger::NewPattern(_) => MINUTE,
        }
    }
}
