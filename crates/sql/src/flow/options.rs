use millrace_masks::MaskMap;
use millrace_model::ColumnType;
use millrace_model::options::{List, Pairs, Size, Span, Start};
use millrace_net::tls::TlsOptions;
use millrace_script::ScriptOptions;
use schemars::JsonSchema;
use serde::Deserialize;

/// A flow.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FlowOptions {
    /// One `SELECT` over tables, topics, and the names in `inputs` and `lookups`.
    pub sql: String,
    /// By a name in `sql`, where its rows come from and what their columns are.
    #[serde(default)]
    pub inputs: Pairs<InputOptions>,
    /// By a name in `sql`, a table whose rows are fetched by key as they are needed.
    #[serde(default)]
    pub lookups: Pairs<LookupOptions>,
    /// By a name in `sql`, a function in Lua.
    #[serde(default)]
    pub functions: Pairs<FunctionOptions>,
    /// By column, what hides its values before its rows are stored.
    #[serde(default)]
    pub mask: MaskMap,
    /// The columns that identify a row. Default: the input's key, if those columns pass unchanged.
    #[serde(default)]
    pub key: List<String>,
    /// How far behind the newest row another may come and still count in a window, a join or a sequence. Results
    /// wait as long. Default: `30s`.
    pub lateness: Option<Span>,
    /// The most that a task keeps of open windows, joins, sequences or a captured lookup. Default: `64MiB`.
    pub max_state: Option<Size>,
    /// Where it begins in a topic that it has not read before. Default: `earliest`.
    #[serde(default)]
    pub start: Start,
}

#[derive(Default, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct InputOptions {
    /// Topics and tables. `*` in a name matches any text. Default: the input's own name.
    pub from: List<String>,
    /// Only the rows whose UMS namespace fits this, such as `mysql.*.shop.order*.*.*.*`.
    pub namespace: Option<String>,
    /// By name, the types of a captured table's columns, or of keys in open columns or in raw events' JSON.
    pub columns: Pairs<ColumnType>,
    /// One or more JSON objects, from which the columns are drafted that `columns` does not give.
    pub sample: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LookupOptions {
    /// By name, the types of the columns to fetch. For Redis, the first is the key, and the others are a hash's
    /// fields, or just `value` for a string.
    pub columns: Pairs<ColumnType>,
    /// A captured table, as `schema.table`, of which the flow keeps a copy. In the place of `url`.
    pub from: Option<String>,
    /// The server: `postgres://USER@HOST/DATABASE`, `mysql://USER@HOST/DATABASE` or `redis://HOST`.
    pub url: Option<String>,
    /// The password as it is, in the place of one in `url`.
    pub password: Option<String>,
    /// Connects to a database with TLS. Default: without.
    pub tls: Option<TlsOptions>,
    /// The table on that server; for Redis, what each key starts with.
    pub table: Option<String>,
    /// How long a server's answer is used again, also that it has no such row. Default: `10s`.
    pub cache: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FunctionOptions {
    /// A script that defines `call(args)`, which gets the arguments as a list.
    pub lua: millrace_model::options::ShortOr<String, ScriptOptions>,
    /// The type of its result. Default: `string`.
    #[serde(default)]
    pub returns: ColumnType,
}
