//! What is the same for all changes, whether they come from a database's log or from another tool's messages: which
//! tables are wanted, their versions, their masks, and the ids of their rows.

mod layout;
mod notice;
mod publisher;
mod selection;

pub use self::layout::{Layout, Name, Part};
pub use self::publisher::{Destination, Publisher};
pub use self::selection::{Selection, SelectionOptions};

/// Of one source.
pub const TABLES_MAX: usize = 20_000;
