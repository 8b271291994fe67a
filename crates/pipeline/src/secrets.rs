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
