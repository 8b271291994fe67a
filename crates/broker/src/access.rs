//! What a client may do. One of the port's own users may do all; a tenant only reads its topics, in groups of its own.

use millrace_topics::Shape;

use crate::broker::Broker;
use crate::code::Code;

/// The requests of a consumer, and of logging in.
const FOR_TENANTS: [i16; 13] = [1, 2, 3, 8, 9, 10, 11, 12, 13, 14, 17, 18, 36];

#[derive(Default)]
pub enum Access {
    #[default]
    All,
    Tenant {
        name: String,
        password: String,
        topics: Vec<String>,
    },
}

impl Access {
    /// Each name that can log in now, with its password.
    pub fn logins(broker: &Broker) -> Vec<(String, String)> {
        let tenants = broker.context.live.tenants();
        let tenants = tenants.iter().filter(|tenant| !tenant.has_expired(broker.now()));
        let tenants = tenants.filter_map(|tenant| Some((tenant.name.clone(), tenant.password.clone()?)));
        broker.settings.users.iter().cloned().chain(tenants).collect()
    }

    pub fn of(broker: &Broker, name: String, password: String) -> Self {
        match broker.settings.users.iter().any(|(own, _)| *own == name) {
            true => Self::All,
            false => Self::Tenant { name, password, topics: Vec::new() },
        }
    }

    /// Looks at the tenant's grants as they are now, before each request. The error says why the client must go.
    pub fn admit(&mut self, broker: &Broker, request: i16) -> Result<(), String> {
        let Self::Tenant { name, password, topics } = self else { return Ok(()) };
        let tenants = broker.context.live.tenants();
        let tenant = tenants.iter().find(|own| own.name == *name && own.password.as_ref() == Some(password));
        let tenant = tenant.filter(|tenant| !tenant.has_expired(broker.now()));
        let tenant = tenant.ok_or_else(|| format!("tenant `{name}` has expired, is gone, or has another password"))?;
        *topics = tenant.grants.iter().map(|grant| grant.topic.clone()).collect();
        FOR_TENANTS.contains(&request).then_some(()).ok_or_else(|| format!("tenant `{name}` may only consume"))
    }

    pub fn may_read(&self, topic: &str) -> bool {
        match self {
            Self::All => true,
            Self::Tenant { topics, .. } => topics.iter().any(|own| own == topic),
        }
    }

    pub fn partition(&self, broker: &Broker, topic: &str, partition: i32) -> Result<(Shape, u32), Code> {
        if self.may_read(topic) { broker.partition(topic, partition) } else { Err(Code::TopicAuthorizationFailed) }
    }

    /// What the group is called that the client knows by this name.
    pub fn group(&self, group: String) -> String {
        match self {
            Self::All => group,
            Self::Tenant { name, .. } => format!("tenant:{name}/{group}"),
        }
    }
}
