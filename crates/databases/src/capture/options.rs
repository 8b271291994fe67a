use std::path::Path;

use millrace_model::options::Invalid;
use millrace_net::tls::TlsOptions;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;

const READERS_MAX: usize = 16;

#[derive(Deserialize, JsonSchema)]
pub struct EndpointOptions {
    /// The server, as `mysql://USER:PASSWORD@HOST:PORT` or `postgres://USER:PASSWORD@HOST:PORT/DATABASE`.
    pub url: String,
    /// The password as it is, in the place of one in `url`.
    pub password: Option<String>,
    /// Connects with TLS. Default: without.
    pub tls: Option<TlsOptions>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum When {
    /// When a table is first captured.
    #[default]
    First,
    /// Also whenever its rows may have changed without being logged: when it is altered, or a part of it goes.
    Changes,
    /// Only on request.
    Never,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CaptureOptions {
    /// When the rows that a table holds are loaded. Default: `first`.
    pub snapshot: When,
    /// How many connections read snapshots at a time, up to 16. Default: 2.
    snapshot_readers: Option<usize>,
    /// How many rows each of them reads in one transaction. Default: 20000.
    snapshot_chunk: Option<std::num::NonZeroU32>,
}

impl CaptureOptions {
    pub fn check(&self) -> Result<(), Invalid> {
        let wrong = || Invalid::new(format!("it is from 1 to {READERS_MAX}")).within("snapshot_readers");
        (1..=READERS_MAX).contains(&self.readers()).then_some(()).ok_or_else(wrong)
    }

    pub fn readers(&self) -> usize {
        self.snapshot_readers.unwrap_or(2)
    }

    pub fn chunk(&self) -> u32 {
        self.snapshot_chunk.map_or(20_000, u32::from)
    }
}

pub struct Endpoint {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub tls: Option<TlsOptions>,
}

impl Endpoint {
    pub fn new(options: EndpointOptions, schemes: [&str; 2], port: u16, base: &Path) -> Result<Self, Invalid> {
        let wrong = |why: &str| {
            let help = format!("write `{}://USER@HOST:{port}`, and give `password` and `tls` beside it", schemes[0]);
            Invalid::new(format!("the URL {why}")).help(help).within("url")
        };
        let url = url::Url::parse(&options.url).map_err(|error| wrong(&format!("cannot be read: {error}")))?;
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let host = match url.host_str() {
            _ if !schemes.contains(&url.scheme()) => Err(wrong("is of another kind of database")),
            _ if url.username().is_empty() => Err(wrong("names no user")),
            _ if url.query().is_some() || url.fragment().is_some() => Err(wrong("takes no parameters")),
            host => host.ok_or_else(|| wrong("names no host")),
        };
        let mut tls = options.tls;
        if let Some(tls) = &mut tls {
            tls.resolve(base);
            tls.check_for_pem("this database's client").map_err(|invalid| invalid.within("tls"))?;
        }
        Ok(Self {
            host: host?.trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(port),
            user: decode(url.username()),
            password: options.password.or(url.password().map(decode)),
            database: decode(url.path().trim_start_matches('/')),
            tls,
        })
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
