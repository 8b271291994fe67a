//! The thread that enrols with the server, and reports to it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use millrace_net::http::{Client, StatusCode};
use millrace_runtime::Live;
use millrace_runtime::control::Admin;
use millrace_runtime::enrol::{
    Admission, AgentCall, AgentOrders, AgentReport, Application, Pipelines, REPORT_EVERY, versions,
};
use millrace_runtime::stage::Failure;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::options::Settings;

/// The agent's name, and its secret.
const IDENTITY: &str = "enrolment.json";
/// A server that is away for longer than a restart takes needs a person.
const PATIENCE: Duration = Duration::from_secs(60);
const ANSWER_BYTES_MAX: usize = 16 << 20;

/// What the thread and the configuration tell each other.
#[derive(Default)]
pub struct Exchange {
    pub settings: Option<Settings>,
    /// What the server last sent.
    pub offered: Pipelines,
    pub runs: BTreeMap<String, i64>,
    /// There is something to report before it is time.
    pub has_news: bool,
}

/// The server has answered, and said no.
#[derive(Debug)]
struct Refusal(StatusCode, String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Refusal {}

struct Link {
    admin: Admin,
    live: Live,
    folder: PathBuf,
    /// One for each server, for the settings with this fingerprint. The one that last answered is first.
    clients: (String, Vec<(reqwest::Url, Client)>),
}

async fn post<T: DeserializeOwned>(client: &reqwest::Client, url: reqwest::Url, body: Vec<u8>) -> Result<T, Failure> {
    let (explain, mut bytes) = (|error: reqwest::Error| millrace_net::explain(&error), Vec::new());
    let mut answer =
        client.post(url).header("content-type", "application/json").body(body).send().await.map_err(explain)?;
    while let Some(chunk) = answer.chunk().await.map_err(explain)?.filter(|_| bytes.len() < ANSWER_BYTES_MAX) {
        bytes.extend(chunk);
    }
    if answer.status().is_success() {
        return Ok(serde_json::from_slice(&bytes).map_err(|_| "the answer is not that of a Millrace server")?);
    }
    let why = serde_json::from_slice::<serde_json::Value>(&bytes)
        .ok()
        .and_then(|json| Some(json["error"].as_str()?.to_owned()));
    Err(Refusal(answer.status(), why.unwrap_or_else(|| format!("the answer is {}", answer.status()))).into())
}

fn refusal(failure: &Failure) -> Option<StatusCode> {
    failure.downcast_ref().map(|Refusal(status, _)| *status).filter(StatusCode::is_client_error)
}

impl Link {
    fn call<T: DeserializeOwned>(
        &mut self,
        settings: &Settings,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T, Failure> {
        if self.clients.0 != settings.fingerprint {
            let connect = |url: &reqwest::Url| {
                Client::new(url, &settings.tls, REPORT_EVERY, 3 * REPORT_EVERY).map(|client| (url.clone(), client))
            };
            self.clients =
                (settings.fingerprint.clone(), settings.servers.iter().map(connect).collect::<Result<_, _>>()?);
        }
        let (clients, mut answer) = (&mut self.clients.1, Err("there is no server".into()));
        for _ in 0..clients.len() {
            let (server, client) = &mut clients[0];
            let url = server.join(&format!("api/v1/agent/{route}"))?;
            answer =
                millrace_net::runtime()?.block_on(post(client.get(&settings.tls)?, url, serde_json::to_vec(body)?));
            match &answer {
                Err(failure) if refusal(failure).is_none() => clients.rotate_left(1),
                _ => break,
            }
        }
        answer
    }

    fn enrol(&mut self, settings: &Settings) -> Result<String, Failure> {
        let missing =
            || Refusal(StatusCode::UNAUTHORIZED, "this agent is not enrolled, and has no `enrol.token`".to_owned());
        let application =
            Application { token: settings.token.clone().ok_or_else(missing)?, name: settings.name.clone() };
        let Admission { secret } = self.call(settings, "enrol", &application)?;
        super::save(&self.folder.join(IDENTITY), &(&settings.name, &secret))?;
        tracing::info!(name = settings.name, "enrolled");
        Ok(secret)
    }

    fn report(&mut self, settings: &Settings, exchange: &Mutex<Exchange>) -> Result<(), Failure> {
        let known =
            super::read::<(String, String)>(&self.folder.join(IDENTITY))?.filter(|(name, _)| *name == settings.name);
        let secret = known.map_or_else(|| self.enrol(settings), |(_, secret)| Ok(secret))?;
        let (runs, has) = {
            let exchange = exchange.lock();
            (exchange.runs.clone(), versions(&exchange.offered))
        };
        let report = AgentReport {
            labels: settings.labels.clone(),
            runs,
            ..AgentReport::of(&self.admin.status()?, self.live.started())
        };
        let mut call = AgentCall { name: settings.name.clone(), secret, report, has };
        let AgentOrders { pipelines } = match self.call(settings, "report", &call) {
            Err(failure) if refusal(&failure) == Some(StatusCode::UNAUTHORIZED) && settings.token.is_some() => {
                call.secret = self.enrol(settings)?;
                self.call(settings, "report", &call)?
            }
            answer => answer?,
        };
        pipelines.into_iter().for_each(|pipelines| exchange.lock().offered = pipelines);
        Ok(())
    }

    fn run(mut self, exchange: &Weak<Mutex<Exchange>>) {
        let (mut last, mut failing) = (None::<Instant>, None::<Instant>);
        while let Some(exchange) = exchange.upgrade() {
            let has_news = std::mem::take(&mut exchange.lock().has_news);
            if has_news || last.is_none_or(|at| at.elapsed() >= REPORT_EVERY) {
                let settings = exchange.lock().settings.clone();
                let failure = settings.and_then(|settings| self.report(&settings, &exchange).err());
                let message = failure
                    .as_ref()
                    .map(|failure| format!("cannot report to the server, and goes on as it is: {failure}"));
                let is_refused = failure.as_ref().and_then(refusal).is_some();
                message
                    .iter()
                    .filter(|_| failing.is_none() && !is_refused)
                    .for_each(|message| tracing::warn!("{message}"));
                (last, failing) = (Some(Instant::now()), failure.map(|_| failing.unwrap_or_else(Instant::now)));
                self.live.fault(
                    "enrol",
                    message.filter(|_| is_refused || failing.is_some_and(|since| since.elapsed() > PATIENCE)),
                );
            }
            std::thread::sleep(Duration::from_millis(500));
        }
    }
}

pub fn start(exchange: &Arc<Mutex<Exchange>>, admin: Admin, live: Live, folder: PathBuf) -> std::io::Result<()> {
    let (link, exchange) = (Link { admin, live, folder, clients: Default::default() }, Arc::downgrade(exchange));
    std::thread::Builder::new().name("enrol".to_owned()).spawn(move || link.run(&exchange)).map(drop)
}
