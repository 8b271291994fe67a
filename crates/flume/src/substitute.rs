//! `${env:NAME}` and the other references in values. One that is not known stays as it is, for a shell to read.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use crate::Environment;
use crate::properties::Property;

const DEPTH_MAX: usize = 16;
const LEN_MAX: usize = 1 << 20;

pub enum Filter {
    Environment,
    /// A command and its arguments, to which the key is added.
    External(Vec<String>),
}

pub struct Lookups<'a> {
    pub environment: &'a Environment,
    pub properties: &'a BTreeMap<String, Property>,
    pub filters: BTreeMap<String, Filter>,
}

/// A value with its references filled in.
#[derive(Debug, Default)]
pub struct Filled {
    pub text: String,
    /// The same with environment variables in YAML's form, and other secrets hidden. Empty if it has neither.
    pub written: String,
    /// References that should have had a value, each with the cause.
    pub missing: Vec<String>,
    /// A command that gives a part of it was not run.
    pub is_unread: bool,
    steps: usize,
}

/// The text inside the braces that `text` starts within, and what follows them.
fn reference(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1;
    let end = text.char_indices().find(|(at, c)| {
        depth += i32::from(*c == '{' && text[..*at].ends_with('$')) - i32::from(*c == '}');
        depth == 0
    })?;
    Some((&text[..end.0], &text[end.0 + 1..]))
}

/// The present time, in the commonest of Java's letters.
fn date(pattern: &str) -> String {
    let letters = [
        ("yyyy", "%Y"),
        ("yy", "%y"),
        ("MM", "%m"),
        ("dd", "%d"),
        ("HH", "%H"),
        ("mm", "%M"),
        ("ss", "%S"),
        ("SSS", "%3f"),
    ];
    let (now, mut text, mut rest) = (jiff::ZonedDateTime::now(), String::new(), pattern);
    while let Some(first) = rest.chars().next() {
        let found = letters.iter().find(|(java, _)| rest.starts_with(java));
        text +=
            &found.map_or_else(|| first.to_string().replace('\'', ""), |(_, format)| now.strftime(format).to_string());
        rest = &rest[found.map_or(first.len_utf8(), |(java, _)| java.len())..];
    }
    text
}

impl Lookups<'_> {
    pub fn fill(&self, text: &str) -> Filled {
        let mut filled = Filled::default();
        (filled.text, filled.written) = self.expand(text, DEPTH_MAX, &mut filled);
        if filled.written == filled.text {
            filled.written.clear();
        }
        filled
    }

    /// The text, and how it is written.
    fn expand(&self, mut rest: &str, depth: usize, state: &mut Filled) -> (String, String) {
        let (mut text, mut written) = (String::new(), String::new());
        while let Some((before, after)) = rest.split_once("${")
            && let Some((inner, after)) = reference(after)
        {
            let literal = |text: String| (text.clone(), text);
            let escaped = before.strip_suffix('$').filter(|_| !self.environment.skips_lookups);
            state.steps += 1;
            let can_go_on = escaped.is_none() && depth > 0 && state.steps < 1000 && text.len() < LEN_MAX;
            let found = can_go_on.then(|| self.resolve(inner, depth - 1, state)).flatten();
            let (value, shown) = found.unwrap_or_else(|| literal(format!("${{{inner}}}")));
            text.extend([escaped.unwrap_or(before), &value]);
            written.extend([escaped.unwrap_or(before), &shown]);
            rest = after;
        }
        (text + rest, written + rest)
    }

    fn resolve(&self, inner: &str, depth: usize, state: &mut Filled) -> Option<(String, String)> {
        let Environment { variables, properties, skips_lookups, .. } = self.environment;
        let variable = |name: &str| variables.get(name).map(|value| (value.clone(), format!("${{env:{name}}}")));
        if let Some((name, key)) = inner.strip_suffix(']').and_then(|inner| inner.split_once('['))
            && let Some(filter) = self.filters.get(name)
        {
            let key = key.trim_matches(['\'', '"']);
            let found = match filter {
                Filter::Environment => variable(key).ok_or("the variable is not set".to_owned()),
                Filter::External(_) if !self.environment.runs_commands => {
                    state.is_unread = true;
                    return None;
                }
                Filter::External(command) => self.run(command, key).map(|value| (value, format!("${{{inner}}}"))),
            };
            return found.map_err(|why| state.missing.push(format!("`${{{inner}}}` has no value: {why}"))).ok();
        }
        if *skips_lookups {
            return None;
        }
        let (name, fallback) = inner.split_once(":-").map_or((inner, None), |(name, fallback)| (name, Some(fallback)));
        let name = self.expand(name, depth, state).0;
        let plain = |text: String| (text.clone(), text);
        let tries_variables =
            properties.get("propertiesImplementation").is_some_and(|class| class.ends_with("EnvVarResolverProperties"));
        let found = match name.split_once(':') {
            Some(("env", name)) => variable(name),
            Some(("sys", "user.home")) => Some(plain(self.environment.home().display().to_string())),
            Some(("sys", "user.dir")) => Some(plain(self.environment.cwd.display().to_string())),
            Some(("sys", name)) => properties.get(name).cloned().map(plain),
            Some(("date", pattern)) => Some(plain(date(pattern))),
            _ => (self.properties.get(&name).map(|other| self.expand(&other.value, depth, state)))
                .or_else(|| variable(&name).filter(|_| tries_variables)),
        };
        let found = found.or_else(|| fallback.map(|fallback| self.expand(fallback, depth, state)));
        if found.is_none() && ["env:", "sys:", "java:"].iter().any(|kind| name.starts_with(kind)) {
            state.missing.push(format!("`${{{name}}}` is not set, and stays as it is written"));
        }
        found
    }

    fn run(&self, command: &[String], key: &str) -> Result<String, String> {
        let (program, arguments) = command.split_first().ok_or("the filter has no command")?;
        let output =
            Command::new(program).args(arguments).arg(key).stdin(Stdio::null()).stderr(Stdio::inherit()).output();
        let output = output.map_err(|error| format!("cannot run `{program}`: {error}"))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let line = text.lines().next().filter(|_| output.status.success());
        line.map(str::to_owned).ok_or_else(|| format!("`{program}` printed nothing or failed ({})", output.status))
    }
}
