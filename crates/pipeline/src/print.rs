//! A tree of options as YAML text.

use crate::node::{Kind, Node};

/// A list or a map that fits in this much goes on one line.
const INLINE_MAX: usize = 80;

/// Text that only looks like a secret is kept from being read as one.
fn value(node: &Node) -> String {
    let plain = || node.text().replace("${env:", "${env:$}{env:").replace("${file:", "${env:$}{file:");
    scalar(&node.written().map_or_else(plain, str::to_owned))
}

fn scalar(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-./".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) && !text.starts_with('-') && !text.eq_ignore_ascii_case("null") {
        text.to_owned()
    } else if !text.chars().any(needs_escape) {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        let escape = |c: char| match c {
            '"' | '\\' => format!("\\{c}"),
            '\n' => "\\n".to_owned(),
            '\t' => "\\t".to_owned(),
            c if needs_escape(c) => format!("\\u{:04x}", c as u32),
            c => c.to_string(),
        };
        format!("\"{}\"", text.chars().map(escape).collect::<String>())
    }
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}')
}

fn inline(node: &Node) -> String {
    match &node.kind {
        Kind::Null => "{}".to_owned(),
        Kind::Scalar(_) => value(node),
        Kind::List(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Kind::Map(pairs) if pairs.is_empty() => "{}".to_owned(),
        Kind::Map(pairs) => {
            let pairs: Vec<_> =
                pairs.iter().map(|(key, value)| format!("{}: {}", scalar(key.text()), inline(value))).collect();
            format!("{{ {} }}", pairs.join(", "))
        }
    }
}

/// The lines of a node. The first `open` levels of maps are never put on one line.
fn lines(node: &Node, open: usize) -> Vec<String> {
    let mut out = Vec::new();
    match &node.kind {
        Kind::Map(pairs) => {
            for (key, value) in pairs {
                let (short, key) = (inline(value), scalar(key.text()));
                let is_block = match &value.kind {
                    Kind::Map(pairs) => !pairs.is_empty() && (open > 1 || short.len() > INLINE_MAX),
                    Kind::List(items) => short.len() > INLINE_MAX || items.iter().any(Node::is_map),
                    Kind::Null | Kind::Scalar(_) => false,
                };
                if is_block {
                    out.push(format!("{key}:"));
                    out.extend(lines(value, open.saturating_sub(1)).into_iter().map(|line| format!("  {line}")));
                } else {
                    out.push(format!("{key}: {short}"));
                }
            }
        }
        Kind::List(items) => {
            for item in items {
                let item = if item.is_map() { lines(item, 0) } else { vec![inline(item)] };
                out.extend(
                    item.iter().zip(0..).map(|(line, at)| format!("{} {line}", if at == 0 { '-' } else { ' ' })),
                );
            }
        }
        Kind::Null | Kind::Scalar(_) => out.push(inline(node)),
    }
    out
}

impl Node {
    fn is_map(&self) -> bool {
        matches!(&self.kind, Kind::Map(pairs) if !pairs.is_empty())
    }

    /// A whole configuration as YAML, with each secret as it was written.
    pub fn to_yaml(&self) -> String {
        lines(self, 3).into_iter().map(|line| line + "\n").collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Place;

    fn random(rng: &mut fastrand::Rng, depth: u32) -> Node {
        let pieces =
            ["a", "-", " ", "'", "\"", "\\", "\n", "#", ": ", "null", "~", "é", "\u{1}", "\u{85}", "{", ",", "%", "*"];
        let text = |rng: &mut fastrand::Rng| -> String {
            (0..rng.usize(..5)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
        };
        let place = Place::default();
        match if depth == 0 { 0 } else { rng.u8(..3) } {
            0 => Node::scalar(text(rng), place),
            1 => Node::list((0..rng.usize(..5)).map(|_| random(rng, depth - 1)).collect(), place),
            _ => (0..rng.usize(..5))
                .fold(Node::map(place), |map, at| map.with(&format!("{}{at}", text(rng)), random(rng, depth - 1))),
        }
    }

    #[test]
    fn what_is_printed_reads_back_the_same() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..1000 {
            let root = Node::map(Place::default()).with("top", random(&mut rng, 4));
            let yaml = root.to_yaml();
            let read = crate::yaml::parse(yaml.as_bytes()).unwrap_or_else(|problem| panic!("{problem:?}\n{yaml}"));
            assert_eq!(read.fingerprint(), root.fingerprint(), "{yaml}");
        }
    }
}
