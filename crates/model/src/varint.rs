//! Kafka's zigzag variable-length integers.

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub fn len(value: i64) -> usize {
    ((zigzag(value) | 1).ilog2() / 7 + 1) as usize
}

/// Writes `value` at `at`, and returns the position after it. `out` must have room for ten bytes there.
#[inline]
pub fn write(out: &mut [u8], mut at: usize, value: i64) -> usize {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out[at] = rest as u8 | 0x80;
        rest >>= 7;
        at += 1;
    }
    out[at] = rest as u8;
    at + 1
}

pub fn push(out: &mut Vec<u8>, value: i64) {
    let mut bytes = [0; 10];
    let end = write(&mut bytes, 0, value);
    out.extend_from_slice(&bytes[..end]);
}

#[inline]
pub fn take(input: &mut &[u8]) -> Option<i64> {
    let mut value = 0u64;
    let mut shift = 0;
    loop {
        let (&byte, rest) = input.split_first()?;
        *input = rest;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((value >> 1) as i64 ^ -((value & 1) as i64));
        }
        shift += 7;
        if shift > 63 {
            return None;
        }
    }
}

/// Takes a length and that many bytes. A negative length is Kafka's null.
#[inline]
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let Ok(length) = usize::try_from(take(input)?) else { return Some(None) };
    let (bytes, rest) = input.split_at_checked(length)?;
    *input = rest;
    Some(Some(bytes))
}
