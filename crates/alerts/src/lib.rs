//! Alerts: rules on lines and rows, Millrace's own health, and the messages that tell people.
//!
//! ```text
//! topic ─▶ alerts:TOPIC ─▶ _matches ─▶ alerting:windows ─┬▶ _alerts ─▶ alerting:outbox ─▶ _deliveries
//!                                      alerting:health ──┘
//! ```
//!
//! All rules of a topic are matched in one pass, on each partition. The matches of a key meet in one task, so a
//! count is right across topics, partitions and workers. Each stage commits its state with its position.

mod health;
mod notify;
mod plan;
mod record;
mod rule;
mod scan;
pub mod simulate;
mod stages;
mod watch;

use millrace_model::digest;
pub use notify::{Active, Delivery, Desk, Outcome, Silence};
pub use plan::Alerting;
pub use record::{Record, Severity, State, Time, new_id};
pub use rule::Rule;

const MATCHES: &str = "_matches";
const WINDOWS: &str = "alerting:windows";
const HEALTH: &str = "alerting:health";
const OUTBOX: &str = "alerting:outbox";

/// The stage that matches a topic's lines.
pub fn stage_of(topic: &str) -> String {
    format!("alerts:{topic}")
}

/// The text, or its start and an ellipsis, in at most so many bytes.
pub fn shorten(text: &str, bytes: usize) -> String {
    match text.len() <= bytes {
        true => text.to_owned(),
        false => format!("{}…", &text[..text.floor_char_boundary(bytes.saturating_sub('…'.len_utf8()))]),
    }
}

/// A length of time as people write it, to the second if it is longer.
fn span(millis: millrace_model::Millis) -> millrace_model::options::Span {
    let millis = millis.max(0) as u64;
    millrace_model::options::Span(std::time::Duration::from_millis(if millis > 5000 {
        millis / 1000 * 1000
    } else {
        millis
    }))
}
