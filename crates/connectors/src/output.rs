//! The options of every sink that writes lines.

use millrace_codecs::time::Zone;
use millrace_codecs::{Encoder, Format};
use millrace_model::options::Invalid;
use millrace_runtime::stage::{Content, Txn};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Deserialize, JsonSchema)]
pub struct OutputOptions {
    /// Default: `text` for raw events, and `json` for a table.
    format: Option<Format>,
    /// Adds `_time`, `_host`, `_op` and `_seq` to a table's rows in `json` and `csv`.
    #[serde(default)]
    system_columns: bool,
    /// The zone that `ums` writes its times in. Default: the machine's.
    zone: Option<Zone>,
}

impl OutputOptions {
    pub fn encoder(self, inputs: &[(String, Content)]) -> Result<Encoder, Invalid> {
        let first = |wanted: Content| inputs.iter().find(|(_, content)| *content == wanted).map(|(name, _)| name);
        let refuse = |key: &str, why: String, help: &str| Err(Invalid::new(why).help(help).within(key));
        match (self.format, first(Content::Events), first(Content::Rows)) {
            (Some(Format::Text), _, Some(table)) => {
                refuse("format", format!("`{table}` is a table, and has no text"), "use `json`, `csv` or `ums`")
            }
            (Some(Format::Ums), Some(topic), _) => refuse(
                "format",
                format!("`{topic}` holds raw events, and UMS needs rows"),
                "read a table, or use `json`",
            ),
            (Some(Format::Csv), _, Some(_)) if inputs.len() > 1 => refuse(
                "from",
                "a CSV file has the columns of one table".to_owned(),
                "give each table a sink of its own",
            ),
            (Some(Format::Ums), ..) | (_, _, None) if self.system_columns => {
                refuse("system_columns", "`system_columns` is for a table in `json` or `csv`".to_owned(), "remove it")
            }
            (format, ..) if self.zone.is_some() && format != Some(Format::Ums) => refuse(
                "zone",
                "`zone` is for `format: ums`; the other formats write times in UTC".to_owned(),
                "remove it",
            ),
            _ => Ok(Encoder {
                format: self.format,
                system_columns: self.system_columns,
                zone: self.zone.unwrap_or_default(),
                replaced: 0,
            }),
        }
    }
}

/// Counts what the encoder could not keep as it was.
pub fn count_replaced(encoder: &mut Encoder, txn: &mut Txn) {
    txn.ledger.note("events with bytes that are not UTF-8, written as U+FFFD", std::mem::take(&mut encoder.replaced));
}
