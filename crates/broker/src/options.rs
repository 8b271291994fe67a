use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use millrace_codecs::time::Zone;
use millrace_model::options::{Invalid, Pairs, ShortOr, Size};
use millrace_net::Address;
use millrace_net::tls::{Acceptor, TlsOptions};
use millrace_runtime::PortType;
use millrace_runtime::stage::SourcePlan;
use millrace_topics::PARTITIONS_MAX;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::port::Port;

pub struct KafkaPort;

/// The Kafka port.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaPortOptions {
    /// Where it listens. Any address but loopback needs `users`.
    listen: Address,
    /// Where clients are told to connect, if they come through a proxy or a mapped port. Default: the name in `listen`,
    /// or else the address that the client has reached.
    advertise: Option<Address>,
    /// Every client must then use TLS.
    tls: Option<TlsOptions>,
    /// Names and their passwords. Every client must then log in, with SASL PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512. These read
    /// and write every topic; a tenant logs in with a `password` of its own.
    #[serde(default)]
    users: Pairs,
    /// Whether a topic is created when a client first names it. Default: `true`.
    auto_create: Option<bool>,
    /// The partitions of a new topic whose client names no number. Default: 1.
    partitions: Option<u32>,
    /// The largest batch that a producer may send, up to `64MiB`. Default: `16MiB`.
    max_message_size: Option<Size>,
    /// The zone of the times in UMS. Default: the machine's.
    zone: Option<Zone>,
}

impl From<Address> for KafkaPortOptions {
    fn from(listen: Address) -> Self {
        let (advertise, tls, users, auto_create, partitions, max_message_size, zone) = Default::default();
        Self { listen, advertise, tls, users, auto_create, partitions, max_message_size, zone }
    }
}

pub struct Settings {
    pub listen: Address,
    pub advertise: Option<Address>,
    pub tls: Option<Acceptor>,
    pub users: Vec<(String, String)>,
    pub auto_create: bool,
    pub partitions: u32,
    pub batch_max: usize,
    pub zone: Zone,
}

impl PortType for KafkaPort {
    type Options = ShortOr<Address, KafkaPortOptions>;

    fn plan(options: Self::Options, base: &Path) -> Result<Arc<dyn SourcePlan>, Invalid> {
        let KafkaPortOptions { listen, advertise, tls, users, auto_create, partitions, max_message_size, zone } =
            options.into_full();
        let is_loopback = listen.host == "localhost" || listen.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if !is_loopback && users.0.is_empty() {
            return Err(Invalid::new(format!("anyone who can reach {listen} could read and write every topic"))
                .help(format!("write `kafka: {{ listen: \"{listen}\", users: {{ app: \"${{env:PASSWORD}}\" }} }}`")));
        }
        if let Some((name, _)) = users.0.iter().find(|(_, password)| password.is_empty()) {
            return Err(Invalid::new(format!("`{name}` has an empty password")).within(name).within("users"));
        }
        let (partitions, batch_max) = (partitions.unwrap_or(1), max_message_size.map_or(16 << 20, |size| size.0));
        if !(1..=PARTITIONS_MAX).contains(&partitions) {
            return Err(Invalid::new(format!("a topic has from 1 to {PARTITIONS_MAX} partitions")).within("partitions"));
        }
        if !(1 << 10..=64 << 20).contains(&batch_max) {
            return Err(Invalid::new("the limit must be from `1KiB` to `64MiB`").within("max_message_size"));
        }
        let tls = tls.map(|tls| Acceptor::for_listener(tls, base)).transpose();
        Ok(Arc::new(Port::new(Settings {
            listen,
            advertise,
            tls: tls?,
            users: users.0,
            auto_create: auto_create.unwrap_or(true),
            partitions,
            batch_max: batch_max as usize,
            zone: zone.unwrap_or_default(),
        })))
    }
}
