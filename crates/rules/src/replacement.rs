//! Replacing every match of a regex, with Java's `$1` and `${name}`.

use millrace_model::options::Invalid;

use crate::regex::{GaveUp, Matcher, Regex};

pub struct Replacement {
    regex: Regex,
    /// Literal text, each with the group that follows it.
    pieces: Vec<(String, Option<usize>)>,
}

impl Replacement {
    /// An error lies within `regex` or `with`.
    pub fn new(regex: Result<Regex, Invalid>, with: &str) -> Result<Self, Invalid> {
        let regex = regex.map_err(|invalid| invalid.within("regex"))?;
        Ok(Self { pieces: pieces(with, regex.group_names()).map_err(|invalid| invalid.within("with"))?, regex })
    }

    /// Gives `push` the result in pieces, until it returns false. Returns whether anything matched; if not, it has
    /// pushed nothing.
    pub(crate) fn write(
        &self,
        text: &str,
        matcher: &mut Matcher,
        mut push: impl FnMut(&str) -> bool,
    ) -> Result<bool, GaveUp> {
        let mut from = None;
        matcher.find_all(&self.regex, text, |found| {
            let (start, end) = found.range();
            let before = &text[from.replace(end).unwrap_or(0)..start];
            let group = |group: &Option<usize>| group.and_then(|group| found.get(group)).unwrap_or_default();
            push(before) && self.pieces.iter().all(|(literal, number)| push(literal) && push(group(number)))
        })?;
        Ok(from.map(|from| push(&text[from..])).is_some())
    }

    /// `None` if nothing matches. The error says why it cannot be done within the limits.
    pub fn apply(&self, text: &str, matcher: &mut Matcher, len_max: usize) -> Result<Option<String>, String> {
        let mut out = String::new();
        let matched = self.write(text, matcher, |piece| {
            out.push_str(piece);
            out.len() <= len_max
        });
        match matched.map_err(|gave_up| gave_up.to_string())? {
            true if out.len() > len_max => Err(format!("the replacement makes it longer than {len_max} bytes")),
            matched => Ok(matched.then_some(out)),
        }
    }
}

/// Reads a replacement as Java does.
fn pieces(with: &str, groups: &[Option<String>]) -> Result<Vec<(String, Option<usize>)>, Invalid> {
    let (mut pieces, mut literal) = (Vec::new(), String::new());
    let mut chars = with.chars().peekable();
    while let Some(c) = chars.next() {
        if c != '$' {
            literal.push(if c == '\\' { chars.next().unwrap_or(c) } else { c });
            continue;
        }
        let mut name = String::new();
        if chars.next_if_eq(&'{').is_some() {
            name.extend(chars.by_ref().take_while(|c| *c != '}'));
        } else {
            // A second digit counts only if there are that many groups.
            let fits = |name: &str, c: &char| {
                name.is_empty() || format!("{name}{c}").parse().is_ok_and(|group: usize| group <= groups.len())
            };
            while let Some(digit) = chars.next_if(|c| c.is_ascii_digit() && fits(&name, c)) {
                name.push(digit);
            }
        }
        let named = groups.iter().position(|group| group.as_ref() == Some(&name)).map(|index| index + 1);
        let group = named.or(name.parse().ok().filter(|group| *group <= groups.len()));
        let unknown = || Invalid::new(format!("the regex has no group `{name}`")).help("write `\\$` for a dollar sign");
        pieces.push((std::mem::take(&mut literal), Some(group.ok_or_else(unknown)?)));
    }
    pieces.push((literal, None));
    Ok(pieces)
}
