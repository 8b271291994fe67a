//! Requests to any of a store's servers.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use millrace_codecs::lossy;
use millrace_model::options::{Invalid, List, Pairs, Span};
use millrace_model::{Batch, Origin};
use millrace_net::http::Client;
use millrace_net::tls::{Connector, TlsOptions};
use millrace_runtime::stage::{Failure, WRITE_TIME, Written};
use millrace_runtime::{BalanceOptions, Balancer};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, StatusCode, Url};
use schemars::JsonSchema;
use serde::Deserialize;

/// A request takes no more once it holds this much.
pub const REQUEST_BYTES: usize = 5 << 20;
const ANSWER_MAX: usize = 32 << 20;

#[derive(Deserialize, JsonSchema)]
pub struct RestOptions {
    /// The servers' URLs. One that does not answer is passed over.
    urls: List<String>,
    /// For HTTP's basic login.
    username: Option<String>,
    /// Goes with `username`.
    password: Option<String>,
    /// Headers for every request, such as `Authorization`.
    #[serde(default)]
    headers: Pairs,
    /// For `https` URLs. Default: the system's certificates.
    tls: Option<TlsOptions>,
    /// The most events in one request. Default: 1000.
    batch_size: Option<NonZeroU32>,
    /// How long a request may take. Default: `60s`.
    timeout: Option<Span>,
}

pub struct Servers {
    urls: Vec<Url>,
    login: Option<(String, Option<String>)>,
    headers: HeaderMap,
    tls: Connector,
    batch_size: usize,
    timeout: Duration,
    balancer: Balancer,
}

impl Servers {
    pub fn new(options: RestOptions, balance: BalanceOptions, base: &Path) -> Result<Arc<Self>, Invalid> {
        let parse = |url: &String| Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let urls = options.urls.iter().map(parse).collect::<Option<Vec<Url>>>().filter(|urls| !urls.is_empty());
        let urls =
            urls.ok_or_else(|| Invalid::new("give URLs that start with `http://` or `https://`").within("urls"))?;
        if options.tls.is_some() && urls.iter().any(|url| url.scheme() == "http") {
            return Err(Invalid::new("`tls` is for URLs that start with `https://`").within("tls"));
        }
        if options.password.is_some() && options.username.is_none() {
            return Err(Invalid::new("a password needs a `username`").within("password"));
        }
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        for (name, value) in &options.headers.0 {
            let header = name.parse::<HeaderName>().ok().zip(value.parse::<HeaderValue>().ok());
            let (name, value) =
                header.ok_or_else(|| Invalid::new(format!("the header `{name}` cannot be sent")).within("headers"))?;
            headers.insert(name, value);
        }
        Ok(Arc::new(Self {
            login: options.username.map(|name| (name, options.password)),
            headers,
            tls: Connector::for_client(options.tls.unwrap_or_default(), base)?,
            batch_size: options.batch_size.map_or(1000, |size| size.get() as usize),
            timeout: options.timeout.unwrap_or(Span::seconds(60)).0,
            balancer: Balancer::new(balance, urls.len()),
            urls,
        }))
    }
}

pub struct Call<'a> {
    pub method: Method,
    pub path: &'a [&'a str],
    pub query: Option<&'a str>,
    pub content_type: &'static str,
    pub body: Bytes,
}

pub struct Answer {
    pub status: StatusCode,
    pub body: Vec<u8>,
    /// Without its secrets.
    pub server: String,
}

impl std::fmt::Display for Answer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let start = lossy(&self.body[..self.body.len().min(1000)]);
        let text: String = start.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(300).collect();
        write!(f, "{} answered {}{}{text}", self.server, self.status, if text.is_empty() { "" } else { ": " })
    }
}

/// What became of one request.
pub enum Sent {
    Written(Written),
    /// It held so many events, and was refused for its size or for one of them.
    Refused(usize, String),
}

pub struct Rest {
    servers: Arc<Servers>,
    clients: Vec<Client>,
    /// How many events the next request takes. A refusal halves it, and each delivery adds a quarter.
    size: usize,
}

impl Rest {
    pub fn open(servers: Arc<Servers>) -> Result<Self, Failure> {
        let client = |url| Client::new(url, &servers.tls, servers.timeout.min(Duration::from_secs(5)), servers.timeout);
        Ok(Self {
            clients: servers.urls.iter().map(client).collect::<Result<_, _>>()?,
            size: servers.batch_size,
            servers,
        })
    }

    fn call_one(&mut self, at: usize, call: &Call<'_>) -> Result<Answer, Failure> {
        let (servers, mut url) = (&self.servers, self.servers.urls[at].clone());
        let server = url.origin().ascii_serialization();
        url.path_segments_mut().map_err(|()| "the URL has no path")?.pop_if_empty().extend(call.path);
        url.set_query(call.query);
        let request = self.clients[at].get(&servers.tls)?.request(call.method.clone(), url);
        let request = request.header(CONTENT_TYPE, call.content_type).headers(servers.headers.clone());
        let request =
            servers.login.iter().fold(request, |request, (name, password)| request.basic_auth(name, password.as_ref()));
        let answer = millrace_net::runtime()?.block_on(async {
            let (mut response, mut body) = (request.body(call.body.clone()).send().await?, Vec::new());
            while let Some(chunk) = response.chunk().await?.filter(|_| body.len() < ANSWER_MAX) {
                body.extend(chunk);
            }
            reqwest::Result::Ok((response.status(), body))
        });
        let (status, body) = answer
            .map_err(|error| format!("cannot reach {server}: {}", millrace_net::explain(&error.without_url())))?;
        let answer = Answer { status, body, server };
        if status.is_server_error() { Err(answer.to_string().into()) } else { Ok(answer) }
    }

    /// The first answer that is about the request, and not about its server. Failing that, any server's refusal.
    pub fn call(&mut self, call: &Call<'_>) -> Result<Answer, Failure> {
        let (mut causes, mut refusals) = (Vec::new(), Vec::new());
        for at in self.servers.balancer.order() {
            match self.call_one(at, call) {
                Ok(answer) if matches!(answer.status.as_u16(), 200..300 | 400 | 413) => {
                    self.servers.balancer.succeeded(at);
                    return Ok(answer);
                }
                Ok(answer) => refusals.push((at, answer)),
                Err(failure) => causes.push(failure.to_string()),
            }
            self.servers.balancer.failed(at);
        }
        causes.sort();
        refusals.into_iter().min_by_key(|(at, _)| *at).map(|(_, answer)| answer).ok_or_else(|| causes.join("; ").into())
    }

    /// Sends a batch in pieces. One that is refused is halved, until the event that is meant is alone.
    pub fn write(
        &mut self,
        (batch, origin): (&Batch, Origin),
        mut send: impl FnMut(&mut Self, &Batch, Origin) -> Result<Sent, Failure>,
    ) -> Written {
        let (mut rest, mut all, started) = (batch.clone(), Written::default(), Instant::now());
        while rest.items() > 0 && all.failure.is_none() && (all.taken == 0 || started.elapsed() < WRITE_TIME) {
            let piece = rest.clone().split_front(self.size);
            let written = match send(self, &piece, origin.after(all.taken, batch)) {
                Ok(Sent::Refused(count @ 2.., _)) => {
                    self.size = count / 2;
                    continue;
                }
                Ok(Sent::Refused(_, why)) => Written { taken: 1, rejected: vec![(0, why)], failure: None },
                Ok(Sent::Written(written)) => written,
                Err(failure) => Written::failed(failure),
            };
            self.size = self.servers.batch_size.min(self.size + self.size.div_ceil(4));
            all.rejected.extend(written.rejected.into_iter().map(|(index, why)| (all.taken + index, why)));
            (all.taken, all.failure) = (all.taken + rest.split_front(written.taken).items(), written.failure);
        }
        all
    }
}
