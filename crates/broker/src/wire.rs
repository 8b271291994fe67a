//! The protocol's primitive types.

use std::io;

use bytes::{Buf, Bytes};
use millrace_topics::Stored;

use crate::code::{Code, Refusal};

/// In all the lists of one request. Several times the partitions that a data folder can have.
const ELEMENTS_MAX: usize = 32_768;
/// What a reply may hold in memory.
const REPLY_MAX: usize = 128 << 20;

pub fn malformed(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

/// A request's body. Nothing is allocated for a length or a count until its bytes are known to be there.
pub struct Reader {
    rest: Bytes,
    pub version: i16,
    elements: usize,
}

macro_rules! numbers {
    ($($type:ident)*) => {
        impl Reader {$(
            pub fn $type(&mut self) -> io::Result<$type> {
                let bytes = self.rest.first_chunk().copied().ok_or_else(|| malformed("a request ends too soon"))?;
                self.rest.advance(bytes.len());
                Ok($type::from_be_bytes(bytes))
            }
        )*}

        impl Writer {$(
            pub fn $type(&mut self, value: $type) -> &mut Self {
                self.raw(&value.to_be_bytes())
            }
        )*}
    };
}

numbers!(i8 i16 i32 i64);

impl Reader {
    pub fn new(rest: Bytes) -> Self {
        Self { rest, version: 0, elements: 0 }
    }

    fn take(&mut self, len: i32) -> io::Result<Option<Bytes>> {
        match usize::try_from(len) {
            Ok(len) if len > self.rest.len() => Err(malformed("a length in a request goes beyond its end")),
            len => Ok(len.ok().map(|len| self.rest.split_to(len))),
        }
    }

    pub fn bytes(&mut self) -> io::Result<Bytes> {
        let len = self.i32()?;
        self.take(len).map(Option::unwrap_or_default)
    }

    pub fn nullable_text(&mut self) -> io::Result<Option<String>> {
        let len = self.i16()?;
        let text = self.take(len.into())?.map(|bytes| String::from_utf8(bytes.to_vec()));
        text.transpose().map_err(|_| malformed("a name in a request is not UTF-8"))
    }

    pub fn text(&mut self) -> io::Result<String> {
        self.nullable_text().map(Option::unwrap_or_default)
    }

    pub fn nullable_list<T>(&mut self, mut item: impl FnMut(&mut Self) -> io::Result<T>) -> io::Result<Option<Vec<T>>> {
        let Ok(count) = usize::try_from(self.i32()?) else { return Ok(None) };
        self.elements += count;
        if count > self.rest.len() || self.elements > ELEMENTS_MAX {
            return Err(malformed(format!("a request lists {count} things, more than it holds or may hold")));
        }
        (0..count).map(|_| item(self)).collect::<io::Result<_>>().map(Some)
    }

    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> io::Result<T>) -> io::Result<Vec<T>> {
        self.nullable_list(item).map(Option::unwrap_or_default)
    }

    /// A list of topics, each with a list of partitions.
    pub fn topics<T>(&mut self, mut item: impl FnMut(&mut Self) -> io::Result<T>) -> io::Result<ByTopic<T>> {
        self.list(|topic| Ok((topic.text()?, topic.list(&mut item)?)))
    }

    /// A field that came with this version.
    pub fn since<T>(&mut self, version: i16, field: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<Option<T>> {
        (self.version >= version).then(|| field(self)).transpose()
    }
}

pub type ByTopic<T> = Vec<(String, Vec<T>)>;

pub struct Writer {
    pub bytes: Vec<u8>,
    /// Batches that go from their segments, each after so many of `bytes`.
    pub stored: Vec<(usize, Stored)>,
    pub version: i16,
}

impl Writer {
    pub fn reply(correlation: i32, version: i16) -> Self {
        let mut reply = Self { bytes: Vec::with_capacity(128), stored: Vec::new(), version };
        reply.i32(0).i32(correlation);
        reply
    }

    /// Puts the length in front.
    pub fn seal(&mut self) -> io::Result<()> {
        if self.bytes.len() > REPLY_MAX {
            return Err(malformed("a request asks for more than one reply can hold"));
        }
        let len = self.bytes.len() - 4 + self.stored.iter().map(|(_, stored)| stored.len).sum::<usize>();
        self.bytes[..4].copy_from_slice(&(len as i32).to_be_bytes());
        Ok(())
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    pub fn code(&mut self, code: Code) -> &mut Self {
        self.i16(code as i16)
    }

    /// A code, and from this version on a message.
    pub fn outcome(&mut self, refusal: Option<&Refusal>, version: i16) -> &mut Self {
        self.code(refusal.map_or(Code::None, |refusal| refusal.0));
        self.since(version, |out| out.nullable_text(refusal.map(|refusal| &*refusal.1)))
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.i32(bytes.len() as i32).raw(bytes)
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        let text = &text[..text.floor_char_boundary(i16::MAX as usize)];
        self.i16(text.len() as i16).raw(text.as_bytes())
    }

    pub fn nullable_text(&mut self, text: Option<&str>) -> &mut Self {
        match text {
            Some(text) => self.text(text),
            None => self.i16(-1),
        }
    }

    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut item: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let (at, mut count) = (self.bytes.len(), 0i32);
        self.i32(0);
        for each in items {
            if self.bytes.len() > REPLY_MAX {
                break;
            }
            item(self, each);
            count += 1;
        }
        self.bytes[at..at + 4].copy_from_slice(&count.to_be_bytes());
        self
    }

    pub fn topics<T>(
        &mut self,
        topics: ByTopic<T>,
        mut item: impl for<'a> FnMut(&'a mut Self, &str, T) -> &'a mut Self,
    ) -> &mut Self {
        self.list(topics, |out, (name, parts)| out.text(&name).list(parts, |out, part| item(out, &name, part)))
    }

    pub fn since(&mut self, version: i16, field: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        if self.version >= version { field(self) } else { self }
    }

    /// No client is ever asked to slow down.
    pub fn throttle(&mut self, since: i16) -> &mut Self {
        self.since(since, |out| out.i32(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_or_a_length_beyond_the_request_is_refused() {
        let reader = |bytes: &[u8]| Reader::new(bytes.to_vec().into());
        assert!(reader(b"\x7f\xff\xff\xff").list(Reader::text).is_err());
        assert!(reader(b"\x7f\xff\xff\xffabc").bytes().is_err());
        assert!(reader(b"\x00\x04abc").text().is_err());
        assert!(reader(&[&40_000i32.to_be_bytes()[..], &[0; 40_000]].concat()).list(Reader::i8).is_err());
        assert_eq!(reader(b"\0\0\0\x02\0\x01a\xff\xff").list(Reader::nullable_text).unwrap(), [Some("a".into()), None]);
    }
}
