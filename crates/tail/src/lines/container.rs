//! The log files of container runtimes.

use std::borrow::Cow;
use std::path::Path;

use millrace_codecs::time::{self, Written};
use millrace_codecs::{json, lossy};
use millrace_model::Shared;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LineFormat {
    /// The event itself.
    #[default]
    Text,
    /// A record of containerd or CRI-O.
    Cri,
    /// A record of Docker's `json-file` driver.
    Docker,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Output {
    Stdout,
    Stderr,
}

impl Output {
    pub fn name(self) -> &'static str {
        if self == Self::Stdout { "stdout" } else { "stderr" }
    }
}

/// A line, or a part of one that the runtime found too long.
pub struct Piece<'a> {
    pub text: Cow<'a, [u8]>,
    pub is_last: bool,
    pub output: Option<Output>,
    pub time: Option<Written>,
}

impl<'a> Piece<'a> {
    pub fn plain(line: &'a [u8]) -> Self {
        Self { text: line.into(), is_last: true, output: None, time: None }
    }
}

impl LineFormat {
    /// `None` if the line is not in this format.
    #[inline]
    pub fn read(self, line: &[u8]) -> Option<Piece<'_>> {
        match self {
            Self::Text => Some(Piece::plain(line)),
            Self::Cri => cri(line),
            Self::Docker => docker(line),
        }
    }
}

/// `2026-12-25T10:00:00.123456789Z stdout F text`
fn cri(line: &[u8]) -> Option<Piece<'_>> {
    let mut parts = line.splitn(4, |byte| *byte == b' ');
    let time = time::parse(str::from_utf8(parts.next()?).ok()?).ok()?;
    let output = parts.next().and_then(|name| {
        [Output::Stdout, Output::Stderr].into_iter().find(|output| output.name().as_bytes() == name)
    })?;
    let is_last = match parts.next()? {
        [b'F'] | [b'F', b':', ..] => true,
        [b'P'] | [b'P', b':', ..] => false,
        _ => return None,
    };
    Some(Piece { text: parts.next().unwrap_or_default().into(), is_last, output: Some(output), time: Some(time) })
}

/// `{"log":"text\n","stream":"stdout","time":"..."}`
fn docker(line: &[u8]) -> Option<Piece<'static>> {
    #[derive(Deserialize)]
    struct Record<'a> {
        #[serde(borrow)]
        log: &'a RawValue,
        stream: Option<Output>,
        time: Option<&'a str>,
    }

    let line = lossy(line);
    let record: Record<'_> = serde_json::from_str(&line).ok()?;
    let mut text = json::as_text(record.log.get()).into_owned().into_bytes();
    let is_last = text.pop_if(|last| *last == b'\n').is_some();
    // A container with a terminal ends its lines as terminals do.
    text.pop_if(|last| is_last && *last == b'\r');
    Some(Piece {
        text: text.into(),
        is_last,
        output: record.stream,
        time: record.time.and_then(|time| time::parse(time).ok()),
    })
}

/// Adds the namespace, pod and container, if the path is one that the kubelet makes.
pub fn add_kubernetes_headers(path: &Path, shared: &mut Shared) {
    let mut names = path.iter().rev().filter_map(|name| name.to_str());
    let (file, parent, grandparent) =
        (names.next().unwrap_or_default(), names.next(), names.next().unwrap_or_default());
    let three = |name| <[&str; 3]>::try_from(str::split(name, '_').collect::<Vec<_>>()).ok();
    // `containers/<pod>_<namespace>_<container>-<id>.log`, or `pods/<namespace>_<pod>_<uid>/<container>/0.log`.
    let link = three(file).and_then(|[pod, namespace, rest]| Some([namespace, pod, rest.rsplit_once('-')?.0]));
    let numbered = file.starts_with(|c: char| c.is_ascii_digit());
    let real = three(grandparent).filter(|_| numbered).and_then(|[namespace, pod, _]| Some([namespace, pod, parent?]));
    for (name, value) in
        ["k8s.namespace", "k8s.pod", "k8s.container"].into_iter().zip(link.or(real).into_iter().flatten())
    {
        shared.set_header(name, value);
    }
}
