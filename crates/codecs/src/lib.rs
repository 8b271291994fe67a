//! Text at the edges: timestamps, and events and rows as text, JSON, CSV and UMS.

mod csv;
mod encoder;
pub mod json;
mod text;
pub mod time;
pub mod ums;

pub use encoder::{Encoder, Format, Room};
pub use text::{lossy, parse_decimal, parse_value, write_value};
