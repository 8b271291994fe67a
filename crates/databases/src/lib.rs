//! Databases: capturing their changes, reading other tools' change messages, writing tables, and keeping topics in them.

mod capture;
mod changes;
mod messages;
mod mysql;
mod postgres;
mod shelf;
mod sinks;
mod wire;
mod wiring;

pub use shelf::open_shelf;
pub use wiring::register;
