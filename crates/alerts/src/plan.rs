//! From the sections `alerts`, `lists`, `contacts`, `channels` and `health` to stages.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_model::options::{Invalid, List, Size, Span, Start};
use millrace_model::{ALERTS, DELIVERIES};
use millrace_pipeline::{Entry, Pipeline, Problem};
use millrace_runtime::stage::Content;
use millrace_runtime::{Extension, Planner};
use millrace_topics::{Retention, TopicConfig};
use schemars::SchemaGenerator;
use serde_json::{Value, json};

use crate::health::{HealthOptions, HealthPlan};
use crate::notify::{ContactOptions, Contacts, Desk, OutboxPlan, channel_schema};
use crate::rule::AlertOptions;
use crate::scan::RuleSet;
use crate::stages::{MatchingPlan, WindowsPlan};
use crate::{HEALTH, MATCHES, OUTBOX, Rule, WINDOWS, stage_of};

const RULES_MAX: usize = 10_000;

#[derive(Default)]
pub struct Alerting {
    pub desk: Desk,
}

fn is_used(pipeline: &Pipeline) -> bool {
    !pipeline.alerts.is_empty() || pipeline.health.is_some() || pipeline.server.is_some() || pipeline.cluster.is_some()
}

/// The topics that a rule reads.
fn inputs(
    entry: &Entry,
    rule: &Rule,
    contacts: &Contacts,
    planner: &mut Planner<'_, '_>,
) -> Result<Vec<String>, Problem> {
    let (options, peers) = (entry.options(), &planner.pipeline().alerts);
    let inputs = planner.inputs(&rule.from, &options)?;
    let check = |(topic, content): &(String, Content)| match planner.columns(topic) {
        _ if [MATCHES, ALERTS, DELIVERIES].contains(&topic.as_str()) => {
            Err(Invalid::new(format!("an alert on `{topic}` would go round for ever")).within("from"))
        }
        // The table is itself wrong, or only a database knows its columns.
        None if *content == Content::Rows => Ok(()),
        columns => rule.check_input(topic, columns),
    };
    let checked = inputs.iter().try_for_each(check).and_then(|()| contacts.check(&rule.notify));
    checked
        .and_then(|()| planner.former_name(&rule.renamed_from, "alert", peers))
        .map_err(|invalid| options.locate(invalid))?;
    Ok(inputs.into_iter().map(|(topic, _)| topic).collect())
}

fn plan_rules(contacts: &Contacts, desk: &Desk, planner: &mut Planner<'_, '_>) {
    let pipeline = planner.pipeline();
    if let Some(entry) = pipeline.alerts.get(RULES_MAX) {
        return planner.problems().push(Problem::at(entry.place, format!("there can be at most {RULES_MAX} alerts")));
    }
    let (mut rules, mut places, mut readers) =
        (Vec::<Arc<Rule>>::new(), Vec::new(), BTreeMap::<String, Vec<usize>>::new());
    for (entry, rule) in Rule::all(pipeline, planner.problems()) {
        let topics = inputs(entry, &rule, contacts, planner);
        planner
            .problems()
            .keep(topics)
            .into_iter()
            .flatten()
            .for_each(|topic| readers.entry(topic).or_default().push(rules.len()));
        rules.push(Arc::new(rule));
        places.push(entry.place);
    }
    let fingerprint =
        |own: &[Arc<Rule>]| own.iter().map(|rule| format!("{} {}\n", rule.name, rule.fingerprint)).collect::<String>();
    let mut sets = BTreeMap::new();
    for (topic, own) in &readers {
        let chosen: Vec<_> = own.iter().map(|at| rules[*at].clone()).collect();
        let start =
            if chosen.iter().all(|rule| rule.start == Start::Earliest) { Start::Earliest } else { Start::Latest };
        let text = fingerprint(&chosen);
        // Many topics may have the same rules.
        match sets.entry(own).or_insert_with(|| RuleSet::new(chosen).map(Arc::new)).clone() {
            Ok(set) => {
                let plan = Arc::new(MatchingPlan { topic: topic.clone(), set });
                planner.processor(&stage_of(topic), text, Some((topic, start)), &[MATCHES], plan);
            }
            Err(why) => planner.problems().push(Problem::at(own.last().map(|at| places[*at]).unwrap_or_default(), why)),
        }
    }
    if is_used(pipeline) {
        let text = format!("{}{readers:?}", fingerprint(&rules));
        let plan = Arc::new(WindowsPlan { rules, desk: desk.clone(), readers: readers.into_iter().collect() });
        planner.processor(WINDOWS, text, Some((MATCHES, Start::Earliest)), &[ALERTS], plan);
    }
}

impl Extension for Alerting {
    fn topics(&self, pipeline: &Pipeline) -> Vec<(&'static str, TopicConfig)> {
        let month = Retention::For(Span::seconds(30 * 86_400));
        let topics = [(MATCHES, Retention::Consumed, 256), (ALERTS, month, 128), (DELIVERIES, month, 128)];
        let config = |(name, retention, mebibytes): (_, _, u64)| {
            (
                name,
                TopicConfig {
                    retention: Some(retention),
                    max_size: Some(Size(mebibytes << 20)),
                    is_keyed: name == MATCHES,
                    ..TopicConfig::default()
                },
            )
        };
        topics.into_iter().filter(|_| is_used(pipeline)).map(config).collect()
    }

    fn plan(&self, planner: &mut Planner<'_, '_>) {
        let pipeline = planner.pipeline();
        let contacts = Arc::new(Contacts::new(pipeline, planner.problems()));
        plan_rules(&contacts, &self.desk, planner);
        if !is_used(pipeline) {
            return;
        }
        let health = pipeline.health.as_ref().map(|entry| {
            let options: HealthOptions = entry.read()?;
            contacts.check(&options.notify).map(|()| options).map_err(|invalid| entry.options().locate(invalid))
        });
        let options = planner.problems().keep(health.transpose()).flatten().unwrap_or_default();
        let link = pipeline.server.as_ref().and_then(|server| server.get("url")).map(|url| url.text().to_owned());
        let entries = pipeline.contacts.iter().chain(&pipeline.channels);
        let text = entries.fold(link.unwrap_or_default(), |text, entry| text + &entry.name + &entry.fingerprint());
        let own = pipeline.health.as_ref().map(Entry::fingerprint).unwrap_or_default() + &text;
        let plan =
            HealthPlan { options, contacts: contacts.clone(), desk: self.desk.clone(), cried: Default::default() };
        planner.processor(HEALTH, own, None, &[ALERTS], Arc::new(plan));
        let plan = Arc::new(OutboxPlan { contacts, desk: self.desk.clone() });
        planner.processor(OUTBOX, text, Some((ALERTS, Start::Earliest)), &[DELIVERIES], plan);
    }

    fn schemas(&self, generator: &mut SchemaGenerator) -> Vec<(String, Value)> {
        let channel = channel_schema(generator);
        generator.definitions_mut().insert("Channel".to_owned(), channel);
        let named =
            |about: &str, each: Value| json!({ "description": about, "type": "object", "additionalProperties": each });
        let mut health = generator.subschema_for::<HealthOptions>().to_value();
        health["description"] = json!("The alerts that Millrace raises about itself.");
        let sections = [
            ("alerts", named("Rules that watch lines and rows.", generator.subschema_for::<AlertOptions>().into())),
            ("lists", named("Keywords that alerts share.", generator.subschema_for::<List<String>>().into())),
            ("contacts", named("Groups of recipients.", generator.subschema_for::<ContactOptions>().into())),
            ("channels", named("How mail and SMS leave.", json!({ "$ref": "#/$defs/Channel" }))),
            ("health", health),
        ];
        sections.map(|(name, schema)| (name.to_owned(), schema)).into()
    }
}
