//! Interceptors: what is done to events between a source and its topics.

mod body;
mod headers;
mod json;
mod lua;
mod regex;
mod select;

use millrace_model::{Event, EventBatch, EventsBuilder};
use millrace_runtime::Registry;

pub fn register(registry: Registry) -> Registry {
    registry
        .interceptor::<body::Cut>()
        .interceptor::<body::Log>()
        .interceptor::<body::Recode>()
        .interceptor::<headers::Host>()
        .interceptor::<headers::RemoveHeader>()
        .interceptor::<headers::Static>()
        .interceptor::<headers::Timestamp>()
        .interceptor::<headers::Uuid>()
        .interceptor::<json::Json>()
        .interceptor::<lua::Lua>()
        .interceptor::<regex::RegexExtractor>()
        .interceptor::<regex::RegexFilter>()
        .interceptor::<regex::SearchReplace>()
        .interceptor::<select::Drop>()
        .interceptor::<select::Filter>()
}

/// Copies an event, with these headers in the place of any of the same names.
fn push_with<V: AsRef<str>>(out: &mut EventsBuilder, event: &Event<'_>, body: &[u8], set: &[(&str, V)]) {
    let kept = event.own_headers().filter(|(name, _)| set.iter().all(|(new, _)| new != name));
    out.push_full(body, event.time, event.key, kept.chain(set.iter().map(|(name, value)| (*name, value.as_ref()))));
}

/// The events without the headers that `unwanted` chooses.
fn without(mut events: EventBatch, mut unwanted: impl FnMut(&str) -> bool) -> EventBatch {
    events.shared_mut().headers.retain(|(name, _)| !unwanted(name));
    if !events.iter().flat_map(|event| event.own_headers()).any(|(name, _)| unwanted(name)) {
        return events;
    }
    events.rebuild(|event, out| {
        let kept: Vec<_> = event.own_headers().filter(|(name, _)| !unwanted(name)).collect();
        out.push_full(event.body, event.time, event.key, kept.into_iter());
    })
}
