//! A tree of options that is not typed yet.

use std::fmt::Write;

/// A line and a column, counted from 1. Line 0 is the file as a whole.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub line: usize,
    pub column: usize,
}

#[derive(Debug, Clone)]
pub(crate) enum Kind {
    Null,
    /// Text as it was written. Only the option that reads it knows whether `010` or `no` is a number or a word.
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// What a scalar was before its `${...}` were filled in.
#[derive(Debug, Clone)]
pub(crate) enum Secret {
    None,
    Filled {
        written: String,
    },
    /// Left as it was written, so nothing can be said about its value.
    Unread,
}

#[derive(Debug, Clone)]
pub struct Node {
    pub(crate) kind: Kind,
    pub(crate) place: Place,
    pub(crate) secret: Secret,
}

impl Node {
    pub(crate) fn new(kind: Kind, place: Place) -> Self {
        Self { kind, place, secret: Secret::None }
    }

    pub(crate) fn text(&self) -> &str {
        if let Kind::Scalar(text) = &self.kind { text } else { "" }
    }

    pub(crate) fn describe(&self) -> String {
        match &self.kind {
            Kind::Null => "an empty value".to_owned(),
            Kind::Scalar(text) => format!("`{text}`"),
            Kind::List(_) => "a list".to_owned(),
            Kind::Map(_) => "a map".to_owned(),
        }
    }

    /// The deepest node that exists along a path of keys and list positions.
    pub(crate) fn descend(&self, path: &[String]) -> &Self {
        let Some((step, rest)) = path.split_first() else { return self };
        let child = match &self.kind {
            Kind::List(items) => step.parse().ok().and_then(|index: usize| items.get(index)),
            Kind::Map(pairs) => pairs.iter().find(|(key, _)| key.text() == step).map(|(_, value)| value),
            Kind::Null | Kind::Scalar(_) => None,
        };
        // A single value may stand for a list of one, so a step that is not there is passed over.
        child.unwrap_or(self).descend(rest)
    }

    pub(crate) fn size(&self) -> usize {
        match &self.kind {
            Kind::Null | Kind::Scalar(_) => 1 + self.text().len() / 64,
            Kind::List(items) => 1 + items.iter().map(Self::size).sum::<usize>(),
            Kind::Map(pairs) => 1 + pairs.iter().map(|(key, value)| key.size() + value.size()).sum::<usize>(),
        }
    }

    pub(crate) fn fingerprint(&self) -> String {
        let mut text = String::new();
        match &self.kind {
            Kind::Null => Ok(()),
            Kind::Scalar(scalar) => write!(text, "{scalar:?}"),
            Kind::List(items) => items.iter().try_for_each(|item| write!(text, "[{}]", item.fingerprint())),
            Kind::Map(pairs) => {
                pairs.iter().try_for_each(|(key, value)| write!(text, "{{{:?}{}}}", key.text(), value.fingerprint()))
            }
        }
        .ok();
        text
    }
}
