//! The `server` section, and the stage that writes history.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use millrace_catalog::{Catalog, Location};
use millrace_model::options::{Invalid, resolve_path};
use millrace_model::{ALERTS, DELIVERIES};
use millrace_net::Address;
use millrace_net::tls::{Acceptor, TlsOptions};
use millrace_pipeline::{Pipeline, Problem};
use millrace_runtime::{Extension, Planner};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::Value;

use crate::keeper::HistoryPlan;

pub const SQLITE: &str = "catalog.db";
const HISTORY: &str = "alerting:history";
/// Alerts do not wait for a catalog that is down. Its history has a gap if it falls further behind than this.
const HISTORY_LAG: u64 = 64 << 20;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct ServerOptions {
    /// Serves the API, `/metrics` and `/healthz`. A port alone is on 127.0.0.1.
    listen: Option<Address>,
    /// For `listen`. Default: no TLS.
    tls: Option<TlsOptions>,
    /// Where people reach `listen`, such as through a proxy. Messages link to it. Default: the address itself.
    url: Option<String>,
    /// `sqlite:PATH` or `postgres://USER:PASSWORD@HOST/DATABASE`. Default: `catalog.db` in the data folder.
    catalog: Option<String>,
    /// Whether `/metrics` needs no token. Default: only if `listen` is on loopback, and there is no `url` and no tenant.
    public_metrics: Option<bool>,
}

#[derive(Clone, Default)]
pub struct Settings {
    pub listen: Option<Address>,
    pub tls: Option<Arc<Acceptor>>,
    /// Without a slash at its end.
    pub url: String,
    pub catalog: Option<Location>,
    /// `None` if they are only while there is no tenant.
    pub public_metrics: Option<bool>,
    pub is_clustered: bool,
}

pub fn is_loopback(address: &Address) -> bool {
    address.host == "localhost" || address.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

impl Settings {
    fn new(options: ServerOptions, base: &Path) -> Result<Self, Invalid> {
        let refuse = |key: &str, why: &str| Err(Invalid::new(why).within(key));
        let catalog = match options.catalog.as_deref().map(|url| (url, url.split_once(':'))) {
            None => None,
            Some((_, Some(("sqlite", path)))) => {
                Some(Location::Sqlite(resolve_path(base, path.strip_prefix("//").unwrap_or(path).as_ref())))
            }
            Some((url, Some(("postgres" | "postgresql", _)))) => Some(Location::Postgres(url.to_owned())),
            Some(_) => return refuse("catalog", "the URL must start with `sqlite:` or `postgres://`"),
        };
        let is_web = |url: &str| reqwest::Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
        if !options.url.as_deref().is_none_or(is_web) {
            return refuse("url", "this is not an `http://` or `https://` URL");
        }
        if options.listen.is_none() && (options.tls.is_some() || options.public_metrics.is_some()) {
            return refuse(if options.tls.is_some() { "tls" } else { "public_metrics" }, "this goes with `listen`");
        }
        let own = options.listen.clone().map(|Address { host, port }| {
            let host =
                if ["0.0.0.0", "::"].contains(&&*host) { millrace_net::machine::name().to_owned() } else { host };
            format!("http{}://{}", if options.tls.is_some() { "s" } else { "" }, Address { host, port })
        });
        let is_private = options.listen.as_ref().is_some_and(is_loopback) && options.url.is_none();
        Ok(Self {
            tls: options.tls.map(|tls| Acceptor::for_listener(tls, base).map(Arc::new)).transpose()?,
            url: options.url.or(own).unwrap_or_default().trim_end_matches('/').to_owned(),
            listen: options.listen,
            catalog,
            public_metrics: options.public_metrics.or((!is_private).then_some(false)),
            is_clustered: false,
        })
    }

    pub fn read(pipeline: &Pipeline) -> Result<Self, Problem> {
        let shared = pipeline.cluster.as_ref().map(|cluster| cluster.get("catalog").map(|url| url.text().to_owned()));
        let is_clustered = shared.is_some();
        let Some(entry) = &pipeline.server else {
            return Ok(Self { catalog: shared.flatten().map(Location::Postgres), is_clustered, ..Self::default() });
        };
        let mut options = entry.options();
        let own = options.take()?;
        options.allow("kafka");
        options.finish()?;
        let own = Self::new(own, &pipeline.base).map_err(|invalid| options.locate(invalid))?;
        let refuse = |key: &str, why: &str| Err(options.locate(Invalid::new(why).within(key)));
        match shared {
            None => Ok(own),
            Some(_) if own.catalog.is_some() => refuse("catalog", "in a cluster, the catalog is `cluster.catalog`"),
            Some(None) if own.listen.is_some() => {
                refuse("listen", "in a cluster this needs `cluster.catalog`, for the accounts")
            }
            Some(url) => Ok(Self { catalog: url.map(Location::Postgres), is_clustered, ..own }),
        }
    }

    /// A catalog that is there is used even without a `server`, since its definitions are part of the pipeline.
    pub fn location(&self, folder: &Path) -> Option<Location> {
        let own = Some(folder.join(SQLITE)).filter(|path| self.listen.is_some() || path.exists());
        self.catalog.clone().or(own.map(Location::Sqlite))
    }
}

pub struct Serving(pub Arc<OnceLock<Catalog>>);

impl Extension for Serving {
    fn plan(&self, planner: &mut Planner<'_, '_>) {
        let pipeline = planner.pipeline();
        let Some(settings) = planner.problems().keep(Settings::read(pipeline)) else { return };
        if let Some((address, entry)) = settings.listen.as_ref().zip(pipeline.server.as_ref()) {
            let owned = planner.own(format!("{address} (TCP)"), "server.listen");
            planner.problems().keep(owned.map_err(|invalid| entry.options().locate(invalid.within("listen"))));
            if !is_loopback(address) && !settings.url.starts_with("https:") {
                let open = Invalid::new("passwords and tokens will cross the network in the clear");
                planner.problems().push(
                    entry
                        .options()
                        .locate(open.help("add `tls`, or the `https://` address of a proxy as `url`").within("listen"))
                        .warning(),
                );
            }
        }
        if settings.listen.is_some() || settings.catalog.is_some() {
            planner.sink(HISTORY, &[ALERTS, DELIVERIES], Some(HISTORY_LAG), Arc::new(HistoryPlan(self.0.clone())));
        }
    }

    fn schemas(&self, generator: &mut SchemaGenerator) -> Vec<(String, Value)> {
        let keys = ServerOptions::json_schema(generator).get("properties").and_then(Value::as_object).cloned();
        keys.into_iter().flatten().map(|(key, schema)| (format!("server.{key}"), schema)).collect()
    }
}
