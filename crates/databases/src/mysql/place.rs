//! A place in the binary log: by GTIDs where the server has them, so that it holds on another server too.

use std::collections::BTreeMap;
use std::fmt;

use mysql_async::{GnoInterval, Sid};
use mysql_common::packets::Tag;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::capture::Point;

/// Stored as JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    /// The one that the file is of.
    pub server: String,
    pub file: String,
    pub offset: u64,
    /// MySQL's.
    pub gtids: Option<GtidSet>,
    /// MariaDB's: by domain, the last server and number.
    pub domains: Option<BTreeMap<u32, (u32, u64)>>,
    /// By XA transaction that is prepared, the tables that it has changed.
    pub prepared: BTreeMap<String, Vec<crate::changes::Name>>,
}

pub fn point(file: &str, offset: u64) -> Point {
    file.rsplit('.').next().and_then(|number| number.parse::<u64>().ok()).unwrap_or(0) << 36 | offset
}

pub fn parse_domains(text: &str) -> BTreeMap<u32, (u32, u64)> {
    let one = |gtid: &str| match gtid.trim().split('-').collect::<Vec<_>>()[..] {
        [domain, server, number] => Some((domain.parse().ok()?, (server.parse().ok()?, number.parse().ok()?))),
        _ => None,
    };
    text.split(',').filter_map(one).collect()
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.gtids, &self.domains) {
            (Some(gtids), _) => f.write_str(&String::from(gtids.clone())),
            (_, Some(domains)) => {
                let each = domains.iter().map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
                f.write_str(&each.collect::<Vec<_>>().join(","))
            }
            _ => write!(f, "{}:{}", self.file, self.offset),
        }
    }
}

/// By server and tag, the first and the last numbers of each run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct GtidSet(BTreeMap<(Uuid, String), Vec<(u64, u64)>>);

impl GtidSet {
    pub fn add(&mut self, source: (Uuid, String), (first, last): (u64, u64)) {
        let runs = self.0.entry(source).or_default();
        runs.insert(runs.partition_point(|(start, _)| *start < first), (first, last));
        runs.dedup_by(|next, run| {
            let is_joined = next.0 <= run.1.saturating_add(1);
            run.1 = if is_joined { run.1.max(next.1) } else { run.1 };
            is_joined
        });
    }

    pub fn sids(&self) -> Vec<Sid<'static>> {
        let one = |((server, tag), runs): (&(Uuid, String), &Vec<(u64, u64)>)| {
            let runs = runs.iter().map(|(first, last)| GnoInterval::new(*first, last + 1)).collect();
            Tag::new(tag.clone()).into_iter().fold(Sid::new(server.into_bytes()).with_intervals(runs), Sid::with_tag)
        };
        self.0.iter().map(one).collect()
    }
}

impl From<String> for GtidSet {
    fn from(text: String) -> Self {
        let mut set = Self::default();
        for mut parts in text.split(',').map(|one| one.trim().split(':')) {
            let (Some(Ok(server)), mut tag) = (parts.next().map(Uuid::parse_str), "") else { continue };
            for part in parts {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                match first.parse().ok().zip(last.parse().ok()) {
                    Some(run) => set.add((server, tag.to_owned()), run),
                    None => tag = part,
                }
            }
        }
        set
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        let one = |((server, tag), runs): (&(Uuid, Self), &Vec<(u64, u64)>)| {
            let runs: Self = runs.iter().map(|(first, last)| format!(":{first}-{last}")).collect();
            format!("{server}{}{tag}{runs}", if tag.is_empty() { "" } else { ":" })
        };
        set.0.iter().map(one).collect::<Vec<_>>().join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_keeps_its_gaps_and_tags() {
        let id = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
        let mut set = GtidSet::from(format!("{id}:1-5:7:11-18:blue:3,\n"));
        [6, 9].into_iter().for_each(|number| set.add((id.parse().unwrap(), String::new()), (number, number)));
        assert_eq!(String::from(set), format!("{id}:1-7:9-9:11-18,{id}:blue:3-3"));
    }
}
