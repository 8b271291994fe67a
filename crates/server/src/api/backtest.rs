//! How often an alert would have fired on what its topics still hold.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::{Extension, Json};
use millrace_alerts::simulate::{Happening, Input, simulate};
use millrace_alerts::{Record, Rule, State as AlertState, Time};
use millrace_model::options::fits;
use millrace_model::{BATCH_BYTES, Batch, Millis};
use millrace_pipeline::{Problem, Severity};
use millrace_topics::{Place, TopicReport};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::definitions::Body;
use super::preview::pasted;
use super::{Routes, State, Who, instant};
use crate::app::App;
use crate::deploy::policy;
use crate::error::{ApiError, Result};
use crate::now;

const TIME: Duration = Duration::from_secs(30);
const RECORDS_MAX: usize = 500;
const BARS_MAX: i64 = 200;
const STEPS: [Millis; 9] = [1000, 5000, 30_000, 60_000, 300_000, 900_000, 3_600_000, 21_600_000, 86_400_000];

pub fn routes() -> Routes {
    Routes::new().routes(routes!(test_alert))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct AlertTrial {
    /// The alert to test, unless there is a `definition`.
    name: Option<String>,
    definition: Option<Body>,
    /// An event time, or a duration before now. Default: all that is retained.
    since: Option<String>,
    /// Instead of its topics.
    lines: Option<Vec<String>>,
}

#[derive(Clone, Copy, Default, Serialize, ToSchema)]
struct Bar {
    time: Time,
    matches: u64,
    fired: u64,
}

#[derive(Default, Serialize, ToSchema)]
struct Backtest {
    /// How many notifications it would have sent, not counting those that it is resolved.
    fired: u64,
    lines: u64,
    matched: u64,
    /// Matches beyond `lateness`.
    late: u64,
    /// The event times of the first line and the last.
    from: Option<Time>,
    to: Option<Time>,
    /// False if it stopped after 30 seconds, at `to`.
    complete: bool,
    /// The last 500.
    records: Vec<Record>,
    /// The length of a bar, in milliseconds. Empty bars are left out.
    step: Millis,
    bars: Vec<Bar>,
}

/// Bars that grow wider as the time that they cover grows.
struct Chart(Millis, BTreeMap<Millis, Bar>);

impl Chart {
    fn add(&mut self, Bar { time, matches, fired }: Bar) {
        let time = time.0 - time.0.rem_euclid(self.0);
        let bar = self.1.entry(time).or_insert(Bar { time: Time(time), ..Bar::default() });
        (bar.matches, bar.fired) = (bar.matches + matches, bar.fired + fired);
    }

    fn fit(&mut self, span: Millis) {
        while span / self.0 > BARS_MAX || self.1.len() as i64 > 2 * BARS_MAX {
            self.0 = STEPS.into_iter().find(|step| *step > self.0).unwrap_or(self.0 * 2);
            std::mem::take(&mut self.1).into_values().for_each(|bar| self.add(bar));
        }
    }
}

/// The rule, and the topics that it would read.
fn compile(app: &App, trial: &AlertTrial) -> Result<(Arc<Rule>, Vec<TopicReport>)> {
    let (name, book) = (trial.name.as_deref().unwrap_or("test"), app.deployment()?.book());
    let mut overlay = book.overlay(Some("lists"));
    let published =
        book.live().find(|((section, own), _)| section == "alerts" && own == name).map(|(_, own)| &own.body);
    trial
        .definition
        .as_ref()
        .map(|body| &body.0)
        .or(published)
        .into_iter()
        .for_each(|body| overlay.define("alerts", name, body));
    overlay.pipeline.alerts.retain(|entry| entry.name == name);
    let (report, schemas) = (app.running()?.admin.store().report()?, app.running()?.schemas());
    let compiled = Rule::all(&overlay.pipeline, &mut overlay.problems).pop().map(|(entry, rule)| {
        let is_read = |topic: &&TopicReport| {
            let is_own =
                ["_dead", "_unknown", "_matches", "_alerts", "_deliveries"].contains(&&*topic.name) || topic.removed;
            trial.lines.is_none()
                && rule.from.iter().any(|from| *from == topic.name || (!is_own && fits(from, &topic.name)))
        };
        let topics: Vec<_> = report.topics.iter().filter(is_read).cloned().collect();
        let columns = |topic: &TopicReport| {
            schemas.get(&topic.name).filter(|_| topic.is_table).map(|(_, schema)| &schema.columns[..])
        };
        let checked = match (&topics[..], &trial.lines) {
            (_, Some(_)) => rule.check_input("lines", None),
            ([], None) => Err(millrace_model::options::Invalid::new("it names no topic that exists").within("from")),
            (topics, None) => topics.iter().try_for_each(|topic| rule.check_input(&topic.name, columns(topic))),
        };
        checked.map(|()| (Arc::new(rule), topics)).map_err(|invalid| entry.options().locate(invalid))
    });
    match compiled.and_then(|result: std::result::Result<_, Problem>| overlay.problems.keep(result)) {
        _ if overlay.problems.has_errors() => Err(ApiError::flawed(overlay.flaws(Severity::Error))),
        compiled => compiled.ok_or_else(|| ApiError::missing(format!("alert `{name}`"))),
    }
}

fn run(app: &App, trial: AlertTrial) -> Result<Backtest> {
    let ((rule, topics), store) = (compile(app, &trial)?, app.running()?.admin.store());
    let start = trial.since.map(|since| instant("since", &since)).transpose()?.map_or(Place::Earliest, Place::Time);
    let (deadline, is_complete, mut inputs) = (Instant::now() + TIME, &Cell::new(true), Vec::new());
    for (topic, (partition, extent)) in
        topics.iter().flat_map(|topic| (0..).zip(&topic.partitions).map(move |own| (topic, own)))
    {
        let (mut place, mut read) = (start, VecDeque::new());
        let next = move || {
            is_complete.set(is_complete.get() && Instant::now() < deadline);
            if read.is_empty() && is_complete.get() {
                read.extend(
                    store
                        .browse(&topic.name, partition, place, BATCH_BYTES)?
                        .into_iter()
                        .filter(|own| own.origin.offset < extent.end),
                );
                place = read.back().map_or(place, |last| Place::Offset(last.next));
            }
            Ok(read.pop_front().map(|delivery| vec![(0, delivery.batch)]))
        };
        inputs.push(Input { parts: vec![(topic.name.clone(), vec![0])], next: Box::new(next) });
    }
    let mut lines = trial.lines.map(|lines| vec![(0, Batch::Events(pasted(&lines)))]);
    inputs.push(Input { parts: vec![(String::new(), vec![0])], next: Box::new(move || Ok(lines.take())) });
    let (mut chart, mut records) = (Chart(STEPS[0], BTreeMap::new()), VecDeque::new());
    let totals = simulate(&[rule], inputs, now(), |happening| {
        match happening {
            Happening::Matches(time, count) => chart.add(Bar { time: Time(time), matches: count.into(), fired: 0 }),
            Happening::Record(record) => {
                chart.add(Bar {
                    time: record.raised_at,
                    matches: 0,
                    fired: (record.state != AlertState::Resolved).into(),
                });
                records.push_back(*record);
                records.drain(..records.len().saturating_sub(RECORDS_MAX));
            }
        }
        chart.fit(0);
        Ok(())
    })?;
    chart.fit(totals.span.map_or(0, |(first, last)| last - first));
    Ok(Backtest {
        fired: totals.fired,
        lines: totals.lines,
        matched: totals.matched,
        late: totals.late,
        from: totals.span.map(|(first, _)| Time(first)),
        to: totals.span.map(|(_, last)| Time(last)),
        complete: is_complete.get(),
        records: records.into(),
        step: chart.0,
        bars: chart.1.into_values().filter(|bar| bar.matches + bar.fired > 0).collect(),
    })
}

/// Runs an alert over what its topics have retained. It sends nothing.
#[utoipa::path(post, path = "/api/v1/alerts/test", security(("token" = ["editor"])), responses((status = OK, body = Backtest)))]
async fn test_alert(app: State, Extension(caller): Who, Json(trial): Json<AlertTrial>) -> Result<Json<Backtest>> {
    let id = ("alerts".to_owned(), trial.name.clone().unwrap_or_default());
    trial.definition.iter().try_for_each(|body| policy::may_define(&caller, &id, &body.0))?;
    app.trial(|app| run(app, trial)).await.map(Json)
}
