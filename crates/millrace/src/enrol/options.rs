//! The `enrol` section.

use std::sync::Arc;

use millrace_model::options::{Invalid, List};
use millrace_net::tls::{Connector, TlsOptions};
use millrace_pipeline::{Entry, Pipeline, Problem, check_name};
use millrace_runtime::enrol::LABELS_MAX;
use millrace_runtime::{Extension, Planner};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::Value;

/// Makes this process an agent of a server, to which it reports.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EnrolOptions {
    /// The `http://` or `https://` address of the server's console. Of several workers, the first that answers is used.
    server: List<String>,
    /// An enrolment token. It is needed only until the agent has enrolled.
    token: Option<String>,
    /// The agent runs the pipelines that the server has for these, beside what this file defines. That lets the server's
    /// admins read and write what this process can. Default: none.
    #[serde(default)]
    labels: List<String>,
    /// What the agent is called. Default: the machine's name.
    name: Option<String>,
    /// For `https://`. Default: the system's certificates.
    tls: Option<TlsOptions>,
}

#[derive(Clone)]
pub struct Settings {
    pub servers: Vec<reqwest::Url>,
    pub token: Option<String>,
    pub labels: Vec<String>,
    pub name: String,
    pub tls: Arc<Connector>,
    pub fingerprint: String,
}

impl Settings {
    fn new(
        EnrolOptions { server, token, labels, name, tls }: EnrolOptions,
        entry: &Entry,
        pipeline: &Pipeline,
    ) -> Result<Self, Invalid> {
        let parse = |text: &String| {
            reqwest::Url::parse(&format!("{}/", text.trim_end_matches('/')))
                .ok()
                .filter(|url| ["http", "https"].contains(&url.scheme()))
        };
        let servers = server.iter().map(parse).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
        let servers = servers.ok_or_else(|| Invalid::new("give an `http://` or `https://` URL").within("server"))?;
        let name = name.unwrap_or_else(|| millrace_net::machine::name().to_owned());
        check_name(&name).map_err(|invalid| invalid.within("name"))?;
        labels.iter().try_for_each(|label| check_name(label)).map_err(|invalid| invalid.within("labels"))?;
        if labels.len() > LABELS_MAX {
            return Err(Invalid::new(format!("an agent has at most {LABELS_MAX} labels")).within("labels"));
        } else if tls.is_some() && servers.iter().any(|url| url.scheme() == "http") {
            return Err(Invalid::new("`tls` is for an `https://` server").within("tls"));
        } else if pipeline.cluster.is_some() {
            return Err(Invalid::new(
                "a cluster's worker takes its definitions from the catalog, and cannot be an agent too",
            ));
        }
        let tls = Arc::new(Connector::for_client(tls.unwrap_or_default(), &pipeline.base)?);
        Ok(Self { servers, token, labels: labels.0, name, tls, fingerprint: entry.fingerprint() })
    }

    pub fn read(pipeline: &Pipeline) -> Result<Option<Self>, Problem> {
        let read = |entry: &Entry| {
            Self::new(entry.read()?, entry, pipeline).map_err(|invalid| entry.options().locate(invalid))
        };
        pipeline.enrol.as_ref().map(read).transpose()
    }
}

pub struct Enrolling;

impl Extension for Enrolling {
    fn plan(&self, planner: &mut Planner<'_, '_>) {
        let pipeline = planner.pipeline();
        let is_exposed = |url: &reqwest::Url| {
            url.scheme() == "http" && !matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"))
        };
        if let Some((settings, entry)) =
            planner.problems().keep(Settings::read(pipeline)).flatten().zip(pipeline.enrol.as_ref())
            && settings.servers.iter().any(is_exposed)
        {
            let open = Invalid::new("whoever is on the way can read this agent's secret, and send it a pipeline")
                .help("use `https://`");
            planner.problems().push(entry.options().locate(open.within("server")).warning());
        }
    }

    fn schemas(&self, generator: &mut SchemaGenerator) -> Vec<(String, Value)> {
        let mut schema = generator.subschema_for::<EnrolOptions>().to_value();
        schema["description"] = "Makes this process an agent of a server, to which it reports.".into();
        vec![("enrol".to_owned(), schema)]
    }
}
