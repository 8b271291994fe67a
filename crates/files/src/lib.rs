//! Writing a file exactly once, across crashes and other people's rotation.
//!
//! The writer keeps a small state that is committed together with the sink's position, and acts in this order:
//!
//! 1. The file's name is committed before the file is created.
//! 2. Its identity and starting length are committed before anything is written to it.
//! 3. It is synced before a new length is committed.
//! 4. It is renamed only after the new name is committed.
//!
//! So whatever lies beyond the committed length is ours and will be written again, and recovery cuts it. Recovery
//! cuts only a file whose identity and last committed bytes match; any other is left as it is.

mod avro;
mod buckets;
mod roll;
mod series;
mod writer;

pub use crate::avro::AvroCodec;
pub use buckets::{Bucket, Buckets, Layout, SaveKey};
pub use roll::Roll;
pub use series::Series;
