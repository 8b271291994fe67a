//! Interceptors that cut, convert or show the body.

use millrace_codecs::Charset;
use millrace_model::EventBatch;
use millrace_model::options::Invalid;
use millrace_runtime::stage::{Failure, Interceptor};
use millrace_runtime::{Effects, InterceptorType};
use schemars::JsonSchema;
use serde::Deserialize;

use super::push_with;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cut {
    /// The most characters in one event.
    max_chars: std::num::NonZeroU32,
}

impl InterceptorType for Cut {
    const NAME: &str = "cut";
    const ABOUT: &str = "Cuts a long event into several, counted, each with a header such as `cut: 2/3`.";
    type Options = Self;

    fn plan(options: Self) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(options))
    }
}

impl Interceptor for Cut {
    fn apply(&self, events: EventBatch, effects: &mut Effects<'_>) -> Result<EventBatch, Failure> {
        let most = self.max_chars.get() as usize;
        if events.iter().all(|event| event.body.len() <= most) {
            return Ok(events);
        }
        Ok(events.rebuild(|event, out| {
            let starts = (0..event.body.len()).filter(|at| *at == 0 || event.body[*at] & 0xc0 != 0x80);
            let bounds: Vec<usize> = starts.step_by(most).chain([event.body.len()]).collect();
            let pieces @ 2.. = bounds.len() - 1 else { return out.push_event(event) };
            for (ends, number) in bounds.windows(2).zip(1..) {
                push_with(out, event, &event.body[ends[0]..ends[1]], &[("cut", format!("{number}/{pieces}"))]);
            }
            effects.added += pieces as u64 - 1;
            effects.ledger.note(&format!("events cut at {most} characters"), 1);
        }))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "InvalidBytes")]
enum Invalids {
    /// With U+FFFD.
    #[default]
    Replace,
    /// With nothing, as is U+FFFD itself.
    Remove,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Recode {
    /// What bytes that are not UTF-8 are replaced with. Default: `replace`.
    invalid: Invalids,
    /// The encoding to give the body, by any WHATWG label but UTF-16's. Default: `utf-8`.
    to: Charset,
}

impl InterceptorType for Recode {
    const NAME: &str = "recode";
    const ABOUT: &str = "Makes the body valid text, in UTF-8 or another encoding.";
    type Options = Self;

    fn plan(options: Self) -> Result<Box<dyn Interceptor>, Invalid> {
        options.to.check_has_ascii_lines().map_err(|invalid| invalid.within("to"))?;
        Ok(Box::new(options))
    }
}

impl Interceptor for Recode {
    fn apply(&self, events: EventBatch, effects: &mut Effects<'_>) -> Result<EventBatch, Failure> {
        Ok(events.rebuild(|event, out| {
            let (mut text, is_damaged) = encoding_rs::UTF_8.decode_without_bom_handling(event.body);
            if self.invalid == Invalids::Remove && text.contains('\u{fffd}') {
                text = text.replace('\u{fffd}', "").into();
            }
            let (body, _, is_unmappable) = self.to.0.encode(&text);
            effects
                .ledger
                .note("events in which `recode` replaced or removed something", (is_damaged || is_unmappable).into());
            out.push_full(&body, event.time, event.key, event.own_headers());
        }))
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Log {}

impl InterceptorType for Log {
    const NAME: &str = "log";
    const ABOUT: &str = "Writes each event into Millrace's own log, as it is at that point.";
    type Options = Self;

    fn plan(options: Self) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(options))
    }
}

impl Interceptor for Log {
    fn apply(&self, events: EventBatch, _: &mut Effects<'_>) -> Result<EventBatch, Failure> {
        for event in events.iter() {
            let (headers, body) = (event.headers().collect::<Vec<_>>(), millrace_codecs::lossy(event.body));
            tracing::info!(?headers, ?body, "received");
        }
        Ok(events)
    }
}
