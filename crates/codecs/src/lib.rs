//! Text at the edges: timestamps, and events and rows as text, JSON, CSV and UMS.

mod charset;
mod csv;
mod encoder;
pub mod flume;
pub mod json;
mod template;
mod text;
pub mod time;
pub mod ums;

pub use charset::Charset;
pub use encoder::{Encoder, Format, Room};
pub use template::{Machine, Template};
pub use text::{lossy, parse_decimal, parse_value, write_value};
