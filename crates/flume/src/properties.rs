//! `java.util.Properties`, with line numbers.

use std::collections::BTreeMap;

use millrace_pipeline::{Place, Problem, is_secret};

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

#[derive(Debug, Clone, PartialEq)]
pub struct Property {
    pub value: String,
    pub key_place: Place,
    pub place: Place,
    /// It ended with a `## comment`, which is not part of the value here.
    pub had_comment: bool,
    /// The line of an earlier value, if that was another.
    pub overrides: Option<usize>,
}

#[derive(Debug, Clone, Default)]
pub struct Properties {
    pub(crate) all: BTreeMap<String, Property>,
    /// Each file's name, and its text with no secret in it.
    files: Vec<(String, String)>,
    pub(crate) problems: Vec<Problem>,
}

/// Hides a URL's login and parameters.
fn without_login(value: &str) -> String {
    let Some((scheme, rest)) = value.split_once("://") else { return value.to_owned() };
    let place = rest.rsplit_once('@').map_or(rest.to_owned(), |(_, place)| format!("***@{place}"));
    format!("{scheme}://{}", place.split_once('?').map_or(place.clone(), |(place, _)| format!("{place}?***")))
}

/// `None` if a `\u` lacks its four digits.
fn unescape(raw: &str) -> Option<String> {
    let (mut units, mut chars) = (Vec::new(), raw.chars());
    while let Some(c) = chars.next() {
        let c = match c {
            '\\' => match chars.next() {
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0c',
                Some('u') => {
                    units.push((0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16))?);
                    continue;
                }
                Some(other) => other,
                None => break,
            },
            plain => plain,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units).trim_matches(|c| c <= ' ').to_owned())
}

/// Where the key ends, and where the value begins.
fn split(line: &str) -> (usize, usize) {
    let mut is_escaped = false;
    let ends = |c: char| {
        let is_plain = !is_escaped;
        is_escaped = is_plain && c == '\\';
        is_plain && (c == '=' || c == ':' || BLANKS.contains(&c))
    };
    let end = line.find(ends).unwrap_or(line.len());
    let rest = line[end..].trim_start_matches(BLANKS);
    (end, line.len() - rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS).len())
}

impl Properties {
    /// Adds a file, whose keys win over those of earlier files.
    pub fn add(&mut self, name: &str, bytes: &[u8]) {
        let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
        let before: usize = self.files.iter().map(|(_, text)| text.lines().count()).sum();
        let (mut shown, mut lines) = (String::new(), text.lines().zip(before + 1..));
        while let Some((first, line)) = lines.next() {
            // Web pages indent with no-break spaces, and those get copied along.
            let mut logical = first.trim_start_matches(|c: char| c.is_whitespace()).to_owned();
            let indent = first.chars().count() - logical.chars().count();
            if logical.is_empty() || logical.starts_with(['#', '!']) {
                shown.push('\n');
                continue;
            }
            let mut continued = 0;
            while logical.chars().rev().take_while(|c| *c == '\\').count() % 2 == 1 {
                logical.pop();
                let Some((next, _)) = lines.next() else { break };
                logical += next.trim_start_matches(BLANKS);
                continued += 1;
            }
            let (key_end, value_start) = split(&logical);
            let (key, mut raw) = (&logical[..key_end], &logical[value_start..]);
            let visible = if is_secret(key) { "***".to_owned() } else { without_login(raw) };
            shown += &format!("{:indent$}{}{visible}\n{}", "", &logical[..value_start], "\n".repeat(continued));
            let comment =
                raw.match_indices("##").map(|(at, _)| at).find(|at| raw[..*at].ends_with(char::is_whitespace));
            let comment = comment.filter(|_| !is_secret(key));
            raw = comment.map_or(raw, |at| raw[..at].trim_end());
            let key_place = Place { line, column: indent + 1 };
            let place = Place { line, column: indent + logical[..value_start].chars().count() + 1 };
            let (Some(key), Some(value)) = (unescape(key), unescape(raw)) else {
                let help = "a backslash in a properties file is written `\\\\`";
                self.problems.push(Problem::at(place, "`\\u` must be followed by four hexadecimal digits").help(help));
                continue;
            };
            let earlier = self.all.get(&key).filter(|old| old.value != value && old.place.line > before);
            let overrides = earlier.map(|old| old.place.line - before);
            self.all.insert(key, Property { value, key_place, place, had_comment: comment.is_some(), overrides });
        }
        self.files.push((name.to_owned(), shown));
    }

    /// For showing the lines that problems are about.
    pub fn files(&self) -> &[(String, String)] {
        &self.files
    }

    /// The names of the agents that list a component.
    pub fn agents(&self) -> Vec<&str> {
        let lists = self.all.keys().filter_map(|key| key.split_once('.'));
        let mut names: Vec<&str> =
            lists.filter(|(_, rest)| ["sources", "channels", "sinks"].contains(rest)).map(|(name, _)| name).collect();
        names.dedup();
        names
    }

    /// Whether any key looks like Flume's, which no YAML configuration's does.
    pub fn has_flume_keys(&self) -> bool {
        !self.agents().is_empty()
            || self.all.iter().any(|(key, property)| {
                let parts: Vec<&str> = key.split('.').collect();
                property.key_place.column == 1
                    && !property.value.is_empty()
                    && matches!(parts[..], [_, "sources" | "channels" | "sinks", ..])
            })
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.all.iter().map(|(key, property)| (&**key, &*property.value))
    }

    /// An agent's lines, without secrets.
    pub fn describe(&self, agent: &str) -> Vec<String> {
        let own = self.pairs().filter(|(key, _)| key.split_once('.').is_some_and(|(name, _)| name == agent));
        own.map(|(key, value)| {
            format!("{key} = {}", if is_secret(key) { "***".to_owned() } else { without_login(value) })
        })
        .collect()
    }
}
