//! Events and rows as JSON documents, each on one line.

use millrace_codecs::{Item, json, lossy, time};
use millrace_model::{Event, Millis};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Document {
    /// `@timestamp`, the body as `message`, and the headers under `header`.
    #[default]
    Plain,
    /// The body itself, which must be a JSON object.
    Body,
    /// As Flume's Logstash serializer: `@message`, `@timestamp`, `@source`, `@type`, `@source_host`, `@source_path`,
    /// and the headers under `@fields`.
    Logstash,
    /// As Flume's dynamic serializer: `body`, and the headers beside it.
    Dynamic,
}

fn is_object(text: &str) -> bool {
    text.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn key(out: &mut Vec<u8>, name: &str) {
    out.extend((out.last() != Some(&b'{')).then_some(b','));
    json::write_string(out, name);
    out.push(b':');
}

fn timestamp(out: &mut Vec<u8>, millis: Millis) {
    key(out, "@timestamp");
    out.push(b'"');
    time::write_rfc3339(out, millis.saturating_mul(1000));
    out.push(b'"');
}

impl Document {
    /// Flume embeds a value that is a JSON object.
    fn field(self, out: &mut Vec<u8>, name: &str, value: &str) {
        key(out, name);
        if self != Self::Plain && is_object(value) {
            json::write_raw(out, value)
        } else {
            json::write_string(out, value)
        }
    }

    fn headers(self, out: &mut Vec<u8>, event: &Event<'_>, under: &str) {
        key(out, under);
        out.push(b'{');
        event.headers().for_each(|(name, value)| self.field(out, name, value));
        out.push(b'}');
    }

    /// Returns whether bytes that are not UTF-8 had to be replaced.
    pub fn write(self, out: &mut Vec<u8>, event: &Event<'_>) -> Result<bool, String> {
        let body = lossy(event.body);
        out.extend((self != Self::Body).then_some(b'{'));
        match self {
            Self::Body if is_object(&body) => json::write_raw(out, body.trim()),
            Self::Body => return Err("its body is not a JSON object, which `document: body` needs".to_owned()),
            Self::Plain => {
                timestamp(out, event.time);
                self.field(out, "message", &body);
                self.headers(out, event, "header");
            }
            Self::Logstash => {
                self.field(out, "@message", &body);
                timestamp(out, Item::Event(*event).stamp().unwrap_or(event.time));
                for (name, header) in
                    [("@source", "source"), ("@type", "type"), ("@source_host", "host"), ("@source_path", "src_path")]
                {
                    event.header(header).into_iter().for_each(|value| self.field(out, name, value));
                }
                self.headers(out, event, "@fields");
            }
            Self::Dynamic => {
                self.field(out, "body", &body);
                let own = |name| if name == "body" { "header_body" } else { name };
                event.headers().for_each(|(name, value)| self.field(out, own(name), value));
            }
        }
        out.extend((self != Self::Body).then_some(b'}'));
        Ok(body.as_bytes() != event.body)
    }
}

/// A row's JSON, with its time as `@timestamp` unless it has such a column.
pub fn write_row(out: &mut Vec<u8>, object: &[u8], millis: Millis) {
    out.extend_from_slice(object.strip_suffix(b"}").unwrap_or(object));
    if json::top_level_values(object).all(|(name, _)| name != b"@timestamp") {
        timestamp(out, millis);
    }
    out.push(b'}');
}
