//! Where an archive's files lie: a folder on this machine, in S3 or in HDFS.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use millrace_model::options::Invalid;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::stage::Failure;

/// Paths start from its folder, and have `/` between their names. Every call blocks.
pub trait Vault: Send + Sync {
    /// The names in a folder, each with its size. One that is not there has none.
    fn list(&self, folder: &str) -> Result<Vec<(String, u64)>, Failure>;

    fn get(&self, path: &str) -> Result<Option<Bytes>, Failure>;

    /// Makes or replaces a file, whole or not at all. It is durable when this returns.
    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<(), Failure>;

    /// Removes a file or an empty folder, if it is there.
    fn delete(&self, path: &str) -> Result<(), Failure>;
}

pub trait VaultPlan: Send + Sync {
    fn open(&self) -> Result<Arc<dyn Vault>, Failure>;

    /// Its folder, if that is on this machine.
    fn local(&self) -> Option<PathBuf>;
}

pub trait VaultType: 'static {
    type S3: DeserializeOwned + JsonSchema;
    type Hdfs: DeserializeOwned + JsonSchema;

    fn plan(url: &str, options: (Self::S3, Self::Hdfs), base: &Path) -> Result<Arc<dyn VaultPlan>, Invalid>;
}
