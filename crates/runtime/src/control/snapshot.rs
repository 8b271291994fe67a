//! Asking a capture for a snapshot.

use millrace_model::REQUESTS;
use millrace_model::options::suggest;
use millrace_topics::{Report, StoreError};

use super::{Admin, Status};
use crate::capture::{CaptureStatus, SnapshotRequest};
use crate::stage::Failure;

/// The names of the sources that capture a database.
fn captures(report: &Report) -> impl Iterator<Item = &str> {
    let readers = report.groups.iter().filter(|group| group.topic == REQUESTS && group.pins);
    readers.filter_map(|group| group.group.strip_prefix("source:"))
}

impl Status {
    /// Each source that captures a database, with how that goes if it runs.
    pub fn captures(&self) -> impl Iterator<Item = (&str, Option<&CaptureStatus>)> {
        captures(&self.report).map(|name| {
            let mut own = self.health.iter().filter(|health| health.stage.strip_prefix("source:") == Some(name));
            (name, own.find_map(|health| health.capture.as_deref()))
        })
    }
}

impl Admin {
    /// Stores the request, which the source takes when it next runs.
    pub fn snapshot(&self, request: &SnapshotRequest) -> Result<(), Failure> {
        let (report, source) = (self.store.report()?, &request.source);
        let refuse = |why: String| Err(StoreError::Refused(why).into());
        if captures(&report).all(|own| own != source) {
            return refuse(format!("no source `{source}` captures a database; {}", suggest(source, captures(&report))));
        }
        if let Some(topic) = &request.to {
            if report.topic(topic).is_none_or(|topic| !topic.is_table || topic.removed) {
                return refuse(format!(
                    "no topic `{topic}` holds rows; declare a new one, as in `topics: {{ NAME: {{ rows: true }} }}`"
                ));
            }
            let mut grants = self.live.iter().flat_map(|live| live.tenants().to_vec()).flat_map(|own| own.grants);
            if grants.any(|grant| grant.topic == *topic || grant.table == *topic) {
                return refuse(format!("a tenant gets the rows of `{topic}`, and its masks are not made for these"));
            }
        }
        self.append(REQUESTS, &[serde_json::to_vec(request)?])
    }
}
