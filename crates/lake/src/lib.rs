//! Sinks that write a series of closed files: to HDFS, S3 or a local folder. Exactly once.
//!
//! A file's name is committed before it is created, and its length with each position, after a sync. It gets its final
//! name only after its last commit. No file is taken up again: after a crash or a failure, each that was open is cut to
//! its committed length and named, which is also how every other file ends.

mod codec;
mod container;
mod hadoop;
mod options;
mod place;
mod plan;
mod recovery;
mod sink;
mod vault;
mod volume;

use millrace_runtime::Registry;

pub use crate::vault::Vaults;

pub fn register(registry: Registry) -> Registry {
    registry.sink::<options::Hdfs>().sink::<options::S3>()
}
