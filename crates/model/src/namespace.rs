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

    /// The namespace of a database's table. `shard` is the physical table, if several are merged.
    pub fn for_table(
        system: &str,
        instance: &str,
        (schema, table): (&str, &str),
        version: u32,
        shard: Option<&str>,
    ) -> Self {
        Self([system, instance, schema, table, &version.to_string(), "0", shard.unwrap_or("0")].map(Self::part))
    }

    /// `schema.table`.
    pub fn qualified(&self) -> String {
        format!("{}.{}", self.0[2], self.0[3])
    }

    pub fn version(&self) -> u32 {
        self.0[4].parse().unwrap_or(0)
    }

    pub fn in_version(&self, version: u32) -> Self {
        let mut parts = self.0.clone();
        parts[4] = version.to_string();
        Self(parts)
    }

    /// As DBus's router names it for a tenant, with a version that is so much higher.
    pub fn for_tenant(&self, tenant: &str, later: u32) -> Self {
        let mut parts = self.0.clone();
        (parts[1], parts[4]) = (format!("{}!{tenant}", parts[1]), self.version().saturating_add(later).to_string());
        Self(parts)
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
