//! The HTTP API, its accounts, and running the catalog's definitions beside the file's.

mod api;
mod app;
mod auth;
mod console;
mod deploy;
mod error;
mod keeper;
mod listen;
mod manager;
mod options;
mod upkeep;

pub use api::document;
pub use manager::Manager;

use millrace_model::Millis;
use millrace_topics::{Clock, SystemClock};

fn now() -> Millis {
    SystemClock.now()
}
