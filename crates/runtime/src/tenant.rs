//! What each tenant may read, for those who let clients in.

use millrace_model::Millis;

#[derive(Clone)]
pub struct Tenant {
    pub name: String,
    /// Accounts of the server.
    pub users: Vec<String>,
    /// For the Kafka port.
    pub password: Option<String>,
    pub expires: Option<Millis>,
    pub grants: Vec<TenantTable>,
}

#[derive(Clone)]
pub struct TenantTable {
    pub table: String,
    /// The tenant's own, and the stage that writes it.
    pub topic: String,
    pub stage: String,
    /// The topic that the table is in.
    pub input: String,
    pub may_snapshot: bool,
    /// The columns that have a forced mask.
    pub forced: Vec<String>,
}

impl Tenant {
    pub fn has_expired(&self, now: Millis) -> bool {
        self.expires.is_some_and(|end| now >= end)
    }

    pub fn may_read(&self, topic: &str, now: Millis) -> bool {
        !self.has_expired(now) && self.grants.iter().any(|grant| grant.topic == topic)
    }
}
