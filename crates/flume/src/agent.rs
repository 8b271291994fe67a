//! An agent's components, and how they are joined.

use std::cell::RefCell;
use std::collections::BTreeMap;

use millrace_model::options::suggest;
use millrace_pipeline::{Node, Place, Problem, Problems};

use crate::keys::{Findings, Keys};
use crate::substitute::{Filter, Lookups};
use crate::{Agent, Channel, Environment, Properties, Sink, channels, sinks, sources};

const SECTIONS: [&str; 5] = ["sources", "channels", "sinks", "sinkgroups", "configfilters"];
/// Flume's channels are bounded by their capacity and the free disk alone.
pub const NO_LIMIT: &str = "1PiB";

/// The components that a section lists, each with its keys.
fn listed<'a>(agent: &Keys<'a>, section: &str) -> Vec<(String, Keys<'a>)> {
    let (names, keys) = (agent.list(section), agent.part(section));
    let mut unlisted = BTreeMap::new();
    for (key, place) in keys.names() {
        let name = key.split('.').next().unwrap_or(key);
        if names.iter().all(|listed| listed.text() != name) {
            unlisted.entry(name).or_insert(place);
        }
    }
    for (name, place) in unlisted {
        agent.warn(place, format!("`{name}` is not listed in `{}`, so its keys have no effect", agent.full(section)));
        keys.part(name).dismiss();
    }
    names.iter().map(|name| (name.text().to_owned(), keys.under(name.text(), name.place()))).collect()
}

fn filters(agent: &Keys<'_>) -> BTreeMap<String, Filter> {
    let filter = |(name, keys): (String, Keys<'_>)| {
        let kinds = [
            ("env", "env"),
            ("EnvironmentVariableConfigFilter", "env"),
            ("external", "external"),
            ("ExternalProcessConfigFilter", "external"),
        ];
        let Some(kind) = keys.required("type", |keys, key| keys.choice(key, &kinds)) else {
            return finish(&keys, None);
        };
        keys.inert(&["charset"]);
        let words = |command: Node| command.text().split_whitespace().map(str::to_owned).collect();
        Some((
            name,
            if kind.text() == "env" {
                Filter::Environment
            } else {
                Filter::External(words(keys.required("command", Keys::text)?))
            },
        ))
    };
    listed(agent, "configfilters").into_iter().filter_map(filter).collect()
}

/// Keeps a component's options, and warns of the keys that it left.
fn finish<T>(keys: &Keys<'_>, translated: Option<T>) -> Option<T> {
    if translated.is_some() {
        keys.finish()
    } else {
        keys.dismiss()
    }
    translated
}

/// Those of the named channels that the agent has. Naming none of them is an error.
fn channels_of(keys: &Keys<'_>, key: &str, declared: &[String]) -> Option<Vec<Node>> {
    let (known, unknown): (Vec<_>, Vec<_>) =
        keys.list(key).into_iter().partition(|name| declared.iter().any(|own| own == name.text()));
    for name in &unknown {
        let problem = Problem::at(name.place(), format!("the agent has no channel `{}`", name.text()));
        let problem = problem.help(suggest(name.text(), declared.iter().map(String::as_str)));
        keys.report(if known.is_empty() { problem } else { problem.warning() });
    }
    if known.is_empty() && unknown.is_empty() {
        return keys.refuse(keys.place, format!("`{}` is missing", keys.full(key)), "");
    }
    Some(known).filter(|known| !known.is_empty())
}

pub fn translate(properties: &Properties, name: &str, environment: &Environment, problems: &mut Problems) -> Agent {
    let findings = RefCell::new(Findings::default());
    let lookups = |filters| Lookups { environment, properties: &properties.all, filters };
    let unfiltered = lookups(BTreeMap::new());
    let lookups = lookups(filters(&Keys::new(&unfiltered, &findings, format!("{name}."))));
    let keys = Keys::new(&lookups, &findings, format!("{name}."));
    let (sources, channels, sinks) = Default::default();
    let mut agent = Agent { name: name.to_owned(), tree: keys.map(), sources, channels, sinks };
    match properties.agents() {
        names if names.contains(&name) => assemble(&keys, &mut agent),
        names if names.is_empty() => problems.push(
            Problem::at(Place::default(), "there is no agent here")
                .help(format!("list its components, as in `{name}.sources = r1`")),
        ),
        names => problems
            .push(Problem::at(Place::default(), format!("there is no agent `{name}` here")).help(suggest(name, names))),
    }
    for (key, property) in &properties.all {
        // A misspelt agent name is the commonest cause of a key that does nothing.
        if let [other, section, _, ..] = key.split('.').collect::<Vec<_>>()[..]
            && SECTIONS.contains(&section)
            && !properties.agents().contains(&other)
        {
            keys.warn(property.key_place, format!("no agent `{other}` lists any component, so this key has no effect"));
        }
    }
    let Findings { problems: found, inert, .. } = findings.take();
    properties.problems.iter().cloned().chain(found).for_each(|problem| problems.push(problem));
    if !inert.is_empty() {
        let inert = inert.into_iter().collect::<Vec<_>>().join("`, `");
        problems.push(Problem::note(format!("these tune Java Flume's internals, and have no effect here: `{inert}`")));
    }
    agent
}

fn assemble(keys: &Keys<'_>, agent: &mut Agent) {
    let (mut topics, mut sources, mut disk) = (keys.map(), keys.map(), keys.map());
    let mut declared = Vec::new();
    for (name, own) in listed(keys, "channels") {
        let mut channel = Channel { name: name.clone(), ..Channel::default() };
        let options = finish(&own, channels::translate(keys, &own, &agent.name, &mut channel, &mut disk));
        // One that is refused still stands, so that what uses it is checked too.
        topics.set(&name, options.unwrap_or_else(|| own.map()));
        agent.channels.push(channel);
        declared.push(name);
    }
    for (name, own) in listed(keys, "sources") {
        let channels = channels_of(&own, own.or_slip("channels", "channel"), &declared);
        sources.set(&name, finish(&own, sources::translate(keys, &own, channels, &agent.channels)));
        agent.sources.push(name);
    }
    let mut members = Vec::new();
    for (name, own) in listed(keys, "sinks") {
        let channel =
            channels_of(&own, own.or_slip("channel", "channels"), &declared).and_then(|channels| match &channels[..] {
                [only] => Some(only.clone()),
                _ => own.refuse(
                    channels[0].place(),
                    "a sink reads exactly one channel",
                    "give each channel a sink of its own",
                ),
            });
        let options = finish(&own, sinks::translate(keys, &own)).zip(channel);
        agent.sinks.push(Sink { name: name.clone(), group: None });
        members.extend(options.map(|(options, channel)| (name, options, channel)));
    }
    let mut all = keys.map();
    let reading = |options: Node, channel: Node| options.with("from", channel.clone()).with("consumer_group", channel);
    for (name, own) in listed(keys, "sinkgroups") {
        for (name, options, channel) in finish(&own, group(&name, &own, &mut members, agent)).unwrap_or_default() {
            all.set(&name, reading(options, channel));
        }
    }
    members.into_iter().for_each(|(name, options, channel)| all.set(&name, reading(options, channel)));
    for (name, place) in keys.part("plugins").names() {
        if !keys.is_used(&format!("plugins.{name}")) {
            keys.warn(place, format!("no component has the type `{name}`, so this line has no effect"));
        }
    }
    keys.part("plugins").dismiss();
    keys.finish();
    for (section, node) in [("disk", disk), ("topics", topics), ("sources", sources), ("sinks", all)] {
        agent.tree.set(section, Some(node).filter(|node| !node.is_empty()));
    }
}

/// A sink's name, its options and its channel.
type Member = (String, Node, Node);

/// Takes a group's members out of `free`. They become one sink for each channel that they read.
fn group(name: &str, keys: &Keys<'_>, free: &mut Vec<Member>, agent: &mut Agent) -> Option<Vec<Member>> {
    let mut members = Vec::new();
    keys.required("sinks", Keys::word)?;
    for sink in keys.list("sinks") {
        match agent.sinks.iter().find(|own| own.name == sink.text()) {
            Some(Sink { group: None, .. }) => members.extend(free.extract_if(.., |(name, ..)| name == sink.text())),
            Some(_) => {
                return keys.refuse(
                    sink.place(),
                    format!("the sink `{}` is in another group already", sink.text()),
                    "",
                );
            }
            None => {
                let help = suggest(sink.text(), agent.sinks.iter().map(|own| &*own.name));
                return keys.refuse(sink.place(), format!("the agent has no sink `{}`", sink.text()), help);
            }
        }
    }
    let processor = keys.part("processor");
    let options = sinks::processor(&processor, &mut members)?;
    let mut channels: Vec<Node> = members.iter().map(|(.., channel)| channel.clone()).collect();
    channels.sort_by(|a, b| a.text().cmp(b.text()));
    channels.dedup_by(|a, b| a.text() == b.text());
    if channels.len() > 1 {
        keys.warn(
            processor.place,
            "its sinks read different channels, so only those of one channel stand in for each other",
        );
    }
    let mut groups = Vec::new();
    for channel in &channels {
        let own: Vec<Member> = members.extract_if(.., |(.., own)| own.text() == channel.text()).collect();
        if own.len() == 1 {
            groups.extend(own);
            continue;
        }
        let is_taken = channels.len() > 1 || agent.sinks.iter().any(|sink| sink.name == name);
        let name = if is_taken { format!("{name}.{}", channel.text()) } else { name.to_owned() };
        let is_member = |sink: &&mut Sink| own.iter().any(|(name, ..)| *name == sink.name);
        agent.sinks.iter_mut().filter(is_member).for_each(|sink| sink.group = Some(name.clone()));
        let members = own.into_iter().fold(keys.map(), |all, (name, options, _)| all.with(&name, options));
        groups.push((name, options.clone().with("members", members), channel.clone()));
    }
    Some(groups)
}
