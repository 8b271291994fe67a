//! A column's character set.

use std::borrow::Cow;

use encoding_rs::Encoding;

use crate::capture::Unusable;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Charset {
    Known(&'static Encoding),
    Utf32,
}

impl Charset {
    pub const UTF8: Self = Self::Known(encoding_rs::UTF_8);

    /// `None` for `binary`.
    pub fn named(name: &str) -> Result<Option<Self>, Unusable> {
        let label = match name {
            "binary" => return Ok(None),
            "utf32" => return Ok(Some(Self::Utf32)),
            "utf8mb3" | "utf8mb4" => "utf-8",
            "utf16" | "ucs2" => "utf-16be",
            "utf16le" => "utf-16le",
            "cp932" => "sjis",
            "ujis" | "eucjpms" => "euc-jp",
            "euckr" => "euc-kr",
            "koi8r" => "koi8-r",
            "koi8u" => "koi8-u",
            "latin7" => "iso-8859-13",
            "macroman" => "macintosh",
            "tis620" => "tis-620",
            other => other,
        };
        let unknown = || Unusable(format!("its character set `{name}` is not supported"));
        Encoding::for_label(label.as_bytes()).map(|known| Some(Self::Known(known))).ok_or_else(unknown)
    }

    #[inline]
    pub fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>, Unusable> {
        let character = |bytes: &[u8]| char::from_u32(u32::from_be_bytes(bytes.try_into().ok()?));
        match self {
            Self::Known(encoding) => encoding.decode_without_bom_handling_and_without_replacement(bytes),
            Self::Utf32 => bytes.chunks(4).map(character).collect(),
        }
        .ok_or_else(|| Unusable("it holds bytes that are not text in its character set".to_owned()))
    }
}
