//! The event that describes a table before its rows.

use std::collections::HashMap;
use std::sync::Arc;

use millrace_model::Row;

use super::charset::Charset;
use super::kind::Kind;
use super::value;
use crate::capture::Unusable;
use crate::changes::{Layout, Name};
use crate::wire::Wire;

/// The fields of the optional metadata.
const SIGNS: u8 = 1;
const CHARSETS: [u8; 2] = [2, 3];
const NAMES: u8 = 4;
const SET_LABELS: u8 = 5;
const ENUM_LABELS: u8 = 6;
const KEY: u8 = 8;
const KEY_WITH_PREFIXES: u8 = 9;
const LABEL_CHARSETS: [u8; 2] = [10, 11];

pub struct Dialect {
    pub is_mariadb: bool,
    /// By the id of a collation, the name of its character set.
    pub charsets: HashMap<usize, String>,
}

pub struct TableMap {
    /// Each with its name, unless it is one that the server keeps to itself.
    pub columns: Vec<(Option<String>, Kind)>,
    key: Vec<usize>,
}

/// Reads the table's name, which follows its id and flags.
pub fn name(body: &mut Wire<'_>) -> Result<Name, Unusable> {
    let mut text = || {
        let len = body.byte()?.into();
        Ok(String::from_utf8_lossy(&body.take(len + 1)?[..len]).into_owned())
    };
    Ok(Name::new(text()?, text()?))
}

/// The collations of one class of columns, in their order: one for each, or a usual one and its exceptions.
fn collations(fields: &HashMap<u8, Wire<'_>>, [usual, each]: [u8; 2], count: usize) -> Result<Vec<usize>, Unusable> {
    let (mut field, mut numbers) = (*fields.get(&usual).or(fields.get(&each)).unwrap_or(&Wire(&[])), Vec::new());
    while !field.0.is_empty() {
        numbers.push(field.packed()?);
    }
    let Some((first, others)) = numbers.split_first().filter(|_| fields.contains_key(&usual)) else {
        return Ok(numbers);
    };
    let own = |at| others.chunks_exact(2).find(|pair| pair[0] == at).map_or(*first, |pair| pair[1]);
    Ok((0..count).map(own).collect())
}

impl TableMap {
    /// `body` is what follows the name.
    pub fn parse(mut body: Wire<'_>, dialect: &Dialect) -> Result<Self, Unusable> {
        let (types, mut meta, mut fields) = (body.packed_bytes()?, Wire(body.packed_bytes()?), HashMap::new());
        body.take(types.len().div_ceil(8))?;
        while !body.0.is_empty() {
            fields.insert(body.byte()?, Wire(body.packed_bytes()?));
        }
        let field = |kind| *fields.get(&kind).unwrap_or(&Wire(&[]));
        let unnamed = || Unusable("its changes were logged without `binlog_row_metadata=FULL`".to_owned());
        let mut names = *fields.get(&NAMES).ok_or_else(unnamed)?;
        let mut signs = field(SIGNS).0.iter().flat_map(|byte| (0..8).map(move |bit| byte << bit & 0x80 != 0));
        let mut texts = collations(&fields, CHARSETS, types.len())?.into_iter();
        let mut labelled = collations(&fields, LABEL_CHARSETS, types.len())?.into_iter();
        let (mut set_labels, mut enum_labels, mut columns) = (field(SET_LABELS), field(ENUM_LABELS), Vec::new());
        let charset = |collation: Option<usize>| {
            Charset::named(collation.and_then(|id| dialect.charsets.get(&id)).map_or("unknown", String::as_str))
        };
        let mut labels = |all: &mut Wire<'_>| -> Result<Vec<String>, Unusable> {
            let charset = charset(labelled.next())?.unwrap_or(Charset::UTF8);
            (0..all.packed()?).map(|_| Ok(charset.decode(all.packed_bytes()?)?.into_owned())).collect()
        };
        for code in types {
            let name = String::from_utf8_lossy(names.packed_bytes()?).into_owned();
            let is_unsigned = matches!(code, 1..=5 | 8 | 9 | 13 | 246) && signs.next() == Some(true);
            let integer = |bytes| Kind::Integer { bytes, is_unsigned };
            let mut byte = || meta.byte().map(usize::from);
            let mut text = |prefix, pad| {
                Ok(charset(texts.next())?.map_or(Kind::Binary(prefix, pad), |own| Kind::Text(prefix, own)))
            };
            let mut kind = || match code {
                1 => Ok(integer(1)),
                2 => Ok(integer(2)),
                9 => Ok(integer(3)),
                3 => Ok(integer(4)),
                8 => Ok(integer(8)),
                4 => byte().map(|_| Kind::Float),
                5 => byte().map(|_| Kind::Double),
                246 => Ok(Kind::Decimal { precision: byte()?, scale: byte()? }),
                16 => Ok(Kind::Bit((byte()? + 8 * byte()?).min(64))),
                13 => Ok(Kind::Year),
                10 | 14 => Ok(Kind::Date),
                17 => Ok(Kind::Timestamp(byte()?.min(6))),
                18 => Ok(Kind::Datetime(byte()?.min(6))),
                19 => Ok(Kind::Time(byte()?.min(6))),
                15 | 253 => text(if byte()? + (byte()? << 8) > 255 { 2 } else { 1 }, 0),
                245 => byte().map(Kind::Json),
                255 if !dialect.is_mariadb => Ok(Kind::Binary(byte()?, 0)),
                242 | 252 | 255 => text(byte()?, 0),
                254 => match (byte()?, byte()?) {
                    (247, bytes) => Ok(Kind::Enum(bytes, labels(&mut enum_labels)?)),
                    (248, bytes) => Ok(Kind::Set(bytes, labels(&mut set_labels)?)),
                    // Two bits of the length lie, inverted, in the type.
                    (real, low) => text(if real & 0x30 == 0x30 { 1 } else { 2 }, low | (!real & 0x30) << 4),
                },
                7 | 11 | 12 => {
                    Err(Unusable("its times are in an old format, which `ALTER TABLE ... FORCE` renews".to_owned()))
                }
                _ => Err(Unusable(format!("its type, number {code} in the log, is not supported"))),
            };
            let kind = kind().map_err(|why| Unusable(format!("column `{name}`: {why}")))?;
            columns.push((Some(name).filter(|name| !(dialect.is_mariadb && name.starts_with("DB_ROW_HASH_"))), kind));
        }
        let (mut key, mut simple, mut prefixed) = (Vec::new(), field(KEY), field(KEY_WITH_PREFIXES));
        while !simple.0.is_empty() {
            key.push(simple.packed()?);
        }
        while !prefixed.0.is_empty() {
            key.push(prefixed.packed()?);
            prefixed.packed()?;
        }
        Ok(Self { columns, key })
    }

    pub fn layout(&self) -> Arc<Layout> {
        let mut layout = Layout::default();
        self.columns
            .iter()
            .filter_map(|(name, kind)| Some((name.as_ref()?, kind)))
            .for_each(|(name, kind)| layout.push(name, kind.column()));
        let key: Vec<_> =
            self.key.iter().filter_map(|at| layout.position(self.columns.get(*at)?.0.as_ref()?)).collect();
        layout.with_key(key)
    }

    /// Decodes one image of a row, which has all the columns.
    pub fn decode(&self, rows: &mut Wire<'_>, out: &mut Row) -> Result<(), Unusable> {
        out.clear();
        let nulls = rows.take(self.columns.len().div_ceil(8))?;
        for (at, (name, kind)) in self.columns.iter().enumerate() {
            match (name, nulls[at / 8] & 1 << (at % 8) != 0) {
                (Some(_), true) => out.push(millrace_model::Value::Null),
                (Some(name), false) => {
                    value::decode(kind, rows, out).map_err(|why| Unusable(format!("column `{name}`: {why}")))?
                }
                (None, false) => value::decode(kind, rows, &mut Row::default())?,
                (None, true) => {}
            }
        }
        Ok(())
    }
}
