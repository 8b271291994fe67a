//! Which lines belong to the event before them.

use millrace_codecs::lossy;
use millrace_model::Millis;
use millrace_model::options::{Invalid, Span};
use millrace_rules::{Matcher, Regex};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    /// An exception, its frames and its causes join the line that logged them.
    Java,
    /// A traceback, and those chained to it, join the line that logged them.
    Python,
    /// A panic and its goroutines are one event.
    Go,
}

/// Give one of `start`, `continuation` and `preset`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MultilineOptions {
    /// A regex for the lines that begin an event. Every other line joins the one before.
    start: Option<String>,
    /// A regex for the lines that join the one before.
    continuation: Option<String>,
    /// The rules for a language's stack traces.
    preset: Option<Preset>,
    /// How long the last event of a quiet file waits for more lines. Default: `1s`.
    timeout: Option<Span>,
    /// An event with more lines is split, and that is counted. Default: 10000.
    max_lines: Option<u32>,
}

impl From<Preset> for MultilineOptions {
    fn from(preset: Preset) -> Self {
        Self { preset: Some(preset), ..Self::default() }
    }
}

/// The lines so far of one event. Stored, so its fields keep their order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub text: Vec<u8>,
    pub time: Option<Millis>,
    lines: u32,
    /// Where the last line that is not empty starts.
    last: usize,
    /// A preset has seen the start of a trace.
    in_trace: bool,
}

impl Group {
    pub fn new(line: &[u8], time: Option<Millis>) -> Self {
        Self { text: line.to_vec(), time, lines: 1, ..Self::default() }
    }

    pub fn restart(&mut self, line: &[u8], time: Option<Millis>) {
        line.clone_into(&mut self.text);
        (self.time, self.lines, self.last, self.in_trace) = (time, 1, 0, false);
    }

    pub fn push(&mut self, line: &[u8]) {
        self.text.push(b'\n');
        self.last = if line.is_empty() { self.last } else { self.text.len() };
        self.text.extend_from_slice(line);
        self.lines += 1;
    }

    fn last_line(&self) -> &[u8] {
        &self.text[self.last..]
    }
}

enum Rule {
    Start(Regex),
    Continuation(Regex),
    Preset(Preset),
}

pub struct Multiline {
    rule: Rule,
    pub timeout: Millis,
    max_lines: u32,
}

impl Multiline {
    pub fn new(options: MultilineOptions) -> Result<Self, Invalid> {
        let regex = |pattern: String, key: &str| Regex::new(&pattern).map_err(|invalid| invalid.within(key));
        let rule = match (options.start, options.continuation, options.preset) {
            (Some(pattern), None, None) => Rule::Start(regex(pattern, "start")?),
            (None, Some(pattern), None) => Rule::Continuation(regex(pattern, "continuation")?),
            (None, None, Some(preset)) => Rule::Preset(preset),
            _ => return Err(Invalid::new("give one of `start`, `continuation` and `preset`")),
        };
        Ok(Self {
            rule,
            timeout: options.timeout.map_or(1000, Span::millis),
            max_lines: options.max_lines.unwrap_or(10_000),
        })
    }

    pub fn has_room(&self, group: &Group, line: &[u8], max_bytes: usize) -> bool {
        group.lines < self.max_lines && group.text.len() + line.len() < max_bytes
    }

    /// A line on which a regex gives up begins an event.
    pub fn continues(&self, group: &mut Group, line: &[u8], matcher: &mut Matcher) -> bool {
        match &self.rule {
            Rule::Start(regex) => matches!(matcher.is_match(regex, &lossy(line)), Ok(false)),
            Rule::Continuation(regex) => matches!(matcher.is_match(regex, &lossy(line)), Ok(true)),
            Rule::Preset(Preset::Java) => java(group, line),
            Rule::Preset(Preset::Python) => python(group, line),
            Rule::Preset(Preset::Go) => go(group, line),
        }
    }
}

fn is_indented(line: &[u8]) -> bool {
    matches!(line.first(), Some(b' ' | b'\t'))
}

fn starts_with_any(line: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| line.starts_with(start.as_bytes()))
}

fn java(group: &Group, line: &[u8]) -> bool {
    if is_indented(line) || starts_with_any(line, &["Caused by: ", "Suppressed: ", "at "]) {
        return true;
    }
    let name = line.split(|byte| !byte.is_ascii_alphanumeric() && !b"._$".contains(byte)).next().unwrap_or_default();
    let is_class = name.first().is_some_and(u8::is_ascii_alphabetic)
        && name.contains(&b'.')
        && matches!(line.get(name.len()), None | Some(b':'));
    let is_thrown = ["Exception", "Error", "Throwable"].iter().any(|end| name.ends_with(end.as_bytes()));
    // After frames, another exception is another event. Logback leaves an empty line before the first.
    (line.is_empty() || (is_class && is_thrown)) && !is_indented(group.last_line())
}

fn python(group: &mut Group, line: &[u8]) -> bool {
    const TRACEBACK: &[u8] = b"Traceback (most recent call last):";
    const CHAINS: [&str; 2] = ["During handling of the above exception", "The above exception was the direct cause"];
    group.in_trace |= group.text.starts_with(TRACEBACK);
    if line.starts_with(TRACEBACK) {
        return !std::mem::replace(&mut group.in_trace, true) || starts_with_any(group.last_line(), &CHAINS);
    }
    // The line after the frames names the exception.
    is_indented(line)
        || (group.in_trace && (line.is_empty() || is_indented(group.last_line()) || starts_with_any(line, &CHAINS)))
}

fn go(group: &mut Group, line: &[u8]) -> bool {
    let is_goroutine = line.starts_with(b"goroutine ") && line.ends_with(b":");
    group.in_trace |= is_goroutine || starts_with_any(&group.text, &["panic: ", "fatal error: ", "goroutine "]);
    let function = line.split(|byte| *byte == b'(').next().unwrap_or_default();
    let is_call = line.ends_with(b")") && !function.contains(&b' ');
    let is_note =
        starts_with_any(line, &["[signal ", "created by ", "exit status ", "runtime stack:", "...additional frames"]);
    is_indented(line) || (group.in_trace && (line.is_empty() || is_goroutine || is_call || is_note))
}
