//! Syslog events as Flume's sources make them.

use millrace_codecs::lossy;
use millrace_codecs::time::{self, TimeFormat};
use millrace_model::options::{Invalid, List};
use millrace_rules::{Matcher, Regex, Replacement};
use schemars::JsonSchema;
use serde::Deserialize;

use super::parse::{Head, word};
use crate::listen::Draft;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "SyslogField")]
enum Field {
    /// The whole message, as it came.
    All,
    Priority,
    Version,
    Timestamp,
    Hostname,
}

/// Syslog events as Flume's sources make them.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "FlumeSyslog")]
pub struct FlumeOptions {
    /// As `multiport_syslogtcp` does, rather than `syslogtcp` and `syslogudp`.
    multiport: bool,
    /// The fields that stay in front of the body. Default: none.
    keep: List<Field>,
    /// One more layout, tried first.
    layout: Option<LayoutOptions>,
}

/// A layout of syslog messages.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SyslogLayout")]
struct LayoutOptions {
    /// Its five groups are the priority, the version, the time, the host and the body.
    regex: String,
    /// A regex whose matches in the time are replaced before that is read.
    search: Option<String>,
    /// What they are replaced with.
    #[serde(default)]
    replace: String,
    /// Default: any usual spelling.
    time_format: Option<TimeFormat>,
}

pub struct Flume {
    multiport: bool,
    keep: Vec<Field>,
    layout: Option<(Regex, Option<Replacement>, Option<TimeFormat>)>,
}

/// A message in its parts, as text.
struct Parts<'a> {
    version: Option<&'a str>,
    time: (&'a str, Option<time::Written>),
    host: &'a str,
    body: &'a [u8],
}

impl Flume {
    pub fn new(FlumeOptions { multiport, keep, layout }: FlumeOptions) -> Result<Self, Invalid> {
        let compile = |LayoutOptions { regex, search, replace, time_format }| {
            let edit = search.map(|search| Replacement::new(Regex::new(&search), &replace)).transpose()?;
            Ok((Regex::whole(&regex).map_err(|invalid| invalid.within("regex"))?, edit, time_format))
        };
        let layout = layout.map(compile).transpose().map_err(|invalid: Invalid| invalid.within("layout"))?;
        Ok(Self { multiport, keep: keep.0, layout })
    }

    fn by_layout<'a>(&self, text: &'a str) -> Option<Parts<'a>> {
        let ((regex, edit, format), mut matcher) = (self.layout.as_ref()?, Matcher::default());
        let found = matcher.find(regex, text, 0).ok()??;
        let [version, time, host, body] = [2, 3, 4, 5].map(|group| found.get(group));
        let time = time.unwrap_or("-");
        let edited =
            edit.as_ref().and_then(|edit| edit.apply(time, &mut matcher, 1024).ok()?).unwrap_or(time.to_owned());
        let written = format.as_ref().map_or_else(|| time::parse(&edited).ok(), |format| format.parse(&edited));
        Some(Parts {
            version,
            time: (time, written),
            host: host.unwrap_or("-"),
            body: body.unwrap_or_default().as_bytes(),
        })
    }

    pub fn push(&self, message: &[u8], draft: &mut Draft) {
        let (head, text) = (Head::parse(message), self.layout.as_ref().map(|_| lossy(message)));
        let standard = || {
            let mut body = Some(head.rest).filter(|_| head.is_whole)?;
            let time = head.time.map_or(("-", None), |(text, written)| (text, Some(written)));
            // A sender that leaves out its host must not lose the start of its message.
            let is_host = |word: &&str| {
                word.len() < head.rest.len() && (self.multiport || !(word.ends_with(':') || word.contains('[')))
            };
            Some(Parts { version: head.version, time, host: word(&mut body).filter(is_host)?, body })
        };
        let parts = text.as_deref().and_then(|text| self.by_layout(text)).or_else(standard);
        let invalid = ("flume.syslog.status", "Invalid");
        let (Some((priority, _)), Some((facility, severity))) = (head.priority, head.facility_and_severity()) else {
            let all = [invalid, ("Facility", "0"), ("Severity", "0")];
            return draft.push(message, None, &all[..if self.multiport { 1 } else { 3 }]);
        };
        let mut digits = itoa::Buffer::new();
        let mut headers =
            arrayvec::ArrayVec::<(&str, &str), 6>::from_iter([("Facility", facility), ("Severity", severity)]);
        let Some(parts) = parts else {
            return draft.push(message, None, if self.multiport { std::slice::from_ref(&invalid) } else { &headers });
        };
        let time = parts.time.1.and_then(|written| draft.stamper.millis(written));
        let names = if self.multiport { ["Priority", "Version"] } else { ["priority", "version"] };
        headers.push((names[0], priority));
        headers.extend(parts.version.map(|version| (names[1], version)));
        headers.extend(
            time.or(self.multiport.then_some(draft.stamper.now)).map(|time| ("timestamp", digits.format(time))),
        );
        headers.extend((self.multiport || parts.host != "-").then_some(("host", parts.host)));
        if self.keep.is_empty() || self.keep.contains(&Field::All) {
            return draft.push(if self.keep.is_empty() { parts.body } else { message }, time, &headers);
        }
        let mut body = Vec::with_capacity(message.len());
        if self.keep.contains(&Field::Priority) {
            body.extend(["<", priority, ">"].into_iter().flat_map(str::bytes));
        }
        let fields = [
            (Field::Version, parts.version),
            (Field::Timestamp, Some(parts.time.0)),
            (Field::Hostname, Some(parts.host)),
        ];
        for text in fields.into_iter().filter(|(field, _)| self.keep.contains(field)).filter_map(|(_, text)| text) {
            body.extend(text.bytes().chain([b' ']));
        }
        body.extend(parts.body);
        draft.push(&body, time, &headers);
    }
}
