//! Flume's JSON `/metrics`, in which every value is a string and counts run from the start of the process.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use millrace_flume::Agent;
use millrace_net::Address;
use millrace_net::http::{self, Request, Response, StatusCode, TEXT};
use millrace_runtime::control::{Admin, Status};
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::Semaphore;

use crate::Misuse;

const CONNECTIONS_MAX: usize = 64;

pub struct Server(std::net::TcpListener);

struct Metrics {
    admin: Admin,
    agent: Arc<Mutex<Option<Agent>>>,
    /// How things stood at the start.
    start: Status,
}

impl Server {
    /// `None` unless the properties ask for it.
    pub fn bind(properties: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let property = |name: &str, default: &'static str| {
            properties.get(&format!("flume.monitoring.{name}")).map_or(default, String::as_str)
        };
        match &*property("type", "").to_lowercase() {
            "" => Ok(None),
            "http" | "org.apache.flume.instrumentation.http.httpmetricsserver" => {
                let address: Address = format!("{}:{}", property("bind", "0.0.0.0"), property("port", "41414"))
                    .parse()
                    .map_err(Misuse::error)?;
                Ok(Some(Self(address.bind_tcp().context("flume.monitoring")?)))
            }
            other => {
                tracing::warn!("flume.monitoring.type is `{other}`, and only `http` is supported; no metrics are sent");
                Ok(None)
            }
        }
    }

    pub fn serve(self, admin: Admin, agent: Arc<Mutex<Option<Agent>>>, start: Status) -> Result<()> {
        let (runtime, metrics) = (millrace_net::runtime()?, Arc::new(Metrics { admin, agent, start }));
        let _entered = runtime.enter();
        let (listener, slots) = (tokio::net::TcpListener::from_std(self.0)?, Arc::new(Semaphore::new(CONNECTIONS_MAX)));
        runtime.spawn(async move {
            while let Ok(slot) = slots.clone().acquire_owned().await {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                    continue;
                };
                let metrics = metrics.clone();
                tokio::spawn(async move {
                    http::serve(stream, std::future::pending(), |request| metrics.clone().answer(request)).await.ok();
                    drop(slot);
                });
            }
        });
        Ok(())
    }
}

/// How many events have been put into a topic, and taken from it.
fn traffic(status: &Status, topic: &str) -> (u64, u64) {
    status.report.topic(topic).map_or((0, 0), |topic| {
        let put: u64 = topic.partitions.iter().map(|partition| partition.end).sum();
        (put, put.saturating_sub(topic.unread))
    })
}

impl Metrics {
    async fn answer(self: Arc<Self>, request: Request) -> Response {
        match (request.method().as_str(), &*request.uri().path().to_lowercase()) {
            ("TRACE" | "OPTIONS", _) => http::respond(StatusCode::FORBIDDEN, TEXT, String::new()),
            (_, "/") => http::respond(
                StatusCode::OK,
                "text/html;charset=utf-8",
                "For metrics, see <a href=\"./metrics\">/metrics</a>.\n".to_owned(),
            ),
            (_, "/metrics") => match tokio::task::spawn_blocking(move || self.render()).await {
                Ok(Some(json)) => http::respond(StatusCode::OK, "application/json;charset=utf-8", json.to_string()),
                _ => http::respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "the data folder is failing\n".to_owned()),
            },
            _ => http::respond(StatusCode::NOT_FOUND, TEXT, String::new()),
        }
    }

    fn render(&self) -> Option<Value> {
        let (status, agent) = (self.admin.status().ok()?, self.agent.lock().clone()?);
        let counter = |stage: &str, name: &str| {
            let health = status.health.iter().find(|health| health.stage == stage);
            health.and_then(|health| health.counters.get(name)).copied().unwrap_or(0)
        };
        let mut all = Map::new();
        let mut add = |kind: &str, name: &str, counts: &[(&str, u64)], texts: &[(&str, String)]| {
            let fixed =
                [("Type", kind.to_owned()), ("StartTime", self.start.now.to_string()), ("StopTime", "0".to_owned())];
            let values =
                counts.iter().map(|(name, count)| (*name, count.to_string())).chain(texts.iter().cloned()).chain(fixed);
            all.insert(format!("{kind}.{name}"), values.collect());
        };
        for name in &agent.sources {
            let count = |counted: &str| counter(&format!("source:{name}"), counted);
            let (singles, singles_stored) = (count("single events"), count("single events stored"));
            let counts = [
                ("EventReceivedCount", count("events received")),
                ("EventAcceptedCount", count("events stored")),
                ("AppendReceivedCount", singles),
                ("AppendAcceptedCount", singles_stored),
                (
                    "AppendBatchReceivedCount",
                    Some(count("requests"))
                        .filter(|requests| *requests > 0)
                        .unwrap_or(count("commits"))
                        .saturating_sub(singles),
                ),
                (
                    "AppendBatchAcceptedCount",
                    if count("requests") > 0 {
                        count("requests stored").saturating_sub(singles_stored)
                    } else {
                        count("commits")
                    },
                ),
                ("OpenConnectionCount", count("connections opened").saturating_sub(count("connections closed"))),
                ("EventReadFail", count("complaints")),
                ("ChannelWriteFail", count("requests refused")),
                ("GenericProcessingFail", count("failures")),
            ];
            add("SOURCE", name, &counts, &[]);
        }
        for channel in &agent.channels {
            let ((put, taken), before) = (traffic(&status, &channel.name), traffic(&self.start, &channel.name));
            let (size, capacity) = (put - taken, channel.capacity.unwrap_or(0));
            let (put, taken, is_failing) =
                (put.saturating_sub(before.0), taken.saturating_sub(before.1), status.store_failure.is_some());
            let mut counts = vec![
                ("ChannelSize", size),
                ("ChannelCapacity", capacity),
                ("EventPutAttemptCount", put),
                ("EventPutSuccessCount", put),
                ("EventTakeAttemptCount", taken),
                ("EventTakeSuccessCount", taken),
            ];
            let mut texts = vec![(
                "ChannelFillPercentage",
                format!("{:?}", if capacity == 0 { 0.0 } else { size as f64 / capacity as f64 * 100.0 }),
            )];
            if channel.is_file {
                let errors = ["Unhealthy", "EventPutErrorCount", "EventTakeErrorCount", "CheckpointWriteErrorCount"];
                counts.extend(
                    errors
                        .map(|name| (name, is_failing.into()))
                        .into_iter()
                        .chain([("Closed", 0), ("CheckpointBackupWriteErrorCount", 0)]),
                );
                texts.push(("Open", "true".to_owned()));
            }
            add("CHANNEL", &channel.name, &counts, &texts);
        }
        for sink in &agent.sinks {
            let stage = format!("sink:{}", sink.group.as_ref().unwrap_or(&sink.name));
            let count = |counted: &str| {
                counter(&stage, &sink.group.as_ref().map_or(counted.to_owned(), |_| format!("{}/{counted}", sink.name)))
            };
            let counts = [
                ("ConnectionCreatedCount", count("connections opened")),
                ("ConnectionClosedCount", count("connections closed")),
                ("ConnectionFailedCount", count("connections failed")),
                ("BatchEmptyCount", counter(&stage, "times idle")),
                ("BatchUnderflowCount", count("short batches")),
                ("BatchCompleteCount", count("full batches")),
                ("EventDrainAttemptCount", count("events offered")),
                ("EventDrainSuccessCount", count("events taken")),
                ("EventWriteFail", count("failures")),
                ("ChannelReadFail", 0),
            ];
            add("SINK", &sink.name, &counts, &[]);
        }
        Some(all.into())
    }
}
