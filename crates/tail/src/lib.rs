//! Sources of lines: files that grow and rotate, spool folders, and standard input.

mod follow;
mod lines;
mod print;
mod reader;
mod spool;
mod stdin;
mod stream;

use millrace_runtime::Registry;

pub use crate::lines::{LineOptions, Lines};
pub use crate::stream::{Piece, Stream};

pub fn register(registry: Registry) -> Registry {
    registry.source::<follow::Tail>().source::<spool::Spooldir>().source::<stdin::Stdin>()
}
