//! Giving an event its time, once, at its source.

use std::sync::Arc;

use millrace_codecs::time::{self, Resolver, TimeFormat, Written, Zone};
use millrace_codecs::{json, lossy};
use millrace_model::Millis;
use millrace_model::options::{Invalid, ShortOr};
use millrace_rules::{Matcher, Regex};
use schemars::JsonSchema;
use serde::Deserialize;

/// Where a line has its time.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TimeOptions {
    /// Java's letters, strftime's, `epoch_seconds`, `epoch_millis` or `epoch_micros`. Default: any usual spelling.
    format: Option<TimeFormat>,
    /// A regex whose first group is the time.
    regex: Option<String>,
    /// The key of a JSON line that holds the time.
    key: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) enum TimeRule {
    #[default]
    None,
    Clock,
    Anywhere(TimeFormat),
    Regex(Box<Regex>, Option<TimeFormat>),
    Key(String, Option<TimeFormat>),
}

impl TimeRule {
    pub fn new(options: ShortOr<String, TimeOptions>) -> Result<Self, Invalid> {
        let TimeOptions { format, regex, key } = match options {
            ShortOr::Short(word) if word == "clock" => return Ok(Self::Clock),
            ShortOr::Short(format) => return format.parse().map(Self::Anywhere).map_err(Invalid::new),
            ShortOr::Full(options) => options,
        };
        match (regex, key, format) {
            (Some(regex), None, format) => {
                Ok(Self::Regex(Box::new(Regex::new(&regex).map_err(|invalid| invalid.within("regex"))?), format))
            }
            (None, Some(key), format) => Ok(Self::Key(key, format)),
            (None, None, Some(format)) => Ok(Self::Anywhere(format)),
            _ => Err(Invalid::new("give a `format`, or one of `regex` and `key`")),
        }
    }
}

/// Finds times by the source's rule, else the protocol, else the line's first timestamp, else the line before,
/// else the clock.
pub struct Stamper {
    rule: Arc<TimeRule>,
    pub resolver: Resolver,
    matcher: Matcher,
    pub now: Millis,
    /// Events that had to take the clock's time. For the caller to take.
    pub by_clock: u64,
}

impl Stamper {
    /// The ledger's note for `by_clock`.
    pub const BY_CLOCK: &str = "timed by the clock";

    pub(crate) fn new(rule: Arc<TimeRule>, zone: Zone, now: Millis) -> Self {
        Self { rule, resolver: Resolver::new(zone), matcher: Matcher::default(), now, by_clock: 0 }
    }

    /// `previous` is the last time that was found in the same file or connection, and is kept up to date.
    #[inline(always)]
    pub fn stamp(&mut self, line: &[u8], protocol: Option<Millis>, previous: &mut Option<Millis>) -> Millis {
        let found = match *self.rule {
            TimeRule::None => None,
            TimeRule::Clock => return self.now,
            _ => self.by_rule(line).and_then(|written| self.millis(written)),
        };
        *previous = match found.or(protocol) {
            None => self.resolver.line_millis(line, self.now).or(*previous),
            found => found,
        };
        previous.unwrap_or_else(|| {
            self.by_clock += 1;
            self.now
        })
    }

    #[inline(always)]
    pub fn millis(&mut self, written: Written) -> Option<Millis> {
        self.resolver.micros(written, self.now).map(|micros| micros.div_euclid(1000))
    }

    fn by_rule(&mut self, line: &[u8]) -> Option<Written> {
        let read = |text: &str, format: &Option<TimeFormat>| {
            format.as_ref().map_or_else(|| time::parse(text).ok(), |format| format.parse(text))
        };
        match &*self.rule {
            TimeRule::None | TimeRule::Clock => None,
            TimeRule::Anywhere(format) => format.find(line),
            TimeRule::Regex(regex, format) => {
                let text = lossy(line);
                let found = self.matcher.find(regex, &text, 0).ok()??;
                read(found.get(1).or(found.get(0))?, format)
            }
            TimeRule::Key(key, format) => {
                let (_, value) = json::top_level_values(line).find(|(name, _)| *name == key.as_bytes())?;
                let value = match value.strip_prefix(b"\"") {
                    Some(quoted) => quoted.split(|byte| *byte == b'"').next()?,
                    None => value.split(|byte| b",}".contains(byte)).next()?,
                };
                read(&lossy(value).replace("\\/", "/"), format)
            }
        }
    }
}
