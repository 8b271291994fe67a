use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Malformed;

/// A table's full name in UMS: system, instance, database, table, version and two partitions.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Namespace([String; 7]);

impl Namespace {
    /// The namespace of a log table, given its first four parts. The sixth stands for each row's host.
    pub fn for_log(prefix: &str, version: u32) -> Result<Self, Malformed> {
        let parts: Vec<&str> = prefix.split('.').collect();
        if parts.len() != 4 || parts.iter().any(|part| part.is_empty() || part.contains(char::is_whitespace)) {
            return Err(Malformed(format!(
                "`{prefix}` is not four names joined by dots, such as `log.prod.shop.orders`"
            )));
        }
        Self::parse(&format!("{prefix}.{version}.*.0"))
    }

    /// Reads seven parts, or the six that DBus 0.4 wrote for logs, which lack the system.
    pub fn parse(text: &str) -> Result<Self, Malformed> {
        let mut parts: Vec<String> = text.split('.').map(str::to_owned).collect();
        if parts.len() == 6 {
            parts.insert(0, "log".to_owned());
        }
        let wrong = |parts: Vec<String>| Malformed(format!("namespace `{text}` has {} parts, not seven", parts.len()));
        parts.try_into().map(Self).map_err(wrong)
    }

    /// Makes a name fit to be one part: parts are joined by dots, with no escaping.
    pub fn part(name: &str) -> String {
        if name.is_empty() { "_".to_owned() } else { name.replace(|c: char| c == '.' || c.is_whitespace(), "_") }
    }

    /// The host of a log table's rows, or `*`.
    pub fn host(&self) -> &str {
        &self.0[5]
    }

    pub fn table(&self) -> &str {
        &self.0[3]
    }

    /// The namespace of the rows that came from `host`. Only a wildcard is replaced.
    pub fn on_host(&self, host: &str) -> Self {
        let mut parts = self.0.clone();
        if parts[5] == "*" && !host.is_empty() {
            parts[5] = Self::part(host);
        }
        Self(parts)
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}
