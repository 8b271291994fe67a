//! A table in another system, from which a flow fetches rows by key.

use std::path::Path;
use std::sync::Arc;

use millrace_model::options::Invalid;
use millrace_model::{Column, Row};
use millrace_net::tls::TlsOptions;

use crate::stage::Failure;

pub struct Remote {
    pub url: String,
    pub password: Option<String>,
    pub tls: Option<TlsOptions>,
    /// For Redis, what each key starts with.
    pub table: String,
    pub columns: Vec<Column>,
}

/// A row's values as text, one for each of the table's `columns`.
pub type Texts = Vec<Option<String>>;

pub trait Lookup: Send {
    /// The rows that have one of these keys in the columns at `by`. It may give others too.
    fn find(&mut self, by: &[usize], keys: &[Row]) -> Result<Vec<Texts>, Failure>;
}

pub trait LookupPlan: Send + Sync {
    /// It connects when it is first asked.
    fn open(&self) -> Box<dyn Lookup>;

    /// Why rows cannot be found by these columns.
    fn refuses(&self, _by: &[usize]) -> Option<String> {
        None
    }
}

pub type PlanLookup = fn(Remote, &Path) -> Result<Arc<dyn LookupPlan>, Invalid>;
