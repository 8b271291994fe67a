//! Reading the bytes of a log's events.

use crate::capture::Unusable;

#[derive(Clone, Copy)]
pub struct Wire<'a>(pub &'a [u8]);

impl<'a> Wire<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Unusable> {
        self.0.split_off(..len).ok_or_else(|| Unusable("an event of the log ends too soon".to_owned()))
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Unusable> {
        Ok(self.take(1)?[0])
    }

    /// A big-endian number of up to 8 bytes.
    #[inline]
    pub fn big(&mut self, len: usize) -> Result<u64, Unusable> {
        Ok(self.take(len)?.iter().fold(0, |all, byte| all << 8 | u64::from(*byte)))
    }

    #[inline]
    pub fn little(&mut self, len: usize) -> Result<u64, Unusable> {
        Ok(self.take(len)?.iter().rfold(0, |all, byte| all << 8 | u64::from(*byte)))
    }

    /// MySQL's number of 1 to 9 bytes.
    pub fn packed(&mut self) -> Result<usize, Unusable> {
        Ok(match self.byte()? {
            252 => self.little(2)?,
            253 => self.little(3)?,
            254 => self.little(8)?,
            small => small.into(),
        } as usize)
    }

    pub fn packed_bytes(&mut self) -> Result<&'a [u8], Unusable> {
        self.packed().and_then(|len| self.take(len))
    }

    /// Text that ends with a NUL.
    pub fn text(&mut self) -> Result<String, Unusable> {
        let text = self.take(self.0.iter().position(|byte| *byte == 0).unwrap_or(usize::MAX))?;
        self.byte().map(|_| String::from_utf8_lossy(text).into_owned())
    }
}

/// The double with the digits that a float is written with.
pub fn widen(number: f32) -> f64 {
    format!("{number:e}").parse().unwrap_or(number.into())
}
