//! Databases: capturing their changes, reading other tools' change messages, and keeping topics in them.

mod capture;
mod changes;
mod messages;
mod mysql;
mod postgres;
mod shelf;
mod wire;
mod wiring;

pub use shelf::open_shelf;
pub use wiring::register;
