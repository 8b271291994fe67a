//! What each tool's message says. No error quotes a value.

use std::borrow::Cow;

use millrace_codecs::json::as_text;
use millrace_codecs::time::{self, Resolver};
use millrace_model::options::Pairs;
use millrace_model::{ColumnType, Event, Form, Op};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::changes::Name;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "ChangeFormat")]
pub enum Format {
    /// Oracle GoldenGate's JSON formatter, by operation.
    #[serde(alias = "ogg")]
    Goldengate,
    /// Debezium's JSON, with or without its schema.
    Debezium,
    /// Canal's flat messages.
    Canal,
    /// Maxwell's JSON.
    Maxwell,
}

/// An object's keys in their order, each with its JSON.
#[derive(Clone, Default)]
pub struct Object<'a>(pub Vec<(String, &'a str)>);

impl<'a> Object<'a> {
    fn parse(json: &'a str) -> Option<Self> {
        let Pairs(pairs) = serde_json::from_str::<Pairs<&RawValue>>(json).ok().filter(|_| json.starts_with('{'))?;
        Some(Self(pairs.into_iter().map(|(key, value)| (key, value.get())).collect()))
    }

    pub fn raw(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find(|(own, _)| own == key).map(|(_, value)| *value)
    }

    fn text(&self, key: &str) -> Option<Cow<'a, str>> {
        self.raw(key).filter(|json| *json != "null").map(as_text)
    }

    fn needed(&self, key: &str) -> Result<Cow<'a, str>, String> {
        self.text(key).ok_or_else(|| format!("it has no `{key}`"))
    }

    fn object(&self, key: &str) -> Option<Self> {
        Self::parse(self.raw(key)?)
    }

    fn objects(&self, key: &str) -> Vec<Self> {
        let all: Vec<&RawValue> = self.raw(key).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        all.into_iter().map(|one| Self::parse(one.get()).unwrap_or_default()).collect()
    }

    fn names(&self, key: &str) -> Vec<String> {
        self.raw(key).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// The row from before, where a message has only the values that changed.
    fn under(&self, old: &Self) -> Self {
        Self(self.0.iter().map(|(key, value)| (key.clone(), old.raw(key).unwrap_or(value))).collect())
    }
}

/// How a declared column's values are written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Coding {
    Plain,
    Base64,
    /// A character for each byte.
    Latin1,
    /// Base64 of an integer in two's complement, with this scale.
    Scaled(usize),
    Days,
    /// A time on the wall clock, in units of which a second has so many.
    Clock(i64),
}

pub type Declared = ((ColumnType, Form), Coding);

pub struct Change<'a> {
    pub op: Op,
    pub before: Option<Object<'a>>,
    pub after: Option<Object<'a>>,
}

pub struct Message<'a> {
    pub table: Name,
    pub micros: Option<i64>,
    pub is_snapshot: bool,
    pub key: Vec<String>,
    pub types: Vec<(String, Declared)>,
    /// A message about a definition has none, and perhaps its text.
    pub changes: Vec<Change<'a>>,
    pub ddl: Option<String>,
}

fn mysql_type(declared: &str) -> Declared {
    let declared = declared.to_lowercase();
    let plain = |kind, form| ((kind, form), Coding::Plain);
    match (declared.split(['(', ' ']).next().unwrap_or_default(), declared.contains("unsigned")) {
        ("bigint", true) | ("bit", _) => plain(ColumnType::Decimal, Form::Unsigned),
        ("bigint", _) | ("int" | "integer", true) => plain(ColumnType::Long, Form::Plain),
        ("tinyint" | "smallint" | "mediumint" | "int" | "integer" | "year", _) => plain(ColumnType::Long, Form::Int),
        ("float", _) => plain(ColumnType::Double, Form::Float),
        ("double" | "real", _) => plain(ColumnType::Double, Form::Plain),
        ("decimal" | "numeric", _) => plain(ColumnType::Decimal, Form::Plain),
        ("date", _) => plain(ColumnType::String, Form::Date),
        ("datetime" | "timestamp", _) => plain(ColumnType::String, Form::Datetime),
        (name, _) if name.ends_with("binary") || name.ends_with("blob") => {
            ((ColumnType::Binary, Form::Plain), Coding::Latin1)
        }
        _ => plain(ColumnType::String, Form::Plain),
    }
}

/// A field of Kafka Connect's schema.
fn connect_type(field: &Object<'_>) -> Option<(String, Declared)> {
    let (name, clock) =
        (field.text("name").unwrap_or_default(), |units| ((ColumnType::String, Form::Datetime), Coding::Clock(units)));
    let plain = |kind, form| ((kind, form), Coding::Plain);
    let declared = match (name.rsplit('.').next().unwrap_or_default(), &*field.text("type")?) {
        ("Decimal", "bytes") => (
            (ColumnType::Decimal, Form::Plain),
            Coding::Scaled(field.object("parameters")?.text("scale")?.parse::<u16>().ok()?.into()),
        ),
        ("VariableScaleDecimal", _) => ((ColumnType::Decimal, Form::Plain), Coding::Scaled(0)),
        ("Date", _) => ((ColumnType::String, Form::Date), Coding::Days),
        ("Timestamp", _) => clock(1000),
        ("MicroTimestamp", _) => clock(1_000_000),
        ("NanoTimestamp", _) => clock(1_000_000_000),
        ("ZonedTimestamp", _) => plain(ColumnType::Datetime, Form::Plain),
        (_, "int8" | "int16" | "int32") => plain(ColumnType::Long, Form::Int),
        (_, "int64") => plain(ColumnType::Long, Form::Plain),
        (_, "float" | "float32") => plain(ColumnType::Double, Form::Float),
        (_, "double" | "float64") => plain(ColumnType::Double, Form::Plain),
        (_, "boolean") => plain(ColumnType::Boolean, Form::Plain),
        (_, "bytes") => ((ColumnType::Binary, Form::Plain), Coding::Base64),
        (_, "string") => plain(ColumnType::String, Form::Plain),
        _ => plain(ColumnType::Json, Form::Plain),
    };
    Some((field.text("field")?.into_owned(), declared))
}

/// The scale and the base64 of Debezium's decimal with a scale of its own.
pub fn own_scale(json: &str) -> Option<(usize, Cow<'_, str>)> {
    let object = Object::parse(json)?;
    Some((object.text("scale")?.parse::<u16>().ok()?.into(), object.text("value")?))
}

impl<'a> Message<'a> {
    fn new(table: Name, micros: Option<i64>) -> Self {
        Self { table, micros, is_snapshot: false, key: Vec::new(), types: Vec::new(), changes: Vec::new(), ddl: None }
    }

    fn with(mut self, op: Op, before: Option<Object<'a>>, after: Option<Object<'a>>) -> Result<Self, String> {
        match (op, &before, &after) {
            (Op::Delete, None, _) | (Op::Insert | Op::Update, _, None) => return Err("it has no row".to_owned()),
            _ => self.changes.push(Change {
                op,
                before: before.filter(|row| op == Op::Delete || !row.0.is_empty()),
                after,
            }),
        }
        Ok(self)
    }
}

const UNKNOWN_OP: &str = "its operation is not known";

fn scaled(number: Option<Cow<'_, str>>, factor: i64) -> Option<i64> {
    number?.parse::<i64>().ok()?.checked_mul(factor)
}

fn goldengate<'a>(all: &Object<'a>, zone: &mut Resolver) -> Result<Option<Message<'a>>, String> {
    let table = all.needed("table")?;
    let mut parts = table.rsplit('.');
    let (name, schema) = (parts.next().unwrap_or_default(), parts.next().unwrap_or("_"));
    let micros = all.text("op_ts").and_then(|text| zone.micros(time::parse(&text).ok()?, 0));
    let op = match &*all.needed("op_type")?.to_uppercase() {
        "I" | "INSERT" => Op::Insert,
        "U" | "UPDATE" => Op::Update,
        "D" | "DELETE" => Op::Delete,
        "T" | "TRUNCATE" => Op::Truncate,
        _ => return Err(UNKNOWN_OP.to_owned()),
    };
    let message = Message { key: all.names("primary_keys"), ..Message::new(Name::new(schema, name), micros) };
    message.with(op, all.object("before"), all.object("after")).map(Some)
}

fn debezium<'a>(whole: &Object<'a>, key: Option<&[u8]>) -> Result<Option<Message<'a>>, String> {
    // A tombstone follows each delete.
    let Some(all) = whole.raw("payload").map_or(Some(whole.clone()), Object::parse) else { return Ok(None) };
    // Heartbeats, and the marks of transactions.
    let Some(source) = all.object("source") else {
        return all.raw("ts_ms").or(all.raw("status")).map(|_| None).ok_or("it has no `source`".to_owned());
    };
    let (schema, table) =
        (source.text("schema").or(source.text("db")).unwrap_or_default(), source.text("table").unwrap_or_default());
    let mut message = Message::new(
        Name::new(schema, table),
        scaled(source.text("ts_ms").filter(|ms| ms != "0").or(all.text("ts_ms")), 1000),
    );
    if let Some(ddl) = all.text("ddl") {
        return Ok(Some(Message { ddl: Some(ddl.into_owned()), ..message }));
    }
    let op = match &*all.needed("op")? {
        "c" | "r" => Op::Insert,
        "u" => Op::Update,
        "d" => Op::Delete,
        "t" => Op::Truncate,
        "m" => return Ok(None),
        _ => return Err(UNKNOWN_OP.to_owned()),
    };
    message.is_snapshot = all.text("op").as_deref() == Some("r");
    let key = key.and_then(|key| Object::parse(str::from_utf8(key).ok()?)).unwrap_or_default();
    message.key = key.object("payload").unwrap_or(key).0.into_iter().map(|(name, _)| name).collect();
    let fields = whole.object("schema").map(|schema| schema.objects("fields")).unwrap_or_default();
    let row = fields.iter().find(|field| field.text("field").as_deref() == Some("after"));
    message.types = row.map(|row| row.objects("fields")).unwrap_or_default().iter().filter_map(connect_type).collect();
    message.with(op, all.object("before"), all.object("after")).map(Some)
}

fn canal<'a>(all: &Object<'a>) -> Result<Option<Message<'a>>, String> {
    let name = Name::new(all.needed("database")?, all.text("table").unwrap_or_default());
    let mut message = Message { key: all.names("pkNames"), ..Message::new(name, scaled(all.text("es"), 1000)) };
    let op = match &*all.needed("type")? {
        "INSERT" | "INIT" => Op::Insert,
        "UPDATE" => Op::Update,
        "DELETE" => Op::Delete,
        "TRUNCATE" => return message.with(Op::Truncate, None, None).map(Some),
        "QUERY" | "MHEARTBEAT" => return Ok(None),
        _ if all.raw("isDdl") == Some("true") => {
            return Ok(Some(Message { ddl: all.text("sql").map(Cow::into_owned), ..message }));
        }
        _ => return Err(UNKNOWN_OP.to_owned()),
    };
    let types = all.object("mysqlType").unwrap_or_default().0;
    message.types = types.into_iter().map(|(name, declared)| (name, mysql_type(&as_text(declared)))).collect();
    let (rows, mut olds) = (all.objects("data"), all.objects("old").into_iter());
    if rows.is_empty() {
        return Err("it has no row".to_owned());
    }
    let add = |message: Message<'a>, row: Object<'a>| match op {
        Op::Delete => message.with(op, Some(row), None),
        _ => message.with(op, olds.next().map(|old| row.under(&old)), Some(row)),
    };
    rows.into_iter().try_fold(message, add).map(Some)
}

fn maxwell<'a>(all: &Object<'a>) -> Result<Option<Message<'a>>, String> {
    let name = Name::new(all.needed("database")?, all.text("table").unwrap_or_default());
    let (kind, row) = (all.needed("type")?, all.object("data"));
    let mut message = Message::new(name, scaled(all.text("ts"), 1_000_000));
    (message.key, message.is_snapshot) = (all.names("primary_key_columns"), kind == "bootstrap-insert");
    match &*kind {
        "insert" | "bootstrap-insert" => message.with(Op::Insert, None, row).map(Some),
        "update" => message
            .with(Op::Update, row.as_ref().zip(all.object("old")).map(|(row, old)| row.under(&old)), row)
            .map(Some),
        "delete" => message.with(Op::Delete, row, None).map(Some),
        "bootstrap-start" | "bootstrap-complete" => Ok(None),
        // The time of a definition is in milliseconds, and is not used.
        _ => Ok(Some(Message { ddl: Some(all.text("sql").ok_or(UNKNOWN_OP)?.into_owned()), ..message })),
    }
}

impl Format {
    /// The first part of its namespaces.
    pub fn system(self) -> &'static str {
        match self {
            Self::Goldengate => "oracle",
            Self::Debezium => "debezium",
            Self::Canal | Self::Maxwell => "mysql",
        }
    }

    /// `None` for a message that is about no table.
    pub fn read<'a>(self, event: &Event<'a>, zone: &mut Resolver) -> Result<Option<Message<'a>>, String> {
        let text = str::from_utf8(event.body).or(Err("it is not UTF-8"))?.trim_start_matches('\u{feff}').trim();
        if ["", "null"].contains(&text) {
            return Ok(None);
        }
        let all = Object::parse(text).ok_or("it is not a JSON object")?;
        match self {
            Self::Goldengate => goldengate(&all, zone),
            Self::Debezium => debezium(&all, event.key),
            Self::Canal => canal(&all),
            Self::Maxwell => maxwell(&all),
        }
    }
}
