//! Capturing a database, whichever kind it is.
//!
//! One thread follows the log, and others read the tables in ranges of their keys. All of it passes through one task,
//! which commits rows, the log's position and the snapshots' progress together.
//!
//! Nothing is written to the database, so a chunk cannot be marked in its log. Instead a chunk comes with where the
//! log ended when it was read, and waits until the task has come that far. It is read only once all that the task has
//! had from the log can be seen. Rows that the log has changed since the chunk was ordered are left out of it, since the
//! log has given them as they are now or later. So a row's last id is its latest state.

mod crew;
mod database;
mod gather;
mod job;
mod options;
mod report;
mod snapshots;
mod tables;
mod task;

pub use self::database::{
    Chunks, Database, Effect, Found, Key, Lost, Outlook, Point, Range, Session, Survey, Unusable,
};
pub use self::gather::{Gatherer, Slot};
pub use self::options::{CaptureOptions, Endpoint, EndpointOptions};
pub use self::task::CapturePlan;
