//! One document for each key in Elasticsearch or OpenSearch. A row's id is its document's version, so the highest wins.

use bytes::Bytes;
use millrace_codecs::{lossy, write_value};
use millrace_model::{Op, Rows, Value, digest};
use millrace_runtime::stage::Failure;
use millrace_runtime::writing::{Deletes, WriteOptions};
use reqwest::{Method, StatusCode};
use serde_json::json;

use super::check_whole;
use super::rest::{Call, Rest};

const ID_BYTES_MAX: usize = 512;

pub struct Keyed(pub WriteOptions);

/// A number needs no mapping to be found again.
fn table_number(rows: &Rows) -> u64 {
    digest(rows.schema().namespace.qualified()) >> 16
}

impl Keyed {
    pub fn is_delete(&self, rows: &Rows, row: usize) -> bool {
        rows.op(row) == Op::Delete && self.0.deletes != Some(Deletes::Soft)
    }

    /// The table's name and the key's values, as JSON.
    pub fn id(&self, rows: &Rows, row: usize) -> Result<String, String> {
        check_whole(rows, row)?;
        let views = Vec::from_iter(rows.columns());
        let text = |at: usize| {
            let (value, mut bytes) = (views[at].get(row), Vec::new());
            write_value(&mut bytes, value);
            (value != Value::Null).then(|| lossy(&bytes).into_owned())
        };
        let id = format!(
            "{}{}",
            rows.schema().namespace.qualified(),
            json!(Vec::from_iter(self.0.key_for(rows.schema())?.into_iter().map(text)))
        );
        if id.len() <= ID_BYTES_MAX { Ok(id) } else { Err(format!("its key makes an id of over {ID_BYTES_MAX} bytes")) }
    }

    /// Adds to the document that ends `out`.
    pub fn mark(&self, rows: &Rows, row: usize, out: &mut Vec<u8>) {
        let active = (self.0.deletes == Some(Deletes::Soft))
            .then(|| format!(r#","ums_active_":{}"#, u8::from(rows.op(row) != Op::Delete)));
        out.pop();
        out.extend(
            format!(
                r#","ums_id_":{},"ums_table_":{}{}}}"#,
                rows.seqs()[row],
                table_number(rows),
                active.unwrap_or_default()
            )
            .bytes(),
        );
    }

    pub fn truncate(&self, rest: &mut Rest, index: &str, rows: &Rows) -> Result<(), Failure> {
        let older = [
            json!({ "term": { "ums_table_": table_number(rows) } }),
            json!({ "range": { "ums_id_": { "lt": rows.seqs()[0] } } }),
        ];
        let mut request = json!({ "query": { "bool": { "filter": older } } });
        let action = match self.0.deletes {
            Some(Deletes::Soft) => (request["script"] = json!("ctx._source.ums_active_ = 0"), "_update_by_query").1,
            _ => "_delete_by_query",
        };
        for (action, body) in [("_refresh", Bytes::new()), (action, request.to_string().into())] {
            let answer = rest.call(&Call {
                method: Method::POST,
                path: &[index, action],
                query: None,
                content_type: "application/json",
                body,
            })?;
            if !answer.status.is_success() && answer.status != StatusCode::NOT_FOUND {
                return Err(answer.to_string().into());
            }
        }
        Ok(())
    }
}
