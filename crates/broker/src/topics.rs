//! Listing, describing and creating topics.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use millrace_model::{DEAD, UNKNOWN};
use millrace_pipeline::check_name;
use millrace_topics::{FOLDER_PARTITIONS_MAX, PARTITIONS_MAX, Shape};
use parking_lot::Mutex;

use crate::access::Access;
use crate::broker::{Broker, NODE};
use crate::code::{Code, Refusal};
use crate::connection::Client;
use crate::wire::{Reader, Writer};

/// No client adds to a data folder that has this many.
const TOPICS_MAX: usize = 1024;
/// How long the engine gets to create a topic.
const PATIENCE: Duration = Duration::from_secs(5);
/// The operations that a client may do were not asked for, or are not told.
pub const UNTOLD: i32 = i32::MIN;
const TOPIC_RESOURCE: i8 = 2;

/// The topics that clients are waiting for, each with its partitions, or with why the pipeline cannot have it.
pub type Wanted = Mutex<BTreeMap<String, Result<u32, String>>>;

pub fn is_internal(topic: &str) -> bool {
    [DEAD, UNKNOWN].contains(&topic)
}

impl Broker {
    /// Asks the engine for a topic, unless that is only a trial.
    fn want(&self, name: &str, partitions: u32, is_trial: bool) -> Result<(), Refusal> {
        check_name(name).map_err(|invalid| {
            Code::InvalidTopic.because(format!("{invalid}: {}", invalid.help.as_deref().unwrap_or_default()))
        })?;
        let mut wanted = self.wanted.lock();
        let mut all: BTreeMap<String, u32> =
            wanted.iter().map(|(name, count)| (name.clone(), *count.as_ref().unwrap_or(&0))).collect();
        all.extend(self.context.folder.shapes().into_iter().map(|(name, shape)| (name, shape.partitions)));
        if all.contains_key(name) {
            return Err(Code::TopicAlreadyExists.because(format!("Topic '{name}' already exists.")));
        }
        if all.len() >= TOPICS_MAX || all.values().sum::<u32>() + partitions > FOLDER_PARTITIONS_MAX - PARTITIONS_MAX {
            let partitions = FOLDER_PARTITIONS_MAX - PARTITIONS_MAX;
            let why = format!(
                "topic `{name}` was not created: clients may fill the data folder to {TOPICS_MAX} topics and {partitions} partitions"
            );
            self.complain("topics refused", &why);
            return Err(Code::PolicyViolation.because(why));
        }
        wanted.extend((!is_trial).then(|| (name.to_owned(), Ok(partitions))));
        Ok(())
    }

    /// Waits for a topic that was asked for. One that does not come is withdrawn, so that it holds up no other.
    fn created(&self, name: &str, deadline: Instant) -> Result<Option<Shape>, Refusal> {
        let is_pending =
            || self.context.folder.shape(name).is_none() && matches!(self.wanted.lock().get(name), Some(Ok(_)));
        while is_pending() && Instant::now() < deadline && !self.is_stopping() {
            std::thread::sleep(Duration::from_millis(10));
        }
        let Some(Err(why)) = self.wanted.lock().remove(name) else { return Ok(self.context.folder.shape(name)) };
        let why =
            format!("topic `{name}` was not created, since a stage whose `from` fits it could not read it: {why}");
        self.complain("topics refused", &why);
        Err(Code::PolicyViolation.because(why))
    }

    /// Each topic's shape, once those that are missing have been created.
    fn find_or_create(&self, names: Vec<String>) -> Vec<(String, Result<Shape, Code>)> {
        let ask = |name: &String| match self.context.folder.shape(name) {
            Some(shape) => Ok(Some(shape)),
            None => match self.want(name, self.settings.partitions, false) {
                Ok(()) | Err(Refusal(Code::TopicAlreadyExists, _)) => Ok(None),
                Err(Refusal(code, _)) => Err(code),
            },
        };
        let (asked, deadline): (Vec<_>, _) = (names.iter().map(ask).collect(), Instant::now() + PATIENCE);
        let wait = |(name, asked): (String, Result<Option<Shape>, Code>)| {
            let shape = asked.and_then(|shape| {
                shape
                    .map_or_else(|| self.created(&name, deadline).map_err(|refusal| refusal.0), |shape| Ok(Some(shape)))
            });
            (name, shape.and_then(|shape| shape.ok_or(Code::LeaderNotAvailable)))
        };
        names.into_iter().zip(asked).map(wait).collect()
    }
}

pub fn metadata(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let (broker, folder) = (client.broker, &client.broker.context.folder);
    let names = request.nullable_list(Reader::text)?.filter(|names| request.version > 0 || !names.is_empty());
    let may_create =
        request.since(4, Reader::i8)? != Some(0) && broker.settings.auto_create && matches!(client.access, Access::All);
    let topics: Vec<(String, Result<Shape, Code>)> = match names {
        None => folder
            .shapes()
            .into_iter()
            .filter(|(name, _)| client.access.may_read(name))
            .map(|(name, shape)| (name, Ok(shape)))
            .collect(),
        Some(names) if may_create => broker.find_or_create(names),
        Some(names) => {
            let find = |name: String| (client.access.partition(broker, &name, 0).map(|(shape, _)| shape), name);
            names.into_iter().map(find).map(|(shape, name)| (name, shape)).collect()
        }
    };
    out.throttle(3).i32(1).i32(NODE).text(&client.advertised.host).i32(client.advertised.port.into());
    out.since(1, |out| out.nullable_text(None)).since(2, |out| out.text("millrace")).since(1, |out| out.i32(NODE));
    out.list(topics, |out, (name, shape)| {
        out.code(Code::of(&shape)).text(&name).since(1, |out| out.i8(is_internal(&name).into()));
        out.list(0..shape.map_or(0, |shape| shape.partitions), |out, partition| {
            // With no leader epoch, a client never asks whether the log was cut.
            out.code(Code::None).i32(partition as i32).i32(NODE).since(7, |out| out.i32(-1));
            out.list([NODE], Writer::i32).list([NODE], Writer::i32).since(5, |out| out.i32(0))
        });
        out.since(8, |out| out.i32(UNTOLD))
    });
    out.since(8, |out| out.i32(UNTOLD));
    Ok(())
}

struct NewTopic {
    name: String,
    partitions: i32,
    replicas: i16,
    assignments: Vec<Vec<i32>>,
    configs: Vec<(String, String)>,
}

impl NewTopic {
    fn partitions(&self, default: u32) -> Result<u32, Refusal> {
        if ![-1, 1].contains(&self.replicas) {
            return Err(Code::InvalidReplicationFactor.because("Millrace is one node, so a topic has one replica"));
        }
        if self.assignments.iter().any(|nodes| *nodes != [NODE]) {
            return Err(Code::InvalidReplicaAssignment.because(format!("the only broker is {NODE}")));
        }
        let is_so = |(key, value): &&(String, String)| FIXED.contains(&(key, value));
        if let Some((key, _)) = self.configs.iter().find(|config| !is_so(config)) {
            let why = format!("`{key}` cannot be set by a client; use `topics` in Millrace's configuration");
            return Err(Code::InvalidConfig.because(why));
        }
        let partitions = match (self.partitions, self.assignments.len()) {
            (-1, 0) => default,
            (-1, assigned) => assigned as u32,
            (given, _) => given as u32,
        };
        let wrong = || Code::InvalidPartitions.because(format!("a topic has from 1 to {PARTITIONS_MAX} partitions"));
        (1..=PARTITIONS_MAX).contains(&partitions).then_some(partitions).ok_or_else(wrong)
    }
}

pub fn create(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let topics = request.list(|topic| {
        Ok(NewTopic {
            name: topic.text()?,
            partitions: topic.i32()?,
            replicas: topic.i16()?,
            assignments: topic.list(|assignment| assignment.i32().and_then(|_| assignment.list(Reader::i32)))?,
            configs: topic.list(|config| Ok((config.text()?, config.text()?)))?,
        })
    })?;
    request.i32()?;
    let (broker, is_trial) = (client.broker, request.since(1, Reader::i8)?.is_some_and(|flag| flag != 0));
    let ask = |topic: &NewTopic| broker.want(&topic.name, topic.partitions(broker.settings.partitions)?, is_trial);
    let (asked, deadline): (Vec<_>, _) = (topics.iter().map(ask).collect(), Instant::now() + PATIENCE);
    let late = || Code::RequestTimedOut.because("the topic was not created; Millrace's log says why");
    let wait = |(topic, asked): (&NewTopic, Result<(), Refusal>)| {
        asked
            .and_then(
                |()| if is_trial { Ok(()) } else { broker.created(&topic.name, deadline)?.map(drop).ok_or_else(late) },
            )
            .err()
    };
    let refusals: Vec<_> = topics.iter().zip(asked).map(wait).collect();
    out.throttle(2);
    out.list(topics.iter().zip(refusals), |out, (topic, refusal)| out.text(&topic.name).outcome(refusal.as_ref(), 1));
    Ok(())
}

/// Stages may read a topic, so only the machine's operator deletes one.
pub fn delete(_: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let names = request.list(Reader::text)?;
    out.throttle(1).list(names, |out, name| out.text(&name).code(Code::TopicDeletionDisabled));
    Ok(())
}

/// What is true of every topic.
const FIXED: [(&str, &str); 3] =
    [("cleanup.policy", "delete"), ("message.timestamp.type", "CreateTime"), ("min.insync.replicas", "1")];

fn configs(broker: &Broker, kind: i8, name: &str) -> Result<Vec<(&'static str, String)>, Refusal> {
    let settings = &broker.settings;
    if kind != TOPIC_RESOURCE {
        return Ok(vec![
            ("auto.create.topics.enable", settings.auto_create.to_string()),
            ("num.partitions", settings.partitions.to_string()),
            ("message.max.bytes", settings.batch_max.to_string()),
        ]);
    }
    let unknown = || Code::UnknownTopicOrPartition.because(format!("there is no topic `{name}`"));
    let shape = broker.context.folder.shape(name).ok_or_else(unknown)?;
    let own = [
        ("retention.ms", shape.retention.unwrap_or(-1).to_string()),
        ("retention.bytes", (shape.max_size / u64::from(shape.partitions)).to_string()),
        ("max.message.bytes", settings.batch_max.to_string()),
    ];
    Ok(FIXED.map(|(key, value)| (key, value.to_owned())).into_iter().chain(own).collect())
}

pub fn describe_configs(client: &mut Client<'_>, request: &mut Reader, out: &mut Writer) -> io::Result<()> {
    let resources = request.list(|each| Ok((each.i8()?, each.text()?, each.list(Reader::text)?)))?;
    out.throttle(0).list(resources, |out, (kind, name, keys)| {
        let configs = configs(client.broker, kind, &name);
        out.outcome(configs.as_ref().err(), 0).i8(kind).text(&name);
        let chosen =
            configs.into_iter().flatten().filter(|(key, _)| keys.is_empty() || keys.iter().any(|own| own == key));
        out.list(chosen, |out, (key, value)| {
            // Read-only, from the broker's own configuration, not secret, and without synonyms.
            let source = if out.version == 0 { 0 } else { 4 };
            out.text(key).text(&value).i8(1).i8(source).i8(0).since(1, |out| out.i32(0))
        })
    });
    Ok(())
}
