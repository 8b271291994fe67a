use millrace_codecs::time::{self, Resolver};
use millrace_masks::MaskMap;
use millrace_model::Millis;
use millrace_model::options::{Invalid, List, Pairs, Size, Span, Start};
use millrace_rules::Condition;
use schemars::JsonSchema;
use serde::Deserialize;

/// A tenant. Each table that it is granted goes to a topic of its own, called `TENANT.TABLE`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TenantOptions {
    /// By the name of a table, or of a captured one as `schema.table`.
    pub tables: Pairs<Option<GrantOptions>>,
    /// The accounts, with the role `tenant`, that see it in the console and the API.
    #[serde(default)]
    pub users: List<String>,
    /// With it, and the tenant's name, a client of the Kafka port reads the tenant's topics. Default: no access.
    pub password: Option<String>,
    /// How many rows a second it gets, of all its tables together. The rest wait. Default: no limit.
    pub max_rate: Option<std::num::NonZeroU32>,
    /// The most that its topics may hold, in equal shares. Past it they drop their oldest rows. Default: what topics do.
    pub max_size: Option<Size>,
    /// How long its topics keep their rows. Default: `7d`.
    pub retention: Option<Span>,
    /// When room is short, what it has yet to get of a table beyond this is dropped and counted, so that it makes no
    /// source wait. Default: `1GiB`, or its share of a quarter of `disk.max_size`.
    pub max_lag: Option<Size>,
    /// From this day or time on it gets no more rows, and can read none. Default: never.
    expires: Option<String>,
}

impl TenantOptions {
    pub fn expires(&self) -> Result<Option<Millis>, Invalid> {
        let read = |text: &String| {
            let micros = time::parse(text).ok().and_then(|written| Resolver::default().micros(written, 0));
            let wrong =
                || Invalid::new(format!("`{text}` is not a day or a time, such as `2030-01-31`")).within("expires");
            micros.map(|micros| micros / 1000).ok_or_else(wrong)
        };
        self.expires.as_ref().map(read).transpose()
    }
}

/// What a tenant gets of a table.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GrantOptions {
    /// The only columns that it gets. Default: all, and those that are added later.
    pub columns: Option<List<String>>,
    /// Conditions on columns, all of which must hold for a row. They see the values before the tenant's masks.
    #[serde(rename = "where")]
    pub only: List<Condition>,
    /// By column, the masks that are forced on it.
    pub mask: MaskMap,
    /// Lets its users ask for a snapshot of a captured table.
    pub snapshot: bool,
    /// Where it begins in the table's topic. Default: `earliest`.
    pub start: Start,
}
