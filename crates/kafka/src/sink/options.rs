use std::path::Path;

use millrace_codecs::Template;
use millrace_codecs::time::Zone;
use millrace_model::options::Invalid;
use millrace_net::kafka::Cluster;
use millrace_runtime::stage::Content;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::properties::{self, Side};
use crate::{RecordHeaders, bad_topic_name, is_topic_name};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RecordFormat {
    /// The body of a raw event.
    Text,
    /// A raw event as `{"header":{...},"body":"..."}`, or a row as one flat object.
    Json,
    /// A UMS message of rows, under the key that Wormhole routes by.
    Ums,
    /// A raw event in Flume's Avro encoding.
    Flume,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RecordTime {
    /// When it is written.
    #[default]
    Clock,
    /// The event's time. Kafka's retention goes by it, so old events may be deleted at once.
    Event,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct SinkOptions {
    /// The topic, with escapes such as `%{category}` or `%Y`. An event that lacks such a header goes to `_dead`.
    pub topic: Template,
    /// A header that names an event's topic instead. It is passed over if a source that feeds this sink reads that
    /// topic.
    pub topic_header: Option<String>,
    /// What a record holds. Default: `text` for raw events, and `ums` for a table.
    pub format: Option<RecordFormat>,
    /// The record's key, with escapes such as `%{host}`; none if a header is missing. Equal keys share a partition, the
    /// same as with the Java client. Default: the key that the event came with.
    pub key: Option<Template>,
    /// The partition of every record. Default: by its key, or else any.
    pub partition: Option<u32>,
    /// A header that holds an event's partition instead.
    pub partition_header: Option<String>,
    /// The headers that become the record's: `all`, `none`, or a map from each to its name in Kafka. Default: `none`.
    pub record_headers: Option<RecordHeaders>,
    /// The record's timestamp. Default: `clock`.
    #[serde(default)]
    pub record_time: RecordTime,
    /// A header that holds it instead, in milliseconds.
    pub timestamp_header: Option<String>,
    /// With `true`, each event is written exactly once for a consumer that reads only committed records. Default:
    /// `true`, unless `properties` rule that out or the cluster has refused transactions from the start.
    pub transactions: Option<bool>,
    /// The id of its transactions, and of the group that holds its position. No other writer may have it. Default:
    /// `millrace-` and a random number that is kept.
    pub transactional_id: Option<String>,
    /// Adds `_time`, `_host`, `_op` and `_seq` to a table's rows in `json`.
    #[serde(default)]
    pub system_columns: bool,
    /// The zone of the times in `ums`, and in escapes. Default: the machine's.
    pub zone: Option<Zone>,
    /// Whether the marks that reach it are those of tables.
    #[serde(skip)]
    pub reads_tables: bool,
}

impl SinkOptions {
    pub fn check(&mut self, cluster: &mut Cluster, base: &Path, inputs: &[(String, Content)]) -> Result<(), Invalid> {
        cluster.resolve(base);
        properties::check(cluster, &[Side::Producer])?;
        let refuse = |key: &str, why: &str| Err(Invalid::new(why).within(key));
        let has = |wanted: Content| inputs.iter().any(|(_, content)| *content == wanted);
        let has_ums = has(Content::Rows) && self.format != Some(RecordFormat::Json);
        self.reads_tables = !has(Content::Events);
        let has_time = self.topic.has_time() || self.key.as_ref().is_some_and(Template::has_time);
        let example = self.topic.example(0, "x");
        let against = properties::against_transactions(cluster);
        let is_asked = self.transactions == Some(true) || self.transactional_id.is_some();
        match self.format {
            _ if !is_topic_name(&example) => refuse("topic", &bad_topic_name(&example)),
            Some(RecordFormat::Text | RecordFormat::Flume) if has(Content::Rows) => {
                refuse("format", "a table is written as `ums` or `json`")
            }
            Some(RecordFormat::Ums) if has(Content::Events) => {
                refuse("format", "UMS needs a table's rows, not raw events")
            }
            _ if self.system_columns && (has_ums || !has(Content::Rows)) => {
                refuse("system_columns", "`system_columns` is for a table in `json`")
            }
            _ if self.zone.is_some() && !has_ums && !has_time => refuse("zone", "`zone` is for `ums` and for escapes"),
            _ if has_ums
                && (self.key.is_some()
                    || self.topic.has_headers()
                    || self.topic_header.is_some()
                    || self.partition_header.is_some()) =>
            {
                refuse(
                    "format",
                    "a UMS message holds many rows, so none of them can choose its key, topic or partition; use `json`",
                )
            }
            _ if has_ums && !has(Content::Events) && self.record_headers.is_some() => {
                refuse("record_headers", "a UMS message has no headers")
            }
            _ if self.transactions == Some(false) && is_asked => {
                refuse("transactional_id", "`transactional_id` is for `transactions: true`")
            }
            _ => match against {
                Some(setting) if is_asked => {
                    refuse("properties", &format!("transactions cannot be had with {setting}"))
                }
                against => {
                    self.transactions = against.map(|_| false).or(self.transactions).or(is_asked.then_some(true));
                    Ok(())
                }
            },
        }
    }
}
