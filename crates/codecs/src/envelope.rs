//! The wrappers that other shippers put around a line: where each has the host and the time, and its heartbeats.

use std::borrow::Cow;

use millrace_model::{Event, EventBatch, Millis, Namespace};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::time::{self, Resolver};
use crate::{json, lossy, ums};

const BEAT: &str = "dbus-heartbeat";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Envelope {
    /// `host` or `host.name`, and `@timestamp`.
    Logstash,
    /// `beat.hostname`, `host.name` or `agent.hostname`, and `@timestamp`.
    Filebeat,
    /// `host`, and the milliseconds in the Kafka record's key, or else `timestamp`.
    Flume,
    /// A log table's host in the namespace, and the first row's `ums_ts_`.
    Ums,
}

/// A record that is not a line of a log.
#[derive(Debug, PartialEq, Eq)]
pub enum Unusual {
    Heartbeat { host: String, time: Millis },
    Undecodable(String),
}

pub struct Opened {
    /// One for each record, with the whole body, and the host and time that it gives.
    pub events: EventBatch,
    /// By position, in order.
    pub unusual: Vec<(usize, Unusual)>,
}

/// The keys of a JSON envelope that matter. Any of them may hold anything.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Keys<'a> {
    host: Option<&'a RawValue>,
    beat: Option<&'a RawValue>,
    agent: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
    hostname: Option<&'a RawValue>,
    #[serde(rename = "@timestamp")]
    stamp: Option<&'a RawValue>,
    timestamp: Option<&'a RawValue>,
    clock: Option<&'a RawValue>,
    #[serde(rename = "type")]
    kind: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
}

fn text(value: Option<&RawValue>) -> Option<Cow<'_, str>> {
    value.map(RawValue::get).filter(|json| !json.starts_with(['{', '['])).map(json::as_text)
}

/// A host is a name, or an object that holds one. A shipper's own `name` is whatever it was told, so it comes last.
fn host_in(value: Option<&RawValue>, by_name: bool) -> Option<Cow<'_, str>> {
    text(value).or_else(|| {
        let inner: Keys<'_> = serde_json::from_str(value?.get()).ok()?;
        if by_name { text(inner.name).or(text(inner.hostname)) } else { text(inner.hostname).or(text(inner.name)) }
    })
}

struct Label {
    host: Option<String>,
    time: Option<Millis>,
    is_beat: bool,
}

impl Envelope {
    pub fn open(self, records: &EventBatch, resolver: &mut Resolver, now: Millis) -> Opened {
        let (mut unusual, mut index) = (Vec::new(), 0);
        let mut millis = |text: &str| Some(resolver.micros(time::parse(text).ok()?, now)?.div_euclid(1000));
        let events = records.rebuild(|event, out| {
            let body = lossy(event.body);
            let body = body.trim_start_matches('\u{feff}').trim_ascii_start();
            let label =
                if self == Self::Ums { read_ums(body, &mut millis) } else { self.read(body, event, &mut millis) };
            match label {
                Ok(Label { host, time, is_beat }) => {
                    let (host, time) = (host.filter(|host| !host.is_empty()), time.unwrap_or(event.time));
                    let kept = event.own_headers().filter(|(name, _)| *name != "host" || host.is_none());
                    out.push_full(event.body, time, event.key, kept.chain(host.as_deref().map(|host| ("host", host))));
                    let host = || host.or(event.header("host").map(str::to_owned)).unwrap_or_default();
                    unusual.extend(is_beat.then(|| (index, Unusual::Heartbeat { host: host(), time })));
                }
                Err(why) => {
                    out.push_event(event);
                    unusual.push((index, Unusual::Undecodable(why)));
                }
            }
            index += 1;
        });
        Opened { events, unusual }
    }

    fn read(
        self,
        body: &str,
        event: &Event<'_>,
        millis: &mut impl FnMut(&str) -> Option<Millis>,
    ) -> Result<Label, String> {
        let wrong = |why: &dyn std::fmt::Display| format!("it is not an envelope of {self:?}'s: {why}");
        if !body.starts_with('{') {
            return Err(wrong(&"it is not a JSON object"));
        }
        let keys: Keys<'_> = serde_json::from_str(body).map_err(|error| wrong(&error))?;
        let is_beat = text(keys.kind).is_some_and(|kind| kind.contains(BEAT));
        // Filebeat reads the beat from a file, so that is text within its own envelope.
        let message = text(keys.message.filter(|_| is_beat));
        let inner: Keys<'_> = message.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let host = [(inner.host, true), (keys.beat, false), (keys.host, true), (keys.agent, false)]
            .into_iter()
            .find_map(|(value, by_name)| host_in(value, by_name));
        // A beat's `@timestamp` may have no zone, but its clock needs none.
        let clock = text(inner.clock.or(keys.clock).filter(|_| is_beat)).and_then(|clock| clock.parse::<i64>().ok());
        let key = || str::from_utf8(event.key?).ok()?.parse().ok();
        let time = clock.and_then(|seconds| seconds.checked_mul(1000)).or_else(|| match self {
            Self::Flume => key().or_else(|| millis(&text(keys.timestamp.or(keys.stamp))?)),
            _ => millis(&text(keys.stamp)?),
        });
        Ok(Label { host: host.map(Cow::into_owned), time, is_beat })
    }
}

fn read_ums(body: &str, millis: &mut impl FnMut(&str) -> Option<Millis>) -> Result<Label, String> {
    let message = ums::Message::parse(body).map_err(|error| error.0)?;
    let namespace = Namespace::parse(&message.namespace).ok();
    let host = namespace.as_ref().map(Namespace::host).filter(|host| !["0", "*"].contains(host));
    let column = message.fields.iter().position(|field| field.name.eq_ignore_ascii_case(ums::TIME));
    let time = column.zip(message.rows.first()).and_then(|(column, row)| millis(&json::as_text(row[column])));
    Ok(Label { host: host.map(str::to_owned), time, is_beat: message.protocol == "data_increment_heartbeat" })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use millrace_model::EventsBuilder;

    use super::*;

    fn open(envelope: Envelope, body: &str, key: Option<&str>) -> (Option<String>, Millis, Option<Unusual>) {
        let mut records = EventsBuilder::default();
        records.push_full(body.as_bytes(), 7, key.map(str::as_bytes), [].into_iter());
        let mut resolver = Resolver::new("Asia/Shanghai".parse().unwrap());
        let mut opened = envelope.open(&records.finish(Arc::default()), &mut resolver, 0);
        let event = opened.events.iter().next().unwrap();
        assert_eq!(event.body, body.as_bytes());
        (event.header("host").map(str::to_owned), event.time, opened.unusual.pop().map(|(_, unusual)| unusual))
    }

    #[test]
    fn old_and_new_shippers_give_their_host_and_time() {
        let stamp = r#""@timestamp":"2020-01-01T00:00:01.5Z""#;
        for (envelope, host) in [
            (Envelope::Logstash, r#""host":"h""#),
            (Envelope::Logstash, r#""host":{"name":"h"}"#),
            (Envelope::Filebeat, r#""host":"other","beat":{"name":"x","hostname":"h"}"#),
            (Envelope::Filebeat, r#""host":{},"agent":{"hostname":"h"},"type":[1]"#),
        ] {
            let expected = (Some("h".to_owned()), 1_577_836_801_500, None);
            assert_eq!(open(envelope, &format!("{{{host},{stamp}}}"), None), expected, "{host}");
        }
        assert_eq!(open(Envelope::Flume, "{}", Some("1577836801500")), (None, 1_577_836_801_500, None));
        assert_eq!(open(Envelope::Logstash, r#"{"@timestamp":"soon"}"#, None), (None, 7, None));
    }

    #[test]
    fn what_is_no_envelope_is_told_apart() {
        for (envelope, body) in [(Envelope::Logstash, "[]"), (Envelope::Flume, "{"), (Envelope::Ums, "{}")] {
            assert!(matches!(open(envelope, body, None), (None, 7, Some(Unusual::Undecodable(_)))), "{body}");
        }
    }
}
