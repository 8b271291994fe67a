//! One mask, and what it does to one value.

use std::borrow::Cow;

use aws_lc_rs::hmac;
use millrace_codecs::time::{self, Resolver};
use millrace_codecs::{json, lossy, parse_decimal, parse_value, write_value};
use millrace_model::options::Invalid;
use millrace_model::{ColumnType, Row, Value};
use millrace_rules::{Matcher, Regex, Replacement};
use millrace_script::{Script, Value as Lua};

use crate::hash::{Hash, java_text, push_number};
use crate::options::{HashOptions, KeepOptions, MaskOptions};

pub enum Mask {
    Default,
    Drop,
    Replace(String),
    Hash(Hash, HashOptions),
    Hmac(Box<hmac::Key>, usize),
    Regex(Box<Replacement>),
    Keep(KeepOptions),
    Lua(Script),
}

/// A column's type, and what UMS calls it.
#[derive(Clone, Copy)]
pub struct Kind(pub ColumnType, pub &'static str);

impl Kind {
    pub const TEXT: Self = Self(ColumnType::String, "string");

    /// Adds a value that is given as text. `None` if it is not of this type.
    pub fn push(self, text: &str, out: &mut Row) -> Option<()> {
        let (written, mut utc) = (|| time::parse(text).ok(), Resolver::new("UTC".parse().ok()?));
        match self.0 {
            ColumnType::String => out.push(Value::Text(text)),
            ColumnType::Decimal => out.push(Value::Text(&parse_decimal(text)?)),
            ColumnType::Date => out.push(Value::Date(utc.days(written()?, 0)?)),
            ColumnType::Datetime => out.push(Value::Datetime(utc.micros(written()?, 0)?)),
            kind => out.push(parse_value(text, kind)?),
        }
        Some(())
    }

    fn push_default(self, out: &mut Row) {
        out.push(match self {
            Self(ColumnType::Long, _) => Value::Long(0),
            Self(ColumnType::Double, _) => Value::Double(0.0),
            Self(ColumnType::Decimal, _) => Value::Text("0"),
            Self(ColumnType::Date, _) => Value::Date(0),
            Self(ColumnType::Datetime, _) => Value::Datetime(1_000_000),
            Self(_, "date") => Value::Text("1970-01-01"),
            Self(_, "datetime") => Value::Text("1970-01-01 08:00:01.000"),
            _ => Value::Text("*"),
        });
    }
}

/// A value as the masks see it.
pub fn text_of(value: Value<'_>, kind: ColumnType) -> Cow<'_, str> {
    match value {
        Value::Text(text) if kind == ColumnType::Json => json::as_text(text),
        Value::Text(text) => text.into(),
        Value::Double(number) if number.is_finite() => java_text(number).into(),
        _ => {
            let mut text = Vec::new();
            write_value(&mut text, value);
            lossy(&text).into_owned().into()
        }
    }
}

fn push_hex(digest: &[u8], length: usize, out: &mut Row) {
    let digits = hex::encode(digest);
    out.push(Value::Text(&digits[..length.min(digits.len())]));
}

impl Mask {
    pub fn new(options: MaskOptions) -> Result<Self, Invalid> {
        let hash = |hash, options: HashOptions| match options {
            HashOptions { salt: Some(_), with_column: Some(_), .. } => {
                Err(Invalid::new("give either `salt` or `with_column`"))
            }
            options => Ok(Self::Hash(hash, options)),
        };
        match options {
            MaskOptions::Default => Ok(Self::Default),
            MaskOptions::Drop => Ok(Self::Drop),
            MaskOptions::Replace(text) => Ok(Self::Replace(text)),
            MaskOptions::Md5(options) => hash(Hash::Md5, options),
            MaskOptions::Murmur3(options) => hash(Hash::Murmur3, options),
            MaskOptions::Hmac(options) if options.secret.is_empty() => Err(Invalid::new("the `secret` is empty")),
            MaskOptions::Hmac(options) => {
                let key = hmac::Key::new(hmac::HMAC_SHA256, options.secret.as_bytes());
                Ok(Self::Hmac(Box::new(key), options.length.unwrap_or(usize::MAX)))
            }
            MaskOptions::Regex(options) => Replacement::new(Regex::whole(&options.pattern), &options.with)
                .map(|replacement| Self::Regex(Box::new(replacement))),
            MaskOptions::Keep(options) => Ok(Self::Keep(options)),
            MaskOptions::Lua(options) => {
                Script::new(options.into_full(), "mask").map(Self::Lua).map_err(|invalid| invalid.within("lua"))
            }
        }
    }

    /// The type of what it makes of a column.
    pub fn result(&self, kind: Kind) -> Kind {
        match (self, kind.0) {
            (Self::Hmac(..) | Self::Regex(_) | Self::Keep(_), _) | (_, ColumnType::Binary | ColumnType::Json) => {
                Kind::TEXT
            }
            (Self::Default | Self::Hash(..), ColumnType::Boolean) => Kind::TEXT,
            (Self::Hash(..), _) if kind.1 == "long" => Kind(ColumnType::Long, kind.1),
            _ => kind,
        }
    }

    /// Whether different values stay different, so that a key still tells rows apart.
    pub fn keeps_apart(&self, kind: Kind) -> bool {
        match self {
            Self::Hash(..) => !["date", "datetime"].contains(&kind.1),
            _ => matches!(self, Self::Hmac(..) | Self::Lua(_)),
        }
    }

    pub fn salt_column(&self) -> Option<&str> {
        if let Self::Hash(_, options) = self { options.with_column.as_deref() } else { None }
    }

    /// Adds what it makes of a value that is not null, or returns `None`. `salt` is the text of its salt column,
    /// and `room` how much longer a regex may make it.
    pub fn apply(
        &self,
        (value, kind): (Value<'_>, Kind),
        (salt, room): (&str, usize),
        matcher: &mut Matcher,
        out: &mut Row,
    ) -> Option<()> {
        let (text, result) = (|| text_of(value, kind.0), self.result(kind));
        match self {
            Self::Default | Self::Drop => result.push_default(out),
            Self::Replace(text) => result.push(text, out)?,
            Self::Hash(..) if !self.keeps_apart(kind) => result.push_default(out),
            Self::Hash(hash, options) => {
                let digest = hash.of([&text(), options.salt.as_deref().unwrap_or(salt)].concat().as_bytes());
                if !push_number(digest, result.1, out) {
                    push_hex(&digest, options.length.unwrap_or(usize::MAX), out);
                }
            }
            Self::Hmac(key, length) => push_hex(hmac::sign(key, text().as_bytes()).as_ref(), *length, out),
            Self::Regex(_) if text().is_empty() => out.push(Value::Text("")),
            Self::Regex(replacement) => {
                out.push(Value::Text(
                    replacement.apply(&text(), matcher, text().len() + room).ok()?.as_deref().unwrap_or("*"),
                ));
            }
            Self::Keep(KeepOptions { first, last }) => {
                let (text, kept) = (text(), first.saturating_add(*last));
                let len = text.chars().count();
                let is_kept = |at: usize| len > kept && (at < *first || at >= len - last);
                out.push_text(|out| {
                    out.extend(text.chars().enumerate().map(|(at, c)| if is_kept(at) { c } else { '*' }))
                });
            }
            Self::Lua(script) => {
                let argument = match value {
                    Value::Long(number) => Lua::Integer(number),
                    Value::Double(number) => Lua::Number(number),
                    Value::Boolean(flag) => Lua::Boolean(flag),
                    _ => Lua::from(&*text()),
                };
                // A script's error may quote the value.
                match script.call(vec![argument]).ok()?.pop()?.ok()? {
                    Lua::Nil => out.push(Value::Null),
                    returned => result.push(&returned.to_text()?, out)?,
                }
            }
        }
        Some(())
    }
}
