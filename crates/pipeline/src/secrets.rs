//! `${env:NAME}` and `${file:PATH}`.

use std::path::Path;

use crate::node::{Kind, Node, Secret};
use crate::{Problem, Problems};

/// How much of the world a configuration may look at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Secrets {
    Read,
    /// Leaves `${file:PATH}` as it is, for a check that touches no path.
    EnvironmentOnly,
    /// Leaves both as they are, in what another machine will run.
    Unread,
}

/// Whether a key's name says that its value is not to be shown.
pub fn is_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    ["password", "passwd", "secret", "token", "jaas", "credential", "authorization", "salt"]
        .iter()
        .any(|word| key.contains(word))
}

/// A line of YAML with a star for each character of a secret that is written out in it.
pub(crate) fn masked(line: &str) -> String {
    let mut hidden = Vec::new();
    for (colon, _) in line.match_indices(':') {
        let (key, rest) = (line[..colon].rsplit([' ', '{', ',']).next().unwrap_or_default(), &line[colon + 1..]);
        let (value, start) = (rest.trim_start(), line.len() - rest.trim_start().len());
        let closer = |closer: char| value[1..].find(closer).map_or(value.len(), |at| at + 2);
        if let Some(url) = rest.strip_prefix("//").and_then(|url| url.split([' ', '"', '\'']).next()) {
            hidden.extend(url.rfind('@').filter(|at| !url[..*at].contains("${")).map(|at| colon + 3..colon + 3 + at));
        } else if (is_secret(key) || key == "users")
            && rest.starts_with(' ')
            && !value.trim_start_matches(['"', '\'']).starts_with("${")
        {
            let len = match value.chars().next() {
                Some(quote @ ('"' | '\'')) => closer(quote),
                Some('{') => closer('}'),
                _ if line[..colon].contains('{') => value.find([',', '}']).unwrap_or(value.len()),
                _ => value.len(),
            };
            hidden.push(start..start + len);
        }
    }
    line.char_indices().map(|(at, c)| if hidden.iter().any(|range| range.contains(&at)) { '*' } else { c }).collect()
}

pub fn substitute(node: &mut Node, base: &Path, secrets: Secrets, problems: &mut Problems) {
    match &mut node.kind {
        Kind::Null => {}
        Kind::List(items) => items.iter_mut().for_each(|item| substitute(item, base, secrets, problems)),
        Kind::Map(pairs) => pairs.iter_mut().for_each(|(_, value)| substitute(value, base, secrets, problems)),
        Kind::Scalar(text) if !text.contains("${") => {}
        Kind::Scalar(text) if secrets == Secrets::EnvironmentOnly && text.contains("${file:") => {
            node.secret = Secret::Unread
        }
        Kind::Scalar(text) if secrets == Secrets::Unread && (text.contains("${file:") || text.contains("${env:")) => {
            node.secret = Secret::Unread
        }
        Kind::Scalar(text) => match fill(text, base) {
            Ok(filled) if filled == *text => {}
            Ok(filled) => node.secret = Secret::Filled { written: std::mem::replace(text, filled) },
            Err(why) => {
                problems.push(Problem::at(node.place, why));
                node.secret = Secret::Unread;
            }
        },
    }
}

fn fill(text: &str, base: &Path) -> Result<String, String> {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        filled += before;
        // Any other `${...}` belongs to a replacement in a rule.
        let Some((kind @ ("env" | "file"), after)) = after.split_once(':') else {
            (filled, rest) = (filled + "${", after);
            continue;
        };
        let (name, after) = after.split_once('}').ok_or_else(|| format!("`${{{kind}:` is not closed with `}}`"))?;
        filled += &match kind {
            // The way to write `${env:` as plain text.
            "env" if name == "$" => name.to_owned(),
            "env" => std::env::var(name).map_err(|_| format!("the environment variable `{name}` is not set"))?,
            _ => {
                let contents = std::fs::read_to_string(base.join(name))
                    .map_err(|error| format!("cannot read `{name}`: {error}"))?;
                contents.trim_end_matches(['\r', '\n']).to_owned()
            }
        };
        rest = after;
    }
    Ok(filled + rest)
}

#[test]
fn a_line_is_shown_without_its_secrets() {
    let line =
        r#"a: { url: "s3://id:s/é@b", secretkey: x y, password: 'a,b', users: { u: p }, token: "${env:T}", n: 1 }"#;
    assert_eq!(
        masked(line),
        r#"a: { url: "s3://******@b", secretkey: ***, password: *****, users: ********, token: "${env:T}", n: 1 }"#
    );
    assert_eq!(masked("  password: a,b"), "  password: ***");
}
