//! The `http` sink. At least once.
//!
//! An answer about the destination, such as 403 or 404, keeps the events. Only an answer about the request's contents
//! sets any aside, and only after halving has found which event is meant.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use millrace_codecs::{Encoder, Format, Room, lossy};
use millrace_model::options::{Invalid, Pairs, Span};
use millrace_model::{Batch, Origin};
use millrace_net::tls::{Connector, TlsOptions};
use millrace_runtime::SinkType;
use millrace_runtime::stage::{Checkpoint, Content, Context, Failure, Sink, SinkPlan, State, Txn, WRITE_TIME, Written};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{StatusCode, Url};
use schemars::JsonSchema;
use serde::Deserialize;

use millrace_runtime::output::{OutputOptions, count_replaced};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    /// The events were delivered.
    Done,
    /// They are kept, and sent again with back-off.
    Retry,
    /// The batch is halved until the event that is meant is alone, and that goes to `_dead`.
    Dead,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct HttpOptions {
    /// Where each batch is posted. It may hold `USER:PASSWORD@`.
    url: String,
    /// Headers for every request. Default: a `Content-Type` that fits the format.
    #[serde(default)]
    headers: Pairs,
    /// For an `https` URL. Default: the system's certificates.
    tls: Option<TlsOptions>,
    /// The most events in one request. Default: 1000.
    batch_size: Option<std::num::NonZeroU32>,
    /// What an answer means, by its status (`404`), its class (`4xx`) or `default`. Default: `2xx` is `done`; 400, 413
    /// and 422 are `dead`; all else is `retry`.
    #[serde(default)]
    statuses: Pairs<Verdict>,
    /// Default: `5s`.
    connect_timeout: Option<Span>,
    /// How long a request may take. Default: `30s`.
    timeout: Option<Span>,
}

struct Settings {
    options: HttpOptions,
    url: Url,
    headers: HeaderMap,
    tls: Connector,
    encoder: Encoder,
}

pub struct HttpSink(Arc<Settings>);

impl SinkType for HttpSink {
    const NAME: &str = "http";
    const ABOUT: &str = "Posts batches of lines to a URL, at least once.";
    type Options = (HttpOptions, OutputOptions);

    fn plan(
        (mut options, output): Self::Options,
        base: &Path,
        inputs: &[(String, Content)],
    ) -> Result<Arc<dyn SinkPlan>, Invalid> {
        let url = Url::parse(&options.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            Invalid::new("the URL must be a valid one that starts with `http://` or `https://`").within("url")
        })?;
        if options.tls.is_some() && url.scheme() == "http" {
            return Err(Invalid::new("`tls` is for a URL that starts with `https://`").within("tls"));
        }
        for (status, _) in &mut options.statuses.0 {
            status.make_ascii_lowercase();
            if !matches!(
                status.as_bytes(),
                b"default" | [b'1'..=b'5', b'x', b'x'] | [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9']
            ) {
                return Err(Invalid::new(format!("`{status}` is not a status, a class such as `4xx`, or `default`"))
                    .within("statuses"));
            }
        }
        let encoder = output.encoder(inputs)?;
        let kind = match encoder.format {
            Some(Format::Csv) => "text/csv",
            Some(Format::Json | Format::Ums) => "application/x-ndjson",
            None if inputs.iter().any(|(_, content)| *content == Content::Rows) => "application/x-ndjson",
            _ => "text/plain",
        };
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(kind))]);
        for (name, value) in &options.headers.0 {
            let header = name.parse::<HeaderName>().ok().zip(value.parse::<HeaderValue>().ok());
            let (name, value) =
                header.ok_or_else(|| Invalid::new(format!("the header `{name}` cannot be sent")).within("headers"))?;
            headers.insert(name, value);
        }
        let tls = Connector::for_client(options.tls.take().unwrap_or_default(), base)?;
        Ok(Arc::new(Self(Arc::new(Settings { options, url, headers, tls, encoder }))))
    }
}

impl SinkPlan for HttpSink {
    fn open(&self, _: Context, _: State, _: Checkpoint) -> Result<Box<dyn Sink>, Failure> {
        let Settings { options, url, tls, encoder, .. } = &*self.0;
        let (connect, request) =
            (options.connect_timeout.unwrap_or(Span::seconds(5)), options.timeout.unwrap_or(Span::seconds(30)));
        let client = millrace_net::http::Client::new(url, tls, connect.0, request.0)?;
        let most = options.batch_size.map_or(1000, |size| size.get() as usize);
        Ok(Box::new(Posting { settings: self.0.clone(), client, encoder: encoder.clone(), most, size: most, empty: 0 }))
    }
}

impl Settings {
    fn verdict(&self, status: StatusCode) -> Verdict {
        let given =
            |name: &str| self.options.statuses.0.iter().find(|(known, _)| known == name).map(|(_, verdict)| *verdict);
        let verdict = given(status.as_str()).or_else(|| given(&format!("{}xx", status.as_u16() / 100)));
        verdict.or(status.is_success().then_some(Verdict::Done)).or_else(|| given("default")).unwrap_or(
            match status.as_u16() {
                400 | 413 | 422 => Verdict::Dead,
                _ => Verdict::Retry,
            },
        )
    }
}

struct Posting {
    settings: Arc<Settings>,
    client: millrace_net::http::Client,
    encoder: Encoder,
    most: usize,
    /// How many events the next request takes. A refusal halves it, and each delivery doubles it.
    size: usize,
    empty: u64,
}

impl Posting {
    /// Returns the verdict, and the answer for a person to read. Nothing in it gives away the URL's secrets.
    fn post(&mut self, body: Vec<u8>) -> Result<(Verdict, String), Failure> {
        let (settings, origin) = (&self.settings, self.settings.url.origin().ascii_serialization());
        let request =
            self.client.get(&settings.tls)?.post(settings.url.clone()).headers(settings.headers.clone()).body(body);
        let answer = millrace_net::runtime()?.block_on(async {
            let mut response = request.send().await?;
            let mut start = Vec::new();
            // A connection can be used again only if the answer was read to its end.
            while let Some(chunk) = response.chunk().await.ok().flatten().filter(|_| start.len() < 64 << 10) {
                start.extend(chunk);
            }
            reqwest::Result::Ok((response.status(), start))
        });
        let (status, text) = answer
            .map_err(|error| format!("cannot post to {origin}: {}", millrace_net::explain(&error.without_url())))?;
        let text: String = lossy(&text).split_whitespace().collect::<Vec<_>>().join(" ").chars().take(200).collect();
        Ok((
            settings.verdict(status),
            format!("{origin} answered {status}{}{text}", if text.is_empty() { "" } else { ": " }),
        ))
    }
}

impl Sink for Posting {
    fn write(&mut self, batch: &Batch, origin: Origin) -> Result<Written, Failure> {
        let (mut rest, mut written, started) = (batch.clone(), Written::default(), Instant::now());
        loop {
            let piece = rest.clone().split_front(self.size);
            let mut body = self.encoder.heading(&piece).unwrap_or_default();
            self.encoder.encode(&piece, origin.after(written.taken, batch), Room::ALL, &mut body);
            self.empty += if body.is_empty() { piece.items() as u64 } else { 0 };
            match if body.is_empty() { Ok((Verdict::Done, String::new())) } else { self.post(body) } {
                Ok((Verdict::Done, _)) => self.size = self.most.min(self.size.saturating_mul(2)),
                Ok((Verdict::Dead, _)) if piece.items() > 1 => {
                    self.size = piece.items() / 2;
                    continue;
                }
                Ok((Verdict::Dead, answer)) => {
                    written.rejected.extend((piece.items() == 1).then_some((written.taken, answer)))
                }
                Ok((Verdict::Retry, answer)) => return Ok(Written { failure: Some(answer.into()), ..written }),
                Err(failure) => return Ok(Written { failure: Some(failure), ..written }),
            }
            written.taken += rest.split_front(piece.items()).items();
            if rest.items() == 0 || started.elapsed() > WRITE_TIME {
                return Ok(written);
            }
        }
    }

    fn prepare(&mut self, txn: &mut Txn) -> Result<(), Failure> {
        count_replaced(&mut self.encoder, txn);
        txn.ledger.note("empty events, for which no request was made", std::mem::take(&mut self.empty));
        Ok(())
    }
}
