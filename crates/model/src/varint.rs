//! Zigzag variable-length integers, as Kafka and Avro write them.

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub fn len(value: i64) -> usize {
    ((zigzag(value) | 1).ilog2() / 7 + 1) as usize
}

/// The encoding of a value below 2^55 either way, as the low bytes of a word, and how many they are.
#[inline(always)]
pub fn pack(value: i64) -> (u64, u32) {
    let (mut rest, mut word, mut len) = (zigzag(value), 0, 0);
    while rest >= 0x80 {
        word |= (rest & 0x7f | 0x80) << (8 * len);
        rest >>= 7;
        len += 1;
    }
    (word | rest << (8 * len), len + 1)
}

#[inline]
pub fn push(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Writes a length and that many bytes.
#[inline]
pub fn push_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    push(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

#[inline(always)]
pub fn take(input: &mut &[u8]) -> Option<i64> {
    let signed = |value: u64| (value >> 1) as i64 ^ -((value & 1) as i64);
    if let [low, high, ref rest @ ..] = **input
        && low & high < 0x80
    {
        // One byte or two, without a branch on which: a line's length is as often one as the other.
        let two = usize::from(low >> 7);
        *input = if two == 1 { rest } else { &input[1..] };
        return Some(signed(u64::from(low & 0x7f) | ((u64::from(high) << 7) * two as u64)));
    }
    let (mut value, mut len) = (0u64, 0);
    loop {
        let byte = *input.get(len).filter(|_| len < 10)?;
        value |= u64::from(byte & 0x7f) << (7 * len);
        len += 1;
        if byte < 0x80 {
            *input = &input[len..];
            return Some(signed(value));
        }
    }
}

/// Takes a length and that many bytes. A negative length is Kafka's null.
#[inline(always)]
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let Ok(length) = usize::try_from(take(input)?) else { return Some(None) };
    let (bytes, rest) = input.split_at_checked(length)?;
    *input = rest;
    Some(Some(bytes))
}
