//! The `json` interceptor, which does what most users' own Flume interceptors do.

use std::collections::BTreeMap;

use millrace_codecs::time::{self, Resolver, Zone};
use millrace_codecs::{json, lossy};
use millrace_model::EventBatch;
use millrace_model::options::{Invalid, Pairs};
use millrace_runtime::stage::{Failure, Interceptor};
use millrace_runtime::{Effects, InterceptorType};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::push_with;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "InvalidJson")]
enum Fate {
    /// It is counted as filtered.
    #[default]
    Drop,
    /// It goes on as it is.
    Keep,
    /// It goes to `_dead`.
    Dead,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "JsonInterceptor")]
pub struct Json {
    /// What becomes of an event whose body is not a JSON object or array. Default: `drop`.
    invalid: Fate,
    /// Headers, each with the field to copy into it; `a.b` is `b` within `a`. A missing field sets nothing. The
    /// header `timestamp` gets milliseconds since 1970, whether the field has those, seconds or a date.
    headers: Pairs,
    /// The zone of a date that is written without one. Default: the machine's.
    zone: Option<Zone>,
}

impl InterceptorType for Json {
    const NAME: &str = "json";
    const ABOUT: &str = "Drops events that are not JSON, and copies fields of the others into headers.";
    type Options = Self;

    fn plan(options: Self) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(options))
    }
}

type Object<'a> = BTreeMap<std::borrow::Cow<'a, str>, &'a RawValue>;

/// A key that itself has dots wins over a path.
fn field<'a>(object: &Object<'a>, path: &str) -> Option<&'a str> {
    let nested = || {
        let (first, rest) = path.split_once('.')?;
        field(&serde_json::from_str(object.get(first)?.get()).ok()?, rest)
    };
    object.get(path).map(|value| value.get()).or_else(nested).filter(|value| *value != "null")
}

impl Interceptor for Json {
    fn apply(&self, events: EventBatch, effects: &mut Effects<'_>) -> Result<EventBatch, Failure> {
        let (mut resolver, now) = (Resolver::new(self.zone.clone().unwrap_or_default()), effects.now);
        Ok(events.rebuild(|event, out| {
            let text = lossy(event.body);
            let text = text.trim_start_matches('\u{feff}').trim_ascii();
            let object = match text.starts_with('[') {
                true => serde_json::from_str::<serde::de::IgnoredAny>(text).map(|_| Object::new()),
                false => serde_json::from_str(text),
            };
            let Ok(object) = object else {
                effects.ledger.note("events that are not JSON", 1);
                return match self.invalid {
                    Fate::Drop => {}
                    Fate::Keep => out.push_event(event),
                    Fate::Dead => effects.reject(event, "json: the body is not a JSON object or array"),
                };
            };
            let found = self.headers.0.iter().filter_map(|(name, path)| {
                let value = json::as_text(field(&object, path)?);
                let time = (name == "timestamp").then(|| resolver.micros(time::parse(&value).ok()?, now)).flatten();
                Some((&**name, time.map_or(value, |micros| micros.div_euclid(1000).to_string().into())))
            });
            push_with(out, event, event.body, &found.collect::<Vec<_>>());
        }))
    }
}
