//! Keeping a topic's batches outside the data folder.

use std::io;
use std::sync::Arc;

use millrace_log::Frame;

/// A topic's incarnation, and a partition's number.
pub type PartitionKey = (u64, u32);

/// Where the batches of a `sql` topic lie. As with segments, a batch is stored first and then made true by the commit
/// log, which also keeps the positions. Every call ends within a few seconds.
pub trait Shelf: Send + Sync {
    /// Stores consecutive frames durably, in the place of whatever lies at or after the first.
    /// With `follows`, it fails unless the frame before them is there.
    fn put(&self, key: PartitionKey, frames: &[Frame], follows: bool) -> io::Result<()>;

    /// Some frames, in order, from the one that holds or follows `offset`.
    fn get(&self, key: PartitionKey, offset: u64) -> io::Result<Vec<Frame>>;

    fn drop_before(&self, key: PartitionKey, offset: u64) -> io::Result<()>;
}

/// A database that is empty may be the wrong one, or on a disk that is not mounted yet.
pub const MISSING: &str = "the topic's unread events are not in it; bring them back, or give them up with `topic seek`";

/// Gives the shelf for a topic's name and `url`, without connecting to it yet.
pub type OpenShelf = fn(&str, &str) -> Arc<dyn Shelf>;

/// A URL without its login and parameters, which is safe to store and to show.
pub fn without_secrets(url: &str) -> String {
    let place = match url.split_once("://").zip(url.rsplit_once('@')) {
        Some(((scheme, _), (_, place))) => format!("{scheme}://{place}"),
        None => url.to_owned(),
    };
    place.split('?').next().unwrap_or_default().to_owned()
}
