//! Interceptors that only set or remove headers.

use millrace_model::EventBatch;
use millrace_model::options::{Invalid, List, ShortOr};
use millrace_net::machine;
use millrace_rules::{Matcher, Regex};
use millrace_runtime::stage::{Failure, Interceptor};
use millrace_runtime::{Effects, InterceptorType};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{push_with, without};

/// Gives every event a header, held once for the batch.
fn set(mut events: EventBatch, name: &str, value: &str, preserve: bool) -> EventBatch {
    if !preserve {
        events = without(events, |own| own == name);
    }
    if events.shared().header(name).is_none() {
        events.shared_mut().set_header(name, value);
    }
    events
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timestamp {
    /// Default: `timestamp`.
    header: Option<String>,
    /// Leaves the header of an event that has one.
    preserve: bool,
}

impl InterceptorType for Timestamp {
    const NAME: &str = "timestamp";
    const ABOUT: &str = "Sets a header to the clock's time, in milliseconds since 1970.";
    type Options = Self;

    fn plan(options: Self) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(options))
    }
}

impl Interceptor for Timestamp {
    fn apply(&self, events: EventBatch, effects: &mut Effects<'_>) -> Result<EventBatch, Failure> {
        Ok(set(events, self.header.as_deref().unwrap_or("timestamp"), &effects.now.to_string(), self.preserve))
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    /// Default: `host`.
    header: Option<String>,
    /// Gives the address that this machine's name resolves to, and not its full name.
    use_ip: bool,
    /// Leaves the header of an event that has one.
    preserve: bool,
}

impl InterceptorType for Host {
    const NAME: &str = "host";
    const ABOUT: &str = "Sets a header to this machine's full name or address.";
    type Options = Self;

    fn plan(options: Self) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(options))
    }
}

impl Interceptor for Host {
    fn apply(&self, events: EventBatch, _: &mut Effects<'_>) -> Result<EventBatch, Failure> {
        let value = if self.use_ip { machine::address().to_string() } else { machine::full_name().to_owned() };
        Ok(set(events, self.header.as_deref().unwrap_or("host"), &value, self.preserve))
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Static {
    /// The header's name.
    header: String,
    /// Its value.
    value: String,
    /// Leaves the header of an event that has one. Default: `true`.
    preserve: Option<bool>,
}

impl InterceptorType for Static {
    const NAME: &str = "static";
    const ABOUT: &str = "Sets a header to fixed text.";
    type Options = Self;

    fn plan(options: Self) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(options))
    }
}

impl Interceptor for Static {
    fn apply(&self, events: EventBatch, _: &mut Effects<'_>) -> Result<EventBatch, Failure> {
        Ok(set(events, &self.header, &self.value, self.preserve.unwrap_or(true)))
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Uuid {
    /// Default: `id`.
    header: Option<String>,
    /// Text to put before it.
    prefix: String,
    /// Leaves the header of an event that has one. Default: `true`.
    preserve: Option<bool>,
}

impl InterceptorType for Uuid {
    const NAME: &str = "uuid";
    const ABOUT: &str = "Sets a header to a random UUID for each event.";
    type Options = Self;

    fn plan(options: Self) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(options))
    }
}

impl Interceptor for Uuid {
    fn apply(&self, events: EventBatch, _: &mut Effects<'_>) -> Result<EventBatch, Failure> {
        let name = self.header.as_deref().unwrap_or("id");
        Ok(events.rebuild(|event, out| match self.preserve != Some(false) && event.header(name).is_some() {
            true => out.push_event(event),
            false => push_with(out, event, event.body, &[(name, format!("{}{}", self.prefix, uuid::Uuid::new_v4()))]),
        }))
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "RemoveHeader")]
pub struct RemoveOptions {
    /// The headers to remove.
    names: List<String>,
    /// Also those whose whole name this regex matches.
    regex: Option<String>,
}

impl From<List<String>> for RemoveOptions {
    fn from(names: List<String>) -> Self {
        Self { names, regex: None }
    }
}

pub struct RemoveHeader(List<String>, Option<Regex>);

impl InterceptorType for RemoveHeader {
    const NAME: &str = "remove_header";
    const ABOUT: &str = "Removes headers.";
    type Options = ShortOr<List<String>, RemoveOptions>;

    fn plan(options: Self::Options) -> Result<Box<dyn Interceptor>, Invalid> {
        let RemoveOptions { names, regex } = options.into_full();
        Ok(Box::new(Self(
            names,
            regex.as_deref().map(Regex::whole).transpose().map_err(|invalid| invalid.within("regex"))?,
        )))
    }
}

impl Interceptor for RemoveHeader {
    fn apply(&self, events: EventBatch, _: &mut Effects<'_>) -> Result<EventBatch, Failure> {
        let mut matcher = Matcher::default();
        let mut matches =
            |name: &str| self.1.as_ref().is_some_and(|regex| matcher.is_match(regex, name).unwrap_or(false));
        Ok(without(events, |name| self.0.iter().any(|unwanted| unwanted == name) || matches(name)))
    }
}
