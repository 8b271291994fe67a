use millrace_model::options::{Pairs, ShortOr};
use millrace_script::ScriptOptions;
use schemars::JsonSchema;
use serde::Deserialize;

/// By column.
pub type MaskMap = Pairs<ShortOr<MaskName, MaskOptions>>;

/// A mask without options.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MaskName {
    /// `*` for text, 0 for a number, and the start of 1970 for a time.
    Default,
    /// Leaves the column out.
    Drop,
    /// The MD5 digest, with no salt.
    Md5,
    /// The 128-bit MurmurHash3, with no salt.
    Murmur3,
}

/// What takes the place of a column's values. Null stays null.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MaskOptions {
    #[serde(skip)]
    Default,
    #[serde(skip)]
    Drop,
    /// This value, which must be of the column's type.
    Replace(String),
    /// The MD5 digest, as DBus gives it: hex digits for text, and a number for a number.
    Md5(HashOptions),
    /// The same with MurmurHash3.
    Murmur3(HashOptions),
    /// HMAC-SHA-256 as hex digits. Without the secret, nobody can try all values, as they can with the other hashes.
    Hmac(HmacOptions),
    /// Text made from the groups of a regex.
    Regex(RegexOptions),
    /// The first and last characters, with a `*` for each of the others.
    Keep(KeepOptions),
    /// What a script's function `mask(value)` returns, which must be of the column's type, or nil.
    Lua(ShortOr<String, ScriptOptions>),
}

impl From<MaskName> for MaskOptions {
    fn from(name: MaskName) -> Self {
        match name {
            MaskName::Default => Self::Default,
            MaskName::Drop => Self::Drop,
            MaskName::Md5 => Self::Md5(HashOptions::default()),
            MaskName::Murmur3 => Self::Murmur3(HashOptions::default()),
        }
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HashOptions {
    /// Text that is added after the value.
    pub salt: Option<String>,
    /// A column whose value, as it is before these masks, is the salt.
    pub with_column: Option<String>,
    /// Cuts the hex digits to so many.
    pub length: Option<usize>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HmacOptions {
    /// The key, such as `${env:MASK_KEY}`.
    pub secret: String,
    /// Cuts the hex digits to so many.
    pub length: Option<usize>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegexOptions {
    /// It must match the whole value. Any other value becomes `*`, unless it is empty.
    pub pattern: String,
    /// The result, with `$1` or `${name}` for a group.
    pub with: String,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KeepOptions {
    /// How many characters stay at the start. A value that would stay whole is hidden whole.
    pub first: usize,
    /// How many stay at the end.
    pub last: usize,
}
