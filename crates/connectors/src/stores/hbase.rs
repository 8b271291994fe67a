//! The `hbase` sink, through HBase's REST gateway.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::digest;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use millrace_codecs::{Item, lossy};
use millrace_model::options::{Invalid, List};
use millrace_model::{Batch, Origin};
use millrace_rules::{Matcher, Regex};
use millrace_runtime::stage::{Checkpoint, Content, Context, Failure, Sink, SinkPlan, State, Txn, Written};
use millrace_runtime::{BalanceOptions, SinkType};
use reqwest::{Method, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;

use super::identified;
use super::rest::{Answer, Call, REQUEST_BYTES, Rest, RestOptions, Sent, Servers};

/// Among `columns`, the group that is the row's key.
const ROW_KEY: &str = "ROW_KEY";

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RowKey {
    /// A UUID, which spreads the rows over the regions.
    #[default]
    Uuid,
    /// The event's time in milliseconds, a dash and a UUID.
    Time,
}

/// A cell that counts the events. A request that is sent again may be counted twice.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "HbaseCounter")]
struct Counter {
    /// Its row's key.
    row: String,
    /// Its column in `family`.
    column: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct HbaseOptions {
    /// The table, which must exist: `NAME` or `NAMESPACE:NAME`.
    table: String,
    /// The column family of every cell.
    family: String,
    /// What each row's key starts with.
    #[serde(default)]
    row_prefix: String,
    /// What follows that. It is the same whenever an event is sent. Default: `uuid`.
    row_key: Option<RowKey>,
    /// The column of the body, or with `regex` one for each group. The group called `ROW_KEY` is the row's key. A
    /// table's rows have their own columns. Default: `payload`.
    columns: Option<List<String>>,
    /// It must match the whole body, or the event goes to `_dead`. A dot matches a line end too.
    regex: Option<String>,
    /// Stores each header in a column of its name.
    #[serde(default)]
    store_headers: bool,
    /// Default: none.
    counter: Option<Counter>,
}

struct Settings {
    options: HbaseOptions,
    columns: Vec<String>,
    regex: Option<Regex>,
}

pub struct Hbase(Arc<Settings>, Arc<Servers>);

impl SinkType for Hbase {
    const NAME: &str = "hbase";
    const ABOUT: &str = "Puts events or rows into an HBase table through its REST gateway, each once.";
    type Options = (HbaseOptions, RestOptions, BalanceOptions);

    fn plan(
        (options, rest, balance): Self::Options,
        base: &Path,
        inputs: &[(String, Content)],
    ) -> Result<Arc<dyn SinkPlan>, Invalid> {
        let regex = options.regex.as_ref().map(|regex| Regex::whole(&format!("(?s){regex}")));
        let regex = regex.transpose().map_err(|invalid| invalid.within("regex"))?;
        let columns = options.columns.clone().map_or_else(|| vec!["payload".to_owned()], |columns| columns.0);
        let (groups, keys) = (
            regex.as_ref().map_or(1, |regex| regex.group_names().len()),
            columns.iter().filter(|name| *name == ROW_KEY).count(),
        );
        let is_for_events = options.regex.is_some() || options.columns.is_some() || options.store_headers;
        let refusal = match () {
            _ if columns.len() != groups => {
                Some(("columns", format!("there are {} columns for {groups} values", columns.len())))
            }
            _ if keys > 1 || (keys == columns.len() && !options.store_headers) => {
                Some(("columns", "a row has one key, and at least one other column".to_owned()))
            }
            _ if keys == 1 && options.row_key.is_some() => {
                Some(("row_key", format!("the key is the group `{ROW_KEY}`")))
            }
            _ if options.family.is_empty() || options.family.contains(':') => {
                Some(("family", "a family has a name, without `:`".to_owned()))
            }
            _ if is_for_events && inputs.iter().any(|(_, content)| *content == Content::Rows) => {
                Some(("from", "`regex`, `columns` and `store_headers` are for raw events".to_owned()))
            }
            _ => None,
        };
        refusal.map_or(Ok(()), |(key, why)| Err(Invalid::new(why).within(key)))?;
        Ok(Arc::new(Self(Arc::new(Settings { options, columns, regex }), Servers::new(rest, balance, base)?)))
    }
}

impl SinkPlan for Hbase {
    fn open(&self, _: Context, _: State, _: Checkpoint) -> Result<Box<dyn Sink>, Failure> {
        let (mut rest, HbaseOptions { table, family, .. }) = (Rest::open(self.1.clone())?, &self.0.options);
        // Some other web server on the gateway's usual port might say yes to every row.
        let (path, content_type) = (&[table.as_str(), "schema"], "application/json");
        let answer =
            rest.call(&Call { method: Method::GET, path, query: None, content_type, body: Default::default() })?;
        let schema: serde_json::Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        match schema["ColumnSchema"].as_array() {
            Some(families) if families.iter().any(|own| own["name"] == **family) => {
                Ok(Box::new(Putting(self.0.clone(), rest)))
            }
            Some(_) => Err(format!("the HBase table `{table}` has no family `{family}`").into()),
            None => Err(format!("no HBase REST gateway with a table `{table}` was found: {answer}").into()),
        }
    }
}

struct Putting(Arc<Settings>, Rest);

type Cell<'a> = (Cow<'a, str>, Cow<'a, [u8]>);

impl Settings {
    fn cells<'a>(&'a self, item: Item<'a>, matcher: &mut Matcher) -> Result<Vec<Cell<'a>>, String> {
        let event = match item {
            Item::Event(event) => event,
            Item::Row(rows, _) => {
                let named = rows
                    .schema()
                    .columns
                    .iter()
                    .filter_map(|column| Some((Cow::from(&column.name), item.field(&column.name)?)));
                let all = named.chain(item.open_columns().into_iter().map(|(name, value)| (name.into(), value)));
                return Ok(all.map(|(name, value)| (name, value.into_owned().into_bytes().into())).collect());
            }
        };
        let headers = event.headers().filter(|(name, _)| {
            self.options.store_headers && *name != ROW_KEY && self.columns.iter().all(|own| own != name)
        });
        let mut cells: Vec<Cell<'a>> = headers.map(|(name, value)| (name.into(), value.as_bytes().into())).collect();
        let Some(regex) = &self.regex else {
            cells.extend(self.columns.iter().map(|name| (name.into(), event.body.into())));
            return Ok(cells);
        };
        let body = lossy(event.body);
        let groups =
            matcher.find(regex, &body, 0).map_err(|why| why.to_string())?.ok_or("the regex does not match it")?;
        let cell =
            |(name, group): (&'a String, usize)| Some((name.into(), groups.get(group)?.as_bytes().to_vec().into()));
        cells.extend(self.columns.iter().zip(1..).filter_map(cell));
        Ok(cells)
    }

    fn key(&self, item: Item<'_>, id: &str, cells: &mut Vec<Cell<'_>>) -> Result<Vec<u8>, String> {
        let mut key = self.options.row_prefix.clone().into_bytes();
        if self.columns.iter().any(|name| name == ROW_KEY) {
            cells.extract_if(.., |(name, _)| *name == ROW_KEY).for_each(|(_, value)| key.extend_from_slice(&value));
        } else {
            let hash = digest::digest(&digest::SHA256, id.as_bytes());
            let uuid =
                uuid::Builder::from_custom_bytes(hash.as_ref().first_chunk().copied().unwrap_or_default()).into_uuid();
            key.extend(match self.options.row_key.unwrap_or_default() {
                RowKey::Uuid => uuid.to_string().into_bytes(),
                RowKey::Time => format!("{}-{uuid}", item.time()).into_bytes(),
            });
        }
        match key.len() {
            _ if cells.is_empty() => Err("it gives no cell".to_owned()),
            1..=32_767 => Ok(key),
            len => Err(format!("its row key has {len} bytes, and HBase takes 1 to 32767")),
        }
    }

    fn write_row(&self, out: &mut String, key: &[u8], cells: &[Cell<'_>]) {
        let cell = |(name, value): &Cell<'_>| {
            format!(
                r#"{{"column":"{}","$":"{}"}}"#,
                STANDARD.encode(format!("{}:{name}", self.options.family)),
                STANDARD.encode(value)
            )
        };
        let (comma, cells) =
            (if out.is_empty() { "" } else { "," }, cells.iter().map(cell).collect::<Vec<_>>().join(","));
        *out += &format!(r#"{comma}{{"key":"{}","Cell":[{cells}]}}"#, STANDARD.encode(key));
    }

    fn put(&self, rest: &mut Rest, (row, query): (&str, Option<&str>), rows: &str) -> Result<Answer, Failure> {
        let body = format!(r#"{{"Row":[{rows}]}}"#).into();
        rest.call(&Call {
            method: Method::PUT,
            path: &[&self.options.table, row],
            query,
            content_type: "application/json",
            body,
        })
    }

    fn send(&self, rest: &mut Rest, piece: &Batch, origin: Origin) -> Result<Sent, Failure> {
        let (mut rows, mut written, mut matcher) = (String::new(), Written::default(), Matcher::default());
        for (item, id) in identified(piece, origin) {
            let row =
                self.cells(item, &mut matcher).and_then(|mut cells| Ok((self.key(item, &id, &mut cells)?, cells)));
            match row {
                Ok((key, cells)) => self.write_row(&mut rows, &key, &cells),
                Err(why) => written.rejected.push((written.taken, why)),
            }
            written.taken += 1;
            if rows.len() >= REQUEST_BYTES {
                break;
            }
        }
        if rows.is_empty() {
            return Ok(Sent::Written(written));
        }
        // The row in the path is ignored, since each in the body has its key.
        let answer = self.put(rest, ("fakerow", None), &rows)?;
        let is_too_large = answer.status == StatusCode::BAD_REQUEST && lossy(&answer.body).contains("too large");
        if is_too_large || answer.status == StatusCode::PAYLOAD_TOO_LARGE {
            return Ok(Sent::Refused(written.taken, answer.to_string()));
        }
        let answer = match &self.options.counter {
            Some(Counter { row, column }) if answer.status.is_success() => {
                let (mut rows, count) = (String::new(), (written.taken - written.rejected.len()).to_string());
                self.write_row(&mut rows, row.as_bytes(), &[(column.into(), count.as_bytes().into())]);
                self.put(rest, (row, Some("check=increment")), &rows)?
            }
            _ => answer,
        };
        if answer.status.is_success() { Ok(Sent::Written(written)) } else { Err(answer.to_string().into()) }
    }
}

impl Sink for Putting {
    fn write(&mut self, batch: &Batch, origin: Origin) -> Result<Written, Failure> {
        Ok(self.1.write((batch, origin), |rest, piece, origin| self.0.send(rest, piece, origin)))
    }

    fn prepare(&mut self, _: &mut Txn) -> Result<(), Failure> {
        Ok(())
    }
}
