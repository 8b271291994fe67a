use std::borrow::Cow;
use std::str::FromStr;

use encoding_rs::{Encoding, UTF_8};
use millrace_model::options::Invalid;

/// An encoding, by any of its WHATWG labels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Charset(pub &'static Encoding);

millrace_model::text_option!(Charset, "encoding");

impl Default for Charset {
    fn default() -> Self {
        Self(UTF_8)
    }
}

impl FromStr for Charset {
    type Err = String;

    fn from_str(label: &str) -> Result<Self, String> {
        let unknown =
            || format!("`{label}` is not an encoding; use a WHATWG label, such as `utf-8`, `gbk` or `utf-16le`");
        Encoding::for_label_no_replacement(label.as_bytes()).map(Self).ok_or_else(unknown)
    }
}

impl Charset {
    /// What already claims to be UTF-8 is kept as it is, valid or not.
    #[inline]
    pub fn to_utf8(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        match self.0 == UTF_8 {
            true => bytes.into(),
            false => self.0.decode_without_bom_handling(bytes).0.into_owned().into_bytes().into(),
        }
    }

    pub fn check_has_ascii_lines(&self) -> Result<(), Invalid> {
        match self.0.output_encoding() == self.0 {
            true => Ok(()),
            false => Err(Invalid::new(format!("{} can be read only from files and standard input", self.0.name()))),
        }
    }
}
