//! Interceptors that search the body with a regex in Java's dialect. An event on which one gives up goes to `_dead`.

use std::borrow::Cow;

use millrace_codecs::time::{Resolver, TimeFormat, Zone};
use millrace_codecs::{Charset, lossy};
use millrace_model::EventBatch;
use millrace_model::options::{Invalid, List, ShortOr};
use millrace_rules::{Matcher, Regex, Replacement};
use millrace_runtime::stage::{Failure, Interceptor};
use millrace_runtime::{Effects, InterceptorType};
use schemars::JsonSchema;
use serde::Deserialize;

use super::push_with;

fn compile(regex: &str) -> Result<Regex, Invalid> {
    Regex::with_cr(regex).map_err(|invalid| invalid.within("regex"))
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "RegexFilter")]
pub struct FilterOptions {
    /// It may match anywhere in the body.
    regex: String,
    /// Drops the events that match, and keeps the others.
    #[serde(default)]
    exclude: bool,
}

impl From<String> for FilterOptions {
    fn from(regex: String) -> Self {
        Self { regex, exclude: false }
    }
}

pub struct RegexFilter(Regex, bool);

impl InterceptorType for RegexFilter {
    const NAME: &str = "regex_filter";
    const ABOUT: &str = "Keeps only the events that a regex matches, or only the others.";
    type Options = ShortOr<String, FilterOptions>;

    fn plan(options: Self::Options) -> Result<Box<dyn Interceptor>, Invalid> {
        let FilterOptions { regex, exclude } = options.into_full();
        Ok(Box::new(Self(compile(&regex)?, exclude)))
    }
}

impl Interceptor for RegexFilter {
    fn apply(&self, events: EventBatch, effects: &mut Effects<'_>) -> Result<EventBatch, Failure> {
        let mut matcher = Matcher::default();
        Ok(events.retain(|event| {
            let matches = matcher.is_match(&self.0, &lossy(event.body));
            matches
                .inspect_err(|why| effects.reject(event, &format!("regex_filter: {why}")))
                .is_ok_and(|matches| matches != self.1)
        }))
    }
}

/// A header that a group of the regex fills.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ExtractedHeader")]
struct Extracted {
    /// The header's name.
    name: String,
    /// Reads the group as a time in this format, and gives its milliseconds since 1970.
    time_format: Option<TimeFormat>,
}

impl From<String> for Extracted {
    fn from(name: String) -> Self {
        Self { name, time_format: None }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "RegexExtractor")]
pub struct ExtractorOptions {
    /// Its first match counts. An event that it does not match is left as it is.
    regex: String,
    /// A header for each group, in order.
    headers: List<ShortOr<String, Extracted>>,
    /// The zone of times that are written without one. Default: the machine's.
    zone: Option<Zone>,
}

pub struct RegexExtractor(Regex, Vec<Extracted>, Zone);

impl InterceptorType for RegexExtractor {
    const NAME: &str = "regex_extractor";
    const ABOUT: &str = "Copies the groups of a regex into headers.";
    type Options = ExtractorOptions;

    fn plan(ExtractorOptions { regex, headers, zone }: Self::Options) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(Self(
            compile(&regex)?,
            headers.0.into_iter().map(ShortOr::into_full).collect(),
            zone.unwrap_or_default(),
        )))
    }
}

impl Interceptor for RegexExtractor {
    fn apply(&self, events: EventBatch, effects: &mut Effects<'_>) -> Result<EventBatch, Failure> {
        let (mut matcher, mut resolver, now) = (Matcher::default(), Resolver::new(self.2.clone()), effects.now);
        Ok(events.rebuild(|event, out| {
            let text = lossy(event.body);
            let headers = matcher.find(&self.0, &text, 0).map_err(|why| why.to_string()).and_then(|found| {
                let groups =
                    self.1.iter().zip(1..).filter_map(|(header, group)| Some((header, found.as_ref()?.get(group)?)));
                let values = groups.map(|(Extracted { name, time_format }, text)| {
                    let Some(format) = time_format else { return Ok((&**name, Cow::Borrowed(text))) };
                    let micros = format.parse(text).and_then(|written| resolver.micros(written, now));
                    let wrong = || format!("the group for `{name}` is not a time in the format `{}`", format.as_str());
                    Ok((&**name, micros.ok_or_else(wrong)?.div_euclid(1000).to_string().into()))
                });
                values.collect::<Result<Vec<_>, String>>()
            });
            match headers {
                Ok(headers) => push_with(out, event, event.body, &headers),
                Err(why) => effects.reject(event, &format!("regex_extractor: {why}")),
            }
        }))
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SearchReplace")]
pub struct ReplaceOptions {
    /// Each of its matches is replaced.
    regex: String,
    /// What with; `$1` and `${name}` are groups. Default: nothing.
    #[serde(default)]
    with: String,
    /// The encoding that the body is in, and stays in. Default: `utf-8`.
    #[serde(default)]
    encoding: Charset,
}

pub struct SearchReplace(Replacement, Charset);

impl InterceptorType for SearchReplace {
    const NAME: &str = "search_replace";
    const ABOUT: &str = "Replaces each match of a regex in the body.";
    type Options = ReplaceOptions;

    fn plan(ReplaceOptions { regex, with, encoding }: Self::Options) -> Result<Box<dyn Interceptor>, Invalid> {
        encoding.check_has_ascii_lines().map_err(|invalid| invalid.within("encoding"))?;
        Ok(Box::new(Self(Replacement::new(Regex::with_cr(&regex), &with)?, encoding)))
    }
}

impl Interceptor for SearchReplace {
    fn apply(&self, events: EventBatch, effects: &mut Effects<'_>) -> Result<EventBatch, Failure> {
        let (mut matcher, encoding) = (Matcher::default(), self.1.0);
        Ok(events.rebuild(|event, out| {
            let (text, is_damaged) = encoding.decode_without_bom_handling(event.body);
            match self.0.apply(&text, &mut matcher, ((64 << 10) + 200 * text.len()).min(64 << 20)) {
                Ok(None) => out.push_event(event),
                Ok(Some(body)) => {
                    effects
                        .ledger
                        .note("events in which `search_replace` replaced invalid bytes too", is_damaged.into());
                    out.push_full(&encoding.encode(&body).0, event.time, event.key, event.own_headers())
                }
                Err(why) => effects.reject(event, &format!("search_replace: {why}")),
            }
        }))
    }
}
