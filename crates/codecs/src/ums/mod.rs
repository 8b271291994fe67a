//! UMS, the message format of DBus and Wormhole: one JSON object with a namespace, a list of fields and rows.

mod read;
mod write;

pub use read::{Field, Message};
pub use write::{Keyed, write_message};
pub(crate) use write::{write_control, write_rows};

const ID: &str = "ums_id_";
pub(crate) const TIME: &str = "ums_ts_";
const OP: &str = "ums_op_";
const UID: &str = "ums_uid_";
